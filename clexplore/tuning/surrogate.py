"""A Gaussian process: from the points so far, how good another may be, and how sure that is."""

import math

import numpy as np

from clexplore.model.types import Array

_STEP, _PRIOR_WIDTH = 0.15, 1.2
_USUAL_NOISE = 0.02


class Surrogate:
    """Points are rows of features. The columns of a group share one weight, which is learnt."""

    def __init__(self, groups: Array) -> None:
        count = int(groups.max(initial=0)) + 1
        self._membership = np.eye(count)[groups]
        self._usual = np.append(np.full(count, -math.log(count)), math.log(_USUAL_NOISE))
        self._logs = self._usual.copy()
        """Of each group's weight, and of the noise."""
        self._momentum, self._scale = np.zeros((2, count + 1))
        self._steps = 0
        self._known = self._inverse = self._solution = np.zeros(0)
        self._variance = 1.0

    def _distances(self, first: Array, second: Array) -> Array:
        weights = np.sqrt(self._membership @ np.exp(self._logs[:-1]))
        first, second = first * weights, second * weights
        squares = (first**2).sum(1)[:, None] + (second**2).sum(1) - 2 * first @ second.T
        return np.asarray(np.sqrt(3 * squares.clip(0)))

    def _covariance(self, first: Array, second: Array) -> Array:
        distances = self._distances(first, second)
        return np.asarray((1 + distances) * np.exp(-distances))  # Matérn 3/2.

    def fit(self, known: Array, values: Array, steps: int) -> None:
        """Takes so many steps towards the likeliest weights, from where the last fit ended."""
        self._known, identity = known, np.eye(len(known))
        for step in range(steps + 1):
            distances, noise = self._distances(known, known), math.exp(self._logs[-1])
            decay = np.exp(-distances)
            self._inverse = np.linalg.inv((1 + distances) * decay + (noise + 1e-6) * identity)
            self._solution = self._inverse @ values
            self._variance = max(float(values @ self._solution) / len(values), 1e-9)
            if step == steps:
                return
            pull = np.outer(self._solution, self._solution) / self._variance - self._inverse
            slopes = -1.5 * decay * pull
            spread = slopes.sum(1) @ known**2 - ((slopes @ known) * known).sum(0)
            gradient = np.append(
                spread @ self._membership * np.exp(self._logs[:-1]), noise * np.trace(pull) / 2
            )
            self._climb(gradient - (self._logs - self._usual) / _PRIOR_WIDTH**2)

    def _climb(self, gradient: Array) -> None:
        """One step of Adam."""
        self._steps += 1
        self._momentum = 0.7 * self._momentum + 0.3 * gradient
        self._scale = 0.95 * self._scale + 0.05 * gradient**2
        size = np.sqrt(self._scale / (1 - 0.95**self._steps)) + 1e-9
        self._logs += _STEP * self._momentum / (1 - 0.7**self._steps) / size

    def choose(self, candidates: Array, under_way: Array, count: int, daring: float) -> list[int]:
        """The candidates that may be lowest. Each one that is chosen, or is under way, takes the
        doubt out of its neighbours, which spreads a batch."""
        points = np.vstack([under_way, candidates])
        cross = self._covariance(points, self._known)
        means, explained = cross @ self._solution, cross @ self._inverse
        doubts = 1 - (explained * cross).sum(1)
        learnt = np.zeros((len(under_way) + count, len(points)))
        is_open = np.arange(len(points)) >= len(under_way)
        chosen = []
        for turn in range(len(under_way) + min(count, len(candidates))):
            pick = turn
            if turn >= len(under_way):
                hopes = means - daring * np.sqrt(self._variance * doubts.clip(0))
                pick = int(np.where(is_open, hopes, np.inf).argmin())
                is_open[pick] = False
                chosen.append(pick - len(under_way))
            shared = self._covariance(points, points[pick : pick + 1])[:, 0]
            shared -= explained @ cross[pick] + learnt[:turn, pick] @ learnt[:turn]
            learnt[turn] = shared / math.sqrt(max(doubts[pick], 0) + math.exp(self._logs[-1]))
            doubts -= learnt[turn] ** 2
        return chosen
