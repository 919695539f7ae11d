"""The sizes at which the sliders stop."""

import math
from functools import lru_cache

_GLOBAL_STEPS = 12
# Past so many multiples of the preferred size, neighbours differ by too little to be worth a stop.
_EVERY_MULTIPLE_UP_TO = 32
_MULTIPLES_IN_AN_OCTAVE = 4


def round_sizes(size: int, limit: int, dimensions: int) -> set[int]:
    """Powers of two. In 1-D, one past the limit shows what breaking it is like."""
    top = {1: 2 * limit, 2: min(limit, 256), 3: min(limit, 64)}[dimensions]
    return {2**n for n in range(min(top, 2 * size - 1).bit_length())}


@lru_cache(256)
def _divisors(size: int, limit: int) -> frozenset[int]:
    return frozenset(n for n in range(1, min(size, limit) + 1) if size % n == 0)


def local_stops(size: int, limit: int, dimensions: int, multiple: int, pad: bool) -> set[int]:
    """For one dimension. A multiple that does not divide the global size needs padding."""
    stops = round_sizes(size, limit, dimensions) | _divisors(size, limit)
    count = 1
    while pad and count * multiple <= min(limit, size + multiple - 1):
        stops.add(count * multiple)
        octave = 2 ** (count.bit_length() - 1)
        count += 1 if count < _EVERY_MULTIPLE_UP_TO else octave // _MULTIPLES_IN_AN_OCTAVE
    return stops


def grid_stops(size: int, limit: int, dimensions: int, pad: bool) -> set[int]:
    """The few that a heat map has room for: powers of two, or the divisors nearest to them."""
    powers = round_sizes(size, limit, dimensions)
    if pad:
        return powers
    divisors = _divisors(size, limit)
    return {min(divisors, key=lambda n: abs(math.log(n / power))) for power in powers}


def global_stops(own: int, largest: int, group: int) -> set[int]:
    """The cell's own size, and about every power of two in whole groups."""
    powers = [2**n for n in range(largest.bit_length()) if not 0.8 < 2**n / own < 1.25]
    groups = {min(round(size / group), largest // group) for size in powers[-_GLOBAL_STEPS:]}
    return {own, *(count * group for count in {*groups, own // group} if count)}
