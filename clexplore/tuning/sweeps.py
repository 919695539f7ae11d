"""Carries out a plan that has choices, and makes its `Sweep` from the journal."""

import re
import time
from collections.abc import Iterator

from clexplore.evaluation.compare import against, baseline_of
from clexplore.evaluation.evaluator import Evaluator
from clexplore.evaluation.trial import Journal
from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.plan import OPTIONS, Plan
from clexplore.model.progress import Progress
from clexplore.model.spelling import spell
from clexplore.model.sweep import Sweep
from clexplore.planning.resolver import Resolver
from clexplore.planning.space import Space
from clexplore.tuning.sweeper import Sweeper


def run_sweep(resolver: Resolver, space: Space, progress: Progress | None = None) -> Sweep:
    """An interrupt ends it early, and keeps the rows so far."""
    plan, start = resolver.plan, resolver.at(space.points[0])
    _refuse_single_launch_options(plan, space)
    baseline, journal, started, notes = baseline_of(start), Journal(), time.monotonic(), []
    with Evaluator.alone(progress) as evaluator:
        sweeper = Sweeper(evaluator, resolver, space, journal, evaluator.progress)
        try:
            sweeper.run()
            first, best = sweeper.first, sweeper.best
        except KeyboardInterrupt:
            first = best = None
            notes.append("Interrupted: these are the rows so far, and no array was changed.")
    errors = [trial.error for trial in journal.values() if isinstance(trial.error, OptionError)]
    if errors and len(errors) == len(journal):
        raise errors[0]
    problem = {point: number for number, points in enumerate(space.problems) for point in points}
    rows = [journal[point].row(problem[point]) for point in space.points if point in journal]
    # A row that is right but was never timed is as good as untried.
    rows = [row for row in rows if row.timing or row.status != "ok"]
    if (untried := len(space.points) - len(rows)) and not notes:
        notes.append(
            f"The budget of {start.scope.number('budget') or 0:g} s ended with "
            f"{wording.count(untried, 'configuration')} untried; the promising ones went first."
        )
    sweep = Sweep(
        kernel_name=sweeper.kernel_name,
        device=resolver.device,
        source_hash=resolver.program({}).digest,
        rows=rows,
        axes=space.axes,
        problem_axes=space.problem_axes,
        verified=bool(plan.expect),
        untried=untried,
        duration_s=time.monotonic() - started,
        notes=(*(first.notes if first else ()), *notes, *_unused_macros(resolver, space)),
        first=first,
        schedule=best,
        plan=first.plan if first else plan,
        in_flags=plan.in_flags,
    )
    return against(baseline, sweep) if baseline and sweep.best else sweep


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
            f"of {wording.count(len(space.points), 'configuration')}.",
            f"Give one value for {wording.listing(space.points[0]) or 'each choice'}, "
            f"or sweep first without {names}.",
        )
