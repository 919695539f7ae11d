"""The exercises of labs 10 to 12: mending kernels, and making them fast."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from clexplore.labs.access_log import LOCAL, AccessLog
from clexplore.labs.exercise import Exercise, Rule
from clexplore.labs.exercises.data import FEW, by_group, floats, integers, odd
from clexplore.labs.rules import at_most, first_of, shared
from clexplore.model.types import Array


def _with_zeros(values: Array) -> Array:
    values[::7] = 0
    return values


def _blurred(image: Array) -> Array:
    windows = sliding_window_view(np.pad(image, 1, mode="edge"), (3, 3))
    return np.asarray((windows * np.outer([1, 2, 1], [1, 2, 1])).sum(axis=(2, 3)) / 16)


def _not_unrolled(access_log: AccessLog, w: int) -> str | None:
    sentence = f"For w = {w}, a loop makes {{}} passes"
    return at_most(access_log, access_log.longest_loop(), w // 4 + 1, sentence)


def _not_tiled(access_log: AccessLog, k: int) -> str | None:
    """One read for each tile, with room for clamped indices and for fetching ahead."""
    limits = {"A": 2 * -(-k // 8), "B": 2 * -(-k // 8), LOCAL: 8 * k}
    return first_of(
        at_most(
            access_log,
            access_log.most("read", name),
            limit,
            f"For k = {k}, a work-item makes {{}} reads of {'tiles' if name == LOCAL else name}",
        )
        for name, limit in limits.items()
    )


EXERCISES = [
    Exercise(
        "mend_smooth",
        "Set y[i] to the mean of x[i - 1], x[i] and x[i + 1]; past an end, use the end's value.",
        sizes={"n": [odd(70, 120), 1, 64]},
        inputs=lambda rng, n: {"x": floats(rng, n)},
        answer=lambda x: {"y": np.convolve(np.pad(x, 1, mode="edge"), np.ones(3) / 3, "valid")},
        local_size=64,
        rules=[shared(x=3 * FEW, y=FEW)],
        hints=[
            "What do the first and the last work-item read?",
            "max and min work on integers, and can keep an index inside the array.",
            "The last valid index is n - 1, not n.",
        ],
    ),
    Exercise(
        "mend_average",
        "Set mean[i] to total[i] / count[i] in integers, or to 0 where count[i] is 0.",
        sizes={"n": [odd(70, 120), 1]},
        inputs=lambda rng, n: {
            "total": integers(rng, 100, 1000, n),
            "count": _with_zeros(integers(rng, 1, 10, n)),
        },
        answer=lambda total, count: {"mean": np.where(count, total // np.maximum(count, 1), 0)},
        local_size=64,
        rules=[shared(total=FEW, mean=FEW)],
        hints=[
            "The kernel does test for zero. Does it do so before it divides, or after?",
            "In `condition ? a : b`, only one of a and b is evaluated.",
        ],
    ),
    Exercise(
        "mend_rotate",
        "Copy each group's part of x into y, one place to the left; its first element goes last.",
        sizes={"n": [odd(70, 120), 1, 64]},
        inputs=lambda rng, n: {"x": floats(rng, n)},
        answer=lambda x: {"y": np.concatenate([np.roll(part, -1) for part in by_group(x, 32)])},
        local_size=32,
        rules=[shared(x=FEW, y=FEW)],
        hints=[
            "A work-item reads what its neighbour wrote. What makes sure that it has been written?",
            "A barrier must be reached by every work-item of the group, padding included.",
            "Replace the early return with two guards: one before the barrier, and one after it.",
        ],
    ),
    Exercise(
        "unrolled_dot",
        "Set y[r] to the dot product of row r of m with v, four terms for each pass of the loop.",
        sizes={"w": [range(21, 38, 4), 3, 8, 6], "h": [odd(35, 60), 33, 1, 2]},
        inputs=lambda rng, w, h: {"m": floats(rng, h, w), "v": floats(rng, w)},
        answer=lambda m, v: {"y": m @ v},
        global_size=lambda h: h,
        local_size=32,
        rules=[shared(y=FEW), Rule("do four terms for each pass of the loop", _not_unrolled)],
        hints=[
            "With w = 6, which elements does the second pass of the loop read?",
            "That loop may go on only while k + 3 < w.",
            "Up to three terms are left. Declare k before the first loop, and finish in a second.",
        ],
    ),
    Exercise(
        "filter",
        "Set y[i] to the sum of taps[k] * x[i + k] over the 5 taps. x has n + 4 elements.",
        sizes={"n": [odd(70, 120), 1, 64]},
        inputs=lambda rng, n: {"x": floats(rng, n + 4), "taps": floats(rng, 5)},
        answer=lambda x, taps: {"y": np.correlate(x, taps)},
        global_size=lambda n: n,
        local_size=64,
        rules=[shared(x=5 * FEW, y=FEW)],
        hints=[
            "The number of taps is not a parameter. Give it to the compiler: -D TAPS=5.",
            "Loop k from 0 to TAPS, with #pragma unroll on the line before the loop.",
            "Add into a private float, and guard with i < n: x is longer than y on purpose.",
        ],
    ),
    Exercise(
        "tiled_matmul",
        "Set C = A B, where A has m rows and k columns, and B has k rows and n columns.",
        sizes={"m": [odd(11, 16), 1, 8], "n": [odd(19, 24), 3, 8], "k": [odd(27, 32), 1, 16]},
        inputs=lambda rng, m, n, k: {"A": floats(rng, m, k), "B": floats(rng, k, n)},
        answer=lambda A, B: {"C": A @ B},
        global_size=lambda m, n: (n, m),
        local_size=(8, 8),
        rules=[
            Rule("share the reads of A and B in each group, through tiles", _not_tiled),
            shared(C=FEW),
        ],
        hints=[
            "Start from the lab's tiled kernel. Rows of A are k long; those of B and C, n long.",
            "Where a tile hangs over the edge of its matrix, load 0: it adds nothing to the sum.",
            "A work-item outside C still loads tiles and reaches every barrier. "
            "Guard only its final store.",
        ],
    ),
    Exercise(
        "blur",
        "Blur image with the weights 1 2 1 / 2 4 2 / 1 2 1 over 16, repeating the edge pixels.",
        sizes={"w": [odd(19, 30), 1, 8], "h": [odd(9, 16), 5, 8]},
        inputs=lambda rng, w, h: {"image": floats(rng, h, w)},
        answer=lambda image: {"blurred": _blurred(image)},
        local_size=(8, 8),
        rules=[shared(image=9 * FEW, blurred=FEW)],
        hints=[
            "Loop dy and dx from -1 to 1, and clamp each coordinate on its own.",
            "clamp(x + dx, 0, w - 1) keeps a column inside the picture.",
            "The weight is (2 - |dx|) * (2 - |dy|), and the weights add up to 16.",
        ],
    ),
]
