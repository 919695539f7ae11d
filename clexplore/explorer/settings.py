"""Where the controls stand, and where they can go."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from clexplore.evaluation.evaluator import exclusive
from clexplore.explorer import stops
from clexplore.explorer.choices import Choices
from clexplore.model.device import Device
from clexplore.model.errors import Error
from clexplore.model.ndrange import Shape
from clexplore.model.point import DEVICE, NARROWED, PADDED, Point
from clexplore.model.spelling import spell
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.scope import Undecided, to_shape
from clexplore.planning.space import Space, first_point

_MOST_POINTS_KEPT = 2000
_GROWTH = {1: 16, 2: 4, 3: 2}
_WIDTHS = re.compile(r"\bget_(global_size|num_groups|global_linear_id)\b")

Key = tuple[str, Any]
"""A control: ("global", 0), ("local", 1), ("pick", "TS"), ("pad", 0) or ("device", 0)."""
Moves = Mapping[Key, Any]
Job = tuple[tuple[int, ...], Shape | None]
"""The picks that set the problem, and the global size if it is not the cell's own."""


@dataclass(frozen=True)
class Setting:
    device: Device
    picks: tuple[int, ...]
    """For each `-D` or `--let` control, the index of its value."""
    global_size: Shape
    local_size: Shape
    """Both sizes are empty for a pipeline, whose function sets them."""
    pad: bool

    def size(self, kind: str) -> Shape:
        return self.global_size if kind == "global" else self.local_size


@dataclass(frozen=True)
class Sizes:
    """What the cell itself launches under some picks, and the choices that it lists."""

    global_size: Shape
    local_size: Shape
    global_choices: Sequence[Shape] = ()
    local_choices: Sequence[Shape] = ()
    failing: Point | None = None
    """If the cell's own sizes are an error: the point that shows it. The above only stand in."""


@dataclass
class Unsized(Exception):
    """The sizes under these picks are not known yet. Finding them may take a build."""

    device: Device
    picks: tuple[int, ...]


