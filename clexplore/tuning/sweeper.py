"""For each problem of a space: searches its points, then holds the final."""

import contextlib
import math
import time
from dataclasses import dataclass, replace
from functools import partial

from clexplore.evaluation.evaluator import Evaluator
from clexplore.measure.interleaving import Interleaving
from clexplore.model.device import Device
from clexplore.model.errors import Error, OptionError
from clexplore.model.point import Point
from clexplore.model.progress import Progress
from clexplore.model.run import Run
from clexplore.model.schedule import Schedule
from clexplore.model.sweep import Row
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.space import Space
from clexplore.tuning.executors import ExecutorRunner, Pool, pool_of
from clexplore.tuning.field import Field
from clexplore.tuning.precompile import Precompiler, helper_count
from clexplore.tuning.resuming import Resumer
from clexplore.tuning.runners import LocalRunner, Runner
from clexplore.tuning.search import Allowance, Search
from clexplore.tuning.turns import turn_on

# The final gets a quarter of a budget, or this much if that is less.
_FINAL_SHARE, _ENOUGH_FOR_A_FINAL_S = 0.25, 2.0


@dataclass(eq=False)
class Lead:
    """How a problem's best row stands."""

    device: Device
    time_ns: float
    run: Run | None
    """A launch of it, or else of its problem."""
    schedule: Schedule | None = None


