"""Says where an output's wrong elements lie, and what they hold."""

import numpy as np

from clexplore.model import wording
from clexplore.model.types import Array

_DIFFERENCES_SHOWN = 5
_MAP_CELLS = (32, 128)


def first_few(wrong: Array) -> list[tuple[int, ...]]:
    first = int(np.argmax(wrong))
    flat = np.flatnonzero(wrong.reshape(-1)[first:][: 2**20])[:_DIFFERENCES_SHOWN] + first
    return [tuple(map(int, np.unravel_index(index, wrong.shape))) for index in flat]


def unchanged_text(count: int, unwritten: int | None, value: str, is_read: bool) -> str:
    if unwritten is None:
        return " The kernel left " + ("it as it was." if count == 1 else "them as they were.")
    if unwritten == count:
        or_back = ", or wrote back what it read" if is_read else ""
        return f" The kernel never wrote {'it' if count == 1 else 'them'}{or_back}."
    if not unwritten:
        return f" The kernel did write there, but it wrote {value}."
    return f" The kernel never wrote {unwritten:,} of them, and wrote {value} to the rest."


def region(name: str, wrong: Array, count: int) -> str:
    """The smallest block that holds all the wrong elements."""
    if count == wrong.size:
        return ""
    slices, volume = [], 1
    for axis in range(wrong.ndim):
        along = np.asarray(wrong.any(axis=tuple(set(range(wrong.ndim)) - {axis})))
        first, end = int(np.argmax(along)), len(along) - int(np.argmax(along[::-1]))
        volume *= end - first
        whole = (first, end) == (0, len(along)) and wrong.ndim > 1
        slices.append(str(first) if end - first == 1 else ":" if whole else f"{first}:{end}")
    block = f"{name}[{', '.join(slices)}]"
    if volume == count:
        return f": {block}" if count == 1 else f": all of {block}"
    if wrong.ndim == 1 and count == 2:
        return f": {wording.listing(f'{name}[{index}]' for index in np.flatnonzero(wrong))}"
    if wrong.ndim == 1 and 2 < count < 2**22:
        steps = np.unique(np.diff(np.flatnonzero(wrong)))
        if len(steps) == 1:
            return f": all of {block[:-1]}:{steps[0]}]"
    return f", scattered within {block}"


def beyond_numbers(got: Array, wanted: Array) -> str:
    """What the size of an error cannot tell of the wrong elements."""
    if got.dtype.kind in "iu" and wanted.dtype.kind == "f" and (wanted != np.rint(wanted)).any():
        return f" The right values are not all whole numbers, and {got.dtype} holds no others."
    if got.dtype.kind not in "fc":
        return ""
    counts = {"NaN": int(np.isnan(got).sum()), "infinite": int(np.isinf(got).sum())}
    if got.size == 1:
        return "".join(f" It is {what}." for what, count in counts.items() if count)
    parts = [f"{n:,} {'is' if n == 1 else 'are'} {what}" for what, n in counts.items() if n]
    return f" Of those, {wording.listing(parts)}." if parts else ""


def coarse(wrong: Array) -> Array:
    """The wrong fraction in each cell of a small grid over the first two axes."""
    grid = wrong.reshape(1, -1) if wrong.ndim == 1 else wrong.reshape(*wrong.shape[:2], -1).any(-1)
    cells = _MAP_CELLS if wrong.ndim == 1 else (48, 48)
    edges = [
        np.linspace(0, length, min(length, most) + 1).astype(int)
        for length, most in zip(grid.shape, cells, strict=True)
    ]
    sums = np.add.reduceat(grid, edges[1][:-1], axis=1, dtype=np.int64)
    sums = np.add.reduceat(sums, edges[0][:-1], axis=0)
    return np.asarray(sums / np.outer(*map(np.diff, edges)), np.float32)
