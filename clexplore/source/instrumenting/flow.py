"""What can be told of a program before it runs: where pointers point, and who goes which way."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from clexplore.source.instrumenting.expressions import Typed, is_image
from clexplore.source.instrumenting.unit import callee, running, running_parts
from clexplore.source.names import LOOPS, Variable, child, operator, unbracketed

JUMPS = ("return_statement", "break_statement", "continue_statement", "goto_statement")
BARRIERS = ("barrier", "work_group_barrier")
COPIES = ("async_work_group_copy", "async_work_group_strided_copy")

_DIFFERING_CALL = re.compile(
    r"get_(local|global)_(linear_)?id|atom\w+|.*(_group_|read|load|clock).*"
)
_ID_CALL = re.compile(r"get_(local|global|group)_id")
_PASSING_ON = ("parenthesized_expression", "comma_expression")
_BRANCHES = ("if_statement", "switch_statement", "conditional_expression")


def is_collective(name: str) -> bool:
    """Whether all of a group must call this built-in function together."""
    return name in (*BARRIERS, *COPIES, "wait_group_events") or name.startswith("work_group_")


def condition(node: Node) -> Node | None:
    """What decides whether the other parts of a branch, a loop, `&&` or `||` run."""
    if node.type == "binary_expression" and operator(node) in ("&&", "||"):
        return child(node, "left")
    return node.child_by_field_name("condition") if node.type in _BRANCHES + LOOPS else None


class Flow:
    def __init__(self, unit: Typed) -> None:
        self._unit = unit
        self.parents: dict[int, Node] = {}
        self.addressed: set[Variable] = set()
        """Those that may be reached through a pointer."""
        self._scopes: dict[Variable, Node] = {}
        self._changes: dict[Variable, list[tuple[Node, Node | None]]] = {}
        """Where each variable is changed, and what is assigned to it, if that replaces it."""
        self._jumpy: set[int] = set()
        self._breaks: dict[int, list[Node]] = {}
        for function in unit.functions:
            self.parents |= {p.id: node for node in function.nodes for p in running_parts(node)}
            self._scopes |= dict.fromkeys(function.parameters, function.body)
            if any(node.type == "goto_statement" for node in function.nodes):
                self._jumpy.add(function.body.id)
            for node in function.nodes:
                self._note(node)
        self._synchronising = self._find_synchronising()
        self._differing = set(self.addressed)
        """The variables that cannot be shown to be the same throughout a group."""
        self._splits: dict[int, bool] = {}
        while new := [v for v in self._changes if v not in self._differing and self._is_spoilt(v)]:
            self._differing.update(new)
            self._splits.clear()

    def _note(self, node: Node) -> None:
        unit, parts = self._unit, running_parts(node)
        changes: list[tuple[Variable | None, Node, Node | None]] = []
        if node.type == "declaration":
            self._scopes |= dict.fromkeys(unit.declared(node), self.parents[node.id])
            changes = [(v, v.declarator, v.initial_value) for v in unit.declared(node)]
        elif node.type in ("assignment_expression", "update_expression"):
            path = unit.path(parts[0])
            if not path.is_pointer:
                value = parts[1] if operator(node) == "=" else None
                changes = [(unit.variable(path.root), node, value)]
        elif node.type == "call_expression":
            for function in unit.called(node):
                changes += zip(function.parameters, parts, parts, strict=True)
        elif node.type in JUMPS and (target := self.target(node)):
            self._breaks.setdefault(target.id, []).append(node)
        for variable, place, value in changes:
            if variable:
                self._changes.setdefault(variable, []).append((place, value))
        parent = self.parents.get(node.id, node)
        is_address = node.type == "pointer_expression" and operator(node) == "&"
        decays = unit.type(node).kind == "array" and parent.type != "subscript_expression"
        if is_address or decays:
            root, is_pointer = unit.carrier(node)
            if not is_pointer and (variable := unit.variable(root)):
                self.addressed.add(variable)

    def ancestors(self, node: Node, outermost: Node | None = None) -> Iterator[tuple[Node, Node]]:
        """Each node that holds this one, with its own part that does."""
        while node != outermost and (parent := self.parents.get(node.id)):
            yield parent, node
            node = parent

    def is_followed(self, variable: Variable) -> bool:
        """Whether it is an image, or an address that only assignments to its name can change."""
        kind = variable.type
        is_private = kind.space in ("", "private") and variable in self._scopes
        is_number = self._unit.holds_address(variable) and not variable.is_parameter
        holds = kind.kind == "pointer" or is_number
        return is_image(kind) or (holds and is_private and variable not in self.addressed)

    def is_kept(self, node: Node) -> bool:
        """Whether it names a pointer that is not followed: an element, a member or an alias's."""
        unit = self._unit
        if unit.type(node).kind != "pointer" or not unit.is_object(node):
            return False
        return not ((variable := unit.variable(node)) and self.is_followed(variable))

    def is_used(self, node: Node) -> bool:
        """Whether anything is done with an expression's value."""
        for parent, part in self.ancestors(node):
            is_void = parent.type == "cast_expression" and self._unit.type(parent).name == "void"
            is_first = parent.type == "comma_expression" and part == parent.named_children[0]
            if is_void or is_first or part == condition(parent):
                return part == condition(parent)
            if parent.type == "compound_statement":  # As an expression, it has a value.
                if part != parent.named_children[-1] or parent.id not in self.parents:
                    return False
            elif parent.type.endswith("_statement") or parent.type == "else_clause":
                if parent.type != "expression_statement":
                    return parent.type == "return_statement"
            elif parent.type not in _PASSING_ON and not condition(parent):
                return True
        return False

    def is_small(self, index: Node) -> bool:
        """Whether it is a sum of ids and 32-bit numbers, which no element's size makes overflow."""
        unit, index = self._unit, unbracketed(index)
        parts, number = running_parts(index), unit.type(index).number
        if index.type == "binary_expression":
            is_scaled = operator(index) == "*" and any(
                re.fullmatch(r"\d{1,4}", unit.code(part)) for part in parts
            )
            return (operator(index) in ("+", "-") or is_scaled) and all(map(self.is_small, parts))
        if unit.is_object(index) and number and number.dtype.itemsize <= 4:
            return True
        if (variable := unit.variable(index)) and not variable.is_parameter:
            values = [value for _, value in self._changes.get(variable, [(index, None)])]
            is_id = all(value and _ID_CALL.fullmatch(callee(value)) for value in values)
            return is_id and variable not in self.addressed
        is_literal = re.fullmatch(r"\d{1,9}[uU]?", unit.code(index))
        return bool(is_literal or _ID_CALL.fullmatch(callee(index)))

    def arrays(self, pointer: Node, seen: set[Variable] | None = None) -> set[Variable | None]:
        """The arrays and arguments that it may point into. None stands for any at all."""
        unit, seen = self._unit, set() if seen is None else seen
        node, is_pointer = unit.carrier(pointer)
        variable = unit.variable(node)
        if unit.is_null(node) or variable in seen:
            return set()
        if not is_pointer:
            return {variable} if variable else set()
        found: set[Variable | None] = set()
        if node.type == "conditional_expression":
            sources = node.named_children[1:]
        elif variable and self.is_followed(variable):
            seen.add(variable)
            sources = [value for _, value in self._changes.get(variable, []) if value]
            found |= {variable} & set(unit.kernel.parameters)
        else:
            return {None}
        return found.union(*(self.arrays(source, seen) for source in sources))

    def _find_synchronising(self) -> set[int]:
        found: set[int] = set()
        calls = [n for f in self._unit.functions for n in f.nodes if n.type == "call_expression"]
        while new := [c for c in calls if c.id not in found and self._waits(c, found)]:
            for call in new:
                found |= {call.id, *(parent.id for parent, _ in self.ancestors(call))}
        return found

    def _waits(self, call: Node, known: set[int]) -> bool:
        if functions := self._unit.called(call):
            return any(function.body.id in known for function in functions)
        return is_collective(callee(call))

    def synchronises(self, node: Node) -> bool:
        """Whether it holds a barrier or its kin, in helpers too."""
        return node.id in self._synchronising

    def target(self, jump: Node) -> Node | None:
        """The loop or `switch` that a `break` or a `continue` is about."""
        kinds = {"break_statement": (*LOOPS, "switch_statement"), "continue_statement": LOOPS}
        return next(
            (p for p, _ in self.ancestors(jump) if p.type in kinds.get(jump.type, ())), None
        )

    def escapes(self, statements: list[Node]) -> list[Node]:
        """The jumps that leave these statements."""
        nodes = [node for statement in statements for node in running(statement)]
        inside = {node.id for node in nodes}
        labels = {self.label(node) for node in nodes if node.type == "labeled_statement"}
        return [
            node
            for node in nodes
            if node.type in JUMPS
            and (self.target(node) or node).id not in inside - {node.id}
            and (node.type != "goto_statement" or self.label(node) not in labels)
        ]

    def label(self, node: Node) -> str:
        return self._unit.code(child(node, "label"))

    def _is_spoilt(self, variable: Variable) -> bool:
        for place, _ in self._changes[variable]:
            is_assigned = place.type in ("assignment_expression", "update_expression")
            if is_assigned and self._is_conditional(place, self._scopes.get(variable)):
                return True
            if (place != variable.declarator or variable.initial_value) and self.differs(place):
                return True
        return False

    def differs(self, expression: Node) -> bool:
        """Whether its value may differ between the work-items of a group."""
        unit = self._unit
        return any(
            unit.variable(node) in self._differing
            or unit.is_access(node)
            or callee(node) in unit.definitions
            or _DIFFERING_CALL.fullmatch(callee(node))
            or node.type == "gnu_asm_expression"
            for node in running(expression)
        )

    def splits(self, node: Node) -> bool:
        """Whether work-items may take different ways through a branch or a loop."""
        if node.id not in self._splits:
            test, jumps = condition(node), self._breaks.get(node.id, [])
            self._splits[node.id] = bool(test and self.differs(test)) or any(
                self._is_under_a_test(jump, node) for jump in jumps
            )
        return self._splits[node.id]

    def _is_under_a_test(self, jump: Node, target: Node) -> bool:
        return any(p != target and self.splits(p) for p, _ in self.ancestors(jump, target))

    def may_be_skipped(self, node: Node) -> bool:
        """Whether, of a group that enters its function together, some may not come to it."""
        body = [node, *(parent for parent, _ in self.ancestors(node))][-1]
        returns = (each for each in running(body) if each.type == "return_statement")
        return any(self._is_conditional(each, None) for each in (node, *returns))

    def _is_conditional(self, node: Node, outermost: Node | None) -> bool:
        """Whether, of a group that enters `outermost` together, only some may run this node."""
        if any(parent.id in self._jumpy for parent, _ in self.ancestors(node)):
            return True
        return any(
            self.splits(parent)
            for parent, part in self.ancestors(node, outermost)
            if part != parent.child_by_field_name("initializer")
        )
