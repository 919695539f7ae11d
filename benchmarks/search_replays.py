"""Searches with no device: on made-up spaces, and on spaces that record_spaces.py measured whole.

Needs Kernel Tuner (pip install kernel_tuner==1.5.0). The model was developed on the GEMM and the
convolution; the stencil was kept for judging it. `strategies` tries fourteen of Kernel Tuner's,
and takes some minutes, so it runs only when it is named. `tries` has the best on each space.
"""

import contextlib
import csv
import io
import json
import math
import pickle
import random
import statistics
import sys
import tempfile
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import kernel_tuner
import numpy as np
from common import in_turns, report, seconds, start
from kernel_tuner.searchspace import Searchspace
from tunable import FOLDER, GEMM, RECORDED

from clexplore.model.sweep import Row
from clexplore.model.timing import Timing
from clexplore.planning.resolver import Resolver
from clexplore.planning.space import explore_space
from clexplore.tuning.executors import ExecutorRunner, Pool
from clexplore.tuning.search import Allowance, Search
from clexplore.tuning.strategies import AtRandom

SEEDS, MOST_TRIES, NEAR = 30, 300, 1.05
THEIRS = [
    "random_sample", "genetic_algorithm", "diff_evo", "simulated_annealing", "dual_annealing",
    "greedy_mls", "ordered_greedy_mls", "greedy_ils", "mls", "pso", "firefly_algorithm",
    "hybrid_vndx", "adaptive_tabu_greywolf", "bayes_opt",
]  # fmt: skip
# What a build and a launch of the GEMM take on the host that recorded it.
TRIAL_S = 0.3


def resolver_of(tunable, device):
    options = tunable.options(({}, "C", np.zeros(1)))
    return Resolver(tunable.kernel(device, is_fresh=False).plan(**options))


def recording(name):
    """From each configuration's values to its time in nanoseconds, or None if it failed."""
    with (FOLDER / f"{name}.csv").open() as file:
        _, _, *rows = csv.reader(file)
    return {tuple(map(int, row[:-1])): int(row[-1]) if row[-1] else None for row in rows}


def counting(device):
    def ours(resolver):
        space = explore_space(resolver)
        assert len(space.points(AtRandom(space, 0).ask(1000))) == 1000
        return space.size

    def theirs():
        space = Searchspace(
            GEMM.choices, list(GEMM.conditions), 1024, block_size_names=["BX", "BY"]
        )
        assert len(space.get_random_sample(1000)) == 1000
        return space.size

    resolver = resolver_of(GEMM, device)
    size = ours(resolver)
    assert size == theirs()
    own_s, their_s = in_turns([lambda: seconds(lambda: ours(resolver)), lambda: seconds(theirs)], 3)
    what = f"counting the GEMM's {size:,} points and sampling 1,000"
    report(what, f"{own_s:.3f} against {their_s:.3f} s", "no slower", own_s <= their_s)

    wide = {name: list(range(16, 257, 16)) for name in ("BM", "BN")}
    wide |= {name: list(range(4, 65, 4)) for name in ("BK", "BX", "BY", "UNROLL")}
    resolver = resolver_of(GEMM.cut(**wide, PAD=list(range(9)), BAND=[1, 2, 4, 8]), device)
    taken = seconds(lambda: ours(resolver))
    tracemalloc.start()
    size, peak = ours(resolver), tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    is_met = size >= 1e8 and taken < 5 and peak < 500
    measured = f"{taken:.2f} s, {peak:.0f} MB"
    report(f"the same with more choices, {size:,} points", measured, "5 s, 500 MB", is_met)


def tries_until_near(times_in_order, best):
    near = (turn for turn, time in enumerate(times_in_order, 1) if time and time <= NEAR * best)
    return next(near, math.inf)


