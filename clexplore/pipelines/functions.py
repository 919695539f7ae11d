"""Runs a pipeline's Python function: binds its parameters, and gathers what it gives back."""

import inspect
import numbers
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from clexplore.binding import packing
from clexplore.binding.arguments import Bound, NewArray
from clexplore.binding.numbers import Misfit
from clexplore.binding.poison import poison
from clexplore.engine.session import Collected
from clexplore.model import wording
from clexplore.model.errors import ArgumentError, OptionError
from clexplore.model.launch import Memory
from clexplore.model.ndrange import Shape
from clexplore.model.plan import Plan
from clexplore.model.point import Point
from clexplore.model.program import Program
from clexplore.model.schedule import Read, Schedule, Write
from clexplore.model.signature import Parameter
from clexplore.model.spelling import spell
from clexplore.model.timing import Work
from clexplore.model.types import Array, Opaque
from clexplore.pipelines.arrays import DeviceArray, checked_dtype
from clexplore.pipelines.launching import Launcher, kernel_within
from clexplore.pipelines.recorder import Recorder
from clexplore.pipelines.workspace import Workspace, weightless_zeros
from clexplore.planning.prepared import Prepared
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.scope import MISSING


def resolver_for(plan: Plan) -> Resolver:
    return FunctionResolver(plan) if plan.function else Resolver(plan)


class FunctionResolver(Resolver):
    def __init__(self, plan: Plan) -> None:
        assert plan.function
        super().__init__(plan, plan.function.usual_device)
        self._inputs: dict[str, Bound] = {}
        self.launched: dict[Plan, None] = {}
        """The kernels of the latest run."""

    def at(self, point: Mapping[str, Any]) -> Configuration:
        return FunctionConfiguration(self, Point(point))

    @property
    def memories(self) -> set[Memory]:
        return {_memory(bound) for bound in self._inputs.values()}

    def launcher(
        self, configuration: Configuration, workspace: Workspace, values: Mapping[str, Any]
    ) -> Launcher:
        """For a new run, which becomes the latest."""
        launcher = Launcher(configuration, workspace, values)
        self.launched = launcher.kernels
        return launcher

    def input(self, name: str, value: Any) -> Bound:
        """An array argument. While it stays the same, so does its buffer on the device."""
        if name not in self._inputs or self._inputs[name].value is not value:
            try:
                array = packing.to_array(value)
                packing.check_size(array.nbytes, self.device.max_alloc_bytes)
            except Misfit as misfit:
                raise ArgumentError(f"{name}: {misfit}") from None
            checked_dtype(array.dtype)
            twins = (b.argument for b in self._inputs.values() if b.value is value)
            memory = next(twins, None) or Memory(np.ascontiguousarray(array))
            self._inputs[name] = Bound(_parameter(name, array), memory, value, array)
        return self._inputs[name]


class FunctionConfiguration(Configuration):
    """Its schedule is empty, since only running the function can tell the steps."""

    resolver: FunctionResolver

    @property
    def built_kernel_name(self) -> str | None:
        return self.plan.function.name if self.plan.function else None

    def global_size(self) -> Shape:
        return ()

    def local_size(self) -> Shape | None:
        return None

    def params(self) -> dict[str, Any]:
        return {n: v for n, v in super().params().items() if n not in ("global", "local")}

    def foreseen_programs(self) -> list[Program]:
        """Supposing that it launches the same kernels as the latest run did."""
        assert self.plan.function
        parameters, scope = inspect.signature(self.plan.function.call).parameters, self.scope
        macros, found = {name: scope.named(name) for name in self.plan.defines}, []
        for kernel in self.resolver.launched:
            values = {name: scope.lookup(name) for name in kernel.defines if name in parameters}
            passed = {name: v for name, v in values.items() if isinstance(v, numbers.Real)}
            found.append(kernel_within(self, kernel, self.device, passed, macros).program())
        return found

    def kept_plan(self) -> Plan:
        return self.plan

    def prepare(self) -> Prepared:
        if condition := self.excluded_by():
            raise OptionError(f"{condition} is false for this configuration.")
        return self.bind()

    def values(self) -> dict[str, Any]:
        """For the function's parameters."""
        function, scope = self.plan.function, self.scope
        assert function
        found: dict[str, Any] = {}
        for name, parameter in inspect.signature(function.call).parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                others = (*self.plan.variables, *self.plan.args, *self.plan.lets)
                found |= {other: scope.lookup(other) for other in others if other not in found}
            elif (value := scope.lookup(name)) is not MISSING:
                found[name] = value
            elif parameter.default is not parameter.empty:
                found[name] = parameter.default
            elif parameter.kind is not parameter.VAR_POSITIONAL:
                raise ArgumentError(
                    f"the parameter {name} of {function.name} has no value."
                    f"{wording.did_you_mean(name, scope.known_names())}",
                    f"Give it as {spell('args', ..., name)}; or in {spell('lets')} or "
                    f"{spell('defines')}, where it may have choices.",
                )
        return found

    def _bind(self) -> Prepared:
        arrays = (pair for name, value in self.values().items() for pair in _parts(name, value))
        bound = {name: self.resolver.input(name, v) for name, v in arrays if _is_array(v)}
        work = Work(self.scope.number("bytes"), self.scope.number("flops"))
        return Prepared(Schedule(self.device, ()), bound, work)


