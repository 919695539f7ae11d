"""Private arrays that a CPU's stack cannot hold for a whole work-group."""

import ast
import math
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from clexplore.analysis.causes import reading
from clexplore.model import wording
from clexplore.model.findings import Finding
from clexplore.model.launch import Launch
from clexplore.model.ndrange import Shape
from clexplore.model.program import Excerpt
from clexplore.model.spelling import spell
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.names import Type

_OPERATIONS: dict[type, Callable[[int, int], int]] = {
    ast.Add: int.__add__,
    ast.Sub: int.__sub__,
    ast.Mult: int.__mul__,
    ast.Div: lambda left, right: left // max(right, 1),
    ast.LShift: lambda left, right: left << min(abs(right), 64),
    ast.RShift: lambda left, right: left >> abs(right),
}


@dataclass(frozen=True)
class Demand:
    launch: Launch
    item_bytes: int
    largest: str
    where: Excerpt | None
    stack_bytes: int

    @property
    def group(self) -> int:
        """Left to itself, a runtime may pick groups of any size."""
        ndrange = self.launch.ndrange
        most = min(ndrange.work_items, self.launch.signature.max_group_size)
        return math.prod(ndrange.local_size) if ndrange.local_size else most

    def fitting_size(self) -> Shape | None:
        """A local size that leaves half of the stack free."""
        room, sizes = self.stack_bytes // 2 // self.item_bytes, []
        if not room:
            return None
        for total in self.launch.ndrange.local_size or self.launch.ndrange.global_size:
            sizes.append(max(n for n in range(1, min(room, total) + 1) if total % n == 0))
            room //= sizes[-1]
        return tuple(sizes)

    def finding(self, runs_in: Shape | None) -> Finding:
        size = wording.byte_size
        group = "a group" if self.launch.ndrange.local_size else "the runtime's largest group"
        message = (
            f"Each work-item has {size(self.item_bytes)} of private memory, chiefly "
            f"{self.largest}, so {group} of {self.group:,} needs "
            f"{size(self.item_bytes * self.group)}. A CPU keeps that on one thread's stack, "
            f"which holds {size(self.stack_bytes)}."
        )
        remedy = f"Make {self.largest} smaller, or keep it in a __global buffer."
        if runs_in:
            remedy += f" With {spell('local_size', runs_in)} it does not crash."
        return reading.finding("private-memory", message, remedy, self.where)


def excessive_demand(launch: Launch) -> Demand | None:
    if launch.device.kind != "cpu" or not (unit := reading.typed(launch)):
        return None
    arrays = sorted(_private_arrays(unit), key=lambda array: array[0])
    if not arrays or not arrays[-1][0]:
        return None
    total = sum(array[0] for array in arrays)
    demand = Demand(launch, total, *arrays[-1][1:], _stack_bytes())
    return demand if total * demand.group >= demand.stack_bytes else None


def _stack_bytes() -> int:
    if sys.platform != "linux":
        return 2**19 if sys.platform == "darwin" else 2**20
    import resource

    # A thread gets the limit of the process; where there is none, glibc gives it 2 MiB.
    limit = resource.getrlimit(resource.RLIMIT_STACK)[0]
    return 2**21 if limit == resource.RLIM_INFINITY else limit


def _private_arrays(unit: Typed) -> Iterator[tuple[int, str, Excerpt | None]]:
    for node in reading.nodes(unit):
        for variable in unit.declared(node):
            if variable.type.kind in ("array", "struct") and not variable.space:
                yield _bytes(variable.type), variable.name, reading.excerpt(unit, variable.node)


def _bytes(kind: Type) -> int:
    """At least; what is not known counts as nothing."""
    if kind.kind == "array" and kind.target:
        try:
            extent = ast.parse(re.sub(r"(?<=\d)[uUlL]+", "", kind.extent), mode="eval").body
        except SyntaxError:
            return 0
        return max(_value(extent), 0) * _bytes(kind.target)
    if kind.kind == "struct":
        return sum(map(_bytes, kind.fields.values()))
    return kind.number.dtype.itemsize if kind.number else 0


def _value(node: ast.expr) -> int:
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATIONS:
        return _OPERATIONS[type(node.op)](_value(node.left), _value(node.right))
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, int) else 0
