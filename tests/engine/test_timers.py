"""Event times in another unit than nanoseconds, and dummy ones."""

import itertools
import json
import os
import random

import pytest

from clexplore.engine import discovery
from clexplore.engine.worker.timers import Reading, tick_length
from tests.support import ROOT, device_of, python


def readings(stamp_at, seed, lateness_ns):
    """A device that stamps some time after it is asked, and answers some time after that."""
    rng, now = random.Random(seed), 10**13

    def read():
        nonlocal now
        before = now = now + 200_000
        stamp = stamp_at(now := now + int(rng.expovariate(1 / lateness_ns)))
        return Reading(before, stamp, now := now + int(rng.expovariate(1 / lateness_ns)))

    return read


@pytest.mark.parametrize("lateness_ns", [10_000, 20_000_000])
@pytest.mark.parametrize(
    ("stamp_at", "tick_ns"),
    [
        (lambda now: now - 10**12, 1),
        (lambda now: int(now * 1.001), 1),
        (lambda now: now // 15_625_000 * 15_625_000, 1),
        (lambda now: now * 3 // 125, 125 / 3),
        (lambda now: now // 1000, pytest.approx(1000, rel=0.2)),
        (lambda now: 3, 0),
        (lambda now, calls=itertools.count(): next(calls), 0),  # noqa: B008
    ],
)
def test_the_unit_is_found_however_busy_the_machine(stamp_at, tick_ns, lateness_ns):
    for seed in range(20):
        assert tick_length(readings(stamp_at, seed, lateness_ns), 1) == tick_ns


def test_real_drivers_count_nanoseconds_or_say_that_they_do_not(device):
    is_dummy = device.family == "rusticl" and device.driver.startswith("22.")
    assert discovery.select(device).tick_ns == (0 if is_dummy else 1)


PROGRAM = """
import json, numpy as np, pyopencl as cl, clexplore
SOURCE = '''kernel void k(global float *x) {
    float v = *x; for (int i = 0; i < 3000000; i++) v = v * 0.5f + 1; *x = v; }'''
run = clexplore.Kernel(SOURCE, device="cpu").run({"x": np.ones(1, np.float32)}, 1, repeat=7)
context = cl.Context([cl.get_platforms()[0].get_devices()[0]])
kernel, x = cl.Program(context, SOURCE).build().k, cl.Buffer(context, 1, 4)
with clexplore.profile(keep="none") as profile:
    kernel(cl.CommandQueue(context), (1,), None, x).wait()
print(json.dumps([
    run.device.tick_ns, run.timing.median_ns, run.timing.wall_ns, run.overheads.upload_ns,
    profile.kernels["k"].total_ns, str(run), str(profile), run.to_script(),
]))
"""


def on_a_driver(stamp, folder):
    """Runs the program where every process gets this function of the real time as its stamps."""
    (folder / "sitecustomize.py").write_text(
        "import pyopencl as cl\n"
        "real = cl.Event.get_profiling_info\n"
        f"cl.Event.get_profiling_info = lambda event, what: {stamp}\n"
    )
    return json.loads(python(PROGRAM, PYTHONPATH=os.pathsep.join([str(folder), str(ROOT)])))


def test_ticks_become_nanoseconds_in_runs_profiles_and_scripts(tmp_path):
    device_of("pocl")
    tick, event, _, _, profiled, report, _, script = on_a_driver(
        "real(event, what) * 3 // 125", tmp_path
    )
    # Three million steps that wait for each other take over a millisecond on any processor.
    assert tick == 125 / 3 and event > 1e6 and profiled > 1e6
    assert "hold no times" not in report and "* 41.667 / 1000" in script


@pytest.mark.parametrize("first", [0, 1000])
def test_dummy_times_are_never_reported(tmp_path, first):
    device_of("pocl")
    tick, event, wall, upload, profiled, *texts = on_a_driver(
        f"{first} + what - cl.profiling_info.QUEUED", tmp_path
    )
    assert tick == 0 and 1e6 < event <= wall and upload > 100 and profiled == 0
    assert all("hold no times" in " ".join(text.split()) for text in texts)
    assert "Waiting for the device" in texts[1] and "a kernel was running" not in texts[1]
