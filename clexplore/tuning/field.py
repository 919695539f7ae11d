"""The configurations of one problem on one device: screens them, then holds the final."""

import copy
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from clexplore.evaluation.evaluator import Evaluator
from clexplore.evaluation.trial import Trial
from clexplore.measure.interleaving import Interleaving, Rival
from clexplore.measure.statistics import smallest_difference, summarize
from clexplore.model import wording
from clexplore.model.errors import Error, OptionError
from clexplore.model.point import Point
from clexplore.model.run import Run
from clexplore.model.schedule import Schedule
from clexplore.model.sweep import Row
from clexplore.model.timing import StopReason, Timing
from clexplore.planning.resolver import Configuration
from clexplore.tuning.agreement import Agreement

# A heat's configurations are all on the device at once, so that they can take turns.
_HEAT_SIZE, _HEAT_MEMORIES, _HEAT_EXTRA_BYTES = 256, 96, 2**29
_HEAT_UNDER_A_BUDGET = 12
# In a field as small as this, all take turns. In a larger one, only those near the quickest.
_SMALL_FIELD = 32
_SECOND_OPINIONS, _FINALISTS_OF_A_DEVICE = 12, 8
_SHORT_ON_A_GPU_NS = 1e5


class Field:
    """`rows` is all that is known. `record` is told of each change, and must make it."""

    def __init__(
        self,
        evaluator: Evaluator,
        start: Configuration,
        rows: Mapping[Point, Row],
        record: Callable[[Point, Row], None],
        agreement: Agreement[Point] | None = None,
    ) -> None:
        self._evaluator, self._resolver, self._record = evaluator, start.resolver, record
        self._rows, self.device = rows, start.device
        self._repeat, self._cold = start.scope.count("repeat"), start.plan.cold
        self._agreement = agreement or Agreement[Point]()
        self._seen: set[Point] = set()
        self._loaded: dict[Point, Schedule] = {}
        self._rivals: dict[Point, Rival] = {}
        self._heat: list[Point] = []
        self._benched: list[tuple[Point, Point]] = []
        """Those that tied for first in a heat and had no room in the next, with that leader."""
        self._is_unsettled = False
        self._quickest_ns = math.inf
        self.first: tuple[Point, Run] | None = None
        """The first that ran correctly."""
        self.kernel_name = ""
        self.option_errors: list[OptionError] = []

    def screen(self, configuration: Configuration) -> Row:
        """Launch and verify it, and time one more launch unless it has clearly lost."""
        trial = self._load(configuration)
        if trial.status != "ok":
            return trial.row()
        assert trial.data and trial.data.execution
        execution, schedule = trial.data.execution, trial.data.prepared.schedule
        pairs = [(execution.kernel_ns, execution.wall_ns)]
        has_lost = self.device.kind == "gpu" and self._is_far(
            execution.kernel_ns, self._quickest_ns
        )
        stopped: StopReason = "budget"
        try:
            if self._repeat and has_lost:  # No drift could close its gap, so it takes no turns.
                pairs = self._evaluator.sample(schedule, self._repeat, self._cold)
                stopped = "repeat"
            elif not self._repeat and not has_lost:
                pairs = [min(pairs + self._evaluator.sample(schedule, 1, self._cold))]
        except Error as error:
            return Trial(trial.point, trial.params, error.extend()).row()
        self._quickest_ns = min(self._quickest_ns, min(pairs)[0])
        return replace(trial, timing=summarize(pairs, self.device, stopped, self._cold)).row()

    def _load(self, configuration: Configuration) -> Trial:
        point, trial = configuration.point, self._evaluator.evaluate(configuration)
        self.kernel_name = configuration.built_kernel_name or self.kernel_name
        self._seen.add(point)
        if isinstance(trial.error, OptionError):
            self.option_errors.append(copy.copy(trial.error))
        if trial.status == "ok":
            assert trial.data
            self._loaded[point] = trial.data.prepared.schedule
            if not configuration.plan.expect:
                self._agreement.add(point, trial.data)
            self.first = self.first or (point, self._evaluator.result(trial))
        if trial.status != "ok" or self._is_over(list(self._loaded.values())):
            self._make_room(keep={point, *self._heat})
        return trial

    def _load_again(self, point: Point) -> Trial:
        trial = self._load(self._resolver.at(point))
        if trial.status != "ok":
            self._record(point, trial.row())
        return trial

    def _is_over(self, schedules: list[Schedule], share: float = 1) -> bool:
        memories = {memory for schedule in schedules for memory in schedule.uses}
        extra = sum(m.data.nbytes for m in memories) - (schedules[0].nbytes if schedules else 0)
        crowding = max(len(schedules) / _HEAT_SIZE, len(memories) / _HEAT_MEMORIES)
        return len(schedules) > 1 and max(crowding, extra / _HEAT_EXTRA_BYTES) > share

    def _make_room(self, keep: set[Point]) -> None:
        """The slowest leave the device. They are prepared again if they are needed."""
        if self._is_over(list(self._loaded.values())):
            spare = sorted(self._loaded.keys() - keep, key=self._quickest)
            while spare and self._is_over(list(self._loaded.values()), share=0.5):
                del self._loaded[spare.pop()]
        memories = {memory for schedule in self._loaded.values() for memory in schedule.uses}
        self._evaluator.keep_only(memories | self._resolver.memories)

    def _quickest(self, point: Point) -> float:
        timing = self._rows[point].timing if point in self._rows else None
        return min(timing.samples_ns) if timing else math.inf

    def _is_far(self, time_ns: float, best_ns: float) -> bool:
        """More than noise adds to the quicker of two launches."""
        if self.device.kind == "gpu":
            return time_ns > 1.2 * best_ns + 2e4
        return time_ns > 3 * best_ns + 2e5

    def _right(self, points: list[Point]) -> list[Point]:
        """Those that are ok, and were timed on a device like this one."""
        return [p for p in points if self._rows[p].status == "ok" and not self._rows[p].device]

    def _invite(self, points: list[Point]) -> None:
        """Another device's times say nothing here, so its best rows are screened afresh."""
        guests: dict[str, list[Point]] = {}
        for point in sorted(points, key=self._quickest):
            if self._rows[point].status == "ok" and self._rows[point].device:
                guests.setdefault(self._rows[point].device, []).append(point)
        for ranking in guests.values():
            admitted = 0
            for point in ranking:
                self._record(point, self.screen(self._resolver.at(point)))
                if (admitted := admitted + len(self._right([point]))) == _FINALISTS_OF_A_DEVICE:
                    break

    def _entrants(self, points: list[Point]) -> list[Point]:
        """Quickest first. Those from elsewhere are launched here, to see that they still hold."""
        self._invite(points)
        if not self._resolver.plan.expect:
            # The quickest may all be skipping the work, so some of the others get a vote.
            unseen = sorted(set(self._right(points)) - self._seen, key=self._quickest)
            for point in unseen[:: -max(len(unseen) // _SECOND_OPINIONS, 1)]:
                self._load_again(point)
        right = sorted(self._right(points), key=self._quickest)
        best_ns, near = math.inf, []
        for point in right:
            if math.isinf(best_ns) and point not in self._seen:
                self._load_again(point)
            if self._rows[point].status != "ok":
                continue
            is_outvoted = self._agreement.is_outvoted(point)
            if not is_outvoted:
                best_ns = min(best_ns, self._quickest(point))
            timing = self._rows[point].timing
            lacks_launches = self._repeat and timing and timing.stopped != "repeat"
            is_owed = len(right) <= _SMALL_FIELD or (lacks_launches and point in self._seen)
            if is_owed or not (is_outvoted or self._is_far(self._quickest(point), best_ns)):
                near.append(point)
            elif timing and timing.stopped == "budget":
                self._retime(point, replace(timing, stopped="dropped"))
        return sorted(near, key=self._agreement.is_outvoted)

    def hold_final(
        self, points: list[Point], deadline: float, seconds: float, report: Callable[[str], None]
    ) -> None:
        """In heats, if they are many: those that tie for first go on to the next."""
        waiting = self._entrants(points)[::-1]
        size = _HEAT_SIZE if math.isinf(deadline) else _HEAT_UNDER_A_BUDGET
        # A heat that is cut short would tell less than the one before it did.
        last_heat_s = 0.0
        while waiting and not (self._heat and time.monotonic() + last_heat_s > deadline):
            started = time.monotonic()
            while len(self._heat) > size // 2 or self._is_over(self._schedules(), share=0.5):
                self._benched.append((self._heat.pop(), self._heat[0]))
            carried = len(self._heat)
            while waiting and len(self._heat) < size and not self._is_over(self._schedules()):
                if len(self._heat) > carried and time.monotonic() > deadline:
                    break
                self._enter(waiting.pop())
            report(f"timing {wording.count(len(self._heat), 'rival')} in turns")
            self._run_heat(deadline, seconds)
            last_heat_s = time.monotonic() - started

    def _schedules(self) -> list[Schedule]:
        return [self._loaded[point] for point in self._heat]

    def _enter(self, point: Point) -> None:
        if point in self._loaded or self._load_again(point).status == "ok":
            self._rivals[point] = Rival(partial(self._sample, point), self._rows[point].median_ns)
            self._rivals[point].quickest_ns = self._quickest(point)
            self._heat.append(point)
            self._is_unsettled = True

    def _sample(self, point: Point, count: int) -> list[tuple[int, int]]:
        try:
            return self._evaluator.sample(self._loaded[point], count, self._cold)
        except Error as error:
            self._record(point, Trial(point, self._rows[point].params, error.extend()).row())
            del self._rivals[point]
            self._heat.remove(point)
            return []

    def _interleaving(self, points: list[Point], **limits: float) -> Interleaving:
        device = self.device
        interleaving = Interleaving(
            [self._rivals[point] for point in points],
            smallest_difference(device),
            device.timer_resolution_ns,
            self._repeat or (1 if device.is_simulator else None),
            short_ns=_SHORT_ON_A_GPU_NS if device.kind == "gpu" else Interleaving.short_ns,
        )
        return replace(interleaving, **limits)  # type: ignore[arg-type]

    def _run_heat(self, deadline: float, seconds: float) -> None:
        """Leaves in the heat those that tie for first, fastest first."""
        interleaving = self._interleaving(self._heat, deadline=deadline, seconds=seconds)
        for rival in interleaving.rivals:
            rival.restart()
        # A row that skips the work must not set the pace that the others are dropped by.
        interleaving.run(drop_losers=not any(map(self._agreement.is_outvoted, self._heat)))
        self._heat, self._is_unsettled = self._tied(), False

    def _tied(self) -> list[Point]:
        """Among the heat, by whatever samples there are."""
        racing = [point for point in self._heat if self._rivals[point].stopped != "dropped"]
        working = [point for point in racing if not self._agreement.skips_work(point)]
        racing = [point for point in working if not self._agreement.is_outvoted(point)] or working
        tied = set(self._interleaving(racing).tied())
        points = (point for point in racing if self._rivals[point] in tied)
        return sorted(points, key=lambda point: self._rivals[point].estimate_ns)

    def settle(self, points: list[Point]) -> Point | None:
        """Records the standings, however far the final has come, and gives the winner."""
        tied = self._tied() if self._is_unsettled else self._heat
        for point, rival in self._rivals.items():
            if rival.pairs and self._rows[point].status == "ok":
                self._retime(point, summarize(rival.pairs, self.device, rival.stopped, self._cold))
        right = self._right(points)
        equals = dict.fromkeys(tied)
        for point, leader in reversed(self._benched):
            if leader in equals and not self._agreement.is_outvoted(point):
                equals[point] = None
        tied = [point for point in equals if self._rows[point].status == "ok"]
        if not tied:  # There was no final, and one launch tells only distant times apart.
            agreeing = [point for point in right if not self._agreement.is_outvoted(point)]
            best_ns = min(map(self._quickest, agreeing), default=0)
            tied = [point for point in agreeing if not self._is_far(self._quickest(point), best_ns)]
        winners = set(tied)
        for point in right:
            row, dissent = self._rows[point], self._agreement.dissent(point)
            if dissent or point in winners:
                marks = replace(row, tied=point in winners, differs=bool(dissent), reason=dissent)
                self._record(point, replace(marks, skips_work=self._agreement.skips_work(point)))
        return min(tied, key=lambda point: self._rows[point].median_ns, default=None)

    def close(self) -> None:
        """The rivals refer back to this, which would keep the data until a collection."""
        self._rivals, self._heat = {}, []

    def _retime(self, point: Point, timing: Timing) -> None:
        self._record(point, replace(self._rows[point], timing=timing))

    def run_of(self, points: list[Point]) -> Run | None:
        """With its outputs: the first of these that is right, and is not outvoted."""
        for point in sorted(self._right(points), key=self._agreement.is_outvoted):
            if self.first and self.first[0] == point:
                return self.first[1]
            if (trial := self._load_again(point)).status == "ok":
                return self._evaluator.result(trial)
        return None

    def schedule_of(self, point: Point) -> Schedule | None:
        """With inputs of its own."""
        if point not in self._loaded and point in dict(self._benched):
            self._load_again(point)
        schedule = self._loaded.get(point)
        return schedule and self._evaluator.with_own_inputs(schedule)
