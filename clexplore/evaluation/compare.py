"""Compares results with a baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

from clexplore.engine import discovery
from clexplore.evaluation.evaluator import Evaluator
from clexplore.measure.interleaving import Interleaving, Rival
from clexplore.measure.statistics import (
    paired_speedup,
    smallest_difference,
    summarize,
    unpaired_speedup,
)
from clexplore.model.comparison import Comparison, Contender
from clexplore.model.device import Device
from clexplore.model.errors import OptionError
from clexplore.model.run import Run
from clexplore.model.schedule import Schedule
from clexplore.model.sweep import Sweep
from clexplore.model.timing import Timing
from clexplore.planning.resolver import Configuration

# Times taken at different moments differ by drift too, which their own intervals cannot show.
_DRIFT_ALLOWANCE = 3
_LONGEST_TO_TIME_AGAIN_NS = 1e9

Result = TypeVar("Result", Run, Sweep)


@dataclass(frozen=True)
class _Side:
    label: str
    device: Device
    timing: Timing
    schedule: Schedule | None
    ok: bool


def compare(*results: Run | Sweep, labels: Sequence[str] = ()) -> Comparison:
    """Each result against the first. A sweep stands for its best row.

    Results of this process are timed again in turns, so that drift favours none. If any was
    loaded from a file, or takes over a second, the stored samples are used.
    """
    if len(results) < 2:
        raise OptionError("a comparison needs two results or more.", "Give the baseline first.")
    names = [*labels, *[""] * len(results)]
    sides = [_side(result, name) for result, name in zip(results, names, strict=False)]
    margin = max(smallest_difference(side.device) for side in sides)
    schedules = [side.schedule for side in sides if side.schedule]
    is_quick = all(side.timing.median_ns < _LONGEST_TO_TIME_AGAIN_NS for side in sides)
    interleaved = len(schedules) == len(sides) and is_quick
    if interleaved:
        rivals = _time_in_turns(sides, schedules, margin)
        timings = [
            summarize(rival.pairs, side.device, rival.stopped, side.timing.cold)
            for rival, side in zip(rivals, sides, strict=True)
        ]
        tick = max(t.resolution_ns / max(t.median_ns, 1) for t in timings)
        speedups = [paired_speedup(rivals[0].rounds, r.rounds, max(margin, tick)) for r in rivals]
    else:
        timings = [side.timing for side in sides]
        speedups = [unpaired_speedup(timings[0], t, margin * _DRIFT_ALLOWANCE) for t in timings]
    contenders = (
        Contender(side.label, side.device.label, timing, speedup if index else None, side.ok)
        for index, (side, timing, speedup) in enumerate(zip(sides, timings, speedups, strict=True))
    )
    return Comparison(tuple(contenders), interleaved)


def _side(result: object, label: str) -> _Side:
    if isinstance(result, Sweep) and result.best and result.best.timing:
        name = f"{label or result.kernel_name} ({result.best.label(result.axes)})"
        side = _Side(name, result.device, result.best.timing, result.schedule, True)
    elif isinstance(result, Run) and result.timing:
        name = label or result.kernel_name
        side = _Side(name, result.device, result.timing, result.schedule, result.ok)
    else:
        problem = "was never timed" if isinstance(result, Run | Sweep) else "is not a result"
        raise OptionError(
            f"{label or f'this {type(result).__name__}'} {problem}, so it cannot be compared.",
            "Give the result of a kernel that was launched.",
        )
    # A sliced launch would run in one piece, and a pickled one may come from another machine.
    if (result.plan and result.plan.has("slice_ms")) or not discovery.is_here(side.device):
        side = replace(side, schedule=None)
    if side.device.is_simulator:
        raise OptionError(
            f"{side.label} ran in the simulator, whose time is no speed.", "Run it on a CPU or GPU."
        )
    return side


def check_comparable(result: object, label: str) -> None:
    _side(result, label)


def baseline_of(configuration: Configuration) -> Run | Sweep | None:
    """Checked before any launch, so that a mistake in it costs no time."""
    if (given := configuration.plan.baseline) is None:
        return None
    baseline: Run | Sweep = configuration.scope.evaluate(given)
    check_comparable(baseline, getattr(given, "text", "the baseline"))
    return baseline


def against(baseline: Run | Sweep, result: Result) -> Result:
    label = getattr(result.plan and result.plan.baseline, "text", "baseline")
    return replace(result, comparison=compare(baseline, result, labels=[label]))


def _time_in_turns(sides: list[_Side], schedules: list[Schedule], margin: float) -> list[Rival]:
    with Evaluator.alone() as evaluator:
        rivals = []
        for side, schedule in zip(sides, schedules, strict=True):
            evaluator.rehearse(schedule)
            sample = partial(evaluator.sample, schedule, cold=side.timing.cold)
            rivals.append(Rival(sample, side.timing.median_ns))
        resolution = max(side.device.timer_resolution_ns for side in sides)
        Interleaving(list(rivals), margin, resolution, seconds=1.5).run(drop_losers=False)
    return rivals
