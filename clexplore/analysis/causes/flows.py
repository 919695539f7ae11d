"""Follows a value through expressions, variables and helpers, in whatever order they run."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from tree_sitter import Node

from clexplore.analysis.causes.values import Arithmetic
from clexplore.source.instrumenting.unit import Function, callee, running, running_parts
from clexplore.source.names import LOOPS, Variable, around, child

Stop = Node | Variable | Function
"""A function stands for its result."""

_ADDRESSING = re.compile(r"v(load|store)\w+|(read|write)_image\w+|\w*(shuffle|async|broadcast)\w*")
_JUMPS = ("break_statement", "goto_statement", "return_statement")


class Flows:
    def __init__(self, kernel: Arithmetic) -> None:
        self._kernel, self._unit = kernel, kernel.unit
        self._onward: dict[Stop, list[Stop]] = defaultdict(list)
        self._back: dict[Stop, list[Stop]] = defaultdict(list)
        self.steering: set[Stop] = set()
        """What picks an address, or may end a loop."""
        for node in kernel.nodes:
            self.steering.update(self._steering(node))
            for source, target in self._steps(node):
                if source and target:
                    self._onward[source].append(target)
                    self._back[target].append(source)

    def after(self, start: Stop) -> set[Stop]:
        return _reached(start, self._onward)

    def before(self, end: Stop) -> set[Stop]:
        return _reached(end, self._back)

    def holder(self, place: Node) -> Variable | None:
        """The variable that an object is a part of, or that a pointer leads into."""
        unit = self._unit
        root = unit.path(place).root
        return unit.variable(unit.carrier(root)[0] if unit.type(root).target else root)

    def _steps(self, node: Node) -> Iterator[tuple[Stop | None, Stop | None]]:
        unit, parts = self._unit, running_parts(node)
        yield unit.variable(node), node
        yield from ((each.initial_value, each) for each in unit.declared(node))
        for function in unit.called(node):
            yield from zip(parts, function.parameters, strict=True)
            yield function, node
            for part, parameter in zip(parts, function.parameters, strict=True):
                if parameter.is_pointer:
                    yield parameter, self.holder(part)
        if node.type == "return_statement" and parts:
            yield parts[0], self._kernel.owners[node.id]
        elif node.type == "assignment_expression":
            yield from ((parts[1], node), (node, self.holder(parts[0])))
        elif callee(node).startswith("vstore"):
            yield parts[0], self.holder(parts[-1])
        elif callee(node).startswith("atom") and len(parts) > 1:
            yield from ((parts[0], node), (parts[1], self.holder(parts[0])))
        elif node.type == "subscript_expression":
            yield parts[0], node
        elif not unit.called(node) and node.type != "declaration":
            is_value = not node.type.endswith("statement")
            yield from ((part, node) for part in parts if is_value)

    def _steering(self, node: Node) -> Iterable[Node]:
        unit, parts = self._unit, running_parts(node)
        if node.type in (*LOOPS, "switch_statement") or (
            node.type == "if_statement"
            and any(each.type in _JUMPS for each in running(node))
            and around(node, LOOPS)
        ):
            return filter(None, [node.child_by_field_name("condition")])
        if node.type == "assignment_expression" and unit.type(node).kind == "integer":
            # There is no telling what reads it from there.
            return [node] if unit.path(child(node, "left")).is_pointer else []
        if unit.called(node) or callee(node).startswith("atom"):
            return []
        if any(unit.type(part).target for part in parts) or _ADDRESSING.fullmatch(callee(node)):
            return [part for part in parts if unit.type(part).kind == "integer"]
        return []


def _reached(start: Stop, steps: Mapping[Stop, list[Stop]]) -> set[Stop]:
    found, pending = {start}, [start]
    while pending:
        new = set(steps.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found
