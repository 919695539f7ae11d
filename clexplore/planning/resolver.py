"""Turns a plan and a point into a schedule."""

import contextlib
import math
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from clexplore.binding.arguments import Binder, NewArray
from clexplore.engine import discovery, programs
from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.errors import BuildError, Error, OptionError
from clexplore.model.formula import Formula, names_in
from clexplore.model.launch import Launch, Memory
from clexplore.model.legality import GroupRules, check_extent, check_launch
from clexplore.model.ndrange import NDRange, Shape
from clexplore.model.plan import OPTIONS, Plan
from clexplore.model.point import DEVICE, NARROWED, PADDED, Point
from clexplore.model.presentable import Presentable
from clexplore.model.program import Build, Program
from clexplore.model.schedule import Schedule
from clexplore.model.signature import Parameter, Signature
from clexplore.model.spelling import spell
from clexplore.model.timing import Work
from clexplore.planning.matching import (
    check_names,
    choose_kernel,
    dimension_warnings,
    inferred_size,
)
from clexplore.planning.prepared import Prepared
from clexplore.planning.scope import MISSING, Circular, Memo, Scope, spread_choices, to_shape
from clexplore.planning.values import c_text, plain_value
from clexplore.source.dimensions import dimensions_read
from clexplore.source.includes import assemble, split_build_options

DEFAULT_TIMEOUT_S = 10.0

ProgramKey = tuple[tuple[tuple[str, str], ...], tuple[str, ...]]
"""Macros with their C text, and build options."""


class Resolver:
    """One plan. It keeps the data that stays the same from one point to the next."""

    def __init__(self, plan: Plan, usual_device: Device | None = None) -> None:
        self.plan = plan
        self.devices = _named_devices(plan.word_choices.get("device", []))
        """The choices, if there are any, by their names in a point."""
        self.device = next(iter(self.devices.values()), None) or discovery.select(
            usual_device if plan.device is None else plan.device
        )
        self.word_choices = plan.word_choices | (
            {"device": [*self.devices]} if self.devices else {}
        )
        self.memo: Memo = {}
        self._binder = Binder(self.device)
        self.programs: dict[ProgramKey, Program] = {}

    def at(self, point: Mapping[str, Any]) -> "Configuration":
        return Configuration(self, Point(point))

    def binder(self, device: Device) -> Binder:
        if self._binder.device != device:
            self._binder = Binder(device)
        return self._binder

    @property
    def memories(self) -> set[Memory]:
        """Those that the next point may use again."""
        return self._binder.memories

    def program(self, macros: dict[str, str], options: tuple[str, ...] | None = None) -> Program:
        """By default with the build options that every point has."""
        plan = self.plan
        if options is None:
            options = () if isinstance(plan.build_options, list) else plan.build_options
        if (key := (tuple(macros.items()), options)) not in self.programs:
            self.programs[key] = assemble(plan.source, macros, plan.include_dirs, options)
        return self.programs[key]


def _named_devices(selectors: list[discovery.Selector]) -> dict[str, Device]:
    """A name stays as it was typed. An index or a device goes by its label."""
    found: dict[str, Device] = {}
    for selector in selectors:
        device = discovery.select(selector)
        is_name = isinstance(selector, str) and not selector.isdecimal()
        name = str(selector) if is_name else device.label
        if device not in found.values():
            found[f"{name} #{device.position[1]}" if name in found else name] = device
    return found


