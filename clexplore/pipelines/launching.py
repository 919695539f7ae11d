"""`kernel[global_size, local_size](...)`: makes a step of a call in a pipeline."""

import contextlib
import numbers
import re
import sys
import time
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from clexplore.binding import packing
from clexplore.binding.arguments import Binder
from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.errors import ArgumentError, DeviceError, Error, OptionError
from clexplore.model.launch import Argument, Launch, Memory
from clexplore.model.legality import GroupRules, check_extent, check_launch
from clexplore.model.ndrange import NDRange
from clexplore.model.plan import Plan
from clexplore.model.point import DEVICE
from clexplore.model.program import Build
from clexplore.model.schedule import Step
from clexplore.model.signature import Parameter, Signature
from clexplore.model.spelling import spell
from clexplore.model.types import Number, Opaque
from clexplore.pipelines.arrays import DeviceArray, to_device
from clexplore.pipelines.workspace import Workspace
from clexplore.planning.resolver import DEFAULT_TIMEOUT_S, Configuration, Resolver
from clexplore.planning.scope import to_shape
from clexplore.planning.space import first_point
from clexplore.source.dimensions import dimensions_read

running: ContextVar["Launcher | None"] = ContextVar("launcher", default=None)


@dataclass(frozen=True)
class Sized:
    """A kernel with its sizes, which a call then launches."""

    kernel: Plan
    sizes: Any

    def __call__(self, *arguments: Any, **named: Any) -> None:
        if (launcher := running.get()) is None:
            name = self.kernel.kernel
            raise OptionError(
                f"{name}[...](...) launches only inside a pipeline.",
                "Put it in a function under @clexplore.pipeline, and call that.",
                f"For one launch, use {name}.run(args, global_size, local_size).",
            )
        launcher.launch(self, arguments, named, sys._getframe(1))


@dataclass(eq=False)
class _Built:
    """A kernel as this run uses it, and what has been worked out for it."""

    build: Build
    signature: Signature
    is_new: bool
    ranges: dict[Any, NDRange] = field(default_factory=dict)
    arguments: dict[Any, Argument] = field(default_factory=dict)


def kernel_within(
    pipeline: Configuration,
    kernel: Plan,
    device: Device,
    passed: Mapping[str, Any],
    macros: Mapping[str, Any],
) -> Configuration:
    """A kernel as a pipeline builds it. `passed` are the function's numbers that are its macros."""
    own = replace(
        kernel,
        device=device,
        include_dirs=(*kernel.include_dirs, *pipeline.plan.include_dirs),
        build_options=(*kernel.build_options, *pipeline.build_options),
        defines={**kernel.defines, **passed},
    )
    resolver = Resolver(own)
    if named := _macros_named(resolver, macros):
        resolver = Resolver(replace(own, defines={**own.defines, **named}))
    return resolver.at(first_point(resolver))


def _macros_named(resolver: Resolver, macros: Mapping[str, Any]) -> dict[str, Any]:
    """A macro that a kernel never names would only make it compile again."""
    if not macros:
        return {}
    program = resolver.at(first_point(resolver)).program()
    text = " ".join([program.text, *program.options])
    words = set(re.findall(r"\w+", " ".join([text, *map(str, macros.values())])))
    return {n: v for n, v in macros.items() if "##" in text or n.partition("(")[0] in words}


