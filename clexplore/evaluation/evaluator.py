"""The only code that turns a schedule into a trial, and the owner of the lock on the devices."""

import contextlib
import os
import threading
from collections.abc import Collection, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from typing import Any, Self

from clexplore.analysis import faults, inspection
from clexplore.analysis.causes import hazards
from clexplore.analysis.slicing import SlicedSession, watchdog_notes
from clexplore.analysis.watch import watch
from clexplore.engine import lasting
from clexplore.engine.session import Collected, DeviceSession
from clexplore.engine.supervisor import is_cancelled
from clexplore.evaluation import sequences
from clexplore.evaluation.explaining import explained
from clexplore.evaluation.judging import Judge
from clexplore.evaluation.reruns import Reruns
from clexplore.evaluation.results import make_run
from clexplore.evaluation.sequences import FaultFound, StepChecker
from clexplore.evaluation.trial import Data, Trial
from clexplore.measure.sampling import time_schedule
from clexplore.measure.stopping import StoppingRule
from clexplore.model.check import Check, Fault, Watch
from clexplore.model.device import Device
from clexplore.model.errors import Cancelled, Error, OptionError
from clexplore.model.launch import Launch, Memory
from clexplore.model.legality import with_local_size
from clexplore.model.progress import Progress, no_progress
from clexplore.model.run import Run
from clexplore.model.schedule import Schedule
from clexplore.pipelines.functions import FunctionConfiguration, resolver_for, run_function
from clexplore.pipelines.loops import Loop
from clexplore.pipelines.recorder import Recorder
from clexplore.planning.resolver import Configuration

_SEQUENCE_CHECK_S = 30.0
_HAS_RUN = ("ok", "wrong", "crashed", "timeout")

_is_on_behalf = ContextVar("is_on_behalf", default=False)
_lock = threading.RLock()
_giving_way: dict[int, threading.Event] = {}


@contextlib.contextmanager
def giving_way(cancel: threading.Event) -> Iterator[None]:
    """For work that nobody waits for: `cancel` is set when any other work wants the devices."""
    _giving_way[threading.get_ident()] = cancel
    try:
        yield
    finally:
        del _giving_way[threading.get_ident()]


@contextlib.contextmanager
def on_behalf() -> Iterator[None]:
    """For a thread that works for a sweep, which holds the devices and waits for it."""
    token = _is_on_behalf.set(True)
    try:
        yield
    finally:
        _is_on_behalf.reset(token)


@contextlib.contextmanager
def exclusive() -> Iterator[None]:
    """Has the devices to itself, so that cells and explorers do not disturb each other."""
    if _is_on_behalf.get():
        yield
        return
    if threading.get_ident() not in _giving_way:
        for cancel in list(_giving_way.values()):
            cancel.set()
    while not (lock := _lock).acquire(timeout=0.05):
        if is_cancelled():
            raise Cancelled
    try:
        yield
    finally:
        lock.release()


