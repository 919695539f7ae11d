"""Finds the operation that first gives an infinity or a NaN, to which wrong elements are due.

No mend can make such a result right. So a copy puts 1 in place of each such value, and the
operation is named if the wrong elements then change.
"""

import bisect
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from tree_sitter import Node

from clexplore.analysis.causes import mends
from clexplore.analysis.causes.experiments import Experiments
from clexplore.analysis.causes.mends import Mend
from clexplore.analysis.causes.values import Arithmetic
from clexplore.model.findings import Finding, Verification
from clexplore.model.launch import Value
from clexplore.model.schedule import Schedule
from clexplore.model.types import VECTOR_WIDTHS, Array
from clexplore.source.instrumenting.unit import callee
from clexplore.source.names import child, operator

Element = tuple[str, tuple[int, ...]]

_FINITE = "__clexplore_finite"
_INFINITE_CONSTANT = re.compile(r"\b(?:INFINITY|HUGE_VALF?|NAN)\b")
_OVERFLOWS = "overflow", "overflows to infinity"
_WIDER = "If values that large are meant, scale them down first, or compute in a wider type"
# By operator or function: the finding's kind, what happens, and the remedy.
_SOURCES = {
    r"[-+*]|fma|mad|dot|length|distance|pown|ldexp|tgamma": (
        *_OVERFLOWS,
        f"{_WIDER}. For a length there is hypot.",
    ),
    r"exp\w*|sinh|cosh": (
        *_OVERFLOWS,
        "A float holds exp(88), and a double exp(709). Subtract the largest argument first, as a "
        "softmax does, or rearrange so that no argument is positive.",
    ),
    r"/|divide|recip": (
        "not-finite",
        "divides by zero, or by a number so small that it gives infinity",
        "Leave out that case, or add a small number to the divisor.",
    ),
    r"r?sqrt|log\w*|acosh?|asin|atanh|powr?|fmod": (
        "not-finite",
        "gives infinity or NaN",
        "Its argument is out of range, perhaps only by rounding. Leave out that case, or clamp it.",
    ),
}


def lost_elements(failures: Sequence[Verification], outputs: Mapping[str, Array]) -> list[Element]:
    """The first few wrong elements, if they are what an infinity leaves: itself, NaN or zero."""
    reals = {name: np.atleast_1d(each) for name, each in outputs.items() if each.dtype.kind in "fc"}
    wrong = [
        (failure.subject, difference.index)
        for failure in failures
        if failure.subject in reals and not failure.only_unwritten
        for difference in failure.differences
    ]
    if not any(failure.differences for failure in failures):  # A condition names no element.
        firsts = ((name, np.argwhere(~np.isfinite(each))[:1]) for name, each in reals.items())
        wrong = [(name, tuple(index)) for name, first in firsts for index in first.tolist()]
    values = np.array([reals[name][index] for name, index in wrong])
    return wrong if (~np.isfinite(values) | (values == 0)).all() else []


def origin(
    schedule: Schedule,
    kernels: Sequence[Arithmetic],
    outputs: Mapping[str, Array],
    lost: Sequence[Element],
    experiments: Experiments,
) -> Finding | None:
    if not lost or not _has_finite_inputs(schedule):
        return None
    candidates = [mend for kernel in kernels for mend in _replacements(kernel, _named(lost[0]))]
    scalars = dict.fromkeys(["float", *(kernel.real for kernel in kernels)])
    prelude = "".join(
        f"{kind} __attribute__((overloadable)) {_FINITE}({kind} __value) "
        f"{{ return isfinite(__value) ? __value : ({kind})1; }}\n"
        for kind in (f"{scalar}{width}" for scalar in scalars for width in ("", *VECTOR_WIDTHS))
    )

    def changes_them(count: int) -> bool:
        variant = experiments.run(mends.mended(schedule, candidates[:count], prelude))
        return variant.has_run and all(
            name in variant.outputs
            and not np.array_equal(outputs[name].flat[at], variant.outputs[name].flat[at], True)
            for name, index in lost
            for at in [np.ravel_multi_index(index, outputs[name].shape or 1)]
        )

    if not candidates or not changes_them(len(candidates)):
        return None
    counts = range(1, len(candidates))
    return candidates[bisect.bisect_left(counts, True, key=changes_them)].finding


def _named(element: Element) -> str:
    return f"{element[0]}[{', '.join(map(str, element[1]))}]"


def _has_finite_inputs(schedule: Schedule) -> bool:
    scalars = (a for each in schedule.kernels for a in each.arguments if isinstance(a, Value))
    arrays = [*(a.data for a in scalars), *(m.data for m in schedule.uses if not m.is_unset)]
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind in "fc")


def _replacements(kernel: Arithmetic, victim: str) -> Iterator[Mend]:
    """Roughly in the order in which they run: helpers first, and parts before wholes."""
    unit = kernel.unit
    # A running maximum starts at -INFINITY, and sums rightly pass that on.
    passing_on = ("+", "-") if _INFINITE_CONSTANT.search(unit.text) else ()
    for function in reversed(unit.functions):
        for node in sorted(function.nodes, key=lambda node: (node.end_byte, -node.start_byte)):
            kind, name = unit.type(node), _operation(kernel, node)
            if kind.kind != "real" or kind.name.startswith("half") or name in passing_on:
                continue
            for pattern, (finding, what, remedy) in _SOURCES.items():
                if re.fullmatch(pattern, name) and not unit.is_constant(node):
                    what = f"{what}, and the wrong {victim} comes from that."
                    yield kernel.mend(node, _edits(kernel, node), finding, what, remedy)


def _operation(kernel: Arithmetic, node: Node) -> str:
    if node.type == "assignment_expression":
        return operator(node)[:-1] if child(node, "left").type == "identifier" else ""
    if node.type == "binary_expression":
        return operator(node)
    return "" if kernel.unit.called(node) else re.sub("^(native|half|fast)_", "", callee(node))


def _edits(kernel: Arithmetic, node: Node) -> list[mends.Edit]:
    if node.type != "assignment_expression":
        return mends.wrapped(node, _FINITE)
    left, right = child(node, "left"), child(node, "right")
    start = f"= {_FINITE}({kernel.unit.code(left)} {operator(node)[:-1]} ("
    return [(left.end_byte, right.start_byte, start), mends.after(node, f"))/*{node.id}*/")]
