"""What came of one configuration, and the journal that keeps such trials."""

import copy
from dataclasses import dataclass, field, replace
from typing import Any

from clexplore.engine.session import Execution
from clexplore.model.check import Check
from clexplore.model.errors import BuildError, Error, KernelFault, KernelTimeout
from clexplore.model.findings import Finding, Verification
from clexplore.model.point import Point
from clexplore.model.sweep import Row, Status
from clexplore.model.timing import Event, Timing, Work
from clexplore.model.trace import Trace
from clexplore.model.types import Array
from clexplore.planning.prepared import Prepared
from clexplore.planning.resolver import Configuration

_STATUSES: dict[type, Status] = {
    BuildError: "build-failed",
    KernelTimeout: "timeout",
    KernelFault: "crashed",
}


@dataclass(frozen=True, eq=False)
class Data:
    """The part of a trial that holds arrays."""

    configuration: Configuration
    prepared: Prepared
    execution: Execution | None = None
    """None if it did not run to its end on the device."""
    outputs: dict[str, Array] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    right_values: list[Any] = field(default_factory=list)
    """For each output that is expected."""


@dataclass(frozen=True, eq=False)
class Trial:
    point: Point
    params: dict[str, Any]
    error: Error | None = None
    check: Check | None = None
    verifications: tuple[Verification, ...] = ()
    events: tuple[Event, ...] = ()
    work: Work = field(default_factory=Work)
    timing: Timing | None = None
    trace: Trace | None = None
    tied: bool = False
    dissent: str = ""
    """With no right value to go by: how its outputs stand apart from other trials'."""
    causes: tuple[Finding, ...] = ()
    tried: str = ""
    """After a wrong result with no cause: which experiments were made."""
    data: Data | None = None
    """None in a journal, and where the configuration could not be prepared."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        failures = (each for each in self.verifications if not each.passed)
        wrong = (Finding("wrong-result", None, failure.message) for failure in failures)
        return (*wrong, *(self.check.findings if self.check else ()), *self.causes)

    @property
    def faults(self) -> list[Finding]:
        return [each for each in self.findings if not each.is_advice and each.kind != "not-checked"]

    @property
    def step(self) -> int | None:
        """The launch at which it failed, where that is known."""
        steps = [self.error.step] if self.error else [fault.step for fault in self.faults]
        return next((step for step in steps if step is not None), None)

    @property
    def status(self) -> Status:
        """The one verdict, whichever front end asked."""
        if self.error:
            return _STATUSES.get(type(self.error), "illegal")
        return "wrong" if self.faults else "ok"

    def row(self, problem: int = 0) -> Row:
        reason = " ".join(fault.message for fault in self.faults) or self.dissent
        unchecked = next((each.message for each in self.findings if each.kind == "not-checked"), "")
        is_unsure = any(each.is_unsure for each in self.verifications)
        return Row(
            self.params,
            self.status,
            self.timing,
            str(self.error or reason),
            problem,
            self.tied,
            bool(self.dissent),
            self.work,
            self.events,
            self.error.explanation if self.error else None,
            doubt=unchecked or ("too much rounding to be sure" if is_unsure else ""),
            is_unchecked=bool(unchecked),
        )


class Journal(dict[Point, Trial]):
    """The latest trial of each point. A sweep and the explorer both write and read it."""

    def record(self, trial: Trial) -> Trial:
        # The copy of an error has no traceback, which would hold the arrays too.
        self[trial.point] = replace(trial, data=None, error=copy.copy(trial.error))
        return self[trial.point]
