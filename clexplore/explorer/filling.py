"""Measures the choices on the charts, the nearest first, and finds the best of them."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from clexplore.explorer.measurer import Measurer
from clexplore.explorer.settings import Setting
from clexplore.explorer.surveys import Spot, Survey
from clexplore.measure.interleaving import Interleaving, Rival
from clexplore.measure.statistics import smallest_difference, summarize
from clexplore.model.errors import Error
from clexplore.model.launch import Memory
from clexplore.model.point import Point
from clexplore.model.schedule import Schedule

DEFAULT_BUDGET_S = 20.0
_LOOKING_SHARE = 0.8
# Beside a choice this slow, the next is not tried unasked: it could freeze a GPU's display.
_TOO_SLOW_NS = {"gpu": 5e8}
_TOO_SLOW_ELSEWHERE_NS = 2e9
_FINAL_S = 1.0
_MOST_EXTRA_BYTES = 2**29
# A first look is rough, so all that come within this factor of the best are timed in turns.
_WITHIN_REACH = 1.6


class Filler:
    """It can be cancelled between any two launches, and run again to go on from there."""

    def __init__(self, measurer: Measurer, setting: Setting, budget_s: float) -> None:
        self._measurer, self._exploration, self._setting = measurer, measurer.exploration, setting
        self._budget_s, self._spent_s = budget_s, 0.0
        self._tried: set[Point] = set()

    def run(self) -> Iterator[str]:
        """Yields what it is about to do, whenever there may be more to show."""
        exploration, started = self._exploration, time.monotonic() - self._spent_s
        try:
            for with_rivals in (True, False):
                deadline = started + self._budget_s * (_LOOKING_SHARE if with_rivals else 1)
                yield from self._look_around(with_rivals, deadline)
                # Charts share the current choice, so one's race may overturn another's.
                for survey in exploration.surveys(self._setting) * 2:
                    is_open = len(exploration.rivals(survey)) > 1 and not exploration.best(survey)
                    has_time = time.monotonic() < started + self._budget_s + _FINAL_S
                    if is_open and has_time and not self._setting.device.is_simulator:
                        yield "timing the fastest in turns"
                        self._rank(survey, started + self._budget_s)
        finally:
            self._spent_s = time.monotonic() - started

    def _look_around(self, with_rivals: bool, deadline: float) -> Iterator[str]:
        """Every chart's neighbours, then the rest of the charts with rivals; or else all."""
        exploration = self._exploration
        queue = [
            (distance > 1, not _is_round(spot), distance, survey, spot)
            for survey in exploration.surveys(self._setting)
            for distance, spot in _by_distance(survey, exploration.controls.point(self._setting))
            if survey.has_rivals or distance <= 1 or not with_rivals
        ]
        for *_, survey, spot in sorted(queue, key=lambda entry: entry[:3]):
            if time.monotonic() > deadline:
                return
            setting = spot.setting or exploration.controls.reach(self._setting, spot.moves)
            point = exploration.controls.point(setting)
            is_due = self._measurer.needs_look(setting, survey.has_rivals)
            if is_due and point not in self._tried and not self._is_beside_a_slow_one(survey, spot):
                yield "filling in"
                self._measurer.look(setting)
                self._tried.add(point)

    def _is_beside_a_slow_one(self, survey: Survey, spot: Spot) -> bool:
        if math.isinf(self._budget_s):
            return False
        journal = self._exploration.journal
        limit = _TOO_SLOW_NS.get(self._setting.device.kind, _TOO_SLOW_ELSEWHERE_NS)
        ran = [
            (
                math.dist(other.place, spot.place),
                trial.timing.median_ns if trial.timing else math.inf,
            )
            for other in survey.spots
            if other.point is not None and len(other.place) == len(spot.place)
            if (trial := journal.get(other.point)) and (trial.timing or trial.status == "timeout")
        ]
        return bool(ran) and min(ran)[1] > limit

    def _rank(self, survey: Survey, deadline: float) -> None:
        """Time those that may be best in turns, so that their ties are real ones."""
        exploration, device = self._exploration, self._setting.device
        journal, plan = exploration.journal, exploration.plan
        entitled = exploration.rivals(survey)
        schedules, repeat = self._finalists(survey, deadline)
        rivals = {
            point: Rival(partial(self._sample, point, schedule), journal[point].row().median_ns)
            for point, schedule in schedules.items()
        }
        margin, resolution = smallest_difference(device), device.timer_resolution_ns
        race = Interleaving(list(rivals.values()), margin, resolution, repeat, _FINAL_S, deadline)
        race.run()
        for point, rival in rivals.items():
            if rival.pairs and not rival.failed:
                timing = summarize(rival.pairs, device, rival.stopped, plan.cold)
                self._measurer.record_timing(replace(journal[point], timing=timing))
        # If one has failed meanwhile, this is not the chart's field, and the rest race again.
        tied = race.tied()
        exploration.rankings[entitled] = [point for point in rivals if rivals[point] in tied]

    def _finalists(
        self, survey: Survey, deadline: float
    ) -> tuple[dict[Point, Schedule], int | None]:
        """Each with its data on the device; and the number of launches, if that was given."""
        exploration = self._exploration
        settings = {spot.point: spot.setting for spot in survey.spots}
        timings = {p: t for p in exploration.rivals(survey) if (t := exploration.journal[p].timing)}
        reach = _WITHIN_REACH * min(timing.median_ns for timing in timings.values())
        quickest = {point: min(timing.samples_ns) for point, timing in timings.items()}
        schedules: dict[Point, Schedule] = {}
        kept: set[Memory] = set()
        repeat = None
        for point in sorted(quickest, key=quickest.__getitem__):
            if quickest[point] > reach or not (setting := settings[point]):
                continue
            trial = self._measurer.look(setting, keep=kept)
            if trial.status == "ok" and trial.data:
                schedules[point] = schedule = trial.data.prepared.schedule
                repeat = trial.data.configuration.scope.count("repeat")
                kept.update(schedule.uses)
                if sum(each.data.nbytes for each in kept) - schedule.nbytes > _MOST_EXTRA_BYTES:
                    return {}, None  # Those left out could be the best, so none is marked.
            if time.monotonic() > deadline + _FINAL_S:
                return {}, None
        return schedules, repeat

    def _sample(self, point: Point, schedule: Schedule, count: int) -> list[tuple[int, int]]:
        measurer, exploration = self._measurer, self._exploration
        try:
            return measurer.evaluator.sample(schedule, count, exploration.plan.cold)
        except Error as error:
            measurer.record_timing(replace(exploration.journal[point], error=error, timing=None))
            return []


def _by_distance(survey: Survey, here: Point) -> Iterator[tuple[int, Spot]]:
    """In stops from the current choice."""
    places = [
        spot.place if len(survey.axes) > 1 else (index,) for index, spot in enumerate(survey.spots)
    ]
    pairs = list(zip(places, survey.spots, strict=True))
    centre = next((place for place, spot in pairs if spot.point == here), places[0])
    for place, spot in pairs:
        yield int(sum(abs(one - other) for one, other in zip(place, centre, strict=True))), spot


def _is_round(spot: Spot) -> bool:
    """Powers of two go first, since they give a curve its shape."""
    return all(kind != "local" or size.bit_count() == 1 for (kind, _), size in spot.moves.items())
