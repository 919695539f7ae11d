"""The little Python that marking evaluates of a submission: arithmetic on sizes, and no more."""

import ast
import math
import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

_LARGEST, _LARGEST_EXPONENT = 2**64, 64
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (min, max, abs, int, len)},
    **{f"math.{name}": getattr(math, name) for name in ("ceil", "floor", "sqrt", "log2")},
    **{f"np.{name}": getattr(np, name) for name in ("ceil", "floor", "int32", "float32")},
    "ceil": math.ceil,
    "floor": math.floor,
}
LIBRARY = {"math": math, "ceil": math.ceil, "floor": math.floor}
"""What a notebook would have imported, to call those functions."""


class NotArithmetic(Exception):
    pass


def calculate(code: str | ast.expr, names: Mapping[str, Any]) -> Any:
    """Raises NotArithmetic for anything that could have an effect, take long or grow large."""
    try:
        tree = ast.parse(code.strip(), mode="eval").body if isinstance(code, str) else code
        return _value(tree, names)
    except (ArithmeticError, LookupError, RecursionError, SyntaxError, TypeError, ValueError):
        raise NotArithmetic from None


def _number(value: Any) -> Any:
    if not isinstance(value, numbers.Real) or abs(value) > _LARGEST:  # type: ignore[operator]
        raise NotArithmetic
    return value


def _value(node: ast.expr, names: Mapping[str, Any]) -> Any:
    def of(part: ast.expr) -> Any:
        return _value(part, names)

    match node:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names[name]
        case ast.Tuple(parts):
            return tuple(_number(of(part)) for part in parts)
        case ast.UnaryOp(sign, operand):
            return _OPERATORS[type(sign)](_number(of(operand)))
        case ast.BinOp(left, sign, right) | ast.Compare(left, [sign], [right]):
            first, second = _number(of(left)), _number(of(right))
            if isinstance(sign, ast.Pow | ast.LShift) and second > _LARGEST_EXPONENT:
                raise NotArithmetic
            return _number(_OPERATORS[type(sign)](first, second))
        case ast.IfExp(test, body, otherwise):
            if_true, if_false = _number(of(body)), _number(of(otherwise))
            return if_true if of(test) else if_false
        case ast.Attribute(array, "shape" | "size" as name):
            if isinstance(value := of(array), np.ndarray):
                return getattr(value, name)
        case ast.Subscript(shape, index):
            return tuple(map(_number, of(shape)))[of(index)]
        case ast.Slice(start, stop, step):
            return slice(*(part and of(part) for part in (start, stop, step)))
        case ast.Call(function, arguments, []):
            return _FUNCTIONS[ast.unparse(function)](*map(of, arguments))
    raise NotArithmetic
