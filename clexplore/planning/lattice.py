"""Counts and numbers the combinations that some rules allow, without listing them.

A combination is a row of digits, one for each axis. The axes are bound one at a time, and each
rule is applied as soon as its last axis is. Beginnings that differ only in axes that no later rule
reads have the same endings, so they are kept as one state.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from clexplore.model.types import Array

MOST_CELLS = 2 * 10**8
_MOST_STATES = 2 * 10**7
_CHUNK_CELLS = 2**18


@dataclass(frozen=True)
class Rule:
    axes: tuple[int, ...]
    holds: Callable[[Mapping[int, Array]], Array]
    """From each axis's digits, as arrays that broadcast together."""
    label: str = ""


@dataclass
class Emptied(Exception):
    rule: Rule
    """It took away the last combination."""


@dataclass
class Entangled(Exception):
    """The rules tie so many axes together that too many combinations need a look."""

    cells: int


@dataclass(frozen=True, eq=False)
class _Layer:
    """The binding of one axis. A state is a number made of the digits that still matter."""

    strides: dict[int, int]
    states: Array
    allowed: Array
    """For each state, and each digit of this axis."""


class Lattice:
    """Combinations are numbered in order, with the last axis changing fastest."""

    def __init__(self, widths: Sequence[int], layers: Sequence[_Layer]) -> None:
        self.widths, self._layers = tuple(widths), layers
        self._endings = [np.ones(1, np.int64)] * (len(layers) + 1)
        """For each layer's states, the number of ways to go on."""
        for axis in reversed(range(len(layers))):
            endings = self._endings[axis] = np.empty(len(layers[axis].states), np.int64)
            for rows in _chunks(len(endings), widths[axis]):
                endings[rows] = self._weights(axis, rows).sum(axis=1)
        self.size = int(self._endings[0][0])

    @classmethod
    def of(cls, widths: Sequence[int], rules: Sequence[Rule] = ()) -> Self:
        """Each rule must read at least one axis."""
        layers, states = [], np.zeros(1, np.int64)
        strides: dict[int, int] = {}
        for axis, width in enumerate(widths):
            if len(states) * width > MOST_CELLS:
                raise Entangled(len(states) * width)
            layer = _Layer(strides, states, np.ones((len(states), width), bool))
            for rule in rules:
                if max(rule.axes) == axis:
                    _apply(rule, layer, widths)
            layers.append(layer)
            live = {a for rule in rules if max(rule.axes) > axis for a in rule.axes if a <= axis}
            strides = {a: math.prod(widths[b] for b in live if b > a) for a in live}
            states = _next_states(layer, axis, strides, widths)
        return cls(widths, layers)

    def fixing(self, digits: Mapping[int, int]) -> "Lattice":
        """The combinations that have these digits."""
        layers = list(self._layers)
        for axis, digit in digits.items():
            only = np.arange(self.widths[axis]) == digit
            layers[axis] = replace(layers[axis], allowed=layers[axis].allowed & only)
        return Lattice(self.widths, layers)

    def digits(self, numbers: Array) -> Array:
        """A row of digits for each combination's number."""
        found = np.empty((len(numbers), len(self.widths)), np.int64)
        for part in _chunks(len(numbers), max(self.widths, default=1)):
            left = np.array(numbers[part], np.int64)
            rows, each = np.zeros(len(left), np.int64), np.arange(len(left))
            for axis in range(len(self.widths)):
                weights = self._weights(axis, rows)
                ends = weights.cumsum(axis=1)
                digit = found[part, axis] = (ends <= left[:, None]).sum(axis=1)
                left -= ends[each, digit] - weights[each, digit]
                rows = self._following(axis, rows, digit[:, None])[:, 0]
        return found

    def numbers(self, digits: Array) -> Array:
        """Each row's number, or -1 if the rules do not allow it."""
        found = np.zeros(len(digits), np.int64)
        for part in _chunks(len(digits), max(self.widths, default=1)):
            each = np.arange(len(digits[part]))
            rows, is_allowed = np.zeros(len(each), np.int64), np.ones(len(each), bool)
            for axis, digit in enumerate(digits[part].T):
                weights = self._weights(axis, rows)
                is_allowed &= weights[each, digit] > 0
                found[part] += weights.cumsum(axis=1)[each, digit] - weights[each, digit]
                rows = self._following(axis, rows, digit[:, None])[:, 0]
            found[part][~is_allowed] = -1
        return found

    def neighbours(self, digits: Array, most: int) -> Array:
        """The rows that differ from one of these in one axis, by at most `most` places there.

        The rules may not allow them all.
        """
        found = []
        for axis, width in enumerate(self.widths):
            reach = min(width - 1, most)
            moved = np.repeat(digits, 2 * reach, axis=0)
            moved[:, axis] += np.tile(
                [*range(-reach, 0), *range(1, reach + 1)], len(digits)
            ).astype(int)
            found.append(moved[(moved[:, axis] >= 0) & (moved[:, axis] < width)])
        return np.vstack(found)

    def used(self, axis: int) -> list[int]:
        """The digits that an axis has in some combination."""
        rows = np.zeros(1, np.int64)
        for earlier in range(axis):
            reached = np.zeros(len(self._layers[earlier + 1].states), bool)
            for part in _chunks(len(rows), self.widths[earlier]):
                following = self._following(earlier, rows[part], np.arange(self.widths[earlier]))
                reached[following[self._weights(earlier, rows[part]) > 0]] = True
            rows = np.flatnonzero(reached)
        found = np.zeros(self.widths[axis], bool)
        for part in _chunks(len(rows), self.widths[axis]):
            found |= self._weights(axis, rows[part]).any(axis=0)
        return list(np.flatnonzero(found).tolist())

    def _following(self, axis: int, rows: Array | slice, digit: Array) -> Array:
        """The row in the next layer; any row, where the digit is not allowed."""
        layer = self._layers[axis]
        states = layer.states[rows]
        if axis + 1 == len(self._layers):
            return np.zeros((len(states), digit.shape[-1]), np.int64)
        after = self._layers[axis + 1]
        codes = _recoded(layer, states, axis, digit, after.strides, self.widths)
        return np.minimum(np.searchsorted(after.states, codes), len(after.states) - 1)

    def _weights(self, axis: int, rows: Array | slice) -> Array:
        """For each of the states and each digit, the number of ways to go on."""
        allowed = self._layers[axis].allowed[rows]
        if axis + 1 == len(self._layers):
            return allowed
        following = self._following(axis, rows, np.arange(self.widths[axis]))
        return np.where(allowed, self._endings[axis + 1][following], 0)


