"""Sweeps beside Kernel Tuner (pip install kernel_tuner==1.5.0): their speed, and their verdicts.

Both tools get source that no cache has seen, verify every configuration, and time 7 launches of
each. The vector add warms both up; run alone, the first matmul also pays for their first use.
"""

import contextlib
import io
import statistics
import time

import kernel_tuner
import numpy as np
from common import MATMUL, VADD, in_turns, never_seen, report, seconds, start

import clexplore
from clexplore.tuning.precompile import spare_compilers

LOCAL_SIZES = [8, 16, 32, 64, 128, 256, 512, 1024]
TILES = {"BX": [16, 32], "BY": [4, 8, 16], "WX": [1, 2, 4], "WY": [2, 4], "TK": [16, 32]}
REPEATS = 20

CHAIN = """
__kernel void chain(__global float *x) {
    float v = get_global_id(0);
    for (int k = 0; k < STEPS; k++) v = v * 0.999f + 1.0f;
    x[get_global_id(0)] = v;
}
"""


def tune(device, name, source, size, arguments, parameters, **options):
    with contextlib.redirect_stdout(io.StringIO()):
        results, _ = kernel_tuner.tune_kernel(
            name,
            source,
            size,
            arguments,
            parameters,
            lang="OpenCL",
            iterations=7,
            quiet=True,
            platform=device.position[0],
            device=device.position[1],
            **options,
        )
    assert all(isinstance(result["time"], float) for result in results)
    return results


def race(title, ours, theirs, factor, rounds):
    own_s, their_s = in_turns([lambda: seconds(ours), lambda: seconds(theirs)], rounds)
    measured = f"{own_s:.2f} against {their_s:.2f} s, {their_s / own_s:.1f}× faster"
    report(title, measured, f"{factor}×", their_s / own_s >= factor)


def vector_add(device):
    n = 2**22
    a, b = np.random.default_rng(0).random((2, n), dtype=np.float32)
    right = a + b

    def ours():
        kernel = clexplore.Kernel(never_seen(VADD, "vadd")[0])
        sweep = kernel.sweep(
            {"a": a, "b": b, "n": n}, n, LOCAL_SIZES, out="c", expect={"c": right}, repeat=7
        )
        assert [row.status for row in sweep.rows] == ["ok"] * len(LOCAL_SIZES)

    def theirs():
        source, name = never_seen(VADD, "vadd")
        arguments = [a, b, np.zeros_like(a), np.int32(n)]
        tune(
            device,
            name,
            source,
            n,
            arguments,
            {"block_size_x": LOCAL_SIZES},
            answer=[None, None, right, None],
        )

    ours(), theirs()
    race(
        "vector add, 2^22 floats, 8 local sizes",
        ours,
        theirs,
        3 if device.kind == "gpu" else 1.5,
        5,
    )


def matmul(device):
    n = 1024 if device.kind == "gpu" else 256
    A, B = np.random.default_rng(0).random((2, n, n), dtype=np.float32)
    right = A @ B
    count = int(np.prod([len(values) for values in TILES.values()]))

    def ours():
        sweep = clexplore.Kernel(never_seen(MATMUL, "matmul")[0], defines=TILES).sweep(
            {"A": A, "B": B, "n": n},
            lambda WX, WY: (n // WX, n // WY),
            lambda BX, BY: (BX, BY),
            out={"C": (n, n)},
            expect={"C": right},
            rtol=1e-4,
            repeat=7,
        )
        assert [row.status for row in sweep.rows] == ["ok"] * count

    def theirs():
        source, name = never_seen(MATMUL, "matmul")
        tune(
            device,
            name,
            source,
            (n, n),
            [A, B, np.zeros_like(A), np.int32(n)],
            TILES,
            block_size_names=["BX", "BY"],
            grid_div_x=["BX", "WX"],
            grid_div_y=["BY", "WY"],
            answer=[None, None, right, None],
            atol=1e-4 * n / 4,
        )

    factor = 5 if device.kind == "gpu" else 1
    title = f"tiled matmul, {n} square, {count} configurations"

    def cold():
        time.sleep(0.3)  # For the last sweep's helpers to become spares.
        spare_compilers.clear()
        return seconds(ours)

    their_s, rounds = seconds(theirs), range(3 if device.kind == "gpu" else 1)
    for state, own in (
        ("compile workers not yet started", [cold() for _ in rounds]),
        ("within a minute of another sweep", [seconds(ours) for _ in rounds]),
    ):
        ratio, times = their_s / statistics.median(own), ", ".join(f"{each:.2f}" for each in own)
        measured = f"{times} against {their_s:.2f} s, {ratio:.1f}× faster"
        report(f"{title}, {state}", measured, f"{factor}×", ratio >= factor)


def verdicts(device):
    """A chain of dependent multiply-adds, whose time is in proportion to its length."""
    is_gpu = device.kind == "gpu"
    n, steps, slower = (2**20, 4000, 0.05) if is_gpu else (2**12, 500, 0.20)
    kernel = clexplore.Kernel(CHAIN, defines={"STEPS": steps})
    twins = {"TWIN": list(range(4))}
    tied = sum(
        len(kernel.sweep({}, n, 256, out="x", defines=twins).tied) == 4 for _ in range(REPEATS)
    )
    report("4 identical configurations all tie", f"{tied} of {REPEATS}", "18", tied >= 18)

    pair = {"STEPS": [round(steps * (1 + slower)), steps]}
    sweeps = [kernel.sweep({}, n, 256, out="x", defines=pair) for _ in range(REPEATS)]
    apart = sum([row.params["STEPS"] for row in sweep.tied] == [steps] for sweep in sweeps)
    gap = np.median([sweep.rows[0].median_ns / sweep.rows[1].median_ns - 1 for sweep in sweeps])
    measured = f"{apart} of {REPEATS}, at a measured gap of {gap:.1%}"
    report(f"{slower:.0%} more work is told apart", measured, "18", apart >= 18)

    parameters = {"block_size_x": [256], "STEPS": [steps], **twins}
    runs = [
        tune(device, "chain", CHAIN, n, [np.zeros(n, np.float32)], parameters)
        for _ in range(REPEATS)
    ]
    winners = {min(results, key=lambda result: result["time"])["TWIN"] for results in runs}
    print(f"      Kernel Tuner named {len(winners)} different winners among the 4 identical ones")


if __name__ == "__main__":
    parts = {"vector-add": vector_add, "matmul": matmul, "verdicts": verdicts}
    chosen_device, chosen = start(__doc__, parts)
    for part in chosen:
        parts[part](chosen_device)
