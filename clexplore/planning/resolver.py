"""Turns a plan and a choice into a launch."""

import copy
import math
import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from clexplore.binding.arguments import Binder, Bound, NewArray
from clexplore.engine import discovery, programs
from clexplore.model import wording
from clexplore.model.errors import BuildError, OptionError
from clexplore.model.launch import Launch
from clexplore.model.legality import GroupRules, check_extent, check_launch
from clexplore.model.ndrange import NDRange, Shape
from clexplore.model.presentable import Presentable
from clexplore.model.program import Build, Program
from clexplore.model.signature import Parameter, Signature
from clexplore.model.timing import Work
from clexplore.planning.formula import Formula, c_text, names_in, plain_value
from clexplore.planning.matching import check_names, choose_kernel, element_shape
from clexplore.planning.plan import NARROWED, PADDED, Choice, Plan
from clexplore.planning.scope import MISSING, Circular, Memo, Scope, spread_choices, to_shape
from clexplore.source.includes import assemble

DEFAULT_TIMEOUT_S = 10.0


class NoGlobalSize(OptionError):
    """There is no `--global`, and the arrays do not imply one."""


class Resolver:
    """One plan on one device. It keeps the data that stays the same between choices."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.device = discovery.select(plan.device)
        self.binder = Binder(self.device)
        self.memo: Memo = {}
        self.kernel_name = self.plan.kernel or "kernel"
        """The real name, once any configuration has been built."""
        self._programs: dict[tuple[tuple[str, str], ...], Program] = {}

    def at(self, choice: Choice) -> "Configuration":
        return Configuration(self, choice)

    def program(self, macros: dict[str, str]) -> Program:
        key, plan = tuple(macros.items()), self.plan
        if key not in self._programs:
            self._programs[key] = assemble(
                plan.source, macros, plan.include_dirs, plan.build_options
            )
        return self._programs[key]


@dataclass(frozen=True, eq=False)
class Prepared:
    """A launch, with the way back from its arguments to the user's values."""

    launch: Launch
    bound: dict[str, Bound]


