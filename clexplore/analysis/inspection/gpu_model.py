"""A model of a GPU's memory: 32 neighbouring work-items make each access together, as one request.

Global memory serves a request in whole segments. Local memory serves one word from each bank in
a pass. Each function takes the accesses' requests, numbered from 0, and answers for each request.
"""

import numpy as np

from clexplore.model.inspection import BANK_BYTES, BANKS, SEGMENT_BYTES
from clexplore.model.types import Array

_SPAN = 2**35
"""Wider than any buffer, so that requests can be laid end to end."""


def numbered(*keys: Array) -> Array:
    """The same number for rows whose keys are all equal, counting from 0."""
    order = np.lexsort(keys)
    is_new = np.zeros(len(order), bool)
    for key in keys:
        is_new[1:] |= np.diff(key[order]) != 0
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(is_new)
    return numbers


def occurrence(number: Array) -> Array:
    """How many earlier rows have the same number."""
    order = np.argsort(number, kind="stable")
    earlier = np.empty(len(order), np.int64)
    earlier[order] = np.arange(len(order)) - np.searchsorted(number[order], number[order])
    return earlier


def _cover(request: Array, offset: Array, size: Array, grain: int) -> tuple[Array, Array, Array]:
    """The blocks of `grain` bytes that each request touches: (request, first, count) runs."""
    start = request * _SPAN + _SPAN // 2 + offset
    order = np.argsort(start, kind="stable")
    first, end = start[order] // grain, -(-(start + size)[order] // grain)
    first[1:] = np.maximum(first[1:], np.maximum.accumulate(end)[:-1])
    return request[order], first, np.maximum(end - first, 0)


def segments(request: Array, offset: Array, size: Array) -> tuple[Array, Array]:
    """The segments touched, and the fewest that could hold the same bytes."""
    owner, _, count = _cover(request, offset, size, SEGMENT_BYTES)
    byte_owner, _, nbytes = _cover(request, offset, size, 1)
    return np.bincount(owner, count), np.ceil(np.bincount(byte_owner, nbytes) / SEGMENT_BYTES)


def passes(request: Array, offset: Array, size: Array) -> tuple[Array, Array]:
    """The most different words asked of one bank, and the fewest passes for so many words."""
    owner, first, count = _cover(request, offset, size, BANK_BYTES)
    word = np.repeat(first - np.cumsum(count) + count, count) + np.arange(count.sum())
    cell = np.repeat(owner, count) * BANKS + word % BANKS
    loads = np.bincount(cell, minlength=(int(request.max()) + 1) * BANKS).reshape(-1, BANKS)
    return loads.max(axis=1), np.ceil(loads.sum(axis=1) / BANKS)
