"""Asks the compiler what a type is, by a probe kernel.

The parser supplies only names: of fields and enumerators, and how many `[]` follow each.
Every size, offset and number type is the compiler's own answer.
"""

from collections.abc import Callable, Iterator, Sequence

from tree_sitter import Node

from clexplore.model.device import Device
from clexplore.model.types import (
    SCALARS,
    VECTOR_WIDTHS,
    CType,
    Field,
    FixedArray,
    Number,
    Opaque,
    Struct,
)
from clexplore.source.parsing import declarator_chain, parse, text_of, walk

PROBE_KERNEL = "__clexplore_probe"

_RECORDS = ("struct_specifier", "union_specifier")
_NUMBERS = [Number(scalar, width) for scalar in SCALARS for width in (1, *VECTOR_WIDTHS)]

_Reader = Callable[[Sequence[int]], CType]


class LayoutProbe:
    """Write `source` after the program, run it, and give its answers to `types`."""

    def __init__(self, live_text: str, spellings: Sequence[str], device: Device) -> None:
        extensions = device.extensions
        self.answer_type = Number("long" if device.has_int64 else "int")
        self._questions: list[str] = []
        self._typedefs: dict[str, tuple[Node, Node]] = {}
        self._tagged: dict[str, Node] = {}
        self._index(parse(live_text).root)
        absent = {"half": "cl_khr_fp16", "double": "cl_khr_fp64"}
        self._numbers = [
            number
            for number in _NUMBERS
            if number == Number("half") or absent.get(number.scalar, "") in ("", *extensions)
            if device.has_int64 or number.scalar not in ("long", "ulong")
        ]
        self._pragmas = [name for name in absent.values() if name in extensions]
        self._readers = {spelling: self._spelled(spelling) for spelling in spellings}

    @property
    def answer_count(self) -> int:
        return len(self._questions)

    @property
    def source(self) -> str:
        tests = [
            f"{code} * __builtin_types_compatible_p(__typeof__(__x), {number.name})"
            for code, number in enumerate(self._numbers, 1)
        ]
        # The uchar test covers bool fields, which every known compiler stores in one byte.
        as_bool = self._numbers.index(Number("uchar")) + 1
        tests.append(f"{as_bool} * __builtin_types_compatible_p(__typeof__(__x), bool)")
        return "\n".join(
            [
                *(f"#pragma OPENCL EXTENSION {name} : enable" for name in self._pragmas),
                f"#define __CLEXPLORE_NUMBER(__x) ({' + '.join(tests)})",
                f"__kernel void {PROBE_KERNEL}(",
                f"    __global {self.answer_type.name} *__clexplore_answers) {{",
                *(f"  __clexplore_answers[{i}] = {q};" for i, q in enumerate(self._questions)),
                "}",
            ]
        )

    def types(self, answers: Sequence[int]) -> dict[str, CType]:
        return {spelling: read(answers) for spelling, read in self._readers.items()}

    def _index(self, root: Node) -> None:
        for node in walk(root, skip=("function_definition",)):
            specifier = node.child_by_field_name("type")
            if node.type == "type_definition" and specifier:
                for declarator in node.children_by_field_name("declarator"):
                    name = text_of(declarator_chain(declarator)[-1])
                    self._typedefs[name] = (specifier, declarator)
            elif node.type in (*_RECORDS, "enum_specifier") and node.child_by_field_name("body"):
                self._tagged[_tag(node)] = node

    def _ask(self, question: str) -> int:
        self._questions.append(question)
        return len(self._questions) - 1

    def _spelled(self, spelling: str) -> _Reader:
        base, bracket, sizes = spelling.partition("[")
        element = self._named(base, f"(*(__global {base} *)0)")
        lengths = [self._ask(size) for size in sizes[:-1].split("][")] if bracket else []
        return _arrays_of(element, lengths)

    def _named(self, name: str, value: str, depth: int = 0) -> _Reader:
        """`value` is a C expression of the type; it is never evaluated."""
        if name in self._tagged:
            return self._defined(self._tagged[name], name, value, depth)
        if name in self._typedefs and depth < 64:
            return self._declared(*self._typedefs[name], name, value, depth + 1)
        return self._leaf(name, value)

    def _declared(
        self, specifier: Node, declarator: Node, name: str, value: str, depth: int
    ) -> _Reader:
        kinds = [node.type for node in declarator_chain(declarator)]
        if "pointer_declarator" in kinds:
            return self._leaf("pointer", value)
        lengths = []
        for _ in range(kinds.count("array_declarator")):
            lengths.append(self._ask(f"sizeof({value}) / sizeof({value}[0])"))
            value += "[0]"
        if specifier.child_by_field_name("body"):
            element = self._defined(specifier, name, value, depth)
        else:
            element = self._named(" ".join(text_of(specifier).split()), value, depth)
        return _arrays_of(element, lengths)

    def _defined(self, definition: Node, name: str, value: str, depth: int) -> _Reader:
        if definition.type == "enum_specifier":
            members = [node for node in walk(definition) if node.type == "enumerator"]
            return self._leaf(name, value, [text_of(node.named_child(0)) for node in members])
        if definition.has_error:
            return self._leaf(name, value)
        size = self._ask(f"sizeof({value})")
        fields = []
        for specifier, declarator in _members(definition):
            member = text_of(declarator_chain(declarator)[-1])
            offset = self._ask(f"__builtin_offsetof(__typeof__({value}), {member})")
            reader = self._declared(specifier, declarator, member, f"{value}.{member}", depth + 1)
            fields.append((member, reader, offset))
        return lambda answers: Struct(
            name,
            answers[size],
            tuple(Field(member, read(answers), answers[at]) for member, read, at in fields),
        )

    def _leaf(self, name: str, value: str, enumerators: Sequence[str] = ()) -> _Reader:
        code, size = self._ask(f"__CLEXPLORE_NUMBER({value})"), self._ask(f"sizeof({value})")
        values = [(enumerator, self._ask(enumerator)) for enumerator in enumerators]

        def read(answers: Sequence[int]) -> CType:
            if not answers[code]:
                return Opaque(name, answers[size])
            number = self._numbers[answers[code] - 1]
            named = tuple((enumerator, answers[at]) for enumerator, at in values)
            return Number(number.scalar, number.width, named)

        return read


def _arrays_of(element: _Reader, lengths: Sequence[int]) -> _Reader:
    def read(answers: Sequence[int]) -> CType:
        found = element(answers)
        for length in reversed(lengths):
            found = FixedArray(found, answers[length])
        return found

    return read


def _tag(specifier: Node) -> str:
    name = text_of(specifier.child_by_field_name("name"))
    return f"{specifier.type.removesuffix('_specifier')} {name}"


def _members(record: Node) -> Iterator[tuple[Node, Node]]:
    """The type and declarator of each field, those of anonymous members included."""
    body = record.child_by_field_name("body")
    for declaration in body.named_children if body else []:
        specifier = declaration.child_by_field_name("type")
        if declaration.type != "field_declaration" or specifier is None:
            continue
        declarators = declaration.children_by_field_name("declarator")
        if not declarators and specifier.type in _RECORDS:
            yield from _members(specifier)
        for declarator in declarators:
            yield specifier, declarator
