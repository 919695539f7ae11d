"""Finds the operation that first gives an infinity or a NaN, to which wrong elements are due.

No mend can make such a result right. So a copy puts a number in place of each such value that
comes from finite operands, and the operation is named if a wrong element then changes.
"""

import bisect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from tree_sitter import Node

from clexplore.analysis.causes import mends
from clexplore.analysis.causes.experiments import Experiments
from clexplore.analysis.causes.mends import Mend
from clexplore.analysis.causes.values import Arithmetic
from clexplore.model.findings import Finding, Verification
from clexplore.model.launch import Value
from clexplore.model.schedule import Schedule
from clexplore.model.types import Array
from clexplore.source.instrumenting.unit import callee, running
from clexplore.source.names import child, operator

Element = tuple[str, tuple[int, ...]]

# Infinity becomes a huge number, so that a harmless one, as in 1 / (1 + exp(x)), stays harmless.
_PRELUDE = r"""
#define __clx_take(name, value) __auto_type name = +(value); \
    __auto_type name##_ok = name - name == 0; __clx_ok &= all(name##_ok * -name##_ok);
#define __clx_made(operands, value) ({ int __clx_ok = 1; operands __auto_type __clx_r = value; \
    __typeof__(__clx_r) __clx_one = 1, __clx_huge = copysign(__clx_one * 0x1p60f, __clx_r); \
    __clx_ok ? (isnan(__clx_r) ? __clx_one : isinf(__clx_r) ? __clx_huge : __clx_r) : __clx_r; })
#define __clx_infix(a, sign, b) \
    __clx_made(__clx_take(__clx_a, a) __clx_take(__clx_b, b), __clx_a sign __clx_b)
#define __clx_call1(f, a) __clx_made(__clx_take(__clx_a, a), f(__clx_a))
#define __clx_call2(f, a, b) \
    __clx_made(__clx_take(__clx_a, a) __clx_take(__clx_b, b), f(__clx_a, __clx_b))
#define __clx_call3(f, a, b, c) __clx_made(__clx_take(__clx_a, a) __clx_take(__clx_b, b) \
    __clx_take(__clx_c, c), f(__clx_a, __clx_b, __clx_c))
"""
_AS_GOOD_AS_ZERO = 2.0**-40
_EFFECTS = ("assignment_expression", "update_expression")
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
    candidates = [mend for kernel in kernels for mend in _replacements(kernel)]
    answered: set[int] = set()

    @cache
    def victim(count: int) -> str:
        """A wrong element that changes under the first so many replacements."""
        others = experiments.run(mends.mended(schedule, candidates[:count])).outputs
        answered.update([count] if others else [])
        for name, index in lost:
            if name in others:
                old, new = (np.atleast_1d(each[name])[index] for each in (outputs, others))
                if np.isfinite(new) and (old != 0 or abs(complex(new)) > _AS_GOOD_AS_ZERO):
                    return _named((name, index))
        return ""

    if not candidates or not victim(len(candidates)):
        return None
    first = bisect.bisect_left(range(1, len(candidates)), True, key=lambda n: bool(victim(n)))
    # A variant that had no time to run says nothing of the operations that it was to clear.
    if first not in answered | {0}:
        return None
    found = candidates[first].finding
    message = f"{found.message}, and the wrong {victim(first + 1)} comes from that."
    return replace(found, message=message)


def _named(element: Element) -> str:
    return f"{element[0]}[{', '.join(map(str, element[1]))}]"


def _has_finite_inputs(schedule: Schedule) -> bool:
    scalars = (a for each in schedule.kernels for a in each.arguments if isinstance(a, Value))
    arrays = [*(a.data for a in scalars), *(m.data for m in schedule.uses if not m.is_unset)]
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind in "fc")


def _replacements(kernel: Arithmetic) -> Iterator[Mend]:
    """Roughly in the order in which they run: helpers first, and parts before wholes."""
    unit = kernel.unit
    for function in reversed(unit.functions):
        for node in sorted(function.nodes, key=lambda node: (node.end_byte, -node.start_byte)):
            kind, name = unit.type(node), _operation(kernel, node)
            if kind.kind != "real" or kind.name.startswith("half"):
                continue
            for pattern, (finding, what, remedy) in _SOURCES.items():
                if re.fullmatch(pattern, name) and not unit.is_constant(node):
                    mend = kernel.mend(node, _edits(kernel, node), finding, what, remedy)
                    yield replace(mend, prelude=_PRELUDE)


def _operation(kernel: Arithmetic, node: Node) -> str:
    if node.type == "assignment_expression":
        # Its left side will be read a second time.
        parts = running(child(node, "left"))
        has_effects = any(
            part.type in _EFFECTS or kernel.unit.called(part) or callee(part).startswith("atom")
            for part in parts
        )
        return "" if has_effects else operator(node)[:-1]
    if node.type == "binary_expression":
        return operator(node)
    return "" if kernel.unit.called(node) else re.sub("^(native|half|fast)_", "", callee(node))


def _edits(kernel: Arithmetic, node: Node) -> list[mends.Edit]:
    """Insertions at one offset differ only in their marks, so their order does not matter."""
    if node.type == "call_expression":
        listing = child(node, "arguments")
        start = f"__clx_call{listing.named_child_count}({callee(node)}, "
        return [(node.start_byte, listing.start_byte + 1, start)]
    left, right = child(node, "left"), child(node, "right")
    end = mends.after(node, f")){mends.mark(node)}")
    if node.type == "assignment_expression":
        start = f" = __clx_infix(({kernel.unit.code(left)}), {operator(node)[:-1]}, ("
        return [(left.end_byte, right.start_byte, start), end]
    start = f"__clx_infix(({mends.mark(node)}"
    middle = (left.end_byte, right.start_byte, f"), {operator(node)}, (")
    return [mends.before(node, start), middle, end]
