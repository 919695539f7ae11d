"""Which function calls which, and which variables outlive a launch.

It reads tokens and needs no parser, so it is cheap enough for every program.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from clexplore.model.program import Program
from clexplore.source import macros
from clexplore.source.cleaning import blank, plain_lines, without_comments
from clexplore.source.macros import Token

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_NEVER_CHANGE = {"typedef", "constant", "__constant", "sampler_t", "extern"}
_ATTRIBUTES = ("__attribute__", "__attribute")
# Tables are most of any large source, and hold no names.
_NUMBERS = re.compile(r"(?<=,)(?:\s*-?\.?\d[\w.+-]*\s*,){8,}")
_STATIC = re.compile(r"\bstatic\b(?!\s+inline\b)")
_DIRECTIVE_OR_BRACE = re.compile(r"(^[ \t]*#(?:\\\n|[^\n])*|[{}])", re.MULTILINE)

_Piece = tuple[Token, Sequence[Token]]
"""A token; for an opening bracket, with all that it encloses."""


@dataclass(frozen=True)
class Recursion:
    functions: tuple[str, ...]
    """Each calls the next, and the last calls the first."""
    offset: int
    """Of the call that closes the circle, in the program's text."""

    def __str__(self) -> str:
        first, *others = self.functions
        way = f" by way of {', '.join(others)}" if others else ""
        return f"{first} calls itself{way}, and OpenCL C has no recursion"


class Outline:
    """Of a program that still has conditionals, it holds what is in any branch."""

    def __init__(self, program: Program) -> None:
        self._bodies: dict[str, list[Sequence[Token]]] = {}
        self.variables: list[str] = []
        text = _NUMBERS.sub(blank, program.text)
        try:
            self._read(macros.expand(text, program.options))
        except (macros.TooLong, RecursionError):
            self._bodies.clear()
        self._words = {
            name: {token.text for body in bodies for token in body}
            for name, bodies in self._bodies.items()
        }

    def _read(self, tokens: Sequence[Token]) -> None:
        statement: list[str] = []
        for token, inside in _pieces(tokens):
            if token.text == "{" and statement[-1:] == ["("] and "=" not in statement:
                self._bodies.setdefault(statement[-2:][0], []).append(inside)
                statement = []
            elif token.text == ";":
                self.variables += _changeable(statement)
                statement = []
            elif token.text == "(" and statement and statement[-1] in _ATTRIBUTES:
                statement.pop()
            elif not token.text.startswith("\n#"):
                statement.append(token.text)

    def _calls(self, function: str) -> Iterator[Token]:
        for body in self._bodies.get(function, ()):
            for token, after in itertools.pairwise(body):
                if after.text == "(" and token.text in self._bodies:
                    yield token

    def _reached(self, kernel: str) -> list[str]:
        names = [kernel] if kernel in self._bodies else []
        for name in names:  # It grows as it is read.
            names += sorted(self._words[name] & self._bodies.keys() - set(names))
        return names

    def words(self, kernel: str) -> set[str]:
        """Every token of the kernel and of its helpers."""
        return {word for name in self._reached(kernel) for word in self._words[name]}

    def lasting_variables(self, kernel: str) -> list[str]:
        """The program-scope and static variables that the kernel may change."""
        words = self.words(kernel)
        names = [name for name in self.variables if name in words]
        for function in self._reached(kernel):
            for body in self._bodies[function] if "static" in self._words[function] else ():
                texts = [token.text for token in body]
                for start in (index for index, text in enumerate(texts) if text == "static"):
                    first = start - (start > 0 and texts[start - 1] in ("const", *_NEVER_CHANGE))
                    end = texts.index(";", start) if ";" in texts[start:] else start
                    names += _changeable([token.text for token, _ in _pieces(body[first:end])])
        return list(dict.fromkeys(names))

    def recursion(self, kernel: str | None = None, overloads: bool = False) -> Recursion | None:
        """The first circle of calls from this kernel, or from any function.

        Functions that share a name may only call each other, and count only with `overloads`.
        """
        finished: set[str] = set()
        for start in [kernel] if kernel else self._bodies:
            path = {start: self._calls(start)}
            while path:
                call = next(path[next(reversed(path))], None)
                if call is None:
                    finished.add(path.popitem()[0])
                elif call.text in path:
                    circle = list(path)[list(path).index(call.text) :]
                    if overloads or all(len(self._bodies[name]) == 1 for name in circle):
                        return Recursion(tuple(circle), call.at)
                elif call.text not in finished:
                    path[call.text] = self._calls(call.text)
        return None


outline = lru_cache(maxsize=16)(Outline)


def may_have_lasting_variables(program: Program) -> bool:
    """Leaves the functions' bodies out, since a sweep would expand them for every program."""
    if _STATIC.search(" ".join([program.text, *program.options])):
        return True
    return bool(outline(replace(program, text=_hollowed(program.text))).variables)


@lru_cache(maxsize=16)
def _hollowed(text: str) -> str:
    """With only the directives left between braces."""
    kept, depth = [], 0
    for piece in _DIRECTIVE_OR_BRACE.split(without_comments(plain_lines(text))):
        is_directive = piece.lstrip().startswith("#")
        if is_directive and piece.count("{") != piece.count("}"):
            return text
        depth -= piece == "}"
        if depth <= 0 or is_directive:
            kept.append(f"\n{piece}\n" if is_directive else piece)
        depth += piece == "{"
    return "".join(kept)


def _pieces(tokens: Sequence[Token]) -> Iterator[_Piece]:
    """The tokens that are outside all brackets."""
    start = depth = 0
    for index, token in enumerate(tokens):
        if token.text in _CLOSERS:
            start, depth = start if depth else index, depth + 1
        elif token.text in _CLOSERS.values() and depth:
            if not (depth := depth - 1):
                yield tokens[start], tokens[start + 1 : index]
        elif not depth:
            yield token, ()


def _changeable(declaration: list[str]) -> list[str]:
    """The variables of a declaration, whose brackets are each given by the opening one."""
    head = declaration[: declaration.index("=")] if "=" in declaration else declaration
    is_pointer = "*" in head
    fixed = {"typedef", "extern"} if is_pointer else {"const", *_NEVER_CHANGE}
    last_star = len(head) - head[::-1].index("*") if is_pointer else len(head)
    if fixed & set(head) or {"const", *_NEVER_CHANGE} & set(head[last_star:]):
        return []
    names, in_value = [], False
    for before, word, after in zip(["", *declaration], declaration, [*declaration[1:], ","]):  # noqa: B905
        in_value = word == "=" or (in_value and word != ",")
        is_tag = before in ("", "struct", "union", "enum")
        if word.isidentifier() and after in ("=", "[", ",") and not in_value and not is_tag:
            names.append(word)
    return names
