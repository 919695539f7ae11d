"""Copies and compares large runs of bytes on several cores, since one cannot fill a memory bus."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import numpy as np

from clexplore.model.types import Array

_PART_BYTES = 2**21

Outcome = TypeVar("Outcome")


@cache
def copying_threads() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, 8)


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """One for each process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(copying_threads(), "clexplore-copy")


def _in_parts(nbytes: int, work: Callable[[slice], Outcome]) -> list[Outcome]:
    count = min(copying_threads(), nbytes // _PART_BYTES)
    if count < 2:
        return [work(slice(None))]
    size = -(-nbytes // count // 4096) * 4096
    first, *others = (slice(start, start + size) for start in range(0, nbytes, size))
    futures = [_pool(os.getpid()).submit(work, part) for part in others]
    return [work(first), *(future.result() for future in futures)]


def copy_bytes(into: Array, source: Array) -> None:
    _in_parts(len(source), lambda part: np.copyto(into[part], source[part]))


def same_bytes(first: Array, second: Array | None) -> bool:
    """None stands for zeros. Wide words compare several times faster than bytes."""
    word = np.uint64 if len(first) % 8 == 0 else np.uint8

    def is_same(part: slice) -> bool:
        if second is None:
            return not first[part].view(word).max()
        return bool((first[part].view(word) == second[part].view(word)).all())

    return all(_in_parts(len(first), is_same))
