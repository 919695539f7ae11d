"""Tries every configuration of a plan, and ranks those that are right."""

import contextlib
import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from clexplore.measure.agreement import Agreement
from clexplore.measure.bench import Attempt, Bench
from clexplore.measure.interleaving import Interleaving, Rival
from clexplore.measure.ordering import promising
from clexplore.measure.precompile import Precompiler, helper_count
from clexplore.measure.statistics import smallest_difference, summarize
from clexplore.model import wording
from clexplore.model.errors import Error, OptionError
from clexplore.model.launch import Launch
from clexplore.model.run import Run
from clexplore.model.sweep import Row, Sweep, status_of
from clexplore.planning.plan import Choice
from clexplore.planning.resolver import Configuration
from clexplore.planning.space import Space, choice_key, problem_axes

Progress = Callable[[int, int, str], None]
"""Called with how many steps are done, how many there are, and what is under way."""

# A heat's configurations are all on the device at once, so that they can take turns.
_HEAT_SIZE, _HEAT_MEMORIES, _HEAT_EXTRA_BYTES = 256, 96, 2**29
_SCREENING_SHARE = 0.75
_SHORT_ON_A_GPU_NS = 1e5


@dataclass(eq=False)
class _Entry:
    choice: Choice
    problem: int
    row: Row | None = None
    error: Error | None = None
    launch: Launch | None = None
    rival: Rival | None = None
    tied: bool = False


