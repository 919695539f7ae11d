"""Random data and sizes for the exercises."""

import numpy as np

from clexplore.model.types import Array

FEW = 4
"""What one work-item may touch where each should have one element: a vector's worth."""
TREE_STEPS = 60
"""For a group of 256. Trees need 10 to 40, two levels of 16 need 35, and one work-item 256."""


def odd(low: int, high: int) -> range:
    """Sizes that no even work-group size divides."""
    return range(low | 1, high, 2)


def floats(rng: np.random.Generator, *shape: int) -> Array:
    """From 1 to 2: sums never cancel, and leaving out any one term shows."""
    return 1 + rng.random(shape, np.float32)


def integers(rng: np.random.Generator, low: int, high: int, *shape: int) -> Array:
    return rng.integers(low, high, shape, np.int32)


def by_group(values: Array, group: int) -> list[Array]:
    """The part of an array that each work-group covers; the last may be short."""
    return np.split(values, range(group, len(values), group))
