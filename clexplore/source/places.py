"""Finds out which variable a line and column of source is about."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from clexplore.source.names import LOOPS, Names, Variable, around, operator, unbracketed
from clexplore.source.parsing import declared_name, parse, text_of, walk

_LVALUES = ("subscript_expression", "pointer_expression", "field_expression")
_DIVISIONS = ("/", "%", "/=", "%=")
_STATEMENTS = ("expression_statement", "declaration", "return_statement")
_CONDITIONALS = ("if_statement", *LOOPS)


def _part(node: Node, field: str) -> Node:
    return node.child_by_field_name(field) or node


def _function_name(variable: Variable) -> str:
    functions = around(variable.node, ("function_definition",))
    return declared_name(_part(functions[0], "declarator")) if functions else ""


class Places(Names):
    """Questions about one text. Where macros hide the answer, there is none."""

    def __init__(self, text: str, kernel: str) -> None:
        super().__init__(parse(text))
        self._kernel, self._nodes = kernel, list(walk(self.parsed.root))
        self._starts = [0, *(match.end() for match in re.finditer("\n", text)), len(text) + 1]
        self.macros = {
            text_of(node.child_by_field_name("name")): text_of(node.child_by_field_name("value"))
            for node in self._all("preproc_def", "preproc_function_def")
        }

    def _all(self, *kinds: str) -> list[Node]:
        return [node for node in self._nodes if node.type in kinds]

    def spelling(self, node: Node) -> str:
        return " ".join(self.parsed.spelling(node).split())

    def access_at(self, line: int, column: int) -> Node | None:
        """What is read or written there. A store's column is that of its operator."""
        token = self._token(line, column)
        if token is None:
            return None
        parent = token.parent
        if parent and not token.is_named and parent.type.startswith(("assignment", "update")):
            return _part(parent, "left" if parent.type.startswith("assignment") else "argument")
        found = token
        for node in around(parent, (*_LVALUES, "call_expression")):
            is_prefix = node.start_byte == found.start_byte or not found.is_named
            if node == found.parent and (is_prefix or found.type == "field_identifier"):
                found = node
        return found

    def division_at(self, line: int, column: int) -> str:
        """The operator and the divisor, such as `% n`; empty if they cannot be seen."""
        token = self._token(line, column)
        if token is None or token.parent is None or token.type not in _DIVISIONS:
            return ""
        return f"{token.type[0]} {self.spelling(unbracketed(_part(token.parent, 'right')))}"

    def divisions(self) -> Iterator[tuple[Node, Node]]:
        """The operator and divisor of each division or remainder within a function."""
        for _, function in self.parsed.functions():
            for node in walk(function, skip=("array_declarator", "sizeof_expression", "ERROR")):
                if operator(node) in _DIVISIONS and not node.has_error:
                    yield _part(node, "operator"), _part(node, "right")

    def array_at(self, line: int, column: int, space: str) -> Variable | None:
        """The array that is accessed there, by way of any pointers and helper functions."""

        def fitting(variables: list[Variable]) -> list[Variable]:
            spaces = {"global": "global constant", "": "global constant local private"}.get(
                space, space
            )
            return [v for v in dict.fromkeys(variables) if (v.space or "private") in spaces]

        access = self.access_at(line, column)
        for named in self.named(access) if access else ():
            if not (named.extents or named.is_pointer) and access and access.type not in _LVALUES:
                continue
            if origins := fitting(self._origins(named, set())):
                return origins[0] if len(origins) == 1 else named
        declarations = self._all("declaration", "parameter_declaration")
        only = fitting([v for d in declarations for v in self.declared(d) if self._is_storage(v)])
        return only[0] if len(only) == 1 and space != "private" else None

    def conditions_around(self, line: int, column: int) -> list[Node]:
        """The `if` statements and loops that hold this place, innermost first."""
        return around(self._token(line, column), _CONDITIONALS)

    def cause_of_divergence(self, line: int, column: int) -> tuple[str, int] | None:
        """The likeliest for a barrier there: a test around it, an earlier return, or a loop."""
        token = self._token(line, column)
        returns = [
            node
            for function in around(token, ("function_definition",))
            for node in walk(function)
            if node.type == "return_statement" and token and node.end_byte <= token.start_byte
        ]
        suspects = {
            "test": around(token, ("if_statement",)),
            "return": returns,
            "loop": around(token, LOOPS),
        }
        found = ((kind, nodes[0].start_point.row + 1) for kind, nodes in suspects.items() if nodes)
        return next(found, None)

    def unset_behind(self, line: int, column: int) -> list[Variable]:
        """The variables that flow into this place and may never have been given a value."""
        token = self._token(line, column)
        whole = (*_STATEMENTS, *_CONDITIONALS, "switch_statement")
        pending, seen = [_part(each, "condition") for each in around(token, whole)[:1]], {}
        for source in pending:  # It grows as it is read.
            for variable in self.named(source):
                if variable not in seen:
                    seen[variable] = True
                    pending += self._sources(variable)
            pending += [body for body in self._bodies_called(source) if body not in pending]
        found = [variable for variable in seen if self._may_be_unset(variable)]
        # One whose address is passed on is most likely set through it.
        passed = set(re.findall(r"[(,]\s*&\s*(\w+)\s*[,)]", self.parsed.text))
        return [variable for variable in found if variable.name not in passed] or found

    def is_never_assigned(self, variable: Variable) -> bool:
        """It is at most updated, as by `+=`."""
        is_passed = re.search(rf"[(,]\s*&?\s*{variable.name}\s*[,)+]", self.parsed.text)
        is_reachable = is_passed and (
            variable.extents or variable.is_pointer or "&" in is_passed[0]
        )
        return not is_reachable and not any(self._sets(variable, w) for w in self._writes(variable))

    def _sets(self, variable: Variable, assignment: Node) -> bool:
        return operator(assignment) == "=" and variable not in self.named(
            _part(assignment, "right")
        )

    def _token(self, line: int, column: int) -> Node | None:
        if not 0 < line < len(self._starts) or column < 1:
            return None
        start = self._starts[line - 1]
        # Compilers count columns in bytes.
        before = self.parsed.text[start : self._starts[line]].encode()[: column - 1]
        offset = start + len(before.decode(errors="ignore"))
        return self.parsed.root.descendant_for_byte_range(offset, offset + 1)

    def named(self, expression: Node) -> list[Variable]:
        """The variables that an expression mentions, also within the macros that it uses."""
        found = []
        for node in walk(expression):
            if node.type == "identifier":
                names = [text_of(node), *re.findall(r"\w+", self.macros.get(text_of(node), ""))]
                found += [variable for name in names if (variable := self.variable(node, name))]
        return found

    def _writes(self, variable: Variable) -> list[Node]:
        return [
            node
            for node in self._all("assignment_expression")
            if variable.name in text_of(_part(node, "left"))
            and self.named(_part(node, "left"))[:1] == [variable]
        ]

    def _sources(self, variable: Variable, whole_only: bool = False) -> list[Node]:
        """The expressions that give it a value: its initialiser, assignments and arguments."""
        sources = [
            _part(node, "right")
            for node in self._writes(variable)
            if not whole_only or _part(node, "left").type == "identifier"
        ]
        for declaration in around(variable.node, ("parameter_declaration",))[:1]:
            place = (declaration.parent or declaration).named_children.index(declaration)
            for call in self._all("call_expression"):
                if text_of(_part(call, "function")) == _function_name(variable):
                    sources += _part(call, "arguments").named_children[place : place + 1]
        return [*filter(None, [variable.initial_value]), *sources]

    def _bodies_called(self, expression: Node) -> list[Node]:
        calls = (node for node in walk(expression) if node.type == "call_expression")
        functions = (self.parsed.function(text_of(_part(call, "function"))) for call in calls)
        return [_part(function, "body") for function in functions if function]

    def is_argument(self, variable: Variable) -> bool:
        """Whether it is a parameter of the kernel that is launched."""
        return variable.is_parameter and _function_name(variable) == self._kernel

    def _is_storage(self, variable: Variable) -> bool:
        if variable.is_parameter:
            return variable.is_pointer and self.is_argument(variable)
        return not variable.is_pointer and bool(variable.extents or variable.space)

    def _origins(self, variable: Variable, seen: set[Variable]) -> list[Variable]:
        if not variable.is_pointer or self._is_storage(variable):
            return [variable]
        seen.add(variable)
        found = []
        for source in self._sources(variable, whole_only=True):
            for named in self.named(source):
                if named not in seen and (named.is_pointer or self._is_storage(named)):
                    found += self._origins(named, seen)
        return found

    def _may_be_unset(self, variable: Variable) -> bool:
        if variable.is_parameter:
            return variable.space == "local" and self._is_storage(variable)
        if variable.initial_value or not _function_name(variable):
            return False
        for first in self._writes(variable)[:1]:
            holder, block = first.parent or first, around(variable.node, ("declaration",))[0].parent
            is_whole = self._sets(variable, first) and _part(first, "left").type == "identifier"
            return not (holder.type == "for_statement" or (is_whole and holder.parent == block))
        return True
