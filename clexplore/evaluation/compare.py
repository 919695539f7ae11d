"""Compares results with a baseline."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from clexplore.engine import discovery
from clexplore.evaluation.evaluator import Evaluator
from clexplore.measure.footprints import final_arrays, footprint
from clexplore.measure.interleaving import Interleaving, Rival
from clexplore.measure.likeness import Likeness, likeness
from clexplore.measure.statistics import (
    paired_speedup,
    smallest_difference,
    summarize,
    unpaired_speedup,
)
from clexplore.model import wording
from clexplore.model.comparison import Comparison, Contender, Gate
from clexplore.model.device import Device
from clexplore.model.errors import Error, OptionError
from clexplore.model.plan import Plan
from clexplore.model.program import Source
from clexplore.model.run import Run
from clexplore.model.schedule import Schedule
from clexplore.model.spelling import spell, spelled
from clexplore.model.sweep import Sweep
from clexplore.model.timing import Timing, Work
from clexplore.model.types import Array
from clexplore.planning.resolver import Configuration
from clexplore.planning.scope import Scope
from clexplore.storage.results import load

# Times taken at different moments differ by drift too, which their own intervals cannot show.
_DRIFT_ALLOWANCE = 3
_LONGEST_TO_TIME_AGAIN_NS = 1e9

Result = TypeVar("Result", Run, Sweep)


@dataclass(frozen=True)
class _Side:
    label: str
    result: Run | Sweep
    device: Device
    timing: Timing
    schedule: Schedule | None
    ok: bool
    work: Work

    @property
    def arrays(self) -> dict[str, Array]:
        run = self.result.winner if isinstance(self.result, Sweep) else self.result
        return final_arrays(run) if run else {}


@spelled(in_flags=False)
def compare(
    *results: Run | Sweep,
    labels: Sequence[str] = (),
    fail_if_slower: float | None = None,
    **named: Run | Sweep,
) -> Comparison:
    """Each result against the first. A sweep stands for its best row; a keyword is a label.

    Results of this process are timed again in turns, so that drift favours none. If any was
    loaded from a file, or takes over a second, the stored samples are used. One that worked on
    another amount of data than the first gets no verdict.
    """
    percent = Scope(Plan(Source(""), fail_if_slower=fail_if_slower)).number("fail_if_slower")
    names = [*[*labels, *[""] * len(results)][: len(results)], *named]
    return replace(compared([*results, *named.values()], names, percent), in_flags=False)


def compared(
    results: Sequence[Run | Sweep], labels: Sequence[str] = (), percent: float | None = None
) -> Comparison:
    """As `compare`, with messages in the caller's spelling."""
    if len(results) < 2:
        raise OptionError("a comparison needs two results or more.", "Give the baseline first.")
    names = [*labels, *[""] * len(results)]
    sides = [_side(result, name) for result, name in zip(results, names, strict=False)]
    alike = _likenesses(sides)
    if percent is not None:
        for side, like in zip(sides, alike, strict=True):
            _check_gate(sides[0], side.device, side.timing.cold, like.difference)
    margin = max(smallest_difference(side.device) for side in sides)
    is_worth_it = not all(each.difference for each in alike[1:])
    rivals = _time_in_turns(sides, margin) if is_worth_it else None
    if rivals:
        timings = [
            summarize(rival.pairs, side.device, rival.stopped, side.timing.cold)
            for rival, side in zip(rivals, sides, strict=True)
        ]
        tick = max(t.resolution_ns / max(t.median_ns, 1) for t in timings)
        speedups = [paired_speedup(rivals[0].rounds, r.rounds, max(margin, tick)) for r in rivals]
    else:
        timings = [side.timing for side in sides]
        margin *= _DRIFT_ALLOWANCE
        speedups = [unpaired_speedup(timings[0], timing, margin) for timing in timings]
    own_elements = next((each.amounts[0] for each in alike if each.amounts), None)
    contenders: list[Contender] = []
    for side, timing, speedup, like in zip(sides, timings, speedups, alike, strict=True):
        if like.difference:
            speedup = replace(speedup, verdict="unknown", difference=like.difference)
        elif doubt := _python_doubt(sides[0], side, timings[0].median_ns - timing.median_ns):
            speedup = replace(speedup, verdict="unknown", doubt=doubt)
        elements = like.amounts[1] if like.amounts else None if like.difference else own_elements
        contenders.append(
            Contender(
                side.label,
                side.device.label,
                timing,
                speedup if contenders else None,
                side.ok,
                like.agree,
                like.about_outputs,
                elements,
                _figures(side, timing),
            )
        )
    gate = None
    if percent is not None:
        least = 1 / (1 + max(percent / 100, margin))
        gate = Gate(percent, 100 * margin, all(each.interval[1] >= least for each in speedups))
    return Comparison(tuple(contenders), bool(rivals), gate=gate)


