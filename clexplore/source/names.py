"""What the names in a program stand for, as far as its declarations tell."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tree_sitter import Node

from clexplore.model.types import SCALARS, VECTOR_WIDTHS, Number, built_in_type
from clexplore.source.cleaning import without_comments
from clexplore.source.parsing import Parsed, declarator_chain, parse, text_of, walk

LOOPS = ("for_statement", "while_statement", "do_statement")
NUMBERS = tuple(Number(s, w) for s in SCALARS if s != "half" for w in (1, *VECTOR_WIDTHS))

_SPACE = re.compile(r"\b(?:__)?(local|constant|global)\b")
_OTHER_TYPES = {"size_t", "ptrdiff_t", "intptr_t", "uintptr_t", "bool"}
_SCOPES = {
    "translation_unit",
    "function_definition",
    "compound_statement",
    "for_statement",
    "case_statement",
}
_BRACKETED_WORD = re.compile(r"\(\s*(?:(?:const|volatile)\s+)*([A-Za-z_]\w*\s*)\)(?=\s*[-+*&(])")


@dataclass(frozen=True)
class Variable:
    name: str
    node: Node
    """Its name, where it is declared."""
    type_name: str
    """With typedefs resolved."""
    depth: int
    """Its stars and array bounds together."""
    is_pointer: bool
    space: str
    """The address space that its declaration names, if any."""
    extents: tuple[str, ...]
    """An array's sizes, as written."""
    is_parameter: bool

    @property
    def line(self) -> int:
        return self.node.start_point.row + 1

    @property
    def has_vectors(self) -> bool:
        known = built_in_type(self.type_name)
        return isinstance(known, Number) and known.width > 1

    @property
    def has_integers(self) -> bool:
        known = built_in_type(self.type_name)
        return self.type_name in _OTHER_TYPES or (
            isinstance(known, Number) and known.dtype.base.kind in "iu"
        )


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


def running_parts(node: Node) -> list[Node]:
    """Its children, less the label of a `case`, which must stay a constant."""
    label = node.child_by_field_name("value") if node.type == "case_statement" else None
    return [each for each in node.named_children if each != label]


def parse_casts(text: str) -> Parsed:
    """As `parse`, but telling `(real)*p` from `(x)*y`, which the grammar alone cannot."""
    typedefs = Names(parse(text)).aliases

    def disguised(match: re.Match[str]) -> str:
        word, start = match[1].strip(), match.start(1) - match.start()
        if word in typedefs or word in _OTHER_TYPES or built_in_type(word):
            stand_in = "int" if len(match[1]) >= 3 else word
        else:
            stand_in = word if text[match.end() :][:80].lstrip()[0] == "(" else "0" * len(word)
        return match[0][:start] + stand_in.ljust(len(match[1])) + ")"

    return Parsed(text, parse(_BRACKETED_WORD.sub(disguised, text)).root)


class Names:
    def __init__(self, parsed: Parsed) -> None:
        self.parsed, self._code = parsed, without_comments(parsed.text)
        self.aliases: dict[str, Variable] = {}
        self.fields: dict[str, list[Variable]] = {}
        self._scopes: dict[int, dict[str, Variable]] = {}
        # Asking a node for its parent searches from the root, which long expressions cannot afford.
        self._enclosing: dict[int, tuple[Node, ...]] = {}
        pending: list[tuple[Node, tuple[Node, ...]]] = [(parsed.root, ())]
        while pending:
            node, scopes = pending.pop()
            scopes = (node, *scopes) if node.type in _SCOPES else scopes
            pending += [(each, scopes) for each in reversed(node.named_children)]
            if node.type in ("identifier", "number_literal"):  # See `parse_casts`.
                self._enclosing[node.id] = scopes
            elif node.type == "type_definition":
                self.aliases |= {each.name: each for each in self.declared(node)}
            elif node.type == "field_declaration":
                for each in self.declared(node):
                    self.fields.setdefault(each.name, []).append(each)

    def declared(self, declaration: Node) -> Iterator[Variable]:
        kind = declaration.child_by_field_name("type")
        # The parser does not see OpenCL's qualifiers, which may lie before the node.
        before = declaration.prev_sibling
        start = before.end_byte if before else 0
        declarators = declaration.children_by_field_name("declarator")
        for declarator in declarators:
            *wrappers, name = declarator_chain(declarator)
            kinds = [wrapper.type for wrapper in wrappers]
            space = _SPACE.search(self._code, start, declarators[0].start_byte)
            if "function_declarator" in kinds:
                continue
            sizes = [text_of(w.child_by_field_name("size")) for w in wrappers if "array" in w.type]
            is_parameter = declaration.type == "parameter_declaration"
            variable = Variable(
                self.parsed.spelling(name),
                name,
                " ".join(text_of(kind).split()),
                kinds.count("pointer_declarator") + len(sizes),
                "pointer_declarator" in kinds or (is_parameter and bool(sizes)),
                space[1] if space else "",
                () if is_parameter else tuple(reversed(sizes)),
                is_parameter,
            )
            if alias := self.aliases.get(variable.type_name):
                variable = replace(
                    variable,
                    type_name=alias.type_name,
                    depth=variable.depth + alias.depth,
                    is_pointer=variable.is_pointer or alias.is_pointer,
                    space=variable.space or alias.space,
                )
            yield variable

    def variable(self, use: Node, name: str = "") -> Variable | None:
        """The variable that the node names, or that another name would stand for in its place."""
        name = name or self.parsed.spelling(use)
        for scope in self._enclosing.get(use.id, ()):
            variable = self.variables_of(scope).get(name)
            if variable and variable.node.start_byte <= use.start_byte:
                return variable
        return None

    def variables_of(self, scope: Node) -> dict[str, Variable]:
        """Those that a block, a loop or a function declares itself."""
        if scope.id not in self._scopes:
            within = scope.named_children
            if scope.type == "function_definition":
                within = list(walk(child(scope, "declarator")))
            self._scopes[scope.id] = {
                variable.name: variable
                for node in within
                if node.type in ("declaration", "parameter_declaration")
                for variable in self.declared(node)
            }
        return self._scopes[scope.id]

    def is_vector(self, node: Node) -> bool:
        """Whether the expression is known to be a vector, rather than a pointer or an array."""
        depth = 0
        while True:
            node = unbracketed(node)
            is_star = node.type == "pointer_expression" and operator(node) == "*"
            if node.type != "subscript_expression" and not is_star:
                break
            depth, node = depth + 1, child(node, "argument")
        if node.type == "field_expression":
            candidates = self.fields.get(text_of(child(node, "field")), [])
        else:
            candidates = list(filter(None, [self.variable(node)]))
        return bool(candidates) and all(v.has_vectors and v.depth == depth for v in candidates)
