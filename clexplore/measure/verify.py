"""Compares an output with its right value, and says where they differ."""

from typing import Any

import numpy as np

from clexplore.binding.numbers import Misfit
from clexplore.binding.packing import components, to_array
from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.findings import Difference, Verification
from clexplore.model.spelling import spell
from clexplore.model.types import Array

_DEFAULT_RTOL = {2: 1e-2, 4: 1e-5, 8: 1e-12}
_CHUNK = 2**16
_DIFFERENCES_SHOWN = 5
_MAP_CELLS = (32, 128)


def verify(
    name: str,
    got: Array,
    expected: Any,
    before: Array,
    device_dtype: np.dtype[Any],
    rtol: float | None = None,
    atol: float | None = None,
) -> Verification:
    """`before` is the output as the launch found it; `device_dtype` sets the tolerances."""
    wanted = _fitted(name, expected, got)
    wrong, tolerance = mismatches(got, wanted, device_dtype, rtol, atol)
    if wrong is None:
        message = f"all {wording.count(got.size, 'element')} of {name} match {tolerance}"
        return Verification(name, True, message, shape=got.shape)

    def text(value: Any) -> str:
        """No more digits than the device's type has."""
        is_rounded = device_dtype.kind == "f" and value.dtype.kind == "f"
        with np.errstate(over="ignore"):
            return str(device_dtype.type(value) if is_rounded and rtol != 0 else value)

    wrong, got, wanted, before = np.atleast_1d(wrong, got, wanted, before.reshape(got.shape))
    count = int(np.count_nonzero(wrong))
    flat = np.flatnonzero(wrong.reshape(-1)[int(np.argmax(wrong)) :][: 2**20]) + np.argmax(wrong)
    indices = [np.unravel_index(index, wrong.shape) for index in flat[:_DIFFERENCES_SHOWN]]
    differences = tuple(
        Difference(tuple(map(int, index)), text(got[index]), text(wanted[index]))
        for index in indices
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
        message += " The kernel left " + ("it as it was." if count == 1 else "them as they were.")
    elif device_dtype.kind == "f":
        message += _nearness(got, wanted, wrong, tolerance)
    return Verification(
        name, False, message, count, wrong.shape, differences, _coarse(wrong), only_unwritten
    )


def mismatches(
    got: Array,
    wanted: Array,
    device_dtype: np.dtype[Any],
    rtol: float | None = None,
    atol: float | None = None,
) -> tuple[Array | None, str]:
    """Which elements differ (None if none do), and the tolerance in words."""
    if got.dtype.names and wanted.dtype.names:
        wrong = np.zeros(got.shape, bool)
        for field in set(got.dtype.names) & set(wanted.dtype.names):
            stored = (
                device_dtype[field].base if field in (device_dtype.names or ()) else device_dtype
            )
            found, _ = mismatches(got[field], wanted[field], stored, rtol, atol)
            if found is not None:
                wrong |= found.reshape(*got.shape, -1).any(axis=-1)
        return (wrong if wrong.any() else None), f"in {wording.listing(wanted.dtype.names)}"
    if rtol is None:
        rtol = _DEFAULT_RTOL[device_dtype.itemsize] if device_dtype.kind == "f" else 0
    flat_got, flat_wanted = got.reshape(-1), wanted.reshape(-1)
    if atol is None:
        atol = rtol * _typical(flat_wanted) if rtol else 0
    flat_wrong = None
    # In pieces, so that a large array needs no large temporaries.
    for start in range(0, got.size, _CHUNK):
        ours, theirs = flat_got[start : start + _CHUNK], flat_wanted[start : start + _CHUNK]
        differs = ours != theirs
        if not differs.any():
            continue
        if rtol or atol or ours.dtype.kind in "fc":
            wide = np.result_type(ours, theirs, np.float32)
            with np.errstate(all="ignore"):
                close = np.isclose(ours.astype(wide), theirs.astype(wide), rtol, atol, True)
            differs = ~close
        if differs.any():
            flat_wrong = np.zeros(got.size, bool) if flat_wrong is None else flat_wrong
            flat_wrong[start : start + _CHUNK] = differs
    tolerance = f"within rtol {rtol:.2g}, atol {atol:.2g}" if rtol or atol else "exactly"
    return None if flat_wrong is None else flat_wrong.reshape(got.shape), tolerance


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
    try:
        wanted = to_array(expected)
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
        raise OptionError(
            f"{option} has shape {wanted.shape}, but {name} has shape {got.shape}.",
            f"To choose the output's shape, write {spell('outs', wanted.shape, name)}. "
            "By default it is the global size reversed.",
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


def _nearness(got: Array, wanted: Array, wrong: Array, tolerance: str) -> str:
    with np.errstate(all="ignore"):
        error = float(np.max(np.abs(got[wrong] - wanted[wrong]) / np.abs(wanted[wrong])))
    if error < 1e-2:
        tolerance = "equal" if tolerance == "exactly" else tolerance
        return (
            f" They are not {tolerance}, but the largest relative error is only {error:.1g}; "
            f"if that is rounding, raise {spell('rtol')}."
        )
    return ""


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
