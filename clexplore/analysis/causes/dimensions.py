"""Tells whether rows and columns were taken for each other."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from clexplore.analysis.causes import reading
from clexplore.analysis.causes.experiments import Experiments
from clexplore.measure.verify import mismatches
from clexplore.model import wording
from clexplore.model.errors import Error
from clexplore.model.findings import Finding
from clexplore.model.launch import Launch
from clexplore.model.legality import check_launch
from clexplore.model.ndrange import NDRange, Shape
from clexplore.model.schedule import Schedule
from clexplore.model.spelling import spell
from clexplore.model.types import Array

_SWAPPED = "with the dimensions swapped"


def transposed(name: str, got: Array, right: object) -> Finding | None:
    """An output that holds the right values, column by column."""
    if not isinstance(right, np.ndarray) or right.ndim != 2 or min(right.shape) < 2:
        return None
    if right.size != got.size or not {got.dtype.kind, right.dtype.kind} <= set("iuf"):
        return None
    as_given, turned = got.reshape(right.shape), got.reshape(right.shape[::-1]).T
    is_wrong, is_still_wrong = (
        mismatches(each, right, got.dtype)[0] is not None for each in (as_given, turned)
    )
    if not is_wrong or is_still_wrong:
        return None
    return Finding(
        "swapped-dimensions",
        None,
        f"The dimensions look swapped: {name} holds the right values, transposed.",
        "NumPy keeps each row together, so the index of an element is row * width + column.",
    )


def swapped(
    schedule: Schedule,
    experiments: Experiments,
    is_verified: bool,
    is_safe: Callable[[Schedule], bool] = lambda _: True,
) -> Iterator[Finding]:
    ranges = dict.fromkeys(launch.ndrange for launch in schedule.launches)
    for ndrange in itertools.islice((each for each in ranges if each.dimensions > 1), 3):
        given = [each for each in schedule.launches if each.ndrange == ndrange]
        shapes = {memory.data.shape for launch in given for memory in launch.memories()}
        # With nothing to verify, not crashing is evidence only if an array has this very shape.
        if not is_verified and ndrange.requested_size not in shapes:
            continue
        for other in _reordered(ndrange, given[0]):
            variant = reading.with_launches(schedule, partial(_moved, ndrange, other))
            if is_safe(variant) and experiments.confirm(variant, _SWAPPED).is_right:
                yield _swap_finding(ndrange, other, is_verified)
                return


def _moved(old: NDRange, new: NDRange, launch: Launch) -> Launch:
    return replace(launch, ndrange=new) if launch.ndrange == old else launch


def _reordered(ndrange: NDRange, launch: Launch) -> Iterator[NDRange]:
    """The legal ranges with the same sizes in another order, the reverse first."""
    seen = {ndrange}
    for order in reversed(list(itertools.permutations(range(ndrange.dimensions)))):

        def ordered(sizes: Shape, order: Shape = order) -> Shape:
            return tuple(sizes[d] for d in order)

        local, size = ndrange.local_size, ordered(ndrange.requested_size)
        for group in (local, local and ordered(local)):
            other = NDRange.of(size, group, ordered(ndrange.offset), bool(ndrange.padding))
            if other in seen or size == ndrange.requested_size:
                continue
            seen.add(other)
            try:
                check_launch(replace(launch, ndrange=other))
            except Error:
                continue
            yield other


def _swap_finding(given: NDRange, right: NDRange, is_verified: bool) -> Finding:
    options = [spell("global_size", right.requested_size)]
    if right.local_size != given.local_size:
        options.append(spell("local_size", right.local_size))
    effect = "the result is right" if is_verified else "it runs without a fault"
    return Finding(
        "swapped-dimensions",
        None,
        f"The dimensions look swapped: with {wording.listing(options)}, {effect}.",
        "The first size is the range of get_global_id(0), which usually counts columns. "
        "NumPy's shapes give the rows first.",
    )