def _chunks(count: int, width: int) -> Iterator[slice]:
    step = max(_CHUNK_CELLS // width, 1)
    return (slice(start, start + step) for start in range(0, count, step))


def _apply(rule: Rule, layer: _Layer, widths: Sequence[int]) -> None:
    axis = max(rule.axes)
    for rows in _chunks(len(layer.states), widths[axis]):
        states = layer.states[rows, None]
        digits = {a: states // layer.strides[a] % widths[a] for a in rule.axes if a != axis}
        digits[axis] = np.arange(widths[axis])[None, :]
        allowed = layer.allowed[rows]
        if allowed.all():
            allowed &= rule.holds(digits)
        elif allowed.any():  # An earlier rule may be what keeps this one from dividing by zero.
            left = {a: np.broadcast_to(each, allowed.shape)[allowed] for a, each in digits.items()}
            allowed[allowed.copy()] = rule.holds(left)
    if not layer.allowed.any():
        raise Emptied(rule)


def _recoded(
    layer: _Layer,
    states: Array,
    axis: int,
    digit: Array,
    strides: Mapping[int, int],
    widths: Sequence[int],
) -> Array:
    """The states that follow, for each of these and each digit."""
    if strides.keys() == {*layer.strides, axis}:
        codes = states * widths[axis]
    else:
        codes = np.zeros(len(states), np.int64)
        for kept in strides.keys() - {axis}:
            codes += states // layer.strides[kept] % widths[kept] * strides[kept]
    return np.asarray(codes[:, None] + digit * strides.get(axis, 0))


def _next_states(
    layer: _Layer, axis: int, strides: Mapping[int, int], widths: Sequence[int]
) -> Array:
    if not strides:
        return np.zeros(1, np.int64)
    merges = strides.keys() != {*layer.strides, axis}
    parts, count = [], 0
    for rows in _chunks(len(layer.states), widths[axis]):
        codes = _recoded(layer, layer.states[rows], axis, np.arange(widths[axis]), strides, widths)
        codes = codes[layer.allowed[rows]]
        parts.append(np.unique(codes) if merges else codes)
        if (count := count + len(parts[-1])) > _MOST_STATES:
            raise Entangled(int(np.count_nonzero(layer.allowed)) * widths[axis + 1])
    return np.unique(np.concatenate(parts)) if merges else np.concatenate(parts)
