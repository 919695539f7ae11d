"""Samples a kernel's rounding, by launching it on scaled inputs or with nudged constants."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from clexplore.measure.deviation import Deviation, sample_of
from clexplore.measure.evidence import Evidence, largest_of, slight_error
from clexplore.model.types import Array

# An error may be this many times the largest of a few samples of the noise.
MARGIN = 6
_POWERS = (1, 2, 0, 3, 4, -1, -2, 0.5, -0.5)
_FACTORS = (0.8317, 0.7193, 0.6131, 0.9277, 0.5573, 0.7757)
_SHORT_NUMERATORS = (3, 5, 7, 9, 11, 13)
_NEAR_STEPS = (1.0, 2.31, 3.67, 5.13, 6.59, 2.87, 7.91, 4.41)

_Noise = tuple[Callable[[Array], Array], float, bool]
"""A sample of rounding errors, by index; its margin; and whether every rounding fell anew."""


def noises(deviation: Deviation, evidence: Evidence) -> Iterator[_Noise]:
    """Each costs a launch."""
    got, sample = deviation.got, deviation.sample

    # Sums and products scale by a power of their inputs' factor: exactly, if that is a power of 2.
    quartered, is_complete = evidence.scaled(0.25), False
    if quartered is not None:
        power = max(_POWERS, key=lambda p: np.sum(quartered[sample] * 4.0**p == got[sample]))
        scales = quartered * 4.0**power == got
        is_complete = bool(scales[deviation.suspects].all() and scales[sample].all())
        for factor in _factors(deviation, evidence) if scales[sample].mean() > 0.75 else ():
            if (output := evidence.scaled(factor)) is not None:
                unscaled = np.where(scales, output.astype(float) / factor**power, got)
                yield _mixture(got, (1, unscaled)), MARGIN, is_complete
    if not is_complete:
        yield from _departures(deviation, evidence, _short_step(deviation, evidence), np.inf)


def _short_step(deviation: Deviation, evidence: Evidence) -> float:
    """A sum needs longer steps than a formula before its roundings fall anew."""
    unit = deviation.eps**0.5 / 16
    return max(unit if evidence.has_loops else min(unit, 32 * deviation.eps), deviation.eps)


def coarse_noises(deviation: Deviation, evidence: Evidence) -> Iterator[_Noise]:
    """What is left after a cancellation, as in 1 - cos(x), does not move over short steps."""
    step = deviation.eps**0.5 / 16
    if step > _short_step(deviation, evidence):
        yield from _departures(deviation, evidence, step, slight_error(deviation, evidence))


def _departures(
    deviation: Deviation, evidence: Evidence, unit: float, most: float
) -> Iterator[_Noise]:
    """A smooth function is a parabola over short steps, but for rounding of up to `most`."""
    points: list[tuple[float, Array]] = []
    for step in _NEAR_STEPS:
        if (output := evidence.scaled(1 - step * unit)) is None:
            return
        points = [*points[:1], *points[1:][-1:], (step, output)]
        if len(points) == 3:
            steps, outputs = zip(*points, strict=True)
            weights = [math.prod(t / (t - s) for t in steps if t != s) for s in steps]
            gain = math.hypot(1, *weights) / 2**0.5
            noise = _mixture(deviation.got, *zip(weights, outputs, strict=True), most=most * gain)
            yield noise, MARGIN / gain, False


def constants_noise(deviation: Deviation, evidence: Evidence) -> Iterator[_Noise]:
    if (output := evidence.nudged()) is not None:
        yield _mixture(deviation.got, (1, output)), 2, False


def _mixture(
    got: Array, *terms: tuple[float, Array], most: float = np.inf
) -> Callable[[Array], Array]:
    """A weighted sum of other outputs, less `got`; or nothing, where that is above `most`."""

    def noise(at: Array) -> Array:
        found = sum(weight * array[at].astype(float) for weight, array in terms) - got[at]
        return np.where(np.abs(found) <= most, found, 0)

    return noise


def _factors(deviation: Deviation, evidence: Evidence) -> Sequence[float]:
    """Sums of short numbers, such as whole ones, do not round, and must not be made to."""
    room = 2 / deviation.eps / (largest_of(deviation.wanted) or 1)
    samples = (array.flat[sample_of(array.size)].astype(float) for array in evidence.inputs)
    are_short = [not (sample * 16 % 1).any() for sample in samples]
    # Long numbers round anew under any factor, so long as there are a few to choose from.
    if not any(are_short) or room < (1 if all(are_short) else _SHORT_NUMERATORS[2]):
        return _FACTORS
    return [k / 2 ** k.bit_length() for k in _SHORT_NUMERATORS if k <= max(room, 3)]


def shared_noise(errors: Array, wanted: Array, own: Array, eps: float) -> Array:
    """For each element, a few times the largest error that is explained in one not much larger.

    A few samples can miss an element's noise by chance, or because its result is so coarsely
    rounded that it does not move at all.
    """
    # Noise far above the error is a jump, as of floor(), and says nothing of other elements. Nor
    # does that of a result with no digit left, which may lie at a threshold.
    explained = (errors <= own) & (own <= 64 * MARGIN * errors) & (8 * errors < wanted)
    order = np.argsort(wanted[explained])
    largest = np.concatenate([[0], np.maximum.accumulate(errors[explained][order])])
    reach = np.maximum(4 * wanted, 16 * errors / eps**0.5)
    # Where some results lose half of their digits, smaller ones may be off by as much.
    lossy = wanted[explained & (16 * errors > wanted * eps**0.5)].max(initial=0)
    reach = np.maximum(reach, lossy)
    return np.asarray(4 * largest[np.searchsorted(wanted[explained][order], reach, "right")])