def our_tries(resolver, space, times, seed, batch=1):
    strategy = Allowance("model", seed).strategy(resolver, space)

    def in_order():
        for _ in range(MOST_TRIES // batch):
            numbers = strategy.ask(batch)
            for number, point in zip(numbers, space.points(numbers), strict=True):
                time = times[tuple(point.get(n, v[0]) for n, v in resolver.plan.defines.items())]
                strategy.tell(number, time)
                yield time

    return tries_until_near(in_order(), min(filter(None, times.values())))


class Arrived(Exception):
    pass


def their_tries(tunable, times, cache, strategy, seed):
    """Its own simulation mode. A configuration that it asks for twice counts once."""
    best, seen = min(filter(None, times.values())), set()

    def watch(result):
        seen.add(values := tuple(result[name] for name in tunable.choices))
        if times[values] <= NEAR * best:
            raise Arrived
        return 0

    random.seed(seed)
    np.random.seed(seed)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            kernel_tuner.tune_kernel(
                tunable.name, tunable.source, 1, [], tunable.choices, lang="OpenCL", quiet=True,
                restrictions=list(tunable.conditions), block_size_names=["BX", "BY"],
                strategy=strategy, strategy_options={"max_fevals": MOST_TRIES},
                metrics={"watch": watch}, cache=str(cache), simulation_mode=True,
            )  # fmt: skip
    except Arrived:
        return len(seen)
    return math.inf


def write_cache(path, tunable, times):
    unmeasured = dict.fromkeys(["compile_time", "verification_time", "benchmark_time"], 0)
    entries = {
        ",".join(map(str, values)): dict(zip(tunable.choices, values, strict=True))
        | {"time": time / 1e6, **unmeasured}
        for values, time in times.items()
    }
    header = {"device_name": "recorded", "kernel_name": tunable.name, "objective": "time"}
    header |= {"tune_params_keys": list(tunable.choices), "tune_params": tunable.choices}
    path.write_text(json.dumps(header | {"cache": entries}, indent=""))


def tries(device, strategies=("bayes_opt", "hybrid_vndx", "dual_annealing")):
    for name, tunable in RECORDED.items():
        times, resolver = recording(name), resolver_of(tunable, device)
        space = explore_space(resolver)
        assert space.size == len(times)
        own, in_batches = (
            statistics.median(our_tries(resolver, space, times, s, batch) for s in range(SEEDS))
            for batch in (1, 8)
        )
        with tempfile.TemporaryDirectory() as folder:
            write_cache(cache := Path(folder, "cache.json"), tunable, times)
            medians = {
                strategy: statistics.median(
                    their_tries(tunable, times, cache, strategy, seed) for seed in range(SEEDS)
                )
                for strategy in strategies
            }
        rival = min(medians, key=medians.get)
        measured = f"{own:g} ({in_batches:g} in batches of 8) against {medians[rival]:g} ({rival})"
        what = f"tries to within 5% of the best of the {name}'s {len(times):,}"
        report(what, measured, "fewer", own < medians[rival])
        print(f"      Kernel Tuner: {medians}", flush=True)


class Replaying(ThreadPoolExecutor):
    """Each worker sleeps for as long as a trial took, and gives the recorded time."""

    def __init__(self, workers, tunable, times):
        super().__init__(workers)
        self._tunable, self._times = tunable, times

    def submit(self, _function, _name, order, _brief):
        return super().submit(self._replay, pickle.loads(order).point)

    def _replay(self, point):
        values = tuple(point.get(name, v[0]) for name, v in self._tunable.choices.items())
        time.sleep(TRIAL_S * random.Random(str(values)).uniform(0.5, 1.5))
        ns = self._times[values]
        return Row({}, "ok", Timing(ns, (ns, ns), (ns,), 1, "budget"))


def scheduling(device):
    """The real search and runner, with 20 trials for each worker and the model choosing them."""
    tunable, times = RECORDED["gemm"], recording("gemm")
    resolver = resolver_of(replace(tunable, n=256), device)
    space = explore_space(resolver)

    def rate(workers, search):
        rows, count = {}, 20 * workers
        strategy = Allowance(search).strategy(resolver, space)

        def record(point, row, _):
            rows[point] = row

        searching = Search(resolver, space, strategy, rows, record, lambda: iter(()))
        with Replaying(workers, tunable, times) as executor:
            first = resolver.at(space.first)
            runner = ExecutorRunner(Pool(executor), first, None, search != "model", {})
            taken = seconds(lambda: searching.run(runner, count, math.inf, lambda _: None))
        assert len(rows) == count
        return count / taken

    for search in ("random", "model"):
        shares = {n: rate(n, search) * TRIAL_S / n for n in (1, 4, 16, 64)}
        measured = ", ".join(f"{share:.0%} with {n}" for n, share in shares.items())
        is_met = min(shares.values()) >= 0.8
        report(f"{search} search, against workers that never wait", measured, "80%", is_met)


if __name__ == "__main__":
    parts = {"counting": counting, "tries": tries, "scheduling": scheduling}
    parts["strategies"] = lambda device: tries(device, THEIRS)
    chosen_device, chosen = start(__doc__, parts)
    for part in chosen:
        if part != "strategies" or part in sys.argv:
            parts[part](chosen_device)
