"""The result of one launch, or of one run of many steps."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from clexplore.model import wording
from clexplore.model.check import Check, Watch
from clexplore.model.comparison import Comparison
from clexplore.model.device import Device
from clexplore.model.errors import MissingOutput
from clexplore.model.findings import Finding, Verification
from clexplore.model.footprint import Footprint
from clexplore.model.inspections import Inspected
from clexplore.model.launch import Launch, Memory
from clexplore.model.ndrange import NDRange
from clexplore.model.presentable import Savable, views
from clexplore.model.program import Diagnostic
from clexplore.model.schedule import Schedule
from clexplore.model.timing import Event, Overheads, Timing, Work
from clexplore.model.trace import Activity, Launches, Total, Trace
from clexplore.model.types import Array


class Outputs(dict[str, Array]):
    """The arrays that a launch made or changed. An unchanged one can still be looked up."""

    def __init__(
        self,
        arrays: Any = (),
        unchanged: Mapping[str, Callable[[], Array]] | None = None,
        is_loaded: bool = False,
    ) -> None:
        super().__init__(arrays)
        self.unchanged, self.is_loaded = unchanged or {}, is_loaded

    def __reduce__(self) -> tuple[Any, ...]:
        # The way back to an unchanged array leads through the user's own objects.
        unchanged = {name: partial(np.asarray, get()) for name, get in self.unchanged.items()}
        return Outputs, (dict(self), unchanged, self.is_loaded)

    def __missing__(self, name: str) -> Array:
        if name in self.unchanged:
            return self.unchanged[name]().copy()
        names = [*self, *self.unchanged]
        remedies = [f"It has {wording.listing(names)}."] if names else []
        if self.is_loaded:
            remedies.append("To keep the arrays, save with outputs=True, or with --outputs.")
        elif not names:
            remedies.append("Its report says why no launch gave any.")
        raise MissingOutput(f"this result has no array {name!r}.", *remedies)


@dataclass(frozen=True, eq=False, repr=False)
class Run(Savable, Inspected):
    kernel_name: str
    device: Device
    ndrange: NDRange
    source_hash: str
    timing: Timing | None = None
    """None if the kernel was not launched on the device."""
    outputs: Outputs = field(default_factory=Outputs)
    findings: tuple[Finding, ...] = ()
    printed: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    verifications: tuple[Verification, ...] = ()
    events: tuple[Event, ...] = ()
    overheads: Overheads = field(default_factory=Overheads)
    work: Work = field(default_factory=Work)
    warnings: tuple[Diagnostic, ...] = ()
    notes: tuple[str, ...] = ()
    shown: tuple[str, ...] = ()
    """The outputs that the report draws."""
    comparison: Comparison | None = None
    check: Check | None = None
    watch: Watch | None = None
    launch: Launch | None = None
    """The first of `schedule`."""
    schedule: Schedule | None = None
    """What ran, with its inputs as they were then. None in a loaded result."""
    targets: dict[str, Any] = field(default_factory=dict)
    """The caller's own object behind each output that `--out` did not make."""
    plan: Any = None
    """What was asked for, which the explorer varies. None in a loaded result."""
    trace: Trace | None = None
    """Of the timed replay that took the median time."""
    is_sequence: bool = False
    """It is of a loop or a pipeline."""
    parts: dict[str, "Run"] = field(default_factory=dict)
    """For each kernel of a sequence, the views of one of its launches."""
    ends: dict[str, Memory] = field(default_factory=dict)
    """The buffer of `schedule` in which each output of a sequence ends."""
    footprint: Footprint | None = None
    """In a loaded result, what it worked on."""
    complete: bool = True
    """False if Interrupt ended something that came after the timing."""
    in_flags: bool = True
    """Its report names options as flags, not as keywords."""

    @property
    def ok(self) -> bool:
        is_too_slow = self.comparison is not None and self.comparison.is_too_slow
        return all(finding.is_advice for finding in self.findings) and not is_too_slow

    @property
    def steps(self) -> Launches:
        """One record for each launch, in order."""
        return Launches(self._trace)

    @property
    def kernels(self) -> dict[str, Total]:
        """For each kernel's name, its launches' `count` and `total_ns`."""
        return self._trace.kernels

    @property
    def _trace(self) -> Trace:
        if self.trace is not None:
            return self.trace
        own = [event for event in self.events if event.kind == "kernel"]
        launches = (Activity("kernel", event.name, 0, self.ndrange) for event in own)
        return Trace.of(launches, [0] * len(own), [event.duration_ns for event in own])

    def to_script(self, data: str | Path | None = None) -> str:
        """A standalone pyopencl program that repeats this launch, or these steps.

        The inputs are written into the program, or to the `.npz` file `data` if it is given.
        """
        return str(views().script(self, data))

    def __repr__(self) -> str:
        return f"<Run {self.kernel_name}: {'ok' if self.ok else 'not ok'}, {self.timing!r}>"
