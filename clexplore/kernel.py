"""The Python API. It needs no IPython, and never changes the caller's arrays."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack

from clexplore import pipeline
from clexplore.engine import runtimes
from clexplore.engine.discovery import Selector
from clexplore.measure.sweep import Progress
from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.errors import ArgumentError, BuildError, OptionError
from clexplore.model.presentable import Presentable
from clexplore.model.program import Build, Source
from clexplore.model.run import Run
from clexplore.model.signature import Signature
from clexplore.model.sweep import Sweep
from clexplore.planning.formula import Formula, from_function
from clexplore.planning.matching import choose_kernel
from clexplore.planning.plan import VIEWS, Plan
from clexplore.planning.resolver import NoGlobalSize, Resolver
from clexplore.planning.space import explore_space, first_choice
from clexplore.source.includes import read_source
from clexplore.views.progress import terminal_progress
from clexplore.views.signature import Built

if TYPE_CHECKING:
    from clexplore.explorer import Explorer

Condition = Callable[..., Any]


class Options(TypedDict, total=False):
    """The cell's options as keywords. A function stands for an expression of its parameters."""

    offset: Any
    pad: bool
    out: str | Iterable[str] | Mapping[str, Any]
    let: Mapping[str, Any]
    defines: Mapping[str, Any]
    device: Selector
    expect: Mapping[str, Any] | Condition | Sequence[Mapping[str, Any] | Condition]
    rtol: Any
    atol: Any
    repeat: int
    timeout: Any
    cold: bool
    where: Condition
    budget: float
    bytes: Any
    flops: Any
    baseline: Run | Sweep
    show: str | Iterable[str]
    check: bool
    watch: Any
    slice_ms: float
    inspect: str | Iterable[str]
    progress: bool | Progress


