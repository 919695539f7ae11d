"""The exercises of labs 1 to 5: kernels whose work-items are independent."""

import numpy as np

from clexplore.labs.access_log import AccessLog
from clexplore.labs.exercise import Exercise, Rule
from clexplore.labs.exercises.data import FEW, floats, integers, odd
from clexplore.labs.rules import at_most, shared
from clexplore.model.types import Array


def _newton(a: Array, steps: int) -> Array:
    x = a.astype(float)
    for _ in range(steps):
        x = (x + a / x) / 2
    return x


def _collatz(number: int) -> int:
    steps = 0
    while number != 1:
        number, steps = 3 * number + 1 if number % 2 else number // 2, steps + 1
    return steps


def _not_its_four(access_log: AccessLog, n: int, local_size: int) -> str | None:
    """Anyone may do the last few, which make no whole four."""
    rows = access_log.elements("write", "c")
    writer = rows.group * local_size + rows.item
    for place in np.flatnonzero((rows.offset // 4 != writer) & (rows.offset < n - n % 4))[:1]:
        return f"Work-item {writer[place]} writes c[{rows.offset[place]}]."
    return at_most(access_log, access_log.widest("any", "c"), 8, "A work-item does {} elements")


def _uneven(access_log: AccessLog, n: int) -> str | None:
    return at_most(access_log, access_log.most("read", "x"), n + 4, "One makes {} reads of x")


EXERCISES = [
    Exercise(
        "fahrenheit",
        "Set fahrenheit[i] to the temperature celsius[i], converted.",
        sizes={"n": [odd(200, 400), 1]},
        inputs=lambda rng, n: {"celsius": 40 * floats(rng, n) - 45},
        answer=lambda celsius: {"fahrenheit": celsius * 9 / 5 + 32},
        rules=[shared(celsius=FEW, fahrenheit=FEW)],
        hints=[
            "There is no loop. This work-item converts one temperature: the one at index i.",
            "Read celsius[i], and assign the result to fahrenheit[i].",
            "In C, 9 / 5 divides integers and gives 1. Write 9.0f / 5.0f, or 1.8f.",
        ],
    ),
    Exercise(
        "saxpy",
        "Replace each y[i] with alpha * x[i] + y[i].",
        sizes={"n": [odd(200, 400), 1]},
        inputs=lambda rng, n: {"x": floats(rng, n), "y": floats(rng, n), "alpha": 2 + rng.random()},
        answer=lambda alpha, x, y: {"y": alpha * x + y},
        rules=[shared(x=FEW, y=FEW)],
        hints=[
            "Start as every kernel so far did: ask get_global_id(0) which element is yours.",
            "alpha is one number, the same for every work-item, so it takes no index.",
            "y is both an input and an output: its old value is part of the sum.",
        ],
    ),
    Exercise(
        "reverse",
        "Write the n elements of x into y in reverse order.",
        sizes={"n": [odd(200, 400), 1, 64, 65]},
        inputs=lambda rng, n: {"x": floats(rng, n)},
        answer=lambda x: {"y": x[::-1]},
        local_size=64,
        rules=[shared(x=FEW, y=FEW)],
        hints=[
            "The range is padded to a multiple of 64, so some work-items must do nothing.",
            "Which element of x belongs in y[0]? Which in y[n - 1]?",
            "The last element of x is x[n - 1]. get_global_size(0) counts the padding; n does not.",
        ],
    ),
    Exercise(
        "outer",
        "Fill table, which has h rows and w columns, with table[y, x] = down[y] * across[x].",
        sizes={"w": [odd(34, 50), 3, 1], "h": [odd(10, 24), 37, 1]},
        inputs=lambda rng, w, h: {"across": floats(rng, w), "down": floats(rng, h)},
        answer=lambda across, down: {"table": np.outer(down, across)},
        own_range=True,
        rules=[shared(table=FEW * FEW)],
        hints=[
            "One work-item for each element: --global (w, h), a 2-D --local, and --pad.",
            "Padding is added in both dimensions, so the guard must test both x and y.",
            "Rows lie one after another, each w long: row y, column x is at y * w + x.",
        ],
    ),
    Exercise(
        "voxels",
        "Multiply each of the d slices of volume by its own gain[z], into scaled.",
        sizes={"w": [odd(9, 15), 1, 4], "h": [odd(5, 9), 9, 4], "d": [3, 5, 2]},
        inputs=lambda rng, w, h, d: {"volume": floats(rng, d, h, w), "gain": floats(rng, d)},
        answer=lambda volume, gain: {"scaled": volume * gain[:, None, None]},
        local_size=(4, 4, 2),
        rules=[shared(volume=FEW, scaled=FEW)],
        hints=[
            "x, y and z are the global ids in dimensions 0, 1 and 2. Guard all three.",
            "Before slice z come z whole slices of w * h elements each.",
            "The index is (z * h + y) * w + x.",
        ],
    ),
    Exercise(
        "fused",
        "In one kernel, set radius[i] to the square root of x[i]² + y[i]².",
        sizes={"n": [odd(200, 400), 1, 65]},
        inputs=lambda rng, n: {"x": floats(rng, n), "y": -floats(rng, n)},
        answer=lambda x, y: {"radius": np.hypot(x, y)},
        local_size=64,
        rules=[shared(x=FEW, y=FEW, radius=FEW)],
        hints=[
            "What the four kernels would keep in arrays, one kernel keeps in float variables.",
            "C has no power operator: ^ is exclusive or. Multiply a value by itself.",
            "OpenCL C has sqrt built in. Remember the guard.",
        ],
    ),
    Exercise(
        "newton",
        "Set root[i] to x after the given steps of x = (x + a[i] / x) / 2, from x = a[i].",
        sizes={"n": [odd(100, 200), 1, 65], "steps": [3, 0, 12]},
        inputs=lambda rng, n: {"a": 500 * floats(rng, n)},
        answer=lambda a, steps: {"root": _newton(a, steps)},
        local_size=64,
        rules=[shared(a=FEW, root=FEW)],
        hints=[
            "The loop that would have launched the kernel `steps` times moves inside it.",
            "Keep x in a float variable, and store it once, after the loop.",
            "With steps = 0 the loop must not run at all, and root[i] is a[i].",
        ],
    ),
    Exercise(
        "any_size",
        "Set y[i] = 2 * x[i] for all n elements, however few work-items there are.",
        sizes={"n": [odd(500, 700), 5, 129, 256], "items": [96, 32, 128, 32]},
        inputs=lambda rng, n: {"x": floats(rng, n)},
        answer=lambda x: {"y": 2 * x},
        global_size=lambda items: items,
        local_size=32,
        rules=[shared(x=16, y=16)],
        hints=[
            "Each work-item needs a loop, and get_global_size(0) says how many share the job.",
            "Start at your own global id, and step by the number of work-items.",
            "The loop's condition, i < n, is also the guard.",
        ],
    ),
    Exercise(
        "four_each",
        "Set c = a + b, where work-item i does the elements 4i to 4i + 3 that exist.",
        sizes={"n": [range(401, 800, 4), 3, 258, 256]},
        inputs=lambda rng, n: {"a": floats(rng, n), "b": floats(rng, n)},
        answer=lambda a, b: {"c": a + b},
        global_size=lambda n: -(-n // 4),
        local_size=32,
        rules=[Rule("give work-item i the elements 4i to 4i + 3", _not_its_four), shared(a=8, b=8)],
        hints=[
            "vload4(i, a) reads a[4i] to a[4i + 3] as a float4; vstore4(v, i, c) writes one.",
            "That is safe only if the last of the four, 4i + 3, is below n.",
            "Otherwise fall back on a plain loop from 4i up to n. For padding it runs no times.",
        ],
    ),
    Exercise(
        "collatz",
        "Count in steps[i] the moves from start[i] to 1: halve if even, else triple and add 1.",
        sizes={"n": [odd(70, 100), 1]},
        inputs=lambda rng, n: {"start": np.append(integers(rng, 2, 1000, n - 1), np.int32(1))},
        answer=lambda start: {"steps": np.array([*map(_collatz, start.tolist())])},
        local_size=32,
        timeout=3,
        rules=[shared(start=FEW, steps=FEW)],
        hints=[
            "Copy start[i] into a variable, and loop while that is not 1.",
            "v % 2 == 0 tests for an even number. Count one for each pass of the loop.",
            "A start of 1 takes no steps, so the count begins at 0.",
        ],
    ),
    Exercise(
        "balanced",
        "Set total[r] = x[0] + … + x[r] for each r, with half as many work-items as rows.",
        sizes={"n": [odd(70, 100), 1, 64]},
        inputs=lambda rng, n: {"x": integers(rng, 1, 100, n)},
        answer=lambda x: {"total": np.cumsum(x)},
        global_size=lambda n: (n + 1) // 2,
        local_size=32,
        rules=[shared(total=2), Rule("give every work-item about the same amount to do", _uneven)],
        hints=[
            "Row r costs r + 1 additions. Which two rows together always cost the same?",
            "Work-item i does row i and row n - 1 - i.",
            "For an odd n, the middle row is its own partner, and must still be done: "
            "the guard is i < (n + 1) / 2.",
        ],
    ),
]