def run_function(
    configuration: FunctionConfiguration, prepared: Prepared, recorder: Recorder
) -> tuple[Prepared, Collected]:
    """An exception of the function's own comes through as it is."""
    plan, resolver, values = configuration.plan, configuration.resolver, configuration.values()
    assert plan.function
    workspace = Workspace(recorder, plan)
    arrays: dict[str, DeviceArray] = {}
    try:
        with workspace.opened(), resolver.launcher(configuration, workspace, values) as launcher:
            for name, bound in prepared.bound.items():
                twins = (each for each in arrays.values() if each.memory is bound.argument)
                if (array := next(twins, None)) is None:
                    workspace.hold((memory := _memory(bound)).data.nbytes)
                    array = DeviceArray(workspace, memory.data.shape, memory.data.dtype, memory)
                arrays[name] = array
            given = {name: with_parts(name, value, arrays) for name, value in values.items()}
            started = time.perf_counter_ns()
            returned = _call(plan.function.call, given)
            python_ns = time.perf_counter_ns() - started - workspace.own_ns
            launcher.refuse_lost_writes()
            recorder.flush()
            if not recorder.launches and not plan.function.is_only_called:
                raise OptionError(
                    f"{plan.function.name} launched no kernel, so there is nothing to time.",
                    "Launch one with kernel[global_size, local_size](...).",
                )
            builds = list(launcher.builds())
            compiled = [build.duration_ns for build, is_new in builds if is_new]
            prepared = replace(
                prepared,
                schedule=recorder.schedule(),
                warnings=tuple(warning for build, _ in builds for warning in build.warnings),
                build_ns=sum(compiled) if compiled else None,
            )
            prepared, collected = _Results(plan, prepared, workspace, arrays, returned).gather()
            work = replace(prepared.work, python_ns=0 if prepared.fits_other_data else python_ns)
            return replace(prepared, notes=tuple(workspace.notes), work=work), collected
    finally:
        workspace.close()


