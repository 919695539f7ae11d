"""Tells the plain reads that may be stale from those that race with an atomic."""

import re

from tree_sitter import Node

from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.flow import Flow, condition
from clexplore.source.instrumenting.unit import Function, callee, running, running_parts
from clexplore.source.names import Variable

_EXCHANGES = re.compile(r"atom\w*(cmpxchg|compare_exchange)\w*")
_EXTREMES = re.compile(r"atom\w*(min|max)\w*")
_STORES = re.compile(r"vstore|write_image|atom(?!\w*(min|max))")
_NEAR_LINES = 8


def is_peek(read: Node, arrays: set[Variable], function: Function, unit: Typed, flow: Flow) -> bool:
    """Whether an atomic just after it tests the value again, so that a stale one does no harm.

    The value is what an exchange expects, or else it only decides whether the atomic is needed.
    """
    atomics = [
        node
        for node in function.nodes
        if (_EXCHANGES.fullmatch(callee(node)) or _EXTREMES.fullmatch(callee(node)))
        and read.start_byte < node.end_byte
        and unit.line(node) - unit.line(read) <= _NEAR_LINES
        and flow.arrays(running_parts(node)[0]) & {None, *arrays}
    ]
    if not atomics:
        return False
    holders: set[Variable | None] = set()

    def uses(node: Node | None) -> bool:
        parts = running(node) if node else []
        return any(part == read or unit.variable(part) in holders for part in parts)

    copies, kept = _destinations(function, unit)
    while new := {v for v, value in copies if v and v not in holders and uses(value)}:
        holders |= new
    if any(_EXCHANGES.fullmatch(callee(a)) and uses(running_parts(a)[1]) for a in atomics):
        return True
    return any(uses(condition(node)) for node in function.nodes) and not any(map(uses, kept))


def _destinations(
    function: Function, unit: Typed
) -> tuple[list[tuple[Variable | None, Node | None]], list[Node]]:
    """What each private variable is given, and the expressions whose effect outlasts them."""
    copies: list[tuple[Variable | None, Node | None]] = []
    kept = []
    for node in function.nodes:
        copies += [(variable, variable.initial_value) for variable in unit.declared(node)]
        parts = running_parts(node)
        if node.type == "assignment_expression":
            path = unit.path(parts[0])
            if path.is_pointer or unit.type(parts[0]).space in ("global", "local"):
                kept.append(node)
            else:
                copies.append((unit.variable(path.root), parts[1]))
        elif node.type == "return_statement" or unit.called(node) or _STORES.match(callee(node)):
            kept.append(node)
    return copies, kept
