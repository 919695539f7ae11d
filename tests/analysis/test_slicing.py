"""--slice."""

import math
import signal
import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clexplore import Kernel, KernelFault, OptionError
from clexplore.analysis.slicing import box, watchdog_notes
from clexplore.engine import runtimes
from clexplore.engine.session import DeviceSession
from clexplore.engine.supervisor import cancellable
from clexplore.model.errors import Cancelled
from clexplore.model.ndrange import NDRange
from tests.support import device_of

TINY_MS = 0.001
IDS = """
ulong mix(ulong h, uint d) {
    h = h * 31 + get_group_id(d);
    h = h * 31 + get_num_groups(d);
    h = h * 31 + get_global_size(d);
    h = h * 31 + get_global_offset(d);
    return (h * 31 + get_global_id(d)) * 31 + get_local_size(d) + __LINE__;
}
#define AT(d) (get_global_id(d) - get_global_offset(d))
__kernel void k(__global ulong *x) {
    size_t i = (AT(2) * get_global_size(1) + AT(1)) * get_global_size(0) + AT(0);
#if __OPENCL_C_VERSION__ >= 200
    i = get_global_linear_id();
#endif
    x[i] += mix(mix(mix(1, 0), 1), 2);
}"""
COUNT = "__kernel void k(__global int *x) { x[get_global_id(0)] += 1; }"
BUSY = """__kernel void k(__global float *x, int n) {
    float v = get_global_id(0);
    for (int j = 0; j < n; j++) v = v * 0.999f + 0.5f;
    x[get_global_id(0)] = v;
}"""


def counting(device, groups=40):
    size = 4 * groups * device.compute_units
    return Kernel(COUNT, device=device), {"x": np.zeros(size, np.int32)}, size


def assert_same_in_pieces(kernel, size, local, **options):
    args, ends = {"x": np.arange(math.prod(size), dtype=np.uint64)}, []
    whole = kernel.run(args, size, local, repeat=1, **options)
    options["progress"] = lambda done, *_: ends.append(done)
    sliced = kernel.run(args, size, local, repeat=1, slice_ms=TINY_MS, **options)
    np.testing.assert_array_equal(sliced.outputs["x"], whole.outputs["x"])
    assert len(set(ends)) > 2


@given(st.lists(st.tuples(*[st.integers(1, 9)] * 3), min_size=1, max_size=3), st.randoms())
def test_boxes_cover_every_work_item_once(dimensions, random):
    size, local, offset = zip(*dimensions, strict=True)
    whole, done = NDRange.of(size, local, offset), 0
    visits = np.zeros(size, int)
    while done < math.prod(whole.num_groups):
        part, count = box(whole, done, most := random.randint(1, 30))
        assert math.prod(part.num_groups) == count <= most
        spans = zip(part.offset, offset, part.global_size, strict=True)
        visits[tuple(slice(at - start, at - start + n) for at, start, n in spans)] += 1
        done += count
    assert (visits == 1).all()


def test_ids_and_sizes_keep_their_values(device):
    size = (6, 4 * 5, 2 * device.compute_units)
    assert_same_in_pieces(Kernel(IDS, device=device), size, (2, 4, 1), offset=(3, 0, 11))


def test_linear_ids_and_short_groups():
    device = device_of("intel")
    kernel = Kernel(IDS, device=device, options="-cl-std=CL2.0")
    assert_same_in_pieces(kernel, (7, 9 * device.compute_units), (2, 4), offset=(1, 2))


@pytest.mark.parametrize("cold", [False, True])
def test_timed_launches_are_sliced_and_start_afresh(cpu, monkeypatch, cold):
    kernel, args, size = counting(cpu)
    sizes, activities, execute = [], set(), DeviceSession.execute

    def recording(session, launch, **options):
        sizes.append(launch.ndrange.work_items)
        return execute(session, launch, **options)

    monkeypatch.setattr(DeviceSession, "execute", recording)
    options = {"progress": lambda *report: activities.add(report[2]), "cold": cold}
    run = kernel.run(args, size, 4, slice_ms=TINY_MS, repeat=2, **options)
    assert (run.outputs["x"] == 1).all()
    assert len(run.timing.samples_ns) == 2
    assert max(sizes) < size
    assert sum(sizes) > 2 * size
    assert {"Running in pieces", "Timed launch 2"} <= activities
    assert "pieces" in run.notes[-1] or "pieces" in run.notes[-2]