def _check_gate(baseline: _Side, device: Device, cold: bool, difference: str = "") -> None:
    """A new driver is no other device: what it does to a kernel is worth a gate."""
    theirs = baseline.device
    if any(getattr(theirs, n) != getattr(device, n) for n in ("name", "platform", "compute_units")):
        why = (
            f"from another device: {theirs.label} with {theirs.compute_units} compute units, "
            f"not {device.label} with {device.compute_units}"
        )
    elif baseline.timing.cold != cold:
        why = f"that was timed {'without' if cold else 'with'} {spell('cold')}"
    elif difference:
        why = f"from another problem: this result has {difference} for the baseline"
    else:
        return
    raise OptionError(
        f"{spell('fail_if_slower')} cannot judge by a baseline {why}.",
        "Save a new baseline on this device, with the same data and sizes.",
    )


def _python_doubt(baseline: _Side, side: _Side, gain_ns: float) -> str:
    quick, slow = (side, baseline) if gain_ns > 0 else (baseline, side)
    if not quick.work.hides(slow.work, abs(gain_ns)):
        return ""
    extra = wording.duration(quick.work.python_ns - slow.work.python_ns)
    return f"{quick.label} spends {extra} more in Python, which outweighs its gain on the device"


def _likenesses(sides: list[_Side]) -> list[Likeness]:
    """Of each to the first."""
    first, *others = (footprint(side.result) for side in sides)
    return [Likeness(True)] + [
        likeness(first, other, (sides[0].arrays, side.arrays)) if first and other else Likeness()
        for side, other in zip(sides[1:], others, strict=True)
    ]


def _figures(side: _Side, timing: Timing) -> dict[str, float]:
    seconds, run = max(timing.median_ns, 1) / 1e9, side.result
    found: dict[str, float | None] = {
        "bandwidth": side.work.bytes and side.work.bytes / seconds,
        "arithmetic": side.work.flops and side.work.flops / seconds,
    }
    if not isinstance(run, Run):
        return {name: value for name, value in found.items() if value is not None}
    if (traffic := run.traffic) and not traffic.unavailable:
        found |= {"read": traffic.read_bytes, "written": traffic.written_bytes}
        found |= {"operations": traffic.flops, "is_estimated": not traffic.is_exact}
        for space in ("global", "local"):
            excess = (each.excess for each in traffic.buffers if each.space == space)
            found[f"{space}_excess"] = max(excess, default=None)
    if (roofline := run.roofline) and not roofline.unavailable:
        found |= {"intensity": roofline.intensity, "of_ceiling": roofline.fraction}
    if (timeline := run.timeline) and not timeline.unavailable:
        found |= {"units_used": timeline.units_used, "busy": timeline.busy}
        found |= {"idle_tail": timeline.tail_ns}
    if (code := run.code) and not code.unavailable:
        found |= {"registers": code.registers, "spills": code.spill_store_bytes}
        found |= {"local_memory": code.local_mem_bytes, "private_memory": code.private_mem_bytes}
        found |= {"occupancy": code.occupancy.fraction if code.occupancy else None}
        found |= {"binary": code.binary_bytes}
    return {name: float(value) for name, value in found.items() if value is not None}


def _side(result: object, label: str) -> _Side:
    if isinstance(result, Sweep) and (best := result.best) and best.timing:
        name = f"{label or result.kernel_name} ({best.label(result.axes)})"
        side = _Side(name, result, result.device, best.timing, result.schedule, True, best.work)
    elif isinstance(result, Run) and result.timing:
        name = label or result.kernel_name
        side = _Side(
            name, result, result.device, result.timing, result.schedule, result.ok, result.work
        )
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
    value, plan = configuration.scope.evaluate(given), configuration.plan
    baseline = load(value) if isinstance(value, str | Path) else value
    side = _side(baseline, f"the baseline {_label(plan)}".strip())
    # Only running a pipeline tells its device for certain.
    if configuration.scope.number("fail_if_slower") is not None and not plan.function:
        for device in configuration.resolver.devices.values() or [configuration.device]:
            _check_gate(side, device, plan.cold)
    return side.result


def _label(plan: Plan) -> str:
    given = plan.baseline
    return str(given if isinstance(given, str | Path) else getattr(given, "text", "")).strip("'\"")


def against(baseline: Run | Sweep, result: Result) -> Result:
    percent = Scope(result.plan).number("fail_if_slower")
    comparison = compared([baseline, result], [_label(result.plan) or "baseline"], percent)
    return replace(result, comparison=replace(comparison, in_flags=result.in_flags))


def _time_in_turns(sides: list[_Side], margin: float) -> list[Rival] | None:
    """None if any cannot be run again, or would take long."""
    rivals = []
    with Evaluator.alone() as evaluator, contextlib.suppress(Error):
        if any(s.timing.median_ns >= _LONGEST_TO_TIME_AGAIN_NS or not s.schedule for s in sides):
            return None
        for side in sides:
            assert side.schedule
            evaluator.rehearse(side.schedule)
            sample = partial(evaluator.sample, side.schedule, cold=side.timing.cold)
            rivals.append(Rival(sample, side.timing.median_ns))
        resolution = max(side.device.timer_resolution_ns for side in sides)
        Interleaving(list(rivals), margin, resolution, seconds=1.5).run(drop_losers=False)
        return rivals
    return None
