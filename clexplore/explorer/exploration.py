"""What the explorer has measured, and how it measures more. There are no widgets here."""

import contextlib
import math
import statistics
import traceback
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace

from clexplore.evaluation.compare import baseline_of, check_comparable, compared
from clexplore.evaluation.evaluator import Evaluator, exclusive
from clexplore.evaluation.results import make_run
from clexplore.evaluation.trial import Data, Journal, Trial
from clexplore.explorer.copies import with_own_data
from clexplore.explorer.film import Film, Frame
from clexplore.explorer.gallery import Gallery
from clexplore.explorer.problems import Problems
from clexplore.explorer.settings import Controls, Job, Moves, Setting
from clexplore.explorer.surveys import Survey, surveys
from clexplore.explorer.tabs import Views
from clexplore.measure.sampling import rule_for
from clexplore.model.check import Watch
from clexplore.model.comparison import Comparison
from clexplore.model.errors import Error, OptionError
from clexplore.model.launch import Memory
from clexplore.model.ndrange import NDRange
from clexplore.model.plan import Plan
from clexplore.model.point import NARROWED, Point
from clexplore.model.run import Outputs, Run
from clexplore.model.sweep import Sweep
from clexplore.pipelines.functions import resolver_for
from clexplore.planning.conflicts import check_conflicts
from clexplore.planning.resolver import Configuration
from clexplore.planning.space import explore_space, legal_ones
from clexplore.views.blocks import Block, Gauges
from clexplore.views.launch_pictures import limit_gauges

# Up to this much data is sent again at each move, so that the event timeline shows its transfers.
_RESEND_UP_TO_BYTES = 2**26


@dataclass(frozen=True)
class Sight:
    """What is drawn of a point besides its trial. It holds no array."""

    ndrange: NDRange | None = None
    gauges: Gauges | None = None
    """An illegal launch has these two as well."""
    run: Run | None = None
    is_excluded: bool = False


@dataclass(frozen=True)
class Baseline:
    result: Run | Sweep
    label: str
    point: Point | None = None
    """Where it was pinned."""
    job: Job | None = None
    """The problem that it solved there."""
    comparisons: dict[Point, Comparison] = field(default_factory=dict)


