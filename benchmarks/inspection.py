"""What --inspect costs, what ceilings it measures, and whether its model ranks as real times do."""

import sys
from pathlib import Path

import numpy as np
from common import Bare, report, seconds, start

from clexplore.analysis.inspection import ceilings, inspect
from clexplore.model import wording

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.analysis.inspection.kernels import mandelbrot, matmul, transpose, vadd

COPY = """__kernel void copy(__global const float4 *x, __global float4 *y) {
    y[get_global_id(0)] = x[get_global_id(0)];
}"""
FMA = """__kernel void spin(__global float *out, float a) {
    float w = get_global_id(0), x = w + 1, y = w + 2, z = w + 3;
    #pragma unroll 64
    for (int k = 0; k < 8192; k++) {
        w = fma(w, a, a); x = fma(x, a, a); y = fma(y, a, a); z = fma(z, a, a);
    }
    out[get_global_id(0)] = w + x + y + z;
}"""


def timeline(device):
    is_gpu = device.kind == "gpu"
    n, items = (2048, 2**26) if is_gpu else (256, 2**22)
    launches = {
        **{f"matmul {n}, tile {t}": lambda t=t: matmul(device, n, t) for t in (8, 16, 32)},
        f"Mandelbrot {n}": lambda: mandelbrot(device, n),
        f"vector add of {items:,}, groups of 256": lambda: vadd(device, items, 256),
        f"vector add of {items:,}, groups of 64": lambda: vadd(device, items, 64),
    }
    for title, launch in launches.items():
        runs = [launch()]
        recording = seconds(lambda runs=runs: runs.append(inspect(runs[0], ["timeline"])))
        drawing, line = seconds(runs[1]._repr_html_), runs[1].timeline
        if line.unavailable:
            print(f"{title}: {line.unavailable}")
            continue
        measured = (
            f"{len(line.unit):,} groups on {line.units_used} units, {line.resident} resident, "
            f"overhead {line.overhead:+.2%}, outputs {line.outputs}; "
            f"recorded in {recording:.2f} s, drawn in {drawing:.2f} s"
        )
        is_met = line.units_used == device.compute_units and (line.overhead < 0.05 or not is_gpu)
        report(f"timeline of {title}", measured, "every unit; under 5% on a GPU", is_met)


def roofline(device):
    found = ceilings.measure(device)
    took = found.measuring_ns
    report("measuring the ceilings", wording.duration(took), "under 5 s", took < 5e9)
    print(f"      {found}")
    bare = Bare(device)
    size = 2**30 if device.kind == "gpu" else 2**27
    x, y = (bare.upload(np.ones(size, np.uint8)) for _ in range(2))
    copy_ns = bare.event_ns(bare.kernel(COPY), (size // 16,), (256,), [x, y], 20)
    items = device.compute_units * (8192 if device.kind == "gpu" else 256)
    spin_ns = bare.event_ns(bare.kernel(FMA), (items,), (256,), [y, np.float32(0.5)], 10)
    for title, ours, theirs, unit in (
        ("bandwidth", found.bandwidth, 2e9 * size / copy_ns, "B"),
        ("arithmetic", found.flops, 8e9 * 8192 * items / spin_ns, "FLOP"),
    ):
        measured = f"{wording.rate(ours, unit)}; a bare loop gives {wording.rate(theirs, unit)}"
        report(title, measured, "90% of the bare loop", ours >= 0.9 * theirs)


def transposes(device):
    styles, n = ("naive", "tiled", "padded"), 8192 if device.kind == "gpu" else 1024
    runs = [transpose(device, style, n, inspect="traffic") for style in styles]
    times = [run.timing.median_ns for run in runs]
    cycles = [run.traffic.model_cycles for run in runs]
    for style, time, cost in zip(styles, times, cycles, strict=True):
        model = f"{cost * 32 / n**2:.1f} cycles for 32 work-items" if cost else "needs Oclgrind"
        print(f"      {style} transpose of {n}: {wording.duration(time)}; model: {model}")
    if all(cycles) and device.kind == "gpu":
        ranks = [np.argsort(values).tolist() for values in (times, cycles)]
        report("the model's ranking", ranks[1], ranks[0], ranks[0] == ranks[1])


PARTS = {"timeline": timeline, "roofline": roofline, "transposes": transposes}

if __name__ == "__main__":
    chosen, parts = start(__doc__, PARTS)
    for part in parts:
        PARTS[part](chosen)
