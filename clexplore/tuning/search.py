"""Goes through one problem's points as a strategy asks, until they or the allowance run out."""

import contextlib
import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from clexplore.model.point import Point
from clexplore.model.sweep import Row
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.space import Space
from clexplore.tuning.runners import Runner, group_size, unlaunchable
from clexplore.tuning.strategies import AtRandom, Modelled, Strategy

MOST_IN_FULL = 10_000


@dataclass(frozen=True)
class Allowance:
    """How to search, and how far."""

    search: str = "exhaustive"
    seed: int = 0
    tries: int | None = None
    seconds: float | None = None

    @classmethod
    def of(cls, start: Configuration) -> Self:
        scope = start.scope
        tries, seconds = scope.count("tries"), scope.number("budget") or None
        usual = "model" if tries or seconds else "exhaustive"
        return cls(start.plan.search or usual, scope.count("seed") or 0, tries, seconds)

    def strategy(self, resolver: Resolver, problem: Space) -> Strategy:
        if self.search == "model":
            return Modelled(problem, self.seed, lambda point: group_size(resolver.at(point)))
        return AtRandom(problem, self.seed) if self.search == "random" else Strategy(problem)


class Search:
    """`rows` is all that is known. `record` is told of each row, and whether it was recalled."""

    def __init__(
        self,
        resolver: Resolver,
        problem: Space,
        strategy: Strategy,
        rows: Mapping[Point, Row],
        record: Callable[[Point, Row, bool], None],
        recall: Callable[[], Iterator[tuple[Point, Row]]],
    ) -> None:
        self._resolver, self._problem, self._strategy = resolver, problem, strategy
        self._rows, self._record, self._recall = rows, record, recall
        self._numbers: dict[Point, int] = {}
        self._ended: set[Point] = set()
        self._times: dict[str, list[float]] = {}
        self._dropped = 0

    @property
    def ended(self) -> list[Point]:
        """In the space's order."""
        return sorted(self._ended & self._rows.keys(), key=self._numbers.__getitem__)

    @property
    def tries(self) -> int:
        """Those that the device could never launch cost nothing, and do not count."""
        return len(self._numbers) - self._dropped

    def catch_up(self) -> None:
        """With the journal, to which other processes may be adding."""
        if not (news := list(self._recall())):
            return
        numbers = self._problem.numbers([point for point, _ in news])
        for (point, row), number in zip(news, numbers, strict=True):
            if point not in self._numbers and row.status == "illegal":
                self._dropped += bool(unlaunchable(self._resolver.at(point), even_if_built=True))
            self._numbers[point] = number
            self.end(point, row, is_recalled=True)

    def run(
        self,
        runner: Runner,
        tries: float,
        deadline: float,
        report: Callable[[str], None],
        must_answer: bool = False,
    ) -> None:
        """`must_answer`: one is tried however small the budget is."""
        under_way = 0
        with contextlib.ExitStack() as closing:
            closing.callback(runner.abandon)
            while time.monotonic() < (
                limit := math.inf if must_answer and not self._ended else deadline
            ):
                self.catch_up()
                left = tries - self.tries if self._dropped < MOST_IN_FULL else 0
                numbers = self._strategy.ask(int(min(runner.room(), left)))
                batch = self._launchable(numbers, math.isfinite(tries), report)
                if batch:
                    is_slow = len(batch) > 1 or not self._rows
                    report("compiling" if is_slow else "trying configurations")
                    runner.submit(batch, deadline)
                    under_way += len(batch)
                if under_way and (ended := runner.take(limit)):
                    under_way -= 1
                    if ended[1] is not self._rows.get(ended[0]):
                        self.end(*ended)
                    report("trying configurations")
                elif not under_way and not numbers:
                    break

    def _launchable(
        self, numbers: list[int], is_counted: bool, report: Callable[[str], None]
    ) -> list[Configuration]:
        batch = []
        for point, number in (
            zip(self._problem.points(numbers), numbers, strict=True) if numbers else ()
        ):
            self._numbers[point] = number
            configuration = self._resolver.at(point)
            if row := unlaunchable(configuration, even_if_built=is_counted):
                self._dropped += 1
                self.end(point, row)
                report("trying configurations")
            else:
                batch.append(configuration)
        return batch

    def end(self, point: Point, row: Row, is_recalled: bool = False) -> None:
        self._ended.add(point)
        self._record(point, row, is_recalled)
        self._strategy.tell(self._numbers[point], self._comparable_time(self._rows[point]))

    def _comparable_time(self, row: Row) -> float | None:
        """A time from a further device is scaled to the first one's, by their early medians."""
        if row.status != "ok" or not row.timing:
            return None
        times = self._times.setdefault(row.device, [])
        times += [max(row.median_ns, 1)] if len(times) < 32 else []
        usual = next(iter(self._times.values()))
        scale = 1 if times is usual else statistics.median(usual) / statistics.median(times)
        return row.median_ns * scale
