"""Carries out a plan that has choices, and makes its `Sweep`."""

import re
import time
from collections.abc import Iterator
from dataclasses import replace

from clexplore.evaluation.compare import against, baseline_of
from clexplore.evaluation.evaluator import Evaluator
from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.plan import OPTIONS, Plan
from clexplore.model.progress import Progress, no_progress
from clexplore.model.spelling import spell
from clexplore.model.sweep import Sweep
from clexplore.planning.resolver import Resolver
from clexplore.planning.space import Space
from clexplore.tuning.sweeper import Sweeper

MOST_IN_FULL = 10_000


def run_sweep(resolver: Resolver, space: Space, progress: Progress | None = None) -> Sweep:
    """An interrupt ends it early, and keeps what was measured. With nothing, it comes through."""
    plan, start, progress = resolver.plan, resolver.at(space.first), progress or no_progress
    _refuse_single_launch_options(plan, space)
    budget_s = start.scope.number("budget")
    if space.size > MOST_IN_FULL and not budget_s:
        raise OptionError(
            f"the sweep has {space.size:,} configurations, and at most {MOST_IN_FULL:,} are tried "
            "in full.",
            f"Search it with {spell('budget', 60)}, or prune it with {spell('where')}.",
        )
    baseline, interrupted = baseline_of(start), False
    with Evaluator.alone() as evaluator:
        sweeper = Sweeper(evaluator, resolver, space, progress)
        try:
            sweeper.run()
        except KeyboardInterrupt:
            if all(row.status in ("illegal", "build-failed") for row in sweeper.rows.values()):
                raise
            interrupted = True
    if sweeper.option_error:
        raise sweeper.option_error
    sweep = _sweep(resolver, space, sweeper, interrupted)
    if not baseline or not sweep.best or interrupted:
        return sweep
    try:
        progress(0, 0, "comparing with the baseline")
        return against(baseline, sweep)
    except KeyboardInterrupt:
        note = "Interrupted while comparing with the baseline. All the rows are here."
        return replace(sweep, interrupted=True, notes=(*sweep.notes, note))


def _sweep(resolver: Resolver, space: Space, sweeper: Sweeper, interrupted: bool) -> Sweep:
    plan, notes = resolver.plan, []
    first = None if interrupted else sweeper.first
    places = dict(zip(sweeper.rows, space.numbers(list(sweeper.rows)), strict=True))
    rows = [sweeper.rows[point] for point in sorted(places, key=places.__getitem__)]
    untried = space.size - len(rows)
    if interrupted:
        notes.append("Interrupted: these are the rows so far, and no array was changed.")
    elif untried:
        notes.append(
            f"The budget of {resolver.at(space.first).scope.number('budget') or 0:g} s ended with "
            f"{wording.count(untried, 'configuration')} untried; the promising ones went first."
        )
    seen = sweeper.winner or sweeper.first
    return Sweep(
        kernel_name=sweeper.kernel_name,
        device=seen.device if seen else resolver.device,
        source_hash=resolver.program({}).digest,
        rows=rows,
        axes=space.axes,
        problem_axes=space.problem_axes,
        verified=bool(plan.expect),
        untried=untried,
        duration_s=time.monotonic() - space.asked_at,
        notes=(*(first.notes if first else ()), *notes, *_unused_macros(resolver, space)),
        first=first,
        schedule=sweeper.best,
        winner=sweeper.winner,
        interrupted=interrupted,
        plan=first.plan if first else plan,
        in_flags=plan.in_flags,
    )


def _unused_macros(resolver: Resolver, space: Space) -> Iterator[str]:
    used = set(re.findall(r"\w+", resolver.program({}).text)) | resolver.plan.names_read
    for name in resolver.plan.defines:
        if name in space.axes and name not in used:
            yield f"Neither the source nor an option uses the macro {name}."


def _refuse_single_launch_options(plan: Plan, space: Space) -> None:
    if given := [
        spell(name) for name, each in OPTIONS.items() if each.one_launch and plan.has(name)
    ]:
        names = wording.listing(given)
        raise OptionError(
            f"{names} {'is' if len(given) == 1 else 'are'} for one launch, and this is a sweep "
            f"of {wording.count(space.size, 'configuration')}.",
            f"Give one value for {wording.listing(space.first) or 'each choice'}, "
            f"or sweep first without {names}.",
        )
