"""What the names in a program stand for, as far as its declarations tell."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from tree_sitter import Node

from clexplore.model.types import SCALARS, VECTOR_WIDTHS, Number, built_in_type
from clexplore.source.cleaning import without_comments
from clexplore.source.parsing import Parsed, text_of

LOOPS = ("for_statement", "while_statement", "do_statement")
NUMBERS = tuple(Number(s, w) for s in SCALARS if s != "half" for w in (1, *VECTOR_WIDTHS))

_SPACE = re.compile(r"\b(?:__)?(local|constant|global|private)\b")
_INTEGERS = {
    **dict.fromkeys(["size_t", "uintptr_t"], "ulong"),
    **dict.fromkeys(["ptrdiff_t", "intptr_t", "long long"], "long"),
    **dict.fromkeys(["atomic_flag", "cl_mem_fence_flags", "memory_order", "memory_scope"], "int"),
}
_SCOPES = {"translation_unit", "function_definition", "compound_statement", "for_statement"}
_DECLARATIONS = {"declaration", "parameter_declaration", "function_definition"}
_NAMES = {"identifier", "type_identifier", "field_identifier", "primitive_type"}


@dataclass(frozen=True, eq=False)
class Type:
    kind: Literal["integer", "real", "pointer", "array", "struct", "other"]
    name: str = ""
    """Such as `float4`, with typedefs resolved."""
    space: str = ""
    """The address space that is named for an object of this type, if any."""
    target: "Type | None" = None
    """What a pointer points to, or an array's element."""
    extent: str = ""
    """An array's size, as written."""
    fields: dict[str, "Type"] = field(default_factory=dict, repr=False)
    is_const: bool = False

    @classmethod
    def named(cls, spelling: str) -> "Type":
        known = built_in_type(_INTEGERS.get(spelling.removeprefix("atomic_"), spelling))
        if isinstance(known, Number):
            return cls("integer" if known.dtype.base.kind in "iu" else "real", known.name)
        if spelling in _INTEGERS:
            return cls("integer", _INTEGERS[spelling])
        return cls("integer" if spelling == "bool" else "other", spelling)

    @property
    def number(self) -> Number | None:
        known = built_in_type(self.name) if self.kind in ("integer", "real") else None
        return known if isinstance(known, Number) else None

    @property
    def width(self) -> int:
        return self.number.width if self.number else 1

    @property
    def layers(self) -> list["Type"]:
        """From itself, through its stars and array bounds, down to a type that has none."""
        return [self, *(self.target.layers if self.target else ())]

    def placed(self, space: str) -> "Type":
        """An array's elements lie where it does."""
        if self.kind == "array" and self.target and space:
            return replace(self, space=space, target=self.target.placed(space))
        return replace(self, space=space) if space else self


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    node: Node
    """Its name, where it is declared."""
    type: Type
    declarator: Node
    is_parameter: bool

    @property
    def line(self) -> int:
        return self.node.start_point.row + 1

    @property
    def initial_value(self) -> Node | None:
        return self.declarator.child_by_field_name("value")

    @property
    def type_name(self) -> str:
        return self.type.layers[-1].name

    @property
    def depth(self) -> int:
        """Its stars and array bounds together."""
        return len(self.type.layers) - 1

    @property
    def is_pointer(self) -> bool:
        return any(layer.kind == "pointer" for layer in self.type.layers)

    @property
    def space(self) -> str:
        """Where it lives or where it points, unless that is private memory."""
        return self.type.layers[-1].space.replace("private", "")

    @property
    def extents(self) -> tuple[str, ...]:
        return tuple(layer.extent for layer in self.type.layers if layer.kind == "array")

    @property
    def has_vectors(self) -> bool:
        return self.type.layers[-1].width > 1

    @property
    def has_integers(self) -> bool:
        return self.type.layers[-1].kind == "integer"


def child(node: Node, field: str) -> Node:
    found = node.child_by_field_name(field)
    assert found is not None, f"a {node.type} has a {field}"
    return found


def operator(node: Node) -> str:
    return text_of(node.child_by_field_name("operator"))


def unbracketed(node: Node) -> Node:
    while node.type == "parenthesized_expression" and node.named_child_count == 1:
        node = node.named_children[0]
    return node


def around(node: Node | None, kinds: tuple[str, ...]) -> list[Node]:
    """The nodes of these types that are or hold this one, innermost first."""
    found = []
    while node is not None:
        if node.type in kinds:
            found.append(node)
        node = node.parent
    return found


