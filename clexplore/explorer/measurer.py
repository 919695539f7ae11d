"""Runs the explorer's choices, and adds what it finds to the exploration."""

import contextlib
import traceback
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import partial

from clexplore.evaluation.compare import check_comparable, compared
from clexplore.evaluation.evaluator import Evaluator, exclusive
from clexplore.evaluation.results import make_run
from clexplore.evaluation.trial import Data, Trial
from clexplore.explorer.exploration import Baseline, Exploration, Sight
from clexplore.explorer.problems import Problems
from clexplore.explorer.settings import Setting
from clexplore.measure.sampling import rule_for
from clexplore.model.check import Watch
from clexplore.model.errors import Error, Explanation, OptionError
from clexplore.model.launch import Memory
from clexplore.model.point import Point
from clexplore.model.run import Outputs, Run
from clexplore.pipelines.functions import resolver_for
from clexplore.planning.resolver import Configuration
from clexplore.views.launch_pictures import limit_gauges

# Up to this much data is sent again at each move, so that the event timeline shows its transfers.
_RESEND_UP_TO_BYTES = 2**26


class Measurer:
    """For one thread at a time."""

    def __init__(self, exploration: Exploration) -> None:
        self.exploration, self.evaluator = exploration, Evaluator()
        self._plan, self._controls = exploration.plan, exploration.controls
        self._journal, self._resolver = exploration.journal, exploration.controls.resolver
        self._problems = Problems(self._journal)
        self._well_timed: set[Point] = set()
        self._settled: set[Point] = set()
        self._latest: Trial | None = None

    @property
    def data(self) -> Data | None:
        """Of the choice that ran last."""
        return self._latest.data if self._latest else None

    def close(self) -> None:
        self.evaluator.close()
        self.exploration.close()
        self._resolver = resolver_for(replace(self._plan, variables={}))
        self._problems, self._latest = Problems(self._journal), None

    def needs_look(self, setting: Setting, as_rival: bool = False) -> bool:
        if (trial := self._journal.get(self._controls.point(setting))) is None:
            return True
        is_compared = self._problems.has_compared(self._controls.problem(setting), trial.point)
        return as_rival and _needs_company(trial) and not is_compared

    def visit(self, setting: Setting, rest: Callable[[], None]) -> Iterator[None]:
        """A first look, then after a `rest` all else. Yields whenever there is more to show."""
        exploration, point = self.exploration, self._controls.point(setting)
        if point not in self._journal or (
            exploration.pictures(point) is None and not self._plan.is_sequence
        ):
            self.look(setting)
            yield
        if (step := exploration.step(point)) is not None and exploration.frame(point) is None:
            self.draw_step(setting, step)
            yield
        rest()
        if point not in self._settled or point not in self._journal:
            yield from self._settle(setting)
        has_run = self._journal[point].status not in ("illegal", "build-failed")
        if self._plan.has("watch") and has_run and point not in exploration.watches:
            exploration.watches[point] = self._watch(setting)
            yield
        baseline = exploration.baseline
        is_due = baseline and point != baseline.point and point not in baseline.comparisons
        if baseline and is_due and exploration.can_compare(setting):
            baseline.comparisons[point] = compared([baseline.result, self._run(setting)])
            yield

    def _settle(self, setting: Setting) -> Iterator[None]:
        """The full rule, then the cause of any failure."""
        point = self._controls.point(setting)
        known = self._journal.get(point)
        if not (known and known.status in ("illegal", "build-failed", "timeout")):
            trial = self._with_data(setting)
            is_rough = trial.timing and trial.timing.stopped == "budget" and not trial.error
            if is_rough and point not in self._well_timed:
                self.record_timing(self.evaluator.time(trial))
            yield
            trial = self._with_data(setting)
            if (explained := self.evaluator.explain(trial)) is not trial:
                self._journal.record(explained)
                yield
        self._settled.add(point)

    def _watch(self, setting: Setting) -> Watch | Explanation | None:
        """A smaller range may lack the work-item, and the rest is still worth measuring."""
        try:
            if self._plan.is_sequence:
                return self.evaluator.watch_step(self._with_data(setting))
            return self.evaluator.watch(self._configuration(setting))
        except Error as error:
            return error.explanation

    def draw_step(self, setting: Setting, step: int) -> None:
        film, point = self.exploration.film, self._controls.point(setting)
        if film.get(point, step) is None:
            data = None if film.has_data(point) else self._with_data(setting).data
            if not self._journal[point].error:
                film.add(step, data)

    def inspect(self, setting: Setting, step: int | None, view: str) -> None:
        subject = self._controls.point(setting), step
        self.exploration.views.work_out(subject, view, self.evaluator, partial(self._run, setting))

    def _configuration(self, setting: Setting) -> Configuration:
        resolver, outs = self._resolver, self._controls.outs(setting)
        resolver.memo.update(self._problems.use(self._controls.problem(setting)).memo)
        if outs != self._plan.outs and self._controls.outruns_data(setting):
            resolver = resolver_for(replace(self._plan, outs=outs))
            resolver.memo = self._resolver.memo
        return resolver.at(self._controls.point(setting))

    @exclusive()
    def look(self, setting: Setting, keep: Collection[Memory] = ()) -> Trial:
        """Run a choice, and time it briefly if it is new. The trial has its data."""
        exploration = self.exploration
        configuration, key = self._configuration(setting), self._controls.problem(setting)
        self._latest, prepared, sight = None, None, Sight()
        with contextlib.suppress(Error):  # The evaluator meets it again.
            sight = Sight(is_excluded=bool(configuration.excluded_by()))
            prepared = None if sight.is_excluded else configuration.bind()
        launch = prepared.launch if prepared and not self._plan.function else None
        if launch and len(launch.ndrange.local_size or ()) == launch.ndrange.dimensions:
            sight = Sight(launch.ndrange, limit_gauges(launch))
        arguments = (each.argument for each in prepared.bound.values()) if prepared else ()
        memories = {each for each in arguments if isinstance(each, Memory)}
        self.evaluator.keep_only({*keep, *memories})
        nbytes = sum(memory.data.nbytes for memory in memories)
        trial = self._evaluate(configuration, resend=nbytes <= _RESEND_UP_TO_BYTES)
        problem = self._problems.use(key)
        problem.memo, problem.nbytes = dict(self._resolver.memo), nbytes
        if known := self._journal.get(trial.point):
            trial = _together(known, trial)
        else:
            self._forget(trial.point)
            first_look = replace(rule_for(setting.device), budget_s=0, patience_s=0.1)
            trial = self.evaluator.time(trial, first_look)
        if trial.data and not trial.error:
            sight = replace(sight, run=_without_arrays(trial))
            if not self._plan.is_sequence:
                exploration.gallery.add(trial.point, trial.data)
            elif trial.data.execution:
                exploration.film.add_end(trial.data)
        exploration.sights[trial.point] = sight
        self._journal.record(trial)
        if _needs_company(trial):
            self._problems.compare(key, trial)
        self._problems.trim({key, self._controls.problem(exploration.setting)})
        self._latest = trial
        return trial

    def _forget(self, point: Point) -> None:
        """What was known of a choice that has left the journal does not hold for its next trial."""
        self._settled.discard(point)
        self._well_timed.discard(point)
        races = self.exploration.rankings.items()
        self.exploration.rankings = {rivals: tied for rivals, tied in races if point not in rivals}

    def _evaluate(self, configuration: Configuration, resend: bool) -> Trial:
        """A pipeline's function may fail for one choice, and the others are still of interest."""
        try:
            return self.evaluator.evaluate(configuration, resend)
        except Exception as error:
            if not self._plan.function:
                raise
            line = traceback.extract_tb(error.__traceback__)[-1]
            problem = f"{self.exploration.kernel_name} raised {type(error).__name__}: {error}"
            failure = OptionError(problem, f"In {line.name}, line {line.lineno}: {line.line}")
            return Trial(configuration.point, configuration.params(), failure)

    def record_timing(self, timed: Trial) -> None:
        """A better time than the first look's, or the error that came in its place."""
        known = self._journal[timed.point]
        error, trace = timed.error or known.error, timed.trace or known.trace
        self._journal.record(replace(known, timing=timed.timing, trace=trace, error=error))
        self._well_timed.add(timed.point)

    def _with_data(self, setting: Setting) -> Trial:
        point = self._controls.point(setting)
        if not self._latest or self._latest.point != point or point not in self._journal:
            self.look(setting)
        return replace(self._journal[point], data=self.data)

    @exclusive()
    def _run(self, setting: Setting) -> Run:
        """As a result with inputs of its own; or its Error, raised."""
        if (trial := self._with_data(setting)).error:
            raise trial.error.extend()
        return self.evaluator.result(trial)

    def check(self, setting: Setting) -> None:
        """Look for faults. What is found stays with the choice, also if a later look misses it."""
        checked = self.evaluator.check(self._configuration(setting))
        known = self._journal[self._controls.point(setting)]
        if checked.found_fault or not (known.check and known.check.found_fault):
            self._journal.record(replace(known, check=checked))

    def pin(self, setting: Setting, label: str) -> None:
        run, point = self._run(setting), self._controls.point(setting)
        if problem := self.exploration.why_no_baseline(point):
            raise OptionError(f"this choice cannot be the baseline: {problem}.", "Pin a right one.")
        check_comparable(run, "this choice")
        self.exploration.baseline = Baseline(run, label, point, self._controls.job(setting))


def _needs_company(trial: Trial) -> bool:
    """Whether only other choices can show that it is wrong."""
    return trial.status == "ok" and not trial.verifications


def _together(known: Trial, fresh: Trial) -> Trial:
    """A racy kernel may fail only now, or only before. Either way it has failed."""
    worse = known if known.faults else fresh
    return replace(
        fresh,
        error=known.error or fresh.error,
        verifications=worse.verifications,
        check=worse.check or known.check,
        timing=known.timing,
        trace=known.trace,
        dissent=known.dissent,
        causes=known.causes,
        tried=known.tried,
    )


def _without_arrays(trial: Trial) -> Run:
    assert trial.data
    run = replace(make_run(trial, trial.data.prepared.schedule), launch=None, schedule=None)
    return replace(run, outputs=Outputs({}, {}), targets={}, ends={}, plan=None)
