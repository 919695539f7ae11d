"""Keeps a sweep's rows in a journal's file, and finds those there that still hold."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clexplore.model.device import Device
from clexplore.model.point import Point
from clexplore.model.sweep import FAULTY, Row
from clexplore.planning.resolver import Resolver
from clexplore.planning.space import Space
from clexplore.storage.journal import Entry, JournalFile
from clexplore.tuning.fingerprints import Fingerprints, digest

# These say more of the machine at that moment than of the configuration.
_PASSING_TROUBLES = ("killed from outside", "OUT_OF_HOST_MEMORY", "MEM_OBJECT_ALLOCATION_FAILURE")


class Resumer:
    def __init__(self, path: str | Path, resolver: Resolver, space: Space) -> None:
        self._resolver, self._space, self._fingerprints = resolver, space, Fingerprints()
        self._picks: dict[str, dict[str, Any]] = {
            axis.name: {repr(pick): pick for pick in axis.picks} for axis in space.dimensions
        }
        self._waiting: dict[Point, list[tuple[Point, Entry]]] = {}
        """By problem, since telling whether an entry holds needs that problem's data."""
        self.on_other_data: set[Point] = set()
        self._file = JournalFile(path)
        try:
            self._read()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._file.close()

    def _read(self) -> None:
        for entry in self._file.news():
            # An axis that has since lost its choices is left out: the key tells whether it fits.
            given = {axis: text for axis, text in entry.point.items() if axis in self._picks}
            if all(text in self._picks[axis] for axis, text in given.items()):
                point = Point({axis: self._picks[axis][text] for axis, text in given.items()})
                self._waiting.setdefault(self._problem(point), []).append((point, entry))

    def _problem(self, point: Point) -> Point:
        return point.only(*self._space.problem_axes)

    def recall(self, problem: Space) -> Iterator[tuple[Point, Row]]:
        """The rows that are new since the last call, oldest first. A point may come twice."""
        self._read()
        waiting = self._waiting.pop(self._problem(problem.first), [])
        numbers = problem.numbers([point for point, _ in waiting]) if waiting else []
        for (point, entry), number in zip(waiting, numbers, strict=True):
            configuration = self._resolver.at(point)
            if number < 0 or entry.device != _identity(configuration.device):
                continue
            fingerprint = self._fingerprints.of(configuration)
            is_same_data = entry.data == fingerprint.data
            # The fault may have been the data's, or the right value's.
            if entry.key != fingerprint.key or (entry.row.status in FAULTY and not is_same_data):
                continue
            if entry.row.status == "ok" and not is_same_data:
                self.on_other_data.add(point)
            yield point, entry.row

    def keep(self, point: Point, row: Row) -> None:
        if any(trouble in row.reason for trouble in _PASSING_TROUBLES):
            return
        configuration = self._resolver.at(point)
        fingerprint = self._fingerprints.of(configuration)
        texts = {axis: repr(pick) for axis, pick in point.items()}
        device = _identity(configuration.device)
        self._file.add(Entry(device, texts, fingerprint.key, fingerprint.data, row))


def _identity(device: Device) -> str:
    return digest(device.model)