class Configuration:
    """The plan under one choice. Each part is worked out when it is first asked for."""

    def __init__(self, resolver: Resolver, choice: Choice) -> None:
        self.resolver = resolver
        self.plan = resolver.plan
        self.choice = choice
        self.notes: list[str] = []
        self.built_now = False
        self.pad = bool(choice.get(PADDED, self.plan.pad))
        self._scope = Scope(self.plan, choice, resolver.memo)

    @property
    def scope(self) -> Scope:
        # Made anew each time: kept, it would form a cycle, and hold the arrays until a collection.
        scope = copy.copy(self._scope)
        scope.derived = {
            "global_size": lambda: math.prod(self._sizes(self.pad).global_size),
            "local_size": lambda: math.prod(self.local_size() or ()),
            "num_groups": lambda: math.prod(self._sizes(True).num_groups or ()),
        }
        return scope

    @cached_property
    def program(self) -> Program:
        macros = {name: c_text(name, self.scope.named(name)) for name in self.plan.defines}
        return self.resolver.program(macros)

    @cached_property
    def build(self) -> Build:
        self.built_now = programs.remembered(self.resolver.device, self.program) is None
        return programs.build(self.resolver.device, self.program)

    @cached_property
    def signature(self) -> Signature:
        signature = choose_kernel(self.build, self.plan.kernel)
        self.resolver.kernel_name = signature.name
        return signature

    @property
    def rules(self) -> GroupRules:
        return GroupRules.of(self.resolver.device, self.signature, self.program)

    def global_size(self) -> Shape:
        """Before padding."""

        def compute() -> Shape:
            if self.plan.global_size is None and "global" not in self.choice:
                return self._inferred_global_size()
            value = self.scope.chosen("global", lambda: self._shapes(self.plan.global_size))
            return to_shape(value, "--global")

        size: Shape = self.scope.once("--global", compute)
        return size

    def given_local_size(self) -> Shape | None:
        """As `--local` or the choice has it."""

        def options() -> Any:
            value = self._shapes(self.plan.local_size)
            return self._sensible_sizes() if isinstance(value, str) and value == "auto" else value

        def compute() -> Shape | None:
            value = self.scope.chosen("local", options)
            return None if value is None else to_shape(value, "--local")

        size: Shape | None = self.scope.once("--local", compute)
        return size

    def local_size(self) -> Shape | None:
        """None leaves it to the runtime."""
        size: Shape | None = self.scope.once(
            "local size", lambda: self.given_local_size() or self._picked_local_size()
        )
        return size

    @cached_property
    def ndrange(self) -> NDRange:
        offset = self.scope.evaluate(self.plan.offset)
        # The global size comes first, so that its expression may use a picked local size.
        return NDRange.of(
            self._launched_size(),
            self.local_size(),
            None if offset is None else to_shape(offset, "--offset"),
            self.pad,
        )

    @cached_property
    def prepared(self) -> Prepared:
        """Raises the Error that keeps this configuration from launching."""
        if condition := self.excluded_by():
            raise OptionError(f"{condition} is false for this configuration.")
        check_launch(self.unchecked.launch)
        return self.unchecked

    @cached_property
    def unchecked(self) -> Prepared:
        """With its arguments bound, but perhaps over a limit."""
        signature = self.signature
        check_names(self.plan, signature)
        check_extent(self.ndrange, self.resolver.device)
        if self.ndrange.local_size and min(self.ndrange.local_size, default=0) < 1:
            self.rules.check(self.ndrange)
        values = {p.name: self.value(p) for p in signature.parameters}
        given = {name: value for name, value in values.items() if value is not MISSING}
        bound = self.resolver.binder.bind(signature, given, self.scope.known_names())
        timeout_s = self.scope.number(self.plan.timeout, "--timeout", least=0.001)
        launch = Launch(
            self.resolver.device,
            self.program,
            signature,
            self.ndrange,
            tuple(each.argument for each in bound),
            timeout_s or DEFAULT_TIMEOUT_S,
        )
        self.notes += [*self.program.notes, *(each.note for each in bound if each.note)]
        self.notes += self._shadow_notes()
        return Prepared(launch, {each.parameter.name: each for each in bound})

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
        size = self.global_size()[::-1] if shape is None else to_shape(shape, f"--out {name}")
        if min(size, default=1) < 0:
            raise OptionError(f"--out {name} has the negative shape {size}.")
        return size

    def value(self, parameter: Parameter) -> Any:
        """What the user gave for a parameter, or MISSING. A Python builtin is never it."""
        name, plan = parameter.name, self.plan
        if name in plan.outs:
            return NewArray(self.output_shape(name))
        if name in plan.args:
            return self.scope.argument(name)
        if name in plan.lets:
            return self.scope.named(name)
        return plan.variables.get(name, MISSING)

    @property
    def params(self) -> dict[str, Any]:
        """The sizes and every `-D` and `--let` name, as far as they can be worked out."""
        getters = {"global": self.global_size, "local": self.given_local_size}
        params = {}
        for name in (*getters, *self.plan.defines, *self.plan.lets):
            try:
                params[name] = plain_value(
                    getters[name]() if name in getters else self.scope.named(name)
                )
            except (OptionError, BuildError):
                params[name] = None
        if "ndrange" in vars(self):
            params["local"] = self.ndrange.local_size
        return params

    @property
    def kept_plan(self) -> Plan:
        """The plan for a result to hold: on this device, and with only the variables it uses."""
        plan = self.plan
        # Other choices of macros may give other parameters, so any word of the source counts.
        read, words = plan.names_read, set(re.findall(r"\w+", self.program.text)) - set(plan.outs)
        variables = {
            name: value
            for name, value in plan.variables.items()
            # An earlier result that shares a name with a C variable would keep all its forebears.
            if name in read or (name in words and not isinstance(value, Presentable))
        }
        return replace(plan, device=self.resolver.device, variables=variables)

    @property
    def work(self) -> Work:
        number = self.scope.number
        return Work(number(self.plan.bytes, "--bytes"), number(self.plan.flops, "--flops"))

    def _shadow_notes(self) -> list[str]:
        plan = self.plan
        return [
            f"Outside --expect, {name} means the variable, not its --arg. --let sets both."
            for name in plan.args
            if isinstance(plan.variables.get(name), np.ndarray)
            and name not in {*plan.lets, *names_in(plan.args[name])}
            and name in names_in(plan.global_size, plan.outs, plan.args, plan.lets)
        ]

    def _shapes(self, given: Any) -> Any:
        return spread_choices(self.scope.evaluate(given))

    def _launched_size(self) -> Shape:
        size: Shape = self.choice.get(NARROWED) or self.global_size()
        return size

    def _sizes(self, with_local: bool) -> NDRange:
        size, local = self._launched_size(), self.local_size() if with_local else None
        ndrange = NDRange.of(size, local, pad=self.pad)
        if local and (len(local) != len(size) or min(local) < 1):
            self.rules.check(ndrange)
        return ndrange

    def _sensible_sizes(self) -> list[Shape]:
        device, size = self.resolver.device, self.global_size()
        check_extent(NDRange.of(size), device)
        if self.plan.defines and "reqd_work_group_size" not in self.program.text:
            # Listing a sweep should not wait for a build of every set of macros.
            limit = device.max_work_group_size
            rules = GroupRules(device, Signature("", (), limit, limit, 1, None, 0, 0))
        else:
            rules = self.rules
        return rules.sensible(size, self.pad)

    def _picked_local_size(self) -> Shape | None:
        reason = self.plan.needs_groups
        if not reason and not self.signature.required_local_size:
            return None
        try:
            size = self.global_size()
        except Circular:  # --global is written in terms of local_size.
            size = (2**20,)
        check_extent(NDRange.of(size), self.resolver.device)
        picked = self.rules.pick(size, self.pad)
        why = (
            "the kernel requires it"
            if self.signature.required_local_size
            else f"{reason} needs one"
        )
        self.notes.append(f"Picked local size {wording.shape_option(picked)}, because {why}.")
        return picked

    def _inferred_global_size(self) -> Shape:
        shapes = {}
        for parameter in self.signature.parameters:
            is_array = parameter.kind in ("buffer", "image")
            if parameter.name in self.plan.outs and self.plan.outs[parameter.name] is None:
                continue
            if parameter.name in self.plan.args and not is_array:
                continue
            value = self.value(parameter)
            if value is MISSING and parameter.kind != "sampler":
                raise NoGlobalSize(f"there is no global size, and {parameter.name} has no value.")
            if is_array and value is not None:
                shapes[parameter.name] = element_shape(parameter, value)
        distinct = set(shapes.values())
        if len(distinct) != 1 or not 1 <= len(shape := distinct.pop()) <= 3:
            found = ", ".join(f"{name} {shape}" for name, shape in shapes.items()) or "none"
            raise NoGlobalSize(
                f"there is no global size, and the arrays do not share one shape ({found})."
            )
        self.notes.append(
            f"Inferred global size {wording.shape_option(shape[::-1])} "
            f"from the shape of {wording.listing(shapes)}."
        )
        return shape[::-1]
