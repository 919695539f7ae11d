"""Has one work-item of a guarded kernel write down what it assigns and which way it goes."""

from dataclasses import dataclass

from tree_sitter import Node

from clexplore.model.ndrange import NDRange
from clexplore.source.instrumenting.copying import expression, value_type
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.flow import Flow, condition
from clexplore.source.instrumenting.guards import Guarded
from clexplore.source.instrumenting.unit import Function, running_parts
from clexplore.source.names import LOOPS, Type, Variable, operator, unbracketed

KEPT = 1024
"""Entries at the start, and as many at the end."""
ENTRY_WORDS = 18
"""A site, the step's number, and room for a `long16`."""

_LONG, _BOOL, _NOTHING = Type.named("long"), Type.named("bool"), Type("other", "void")


@dataclass(frozen=True)
class Entry:
    kind: str
    """`assign`, `branch`, `call` or `return`; or `index`, which is only a part of a step."""
    type: Type
    pieces: tuple[str | int, ...]
    """Its text, with the site of each index in that index's place."""


class Watching(Guarded):
    runtime = (*Guarded.runtime, "watching.cl")

    def __init__(self, unit: Typed, flow: Flow, ndrange: NDRange) -> None:
        super().__init__(unit, flow, ndrange)
        self.entries: dict[int, Entry] = {}
        self._shown: dict[Node, int] = {}
        """Indices and tests that are yet to be rewritten."""
        self.pass_in("__global ulong *diary", "ulong watched", "ulong most_turns")

    def constants(self) -> dict[str, int | str]:
        return {**super().constants(), "KEPT": KEPT, "ENTRY_WORDS": ENTRY_WORDS}

    def is_doubtful(self, function: Function) -> bool:
        """PoCL drops the notes at the head of a plain loop around a barrier."""
        return any(n.type in LOOPS and self.flow.synchronises(n) for n in function.nodes) or (
            super().is_doubtful(function)
        )

    def _entry(self, kind: str, node: Node, of: Type, *pieces: str | int) -> int:
        site = self.site(kind, node)
        self.entries[site] = Entry(kind, of, pieces or (self.sites[site].text,))
        return site

    def _note(self, site: int, kind: str = "char", value: str = "0") -> str:
        """A statement. Only the watched work-item's copy of the value has its address taken."""
        return (
            f"if ($is_watched($context)) {{ {kind} $noted = {value}; "
            f"$write_down($context->diary, {site}, {int(self.entries[site].kind != 'index')}, "
            "(__private const uchar *)&$noted, sizeof($noted)); }"
        )

    def _passed_on(
        self, site: int, kind: str, text: str, noted_as: str = "", then: str = ""
    ) -> str:
        name = f"$shown_{site}"
        return expression(
            f"{kind} {name} = ({text});", self._note(site, noted_as or kind, name + then), name
        )

    def _show_test(self, node: Node) -> None:
        test = None if node.type == "binary_expression" else condition(node)
        if test is None or self.unit.type(test).width > 1:
            return
        # Such are the `while (0)` of macros, and the choices in the size of an array.
        if self.unit.is_constant(test if node.type == "do_statement" else node):
            return
        kind = _LONG if node.type == "switch_statement" else _BOOL
        self._shown[unbracketed(test)] = self._entry("branch", unbracketed(test), kind)

    def statement(self, node: Node) -> str:
        self._show_test(node)
        call = (
            node.named_child(0)
            if node.type == "expression_statement" and node.named_children
            else None
        )
        if call and call.type == "call_expression" and self.is_dropped(call):
            note = self._note(self._entry("call", call, _NOTHING))
            return f"{{ {note} {super().statement(node)} }}"
        if node.type in LOOPS and not self.flow.synchronises(node):
            self.temporary(f"ulong $turns_{node.start_byte};")
            return f"{{ $turns_{node.start_byte} = 0; {super().statement(node)} }}"
        text = super().statement(node)
        for variable in self.unit.declared(node):
            if self.stays_constant(variable):
                site = self._entry("assign", variable.node, variable.type)
                text += self._note(site, value_type(variable.name), variable.name)
        return text

    def each_turn(self, loop: Node) -> str:
        """An endless loop is cut short, so that the steps before it can be had."""
        turns = f"$turns_{loop.start_byte}"
        return f"{super().each_turn(loop)} if (++{turns} > $context->most_turns) break;"

    def initial(self, variable: Variable, value: Node) -> str:
        text = super().initial(variable, value)
        is_value = variable.type.kind not in ("array", "other") and value.type != "initializer_list"
        if not is_value or self.stays_constant(variable):
            return text
        site = self._entry("assign", variable.node, variable.type)
        return self._passed_on(site, f"__typeof__({variable.name})", text)

    def result(self, jump: Node) -> str:
        text, kind = super().result(jump), self.function.result
        if kind.name == "void":
            site = self._entry("return", jump, _NOTHING, "")
            return expression(f"{text}; {self._note(site)} (void)0")
        return self._passed_on(self._entry("return", jump, kind), self.result_type(), text)

    def value(self, node: Node) -> str:
        self._show_test(node)
        if node.type in ("assignment_expression", "update_expression"):
            text = self._assignment(node)
        else:
            text = super().value(node)
        if (site := self._shown.pop(node, None)) is None:
            return text
        kind = self.entries[site].type.name
        return self._passed_on(site, value_type(self.unit.code(node)), text, kind)

    def _assignment(self, node: Node) -> str:
        unit, target = self.unit, running_parts(node)[0]
        path = unit.path(target)
        indices = [index for index in (path.index, *(s.index for s in path.steps)) if index]
        self._shown |= {index: self._entry("index", index, _LONG) for index in indices}
        pieces: list[str | int] = [unit.spelling(path.root if indices else target)]
        if path.index:
            pieces += ["[", self._shown[path.index], "]"]
        for step in path.steps if indices else ():
            is_arrow = path.is_pointer and len(pieces) == 1
            member = f"{'->' if is_arrow else '.'}{step.member}"
            pieces += ["[", self._shown[step.index], "]"] if step.index else [member]
        site = self._entry("assign", node, unit.type(target), *pieces)
        is_postfix = node.type == "update_expression" and node.start_byte == target.start_byte
        kind, then = value_type(unit.code(node)), ""
        if is_postfix:
            then = f" {operator(node)[0]} ({'int' if unit.type(target).target else kind})1"
        return self._passed_on(site, kind, super().value(node), then=then)
