"""OpenCL C through tree-sitter's C grammar."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache

import tree_sitter_c
from tree_sitter import Language, Node, Parser

from clexplore.source.cleaning import blank, without_comments

# The C grammar knows none of these, and parses nearly all kernels once they are blanked.
_QUALIFIERS = re.compile(
    r"\b(?:__)?(?:kernel|global|local|constant|private|generic|read_only|write_only|read_write)\b"
)
_ATTRIBUTE = re.compile(r"\b__attribute(?:__)?\s*\(")
_PRAGMA = re.compile(r"^[ \t]*#[ \t]*pragma\b(?:\\\n|[^\n])*", re.MULTILINE)


@dataclass(frozen=True)
class Parsed:
    """A syntax tree whose byte offsets are also character offsets into `text`."""

    text: str
    root: Node

    def spelling(self, node: Node) -> str:
        """The node's own text, OpenCL qualifiers within it included."""
        return self.text[node.start_byte : node.end_byte]

    def functions(self) -> Iterator[tuple[str, Node]]:
        for node in walk(self.root, skip=("compound_statement",)):
            if node.type == "function_definition":
                yield declared_name(node.child_by_field_name("declarator")), node

    def function(self, name: str) -> Node | None:
        """The function's definition; None if there are several, or a macro makes it."""
        found = [node for own, node in self.functions() if own == name]
        return found[0] if len(found) == 1 else None


@cache
def _language() -> Language:
    return Language(tree_sitter_c.language())


@lru_cache(maxsize=16)
def parse(text: str) -> Parsed:
    code = without_comments(text, keep_literals=True)
    code = _QUALIFIERS.sub(blank, _PRAGMA.sub(blank, _without_attributes(code)))
    return Parsed(text, Parser(_language()).parse(code.encode("ascii", "replace")).root_node)


def _without_attributes(code: str) -> str:
    characters = list(code)
    for match in _ATTRIBUTE.finditer(code):
        depth = 0
        for index in range(match.start(), len(code)):
            depth += (code[index] == "(") - (code[index] == ")")
            characters[index] = "\n" if code[index] == "\n" else " "
            if depth == 0 and code[index] == ")":
                break
    return "".join(characters)


def walk(node: Node, skip: tuple[str, ...] = ()) -> Iterator[Node]:
    """The node and all below it in source order, not entering nodes of the `skip` types."""
    pending = [node]
    while pending:
        current = pending.pop()
        yield current
        if current.type not in skip:
            pending.extend(reversed(current.named_children))


def text_of(node: Node | None) -> str:
    return (node.text or b"").decode() if node else ""


def declarator_chain(declarator: Node | None) -> list[Node]:
    """From a declarator's outermost wrapper (pointer, array, function) in to its name."""
    chain = []
    while declarator is not None:
        chain.append(declarator)
        if declarator.type == "parenthesized_declarator":
            declarator = declarator.named_child(0)
        else:
            declarator = declarator.child_by_field_name("declarator")
    return chain


def declared_name(declarator: Node | None) -> str:
    chain = declarator_chain(declarator)
    return text_of(chain[-1]) if chain else ""
