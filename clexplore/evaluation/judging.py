"""Gives a run's outputs back in the user's own form, and holds them against `--expect`."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from clexplore.binding.arguments import Bound
from clexplore.binding.numbers import Misfit
from clexplore.engine.session import Collected
from clexplore.evaluation.trial import Data
from clexplore.measure.verify import verify
from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.findings import Verification
from clexplore.model.formula import Formula, operands
from clexplore.model.launch import Memory
from clexplore.model.point import NARROWED
from clexplore.model.spelling import spell
from clexplore.planning.resolver import Configuration, Prepared
from clexplore.planning.scope import MISSING


class Judge:
    def __init__(self) -> None:
        # Most configurations give the very same outputs, which need converting and checking once.
        self._latest: dict[object, tuple[tuple[Any, ...], Any]] = {}

    def right_values(self, configuration: Configuration, prepared: Prepared) -> list[Any]:
        """From the arguments as they are before the launch."""
        before, scope = partial(_value_before, prepared.bound), configuration.scope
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

    def verify(self, data: Data, right_values: list[Any]) -> tuple[Verification, ...]:
        plan = data.configuration.plan
        expected = zip(plan.expected, right_values, strict=True)
        verifications = (
            *(self._compare(data, i, name, right) for i, ((name, _), right) in enumerate(expected)),
            *(_test(data, condition) for condition in plan.conditions),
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

    def _compare(self, data: Data, index: int, name: str, right: Any) -> Any:
        bound, scope = data.prepared.bound[name], data.configuration.scope
        if not isinstance(bound.argument, Memory) or bound.before is None:
            raise OptionError(f"{spell('expect', name=name)}: {name} is NULL, so it has no result.")
        got, sent = data.outputs.get(name, bound.before), bound.argument.data
        before = bound.before if bound.before.shape == got.shape else sent
        tolerances = scope.number("rtol"), scope.number("atol")
        inputs = got, right, *tolerances
        return self._once(index, inputs, verify, name, got, right, before, sent.dtype, *tolerances)


def _value_before(bound: dict[str, Bound], name: str) -> Any:
    if name not in bound:
        return MISSING
    return bound[name].value if bound[name].before is None else bound[name].before


def _test(data: Data, condition: Formula) -> Verification:
    bound, scope, outputs = data.prepared.bound, data.configuration.scope, data.outputs

    def after(name: str) -> Any:
        if name in bound:
            return outputs.get(name, _value_before(bound, name))
        # With x given for another name, a condition on x means the array as the kernel left it.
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