class Names:
    def __init__(self, parsed: Parsed) -> None:
        self.parsed, self._code = parsed, without_comments(parsed.text)
        self._seen = " " * parsed.root.start_byte + text_of(parsed.root)
        self.aliases: dict[str, Type] = {}
        self.casts: dict[int, Type] = {}
        """By the id of the node that spells the type."""
        self._tags: dict[str, Type] = {}
        self._declared: dict[int, list[Variable]] = {}
        self._scopes: dict[int, dict[str, Variable]] = {}
        # Asking a node for its parent searches from the root, which long expressions cannot afford.
        self._enclosing: dict[int, tuple[Node, ...]] = {}
        pending: list[tuple[Node, tuple[Node, ...]]] = [(parsed.root, ())]
        while pending:
            node, scopes = pending.pop()
            is_prototype = node.type == "parameter_list" and scopes[0].type != "function_definition"
            scopes = (node, *scopes) if node.type in _SCOPES or is_prototype else scopes
            pending += [(each, scopes) for each in reversed(node.named_children)]
            if node.type in ("identifier", "number_literal"):  # A name may be disguised as one.
                self._enclosing[node.id] = scopes
            elif node.type == "type_definition":
                self.aliases |= {each.name: each.type for each in self._read(node)}
            elif node.type in ("struct_specifier", "union_specifier"):
                self._struct(node)
            elif node.type == "type_descriptor":
                self.casts[node.id] = self.unnamed_type(node)
            elif node.type in _DECLARATIONS:
                self._declared[node.id] = variables = list(self._read(node))
                self._scopes.setdefault(scopes[0].id, {}).update({v.name: v for v in variables})

    def declared(self, declaration: Node) -> list[Variable]:
        return self._declared.get(declaration.id, [])

    def unnamed_type(self, node: Node) -> Type:
        """As in a cast, or of a prototype's parameter."""
        return self._derived(self._base(node), node.child_by_field_name("declarator"))[0]

    def variable(self, use: Node, name: str = "") -> Variable | None:
        """The variable that the node names, or that another name would stand for in its place."""
        for scope in self._enclosing.get(use.id, ()):
            variable = self.variables_of(scope).get(name or self.parsed.spelling(use))
            if variable and variable.node.start_byte <= use.start_byte:
                return variable
        return None

    def variables_of(self, scope: Node) -> dict[str, Variable]:
        """Those that a block, a loop or a function declares itself."""
        return self._scopes.get(scope.id, {})

    def before(self, node: Node) -> int:
        """Where the node starts, with the qualifiers and hints before it that the parser skips."""
        start = node.start_byte
        while start and self._seen[start - 1].isspace():
            start -= 1
        return start

    def after(self, node: Node) -> int:
        end = node.end_byte
        while self._seen[end : end + 1].isspace():
            end += 1
        return end

    def _read(self, declaration: Node) -> Iterator[Variable]:
        base, is_parameter = self._base(declaration), declaration.type == "parameter_declaration"
        for declarator in declaration.children_by_field_name("declarator"):
            kind, name, is_function = self._derived(base, declarator)
            if is_parameter and kind.kind == "array":
                kind = Type("pointer", target=kind.target)
            if name and not is_function:
                yield Variable(self.parsed.spelling(name), name, kind, declarator, is_parameter)

    def _space(self, start: int, end: int) -> str:
        found = _SPACE.search(self._code, start, end)
        return found[1] if found else ""

    def _base(self, declaration: Node) -> Type:
        """The type before any star. The parser does not see OpenCL's qualifiers beside it."""
        specifier = declaration.child_by_field_name("type")
        if specifier is None:
            return Type("other")
        if specifier.type in ("struct_specifier", "union_specifier"):
            kind = self._struct(specifier)
        elif specifier.type == "enum_specifier":
            kind = Type.named("int")
        else:
            spelling = " ".join(self.parsed.spelling(specifier).split())
            kind = self.aliases.get(spelling) or Type.named(spelling)
        declarator = declaration.child_by_field_name("declarator")
        end = declarator.start_byte if declarator else self.after(declaration)
        space = self._space(self.before(declaration), specifier.start_byte)
        if any(text_of(each) == "const" for each in declaration.named_children):
            kind = replace(kind, is_const=True)
        return kind.placed(space or self._space(specifier.end_byte, end))

    def _struct(self, specifier: Node) -> Type:
        body, name = specifier.child_by_field_name("body"), specifier.child_by_field_name("name")
        tag = self.parsed.spelling(name) if name else ""
        known = self._tags.get(f"@{specifier.id}") or self._tags.get(tag)
        if f"@{specifier.id}" in self._tags or (known and not body):
            assert known
            return known
        kind = known if known and not known.fields else Type("struct", tag)
        self._tags[f"@{specifier.id}"] = self._tags[tag or "@"] = kind
        for member in body.named_children if body else ():
            named = {each.name: each.type for each in self._read(member)}
            kind.fields.update(named or self._base(member).fields)
        return kind

    def _derived(self, kind: Type, declarator: Node | None) -> tuple[Type, Node | None, bool]:
        """The declarator's type, its name, and whether it is a function that returns the type."""
        is_function = False
        while declarator is not None and declarator.type not in _NAMES:
            inner = declarator.child_by_field_name("declarator")
            if "parenthesized" in declarator.type:
                inner = declarator.named_children[0]
            elif "pointer" in declarator.type:
                end = inner.start_byte if inner else self.after(declarator)
                kind = Type("pointer", space=self._space(declarator.start_byte, end), target=kind)
            elif "array" in declarator.type:
                size = declarator.child_by_field_name("size")
                extent = self.parsed.spelling(size) if size else ""
                kind = Type("array", space=kind.space, target=kind, extent=extent)
            is_function |= "function" in declarator.type
            declarator = inner
        return kind, declarator, is_function
