"""Where the explorer's controls stand, and what it has measured. There are no widgets here."""

import math
import statistics
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from clexplore.evaluation.compare import baseline_of
from clexplore.evaluation.evaluator import exclusive
from clexplore.evaluation.trial import Journal, Trial
from clexplore.explorer.copies import with_own_data
from clexplore.explorer.film import Film, Frame
from clexplore.explorer.gallery import Gallery
from clexplore.explorer.settings import Controls, Job, Moves, Setting
from clexplore.explorer.surveys import Survey, surveys
from clexplore.explorer.tabs import Views
from clexplore.model.check import Watch
from clexplore.model.comparison import Comparison
from clexplore.model.errors import Explanation
from clexplore.model.ndrange import NDRange
from clexplore.model.plan import Plan
from clexplore.model.point import NARROWED, Point
from clexplore.model.run import Run
from clexplore.model.sweep import Sweep
from clexplore.pipelines.functions import resolver_for
from clexplore.planning.conflicts import check_conflicts
from clexplore.planning.space import explore_space, legal_ones
from clexplore.views.blocks import Block, Gauges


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

    A `Measurer` adds to it; any thread may read, and move `setting`.
    """

    def __init__(self, plan: Plan) -> None:
        # A pipeline's launches may leave their groups to the runtime, as they do in its runs.
        if isinstance(plan.device, list):  # The explorer has its own control, with every device.
            plan = replace(plan, device=plan.device[0])
        self.plan = check_conflicts(replace(with_own_data(plan), explore=not plan.function))
        resolver = resolver_for(self.plan)
        with exclusive():
            space = explore_space(resolver)
            start = next(legal_ones(resolver, space))
            start.bind()
            self.kernel_name = start.built_kernel_name or ""
            self.has_other_kernels = not plan.function and len(start.build().signatures) > 1
            self.controls = Controls(resolver, space, start)
        self.setting = self.controls.first
        self._recent = self.controls.names
        self._surveyed: tuple[object, list[Survey]] = None, []
        self.journal = Journal()
        self.sights: dict[Point, Sight] = {}
        self.watches: dict[Point, Watch | Explanation | None] = {}
        """What `--watch` saw, or why it could not."""
        self.rankings: dict[frozenset[Point], Collection[Point]] = {}
        """For rivals that were timed in turns: the fastest, and those that tie with it."""
        self.gallery, self.film, self.views = Gallery(plan.show), Film(), Views()
        self.wanted_step = start.scope.count("at") if plan.has("at") or not plan.inspect else 0
        """Where the scrubber was put. None is the last step, however many a choice has."""
        self.budget_s = start.scope.number("budget")
        self.baseline: Baseline | None = None
        if (given := baseline_of(start)) is not None:
            self.baseline = Baseline(given, getattr(plan.baseline, "text", "baseline"))

    @property
    def point(self) -> Point:
        return self.controls.point(self.setting)

    @property
    def trial(self) -> Trial | None:
        return self.journal.get(self.point)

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

    def close(self) -> None:
        self.film.stop()
        self.film, self.gallery, self.views, self.baseline = Film(), Gallery(()), Views(), None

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

    def can_compare(self, setting: Setting) -> bool:
        trial = self.journal.get(self.controls.point(setting))
        is_right = bool(trial and trial.timing and trial.status == "ok" and is_verifiable(trial))
        return is_right and not setting.device.is_simulator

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
