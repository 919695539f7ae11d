"""Launches a plan's configurations, verifies them and makes their results."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from clexplore.binding.arguments import Bound
from clexplore.binding.numbers import Misfit
from clexplore.engine import runtimes
from clexplore.engine.session import DeviceSession, Execution
from clexplore.measure.sampling import time_launch
from clexplore.measure.stopping import StoppingRule
from clexplore.measure.verify import verify
from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.findings import Finding, Verification
from clexplore.model.launch import Launch, Memory
from clexplore.model.run import Outputs, Run
from clexplore.model.timing import Event, Overheads, Timing
from clexplore.model.types import Array
from clexplore.planning.formula import Formula, operands
from clexplore.planning.plan import NARROWED, Plan
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.scope import MISSING

Executor = Callable[[DeviceSession, Launch], Execution]


@dataclass(frozen=True, eq=False)
class Attempt:
    """One checked launch, not yet timed."""

    configuration: Configuration
    execution: Execution
    downloads: tuple[Event, ...]
    outputs: dict[str, Array]
    verifications: tuple[Verification, ...]

    @property
    def launch(self) -> Launch:
        return self.configuration.prepared.launch

    @property
    def events(self) -> tuple[Event, ...]:
        return self.execution.events + self.downloads

    @property
    def failures(self) -> list[Verification]:
        return [verification for verification in self.verifications if not verification.passed]


class Bench:
    """A plan's data on its device."""

    def __init__(self, resolver: Resolver) -> None:
        self.resolver = resolver
        self.session = DeviceSession(resolver.device)
        # Most configurations give the very same outputs, which need converting and checking once.
        self._latest: dict[tuple[str, str], tuple[tuple[Any, ...], Any]] = {}

    @contextlib.contextmanager
    def exclusive(self) -> Iterator["Bench"]:
        """Has the devices to itself, and frees its data at the end."""
        with runtimes.device_lock, self.session:
            try:
                yield self
            finally:
                self._latest.clear()

    def attempt(
        self, configuration: Configuration, execute: Executor = DeviceSession.execute
    ) -> Attempt:
        """Launch once and verify. Raises the Error of a launch that cannot run, or crashes."""
        prepared, plan = configuration.prepared, configuration.plan
        before = partial(self._value_before, prepared.bound)
        expected = {n: configuration.scope.evaluate(e, before) for n, e in plan.expected.items()}
        execution = execute(self.session, prepared.launch)
        collected = self.session.collect(prepared.launch)
        outputs = {}
        for name, bound in prepared.bound.items():
            if isinstance(bound.argument, Memory) and bound.argument in collected.changed:
                outputs[name] = self._read(configuration, bound, collected.changed[bound.argument])
            elif bound.is_new and bound.before is not None:
                outputs[name] = bound.before.copy()
        verifications = [
            *(self._verify(configuration, n, outputs, value) for n, value in expected.items()),
            *(self._test(configuration, condition, outputs) for condition in plan.conditions),
        ]
        if NARROWED in configuration.choice:
            verifications = [*map(_excused, verifications)]
        return Attempt(configuration, execution, collected.events, outputs, tuple(verifications))

    def time(self, attempt: Attempt, rule: StoppingRule | None = None) -> Timing:
        configuration, plan = attempt.configuration, attempt.configuration.plan
        repeat = configuration.scope.count(plan.repeat, "--repeat")
        first_ns = attempt.execution.kernel_ns
        return time_launch(self.session, attempt.launch, first_ns, repeat, plan.cold, rule)

    def result(self, attempt: Attempt, timing: Timing | None) -> Run:
        """The result keeps a copy of the inputs as they were."""
        bound = attempt.configuration.prepared.bound
        launch = self.session.with_own_inputs(attempt.launch)
        outputs = Outputs(attempt.outputs)
        outputs.unchanged = {
            parameter.name: partial(bound[parameter.name].read, argument.data)
            for parameter, argument in launch.pairs()
            if isinstance(argument, Memory) and parameter.name not in outputs
        }

        def total(kind: str) -> int:
            return sum(event.duration_ns for event in attempt.events if event.kind == kind)

        run = unlaunched(attempt.configuration)
        return replace(
            run,
            timing=timing,
            outputs=outputs,
            findings=tuple(Finding("wrong-result", None, v.message) for v in attempt.failures),
            printed=str(attempt.execution.stdout),
            verifications=attempt.verifications,
            events=attempt.events,
            overheads=Overheads(
                run.overheads.build_ns,
                attempt.execution.wall_ns,
                total("upload"),
                total("download"),
            ),
            shown=run.plan.show,
            plan=_on_original_inputs(run.plan, launch, [bound[name] for name in outputs]),
            targets={name: bound[name].value for name in outputs if not bound[name].is_new},
            launch=launch,
        )

    def _once(
        self, key: tuple[str, str], inputs: tuple[Any, ...], compute: Callable[[], Any]
    ) -> Any:
        known = self._latest.get(key)
        if known is None or any(
            one is not other and not (isinstance(one, float) and one == other)
            for one, other in zip(known[0], inputs, strict=True)
        ):
            known = self._latest[key] = (inputs, compute())
        return known[1]

    def _read(self, configuration: Configuration, bound: Bound, after: Array) -> Any:
        name = bound.parameter.name
        try:
            return self._once(("read", name), (after, bound.before), partial(bound.read, after))
        except Misfit as misfit:
            configuration.notes.append(f"{name} is given back as {after.dtype}: {misfit}")
            return after

    @staticmethod
    def _value_before(bound: dict[str, Bound], name: str) -> Any:
        if name not in bound:
            return MISSING
        return bound[name].value if bound[name].before is None else bound[name].before

    def _verify(
        self, configuration: Configuration, name: str, outputs: dict[str, Array], expected: Any
    ) -> Any:
        bound, plan, scope = (
            configuration.prepared.bound[name],
            configuration.plan,
            configuration.scope,
        )
        if not isinstance(bound.argument, Memory) or bound.before is None:
            raise OptionError(f"--expect {name}: {name} is NULL, so it has no result.")
        got = outputs.get(name, bound.before)
        before = bound.before if bound.before.shape == got.shape else bound.argument.data
        tolerances = scope.number(plan.rtol, "--rtol"), scope.number(plan.atol, "--atol")
        check = partial(verify, name, got, expected, before, bound.argument.data.dtype, *tolerances)
        return self._once(("verify", name), (got, expected, *tolerances), check)

    def _test(
        self, configuration: Configuration, condition: Formula, outputs: dict[str, Array]
    ) -> Verification:
        bound, scope = configuration.prepared.bound, configuration.scope

        def after(name: str) -> Any:
            if name in bound:
                return outputs.get(name, self._value_before(bound, name))
            # With --arg data=x, a condition on x means the array as the kernel left it.
            value = scope.lookup(name)
            return next((outputs[n] for n in outputs if bound[n].value is value), value)

        outcome = scope.evaluate(condition, after)
        if isinstance(outcome, AssertionError):
            reason = " ".join(str(outcome).split())[:300]
            return Verification(condition.text, False, f"{condition.text} failed: {reason}")
        holds = np.asarray(True if outcome is None and "assert" in condition.text else outcome)
        if holds.dtype != bool:
            raise OptionError(
                f"{condition} gives {holds.dtype}, not true or false.",
                "Write a comparison, or NAME=VALUE for the right value of an output.",
            )
        if holds.all():
            return Verification(condition.text, True, f"{condition.text} holds")
        wrong = int(np.count_nonzero(~holds))
        extent = f" for {wrong:,} of {holds.size:,} elements" if holds.size > 1 else ""
        sides = [
            f"{side.text} is {_brief(scope.evaluate(side, after))}" for side in operands(condition)
        ]
        message = f"{condition.text} is false{extent}{': ' * bool(sides)}{wording.listing(sides)}."
        return Verification(condition.text, False, message, wrong)


