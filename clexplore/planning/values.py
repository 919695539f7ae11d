"""The values of `-D` and `--let`: as the compiler gets them, and as a table shows them."""

import math
import numbers
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from clexplore.model.errors import OptionError
from clexplore.model.formula import Formula, expression


class _Hexadecimal(int):
    """Keeps its spelling, since in C 0x9E3779B9 is a uint and the same in decimal is a long."""


def _is_macro_value(value: object) -> bool:
    return isinstance(value, numbers.Real | np.bool_ | str)


def macro(text: str, option: str, split: Callable[[str], list[str]]) -> Formula:
    """Python where that gives a number, a string or choices of them; otherwise C text.

    `split` cuts a list's text at its commas, so that `[float, double]` is two choices.
    """
    try:
        python: Formula | None = expression(text, option)
    except OptionError:
        python = None
    is_list = text.startswith("[") and text.endswith("]")
    items = [macro(item, option, split) for item in split(text[1:-1])] if is_list else []

    def compute(values: dict[str, Any]) -> Any:
        try:
            value = python.compute(values) if python else None
        except Exception:
            # No C macro is a comprehension or a range, so such a mistake is worth reporting.
            if text.startswith("range(") or (is_list and " for " in text):
                raise
            value = None
        if isinstance(value, np.ndarray) and "np" in values:
            raise OptionError(f"{option}{text} is an array. For choices, put list(...) round it.")
        if (
            isinstance(value, tuple)
            and value
            and all(isinstance(v, int) for v in value)
            and len(value) > 1
        ):
            raise OptionError(
                f"{option}{text} is a tuple. For choices write {list(value)}; for C text, quote it."
            )
        if re.fullmatch(r"0[xX][\da-fA-F]+", text):
            return _Hexadecimal(text, 16)
        if isinstance(value, float) and value.is_integer() and "/" in text:
            # TS/WPT is an integer to whoever writes C.
            is_whole = all(isinstance(each, int) for each in values.values())
            value = int(value) if is_whole and not re.search(r"\.|\d[eE]", text) else value
        if isinstance(value, range) or _is_macro_value(value):
            return value
        if (
            isinstance(value, list)
            and all(map(_is_macro_value, value))
            and not (is_list and "0x" in text and " for " not in text)
        ):
            return value
        return [item.compute(values) for item in items] if is_list else text

    names = [name for part in filter(None, [python, *items]) for name in part.names]
    return Formula(text, option, tuple(dict.fromkeys(names)), compute)


def c_text(name: str, value: Any) -> str:
    """A macro's value as the compiler gets it."""
    if isinstance(value, _Hexadecimal):
        return hex(value)
    if value is None or isinstance(value, bool | np.bool_ | numbers.Integral):
        return "1" if value is None else str(int(value))
    if isinstance(value, numbers.Real):
        if math.isfinite(value):
            return f"{value}f" if isinstance(value, np.float32) else repr(float(value))
        return "NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY"
    if not isinstance(value, str):
        raise OptionError(f"the macro {name} is a {type(value).__name__}. Give a number or C text.")
    return value


def plain_value(value: Any) -> Any:
    """A value that can stand in a table and in JSON; data is only described."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, tuple) and len(value) <= 16:
        return tuple(map(plain_value, value))
    if isinstance(value, int) and not isinstance(value, bool):
        return int(value)
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return (
        str(value)
        if isinstance(value, numbers.Number)
        else getattr(value, "__name__", type(value).__name__)
    )
