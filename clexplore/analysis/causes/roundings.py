"""Where a kernel rounds more coarsely than its type does: to whole numbers, or to half.

Launches on other inputs take that for the type's own rounding, so the source must tell.
"""

import re
from collections.abc import Iterator, Sequence

from tree_sitter import Node

from clexplore.analysis.causes import reading
from clexplore.analysis.causes.mends import Edit, Mend, instead
from clexplore.analysis.causes.values import COMPARISONS, Arithmetic, conversions
from clexplore.source.instrumenting.unit import callee, running
from clexplore.source.names import Type, Variable, child, operator, unbracketed

_TO_WHOLE = re.compile(r"round|rint|floor|ceil|trunc|convert_u?(char|short|int|long)\w*")
_HALF_ACCESS = re.compile(r"v(load|store)a?_half\w*")
_ON_INTEGERS = ("%", "&", "|", "^", "<<", ">>", *COMPARISONS)
_TAKES_INTEGERS = re.compile(r"v(load|store)\w+|ldexp|pown|rootn|read_image\w+")
_WHAT = "rounds to a whole number. Without that, the result is right."


def first_to_whole(kernels: Sequence[Arithmetic]) -> str:
    """The first place where a real number is made whole, for whatever end; or nothing."""
    for kernel in kernels:
        for node in kernel.nodes:
            kinds = [(old.kind, new.kind) for old, new in conversions(kernel.unit, node)]
            if _rounded(kernel, node) or ("real", "integer") in kinds:
                return reading.place(reading.excerpt(kernel.unit, node))
    return ""


def first_through_half(kernels: Sequence[Arithmetic]) -> str:
    """The first place where a value is rounded to half and then used again; or nothing."""
    accesses = [(k, node, *_half_access(k, node)) for k in kernels for node in k.nodes]
    loaded = {array for _, _, verb, array in accesses if verb == "load"}
    for kernel, node, verb, array in accesses:
        if verb == "compute" or (verb == "store" and array in loaded):
            return reading.place(reading.excerpt(kernel.unit, node))
    return ""


def stray_roundings(kernel: Arithmetic) -> Iterator[Mend]:
    """For roundings to whole numbers whose result goes on as a real number."""
    unit, meant = kernel.unit, _meant(kernel)
    for node in kernel.nodes:
        if node.id not in meant and (value := _rounded(kernel, node)):
            is_call = node.type == "call_expression"
            name = child(node, "function" if is_call else "type")
            edits = [instead(name, "" if is_call else kernel.real), *_less_half(kernel, [value])]
            remedy = "Leave it out, or round the right value too."
            yield kernel.mend(node, edits, "approximation", _WHAT, remedy)
        for variable in unit.declared(node):
            values, _, spelled = kernel.stores(variable)
            is_scalar = variable.type.kind == "integer" and variable.type.width == 1
            if not (spelled and is_scalar) or any(value.id in meant for value in values):
                continue
            if any(unit.type(each).kind == "real" or _rounded(kernel, each) for each in values):
                what, remedy = f"is an integer, and so {_WHAT}", f"Declare it as {kernel.real}."
                edits = [instead(spelled, kernel.real), *_less_half(kernel, values)]
                yield kernel.mend(variable.node, edits, "approximation", what, remedy)


def _rounded(kernel: Arithmetic, node: Node) -> Node | None:
    """The real number that a call or a cast makes whole."""
    unit, value = kernel.unit, None
    if _TO_WHOLE.fullmatch(callee(node)) and not unit.called(node):
        value = child(node, "arguments").named_children[0]
    elif node.type == "cast_expression" and kernel.scalars[node.id]:
        value = child(node, "value")
    return value if value and unit.type(value).kind == "real" else None


def _less_half(kernel: Arithmetic, values: Sequence[Node]) -> Iterator[Edit]:
    """In `floor(x + 0.5f)`, the half is a part of the rounding."""
    for value in map(unbracketed, values):
        for term in value.named_children if operator(value) == "+" else ():
            if re.fullmatch(r"0?\.50*[fF]?", kernel.unit.code(term)):
                yield instead(term, "0")


def _meant(kernel: Arithmetic) -> set[int]:
    """The nodes that lead to an index, a count, or a remainder such as `x - floor(x)`."""
    unit = kernel.unit

    def reals(node: Node | None) -> set[Variable]:
        variables = map(unit.variable, running(node) if node else ())
        return {each for each in variables if each and not each.has_integers}

    rounded = {variable for node in kernel.nodes for variable in reals(_rounded(kernel, node))}
    pending = []
    for node in kernel.nodes:
        sign, parts = operator(node), node.named_children
        if _TAKES_INTEGERS.fullmatch(callee(node)):
            parts = child(node, "arguments").named_children
        elif sign in ("-", "-=") and len(parts) == 2 and rounded & reals(parts[0]):
            pending.append(parts[1])
            continue
        elif not (sign in _ON_INTEGERS or any(unit.type(part).target for part in parts)):
            continue
        pending += [part for part in parts if unit.type(part).kind == "integer"]
    meant: set[int] = set()
    while pending:
        if (node := pending.pop()).id not in meant:
            meant.add(node.id)
            variable = unit.variable(node)
            pending += kernel.stores(variable)[0] if variable else node.named_children
    return meant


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
