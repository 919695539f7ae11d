"""Rewrites a program so that one work-item prints what it assigns and which branches it takes.

A value is printed as its bytes, with a code for its type that the compiler picks, so nothing
here needs to know any type. Each expression is still evaluated once, and no line moves.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tree_sitter import Node

from clexplore.model.ndrange import Shape
from clexplore.model.program import Program
from clexplore.source.names import LOOPS, NUMBERS, running_parts
from clexplore.source.parsing import Parsed, declarator_chain, declared_name, parse, text_of
from clexplore.source.rewriting.edits import Edits
from clexplore.source.rewriting.ids import with_prelude

BOOL, POINTER, OTHER = range(len(NUMBERS), len(NUMBERS) + 3)
"""The codes after those of NUMBERS, which are their indices."""
RECORD = re.compile(r"\x01(\d+) (\d+) ([0-9a-f]*)\n")
"""A site's number, a type's code, and the bytes."""

_CONSTANT_PLACES = ("sizeof_expression", "array_declarator", "enum_specifier", "struct_specifier")
_NOT_VALUES = re.compile(r"\b(?:(?:__)?constant|static|sampler_t|event_t)\b")
_COOPERATION = re.compile(r"barrier|atom|work_group|sub_group|\b(?:__)?local\b|volatile")


@dataclass(frozen=True)
class Site:
    kind: str
    """`assign`, `index`, `if`, `loop`, `switch`, `call` or `return`."""
    line: int
    pieces: tuple[str, ...]
    """Its text; for an assignment, the parts around each index."""
    indices: tuple[int, ...] = ()
    """The sites that print those indices."""


def watched(program: Program, kernel: str, work_item: Shape) -> tuple[Program, list[Site]]:
    parsed = parse(program.text)
    rewriter = _Rewriter(parsed)
    # A work-item that shares nothing needs none of its neighbours to run.
    is_alone = not _COOPERATION.search(parsed.text)
    for name, function in parsed.functions():
        body = function.child_by_field_name("body")
        if body and function.child_by_field_name("declarator") and not _is_garbled(function):
            leave = "if (!clexplore_on) return;" if is_alone and name == kernel else ""
            rewriter.edits.open(
                body.start_byte + 1, f"bool clexplore_on = clexplore_is_it();{leave}"
            )
            rewriter.visit(body)
    return with_prelude(
        replace(program, text=rewriter.edits.result()), _prelude(work_item)
    ), rewriter.sites


def _is_garbled(function: Node) -> bool:
    """A macro that holds a brace can make a loop look like a function."""
    chain = declarator_chain(function.child_by_field_name("declarator"))
    return not any(node.type == "function_declarator" for node in chain)


def _prelude(work_item: Shape) -> str:
    codes = ", ".join(f"{each.name}: {code}" for code, each in enumerate(NUMBERS))
    is_it = " && ".join(f"get_global_id({d}) == {index}UL" for d, index in enumerate(work_item))
    return rf"""#pragma OPENCL EXTENSION cl_khr_fp64 : enable
bool clexplore_is_it(void) {{ return {is_it}; }}
void clexplore_print(int site, int code, __private const uchar *bytes, int size) {{
    printf("\001%d %d ", site, code);
    for (int i = 0; i < size && code < {OTHER}; i++) printf("%02x", (uint)bytes[i]);
    printf("\n");
}}
#define clexplore_code(v) _Generic(v, {codes}, bool: {BOOL}, \
    default: __builtin_classify_type(v) == 5 ? {POINTER} : {OTHER})
#define clexplore_show(site, v) \
    if (clexplore_on) clexplore_print(site, clexplore_code(v), (__private uchar *)&v, sizeof v)
#define clexplore_mark(site) if (clexplore_on) clexplore_print(site, {OTHER}, 0, 0)"""


