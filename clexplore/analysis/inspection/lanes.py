"""Sorts work-groups into lanes, and sums up each lane."""

import heapq

import numpy as np

from clexplore.model.inspection import Straggler, Unit
from clexplore.model.types import Array

_STACKS_APART_BYTES = 2**17


def summarize(unit: Array, start: Array, end: Array, count: int) -> tuple[Unit, ...]:
    """`count` lanes, of which some may be empty."""
    # With the lanes laid end to end, one sort serves them all. At a tie, an end comes first.
    stride = int(end.max()) + 1
    moments = np.concatenate([(unit * stride + end) * 2, (unit * stride + start) * 2 + 1])
    moments.sort()
    held = np.cumsum((moments & 1) * 2 - 1)
    lane, time = np.divmod(moments >> 1, stride)
    busy = np.bincount(lane[:-1], np.diff(time) * (held[:-1] > 0), count)
    edges = np.searchsorted(lane, np.arange(count + 1))
    return tuple(
        Unit(int(high - low) // 2, int(ns), int(time[high - 1]), max(int(held[low:high].max()), 1))
        if high > low
        else Unit(0, 0, 0, 0)
        for low, high, ns in zip(edges, edges[1:], busy, strict=False)
    )


def threads(stack: Array) -> Array:
    """Numbers the threads behind addresses on their stacks."""
    addresses, index = np.unique(stack, return_inverse=True)
    return np.concatenate([[0], np.cumsum(np.diff(addresses) > _STACKS_APART_BYTES)])[index]


def packed(start: Array, end: Array) -> Array:
    """Puts each group in the lane that has been free longest, opening as few as possible."""
    order = np.argsort(start, kind="stable")
    free_from: list[tuple[int, int]] = []
    chosen = []
    for begins, ends in zip(start[order].tolist(), end[order].tolist(), strict=True):
        if free_from and free_from[0][0] <= begins:
            chosen.append(free_from[0][1])
            heapq.heapreplace(free_from, (ends, chosen[-1]))
        else:
            chosen.append(len(free_from))
            heapq.heappush(free_from, (ends, chosen[-1]))
    lanes = np.empty(len(start), np.int64)
    lanes[order] = chosen
    return lanes


def straggler(best_ns: Array, unit: Array, resident: int, shape: tuple[int, ...]) -> Straggler:
    longest, typical = int(best_ns.argmax()), int(np.median(best_ns))
    excess = np.where(best_ns > 2 * typical, best_ns - typical, 0)
    delay = max(excess[longest], np.bincount(unit, excess).max() / resident)
    group = tuple(int(index) for index in np.unravel_index(longest, shape, order="F"))
    return Straggler(group, int(best_ns[longest]), typical, int(delay))
