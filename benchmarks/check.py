"""How soon --check finds a missing `i < n`, and what --slice costs."""

import numpy as np
from common import VADD, report, seconds, start

import clexplore

BUSY = """
__kernel void busy(__global float *x, int n) {
    float v = get_global_id(0);
    for (int j = 0; j < n; j++) v = v * 0.999f + 0.5f;
    x[get_global_id(0)] = v;
}
"""


def vectors(n):
    a, b = np.random.default_rng(0).random((2, n), dtype=np.float32)
    return {"a": a, "b": b, "n": n}


def missing_test():
    n = 10_000_001
    kernel, args, runs = clexplore.Kernel(VADD.replace("if (i < n) ", "")), vectors(n), []
    for state in ("first check", "second check"):
        taken = seconds(lambda: runs.append(kernel.check(args, n, 256, pad=True, out="c")))
        found = [(finding.kind, finding.line) for finding in runs[-1].findings]
        report(
            f"no i < n in {runs[-1].ndrange.work_items:,} work-items, {state}",
            f"{found} in {taken:.2f} s",
            "line 4 within 5 s",
            found == [("out-of-bounds", 4)] and taken <= 5,
        )


def slices(device):
    kernel, size = clexplore.Kernel(BUSY), 2**24 if device.kind == "gpu" else 2**16

    def launch(turns, slice_ms=None):
        return kernel.run({"n": turns}, size, 256, out="x", repeat=3, slice_ms=slice_ms)

    turns = int(2000 * 1e9 / launch(2000).timing.median_ns)
    whole = launch(turns).timing.median_ns
    for slice_ms in (50, 10):
        run = launch(turns, slice_ms)
        ratio = run.timing.median_ns / whole
        print(f"      --slice {slice_ms}: {ratio:.2f} times {whole / 1e9:.2f} s. {run.notes[0]}")


def main():
    device, parts = start(__doc__, ["missing", "slices"])
    actions = {"missing": missing_test, "slices": lambda: slices(device)}
    for part in parts:
        actions[part]()


if __name__ == "__main__":
    main()
