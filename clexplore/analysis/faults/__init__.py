"""Finds a kernel's faults, and explains each at its line.

An instrumented copy on the device itself does the checking. The simulator, where it is installed,
adds what only it can see, and stands in where the source cannot be instrumented.
"""

import os
import time
from collections.abc import Sequence
from dataclasses import replace

from clexplore.analysis import instrumented, simulator
from clexplore.analysis.faults import in_simulator, on_device
from clexplore.analysis.faults.explaining import FAULT_CAME_FIRST
from clexplore.analysis.faults.on_device import Written
from clexplore.model.check import Check, Coverage
from clexplore.model.errors import OptionError
from clexplore.model.launch import Launch
from clexplore.model.legality import with_local_size
from clexplore.model.ndrange import Shape
from clexplore.model.spelling import spell
from clexplore.source.instrumenting.unit import Unsupported

__all__ = ["CHECKERS", "Written", "check", "replay"]

CHECKERS = ("device", "simulator")
PRIVATE = "unset private values"

_TIMEOUTS_IN_A_BUDGET = 3
_SIMULATOR_S, _SECOND_OPINION_S = 5.0, 2.0


def check(
    launch: Launch,
    budget_s: float | None = None,
    checker: str | None = None,
    written: Written | None = None,
) -> Check:
    """With both checkers, unless one is named. Raises OptionError for an unknown name.

    `written` says which elements of unset memories hold values, and is brought up to date.
    """
    if checker not in (None, *CHECKERS):
        choices = " or ".join(spell("checker", each) for each in CHECKERS)
        raise OptionError(
            f"{spell('checker', checker)}: there is no such checker.", f"Give {choices}."
        )
    return _check(with_local_size(launch), budget_s, checker, written)


def replay(
    launch: Launch, budget_s: float | None, crashed: bool, suspects: Sequence[Shape] = ()
) -> Check | None:
    """Look for the cause of a crash or a wrong result. None if replays are off, or cannot say.

    `suspects` are global ids, whose groups the simulator tries first.
    """
    if os.environ.get("CLEXPLORE_REPLAY", "").strip() == "0":
        return None
    found = _check(with_local_size(launch), budget_s, None, None, (crashed, suspects))
    faults = tuple(fault for fault in found.faults if fault.finding.kind != "not-checked")
    if not faults and (found.faults or not any(each.groups for each in found.coverage)):
        return None
    return replace(found, faults=faults, is_replay=True)


def _check(
    launch: Launch,
    budget_s: float | None,
    checker: str | None,
    written: Written | None,
    replaying: tuple[bool, Sequence[Shape]] | None = None,
) -> Check:
    def simulated() -> Check:
        seconds = budget_s or _SIMULATOR_S
        if replaying:
            return in_simulator.replay(launch, seconds, *replaying)
        return in_simulator.check(launch, seconds)

    if checker == "simulator" or (checker is None and launch.device.is_simulator):
        return simulated()
    started, seconds = time.monotonic(), budget_s or _TIMEOUTS_IN_A_BUDGET * launch.timeout_s
    has_crashed = bool(replaying and replaying[0])
    found = on_device.check(launch, seconds, budget_s or launch.timeout_s, written, not has_crashed)
    private = Coverage(PRIVATE, 0, "only the simulator can see them", is_extra=True)
    if _is_all_set(launch):
        private = replace(private, groups=found.total_groups, limit="")
    elif found.found_fault:
        private = replace(private, limit=FAULT_CAME_FIRST)
    if checker is None and simulator.is_installed() and not found.found_fault:
        is_doubtful = found.faults and found.outputs != "different" and found.seconds < seconds
        if is_doubtful and ((second := simulated()).found_fault or second.is_complete):
            return replace(second, seconds=time.monotonic() - started)
        if private.limit and not is_doubtful:
            suspects = replaying[1] if replaying else ()
            second = in_simulator.unset_values(launch, budget_s or _SECOND_OPINION_S, suspects)
            own = second.coverage[-1]
            private = replace(private, groups=own.groups, limit=own.limit)
            faults = tuple(f for f in second.faults if f.finding.kind == "uninitialized")
            found = replace(found, faults=faults or found.faults, checkers=CHECKERS)
    coverage = (*found.coverage, private)
    return replace(found, coverage=coverage, seconds=time.monotonic() - started)


def _is_all_set(launch: Launch) -> bool:
    try:
        unit, flow = instrumented.analysed(launch)
    except Unsupported:
        return False
    return all(map(flow.is_always_set, unit.functions))
