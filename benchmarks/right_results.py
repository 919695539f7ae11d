"""Verified runs of right kernels, for causes.py. It uses only what the first release had."""

import functools
import os
import sys
import time

import numpy as np

SUM = "float s = 0; for (int k = 0; k < n; k++) s += {}; y[i] = s;"
# For each: n, the length of the inputs and of the output, the kernel's body, and the right values.
CASES = {
    "sum of 1,024": (1, 2**10, 2**10, "y[i] = a[i] + b[i];", lambda a, b: a + b),
    "sum of 4 million": (1, 2**22, 2**22, "y[i] = a[i] + b[i];", lambda a, b: a + b),
    "multiply-add": (1, 2**20, 2**20, "y[i] = 2.5f * a[i] + b[i];", lambda a, b: 2.5 * a + b),
    "sine": (1, 2**20, 2**20, "y[i] = sin(a[i]);", lambda a, _: np.sin(a)),
    "matmul of 256": (
        256,
        2**16,
        2**16,
        SUM.format("a[i / n * n + k] * b[k * n + i % n]"),
        lambda a, b: (a.reshape(256, -1) @ b.reshape(256, -1)).ravel(),
    ),
    "row sum of 1,024 squares": (
        2**10,
        2**20,
        2**10,
        SUM.format("a[i * n + k] * a[i * n + k]"),
        lambda a, _: (a * a).reshape(2**10, -1).sum(axis=1),
    ),
}


@functools.cache
def prepared(title, device):
    import clexplore

    n, inputs, outputs, body, answer = CASES[title]
    parameters = "global const float *a, global const float *b, global float *y, int n"
    source = f"kernel void k({parameters}) {{ int i = get_global_id(0); {body} }}"
    a, b = np.random.default_rng(0).standard_normal((2, inputs), dtype=np.float32)
    options = {"out": "y", "expect": {"y": answer(a, b)}, "repeat": 10}
    kernel = clexplore.Kernel(source, device=device)
    return functools.partial(kernel.run, {"a": a, "b": b, "n": n}, outputs, 64, **options)


def main(package, device):
    sys.path.insert(0, package)
    os.environ["PYTHONPATH"] = package  # For its workers.
    for title in sys.stdin:
        run = prepared(title.strip(), device)
        started = time.perf_counter()
        result = run()
        assert result.ok, str(result)
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
