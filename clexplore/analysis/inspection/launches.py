"""Launches of clexplore's own kernels, and of changed copies of the user's."""

from dataclasses import replace

import numpy as np

from clexplore.engine import programs
from clexplore.engine.session import DeviceSession
from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.errors import Error, LaunchError
from clexplore.model.launch import Argument, Launch, Memory
from clexplore.model.legality import GroupRules
from clexplore.model.ndrange import NDRange
from clexplore.model.program import Program
from clexplore.model.run import Run

_LOCAL_SIZE = Program("""
__kernel void local_size(__global uint *size) {
    if ((get_global_id(0) | get_global_id(1) | get_global_id(2)) == 0)
        for (uint d = 0; d < 3; d++) size[d] = get_local_size(d);
}
""")


class Unavailable(Exception):
    """A view cannot be had. The message is a sentence that says why."""


def reason(error: Error) -> str:
    """The gist of an error, to end a sentence with."""
    lines = [line.strip() for line in str(error).splitlines()]
    gist = next((line.partition("error: ")[2] for line in lines if "error: " in line), lines[0])
    return gist.removesuffix(" No variable changed.").rstrip(".") + "."


def zeros(count: int, dtype: type) -> Memory:
    return Memory(np.zeros(count, dtype), is_zero=True)


def launch_of(
    device: Device, program: Program, kernel: str, ndrange: NDRange, *arguments: Argument
) -> Launch:
    signature = next(s for s in programs.build(device, program).signatures if s.name == kernel)
    return Launch(device, program, signature, ndrange, arguments)


def is_sliced(run: Run) -> bool:
    """Then the user wants no whole launch on the device, lest it freeze a display."""
    return getattr(run.plan, "slice_ms", None) is not None


def with_local_size(launch: Launch) -> tuple[Launch, tuple[str, ...]]:
    """The launch with a definite group size, and a note if it had none."""
    if launch.ndrange.local_size:
        return launch, ()
    size, answer = launch.ndrange.global_size, zeros(3, np.uint32)
    asking = launch_of(launch.device, _LOCAL_SIZE, "local_size", NDRange.of(size), answer)
    with DeviceSession(launch.device) as session:
        session.execute(asking)
        local = tuple(session.collect(asking).changed[answer].tolist()[: len(size)])
    rules = GroupRules.of(launch.device, launch.signature, launch.program)
    try:
        rules.check(replace(launch.ndrange, local_size=local))
    except LaunchError:
        local = rules.pick(size, False)
    note = (
        f"The runtime picked the group size and does not report it. This view uses groups of "
        f"{wording.shape(local)}, a likely pick; give --local to be sure."
    )
    return replace(launch, ndrange=replace(launch.ndrange, local_size=local)), (note,)
