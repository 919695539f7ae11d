"""Puts the search for a cause to work on one trial."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from clexplore.analysis import causes, faults
from clexplore.analysis.causes import dimensions, hazards
from clexplore.analysis.causes.experiments import Experiments, Outcome
from clexplore.engine import lasting
from clexplore.engine.building import compile_program
from clexplore.engine.session import Collected, DeviceSession
from clexplore.evaluation import sequences
from clexplore.evaluation.judging import Judge
from clexplore.evaluation.reruns import Reruns
from clexplore.evaluation.trial import Data, Trial
from clexplore.model.check import Check
from clexplore.model.device import Device
from clexplore.model.errors import Error, KernelFault, KernelTimeout
from clexplore.model.findings import Finding
from clexplore.model.launch import Memory
from clexplore.model.progress import Progress
from clexplore.model.schedule import Read, Schedule
from clexplore.model.types import Array
from clexplore.pipelines.recorder import Recorder

# Wrong results are everyday events, and their report waits for the search.
_WRONG_RESULT_S, _CRASH_S = 2.5, 5.0
_FIXED_STEPS = (
    "No experiment looked for the cause, since a mended kernel might have led to other steps."
)

NewSession = Callable[[Device, Progress], DeviceSession]


def explained(trial: Trial, new_session: NewSession, progress: Progress) -> Trial:
    """The same object if there is nothing to add."""
    if not (data := trial.data) or trial.causes or trial.tried:
        return trial
    schedule, has_failed = data.prepared.schedule, trial.status in ("crashed", "timeout", "wrong")
    if recursion := hazards.recursion(schedule):
        if any(finding.kind == recursion.kind for finding in trial.findings):
            return trial
        # A compiler may have made a loop of it, and then the kernel works, though only here.
        return replace(trial, causes=(recursion if has_failed else _as_advice(recursion),))
    if undefined := tuple(hazards.samplers(schedule)):
        if trial.status == "wrong" and not (trial.check and trial.check.found_fault):
            return replace(trial, causes=undefined)
        trial = replace(trial, causes=tuple(map(_as_advice, undefined)))
    if trial.status not in ("crashed", "wrong") or not schedule.launches:
        return trial
    found = _Search(trial, data, new_session, progress).diagnosis()
    return replace(
        trial,
        check=trial.check or found.check,
        causes=(*found.findings, *trial.causes),
        tried=found.note,
    )


def _as_advice(finding: Finding) -> Finding:
    return replace(finding, kind="unportable")


class _Search:
    def __init__(
        self, trial: Trial, data: Data, new_session: NewSession, progress: Progress
    ) -> None:
        self._trial, self._data = trial, data
        self._new_session, self._progress = new_session, progress
        self._plan, self._schedule = data.configuration.plan, data.prepared.schedule
        self._has_crashed = trial.status == "crashed"
        # A sequence that stopped half-way has no outputs to hold against anything.
        self._can_verify = bool(data.execution) or not self._plan.is_sequence

    def diagnosis(self) -> causes.Diagnosis:
        data, schedule, check = self._data, self._schedule, self._trial.check
        usual_s = _CRASH_S if self._has_crashed else _WRONG_RESULT_S
        budget_s = data.configuration.scope.number("budget") or usual_s
        if not causes.are_wanted():
            return causes.Diagnosis(check=self._replay(budget_s))
        timing, first_ns = self._trial.timing, data.execution.kernel_ns if data.execution else 0
        launch_s = (timing.median_ns if timing else first_ns) / 1e9
        experiments = Experiments(self._attempt, budget_s, launch_s)
        is_verified = bool(self._plan.expect) and self._can_verify
        if self._has_crashed:
            step = self._trial.step or 0
            return causes.of_crash(schedule, step, experiments, self._replay, is_verified)
        if not data.execution:
            if self._plan.is_sequence:
                return causes.Diagnosis()
            return causes.of_faults(schedule, experiments, check, is_verified)
        failures = [each for each in self._trial.verifications if not each.passed]
        wrong = {each.subject for each in failures} & data.outputs.keys()
        for (name, _), right in zip(self._plan.expected, data.right_values, strict=True):
            for telltale in (causes.too_narrow, dimensions.transposed) if name in wrong else ():
                if found := telltale(name, data.outputs[name], right):
                    return causes.Diagnosis((found,))
        if self._has_fixed_steps():
            check = self._replay(budget_s)
            return causes.Diagnosis((), check, "" if check and check.found_fault else _FIXED_STEPS)
        return causes.of_wrong_result(schedule, data.outputs, experiments, self._replay, failures)

    def _has_fixed_steps(self) -> bool:
        """A mended kernel might have led to other steps, or to other values from Python."""
        prepared = self._data.prepared
        return self._plan.is_sequence and (
            not prepared.fits_other_data
            or not self._data.outputs.keys() <= prepared.ends.keys()
            or any(isinstance(step.action, Read) for step in self._schedule.distinct)
        )

    def _replay(self, budget_s: float) -> Check | None:
        if self._trial.check:
            return self._trial.check
        schedule, budget_s = self._schedule, max(budget_s, 0.1)
        if self._plan.is_sequence:
            with DeviceSession(schedule.device) as session:
                recorder = Recorder(schedule.device, lambda _: session, self._progress)
                return sequences.replay(recorder, schedule, self._trial.step, budget_s)
        (launch,) = schedule.launches
        # Where an output has the launch's shape, a wrong element most likely names its work-item.
        suspects = [
            difference.index[::-1]
            for verification in self._trial.verifications
            if verification.shape[::-1] == launch.ndrange.requested_size
            for difference in verification.differences[:1]
        ]
        return faults.replay(launch, budget_s, self._has_crashed, suspects)

    def _attempt(self, variant: Schedule, seconds: float) -> Outcome:
        self._progress(0, 1, "Looking for the cause")
        started = time.monotonic()
        try:
            lasting.start_afresh(variant)
            for program in {launch.program for launch in variant.launches}:
                compile_program(variant.device, program)
        except Error:
            return Outcome(is_built=False, building_s=time.monotonic() - started)
        building_s, due = time.monotonic() - started, 0.0

        def after_a_piece(*_: object) -> None:
            nonlocal due  # From the first piece on, since that one may wait for the compiler.
            due = due or time.monotonic() + seconds
            if time.monotonic() > due:
                raise KernelTimeout("the time for experiments ran out.")

        try:
            outcome = self._run(variant, partial(self._new_session, variant.device, after_a_piece))
        except Error as error:
            outcome = Outcome(has_crashed=isinstance(error, KernelFault), printed=error.printed)
        return replace(outcome, building_s=outcome.building_s + building_s)

    def _run(self, variant: Schedule, new_session: Callable[[], DeviceSession]) -> Outcome:
        """In a session of its own, so that the trial's data stays on the device as it was."""
        data = replace(self._data, prepared=replace(self._data.prepared, schedule=variant))
        with new_session() as session:
            execution = session.execute(variant)
            collected = self._collected(session, variant) if self._can_verify else None
        # PoCL compiles again at the first launch.
        building_s = max(execution.wall_ns - execution.kernel_ns, 0) / 1e9
        outcome = Outcome(True, is_right=True, printed=execution.stdout.text, building_s=building_s)
        if collected is None:
            return outcome
        data = (judge := Judge()).with_outputs(data, collected)
        data = replace(data, outputs=self._shaped_by(variant, data.outputs))
        verifications = judge.verify(data, Reruns(data.prepared, new_session))
        is_right = all(each.passed and not each.is_unsure for each in verifications)
        return replace(outcome, is_right=is_right, outputs=data.outputs)

    def _shaped_by(self, variant: Schedule, outputs: dict[str, Array]) -> dict[str, Array]:
        """An output with no shape of its own takes that of the variant's range."""
        if self._plan.is_sequence:
            return outputs
        shape = variant.launches[0].ndrange.requested_size[::-1]
        return {
            name: array.reshape(*shape, *array.shape[len(shape) :])
            if self._plan.outs.get(name, ()) is None and array.ndim >= len(shape) > 1
            else array
            for name, array in outputs.items()
        }

    def _collected(self, session: DeviceSession, variant: Schedule) -> Collected:
        """Under each argument, what is in the buffer where it ends."""
        prepared = self._data.prepared
        ends = {
            bound.argument: prepared.ends.get(name, bound.argument)
            for name, bound in prepared.bound.items()
            if isinstance(bound.argument, Memory)
        }
        after = session.collect(variant, set(ends.values())).changed
        changed = {
            own: (after[end] if end in after else end.data.copy()).reshape(own.data.shape)
            for own, end in ends.items()
            if end in after or end is not own
        }
        return Collected(changed, ())