def test_printed_text_is_joined(cpu):
    source = '__kernel void k(int n) { printf("%d\\n", (int)get_group_id(0)); }'
    groups = 5 * cpu.compute_units
    run = Kernel(source, device=cpu).run({"n": 0}, groups, 1, slice_ms=TINY_MS, repeat=2)
    assert sorted(map(int, run.printed.split())) == list(range(groups))


@pytest.mark.parametrize("how", ["interrupt", "button"])
def test_it_stops_between_pieces_and_keeps_the_worker(cpu, how):
    kernel, args, size = counting(cpu)
    stop, reports = threading.Event(), []

    def progress(done, total, _):
        reports.append(runtimes.shared_worker(cpu.runtime).pid)
        if len(reports) == 3:
            stop.set() if how == "button" else signal.raise_signal(signal.SIGINT)

    with pytest.raises(Cancelled if how == "button" else KeyboardInterrupt), cancellable(stop):
        kernel.run(args, size, 4, slice_ms=TINY_MS, progress=progress)
    assert reports == [runtimes.shared_worker(cpu.runtime).pid] * 3


def test_a_worker_lost_in_a_gap_is_an_error(cpu):
    kernel, args, size = counting(cpu)
    worker = runtimes.shared_worker(cpu.runtime)
    with pytest.raises(KernelFault, match="killed from outside"):
        kernel.run(args, size, 4, slice_ms=TINY_MS, progress=lambda *_: worker.stop())


def test_guard_zones_still_guard(cpu):
    kernel, args, size = counting(cpu)
    with pytest.raises(KernelFault, match="past the end of x"):
        kernel.run(args, size + 4, 4, slice_ms=TINY_MS)


def test_a_baseline_is_compared_without_a_whole_launch(cpu):
    kernel, args, size = counting(cpu)
    baseline = kernel.run(args, size, 4, repeat=1)
    run = kernel.run(args, size, 4, repeat=1, slice_ms=1, baseline=baseline)
    assert not run.comparison.interleaved


@pytest.mark.parametrize(
    "options",
    [{"slice_ms": 0}, {"slice_ms": "soon"}, {"slice_ms": 5, "inspect": "timeline"}],
    ids=str,
)
def test_bad_options(cpu, options):
    kernel, args, size = counting(cpu)
    with pytest.raises(OptionError, match="slice_ms"):
        kernel.run(args, size, 4, **options)


def test_only_a_long_launch_on_a_gpu_gets_the_watchdog_note(cpu):
    kernel, args, size = counting(cpu)
    quick = kernel.run(args, size, 4, repeat=1)
    slow = replace(quick, timing=replace(quick.timing, samples_ns=(1_400_000_000,)))
    assert "--slice" in watchdog_notes(replace(slow, device=replace(cpu, kind="gpu")))[0]
    assert not watchdog_notes(slow)
    assert not watchdog_notes(replace(quick, device=replace(cpu, kind="gpu")))


def test_a_long_launch_on_a_real_gpu(gpu):
    kernel, size = Kernel(BUSY, device=gpu), 2**24
    trial = kernel.run({"n": 20_000}, size, 256, out="x", repeat=1)
    args = {"n": int(20_000 * 1.3e9 / trial.timing.median_ns)}
    whole = kernel.run(args, size, 256, out="x", repeat=1)
    sliced = kernel.run(args, size, 256, out="x", repeat=1, slice_ms=50)
    assert any("Add slice_ms=50" in note for note in whole.notes)
    assert not any("Add slice_ms=50" in note for note in sliced.notes)
    np.testing.assert_array_equal(sliced.outputs["x"], whole.outputs["x"])


def test_opencl_c_1_1_can_be_sliced(cpu):
    source = "__kernel void k(__global int *x) { x[get_global_id(0)] = get_group_id(0); }"
    kernel = Kernel(source, device=cpu, options="-cl-std=CL1.1")
    run = kernel.run({}, 64, 4, out="x", slice_ms=1, repeat=1)
    assert run.outputs["x"].tolist() == [i // 4 for i in range(64)]
