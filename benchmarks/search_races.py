"""Races Kernel Tuner (pip install kernel_tuner==1.5.0) through the GEMM's 260,880 configurations.

Each run is a new process with source that no cache has seen, and its clock starts before it opens
the device. Both tools verify every configuration. Afterwards all the leaders are timed again
together, and the quickest of them is the best known. Meant for a GPU.
"""

import argparse
import contextlib
import json
import math
import os
import random
import statistics
import subprocess
import sys
import time
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from common import report
from tunable import GEMM

from clexplore.engine import discovery

NEAR = 1.02
OURS = "clexplore"


class TimeIsUp(Exception):
    pass


def ours(gemm, data, options):
    """Each trial as (when it ended, its values, its nanoseconds)."""
    ends = {}
    started = time.perf_counter()

    def progress(done, *_):
        ends.setdefault(done, time.perf_counter() - started)

    kernel = gemm.kernel(options.device)
    budget = max(options.seconds - (time.perf_counter() - started), 0.1)
    given = {"budget": budget, "seed": options.seed, "progress": progress}
    rows = kernel.sweep(**gemm.options(data) | given).assert_ok().rows
    return sorted((ends[row.turn + 1], [*row.defines.values()], row.median_ns) for row in rows)


def theirs(gemm, data, options):
    import kernel_tuner  # noqa: F401 (before the clock starts)

    trials = {}
    random.seed(options.seed)
    np.random.seed(options.seed)
    started = time.perf_counter()

    def watch(result):
        if (now := time.perf_counter() - started) > options.seconds:
            raise TimeIsUp
        values = tuple(int(result[name]) for name in gemm.choices)
        trials.setdefault(values, (now, values, float(result["time"]) * 1e6))
        return 0

    with contextlib.suppress(TimeIsUp):
        gemm.tune(
            types.SimpleNamespace(position=options.position),
            data,
            strategy=options.child,
            strategy_options={"max_fevals": 10_000, "time_limit": options.seconds},
            metrics={"watch": watch},
        )
    return list(trials.values())


def contest(tool, seed, seconds, options, device, is_crowded=False):
    words = [sys.executable, __file__, "--child", tool, "--seed", seed, "--seconds", seconds]
    words += ["--size", options.size, "--device", device.label, "--position", *device.position]
    environment = os.environ | ({"OPENBLAS_NUM_THREADS": "2"} if is_crowded else {})
    done = subprocess.run(
        map(str, words), stdout=subprocess.PIPE, text=True, check=True, env=environment
    )
    trials = json.loads(done.stdout.splitlines()[-1])
    best = min((ns for *_, ns in trials), default=math.inf)
    print(f"      {tool}, seed {seed}: {len(trials)} in {seconds:g} s, {best / 1e3:.0f} µs")
    return trials


def leaders(trials):
    """Each trial that beat all before it."""
    best = math.inf
    for when, values, ns in trials:
        if ns < best:
            best = ns
            yield when, tuple(values), ns


def timed_together(gemm, device, runs):
    """The leaders that came within a tenth of the quickest, each with its time."""
    claims = {values: ns for trials in runs for _, values, ns in leaders(trials)}
    near = [values for values, ns in claims.items() if ns < 1.1 * min(claims.values())]
    defines = {name: lambda pick, i=i: near[pick][i] for i, name in enumerate(gemm.choices)}
    given = {"defines": defines, "let": {"pick": range(len(near))}, "repeat": 15}
    rows = gemm.sweep(device, gemm.data(gemm.n), **given).rows
    return {near[row.params["pick"]]: row.median_ns for row in rows}


def race(gemm, device, options):
    seeds, seconds = range(options.seeds), options.seconds
    # Only the first of ours need run to the end, to be counted.
    own = [contest(OURS, s, seconds / (3 if s else 1), options, device) for s in seeds]
    entries = [(name, seed, seconds) for name in options.strategies for seed in seeds]
    with ThreadPoolExecutor(len(entries) if options.together else 1) as pool:
        runs = list(
            pool.map(lambda entry: contest(*entry, options, device, options.together), entries)
        )
    if (
        options.together
    ):  # The strategy that found the best times is counted with the host to itself.
        ends = (min((ns for *_, ns in trials), default=math.inf) for trials in runs)
        finals = dict(zip(entries, ends, strict=True))
        chosen = min(
            options.strategies,
            key=lambda name: statistics.median(finals[name, seed, seconds] for seed in seeds),
        )
        alone = [contest(chosen, 0, seconds, options, device)]
    else:
        alone = runs
    times = timed_together(gemm, device, [*own, *runs, *alone])
    best = min(times.values())
    print(f"      best known: {best / 1e3:.1f} µs, {2 * gemm.n**3 / best / 1e3:.1f} TFLOP/s")

    def arrivals(name, several):
        def arrival(trials):
            near = (t for t, v, _ in leaders(trials) if times.get(v, math.inf) <= NEAR * best)
            return next(near, math.inf)

        found = [*map(arrival, several)]
        print(f"      {name} came within 2% after {[round(each, 1) for each in found]} s")
        return statistics.median(found)

    own_s = arrivals(OURS, own)
    by_name = {
        name: [trials for entry, trials in zip(entries, runs, strict=True) if entry[0] == name]
        for name in options.strategies
    }
    their_s = min(arrivals(name, several) for name, several in by_name.items())
    if options.together:
        arrivals(f"{chosen}, alone,", alone)
    tried = statistics.median(map(len, alone))
    count = sum(when <= seconds for when, *_ in own[0])
    measured = f"{count} against {tried:g}, {count / max(tried, 1):.1f}×"
    report(f"configurations tried in {seconds:g} s", measured, "8×", count >= 8 * tried > 0)
    over, their_s = "over " if math.isinf(their_s) else "", min(their_s, seconds)
    measured = f"{own_s:.1f} against {over}{their_s:.1f} s, {over}{their_s / own_s:.1f}× shorter"
    report("time to come within 2% of the best known", measured, "4×", their_s >= 4 * own_s)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("strategies", nargs="*", default=["bayes_opt"])
    parser.add_argument("--device", help="as for %%%%clkernel; the default device if left out")
    parser.add_argument("--seconds", type=float, default=30, help="for each run")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--size", type=int, default=GEMM.n, help="a multiple of 256")
    parser.add_argument(
        "--together",
        action="store_true",
        help="run Kernel Tuner's side by side, which slows them a little, and the best again alone",
    )
    parser.add_argument("--child", help=argparse.SUPPRESS)
    parser.add_argument("--seed", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--position", type=int, nargs=2, help=argparse.SUPPRESS)
    asked = parser.parse_args()
    warnings.simplefilter("ignore")
    sized = replace(GEMM, n=asked.size)
    if asked.child:
        run = ours if asked.child == OURS else theirs
        print(json.dumps(run(sized, sized.data(sized.n), asked)))
    else:
        chosen = discovery.select(asked.device)
        print(f"{chosen.label}, {chosen.compute_units} units")
        race(sized, chosen, asked)
