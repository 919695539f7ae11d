"""Mends for integers that overflow, and a copy that tells where an int does."""

import re
from collections.abc import Iterator
from functools import partial

from tree_sitter import Node

from clexplore.analysis.causes.mends import (
    Edit,
    Mend,
    after,
    before,
    between_arguments,
    instead,
    wrapped,
)
from clexplore.analysis.causes.values import COMPARISONS, Arithmetic
from clexplore.source.instrumenting.unit import Function, callee
from clexplore.source.names import Variable, child, operator, unbracketed

_GROWING = ("+", "-", "*", "<<")
_SHRINKING = ("/", "%", ">>", *COMPARISONS)
_BITS = {"char": 8, "uchar": 8, "short": 16, "ushort": 16, "int": 32, "uint": 32}
WITNESS = """
int __clexplore_fits(long __value, int __line) {
    if (__value != (int)__value) printf("\\n__clexplore_overflow %d\\n", __line);
    return (int)__value;
}
"""
OVERFLOW_SEEN = re.compile(r"__clexplore_overflow (\d+)\n")


def overflows(kernel: Arithmetic) -> Iterator[Mend]:
    variables: dict[Variable, None] = {}
    for node in kernel.nodes:
        if callee(node) in ("mul24", "mad24") and not kernel.unit.called(node):
            yield _full_product(kernel, node)
        elif _may_go_below_zero(kernel, node) and _high_bits_matter(kernel, node):
            yield _signed_difference(kernel, node)
        elif _is_growing(kernel, node) and _high_bits_matter(kernel, node):
            yield kernel.mend(
                node,
                _widened(kernel, node),
                "overflow",
                f"overflows: it is worked out as a 32-bit {kernel.scalars[node.id]}, whatever "
                "it is stored in. In 64 bits, the result is right.",
                "Cast an operand to long before the operation, not its result after.",
            )
        elif (variable := kernel.unit.variable(node)) and variable.type.name in _BITS:
            is_small = _BITS[variable.type.name] < 32
            if not variable.is_parameter and (is_small or _high_bits_matter(kernel, node)):
                variables[variable] = None
    yield from filter(None, map(partial(_wider_variable, kernel), variables))
    calls = (node for node in kernel.nodes if kernel.is_narrow(node) and callee(node))
    helpers = (f for c in calls if _high_bits_matter(kernel, c) for f in kernel.unit.called(c))
    yield from filter(None, map(partial(_wider_helper, kernel), dict.fromkeys(helpers)))


def witnesses(kernel: Arithmetic) -> list[Mend]:
    """After `WITNESS`, these change no value, but print where an int overflows."""
    mends = []
    for node in kernel.nodes:
        sign = operator(node)
        if sign.rstrip("=") not in ("+", "-", "*") or kernel.scalars[node.id] != "int":
            continue
        if node.type not in ("binary_expression", "assignment_expression"):
            continue
        left, right = child(node, "left"), child(node, "right")
        end = after(node, f"), {kernel.unit.line(node)})")
        if node.type == "binary_expression" and not kernel.unit.is_constant(node):
            start = (left.end_byte, right.start_byte, f") {sign} (")
            edits = [before(node, "__clexplore_fits((long)("), start, end]
        elif left.type == "identifier" and sign[-1] == "=" and kernel.is_narrow(right):
            call = f"= __clexplore_fits((long){kernel.unit.code(left)} {sign[0]} ("
            edits = [(left.end_byte, right.start_byte, call), end]
        else:
            continue
        # Equal edits count once, so each gets a mark of its own.
        edits = [(a, b, f"{new}/*{node.id}*/") for a, b, new in edits]
        mends.append(kernel.mend(node, edits, "overflow", "", ""))
    return mends


def _is_growing(kernel: Arithmetic, node: Node) -> bool:
    is_binary = node.type == "binary_expression"
    return is_binary and operator(node) in _GROWING and kernel.is_narrow(node)


