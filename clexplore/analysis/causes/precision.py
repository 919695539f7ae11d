"""Mends for real numbers that are worked out less exactly than their type allows."""

import re
from collections.abc import Iterator

from clexplore.analysis.causes.mends import Mend, after, before, between_arguments, instead
from clexplore.analysis.causes.values import Arithmetic
from clexplore.source.instrumenting.unit import callee
from clexplore.source.names import child, operator

_APPROXIMATE = re.compile(r"(?:native|half|fast)_(\w+)")
_FLOAT_CONSTANT = re.compile(r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?f", re.IGNORECASE)


def approximations(kernel: Arithmetic) -> Iterator[Mend]:
    for node in kernel.nodes:
        if (match := _APPROXIMATE.fullmatch(callee(node))) and not kernel.unit.called(node):
            exact = {"divide": "", "recip": "1.0f / "}.get(match[1], match[1])
            edits = [instead(child(node, "function"), exact)]
            if match[1] == "divide":
                edits += between_arguments(node, ["/"])
            yield kernel.mend(
                node,
                [before(node, "("), *edits, after(node, ")")],
                "approximation",
                "is only approximate. At full precision, the result is right.",
                f"Use {'/' if exact != match[1] else exact}, or accept a larger error.",
            )


def single_precisions(kernel: Arithmetic) -> Iterator[Mend]:
    """In a kernel that has doubles: its float variables, and constants that float rounds."""
    kinds = (kernel.unit.type(node).name for node in kernel.nodes)
    if kernel.real != "double" or not any(kind.startswith("double") for kind in kinds):
        return
    what = "is a float among doubles, and has 7 digits. As a double, the result is right."
    for node in kernel.nodes:
        text = kernel.unit.code(node) if node.type == "number_literal" else ""
        if _FLOAT_CONSTANT.fullmatch(text) and float(text[:-1]) * 2**12 % 1:
            edit = instead(node, text[:-1])
            yield kernel.mend(node, [edit], "approximation", what, f"Write {text[:-1]}.")
        for variable in kernel.unit.declared(node):
            if variable.type.name == "float" and (spelled := kernel.stores(variable)[2]):
                edit, remedy = instead(spelled, "double"), "Declare it as double."
                yield kernel.mend(variable.node, [edit], "approximation", what, remedy)


def may_fuse(kernel: Arithmetic) -> bool:
    products = (node for node in kernel.nodes if operator(node) == "*")
    return any(kernel.unit.type(node).kind == "real" for node in products)
