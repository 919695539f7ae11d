"""Finds the loops in a list of calls, and writes them as Python loops."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from clexplore.model.types import Array

_LONGEST_BODY, _LONGEST_CYCLE, _FEWEST_CALLS = 64, 8, 3


@dataclass(frozen=True)
class Call:
    form: str
    """A line of Python with `{}` for each value. Calls of one form can share a line in a loop."""
    values: tuple[str | int, ...]


def lines(calls: Sequence[Call]) -> Iterator[str]:
    numbers: dict[str, int] = {}
    forms = np.array([numbers.setdefault(call.form, len(numbers)) for call in calls])
    start = tables = 0
    while start < len(calls):
        period, turns = _loop_at(forms, start)
        if turns == 1:
            yield calls[start].form.format(*calls[start].values)
        else:
            body = []
            for first in range(start, start + period):
                own = calls[first : start + period * turns : period]
                texts = []
                for column in zip(*(call.values for call in own), strict=True):
                    if (text := _by_rule(column)) is None:
                        yield f"values_{(tables := tables + 1)} = [{', '.join(map(str, column))}]"
                    texts.append(text or f"values_{tables}[turn]")
                body.append(f"    {own[0].form.format(*texts)}")
            yield f"for turn in range({turns}):"
            yield from body
        start += period * turns


def _loop_at(forms: Array, start: int) -> tuple[int, int]:
    """The length of the body and the number of turns that cover the most calls from here."""
    best = 1, 1
    for period in range(1, min(_LONGEST_BODY, (len(forms) - start) // 2) + 1):
        if (forms[start : start + period] != forms[start + period : start + 2 * period]).any():
            continue
        alike, reach = 0, 256
        # In growing pieces, so that many short loops do not each look at all that follows.
        while (at := start + alike) + period < len(forms):
            later = forms[at + period : at + period + reach]
            differs = np.flatnonzero(later != forms[at : at + len(later)])
            alike, reach = alike + (differs[0] if len(differs) else len(later)), reach * 4
            if len(differs):
                break
        turns = 1 + int(alike) // period
        if period * turns > max(best[0] * best[1], _FEWEST_CALLS - 1):
            best = period, turns
    return best


def _by_rule(column: tuple[str | int, ...]) -> str | None:
    """An expression of `turn` for values that stay, count or go round; else None."""
    first, second = column[:2]
    for cycle in range(1, min(_LONGEST_CYCLE, max(len(column) // 2, 1)) + 1):
        if column[cycle:] == column[:-cycle]:
            listed = ", ".join(map(str, column[:cycle]))
            return listed if cycle == 1 else f"[{listed}][turn % {cycle}]"
    if isinstance(first, int) and isinstance(second, int) and first != second:
        stride = second - first
        if column == tuple(range(first, first + stride * len(column), stride)):
            counted = "turn" if abs(stride) == 1 else f"{abs(stride)} * turn"
            return f"{first} {'+' if stride > 0 else '-'} {counted}".removeprefix("0 + ")
    return None
