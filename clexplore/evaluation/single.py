"""Carries out a plan that has one configuration."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import TypeVar

from clexplore.evaluation.compare import against, baseline_of
from clexplore.evaluation.evaluator import Evaluator
from clexplore.evaluation.trial import Trial
from clexplore.model import wording
from clexplore.model.errors import Error, Guess
from clexplore.model.plan import Plan
from clexplore.model.progress import Progress, no_progress
from clexplore.model.run import Run
from clexplore.model.spelling import spell
from clexplore.planning.resolver import Configuration
from clexplore.views import check as check_view
from clexplore.views import watch as watch_view

Kept = TypeVar("Kept")


def run_one(configuration: Configuration, progress: Progress | None = None) -> Run:
    """Watch, check, launch, verify and time. Raises the Error of one that cannot run, or fails.

    An interrupt after the timing leaves out what was still to come, and keeps the rest.
    """
    plan, baseline = configuration.plan, baseline_of(configuration)
    steps = _Steps(progress or no_progress)
    with Evaluator.alone(progress) as evaluator:
        # A mistake in the work-item's id costs no time, unless only a run can tell the launches.
        watched = None if plan.is_sequence else evaluator.watch(configuration)
        with contextlib.suppress(Error):  # The evaluator meets it again.
            configuration.prepare()
        steps.begin("checking" if plan.check else "running")
        trial = evaluator.evaluate(configuration)
        steps.begin("timing")
        trial = evaluator.time(trial)
        if trial.error:
            steps.begin("looking for the cause")
            trial = evaluator.explain(trial)
            watched = watched or evaluator.watch_step(trial)
            has_run = trial.status in ("crashed", "timeout")
            last_steps = watch_view.last_lines(watched) if watched and has_run else []
            raise explained_error(trial).extend(*last_steps)
        if trial.status == "ok":
            trial = evaluator.explain(trial)  # Only what the source shows to be undefined.
        else:
            trial = steps.unless_interrupted("looking for the cause", evaluator.explain, trial)
        if plan.is_sequence and plan.has("watch"):
            watched = steps.unless_interrupted(
                "watching", lambda _: evaluator.watch_step(trial), watched
            )
        run = evaluator.result(trial)
        run = replace(run, watch=watched, notes=(*run.notes, *_idle_options(plan)))
        evaluator.close()  # What follows needs the device's memory for copies of its own.
        if plan.inspect and run.timing:
            at = configuration.scope.count("at")
            inspect = partial(evaluator.inspect, views=plan.inspect, step=at)
            run = steps.unless_interrupted("inspecting", inspect, run)
        if baseline and run.timing:
            run = steps.unless_interrupted("comparing", partial(against, baseline), run)
    if steps.interrupted:
        note = f"Interrupted while {steps.interrupted}. What was measured before is here."
        return replace(run, complete=False, notes=(*run.notes, note))
    return run


def _idle_options(plan: Plan) -> Iterator[str]:
    names = ("tries", "search", "seed", "journal", "executor", "scheduler")
    if given := [spell(name) for name in names if plan.has(name)]:
        yield f"This is one run and no sweep, so {wording.listing(given)} did nothing."


class _Steps:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.interrupted = ""
        """The activity that an interrupt ended."""

    def begin(self, activity: str) -> None:
        self._progress(0, 0, activity)

    def unless_interrupted(self, activity: str, step: Callable[[Kept], Kept], kept: Kept) -> Kept:
        if self.interrupted:
            return kept
        try:
            self.begin(activity)
            return step(kept)
        except KeyboardInterrupt:
            self.interrupted = activity
            return kept


def explained_error(trial: Trial) -> Error:
    """The trial's error, with what a replay and the experiments found."""
    assert trial.error
    replay = trial.check if trial.check and trial.check.is_replay else None
    is_known = any(not cause.is_advice for cause in trial.causes)
    lines = [*check_view.error_lines(None if is_known and replay and not replay.faults else replay)]
    for cause in trial.causes:
        listing = (line for excerpt in cause.excerpts for line in excerpt.listing())
        lines += [cause.message, *listing, cause.remedy]
    error = trial.error.extend()
    if is_known or (replay and replay.found_fault):
        error.remedies = tuple(line for line in error.remedies if not isinstance(line, Guess))
    return error.extend(*lines)
