"""Tests a condition of `--expect` on the arrays as the kernel left them."""

import dis
import functools
from types import FunctionType
from typing import Any

import numpy as np

from clexplore.binding.arguments import Bound, overlap
from clexplore.evaluation.reaching import instructions, reachable
from clexplore.evaluation.trial import Data
from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.findings import Verification
from clexplore.model.formula import Formula, operands
from clexplore.model.types import Array
from clexplore.pipelines.functions import with_parts
from clexplore.planning.scope import MISSING


def value_before(bound: dict[str, Bound], name: str) -> Any:
    if name not in bound:
        return MISSING
    return bound[name].value if bound[name].before is None else bound[name].before


def test(data: Data, condition: Formula) -> Verification:
    bound, scope, outputs = data.prepared.bound, data.configuration.scope, data.outputs

    @functools.cache
    def after(name: str) -> Any:
        if name in bound:
            return outputs.get(name, value_before(bound, name))
        # Another name for an output, or for a part of it, means it as the kernel left it.
        value = with_parts(name, scope.lookup(name), outputs)
        for output, result in outputs.items():
            if bound[output].value is value:
                return result
            if overlap(value, before := bound[output].before):
                value = _view_after(value, before, result)
        return value

    roots = [(name, after(name)) for name in condition.names if name not in bound]
    reached = list(reachable([*roots, (condition.text, condition.function)], condition.text))
    _refuse_stale(data, condition, reached)
    outcome = scope.evaluate(condition, after)
    if isinstance(outcome, AssertionError):
        reason = " ".join(str(outcome).split())[:300]
        return Verification(condition.text, False, f"{condition.text} failed: {reason}")
    # A function that only forgot its `return` gives None too.
    if outcome is None and ("assert" in condition.text or any(_asserts(v) for _, v in reached)):
        outcome = True
    holds = np.asarray(outcome)
    if holds.dtype != bool or not holds.size:
        given = "None" if outcome is None else holds.dtype if holds.size else "an empty array"
        raise OptionError(
            f"{condition} gives {given}, not true or false.",
            "Write a comparison, or NAME=VALUE for the right value of an output.",
        )
    if holds.all():
        return Verification(condition.text, True, f"{condition.text} holds")
    wrong = int(np.count_nonzero(~holds))
    message = f"{condition.text} is false"
    if holds.size > 1:
        message += f" for {wrong:,} of {holds.size:,} elements"
    if sides := operands(condition):
        values = (f"{side.text} is {_brief(scope.evaluate(side, after))}" for side in sides)
        message += f": {wording.listing(values)}"
    return Verification(condition.text, False, f"{message}.", wrong)


def _view_after(view: Array, before: Any, result: Array) -> Array:
    """What `view` will hold once `result` is written into `before`, whose memory it shares."""
    bounds = [np.lib.array_utils.byte_bounds(each) for each in (view, before)]
    low, high = min(each[0] for each in bounds), max(each[1] for each in bounds)
    memory = np.empty(high - low, np.uint8)

    def twin(array: Array) -> Array:
        return np.ndarray(array.shape, array.dtype, memory, array.ctypes.data - low, array.strides)

    twin(view)[...] = view
    twin(before)[...] = result.reshape(before.shape)
    return twin(view)


def _refuse_stale(data: Data, condition: Formula, reached: list[tuple[str, Any]]) -> None:
    in_cell = data.configuration.plan.in_flags
    for output in data.outputs:
        # In Python the caller's array never changes, and may be meant as the state before.
        if not in_cell and output in condition.names:
            continue
        bound = data.prepared.bound[output]
        for name, value in reached:
            is_earlier_result = bound.is_new and name == output and isinstance(value, np.ndarray)
            if value is bound.value or is_earlier_result or overlap(value, bound.before):
                raise OptionError(
                    f"{condition} reaches {output} by way of a function or a container, "
                    "and would see it as it was before the launch.",
                    f"Name {output} in the condition itself, or make it the function's parameter.",
                )


def _asserts(value: Any) -> bool:
    return isinstance(value, FunctionType) and any(
        each.opname == "RAISE_VARARGS" or (each.opcode in dis.hasname and "assert" in each.argval)
        for each in instructions(value.__code__)
    )


def _brief(value: Any) -> str:
    return " ".join(np.array2string(np.asarray(value), threshold=6, separator=", ").split())[:120]
