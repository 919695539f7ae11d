"""The configurations that a plan's choices make. They are counted and numbered, never listed."""

import contextlib
import itertools
import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from clexplore.model.errors import Error, OptionError
from clexplore.model.point import Point
from clexplore.model.spelling import spell
from clexplore.model.types import Array
from clexplore.planning.axes import Axes, Axis, emptied, steps_with_choices
from clexplore.planning.lattice import MOST_CELLS, Emptied, Entangled, Lattice
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.scope import MISSING, Undecided

MOST_PROBLEMS = 10_000
_MOST_POINTS = 2**62
_MOST_TO_TRY = 32
_LISTED_AT_ONCE = 1024


class _Listed(Axis):
    """Its choices are whole points."""

    def part(self, digit: int) -> dict[str, Any]:
        return dict(self.picks[digit])


@dataclass(frozen=True, eq=False)
class Space:
    dimensions: Sequence[Axis]
    lattice: Lattice
    problem_axes: tuple[str, ...] = ()
    """Those that change the job, as opposed to the way it is done."""
    asked_at: float = field(default_factory=time.monotonic)
    """A budget runs from here, since counting the points takes time too."""

    @classmethod
    def of(cls, points: Sequence[Point]) -> Self:
        """Just these, as one problem."""
        return cls([_Listed("", points)], Lattice.of([len(points)]))

    @property
    def axes(self) -> tuple[str, ...]:
        """Empty if the plan has no choices."""
        return tuple(axis.name for axis in self.dimensions if axis.name)

    @property
    def size(self) -> int:
        return self.lattice.size

    def points(self, numbers: Sequence[int] | Array) -> list[Point]:
        def point(digits: list[int]) -> Point:
            parts = (axis.part(d) for axis, d in zip(self.dimensions, digits, strict=True))
            return Point({name: pick for part in parts for name, pick in part.items()})

        return [*map(point, self.lattice.digits(np.asarray(numbers, np.int64)).tolist())]

    @cached_property
    def first(self) -> Point:
        return self.points([0])[0]

    def __iter__(self) -> Iterator[Point]:
        for start in range(0, self.size, _LISTED_AT_ONCE):
            yield from self.points(range(start, min(start + _LISTED_AT_ONCE, self.size)))

    def numbers(self, points: Sequence[Point]) -> list[int]:
        """Each point's place in the order, or -1 if it is not in the space."""
        digits = np.zeros((len(points), len(self.dimensions)), np.int64)
        for column, (axis, places) in enumerate(zip(self.dimensions, self._places, strict=True)):
            picks = (point.get(axis.name, MISSING) if axis.name else point for point in points)
            digits[:, column] = [places.get((type(pick), pick), -1) for pick in picks]
        numbers = self.lattice.numbers(digits.clip(0))
        return list(np.where((digits < 0).any(axis=1), -1, numbers).tolist())

    @cached_property
    def _places(self) -> list[dict[tuple[type, Any], int]]:
        return [{(type(p), p): d for d, p in enumerate(axis.picks)} for axis in self.dimensions]

    def options(self, axis: str) -> list[Any]:
        """The values that an axis takes, in order, each once."""
        place = self.axes.index(axis)
        picks = (self.dimensions[place].picks[digit] for digit in self.lattice.used(place))
        return [pick for pick in picks if pick is not MISSING]

    @cached_property
    def problems(self) -> list["Space"]:
        """The points that do the same job, the smallest job first."""
        jobs = [self.lattice]
        for place in sorted(map(self.axes.index, self.problem_axes)):
            digits = [(job, digit) for job in jobs for digit in job.used(place)]
            if len(digits) > MOST_PROBLEMS:
                raise OptionError(
                    f"the sweep has more than {MOST_PROBLEMS:,} problem sizes, which is the limit.",
                    f"Choices in {spell('lets')} and {spell('global_size')} are each ranked apart. "
                    f"Give ways to do one job with {spell('defines')}.",
                )
            jobs = [job.fixing({place: digit}) for job, digit in digits]
        spaces = [Space(self.dimensions, job) for job in jobs]
        names = sorted(self.problem_axes, key=lambda name: (name == "device", name))
        try:
            return sorted(spaces, key=lambda job: tuple(job.first.only(*names).values()))
        except TypeError:  # Choices of mixed types keep their given order.
            return spaces


