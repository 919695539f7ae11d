"""What is recorded, and that the program cannot tell."""

import numpy as np
import pytest

import clexplore
from clexplore.model import wording
from clexplore.views.trace import table
from tests.support import needs_event_times


def test_a_solver_has_its_own_times_lines_and_results(profiled, device):
    needs_event_times(device)
    prof, found = profiled("solver", device)
    assert (found["end"] == found["plain"]).all()
    assert [step.end_ns - step.start_ns for step in prof.steps] == found["own"]
    assert (prof.kernels["heat"].count, prof.kernels["heat"].total_ns) == (20, sum(found["own"]))
    step = prof.steps[-1]
    assert (step.ndrange.global_size, step.ndrange.local_size, step.queue) == ((4096,), (64,), 0)
    assert step.origin.file == "programs.py" and step.origin.text.endswith("# the launch")
    upload, download = prof.transfers
    assert (upload.direction, download.direction) == ("upload", "download")
    assert upload.bytes == download.bytes == 16384
    # The first is by the host's clock, and the others by the device's.
    assert 0 < upload.end_ns <= step.start_ns < step.end_ns <= download.start_ns < prof.wall_ns


def test_the_wall_time_is_shared_out(profiled, device):
    prof, _ = profiled("solver", device)
    assert sum(prof.shares.values()) == prof.wall_ns and min(prof.shares.values()) >= 0
    assert prof.shares["kernels"] == prof.kernels["heat"].total_ns and prof.shares["builds"] > 0
    assert profiled("commands", device)[0].shares["Python"] >= 0.04e9


def test_every_kind_of_command_on_every_queue_and_thread(profiled, device):
    needs_event_times(device)
    prof, found = profiled("commands", device)
    assert found["has_profiling"] and not prof.cautions
    assert found["result"].tolist() == [8] * 512 + [1] * 512
    moved = [(each.direction, each.bytes) for each in prof.transfers]
    assert moved == [("upload", 4096), ("copy", 2048), ("download", 4096)]
    assert [(step.kernel, step.queue) for step in prof.steps] == [("bump", 1)]
    trace = prof.recording.trace
    assert trace.totals["fill", "buffer"].nbytes == 4096
    assert trace.totals["map", "buffer"].nbytes == 1024 and trace.totals["map", "unmap"].count == 1
    waits = [each for each in trace.activities if (each.kind, each.name) == ("wait", "event")]
    assert sorted(each.queue for each in waits) == [-2, -1]
    assert {each.origin.file for each in trace.activities} == {"programs.py"}


def test_every_context_is_seen_and_only_a_bus_makes_memory_pageable(profiled, device):
    prof, _ = profiled("pinning", device)
    assert [(each.queue, each.bytes) for each in prof.transfers] == [(0, 2**23), (1, 2**23)]
    lines = [line.text for each in prof.findings for line in each.excerpts]
    assert all(line.endswith("# pageable") for line in lines)
    if device.kind == "cpu" or device.compute_capability:  # Other GPUs may share the host's memory.
        assert len(lines) == (device.kind == "gpu")


def test_an_earlier_queue_is_timed_in_order_and_what_is_unknown_is_named(profiled, device):
    prof, found = profiled("earlier", device)
    assert set(found["inside"]) == {7} and set(found["after"]) == {8}
    assert len(prof.steps) == 3 and all(step.end_ns > step.start_ns for step in prof.steps)
    assert "Profiling was off on queue 0" in str(prof)
    assert set(prof.steps[0].run(repeat=1).outputs["x"]) == {14}
    with pytest.raises(clexplore.OptionError, match="argument 0 was set before the recording"):
        prof.steps[1].run()


def test_launches_that_cannot_be_repeated_are_timed_and_say_why(profiled, device):
    prof, _ = profiled("unrepeatable", device)
    reasons = ["from a binary", "passed the limit of 512 KiB", "shared virtual memory"]
    for step, reason in zip(prof.steps, reasons, strict=True):
        assert step.end_ns > step.start_ns and not step.is_kept and reason in str(prof)
        with pytest.raises(clexplore.OptionError, match=reason):
            step.check()
    assert "keep_limit=" in str(prof)
    assert [(each.direction, each.bytes) for each in prof.transfers] == [("upload", 256)]
    assert "may be only part of the program" in prof.cautions[0] and "int_ptr" in prof.cautions[0]


def test_a_launch_that_waits_for_the_program_hangs_nothing(profiled, device):
    prof, found = profiled("gated", device)
    assert set(found["x"]) == {2}
    assert [step.is_kept for step in prof.steps] == [True, False]
    assert "had not finished" in prof.cautions[0]
    # The launch that was not timed is counted, and does not halve the mean.
    trace, took = prof.recording.trace, wording.duration(prof.kernels["bump"].total_ns)
    assert table(trace, 1).rows[0][:4] == ["bump", "2", took, took]
    assert table(trace.part(trace.launches[1:]), 1).rows[0][:4] == ["bump", "1", "", "not timed"]


def test_errors_pass_through_and_the_hooks_are_gone(profiled, device):
    prof, found = profiled("failing", device)
    assert found["errors"] == found["plain errors"] and len(found["errors"]) == 5
    assert found["classes"] == [True] * 4 and "already being recorded" in found["nested"]
    assert found["raised"] and "until KeyError" in str(prof)
    assert found["changed"] == [] and not found["has_profiling"]
    # Neither a refused launch nor one through a hook that the program held on to is counted.
    assert [step.is_kept for step in prof.steps] == [True] and set(found["x"]) == {2}


def test_a_missing_hook_is_named(profiled, cpu):
    prof, _ = profiled("hookless", cpu)
    assert "only part of the program" in str(prof) and "fills" in prof.cautions[0]


def test_keeping_by_name_and_index(profiled, cpu):
    prof, found = profiled("solver", cpu)
    assert [step.index for step in prof.kept] == [0, 19]
    assert np.array_equal(prof.steps[0].arguments()["u"], found["start"])
    assert "Did you mean heat?" in prof.cautions[0] and "The last is heat:19" in prof.cautions[1]
    with pytest.raises(clexplore.OptionError, match=r'(?s)keep="heat:7".*Step 0 is'):
        prof.steps[7].run()
    with pytest.raises(IndexError, match="no step 20"):
        prof.steps[20]


@pytest.mark.parametrize(
    "options",
    [{"keep": "a:b"}, {"keep": "a:-1"}, {"keep": ["all", "a"]}, {"keep": True}, {"keep_limit": -1}],
)
def test_bad_options_are_refused_before_anything_runs(options):
    with pytest.raises(clexplore.OptionError):
        clexplore.profile(**options)


def test_a_profile_is_not_there_before_it_is_recorded():
    with pytest.raises(clexplore.OptionError, match="`with` block"):
        len(clexplore.profile().steps)


def test_an_interrupt_while_the_hooks_come_off_leaves_none_on(run_python, cpu):
    script = """
import signal, clexplore, pyopencl as cl
signal.signal(signal.SIGINT, signal.default_int_handler)
from clexplore.profiling.recording import patches
before, rename = cl.enqueue_nd_range_kernel, patches._rename
try:
    with clexplore.profile():
        patches._rename = lambda names: (signal.raise_signal(signal.SIGINT), rename(names))
except KeyboardInterrupt:
    print(cl.enqueue_nd_range_kernel is before)
"""
    assert run_python(cpu, "-c", script).stdout.strip() == "True"
