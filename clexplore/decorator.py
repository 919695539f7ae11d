"""`@clexplore.pipeline`: a Python function that launches kernels, run and tuned as a whole."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from clexplore.evaluation.evaluator import Evaluator
from clexplore.evaluation.single import explained_error
from clexplore.kernel import Kernel, explore_plan, run_plan, sweep_plan
from clexplore.model.errors import ArgumentError, OptionError
from clexplore.model.plan import Plan, PythonFunction
from clexplore.model.program import Source
from clexplore.model.run import Run
from clexplore.model.spelling import spelled
from clexplore.model.sweep import Sweep
from clexplore.pipelines.functions import resolver_for
from clexplore.pipelines.launching import running
from clexplore.planning.keywords import with_keywords

if TYPE_CHECKING:
    from clexplore.explorer import Explorer


class Pipeline:
    """The function's parameters are bound by name, and its array arguments are device arrays."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function) or inspect.isgeneratorfunction(function):
            raise OptionError(
                "clexplore.pipeline takes a function that launches kernels and returns.",
                "Write @clexplore.pipeline, with no brackets, on the line above its def.",
            )
        self.function = function
        self.name: str = getattr(function, "__name__", "pipeline").strip("<>")
        functools.update_wrapper(self, function, updated=())

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        """Run it once, and time nothing. Gives what it returns, or else the arrays it changed."""
        signature = inspect.signature(self.function)
        (bound := signature.bind(*arguments, **named)).apply_defaults()
        given = bound.arguments
        for name, parameter in signature.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                given |= given.pop(name, {})
        if launcher := running.get():
            with launcher.within(given):
                return self.function(*arguments, **named)
        plan = self._plan(given, is_only_called=True)
        with spelled(in_flags=False), Evaluator.alone() as evaluator:
            trial = evaluator.evaluate(resolver_for(replace(plan, variables=given)).at({}))
            if trial.error:
                raise explained_error(evaluator.explain(trial))
        assert trial.data and trial.data.execution
        print(trial.data.execution.stdout, end="")
        returned = trial.data.prepared.returned
        return trial.data.outputs if returned is None else returned

    def run(self, args: Mapping[str, Any] | None = None, **options: Any) -> Run:
        """Run it, verify its outputs, and time the replay of its steps."""
        return run_plan(self.plan(args, **options), options.get("progress"))

    def sweep(self, args: Mapping[str, Any] | None = None, **options: Any) -> Sweep:
        """Try every combination of the lists in `defines` and `let`, and rank them."""
        return sweep_plan(self.plan(args, **options), options.get("progress"))

    def check(self, args: Mapping[str, Any] | None = None, **options: Any) -> Run:
        """Look for faults in each launch before it runs, and stop at the first."""
        return self.run(args, **options | {"check": True})

    def explore(
        self,
        args: Mapping[str, Any] | None = None,
        *,
        synchronous: bool | None = None,
        **options: Any,
    ) -> "Explorer":
        """The widgets, with a control for each list in `defines` and `let`."""
        return explore_plan(self.plan(args, **options), synchronous)

    def plan(self, args: Mapping[str, Any] | None = None, **options: Any) -> Plan:
        """The description that `run`, `sweep` and `explore` carry out."""
        if not isinstance(args, Mapping | None):
            raise ArgumentError(
                f"the arguments are a {type(args).__name__}, not a dict.",
                f"Give them by name, for {self.name}{inspect.signature(self.function)}.",
            )
        options.pop("progress", None)
        with spelled(in_flags=False):
            return with_keywords(self._plan(args or {}), {"args": args, **options})

    def _plan(self, given: Mapping[str, Any], is_only_called: bool = False) -> Plan:
        # Only running it tells for certain, so a first launch elsewhere overrules this.
        devices = {kernel.device for kernel in _kernels([self.function, *given.values()], set())}
        usual = devices.pop() if len(devices) == 1 else None
        function = PythonFunction(self.function, self.name, usual, is_only_called)
        return Plan(Source(""), in_flags=False, function=function)

    def __repr__(self) -> str:
        return f"<Pipeline {self.name}{inspect.signature(self.function)}>"


def pipeline(function: Callable[..., Any]) -> Pipeline:
    """Makes a pipeline of a function, in which `kernel[global_size, local_size](...)` launches."""
    return Pipeline(function)


def _kernels(values: list[Any], seen: set[Any]) -> Iterator[Kernel]:
    """Those among the values, and those that the user's functions among them name."""
    for value in values:
        value = value.function if isinstance(value, Pipeline) else value
        if isinstance(value, Kernel):
            yield value
        elif inspect.isfunction(value) and value not in seen and len(seen) < 20:
            seen.add(value)
            inner = [value.__globals__.get(name) for name in value.__code__.co_names]
            for cell in value.__closure__ or ():
                with contextlib.suppress(ValueError):  # The variable has no value yet.
                    inner.append(cell.cell_contents)
            yield from _kernels(inner, seen)