class Controls:
    """Only `learn` and `reach` evaluate or build anything, so any thread may use the rest."""

    def __init__(self, resolver: Resolver, space: Space, start: Configuration) -> None:
        self.plan = plan = resolver.plan
        self.names = tuple(axis for axis in space.axes if axis not in ("global", "local"))
        self.choices = {
            name: Choices(space.options(name), plan.lets.get(name, plan.defines.get(name)))
            for name in self.names
        }
        self.problem_names = set(space.problem_axes) & set(self.names)
        self.typed: dict[Key, frozenset[int]] = defaultdict(frozenset)
        """Sizes that were typed, which stay stops."""
        self.resolver = resolver
        self._sizes: dict[tuple[Device, tuple[int, ...]], Sizes] = {}
        self._multiples: dict[Device, int] = {}
        self._points: dict[Setting, Point] = {}
        """Every repaint asks for those of all the charts' choices."""
        self._fallback = start.global_size(), start.local_size() or ()
        self._data_grows = not plan.function and _data_grows(start)
        ways = {*plan.defines, *self.names} - self.problem_names
        self.has_tied_groups = bool(
            plan.function
            or plan.depends(plan.local_size) & ways
            or start.signature().required_local_size
        )
        """The local size follows a macro or the kernel, so no other is worth trying unasked."""
        picks = tuple(
            self.choices[name].values.index(start.point[name]) if name in start.point else 0
            for name in self.names
        )
        self.first = Setting(resolver.device, picks, *self._fallback, plan.pad)
        self.reach(self.first, {})

    @property
    def version(self) -> int:
        """Grows whenever a stop is added, or more sizes are known."""
        typed = [*self.typed.values(), *(each.values for each in self.choices.values())]
        return len(self._sizes) + sum(map(len, typed))

    def named(self, picks: Sequence[int]) -> dict[str, Any]:
        pairs = zip(self.names, picks, strict=True)
        return {name: self.choices[name].values[pick] for name, pick in pairs}

    def point(self, setting: Setting) -> Point:
        """The same for all settings that give the same launch."""
        if (point := self._points.get(setting)) is None:
            if len(self._points) > _MOST_POINTS_KEPT:
                self._points = {}
            point = self._points[setting] = self._point(setting)
        return point

    def _point(self, setting: Setting) -> Point:
        sizes, size = self.sizes(setting), setting.global_size
        if self.plan.function:
            return Point(self.named(setting.picks) | {DEVICE: setting.device})
        if sizes.failing is not None:
            return sizes.failing
        pads = setting.pad and any(n % m for n, m in zip(size, setting.local_size, strict=False))
        own = {"global": size, "local": setting.local_size, PADDED: pads, DEVICE: setting.device}
        # A larger range than the cell's own is held to the whole answer, as it would be in a cell.
        if self._keeps_own_data(setting) and not self.outruns_data(setting):
            own |= {"global": sizes.global_size, NARROWED: size}
        return Point(self.named(setting.picks) | own)

    def problem(self, setting: Setting) -> object:
        """The same for all settings that should give the same outputs."""
        return setting.device, self.job(setting)

    def job(self, setting: Setting) -> Job:
        """The same for all settings that do the same work, on whichever device."""
        is_own = setting.global_size == self.sizes(setting).global_size
        pairs = zip(self.names, setting.picks, strict=True)
        picks = tuple(pick for name, pick in pairs if name in self.problem_names)
        return picks, None if is_own else setting.global_size

    def outs(self, setting: Setting) -> Mapping[str, Any]:
        """Another range over the same data leaves a bare `--out` the shape that the cell gives."""
        if not self._keeps_own_data(setting):
            return self.plan.outs
        shape = self.sizes(setting).global_size[::-1]
        return {name: shape if given is None else given for name, given in self.plan.outs.items()}

    def _keeps_own_data(self, setting: Setting) -> bool:
        """Whether the range is not the cell's own, though the data is."""
        sizes = self.sizes(setting)
        is_own = setting.global_size == sizes.global_size or sizes.global_choices
        return not (is_own or self._data_grows)

    def outruns_data(self, setting: Setting) -> bool:
        """Only a size that was typed can."""
        sizes = self.sizes(setting)
        largest = map(max, zip(sizes.global_size, *sizes.global_choices, strict=True))
        return not self._data_grows and any(map(int.__gt__, setting.global_size, largest))

    def sizes(self, setting: Setting) -> Sizes:
        if self.plan.function:
            return Sizes((), ())
        if (sizes := self._sizes.get((setting.device, setting.picks))) is None:
            raise Unsized(setting.device, setting.picks)
        return sizes

    def stops(self, setting: Setting, key: Key, for_grid: bool = False) -> list[int]:
        """Of a size slider; or the fewer that make one side of the heat map."""
        (kind, dimension), sizes, device = key, self.sizes(setting), setting.device
        size, dimensions = setting.global_size[dimension], len(setting.global_size)
        limit = min(device.max_work_item_sizes[dimension], device.max_work_group_size)
        given = sizes.global_choices if kind == "global" else sizes.local_choices
        if given:
            found = {shape[dimension] for shape in given}
        elif kind == "global":
            own = sizes.global_size[dimension]
            largest = own * _GROWTH[dimensions] if self._data_grows else own
            group = 1 if setting.pad else setting.local_size[dimension]
            found = stops.global_stops(own, largest, group)
        else:
            found = {sizes.local_size[dimension]} | (
                stops.grid_stops(size, limit, dimensions, setting.pad)
                if for_grid
                else stops.local_stops(
                    size, limit, dimensions, self._multiples[device], setting.pad
                )
            )
        return sorted({*found, *self.typed[key], setting.size(kind)[dimension]})

    def moved(self, setting: Setting, moves: Moves) -> Setting:
        """Raises Unsized where that needs sizes that are still to be learnt."""
        for (kind, which), value in moves.items():
            if kind == "pick":
                setting = self._picked(setting, which, value)
            elif kind in ("global", "local"):
                size = list(setting.size(kind))
                size[which] = value
                setting = replace(setting, **{f"{kind}_size": tuple(size)})  # type: ignore[arg-type]
            else:
                setting = replace(setting, **{kind: value})
        self.sizes(setting)
        return setting

    def reach(self, setting: Setting, moves: Moves) -> Setting:
        """As `moved`, learning what that needs."""
        while True:
            try:
                return self.moved(setting, moves)
            except Unsized as unsized:
                self.learn(unsized)

    def _picked(self, setting: Setting, name: str, index: int) -> Setting:
        """After a `-D` or `--let` control moves: the sizes that the cell ties to it follow."""
        picks = tuple(
            index if n == name else p for n, p in zip(self.names, setting.picks, strict=True)
        )
        moved = replace(setting, picks=picks)
        before, after = self.sizes(setting), self.sizes(moved)
        if (before.global_size, before.global_choices) != (after.global_size, after.global_choices):
            moved = replace(moved, global_size=after.global_size)
        given = self.plan.local_size
        is_tied = (
            name not in self.problem_names if given is None else name in self.plan.depends(given)
        )
        if is_tied and before.local_size != after.local_size:
            moved = replace(moved, local_size=after.local_size)
        return moved

    @exclusive()
    def learn(self, unsized: Unsized) -> None:
        device, named = unsized.device, self.named(unsized.picks)
        sizes, multiple = None, 1
        with contextlib.suppress(Error):
            global_choices = self._listed(named, "global")
            first = {"global": global_choices[0]} if global_choices else {}
            local_choices = self._listed(named | first, "local")
            point = first_point(self.resolver, named, sizes_only=True)
            own = self.resolver.at(point)
            size, local = own.global_size(), own.local_size() or ()
            if self._fits(size) and self._fits(local):
                sizes = Sizes(size, local, global_choices, local_choices)
            elif min(size + local) > 0:
                sizes = Sizes(*self._fallback)
            if device not in self._multiples:
                on_device = first_point(self.resolver, point | {DEVICE: device})
                multiple = self.resolver.at(on_device).signature().preferred_multiple
        if sizes is None:
            failing = first_point(self.resolver, named | {DEVICE: device})
            sizes = Sizes(*self._fallback, failing=failing)
        self._multiples.setdefault(device, max(multiple, 1))
        self._sizes[device, unsized.picks] = sizes

    def _fits(self, shape: Shape) -> bool:
        return len(shape) == len(self._fallback[0]) and all(n > 0 for n in shape)

    def _listed(self, choice: dict[str, Any], axis: str) -> list[Shape]:
        configuration = self.resolver.at(choice)
        try:
            (configuration.global_size if axis == "global" else configuration.given_local_size)()
        except Undecided as undecided:
            shapes = (
                to_shape(v, spell(f"{axis}_size")) for v in undecided.options if v is not None
            )
            return [shape for shape in shapes if self._fits(shape)]
        return []