class Configuration:
    """The plan at one point. Each part is worked out once, when it is first asked for."""

    def __init__(self, resolver: Resolver, point: Point) -> None:
        self.resolver, self.plan, self.point = resolver, resolver.plan, point
        self.pad = bool(point.get(PADDED, self.plan.pad))
        self._notes: list[str] = []
        self.is_new_build = False
        self._build_error: BuildError | None = None
        self._scope = Scope(self.plan, point, resolver.memo)

    @property
    def scope(self) -> Scope:
        # Made anew each time: kept, it would form a cycle, and hold the arrays until a collection.
        derived: dict[str, Callable[[], Any]] = {
            "global_size": lambda: math.prod(self._sizes(self.pad).global_size),
            "local_size": lambda: math.prod(self.local_size() or ()),
            "num_groups": lambda: math.prod(self._sizes(True).num_groups or ()),
            **{axis: partial(self.word, axis) for axis in self.resolver.word_choices},
        }
        return self._scope.deriving(derived)

    def word(self, axis: str) -> str | None:
        """The kernel, the device or the build options that were chosen, if they have choices."""
        choices = self.resolver.word_choices.get(axis)
        return None if choices is None else self._scope.chosen(axis, lambda: choices)

    @property
    def device(self) -> Device:
        if DEVICE in self.point:
            return cast(Device, self.point[DEVICE])
        return self.resolver.devices.get(self.word("device") or "", self.resolver.device)

    @property
    def kernel_name(self) -> str | None:
        """As asked for."""
        return self.word("kernel") if isinstance(self.plan.kernel, list) else self.plan.kernel

    @property
    def build_options(self) -> tuple[str, ...]:
        chosen = self.word("options")
        return split_build_options(self.plan.build_options if chosen is None else chosen)

    def macros(self) -> dict[str, str]:
        """Each `-D` name with its C text."""
        scope = self.scope
        return self._scope.once(
            "the macros", lambda: {n: c_text(n, scope.named(n)) for n in self.plan.defines}
        )

    def program(self) -> Program:
        return self.resolver.program(self.macros(), self.build_options)

    def foreseen_programs(self) -> list[Program]:
        """Those that are worth building ahead."""
        return [self.program()]

    def build(self) -> Build:
        def compute() -> Build:
            if self._build_error:
                raise self._build_error.extend()
            self.is_new_build = programs.remembered(self.device, self.program()) is None
            try:
                return programs.build(self.device, self.program())
            except BuildError as error:
                self._build_error = error.extend()  # Whatever asks next need not build again.
                raise

        return self._scope.once("the build", compute)

    def signature(self) -> Signature:
        return self._scope.once("the kernel", lambda: choose_kernel(self.build(), self.kernel_name))

    @property
    def built_kernel_name(self) -> str | None:
        return getattr(self._scope.known("the kernel"), "name", None)

    def rules(self) -> GroupRules:
        return GroupRules.of(self.device, self.signature(), self.program())

    def global_size(self) -> Shape:
        """Before padding."""

        def compute() -> Shape:
            if self.plan.global_size is None and "global" not in self.point:
                return self._inferred_global_size()
            value = self.scope.chosen("global", lambda: self._shapes(self.plan.global_size))
            return to_shape(value, spell("global_size"))

        return self.scope.once("global size", compute)

    def given_local_size(self) -> Shape | None:
        """As `--local` or the choice has it."""

        def options() -> Any:
            value = self._shapes(self.plan.local_size)
            return self._sensible_sizes() if isinstance(value, str) and value == "auto" else value

        def compute() -> Shape | None:
            value = self.scope.chosen("local", options)
            return None if value is None else to_shape(value, spell("local_size"))

        return self.scope.once("given local size", compute)

    def local_size(self) -> Shape | None:
        """None leaves it to the runtime."""
        return self.scope.once(
            "local size", lambda: self.given_local_size() or self._picked_local_size()
        )

    def ndrange(self) -> NDRange:
        def compute() -> NDRange:
            # The global size comes first, so that its expression may use a picked local size.
            size = self._launched_size()
            return NDRange.of(size, self.local_size(), self.scope.shape("offset"), self.pad)

        return self._scope.once("the range", compute)

    def prepare(self) -> Prepared:
        """Raises the Error that keeps this configuration from launching."""
        if condition := self.excluded_by():
            raise OptionError(f"{condition} is false for this configuration.")
        check_launch(self.bind().launch)
        return self.bind()

    def bind(self) -> Prepared:
        """With its arguments bound, but perhaps over a limit."""
        return self._scope.once("the binding", self._bind)

    def _bind(self) -> Prepared:
        signature, scope = self.signature(), self.scope
        check_names(self._plan_for(signature), signature)
        check_extent(ndrange := self.ndrange(), self.device)
        if ndrange.local_size and min(ndrange.local_size, default=0) < 1:
            self.rules().check(ndrange)
        values = {p.name: self.value(p) for p in signature.parameters}
        given = {name: value for name, value in values.items() if value is not MISSING}
        bound = self.resolver.binder(self.device).bind(signature, given, scope.known_names())
        arguments = tuple(each.argument for each in bound)
        timeout_s, program = scope.number("timeout") or DEFAULT_TIMEOUT_S, self.program()
        notes = [*self._notes, *program.notes, *(each.note for each in bound if each.note)]
        warnings = [*(each.loss for each in bound if each.loss), *self._dimension_warnings(ndrange)]
        return Prepared(
            Schedule.of(Launch(self.device, program, signature, ndrange, arguments, timeout_s)),
            {each.parameter.name: each for each in bound},
            Work(scope.number("bytes"), scope.number("flops")),
            (*(wording.WARNING + each for each in warnings), *notes, *self._shadow_notes()),
            self.build().warnings,
            self.build().duration_ns if self.is_new_build else None,
        )

    def _plan_for(self, signature: Signature) -> Plan:
        """Less the values that are meant for other choices of kernel."""
        plan = self.plan
        if not isinstance(plan.kernel, list):
            return plan
        rivals = (each for each in self.build().signatures if each.name in plan.kernel)
        theirs = {parameter.name for each in rivals for parameter in each.parameters}
        theirs -= {parameter.name for parameter in signature.parameters}
        return replace(
            plan,
            args={name: value for name, value in plan.args.items() if name not in theirs},
            outs={name: value for name, value in plan.outs.items() if name not in theirs},
        )

    def excluded_by(self) -> Formula | None:
        """The first `--where` condition that is false."""
        for condition in self.plan.where:
            holds = self.scope.evaluate(condition)
            if np.ndim(holds):
                raise OptionError(f"{condition} must be true or false, not an array.")
            if not holds:
                return condition
        return None

    def output_shape(self, name: str) -> Shape:
        shape = self.scope.evaluate(self.plan.outs[name])
        option = spell("outs", name=name)
        size = self.global_size()[::-1] if shape is None else to_shape(shape, option)
        if min(size, default=1) < 0:
            raise OptionError(f"{option} has the negative shape {size}.")
        return size

    def value(self, parameter: Parameter) -> Any:
        """What the user gave for a parameter, or MISSING. A Python builtin is never it."""
        name, plan = parameter.name, self.plan
        if name in plan.outs:
            return NewArray(self.output_shape(name), plan.poison)
        if name in plan.args:
            return self.scope.argument(name)
        if name in plan.lets or (name == "step" and plan.has("steps")):
            return self.scope.lookup(name)
        return plan.variables.get(name, MISSING)

    def params(self) -> dict[str, Any]:
        """The sizes and every `-D` and `--let` name, as far as they can be worked out."""
        ndrange, names = self._scope.known("the range"), (*self.plan.defines, *self.plan.lets)
        getters: dict[str, Callable[[], Any]] = {
            **{axis: partial(self.word, axis) for axis in self.resolver.word_choices},
            "global": self.global_size,
            "local": self.local_size if ndrange else self.given_local_size,
            **{name: partial(self.scope.named, name) for name in names},
        }
        params = dict.fromkeys(getters)
        for name, get in getters.items():
            with contextlib.suppress(Error):
                params[name] = plain_value(get())
        return params

    def kept_plan(self) -> Plan:
        """The plan for a result to hold: on this device, and with only the variables it uses."""
        plan = self.plan
        # Other choices of macros may give other parameters, so any word of the source counts.
        words = set(re.findall(r"\w+", self.program().text)) - set(plan.outs)
        read = plan.names_read
        variables = {
            name: value
            for name, value in plan.variables.items()
            # An earlier result that shares a name with a C variable would keep all its forebears.
            if name in read or (name in words and not isinstance(value, Presentable))
        }
        device = plan.device if self.resolver.devices else self.device
        return replace(plan, device=device, variables=variables)

    def _shadow_notes(self) -> list[str]:
        plan = self.plan
        return [
            f"Outside {spell('expect')}, {name} means the variable, not its {spell('args')}. "
            f"{spell('lets')} sets both."
            for name in plan.args
            if isinstance(plan.variables.get(name), np.ndarray)
            and name not in {*plan.lets, *names_in(plan.args[name])}
            and name in names_in(plan.global_size, plan.outs, plan.args, plan.lets)
        ]

    def _dimensions_read(self, only_live: bool = True) -> frozenset[int] | None:
        text, name = self.program().text, self.signature().name
        read = dimensions_read(text, name)
        if only_live and read and len(read) > 1:
            with contextlib.suppress(Error):
                return dimensions_read(programs.live_text(self.device, self.program()), name)
        return read

    def _dimension_warnings(self, ndrange: NDRange) -> list[str]:
        # Finding the live branches may take a build, so that waits until there is a complaint.
        if not any(dimension_warnings(self._dimensions_read(only_live=False), ndrange)):
            return []
        return list(dimension_warnings(self._dimensions_read(), ndrange))

    def _shapes(self, given: Any) -> Any:
        return spread_choices(self.scope.evaluate(given))

    def _launched_size(self) -> Shape:
        size: Shape = self.point.get(NARROWED) or self.global_size()
        return size

    def _sizes(self, with_local: bool) -> NDRange:
        size, local = self._launched_size(), self.local_size() if with_local else None
        ndrange = NDRange.of(size, local, pad=self.pad)
        if local and (len(local) != len(size) or min(local) < 1):
            self.rules().check(ndrange)
        return ndrange

    def _sensible_sizes(self) -> list[Shape]:
        device, size = self.device, self.global_size()
        check_extent(NDRange.of(size), device)
        if self.plan.defines and "reqd_work_group_size" not in self.program().text:
            # Listing a sweep should not wait for a build of every set of macros.
            limit = device.max_work_group_size
            rules = GroupRules(device, Signature("", (), limit, limit, 1, None, 0, 0))
        else:
            rules = self.rules()
        return rules.sensible(size, self.pad)

    def _picked_local_size(self) -> Shape | None:
        plan, is_required = self.plan, self.signature().required_local_size
        read = plan.names_read & {"local_size", "num_groups"} - {*plan.lets, *plan.defines}
        options = [spell(n) for n, each in OPTIONS.items() if each.needs_groups and plan.has(n)]
        if not (reasons := [*options, *read]) and not is_required:
            return None
        try:
            size = self.global_size()
        except Circular:  # The global size is written in terms of local_size.
            size = (2**20,)
        check_extent(NDRange.of(size), self.device)
        picked = self.rules().pick(size, self.pad)
        why = "the kernel requires it" if is_required else f"{reasons[0]} needs one"
        self._notes.append(f"Picked local size {wording.shape_option(picked)}, because {why}.")
        return picked

    def _inferred_global_size(self) -> Shape:
        """From all that does not itself follow from the global size."""
        plan = self.plan
        values = {
            parameter: self.value(parameter)
            for parameter in self.signature().parameters
            if plan.outs.get(parameter.name, ()) is not None
            and (parameter.name not in plan.args or parameter.kind in ("buffer", "image"))
        }
        size, note = inferred_size(values, self._dimensions_read())
        self._notes.append(note)
        return size