class _Results:
    """Gives the arguments that changed and the returned values as a launch's outputs are given."""

    def __init__(
        self,
        plan: Plan,
        prepared: Prepared,
        workspace: Workspace,
        arguments: dict[str, DeviceArray],
        returned: Any,
    ) -> None:
        assert plan.function
        self._plan, self._prepared, self._workspace = plan, prepared, workspace
        self._returned, self._is_only_called = returned, plan.function.is_only_called
        # A plain call gives back only what is returned, so the arguments need not come down.
        self._arguments = {} if self._is_only_called and returned is not None else arguments
        parts = [part for _, part in _parts("", returned) if isinstance(part, DeviceArray)]
        wanted = {a.checked(workspace).memory for a in (*self._arguments.values(), *parts)}
        self._collected = workspace.recorder.session.collect(prepared.schedule, wanted)
        self._bound = dict(prepared.bound)
        self._has_converted = any(array.bound for array in (*arguments.values(), *parts))
        self._changed: dict[Memory, Array] = {}
        self._ends: dict[str, Memory] = {}

    def gather(self) -> tuple[Prepared, Collected]:
        for name, array in self._arguments.items():
            self._add_argument(name, array)
        parts = _parts("", self._returned)
        hosts = {n: self._on_host(part) for n, part in parts if isinstance(part, DeviceArray)}
        returned = with_parts("", self._returned, hosts)
        if isinstance(returned, Mapping) and not self._is_only_called:
            for key, value in returned.items():
                self._add_returned(str(key), self._returned[key], value)
        elif returned is not None and not self._is_only_called:
            self._add_returned("result", self._returned, returned)
        for field, names in (("expect", dict(self._plan.expected)), ("show", self._plan.show)):
            for name in set(names) - set(self._bound):
                raise ArgumentError(
                    f"{spell(field, name=name)}: the pipeline has no such output."
                    f"{wording.did_you_mean(name, self._bound)}",
                    f"Its array arguments and returned values are {wording.listing(self._bound)}.",
                )
        # What Python made of a value that it read or sent is fixed in the steps.
        steps = self._prepared.schedule.distinct
        is_fixed = self._has_converted or any(isinstance(s.action, Read | Write) for s in steps)
        prepared = replace(self._prepared, bound=self._bound, ends=self._ends, returned=returned)
        prepared = replace(prepared, fits_other_data=not is_fixed)
        return prepared, Collected(self._changed, self._collected.events)

    def _contents(self, array: DeviceArray) -> Array:
        after = self._collected.changed.get(array.memory)
        return np.array(array.memory.data) if after is None else after

    def _on_host(self, array: DeviceArray) -> Array:
        try:
            return array.in_own_form(self._contents(array))
        except Misfit as misfit:
            note = f"An array is given back as {array.memory.data.dtype}: {misfit}"
            self._workspace.notes[note] = None
            return self._contents(array)

    def _add_argument(self, name: str, array: DeviceArray) -> None:
        bound, memory = self._bound[name], array.memory
        has_changed = memory in self._collected.changed
        if array.bound:
            parameter = replace(array.bound.parameter, name=name)
            packed = self._workspace.packed(_memory(bound).data, parameter)[1]
            bound = self._bound[name] = replace(packed, value=bound.value, before=bound.before)
            has_changed = self._contents(array).tobytes() != _memory(bound).data.tobytes()
        if has_changed:
            self._changed[_memory(bound)], self._ends[name] = self._contents(array), memory

    def _add_returned(self, name: str, given: Any, value: Any) -> None:
        try:
            array = np.asarray(value)
        except ValueError:  # Parts of unlike shapes.
            array = np.fromiter(value, object)
        if isinstance(value, tuple | list) and len({np.asarray(p).dtype for p in value}) > 1:
            array = np.fromiter(value, object)
        precision = packing.components(array[..., np.newaxis]).dtype
        if isinstance(given, DeviceArray):
            precision = given.memory.data.dtype
        elif precision.kind == "f":
            # Python's double is no more exact than the floats that it was computed from.
            used = (memory.data.dtype for memory in self._prepared.schedule.uses)
            precision = min(precision, *(d for d in used if d.kind == "f"), precision)
        memory = Memory(weightless_zeros(array.shape, precision), is_zero=True)
        before = weightless_zeros(array.shape, array.dtype)
        # The poison may have come by way of a copy, a conversion or a get().
        if self._workspace.has_poison and array.dtype.kind in "iufcV":
            memory, before = replace(memory, is_unset=True), poison(array.shape, array.dtype)
        self._bound[name] = Bound(_parameter(name, array), memory, NewArray(array.shape), before)
        self._changed[memory] = array
        self._ends.pop(name, None)
        if isinstance(given, DeviceArray) and given.memory in self._prepared.schedule.uses:
            self._ends[name] = given.memory


def _call(function: Any, given: dict[str, Any]) -> Any:
    """By place up to any `*args`, which lets positional-only parameters have values too."""
    positional = []
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional += given.pop(name, ())
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            positional.append(given.pop(name))
    return function(*positional, **given)


def _parts(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A value, or each one within its lists, tuples and dicts, named as Python would reach it."""
    if isinstance(value, dict | list | tuple):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _parts(f"{name}[{key!r}]", part)
    else:
        yield name, value


def with_parts(name: str, value: Any, others: Mapping[str, Any]) -> Any:
    """The value with `others` in place of its parts of those names."""
    if not isinstance(value, dict | list | tuple) or not any(n.startswith(name) for n in others):
        return others.get(name, value)
    if isinstance(value, dict):
        return {key: with_parts(f"{name}[{key!r}]", part, others) for key, part in value.items()}
    parts = [with_parts(f"{name}[{index}]", part, others) for index, part in enumerate(value)]
    return getattr(type(value), "_make", type(value))(parts)


def _is_array(value: Any) -> bool:
    if isinstance(value, DeviceArray):
        value.checked(None)
    is_array = hasattr(value, "__array__") or packing.is_device_array(value)
    return is_array and bool(getattr(value, "ndim", 0))


def _parameter(name: str, array: Array) -> Parameter:
    element = Opaque(array.dtype.name, array.dtype.itemsize)
    return Parameter(name, element.name, "global", is_pointer=True, type=element)


def _memory(bound: Bound) -> Memory:
    assert isinstance(bound.argument, Memory)
    return bound.argument
