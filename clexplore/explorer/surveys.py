"""The choices on each chart. These, and no others, are what the explorer fills in."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from clexplore.explorer.settings import Controls, Moves, Setting, Unsized
from clexplore.model import wording
from clexplore.model.point import Point
from clexplore.views import svg

_MOST_CELLS = 400
_MOST_SIZES = {1: 20, 2: 6, 3: 6}


@dataclass(frozen=True)
class Spot:
    place: tuple[float, ...]
    moves: Moves
    """What leads there from the current setting."""
    setting: Setting | None
    point: Point | None
    """Both are None until the sizes there are known."""


@dataclass(frozen=True)
class Axis:
    name: str
    ticks: Mapping[float, str]
    is_log: bool = False


@dataclass(frozen=True)
class Survey:
    """A curve, or with two axes a heat map."""

    subject: str
    axes: Sequence[Axis]
    spots: Sequence[Spot]
    has_rivals: bool
    """Its choices do the same job, so one of them is best."""


def surveys(controls: Controls, setting: Setting, recent: Sequence[str]) -> list[Survey]:
    """`recent` has the `-D` and `--let` names, the one moved last first."""
    ways = [name for name in recent if name not in controls.problem_names][:2]
    if math.prod(len(controls.choices[name].values) for name in ways) > _MOST_CELLS:
        ways = ways[:1]
    jobs = [name for name in recent if name in controls.problem_names]
    sizing = [name for name in jobs if name in controls.plan.depends(controls.plan.global_size)]
    others = [name for name in jobs if name not in sizing]
    found = []
    if setting.local_size and (
        controls.sizes(setting).local_choices or not controls.has_tied_groups
    ):
        found.append(_local_sizes(controls, setting))
    if ways:
        found.append(_named(controls, setting, sorted(ways, key=controls.names.index), True))
    if others:
        found.append(_named(controls, setting, others[:1], False))
    if setting.global_size:
        sizes = _global_sizes(controls, setting, sizing[0] if sizing else None)
        if len(sizes.spots) > 1:
            found.append(sizes)
    return found


def _spot(controls: Controls, setting: Setting, place: tuple[float, ...], moves: Moves) -> Spot:
    try:
        moved = controls.moved(setting, moves)
    except Unsized:
        return Spot(place, moves, None, None)
    return Spot(place, moves, moved, controls.point(moved))


def _to(kind: str, shape: Sequence[int]) -> Moves:
    return {(kind, dimension): size for dimension, size in enumerate(shape)}


def _size_axis(name: str, sizes: Sequence[float]) -> Axis:
    """Where there are too many to label, the powers of two are."""
    powers = [size for size in sizes if int(size).bit_count() == 1]
    labelled = powers if len(sizes) > 16 and len(powers) > 3 else sizes
    ends = dict.fromkeys((min(sizes), max(sizes)), "")
    return Axis(name, ends | {size: svg.short_count(size) for size in labelled}, is_log=True)


def _local_sizes(controls: Controls, setting: Setting) -> Survey:
    """In 3-D, dimension 2 stays where it is."""
    name, current = "work-group size", setting.local_size
    if len(current) == 1:
        sizes = controls.stops(setting, ("local", 0))
        spots = [_spot(controls, setting, (size,), _to("local", [size])) for size in sizes]
        return Survey(name, [_size_axis(name, sizes)], spots, True)
    sides = [controls.stops(setting, ("local", d), for_grid=True) for d in (0, 1)]
    given = {
        shape[:2] for shape in controls.sizes(setting).local_choices if shape[2:] == current[2:]
    }
    has_choices = controls.sizes(setting).local_choices
    shapes = sorted({*given, current[:2]} if has_choices else itertools.product(*sides))
    depth = "".join(f", at {size} in dimension 2" for size in current[2:])
    if has_choices and len(shapes) <= max(map(len, sides)):  # Too few for a map.
        spots = [_spot(controls, setting, (n,), _to("local", s)) for n, s in enumerate(shapes)]
        axis = Axis(name, dict(enumerate(map(wording.shape, shapes))))
        return Survey(name + depth, [axis], spots, True)
    spots = [
        _spot(controls, setting, tuple(map(list.index, sides, shape)), _to("local", shape))
        for shape in shapes
    ]
    axes = [
        Axis(title, {place: str(size) for place, size in enumerate(side)})
        for title, side in zip(("local size in dimension 0", "dimension 1"), sides, strict=True)
    ]
    return Survey(name + depth, axes, spots, True)


def _named(controls: Controls, setting: Setting, names: list[str], are_ways: bool) -> Survey:
    choices = [controls.choices[name] for name in names]
    spots = []
    for pairs in itertools.product(*(enumerate(each.order) for each in choices)):
        place, indices = zip(*pairs, strict=True)
        moves = {("pick", name): index for name, index in zip(names, indices, strict=True)}
        spots.append(_spot(controls, setting, place, moves))
    axes = [
        Axis(name, {place: each.labels[index][:12] for place, index in enumerate(each.order)})
        for name, each in zip(names, choices, strict=True)
    ]
    # A macro that the global size follows leads from a changed range back to the cell's own.
    jobs = {controls.job(spot.setting) for spot in spots if spot.setting}
    return Survey(" and ".join(names), axes, spots, len(jobs) == 1 and are_ways)


def _global_sizes(controls: Controls, setting: Setting, name: str | None) -> Survey:
    """Each value of the `--let` that sets the size, or else the sliders' own stops."""
    spots: dict[int, Spot] = {}
    for moves in [*_ways_to_resize(controls, setting, name), _to("global", setting.global_size)]:
        spot = _spot(controls, setting, (), moves)
        size = math.prod(spot.setting.global_size) if spot.setting else -len(spots) - 1
        spots[size] = Spot((size,) if spot.setting else (), moves, spot.setting, spot.point)
    axis = _size_axis("global size", [size for size in spots if size > 0])
    return Survey("global size", [axis], [spots[size] for size in sorted(spots)], False)


def _ways_to_resize(controls: Controls, setting: Setting, name: str | None) -> Iterator[Moves]:
    if name:
        yield from ({("pick", name): index} for index in controls.choices[name].order)
    elif given := controls.sizes(setting).global_choices:
        yield from (_to("global", shape) for shape in given)
    else:
        dimensions = len(setting.global_size)
        sides = [controls.stops(setting, ("global", d))[::-1] for d in range(dimensions)]
        for step in range(min(max(map(len, sides)), _MOST_SIZES[dimensions])):
            yield _to("global", [side[min(step, len(side) - 1)] for side in sides])