class Exploration:
    """All is kept by point, so whatever is drawn for a setting belongs to it.

    One thread at a time measures; any may read, and move `setting`.
    """

    def __init__(self, plan: Plan) -> None:
        # A pipeline's launches may leave their groups to the runtime, as they do in its runs.
        if isinstance(plan.device, list):  # The explorer has its own control, with every device.
            plan = replace(plan, device=plan.device[0])
        self.plan = check_conflicts(replace(with_own_data(plan), explore=not plan.function))
        self._resolver, self.evaluator = resolver_for(self.plan), Evaluator()
        with exclusive():
            space = explore_space(self._resolver)
            start = next(legal_ones(self._resolver, space))
            start.bind()
            self.kernel_name = start.built_kernel_name or ""
            self.has_other_kernels = not plan.function and len(start.build().signatures) > 1
            self.controls = Controls(self._resolver, space, start)
        self.setting = self.controls.first
        self._recent = self.controls.names
        self._surveyed: tuple[object, list[Survey]] = None, []
        self.journal = Journal()
        self.sights: dict[Point, Sight] = {}
        self.watches: dict[Point, Watch | None] = {}
        self.rankings: dict[frozenset[Point], Collection[Point]] = {}
        """For rivals that were timed in turns: the fastest, and those that tie with it."""
        self.gallery, self.film, self.views = Gallery(plan.show), Film(), Views(self.evaluator)
        self.wanted_step = start.scope.count("at") if plan.has("at") or not plan.inspect else 0
        """Where the scrubber was put. None is the last step, however many a choice has."""
        self.budget_s = start.scope.number("budget")
        self._problems = Problems(self.journal)
        self._well_timed: set[Point] = set()
        self._settled: set[Point] = set()
        self._latest: Trial | None = None
        self.baseline: Baseline | None = None
        if (given := baseline_of(start)) is not None:
            self.baseline = Baseline(given, getattr(plan.baseline, "text", "baseline"))

    @property
    def point(self) -> Point:
        return self.controls.point(self.setting)

    @property
    def trial(self) -> Trial | None:
        return self.journal.get(self.point)

    @property
    def data(self) -> Data | None:
        """Of the choice that ran last."""
        return self._latest.data if self._latest else None

    def step_count(self, point: Point) -> int:
        """0 unless it is a loop or a pipeline that has run to its end."""
        trial = self.journal.get(point)
        has_steps = self.plan.is_sequence and trial and not trial.error
        return len(trial.trace.launches) if has_steps and trial and trial.trace else 0

    def step(self, point: Point) -> int | None:
        """The launch that the scrubber is on."""
        last, wanted = self.step_count(point) - 1, self.wanted_step
        return None if last < 0 else last if wanted is None else min(wanted, last)

    def frame(self, point: Point) -> Frame | None:
        return None if (step := self.step(point)) is None else self.film.get(point, step)

    def pictures(self, point: Point) -> list[Block] | None:
        """Of the outputs. None if they are still to be drawn."""
        if (trial := self.journal.get(point)) is None:
            return None
        if trial.error or (self.plan.is_sequence and self.step(point) is None):
            return []
        if not self.plan.is_sequence:
            return self.gallery.get(point)
        return frame.pictures if (frame := self.frame(point)) else None

    def draw_step(self, setting: Setting, step: int) -> None:
        point = self.controls.point(setting)
        if self.film.get(point, step) is None:
            data = None if self.film.has_data(point) else self._with_data(setting).data
            if not self.journal[point].error:
                self.film.add(step, data)

    def close(self) -> None:
        self.evaluator.close()
        self.film.stop()
        self._resolver, self.film = resolver_for(replace(self.plan, variables={})), Film()
        self._problems, self.gallery = Problems(self.journal), Gallery(())
        self.views, self._latest, self.baseline = Views(self.evaluator), None, None

    def move(self, moves: Moves) -> None:
        """Raises Unsized, and stays, if the sizes there are not known yet."""
        self.setting = self.controls.moved(self.setting, moves)
        picked = [name for kind, name in reversed([*moves]) if kind == "pick"]
        self._recent = tuple(dict.fromkeys([*picked, *self._recent]))

    def surveys(self, setting: Setting) -> list[Survey]:
        key, (known, found) = (setting, self._recent, self.controls.version), self._surveyed
        if key != known:
            found = surveys(self.controls, setting, self._recent)
            self._surveyed = key, found
        return found

    def progress(self) -> tuple[int, int]:
        """How many of the charts' choices have been measured, and how many there are."""
        spots = [spot for survey in self.surveys(self.setting) for spot in survey.spots]
        points = {spot.point for spot in spots if spot.point is not None} | {self.point}
        unsized = sum(spot.point is None for spot in spots)
        return sum(point in self.journal for point in points), len(points) + unsized

    def rivals(self, survey: Survey) -> frozenset[Point]:
        """Those of a chart that can win."""
        trials = (self.journal.get(spot.point) for spot in survey.spots if spot.point is not None)
        timed = (t for t in trials if t and t.timing and t.status == "ok" and not doubt(t))
        # On a narrowed range, one that leaves more or less unwritten does another amount of work.
        left = {t.point: sum(v.wrong for v in t.verifications if v.is_partial) for t in timed}
        usual = statistics.mode(left.values()) if left and survey.has_rivals else None
        return frozenset(point for point, count in left.items() if count == usual)

    def best(self, survey: Survey) -> list[Point]:
        """The fastest, then its ties. None of them if a later time contradicts their race."""
        rivals = self.rivals(survey)
        trials = {point: trial for point in rivals if (trial := self.journal.get(point))}
        times = {point: trial.timing.median_ns for point, trial in trials.items() if trial.timing}
        order, tied = sorted(times, key=times.__getitem__), self.rankings.get(rivals, ())
        best = [point for point in order if point in tied]
        return best if best and times[best[0]] == times[order[0]] else []

    def needs_look(self, setting: Setting, as_rival: bool = False) -> bool:
        if (trial := self.journal.get(self.controls.point(setting))) is None:
            return True
        is_compared = self._problems.has_compared(self.controls.problem(setting), trial.point)
        return as_rival and _needs_company(trial) and not is_compared

    def visit(self, setting: Setting, rest: Callable[[], None]) -> Iterator[None]:
        """A first look, then after a `rest` all else. Yields whenever there is more to show."""
        point = self.controls.point(setting)
        if point not in self.journal or (
            self.pictures(point) is None and not self.plan.is_sequence
        ):
            self.look(setting)
            yield
        if (step := self.step(point)) is not None and self.frame(point) is None:
            self.draw_step(setting, step)
            yield
        rest()
        if point not in self._settled or point not in self.journal:
            yield from self._settle(setting)
        trial = self.journal[point]
        has_run = trial.status not in ("illegal", "build-failed")
        if self.plan.has("watch") and has_run and point not in self.watches:
            self.watches[point] = (
                self.evaluator.watch_step(self._with_data(setting))
                if self.plan.is_sequence
                else self.evaluator.watch(self._configuration(setting))
            )
            yield
        baseline = self.baseline
        is_due = baseline and point != baseline.point and point not in baseline.comparisons
        if baseline and is_due and self.can_compare(setting):
            baseline.comparisons[point] = compared([baseline.result, self.run(setting)])
            yield

    def _settle(self, setting: Setting) -> Iterator[None]:
        """The full rule, then the cause of any failure."""
        point = self.controls.point(setting)
        known = self.journal.get(point)
        if not (known and known.status in ("illegal", "build-failed", "timeout")):
            trial = self._with_data(setting)
            is_rough = trial.timing and trial.timing.stopped == "budget" and not trial.error
            if is_rough and point not in self._well_timed:
                self.record_timing(self.evaluator.time(trial))
            yield
            trial = self._with_data(setting)
            if (explained := self.evaluator.explain(trial)) is not trial:
                self.journal.record(explained)
                yield
        self._settled.add(point)

    def _configuration(self, setting: Setting) -> Configuration:
        self._resolver.memo.update(self._problems.use(self.controls.problem(setting)).memo)
        return self._resolver.at(self.controls.point(setting))

    @exclusive()
    def look(self, setting: Setting, keep: Collection[Memory] = ()) -> Trial:
        """Run a choice, and time it briefly if it is new. The trial has its data."""
        configuration, key = self._configuration(setting), self.controls.problem(setting)
        self._latest, prepared, sight = None, None, Sight()
        with contextlib.suppress(Error):  # The evaluator meets it again.
            sight = Sight(is_excluded=bool(configuration.excluded_by()))
            prepared = None if sight.is_excluded else configuration.bind()
        launch = prepared.launch if prepared and not self.plan.function else None
        if launch and len(launch.ndrange.local_size or ()) == launch.ndrange.dimensions:
            sight = Sight(launch.ndrange, limit_gauges(launch))
        arguments = (each.argument for each in prepared.bound.values()) if prepared else ()
        memories = {each for each in arguments if isinstance(each, Memory)}
        self.evaluator.keep_only({*keep, *memories})
        nbytes = sum(memory.data.nbytes for memory in memories)
        trial = self._evaluate(configuration, resend=nbytes <= _RESEND_UP_TO_BYTES)
        problem = self._problems.use(key)
        problem.memo, problem.nbytes = dict(self._resolver.memo), nbytes
        if known := self.journal.get(trial.point):
            trial = _together(known, trial)
        else:
            self._forget(trial.point)
            first_look = replace(rule_for(setting.device), budget_s=0, patience_s=0.1)
            trial = self.evaluator.time(trial, first_look)
        if trial.data and not trial.error:
            sight = replace(sight, run=_without_arrays(trial))
            if not self.plan.is_sequence:
                self.gallery.add(trial.point, trial.data)
            elif trial.data.execution:
                self.film.add_end(trial.data)
        self.sights[trial.point] = sight
        self.journal.record(trial)
        if _needs_company(trial):
            self._problems.compare(key, trial)
        self._problems.trim({key, self.controls.problem(self.setting)})
        self._latest = trial
        return trial

    def _forget(self, point: Point) -> None:
        """What was known of a choice that has left the journal does not hold for its next trial."""
        self._settled.discard(point)
        self._well_timed.discard(point)
        self.rankings = {each: tied for each, tied in self.rankings.items() if point not in each}

    def _evaluate(self, configuration: Configuration, resend: bool) -> Trial:
        """A pipeline's function may fail for one choice, and the others are still of interest."""
        try:
            return self.evaluator.evaluate(configuration, resend)
        except Exception as error:
            if not self.plan.function:
                raise
            line = traceback.extract_tb(error.__traceback__)[-1]
            problem = f"{self.kernel_name} raised {type(error).__name__}: {error}"
            failure = OptionError(problem, f"In {line.name}, line {line.lineno}: {line.line}")
            return Trial(configuration.point, configuration.params(), failure)

    def record_timing(self, timed: Trial) -> None:
        """A better time than the first look's, or the error that came in its place."""
        known = self.journal[timed.point]
        error, trace = timed.error or known.error, timed.trace or known.trace
        self.journal.record(replace(known, timing=timed.timing, trace=trace, error=error))
        self._well_timed.add(timed.point)

    def _with_data(self, setting: Setting) -> Trial:
        point = self.controls.point(setting)
        if not self._latest or self._latest.point != point or point not in self.journal:
            self.look(setting)
        return replace(self.journal[point], data=self.data)

    @exclusive()
    def run(self, setting: Setting) -> Run:
        """As a result with inputs of its own; or its Error, raised."""
        if (trial := self._with_data(setting)).error:
            raise trial.error.extend()
        return self.evaluator.result(trial)

    def check(self, setting: Setting) -> None:
        """Look for faults. What is found stays with the choice, also if a later look misses it."""
        checked = self.evaluator.check(self._configuration(setting))
        known = self.journal[self.controls.point(setting)]
        if checked.found_fault or not (known.check and known.check.found_fault):
            self.journal.record(replace(known, check=checked))

    def can_compare(self, setting: Setting) -> bool:
        trial = self.journal.get(self.controls.point(setting))
        is_right = bool(trial and trial.timing and trial.status == "ok" and is_verifiable(trial))
        return is_right and not setting.device.is_simulator

    def pin(self, setting: Setting, label: str) -> None:
        run, point = self.run(setting), self.controls.point(setting)
        if problem := self.why_no_baseline(point):
            raise OptionError(f"this choice cannot be the baseline: {problem}.", "Pin a right one.")
        check_comparable(run, "this choice")
        self.baseline = Baseline(run, label, point, self.controls.job(setting))

    def baseline_ns(self) -> float | None:
        """A pinned choice may have been timed better since, and has but one time."""
        if (baseline := self.baseline) is None:
            return None
        given = baseline.result.best if isinstance(baseline.result, Sweep) else baseline.result
        pinned = None if baseline.point is None else self.journal.get(baseline.point)
        timed = pinned or given
        return timed.timing.median_ns if timed and timed.timing else None

    def is_baselines_problem(self) -> bool:
        """Whether the current choice does the baseline's job, as far as is known yet."""
        assert self.baseline
        has_its_sizes = self.baseline.job == self.controls.job(self.setting)
        if (comparison := self.baseline.comparisons.get(self.point)) is None:
            return has_its_sizes
        # Another range does the same job only in a kernel that strides, whose outputs then agree.
        is_alike = has_its_sizes or self.baseline.point is None or comparison.outputs_agree
        return comparison.same_problem and bool(is_alike)

    def why_no_baseline(self, point: Point | None) -> str:
        if point is None or (trial := self.journal.get(point)) is None:
            return ""
        return doubt(trial) if trial.status == "ok" else "it has a fault or a wrong result"

    def coverage(self) -> float | None:
        """The current range as a fraction of the cell's own, if it is a narrowed one."""
        own = self.controls.sizes(self.setting).global_size
        fraction = math.prod(self.setting.global_size) / math.prod(own)
        return fraction if NARROWED in self.point else None


def is_verifiable(trial: Trial) -> bool:
    """On a narrowed range, a sum that is short of terms cannot be told from a wrong one."""
    return all(each.only_unwritten for each in trial.verifications if each.is_partial)


def doubt(trial: Trial) -> str:
    """Why a choice that has not failed can neither win nor be pinned."""
    unlike = "its result is not what is expected of the whole range"
    return trial.dissent or ("" if is_verifiable(trial) else unlike)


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
