"""Where the controls stand, and where they can go."""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from clexplore.model.device import Device
from clexplore.model.errors import Error
from clexplore.model.ndrange import Shape
from clexplore.model.point import DEVICE, NARROWED, PADDED, Point
from clexplore.model.spelling import spell
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.scope import Undecided, to_shape
from clexplore.planning.space import Space, first_point

_GLOBAL_STEPS = 12
_GROWTH = {1: 16, 2: 4, 3: 2}


@dataclass(frozen=True)
class Setting:
    device: Device
    picks: tuple[int, ...]
    """For each `-D` or `--let` control, the index of its value."""
    global_size: Shape
    local_size: Shape
    pad: bool


@dataclass(frozen=True)
class Sizes:
    """What the cell itself launches under some picks, and the sliders' stops around that."""

    global_size: Shape
    local_size: Shape
    global_stops: tuple[tuple[int, ...], ...]
    local_stops: tuple[tuple[int, ...], ...]
    has_global_choices: bool


class Controls:
    def __init__(self, resolver: Resolver, space: Space, start: Configuration) -> None:
        self.plan = plan = resolver.plan
        self.names = tuple(axis for axis in space.axes if axis not in ("global", "local"))
        self.values = {name: space.options(name) for name in self.names}
        self.problem_names = set(space.problem_axes) & set(self.names)
        self._resolver = resolver
        self._sizes: dict[tuple[Device, tuple[int, ...]], Sizes] = {}
        self._fallback = start.global_size(), start.local_size() or ()
        self._data_grows = _data_grows(start)
        picks = tuple(
            self.values[name].index(start.point[name]) if name in start.point else 0
            for name in self.names
        )
        self.first = Setting(resolver.device, picks, *self._fallback, plan.pad)

    def named(self, picks: Sequence[int]) -> dict[str, Any]:
        return {name: self.values[name][pick] for name, pick in zip(self.names, picks, strict=True)}

    def point(self, setting: Setting) -> Point:
        """The same for all settings that give the same launch."""
        sizes, size = self.sizes(setting), setting.global_size
        pads = setting.pad and any(n % m for n, m in zip(size, setting.local_size, strict=False))
        own = {"global": size, "local": setting.local_size, PADDED: pads, DEVICE: setting.device}
        if not (sizes.has_global_choices or self._data_grows or size == sizes.global_size):
            own |= {"global": sizes.global_size, NARROWED: size}
        return Point(self.named(setting.picks) | own)

    def sizes(self, setting: Setting) -> Sizes:
        key = setting.device, setting.picks
        if key not in self._sizes:
            self._sizes[key] = self._find_sizes(setting.device, self.named(setting.picks))
        return self._sizes[key]

    def picked(self, setting: Setting, name: str, index: int) -> Setting:
        """After a `-D` or `--let` control moves: the sizes that the cell ties to it follow."""
        picks = tuple(
            index if n == name else p for n, p in zip(self.names, setting.picks, strict=True)
        )
        moved = replace(setting, picks=picks)
        before, after = self.sizes(setting), self.sizes(moved)
        if (before.global_size, before.global_stops) != (after.global_size, after.global_stops):
            moved = replace(moved, global_size=after.global_size)
        given = self.plan.local_size
        is_tied = (
            name not in self.problem_names if given is None else name in self.plan.depends(given)
        )
        has_changed = is_tied and before.local_size != after.local_size
        if has_changed or len(after.local_size) != len(setting.local_size):
            moved = replace(moved, local_size=after.local_size)
        return moved

    def _find_sizes(self, device: Device, named: dict[str, Any]) -> Sizes:
        own_global, own_local = self._fallback
        global_choices: list[Shape] = []
        local_choices: list[Shape] = []
        # A choice that fails keeps the last good sizes, and its error shows when it is tried.
        with contextlib.suppress(Error):
            global_choices = self._choices(named, "global")
            local_choices = self._choices(
                {**named, **({"global": global_choices[0]} if global_choices else {})}, "local"
            )
            own = self._resolver.at(first_point(self._resolver, named, sizes_only=True))
            size, local = own.global_size(), own.local_size() or ()
            if len(size) == len(local) == len(own_global) and min(size + local) > 0:
                own_global, own_local = size, local
        dimensions = range(len(own_global))
        growth = _GROWTH[len(own_global)] if self._data_grows else 1
        return Sizes(
            own_global,
            own_local,
            tuple(
                _given(global_choices, d) or _global_stops(own_global[d], growth)
                for d in dimensions
            ),
            tuple(
                _given(local_choices, d) or self._local_stops(device, own_global, own_local, d)
                for d in dimensions
            ),
            bool(global_choices),
        )

    def _choices(self, choice: dict[str, Any], axis: str) -> list[Shape]:
        configuration = self._resolver.at(choice)
        try:
            (configuration.global_size if axis == "global" else configuration.given_local_size)()
        except Undecided as undecided:
            return [to_shape(v, spell(f"{axis}_size")) for v in undecided.options if v is not None]
        return []

    def _local_stops(
        self, device: Device, size: Shape, own: Shape, dimension: int
    ) -> tuple[int, ...]:
        limit = min(device.max_work_item_sizes[dimension], device.max_work_group_size)
        # In 1-D, one stop past the limit shows what breaking it is like. In more, products do.
        top = min(
            2 * limit if len(size) == 1 else min(limit, 256 if len(size) == 2 else 64),
            2 * size[dimension] - 1,
        )
        stops = {own[dimension], *(2**n for n in range(top.bit_length()))}
        if not self.plan.pad:
            divisors = [n for n in range(1, min(top, limit) + 1) if size[dimension] % n == 0]
            stops |= {min(divisors, key=lambda n: abs(math.log(n / stop))) for stop in stops}
        return tuple(sorted(stops))


def _given(choices: list[Shape], dimension: int) -> tuple[int, ...]:
    return tuple(sorted({s[dimension] for s in choices if len(s) > dimension and s[dimension] > 0}))


def _global_stops(own: int, growth: int) -> tuple[int, ...]:
    powers = [2**n for n in range((own * growth).bit_length()) if not 0.8 < 2**n / own < 1.25]
    return tuple(sorted({own, *powers[-_GLOBAL_STEPS:]}))


def _data_grows(configuration: Configuration) -> bool:
    """Whether every array is made from the global size, so that a larger range is safe."""
    plan = configuration.plan

    def follows(value: Any) -> bool:
        return bool(plan.depends(value) & {"global_size", "num_groups"})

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
    return all(
        follows(value) or plan.depends(value) & {*plan.args, *plan.lets}
        for _, value in plan.expected
    )
