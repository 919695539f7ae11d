"""Expands macros, and remembers where in the source each token came from.

OpenCL offers no preprocessed text. The rest of a preprocessor is not needed here: includes are
already pasted in, and the device's own compiler says which `#if` branches count. The driver's
macros, such as `FLT_MAX`, stay as they are.
"""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clexplore.source.cleaning import COMMENT, LITERAL

MOST_TOKENS = 2_000_000

_PIECE = re.compile(
    rf"(?P<space>(?:{COMMENT}|\\\n|[^\S\n])+)|{LITERAL}|\.?\d(?:[eEpP][-+]|[\w.])*|[\w$]+"
    r"|\.\.\.|<<=|>>=|->|\+\+|--|<<|>>|&&|\|\||##|[-+*/%&|^<>=!]=|.",
    re.DOTALL,
)
_LOOP_HINTS = ("unroll", "nounroll")
_KEPT_PRAGMAS = ("OPENCL", "STDC", "pack")


class TooLong(Exception):
    """The expansion has over MOST_TOKENS."""


class Token(NamedTuple):
    text: str
    at: int
    """Where to point in the source: at the token, or at the macro whose body it comes from."""
    start: int
    end: int
    """With `start`, the token itself, or the whole use of the outermost macro around it."""
    is_spaced: bool = True
    hidden: frozenset[str] = frozenset()
    """The macros that it came from, which it must not call again."""
    directive: tuple["Token", ...] = ()


@dataclass(frozen=True)
class _Macro:
    parameters: tuple[str, ...] | None
    body: tuple[Token, ...]
    is_variadic: bool = False


def expand(text: str, options: Sequence[str] = ()) -> list[Token]:
    """Of a text with no conditionals. A directive that must stay is one token of a whole line."""
    expander = _Expander(text)
    for before, option in itertools.pairwise(("", *options)):
        flag, rest = (before, option) if before in ("-D", "-U") else (option[:2], option[2:])
        name, equals, value = rest.partition("=")
        if flag == "-D" and rest:
            expander.expand(_lines(f"#define {name} {value if equals else 1}"))
        elif flag == "-U":
            expander.macros.pop(name, None)
    return expander.expand(_lines(text))


def without_macros(options: Sequence[str]) -> tuple[str, ...]:
    """The build options for a text that is expanded already."""
    pairs = itertools.pairwise(("", *options))
    return tuple(o for before, o in pairs if not {before, o[:2]} & {"-D", "-U"})


def joined(tokens: Sequence[Token]) -> str:
    return "".join(f" {token.text}" if token.is_spaced else token.text for token in tokens).strip()


def _tokens(text: str) -> Iterator[Token]:
    is_spaced = True
    for match in _PIECE.finditer(text):
        if not match["space"]:
            yield Token(match[0], match.start(), match.start(), match.end(), is_spaced)
        is_spaced = bool(match["space"]) or match[0] == "\n"


def _lines(text: str) -> list[Token]:
    """With each directive as one token."""
    tokens: list[Token] = []
    for is_break, run in itertools.groupby(_tokens(text), lambda token: token.text == "\n"):
        first, *rest = run
        if first.text == "#" and rest:
            tokens.append(first._replace(directive=tuple(rest)))
        elif first.text != "#" and not is_break:
            tokens += [first, *rest]
    return tokens


