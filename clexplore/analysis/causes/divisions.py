"""Mends for a division of integers whose fraction was meant."""

import re
from collections.abc import Iterator
from functools import partial

from tree_sitter import Node

from clexplore.analysis.causes.mends import Mend, after, before, instead
from clexplore.analysis.causes.values import Arithmetic
from clexplore.source.names import Variable, child, operator
from clexplore.source.parsing import walk


def divisions(kernel: Arithmetic) -> Iterator[Mend]:
    for node in [*kernel.nodes, *_constant_fractions(kernel)]:
        if node.type != "binary_expression" or operator(node) != "/":
            continue
        kind, is_constant = kernel.unit.type(node), node.id not in kernel.owners
        if is_constant or (kind.kind == "integer" and _fraction_matters(kernel, node)):
            left, width = child(node, "left"), "" if kind.width == 1 else kind.width
            cast = f"convert_{kernel.real}{width}" if width else f"({kernel.real})"
            written = kernel.unit.spelling(left)
            written = f"({written})" if width or left.type == "binary_expression" else written
            divisor = kernel.unit.spelling(child(node, "right"))
            # No operator converts a vector, so both sides need it.
            divisor = f"{cast}({divisor})" if width else divisor
            sides = node.named_children if width else [left]
            yield kernel.mend(
                node,
                [e for side in sides for e in (before(side, f"{cast}("), after(side, ")"))],
                "integer-division",
                "is an integer division, which drops the fraction. Divided as "
                f"{kernel.real}, the result is right.",
                f"Convert before dividing: {cast}{written} / {divisor}",
            )
    used = (kernel.unit.variable(node) for node in kernel.nodes if _is_used_as_real(kernel, node))
    yield from filter(None, map(partial(_real_variable, kernel), dict.fromkeys(filter(None, used))))


def _fraction_matters(kernel: Arithmetic, node: Node) -> bool:
    is_scaled = False
    while not ((kind := kernel.converted_to(node)) and kind.kind == "real"):
        user = kernel.user(node)[1]
        if user is None or user.type == "subscript_expression":
            return False
        is_arithmetic = user.type.endswith("ary_expression") and operator(user) in "+-*/"
        if not is_arithmetic and user.type != "conditional_expression":
            return is_scaled and user.type != "binary_expression"
        node, is_scaled = user, is_scaled or operator(user) == "*"
    return True


def _constant_fractions(kernel: Arithmetic) -> Iterator[Node]:
    """Such as `__constant float third = 1 / 3;`, outside every function."""
    unit = kernel.unit
    for declaration in unit.parsed.root.named_children:
        for variable in unit.declared(declaration):
            if variable.initial_value and variable.type.layers[-1].kind == "real":
                for node in walk(variable.initial_value):
                    if re.fullmatch(r"\d+\s*/\s*\d+", unit.code(node)):
                        yield node


def _is_used_as_real(kernel: Arithmetic, node: Node) -> bool:
    return (
        node.type == "identifier"
        and bool(kernel.scalars[node.id])
        and _fraction_matters(kernel, node)
    )


def _real_variable(kernel: Arithmetic, variable: Variable) -> Mend | None:
    values, signs, spelled = kernel.stores(variable)
    dividends = [child(value, "left") for value in values if operator(value) == "/"]
    if not spelled or not (dividends or "/" in signs):
        return None
    cast = f"({kernel.real})("
    casts = (edit for left in dividends for edit in (before(left, cast), after(left, ")")))
    return kernel.mend(
        variable.node,
        [instead(spelled, kernel.real), *casts],
        "integer-division",
        "holds the result of an integer division, which drops the fraction. As a "
        f"{kernel.real}, the result is right.",
        f"Declare it as {kernel.real}, and convert before dividing.",
    )
