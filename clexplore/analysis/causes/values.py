"""Where the numbers in a kernel come from, and where they go."""

import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from clexplore.analysis.causes import reading
from clexplore.analysis.causes.mends import Edit, Mend
from clexplore.model.launch import Launch
from clexplore.model.schedule import Schedule
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.unit import Function, callee
from clexplore.source.names import Type, Variable, around, child, operator, unbracketed

COMPARISONS = ("<", ">", "<=", ">=", "==", "!=")
_RANKED = ("int", "uint", "long", "ulong")


def kernels_of(schedule: Schedule) -> list["Arithmetic"]:
    """Those whose source can be read."""
    units = ((launch, reading.typed(launch)) for launch in schedule.kernels)
    return [Arithmetic(launch, unit) for launch, unit in units if unit]


def conversions(unit: Typed, node: Node) -> Iterator[tuple[Type, Type]]:
    """From which type to which."""
    for variable in unit.declared(node):
        if variable.initial_value:
            yield unit.type(variable.initial_value), variable.type
    if node.type in ("cast_expression", "assignment_expression"):
        yield unit.type(node.named_children[-1]), unit.type(node)
    if node.type == "call_expression":
        given = [unit.type(each) for each in child(node, "arguments").named_children]
        if callee(node).startswith("convert_") and given:
            yield given[0], unit.type(node)
        for function in unit.called(node):
            yield from zip(given, (each.type for each in function.parameters), strict=True)
    for function in unit.functions if node.type == "return_statement" else ():
        if node.named_children and node in function.nodes:
            yield unit.type(node.named_children[0]), function.result


class Arithmetic:
    """Of one kernel. What looks through it for mends only guesses; a launch decides."""

    def __init__(self, launch: Launch, unit: Typed) -> None:
        self.launch, self.unit = launch, unit
        has_double = "cl_khr_fp64" in launch.device.extensions
        self.real = "double" if has_double and "double" in unit.text else "float"
        self.nodes = reading.nodes(unit)
        self.owners: dict[int, Function] = {n.id: f for f in unit.functions for n in f.nodes}
        self._parents = {part.id: node for node in self.nodes for part in node.named_children}
        self.scalars: dict[int, str] = {}
        self._assignments: dict[Variable | None, list[Node]] = {}
        for node in self.nodes:
            if node.type == "assignment_expression":
                self._assignments.setdefault(unit.variable(child(node, "left")), []).append(node)
        for node in reversed(self.nodes):
            self.scalars[node.id] = self._scalar(node)

    def mend(self, node: Node, edits: Sequence[Edit], kind: str, what: str, remedy: str) -> Mend:
        where, spelling = reading.excerpt(self.unit, node), self.unit.spelling(node)
        subject = f"`{spelling}`" if len(spelling) <= 60 else "an expression"
        message = f"{subject} on {reading.place(where)} {what}"
        found = reading.finding(kind, message, remedy, where)
        return Mend(self.launch.program, self.unit.text, tuple(edits), found)

    def is_narrow(self, node: Node) -> bool:
        return self.scalars.get(node.id) in ("int", "uint")

    def user(self, node: Node) -> tuple[Node, Node | None]:
        """The node with any brackets around it, and what takes its value."""
        while (parent := self._parents.get(node.id)) and parent.type == "parenthesized_expression":
            node = parent
        return node, parent

    def converted_to(self, node: Node) -> Type | None:
        """The type that its value is given next."""
        node, user = self.user(node)
        unit = self.unit
        if user is None:  # An argument: the list between it and its call does not run.
            listing = node.parent
            if not (listing and listing.type == "argument_list" and (call := listing.parent)):
                return None
            for function in unit.called(call):
                return function.parameters[listing.named_children.index(node)].type
            return unit.type(call)
        if user.type == "return_statement":
            return self.owners[user.id].result
        if user.type in ("init_declarator", "initializer_list"):
            for declaration in around(user, ("declaration",))[:1]:
                for variable in unit.declared(declaration):
                    if variable.declarator in around(user, ("init_declarator",)):
                        return variable.type.layers[-1]
        if user.type == "comma_expression":  # The parts of a vector literal.
            return self.converted_to(user)
        if user.type == "binary_expression":
            other = next(part for part in user.named_children if part != node)
            is_long = self.scalars.get(other.id, "").endswith("long")
            return Type.named("long") if is_long else unit.type(other)
        if user.type in ("assignment_expression", "cast_expression", "conditional_expression"):
            return unit.type(user)
        return None

    def stores(self, variable: Variable) -> tuple[list[Node], set[str], Node | None]:
        """The values that it is given, the operators that give them, and its type if private."""
        stores = self._assignments.get(variable, [])
        values = [*filter(None, [variable.initial_value]), *(child(s, "right") for s in stores)]
        own = [each for each in around(variable.node, ("declaration",)) if each.id in self.owners]
        spelled = child(own[0], "type") if own and not variable.space else None
        return [*map(unbracketed, values)], {operator(store)[:-1] for store in stores}, spelled

    def _scalar(self, node: Node) -> str:
        """The type of a scalar integer after promotion; empty for anything else."""
        kind = self.unit.type(node)
        if kind.kind != "integer" or kind.width > 1:
            return ""
        parts = [self.scalars.get(part.id, "") for part in node.named_children]
        if node.type == "number_literal":
            text = self.unit.code(node).lower()
            is_long = "l" in text or (text.isdecimal() and int(text) >= 2**31)
            is_unsigned = "u" in text or bool(re.fullmatch("0x[89a-f][0-9a-f]{7}", text))
            return ("u" if is_unsigned else "") + ("long" if is_long else "int")
        if re.fullmatch(r"get_(global|local|group|num)_\w+", callee(node)):
            return "ulong"
        if node.type == "parenthesized_expression" or operator(node) in ("<<", ">>", "~"):
            return parts[0]
        if node.type in ("binary_expression", "unary_expression") and all(parts):
            is_test = operator(node) in (*COMPARISONS, "&&", "||", "!")
            return "int" if is_test else max(parts, key=_RANKED.index)
        return kind.name if kind.name in _RANKED else "int"
