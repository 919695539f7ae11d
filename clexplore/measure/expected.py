"""Makes what the user expects of an output into an array of the output's shape."""

from typing import Any

import numpy as np

from clexplore.binding.numbers import Misfit, without_objects
from clexplore.binding.packing import components, to_array
from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.spelling import spell
from clexplore.model.types import Array


def fitted(name: str, expected: Any, got: Array) -> Array:
    option = spell("expect", name=name)
    if got.dtype.hasobject:
        raise OptionError(
            f"{option}: {name} is not one array of numbers.",
            "Return a dict, and give each of its keys a right value.",
        )
    try:
        wanted = to_array(expected)
        if (numbers := without_objects(wanted)).dtype.kind != "U":
            wanted = numbers
    except Misfit as misfit:
        raise OptionError(f"{option}: {misfit}") from None
    if wanted.dtype.kind == "c" and got.dtype.kind != "c" and got.size == 2 * wanted.size:
        wanted = components(wanted)
    if wanted.dtype.kind == "S" and got.dtype.kind in "iu":
        wanted = np.frombuffer(wanted.tobytes(), np.uint8).astype(got.dtype)
    elif got.dtype.kind == "S" and wanted.dtype.kind in "iuS":
        codes = wanted if wanted.dtype.kind == "S" else wanted.astype(np.uint8)
        wanted = np.frombuffer(codes.tobytes(), "S1")
    if got.dtype.names and wanted.dtype.names:
        for field in set(wanted.dtype.names) - set(got.dtype.names):
            near = wording.did_you_mean(field, got.dtype.names)
            raise OptionError(f"{option} has a field {field}, but {name} has not.{near}")
    elif not {got.dtype.kind, wanted.dtype.kind} <= set("biufc") and wanted.dtype != got.dtype:
        raise OptionError(f"{option} is {wanted.dtype}, but {name} is {got.dtype}.")
    if wanted.size == got.size and 1 in (np.squeeze(got).ndim, np.squeeze(wanted).ndim):
        return wanted.reshape(got.shape)
    try:
        return np.broadcast_to(wanted, got.shape)
    except ValueError:
        swapped = []
        if wanted.shape == got.shape[::-1]:
            swapped.append(
                "The dimensions look swapped: dimension 0 of the global size runs along a row, "
                f"so for this shape write {spell('global_size', got.shape)}."
            )
        raise OptionError(
            f"{option} has shape {wanted.shape}, but {name} has shape {got.shape}.",
            f"To choose the output's shape, write {spell('outs', wanted.shape, name)}. "
            "By default it is the global size reversed.",
            *swapped,
        ) from None
