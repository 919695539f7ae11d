"""The Python API. It needs no IPython, and never changes the caller's arrays."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self

from clexplore.engine.discovery import Selector
from clexplore.evaluation.evaluator import exclusive
from clexplore.evaluation.single import run_one
from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.errors import ArgumentError, OptionError
from clexplore.model.formula import is_choices
from clexplore.model.plan import Plan
from clexplore.model.presentable import Presentable
from clexplore.model.program import Build, Source
from clexplore.model.progress import Progress
from clexplore.model.run import Run
from clexplore.model.signature import Signature
from clexplore.model.spelling import spelled
from clexplore.model.sweep import Sweep
from clexplore.pipelines.functions import resolver_for
from clexplore.pipelines.launching import Sized
from clexplore.planning.keywords import with_keywords
from clexplore.planning.matching import NoGlobalSize
from clexplore.planning.resolver import Resolver
from clexplore.planning.space import explore_space, first_point
from clexplore.source.includes import in_this_folder, read_source
from clexplore.tuning.precompile import start_helpers_early
from clexplore.tuning.sweeps import run_sweep
from clexplore.views.progress import terminal_progress
from clexplore.views.signature import Built

if TYPE_CHECKING:
    from clexplore.explorer import Explorer


class Kernel(Presentable):
    """A kernel, built for a device. Raises BuildError if the source does not compile.

    `name` chooses among several kernels in the source. `defines` maps macros to numbers or C
    text; `options` holds other build options. The methods take a cell's options as keywords, where
    a function stands for an expression of its parameters.
    """

    def __init__(
        self,
        source: str | Source,
        name: str | list[str] | None = None,
        defines: Mapping[str, Any] | None = None,
        device: Selector | list[Selector] = None,
        include_dirs: str | Path | Iterable[str | Path] = (),
        options: str | Iterable[str] = (),
    ) -> None:
        if not isinstance(source, str | Source):
            raise OptionError(
                f"the source is a {type(source).__name__}, not text.",
                "For a file, use Kernel.from_file(path).",
            )
        # Here a list is the words of one set of options. Only a method's list is choices.
        words = tuple(options) if isinstance(options, list) else options
        given = {"defines": defines, "include_dirs": include_dirs, "options": words}
        text = in_this_folder(Source(source) if isinstance(source, str) else source)
        with spelled(in_flags=False), exclusive():
            resolver = Resolver(with_keywords(Plan(text, kernel=name, device=device), given))
            choices = filter(is_choices, resolver.plan.defines.values())
            start_helpers_early(resolver.device, math.prod(len(each[:100]) for each in choices))
            first = resolver.at(first_point(resolver))
            self._adopt(resolver.plan, first.build(), first.signature())
            self._plan: Plan = with_keywords(self._plan, resolver.plan.word_choices)

    @classmethod
    @spelled(in_flags=False)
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
            kernel=signature.name,
            device=build.device,
            include_dirs=plan.include_dirs,
            build_options=plan.build_options,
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
        **options: Any,
    ) -> Run:
        """Launch, verify and time once. `args` maps parameters' names to their values."""
        return run_plan(
            self.plan(args, global_size, local_size, **options), options.get("progress")
        )

    def sweep(
        self,
        args: Mapping[str, Any] | None = None,
        global_size: Any = None,
        local_size: Any = None,
        **options: Any,
    ) -> Sweep:
        """Try every combination of the lists among the options, or search them, and rank them."""
        return sweep_plan(
            self.plan(args, global_size, local_size, **options), options.get("progress")
        )

    def check(
        self,
        args: Mapping[str, Any] | None = None,
        global_size: Any = None,
        local_size: Any = None,
        **options: Any,
    ) -> Run:
        """Look for faults in the simulator, and launch on the device only if it finds none."""
        return self.run(args, global_size, local_size, **options | {"check": True})

    def explore(
        self,
        args: Mapping[str, Any] | None = None,
        global_size: Any = None,
        local_size: Any = None,
        *,
        synchronous: bool | None = None,
        **options: Any,
    ) -> "Explorer":
        """The widgets, on copies of the data. `synchronous` measures without a thread."""
        return explore_plan(self.plan(args, global_size, local_size, **options), synchronous)

    def plan(
        self,
        args: Mapping[str, Any] | None = None,
        global_size: Any = None,
        local_size: Any = None,
        **options: Any,
    ) -> Plan:
        """The description that `run`, `sweep` and `explore` carry out."""
        if not isinstance(args, Mapping | None):
            raise ArgumentError(
                f"the arguments are a {type(args).__name__}, not a dict.",
                f"Give them by name, such as dict(a=a, n=n), for {self.signature.declaration}.",
            )
        options.pop("progress", None)
        given = {"args": args, "global_size": global_size, "local_size": local_size}
        with spelled(in_flags=False):
            return with_keywords(self._plan, given | options)

    def __getitem__(self, sizes: Any) -> Sized:
        """In a pipeline, `kernel[global_size, local_size](...)` launches."""
        return Sized(self._plan, sizes)

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise OptionError(
            f"{self.name} needs its sizes to be launched.",
            f"In a pipeline, write {self.name}[global_size, local_size](...). "
            f"Anywhere else, write {self.name}.run(args, global_size, local_size).",
        )

    # Or Python would iterate by way of __getitem__, for ever.
    __iter__ = None

    def __str__(self) -> str:
        return str(self.built)

    def _repr_html_(self) -> str:
        return self.built._repr_html_()

    def __repr__(self) -> str:
        return f"<Kernel {self.signature.declaration} on {self.device.label}>"


def run_plan(plan: Plan, wanted: bool | Progress | None) -> Run:
    with spelled(in_flags=False), exclusive(), terminal_progress(wanted or False) as progress:
        resolver = resolver_for(plan)
        if point := first_point(resolver):
            raise OptionError(
                f"{wording.listing(point)} has choices, and run() takes one configuration.",
                "Use sweep() to try them all. A shape is a tuple, not a list.",
            )
        try:
            return run_one(resolver.at(point), progress)
        except NoGlobalSize as error:
            raise ArgumentError(error.problem, "Give every argument, and global_size.") from None


def sweep_plan(plan: Plan, wanted: bool | Progress | None) -> Sweep:
    with spelled(in_flags=False), exclusive(), terminal_progress(wanted or False) as progress:
        resolver = resolver_for(plan)
        return run_sweep(resolver, explore_space(resolver), progress)


def explore_plan(plan: Plan, synchronous: bool | None) -> "Explorer":
    from clexplore import explorer

    return explorer.Explorer(plan, synchronous)
