"""How long a wrong result waits for its cause, and that a right one waits for nothing."""

from functools import partial

import numpy as np
from common import MATMUL, VADD, in_turns, never_seen, report, seconds, start

import clexplore
from clexplore.analysis.causes import hazards
from clexplore.evaluation import explaining
from clexplore.evaluation.evaluator import Evaluator
from clexplore.source.outline import outline

RAMP = "kernel void ramp(global float *y, int n) { int i = get_global_id(0); y[i] = i / n; }"
TILES = {"BX": 16, "BY": 16, "WX": 1, "WY": 1, "TK": 16}


def searched(action):
    """The run, the seconds of its search for a cause, and those that went on builds."""
    explain, attempt = Evaluator.explain, explaining._Search._attempt
    spent, builds, found = [], [], []

    def timed_explain(self, trial):
        spent.append(seconds(lambda: found.append(explain(self, trial))))
        return found.pop()

    def timed_attempt(self, *arguments):
        outcome = attempt(self, *arguments)
        builds.append(outcome.building_s)
        return outcome

    Evaluator.explain, explaining._Search._attempt = timed_explain, timed_attempt
    try:
        return action(), sum(spent), sum(builds)
    finally:
        Evaluator.explain, explaining._Search._attempt = explain, attempt


def cases():
    for n in (1024, 2**22):
        a = np.ones(n, np.float32)
        yield f"integer division, {n:,}", RAMP, "ramp", {"n": n}, n, 64, {"y": np.arange(n) / n}
        yield f"no cause, {n:,}", VADD, "vadd", {"a": a, "b": a, "n": n}, n, 64, {"c": 3}
    a = np.ones((512, 512), np.float32)
    args = {"A": a, "B": a, "n": 512}
    yield "no cause, a matmul of 512", MATMUL, "matmul", args, a.shape, (16, 16), {"C": 1}


def wrong():
    for title, source, name, args, size, local, expect in cases():
        kernel = clexplore.Kernel(never_seen(source, name)[0], defines=TILES)
        options = {"out": list(expect), "expect": expect, "repeat": 1}
        run, spent, building = searched(partial(kernel.run, args, size, local, **options))
        measured = f"{[f.kind for f in run.findings[1:]]} in {spent - building:.2f} s"
        measured += f", beyond {building:.2f} s of builds"
        report(title, measured, "3 s beyond its builds", spent - building <= 3)


def right():
    a = np.ones((64, 64), np.float32)
    kernel = clexplore.Kernel(MATMUL, defines=TILES)
    cell = partial(kernel.run, {"A": a, "B": a, "n": 64}, a.shape, (16, 16), out="C")
    cell = partial(cell, expect={"C": 64})
    schedule = cell().schedule

    def added():
        outline.cache_clear()  # As for a source that is new.
        hazards.recursion(schedule)
        list(hazards.samplers(schedule))

    extra, whole = in_turns([lambda: seconds(added), lambda: seconds(cell)], 9)
    measured = f"{extra * 1e3:.1f} ms, {extra / whole:.1%} of a run with no build"
    report("reading a right kernel's source, once", measured, "under 5%", extra < 0.05 * whole)


def main():
    _, parts = start(__doc__, ["wrong", "right"])
    for part in parts:
        {"wrong": wrong, "right": right}[part]()


if __name__ == "__main__":
    main()
