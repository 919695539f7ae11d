"""For each problem of a space: tries the points that a strategy picks, then holds the final."""

import contextlib
import math
import time
from dataclasses import replace

from clexplore.evaluation.evaluator import Evaluator
from clexplore.measure.interleaving import Interleaving
from clexplore.model.device import Device
from clexplore.model.errors import OptionError
from clexplore.model.point import Point
from clexplore.model.progress import Progress
from clexplore.model.run import Run
from clexplore.model.schedule import Schedule
from clexplore.model.sweep import Row
from clexplore.planning.resolver import Resolver
from clexplore.planning.space import Space
from clexplore.tuning.field import Field
from clexplore.tuning.precompile import Precompiler, helper_count
from clexplore.tuning.runners import LocalRunner, Runner, group_size, unlaunchable
from clexplore.tuning.strategies import Modelled, Strategy

# The final gets a quarter of a budget, or this much if that is less.
_FINAL_SHARE, _ENOUGH_FOR_A_FINAL_S = 0.25, 2.0


class Sweeper:
    def __init__(
        self,
        evaluator: Evaluator,
        resolver: Resolver,
        space: Space,
        progress: Progress,
        final_seconds: float = Interleaving.seconds,
    ) -> None:
        self._evaluator, self._resolver, self._space = evaluator, resolver, space
        self._progress, self._final_seconds = progress, final_seconds
        budget_s = resolver.at(space.first).scope.number("budget")
        self._deadline = space.asked_at + (budget_s or math.inf)
        self._compilers: dict[Device, Precompiler] = {}
        self._closing = contextlib.ExitStack()
        self._problem = 0
        self._option_errors: list[OptionError] = []
        self.rows: dict[Point, Row] = {}
        """In the order in which they ended."""
        self.first: Run | None = None
        self.winner: Run | None = None
        self.best: Schedule | None = None
        self.kernel_name = resolver.plan.kernel or "kernel"

    @property
    def option_error(self) -> OptionError | None:
        """A mistake in the options that has failed every row."""
        return self._option_errors[0] if 0 < len(self._option_errors) >= len(self.rows) else None

    def run(self) -> None:
        """An interrupt comes through, and leaves the rows so far."""
        problems = self._space.problems
        places = self._space.numbers([problem.first for problem in problems])
        largest = -1
        with self._closing:
            for turn, number in enumerate(sorted(range(len(problems)), key=places.__getitem__)):
                now = time.monotonic()
                if self.rows and now > self._deadline:
                    return
                self._problem = number
                deadline = now + (self._deadline - now) / (len(problems) - turn)
                self._solve(problems[number], deadline, is_largest=number > largest)
                largest = max(largest, number)
                self._evaluator.keep_only(self._resolver.memories)

    def _solve(self, problem: Space, deadline: float, is_largest: bool) -> None:
        field = Field(self._evaluator, self._resolver.at(problem.first), self.rows, self._record)
        tried: dict[Point, int] = {}
        spared_s = min(_FINAL_SHARE * (deadline - time.monotonic()), _ENOUGH_FOR_A_FINAL_S)
        if is_largest:
            self.winner = self.best = None
        try:
            self._search(problem, field, tried, deadline - spared_s)
            field.hold_final(self._ended(tried), deadline, self._final_seconds, self._report)
        finally:
            best = field.settle(self._ended(tried))
            field.close()
            self.kernel_name = field.kernel_name or self.kernel_name
            self._option_errors += field.option_errors
            if is_largest and best and field.first:
                self.winner = field.first[1]
        if is_largest and best:
            self.best = field.schedule_of(best)
            # Any row that agrees with the best can stand for its outputs.
            agreeing = [] if self.rows[best].differs else self._ended(tried)
            self.winner = field.run_of([*agreeing, best])
        self.first = self.first or field.run_of(self._ended(tried))

    def _ended(self, tried: dict[Point, int]) -> list[Point]:
        """In the space's order."""
        return sorted((point for point in tried if point in self.rows), key=tried.__getitem__)

    def _search(
        self, problem: Space, field: Field, tried: dict[Point, int], deadline: float
    ) -> None:
        strategy = Strategy(problem)
        if math.isfinite(deadline):
            strategy = Modelled(problem, 0, lambda point: group_size(self._resolver.at(point)))
        runner: Runner = LocalRunner(field, self._compiler(field.device), math.isinf(deadline))
        under_way = 0

        def end(point: Point, row: Row) -> None:
            self._record(point, row)
            strategy.tell(tried[point], row.timing.median_ns if row.timing else None)
            self._report("trying configurations")

        # The very first is always tried, so that even a tiny budget gives an answer.
        while time.monotonic() < (limit := deadline if self.rows else math.inf):
            numbers = strategy.ask(runner.room())
            tried.update(zip(points := problem.points(numbers), numbers, strict=True))
            batch = []
            for configuration in map(self._resolver.at, points):
                if row := unlaunchable(configuration):
                    end(configuration.point, row)
                else:
                    batch.append(configuration)
            if batch:
                self._report(
                    "compiling" if len(batch) > 1 or not self.rows else "trying configurations"
                )
                runner.submit(batch, deadline)
                under_way += len(batch)
            if under_way and (ended := runner.take(limit)):
                under_way -= 1
                end(*ended)
            elif not under_way and not numbers:
                break
        runner.abandon()

    def _compiler(self, device: Device) -> Precompiler:
        if device not in self._compilers:
            plan = self._resolver.plan
            in_program = {*plan.defines, *plan.depends(plan.defines)}
            widths = (len(a.picks) for a in self._space.dimensions if a.name in in_program)
            # Only running a pipeline tells which programs it builds.
            programs = 0 if plan.function else min(math.prod(widths), self._space.size)
            helpers = helper_count(device, programs)
            self._compilers[device] = self._closing.enter_context(Precompiler(device, helpers))
        return self._compilers[device]

    def _record(self, point: Point, row: Row) -> None:
        self.rows[point] = replace(row, problem=self._problem, point=point)

    def _report(self, activity: str) -> None:
        self._progress(len(self.rows), self._space.size, activity)