class Launcher:
    def __init__(
        self, configuration: Configuration, workspace: Workspace, values: Mapping[str, Any]
    ) -> None:
        self._plan, self._workspace, scope = configuration.plan, workspace, configuration.scope
        self._is_placed = self._plan.device is not None or DEVICE in configuration.point
        self._configuration = configuration
        self.kernels: dict[Plan, None] = {}
        self._macros = {name: scope.named(name) for name in self._plan.defines}
        self._numbers = {n: v for n, v in values.items() if isinstance(v, numbers.Real)}
        self._timeout_s = scope.number("timeout") or DEFAULT_TIMEOUT_S
        self._built: dict[Plan, _Built] = {}
        """For the function that is running, which may be a pipeline within this one."""
        self._variants: dict[tuple[Plan, str], _Built] = {}
        self._steps: dict[tuple[Any, ...], Step] = {}
        self.host_arrays: dict[tuple[_Built, str], tuple[np.ndarray[Any, Any], DeviceArray]] = {}
        """Those that kernels were given directly, with their copies on the device."""

    def __enter__(self) -> "Launcher":
        self._token = running.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        running.reset(self._token)

    @contextlib.contextmanager
    def within(self, values: Mapping[str, Any]) -> Iterator[None]:
        """While an inner pipeline runs, its numbers set macros, as when it is called alone."""
        outer = self._numbers, self._macros, self._built
        own = {name: value for name, value in values.items() if isinstance(value, numbers.Real)}
        self._numbers, self._built = self._numbers | own, {}
        self._macros = {name: own.get(name, value) for name, value in self._macros.items()}
        try:
            yield
        finally:
            self._numbers, self._macros, self._built = outer

    def builds(self) -> Iterator[tuple[Build, bool]]:
        """Each program once, with whether it had to be compiled."""
        variants = self._variants.values()
        yield from {each.build: each.is_new for each in reversed(variants)}.items()

    def launch(
        self, sized: Sized, given: tuple[Any, ...], named: dict[str, Any], frame: Any
    ) -> None:
        workspace = self._workspace
        own_ns, started = workspace.own_ns, time.perf_counter_ns()
        origin = workspace.origin(frame)
        try:
            built = self._built.get(sized.kernel) or self._build(sized.kernel)
            if named or len(given) != len(built.signature.parameters):
                given = _in_order(built.signature, given, named)
            # A loop repeats a few launches, so each is bound and checked only the first time.
            key = (built, repr(sized.sizes), workspace.queue, id(origin), *map(_key, given))
            if (step := self._steps.get(key)) is None:
                step = workspace.recorder.step(
                    self._bind(built, sized, given), workspace.queue, origin
                )
                if None not in (keys := tuple(map(_key, given))):
                    self._steps[(*key[:4], *keys)] = step
        except Error as error:
            if origin is None or error.step is not None:
                raise
            raise error.at(workspace.recorder.launches, origin.told("It was launched")) from None
        workspace.recorder.add(step)
        workspace.own_ns = own_ns + time.perf_counter_ns() - started

    def _build(self, kernel: Plan) -> _Built:
        recorder = self._workspace.recorder
        assert isinstance(kernel.device, Device)
        if not self._is_placed and not recorder.move_to(kernel.device):
            raise DeviceError(
                f"{kernel.kernel} was built for {kernel.device.label}, but this pipeline is "
                f"running on {recorder.device.label}.",
                f"A pipeline uses one device. With {spell('device', ...)}, all its kernels are "
                "built for that one.",
            )
        passed = {name: value for name, value in self._numbers.items() if name in kernel.defines}
        variant = kernel, repr((passed, self._macros))
        if variant in self._variants:
            return self._built.setdefault(kernel, self._variants[variant])
        if changed := [
            name for name in passed.keys() - self._macros if passed[name] != kernel.defines[name]
        ]:
            names = wording.listing(sorted(changed))
            self._workspace.notes[
                f"The function's {names} also set that macro of {kernel.kernel}."
            ] = None
        self.kernels[kernel] = None
        configuration = kernel_within(
            self._configuration, kernel, recorder.device, passed, self._macros
        )
        built = _Built(configuration.build(), configuration.signature(), configuration.is_new_build)
        self._workspace.notes.update(dict.fromkeys(built.build.program.notes))
        self._built[kernel] = self._variants[variant] = built
        return built

    def _bind(self, built: _Built, sized: Sized, given: tuple[Any, ...]) -> Launch:
        signature, device = built.signature, self._workspace.recorder.device
        pairs = list(zip(signature.parameters, given, strict=True))
        for parameter, value in pairs:
            if isinstance(value, DeviceArray) and not _fits(
                value.checked(self._workspace), parameter
            ):
                value.convert_for(parameter)
        if not all(_fits(v, p) for p, v in pairs if isinstance(v, DeviceArray)):
            raise ArgumentError(
                f"{signature.name} gets one device array for parameters of different types.",
                "Give one of them a copy().",
            )
        is_known = repr(sized.sizes) in built.ranges
        ndrange = built.ranges.get(repr(sized.sizes)) or self._ndrange(built, sized.sizes)
        arguments = tuple(self._argument(built, parameter, value) for parameter, value in pairs)
        launch = Launch(device, built.build.program, signature, ndrange, arguments, self._timeout_s)
        if not is_known or any(p.space in ("local", "constant") for p in signature.parameters):
            check_launch(launch)
        built.ranges[repr(sized.sizes)] = ndrange
        return launch

    def _ndrange(self, built: _Built, sizes: Any) -> NDRange:
        signature, plan = built.signature, self._plan
        parts = sizes if isinstance(sizes, tuple) else (sizes,)
        are_numbers = all(isinstance(part, numbers.Real) for part in parts)
        # Python hands over k[w, h] and k[(w, h)] alike, so the kernel's own dimensions decide.
        read = dimensions_read(built.build.program.text, signature.name) or ()
        if are_numbers and (len(parts) > 2 or (len(parts) == 2 and 1 in read)):
            parts = (parts,)
        if not 1 <= len(parts) <= 2:
            raise OptionError(
                f"write {signature.name}[global_size] or {signature.name}[global_size, local_size]."
            )
        size, local = to_shape(parts[0], "the global size"), parts[1] if len(parts) > 1 else None
        check_extent(NDRange.of(size), built.build.device)
        if local is not None:
            local = to_shape(local, "the local size")
        elif signature.required_local_size or plan.pad:
            local = GroupRules.of(built.build.device, signature, built.build.program).pick(
                size, plan.pad
            )
        return NDRange.of(size, local, pad=plan.pad)

    def _argument(self, built: _Built, parameter: Parameter, value: Any) -> Argument:
        if isinstance(value, DeviceArray):
            return value.memory
        if parameter.kind in ("buffer", "image") and isinstance(value, np.ndarray | list):
            return self._uploaded(built, parameter, packing.to_array(value))
        key = parameter.name, _key(value)
        if key[1] is None or key not in built.arguments:
            if parameter.kind in ("buffer", "image") and value is not None:
                raise ArgumentError(
                    f"{parameter.declaration} needs an array, not a {type(value).__name__}.",
                    "Make one with clexplore.zeros or clexplore.to_device.",
                )
            alone = replace(built.signature, parameters=(parameter,))
            (bound,) = Binder(built.build.device).bind(alone, {parameter.name: value}, [])
            self._workspace.notes.update(dict.fromkeys(filter(None, [bound.note])))
            built.arguments[key] = bound.argument
        return built.arguments[key]

    def _uploaded(self, built: _Built, parameter: Parameter, host: Any) -> Memory:
        """It goes up again only if it has changed since this parameter last got it."""
        known = self.host_arrays.get((built, parameter.name))
        if known is None or _exactly(known[0]) != _exactly(host):
            self.refuse_lost_writes([(built, parameter.name)] if known else [])
            memory, _ = self._workspace.packed(host, parameter)
            array = to_device(host if memory.image else memory.data)
            if memory.image:
                array.convert_for(parameter)
            known = self.host_arrays[built, parameter.name] = np.array(host), array
        return known[1].memory

    def refuse_lost_writes(self, keys: Any = None) -> None:
        """What a kernel writes to a NumPy array's copy could never be read."""
        recorder = self._workspace.recorder
        for built, name in self.host_arrays if keys is None else keys:
            host, array = self.host_arrays[built, name]
            (parameter,) = (each for each in built.signature.parameters if each.name == name)
            if parameter.read_only:
                continue
            recorder.flush()
            sent = self._workspace.packed(host, parameter)[0].data
            if recorder.session.read(array.memory).tobytes() != sent.tobytes():
                raise ArgumentError(
                    f"{built.signature.name} wrote to {name}, which was given data on the host, "
                    "so the result would be lost.",
                    "Give it a device array: a NumPy array that is an argument of the pipeline, "
                    "or clexplore.to_device(data).",
                )


