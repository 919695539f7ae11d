"""Lists the configurations that a plan's choices make."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from clexplore.model.errors import Error, OptionError
from clexplore.model.point import Point
from clexplore.model.spelling import spell
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.scope import Undecided

MAX_CONFIGURATIONS = 10_000
_MAX_BEFORE_PRUNING = 250_000
_MOST_TO_TRY = 32


@dataclass(frozen=True)
class Space:
    points: list[Point]
    axes: tuple[str, ...] = ()
    """Empty if the plan has no choices."""
    problem_axes: tuple[str, ...] = ()
    """Those that change the job, as opposed to the way it is done."""

    def options(self, axis: str) -> list[Any]:
        """The values that an axis takes, in order, each once."""
        return [own[axis] for own in dict.fromkeys(p.only(axis) for p in self.points) if own]

    @cached_property
    def problems(self) -> list[list[Point]]:
        """The points that do the same job, the smallest job first."""
        jobs: dict[Point, list[Point]] = {}
        for point in self.points:
            jobs.setdefault(point.only(*sorted(self.problem_axes)), []).append(point)
        try:
            return [jobs[job] for job in sorted(jobs, key=lambda job: tuple(job.values()))]
        except TypeError:  # Choices of mixed types keep their given order.
            return list(jobs.values())


def _decide(configuration: Configuration, sizes_only: bool = False) -> None:
    """Touch all that may have choices. One that does raises Undecided."""
    plan, scope = configuration.plan, configuration.scope
    names = () if sizes_only else (*plan.lets, *plan.defines)
    steps: list[Callable[[], object]] = [partial(scope.named, name) for name in names]
    if plan.global_size is not None:
        steps.append(configuration.global_size)
    for step in (*steps, configuration.given_local_size):
        # The error comes again when the configuration is tried, and becomes its row.
        with contextlib.suppress(Error):
            step()


def first_point(
    resolver: Resolver, given: Mapping[str, Any] | None = None, sizes_only: bool = False
) -> Point:
    """`given`, completed with the first value of every other axis, or of those the sizes need."""
    point = Point(given)
    while True:
        try:
            _decide(resolver.at(point), sizes_only)
        except Undecided as undecided:
            point |= {undecided.axis: undecided.picks[0]}
        else:
            return point


def explore_space(resolver: Resolver) -> Space:
    """Choices may depend on one another, so they are found by walking, not by a product."""
    axes: dict[str, None] = {}

    points = []
    for point in _walk(resolver, Point(), 1, axes):
        points.append(point)
        if len(points) > MAX_CONFIGURATIONS:
            raise _too_many()
    if not points:
        raise OptionError(
            f"{spell('where')} leaves no configuration to run.", "Loosen the condition."
        )
    space = Space(points, tuple(axes))
    return replace(space, problem_axes=_problem_axes(resolver, space))


def _walk(resolver: Resolver, point: Point, breadth: int, axes: dict[str, None]) -> Iterator[Point]:
    """Every completion of the point. The axes that it meets are added to `axes`."""
    limit = _MAX_BEFORE_PRUNING if resolver.plan.where else MAX_CONFIGURATIONS
    configuration = resolver.at(point)
    try:
        _decide(configuration)
    except Undecided as undecided:
        axis, options = undecided.axis, undecided.picks
    else:
        if not configuration.excluded_by():
            yield point
        return
    axes[axis] = None
    breadth *= len(options[: limit + 1])
    if breadth > limit:
        raise _too_many()
    for option in options:
        yield from _walk(resolver, point | {axis: option}, breadth, axes)


def _too_many() -> OptionError:
    return OptionError(
        f"the sweep has more than {MAX_CONFIGURATIONS:,} configurations, which is the limit.",
        f"Give fewer choices, or prune up to {_MAX_BEFORE_PRUNING:,} with {spell('where')}.",
    )


def _problem_axes(resolver: Resolver, space: Space) -> tuple[str, ...]:
    """`--global` and `--let` set the job, and `--local` and `-D` the way.

    But a `--let` that `--local` or a macro uses is a way, and whatever changes the amount of data
    is a job.
    """
    plan = resolver.plan
    tuning = plan.depends(plan.local_size) | plan.depends(plan.defines)
    feeds_data = set().union(
        *map(plan.depends, (plan.args, plan.lets, plan.outs, plan.global_size))
    )
    words = set(re.findall(r"\w+", plan.source.text)) - {*plan.args, *plan.lets, *plan.outs}

    def elements(axis: str, value: Any) -> int:
        configuration = resolver.at({**space.points[0], axis: value})
        scope = configuration.scope
        try:
            values = [*map(scope.argument, plan.args), *map(scope.named, plan.lets)]
            made = sum(math.prod(configuration.output_shape(name)) for name in plan.outs)
        except (Error, Undecided):
            return 0
        values += [plan.variables.get(word) for word in words]
        return made + sum(value.size for value in values if isinstance(value, np.ndarray))

    def scales_data(axis: str) -> bool:
        options = space.options(axis)
        if axis not in feeds_data:
            return False
        small, large = sorted(elements(axis, value) for value in (options[0], options[-1]))
        return small > 0 and large >= 1.5 * small

    return tuple(
        axis
        for axis in space.axes
        if axis == "global" or (axis in plan.lets and axis not in tuning) or scales_data(axis)
    )


def legal_ones(resolver: Resolver, space: Space) -> Iterator[Configuration]:
    """The first configurations that can be launched; or else the very first, which says why not."""
    has_found = False
    for configuration in map(resolver.at, space.points[:_MOST_TO_TRY]):
        try:
            has_found = bool(configuration.prepare())
        except Error:
            continue
        yield configuration
    if not has_found:
        yield resolver.at(space.points[0])
