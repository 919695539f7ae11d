"""Which points to try next. A strategy is asked and told, and knows of no device."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from clexplore.model.point import Point

_FAILURE_PENALTY = 1.5
_UNTRIED_BONUS = 0.25
_BATCHES_AHEAD = 16


class Strategy(Protocol):
    def ask(self, width: int) -> list[Point]:
        """Points not yet given, for `width` compilers to work on; none when all have been."""

    def tell(self, point: Point, time_ns: float | None) -> None:
        """None stands for a point that failed."""


class InOrder:
    def __init__(self, points: Iterable[Point]) -> None:
        self._points = iter(points)

    def ask(self, width: int) -> list[Point]:
        return list(itertools.islice(self._points, width * _BATCHES_AHEAD))

    def tell(self, point: Point, time_ns: float | None) -> None:
        """The order is settled."""


class PromisingFirst:
    """For when there may not be time for all.

    A point's logarithmic time is predicted as the sum of what each of its values has shown. A
    value not yet seen gets a bonus, and group sizes near 256 a head start.
    """

    def __init__(self, points: Iterable[Point], group_size: Callable[[Point], int | None]) -> None:
        sizes = {point: group_size(point) for point in points}
        self._priors = {p: 0.15 * abs(math.log2(n / 256)) if n else 0 for p, n in sizes.items()}
        self._logs: dict[Point, float | None] = {}

    def ask(self, width: int) -> list[Point]:
        effects = self._effects()

        def predicted(point: Point) -> float:
            own = (effects.get(value, -_UNTRIED_BONUS) for value in point.items())
            return self._priors[point] + sum(own)

        picked: list[Point] = []
        while self._priors and len(picked) < width:
            picked.append(best := min(self._priors, key=predicted))
            del self._priors[best]
            for value in best.items():
                effects.setdefault(value, 0.0)  # Its bonus is spent, which spreads the batch out.
        return picked

    def tell(self, point: Point, time_ns: float | None) -> None:
        self._logs[point] = None if time_ns is None else math.log(max(time_ns, 1))

    def _effects(self) -> dict[Any, float]:
        centre = statistics.fmean([log for log in self._logs.values() if log is not None] or [0])
        seen: dict[Any, list[float]] = defaultdict(list)
        for point, log in self._logs.items():
            for value in point.items():
                seen[value].append(_FAILURE_PENALTY if log is None else log - centre)
        return {value: (min(shown) + statistics.fmean(shown)) / 2 for value, shown in seen.items()}
