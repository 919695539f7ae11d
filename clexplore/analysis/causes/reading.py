"""A launch's source as its device sees it, and the way to a launch of a changed source."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from tree_sitter import Node

from clexplore.analysis import instrumented
from clexplore.model.errors import Error
from clexplore.model.findings import Finding
from clexplore.model.launch import Launch
from clexplore.model.program import Excerpt, Program
from clexplore.model.schedule import Schedule
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.unit import Unsupported

# A longer one would take seconds to read.
_LONGEST_SOURCE = 200_000


def typed(launch: Launch) -> Typed | None:
    """None if the source cannot be read."""
    if len(launch.program.text) <= _LONGEST_SOURCE:
        with contextlib.suppress(Unsupported, Error):
            return instrumented.analysed(launch)[0]
    return None


def nodes(unit: Typed) -> list[Node]:
    """All that the kernel can run."""
    return [node for function in unit.functions for node in function.nodes]


def excerpt(unit: Typed, node: Node) -> Excerpt | None:
    return unit.program.excerpt(*unit.position(node))


def finding(kind: str, message: str, remedy: str, *excerpts: Excerpt | None) -> Finding:
    known = tuple(filter(None, excerpts))
    return Finding(kind, known[0].line if known else None, message, remedy, known)


def place(where: Excerpt | None) -> str:
    return where.place if where else "the source"


def with_launches(schedule: Schedule, change: Callable[[Launch], Launch]) -> Schedule:
    steps = {
        step: replace(step, action=change(step.action)) if isinstance(step.action, Launch) else step
        for step in schedule.distinct
    }
    return replace(schedule, steps=tuple(map(steps.__getitem__, schedule.steps)))


def with_programs(schedule: Schedule, change: Callable[[Program], Program]) -> Schedule:
    return with_launches(schedule, lambda launch: replace(launch, program=change(launch.program)))