def _may_go_below_zero(kernel: Arithmetic, node: Node) -> bool:
    is_difference = node.type == "binary_expression" and operator(node) == "-"
    return is_difference and kernel.scalars[node.id] in ("uint", "ulong")


def _high_bits_matter(kernel: Arithmetic, node: Node) -> bool:
    kind, (whole, user) = kernel.converted_to(node), kernel.user(node)
    if user and user.type == "assignment_expression" and child(user, "left") == whole:
        return False
    if kind and kind.number and (kind.kind == "real" or kind.number.scalar.endswith("long")):
        return True
    if user is None or user.type != "binary_expression":
        return False
    if node.type == "identifier" and _is_growing(kernel, user):
        return _high_bits_matter(kernel, user)
    return operator(user) in _SHRINKING


def _widened(kernel: Arithmetic, node: Node) -> list[Edit]:
    edits, pending = [], [node]
    while pending:
        if _is_growing(kernel, part := unbracketed(pending.pop())):
            left = child(part, "left")
            pending += part.named_children
            if not _is_growing(kernel, unbracketed(left)):
                edits += [before(left, "(long)("), after(left, ")")]
    return edits


def _wider_variable(kernel: Arithmetic, variable: Variable) -> Mend | None:
    values, signs, spelled = kernel.stores(variable)
    if not spelled or not (signs & {*_GROWING} or any(map(partial(_is_growing, kernel), values))):
        return None
    edits = [instead(spelled, "long")]
    name = variable.type.name
    return kernel.mend(
        variable.node,
        [*edits, *(edit for value in values for edit in _widened(kernel, value))],
        "overflow",
        f"overflows its type, the {_BITS[name]}-bit {name}. As a long, the result is right.",
        "Declare it as long, and cast an operand of each product to long.",
    )


def _wider_helper(kernel: Arithmetic, helper: Function) -> Mend | None:
    """Its result, with all that it adds up or multiplies on the way there."""
    unit, result = kernel.unit, helper.result.name
    if result not in _BITS:
        return None
    edits = [instead(child(helper.node, "type"), "long")]
    for prototype in unit.parsed.root.named_children:
        declarator = prototype.child_by_field_name("declarator")
        text = unit.code(declarator) if declarator and prototype.type == "declaration" else ""
        if text.partition("(")[0].strip() == helper.name:
            edits.append(instead(child(prototype, "type"), "long"))
    for node in helper.nodes:
        variable = unit.variable(node)
        if node.type == "return_statement":
            edits += _widened(kernel, node.named_children[0])
        elif variable and variable.type.name in _BITS:
            wider = _wider_variable(kernel, variable)
            edits += wider.edits if wider else ()
    return kernel.mend(
        child(child(helper.node, "declarator"), "declarator"),
        edits,
        "overflow",
        f"overflows: it returns a {_BITS[result]}-bit {result}. In 64 bits, the result is right.",
        "Declare its result and the variables that lead to it as long, and cast an operand of "
        "each product to long.",
    )


def _signed_difference(kernel: Arithmetic, node: Node) -> Mend:
    edits = [edit for side in node.named_children for edit in wrapped(side, "(long)")]
    return kernel.mend(
        node,
        [*edits, *(e for side in node.named_children for e in _widened(kernel, side))],
        "overflow",
        "overflows: it is unsigned, so below zero it wraps round to a huge number. As a signed "
        "long, the result is right.",
        "Cast the unsigned operands to long, or keep them in int variables. Ids and sizes, "
        "such as get_global_id(0), are unsigned.",
    )


def _full_product(kernel: Arithmetic, call: Node) -> Mend:
    is_wide = kernel.unit.type(call).width == 1 and _high_bits_matter(kernel, call)
    edits = between_arguments(call, ["*", "+"], "(long)" if is_wide else "")
    return kernel.mend(
        call,
        [instead(child(call, "function"), ""), *edits],
        "overflow",
        f"overflows: {callee(call)} takes factors of 24 bits and gives 32. With a full "
        "multiplication, the result is right.",
        "Use * and cast an operand to long." if is_wide else "Use * instead.",
    )
