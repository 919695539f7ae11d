"""Where a kernel rounds to half, or to as few bits by a mask, on its way to a wider result."""

import re
from collections.abc import Sequence

from tree_sitter import Node

from clexplore.analysis.causes import reading
from clexplore.analysis.causes.flows import Flows
from clexplore.analysis.causes.values import Arithmetic, conversions
from clexplore.source.instrumenting.unit import callee, running_parts
from clexplore.source.names import Type, child, operator, unbracketed

_HALF_ACCESS = re.compile(r"v(load|store)a?_half\w*")
_BITS_OF, _FROM_BITS = re.compile(r"as_u?int\d*"), re.compile(r"as_float\d*")
_EXPONENT, _FRACTION_BITS = 0x7F800000, 23


def first_through_half(kernels: Sequence[Arithmetic]) -> str:
    """The first place where a value is rounded to half and then used again; or nothing."""
    accesses = [(k, node, *_half_access(k, node)) for k in kernels for node in k.nodes]
    loaded = {array for _, _, verb, array in accesses if verb == "load"}
    for kernel, node, verb, array in accesses:
        if verb == "compute" or (verb == "store" and array in loaded):
            return reading.place(reading.excerpt(kernel.unit, node))
    return ""


def first_cut_short(kernels: Sequence[Arithmetic]) -> str:
    """The first place where a float loses its low bits, as for bfloat16, and is used again."""
    for kernel in kernels:
        starts = [node for node in kernel.nodes if _BITS_OF.fullmatch(callee(node))]
        flows = Flows(kernel) if starts else None
        bits = {stop for start in starts if flows for stop in flows.after(start)}
        for node in kernel.nodes:
            if flows and node in bits and _drops_low_bits(kernel, node):
                onward = (each for each in flows.after(node) if isinstance(each, Node))
                if any(_FROM_BITS.fullmatch(callee(each)) for each in onward):
                    return reading.place(reading.excerpt(kernel.unit, node))
    return ""


def _drops_low_bits(kernel: Arithmetic, node: Node) -> bool:
    if operator(node) not in ("&", "&=", ">>", ">>=") or len(parts := running_parts(node)) != 2:
        return False
    text = kernel.unit.code(unbracketed(parts[1])).replace(" ", "")
    if not (literal := re.fullmatch(r"(~?)(0[xX][\da-fA-F]+|[1-9]\d*)[uU]?", text)):
        return False
    number = ~int(literal[2], 0) if literal[1] else int(literal[2], 0)
    if operator(node).startswith(">>"):
        return number < _FRACTION_BITS
    return number & _EXPONENT == _EXPONENT and number % 2 == 0 and number % 2**_FRACTION_BITS > 0


def _half_access(kernel: Arithmetic, node: Node) -> tuple[str, object]:
    """Whether it does "load", "store" or "compute" a half, and in which of the launch's arrays."""
    unit = kernel.unit
    if access := _HALF_ACCESS.fullmatch(callee(node)):
        return access[1], _array(kernel, child(node, "arguments").named_children[-1])
    if unit.is_access(node) and _is_half(unit.type(node)):
        whole, user = kernel.user(node)
        is_stored = user and operator(user) == "=" and child(user, "left") == whole
        return "store" if is_stored else "load", _array(kernel, unit.path(node).root)
    kinds = [unit.type(part) for part in node.named_children]
    is_arithmetic = node.type == "binary_expression" and operator(node) in "+-*/"
    is_made = (is_arithmetic and all(map(_is_half, kinds))) or any(
        _is_half(new) and not _is_half(old) for old, new in conversions(unit, node)
    )
    # What goes straight into an array counts only if it is loaded again.
    store = node if node.type == "assignment_expression" else kernel.user(node)[1]
    if store and operator(store) == "=" and _is_half(unit.type(store)):
        is_made &= not unit.is_access(child(store, "left"))
    return "compute" if is_made else "", None


def _array(kernel: Arithmetic, pointer: Node) -> object:
    """None for all that is not an argument of the launch."""
    parameters = kernel.unit.kernel.parameters
    variable = kernel.unit.variable(kernel.unit.carrier(pointer)[0])
    return kernel.launch.arguments[parameters.index(variable)] if variable in parameters else None


def _is_half(kind: Type) -> bool:
    return kind.name.startswith("half")
