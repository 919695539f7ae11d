"""One value for each of a plan's choices."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

NARROWED, PADDED, DEVICE = "narrowed to", "padded?", "on device"
"""The explorer's own axes: a smaller range over the same data, its pad switch, and its device."""
STEP = "at step"
"""In a loop, the number of the step whose arguments are being worked out."""


@dataclass(frozen=True, order=True)
class Nth:
    """A choice by its place in its list: one that is data, or that the list holds twice."""

    index: int
    label: str = field(compare=False)

    def __str__(self) -> str:
        return self.label


class Point(Mapping[str, Any]):
    """From "global", "local", or a `-D` or `--let` name, to a plain value. It is the cache key."""

    def __init__(self, values: Mapping[str, Any] | None = None) -> None:
        self._values = dict(values or {})
        # 1, 1.0 and True are equal in Python, but are not the same C.
        self._key = frozenset((axis, type(v), v) for axis, v in self._values.items())

    def __getitem__(self, axis: str) -> Any:
        return self._values[axis]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Point) and self._key == other._key

    def __or__(self, changes: Mapping[str, Any]) -> "Point":
        return Point({**self._values, **changes})

    def only(self, *axes: str) -> "Point":
        return Point({axis: self._values[axis] for axis in axes if axis in self._values})

    def __repr__(self) -> str:
        return f"Point({self._values})"
