import itertools
import json
import os
import subprocess
import sys
from dataclasses import asdict, replace
from types import SimpleNamespace

import numpy as np
import pytest

import clexplore
from clexplore.analysis import instrumented
from clexplore.analysis.inspection import ceilings, inspect, load
from clexplore.model.inspection import Amount, Ceilings, Roofline
from clexplore.source.instrumenting.unit import Unsupported
from tests.analysis.inspection.kernels import kinds, vadd
from tests.support import eventually

ROUND = Ceilings(1e10, 1e11, 5e10, 1e9, 1e9, 1000, 10_000, "2025-01-01", 1e9)


@pytest.fixture
def measurements(monkeypatch, tmp_path):
    """Gives every device round ceilings, in an empty cache, and lists the measurements made."""
    made = []
    monkeypatch.setenv("CLEXPLORE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(ceilings, "measure", lambda device: made.append(device) or ROUND)
    return made


def taking(run, nanoseconds):
    return inspect(replace(run, timing=replace(run.timing, median_ns=nanoseconds)), ["roofline"])


def test_real_ceilings_are_plausible_and_kept(device):
    found = ceilings.ceilings_of(device)
    assert 1e8 < found.bandwidth < 3e13 and 1e8 < found.flops < 1e15
    # No unit does over 512 operations in a cycle, so the optimiser left the test kernel whole.
    assert found.flops < 512 * 6e9 * device.compute_units
    assert found.upload > 1e6 and found.download > 1e6 and found.launch_ns > 0
    assert json.loads(ceilings.cache_file(device).read_text()) == asdict(found)


def test_ceilings_are_measured_once_for_each_device_and_driver(cpu, measurements):
    updated = replace(cpu, driver="99")
    for device in (cpu, cpu, updated, updated, cpu):
        assert ceilings.ceilings_of(device) == ROUND
    assert measurements == [cpu, updated]


@pytest.mark.parametrize(
    "damage",
    [b"", b'{"bandwidth": 1', b"[]", b"null", b"\xff\xfe", b"[" * 100_000]
    + [json.dumps({**asdict(ROUND), "flops": bad}).encode() for bad in (0, "fast", None, np.nan)],
    ids=range(10),
)
def test_a_damaged_cache_is_measured_again_and_mended(cpu, measurements, damage):
    ceilings.ceilings_of(cpu)
    ceilings.cache_file(cpu).write_bytes(damage)
    assert ceilings.ceilings_of(cpu) == ceilings.ceilings_of(cpu) == ROUND
    assert len(measurements) == 2


def test_ceilings_from_a_busy_machine_are_labelled_and_replaced(cpu, measurements, monkeypatch):
    warning = "Other programs were using"
    monkeypatch.setattr(ceilings, "is_busy", lambda _: True)
    for _ in range(2):
        assert warning in str(taking(vadd(cpu, 1000, bytes=1, flops=1), 1e6))
    assert len(measurements) == 1 and not ceilings.cache_file(cpu).exists()
    monkeypatch.setattr(ceilings, "is_busy", lambda _: False)
    assert warning not in str(taking(vadd(cpu, 1000, bytes=1, flops=1), 1e6))
    assert len(measurements) == 2 and ceilings.cache_file(cpu).exists()


def test_a_slow_second_does_not_lower_a_cpus_bandwidth(cpu, monkeypatch):
    def bandwidth(slow_s):
        sampled_s = []

        def sample(session, launch, count, seconds=0.0):
            nanoseconds = 10**8 if sum(sampled_s) < slow_s else 10**7
            sampled_s.append(seconds)
            return [(nanoseconds, nanoseconds)] * count

        monkeypatch.setattr(ceilings.DeviceSession, "sample", sample)
        monkeypatch.setattr(ceilings, "_transfers", lambda *_: (1e9, 1e9))
        return ceilings.measure(cpu).bandwidth

    assert bandwidth(slow_s=1) == bandwidth(slow_s=0)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/stat")
def test_other_programs_make_a_cpu_busy_but_not_a_gpu(cpu):
    command = [sys.executable, "-c", "while True: pass"]
    burners = [subprocess.Popen(command) for _ in os.sched_getaffinity(0)]
    try:
        eventually(lambda: load.is_busy(cpu))
        assert not load.is_busy(replace(cpu, kind="gpu"))
    finally:
        for burner in burners:
            burner.kill()
            burner.wait()


@pytest.mark.parametrize(
    ("idle_ticks", "units", "busy"),
    [
        ([(10, 9)], 2, False),
        ([(10, 0)], 2, True),
        ([(10, 0)], 1, False),
        ([(10, 10)], 64, False),
        ([(0, 0), (0, 0), (10, 10)], 2, False),
    ],
)
def test_busy_means_too_few_idle_processors(cpu, monkeypatch, tmp_path, idle_ticks, units, busy):
    moments, idle, work = itertools.cycle(idle_ticks), np.zeros(2, int), np.zeros(2, int)

    def pass_ten_ticks(_):
        now = np.array(next(moments))
        idle[:], work[:] = idle + now, work + 10 - now
        lines = [f"cpu{n} {work[n]} 0 0 {idle[n]} 0 0 0 0 0 0" for n in range(2)]
        (tmp_path / "stat").write_text("\n".join(lines))

    monkeypatch.setattr(load, "_STATISTICS", tmp_path / "stat")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1}, raising=False)
    monkeypatch.setattr(load, "time", SimpleNamespace(sleep=pass_ten_ticks))
    assert not load.is_busy(cpu)  # The system does not say.
    pass_ten_ticks(0)
    assert load.is_busy(replace(cpu, compute_units=units)) == busy


