"""Makes one test of an exercise: the student's kernel, with the exercise's data and answer."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clexplore.binding.poison import poison
from clexplore.labs.exercise import Exercise, ExerciseError
from clexplore.model import wording
from clexplore.model.errors import ArgumentError, OptionError
from clexplore.model.formula import Formula, expression, from_function
from clexplore.model.plan import Plan
from clexplore.model.signature import Parameter
from clexplore.model.spelling import spell
from clexplore.model.types import Array
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.scope import MISSING
from clexplore.planning.space import first_point


@dataclass(frozen=True, eq=False)
class Case:
    sizes: dict[str, int]
    configuration: Configuration
    inputs: frozenset[str] = frozenset()
    """Their names."""

    @property
    def label(self) -> str:
        return ", ".join(f"{name} = {size:,}" for name, size in self.sizes.items())


def check_options(exercise: Exercise, plan: Plan) -> None:
    """A cell may not change what is asked, nor how the answer is judged."""
    settled = ["outs", "lets", "expect", "rtol", "atol", "offset"]
    if not exercise.own_range:
        settled += ["global_size", "local_size", "pad"]
    elif plan.global_size is None or plan.local_size is None:
        raise OptionError(
            f"the exercise {exercise.name} leaves the NDRange to you.",
            f"Give --global in terms of {wording.listing(exercise.sizes)}, and --local.",
        )
    if clashes := [spell(name) for name in settled if plan.has(name)]:
        raise OptionError(
            f"the exercise {exercise.name} settles {wording.listing(clashes)} itself.",
            f"Remove {'them' if len(clashes) > 1 else 'it'}; "
            "or remove --exercise, to try the kernel on data of your own.",
        )


def make_case(
    exercise: Exercise, plan: Plan, sizes: dict[str, int], rng: np.random.Generator
) -> Case:
    def formula(part: str) -> Any:
        return from_function(getattr(exercise, part), f"{exercise.name}'s {part}: ")

    known = Resolver(replace(plan, variables={"rng": rng, **sizes}, defines={}, args={})).at({})
    inputs = _arrays(known, formula("inputs"))
    supplied = {**sizes, **inputs}
    if hidden := [name for name in plan.defines if name in supplied]:
        raise OptionError(f"-D {hidden[0]} would hide the exercise's {hidden[0]}. Rename it.")
    plan = replace(
        plan,
        variables={**plan.variables, **supplied},
        rtol=exercise.rtol,
        atol=exercise.atol,
        timeout=plan.timeout or exercise.timeout,
        defines={**plan.defines, **{name: sizes[name] for name in exercise.macros}},
        steps=formula("steps"),
        swap=((exercise.swap[0], exercise.swap[1]),) if exercise.swap else (),
    )
    if not exercise.own_range:
        plan = replace(
            plan,
            global_size=formula("global_size") or _first_shape(exercise, inputs),
            local_size=formula("local_size"),
            pad=exercise.local_size is not None,
        )
    if choice := first_point(Resolver(plan)):
        raise OptionError(
            f"{wording.listing(choice)} has choices, and an exercise grades one configuration.",
            "Give one value.",
        )
    # The checker needs to know the groups, so the local size is never left to the runtime.
    draft = Resolver(replace(plan, check=True)).at({})
    draft.ndrange()  # A mistake in the cell's own range must not be laid to the answer's function.
    answer = formula("answer")
    outputs = list(_arrays(draft, answer))
    parameters = {parameter.name: parameter for parameter in draft.signature().parameters}
    offered = [name for name in supplied if name not in exercise.macros]
    _check_parameters(exercise, plan, parameters, offered, outputs)
    scratch = {
        name: expression("local_size", f"--arg {name}=")
        for name, parameter in parameters.items()
        if parameter.kind == "local"
    }
    poisoned = {n: _part(answer, parameters[n], poisoned=True) for n in outputs if n not in inputs}
    plan = replace(
        plan,
        local_size=draft.local_size(),
        check=False,  # The grader checks every test itself, once all are right.
        args={**scratch, **plan.args, **poisoned},
        expect=tuple((name, _part(answer, parameters[name])) for name in outputs),
        variables={k: v for k, v in plan.variables.items() if k not in poisoned},
    )
    return Case(sizes, Resolver(plan).at({}), frozenset(inputs))


def _arrays(configuration: Configuration, function: Formula) -> dict[str, Any]:
    for name in function.names:
        if configuration.scope.lookup(name) is MISSING:
            raise ExerciseError(f"{function} takes {name}, which the exercise does not define.")
    try:
        values = configuration.scope.evaluate(function)
    except OptionError as error:
        raise ExerciseError(error.problem, *error.remedies) from None
    if not isinstance(values, Mapping) or not values:
        raise ExerciseError(f"{function} must give a dict from parameters' names to their values.")
    return dict(values)


def _first_shape(exercise: Exercise, inputs: Mapping[str, Any]) -> tuple[int, ...]:
    for value in inputs.values():
        if np.ndim(value):
            return tuple(np.shape(value)[::-1])
    raise ExerciseError(
        f"the exercise {exercise.name} has no input array, so give it a global_size."
    )


def _check_parameters(
    exercise: Exercise,
    plan: Plan,
    parameters: Mapping[str, Parameter],
    supplied: list[str],
    outputs: list[str],
) -> None:
    """The notebook's own variables must never stand in for the exercise's."""
    names = list(dict.fromkeys([*supplied, *outputs, *(["step"] if exercise.steps else [])]))
    offer = f"The exercise {exercise.name} supplies {wording.listing(names)}."
    for name, parameter in parameters.items():
        if parameter.kind in ("local", "sampler"):
            continue
        if name in plan.args:
            raise OptionError(f"--arg {name}: only a __local pointer may be given here.", offer)
        if name not in names:
            near = wording.did_you_mean(name, names)
            raise ArgumentError(f"the exercise has no value for {name}.{near}", offer)
    for name in outputs:
        if name not in parameters:
            raise ArgumentError(f"the answer belongs in {name}, which is not a parameter.", offer)


def _part(answer: Formula, parameter: Parameter, poisoned: bool = False) -> Formula:
    """One output of the answer, or poison of its shape. It follows the explorer's local size."""

    def compute(values: dict[str, Any]) -> Array:
        right = np.atleast_1d(answer.compute(values)[parameter.name])
        dtype = parameter.type.dtype.base if parameter.type else right.dtype
        if poisoned:
            return poison(right.shape, dtype)
        return right.astype(dtype) if right.dtype.kind == dtype.kind == "f" else right

    return replace(answer, compute=compute)
