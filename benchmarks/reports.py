"""How long large results take to show, and a kernel of many parameters to launch."""

import dataclasses
import itertools

import numpy as np
from common import VADD, in_turns, never_seen, report, seconds, start

import clexplore


def rows(device):
    x = np.ones(64, np.float32)
    sweep = clexplore.Kernel(VADD).sweep({"a": x, "b": x, "n": 64}, 64, [8, 16], out="c", repeat=7)
    for axes, widths in ((("A",), (10_000,)), (("A", "B"), (100, 100)), (tuple("ABCD"), (10,) * 4)):
        made = [
            dataclasses.replace(
                sweep.rows[0], params=dict(zip(axes, values, strict=True)), tied=True
            )
            for values in itertools.product(*map(range, widths))
        ]
        long = dataclasses.replace(sweep, rows=made, axes=axes)
        taken = seconds(lambda long=long: (long._repr_html_(), long._repr_mimebundle_()))
        report(f"showing 10,000 rows on {len(axes)} axes", f"{taken:.2f} s", "2 s", taken < 2)


def parameters(device):
    def launch(count):
        names = [f"p{index}" for index in range(count)]
        head = ", ".join(f"__global float *{name}" for name in names)
        body = " ".join(f"{name}[get_global_id(0)] = 1;" for name in names)
        source = never_seen(f"__kernel void k({head}) {{ {body} }}", "k")[0]
        args = {name: np.zeros(8, np.float32) for name in names}
        return seconds(lambda: clexplore.Kernel(source).run(args, 8, 8, repeat=1)._repr_html_())

    few, many = in_turns([lambda: launch(20), lambda: launch(200)], 3)
    measured = f"{many:.2f} against {few:.2f} s, {many / few:.1f}×"
    report("a kernel of 200 arrays against one of 20", measured, "10×", many / few <= 10)


if __name__ == "__main__":
    parts = {"rows": rows, "parameters": parameters}
    chosen_device, chosen = start(__doc__, parts)
    for part in chosen:
        parts[part](chosen_device)