def test_an_unwritable_cache_costs_one_measurement(cpu, measurements, tmp_path):
    (tmp_path / "cache").write_text("a file where the folder should be")
    assert ceilings.ceilings_of(cpu) == ceilings.ceilings_of(cpu) == ROUND
    assert len(measurements) == 1


def test_given_amounts_place_the_kernel(cpu, measurements):
    run = taking(vadd(cpu, 1000, bytes=5e6, flops=1e6), 1e6)
    assert (run.roofline.bound, run.roofline.fraction) == ("memory", pytest.approx(0.5))
    assert "50%" in str(run) and "estimated" not in str(run) and "<circle" in run._repr_html_()
    heavy = taking(vadd(cpu, 1000, bytes=1e6, flops=8e7), 1e6).roofline
    assert (heavy.bound, heavy.fraction, heavy.intensity) == ("arithmetic", pytest.approx(0.8), 80)


def test_missing_amounts_are_counted_and_labelled(cpu, measurements):
    run = taking(vadd(cpu, 1000), 1e5)
    assert run.roofline.bytes == Amount(12_000, "counters")
    assert run.roofline.flops == Amount(1000, "counters")
    assert "counted" in str(run) and run.traffic is None


def test_without_counters_bytes_come_from_the_buffers(cpu, measurements, monkeypatch):
    def refuse(*_):
        raise Unsupported("this")

    monkeypatch.setattr(instrumented, "analysed", refuse)
    run = taking(vadd(cpu, 1000), 1e5)
    assert (run.roofline.bytes, run.roofline.flops) == (Amount(12_000, "buffers"), None)
    assert "Give --flops" in str(run) and "<circle" not in run._repr_html_()


def test_bytes_above_the_roof_are_put_down_to_caches(cpu, measurements):
    run = taking(vadd(cpu, 1000, bytes=3e7, flops=1e6), 1e6)
    assert run.roofline.fraction is None
    assert "caches" in str(run) and "300" not in str(run).partition("Roofline")[2]


def test_double_has_its_own_ceiling(cpu, measurements):
    kernel = clexplore.Kernel("kernel void k(global double *x) { x[0] = 1; }", device=cpu)
    run = taking(kernel.run({}, 1, out="x", repeat=1, bytes=8, flops=1e7), 1e6)
    assert run.roofline.fraction == pytest.approx(0.2)


def test_a_kernel_shorter_than_a_launch_gets_advice(cpu, measurements):
    run = vadd(cpu, 1000, bytes=1, flops=1)
    assert "launch-bound" in kinds(taking(run, 2000))
    assert "launch-bound" not in kinds(taking(run, 20_000))


def test_a_simulator_has_no_roofline(simulator, measurements):
    run = vadd(simulator, 64, inspect="roofline")
    assert run.roofline.fraction is None and "simulator" in run.roofline.unavailable
    assert not measurements and Roofline("why").shares == {}


def test_vector_add_nears_a_gpus_memory_ceiling(gpu):
    n = 2**26
    roofline = vadd(gpu, n, 256, bytes=12 * n, flops=n, inspect="roofline").roofline
    assert roofline.bound == "memory" and 0.6 < roofline.shares["memory"] < 1.05