def _data_grows(configuration: Configuration) -> bool:
    """Whether every array is made from the global size, so that a larger range is safe."""
    plan = configuration.plan

    def follows(value: Any) -> bool:
        return bool(plan.depends(value) & {"global_size", "num_groups"})

    # A width that is a macro, or a number in the source, would outrun arrays that shrink.
    if plan.depends(plan.global_size) & set(plan.defines):
        return False
    knows_width = len(configuration.global_size()) == 1 or bool(_WIDTHS.search(plan.source.text))
    for parameter in configuration.signature().parameters:
        name = parameter.name
        source = plan.outs.get(name) or plan.args.get(name) or plan.lets.get(name)
        if name in plan.outs and source is None:
            continue
        # An integer that stays fixed may be a width that the kernel indexes with.
        is_size = (
            parameter.type and parameter.kind == "value" and parameter.type.dtype.base.kind in "iu"
        )
        is_tied = name in plan.depends(plan.global_size)
        if (parameter.kind in ("buffer", "image") or (is_size and is_tied)) and not follows(source):
            return False
        if is_size and not follows(source) and not follows(plan.args):
            return False
        knows_width |= bool(is_size) and follows(source)
    return knows_width and all(
        follows(value) or plan.depends(value) & {*plan.args, *plan.lets}
        for _, value in plan.expected
    )
