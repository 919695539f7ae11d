"""The pictures of `--show`, kept without their arrays so that going back to one is quick."""

from collections.abc import Sequence
from dataclasses import replace

from clexplore.evaluation.trial import Data
from clexplore.model.point import Point
from clexplore.model.types import Array
from clexplore.views import arrays
from clexplore.views.blocks import Block, Picture

_MOST_KEPT = 128


class Gallery:
    def __init__(self, names: Sequence[str]) -> None:
        self._names = names
        self._pictures: dict[Point, list[Block]] = {}
        self._latest: dict[str, tuple[Array, Block]] = {}

    def get(self, point: Point) -> list[Block] | None:
        """None if they are still to be drawn."""
        return self._pictures.get(point) if self._names else []

    def add(self, point: Point, data: Data) -> None:
        self._pictures.pop(point, None)
        self._pictures[point] = self.draw(final_arrays(data, self._names))
        if len(self._pictures) > _MOST_KEPT:
            del self._pictures[next(iter(self._pictures))]

    def draw(self, found: dict[str, Array]) -> list[Block]:
        for name, array in found.items():
            # Choices that give the same bytes give the very same array.
            if name not in self._latest or self._latest[name][0] is not array:
                block = arrays.shown(name, array)
                if isinstance(block, Picture):
                    block = replace(block, draw=block.draw().__html__)
                self._latest[name] = array, block
        return [self._latest[name][1] for name in found]


def final_arrays(data: Data, names: Sequence[str]) -> dict[str, Array]:
    bound = data.prepared.bound if data.execution else {}
    found = {n: each.before for n, each in bound.items() if each.before is not None} | data.outputs
    return {name: found[name] for name in names if name in found}
