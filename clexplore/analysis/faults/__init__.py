"""Finds a kernel's faults, and explains each at its line.

An instrumented copy on the device itself does the checking. The simulator, where it is installed,
adds what only it can see, and stands in where the source cannot be instrumented.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from clexplore.analysis import instrumented, simulator
from clexplore.analysis.faults import in_simulator, on_device
from clexplore.analysis.faults.explaining import FAULT_CAME_FIRST
from clexplore.analysis.faults.passes import Written
from clexplore.model import wording
from clexplore.model.check import Check, Coverage
from clexplore.model.errors import Error, OptionError
from clexplore.model.launch import Launch
from clexplore.model.legality import with_local_size
from clexplore.model.ndrange import Shape
from clexplore.model.spelling import spell
from clexplore.source.instrumenting.assignments import doubtful_variables
from clexplore.source.instrumenting.unit import Unsupported

__all__ = ["CHECKERS", "Written", "check", "replay"]

CHECKERS = ("device", "simulator")
PRIVATE = "unset private values"

_TIMEOUTS_IN_A_BUDGET = 3
_SIMULATOR_S, _SECOND_OPINION_S, _REPLAY_S = 5.0, 2.0, 2.5
_VARIABLES_NAMED = 3


def check(
    launch: Launch,
    budget_s: float | None = None,
    checker: str | None = None,
    *,
    written: Written | None = None,
    is_repeat: bool = False,
    is_sliced: bool = False,
) -> Check:
    """With both checkers, unless one is named. Raises OptionError for an unknown name.

    `written` says which elements of unset memories hold values, and is brought up to date.
    A repeat of an earlier step gets no second opinion, and a sliced launch is never made whole.
    """
    if checker not in (None, *CHECKERS):
        choices = " or ".join(spell("checker", each) for each in CHECKERS)
        problem = f"{spell('checker', checker)}: there is no such checker."
        raise OptionError(problem, f"Give {choices}.")
    search = _Search(with_local_size(launch), budget_s, is_repeat)
    return search.run(checker, written, compares=not is_sliced)


def may_replay() -> bool:
    return os.environ.get("CLEXPLORE_REPLAY", "").strip() != "0"


def replay(
    launch: Launch,
    budget_s: float | None,
    crashed: bool,
    suspects: Sequence[Shape] = (),
    *,
    written: Written | None = None,
    is_repeat: bool = False,
) -> Check | None:
    """Look for the cause of a crash or a wrong result. None if replays are off, or cannot say.

    `suspects` are global ids, whose groups the simulator tries first.
    """
    if not may_replay():
        return None
    search = _Search(with_local_size(launch), budget_s, is_repeat, crashed, suspects)
    found = search.run(None, written, compares=not crashed)
    faults = tuple(fault for fault in found.faults if fault.finding.kind != "not-checked")
    if not faults and (found.faults or not any(each.groups for each in found.coverage)):
        return None
    return replace(found, faults=faults, is_replay=True)


@dataclass(frozen=True)
class _Search:
    launch: Launch
    budget_s: float | None
    is_repeat: bool
    crashed: bool | None = None
    """None unless this is a replay."""
    suspects: Sequence[Shape] = ()

    def run(self, checker: str | None, written: Written | None, compares: bool) -> Check:
        launch, started = self.launch, time.monotonic()
        if checker == "simulator" or (checker is None and launch.device.is_simulator):
            return self._simulated()
        # A wrong result is seldom a fault, and nobody asked for its replay.
        usual_s = _REPLAY_S if self.crashed is False else _TIMEOUTS_IN_A_BUDGET * launch.timeout_s
        seconds = self.budget_s or usual_s
        first_piece_s = self.budget_s or min(launch.timeout_s, usual_s)
        found = on_device.check(launch, seconds, first_piece_s, written, compares)
        found = replace(found, coverage=(*found.coverage, self._private(found)))
        if checker is None and not found.found_fault and simulator.is_installed():
            found = self._with_second_opinion(found, has_time=found.seconds < first_piece_s)
        return replace(found, seconds=time.monotonic() - started)

    def _simulated(self) -> Check:
        seconds = self.budget_s or _SIMULATOR_S
        if self.crashed is None:
            return in_simulator.check(self.launch, seconds)
        return in_simulator.replay(self.launch, seconds, self.crashed, self.suspects)

    def _private(self, found: Check) -> Coverage:
        """The device cannot see unset private values, but the source often rules them out."""
        if not any(each.groups for each in found.coverage):
            return Coverage(PRIVATE, 0, found.coverage[0].limit, is_extra=True)
        try:
            unit, _ = instrumented.analysed(self.launch)
            names = list(dict.fromkeys(f"`{each.name}`" for each in doubtful_variables(unit)))
        except (Unsupported, RecursionError, Error):
            names = ["a variable"]
        if not names:
            return Coverage(PRIVATE, found.total_groups, is_extra=True)
        shown = names[:_VARIABLES_NAMED] + (["another"] if names[_VARIABLES_NAMED:] else [])
        limit = f"only the simulator can see if {wording.listing(shown, 'or')} is used unset"
        return Coverage(PRIVATE, 0, FAULT_CAME_FIRST if found.found_fault else limit, is_extra=True)

    def _with_second_opinion(self, found: Check, has_time: bool) -> Check:
        *coverage, private = found.coverage
        if found.faults and found.outputs != "different":  # The device left something out.
            second = self._simulated() if has_time else found
            return second if second.found_fault or second.is_complete else found
        if not private.limit or (self.is_repeat and not found.faults):
            return found
        seconds = self.budget_s or _SECOND_OPINION_S
        second = in_simulator.unset_values(self.launch, seconds, self.suspects)
        own = second.coverage[-1]
        faults = tuple(each for each in second.faults if each.finding.kind == "uninitialized")
        return replace(
            found,
            faults=faults or found.faults,
            coverage=(*coverage, replace(private, groups=own.groups, limit=own.limit)),
            checkers=CHECKERS,
        )
