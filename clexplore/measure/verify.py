"""Compares an output with its right value, and says where they differ."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from clexplore.binding.numbers import without_objects
from clexplore.binding.packing import components
from clexplore.binding.poison import alike
from clexplore.measure.deviation import CHUNK, FEW_ULPS, Deviation, ulp
from clexplore.measure.differences import beyond_numbers, coarse, first_few, region, unchanged_text
from clexplore.measure.evidence import Evidence
from clexplore.measure.expected import fitted
from clexplore.measure.rounding import rule
from clexplore.model import wording
from clexplore.model.findings import Difference, LargestError, Verification
from clexplore.model.spelling import spell
from clexplore.model.types import Array

# Where only atol is given.
_USUAL_RTOL = {2: 1e-2, 4: 1e-5, 8: 1e-12}


@dataclass(frozen=True, eq=False)
class _Outcome:
    wrong: Array | None
    tolerance: str
    largest: LargestError | None = None
    reason: str = ""
    is_unsure: bool = False


def verify(
    name: str,
    got: Array,
    expected: Any,
    before: Array,
    device_dtype: np.dtype[Any],
    rtol: float | None = None,
    atol: float | None = None,
    evidence: Evidence | None = None,
    unwritten: Callable[[], Array | None] | None = None,
    is_read: bool = False,
) -> Verification:
    """`before` is the output as the launch found it. With no tolerance, only rounding may differ.

    `unwritten` finds the elements that the kernel never wrote, where their values cannot tell.
    If the output `is_read` too, those may only have been written back, as by `+= 0`.
    """
    got, before = without_objects(got), without_objects(before).reshape(got.shape)
    wanted = fitted(name, expected, got)
    found = _compared(got, wanted, device_dtype, rtol, atol, evidence or Evidence())
    unwritten = unwritten and cache(unwritten)
    if rtol is None and atol is None and found.largest and _is_same(got, before):
        # However small the change that was due, making none is not rounding.
        idle = _nearest(wanted, device_dtype) != _nearest(before, device_dtype)
        never = unwritten() if unwritten and idle.any() else None
        idle = idle & (wanted == wanted) & (True if never is None else never)
        if np.any(idle):
            found = _Outcome(idle if found.wrong is None else idle | found.wrong, "", found.largest)
    if found.wrong is None:
        message = f"all {wording.count(got.size, 'element')} of {name} match {found.tolerance}"
        if got.size == 1:
            message = f"the one element of {name} matches {found.tolerance}"
        if found.largest:
            message += f"; the largest error is {found.largest}"
        if found.reason:
            message += f". {found.reason}"
        return Verification(
            name, True, message, shape=got.shape, largest=found.largest, is_unsure=found.is_unsure
        )

    def text(value: Any) -> str:
        """No more digits than the device's type has."""
        return str(value if rtol == 0 else _nearest(value, device_dtype))

    wrong, got, wanted, before = np.atleast_1d(found.wrong, got, wanted, before)
    count = int(np.count_nonzero(wrong))
    differences = tuple(
        Difference(index, text(got[index]), text(wanted[index])) for index in first_few(wrong)
    )
    # NaN is a common poison, and is not equal to itself.
    same = (got == before) | ((got != got) & (before != before))
    only_unwritten = bool((same | ~wrong).all())
    message = (
        f"{count:,} of {wording.count(got.size, 'element')} of {name} "
        f"{'differs' if count == 1 else 'differ'}{region(name, wrong, count)}."
    )
    message = f"the one element of {name} is wrong." if got.size == 1 else message
    if only_unwritten:
        never = unwritten() if unwritten else None
        left = None if never is None else int(np.count_nonzero(never & wrong))
        only_unwritten = left in (None, count)
        message += unchanged_text(count, left, differences[0].got, is_read)
    elif beyond := beyond_numbers(got[wrong], wanted[wrong]):
        message += beyond
    elif found.largest:
        message += _nearness(found)
    return Verification(
        name,
        False,
        message,
        count,
        wrong.shape,
        differences,
        coarse(wrong),
        only_unwritten,
        largest=found.largest,
    )


