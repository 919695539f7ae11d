"""What a program's text says of how it rounds."""

import re
from dataclasses import replace

from clexplore.model.program import Program
from clexplore.source.cleaning import without_comments

_APPROXIMATE = re.compile(
    r"\b(?:(?:native|half)_(?:cos|sin|tan|exp|log|powr|divide|recip|r?sqrt)\d*"
    r"|fast_(?:length|distance|normalize))\b"
)
_RELAXED = re.compile(
    r"\b(?:a?(?:sin|cos|tan)(?:h|pi|2)?|sincos|exp(?:m1|\d*)|log\d*|pow[nr]?)(?=\s*\()"
)
_RELAXING = ("-cl-fast-relaxed-math", "-cl-unsafe-math-optimizations")
_EXACT_DIVISIONS = """#define __clexplore_divide(a, b) ((a) / (b))
#define __clexplore_recip(a) (1.0f / (a))"""
_CONSTANT = re.compile(
    r"(?<![\w.])(?:(?P<digits>(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)[fF]?"
    r"|M_(?:PI|E|LN|LOG|SQRT|[12]_)\w*)(?![\w.])"
)
_INTEGER = r"(?:u?(?:char|short|int|long)|unsigned)"
_ROUNDING = re.compile(
    r"\b(?:round|rint|floor|ceil|trunc|modf|fract|atom\w+|fmod|remainder|as_float\d*|convert_\w+|half\d*|vstorea?_half\w*)\b"
    rf"|\((?:\s*{_INTEGER})+\s*\)(?!\s*get_)|\b{_INTEGER}\s+\w+\s*=[^;]*(?:\d[.e]|\.\d)"
)
_DEFINED = re.compile(r"#\s*(?:define|undef|ifn?def|if\b.*defined\W*)\s*$")


def has_loops(program: Program) -> bool:
    pattern = r"\b(?:for|while|goto|atom\w+|\w+_group_(?:reduce|scan)\w+)\b"
    return bool(re.search(pattern, without_comments(program.text)))


def has_atomics(program: Program) -> bool:
    return bool(re.search(r"\batom(?:ic)?_", without_comments(program.text)))


def may_round(program: Program) -> bool:
    """Whether its words suggest that it rounds to whole numbers or to half."""
    return bool(_ROUNDING.search(" ".join([without_comments(program.text), *program.options])))


def approximation(program: Program) -> str:
    """A function that it calls, of which no full accuracy is promised; or nothing."""
    code = without_comments(program.text)
    if found := _APPROXIMATE.search(code):
        return found[0]
    option = next((option for option in program.options if option in _RELAXING), None)
    found = _RELAXED.search(code) if option else None
    return f"{found[0]} under {option}" if found else ""


def with_exact_functions(program: Program) -> Program:
    """Without what `approximation` finds."""
    text = _APPROXIMATE.sub(lambda match: _exact_name(match[0]), program.text)
    options = tuple(option for option in program.options if option not in _RELAXING)
    return replace(program, text=text, options=options).wrapped(before=_EXACT_DIVISIONS)


def _exact_name(name: str) -> str:
    exact = name.partition("_")[2]
    return f"__clexplore_{exact}" if exact in ("divide", "recip") else exact


def with_nudged_constants(program: Program, in_double: bool, also_exact: bool) -> Program:
    """Each constant that binary floats cannot hold, such as 0.1f, made about an ULP larger."""
    text, code = program.text, without_comments(program.text)
    pieces, end, factor = [], 0, 1 + 2.0 ** (-52 if in_double else -23)
    for match in _CONSTANT.finditer(code):
        is_exact = match["digits"] and (float(match["digits"]) * 2**12).is_integer()
        line = code[code.rfind("\n", 0, match.start()) + 1 : match.start()]
        if (also_exact or not is_exact) and not _DEFINED.search(line):
            if digits := match["digits"]:  # Still one token, since a macro may paste a suffix on.
                nudged = f"{float(digits) * factor!r}{match[0].removeprefix(digits)}"
            else:
                nudged = f"({match[0]} * {factor!r}{'' if in_double else 'f'})"
            pieces += [text[end : match.start()], nudged]
            end = match.end()
    return replace(program, text="".join([*pieces, text[end:]]))
