"""Finds a kernel's faults in the simulator, and explains each at its line."""

import contextlib
import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

from clexplore.analysis import simulator
from clexplore.analysis.faults import bounds, synchronisation, unset
from clexplore.analysis.faults.locating import Locator, Sighting
from clexplore.analysis.faults.simulated_checks import Checker, SimulatedCheck, capacity
from clexplore.model.check import Check, Coverage, Fault
from clexplore.model.errors import Error
from clexplore.model.findings import Finding
from clexplore.model.launch import Launch
from clexplore.model.legality import with_local_size
from clexplore.model.ndrange import Shape
from clexplore.model.spelling import spell

DEFAULT_BUDGET_S = 5.0
SUBJECTS: dict[Checker, str] = {
    "bounds": "bounds, barriers and divisions",
    "races": "data races",
    "uninitialized": "uninitialised values",
}

# Above this, a pass with no checker is worth its start-up: it covers several times as much.
_FEW_WORK_ITEMS = 200_000
# Once there is an answer, this much more is spent if it makes the counts exact.
_FOR_EXACT_COUNTS_S = 0.5
_MOST_GROUPS, _GROWTH, _MARGIN = 20_000, 32, 0.7
_FAULTS_KEPT = 12
_TIME_RAN_OUT = "time ran out"


def check(launch: Launch, budget_s: float = DEFAULT_BUDGET_S) -> Check:
    """Simulate as much of the launch as the budget allows. Raises only Cancelled."""
    return _Search(launch, budget_s).run(_checkers(launch), keep_sampling=True)


def replay(
    launch: Launch, budget_s: float, crashed: bool, suspects: Sequence[Shape] = ()
) -> Check | None:
    """Look for the cause of a crash or a wrong result, and stop at the first.

    Most wrong results are only wrong arithmetic, so for them it tries just the likely groups,
    `suspects` (global ids) first. None if replays are off, or the simulator cannot say.
    """
    if os.environ.get("CLEXPLORE_REPLAY", "").strip() == "0" or not simulator.is_installed():
        return None
    checkers: list[Checker] = ["bounds", "uninitialized"] if crashed else _checkers(launch, True)
    search = _Search(launch, budget_s, suspects, first_only=True)
    found = search.run(checkers, keep_sampling=crashed)
    faults = tuple(fault for fault in found.faults if fault.finding.kind != "not-checked")
    if not faults and not any(each.groups for each in found.coverage):
        return None
    return replace(found, faults=faults, is_replay=True)


def _checkers(launch: Launch, is_replay: bool = False) -> list[Checker]:
    """A slow kernel leaves time for only the first, so that is the race detector if it can be."""
    if launch.global_mem_bytes > capacity("races", is_replay):
        return ["bounds", "races", "uninitialized"]
    if is_replay or launch.ndrange.work_items <= _FEW_WORK_ITEMS:
        return ["races", "uninitialized"]
    return ["races", "uninitialized", "bounds"]


def _not_checked(message: str, remedy: str) -> Fault:
    return Fault(Finding("not-checked", None, message, remedy))


class _Search:
    def __init__(
        self,
        launch: Launch,
        budget_s: float,
        suspects: Sequence[Shape] = (),
        first_only: bool = False,
    ) -> None:
        self._launch = with_local_size(launch)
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
        return [s for each in self._passes for s in each.sightings if self._is_credible(s)]

    @cached_property
    def _locator(self) -> Locator:
        return Locator(self._launch, self._passes[0].simulator.program)

    def _is_credible(self, sighting: Sighting) -> bool:
        if sighting.report.kind == "uninitialized":
            return unset.is_credible(self._locator, sighting)
        return sighting.report.kind != "race" or not synchronisation.is_peek(sighting)

    @property
    def _has_answer(self) -> bool:
        return not all(map(unset.is_only_a_copy, self._sightings))

    def run(self, checkers: Sequence[Checker], keep_sampling: bool) -> Check:
        self._passes = [
            SimulatedCheck(checker, self._launch, self._suspects, self._first_only)
            for checker in checkers
        ]
        with contextlib.ExitStack() as stack:
            for each in self._passes:
                stack.callback(each.close)
            try:
                self._try_likely_groups()
                if keep_sampling:
                    self._sample()
                faults = [*list(self._explained())[:_FAULTS_KEPT], *self._failures()]
            except Error as error:
                remedy = "\n  ".join(error.remedies)
                faults = [_not_checked(f"Nothing was checked: {error.problem}", remedy)]
            except OSError as error:
                faults = [_not_checked(f"Nothing was checked: {error}", "")]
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
            return _TIME_RAN_OUT
        if not self._passes[0].done and self._passes[0].limit:
            return self._passes[0].limit
        # These leave unset values behind them, which would be reported as bugs of their own.
        spoils = any(
            s.report.kind in ("race", "divergence") or bounds.is_outside(s) for s in self._sightings
        )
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
            usual = "a fault was found first" if self._has_answer else _TIME_RAN_OUT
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
        # What a work-item does with a value from outside an array is no bug of its own.
        misled: set[object] = set()
        sound = []
        for sighting in sightings:
            if bounds.is_outside(sighting):
                misled |= set() if sighting.report.writes else {sighting.who[0]}
            elif misled.isdisjoint(sighting.who):
                sound.append(sighting)

        def of(kind: str) -> list[Sighting]:
            return [sighting for sighting in sound if sighting.report.kind == kind]

        split = {sighting.who[0].group for sighting in of("divergence")}
        races = [s for s in of("race") if not {who.group for who in s.who} <= split]
        arrivals = partial(first.arrivals, seconds=max(self._left_s, _FOR_EXACT_COUNTS_S))
        yield from bounds.outside(locator, [s for s in sightings if bounds.is_outside(s)])
        yield from bounds.misaligned(locator, of("misaligned"))
        yield from synchronisation.divergence(locator, of("divergence"), arrivals)
        yield from synchronisation.races(locator, races)
        yield from bounds.divisions(locator, [s for s in sound if bounds.is_division(s)])
        yield from unset.uses(locator, [] if misled or split else of("uninitialized"))
        for sighting in of("other")[:1]:
            line, headline = sighting.actor.line, sighting.report.headline[:200]
            message = f"Oclgrind says of {locator.place(line)}: {headline}"
            yield locator.fault("not-checked", message, "", [(line, sighting.actor.column)], {})

    def _failures(self) -> Iterator[Fault]:
        if self._has_answer and any(s.report.kind != "other" for s in self._sightings):
            return  # A faulty kernel can bring the simulator down, and its fault is the news.
        failed = next((each for each in self._passes if each.has_failed), None)
        if failed:
            what = f"The check for {SUBJECTS[failed.checker]} failed"
            yield _not_checked(
                f"{what if self._done() else 'Nothing was checked'}: {failed.limit}.",
                "This says nothing of the kernel itself. Oclgrind has OpenCL C 1.2 and some of "
                "2.0: no C11 atomics, sub-groups, half arithmetic or vendors' extensions.",
            )
        elif not self._done():
            yield _not_checked(
                f"Nothing was checked: not one group finished within {self._budget_s:g} s.",
                "Look for a loop that never ends. If it is only slow, check a smaller problem, "
                f"or allow more: {spell('budget', round(max(self._budget_s * 6, 5)))}",
            )
