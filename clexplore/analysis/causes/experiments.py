"""Runs variants of a schedule within a time limit, and remembers which had no answer."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from clexplore.analysis.causes import reading
from clexplore.model.check import Check
from clexplore.model.schedule import Schedule
from clexplore.model.types import Array

_SHORTEST_LIMIT_S = 0.25


@dataclass(frozen=True, eq=False)
class Outcome:
    has_run: bool = False
    """It was built, and neither crashed nor ran out of time."""
    has_crashed: bool = False
    is_built: bool = True
    is_right: bool = False
    """It ran, and no expectation failed."""
    outputs: Mapping[str, Array] = field(default_factory=dict)
    printed: str = ""
    building_s: float = 0.0


Attempt = Callable[[Schedule, float], Outcome]
"""Runs a variant for at most so many seconds, and holds it against what was expected."""
Replay = Callable[[float], Check | None]
"""Looks for faults for at most so many seconds."""


class Experiments:
    """Builds do not count against the time."""

    def __init__(self, attempt: Attempt, budget_s: float, launch_s: float) -> None:
        self._attempt, self._launch_s, self._budget_s = attempt, launch_s, budget_s
        self._due = time.monotonic() + budget_s
        self._around_s = 0.0
        self.wrong: list[str] = []
        self.unanswered: list[str] = []
        self.was_short_of_time = False
        self.was_too_large_to_simulate = False

    @property
    def left_s(self) -> float:
        return self._due - time.monotonic()

    def is_beyond(self, slowdown: float) -> bool:
        """Whether a run that much slower would not fit into all of the time."""
        return self._launch_s * slowdown > self._budget_s

    def _affords(self, slowdown: float) -> bool:
        """Whether a run that much slower would end in time, with its transfers and verifying."""
        return self._launch_s * slowdown + self._around_s < self.left_s

    def run(self, variant: Schedule, label: str = "", slowdown: float = 1) -> Outcome:
        """`label` completes "It is also wrong ...". One that would not end in time is not run."""
        outcome, left_s, started = Outcome(), self.left_s, time.monotonic()
        if self._affords(slowdown):
            limit_s = max(left_s * min(4 / len(variant.launches), 1), _SHORTEST_LIMIT_S)
            limited = reading.with_launches(
                variant, lambda launch: replace(launch, timeout_s=min(launch.timeout_s, limit_s))
            )
            outcome = self._attempt(limited, left_s)
            self._due += outcome.building_s
            spent_s = time.monotonic() - started - outcome.building_s - self._launch_s
            if outcome.has_run and not self._around_s:
                self._around_s = max(spent_s, 1e-6)
        if label and not outcome.is_right:
            self.was_short_of_time |= (
                outcome.is_built and not outcome.has_run and not outcome.has_crashed
            )
            is_answer = outcome.has_run or outcome.has_crashed
            (self.wrong if is_answer else self.unanswered).append(label)
        return outcome

    def replay(self, replay: Replay, kept_s: float = 0.0) -> Check | None:
        """With the time that is left, less `kept_s`. What it takes beyond that went on builds."""
        allowed_s, started = self.left_s - kept_s, time.monotonic()
        check = replay(allowed_s)
        self._due += max(time.monotonic() - started - allowed_s, 0)
        return check

    def confirm(self, variant: Schedule, label: str = "", slowdown: float = 1) -> Outcome:
        """Right only if it is right twice, since a race may be right once by luck."""
        outcome = self.run(variant, label, slowdown)
        if outcome.is_right and (again := self.run(variant, "", slowdown)).has_run:
            return again
        return outcome