class Kernel(Presentable):
    """A kernel, built for a device. Raises BuildError if the source does not compile.

    `name` chooses among several kernels in the source. `defines` maps macros to numbers or C
    text; `options` holds other build options.
    """

    def __init__(
        self,
        source: str | Source,
        name: str | None = None,
        defines: Mapping[str, Any] | None = None,
        device: Selector = None,
        include_dirs: str | Path | Iterable[str | Path] = (),
        options: str | Iterable[str] = (),
    ) -> None:
        if not isinstance(source, str | Source):
            raise OptionError(
                f"the source is a {type(source).__name__}, not text.",
                "For a file, use Kernel.from_file(path).",
            )
        plan = Plan(
            Source(source) if isinstance(source, str) else source,
            kernel=name,
            device=device,
            include_dirs=(include_dirs,)
            if isinstance(include_dirs, str | Path)
            else tuple(include_dirs or ()),
            build_options=split_build_options(options),
            defines=_formulas(defines, "-D"),
        )
        resolver = Resolver(plan)
        with runtimes.device_lock:
            build = resolver.at(first_choice(resolver)).build
        self._adopt(plan, build, choose_kernel(build, name))

    @classmethod
    def from_file(cls, path: str | Path, name: str | None = None, **settings: Any) -> Self:
        """Takes the same settings as `Kernel`. Includes are looked for beside the file."""
        return cls(read_source(path), name, **settings)

    @classmethod
    def from_build(cls, plan: Plan, build: Build, signature: Signature) -> Self:
        """One kernel of a program that a cell has built already."""
        kernel = cls.__new__(cls)
        kernel._adopt(plan, build, signature)
        return kernel

    def _adopt(self, plan: Plan, build: Build, signature: Signature) -> None:
        self._plan = Plan(
            plan.source,
            signature.name,
            build.device,
            plan.include_dirs,
            plan.build_options,
            defines=plan.defines,
        )
        self.signature = signature
        self.built = Built(build, (signature,))

    @property
    def name(self) -> str:
        return self.signature.name

    @property
    def source(self) -> str:
        return self._plan.source.text

    @property
    def device(self) -> Device:
        return self.built.build.device

    def run(
        self,
        args: Mapping[str, Any] | None = None,
        global_size: Any = None,
        local_size: Any = None,
        **options: Unpack[Options],
    ) -> Run:
        """Launch, verify and time once. `args` maps parameters' names to their values."""
        resolver = Resolver(self.plan(args, global_size, local_size, **options))
        choice = first_choice(resolver)
        if choice:
            raise OptionError(
                f"{wording.listing(choice)} has choices, and run() takes one configuration.",
                "Use sweep() to try them all. A shape is a tuple, not a list.",
            )
        try:
            with terminal_progress(options.get("progress", False)) as progress:
                return pipeline.run_one(resolver.at(choice), progress)
        except NoGlobalSize as error:
            raise ArgumentError(str(error), "Give every argument, and global_size.") from None

    def sweep(
        self,
        args: Mapping[str, Any] | None = None,
        global_size: Any = None,
        local_size: Any = None,
        **options: Unpack[Options],
    ) -> Sweep:
        """Try every combination of the lists in the sizes, `defines` and `let`, and rank them."""
        resolver = Resolver(self.plan(args, global_size, local_size, **options))
        with terminal_progress(options.get("progress", False)) as progress:
            return pipeline.run_sweep(resolver, explore_space(resolver), progress)

    def check(
        self,
        args: Mapping[str, Any] | None = None,
        global_size: Any = None,
        local_size: Any = None,
        **options: Unpack[Options],
    ) -> Run:
        """Look for faults in the simulator, and launch on the device only if it finds none."""
        options["check"] = True
        return self.run(args, global_size, local_size, **options)

    def explore(
        self,
        args: Mapping[str, Any] | None = None,
        global_size: Any = None,
        local_size: Any = None,
        *,
        synchronous: bool | None = None,
        **options: Unpack[Options],
    ) -> "Explorer":
        """The widgets, on copies of the data. `synchronous` measures without a thread."""
        from clexplore import explorer

        return explorer.Explorer(self.plan(args, global_size, local_size, **options), synchronous)

    def plan(
        self,
        args: Mapping[str, Any] | None = None,
        global_size: Any = None,
        local_size: Any = None,
        **options: Unpack[Options],
    ) -> Plan:
        """The description that `run`, `sweep` and `explore` carry out."""
        for keyword in options:
            if keyword not in Options.__annotations__:
                known = [*Options.__annotations__, "global_size", "local_size"]
                raise OptionError(
                    f"there is no option {keyword}.{wording.did_you_mean(keyword, known)}"
                )
        if not isinstance(args, Mapping | None):
            raise ArgumentError(
                f"the arguments are a {type(args).__name__}, not a dict.",
                f"Give them by name, such as dict(a=a, n=n), for {self.signature.declaration}.",
            )
        values = _formulas(args, "--arg")
        computed = {name: value for name, value in values.items() if isinstance(value, Formula)}
        out, expect = options.get("out"), options.get("expect")
        expectations = (
            expect if isinstance(expect, Sequence) else [] if expect is None else [expect]
        )
        if not all(isinstance(each, Mapping) or callable(each) for each in expectations):
            raise OptionError('expect takes {"name": right_value}, a function, or a list of them.')
        given: Mapping[str, Any] = options
        numbers = (
            "offset",
            "rtol",
            "atol",
            "repeat",
            "timeout",
            "budget",
            "bytes",
            "flops",
            "watch",
        )
        return replace(
            self._plan,
            device=self.device if options.get("device") is None else options["device"],
            variables={name: value for name, value in values.items() if name not in computed},
            args=computed,
            lets=_formulas(options.get("let"), "--let"),
            defines={**self._plan.defines, **_formulas(options.get("defines"), "-D")},
            outs=_formulas(
                out if isinstance(out, Mapping) else dict.fromkeys(_names(out)), "--out"
            ),
            global_size=from_function(global_size, "--global "),
            local_size=from_function(local_size, "--local "),
            expected={
                name: value
                for each in expectations
                if isinstance(each, Mapping)
                for name, value in _formulas(each, "--expect").items()
            },
            conditions=tuple(from_function(e, "--expect ") for e in expectations if callable(e)),
            where=(from_function(options["where"], "--where "),) if options.get("where") else (),
            show=_names(options.get("show")),
            inspect=inspected_views(_names(options.get("inspect"))),
            baseline=options.get("baseline"),
            slice_ms=options.get("slice_ms"),
            pad=bool(options.get("pad")),
            cold=bool(options.get("cold")),
            check=bool(options.get("check")),
            **{name: from_function(given.get(name), f"--{name} ") for name in numbers},
        )

    def __str__(self) -> str:
        return str(self.built)

    def _repr_html_(self) -> str:
        return self.built._repr_html_()

    def __repr__(self) -> str:
        return f"<Kernel {self.signature.declaration} on {self.device.label}>"


def _formulas(values: Mapping[str, Any] | None, option: str) -> dict[str, Any]:
    if not isinstance(values, Mapping | None):
        raise OptionError(f"the values for {option} are a {type(values).__name__}, not a dict.")
    return {
        name: from_function(value, f"{option} {name}=") for name, value in (values or {}).items()
    }


def _names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    if names is None or isinstance(names, str):
        return tuple((names or "").replace(",", " ").split())
    if not isinstance(names, list | tuple | set) or not all(isinstance(n, str) for n in names):
        raise OptionError(
            f"out, show and inspect take names, not a {type(names).__name__} of data."
        )
    return tuple(names)


def inspected_views(names: Sequence[str]) -> tuple[str, ...]:
    return VIEWS if "all" in names else tuple(dict.fromkeys(names))


def split_build_options(options: str | Iterable[str]) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(options) if isinstance(options, str) else options or ())
    except ValueError as error:
        raise BuildError(f"cannot read the build options {options!r}: {error}.") from None