class _Rewriter:
    def __init__(self, parsed: Parsed) -> None:
        self._parsed = parsed
        self.edits = Edits(parsed.text)
        self.sites: list[Site] = []

    def visit(self, root: Node) -> None:
        """Outer nodes come first, so their wrappers lie outermost."""
        pending = [root]
        while pending:
            node = pending.pop()
            if node.type in (*_CONSTANT_PLACES, "ERROR"):
                continue
            for inner, before, after in self._wrappers(node):
                if not inner.has_error:
                    self.edits.wrap(inner, before, after)
            if node.type != "declaration" or self._holds_values(node):
                pending += reversed(running_parts(node))

    def _holds_values(self, declaration: Node) -> bool:
        text = self._parsed.text
        # The parser sees qualifiers as spaces, so they lie before the node.
        start = max(text.rfind(mark, 0, declaration.start_byte) for mark in ";{}(\n") + 1
        head = text[start : declaration.end_byte].partition("=")[0]
        return not _NOT_VALUES.search(re.sub(r"\b(?:__)?constant\b(?=.*\*)", "", head))

    def _site(self, kind: str, node: Node, *pieces: str, indices: tuple[int, ...] = ()) -> int:
        tidy = tuple(re.sub(r"\s+", " ", piece) for piece in pieces)
        self.sites.append(Site(kind, node.start_point.row + 1, tidy, indices))
        return len(self.sites) - 1

    def _shown(
        self, node: Node, site: int, kind: str = "__auto_type", then: str = ""
    ) -> tuple[Node, str, str]:
        """The node's value passes through unchanged. `then` is applied to the copy that prints."""
        name = f"clexplore_{site}"
        show = f"clexplore_show({site}, {name})"
        if then:
            show = f"__auto_type {name}_ = {name}; {name}_{then}; clexplore_show({site}, {name}_)"
        return node, f" ({{ {kind} {name} = (", f"); {show}; {name}; }})"

    def _wrappers(self, node: Node) -> Iterator[tuple[Node, str, str]]:
        field, spelling = node.child_by_field_name, self._parsed.spelling
        if node.type in ("assignment_expression", "update_expression"):
            yield from self._assignment(node)
        elif node.type == "init_declarator":
            value, chain = field("value"), declarator_chain(node)
            is_array = any(each.type == "array_declarator" for each in chain)
            if value and value.type != "initializer_list" and not is_array:
                name = declared_name(node)
                yield self._shown(value, self._site("assign", node, name), f"__typeof__({name})")
        elif node.type in ("if_statement", "switch_statement", "conditional_expression", *LOOPS):
            test = field("condition")
            if test and test.type == "parenthesized_expression":
                test = test.named_child(0)
            if test:
                kinds = {"switch_statement": "switch", **dict.fromkeys(LOOPS, "loop")}
                yield self._shown(
                    test, self._site(kinds.get(node.type, "if"), test, spelling(test))
                )
        elif node.type == "return_statement":
            value = node.named_child(0) if node.named_child_count else None
            site = self._site("return", node, spelling(value) if value else "")
            if value and text_of(value) not in ("0", "NULL"):  # Those may be pointers.
                yield self._shown(value, site)
            else:
                yield node, f"{{ clexplore_mark({site}); ", "}"
        elif node.type == "expression_statement" and not node.has_error:
            call = node.named_child(0) if node.named_child_count else None
            if call and call.type == "call_expression":
                site = self._site("call", node, spelling(call))
                # A macro that declares something must keep its scope.
                in_block = node.parent and node.parent.type == "compound_statement"
                opening, closing = ("", "") if in_block else ("{", "}")
                yield node, f"{opening} clexplore_mark({site}); ", closing

    def _assignment(self, node: Node) -> Iterator[tuple[Node, str, str]]:
        target = node.child_by_field_name("left") or node.child_by_field_name("argument")
        if target is None or node.has_error:
            return
        indices: list[Node] = []
        inner = target
        while inner.type in ("subscript_expression", "field_expression"):
            indices += filter(None, [inner.child_by_field_name("index")])
            inner = inner.named_children[0]
        indices.reverse()
        edges = [target.start_byte, *(e for i in indices for e in i.byte_range), target.end_byte]
        pieces = [self._parsed.text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True)]
        numbers = tuple(self._site("index", index) for index in indices)
        site = self._site("assign", node, *pieces, indices=numbers)
        is_postfix = node.type == "update_expression" and node.start_byte == target.start_byte
        then = text_of(node.child_by_field_name("operator")) if is_postfix else ""
        yield self._shown(node, site, then=then)
        yield from map(self._shown, indices, numbers)