class Sweeper:
    """One sweep. `on_row` hears of each configuration as soon as it has been tried."""

    def __init__(
        self,
        bench: Bench,
        space: Space,
        progress: Progress | None = None,
        on_row: Callable[[Choice, Row], None] | None = None,
    ) -> None:
        self._bench, self._space = bench, space
        self._resolver, self._plan = bench.resolver, bench.resolver.plan
        self._progress = progress or (lambda *_: None)
        self._on_row = on_row or (lambda *_: None)
        self._started = time.monotonic()
        scope = self._resolver.at(space.choices[0]).scope
        self._repeat = scope.count(self._plan.repeat, "--repeat")
        self._budget_s = scope.number(self._plan.budget, "--budget") or math.inf
        self._problem_axes = problem_axes(self._resolver, space)
        self._entries = self._numbered(space.choices)
        self._first: Run | None = None
        self._best: Launch | None = None
        self._agreement = Agreement[_Entry]()
        self._race: Interleaving | None = None
        self._done = self._problem = 0
        self.final_seconds = Interleaving.seconds

    def run(self) -> Sweep:
        """An interrupt ends it early, and keeps the rows so far."""
        notes = []
        macro_axes = {*self._plan.defines, *self._plan.depends(self._plan.defines)}
        macro_sets = {
            choice_key({axis: value for axis, value in c.items() if axis in macro_axes})
            for c in self._space.choices
        }
        helpers = helper_count(self._resolver.device, len(macro_sets))
        problems = list(dict.fromkeys(entry.problem for entry in self._entries))
        try:
            with Precompiler(self._resolver.device, helpers) as compiler:
                for index, problem in enumerate(problems):
                    left_s = self._budget_s - (time.monotonic() - self._started)
                    entries = [entry for entry in self._entries if entry.problem == problem]
                    self._problem = problem
                    self._solve(entries, compiler, left_s / (len(problems) - index))
        except KeyboardInterrupt:
            self._mark_ties()
            self._first = self._best = None
            notes.append("Interrupted: these are the rows so far, and no array was changed.")
        finally:
            self._agreement.begin()
            for entry in self._entries:
                if entry.rival:  # Its function leads back here, a cycle that would hold the data.
                    entry.rival.sample = lambda _: []
        return self._result(notes)

    def rows_by_choice(self) -> Iterator[tuple[Choice, Row]]:
        return ((entry.choice, self._row(entry)) for entry in self._entries if entry.row)

    def _numbered(self, choices: Sequence[Choice]) -> list[_Entry]:
        keys = [choice_key({a: c[a] for a in self._problem_axes if a in c}) for c in choices]
        distinct = list(dict.fromkeys(keys))
        with contextlib.suppress(TypeError):  # Choices of mixed types keep their given order.
            distinct = sorted(distinct)
        numbers = {key: number for number, key in enumerate(distinct)}
        return [_Entry(choice, numbers[key]) for choice, key in zip(choices, keys, strict=True)]

    def _solve(self, entries: list[_Entry], compiler: Precompiler, seconds: float) -> None:
        """Screen one problem's configurations, then race those that ran correctly."""
        started = time.monotonic()
        self._agreement.begin()
        heat: list[_Entry] = []
        for entry, configuration in self._queue(entries, compiler):
            # The very first is always tried, so that even a tiny budget gives an answer.
            if self._done and time.monotonic() - started > seconds * _SCREENING_SHARE:
                break
            self._screen(entry, configuration, compiler)
            heat += [entry] if entry.rival else []
            if self._is_full(heat):
                heat = self._run_race(heat, started + seconds)
                while self._is_full(heat * 2):  # Room for the next heat; the slowest ties go.
                    heat.pop().tied = False
                self._keep_data(heat, entries)
            elif not entry.rival:
                self._keep_data(heat, entries)
        winners = self._run_race(heat, started + seconds)
        is_largest = all(e.problem <= self._problem for e in self._entries if e.tied)
        if winners and winners[0].launch and is_largest:
            self._best = self._bench.session.with_own_inputs(winners[0].launch)
        self._keep_data([], entries)

    def _queue(
        self, entries: list[_Entry], compiler: Precompiler
    ) -> Iterator[tuple[_Entry, Configuration]]:
        """In batches that are compiled ahead; under a budget, the promising ones first."""
        untried = list(entries)
        has_budget = math.isfinite(self._budget_s)
        sizes = {entry: self._group_size(entry) for entry in entries} if has_budget else {}
        while untried:
            if has_budget:
                tried = [
                    (e.choice, e.rival.estimate_ns if e.rival else None) for e in entries if e.row
                ]
                order = promising([(e.choice, sizes[e]) for e in untried], tried, compiler.width)
                batch = [untried[index] for index in order]
            else:
                batch = untried[: compiler.width * 16]
            untried = [entry for entry in untried if entry not in batch]
            configurations = [self._resolver.at(entry.choice) for entry in batch]
            self._progress(self._done, len(self._entries), "compiling")
            compiler.start(configurations)
            for entry in batch:
                yield entry, configurations.pop(0)

    def _group_size(self, entry: _Entry) -> int | None:
        with contextlib.suppress(Error):
            local = self._resolver.at(entry.choice).given_local_size()
            return max(math.prod(local), 1) if local else None
        return None

    def _screen(self, entry: _Entry, configuration: Configuration, compiler: Precompiler) -> None:
        try:
            compiler.hand_over(configuration.program)
            attempt = self._bench.attempt(configuration)
            entry.row = Row(
                configuration.params,
                "wrong" if attempt.failures else "ok",
                reason=" ".join(failure.message for failure in attempt.failures),
                problem=entry.problem,
                work=configuration.work,
                events=attempt.events,
            )
            if not attempt.failures:
                self._admit(entry, attempt)
        except Error as error:
            self._fail(entry, configuration.params, error)
        self._done += 1
        self._on_row(entry.choice, self._row(entry))
        self._progress(self._done, len(self._entries), "trying configurations")

    def _admit(self, entry: _Entry, attempt: Attempt) -> None:
        entry.launch = attempt.launch

        def sample(count: int) -> list[tuple[int, int]]:
            assert entry.launch
            try:
                return self._bench.session.sample(entry.launch, count, cold=self._plan.cold)
            except Error as error:
                self._fail(entry, entry.row.params if entry.row else {}, error)
                return []

        entry.rival = Rival(sample, attempt.execution.kernel_ns)
        if not self._repeat:
            # One timed launch now, so that an interrupted sweep still has a figure for the row.
            entry.rival.take_turn(1, discard=0)
        if not attempt.verifications:
            self._agreement.add(entry, attempt)
        self._first = self._first or self._bench.result(attempt, None)

    def _fail(self, entry: _Entry, params: dict[str, Any], error: Error) -> None:
        entry.error, entry.rival, entry.launch = error.with_traceback(None), None, None
        entry.row = Row(params, status_of(error), reason=str(error), problem=entry.problem)

    def _is_full(self, heat: list[_Entry]) -> bool:
        launches = [entry.launch for entry in heat if entry.launch]
        memories = {memory for launch in launches for memory in launch.memories()}
        extra = sum(m.data.nbytes for m in memories) - (
            launches[0].global_mem_bytes if launches else 0
        )
        return (
            len(heat) >= _HEAT_SIZE or len(memories) > _HEAT_MEMORIES or extra > _HEAT_EXTRA_BYTES
        )

    def _keep_data(self, heat: list[_Entry], entries: list[_Entry]) -> None:
        """Free the data of all entries that are out of the running."""
        for entry in set(entries) - set(heat):
            entry.launch = None
        launches = [entry.launch for entry in heat if entry.launch]
        memories = {memory for launch in launches for memory in launch.memories()}
        self._bench.session.keep_only(memories | self._resolver.binder.memories)

    def _run_race(self, heat: list[_Entry], deadline: float) -> list[_Entry]:
        """Returns those that tie for first, fastest first."""
        device = self._resolver.device
        self._progress(
            self._done, len(self._entries), f"timing {wording.count(len(heat), 'rival')} in turns"
        )
        rivals = [entry.rival for entry in heat if entry.rival]
        for entry in heat:
            entry.tied = False
        for rival in rivals:
            rival.restart()
        repeat = self._repeat or (1 if device.is_simulator else None)
        self._race = Interleaving(
            rivals,
            smallest_difference(device),
            device.timer_resolution_ns,
            repeat,
            self.final_seconds,
            deadline,
        )
        if device.kind == "gpu":
            self._race.short_ns = _SHORT_ON_A_GPU_NS
        # A row that skips the work must not set the pace that the others are dropped by.
        self._race.run(drop_losers=not any(map(self._agreement.is_outvoted, heat)))
        self._mark_ties()
        tied = [entry for entry in heat if entry.tied]
        self._race = None
        return sorted(tied, key=lambda entry: entry.rival.estimate_ns if entry.rival else 0)

    def _mark_ties(self) -> None:
        """From the race under way; after an interrupt, also from whatever samples there are."""
        race = self._race
        if race is None:
            rivals = [e.rival for e in self._entries if e.rival and e.problem == self._problem]
            margin = smallest_difference(self._resolver.device)
            race = Interleaving([r for r in rivals if r.stopped != "dropped"], margin)
        outvoted = [e.rival for e in self._entries if self._agreement.is_outvoted(e)]
        race.rivals = [rival for rival in race.rivals if rival not in outvoted] or race.rivals
        tied = race.tied()
        for entry in self._entries:
            entry.tied |= entry.rival in tied

    def _row(self, entry: _Entry) -> Row:
        assert entry.row
        rival = entry.rival
        if rival is None or not rival.pairs:
            return entry.row
        timing = summarize(rival.pairs, self._resolver.device, rival.stopped, self._plan.cold)
        reason = self._agreement.dissent(entry)
        return replace(
            entry.row, timing=timing, tied=entry.tied, differs=bool(reason), reason=reason
        )

    def _result(self, notes: list[str]) -> Sweep:
        # A row that is right but was never timed is as good as untried.
        rows = [row for _, row in self.rows_by_choice() if row.timing or row.status != "ok"]
        errors = [entry.error for entry in self._entries if entry.row]
        if errors and all(isinstance(error, OptionError) for error in errors):
            raise errors[0] or OptionError("")
        untried = len(self._entries) - len(rows)
        if untried and not notes:
            notes.append(
                f"The budget of {self._budget_s:g} s ended with "
                f"{wording.count(untried, 'configuration')} untried; the promising ones went first."
            )
        used = set(re.findall(r"\w+", self._resolver.program({}).text)) | self._plan.names_read
        notes += [
            f"Neither the source nor an option uses the macro {name}."
            for name in self._plan.defines
            if name in self._space.axes and name not in used
        ]
        first = self._first
        return Sweep(
            kernel_name=self._resolver.kernel_name,
            device=self._resolver.device,
            source_hash=self._resolver.program({}).digest,
            rows=rows,
            axes=self._space.axes,
            problem_axes=self._problem_axes,
            verified=bool(self._plan.expected or self._plan.conditions),
            untried=untried,
            duration_s=time.monotonic() - self._started,
            notes=(*(first.notes if first else ()), *notes),
            first=first,
            best_launch=self._best,
            plan=first.plan if first else self._plan,
        )