def _exactly(array: Any) -> tuple[Any, ...]:
    return array.dtype, array.shape, array.tobytes()


def _key(value: Any) -> Any:
    """What tells one argument from another; None for a value that may have changed."""
    kind = type(value)
    if kind is DeviceArray:
        return value.memory
    if kind is int:
        return value
    if kind is float or value is None or isinstance(value, np.number | str | bool):
        return kind, repr(value)
    return None


def _fits(array: DeviceArray, parameter: Parameter) -> bool:
    memory, ctype = array.memory, parameter.type
    if parameter.kind not in ("buffer", "image"):
        raise ArgumentError(
            f"{parameter.declaration} is not a __global pointer, but got a device array.",
            "Give a count of elements."
            if parameter.kind == "local"
            else "Read its value with get().",
        )
    if ctype is None or memory.image:
        return ctype is None and memory.image is not None
    data = memory.data
    if isinstance(ctype, Opaque):
        return ctype.size in (1, data.dtype.itemsize)
    is_padded = not isinstance(ctype, Number) or ctype.width != 3 or data.shape[-1:] == (4,)
    return data.dtype == ctype.dtype.base and not data.nbytes % ctype.dtype.itemsize and is_padded


def _in_order(
    signature: Signature, given: tuple[Any, ...], named: dict[str, Any]
) -> tuple[Any, ...]:
    names = [parameter.name for parameter in signature.parameters]
    values = dict(zip(names, given, strict=False))
    problems = [f"{name} is given twice" for name in named if name in values]
    if unknown := [name for name in named if name not in names]:
        problems.append(f"there is no parameter {wording.listing(unknown, 'or')}")
    values |= named
    if len(given) > len(names):
        problems.append(f"it takes {wording.count(len(names), 'argument')}, not {len(given)}")
    missing = [p.name for p in signature.parameters if p.name not in values and p.kind != "sampler"]
    if missing:
        problems.append(
            f"{wording.listing(missing)} {'has' if len(missing) == 1 else 'have'} no value"
        )
    if problems:
        raise ArgumentError(
            f"in the launch of {signature.name}, {wording.listing(problems)}.",
            f"The kernel is {signature.declaration}.",
        )
    return tuple(values.get(name) for name in names)