class Sweeper:
    def __init__(
        self,
        evaluator: Evaluator,
        resolver: Resolver,
        space: Space,
        allowance: Allowance,
        progress: Progress,
    ) -> None:
        self._evaluator, self._resolver, self._space = evaluator, resolver, space
        self._allowance, self._progress = allowance, progress
        self._deadline = space.asked_at + (allowance.seconds or math.inf)
        self._compilers: dict[Device, Precompiler] = {}
        self._closing = contextlib.ExitStack()
        self._resumer: Resumer | None = None
        self._pool: Pool | None = None
        self._problem = self._tries = 0
        self._option_errors: list[OptionError] = []
        self._leads: dict[int, Lead] = {}
        """For each device, at the largest size so far."""
        self.rows: dict[Point, Row] = {}
        """In the order in which they ended."""
        self.resumed: set[Point] = set()
        self.notes: dict[str, None] = {}
        self.first: Run | None = None
        self.lead: Lead | None = None
        self.kernel_name = "kernel"

    @property
    def option_error(self) -> OptionError | None:
        """A mistake in the options that has failed every row."""
        return self._option_errors[0] if 0 < len(self._option_errors) >= len(self.rows) else None

    @property
    def resumed_on_other_data(self) -> int:
        return len(self.resumed & self._resumer.on_other_data) if self._resumer else 0

    def run(self) -> None:
        """An interrupt comes through, and leaves the rows so far."""
        start = self._resolver.at(self._space.first)
        self.kernel_name = start.built_kernel_name or start.kernel_name or self.kernel_name
        with self._closing as closing:
            if (path := start.plan.journal) is not None:
                self._resumer = Resumer(path, self._resolver, self._space)
                closing.callback(self._resumer.close)
            self._pool = closing.enter_context(pool_of(start))
            try:
                self._solve_all()
            finally:
                self._choose_lead()

    def _solve_all(self) -> None:
        problems, tries = self._space.problems, self._allowance.tries
        places = self._space.numbers([problem.first for problem in problems])
        size_axes = [axis for axis in self._space.problem_axes if not self._is_device(axis)]
        sizes = [problem.first.only(*size_axes) for problem in problems]
        largest = -1
        for turn, number in enumerate(sorted(range(len(problems)), key=places.__getitem__)):
            now, left = time.monotonic(), len(problems) - turn
            if self.rows and now > self._deadline and not self._resumer:
                return
            self._problem = number
            if number > largest and (largest < 0 or sizes[number] != sizes[largest]):
                self._leads = {}
            largest = max(largest, number)
            self._solve(
                problems[number],
                max(tries - self._tries, 0) // left if tries else math.inf,
                now + (self._deadline - now) / left,
                is_largest=sizes[number] == sizes[largest],
            )
            self._evaluator.keep_only(self._resolver.memories)

    def _is_device(self, axis: str) -> bool:
        return axis == "device" and bool(self._resolver.devices)

    def _solve(self, problem: Space, tries: float, deadline: float, is_largest: bool) -> None:
        start = self._resolver.at(problem.first)
        field = Field(self._evaluator, start, self.rows, self._record)
        strategy = self._allowance.strategy(self._resolver, problem)
        recall = partial(self._resumer.recall, problem) if self._resumer else lambda: iter(())
        search = Search(self._resolver, problem, strategy, self.rows, self._record, recall)
        spared_s = min(_FINAL_SHARE * (deadline - time.monotonic()), _ENOUGH_FOR_A_FINAL_S)
        try:
            search.catch_up()
            if search.tries < tries and len(search.ended) < problem.size:
                runner = self._runner(start, field, search)
                search.run(runner, tries, deadline - spared_s, self._report)
            self._tries += search.tries
            timed_on = {self.rows[p].device for p in search.ended if self.rows[p].timing}
            if timed_on and "" not in timed_on:
                note = f"No worker has {field.device.label}, on which the winner was chosen."
                self.notes[f"{note} Start the sweep on the device that you tune for."] = None
            with self._turn(field.device):
                field.hold_final(search.ended, deadline, Interleaving.seconds, self._report)
        finally:
            best = field.settle(search.ended)
            field.close()
            self.kernel_name = field.kernel_name or self.kernel_name
            self._option_errors += field.option_errors
            if is_largest and best:
                run = field.first[1] if field.first else None
                self._leads[self._problem] = Lead(field.device, self.rows[best].median_ns, run)
        with self._turn(field.device):
            if is_largest and best:
                lead = self._leads[self._problem]
                lead.schedule = field.schedule_of(best)
                # Any row that agrees with the best can stand for its outputs.
                lead.run = field.run_of([*([] if self.rows[best].differs else search.ended), best])
            self.first = self.first or field.run_of(search.ended)

    def _choose_lead(self) -> None:
        """Of the devices, the one whose winner is quickest comes last, and so gives `best`."""
        if not (leads := self._leads):
            return
        own = min(leads, key=lambda n: (leads[n].device.is_simulator, leads[n].time_ns))
        self.lead, last = leads[own], max(row.problem for row in self.rows.values())
        swap = {own: last, last: own}
        for point, row in self.rows.items() if own != last and self._resolver.devices else ():
            self.rows[point] = replace(row, problem=swap.get(row.problem, row.problem))

    def _turn(self, device: Device) -> contextlib.AbstractContextManager[None]:
        """Workers, and other processes with the same journal, may want this device too."""
        return turn_on(device) if self._pool or self._resumer else contextlib.nullcontext()

    def _runner(self, start: Configuration, field: Field, search: Search) -> Runner:
        def here(configuration: Configuration) -> Row:
            if not self._resumer and not self._pool:
                return field.screen(configuration)
            point = configuration.point
            with contextlib.suppress(Error):  # The evaluator meets it again.
                configuration.prepare()
            with turn_on(field.device):
                search.catch_up()
                if point not in self.rows:
                    search.end(point, field.screen(configuration))
            return self.rows[point]

        is_planned = self._allowance.search != "model" and math.isinf(self._deadline)
        if self._pool:
            return ExecutorRunner(self._pool, start, here, is_planned, self.notes)
        return LocalRunner(here, self._compiler(field.device), is_planned)

    def _compiler(self, device: Device) -> Precompiler:
        if device not in self._compilers:
            plan = self._resolver.plan
            in_program = {*plan.defines, *plan.depends(plan.defines), "options"}
            widths = (len(a.picks) for a in self._space.dimensions if a.name in in_program)
            # Only running a pipeline tells which programs it builds.
            programs = 0 if plan.function else min(math.prod(widths), self._total - len(self.rows))
            helpers = helper_count(device, programs)
            self._compilers[device] = self._closing.enter_context(Precompiler(device, helpers))
        return self._compilers[device]

    def _record(self, point: Point, row: Row, is_recalled: bool = False) -> None:
        old = self.rows.get(point)
        if old and old.status != "ok" and row.status == "ok":
            return  # A kernel that fails only now and then is wrong all the same.
        self.rows[point] = row = replace(
            row,
            problem=self._problem,
            point=point,
            turn=old.turn if old else len(self.rows),
            macros=old.macros if old else _macros(self._resolver.at(point)),
        )
        if is_recalled and not old:
            self.resumed.add(point)
        is_news = not old or (old.status, old.device) != (row.status, row.device)
        if self._resumer and is_news and not is_recalled:
            self._resumer.keep(point, row)

    @property
    def _total(self) -> int:
        return min(self._space.size, max(self._allowance.tries or self._space.size, len(self.rows)))

    def _report(self, activity: str) -> None:
        self._progress(len(self.rows), self._total, activity)


def _macros(configuration: Configuration) -> dict[str, str] | None:
    with contextlib.suppress(Error):
        return configuration.macros()
    return None
