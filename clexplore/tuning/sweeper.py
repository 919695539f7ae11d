"""Tries the points of a space, times those that are right in turns, and keeps all in a journal."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from clexplore.evaluation.evaluator import Evaluator
from clexplore.evaluation.trial import Journal, Trial
from clexplore.measure.interleaving import Interleaving, Rival
from clexplore.measure.statistics import smallest_difference, summarize
from clexplore.model import wording
from clexplore.model.errors import Error
from clexplore.model.point import Point
from clexplore.model.progress import Progress
from clexplore.model.run import Run
from clexplore.model.schedule import Schedule
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.space import Space
from clexplore.tuning.agreement import Agreement
from clexplore.tuning.precompile import Precompiler, helper_count
from clexplore.tuning.strategies import InOrder, PromisingFirst, Strategy

# A heat's configurations are all on the device at once, so that they can take turns.
_HEAT_SIZE, _HEAT_MEMORIES, _HEAT_EXTRA_BYTES = 256, 96, 2**29
_SCREENING_SHARE = 0.75
_SHORT_ON_A_GPU_NS = 1e5


class Sweeper:
    def __init__(
        self,
        evaluator: Evaluator,
        resolver: Resolver,
        space: Space,
        journal: Journal,
        progress: Progress,
        final_seconds: float = Interleaving.seconds,
    ) -> None:
        self._evaluator, self._resolver, self._space = evaluator, resolver, space
        self._journal, self._progress, self._final_seconds = journal, progress, final_seconds
        self._started = time.monotonic()
        start = resolver.at(space.points[0])
        self._device, self._repeat = start.device, start.scope.count("repeat")
        self._budget_s = start.scope.number("budget") or math.inf
        self._rivals: dict[Point, Rival] = {}
        """Of the problem under way."""
        self._heat: dict[Point, Schedule] = {}
        self._agreement = Agreement[Point]()
        self._done = 0
        self._is_unsettled = False
        self.first: Run | None = None
        self.best: Schedule | None = None
        self.kernel_name = resolver.plan.kernel or "kernel"

    def run(self) -> None:
        """An interrupt comes through, and leaves the trials so far in the journal."""
        plan, largest = self._resolver.plan, -1
        given = {point: place for place, point in enumerate(self._space.points)}
        problems = sorted(enumerate(self._space.problems), key=lambda each: given[each[1][0]])
        macro_axes = {*plan.defines, *plan.depends(plan.defines)}
        programs = len({point.only(*macro_axes) for point in self._space.points})
        with Precompiler(self._device, helper_count(self._device, programs)) as compiler:
            for index, (size, points) in enumerate(problems):
                left_s = self._budget_s - (time.monotonic() - self._started)
                try:
                    self._solve(points, compiler, left_s / (len(problems) - index))
                    if self._heat and size > largest:
                        winner, largest = next(iter(self._heat.values())), size
                        self.best = self._evaluator.with_own_inputs(winner)
                    self._evaluator.keep_only(self._resolver.memories)
                finally:
                    self._record_ranks()
                    self._rivals, self._heat, self._agreement = {}, {}, Agreement()

    def _solve(self, points: list[Point], compiler: Precompiler, seconds: float) -> None:
        """Screen one problem's configurations, then time those that ran correctly in turns."""
        started = time.monotonic()
        strategy: Strategy = InOrder(points)
        if math.isfinite(seconds):
            strategy = PromisingFirst(points, self._group_size)
        for configuration in self._compiled(strategy, compiler):
            # The very first is always tried, so that even a tiny budget gives an answer.
            if self._done and time.monotonic() - started > seconds * _SCREENING_SHARE:
                break
            self._screen(configuration, compiler)
            rival = self._rivals.get(configuration.point)
            strategy.tell(configuration.point, rival.estimate_ns if rival else None)
            if self._is_full():
                self._run_heat(started + seconds)
                while self._is_full(share=0.5):  # Room for the next heat; the slowest ties go.
                    self._heat.popitem()
                self._free_data()
            elif not rival:
                self._free_data()
        self._run_heat(started + seconds)

    def _compiled(self, strategy: Strategy, compiler: Precompiler) -> Iterator[Configuration]:
        while batch := [self._resolver.at(point) for point in strategy.ask(compiler.width)]:
            self._report("compiling")
            compiler.start(batch)
            while batch:
                yield batch.pop(0)

    def _report(self, activity: str) -> None:
        self._progress(self._done, len(self._space.points), activity)

    def _group_size(self, point: Point) -> int | None:
        with contextlib.suppress(Error):
            local = self._resolver.at(point).given_local_size()
            return max(math.prod(local), 1) if local else None
        return None

    def _screen(self, configuration: Configuration, compiler: Precompiler) -> None:
        with contextlib.suppress(Error):  # The evaluator meets it again.
            compiler.hand_over(configuration.program())
        trial = self._evaluator.evaluate(configuration)
        self.kernel_name = configuration.built_kernel_name or self.kernel_name
        known = self._journal.get(trial.point)
        if known is None or known.status != trial.status:
            self._journal.record(trial)
        if trial.status == "ok":
            self._admit(trial)
        self._done += 1
        self._report("trying configurations")

    def _admit(self, trial: Trial) -> None:
        data, point = trial.data, trial.point
        assert data and data.execution
        self._heat[point], self._is_unsettled = data.prepared.schedule, True
        rival = self._rivals[point] = Rival(partial(self._sample, point), data.execution.kernel_ns)
        if not self._repeat:
            # One timed launch now, so that an interrupted sweep still has a figure for the row.
            rival.take_turn(1, discard=0)
        if rival.failed:
            return
        if not self._journal[point].timing:
            self._record_timing(point, tied=False)
        if not trial.verifications:
            self._agreement.add(point, data)
        self.first = self.first or self._evaluator.result(trial)

    def _sample(self, point: Point, count: int) -> list[tuple[int, int]]:
        try:
            return self._evaluator.sample(self._heat[point], count, self._resolver.plan.cold)
        except Error as error:
            self._journal.record(Trial(point, self._journal[point].params, error))
            del self._rivals[point], self._heat[point]
            return []

    def _is_full(self, share: float = 1) -> bool:
        schedules = list(self._heat.values())
        memories = {memory for schedule in schedules for memory in schedule.uses}
        extra = sum(m.data.nbytes for m in memories) - (schedules[0].nbytes if schedules else 0)
        is_crowded = len(schedules) >= share * _HEAT_SIZE or len(memories) > _HEAT_MEMORIES
        return is_crowded or extra > _HEAT_EXTRA_BYTES

    def _free_data(self) -> None:
        """Of all configurations that are out of the running."""
        memories = {memory for schedule in self._heat.values() for memory in schedule.uses}
        self._evaluator.keep_only(memories | self._resolver.memories)

    def _interleaving(self, points: list[Point], deadline: float = math.inf) -> Interleaving:
        device = self._device
        return Interleaving(
            [self._rivals[point] for point in points],
            smallest_difference(device),
            device.timer_resolution_ns,
            self._repeat or (1 if device.is_simulator else None),
            self._final_seconds,
            deadline,
            _SHORT_ON_A_GPU_NS if device.kind == "gpu" else Interleaving.short_ns,
        )

    def _run_heat(self, deadline: float) -> None:
        """Leaves in the heat those that tie for first, fastest first."""
        self._report(f"timing {wording.count(len(self._heat), 'rival')} in turns")
        interleaving = self._interleaving(list(self._heat), deadline)
        for rival in interleaving.rivals:
            rival.restart()
        # A row that skips the work must not set the pace that the others are dropped by.
        interleaving.run(drop_losers=not any(map(self._agreement.is_outvoted, self._heat)))
        self._heat = {point: self._heat[point] for point in self._tied()}
        self._is_unsettled = False

    def _tied(self) -> list[Point]:
        """Among the heat, by whatever samples there are."""
        racing = [point for point in self._heat if self._rivals[point].stopped != "dropped"]
        racing = [point for point in racing if not self._agreement.is_outvoted(point)] or racing
        tied = set(self._interleaving(racing).tied())
        points = (point for point in racing if self._rivals[point] in tied)
        return sorted(points, key=lambda point: self._rivals[point].estimate_ns)

    def _record_ranks(self) -> None:
        tied = set(self._tied() if self._is_unsettled else self._heat)
        for point in self._rivals:
            self._record_timing(point, point in tied)

    def _record_timing(self, point: Point, tied: bool) -> None:
        if (rival := self._rivals[point]).pairs:
            timing = summarize(rival.pairs, self._device, rival.stopped, self._resolver.plan.cold)
            dissent = self._agreement.dissent(point)
            self._journal.record(
                replace(self._journal[point], timing=timing, tied=tied, dissent=dissent)
            )
