"""Carries out a plan that has one configuration."""

from dataclasses import replace

from clexplore.evaluation.compare import against, baseline_of
from clexplore.evaluation.evaluator import Evaluator
from clexplore.evaluation.trial import Trial
from clexplore.model.errors import Error
from clexplore.model.progress import Progress
from clexplore.model.run import Run
from clexplore.planning.resolver import Configuration
from clexplore.views import check as check_view
from clexplore.views import watch as watch_view


def run_one(configuration: Configuration, progress: Progress | None = None) -> Run:
    """Watch, check, launch, verify and time. Raises the Error of one that cannot run, or fails."""
    plan, baseline = configuration.plan, baseline_of(configuration)
    with Evaluator.alone(progress) as evaluator:
        # A mistake in the work-item's id costs no time, unless only a run can tell the launches.
        watched = None if plan.is_sequence else evaluator.watch(configuration)
        trial = evaluator.explain(evaluator.time(evaluator.evaluate(configuration)))
        watched = watched or evaluator.watch_step(trial)
        if trial.error:
            has_run = trial.status in ("crashed", "timeout")
            last_steps = watch_view.last_lines(watched) if watched and has_run else []
            raise explained_error(trial).extend(*last_steps)
        run = replace(evaluator.result(trial), watch=watched)
        evaluator.close()  # What follows needs the device's memory for copies of its own.
        if plan.inspect and run.timing:
            run = evaluator.inspect(run, plan.inspect, configuration.scope.count("at"))
        return against(baseline, run) if baseline and run.timing else run


def explained_error(trial: Trial) -> Error:
    """The trial's error, with what a replay found."""
    assert trial.error
    is_replayed = trial.check and trial.check.is_replay
    return trial.error.extend(*check_view.error_lines(trial.check if is_replayed else None))
