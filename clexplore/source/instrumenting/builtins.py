"""What OpenCL's built-in functions do to memory, and how many operations they count as."""

import re
from dataclasses import dataclass

from tree_sitter import Node

from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.unit import callee
from clexplore.source.names import child, operator

HARMLESS = ("printf", "prefetch", "get_fence", "to_global", "to_local", "to_private")
"""These are given pointers, but do not follow them into an array."""

_VECTOR_CALL = re.compile(r"v(load|store)(a?_half)?(\d*)(?:_rt[enpz])?")
_ATOMIC = re.compile(r"atom(?:ic)?_(?!work_item_fence)(\w+?)(?:_explicit)?")
_SECOND_RESULT = {"sincos": 1, "frexp": 1, "modf": 1, "fract": 1, "lgamma_r": 1, "remquo": 2}
# Operations for each component of the first argument, and how many fewer in all.
_GEOMETRY = {"dot": (2, 1), "length": (2, 0), "distance": (3, 0), "normalize": (3, 0)}
_FUSED = {"fma": 2, "mad": 2, "mix": 3, "cross": 3}
_MATHEMATICS = re.compile(
    r"a?(sin|cos|tan)h?(pi)?|atan2|sincos|r?sqrt|cbrt|(exp|log)(2|10)?|expm1|log1p|pow[nr]?|rootn"
    r"|hypot|erfc?|[lt]gamma|fmod|remainder|divide|recip"
)


@dataclass(frozen=True)
class Transfer:
    """What a built-in function does through one of its arguments."""

    kind: str
    argument: int
    count: int = 1
    """How many of the pointer's elements."""
    stride: int = 0
    """The argument before the pointer counts in steps of so many elements."""
    alignment: int = 1
    """In elements."""
    data: int | None = None
    """The argument whose bytes are stored as they are."""
    verb: str = ""
    """Of an atomic."""


def transfers(function: str) -> list[Transfer]:
    if match := _VECTOR_CALL.fullmatch(function):
        width, is_aligned = int(match[3] or 1), match[2] == "a_half"
        stride = 4 if width == 3 and is_aligned else width
        alignment = stride if is_aligned else 1
        if match[1] == "load":
            return [Transfer("read", 1, width, stride, alignment)]
        return [Transfer("write", 2, width, stride, alignment, None if match[2] else 0)]
    if match := _ATOMIC.fullmatch(function):
        if match[1] == "init":
            return [Transfer("write", 0)]
        expected = [Transfer("update", 1)] if match[1].startswith("compare_exchange") else []
        return [Transfer("atomic", 0, verb=match[1]), *expected]
    return [Transfer("write", _SECOND_RESULT[function])] if function in _SECOND_RESULT else []


def operations(node: Node, unit: Typed) -> int:
    """The floating-point operations that a node adds to those of its parts; `sqrt` is one."""
    kind = unit.type(node)
    if node.type == "assignment_expression" and unit.type(child(node, "right")).kind == "real":
        kind = kind if kind.kind == "real" else unit.type(child(node, "right"))
    if kind.kind != "real":
        return 0
    if node.type != "call_expression":
        is_arithmetic = operator(node) in ("+", "-", "*", "/", "+=", "-=", "*=", "/=", "++", "--")
        is_unary = node.type in ("unary_expression", "pointer_expression")
        return kind.width if is_arithmetic and not is_unary and not unit.is_constant(node) else 0
    if callee(node) in unit.definitions:
        return 0
    name = re.sub(r"^(native|half|fast)_", "", callee(node))
    if name in _GEOMETRY:
        each, fewer = _GEOMETRY[name]
        return each * unit.type(child(node, "arguments").named_children[0]).width - fewer
    return _FUSED.get(name, 1 if _MATHEMATICS.fullmatch(name) else 0) * kind.width
