"""Which points to try next. A strategy is asked and told, and knows of no device.

Points go by their numbers in the space.
"""

import math
import numbers
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from clexplore.model.point import Point
from clexplore.model.types import Array
from clexplore.planning.space import Space
from clexplore.tuning.surrogate import Surrogate

_AT_RANDOM_FIRST = 6
_MOST_TO_LEARN_FROM = 192
_LEADERS, _RANDOM_CANDIDATES, _MUTANTS = 5, 300, 400
_MOST_CATEGORIES = 16
_DARING = 1.0
_USUAL_GROUP_SIZE = 256

_libraries = cache(ThreadpoolController)


class Strategy:
    """Exhaustive: every point, in order."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._given: set[int] = set()
        self._next = 0

    def ask(self, count: int) -> list[int]:
        """So many points not yet given or told of; fewer only when there are no more."""
        count = min(count, self._space.size - len(self._given))
        picked = self._pick(count) if count > 0 else []
        self._given.update(picked)
        return picked

    def tell(self, number: int, time_ns: float | None) -> None:
        """None stands for a point that failed."""
        self._given.add(number)

    def _pick(self, count: int) -> list[int]:
        picked: list[int] = []
        while len(picked) < count:
            if self._next not in self._given:
                picked.append(self._next)
            self._next += 1
        return picked


class AtRandom(Strategy):
    """The order depends on the seed alone, however many are asked for at a time."""

    def __init__(self, space: Space, seed: int | None) -> None:
        super().__init__(space)
        self._rng = np.random.default_rng(seed)
        self._moved: dict[int, int] = {}

    def _pick(self, count: int) -> list[int]:
        # Fisher and Yates's shuffle, of a list that holds only what has moved.
        picked: list[int] = []
        while len(picked) < count:
            place = int(self._rng.integers(self._next, self._space.size))
            number = self._moved.get(place, place)
            self._moved[place] = self._moved.get(self._next, self._next)
            self._next += 1
            if number not in self._given:
                picked.append(number)
        return picked


class Modelled(AtRandom):
    """After a few at random, those that a model of the times so far holds most promising.

    It chooses among the neighbours of the best points, crosses of them, and some at random.
    """

    def __init__(
        self,
        space: Space,
        seed: int | None,
        group_size: Callable[[Point], int | None] = lambda _: None,
    ) -> None:
        super().__init__(space, seed)
        self._group_size = group_size
        described = [_features(axis.picks) for axis in space.dimensions]
        self._tables = [np.hstack(parts) for parts in described]
        widths = [part.shape[1] for parts in described for part in parts]
        self._surrogate = Surrogate(np.repeat(np.arange(len(widths)), widths))
        self._logs: dict[int, float] = {}
        self._digits: dict[int, Array] = {}
        self._fitted_to = 0

    def tell(self, number: int, time_ns: float | None) -> None:
        super().tell(number, time_ns)
        self._logs[number] = math.inf if time_ns is None else math.log(max(time_ns, 1))

    def _pick(self, count: int) -> list[int]:
        if not self._given and count < self._space.size:
            self._given.add(first := self._first())
            return [first, *super()._pick(count - 1)]
        if len(self._logs) < _AT_RANDOM_FIRST or len(set(self._logs.values())) < 2:
            return super()._pick(count)
        # The matrices are small, and the cores are busy compiling: threads would only wait.
        with _libraries().limit(limits=1):
            self._given.update(picked := self._promising(count))
        return [*picked, *super()._pick(count - len(picked))]

    def _promising(self, count: int) -> list[int]:
        ranked = sorted(self._logs, key=self._logs.__getitem__)
        self._fit(ranked)
        candidates, digits = self._candidates(self._digits_of(ranked[: 4 * _LEADERS]), count)
        under_way = self._digits_of(sorted(self._given - self._logs.keys())[:_MOST_TO_LEARN_FROM])
        chosen = self._surrogate.choose(self._rows(digits), self._rows(under_way), count, _DARING)
        return list(candidates[chosen].tolist())

    def _first(self) -> int:
        """With time for only one, a usual group size is the best guess."""
        some = self._rng.choice(self._space.size, min(self._space.size, 16), replace=False)
        sizes = map(self._group_size, self._space.points(some))
        oddness = [abs(math.log(size / _USUAL_GROUP_SIZE)) if size else 0 for size in sizes]
        return int(some[np.argmin(oddness)])

    def _digits_of(self, points: Sequence[int]) -> Array:
        if new := [number for number in points if number not in self._digits]:
            self._digits.update(zip(new, self._space.lattice.digits(np.array(new)), strict=True))
        rows = np.array([self._digits[number] for number in points], np.int64)
        return rows.reshape(len(points), len(self._tables))

    def _rows(self, digits: Array) -> Array:
        return np.hstack([table[each] for table, each in zip(self._tables, digits.T, strict=True)])

    def _fit(self, ranked: list[int]) -> None:
        """To the best, and an even spread of the others. A failure counts as the slowest."""
        if len(ranked) > _MOST_TO_LEARN_FROM:
            half = _MOST_TO_LEARN_FROM // 2
            places = [*range(half), *np.linspace(half, len(ranked) - 1, half).astype(int)]
            ranked = [ranked[place] for place in places]
        logs = np.array([self._logs[number] for number in ranked])
        timed = logs[np.isfinite(logs)]
        # Speed, not time: how slow the slow ones are says little of where the best is.
        values = -np.exp(timed[0] - logs)
        news = len(self._logs) - self._fitted_to
        steps = min(20, math.ceil(60 * news / len(self._logs)))
        self._fitted_to = len(self._logs)
        self._surrogate.fit(self._rows(self._digits_of(ranked)), values - values.mean(), steps)

    def _candidates(self, best: Array, count: int) -> tuple[Array, Array]:
        """Their numbers, and their digits."""
        lattice, rng = self._space.lattice, self._rng
        widths = np.array(lattice.widths)
        groups = [self._space.lattice.neighbours(best[:_LEADERS], _MOST_CATEGORIES)]
        parents = best[(rng.random((2, _MUTANTS)) ** 2 * len(best)).astype(int)]
        crossed = np.where(rng.random(parents[0].shape) < 0.3, parents[1], parents[0])
        is_changed = rng.random(crossed.shape) < 2 / len(widths)
        groups.append(np.where(is_changed, rng.integers(widths, size=crossed.shape), crossed))
        near = lattice.numbers(np.vstack(groups))
        drawn = rng.integers(lattice.size, size=max(_RANDOM_CANDIDATES, 4 * count))
        fresh = sorted({*near.tolist(), *drawn.tolist()} - self._given - {-1})
        return np.array(fresh, np.int64), lattice.digits(np.array(fresh, np.int64))


def _features(picks: Sequence[Any]) -> list[Array]:
    """Blocks of columns with a row for each choice: which one it is, and how large."""
    blocks = []
    sizes = [pick if isinstance(pick, tuple) else (pick,) for pick in picks]
    are_numbers = all(isinstance(n, numbers.Real) and abs(n) < 1e300 for s in sizes for n in s)  # type: ignore[operator]
    if are_numbers and len({len(size) for size in sizes}) == 1:
        columns = list(np.array(sizes, float).T)
        if len(columns) > 1:
            columns.append(np.prod(columns, axis=0))
        for column in columns:
            ranks = np.unique(column, return_inverse=True)[1]
            blocks.append(2 * (ranks / max(ranks.max(), 1))[:, None])
    if len(picks) <= _MOST_CATEGORIES and (len(picks) > 2 or not blocks):
        blocks.append(np.eye(len(picks)) / 2)
    return blocks or [2 * np.linspace(0, 1, len(picks))[:, None]]
