"""Values that depend on other names: an option's Python expression, or a function."""

import ast
import inspect
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from clexplore.model.errors import OptionError
from clexplore.model.presentable import Presentable


@dataclass(frozen=True, eq=False)
class Formula:
    text: str
    """As written, or a function's name."""
    option: str
    """What comes before the text in a message, such as `--arg x=`."""
    names: tuple[str, ...]
    compute: Callable[[dict[str, Any]], Any]
    """Takes the values of those `names` that exist."""
    function: Callable[..., Any] | None = None
    """If it was given as one."""

    @property
    def is_function(self) -> bool:
        return self.function is not None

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
    if isinstance(value, Formula | type | Presentable) or not callable(value):
        return value
    parameters = inspect.signature(value).parameters

    def compute(values: dict[str, Any]) -> Any:
        for name, parameter in parameters.items():
            if name not in values and parameter.default is parameter.empty:
                raise NameError(name=name)
        return value(**values)

    name = getattr(value, "__name__", "function").strip("<>")
    return Formula(f"{name}({', '.join(parameters)})", option, tuple(parameters), compute, value)


def is_choices(value: object) -> bool:
    return isinstance(value, list | range)


def names_in(*values: Any) -> set[str]:
    """The names that any formulas among the values, or within mappings of them, read."""
    found: set[str] = set()
    for value in values:
        if isinstance(value, Formula):
            found.update(value.names)
        elif isinstance(value, Mapping):
            found |= names_in(*value.values())
    return found
