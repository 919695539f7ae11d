"""Tells whether errors come from a rounding to whole numbers that the right value lacks.

Launches on other inputs take such errors for the type's own rounding, so other builds must tell.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from clexplore.measure.deviation import FEW_ULPS, Deviation, sample_of, ulp
from clexplore.model.types import Array

_MOST_SHIFTED = 12
# With fewer elements than this, an error may be small or large by chance.
_FEWEST = 8


@dataclass(frozen=True)
class Place:
    name: str
    is_remainder: bool
    """The whole number is taken off what it was made from, as in a range reduction."""
    is_tried: bool


@dataclass(frozen=True)
class Roundings:
    """Where a kernel makes real numbers whole. Each rerun gives None if it cannot be done."""

    places: Callable[[], Sequence[Place] | None] = lambda: ()
    """None if the source cannot be read."""
    shifted: Callable[[int], Sequence[Array | None]] = lambda _: (None,)
    """Two outputs between which that place steps to the next whole number; or one, from its own."""
    unrounded: Callable[[Sequence[int], bool], Array | None] = lambda *_: None
    """The output without those places; if asked, less the half that makes `floor` a `round`."""

    def seen_through(self, seen: Callable[[Array | None], Array | None]) -> "Roundings":
        return replace(
            self,
            shifted=lambda which: [*map(seen, self.shifted(which))],
            unrounded=lambda which, centred: seen(self.unrounded(which, centred)),
        )


def blame(deviation: Deviation, roundings: Roundings) -> tuple[str, bool]:
    """A place that the errors may come from, or nothing; and whether they surely do."""
    places = roundings.places() or ()
    tried = [n for n, place in enumerate(places) if place.is_tried]
    doubted = [n for n in tried[:_MOST_SHIFTED] if _is_of_a_step(deviation, roundings.shifted(n))]
    if plain := [n for n in doubted if not places[n].is_remainder]:
        is_whole = bool((deviation.got == np.rint(deviation.got)).all())
        count = _mended(deviation, roundings, plain) or 0
        return places[plain[0]].name, count >= (1 if is_whole else _FEWEST)
    # A step rightly moves a range reduction by about its errors, so only leaving it out tells.
    left = (n for n in doubted if _mended(deviation, roundings, [n]) != 0)
    return next((places[n].name for n in chain(left, tried[_MOST_SHIFTED:])), ""), False


def _is_of_a_step(deviation: Deviation, shifted: Sequence[Array | None]) -> bool:
    """Whether the errors are about what a step to the next whole number does.

    They are far smaller if the right value rounds too, and far larger if that does not matter.
    """
    one, other, *_ = (*shifted, deviation.got)
    if one is None or other is None:
        return True
    changed = _differing(deviation, one, other)
    if not len(changed):
        return False
    errors, wanted = np.abs(deviation.at(changed))
    errors = np.maximum(errors - FEW_ULPS * ulp(wanted, deviation.precision), 0)
    steps = np.nan_to_num(np.abs(one[changed].astype(float) - other[changed]), nan=np.inf)
    # Where a step is only a few ULP, most of its errors are within the allowance.
    ratio = np.quantile(errors / steps, 0.75)
    is_few = len(changed) < _FEWEST
    # Errors of one sign add up faster in a sum than steps of both signs do.
    most = 1024 if is_few or deviation.bias.any() else 8
    return bool(1 / (1024 if is_few else 64) < ratio < most)


def _mended(deviation: Deviation, roundings: Roundings, which: Sequence[int]) -> int | None:
    """How many suspects change without those roundings, if most of the error then goes away.

    None if that could not be tried.
    """
    for centred in (False, True):
        output = roundings.unrounded(which, centred)
        if output is None and not centred:
            return None
        if output is not None and len(changed := _differing(deviation, output, deviation.got)):
            # Not of the suspects alone: any other build is likely to do better on the worst.
            errors, wanted = deviation.at(changed)
            if np.median(np.abs(output[changed] - wanted)) < np.median(np.abs(errors)) / 4:
                suspects = deviation.suspects
                return int(np.count_nonzero(output[suspects] != deviation.got[suspects]))
    return 0


def _differing(deviation: Deviation, one: Array, other: Array) -> Array:
    """A sample of the elements with finite errors at which two outputs differ."""
    is_finite = np.isfinite(deviation.got) & np.isfinite(deviation.wanted)
    changed = np.flatnonzero((one != other) & is_finite)
    return np.asarray(changed[sample_of(len(changed))])
