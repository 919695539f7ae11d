"""Carries a plan out. The Python API, the magics and the command line all come through here."""

from dataclasses import replace

from clexplore.analysis import faults, inspection
from clexplore.analysis.slicing import SlicedSession, watchdog_notes
from clexplore.analysis.watch import watch
from clexplore.measure.bench import Bench, unlaunched
from clexplore.measure.compare import check_comparable, compare
from clexplore.measure.sweep import Progress, Sweeper
from clexplore.model import wording
from clexplore.model.check import Check, Watch
from clexplore.model.errors import KernelFault, KernelTimeout, OptionError
from clexplore.model.run import Run
from clexplore.model.sweep import Sweep
from clexplore.planning.plan import Plan
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.scope import to_shape
from clexplore.planning.space import Space
from clexplore.views import check as check_view
from clexplore.views import watch as watch_view

# Wrong results are everyday events, and their report waits for the replay.
_WRONG_RESULT_S = 2.5
_NOT_LAUNCHED = "The kernel was not launched on the device, and no variable changed."


def run_one(configuration: Configuration, progress: Progress | None = None) -> Run:
    """Check, watch, launch, verify and time one configuration."""
    plan = configuration.plan
    baseline = _baseline(configuration)
    slice_ms = _slice_ms(configuration)
    watched = _watch(configuration)
    checked = None
    if plan.check:
        checked = faults.check(configuration.prepared.launch, _budget_s(configuration))
    if checked and checked.found_fault:
        run = unlaunched(configuration)
        run = replace(run, notes=(*run.notes, _NOT_LAUNCHED))
    else:
        try:
            run = _launch(configuration, slice_ms, progress)
        except (KernelFault, KernelTimeout) as error:
            if isinstance(error, KernelFault) and not checked:
                error.extend(*check_view.error_lines(_replay(configuration, None)))
            raise error.extend(*watch_view.last_lines(watched) if watched else ()) from None
        if not run.ok and not checked:
            checked = _replay(configuration, run)
    run = _with_findings(run, checked, watched)
    if plan.inspect and run.timing:
        run = inspection.inspect(run, plan.inspect)
    if baseline is not None and run.timing:
        run = replace(run, comparison=compare(baseline, run, labels=[_baseline_label(run)]))
    return run


def run_sweep(resolver: Resolver, space: Space, progress: Progress | None = None) -> Sweep:
    _refuse_single_launch_options(resolver.plan, space)
    baseline = _baseline(resolver.at(space.choices[0]))
    with Bench(resolver).exclusive() as bench:
        sweep = Sweeper(bench, space, progress).run()
    if baseline is not None and sweep.best:
        sweep = replace(sweep, comparison=compare(baseline, sweep, labels=[_baseline_label(sweep)]))
    return sweep


def _launch(configuration: Configuration, slice_ms: float | None, progress: Progress | None) -> Run:
    bench, sliced = Bench(configuration.resolver), None
    if slice_ms is not None:
        bench.session = sliced = SlicedSession(configuration.resolver.device, slice_ms, progress)
    with bench.exclusive():
        attempt = bench.attempt(configuration, type(bench.session).execute)
        run = bench.result(attempt, bench.time(attempt))
    return replace(run, notes=(*run.notes, *(sliced.notes() if sliced else watchdog_notes(run))))


def _budget_s(configuration: Configuration, usual_s: float = faults.DEFAULT_BUDGET_S) -> float:
    return configuration.scope.number(configuration.plan.budget, "--budget") or usual_s


def _slice_ms(configuration: Configuration) -> float | None:
    plan = configuration.plan
    if plan.slice_ms is not None and "timeline" in plan.inspect:
        raise OptionError(
            "--inspect timeline runs the launch in one piece, which --slice is there to avoid.",
            "Drop one of them, or inspect only traffic, roofline and code.",
        )
    return configuration.scope.number(plan.slice_ms, "--slice", least=0.001)


def _watch(configuration: Configuration) -> Watch | None:
    if configuration.plan.watch is None:
        return None
    work_item = to_shape(configuration.scope.evaluate(configuration.plan.watch), "--watch")
    return watch(configuration.prepared.launch, work_item, _budget_s(configuration))


def _replay(configuration: Configuration, wrong: Run | None) -> Check | None:
    """After a wrong result, or with None after a crash."""
    launch = configuration.prepared.launch
    if wrong is None:
        return faults.replay(launch, _budget_s(configuration), crashed=True)
    # Where an output has the launch's shape, a wrong element most likely names its work-item.
    suspects = [
        difference.index[::-1]
        for verification in wrong.verifications
        if verification.shape[::-1] == launch.ndrange.requested_size
        for difference in verification.differences[:1]
    ]
    return faults.replay(launch, _budget_s(configuration, _WRONG_RESULT_S), False, suspects)


def _with_findings(run: Run, checked: Check | None, watched: Watch | None) -> Run:
    findings = (*run.findings, *(checked.findings if checked else ()))
    return replace(run, findings=findings, check=checked, watch=watched)


def _refuse_single_launch_options(plan: Plan, space: Space) -> None:
    options = {
        "--check": plan.check,
        "--watch": plan.watch is not None,
        "--slice": plan.slice_ms is not None,
        "--inspect": plan.inspect,
    }
    if given := [option for option, is_given in options.items() if is_given]:
        names = wording.listing(given)
        raise OptionError(
            f"{names} {'is' if len(given) == 1 else 'are'} for one launch, and this is a sweep "
            f"of {wording.count(len(space.choices), 'configuration')}.",
            f"Give one value for {wording.listing(space.choices[0]) or 'each choice'}, "
            f"or sweep first without {names}.",
        )


def _baseline(configuration: Configuration) -> Run | Sweep | None:
    """Checked before any launch, so that a mistake in it costs no time."""
    given = configuration.plan.baseline
    if given is None:
        return None
    baseline: Run | Sweep = configuration.scope.evaluate(given)
    check_comparable(baseline, getattr(given, "text", "the baseline"))
    return baseline


def _baseline_label(result: Run | Sweep) -> str:
    return str(getattr(result.plan.baseline, "text", "baseline"))
