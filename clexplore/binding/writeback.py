"""Puts a launch's results into the user's own arrays: all of them, or none."""

import itertools
from collections.abc import Callable, Mapping, MutableMapping
from functools import partial
from typing import Any

import numpy as np

from clexplore.binding.packing import is_device_array, to_array
from clexplore.model.errors import ArgumentError
from clexplore.model.interrupts import uninterrupted
from clexplore.model.types import Array


def write_back(
    outputs: Mapping[str, Array], targets: Mapping[str, Any], namespace: MutableMapping[str, Any]
) -> None:
    """Update the `targets` in place. Outputs without a target become new variables."""
    steps: list[Callable[[], object]] = []
    for name, result in outputs.items():
        if name not in targets:
            steps.append(partial(namespace.__setitem__, name, result))
            continue
        others = [targets[other] for other in outputs if other != name and other in targets]
        steps.append(_update(name, targets[name], result, others))
    with uninterrupted(deliver_after=False):
        for step in steps:
            step()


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


def _update(name: str, target: Any, result: Array, others: list[Any]) -> Callable[[], object]:
    def refuse(reason: str, remedy: str) -> ArgumentError:
        return ArgumentError(
            f"the kernel changed {name}, but {reason}. No variable changed.", remedy
        )

    if isinstance(target, list):
        return partial(target.__setitem__, slice(None), result.tolist())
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
    if any(isinstance(o, np.ndarray) and np.may_share_memory(array, o) for o in others):
        # Overlapping views each bring only their own changes.
        return partial(np.copyto, array, result, where=result != array)
    return partial(np.copyto, array, result)