class _Expander:
    def __init__(self, source: str) -> None:
        self.macros: dict[str, _Macro] = {}
        self._source = source
        self._made = 0

    def expand(self, tokens: Sequence[Token]) -> list[Token]:
        done: list[Token] = []
        pending = list(reversed(tokens))
        while pending:
            token = pending.pop()
            macro = None if token.text in token.hidden else self.macros.get(token.text)
            is_called = bool(pending) and pending[-1].text == "("
            if token.directive:
                done += self._obey(token, token.directive)
            elif macro and macro.parameters is None:
                pending += reversed(self._substitute(macro, {}, token, token))
            elif macro and is_called and (call := _arguments(pending, macro)):
                pending += reversed(self._substitute(macro, call[0], token, call[1]))
            elif token.text == "_Pragma" and is_called:
                quoted = self.expand((_arguments(pending, _Macro(("",), ())) or ({"": []},))[0][""])
                words = joined(quoted)[1:-1].replace('\\"', '"')
                done += self._obey(token, tuple(_tokens(f"pragma {words}")))
            elif token.text == "__LINE__":
                done.append(token._replace(text=str(self._source.count("\n", 0, token.at) + 1)))
            else:
                done.append(token)
        return done

    def _obey(self, place: Token, words: tuple[Token, ...]) -> list[Token]:
        verb, subject = words[0].text, words[1].text if len(words) > 1 else ""
        kept = ""
        if verb == "define":
            self.macros[subject] = _definition(words[2:])
        elif verb == "undef" and not self.macros.pop(subject, None):
            kept = f"\n#undef {subject}\n"  # It may be one of the driver's.
        elif verb == "pragma" and subject in _LOOP_HINTS:
            kept = f'_Pragma("{joined(self.expand(words[1:]))}")'
        elif verb == "pragma" and subject in _KEPT_PRAGMAS:
            kept = f"\n#{joined(words)}\n"
        return [place._replace(text=kept, directive=())] if kept else []

    def _substitute(
        self, macro: _Macro, arguments: dict[str, list[Token]], name: Token, last: Token
    ) -> list[Token]:
        result: list[Token] = []
        expanded: dict[str, list[Token]] = {}
        nothing = name._replace(text="")
        texts = ["", *(token.text for token in macro.body), ""]
        for index, token in enumerate(macro.body):
            before, word, after = texts[index : index + 3]
            if word == "##" or (word == "#" and after in arguments):
                continue
            if word not in arguments:
                piece = [token._replace(at=name.at)]
            elif before == "#":
                quoted = re.sub(LITERAL, _escaped, joined(arguments[word]))
                piece, before = [name._replace(text=f'"{quoted}"')], texts[index - 1]
            elif "##" in (before, after):
                piece = arguments[word] or [nothing]
            else:
                if word not in expanded:
                    expanded[word] = self.expand(arguments[word])
                piece = expanded[word] or [nothing]
            head = piece[0]._replace(is_spaced=token.is_spaced if index else name.is_spaced)
            if before == "##" and result[-1].text == ",":
                # A comma before `## __VA_ARGS__` goes if there are none.
                result[-1] = result[-1] if head.text else nothing
            elif before == "##":
                left = result.pop()
                head = left._replace(text=left.text + head.text, hidden=left.hidden & head.hidden)
            result += [head, *piece[1:]]
        self._made += len(result) + 1
        if self._made > MOST_TOKENS:
            raise TooLong
        hidden = name.hidden & last.hidden | {name.text}
        return [
            Token(t.text, t.at, name.start, last.end, t.is_spaced, t.hidden | hidden, t.directive)
            for t in result
            if t.text
        ]


def _escaped(literal: re.Match[str]) -> str:
    return literal[0].replace("\\", "\\\\").replace('"', '\\"')


def _definition(words: tuple[Token, ...]) -> _Macro:
    """From what follows the macro's name."""
    texts = [word.text for word in words]
    if texts[:1] != ["("] or words[0].is_spaced or ")" not in texts:
        return _Macro(None, words)
    end = texts.index(")")
    names = list(filter(None, "".join(texts[1:end]).split(",")))
    parameters = tuple(name.removesuffix("...") or "__VA_ARGS__" for name in names)
    return _Macro(parameters, words[end + 1 :], "..." in texts[:end])


def _arguments(pending: list[Token], macro: _Macro) -> tuple[dict[str, list[Token]], Token] | None:
    """Takes a call's arguments and its closing bracket off the stack, if they are all there."""
    names = macro.parameters or ()
    found: list[list[Token]] = [[]]
    depth = 0
    for index in range(len(pending) - 2, -1, -1):
        token = pending[index]
        depth += (token.text == "(") - (token.text == ")")
        if depth < 0:
            del pending[index:]
            return dict(zip(names, found + [[]] * len(names), strict=False)), token
        if token.text == "," and not depth and not (macro.is_variadic and len(found) == len(names)):
            found.append([])
        else:
            found[-1].append(token)
    return None
