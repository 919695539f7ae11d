"""Cuts option text into flags and their values. Any bad text gives an OptionError.

IPython's and the shell's splitting would mangle the spaces, braces and quotes of expressions.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.plan import FLAGS
from clexplore.source.cleaning import COMMENT, LITERAL, plain_character, plain_lines

_FLAG = re.compile(r"--[A-Za-z][\w-]*|-[DI]|-o(?![\w])")
_STRING = re.compile(r"""("{3}|'{3}|"|')(?:\\.|(?!\1).)*\1""", re.DOTALL)
_QUOTED_WORD = re.compile(r""""[^"]*"|'[^']*'""")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_COMMENT_OR_LITERAL = re.compile(f"{COMMENT}|{LITERAL}", re.DOTALL)
_ALIASES = {
    "--output": "--out",
    "--define": "-D",
    "--include": "-I",
    "--options": "-o",
    "--name": "--kernel",
    "--grid": "--global",
    "--block": "--local",
    "--verify": "--expect",
}


@dataclass(frozen=True)
class Given:
    flag: str
    text: str = ""


def source_options(source: str) -> list[str]:
    """The text of each `//%` line, apart from any inside a block comment."""
    text = plain_lines(source)
    return [
        match[0][3:].replace("\\\n", " ")
        for match in _COMMENT_OR_LITERAL.finditer(text)
        if match[0].startswith("//%")
        and not match[0].startswith("//%%")
        and not "".join(map(plain_character, text[: match.start()].rpartition("\n")[2])).strip()
    ]


def read(*lines: str) -> list[Given]:
    """The options of all the lines in order. A bracket may stay open from one line to the next."""
    text = _plain("\n".join(lines))
    found: list[Given] = []
    position = 0
    while (position := _skip_blank(text, position)) < len(text):
        match = _FLAG.match(text, position)
        if match is None:
            raise _stray(text[position:].split()[0], found)
        flag = match[0]
        if flag not in FLAGS:
            raise _unknown(flag)
        start = match.end() + (text[match.end() : match.end() + 1] == "=")
        if FLAGS[flag].kind != "switch":
            value, position = _value(flag, text, start)
        else:
            value, position = "", match.end()
        found.append(Given(flag, value))
    return found


def _plain(text: str) -> str:
    """Undo what a word processor does to options: long dashes, curly quotes, odd spaces."""
    text = re.sub(r"(?<!\S)[\u2013\u2014](?=[a-z]{2})", "--", text)
    text = re.sub("[\u201c\u201d]", '"', text)
    pieces = re.split(f"({_QUOTED_WORD.pattern})", text)
    pieces[::2] = ["".join(map(plain_character, piece.replace("×", "x"))) for piece in pieces[::2]]
    return "".join(pieces)


def _skip_blank(text: str, position: int) -> int:
    blank = re.compile(r"(?:\s|#[^\n]*)*").match(text, position)
    return blank.end() if blank else position


def _value(flag: str, text: str, start: int) -> tuple[str, int]:
    option = FLAGS[flag]
    value = ""
    for position, piece, depth in _pieces(text, start, flag, option.is_python):
        at_word = depth == 0 and (position == start or text[position - 1].isspace())
        next_flag = _FLAG.match(text, position) if at_word else None
        if (
            next_flag
            and next_flag[0] in ("-D", "-I")
            and flag != "-D"
            and re.search(r"[-+*/%<>=,]\s*$", value)
        ):
            next_flag = None  # As in `a * -D`.
        if next_flag and flag == "-o" and not value.strip() and next_flag[0] in ("-D", "-I"):
            next_flag = None
        if next_flag:
            break
        if not (piece.startswith("#") and (position == start or text[position - 1].isspace())):
            value += piece
    else:
        position = len(text)
    if not value.strip():
        raise OptionError(f"{flag} needs a value: {option.usage}", option.help)
    return " ".join(value.strip().split("\n")), position


def _pieces(text: str, start: int, flag: str, is_python: bool) -> Iterator[tuple[int, str, int]]:
    """Each character, string or comment, with its position and its depth in brackets."""
    opened: list[str] = []
    position = start
    while position < len(text):
        piece = text[position]
        at_word = position == start or text[position - 1].isspace()
        if piece in "\"'" and (is_python or at_word):
            string = (_STRING if is_python else _QUOTED_WORD).match(text, position)
            if string is None:
                raise OptionError(
                    f"a {piece} in {flag} {text[start:].strip()[:60]} is never closed."
                )
            piece = string[0]
        elif piece == "#" and at_word:
            piece = text[position:].partition("\n")[0]
        yield position, piece, len(opened)
        if is_python and piece in _CLOSERS:
            opened.append(piece)
        elif is_python and opened and piece == _CLOSERS[opened[-1]]:
            opened.pop()
        elif is_python and piece in _CLOSERS.values():
            so_far = text[start : position + 1].strip()
            raise OptionError(f"the last {piece} in {flag} {so_far[-60:]} closes nothing.")
        position += len(piece)
    if opened:
        raise OptionError(f"a {opened[-1]} in {flag} {text[start:].strip()[:60]} is never closed.")


def split_at(text: str, separators: str = ",") -> list[str]:
    """The parts between separators that are outside brackets and quotes."""
    parts = [""]
    for _, piece, depth in _pieces(text, 0, "", True):
        if len(piece) == 1 and piece in separators and not depth:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts if part.strip()]


def _unknown(flag: str) -> OptionError:
    near = [_ALIASES[flag]] if flag in _ALIASES else [o for o in FLAGS if flag.startswith(o + "_")]
    near = near or [option for option in FLAGS if option.startswith(flag)]
    words = {option.lstrip("-"): option for option in FLAGS if option.startswith("--")}
    offer = wording.offer(near or [words[word] for word in wording.nearest(flag[2:], words)])
    return OptionError(f"there is no option {flag}.{offer}", "%%clkernel? lists them all.")


def _stray(word: str, earlier: list[Given]) -> OptionError:
    if word.startswith("-cl-"):
        return OptionError(f"{word} is a build option.", f'Give it as -o "{word}".')
    if f"--{word.lstrip('-')}" in FLAGS:
        return OptionError(f"there is no option {word}. Did you mean --{word.lstrip('-')}?")
    if earlier and not word.startswith("-"):
        return OptionError(f"{earlier[-1].flag} takes no value, but {word} follows it.")
    return OptionError(
        f"{word} is not an option.", "Options look like --global 1024. %%clkernel? lists them."
    )
