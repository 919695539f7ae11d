"""Writes a function's statements and expressions out again, with hooks for changing them."""

from dataclasses import dataclass

from tree_sitter import Node

from clexplore.source.instrumenting.builtins import HARMLESS
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.flow import Flow, is_collective
from clexplore.source.instrumenting.unit import Function, callee, running_parts
from clexplore.source.names import Type, Variable, child


@dataclass(frozen=True)
class Site:
    """A place in the source about which the device reports."""

    kind: str
    line: int
    column: int
    text: str
    space: str = ""
    arrays: tuple[Variable, ...] = ()
    """For an access, all that it may touch."""


def value_type(code: str) -> str:
    """C for the type of a variable that can hold this expression's value."""
    return f"__typeof__(((void)0, ({code})))"


def zero(kind: Type) -> str:
    """An initialiser, if one is known."""
    return {"other": "", "struct": " = {}", "array": " = {}"}.get(kind.kind, " = 0")


def expression(*statements: str) -> str:
    """Statements that stand as an expression, whose value is that of the last."""
    return f"(({{ {' '.join(statements)}; }}))"


class Copier:
    """Each method gives the new C text of a node. Subclasses add to those that they care about."""

    def __init__(self, unit: Typed, flow: Flow) -> None:
        self.unit, self.flow = unit, flow
        self.sites = [Site("none", 0, 0, "")]
        self.gaps: list[Site] = []
        """What could not be instrumented."""
        self.function = unit.kernel
        self.temporaries: dict[str, None] = {}

    def site(self, kind: str, node: Node, text: str | None = None) -> int:
        spelling = self.unit.spelling(node) if text is None else text
        self.sites.append(Site(kind, *self.unit.position(node), spelling))
        return len(self.sites) - 1

    def gap(self, node: Node, what: str) -> None:
        self.gaps.append(Site("gap", *self.unit.position(node), what))

    def temporary(self, declaration: str) -> None:
        """Declares a variable for the whole of the function that is being rewritten."""
        self.temporaries[declaration] = None

    def body(self, function: Function) -> str:
        """Without its braces, since `__local` variables must stay in the outermost block."""
        return self.copy(function.body).strip()[1:-1]

    def start(self, node: Node) -> int:
        """Where a statement starts: with its qualifiers and hints, but after any directive."""
        start = self.unit.before(node)
        return max(start, self.unit.text.rfind("\n", start, node.start_byte) + 1)

    def copy(self, node: Node, given: dict[Node, str] | None = None) -> str:
        """The node's own text, around that of its parts: as given, or else as rewritten."""
        text, given = self.unit.text, given or {}
        is_led = _is_statement(node) and node.type != "compound_statement"
        pieces, done = [], self.start(node) if is_led else node.start_byte
        for part in running_parts(node):
            start = self.start(part) if _is_statement(part) else part.start_byte
            # A statement takes the space before it along, and may follow `else` or `do`.
            pieces += [text[done:start], " ", given[part] if part in given else self.render(part)]
            done = part.end_byte
        return "".join(pieces) + text[done : node.end_byte]

    def render(self, node: Node) -> str:
        return self.statement(node) if _is_statement(node) else self.value(node)

    def statement(self, node: Node) -> str:
        if node.type == "declaration":
            return self._declaration(node)
        if node.type == "return_statement":
            return self.returning(node, self.result(node))
        return self.copy(node)

    def result(self, jump: Node) -> str:
        """What a `return` gives, if anything."""
        return self.value(jump.named_children[0]) if jump.named_children else ""

    def result_type(self) -> str:
        function, names = self.function, [p.name for p in self.function.parameters]
        kind = f"__typeof__({function.name}({', '.join(names)}))"
        if function.name in names and not function.result.target:  # A parameter hides it.
            kind = self.unit.code(child(function.node, "type"))
        self.temporary(f"typedef {kind} $Result;")
        return "$Result"

    def returning(self, jump: Node, result: str) -> str:
        return f"return {result};"

    def _declaration(self, node: Node) -> str:
        variables, text = self.unit.declared(node), self.unit.text
        done = self.start(node)
        is_fixed = any(v.type.space in ("constant", "global") for v in variables)
        pieces = []
        for variable in () if is_fixed else variables:
            declarator, value = variable.declarator, variable.initial_value
            if value:
                end = self.unit.after(child(declarator, "declarator"))
                pieces += [text[done:end], self._attributes(variable), "= "]
                pieces.append(self.initial(variable, value))
                done = self.unit.after(declarator)
            else:
                end = self.unit.after(declarator)
                pieces += [text[done:end], self._attributes(variable), self.unset(variable)]
                done = end
        pieces.append(text[done : node.end_byte])
        if self.flow.parents[node.id].type != "for_statement":
            pieces += map(self.introduced, variables)
        return "".join(pieces)

    def _attributes(self, variable: Variable) -> str:
        """A cast to a vector pointer that the plain kernel gets away with must not crash here."""
        is_cast = variable.type.kind == "array" and variable in self.flow.addressed
        return " __attribute__((aligned(16))) " if is_cast else ""

    def unset(self, variable: Variable) -> str:
        """An initialiser for a variable that has none."""
        return ""

    def initial(self, variable: Variable, value: Node) -> str:
        return self.value(value)

    def introduced(self, variable: Variable) -> str:
        """Statements that follow a declaration, or start the function that has this parameter."""
        return ""

    def value(self, node: Node) -> str:
        parts = running_parts(node)
        if node.type == "call_expression" and (parts or callee(node) != "vec_step"):
            return self.call(node, parts)
        if node.type == "gnu_asm_expression":
            self.gap(node, "inline assembly")
        return self.copy(node)

    def call(self, node: Node, arguments: list[Node]) -> str:
        name = callee(node)
        if name == "printf":  # The plain launch prints.
            return f"({''.join(f'(void)({self.value(each)}), ' for each in arguments[1:])}0)"
        has_pointer = any(self.unit.type(argument).target for argument in arguments)
        if has_pointer and name not in HARMLESS and not is_collective(name):
            self.gap(node, name)
        return self.copy(node)


def _is_statement(node: Node) -> bool:
    return node.type.endswith("_statement") or node.type == "declaration"