def verify_written(
    name: str, got: Array, on_marker: Array | None, unwritten: Array
) -> Verification | None:
    """What is wrong, if a poisoned array ends otherwise when it starts as the marker."""
    got, unwritten = np.atleast_1d(got, unwritten)
    wrong, deed = unwritten, "never written"
    if on_marker is None:
        deed = "never written, or given the poison's own value"
    elif not wrong.any() and got.dtype.kind == "f":
        wrong = np.isnan(got) & ~alike(got, on_marker.reshape(got.shape))
        deed = "read before being written"
    if not (count := int(np.count_nonzero(wrong))):
        return None
    message = (
        f"{count:,} of {wording.count(got.size, 'element')} of {name} "
        f"{'was' if count == 1 else 'were'} {deed}{region(name, wrong, count)}."
    )
    shown = tuple(Difference(index, str(got[index]), "a value") for index in first_few(wrong))
    return Verification(
        name, False, message, count, wrong.shape, shown, coarse(wrong), wrong is unwritten
    )


def mismatches(
    got: Array,
    wanted: Array,
    device_dtype: np.dtype[Any],
    rtol: float | None = None,
    atol: float | None = None,
) -> tuple[Array | None, str]:
    """Which elements differ (None if none do), and the tolerance in words; from the data alone."""
    found = _compared(got, wanted, device_dtype, rtol, atol, Evidence())
    return found.wrong, found.tolerance


