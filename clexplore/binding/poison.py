"""Contents for a new array that show whether a kernel has written it."""

from typing import Any

import numpy as np

from clexplore.model.types import Array

_POISON_BYTE = 0xA5
# Small and finite as any float, so that arithmetic on it shows.
_MARKER_BYTE = 0x3C


def poison(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """NaN for floats, and bytes of 0xA5 for the rest."""
    array = _filled(shape, dtype, _POISON_BYTE)
    for part in _parts(array):
        if part.dtype.kind in "fc":
            part[...] = np.nan
    return array


def marker(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """A second filling. What holds each of the two after its launch was never written."""
    return _filled(shape, dtype, _MARKER_BYTE)


def alike(first: Array, second: Array) -> Array:
    """Which elements are the same, with NaN like NaN; for records, in any field."""
    found = np.zeros(first.shape, bool)
    if first.dtype.hasobject:  # What a pipeline returns in unlike parts was never filled.
        return found
    for one, other in zip(_parts(first), _parts(second), strict=True):
        same = (one == other) | ((one != one) & (other != other))
        found |= same.reshape(*first.shape, -1).any(axis=-1)
    return found


def _filled(shape: tuple[int, ...], dtype: np.dtype[Any], byte: int) -> Array:
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8).fill(byte)
    return array


def _parts(array: Array) -> list[Array]:
    """Views of the numbers in an array. Of a union, only the smallest member need be written."""
    fields = array.dtype.fields
    if not fields:
        return [array]
    by_size = sorted(fields, key=lambda name: -fields[name][0].itemsize)
    names = {fields[name][1]: name for name in by_size}.values()
    return [part for name in names for part in _parts(array[name])]
