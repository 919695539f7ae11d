"""Converts numbers by value, and refuses any that would not survive."""

from typing import Any

import numpy as np

from clexplore.model.types import Array


class Misfit(Exception):
    """A value does not fit a type. The text continues a sentence that names the parameter."""


def convert(values: Array, dtype: np.dtype[Any], type_name: str) -> Array:
    """`values` as `dtype`; the same object if it already is. Floats may round, nothing else."""
    if values.dtype == dtype:
        return values
    if values.dtype.kind == "O":
        values = _from_objects(values, dtype, type_name)
    if values.dtype.kind not in "biuf":
        hint = " Use float2 or double2 for complex numbers." if values.dtype.kind == "c" else ""
        raise Misfit(f"{values.dtype} values are not {type_name} numbers.{hint}")
    with np.errstate(all="ignore"):
        converted = values.astype(dtype, order="C")
        if np.can_cast(values.dtype, dtype):
            return converted
        if dtype.kind == "f":
            lost = np.isinf(converted)
            if lost.any():
                lost &= np.isfinite(values)
        elif dtype.kind == "b":
            lost = converted != values
        else:
            limits = np.iinfo(dtype)
            # The bound is a power of two, so it is exact as a float too.
            lost = (converted != values) | (values < limits.min) | (values >= limits.max + 1)
    if lost.any():
        index = np.unravel_index(np.argmax(lost), lost.shape)
        raise _lost(str(values[index]), str(values.dtype), index, dtype, type_name)
    return converted


def losses(values: Array, dtype: np.dtype[Any]) -> Array:
    """Which values change by more than a float's rounding: whole numbers, and those that vanish."""
    if dtype.kind != "f" or values.dtype.kind not in "iufO" or values.dtype == dtype:
        return np.zeros((), bool)
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
        if values.dtype.kind == "f":
            return np.asarray((converted == 0) & (values != 0))
        if values.dtype.kind == "O":  # Python compares a float with any integer exactly.
            return np.asarray((converted.astype(object) != values) & (converted == converted))
        # Compared as floats, both sides would be rounded alike.
        is_beyond = converted >= np.float64(np.iinfo(values.dtype).max + 1)
        return np.asarray((converted.astype(values.dtype) != values) | is_beyond)


def without_objects(array: Array) -> Array:
    """An array of Python objects as numbers; or as text, if it holds other things."""
    if not array.dtype.hasobject:
        return array
    if array.dtype.names:
        fields = {name: without_objects(array[name]) for name in array.dtype.names}
        layout = [(name, each.dtype, each.shape[array.ndim :]) for name, each in fields.items()]
        return np.asarray(np.rec.fromarrays(list(fields.values()), layout, array.shape))
    if not all(isinstance(item, int | float | complex | np.number) for item in array.flat):
        return np.array([str(item) for item in array.flat]).reshape(array.shape)
    numbers = np.array(array.tolist())
    if numbers.dtype.hasobject:  # It has integers beyond 64 bits.
        return array.astype(float)
    return numbers


def _from_objects(values: Array, dtype: np.dtype[Any], type_name: str) -> Array:
    """NumPy keeps integers beyond 64 bits, and anything that is no number, as objects."""
    for index, value in np.ndenumerate(values):
        if not isinstance(value, int | float | np.number):
            raise Misfit(f"{type(value).__name__} values are not {type_name} numbers.")
        if isinstance(value, int) and abs(value) >= (2**1023 if dtype.kind == "f" else 2**63):
            raise _lost(
                value if abs(value) < 10**40 else "that large", "int", index, dtype, type_name
            )
    return np.array(values.tolist(), np.float64 if dtype.kind == "f" else None)


def _lost(
    value: object, source: str, index: tuple[Any, ...], dtype: np.dtype[Any], type_name: str
) -> Misfit:
    place = f" at [{', '.join(map(str, index))}]" if index else ""
    if dtype.kind in "iu":
        holds = f"whole numbers from {np.iinfo(dtype).min:,} to {np.iinfo(dtype).max:,}"
    else:
        holds = f"values up to {np.finfo(dtype).max:.3g}" if dtype.kind == "f" else "0 or 1"
    return Misfit(
        f"the {source} value {value}{place} does not fit {type_name}, which holds {holds}. "
        "Change the data or the type."
    )
