"""Values that depend on other names: an option's Python expression, or a function."""

import ast
import inspect
import math
import numbers
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from clexplore.model.errors import OptionError


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    """As written, or a function's name."""
    option: str
    """What comes before the text in a message, such as `--arg x=`."""
    names: tuple[str, ...]
    compute: Callable[[dict[str, Any]], Any]
    """Takes the values of those `names` that exist."""
    is_function: bool = False

    def __str__(self) -> str:
        return self.option + self.text


def expression(text: str, option: str) -> Formula:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text.strip(), mode="eval")
            code = compile(tree, option, "eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", error)
        raise OptionError(f"{option}{text} is not a Python expression: {reason}.") from None
    nodes = list(ast.walk(tree))
    own = {node.arg for node in nodes if isinstance(node, ast.arg)}
    used = [node for node in nodes if isinstance(node, ast.Name)]
    own |= {node.id for node in used if isinstance(node.ctx, ast.Store)}
    # A name that is also a loop variable counts if the outermost loop reads it: [n for n in n].
    loops = [node.iter for node in nodes if isinstance(node, ast.comprehension)]
    own -= {node.id for loop in loops for node in ast.walk(loop) if isinstance(node, ast.Name)}
    names = tuple(dict.fromkeys(node.id for node in used if node.id not in own))
    return Formula(text.strip(), option, names, lambda values: eval(code, dict(values)))


def operands(condition: Formula) -> list[Formula]:
    """The two sides of a comparison, or of a call such as np.isclose; else nothing."""
    if condition.is_function:
        return []
    node = ast.parse(condition.text, mode="eval").body
    sides: list[ast.expr] = []
    if isinstance(node, ast.Compare):
        sides = [node.left, *node.comparators]
    elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("close", "array_equal")):
        sides = node.args[:2]
    computed = (side for side in sides if not isinstance(side, ast.Constant | ast.Starred))
    return [expression(ast.unparse(side), condition.option) for side in computed]


def from_function(value: Any, option: str) -> Any:
    """A function becomes a formula of its parameters' names; anything else stays as it is."""
    if isinstance(value, Formula | type) or not callable(value):
        return value
    parameters = inspect.signature(value).parameters

    def compute(values: dict[str, Any]) -> Any:
        for name, parameter in parameters.items():
            if name not in values and parameter.default is parameter.empty:
                raise NameError(name=name)
        return value(**values)

    name = getattr(value, "__name__", "function").strip("<>")
    return Formula(f"{name}({', '.join(parameters)})", option, tuple(parameters), compute, True)


def is_choices(value: object) -> bool:
    return isinstance(value, list | range)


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


def names_in(*values: Any) -> set[str]:
    """The names that any formulas among the values, or within mappings of them, read."""
    found: set[str] = set()
    for value in values:
        if isinstance(value, Formula):
            found.update(value.names)
        elif isinstance(value, Mapping):
            found |= names_in(*value.values())
    return found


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
