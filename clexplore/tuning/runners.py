"""Takes configurations as they are proposed, and gives each one's row as it ends."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Protocol

from clexplore.engine import programs
from clexplore.evaluation.trial import Trial
from clexplore.model.errors import Error, LaunchError
from clexplore.model.legality import GroupRules
from clexplore.model.ndrange import NDRange
from clexplore.model.point import Point
from clexplore.model.program import Program
from clexplore.model.signature import Signature
from clexplore.model.sweep import Row
from clexplore.planning.resolver import Configuration
from clexplore.tuning.precompile import Precompiler

_BATCHES_AHEAD = 16


class Runner(Protocol):
    def room(self) -> int:
        """How many more it wants now. Not 0 while it has none."""

    def submit(self, configurations: Sequence[Configuration], deadline: float) -> None: ...

    def take(self, deadline: float) -> tuple[Point, Row] | None:
        """Waits for one to end. None when time is up."""

    def abandon(self) -> None:
        """Drop those that have not ended."""


class LocalRunner:
    """On this machine's device. Whichever is built first is launched first."""

    def __init__(
        self,
        screen: Callable[[Configuration], Row],
        compiler: Precompiler,
        is_planned: bool,
        is_pipeline: bool,
    ) -> None:
        """`is_planned`: what comes next does not depend on how the last ones did."""
        self._screen, self._compiler, self._is_planned = screen, compiler, is_planned
        self._waiting: list[tuple[Configuration, list[Program]]] = []
        # Only running a pipeline tells which kernels to build ahead.
        self._can_foresee = not is_pipeline

    def room(self) -> int:
        helpers, waiting = self._compiler.helpers if self._can_foresee else 0, len(self._waiting)
        if helpers and self._compiler.device.kind == "gpu":
            # Enough to keep every helper at work while the next batch is chosen.
            return 0 if waiting > 3 * helpers // 2 else 2 * helpers + 2 - waiting
        return 0 if waiting else max(helpers * (_BATCHES_AHEAD if self._is_planned else 1), 1)

    def submit(self, configurations: Sequence[Configuration], deadline: float) -> None:
        self._waiting += zip(
            configurations, self._compiler.start(configurations, deadline), strict=True
        )

    def take(self, deadline: float) -> tuple[Point, Row] | None:
        index = self._compiler.take([wanted for _, wanted in self._waiting], deadline)
        if index is None:
            return None
        configuration, _ = self._waiting.pop(index)
        self._can_foresee = True
        return configuration.point, self._screen(configuration)

    def abandon(self) -> None:
        self._waiting = []
        self._compiler.forget()


def unlaunchable(configuration: Configuration, even_if_built: bool) -> Row | None:
    """The row of one whose sizes no kernel could have on its device, found without a build.

    One that is built already is better left to the evaluator, which knows its kernel's limits.
    """
    plan, device, scope = configuration.plan, configuration.device, configuration.scope
    if plan.global_size is None or plan.local_size is None:
        return None
    try:
        program, local = configuration.program(), configuration.given_local_size()
        if local is None or (not even_if_built and programs.remembered(device, program)):
            return None
        size = configuration.global_size()
        ndrange = NDRange.of(size, local, scope.shape("offset"), configuration.pad)
    except Error:
        return None
    limit = device.max_work_group_size
    try:
        GroupRules.of(device, Signature("", (), limit, limit, 1, None, 0, 0), program).check(
            ndrange
        )
    except LaunchError as error:
        return Trial(configuration.point, configuration.params(), error.extend()).row()
    return None


def group_size(configuration: Configuration) -> int | None:
    with contextlib.suppress(Error):
        local = configuration.given_local_size()
        return max(math.prod(local), 1) if local else None
    return None
