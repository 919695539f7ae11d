"""A kernel and its helpers: expanded, parsed, and with the way back to the user's lines."""

import bisect
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from tree_sitter import Node

from clexplore.model.program import Program
from clexplore.source import macros
from clexplore.source.macros import Token
from clexplore.source.names import Names, Type, Variable, child
from clexplore.source.parsing import Parsed, declarator_chain, parse, text_of, walk

OWN_DOLLAR = "\0"
"""Stands for the user's `$`, since generated names start with one."""

_TYPES = (
    "type_descriptor",
    "type_definition",
    "enum_specifier",
    "struct_specifier",
    "union_specifier",
)
_NOT_RUN = ("sizeof_expression", "alignof_expression", "offsetof_expression", "gnu_asm_expression")
_QUOTED = ("char_literal", "string_literal", "concatenated_string")
_UNEVALUATED_CALLS = ("vec_step", "__builtin_offsetof", "__builtin_types_compatible_p")
_QUALIFIER = re.compile(
    r"(__)?(const|volatile|restrict|global|local|constant|private|generic)(__)?|register"
)
_TYPEOF = ("typeof", "__typeof", "__typeof__")
_SIZES = ("signed", "unsigned", "short", "long")
_ONLY_NAMES = re.compile(
    r"noreturn|constexpr|thread_local|nullptr|align(of|as)|offsetof|TRUE|FALSE"
)
"""The parser takes these for keywords, which in OpenCL C they are not."""
_HALF_NUMBER = re.compile(r"[.\d].*[hH]")
_PADDING = "   "
"""After each token: room for the parser to read a one-letter type as `int`."""
_ALSO_UNARY = ("+", "-", "*", "&", "&&", "++", "--")
_NO_OPERANDS = ("void", "sizeof", "_Alignof", "__alignof", "__alignof__", "__extension__")
_BRACKETS = {"(": ")", "[": "]"}


class Unsupported(Exception):
    """The program cannot be instrumented at all."""

    def __init__(self, what: str, line: int = 0) -> None:
        super().__init__(what)
        self.what, self.line = what, line


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    node: Node
    body: Node
    parameters: tuple[Variable, ...]
    nodes: tuple[Node, ...]
    """All in its body that can run."""
    result: Type


class _Disguised(Parsed):
    def spelling(self, node: Node) -> str:
        """The `int` that the parser saw may be longer or shorter than the word that it hides."""
        return self.text[node.start_byte : self.text.find(" ", node.end_byte - 1)].strip()


def running_parts(node: Node) -> list[Node]:
    """Its children, less those that are only looked at by the compiler."""
    if node.type in _NOT_RUN + _QUOTED or callee(node) in _UNEVALUATED_CALLS:
        return []
    if node.type == "declaration":
        return [each for each in node.named_children if each.type == "init_declarator"]
    if node.type in ("init_declarator", "initializer_pair"):
        return [child(node, "value")]
    if node.type == "call_expression":
        return child(node, "arguments").named_children
    label = node.child_by_field_name("value") if node.type == "case_statement" else None
    return [each for each in node.named_children if each != label and each.type not in _TYPES]


def running(node: Node) -> list[Node]:
    """The node and all below it that can run, in source order."""
    found, pending = [], [node]
    while pending:
        found.append(pending.pop())
        pending += reversed(running_parts(found[-1]))
    return found


def callee(node: Node) -> str:
    """The name may be disguised as a string, which the parser cannot take for a type."""
    return text_of(child(node, "function")).strip('"') if node.type == "call_expression" else ""


def parameter_list(declaration: Node) -> Node | None:
    chain = declarator_chain(declaration.child_by_field_name("declarator"))
    return next((child(n, "parameters") for n in chain if n.type == "function_declarator"), None)


