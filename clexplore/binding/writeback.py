"""Puts a launch's results into the user's own arrays: all of them, or none."""

import contextlib
import itertools
from collections.abc import Callable, Mapping, MutableMapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from clexplore.binding.numbers import Misfit, convert
from clexplore.binding.packing import is_device_array, to_array
from clexplore.model.errors import ArgumentError
from clexplore.model.interrupts import uninterrupted
from clexplore.model.types import Array


@dataclass(frozen=True, eq=False)
class _Copy:
    name: str
    array: Array
    result: Array


def write_back(
    outputs: Mapping[str, Array], targets: Mapping[str, Any], namespace: MutableMapping[str, Any]
) -> None:
    """Update the `targets` in place. Outputs without a target become new variables."""
    updates = [
        update
        for name, result in outputs.items()
        if name in targets
        for update in _updates(name, targets[name], result)
    ]
    copies = [update for update in updates if isinstance(update, _Copy)]
    with uninterrupted(deliver_after=False):
        _copy_all(copies)
        for update in updates:
            if not isinstance(update, _Copy):
                update()
        namespace.update({name: result for name, result in outputs.items() if name not in targets})


def _copy_all(copies: list[_Copy]) -> None:
    """Views that share memory each bring only their own changes, which must not conflict."""
    shared = _sharing(copies)
    kept = [(copy, copy.array.copy(), _changes(copy.array, copy.result)) for copy in shared]
    for copy, _, changed in kept:
        copy.array[changed] = copy.result[changed]
    lost = [c.name for c, _, changed in kept if (_changes(c.array, c.result) & changed).any()]
    if lost:
        for copy, old, _ in kept:
            copy.array[...] = old
        raise _refusal(
            lost[0],
            "it wrote different values to elements that share their memory in NumPy",
            f"Give it memory of its own: {lost[0]} = np.array({lost[0]})",
        )
    for copy in set(copies) - set(shared):
        np.copyto(copy.array, copy.result)


def _sharing(copies: list[_Copy]) -> list[_Copy]:
    """Those whose elements may share memory, with each other or with another's."""
    shared = {copy for copy in copies if not copy.array.flags.forc}
    end, furthest = 0, None
    for copy in sorted(copies, key=lambda each: byte_bounds(each.array)):
        low, high = byte_bounds(copy.array)
        if furthest and low < end:
            shared |= {copy, furthest}
        if high > end:
            end, furthest = high, copy
    return [copy for copy in copies if copy in shared]


def _changes(array: Array, result: Array) -> Array:
    """By their bytes, since NaN is unlike itself and 0 is like -0."""
    raw = np.dtype(f"V{array.itemsize}")
    return np.asarray(
        array != result if array.dtype.hasobject else array.view(raw) != result.view(raw)
    )


def _refusal(name: str, reason: str, remedy: str) -> ArgumentError:
    return ArgumentError(f"the kernel changed {name}, but {reason}. No variable changed.", remedy)


def temporaries(targets: Mapping[str, Any], variables: Mapping[str, Any]) -> list[str]:
    """The targets that no variable leads to, directly or through one container."""
    held = list(variables.values())
    for value in variables.values():
        inner = value if isinstance(value, dict) else getattr(value, "__dict__", None)
        items = (
            value
            if isinstance(value, list | tuple)
            else inner.values()
            if isinstance(inner, dict)
            else ()
        )
        held += itertools.islice(items, 100)

    def reaches(value: Any, target: Any) -> bool:
        are_arrays = isinstance(value, np.ndarray) and isinstance(target, np.ndarray)
        return value is target or (are_arrays and np.may_share_memory(value, target))

    return [name for name, target in targets.items() if not any(reaches(v, target) for v in held)]


def _updates(name: str, target: Any, result: Array) -> list[_Copy | Callable[[], object]]:
    """The rows of a list are updated where they are, so arrays among them stay arrays."""
    is_nested = isinstance(target, list | tuple) and any(
        isinstance(row, list | np.ndarray) for row in target
    )
    if is_nested and result.ndim > 1 and len(result) == len(target):
        rows = zip(target, result, strict=True)
        return [each for row, new in rows for each in _updates(name, row, _like(row, new))]
    if isinstance(target, list):
        return [partial(target.__setitem__, slice(None), result.tolist())]
    return [_update(name, target, result)]


def _like(row: Any, result: Array) -> Array:
    """Rows of several types were given the widest of them."""
    with contextlib.suppress(Misfit):
        if isinstance(row, np.ndarray):
            return convert(result, row.dtype, str(row.dtype))
    return result


def _update(name: str, target: Any, result: Array) -> _Copy | Callable[[], object]:
    refuse = partial(_refusal, name)
    on_device = is_device_array(target)
    array = target if on_device else to_array(target)
    if result.dtype != array.dtype or result.shape != array.shape:
        raise refuse(
            f"its {array.dtype} cannot hold the new values",
            f"Make the array {result.dtype}, as the kernel's parameter is.",
        )
    if on_device:
        if not target.flags.forc:
            raise refuse("it is a strided pyopencl array", "Give a contiguous one.")
        return partial(
            target.set, np.asarray(result, order="C" if target.flags.c_contiguous else "F")
        )
    if type(target).__name__ == "Series":
        return partial(target.iloc.__setitem__, slice(None), result)
    if isinstance(target, str | bytes):
        raise refuse("Python text is read-only", "Give a bytearray.")
    if not array.flags.writeable or not np.may_share_memory(array, to_array(target)):
        kind = "array" if isinstance(target, np.ndarray) else type(target).__name__
        raise refuse(
            f"that {kind} is read-only", f"Give a writable copy: {name} = np.array({name})"
        )
    return _Copy(name, array, result)
