"""When each step of a run, or of a profiled program, started and ended."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np

from clexplore.model.ndrange import NDRange
from clexplore.model.program import Excerpt
from clexplore.model.timing import EventKind
from clexplore.model.types import Array


@dataclass(frozen=True)
class Activity:
    """What a step does. The steps of a loop share a few of these."""

    kind: EventKind
    name: str
    queue: int = 0
    ndrange: NDRange | None = None
    nbytes: int = 0
    origin: Excerpt | None = None
    """The line of Python that asked for it."""
    variant: str = ""
    """What tells its kernel from others of that name."""

    @property
    def label(self) -> str:
        return f"{self.name} ({self.variant})" if self.variant else self.name


@dataclass(frozen=True)
class LaunchRecord:
    kernel: str
    ndrange: NDRange | None
    queue: int
    start_ns: int
    end_ns: int
    origin: Excerpt | None = None


@dataclass(frozen=True)
class Total:
    count: int
    total_ns: int
    nbytes: int = 0


@dataclass(frozen=True, eq=False)
class Trace:
    """Held as columns, since there may be a million steps. Times are on one clock."""

    activities: tuple[Activity, ...]
    which: Array
    """For each step, in the order of enqueueing, its place in `activities`."""
    start_ns: Array
    end_ns: Array

    @classmethod
    def of(cls, steps: Iterable[Activity], start_ns: Any, end_ns: Any) -> "Trace":
        places: dict[Activity, int] = {}
        which = [places.setdefault(activity, len(places)) for activity in steps]
        times = np.array([start_ns, end_ns], np.int64).reshape(2, -1)
        return cls(tuple(places), np.array(which, np.int32), *times)

    def __len__(self) -> int:
        return len(self.which)

    def column(self, attribute: str) -> Array:
        """One attribute of the activities, for each step."""
        return np.array([getattr(each, attribute) for each in self.activities])[self.which]

    def where(self, test: Callable[[Activity], bool]) -> Array:
        """For each step, whether its activity passes the test."""
        return np.asarray(np.array([*map(test, self.activities)], bool)[self.which])

    @property
    def is_timed(self) -> Array:
        """For each step. One that was not starts and ends at the same moment."""
        return np.asarray(self.end_ns > self.start_ns)

    def part(self, places: Array) -> "Trace":
        columns = self.which, self.start_ns, self.end_ns
        return Trace(self.activities, *(column[places] for column in columns))

    @cached_property
    def launches(self) -> Array:
        """The places of the steps that are launches."""
        return np.flatnonzero(self.where(lambda each: each.kind == "kernel"))

    @cached_property
    def totals(self) -> dict[tuple[str, str], Total]:
        """By kind and label, in the order of first use."""
        return self._totals(lambda each: each.label)

    @property
    def kernels(self) -> dict[str, Total]:
        """By name, which several may share."""
        return _of_kernels(self._totals(lambda each: each.name))

    @property
    def variants(self) -> dict[str, Total]:
        """Each kernel on its own, by label."""
        return _of_kernels(self.totals)

    def _totals(self, name_of: Callable[[Activity], str]) -> dict[tuple[str, str], Total]:
        size = len(self.activities)
        counts = np.bincount(self.which, minlength=size).tolist()
        times = np.bincount(self.which, self.end_ns - self.start_ns, size).tolist()
        found: dict[tuple[str, str], Total] = {}
        for each, count, time in zip(self.activities, counts, times, strict=True):
            known = found.get(key := (each.kind, name_of(each)), Total(0, 0))
            found[key] = Total(
                known.count + count, known.total_ns + int(time), known.nbytes + count * each.nbytes
            )
        return found

    @property
    def span_ns(self) -> int:
        """From the first launch's start to the last one's end."""
        if not len(self.launches):
            return 0
        return int(self.end_ns[self.launches].max() - self.start_ns[self.launches].min())

    def busy_ns(self, places: Array) -> int:
        """For how long at least one of these steps was running."""
        order = np.argsort(self.start_ns[places], kind="stable")
        start, end = self.start_ns[places][order], self.end_ns[places][order]
        reach = np.maximum.accumulate(end)
        start[1:] = np.maximum(start[1:], reach[:-1])
        return int(np.maximum(end - start, 0).sum())


def _of_kernels(totals: dict[tuple[str, str], Total]) -> dict[str, Total]:
    return {name: total for (kind, name), total in totals.items() if kind == "kernel"}


class Launches(Sequence[LaunchRecord]):
    """A trace's launches as records, each made when it is asked for."""

    def __init__(self, trace: Trace) -> None:
        self._trace = trace

    def __len__(self) -> int:
        return len(self._trace.launches)

    @overload
    def __getitem__(self, index: int) -> LaunchRecord: ...
    @overload
    def __getitem__(self, index: slice) -> list[LaunchRecord]: ...
    def __getitem__(self, index: int | slice) -> LaunchRecord | list[LaunchRecord]:
        if isinstance(index, slice):
            return [self._record(number) for number in range(len(self))[index]]
        if not -len(self) <= index < len(self):
            raise IndexError(f"there is no step {index}: the number of launches is {len(self):,}")
        return self._record(index % len(self))

    def _record(self, number: int) -> LaunchRecord:
        trace, place = self._trace, self._trace.launches[number]
        each = trace.activities[trace.which[place]]
        times = int(trace.start_ns[place]), int(trace.end_ns[place])
        return LaunchRecord(each.name, each.ndrange, each.queue, *times, each.origin)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(self) == len(other) and [*self] == [*other]

    def __repr__(self) -> str:
        return repr(self[:]) if len(self) <= 4 else f"<{len(self):,} launches, the first {self[0]}>"
