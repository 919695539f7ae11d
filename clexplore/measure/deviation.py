"""How far an array of floats is from its right value, and what that alone says of the cause."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from clexplore.model.types import Array

# Each of OpenCL's common functions may be this far off, and so may NumPy's.
FEW_ULPS = 4
CHUNK = 2**16
_SAMPLE = 4096
_FEWEST_FOR_STATISTICS = 32


def ulp(values: Array, precision: np.finfo[Any]) -> Array:
    """The gap between neighbouring floats of that precision, at each of the values."""
    bits = np.dtype(f"u{values.itemsize}")
    powers = (values.view(bits) & np.array(np.inf, values.dtype).view(bits)).view(values.dtype)
    return np.asarray(np.maximum(powers, precision.tiny) * values.dtype.type(precision.eps))


def sample_of(size: int) -> Array:
    """Indices with no stride, which could keep to one column."""
    if size <= _SAMPLE:
        return np.arange(size)
    return np.sort(np.random.default_rng(0).integers(0, size, _SAMPLE))


@dataclass(frozen=True, eq=False)
class Deviation:
    got: Array
    wanted: Array
    """Both are flat."""
    precision: np.finfo[Any]
    suspects: Array
    """The indices of the elements that are more than a few ULP off."""
    ulps: float
    relative: float
    absolute: float
    """These three are the largest errors among finite values."""
    overflowed: int = 0
    """How many elements are infinite because their right value is too large for the type."""

    @classmethod
    def of(cls, got: Array, wanted: Array, precision: np.finfo[Any]) -> "Deviation":
        wide = np.result_type(got, wanted, precision.dtype, np.float32)
        wide = wide if wide.itemsize <= 8 else np.dtype(float)
        suspects, largest, overflowed = [np.empty(0, np.intp)], np.zeros(3), 0
        # In pieces, so that a large array needs no large temporaries.
        for start in range(0, got.size, CHUNK):
            ours, theirs = got[start : start + CHUNK], wanted[start : start + CHUNK]
            if (ours == theirs).all():
                continue
            ours, theirs = ours.astype(wide, copy=False), theirs.astype(wide, copy=False)
            errors = np.abs(ours - theirs)
            ulps = errors / ulp(theirs, precision)
            far = np.flatnonzero(~(ulps <= FEW_ULPS))
            is_same = _are_same(ours[far], theirs[far], precision)
            overflowed += int(np.sum(is_same & np.isinf(ours[far]) & np.isfinite(theirs[far])))
            ignored = far[is_same | ~np.isfinite(errors[far])]
            errors[ignored] = ulps[ignored] = 0
            suspects.append(far[~is_same] + start)
            relative = np.fmax.reduce(errors / np.abs(theirs))
            largest = np.fmax(largest, [ulps.max(), relative, errors.max()])
        in_ulps, share, absolute = largest.tolist()
        indices = np.concatenate(suspects)
        return cls(got, wanted, precision, indices, in_ulps, share, absolute, overflowed)

    def at(self, indices: Array | slice) -> tuple[Array, Array]:
        """Signed errors, and right values."""
        wanted = self.wanted[indices].astype(float)
        return self.got[indices] - wanted, wanted

    @property
    def eps(self) -> float:
        return float(self.precision.eps)

    @property
    def is_rounded_alike(self) -> bool:
        """The right value is no more precise than the output, so it has errors of its own."""
        return bool(self.wanted.dtype == self.precision.dtype)

    @cached_property
    def sample(self) -> Array:
        indices = sample_of(self.got.size)
        return np.asarray(indices[np.isfinite(self.at(indices)[0])])

    @cached_property
    def typical(self) -> float:
        sizes = np.abs(self.at(self.sample)[1])
        return float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0

    def lean(self, errors: Array) -> Array:
        """The median, in ULP, of errors at the sample: upwards, and away from zero."""
        wanted = self.at(self.sample)[1]
        ulps = np.nan_to_num(errors / ulp(wanted, self.precision))[wanted != 0]
        if ulps.size < FEW_ULPS:
            return np.zeros(2)
        return np.asarray(abs(np.median([ulps, ulps * np.sign(wanted[wanted != 0])], axis=1)))

    def leans_beyond_chance(self, errors: Array) -> Array:
        """For the same two directions, whether the signs of errors at the sample are uneven."""
        signs = np.sign(np.nan_to_num([errors, errors * np.sign(self.at(self.sample)[1])]))
        count = np.count_nonzero(signs, axis=1)
        return np.asarray(np.abs(signs.sum(axis=1)) >= np.fmin(4 * count**0.5, count / 2))

    @cached_property
    def bias(self) -> Array:
        """The lean of the errors, where nearly all of them have one sign."""
        errors, wanted = self.at(self.sample)
        signs = np.sign([errors, errors * np.sign(wanted)])
        is_one_sided = np.abs(signs.sum(axis=1)) > 0.8 * np.count_nonzero(signs, axis=1)
        return np.where(is_one_sided, self.lean(errors), 0)

    def looks_like_noise(self, most_eps: float) -> bool:
        """Whether the suspects are what sums leave: many small errors of one size and both signs.

        Such errors are large beside the few results that happen to fall near zero, and the share
        of those is known: a tenth as many come ten times as near.
        """
        count = len(self.suspects)
        if count < _FEWEST_FOR_STATISTICS or self.bias.any():
            return False
        errors, wanted = self.at(self.suspects)
        sizes, some = np.abs(errors), sample_of(count)
        if not sizes.max() <= min(most_eps * self.eps * self.typical, 32 * np.median(sizes[some])):
            return False
        signs = np.sign([errors[some], errors[some] * np.sign(wanted[some])])
        if np.abs(signs.mean(axis=1)).max() > 0.5:
            return False
        excess = sizes / ulp(wanted, self.precision) / FEW_ULPS
        return all(
            np.count_nonzero(excess > times) <= 8 * count / times + (count > times / 16)
            for times in (2**5, 2**8, 2**11, 2**14, 2**17, 2**20)
        )

    def plainly_wrong(self) -> Array:
        """The suspects that stand out from the rounding that the other elements show."""
        usual = 128 * self.eps if self.precision.bits > 16 else 8 * self.eps
        errors, wanted = np.abs(self.at(self.sample))
        rounded = errors[errors <= usual * wanted]
        floor = min(32 * float(np.median(rounded)), usual * self.typical) if rounded.size else 0
        errors, wanted = np.abs(self.at(self.suspects))
        return np.asarray(self.suspects[~(errors <= usual * wanted + floor) | np.isinf(errors)])


def _are_same(got: Array, wanted: Array, precision: np.finfo[Any]) -> Array:
    """NaN for NaN, infinity for what overflows, and 0 for a denormal, which a device may flush."""
    same = (got == wanted.astype(precision.dtype)) | (np.isnan(got) & np.isnan(wanted))
    if precision.bits <= 32:
        # Most of half's denormals are too large to lose unnoticed.
        same |= (got == 0) & (np.abs(wanted) < min(float(precision.tiny), 2.0**-19))
    return np.asarray(same)
