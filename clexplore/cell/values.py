"""Reads the options' texts into a plan, each by its option's kind."""

import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from clexplore.cell.reader import Given, split_at
from clexplore.model.errors import OptionError
from clexplore.model.formula import Formula, expression
from clexplore.model.plan import OPTIONS, Kind, Option, Plan
from clexplore.model.program import Source
from clexplore.planning.conflicts import check_conflicts, swap_pair, view_names
from clexplore.planning.values import macro
from clexplore.source.cleaning import plain_lines, without_comments
from clexplore.source.includes import in_this_folder, read_source, split_build_options

_NAME = r"[^\W\d]\w*"
_ASSIGNMENT = re.compile(rf"({_NAME})\s*=(?!=)\s*(.*)", re.DOTALL)
_MACRO = re.compile(r"([A-Za-z_]\w*(?:\([\w\s,.]*\))?)\s*(?:=\s*(.*))?", re.DOTALL | re.ASCII)
_CROSSED = re.compile(r"(?<![\w.])[1-9]\d*(?:\s*[xX]\s*\d+)+(?![\w.])")


def make_plan(given: Sequence[Given], source: Source | None, variables: Mapping[str, Any]) -> Plan:
    """A later value of an option replaces an earlier one."""
    values: dict[str, Any] = {}
    for name, option in OPTIONS.items():
        if texts := [each.text for each in given if each.flag == option.flag]:
            choices = _word_choices(option, texts) if option.axis else None
            values[name] = _READERS[option.kind](option.flag, texts) if choices is None else choices
    plan = Plan(_source(source, values.get("file")), variables, **values)
    kept = plan.keep_as
    if kept is not None and (not kept.isidentifier() or keyword.iskeyword(kept)):
        raise OptionError(f"--as needs a name for a Python variable, and {kept!r} is not one.")
    if kept in plan.outs:
        raise OptionError(f"--as {kept} would replace the array of --out {kept}. Rename it.")
    return check_conflicts(plan)


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] == text[-1] and text[0] in "\"'"
    return text[1:-1] if is_quoted else text


def _word_choices(option: Option, texts: list[str]) -> list[str] | None:
    """From `[a, "b c"]`. Build options that are given apart go with each of the choices."""
    found, has_choices = [""], False
    for text in map(_unquoted, texts if option.kind == "build options" else texts[-1:]):
        items = [text]
        if text.startswith("["):
            if not text.endswith("]"):
                raise OptionError(
                    f"a [ in {option.flag} {text[:60]} is never closed.",
                    'Quote a choice that starts with a dash: ["", "-DFAST"].',
                )
            items, has_choices = [*map(_unquoted, split_at(text[1:-1]))], True
        found = [f"{earlier} {item}".strip() for earlier in found for item in items]
    return found if has_choices else None


def _expression(flag: str, text: str) -> Formula | str:
    text = text.removesuffix("%") if flag == "--fail-if-slower" else text
    is_file = flag == "--baseline" and re.fullmatch(r"[^()'\"]+\.json", text)
    return text if is_file else expression(text, f"{flag} ")


def _source(cell: Source | None, file: str | None) -> Source:
    has_code = cell is not None and without_comments(cell.text, keep_literals=True).strip()
    if cell and has_code:
        _refuse_bare_options(cell)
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
    return in_this_folder(cell)


def _refuse_bare_options(cell: Source) -> None:
    code = without_comments(plain_lines(cell.text), keep_literals=True).split("\n")
    number, line = next((n, text.strip()) for n, text in enumerate(code) if text.strip())
    if re.match(r"--[a-z]|-[DIo]|[\u2013\u2014][a-z]", line):
        raise OptionError(
            f"line {cell.first_line + number} holds options, but only the %%clkernel line and "
            "lines that start with //% may.",
            f"Write: //% {line[:200]}",
        )


def _shape(text: str, option: str) -> Formula | str:
    def as_tuple(crossed: re.Match[str]) -> str:
        return f"({', '.join(re.findall(r'[0-9]+', crossed[0]))})"

    if option == "--local " and _unquoted(text) == "auto":
        return "auto"
    is_grouped = re.fullmatch(r"\d{1,3}(,\d{3})+", text)
    if is_grouped and (",0" in text or int(text.replace(",", "")).bit_count() == 1):
        raise OptionError(
            f"{option}{text} would be a tuple, since commas separate dimensions.",
            f"For one number, write {text.replace(',', '_')}; for a shape, add brackets.",
        )
    return expression(_CROSSED.sub(as_tuple, text), option)


def _assignment(flag: str, text: str) -> tuple[str, Formula]:
    match = _ASSIGNMENT.fullmatch(_unquoted(text))
    if match is None or not match[2]:
        raise OptionError(f"{flag} needs NAME=EXPR, such as {flag} n=1024, not {text[:60]}")
    return match[1], expression(match[2], f"{flag} {match[1]}=")


def _expectation(flag: str, text: str) -> tuple[str | None, Formula]:
    is_value = _ASSIGNMENT.fullmatch(_unquoted(text))
    return _assignment(flag, text) if is_value else (None, expression(_unquoted(text), f"{flag} "))


def _names(_: str, texts: list[str]) -> tuple[str, ...]:
    return tuple(word for text in texts for word in _unquoted(text).replace(",", " ").split())


def _outputs(text: str) -> list[tuple[str, Any]]:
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


_READERS: dict[Kind, Callable[[str, list[str]], Any]] = {
    "switch": lambda *_: True,
    "word": lambda _, texts: _unquoted(texts[-1]),
    "names": _names,
    "pairs": lambda flag, texts: tuple(swap_pair(_names(flag, [text])) for text in texts),
    "views": lambda flag, texts: view_names(_names(flag, texts)),
    "folders": lambda _, texts: tuple(map(_unquoted, texts)),
    "build options": lambda _, texts: split_build_options(" ".join(map(_unquoted, texts))),
    "expression": lambda flag, texts: _expression(flag, texts[-1]),
    "shape": lambda flag, texts: _shape(texts[-1], f"{flag} "),
    "assignments": lambda flag, texts: dict(_assignment(flag, text) for text in texts),
    "macros": lambda _, texts: dict(map(_macro, texts)),
    "outputs": lambda _, texts: dict(pair for text in texts for pair in _outputs(text)),
    "expectations": lambda flag, texts: tuple(_expectation(flag, text) for text in texts),
    "conditions": lambda flag, texts: tuple(expression(text, f"{flag} ") for text in texts),
}