@np.errstate(all="ignore")
def _compared(
    got: Array,
    wanted: Array,
    device_dtype: np.dtype[Any],
    rtol: float | None,
    atol: float | None,
    evidence: Evidence,
) -> _Outcome:
    if got.dtype.hasobject and got.shape == wanted.shape:
        apart = [_part_differs(*pair, rtol) for pair in zip(got.flat, wanted.flat, strict=True)]
        return _Outcome(np.reshape(apart, got.shape) if any(apart) else None, "in every part")
    if got.dtype.names and wanted.dtype.names:
        wrong, is_unsure = np.zeros(got.shape, bool), False
        for field in set(got.dtype.names) & set(wanted.dtype.names):
            stored = (
                device_dtype[field].base if field in (device_dtype.names or ()) else device_dtype
            )
            part = evidence.seen_through(lambda array, key=field: array[key])  # type: ignore[misc]
            found = _compared(got[field], wanted[field], stored, rtol, atol, part)
            is_unsure |= found.is_unsure
            if found.wrong is not None:
                wrong |= found.wrong.reshape(*got.shape, -1).any(axis=-1)
        fields = f"in {wording.listing(wanted.dtype.names)}"
        return _Outcome(wrong if wrong.any() else None, fields, is_unsure=is_unsure)
    if device_dtype.kind != "f" or not {got.dtype.kind, wanted.dtype.kind} <= set("biufc"):
        return _within(got, wanted, rtol or 0, atol)
    is_complex = "c" in (got.dtype.kind, wanted.dtype.kind)

    def flat(array: Array) -> Array:
        if is_complex:
            array = components(array.astype(np.result_type(array, np.complex64), copy=False))
        return array.reshape(-1)

    ours, theirs = flat(got), flat(wanted)
    # The coarsest type on the way sets the unit: a float reference cannot vouch for a double.
    floats = [each for each in (device_dtype, ours.dtype, theirs.dtype) if each.kind == "f"]
    deviation = Deviation.of(ours, theirs, np.finfo(min(floats, key=lambda each: each.itemsize)))
    largest = None
    if deviation.absolute:
        unit = float(ulp(np.array([deviation.typical]), deviation.precision)[0])
        errors = deviation.ulps, deviation.relative, deviation.absolute
        largest = LargestError(*errors, deviation.absolute / unit)
    if rtol is not None or atol is not None:
        rtol = _USUAL_RTOL[device_dtype.itemsize] if rtol is None else rtol
        return replace(_within(got, wanted, rtol, atol), largest=largest)
    row_length = ours.size if is_complex or not got.ndim else got.shape[-1]
    ruling = rule(deviation, evidence.seen_through(flat), row_length)
    if not len(ruling.wrong):
        if deviation.overflowed:
            reason = (
                f"{deviation.precision.dtype} cannot hold "
                f"{wording.count(deviation.overflowed, 'right value')}, for which infinity stands."
            )
            return _Outcome(None, "but for overflow", largest, reason, is_unsure=True)
        tolerance = "but for rounding" if largest else "exactly"
        return _Outcome(None, tolerance, largest, ruling.reason, ruling.is_unsure)
    flags = np.zeros(got.size, bool)
    flags[ruling.wrong // 2 if is_complex else ruling.wrong] = True
    return _Outcome(flags.reshape(got.shape), "", largest, ruling.reason)


def _part_differs(got: Any, wanted: Any, rtol: float | None) -> bool:
    """Of a pipeline's result in unlike parts, such as an array and a count."""
    one, other = np.asarray(got), np.asarray(wanted)
    if one.shape != other.shape or one.dtype.hasobject:
        return repr(got) != repr(wanted)
    return mismatches(one, other, one.dtype, rtol)[0] is not None


def _within(got: Array, wanted: Array, rtol: float, atol: float | None) -> _Outcome:
    flat_got, flat_wanted = got.reshape(-1), wanted.reshape(-1)
    if atol is None:
        atol = rtol * _typical(flat_wanted) if rtol else 0
    flat_wrong = None
    # In pieces, so that a large array needs no large temporaries.
    for start in range(0, got.size, CHUNK):
        ours, theirs = flat_got[start : start + CHUNK], flat_wanted[start : start + CHUNK]
        differs = ours != theirs
        if ours.dtype.kind in "iu" and theirs.dtype.kind == "f":
            # Compared as floats, large integers would be rounded to their right value.
            differs |= ours != theirs.astype(ours.dtype)
        if not differs.any():
            continue
        if rtol or atol or ours.dtype.kind in "fc":
            wide = np.result_type(ours, theirs, np.float32)
            ours, theirs = ours.astype(wide, copy=False), theirs.astype(wide, copy=False)
            # Most pieces pass this, which is far quicker than the test with NaN and infinity.
            if (np.abs(ours - theirs) < atol + rtol * np.abs(theirs)).all():
                continue
            differs = ~np.isclose(ours, theirs, rtol, atol, True)
        if differs.any():
            flat_wrong = np.zeros(got.size, bool) if flat_wrong is None else flat_wrong
            flat_wrong[start : start + CHUNK] = differs
    tolerance = f"within rtol {rtol:.2g}, atol {atol:.2g}" if rtol or atol else "exactly"
    return _Outcome(None if flat_wrong is None else flat_wrong.reshape(got.shape), tolerance)


def _nearest(values: Any, dtype: np.dtype[Any]) -> Any:
    with np.errstate(over="ignore"):
        return values.astype(dtype) if dtype.kind == values.dtype.kind == "f" else values


def _is_same(first: Array, second: Array) -> bool:
    pairs = ((first.flat[:256], second.flat[:256]), (first, second))
    return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def _typical(values: Array) -> float:
    """Sums that cancel carry errors of their terms' size, so atol follows the values' size.

    It is their median magnitude, held down so that large values, such as markers for
    "unreached", cannot excuse errors in small ones.
    """
    sample = np.abs(values[:: max(1, values.size // 1000) | 1].astype(np.complex128))
    distinct = np.unique(sample[np.isfinite(sample) & (sample > 0)])
    if len(distinct) < 8:
        return min(float(distinct[0]), 1.0) if len(distinct) else 0.0
    return min(float(np.median(distinct)), 10 * float(distinct[len(distinct) // 20]))


def _nearness(found: _Outcome) -> str:
    assert found.largest
    text = f" The largest error is {found.largest.of_each}. {found.reason}".rstrip()
    if found.largest.relative < 1e-2 and found.largest.ulps > FEW_ULPS and not found.tolerance:
        return f"{text} To allow that much, give {spell('rtol')}."
    if found.largest.relative < 1e-2 and found.tolerance:
        tolerance = "equal" if found.tolerance == "exactly" else found.tolerance
        return f"{text} That is not {tolerance}; if it is rounding, raise {spell('rtol')}."
    return text