def _renew_lock() -> None:
    # The thread that held it does not exist in a forked child.
    global _lock
    _lock = threading.RLock()
    _giving_way.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class Evaluator:
    """Data stays on the devices from one trial to the next, until the evaluator is closed."""

    def __init__(self, progress: Progress | None = None) -> None:
        self.progress = progress or no_progress
        self._sessions: dict[tuple[Device, float | None], DeviceSession] = {}
        self._judge = Judge()

    @classmethod
    @contextlib.contextmanager
    def alone(cls, progress: Progress | None = None) -> Iterator[Self]:
        """One that holds the devices throughout, and frees its data at the end."""
        with exclusive(), contextlib.closing(cls(progress)) as evaluator:
            yield evaluator

    def close(self) -> None:
        self.keep_only(())
        self._judge = Judge()

    def keep_only(self, memories: Collection[Memory]) -> None:
        for session in self._sessions.values():
            session.keep_only(memories)

    @exclusive()
    def evaluate(self, configuration: Configuration, resend: bool = False) -> Trial:
        """Build, bind, check if that was asked for, run once and verify. A failure is a status."""
        trial, plan = Trial(configuration.point, {}), configuration.plan
        try:
            prepared = configuration.prepare()
            trial = replace(trial, work=prepared.work, data=Data(configuration, prepared))
            right = self._judge.right_values(configuration, prepared)
            trial = replace(trial, data=Data(configuration, prepared, right_values=right))
            run = self._run_sequence if plan.is_sequence else self._run_launch
            trial, collected = run(trial, resend)
            if collected and (data := trial.data) and (execution := data.execution):
                data = self._judge.with_outputs(data, collected)
                spare = partial(self._spare_session, configuration, data.prepared.schedule.device)
                verifications = self._judge.verify(data, Reruns(data.prepared, spare))
                events = execution.events + collected.events
                trial = replace(trial, verifications=verifications, events=events, data=data)
        except Error as error:
            trial = replace(trial, error=error.extend())
        return replace(trial, params=configuration.params())

    def _run_launch(self, trial: Trial, resend: bool) -> tuple[Trial, Collected | None]:
        data = trial.data
        assert data
        if data.configuration.plan.check:
            trial = replace(trial, check=self.check(data.configuration))
        if trial.faults:
            return trial, None
        session, schedule = self._session_of(data), data.prepared.schedule
        data = _with_lasting(data, lasting.start_afresh(schedule))
        try:
            execution = session.execute(schedule, resend=resend)
        except Error as error:
            return replace(trial, error=error.extend()), None
        trial = replace(trial, data=replace(data, execution=execution))
        return trial, session.collect(schedule, resend=resend)

    def _run_sequence(self, trial: Trial, _: bool) -> tuple[Trial, Collected | None]:
        """A check goes step by step with the run, since a step's data comes from those before."""
        data = trial.data
        assert data
        configuration, collected = data.configuration, None
        checker = self._step_checker(configuration) if configuration.plan.check else None
        recorder = Recorder(configuration.device, self._session, self.progress, checker)
        try:
            if isinstance(configuration, FunctionConfiguration):
                prepared, collected = run_function(configuration, data.prepared, recorder)
            else:
                prepared, collected = Loop(configuration, data.prepared).run(recorder)
            data = replace(data, prepared=prepared, execution=recorder.finish())
            data = _with_lasting(data, recorder.reset)
        except (Error, FaultFound) as stop:
            data = replace(data, prepared=replace(data.prepared, schedule=recorder.schedule()))
            trial = replace(trial, error=stop.extend() if isinstance(stop, Error) else None)
        check = checker.result() if checker else None
        return replace(trial, data=data, work=data.prepared.work, check=check), collected

    def _step_checker(self, configuration: Configuration) -> StepChecker:
        budget_s = _budget(configuration)
        check = partial(_check, budget_s=budget_s, checker=configuration.plan.checker)
        return StepChecker(check, budget_s or _SEQUENCE_CHECK_S)

    @exclusive()
    def time(self, trial: Trial, rule: StoppingRule | None = None) -> Trial:
        """The trial with its timing, if it ran."""
        if not (data := trial.data) or not data.execution:
            return trial
        configuration, first_ns = data.configuration, data.execution.kernel_ns
        session, cold = self._session_of(data), configuration.plan.cold
        try:
            repeat = configuration.scope.count("repeat")
            timing = time_schedule(session, data.prepared.schedule, first_ns, repeat, cold, rule)
        except Error as error:
            return replace(trial, error=error.extend())
        trace = session.trace(data.prepared.schedule, timing.median_ns)
        return replace(trial, timing=timing, trace=trace)

    @exclusive()
    def explain(self, trial: Trial) -> Trial:
        """With the cause of its crash or wrong result, if one can be found. Else it is itself."""
        if not trial.data:
            return trial
        slice_ms = trial.data.configuration.scope.number("slice_ms")
        return explained(trial, partial(_new_session, slice_ms=slice_ms), self.progress)

    @exclusive()
    def check(self, configuration: Configuration, usual_s: float | None = None) -> Check:
        if configuration.plan.is_sequence:
            checking = resolver_for(replace(configuration.plan, check=True)).at(configuration.point)
            if (trial := self.evaluate(checking)).check is None:
                raise trial.error or OptionError("no launch could be checked.")
            return trial.check
        launch, plan = configuration.prepare().launch, configuration.plan
        lasting.start_afresh(Schedule.of(launch))
        budget_s = _budget(configuration, usual_s)
        check = _check(launch, budget_s, plan.checker, is_sliced=plan.has("slice_ms"))
        return sequences.at_step(check, 0)

    @exclusive()
    def watch(self, configuration: Configuration) -> Watch | None:
        if (work_item := configuration.scope.shape("watch")) is None:
            return None
        return watch(configuration.prepare().launch, work_item, _budget(configuration))

    @exclusive()
    def watch_step(self, trial: Trial) -> Watch | None:
        """In a sequence: the step asked for, else the one that failed, else the first."""
        if not (data := trial.data) or not data.configuration.plan.is_sequence:
            return None
        scope, schedule = data.configuration.scope, data.prepared.schedule
        if (work_item := scope.shape("watch")) is None or trial.status not in _HAS_RUN:
            return None
        step = scope.count("at") if scope.plan.has("at") else trial.step
        with self._recorder(schedule) as recorder:
            budget_s = _budget(data.configuration)
            return sequences.watch_step(recorder, schedule, step, work_item, budget_s)

    @exclusive()
    def inspect(self, run: Run, views: Sequence[str], step: int | None = None) -> Run:
        if not run.is_sequence or run.schedule is None:
            return inspection.inspect(run, views)
        with self._recorder(run.schedule) as recorder:
            return sequences.inspect_kernels(recorder, run, views, step)

    @contextlib.contextmanager
    def _recorder(self, schedule: Schedule) -> Iterator[Recorder]:
        """For a replay, on data of its own."""
        with DeviceSession(schedule.device) as session:
            yield Recorder(schedule.device, lambda _: session, self.progress)

    @exclusive()
    def rehearse(self, schedule: Schedule) -> None:
        """Run a result's schedule once, so that it can be sampled."""
        session = self._session(schedule.device)
        session.execute(schedule)
        session.collect(schedule)

    @exclusive()
    def sample(self, schedule: Schedule, count: int, cold: bool) -> list[tuple[int, int]]:
        return self._session(schedule.device).sample(schedule, count, cold=cold)

    def with_own_inputs(self, schedule: Schedule) -> Schedule:
        return self._session(schedule.device).with_own_inputs(schedule)

    def result(self, trial: Trial) -> Run:
        """A prepared trial as a result, which keeps a copy of the inputs as they were."""
        assert trial.data
        session = self._session_of(trial.data)
        run = make_run(trial, session.with_own_inputs(trial.data.prepared.schedule))
        notes = session.notes() if isinstance(session, SlicedSession) else watchdog_notes(run)
        return replace(run, notes=(*run.notes, *notes))

    def _session_of(self, data: Data) -> DeviceSession:
        slice_ms = data.configuration.scope.number("slice_ms")
        return self._session(data.prepared.schedule.device, slice_ms)

    def _session(self, device: Device, slice_ms: float | None = None) -> DeviceSession:
        if (device, slice_ms) not in self._sessions:
            self._sessions[device, slice_ms] = _new_session(device, self.progress, slice_ms)
        return self._sessions[device, slice_ms]

    def _spare_session(self, configuration: Configuration, device: Device) -> DeviceSession:
        return _new_session(device, self.progress, configuration.scope.number("slice_ms"))


def _new_session(device: Device, progress: Progress, slice_ms: float | None) -> DeviceSession:
    return SlicedSession(device, slice_ms, progress) if slice_ms else DeviceSession(device)


def _check(launch: Launch, budget_s: float | None, checker: str | None, **how: Any) -> Check:
    if recursion := hazards.recursion(Schedule.of(launch)):
        return Check(with_local_size(launch).ndrange, (Fault(recursion),))
    return faults.check(launch, budget_s, checker, **how)


def _with_lasting(data: Data, reset: list[str]) -> Data:
    """Says what the program keeps. A run on other data would start from what this one left."""
    if not (names := lasting.variables(data.prepared.schedule)):
        return data
    notes = (*data.prepared.notes, lasting.note(names, were_reset=names == reset))
    return replace(data, prepared=replace(data.prepared, notes=notes, fits_other_data=False))


def _budget(configuration: Configuration, usual_s: float | None = None) -> float | None:
    return configuration.scope.number("budget") or usual_s
