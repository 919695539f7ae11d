"""Finds out which variable a line and column of source is about."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from tree_sitter import Node

from clexplore.source.names import LOOPS, SPACE, around, unbracketed
from clexplore.source.parsing import declarator_chain, declared_name, parse, text_of, walk

_LVALUES = ("subscript_expression", "pointer_expression", "field_expression")
_DIVISIONS = ("/", "%", "/=", "%=")
_STATEMENTS = ("expression_statement", "declaration", "return_statement")
_CONDITIONALS = ("if_statement", *LOOPS)


@dataclass(frozen=True)
class Variable:
    name: str
    line: int
    space: str
    """Where it lives, or where it points."""
    type_name: str
    extents: tuple[str, ...]
    """An array's sizes, as written."""
    is_pointer: bool
    declarator: Node
    function: Node | None

    @property
    def is_parameter(self) -> bool:
        return bool(self.declarator.parent and self.declarator.parent.type.startswith("parameter"))

    @property
    def initial_value(self) -> Node | None:
        return self.declarator.child_by_field_name("value")


def _ancestors(node: Node | None) -> Iterator[Node]:
    while node is not None:
        yield node
        node = node.parent


def _part(node: Node, field: str) -> Node:
    return node.child_by_field_name(field) or node


class Places:
    """Questions about one text. Where macros hide the answer, there is none."""

    def __init__(self, text: str, kernel: str) -> None:
        self._parsed, self._kernel = parse(text), kernel
        self._starts = [0, *(match.end() for match in re.finditer("\n", text)), len(text) + 1]
        nodes = list(walk(self._parsed.root))
        self._calls = [node for node in nodes if node.type == "call_expression"]
        self._assignments = [node for node in nodes if node.type == "assignment_expression"]
        self.macros = {
            text_of(node.child_by_field_name("name")): text_of(node.child_by_field_name("value"))
            for node in nodes
            if node.type in ("preproc_def", "preproc_function_def")
        }
        self.typedefs = {
            text_of(name): text_of(_part(node, "type"))
            for node in nodes
            if node.type == "type_definition"
            for name in node.children_by_field_name("declarator")
            if name.type == "type_identifier"
        }
        """Those that only give a type another name."""
        self._variables = [
            self._variable(node, declarator)
            for node in nodes
            if node.type in ("declaration", "parameter_declaration")
            for declarator in node.children_by_field_name("declarator")
        ]

    def spelling(self, node: Node) -> str:
        return " ".join(self._parsed.spelling(node).split())

    def access_at(self, line: int, column: int) -> Node | None:
        """What is read or written there. A store's column is that of its operator."""
        token = self._token(line, column)
        if token is None:
            return None
        parent = token.parent
        if parent and not token.is_named and parent.type.startswith(("assignment", "update")):
            return _part(parent, "left" if parent.type.startswith("assignment") else "argument")
        found = token
        for node in _ancestors(parent):
            is_prefix = node.start_byte == found.start_byte or not found.is_named
            if node.type in (*_LVALUES, "call_expression") and is_prefix:
                found = node
            elif found.type != "field_identifier":
                break
        return found

    def division_at(self, line: int, column: int) -> tuple[str, str]:
        """The operator and the divisor; both empty if they cannot be seen."""
        token = self._token(line, column)
        if token is None or token.parent is None or token.type not in _DIVISIONS:
            return "", ""
        return token.type[0], self.spelling(unbracketed(_part(token.parent, "right")))

    def divisions(self) -> Iterator[tuple[Node, Node]]:
        """The operator and divisor of each division or remainder within a function."""
        for _, function in self._parsed.functions():
            for node in walk(function, skip=("array_declarator", "sizeof_expression", "ERROR")):
                operator = node.child_by_field_name("operator")
                if operator and operator.type in _DIVISIONS and not node.has_error:
                    yield operator, _part(node, "right")

    def types_in(self, expression: Node) -> list[str]:
        return [variable.type_name for variable in self._named(expression)]

    def array_at(self, line: int, column: int, space: str) -> Variable | None:
        """The array that is accessed there, by way of any pointers and helper functions."""

        def fitting(variables: list[Variable]) -> list[Variable]:
            spaces = ("global", "constant") if space == "global" else (space,)
            return [v for v in dict.fromkeys(variables) if not space or v.space in spaces]

        access = self.access_at(line, column)
        for named in self._named(access) if access else ():
            if not (named.extents or named.is_pointer) and access and access.type not in _LVALUES:
                continue
            if origins := fitting(self._origins(named, set())):
                return origins[0] if len(origins) == 1 else named
        only = fitting([v for v in self._variables if self._is_storage(v)])
        return only[0] if len(only) == 1 and space != "private" else None

    def conditions_around(self, line: int, column: int) -> list[Node]:
        """The `if` statements and loops that hold this place, innermost first."""
        return around(self._token(line, column), _CONDITIONALS)

    def returns_before(self, line: int, column: int) -> list[int]:
        """The lines of this function's earlier `return` statements."""
        token = self._token(line, column)
        function = self._function_of(token)
        return [
            node.start_point.row + 1
            for node in (walk(function) if function else ())
            if node.type == "return_statement" and token and node.end_byte <= token.start_byte
        ]

    def unset_behind(self, line: int, column: int) -> list[Variable]:
        """The variables that flow into this place and may never have been given a value."""
        token = self._token(line, column)
        whole = (*_STATEMENTS, *_CONDITIONALS, "switch_statement")
        statement = next(iter(around(token, whole)), None)
        if statement is None:
            return []
        pending, seen = [_part(statement, "condition")], {}
        for source in pending:  # It grows as it is read.
            for variable in self._named(source):
                if variable not in seen:
                    seen[variable] = True
                    pending += self._sources(variable)
            pending += [body for body in self._bodies_called(source) if body not in pending]
        found = [variable for variable in seen if self._may_be_unset(variable)]
        # One whose address is passed on is most likely set through it.
        passed = set(re.findall(r"[(,]\s*&\s*(\w+)\s*[,)]", self._parsed.text))
        return [variable for variable in found if variable.name not in passed] or found

    def is_never_assigned(self, variable: Variable) -> bool:
        """It is at most updated, as by `+=`."""
        is_passed = re.search(rf"[(,]\s*&?\s*{variable.name}\s*[,)+]", self._parsed.text)
        is_reachable = is_passed and (
            variable.extents or variable.is_pointer or "&" in is_passed[0]
        )
        return not is_reachable and not any(
            map(partial(self._sets, variable), self._writes(variable))
        )

    def _sets(self, variable: Variable, assignment: Node) -> bool:
        is_plain = text_of(_part(assignment, "operator")) == "="
        return is_plain and variable not in self._named(_part(assignment, "right"))

    def _token(self, line: int, column: int) -> Node | None:
        if not 0 < line < len(self._starts) or column < 1:
            return None
        start = self._starts[line - 1]
        # Compilers count columns in bytes.
        before = self._parsed.text[start : self._starts[line]].encode()[: column - 1]
        offset = start + len(before.decode(errors="ignore"))
        return self._parsed.root.descendant_for_byte_range(offset, offset + 1)

    def _variable(self, declaration: Node, declarator: Node) -> Variable:
        chain = declarator_chain(declarator)
        text, kind = self._parsed.text, _part(declaration, "type")
        # The parser sees qualifiers as spaces, so they lie before the node.
        start = max(text.rfind(mark, 0, declaration.start_byte) for mark in ";{}(,\n") + 1
        space = SPACE.search(text, start, _part(declaration, "declarator").start_byte)
        extents = [text_of(n.child_by_field_name("size")) for n in chain if "array" in n.type]
        is_parameter = declaration.type == "parameter_declaration"
        return Variable(
            declared_name(declarator),
            chain[-1].start_point.row + 1,
            space[1] if space else "private",
            text_of(kind),
            () if is_parameter else tuple(reversed(extents)),
            any("pointer" in node.type for node in chain) or bool(is_parameter and extents),
            declarator,
            self._function_of(declaration),
        )

    @staticmethod
    def _function_of(node: Node | None) -> Node | None:
        return next(iter(around(node, ("function_definition",))), None)

    @staticmethod
    def _function_name(function: Node | None) -> str:
        return declared_name(function.child_by_field_name("declarator")) if function else ""

    def _lookup(self, name: str, use: Node) -> Variable | None:
        scopes = set(_ancestors(use))
        for variable in reversed(self._variables):
            if variable.name == name and variable.declarator.start_byte <= use.start_byte:
                declaration = variable.declarator.parent
                scope = declaration and declaration.parent
                if (variable.function if variable.is_parameter else scope) in scopes:
                    return variable
        return None

    def _named(self, expression: Node) -> list[Variable]:
        """The variables that an expression mentions, also within the macros that it uses."""
        found = []
        for node in walk(expression):
            if node.type == "identifier":
                names = [text_of(node), *re.findall(r"\w+", self.macros.get(text_of(node), ""))]
                found += [variable for name in names if (variable := self._lookup(name, node))]
        return found

    def _writes(self, variable: Variable) -> list[Node]:
        return [
            node
            for node in self._assignments
            if variable.name in text_of(_part(node, "left"))
            and self._named(_part(node, "left"))[:1] == [variable]
        ]

    def _sources(self, variable: Variable, whole_only: bool = False) -> list[Node]:
        """The expressions that give it a value: its initialiser, assignments and arguments."""
        sources = [
            _part(node, "right")
            for node in self._writes(variable)
            if not whole_only or _part(node, "left").type == "identifier"
        ]
        declaration = variable.declarator.parent
        if variable.is_parameter and declaration and declaration.parent:
            place = declaration.parent.named_children.index(declaration)
            for call in self._calls:
                if text_of(_part(call, "function")) == self._function_name(variable.function):
                    sources += _part(call, "arguments").named_children[place : place + 1]
        return [*filter(None, [variable.initial_value]), *sources]

    def _bodies_called(self, expression: Node) -> list[Node]:
        calls = (node for node in walk(expression) if node.type == "call_expression")
        functions = (self._parsed.function(text_of(_part(call, "function"))) for call in calls)
        return [_part(function, "body") for function in functions if function]

    def is_argument(self, variable: Variable) -> bool:
        """Whether it is a parameter of the kernel that is launched."""
        return variable.is_parameter and self._function_name(variable.function) == self._kernel

    def _is_storage(self, variable: Variable) -> bool:
        if variable.is_parameter:
            return variable.is_pointer and self.is_argument(variable)
        return not variable.is_pointer and bool(variable.extents or variable.space != "private")

    def _origins(self, variable: Variable, seen: set[Variable]) -> list[Variable]:
        if not variable.is_pointer or self._is_storage(variable):
            return [variable]
        seen.add(variable)
        found = []
        for source in self._sources(variable, whole_only=True):
            for named in self._named(source):
                if named not in seen and (named.is_pointer or self._is_storage(named)):
                    found += self._origins(named, seen)
        return found

    def _may_be_unset(self, variable: Variable) -> bool:
        if variable.is_parameter:
            return variable.space == "local" and self._is_storage(variable)
        if variable.initial_value or variable.function is None:
            return False
        block = variable.declarator.parent and variable.declarator.parent.parent
        first = next(iter(self._writes(variable)), None)
        is_set_at_once = (
            first is not None
            and self._sets(variable, first)
            and _part(first, "left").type == "identifier"
            and (first.parent and first.parent.parent) == block
        )
        is_counter = first is not None and first.parent and first.parent.type == "for_statement"
        return not is_set_at_once and not is_counter
