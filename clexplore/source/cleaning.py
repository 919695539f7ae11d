"""Source as people really save and paste it, made plain."""

import re
import unicodedata
from pathlib import Path

from clexplore.model import wording
from clexplore.model.errors import BuildError, OptionError
from clexplore.model.files import working_folder

MAX_SOURCE_BYTES = 4 * 2**20

COMMENT = r"//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)"
LITERAL = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'"""
_CURLY_STRING = r"""[“”„](?:\\.|[^"“”\\\n])*["“”]|"(?:\\.|[^"“”\\\n])*[“”](?![^"\n]*")"""
_PIECES = re.compile(
    rf"(?P<curly>{_CURLY_STRING})|{COMMENT}|{LITERAL}|(?P<odd>[^\t\n -~])", re.DOTALL
)
_COMMENT_OR_LITERAL = re.compile(f"{COMMENT}|{LITERAL}", re.DOTALL)
_LOOKALIKES = {
    **dict.fromkeys("\u2212\u2010\u2011\u2012\u2013\u2014", "-"),
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("\u2217\u00d7", "*"),
    **dict.fromkeys("\f\v\x85\u2028\u2029", " "),
    "\u2264": "<=",
    "\u2265": ">=",
    "\u2260": "!=",
    "\x1a": "",
}
# Other code pages matter only in comments, and a guess at one would garble pasted punctuation.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_DOS_END = b"\x1a"


def too_large(what: str) -> BuildError:
    return BuildError(
        f"{what} is over the limit of 4 MB of source.",
        "Pass large tables as __global or __constant arguments instead.",
    )


def read_text(path: Path) -> str:
    """A file's text, whichever ordinary encoding and line ends it was saved with."""
    import chardet  # Slow to load, and most cells read no file.

    try:
        with path.open("rb") as file:
            data = file.read(4 * MAX_SOURCE_BYTES + 1)
    except (OSError, ValueError) as error:
        siblings = path.parent.glob("*") if isinstance(error, FileNotFoundError) else ()
        reason = getattr(error, "strerror", None) or error
        near = wording.did_you_mean(path.name, (sibling.name for sibling in siblings))
        start = [] if path.is_absolute() else [f"A relative path starts at {working_folder()}."]
        raise OptionError(f"cannot read {path}: {reason}.{near}", *start) from None
    if len(data) > 4 * MAX_SOURCE_BYTES:
        raise too_large(str(path))
    encoding = chardet.detect(
        data.rstrip(_DOS_END), max_bytes=4 * MAX_SOURCE_BYTES, include_encodings=_ENCODINGS
    )["encoding"]
    if not encoding or "\0" in (text := data.decode(encoding, "replace").rstrip("\0")):
        raise BuildError(f"{path} is not a text file.", "Give OpenCL C source, not a binary.")
    return plain_lines(text)


def plain_lines(text: str) -> str:
    return re.sub(r"\r+\n|\r", "\n", text.lstrip("\ufeff"))


def plain_character(character: str) -> str:
    """The ASCII that a pasted character stands for; itself if there is none."""
    if character in _LOOKALIKES:
        return _LOOKALIKES[character]
    category = unicodedata.category(character)
    if category in ("Zs", "Cf"):
        return " " if category == "Zs" else ""
    is_full_width = "\uff01" <= character <= "\uff5e"
    return unicodedata.normalize("NFKC", character) if is_full_width else character


def mend(text: str, file: str, first_line: int) -> tuple[str, list[str]]:
    """Replace what slides and word processors put into code. Returns the text and notes."""
    text = plain_lines(text).encode(errors="replace").decode().replace("\0", " ")
    if text.isascii() and "\x1a" not in text:
        return text, []
    mended: dict[str, list[int]] = {}

    def replace(match: re.Match[str]) -> str:
        if match["curly"]:
            plain, name = f'"{match[0][1:-1]}"', "curly quotes"
        elif match["odd"]:
            plain = plain_character(match[0])
            name = f"{unicodedata.name(match[0], 'control character').lower()}"
            name += f" (U+{ord(match[0]):04X})"
        else:
            return match[0]
        if plain != match[0] and len(lines := mended.setdefault(name, [])) < 50:
            lines.append(first_line + text.count("\n", 0, match.start()))
        return plain

    clean = _PIECES.sub(replace, text)
    notes = []
    for name, lines in mended.items():
        distinct = sorted(set(lines))
        where = wording.listing([*distinct[:4], *(["others"] if len(distinct) > 4 else [])])
        noun = "line" if len(distinct) == 1 else "lines"
        notes.append(f"Mended {name} on {noun} {where}{f' of {file}' if file else ''}.")
    return clean, notes


def blank(match: re.Match[str]) -> str:
    """Spaces in place of a match, so that every line and column stays where it was."""
    return re.sub(r"[^\n]", " ", match[0])


def without_comments(text: str, keep_literals: bool = False) -> str:
    """The text with comments and literals blanked."""
    return _COMMENT_OR_LITERAL.sub(
        lambda match: match[0] if keep_literals and match[0][0] != "/" else blank(match), text
    )
