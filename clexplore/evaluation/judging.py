"""Gives a run's outputs back in the user's own form, and holds them against `--expect`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from clexplore.binding.numbers import Misfit
from clexplore.binding.poison import alike
from clexplore.engine.session import Collected
from clexplore.evaluation import conditions
from clexplore.evaluation.reruns import Reruns
from clexplore.evaluation.trial import Data
from clexplore.measure.verify import verify, verify_written
from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.findings import Verification
from clexplore.model.launch import Memory
from clexplore.model.point import NARROWED
from clexplore.model.spelling import spell
from clexplore.model.types import Array
from clexplore.planning.prepared import Prepared
from clexplore.planning.resolver import Configuration
from clexplore.planning.scope import Scope


class Judge:
    def __init__(self) -> None:
        # Most configurations give the very same outputs, which need converting and checking once.
        # Equal arrays arrive as one object, which is held here, so identity stands for value.
        self._latest: dict[object, tuple[tuple[Any, ...], Any]] = {}

    def right_values(self, configuration: Configuration, prepared: Prepared) -> list[Any]:
        """From the arguments as they are before the launch."""
        before, scope = partial(conditions.value_before, prepared.bound), configuration.scope
        _tolerances(scope)  # A bad one is refused before the launch, even if nothing would use it.
        return [scope.evaluate(value, before) for _, value in configuration.plan.expected]

    def with_outputs(self, data: Data, collected: Collected) -> Data:
        outputs, notes = {}, []
        for name, bound in data.prepared.bound.items():
            if isinstance(bound.argument, Memory) and bound.argument in collected.changed:
                after = collected.changed[bound.argument]
                try:
                    outputs[name] = self._once(name, (after, bound.before), bound.read, after)
                except Misfit as misfit:
                    outputs[name] = after
                    notes.append(f"{name} is given back as {after.dtype}: {misfit}")
            elif bound.is_new and bound.before is not None:
                outputs[name] = bound.before.copy()
        return replace(data, outputs=outputs, notes=tuple(notes))

    def verify(self, data: Data, reruns: Reruns) -> tuple[Verification, ...]:
        plan = data.configuration.plan
        expected = enumerate(zip(plan.expected, data.right_values, strict=True))
        compared = [
            self._compare(data, i, name, right, reruns) for i, ((name, _), right) in expected
        ]
        told = {each.subject for each in compared if each.only_unwritten}
        unwritten = (_unwritten(data, name, reruns) for name in data.outputs if name not in told)
        verifications = (
            *filter(None, unwritten),
            *compared,
            *(conditions.test(data, condition) for condition in plan.conditions),
        )
        is_narrowed = NARROWED in data.configuration.point
        return tuple(map(_excused, verifications)) if is_narrowed else verifications

    def _once(
        self, key: object, inputs: tuple[Any, ...], compute: Callable[..., Any], *arguments: Any
    ) -> Any:
        known = self._latest.get(key)
        if known is None or any(
            one is not other and not (isinstance(one, float) and one == other)
            for one, other in zip(known[0], inputs, strict=True)
        ):
            known = self._latest[key] = (inputs, compute(*arguments))
        return known[1]

    def _compare(self, data: Data, index: int, name: str, right: Any, reruns: Reruns) -> Any:
        bound, scope = data.prepared.bound[name], data.configuration.scope
        if not isinstance(bound.argument, Memory) or bound.before is None:
            raise OptionError(f"{spell('expect', name=name)}: {name} is NULL, so it has no result.")
        got, sent = data.outputs.get(name, bound.before), bound.argument.data
        before = bound.before if bound.before.shape == got.shape else sent
        tolerances = _tolerances(scope)

        def unwritten() -> Array | None:
            found = reruns.on_marker(name) if bound.is_new else None
            return found[1] if found else None

        def compute() -> Verification:
            evidence, is_read = reruns.evidence(name), not bound.parameter.write_only
            return verify(
                name, got, right, before, sent.dtype, *tolerances, evidence, unwritten, is_read
            )

        return self._once(index, (got, right, *tolerances), compute)


def _tolerances(scope: Scope) -> tuple[float | None, float | None]:
    return scope.number("rtol"), scope.number("atol")


def _unwritten(data: Data, name: str, reruns: Reruns) -> Verification | None:
    """A kernel may rightly write the poison's own value, so a second filling must stay too."""
    bound, got = data.prepared.bound[name], data.outputs[name]
    if not isinstance(bound.argument, Memory) or not bound.argument.is_unset:
        return None
    assert bound.before is not None
    if not (poisoned := alike(got, bound.before)).any():
        return None
    if rerun := reruns.on_marker(name):
        return verify_written(name, got, rerun[0], poisoned & rerun[1])
    # With no second run, only values that are rare by chance can be taken for the poison.
    is_rare = got.dtype.itemsize >= 4 or got.dtype.kind == "f"
    return verify_written(name, got, None, poisoned) if is_rare else None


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
