"""Checks, watches and inspects single launches of a sequence, each with the data that it had."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from clexplore.analysis import faults, inspection
from clexplore.analysis.faults.carrying import UnsetElements
from clexplore.analysis.watch import watch
from clexplore.measure.statistics import summarize
from clexplore.model import wording
from clexplore.model.check import Check, Coverage, Watch
from clexplore.model.errors import Error, OptionError
from clexplore.model.launch import Launch
from clexplore.model.legality import with_local_size
from clexplore.model.ndrange import Shape
from clexplore.model.run import Run
from clexplore.model.schedule import Schedule, Step
from clexplore.model.spelling import spell
from clexplore.pipelines.recorder import Recorder

_SAMPLES_OF_A_PART = 400
_REPLAY_S = 5.0


class FaultFound(BaseException):
    """Ends the run before a faulty launch. The function's own `except Exception` lets it pass."""


class StepChecker:
    """Checks every launch while its time lasts, and after that each of a form not yet seen."""

    def __init__(self, check: Callable[..., Check | None], budget_s: float) -> None:
        """`check` takes a launch, and the keywords `written` and `is_repeat`."""
        self._check, self._budget_s = check, budget_s
        self._unset, self._is_repeat = UnsetElements(), False
        self._started = time.monotonic()
        self._forms: set[object] = set()
        self._seen = self._checked = 0
        self._worst: Check | None = None

    def wants(self, number: int, launch: Launch) -> bool:
        self._seen, spent_s = number + 1, time.monotonic() - self._started
        if spent_s > 2 * self._budget_s:
            return False
        sizes = tuple(memory.data.nbytes for memory in launch.memories())
        form = launch.program, launch.signature.name, launch.ndrange, sizes
        self._is_repeat = form in self._forms
        self._forms.add(form)
        return not self._is_repeat or spent_s < self._budget_s

    def visit(self, number: int, step: Step, launch: Launch) -> None:
        assert isinstance(step.action, Launch)
        launch, written = self._unset.before(step.action, launch)
        if (check := self._check(launch, written=written, is_repeat=self._is_repeat)) is None:
            return
        if check.is_complete and "device" in check.checkers:
            self._unset.after(number, step.action, launch, written)
        self._checked += 1
        if check.found_fault or self._worst is None or self._worst.is_complete:
            self._worst = at_step(check, number, f"In {step.label(number)}: ")
        if check.found_fault:
            raise FaultFound

    def passed(self, batch: Schedule) -> None:
        self._unset.passed(batch)

    def result(self) -> Check | None:
        """The check that found a fault; else the first that was partial; else the last."""
        if self._worst is None or self._worst.found_fault or not self._seen:
            return self._worst
        subject = f"each of the {wording.count(self._seen, 'launch', 'launches')}"
        launches = Coverage(subject, self._worst.total_groups)
        if self._checked < self._seen:
            subject = f"{self._seen - self._checked:,} of the {self._seen:,} launches"
            launches = Coverage(subject, 0, "time ran out")
        return replace(self._worst, coverage=(*self._worst.coverage, launches))


def at_step(check: Check, number: int, prefix: str = "") -> Check:
    faults = (
        replace(f, finding=replace(f.finding, step=number, message=prefix + f.finding.message))
        for f in check.faults
    )
    return replace(check, faults=tuple(faults))


def launches_at(
    recorder: Recorder, schedule: Schedule, numbers: Sequence[int]
) -> Iterator[tuple[int, Step, Launch]]:
    """Nothing runs beyond the last of them."""
    if (last := max(numbers)) >= len(schedule.launches):
        raise OptionError(
            f"{spell('at', last)}: the run has no such step.",
            f"Give one from 0 to {len(schedule.launches) - 1}.",
        )
    for number, step, launch in recorder.replay(schedule, lambda number, _: number in numbers):
        yield number, step, launch
        if number == last:
            return


def replay(
    recorder: Recorder, schedule: Schedule, crashed_at: int | None, budget_s: float | None
) -> Check | None:
    """Look for the cause of a crash in its step, or of a wrong result from the first step on."""
    if not faults.may_replay() or not schedule.launches:
        return None
    has_crashed = crashed_at is not None
    checker = StepChecker(
        partial(faults.replay, budget_s=budget_s, crashed=has_crashed), (budget_s or _REPLAY_S) / 2
    )
    found = (
        recorder.replay(schedule, checker.wants)
        if crashed_at is None
        else launches_at(recorder, schedule, [crashed_at])
    )
    places = [n for n, step in enumerate(schedule.steps) if isinstance(step.action, Launch)]
    done = first_launch = 0
    # A racy kernel may fail in another way this time, which leaves the first failure as it was.
    with contextlib.suppress(FaultFound, Error):
        for number, step, launch in found:
            steps = schedule.steps[done : places[number]]
            checker.passed(Schedule(schedule.device, steps, first_launch=first_launch))
            done, first_launch = places[number], number
            checker.visit(number, step, launch)
    return checker.result()


def watch_step(
    recorder: Recorder,
    schedule: Schedule,
    number: int | None,
    work_item: Shape,
    budget_s: float | None,
) -> Watch:
    """With no step given, in the first launch that has the work-item."""

    def has_it(launch: Launch) -> bool:
        size = launch.ndrange.global_size
        return len(size) == len(work_item) and all(map(int.__lt__, work_item, size))

    if number is None:
        number = next((n for n, launch in enumerate(schedule.launches) if has_it(launch)), 0)
    ((_, step, launch),) = launches_at(recorder, schedule, [number])
    watched = watch(launch, work_item, budget_s)
    which = f"This is {step.label(number)}. {spell('at', ...)} chooses another."
    return replace(watched, cautions=(which, *watched.cautions))


def inspect_kernels(recorder: Recorder, run: Run, views: Sequence[str], at: int | None) -> Run:
    """Views of each kernel's first launch, or of one step. The run's own are the costliest's."""
    schedule, trace = run.schedule, run.trace
    assert schedule and trace
    labels = trace.column("label")[trace.launches]
    firsts = np.unique(labels, return_index=True)[1].tolist()
    parts = dict(run.parts)
    for number, step, launch in launches_at(recorder, schedule, firsts if at is None else [at]):
        name = str(labels[number])
        alike = trace.which == trace.which[trace.launches[number]]
        durations = np.extract(alike, trace.end_ns - trace.start_ns)[:_SAMPLES_OF_A_PART].tolist()
        timing = summarize([(each, 0) for each in durations], run.device, "repeat", False)
        launch = with_local_size(launch)
        note = f"{step.label(number)[0].upper()}{step.label(number)[1:]}: {launch.ndrange}"
        part = Run(
            launch.signature.name,
            run.device,
            launch.ndrange,
            launch.program.digest,
            timing,
            notes=(note,),
        )
        part = replace(parts.get(name, part), launch=launch, plan=run.plan, in_flags=run.in_flags)
        parts[name] = replace(inspection.inspect(part, views), launch=None, plan=None)
    costliest = parts[max(parts, key=lambda name: trace.variants[name].total_ns)]
    return replace(run, parts=parts, **{view: getattr(costliest, view) for view in views})
