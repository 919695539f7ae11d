"""The files that `#include MACRO` may name, each with the condition under which it does.

Only the compiler knows which `#if` branches count. So each definition leaves a numbered mark, and
the conditions test those marks.
"""

import itertools
import math
import re
from collections.abc import Sequence

from clexplore.model.errors import BuildError
from clexplore.source import macros

_MOST_COMBINATIONS = 1024
_WORD = re.compile(r"[A-Za-z_]\w*")


class Definitions:
    """Every definition of each macro that may be in force."""

    def __init__(self, options: Sequence[str]) -> None:
        self._options = options
        self._possible: dict[str, list[tuple[int, str]]] = {}
        """The number of the line that it starts on, and its directive."""
        self.marks: dict[int, list[str]] = {}
        """The lines to add before each of these lines."""

    def record(self, name: str, directive: str, line: int, is_conditional: bool) -> None:
        earlier = self._possible.get(name, [(0, "")]) if is_conditional else []
        self._possible[name] = [*earlier[-_MOST_COMBINATIONS:], (line, directive)]

    def expansions(self, text: str) -> dict[str, str]:
        """What the text may expand to, each with its condition for `#if`."""
        names = self._involved(text)
        if math.prod(len(self._possible[name]) for name in names) > _MOST_COMBINATIONS:
            raise BuildError(
                f"too many #if branches decide which file {text} names.",
                "Write an #include with the file's own name in each branch.",
            )
        varying = [name for name in names if len(self._possible[name]) > 1]
        for name in varying:
            for line, _ in self._possible[name]:
                mark = _mark(name)
                self.marks[line] = [f"#undef {mark}", f"#define {mark} {line}"] if line else []
        found: dict[str, list[str]] = {}
        for choice in itertools.product(*(self._possible[name] for name in names)):
            lines = dict(zip(names, (line for line, _ in choice), strict=True))
            source = "\n".join([*(directive for _, directive in choice), text])
            try:
                tokens = macros.expand(source, self._options)
            except (macros.TooLong, RecursionError):
                tokens = []
            expansion = macros.joined([t for t in tokens if not t.text.startswith("\n")])
            tests = " && ".join(f"{_mark(name)} == {lines[name]}" for name in varying)
            found.setdefault(expansion, []).append(tests)
        if len(found) == 1:
            return dict.fromkeys(found, "1")
        return {expansion: " || ".join(tests) for expansion, tests in found.items()}

    def _involved(self, text: str) -> list[str]:
        given = (option for option in self._options if not option.startswith("-cl-"))
        words = list(dict.fromkeys(_WORD.findall(" ".join([text, *given]).replace("-D", " "))))
        pastes = False
        for word in words:  # It grows as it is read.
            bodies = " ".join(directive for _, directive in self._possible.get(word, ()))
            more = set(_WORD.findall(bodies))
            if pastes := pastes or "##" in bodies:
                # Pasting makes names that stand nowhere, but each starts with a word that does.
                starts = tuple(each for each in (*words, *more) if len(each) > 1)
                more |= {name for name in self._possible if name.startswith(starts)}
            words += sorted(more - set(words))
        return [word for word in words if word in self._possible]


def _mark(name: str) -> str:
    return f"__clexplore_defined_{name}"
