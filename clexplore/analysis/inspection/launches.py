"""Launches of clexplore's own kernels, and of changed copies of the user's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from clexplore.engine import programs
from clexplore.model.device import Device
from clexplore.model.launch import Argument, Launch, Memory
from clexplore.model.ndrange import NDRange
from clexplore.model.program import Program
from clexplore.model.run import Run


class Unavailable(Exception):
    """A view cannot be had. The message is a sentence that says why."""


@dataclass(eq=False)
class Subject:
    """What a view is of. `view` gives another view of it, which is measured only once."""

    run: Run
    launch: Launch
    view: Callable[[str], Any]


def zeros(count: int, dtype: type) -> Memory:
    return Memory(np.zeros(count, dtype), is_zero=True)


def launch_of(
    device: Device, program: Program, kernel: str, ndrange: NDRange, *arguments: Argument
) -> Launch:
    signature = next(s for s in programs.build(device, program).signatures if s.name == kernel)
    return Launch(device, program, signature, ndrange, arguments)


def is_sliced(run: Run) -> bool:
    """Then the user wants no whole launch on the device, lest it freeze a display."""
    return run.plan is not None and run.plan.has("slice_ms")