def first_point(
    resolver: Resolver, given: Mapping[str, Any] | None = None, sizes_only: bool = False
) -> Point:
    """`given`, completed with the first value of every other axis, or of those the sizes need."""
    point = Point(given)
    for step in steps_with_choices(resolver, sizes_only).values():
        while True:
            try:
                # An error comes again when the configuration is tried.
                with contextlib.suppress(Error):
                    step(resolver.at(point))
                break
            except Undecided as undecided:
                point |= {undecided.axis: undecided.picks[0]}
    return point


def explore_space(resolver: Resolver) -> Space:
    asked_at, axes = time.monotonic(), Axes(resolver)
    widths, rules = [len(axis.picks) for axis in axes], axes.rules()
    if math.prod(widths) > _MOST_POINTS:
        raise OptionError(
            f"the choices make {math.prod(widths):.1e} combinations, and the limit is "
            f"{_MOST_POINTS:.1e}.",
            "Give fewer choices.",
        )
    try:
        space = Space(list(axes), Lattice.of(widths, rules), asked_at=asked_at)
    except Emptied as empty:
        is_alone = sum(bool(rule.label) for rule in rules) == 1
        raise emptied(empty.rule.label or spell("where"), is_alone) from None
    except Entangled as entangled:
        raise OptionError(
            f"{spell('where')} would have to be worked out for {entangled.cells:,} combinations "
            f"at once, and the limit is {MOST_CELLS:,}.",
            "Write conditions of fewer names, and give the choices that they share side by side.",
        ) from None
    return replace(space, problem_axes=_problem_axes(resolver, space))


def _problem_axes(resolver: Resolver, space: Space) -> tuple[str, ...]:
    """`--global` and `--let` set the job, and `--local` and `-D` the way.

    But a `--let` that `--local` or a macro uses is a way, and whatever changes the amount of data
    is a job. So is the device, since times of different devices are not ranked together.
    """
    plan = resolver.plan
    tuning = plan.depends(plan.local_size) | plan.depends(plan.defines)
    feeds_data = set().union(
        *map(plan.depends, (plan.args, plan.lets, plan.outs, plan.global_size))
    )
    words = set(re.findall(r"\w+", plan.source.text)) - {*plan.args, *plan.lets, *plan.outs}

    def elements(axis: str, value: Any) -> int:
        configuration = resolver.at({**space.first, axis: value})
        scope = configuration.scope
        try:
            values = [*map(scope.argument, plan.args), *map(scope.named, plan.lets)]
            made = sum(math.prod(configuration.output_shape(name)) for name in plan.outs)
        except (Error, Undecided):
            return 0
        values += [plan.variables.get(word) for word in words]
        return made + sum(value.size for value in values if isinstance(value, np.ndarray))

    def scales_data(axis: str) -> bool:
        if axis not in feeds_data or not (options := space.options(axis)):
            return False
        small, large = sorted(elements(axis, value) for value in (options[0], options[-1]))
        return small > 0 and large >= 1.5 * small

    if plan.function and plan.expect:
        # A pipeline's parameter is a way if it changes neither the data nor the right answer.
        stated = (plan.args, plan.bytes, plan.flops, *(value for _, value in plan.expect))
        tuning |= set(plan.lets) - set().union(*map(plan.depends, stated))
    return tuple(
        axis
        for axis in space.axes
        if axis == "global"
        or (axis in plan.lets and axis not in tuning)
        or scales_data(axis)
        or (axis == "device" and resolver.devices)
    )


def legal_ones(resolver: Resolver, space: Space) -> Iterator[Configuration]:
    """The first configurations that can be launched; or else the very first, which says why not."""
    has_found = False
    for configuration in map(resolver.at, itertools.islice(space, _MOST_TO_TRY)):
        try:
            has_found = bool(configuration.prepare())
        except Error:
            continue
        yield configuration
    if not has_found:
        yield resolver.at(space.first)
