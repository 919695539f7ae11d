"""Makes a plan of the options that were read."""

import keyword
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from clexplore.cell.reader import Given, split_at
from clexplore.cell.table import OPTIONS
from clexplore.kernel import inspected_views, split_build_options
from clexplore.model.errors import OptionError
from clexplore.model.program import Source
from clexplore.planning.formula import Formula, expression, macro
from clexplore.planning.plan import Plan
from clexplore.source.cleaning import without_comments
from clexplore.source.includes import read_source

_NAME = r"[^\W\d]\w*"
_ASSIGNMENT = re.compile(rf"({_NAME})\s*=(?!=)\s*(.*)", re.DOTALL)
_MACRO = re.compile(r"([A-Za-z_]\w*(?:\([\w\s,.]*\))?)\s*(?:=\s*(.*))?", re.DOTALL | re.ASCII)
_CROSSED = re.compile(r"(?<![\w.])[1-9]\d*(?:\s*[xX]\s*\d+)+(?![\w.])")


@dataclass(frozen=True)
class Request:
    plan: Plan
    keep_as: str | None
    no_launch: bool
    quiet: bool
    exercise: Formula | None


def make_request(
    given: Sequence[Given], source: Source | None, variables: Mapping[str, Any]
) -> Request:
    """A later value of an option replaces an earlier one."""
    texts: dict[str, list[str]] = {flag: [] for flag in OPTIONS}
    for each in given:
        texts[each.flag].append(each.text)

    def word(flag: str) -> str | None:
        return _unquoted(texts[flag][-1]) if texts[flag] else None

    def words(flag: str) -> tuple[str, ...]:
        return tuple(w for text in texts[flag] for w in _unquoted(text).replace(",", " ").split())

    def python(flag: str) -> Formula | None:
        return expression(texts[flag][-1], f"{flag} ") if texts[flag] else None

    def shape(flag: str) -> Formula | None:
        return _shape(texts[flag][-1], f"{flag} ") if texts[flag] else None

    def assignments(flag: str) -> dict[str, Formula]:
        pairs = [_assignment(flag, text) for text in texts[flag]]
        return {name: expression(text, f"{flag} {name}=") for name, text in pairs}

    expectations = [(_ASSIGNMENT.fullmatch(t), t) for t in map(_unquoted, texts["--expect"])]
    plan = Plan(
        source=_source(source, word("--file")),
        kernel=word("--kernel"),
        device=word("--device"),
        include_dirs=tuple(map(_unquoted, texts["-I"])),
        build_options=tuple(
            w for text in texts["-o"] for w in split_build_options(_unquoted(text))
        ),
        variables=variables,
        lets=assignments("--let"),
        defines=dict(map(_macro, texts["-D"])),
        args=assignments("--arg"),
        outs=dict(pair for text in texts["--out"] for pair in _outputs(text)),
        global_size=shape("--global"),
        local_size="auto" if word("--local") == "auto" else shape("--local"),
        offset=shape("--offset"),
        pad=bool(texts["--pad"]),
        expected={m[1]: expression(m[2], f"--expect {m[1]}=") for m, _ in expectations if m},
        conditions=tuple(expression(text, "--expect ") for m, text in expectations if not m),
        rtol=python("--rtol"),
        atol=python("--atol"),
        repeat=python("--repeat"),
        timeout=python("--timeout"),
        cold=bool(texts["--cold"]),
        where=tuple(expression(text, "--where ") for text in texts["--where"]),
        budget=python("--budget"),
        bytes=python("--bytes"),
        flops=python("--flops"),
        baseline=python("--baseline"),
        show=words("--show"),
        check=bool(texts["--check"]),
        watch=shape("--watch"),
        slice_ms=python("--slice"),
        inspect=inspected_views(words("--inspect")),
        explore=bool(texts["--explore"]),
    )
    keep_as = word("--as")
    if keep_as is not None and (not keep_as.isidentifier() or keyword.iskeyword(keep_as)):
        raise OptionError(f"--as needs a name for a Python variable, and {keep_as!r} is not one.")
    if keep_as in plan.outs:
        raise OptionError(f"--as {keep_as} would replace the array of --out {keep_as}. Rename it.")
    if texts["--explore"] and texts["--no-launch"]:
        raise OptionError("--explore launches the kernel, and --no-launch forbids it. Keep one.")
    no_launch, quiet = bool(texts["--no-launch"]), bool(texts["--quiet"])
    return Request(plan, keep_as, no_launch, quiet, python("--exercise"))


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if is_quoted else text


def _source(cell: Source | None, file: str | None) -> Source:
    has_code = cell is not None and without_comments(cell.text).strip()
    if file is not None and has_code:
        raise OptionError(
            "--file gives the source, but there is source here too.",
            f'Remove one, or write #include "{file}" in the source.',
        )
    if file is not None:
        return read_source(file)
    if cell is None or not has_code:
        raise OptionError(
            "there is no source.",
            "Write the kernel on the lines below %%clkernel, or give --file PATH.",
        )
    return cell


def _shape(text: str, option: str) -> Formula:
    def as_tuple(crossed: re.Match[str]) -> str:
        return f"({', '.join(re.findall(r'[0-9]+', crossed[0]))})"

    is_grouped = re.fullmatch(r"\d{1,3}(,\d{3})+", text)
    if is_grouped and (",0" in text or int(text.replace(",", "")).bit_count() == 1):
        raise OptionError(
            f"{option}{text} would be a tuple, since commas separate dimensions.",
            f"For one number, write {text.replace(',', '_')}; for a shape, add brackets.",
        )
    return expression(_CROSSED.sub(as_tuple, text), option)


def _assignment(flag: str, text: str) -> tuple[str, str]:
    match = _ASSIGNMENT.fullmatch(_unquoted(text))
    if match is None or not match[2]:
        raise OptionError(f"{flag} needs NAME=EXPR, such as {flag} n=1024, not {text[:60]}")
    return match[1], match[2]


def _outputs(text: str) -> list[tuple[str, Formula | None]]:
    if re.fullmatch(rf"{_NAME}([\s,]+{_NAME})*", text):
        return [(name, None) for name in re.findall(_NAME, text)]
    match = _ASSIGNMENT.fullmatch(text)
    if match is None:
        raise OptionError(f"--out needs NAME or NAME=SHAPE, not {text[:60]}")
    return [(match[1], _shape(match[2], f"--out {match[1]}="))]


def _macro(text: str) -> tuple[str, Any]:
    match = _MACRO.fullmatch(_unquoted(text))
    if match is None:
        raise OptionError(f"-D needs NAME or NAME=VALUE, not {text[:60]}")
    name, value = match.groups()
    if value is None:
        return name, 1
    if re.fullmatch(r"[\w.]+(\s+\w+=[\w.]+)+", value):
        raise OptionError(f"-D {text} holds several macros. Give each a -D of its own.")
    if "(" in name or not value:
        return name, _unquoted(value)
    return name, macro(value, f"-D {name}=", split_at)
