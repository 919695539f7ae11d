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
from clexplore.tuning.agreement import Agreement
from clexplore.tuning.executors import ExecutorRunner, Pool, pool_of
from clexplore.tuning.field import Field
from clexplore.tuning.precompile import Precompiler, helper_count
from clexplore.tuning.resuming import Resumer
from clexplore.tuning.runners import LocalRunner, Runner
from clexplore.tuning.search import Allowance, Search
from clexplore.tuning.turns import turn_on

# The final gets a quarter of a budget, or this much if that is less.
_FINAL_SHARE, _ENOUGH_FOR_A_FINAL_S = 0.25, 2.0


@dataclass(frozen=True)
class _Share:
    """A problem's part of the allowance."""

    tries: float
    deadline: float
    must_answer: bool
    """`best` is of the largest problem, so that gets a row however small the budget is."""


@dataclass(eq=False)
class Outcome:
    """Of one problem on one device."""

    problem: int
    device: Device
    points: list[Point]
    best: Point | None
    run: Run | None
    """A launch of the best, or else of its problem."""
    schedule: Schedule | None = None
    first: Run | None = None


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
        self.rows: dict[Point, Row] = {}
        """In the order in which they ended."""
        self.resumed: set[Point] = set()
        self.notes: dict[str, None] = {}
        self.first: Run | None = None
        self.lead: Outcome | None = None
        """The one that has `best`."""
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
            self._solve_all()

    def _solve_all(self) -> None:
        problems, tries = self._space.problems, self._allowance.tries
        places = self._space.numbers([problem.first for problem in problems])
        devices = ("device",) if self._resolver.devices else ()
        size_axes = [axis for axis in self._space.problem_axes if axis not in devices]
        by_size: dict[Point, list[int]] = {}
        for number in sorted(range(len(problems)), key=places.__getitem__):
            by_size.setdefault(problems[number].first.only(*size_axes), []).append(number)
        left, largest = len(problems), -1
        for numbers in by_size.values():
            # One size's rows vote together, whichever device they ran on.
            agreement, outcomes = Agreement[Point](), list[Outcome]()
            is_largest, largest = max(numbers) > largest, max(largest, *numbers)
            must_answer = len(problems) - 1 in numbers
            try:
                for number in numbers:
                    self._problem = number
                    now, left = time.monotonic(), left - 1
                    if now < self._deadline or must_answer or self._resumer:
                        spare = max((tries or 0) - self._tries, 0)
                        share = _Share(
                            max(spare // (left + 1), min(spare, must_answer))
                            if tries
                            else math.inf,
                            now + (self._deadline - now) / (left + 1),
                            must_answer,
                        )
                        self._solve(problems[number], share, agreement, outcomes, is_largest)
            finally:
                self._conclude(outcomes, agreement, is_largest)

    def _solve(
        self,
        problem: Space,
        share: _Share,
        agreement: Agreement[Point],
        outcomes: list[Outcome],
        is_largest: bool,
    ) -> None:
        """Adds its outcome, however far it comes."""
        start, deadline = self._resolver.at(problem.first), share.deadline
        field = Field(self._evaluator, start, self.rows, self._record, agreement)
        strategy = self._allowance.strategy(self._resolver, problem)
        recall = partial(self._resumer.recall, problem) if self._resumer else lambda: iter(())
        search = Search(self._resolver, problem, strategy, self.rows, self._record, recall)
        spared_s = min(_FINAL_SHARE * (deadline - time.monotonic()), _ENOUGH_FOR_A_FINAL_S)
        try:
            search.catch_up()
            if search.tries < share.tries and len(search.ended) < problem.size:
                runner = self._runner(start, field, search)
                search.run(
                    runner, share.tries, deadline - spared_s, self._report, share.must_answer
                )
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
            run = field.first[1] if field.first else None
            outcomes.append(
                outcome := Outcome(self._problem, field.device, search.ended, best, run)
            )
        with self._turn(field.device):
            if is_largest and best:
                outcome.schedule = field.schedule_of(best)
                # Any row that agrees with the best can stand for its outputs.
                agreeing = [] if self.rows[best].differs else search.ended
                outcome.run = field.run_of([*agreeing, best])
            outcome.first = None if self.first else field.run_of(search.ended)
        self._evaluator.keep_only(self._resolver.memories)

    def _conclude(
        self, outcomes: list[Outcome], agreement: Agreement[Point], is_largest: bool
    ) -> None:
        """For one size. The device whose winner is quickest comes last, and so gives `best`."""

        def standing(outcome: Outcome) -> tuple[bool, bool, float]:
            if outcome.best is None:
                return True, True, math.inf
            time_ns = self.rows[outcome.best].median_ns
            return agreement.is_outvoted(outcome.best), outcome.device.is_simulator, time_ns

        if not (outcomes := [each for each in outcomes if each.points]):
            return
        trusted = sorted(outcomes, key=lambda outcome: standing(outcome)[0])
        self.first = self.first or next((each.first for each in trusted if each.first), None)
        lead, last = min(outcomes, key=standing), max(each.problem for each in outcomes)
        if is_largest:
            self.lead = lead if lead.best else None
        swap = {lead.problem: last, last: lead.problem}
        for point in (p for each in outcomes for p in each.points) if len(outcomes) > 1 else ():
            row = self.rows[point]
            row = replace(row, problem=swap.get(row.problem, row.problem))
            if row.status == "ok":  # Later devices have voted since it was marked.
                dissent, skips = agreement.dissent(point), agreement.skips_work(point)
                row = replace(row, differs=bool(dissent), reason=dissent, skips_work=skips)
            self.rows[point] = replace(row, tied=row.tied and not row.skips_work)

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
        return LocalRunner(
            here, self._compiler(field.device), is_planned, bool(start.plan.function)
        )

    def _compiler(self, device: Device) -> Precompiler:
        if device not in self._compilers:
            plan = self._resolver.plan
            in_program = {*plan.defines, *plan.depends(plan.defines), "options"}
            widths = (len(a.picks) for a in self._space.dimensions if a.name in in_program)
            programs = min(math.prod(widths), self._total - len(self.rows))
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