class Unit(Names):
    """`program` must have no conditionals left. Raises Unsupported."""

    def __init__(self, program: Program, kernel: str) -> None:
        self.program = program
        self._line_starts = [0, *(match.end() for match in re.finditer("\n", program.text))]
        try:
            self._tokens = macros.expand(program.text, program.options)
        except macros.TooLong:
            raise Unsupported("macros that expand to millions of tokens") from None
        # Asynchronous copies are made at once, so an event is only a number.
        words = ["int" if token.text == "event_t" else token.text for token in self._tokens]
        self._offsets = [0, *itertools.accumulate(len(word + _PADDING) for word in words)]
        text = "".join(word + _PADDING for word in words).replace("$", OWN_DOLLAR)
        aliases = Names(_Disguised(text, parse(_disguised(words, set())).root)).aliases
        super().__init__(_Disguised(text, parse(_disguised(words, set(aliases))).root))
        self.text = text
        self.definitions: dict[str, list[Node]] = {}
        for name, node in self.parsed.functions():
            self.definitions.setdefault(name, []).append(node)
        self._refuse_unread(self.parsed.root)
        if kernel not in self.definitions:
            raise Unsupported(f"a definition of {kernel} that the parser cannot find")
        self.functions = self._reached_from(kernel)
        self.kernel = self.functions[0]

    def _refuse_unread(self, root: Node) -> None:
        """Code that the parser cannot read may hide any access, or a whole function."""
        for node in walk(root, skip=("compound_statement",) if root == self.parsed.root else ()):
            has_gap = any(each.is_missing for each in node.children)
            if node.is_error or (has_gap and node.type != "compound_statement"):
                raise Unsupported("code that the parser cannot read", self.line(node))

    def _refuse_false_casts(self, function: Function) -> None:
        """An operand that was read as a type would hide its accesses, and change the meaning."""
        own = (*function.parameters, *(v for node in function.nodes for v in self.declared(node)))
        names = {*self.definitions, *(variable.name for variable in own)} - set(self.aliases)
        for node in function.nodes:
            is_cast = node.type == "cast_expression"
            if is_cast and text_of(child(node, "type")).split()[0] in names:
                raise Unsupported("code that the parser cannot read", self.line(node))

    def _reached_from(self, kernel: str) -> list[Function]:
        names, functions = [kernel], []
        for name in names:  # It grows as it is read.
            for node in self.definitions[name]:
                body, parameters = child(node, "body"), tuple(self.variables_of(node).values())
                self._refuse_unread(body)
                nodes, result = tuple(running(body)), self.unnamed_type(node)
                functions.append(Function(name, node, body, parameters, nodes, result))
                self._refuse_false_casts(functions[-1])
                called = dict.fromkeys(map(callee, functions[-1].nodes))
                names += [each for each in called if each in self.definitions and each not in names]
        return functions

    def called(self, call: Node) -> list[Function]:
        """The user's functions that a node may call; several if they are overloaded."""
        name = callee(call)
        if name not in self.definitions:
            return []
        count = child(call, "arguments").named_child_count
        return [f for f in self.functions if f.name == name and len(f.parameters) == count]

    def code(self, node: Node) -> str:
        """The node's C text, after expansion."""
        return self.parsed.spelling(node)

    def _span(self, node: Node) -> tuple[int, int]:
        first = bisect.bisect_right(self._offsets, node.start_byte) - 1
        last = bisect.bisect_left(self._offsets, node.end_byte) - 1
        return min(first, len(self._tokens) - 1), min(last, len(self._tokens) - 1)

    def position(self, node: Node) -> tuple[int, int]:
        """Its line and column in the program."""
        at = self._tokens[self._span(node)[0]].at
        line = bisect.bisect_right(self._line_starts, at)
        return line, at - self._line_starts[line - 1] + 1

    def line(self, node: Node) -> int:
        return self.position(node)[0]

    def spelling(self, node: Node) -> str:
        """As the user wrote it, unless it is only a part of what a macro stands for."""
        first, last = self._span(node)
        start, end = self._tokens[first].start, self._tokens[last].end
        is_cut = first > 0 and self._tokens[first - 1].end > start
        is_cut |= last + 1 < len(self._tokens) and self._tokens[last + 1].start < end
        tokens: Sequence[Token] = self._tokens[first : last + 1]
        return macros.joined(tokens) if is_cut else " ".join(self.program.text[start:end].split())


def _disguised(words: list[str], aliases: set[str]) -> str:
    """A text of the same length, in which `(real)*p` and `(x)*y` can only be read in one way."""
    closers: dict[int, int] = {}
    opened = []
    for index, word in enumerate(words):
        if word in _BRACKETS:
            opened.append(index)
        elif word in _BRACKETS.values() and opened:
            closers[opened.pop()] = index

    def at(index: int) -> str:
        return words[index] if index < len(words) else ""

    def is_type(word: str) -> bool:
        return word in aliases or Type.named(word).kind != "other"

    def may_look_cast(index: int) -> bool:
        """Whether a name starts the likes of `(x) & y`, `(w * (y)) + x` or `(f()) - 1`."""
        end = closers.get(index - 1, 0) if at(index - 1) == "(" else 0
        if not end or at(end + 1) not in _ALSO_UNARY:
            return False
        is_declarator = any(words[n : n + 3] == ["(", "*", ")"] for n in (index + 1, index + 2))
        is_whole = at(index + 1) in ("*", "(", "[") and at(end - 1) in (")", "]")
        return end == index + 1 or (is_whole and not is_declarator)

    pieces = [word + _PADDING for word in words]
    previous = ""
    for index, word in enumerate(words):
        width = len(pieces[index])
        if word.startswith("_Pragma") or word in ("__restrict", "__restrict__", "__const"):
            pieces[index] = " " * width
        elif _ONLY_NAMES.fullmatch(word):
            pieces[index] = "_" * len(word) + _PADDING
        elif _HALF_NUMBER.fullmatch(word):
            pieces[index] = f"{word[:-1]}f{_PADDING}"
        if not pieces[index].startswith(word) or _QUALIFIER.fullmatch(word):
            continue
        if word in _TYPEOF and index + 1 in closers:  # It becomes one long name.
            for each in range(index, closers[index + 1]):
                pieces[each] = "_" * len(pieces[each])
            pieces[closers[index + 1]] = "_" + _PADDING
        elif is_type(word):
            starts_declaration = previous in ";{}" and (at(index + 1), at(index + 2)) == ("(", "*")
            if (previous == "(" or starts_declaration) and word not in _SIZES:
                pieces[index] = "int".ljust(width)
        elif word.isidentifier() and word not in _NO_OPERANDS and may_look_cast(index):
            is_called = at(index + 1) == "("
            pieces[index] = (f'"{word}"' if is_called else "0" * len(word)).ljust(width)
        previous = word
    return "".join(pieces)
