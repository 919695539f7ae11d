"""Decides whether errors are rounding, if need be by measuring how much the kernel rounds.

docs/verifying.md gives the method and its limits.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from clexplore.measure.deviation import FEW_ULPS, Deviation, sample_of, ulp
from clexplore.measure.evidence import Evidence, data_size, largest_of, slight_error
from clexplore.measure.noise import MARGIN, coarse_noises, constants_noise, noises, shared_noise
from clexplore.measure.strays import blame
from clexplore.model.types import Array

_BIAS_ULPS = 2
# The accuracy that OpenCL asks of relaxed sin and cos; it asks none of native_ functions.
_APPROXIMATE = 2.0**-11
# By the type's bits, as shares of the data's size: errors too large to vouch for, and to excuse.
_UNSURE = {16: 2.0**-6, 32: 2.0**-10, 64: 2.0**-30}
_GROSS = {16: 2.0**-2, 32: 2.0**-4, 64: 2.0**-28}
_COARSE_EPS, _LARGE_EPS = 1024, 64
_FINER_SCAN = "The right value is a rounded running sum, so the true sum was used."


@dataclass(frozen=True, eq=False)
class Ruling:
    wrong: Array
    """Flat indices."""
    reason: str = ""
    """A sentence on why the errors are rounding, or are not."""
    is_unsure: bool = False


def rule(deviation: Deviation, evidence: Evidence, row_length: int) -> Ruling:
    ruling = _as_noise(deviation, evidence, row_length)
    if len(ruling.wrong) or not len(deviation.suspects):
        return ruling
    # A ruling with a reason took launches, beside which reading the source costs little.
    if evidence.may_round or ruling.reason or _is_whole(deviation.got[deviation.sample]):
        return _coarser_than_its_type(deviation, evidence) or ruling
    return ruling


def _coarser_than_its_type(deviation: Deviation, evidence: Evidence) -> Ruling | None:
    """A stray rounding leaves errors that look like any noise, and that reruns move as far."""
    suspects, nothing = deviation.suspects, deviation.suspects[:0]
    if evidence.may_round and evidence.roundings.places() is None:
        reason = "That may come from rounding to whole numbers: the source could not be read."
        return Ruling(nothing, reason, True)
    place, is_sure = blame(deviation, evidence.roundings)
    if is_sure:
        return Ruling(suspects, f"Most of that comes from a whole number made on {place}.")
    if place:
        return Ruling(nothing, f"That may come from {place}, which rounds to a whole number.", True)
    if deviation.precision.bits > 16 and (place := evidence.through_half()):
        return Ruling(
            nothing, f"That may come from {place}, which rounds to half or the like.", True
        )
    return None


def _as_noise(deviation: Deviation, evidence: Evidence, row_length: int) -> Ruling:
    suspects, nothing = deviation.suspects, deviation.suspects[:0]
    if not deviation.absolute:
        return Ruling(suspects)
    if _is_exact_arithmetic(deviation, [*evidence.inputs, *evidence.scalars]):
        return Ruling(_differing(deviation), "These are whole numbers, which need no rounding.")
    is_biased = deviation.bias.max() > _BIAS_ULPS
    if not is_biased and not len(suspects):
        return Ruling(nothing)
    is_half = deviation.precision.bits == 16
    if not is_half and deviation.looks_like_noise(128 if evidence.has_loops else 8):
        return Ruling(nothing)
    errors, wanted = np.abs(deviation.at(suspects))
    if evidence.approximation and deviation.precision.bits == 32:
        allowed = _APPROXIMATE * (wanted + min(deviation.typical, 1))
        if np.isfinite(errors).all() and (errors <= allowed).all():
            return _approximate(deviation, evidence, row_length)
    gross = _GROSS[deviation.precision.bits] * data_size(deviation, evidence)
    if not errors.max(initial=0) <= gross:
        return Ruling(deviation.plainly_wrong())
    if evidence.has_loops and deviation.is_rounded_alike:
        finer = _finer_scan(deviation, evidence.inputs, row_length)
        if finer is not None and (deviation.wanted != finer).any():
            ruling = _measured(Deviation.of(deviation.got, finer, deviation.precision), evidence)
            return replace(ruling, reason=f"{_FINER_SCAN} {ruling.reason}")
    return _measured(deviation, evidence)


def _approximate(deviation: Deviation, evidence: Evidence, row_length: int) -> Ruling:
    """An inexact function excuses errors only if the kernel is right without it."""
    function, nothing = evidence.approximation, deviation.suspects[:0]
    if (exact := evidence.exact()) is None:
        reason = f"That may come from {function}, but no build with exact functions could be tried."
        return Ruling(nothing, reason, is_unsure=True)
    ruling = rule(
        Deviation.of(exact[0], deviation.wanted, deviation.precision), exact[1], row_length
    )
    if len(wrong := np.intersect1d(ruling.wrong, _differing(deviation))):
        return Ruling(wrong, f"That is not due to {function}: exact functions are wrong too.")
    if ruling.is_unsure:
        return ruling
    return Ruling(nothing, f"That is as exact as {function} need be.")


def _measured(deviation: Deviation, evidence: Evidence) -> Ruling:
    suspects, sample = deviation.suspects, deviation.sample
    errors, wanted = np.abs(deviation.at(suspects))
    own = shared = np.zeros(len(suspects))
    lean = clear_lean = np.zeros(2)
    is_wrong, is_biased = np.ones(len(suspects), bool), deviation.bias.max() > _BIAS_ULPS
    errors = np.maximum(errors - FEW_ULPS * ulp(wanted, deviation.precision), 0)
    is_complete, slight = False, cache(lambda: slight_error(deviation, evidence))
    for source in (noises, coarse_noises, constants_noise):
        is_open = (is_biased or is_wrong.any()) and not (is_complete and source is coarse_noises)
        for count, (noise, margin, is_whole) in enumerate(
            source(deviation, evidence) if is_open else ()
        ):
            own = np.fmax(own, margin * np.abs(np.nan_to_num(noise(suspects), posinf=0, neginf=0)))
            leaning = margin * deviation.lean(at_sample := noise(sample))
            lean = np.fmax(lean, leaning)
            clear_lean = np.fmax(clear_lean, leaning * deviation.leans_beyond_chance(at_sample))
            shared = shared_noise(errors, wanted, own, deviation.eps)
            if not deviation.typical:  # Every right value is 0, so all elements are of one size.
                explained = errors[errors <= np.fmin(own, slight())]
                shared = np.full_like(errors, 4 * explained.max(initial=0))
            is_complete |= is_whole
            allowed = np.fmax(own, np.fmin(shared, 100 * own) if is_complete else shared)
            is_wrong = errors > allowed
            is_biased = bool((deviation.bias > _BIAS_ULPS + lean).any())
            # Noise that is far too small after two samples will stay so.
            is_hopeless = count and np.mean(errors > 10 * allowed) > 0.25 and own.all()
            if is_hopeless or not (is_biased or is_wrong.any()):
                break
    is_slight = is_wrong.any() and errors[is_wrong].max() <= slight()
    if is_slight and not is_biased and (reason := _like_the_rest(errors, wanted, is_wrong, shared)):
        return Ruling(suspects[:0], reason, is_unsure=True)
    if is_biased or is_wrong.any():
        terms = max((array.size for array in evidence.inputs), default=0) / deviation.got.size
        doubt = terms**0.5 / 8 * deviation.eps * (wanted + deviation.typical)
        if deviation.is_rounded_alike and len(suspects) and (errors <= doubt).all():
            reason = "The right value, a long sum, may be as far off itself: use a wider type."
            return Ruling(suspects[:0], reason, is_unsure=True)
        is_one_sided = is_biased and (deviation.bias.max() < 256 or not is_wrong.all())
        is_unmeasured = evidence.has_nothing_to_scale or not (is_one_sided or own.any())
        if is_unmeasured and evidence.has_loops and not len(deviation.plainly_wrong()):
            reason = "That may be rounding, but this kernel's rounding could not be measured."
            return Ruling(suspects[:0], reason, is_unsure=True)
        if is_one_sided:
            reason = "Nearly all errors have one sign, which rounding does not explain."
            return Ruling(_differing(deviation), reason)
        return Ruling(suspects[is_wrong], "That is more than this kernel's rounding explains.")
    ruling = _excused(deviation, evidence, errors, wanted)
    if len(ruling.wrong) or ruling.is_unsure:
        return ruling
    return _doubted(deviation, errors, wanted, own, clear_lean) or ruling


def _like_the_rest(errors: Array, wanted: Array, is_wrong: Array, shared: Array) -> str:
    """Why a few slight errors may be rounding too: of many results, some move in no rerun."""
    few = errors[is_wrong]
    if (few <= shared[is_wrong]).all() and len(errors) > 100 * len(few):
        return "A few errors are like the measured rounding of other elements, but not their own."
    lost = errors[(8 * errors >= wanted) & ~is_wrong]
    if len(lost) >= max(8 * len(few), 32) and few.max() <= 4 * np.quantile(lost, 0.9):
        return "Cancellation leaves these results no digits, so a mistake would not show."
    return ""


def _doubted(
    deviation: Deviation, errors: Array, wanted: Array, own: Array, clear_lean: Array
) -> Ruling | None:
    """Scaling rounds the inputs too, which may move a result far more than the kernel does."""
    nothing, is_large = deviation.suspects[:0], errors > _LARGE_EPS * deviation.eps * wanted
    if (deviation.bias > np.fmax(_BIAS_ULPS + clear_lean, _LARGE_EPS)).any():
        reason = "Nearly all errors have one sign, and it is not clear that rounding leans so."
        return Ruling(nothing, reason, is_unsure=True)
    is_few = deviation.got.size < FEW_ULPS  # Too few for a sign to tell.
    if is_few and (is_large & (own > MARGIN * _LARGE_EPS * errors)).any():
        reason = "On other inputs it rounds far more, so its rounding on these is not known."
        return Ruling(nothing, reason, is_unsure=True)
    return None


def _excused(deviation: Deviation, evidence: Evidence, errors: Array, wanted: Array) -> Ruling:
    """The reruns moved the output as far as its errors, but not all that does so is rounding."""
    suspects = deviation.suspects
    share = float(np.max(errors / np.maximum(wanted, deviation.typical), initial=0))
    if share > 256 * deviation.eps and not evidence.has_atomics:
        again = evidence.scaled(1)
        if again is not None and not np.array_equal(again, deviation.got, equal_nan=True):
            return Ruling(suspects, "A second launch gave other values, which points to a race.")
    is_coarse = deviation.precision.bits > 16 and share > _COARSE_EPS * deviation.eps
    if is_coarse and (places := evidence.roundings.places()):
        reason = f"That may come from {places[0].name}, which rounds to a whole number."
        return Ruling(suspects[:0], reason, is_unsure=True)
    if share > _UNSURE[deviation.precision.bits]:
        reason = (
            "This kernel's rounding moves it as much, so a mistake of that size would not show."
        )
        return Ruling(suspects[:0], reason, is_unsure=True)
    return Ruling(suspects[:0], "This kernel's rounding was measured, and moves it as much.")


def _is_whole(array: Array) -> bool:
    return array.dtype.kind != "f" or bool((array == np.rint(array)).all())


def _finer_scan(deviation: Deviation, inputs: Sequence[Array], row_length: int) -> Array | None:
    """If the right value is a running sum of an input, rounded at every step: the true sum."""
    wanted = deviation.wanted.reshape(-1, row_length)
    for terms in (array.reshape(wanted.shape) for array in inputs if array.size == wanted.size):
        for steps in (terms, np.insert(terms[:, :-1], 0, 0, axis=1)):
            if np.array_equal(steps.cumsum(axis=1), wanted):
                return np.asarray(steps.cumsum(axis=1, dtype=np.longdouble), float).reshape(-1)
    return None


def _is_exact_arithmetic(deviation: Deviation, inputs: Sequence[Array]) -> bool:
    """Whether all values are whole numbers that the type holds with room to spare."""
    arrays, limit = [deviation.got, deviation.wanted, *inputs], 1 / deviation.eps
    if not all(_is_whole(array.flat[sample_of(array.size)]) for array in arrays):
        return False
    largest = max(map(largest_of, arrays))
    if largest > 2 * limit or not all(map(_is_whole, arrays)):
        return False
    errors = deviation.at(_differing(deviation))[0]
    is_one_sided = bool((errors > 0).all() or (errors < 0).all())
    if largest > limit:  # Here every float is whole, rounded or not.
        return is_one_sided and errors.size >= max(8, 0.9 * deviation.got.size)
    # A product of large inputs may have been rounded on the way, but then to either side.
    return is_one_sided or max(map(largest_of, inputs), default=0) ** 2 <= limit


def _differing(deviation: Deviation) -> Array:
    got, wanted = deviation.got, deviation.wanted.astype(deviation.precision.dtype)
    return np.flatnonzero((got != wanted) & ((got == got) | (wanted == wanted)))
