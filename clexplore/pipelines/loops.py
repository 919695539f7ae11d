"""One kernel in a loop: `--steps`, `--swap` and `--until`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from clexplore.binding.arguments import Binder, Bound
from clexplore.binding.numbers import Misfit
from clexplore.engine.session import Collected
from clexplore.model import wording
from clexplore.model.errors import ArgumentError, OptionError
from clexplore.model.formula import Formula
from clexplore.model.launch import Argument, Memory
from clexplore.model.legality import check_launch
from clexplore.model.point import STEP
from clexplore.model.schedule import Step, Write
from clexplore.model.spelling import spell
from clexplore.model.timing import Work
from clexplore.pipelines.recorder import MOST_LAUNCHES, Recorder, too_many_steps
from clexplore.pipelines.workspace import weightless_zeros
from clexplore.planning.prepared import Prepared
from clexplore.planning.resolver import Configuration
from clexplore.planning.scope import MISSING


class Loop:
    def __init__(self, configuration: Configuration, prepared: Prepared) -> None:
        self._configuration, self._prepared = configuration, prepared
        plan = configuration.plan
        self._count = configuration.scope.count("steps") or 1
        if self._count > MOST_LAUNCHES:
            raise too_many_steps()
        self._bound = dict(prepared.bound)
        self._varying = [
            bound.parameter
            for name, bound in prepared.bound.items()
            if "step" not in (*plan.lets, *plan.defines)
            and "step" in (plan.depends(plan.args.get(name, plan.lets.get(name))) or {name})
            and (name != "step" or isinstance(plan.args.get(name), Formula | None))
        ]
        self._binder = Binder(configuration.device)
        self._swaps = [self._checked_pair(*pair) for pair in plan.swap]
        self._holding = {name: bound.argument for name, bound in prepared.bound.items()}
        """What each parameter gets in the next step."""
        self._refills: dict[str, Memory] = {}

    def run(self, recorder: Recorder) -> tuple[Prepared, Collected]:
        launch, until = self._prepared.launch, self._configuration.plan.until
        known: dict[tuple[Argument, ...], Step] = {}
        has_held = False
        for step in range(self._count):
            if step and self._varying:
                self._bind_varying(step, recorder)
            arguments = tuple(self._holding.values())
            if arguments not in known:
                known = {} if self._varying else known
                known[arguments] = recorder.step(replace(launch, arguments=arguments))
            recorder.add(known[arguments])
            for first, second in self._swaps:
                self._holding[first], self._holding[second] = (
                    self._holding[second],
                    self._holding[first],
                )
            if until and (has_held := all(self._holds(c, step, recorder) for c in until)):
                break
        recorder.flush()
        schedule = recorder.schedule()
        taken, work = recorder.launches, self._prepared.work
        prepared = replace(
            self._prepared,
            schedule=schedule,
            bound=self._bound,
            ends=self._ends,
            fits_other_data=not self._refills,
            work=Work(work.bytes and work.bytes * taken, work.flops and work.flops * taken),
            notes=(*self._prepared.notes, *self._notes(taken, has_held)),
        )
        return prepared, self._outputs(recorder.session.collect(schedule, set(self._ends.values())))

    @property
    def _ends(self) -> dict[str, Memory]:
        return {name: held for name, held in self._holding.items() if isinstance(held, Memory)}

    def _checked_pair(self, first: str, second: str) -> tuple[str, str]:
        option = spell("swap", f"{first},{second}")
        sides = []
        for name in (first, second):
            if name not in self._bound:
                near = wording.did_you_mean(name, self._bound)
                raise ArgumentError(f"{option}: the kernel has no parameter {name}.{near}")
            if not isinstance(memory := self._bound[name].argument, Memory):
                raise ArgumentError(f"{option}: {name} is not a __global array or an image.")
            if self._bound[name].parameter in self._varying:
                raise ArgumentError(f"{option}: {name} is made anew for each step. Drop one.")
            sides.append(memory)
        one, other = sides
        if one is other:
            raise ArgumentError(
                f"{option}: {first} and {second} are the same array.",
                f"Give {second} one of its own, such as with {spell('outs', name=second)}.",
            )
        forms = [(m.data.dtype, m.data.size, m.image) for m in sides]
        if forms[0] != forms[1] or (
            min(one.data.ndim, other.data.ndim) > 1 and one.data.shape != other.data.shape
        ):
            raise ArgumentError(
                f"{option}: {first} is {_form(one)}, but {second} is {_form(other)}.",
                "Arrays that change places must have the same type and shape.",
            )
        return first, second

    def _bind_varying(self, step: int, recorder: Recorder) -> None:
        later = self._configuration.resolver.at(self._configuration.point | {STEP: step})
        values = {parameter.name: later.value(parameter) for parameter in self._varying}
        signature = replace(self._prepared.launch.signature, parameters=tuple(self._varying))
        try:
            for bound in self._binder.bind(signature, values, []):
                name = bound.parameter.name
                if isinstance(new := bound.argument, Memory):
                    bound = replace(bound, argument=self._refilled(name, new, recorder))
                self._bound[name], self._holding[name] = bound, bound.argument
            if any(parameter.kind != "value" for parameter in self._varying):
                arguments = tuple(self._holding.values())
                check_launch(replace(self._prepared.launch, arguments=arguments))
        except ArgumentError as error:
            raise ArgumentError(f"at step {step:,}, {error.problem}", *error.remedies) from None

    def _refilled(self, name: str, new: Memory, recorder: Recorder) -> Memory:
        """An array that is made for each step is uploaded, into one buffer while that fits."""
        held = self._refills.get(name)
        if held is None or _form(held) != _form(new):
            recorder.free([held] if held else [])
            zeros = weightless_zeros(new.data.shape, new.data.dtype)
            held = self._refills[name] = replace(new, data=zeros, is_zero=True, is_unset=False)
        recorder.add(recorder.step(Write(held, np.array(new.data, order="C"))))
        return held

    def _holds(self, condition: Formula, step: int, recorder: Recorder) -> bool:
        scope = self._configuration.scope
        read: dict[str, Any] = {}

        def now(name: str) -> Any:
            if name == "step" and name not in scope.plan.lets:
                return step
            given = None if name in self._bound else scope.lookup(name)
            aliases = (n for n, b in self._bound.items() if n == name or b.value is given)
            own = next((n for n in aliases if isinstance(self._holding[n], Memory)), None)
            if own is None:
                self._refuse_stale(condition, name, given)
                return self._bound[name].value if name in self._bound else MISSING
            if own not in read:
                read[own] = in_users_form(self._bound[own], recorder.read(self._holding[own]))  # type: ignore[arg-type]
            return read[own]

        outcome = np.asarray(scope.evaluate(condition, now))
        if not read and "step" not in condition.names:
            raise OptionError(
                f"{condition} names no array of the kernel, so no step could change it.",
                f"Write it in terms of the parameters: {wording.listing(self._bound)}.",
            )
        if outcome.dtype.kind not in "biu":
            raise OptionError(f"{condition} gives {outcome.dtype}, not true or false.")
        return bool(outcome.all())

    def _refuse_stale(self, condition: Formula, name: str, value: Any) -> None:
        for own, bound in self._bound.items():
            arrays = isinstance(value, np.ndarray) and isinstance(bound.value, np.ndarray)
            may_change = not bound.parameter.read_only or any(own in pair for pair in self._swaps)
            if arrays and may_change and np.may_share_memory(value, bound.value):
                raise OptionError(
                    f"{condition} reads {name}, a view of {own} that the steps do not update.",
                    f"Write it in terms of {own}.",
                )

    def _outputs(self, collected: Collected) -> Collected:
        """Under each parameter, what it holds after the last swap."""
        changed = {}
        for name, held in self._ends.items():
            own, after = self._bound[name].argument, collected.changed.get(held)
            assert isinstance(own, Memory)
            if name in self._refills and self._bound[name].parameter.read_only:
                continue
            if after is not None or held is not own or name in self._refills:
                after = held.data.copy() if after is None else after
                changed[own] = (
                    after if after.shape == own.data.shape else after.reshape(own.data.shape)
                )
        return Collected(changed, collected.events)

    def _notes(self, taken: int, has_held: bool) -> Iterator[str]:
        plan = self._configuration.plan
        conditions = wording.listing(condition.text for condition in plan.until)
        if has_held:
            yield f"Stopped after {taken:,} of {self._count:,} steps, since {conditions} held."
        elif plan.until:
            yield f"All {wording.count(taken, 'step')} ran, and {conditions} never held."
        if "step" in plan.variables and self._varying:
            yield "Here step is the number of the step, not the variable of that name."


def _form(memory: Memory) -> str:
    return f"{'an image of ' if memory.image else ''}{memory.data.dtype} {memory.data.shape}"


def in_users_form(bound: Bound, data: Any) -> Any:
    assert isinstance(bound.argument, Memory)
    try:
        return bound.read(data.reshape(bound.argument.data.shape))
    except Misfit:
        return data
