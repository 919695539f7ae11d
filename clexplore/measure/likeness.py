"""Whether two results did the same job, and whether they gave the same answer.

A range or an array's size alone tells neither: a work-item may do one element or four, and a
reduction may leave any number of partial sums. So the data that went in and came out decides.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from clexplore.measure.footprints import numbers_of
from clexplore.measure.verify import mismatches
from clexplore.model import wording
from clexplore.model.footprint import Footprint, Sketch
from clexplore.model.types import Array

# Padding and halos make arrays larger by less than this.
_PADDING = 1.5
# Two ways to do one job change this nearly the same number of elements.
_SAME_COUNT = 1.02

Pair = tuple[Sketch, Sketch]


@dataclass(frozen=True)
class Likeness:
    agree: bool | None = None
    about_outputs: str = ""
    difference: str = ""
    """How the problems differ, or nothing if they do not."""
    amounts: tuple[int, int] | None = None
    """Then how many elements each worked on, where that is known."""


def likeness(
    first: Footprint, second: Footprint, arrays: tuple[Mapping[str, Array], Mapping[str, Array]]
) -> Likeness:
    """`arrays` holds whichever outputs of each are at hand."""
    pairs = _paired(first.outputs, second.outputs)
    agree, words = _agreement(first, second, pairs, arrays)
    if different := _difference(first, second, pairs, agree):
        return Likeness(None, "", *different)
    return Likeness(agree, words)


def _ratio(one: float, other: float) -> float:
    return max(one, other, 1) / max(min(one, other), 1)


def _paired(ones: tuple[Sketch, ...], others: tuple[Sketch, ...]) -> list[Pair]:
    """By name; and then those that can only be each other."""
    named = {sketch.name: sketch for sketch in others}
    pairs = [(one, named.pop(one.name)) for one in ones if one.name in named]
    left = [one for one in ones if one.used != 0 and not any(one is pair[0] for pair in pairs)]
    right = [other for other in named.values() if other.used != 0]
    if len(left) == len(right) == 1:
        return [*pairs, (left[0], right[0])]
    # Beside temporaries, only equal contents tell which array is the answer.
    return pairs + [(a, b) for a in left for b in right if a.digest and a.digest == b.digest]


def _is_reduction(first: Footprint, second: Footprint, pair: Pair) -> bool:
    """Both wrote far less than they were given."""
    return 0 < 2 * _written(pair) <= min(_largest(first), _largest(second))


def _written(pair: Pair) -> int:
    return max(each.size if each.used is None else each.used for each in pair)


def _largest(footprint: Footprint) -> int:
    return max((each.size for each in footprint.inputs), default=0)


def _totals_agree(one: Sketch, other: Sketch) -> bool:
    """As the partial sums of one reduction do, however many there are."""
    scale = max(math.hypot(*each.sums) + abs(sum(each.sums)) for each in (one, other))
    gap = abs(sum(one.sums) - sum(other.sums))
    return scale > 0 and gap <= max(one.rtol, other.rtol) * scale


def _extremes_agree(one: Sketch, other: Sketch) -> bool:
    """As the partial maxima or minima of one reduction do."""
    ends = zip(one.extremes, other.extremes, strict=False)
    return len({*one.extremes, *other.extremes}) > 1 and any(a == b != 0 for a, b in ends)


def _same_contents(
    one: Sketch, other: Sketch, arrays: tuple[Mapping[str, Array], Mapping[str, Array]]
) -> tuple[bool | None, str]:
    if one.size != other.size:
        return None, f"{other.name} has {other.size:,} numbers against {one.size:,}"
    if one.digest and one.digest == other.digest:
        return True, ""
    rtol = max(one.rtol, other.rtol)
    if one.name in arrays[0] and other.name in arrays[1]:
        wanted, got = numbers_of(arrays[0][one.name]), numbers_of(arrays[1][other.name])
        if got.size == wanted.size:
            wrong, _ = mismatches(got, wanted, got.dtype, rtol or None)
            count = 0 if wrong is None else int(np.count_nonzero(wrong))
            return not count, f"{count:,} of {wording.count(got.size, 'number')} in {other.name}"
    parts = zip(one.sums, other.sums, one.magnitudes, other.magnitudes, strict=False)
    is_apart = any(max(abs(a - b), abs(c - d)) > 2 * rtol * max(c, d) for a, b, c, d in parts)
    if is_apart or (one.digest and other.digest and not rtol and one.nbytes == other.nbytes):
        return False, other.name
    return None, f"{other.name} was not saved"


def _agreement(
    first: Footprint,
    second: Footprint,
    pairs: list[Pair],
    arrays: tuple[Mapping[str, Array], Mapping[str, Array]],
) -> tuple[bool | None, str]:
    if not pairs:
        return None, "no output of one is plainly an output of the other"
    given = {(each.name, each.size): each.digest for each in first.inputs if each.digest}
    other_data = [
        each.name
        for each in second.inputs
        if each.digest and given.get((each.name, each.size), each.digest) != each.digest
    ]
    doubts = []
    for one, other in pairs:
        same, words = _same_contents(one, other, arrays)
        is_regrouped = one.used != other.used and _is_reduction(first, second, (one, other))
        if not same and is_regrouped and _totals_agree(one, other):
            doubts.append(f"{other.name} is in other parts, though their totals agree")
        elif same is False and other_data:
            doubts.append(f"they were given different values in {wording.listing(other_data)}")
        elif same is False:
            return False, words
        elif same is None:
            doubts.append(words)
        elif one.before != other.before and 0 in (one.used, other.used):
            doubts.append(f"{other.name} held its values before one of the launches")
    return (None, doubts[0]) if doubts else (True, "")


def _inputs_alike(first: Footprint, second: Footprint) -> bool:
    def measures(footprint: Footprint) -> list[int]:
        inputs = footprint.inputs
        return [
            _largest(footprint),
            sum(each.size for each in inputs),
            sum(each.nbytes for each in inputs),
            sum(each.used or 0 for each in inputs),  # Padding with zeros leaves this as it is.
        ]

    return any(a == b != 0 for a, b in zip(measures(first), measures(second), strict=True))


def _smaller_bound(
    first: Footprint, second: Footprint, reduces: bool
) -> tuple[str, int, int] | None:
    """An integer that says how much of the arrays to use, and is not the same for both."""
    extents = {n for side in (first, second) for a in side.inputs for n in (*a.shape, a.size)}
    extents |= {math.isqrt(n) for n in extents if math.isqrt(n) ** 2 == n}
    ours, theirs = first.macros | first.arguments, second.macros | second.arguments
    for name in ours:
        if (one := ours[name]) == (other := theirs.get(name, one)):
            continue
        # A count of float4 is a quarter of the count of floats.
        is_rescaled = first.source != second.source and any(
            _ratio(one, other) == n and _ratio(first.work_items, second.work_items) == n
            for n in (2, 4, 8, 16)
        )
        is_argument = name in first.arguments and name in second.arguments
        # Only arrays of some length make a match more than chance.
        is_extent = max(one, other) in extents and (is_argument or max(one, other) > 64)
        is_bound = reduces and is_argument and max(one, other) <= _largest(first)
        if (is_extent or is_bound) and (reduces or not is_rescaled):
            return name, one, other
    return None


def _difference(
    first: Footprint, second: Footprint, pairs: list[Pair], agree: bool | None
) -> tuple[str, tuple[int, int] | None] | None:
    def told(what: str, one: int, other: int) -> tuple[str, tuple[int, int]]:
        return f"{other:,} {what} against {one:,}", (one, other)

    if first.steps and second.steps and first.steps != second.steps:
        return told("steps", first.steps, second.steps)[0], None
    main = max(pairs, key=_written, default=None)
    reduces = bool(main and _is_reduction(first, second, main))
    # What a launch changes says how much it did only if the array did not hold the answer already.
    counts = None
    if main and all(each.used for each in main) and main[0].before == main[1].before:
        counts = main[0].used or 0, main[1].used or 0
    wrote_alike = bool(counts and _ratio(*counts) <= _SAME_COUNT)
    given = _largest(first), _largest(second)
    if all(given) and not _inputs_alike(first, second):
        is_padded = _ratio(*given) < _PADDING and (agree or (wrote_alike and not reduces))
        if not is_padded:
            return told("elements", *given)
    is_same_source = first.source == second.source
    if reduces and is_same_source and first.work_items == second.work_items:
        # A maximum or a mean of a part can be very near that of the whole.
        for name, one in first.arguments.items():
            if one != (other := second.arguments.get(name, one)) and max(one, other) in given:
                return f"{name} = {other:,} against {one:,}", (one, other)
    if agree and counts:
        return None
    if main and reduces:
        may_regroup = first.strides or second.strides or first.macros != second.macros
        may_regroup |= not is_same_source
        is_same_bound = not _smaller_bound(first, second, reduces)
        if _totals_agree(*main) or (may_regroup and is_same_bound and _extremes_agree(*main)):
            return None
    if main and not reduces:
        spans, sizes = [each.span or 0 for each in main], [each.size for each in main]
        is_other_range = first.work_items != second.work_items
        is_resized = is_other_range or first.arguments != second.arguments
        is_regrouped = not any(given) and _totals_agree(*main)
        if counts and not wrote_alike and not is_regrouped:
            is_shorter = _ratio(*spans) > (_SAME_COUNT if is_resized else _PADDING)
            if (is_shorter and (is_resized or is_same_source)) or (
                is_other_range and is_same_source
            ):
                return told("elements written", *counts)
        if not counts and not all(given) and _ratio(*sizes) >= _PADDING and is_resized:
            return told("elements", *sizes)
    if bound := _smaller_bound(first, second, reduces):
        name, one, other = bound
        amounts = counts if counts and not reduces and not wrote_alike else (one, other)
        return f"{name} = {other:,} against {one:,}", amounts
    if first.work_items != second.work_items and not (wrote_alike and not reduces):
        is_one_each = is_same_source and not first.strides and first.macros == second.macros
        is_past_bound = any(
            min(first.work_items, second.work_items) >= bound > 1
            and second.arguments.get(name) == bound
            for name, bound in first.arguments.items()
            if bound == max(given)
        )
        if (is_one_each and not is_past_bound) or (reduces and counts):
            return told("work-items", first.work_items, second.work_items)
    return None
