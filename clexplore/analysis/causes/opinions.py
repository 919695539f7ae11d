"""Second opinions on a wrong result: an unoptimised build, and the simulator."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from clexplore.analysis import simulator
from clexplore.analysis.causes import mends, overflows, reading
from clexplore.analysis.causes.doubts import doubts
from clexplore.analysis.causes.experiments import Experiments, Outcome
from clexplore.analysis.causes.values import Arithmetic
from clexplore.engine import discovery, programs
from clexplore.model.check import Check
from clexplore.model.errors import Error
from clexplore.model.findings import Finding
from clexplore.model.launch import Launch
from clexplore.model.schedule import Schedule
from clexplore.model.spelling import spell
from clexplore.model.types import Array

UNOPTIMISED = "-cl-opt-disable"
FAST_MATH = re.compile(
    r"-cl-(fast-relaxed-math|unsafe-math-optimizations|finite-math-only|no-signed-zeros"
    r"|mad-enable|denorms-are-zero|single-precision-constant)"
)
_UNOPTIMISED_SLOWDOWN, _SIMULATOR_SLOWDOWN, _MOST_SIMULATED = 5, 500, 2**15
_ONLY_ROUNDING = 1e-3
_UNCHECKED = "races, stray indices and unset values were not ruled out in full"

_Move = Callable[[Schedule], Schedule | None]


def unoptimised(schedule: Schedule) -> Schedule:
    return reading.with_programs(schedule, lambda p: replace(p, options=(*p.options, UNOPTIMISED)))


def simulated(schedule: Schedule) -> Schedule | None:
    try:
        device = discovery.select("simulator")
    except Error:
        return None

    def moved(launch: Launch) -> Launch:
        program = simulator.live_program(launch)
        pairs = zip(("", *program.options), program.options, strict=False)
        kept = [o for before, o in pairs if re.match("-[DU]|-cl-std", o) or before in ("-D", "-U")]
        options = (*(option.replace("=CL3.0", "=CL2.0") for option in kept), UNOPTIMISED)
        return replace(launch, device=device, program=replace(program, options=options))

    return replace(reading.with_launches(schedule, moved), device=device)


class Opinions:
    def __init__(
        self,
        schedule: Schedule,
        outputs: Mapping[str, Array],
        check: Check | None,
        experiments: Experiments,
    ) -> None:
        self._schedule, self._outputs, self._experiments = schedule, outputs, experiments
        # An unset private value, which only the simulator sees, may differ between builds too.
        groups = {each.groups for each in check.coverage} if check else set()
        self._is_covered = bool(check and groups == {check.total_groups})
        self._is_clean = bool(check and not check.faults and self._is_covered)

    def finding(self, arithmetic: list[Arithmetic], is_repeatable: bool) -> Finding | None:
        for label, move in self._witnesses():
            variant = move(self._schedule)
            if variant is None:
                continue
            slowdown = _SIMULATOR_SLOWDOWN if move is simulated else _UNOPTIMISED_SLOWDOWN
            outcome = self._experiments.confirm(variant, label, slowdown)
            if outcome.is_right:
                doubt = next(self._doubts(outcome, is_repeatable), "")
                doubt = doubt or self._overflow(arithmetic, move)
                return self._doubtful(label, doubt) if doubt else self._disagreement(label, move)
        return None

    def _witnesses(self) -> Iterator[tuple[str, _Move]]:
        if not all(UNOPTIMISED in launch.program.options for launch in self._schedule.launches):
            yield "without optimisation", unoptimised
        if not simulator.is_installed() or self._schedule.device.is_simulator:
            return
        work_items = sum(launch.ndrange.work_items for launch in self._schedule.launches)
        if work_items > _MOST_SIMULATED or self._experiments.is_beyond(_SIMULATOR_SLOWDOWN):
            self._experiments.was_too_large_to_simulate = True
        else:
            yield "in the simulator", simulated

    def _doubts(self, right: Outcome, is_repeatable: bool) -> Iterator[str]:
        if not is_repeatable:
            yield "its outputs also differ from one launch to the next, as they do in a race"
        for launch in self._schedule.kernels:
            yield from doubts(launch, reading.typed(launch))
            if any(map(FAST_MATH.fullmatch, launch.program.options)):
                yield "the build options allow inexact arithmetic"
            build = programs.remembered(launch.device, launch.program)
            for warning in build.warnings if build else ():
                yield f"the compiler warns of {reading.place(warning.excerpt)}: {warning.message}"
        if _differ_slightly(self._outputs, right.outputs):
            yield "the two answers differ only as rounding may"
        if not self._is_clean:
            yield _UNCHECKED

    def _overflow(self, arithmetic: list[Arithmetic], move: _Move) -> str:
        watched = [mend for each in arithmetic for mend in overflows.witnesses(each)]
        if not watched:
            return ""
        variant = move(mends.mended(self._schedule, watched, overflows.WITNESS))
        outcome = self._experiments.run(variant) if variant else Outcome()
        if seen := overflows.OVERFLOW_SEEN.search(outcome.printed):
            where = reading.place(watched[0].program.excerpt(int(seen[1])))
            return f"an int overflows on {where}, which an optimiser may assume never happens"
        return "" if outcome.is_right else "signed overflow, which is undefined, was not ruled out"

    def _doubtful(self, label: str, doubt: str) -> Finding:
        remedy = "Rule that out before you suspect the driver."
        if doubt == _UNCHECKED and not self._is_covered:
            remedy += f" {spell('check')} on a smaller problem can cover every work-item."
        message = f"The result is right {label}. That need not be the driver's fault: {doubt}."
        return Finding("build-dependent", None, message, remedy)

    def _disagreement(self, label: str, move: _Move) -> Finding:
        device = self._schedule.device
        remedy = "Try another device or a newer driver"
        if move is unoptimised:
            remedy += f", or build with {spell('build_options', UNOPTIMISED)}"
        return Finding(
            "driver-disagrees",
            None,
            f"The driver, {device.runtime_label}, seems to be at fault: the same source is right "
            f"{label}, and a check of every work-item found no fault in it.",
            f"{remedy}. A small rewrite, such as moving a barrier or a loop, often avoids it.",
        )


def _differ_slightly(ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> bool:
    for name in ours.keys() & theirs.keys():
        one, other = ours[name], theirs[name]
        if one.dtype.kind in "fc" and one.size and not np.array_equal(one, other, equal_nan=True):
            with np.errstate(all="ignore"):
                if np.abs(one - other).max() <= _ONLY_ROUNDING * np.abs(other).max():
                    return True
    return False
