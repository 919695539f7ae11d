"""Looks for faults in the simulator, in as many groups as time allows."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

from clexplore.analysis.faults import explaining
from clexplore.analysis.faults.explaining import FAULT_CAME_FIRST, TIME_RAN_OUT, not_checked
from clexplore.analysis.faults.from_simulator import Translator
from clexplore.analysis.faults.locating import Locator
from clexplore.analysis.faults.sightings import Sighting
from clexplore.analysis.faults.simulated_checks import Checker, SimulatedCheck, capacity
from clexplore.analysis.simulator import live_program
from clexplore.model.check import Check, Coverage, Fault
from clexplore.model.errors import Error
from clexplore.model.launch import Launch
from clexplore.model.ndrange import Shape
from clexplore.model.spelling import spell

SUBJECTS: dict[Checker, str] = {
    "bounds": explaining.BOUNDS,
    "races": explaining.RACES,
    "uninitialized": "uninitialised values",
}

# Above this, a pass with no checker is worth its start-up: it covers several times as much.
_FEW_WORK_ITEMS = 200_000
# Once there is an answer, this much more is spent if it makes the counts exact.
_FOR_EXACT_COUNTS_S = 0.5
_MOST_GROUPS, _GROWTH, _MARGIN = 20_000, 32, 0.7


def check(launch: Launch, budget_s: float) -> Check:
    """Simulate as much of the launch as the budget allows. Raises only Cancelled."""
    return _Search(launch, budget_s).run(_checkers(launch), keep_sampling=True)


def replay(launch: Launch, budget_s: float, crashed: bool, suspects: Sequence[Shape]) -> Check:
    """Stops at the first cause. A wrong result is seldom a fault, so it gets only likely groups."""
    checkers: list[Checker] = ["bounds", "uninitialized"] if crashed else _checkers(launch, True)
    return _Search(launch, budget_s, suspects, first_only=True).run(checkers, keep_sampling=crashed)


def unset_values(launch: Launch, budget_s: float, suspects: Sequence[Shape]) -> Check:
    """In the likely groups, or in all if that is quick."""
    return _Search(launch, budget_s, suspects).run(["uninitialized"], keep_sampling=False)


def _checkers(launch: Launch, is_replay: bool = False) -> list[Checker]:
    """A slow kernel leaves time for only the first, so that is the race detector if it can be."""
    if launch.global_mem_bytes > capacity("races", is_replay):
        return ["bounds", "races", "uninitialized"]
    if is_replay or launch.ndrange.work_items <= _FEW_WORK_ITEMS:
        return ["races", "uninitialized"]
    return ["races", "uninitialized", "bounds"]


class _Search:
    def __init__(
        self,
        launch: Launch,
        budget_s: float,
        suspects: Sequence[Shape] = (),
        first_only: bool = False,
    ) -> None:
        self._launch = launch
        self._budget_s, self._first_only = budget_s, first_only
        self._started = time.monotonic()
        ndrange = self._launch.ndrange
        self._total = math.prod(ndrange.num_groups or ())
        self._suspects = [
            tuple(i // width for i, width in zip(item, ndrange.local_size or (), strict=True))
            for item in suspects
        ]
        self._passes: list[SimulatedCheck] = []

    @property
    def _left_s(self) -> float:
        return self._budget_s - (time.monotonic() - self._started)

    @property
    def _sightings(self) -> list[Sighting]:
        return [s for each in self._passes for s in each.sightings]

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self._launch, live_program(self._launch))

    @property
    def _has_answer(self) -> bool:
        return bool(self._sightings)

    def run(self, checkers: Sequence[Checker], keep_sampling: bool) -> Check:
        translator = Translator(self._locator)
        self._passes = [
            SimulatedCheck(checker, self._launch, self._suspects, self._first_only, translator)
            for checker in checkers
        ]
        with contextlib.ExitStack() as stack:
            for each in self._passes:
                stack.callback(each.close)
            try:
                self._try_likely_groups()
                if keep_sampling:
                    self._sample()
                faults = [*list(self._explained())[: explaining.FAULTS_KEPT], *self._failures()]
            except Error as error:
                remedy = "\n  ".join(error.remedies)
                faults = [not_checked(f"Nothing was checked: {error.problem}", remedy)]
            except OSError as error:
                faults = [not_checked(f"Nothing was checked: {error}", "")]
        done = self._done()
        return Check(
            self._launch.ndrange,
            tuple(faults),
            tuple(self._coverage()),
            tuple(done) if len(done) < self._total else (),
            time.monotonic() - self._started,
        )

    def _try_likely_groups(self) -> None:
        rank = self._launch.ndrange.dimensions
        likely = min(len(self._suspects) + 3**rank + 2 * rank, self._total)
        for index, each in enumerate(self._passes):
            if index and (reason := self._reason_to_skip(each)):
                each.limit = each.limit or reason
            if not each.is_over:
                each.extend(1, self._left_s if index else self._budget_s)
            # The first and the last group matter more than what a later pass might find.
            share_s = self._left_s / (len(self._passes) - index)
            for count, seconds in (
                (likely, share_s),
                (min(2, self._total), self._left_s),
                (self._total, min(_FOR_EXACT_COUNTS_S, share_s)),
            ):
                is_new = len(each.done) < count <= _MOST_GROUPS and not each.is_over
                if is_new and each.cost(count) < _MARGIN * min(seconds, self._left_s):
                    each.extend(count, self._left_s)

    def _reason_to_skip(self, later: SimulatedCheck) -> str:
        if self._left_s <= 0:
            return TIME_RAN_OUT
        if not self._passes[0].done and self._passes[0].limit:
            return self._passes[0].limit
        spoils = any(map(explaining.spoils, self._sightings))
        is_needless = self._has_answer and (self._first_only or later.checker == "bounds")
        if is_needless or (spoils and later.checker == "uninitialized"):
            return "the faults above come first"
        return ""

    def _sample(self) -> None:
        """Share the time that is left, so that each kind of fault gets its part of the sample."""
        open_passes = [each for each in self._passes if not each.is_over]
        # The plain pass is the quickest, so it goes last and takes what the others leave.
        open_passes.sort(key=lambda each: each.checker == "bounds" and not self._first_only)
        for index, each in enumerate(open_passes):
            due = time.monotonic() + self._left_s / (len(open_passes) - index)
            while not each.is_over and not self._has_answer:
                known, seconds = len(each.done), _MARGIN * (due - time.monotonic())
                room = seconds - each.cost(known)
                count = known + int(room / max(each.seconds_each, 1e-6))
                count = min(count, known * _GROWTH, known + _MOST_GROUPS, self._total)
                if count < min(known + 1 + known // 8, self._total):
                    break
                each.extend(count, self._left_s)

    def _done(self) -> dict[Shape, None]:
        return {group: None for each in self._passes for group in each.done}

    def _coverage(self) -> Iterator[Coverage]:
        def coverage(checker: Checker, done: int, limit: str) -> Coverage:
            usual = FAULT_CAME_FIRST if self._has_answer else TIME_RAN_OUT
            subject = SUBJECTS[checker]
            if checker == "uninitialized" and any(m.image for m in self._launch.memories()):
                subject += " (beside images, only variables that are never assigned)"
            return Coverage(subject, done, "" if done == self._total else limit or usual)

        yield coverage("bounds", len(self._done()), self._passes[0].limit)
        for each in self._passes:
            if each.checker != "bounds":
                yield coverage(each.checker, len(each.done), each.limit)

    def _explained(self) -> Iterator[Fault]:
        sightings = list(dict.fromkeys(self._sightings))
        if not sightings:
            return
        first, locator = self._passes[0], self._locator
        locator.is_exact = all(
            len(each.done) == self._total for each in self._passes if each.sightings
        )
        arrivals = partial(first.arrivals, seconds=max(self._left_s, _FOR_EXACT_COUNTS_S))
        yield from explaining.explained(locator, sightings, arrivals)

    def _failures(self) -> Iterator[Fault]:
        if self._has_answer and any(s.kind != "other" for s in self._sightings):
            return  # A faulty kernel can bring the simulator down, and its fault is the news.
        failed = next((each for each in self._passes if each.has_failed), None)
        if failed:
            what = f"The check for {SUBJECTS[failed.checker]} failed"
            yield not_checked(
                f"{what if self._done() else 'Nothing was checked'}: {failed.limit}.",
                "This says nothing of the kernel itself. Oclgrind has OpenCL C 1.2 and some of "
                "2.0: no C11 atomics, sub-groups, half arithmetic or vendors' extensions.",
            )
        elif not self._done():
            yield not_checked(
                f"Nothing was checked: not one group finished within {self._budget_s:g} s.",
                "Look for a loop that never ends. If it is only slow, check a smaller problem, "
                f"or allow more: {spell('budget', round(max(self._budget_s * 6, 5)))}",
            )
