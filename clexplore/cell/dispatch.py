"""Does what a cell's plan asks: build only, launch once, sweep, or grade."""

import contextlib
from dataclasses import dataclass, replace
from itertools import islice

from clexplore.binding.arguments import how_to_give
from clexplore.engine import programs
from clexplore.evaluation.evaluator import exclusive
from clexplore.evaluation.single import run_one
from clexplore.kernel import Kernel
from clexplore.model import wording
from clexplore.model.errors import Error, KernelFault, KernelTimeout, OptionError
from clexplore.model.plan import Plan
from clexplore.model.presentable import Presentable
from clexplore.model.progress import Progress
from clexplore.model.run import Run
from clexplore.model.sweep import Sweep
from clexplore.planning.matching import NoGlobalSize
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.scope import MISSING
from clexplore.planning.space import explore_space, first_point, legal_ones
from clexplore.tuning.sweeps import run_sweep
from clexplore.views.signature import Built

_STARTS_TO_TRY = 3


@dataclass(frozen=True, eq=False)
class Outcome:
    result: Run | Sweep | Kernel | None
    """What `--as` keeps. None if nothing was launched and there is not exactly one kernel."""
    report: Presentable
    kernels: list[Kernel]

    @property
    def run(self) -> Run | None:
        """The launch whose outputs the cell leaves behind."""
        if isinstance(self.result, Sweep):
            return self.result.first
        return self.result if isinstance(self.result, Run) else None


def dispatch(plan: Plan, progress: Progress | None = None) -> Outcome:
    resolver = Resolver(plan)
    with exclusive():
        if plan.exercise and not plan.no_launch:
            return _graded(plan, resolver.at({}), progress)
        configuration = resolver.at(first_point(resolver))
        needs = _needs(configuration) if plan.global_size is None else []
        if needs and plan.explore:
            raise OptionError("--explore needs a launch, which still needs:", *needs)
        if needs or plan.no_launch:
            return _build_only(plan, configuration, needs)
        if configuration.point and not plan.explore:
            space = explore_space(resolver)
            sweep = run_sweep(resolver, space, progress)
            points = (row.point for row in sweep.rows if row.status != "build-failed")
            built = (_kernels(resolver.at(point)) for point in points if point is not None)
            return Outcome(sweep, sweep, next(filter(None, built), []))
        if configuration.point:
            # The explorer explains a crashing choice in place, so one must not keep it shut.
            failures = []
            for candidate in islice(legal_ones(resolver, explore_space(resolver)), _STARTS_TO_TRY):
                try:
                    return _launched(candidate, progress)
                except (KernelFault, KernelTimeout) as failure:
                    failures.append(failure)
            raise failures[0]
        return _launched(configuration, progress)


def _launched(configuration: Configuration, progress: Progress | None) -> Outcome:
    run = run_one(configuration, progress)
    return Outcome(run, run, _kernels(configuration))


def _graded(plan: Plan, configuration: Configuration, progress: Progress | None) -> Outcome:
    from clexplore.labs import Exercise, exercises, passes
    from clexplore.labs.grading import grade

    # The labs' own exercises need no import, which the command line could not give.
    has_own = "exercises" in plan.variables
    exercise = configuration.scope.evaluate(
        plan.exercise, lambda name: exercises if name == "exercises" and not has_own else MISSING
    )
    if not isinstance(exercise, Exercise):
        raise OptionError(
            f"{plan.exercise} is a {type(exercise).__name__}, not an exercise.",
            "Give one of the labs', such as exercises.saxpy, or a clexplore.labs.Exercise.",
        )
    graded = grade(exercise, plan, progress)
    if graded.ok:
        passes.record(exercise.name)
    report = graded.run if plan.quiet else graded
    return Outcome(graded.run, report, _kernels(configuration))


def _needs(configuration: Configuration) -> list[str]:
    """What keeps a cell without `--global` from launching."""
    signatures = configuration.build().signatures
    if not signatures:
        return ["a function that is declared __kernel void"]
    if configuration.plan.kernel is None and len(signatures) > 1:
        return [f"--kernel NAME, one of {wording.listing((s.name for s in signatures), 'or')}"]
    try:
        configuration.global_size()
    except NoGlobalSize as reason:
        plan, scope = configuration.plan, configuration.scope
        unbound = [
            parameter
            for parameter in configuration.signature().parameters
            if parameter.name not in (*plan.outs, *plan.args)
            and parameter.kind != "sampler"
            and configuration.value(parameter) is MISSING
        ]
        return [
            "--global SHAPE" + ("" if unbound else f": {reason.problem}"),
            *(
                f"a value for {p.name}.{wording.did_you_mean(p.name, scope.known_names())} "
                f"{how_to_give(p)}"
                for p in unbound
            ),
        ]
    return []


def _build_only(plan: Plan, configuration: Configuration, needs: list[str]) -> Outcome:
    build = configuration.build()
    signatures = (configuration.signature(),) if plan.kernel else build.signatures
    kernels = _kernels(configuration)
    chosen = [kernel for kernel in kernels if kernel.signature in signatures]
    if plan.keep_as and len(chosen) != 1:
        raise OptionError(
            f"--as keeps one kernel, and the source has {len(chosen)}.", "Choose with --kernel."
        )
    result = chosen[0] if len(chosen) == 1 else None
    return Outcome(result, Built(build, signatures, tuple(needs)), kernels)


def _kernels(configuration: Configuration) -> list[Kernel]:
    """Every kernel of the configuration's program, if that has been built."""
    with contextlib.suppress(Error):
        if build := programs.remembered(configuration.device, configuration.program()):
            defines = {name: configuration.scope.named(name) for name in configuration.plan.defines}
            options = configuration.build_options
            plan = replace(configuration.plan, defines=defines, build_options=options)
            return [Kernel.from_build(plan, build, signature) for signature in build.signatures]
    return []
