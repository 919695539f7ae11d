"""Carries out a plan that has choices, and makes its `Sweep`."""

import re
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from clexplore.evaluation.compare import against, baseline_of
from clexplore.evaluation.evaluator import Evaluator
from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.plan import OPTIONS, Plan
from clexplore.model.progress import Progress, no_progress
from clexplore.model.spelling import spell
from clexplore.model.sweep import Row, Sweep
from clexplore.planning.resolver import Resolver
from clexplore.planning.space import Space
from clexplore.tuning.rerunning import run_row
from clexplore.tuning.search import MOST_IN_FULL, Allowance
from clexplore.tuning.sweeper import Sweeper


def run_sweep(resolver: Resolver, space: Space, progress: Progress | None = None) -> Sweep:
    """An interrupt ends it early, and keeps what was measured. With nothing, it comes through."""
    plan, start, progress = resolver.plan, resolver.at(space.first), progress or no_progress
    _refuse_single_launch_options(plan, space)
    allowance = Allowance.of(start)
    if space.size > MOST_IN_FULL and not (allowance.tries or allowance.seconds):
        raise OptionError(
            f"the sweep has {space.size:,} configurations, and at most {MOST_IN_FULL:,} are tried "
            "in full.",
            f"Search it with {spell('tries', 200)} or {spell('budget', 60)}, or prune it with "
            f"{spell('where')}.",
        )
    baseline, interrupted = baseline_of(start), False
    with Evaluator.alone() as evaluator:
        sweeper = Sweeper(evaluator, resolver, space, allowance, progress)
        try:
            sweeper.run()
        except KeyboardInterrupt:
            if all(row.status in ("illegal", "build-failed") for row in sweeper.rows.values()):
                raise
            interrupted = True
    if sweeper.option_error:
        raise sweeper.option_error
    sweep = _sweep(resolver, space, allowance, sweeper, interrupted)
    if not baseline or not sweep.best or interrupted:
        return sweep
    try:
        progress(0, 0, "comparing with the baseline")
        return against(baseline, sweep)
    except KeyboardInterrupt:
        note = "Interrupted while comparing with the baseline. All the rows are here."
        return replace(sweep, interrupted=True, notes=(*sweep.notes, note))


def _sweep(
    resolver: Resolver, space: Space, allowance: Allowance, sweeper: Sweeper, interrupted: bool
) -> Sweep:
    first, lead = None if interrupted else sweeper.first, sweeper.lead
    plan = first.plan if first else resolver.plan
    places = dict(zip(sweeper.rows, space.numbers(list(sweeper.rows)), strict=True))
    rows = [
        replace(sweeper.rows[point], rerun=partial(run_row, plan, point))
        for point in sorted(places, key=places.__getitem__)
    ]
    untried = space.size - len(rows)
    notes = [*(first.notes if first else ()), *(wording.WARNING + each for each in sweeper.notes)]
    if outweighed := _outweighed_by_python(rows):
        rows = [replace(row, tied=True) if n in outweighed else row for n, row in enumerate(rows)]
        notes.append(
            f"{wording.WARNING}The quickest row on the device spends longer in Python, which is "
            f"not timed. That outweighs its lead over {wording.count(len(outweighed), 'row')}, "
            "so they count as tied."
        )
    if interrupted:
        notes.append("Interrupted: these are the rows so far, and no array was changed.")
    elif untried and allowance.seconds and len(rows) < (allowance.tries or space.size):
        notes.append(
            f"The budget of {allowance.seconds:g} s ended with "
            f"{wording.count(untried, 'configuration')} untried."
        )
    if stale := sweeper.resumed_on_other_data:
        notes.append(
            f"The journal's {wording.count(stale, 'row')} ran on arrays of these shapes with other "
            "values. Only the finalists among them were verified and timed on these."
        )
    seen = (lead and lead.run) or sweeper.first
    kernels = resolver.word_choices.get("kernel", [sweeper.kernel_name])
    return Sweep(
        kernel_name=", ".join(kernels),
        device=seen.device if seen else lead.device if lead else resolver.device,
        source_hash=resolver.program({}).digest,
        rows=rows,
        axes=space.axes,
        problem_axes=space.problem_axes,
        verified=bool(plan.expect),
        untried=untried,
        duration_s=time.monotonic() - space.asked_at,
        notes=(*notes, *_unused_macros(resolver, space)),
        first=first,
        schedule=lead.schedule if lead else None,
        winner=lead.run if lead else None,
        interrupted=interrupted,
        search=allowance.search,
        seed=allowance.seed,
        resumed=len(sweeper.resumed),
        checked=plan.check,
        plan=plan,
        in_flags=plan.in_flags,
    )


def _outweighed_by_python(rows: list[Row]) -> set[int]:
    """The places of the rows that lost only by doing on the device what the winner left undone."""
    winners = sorted((row for row in rows if row.tied), key=lambda row: -row.median_ns)
    best = {row.group: row for row in winners}
    return {
        place
        for place, row in enumerate(rows)
        if row.status == "ok" and row.timing and not (row.tied or row.differs or row.skips_work)
        if (lead := best.get(row.group))
        and lead.work.hides(row.work, row.median_ns - lead.median_ns)
    }


def _unused_macros(resolver: Resolver, space: Space) -> Iterator[str]:
    used = set(re.findall(r"\w+", resolver.program({}).text)) | resolver.plan.names_read
    for name in () if resolver.plan.function else resolver.plan.defines:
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
