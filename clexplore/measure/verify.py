"""Compares an output with its right value, and says where they differ."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from clexplore.binding.numbers import Misfit, without_objects
from clexplore.binding.packing import components, to_array
from clexplore.binding.poison import alike
from clexplore.measure.deviation import CHUNK, FEW_ULPS, Deviation, ulp
from clexplore.measure.rounding import Evidence, rule
from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.findings import Difference, LargestError, Verification
from clexplore.model.spelling import spell
from clexplore.model.types import Array

# Where only atol is given.
_USUAL_RTOL = {2: 1e-2, 4: 1e-5, 8: 1e-12}
_DIFFERENCES_SHOWN = 5
_MAP_CELLS = (32, 128)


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
    wanted = _fitted(name, expected, got)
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
        Difference(index, text(got[index]), text(wanted[index])) for index in _first_few(wrong)
    )
    # NaN is a common poison, and is not equal to itself.
    same = (got == before) | ((got != got) & (before != before))
    only_unwritten = bool((same | ~wrong).all())
    message = (
        f"{count:,} of {wording.count(got.size, 'element')} of {name} "
        f"{'differs' if count == 1 else 'differ'}{_region(name, wrong, count)}."
    )
    message = f"the one element of {name} is wrong." if got.size == 1 else message
    if only_unwritten:
        never = unwritten() if unwritten else None
        left = None if never is None else int(np.count_nonzero(never & wrong))
        only_unwritten = left in (None, count)
        message += _unchanged_text(count, left, differences[0].got, is_read)
    elif beyond := _beyond_numbers(got[wrong], wanted[wrong]):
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
        _coarse(wrong),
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
        f"{'was' if count == 1 else 'were'} {deed}{_region(name, wrong, count)}."
    )
    shown = tuple(Difference(index, str(got[index]), "a value") for index in _first_few(wrong))
    return Verification(
        name, False, message, count, wrong.shape, shown, _coarse(wrong), wrong is unwritten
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


def _first_few(wrong: Array) -> list[tuple[int, ...]]:
    first = int(np.argmax(wrong))
    flat = np.flatnonzero(wrong.reshape(-1)[first:][: 2**20])[:_DIFFERENCES_SHOWN] + first
    return [tuple(map(int, np.unravel_index(index, wrong.shape))) for index in flat]


def _unchanged_text(count: int, unwritten: int | None, value: str, is_read: bool) -> str:
    if unwritten is None:
        return " The kernel left " + ("it as it was." if count == 1 else "them as they were.")
    if unwritten == count:
        or_back = ", or wrote back what it read" if is_read else ""
        return f" The kernel never wrote {'it' if count == 1 else 'them'}{or_back}."
    if not unwritten:
        return f" The kernel did write there, but it wrote {value}."
    return f" The kernel never wrote {unwritten:,} of them, and wrote {value} to the rest."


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


def _fitted(name: str, expected: Any, got: Array) -> Array:
    option = spell("expect", name=name)
    if got.dtype.hasobject:
        raise OptionError(
            f"{option}: {name} is not one array of numbers.",
            "Return a dict, and give each of its keys a right value.",
        )
    try:
        wanted = to_array(expected)
        if (numbers := without_objects(wanted)).dtype.kind != "U":
            wanted = numbers
    except Misfit as misfit:
        raise OptionError(f"{option}: {misfit}") from None
    if wanted.dtype.kind == "c" and got.dtype.kind != "c" and got.size == 2 * wanted.size:
        wanted = components(wanted)
    if wanted.dtype.kind == "S" and got.dtype.kind in "iu":
        wanted = np.frombuffer(wanted.tobytes(), np.uint8).astype(got.dtype)
    elif got.dtype.kind == "S" and wanted.dtype.kind in "iuS":
        codes = wanted if wanted.dtype.kind == "S" else wanted.astype(np.uint8)
        wanted = np.frombuffer(codes.tobytes(), "S1")
    if got.dtype.names and wanted.dtype.names:
        for field in set(wanted.dtype.names) - set(got.dtype.names):
            near = wording.did_you_mean(field, got.dtype.names)
            raise OptionError(f"{option} has a field {field}, but {name} has not.{near}")
    elif not {got.dtype.kind, wanted.dtype.kind} <= set("biufc") and wanted.dtype != got.dtype:
        raise OptionError(f"{option} is {wanted.dtype}, but {name} is {got.dtype}.")
    if wanted.size == got.size and 1 in (np.squeeze(got).ndim, np.squeeze(wanted).ndim):
        return wanted.reshape(got.shape)
    try:
        return np.broadcast_to(wanted, got.shape)
    except ValueError:
        swapped = []
        if wanted.shape == got.shape[::-1]:
            swapped.append(
                "The dimensions look swapped: dimension 0 of the global size runs along a row, "
                f"so for this shape write {spell('global_size', got.shape)}."
            )
        raise OptionError(
            f"{option} has shape {wanted.shape}, but {name} has shape {got.shape}.",
            f"To choose the output's shape, write {spell('outs', wanted.shape, name)}. "
            "By default it is the global size reversed.",
            *swapped,
        ) from None


def _region(name: str, wrong: Array, count: int) -> str:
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


def _beyond_numbers(got: Array, wanted: Array) -> str:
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


def _nearness(found: _Outcome) -> str:
    assert found.largest
    text = f" The largest error is {found.largest.of_each}. {found.reason}".rstrip()
    if found.largest.relative < 1e-2 and found.largest.ulps > FEW_ULPS and not found.tolerance:
        return f"{text} To allow that much, give {spell('rtol')}."
    if found.largest.relative < 1e-2 and found.tolerance:
        tolerance = "equal" if found.tolerance == "exactly" else found.tolerance
        return f"{text} That is not {tolerance}; if it is rounding, raise {spell('rtol')}."
    return text


def _coarse(wrong: Array) -> Array:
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
