"""Carries a plan out. The Python API, the magics and the command line all come through here."""

from dataclasses import replace

from clexplore.analysis import inspection
from clexplore.measure.bench import Bench
from clexplore.measure.compare import check_comparable, compare
from clexplore.measure.sweep import Progress, Sweeper
from clexplore.model.run import Run
from clexplore.model.sweep import Sweep
from clexplore.planning.resolver import Configuration, Resolver
from clexplore.planning.space import Space


def run_one(configuration: Configuration, progress: Progress | None = None) -> Run:
    """Launch, verify and time one configuration."""
    baseline = _baseline(configuration)
    with Bench(configuration.resolver).session() as bench:
        attempt = bench.attempt(configuration)
        run = bench.result(attempt, bench.time(attempt))
    if configuration.plan.inspect and run.timing:
        run = inspection.inspect(run, configuration.plan.inspect)
    if baseline is not None and run.timing:
        run = replace(run, comparison=compare(baseline, run, labels=[_baseline_label(run)]))
    return run


def run_sweep(resolver: Resolver, space: Space, progress: Progress | None = None) -> Sweep:
    baseline = _baseline(resolver.at(space.choices[0]))
    with Bench(resolver).session() as bench:
        sweep = Sweeper(bench, space, progress).run()
    if baseline is not None and sweep.best:
        sweep = replace(sweep, comparison=compare(baseline, sweep, labels=[_baseline_label(sweep)]))
    return sweep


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
