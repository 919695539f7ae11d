"""Finds a clock that kernels can read on a device, and how fast it ticks."""

import platform
import sys
from functools import cache

import numpy as np

from clexplore.analysis.inspection.launches import Unavailable, launch_of, zeros
from clexplore.engine.session import DeviceSession
from clexplore.model.device import Device
from clexplore.model.errors import BuildError
from clexplore.model.launch import Value
from clexplore.model.ndrange import NDRange
from clexplore.model.program import Program
from clexplore.source.rewriting import stamping
from clexplore.source.rewriting.stamping import Clock

_SPIN_NS = 4e6
_SPINS = 5


def _candidates(device: Device) -> list[Clock]:
    if device.family == "nvidia":
        return [stamping.NVIDIA]
    found = []
    if device.kind == "cpu" and platform.machine().lower() in ("arm64", "aarch64"):
        found = [stamping.ARM_TIMER]
    elif device.kind == "cpu":
        # Intel's runtime takes no inline assembly.
        knows_core = device.family == "pocl" and sys.platform == "linux"
        found = [*([stamping.CYCLES_AND_CORE] if knows_core else []), stamping.CYCLES]
    return found + ([stamping.KHRONOS] if "cl_khr_kernel_clock" in device.extensions else [])


@cache
def clock_of(device: Device) -> tuple[Clock, float]:
    """The clock, and the nanoseconds in one of its ticks."""
    for clock in _candidates(device):
        try:
            if tick_ns := 1.0 if clock.counts_ns else calibrate(device, clock):
                return clock, tick_ns
        except BuildError:
            continue
    raise Unavailable(f"{device.label} has no clock that a kernel can read.")


def calibrate(device: Device, clock: Clock) -> float | None:
    """A tick's length, against the events of a kernel that spins. None if the clock stands."""
    program = Program(stamping.spin_source(clock), (clock.standard,) if clock.standard else ())
    elapsed = zeros(1, np.uint64)
    turns, one, lengths = 2000, NDRange.of((1,), (1,)), []
    with DeviceSession(device) as session:
        for _ in range(2 + _SPINS):
            count = Value(np.array(turns, np.uint32))
            launch = launch_of(device, program, stamping.SPIN_KERNEL, one, elapsed, count)
            event_ns = session.execute(launch).kernel_ns
            if (ticks := session.collect(launch).changed.get(elapsed)) is not None:
                lengths.append(event_ns / int(ticks[0]))
                turns = int(min(turns * _SPIN_NS / (min(lengths) * int(ticks[0])), 1e7)) + 1
    # An event also covers the launch and any wait for a core, so it only ever errs upwards.
    return min(lengths, default=None)
