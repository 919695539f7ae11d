"""Reads Python keywords into a plan, each by its option's kind."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.formula import Formula, from_function
from clexplore.model.plan import OPTIONS, Kind, Plan
from clexplore.model.spelling import before_value, spell
from clexplore.planning.conflicts import check_conflicts, swap_pair, view_names
from clexplore.source.includes import split_build_options

KEYWORDS = {option.keyword: name for name, option in OPTIONS.items() if option.keyword}
"""Each with the plan's field for it."""


def with_keywords(plan: Plan, keywords: Mapping[str, Any]) -> Plan:
    """None leaves an option as it is, and macros add to those that the plan has."""
    changes = {}
    for keyword, value in keywords.items():
        if keyword not in KEYWORDS:
            near = wording.did_you_mean(keyword, [*KEYWORDS, "progress"])
            raise OptionError(f"there is no option {keyword}.{near}")
        if value is not None:
            changes[KEYWORDS[keyword]] = _READERS[OPTIONS[KEYWORDS[keyword]].kind](
                KEYWORDS[keyword], value
            )
    changes["defines"] = {**plan.defines, **changes.get("defines", {})}
    # Plain arguments are like a notebook's variables: other expressions can read them.
    args = changes.get("args", {})
    changes["args"] = {name: value for name, value in args.items() if isinstance(value, Formula)}
    variables = {name: value for name, value in args.items() if name not in changes["args"]}
    return check_conflicts(replace(plan, variables=variables, in_flags=False, **changes))


def _formula(field: str, value: Any) -> Any:
    return from_function(value, before_value(field))


def _formulas(field: str, values: Any) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        raise OptionError(
            f"the values for {spell(field)} are a {type(values).__name__}, not a dict."
        )
    return {name: from_function(value, before_value(field, name)) for name, value in values.items()}


def _names(field: str, names: Any) -> tuple[str, ...]:
    if isinstance(names, str):
        return tuple(names.replace(",", " ").split())
    if not isinstance(names, list | tuple | set) or not all(isinstance(n, str) for n in names):
        raise OptionError(f"{spell(field)} takes names, not a {type(names).__name__} of data.")
    return tuple(names)


def _expectations(field: str, value: Any) -> tuple[tuple[str | None, Any], ...]:
    found: list[tuple[str | None, Any]] = []
    for each in value if isinstance(value, Sequence) else [value]:
        if not isinstance(each, Mapping) and not callable(each):
            raise OptionError('expect takes {"name": right_value}, a function, or a list of them.')
        found += (
            [(None, _formula(field, each))] if callable(each) else _formulas(field, each).items()
        )
    return tuple(found)


def _conditions(field: str, value: Any) -> tuple[Formula, ...]:
    given = value if isinstance(value, list | tuple) else [value]
    if not all(map(callable, given)):
        raise OptionError(f"{spell(field)} takes a function, or a list of them.")
    return tuple(_formula(field, each) for each in given)


def _pairs(field: str, value: Any) -> tuple[tuple[str, str], ...]:
    """One pair, as two names or as one text; or a list or a dict of pairs."""
    given = list(value.items()) if isinstance(value, Mapping) else value
    is_list = isinstance(given, list | tuple)
    is_one = not is_list or any(isinstance(each, str) and each.isidentifier() for each in given)
    return tuple(swap_pair(_names(field, each)) for each in ([given] if is_one else given))


_READERS: dict[Kind, Callable[[str, Any], Any]] = {
    "switch": lambda _, value: bool(value),
    "word": lambda _, value: value,
    "names": _names,
    "views": lambda field, value: view_names(_names(field, value)),
    "folders": lambda _, value: (value,) if isinstance(value, str | Path) else tuple(value),
    "build options": lambda _, value: (
        list(value) if isinstance(value, list) else split_build_options(value)
    ),
    "expression": _formula,
    "shape": _formula,
    "assignments": _formulas,
    "macros": _formulas,
    "outputs": lambda field, value: _formulas(
        field, value if isinstance(value, Mapping) else dict.fromkeys(_names(field, value))
    ),
    "expectations": _expectations,
    "conditions": _conditions,
    "pairs": _pairs,
}
