"""The values of one `-D` or `--let` control, and numbers as people type them."""

import ast
import contextlib
import math
import numbers
import re
from collections.abc import Sequence
from typing import Any

from clexplore.model.errors import OptionError
from clexplore.model.formula import Formula
from clexplore.model.point import Nth
from clexplore.model.sweep import value_text
from clexplore.planning.values import c_text

_LONGEST_LABEL = 40


class Choices:
    """A value keeps its index for good, so one that is typed goes to the end of `values`."""

    def __init__(self, values: Sequence[Any], given: Any) -> None:
        self.values: list[Any] = []
        self.labels: list[str] = []
        self.order = list(range(len(values)))
        """The indices as the control shows them."""
        self.are_numbers = all(map(_is_number, values))
        self._written = written_items(given)
        for value in values:
            self._add(value)

    def index_of(self, text: str) -> int:
        """Of a label, or of a number, which is added if it is new."""
        if text in self.labels:
            return self.labels.index(text)
        if not self.are_numbers:
            raise OptionError(f"{text[:_LONGEST_LABEL]} is not one of the choices.")
        fractional = [v for v in self.values if not isinstance(v, numbers.Integral)]
        number = typed_number(text) if fractional else typed_whole_number(text)
        try:
            value = type((fractional or self.values)[0])(number)
        except OverflowError:
            raise OptionError(f"{text} does not fit the type of the other choices.") from None
        if value not in self.values:
            self._add(value)
            self.order = sorted(range(len(self.values)), key=self.values.__getitem__)
        return self.values.index(value)

    def _add(self, value: Any) -> None:
        if isinstance(value, Nth) and value.index < len(self._written):
            label = self._written[value.index][:_LONGEST_LABEL]
        elif not _is_number(value):
            label = value_text(value)[:_LONGEST_LABEL]
        elif isinstance(value, numbers.Integral):
            label = text if (text := c_text("", value)).startswith("0x") else f"{value:,}"
        else:
            label = text if (text := f"{value:.6g}") not in self.labels else repr(float(value))
        if label in self.labels:
            label += f" ({len(self.labels) + 1})"
        self.values.append(value)
        self.labels.append(label)


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def written_items(given: Any) -> list[str]:
    """The items of a list as the cell wrote them, such as the names of arrays; else nothing."""
    if isinstance(given, Formula) and not given.is_function:
        with contextlib.suppress(SyntaxError):
            node = ast.parse(given.text, mode="eval").body
            if isinstance(node, ast.List) and not any(
                isinstance(e, ast.Starred) for e in node.elts
            ):
                return [ast.unparse(item) for item in node.elts]
    return []


def typed_number(text: str) -> float:
    digits = re.sub(r",(?=\d{3}\b)|\s", "", text)
    with contextlib.suppress(ValueError):
        return int(digits, 0)
    with contextlib.suppress(ValueError):
        if math.isfinite(number := float(digits)):
            return number
    raise OptionError(f"{text[:_LONGEST_LABEL]} is not a number.", "Type one such as 96 or 1e6.")


def typed_whole_number(text: str) -> int:
    if (number := typed_number(text)) != int(number) or abs(number) >= 2**63:
        raise OptionError(f"{text[:_LONGEST_LABEL]} is not a whole number below 2⁶³.")
    return int(number)
