"""Which private variables cannot be shown to have a value wherever they are used."""

from tree_sitter import Node

from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.flow import JUMPS, condition
from clexplore.source.instrumenting.unit import running_parts
from clexplore.source.names import Variable, operator, unbracketed

Unset = frozenset[Variable]


def doubtful_variables(unit: Typed) -> list[Variable]:
    search = _Search(unit)
    for function in unit.functions:
        search.after(function.body, frozenset())
    return list(search.doubtful)


class _Search:
    def __init__(self, unit: Typed) -> None:
        self._unit = unit
        self.doubtful: dict[Variable, None] = {}
        self._private = frozenset(
            variable
            for function in unit.functions
            for node in function.nodes
            for variable in unit.declared(node)
            if variable.type.space in ("", "private")
        )
        """Even one with an initial value is unset after a jump past it."""
        self._at_switch: Unset = frozenset()

    def after(self, node: Node, unset: Unset) -> Unset:
        """The variables that may be unset after a node, from those that may be before it."""
        unit, parts = self._unit, running_parts(node)
        if (used := unit.variable(node)) and used in unset:
            self.doubtful[used] = None
        if node.type == "declaration":
            unset |= self._private.intersection(unit.declared(node))
            for variable in unit.declared(node):
                if variable.initial_value:
                    unset = self.after(variable.initial_value, unset) - {variable}
            return unset
        if operator(node) == "=" and (target := unit.variable(unbracketed(parts[0]))):
            return self.after(parts[1], unset) - {target}
        if condition(node) or node.type == "for_statement":
            return self._after_choice(node, parts, unset)
        if node.type == "case_statement":
            unset |= self._at_switch
        elif node.type == "labeled_statement":
            unset = self._private
        for part in parts:
            unset = self.after(part, unset)
        return frozenset() if node.type in JUMPS else unset

    def _after_choice(self, node: Node, parts: list[Node], unset: Unset) -> Unset:
        """No turn of a loop is sure to be whole, so what it assigns counts only within it."""
        is_first = node.type != "do_statement"
        firsts = [node.child_by_field_name("initializer"), condition(node) if is_first else None]
        for part in filter(None, firsts):
            unset = self.after(part, unset)
        outer = self._at_switch
        if node.type == "switch_statement":
            body = running_parts(parts[-1])
            inside = [each for part in body for each in (part, *running_parts(part))]
            own = (v for each in inside for v in self._unit.declared(each))
            self._at_switch = unset | self._private.intersection(own)
        arms = [self.after(part, unset) for part in parts if part not in firsts]
        self._at_switch = outer
        has_two_arms = node.type in ("if_statement", "conditional_expression") and len(arms) == 2
        return arms[0] | arms[1] if has_two_arms else unset
