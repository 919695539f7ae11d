"""Has the compiler expand a program's macros, so that the parser sees what they hide.

OpenCL offers no preprocessed text. So each stretch of code between directives is made the argument
of a macro that quotes it, and a kernel prints the strings.
"""

import bisect
import re
from dataclasses import dataclass

from clexplore.model.program import Program
from clexplore.source.cleaning import COMMENT, LITERAL

PRINTING_KERNEL = "clexplore_expand"

_COMMENT_OR_LITERAL = re.compile(f"{COMMENT}|{LITERAL}", re.DOTALL)
_DIRECTIVE = re.compile(r"^([ \t]*#(?:\\\n|[^\n])*)", re.MULTILINE)
_KEPT_PRAGMA = re.compile(r"\s*#\s*pragma\s+(OPENCL|pack)\b")
_MACRO = re.compile(r"\s*#\s*define\s+(\w+)(.*)", re.DOTALL)
_TOKEN = re.compile(rf"{LITERAL}|\\\n|\w+|\S|\n")
_MARK = re.compile(rf"{LITERAL}|@(\d+) ?")
_LOOP_HINT = re.compile(
    r'_Pragma\s*\(\s*"(?!OPENCL|pack)[^"]*"\s*\)'
    r"|__attribute__\s*\(\(\s*opencl_unroll_hint\s*(\([^()]*\))?\s*\)\)"
)


@dataclass(frozen=True)
class Expanded:
    text: str
    origins: tuple[int, ...]
    """For each line of the text, the line of the program that it came from."""
    starts: tuple[int, ...]

    def line_at(self, offset: int) -> int:
        return self.origins[bisect.bisect_right(self.starts, offset) - 1]


def printing_program(program: Program) -> Program:
    """A program whose `PRINTING_KERNEL` prints this one's code, for `read_expansion`."""

    def uncommented(match: re.Match[str]) -> str:
        return " " + "\\\n" * match[0].count("\n") if match[0][0] == "/" else match[0]

    pieces = _DIRECTIVE.split(_COMMENT_OR_LITERAL.sub(uncommented, program.text))
    macros = [match for match in map(_MACRO.match, pieces[1::2]) if match]
    pastes = any("#" in macro[2] for macro in macros)
    fragile = {macro[1] for macro in macros} if pastes else set()
    parts = [
        "#define CLEXPLORE_QUOTED(...) #__VA_ARGS__",
        "#define CLEXPLORE_EXPANDED(...) CLEXPLORE_QUOTED(__VA_ARGS__)",
    ]
    prints: list[str] = []
    stretch, line = "", 1

    def keep(string: str) -> None:
        name = f"clexplore_text_{len(prints)}"
        parts.append(f"__constant char {name}[] = {string};")
        prints.append(f'printf("%s\\n", {name});')

    def end_stretch() -> None:
        if stretch.strip():
            first = line - stretch.count("\n")
            parts.append(f"#line {first}")
            keep(f"CLEXPLORE_EXPANDED({_marked(stretch, first, fragile)}\n)")

    for index, piece in enumerate(pieces):
        is_kept = _KEPT_PRAGMA.match(piece)
        if index % 2 and (is_kept or not re.match(r"\s*#\s*pragma\b", piece)):
            end_stretch()
            stretch = ""
            if is_kept:
                keep(f'"{" ".join(piece.replace(chr(92), " ").split())}"')
            else:
                parts.append(piece)
        else:
            stretch += "\n" * piece.count("\n") if index % 2 else piece
        line += piece.count("\n")
    end_stretch()
    parts += ["#undef printf", f"__kernel void {PRINTING_KERNEL}(void) {{ {' '.join(prints)} }}"]
    return Program("\n".join(parts) + "\n", program.options)


def _marked(code: str, line: int, fragile: set[str]) -> str:
    """With `@N` before the first word of line N, except in arguments of `fragile` macros."""
    pieces, done, previous, is_due = [], 0, "", True
    in_fragile = [False]
    for token in _TOKEN.finditer(code):
        if token[0].endswith("\n"):
            line, is_due = line + 1, is_due or token[0] == "\n"
            continue
        if token[0] == "(":
            in_fragile.append(in_fragile[-1] or previous in fragile)
        elif token[0] == ")":
            in_fragile = in_fragile[:-1] or [False]
        elif is_due and not in_fragile[-1]:
            pieces += [code[done : token.start()], f" @{line} "]
            done, is_due = token.start(), False
        previous = token[0]
    return "".join(pieces) + code[done:]


def read_expansion(printed: str) -> Expanded:
    lines, origins = [], []
    origin = 1
    for stretch in printed.split("\n"):
        done = 0
        for mark in _MARK.finditer(stretch):
            if mark[1]:
                lines.append(stretch[done : mark.start()])
                origins.append(origin)
                origin, done = int(mark[1]), mark.end()
        lines.append(stretch[done:])
        origins.append(origin)
    # A hint must touch its loop, and rewriting puts code between them.
    lines = [_LOOP_HINT.sub("", line) for line in lines]
    # Room for the parser to read a one-letter type in a cast as `int`.
    lines = [re.sub(rf"({LITERAL})|(?<=\w)\)", lambda m: m[1] or "  )", line) for line in lines]
    starts = [0]
    for line in lines[:-1]:
        starts.append(starts[-1] + len(line) + 1)
    return Expanded("\n".join(lines), tuple(origins), tuple(starts))
