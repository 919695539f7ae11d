"""Plain spellings of the signs in reports, for streams that lack them, as cp1252 does."""

import codecs
import sys

IN_ASCII = "clexplore.ascii"
"""The name of an error handler for encoding."""

_SPELLINGS = {
    "µ": "u",
    "×": "x",
    "±": "+-",
    "²": "^2",
    "³": "^3",
    "⁶": "^6",
    "–": "-",
    "…": "...",
    "→": "->",
    "≈": "~",
    "≠": "!=",
    "≥": ">=",
    "✓": "+",
    "✗": "x",
    "★": "*",
    "○": "o",
    "█": "#",
    "·": "-",
}


def _spell(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    signs = error.object[error.start : error.end]
    return "".join(_SPELLINGS.get(sign, "?") for sign in signs), error.end


codecs.register_error(IN_ASCII, _spell)


def printable(text: str) -> str:
    """The text as `print` can write it now."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return text.encode(encoding, IN_ASCII).decode(encoding)