def _on_original_inputs(plan: Plan, launch: Launch, changed: list[Bound]) -> Plan:
    """So that the plan means the same after a cell has written its results back."""
    variables, args = dict(plan.variables), dict(plan.args)
    arguments = {parameter.name: argument for parameter, argument in launch.pairs()}
    varying = {*plan.lets, *plan.defines, "global_size", "local_size", "num_groups"}
    for bound in changed:
        name, before = bound.parameter.name, bound.before
        if bound.is_new or before is None or not isinstance(kept := arguments[name], Memory):
            continue
        is_same_form = (kept.data.dtype, kept.data.shape) == (before.dtype, before.shape)
        original = kept.data if is_same_form else before.copy()
        variables |= {key: original for key, value in variables.items() if value is bound.value}
        if isinstance(args.get(name), Formula) and not plan.depends(args[name]) & varying:
            args[name] = replace(args[name], names=(), compute=lambda _, array=original: array)
    return replace(plan, variables=variables, args=args)


def _brief(value: Any) -> str:
    return " ".join(np.array2string(np.asarray(value), threshold=6, separator=", ").split())[:120]


def _excused(verification: Verification) -> Verification:
    """A range that the explorer narrowed cannot give the whole answer, and that is no bug."""
    if verification.passed:
        return verification
    if verification.only_unwritten:
        message = (
            f"This smaller range leaves {wording.count(verification.wrong, 'element')} of "
            f"{verification.subject} unwritten. Those that it writes are right."
        )
    else:
        message = f"With this smaller range, {verification.subject} cannot be verified."
    return replace(verification, passed=True, is_partial=True, message=message)


def unlaunched(configuration: Configuration) -> Run:
    """The result of a configuration that is ready but has not run on its device."""
    launch, build = configuration.prepared.launch, configuration.build
    return Run(
        kernel_name=launch.signature.name,
        device=launch.device,
        ndrange=launch.ndrange,
        source_hash=launch.program.digest,
        params=configuration.params,
        overheads=Overheads(build.duration_ns if configuration.built_now else None),
        work=configuration.work,
        warnings=build.warnings,
        notes=tuple(dict.fromkeys(configuration.notes)),
        launch=launch,
        plan=configuration.kept_plan,
    )
