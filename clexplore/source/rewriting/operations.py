"""Counts floating-point operations. The compiler decides each expression's type and width."""

import re

from tree_sitter import Node

from clexplore.model.types import VECTOR_WIDTHS
from clexplore.source.names import Names, child, operator, unbracketed
from clexplore.source.parsing import text_of

_WIDTHS = ", ".join(
    f"{scalar}{width if width > 1 else ''}: {width}"
    for scalar in ("float", "double")
    for width in (1, *VECTOR_WIDTHS)
)
LANES_MACRO = f"#define CLEXPLORE_LANES(e) _Generic(e, {_WIDTHS}, default: 0)"

_LONGEST_TYPED = 48
# Operations for each component of the first argument, and how many fewer in all.
_GEOMETRY = {"dot": (2, 1), "length": (2, 0), "distance": (3, 0), "normalize": (3, 0)}
_FUSED = {"fma": 2, "mad": 2, "mix": 3, "cross": 3}
_MATHEMATICS = re.compile(
    r"a?(sin|cos|tan)h?(pi)?|atan2|sincos|r?sqrt|cbrt|(exp|log)(2|10)?|expm1|log1p|pow[nr]?|rootn"
    r"|hypot|erfc?|[lt]gamma|fmod|remainder|divide|recip"
)


def _is_arithmetic(node: Node | None) -> bool:
    return node is not None and node.type == "binary_expression" and operator(node) in set("+-*/")


def _lanes(node: Node, names: Names) -> str:
    return f"CLEXPLORE_LANES(({' '.join(names.parsed.spelling(node).split())}))"


def operations(node: Node, names: Names) -> str:
    """C for the operations that evaluating this node adds to those of its parts, or nothing.

    A whole tree of `+ - * /` is counted at its root. A function such as `sqrt` counts as one.
    """
    if node.type == "assignment_expression" and operator(node) in ("+=", "-=", "*=", "/="):
        return "" if _is_integer(child(node, "left"), names) else _lanes(child(node, "left"), names)
    if node.type == "update_expression" and not _is_integer(child(node, "argument"), names):
        return _lanes(child(node, "argument"), names)
    if node.type == "call_expression":
        return _of_call(node, names)
    outer = node.parent
    while outer is not None and outer.type == "parenthesized_expression":
        outer = outer.parent
    if not _is_arithmetic(node) or _is_arithmetic(outer):
        return ""
    tree, leaves, pending = [], [], [node]
    while pending:
        current = unbracketed(pending.pop())
        if _is_arithmetic(current):
            tree.append(current)
            pending += [child(current, "left"), child(current, "right")]
        else:
            leaves.append(current)
    # Either may have to stay a constant expression, which a counter would spoil.
    is_constant = all(
        names.parsed.spelling(leaf)[0] in "-.0123456789" and not leaf.child_count for leaf in leaves
    )
    if is_constant or all(_is_integer(leaf, names) for leaf in leaves):
        return ""
    if len(tree) > _LONGEST_TYPED:
        return f"{len(tree)} * {_lanes(node, names)}"
    return " + ".join(_lanes(each, names) for each in tree)


def _is_integer(node: Node, names: Names) -> bool:
    node = unbracketed(node)
    if variable := names.variable(node):
        return variable.has_integers or variable.depth > 0
    if node.type == "number_literal":
        return bool(
            re.fullmatch(r"-?(0x[\da-f]+|\d+)[ul]*|[a-z_]\w*", names.parsed.spelling(node), re.I)
        )
    if node.type == "call_expression":
        return bool(
            re.fullmatch(r"get_(global|local|group|num)_\w+", text_of(child(node, "function")))
        )
    # An undeclared name is an enumerator, and the other operators give only integers.
    is_other_operator = node.type == "binary_expression" and not _is_arithmetic(node)
    return is_other_operator or node.type in ("identifier", "sizeof_expression", "char_literal")


def _of_call(node: Node, names: Names) -> str:
    name = re.sub(r"^(native|half|fast)_", "", text_of(child(node, "function")))
    arguments = child(node, "arguments").named_children
    if not arguments:
        return ""
    if name in _GEOMETRY:
        each, fewer = _GEOMETRY[name]
        return f"{each} * {_lanes(arguments[0], names)} - {fewer}"
    if name in _FUSED or _MATHEMATICS.fullmatch(name):
        return f"{_FUSED.get(name, 1)} * {_lanes(node, names)}"
    return ""
