"""Kernels whose behaviour is known by construction."""

import numpy as np

import clexplore
from tests.support import VADD

UNEVEN = """
__kernel void uneven(__global float *x, int heavy, int turns) {
    int i = get_global_id(0) + get_global_size(0) * get_global_id(1);
    float v = x[i];
    int group = get_group_id(0) + get_num_groups(0) * get_group_id(1);
    for (int k = group == heavy ? 100 * turns : turns; k > 0; k--) v = v * 0.999f + 0.5f;
    x[i] = v;
}
"""

TRANSPOSES = """
__kernel void naive(__global const float *a, __global float *b, int n) {
    int x = get_global_id(0), y = get_global_id(1);
    b[x * n + y] = a[y * n + x];
}
__kernel void tiled(__global const float *a, __global float *b, int n) {
    __local float tile[32][32 + PAD];
    int x = get_local_id(0), y = get_local_id(1);
    int left = get_group_id(0) * 32, top = get_group_id(1) * 32;
    tile[y][x] = a[(top + y) * n + left + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    b[(left + y) * n + top + x] = tile[x][y];
}
"""

MATMUL = """
__kernel void matmul(__global const float *A, __global const float *B, __global float *C, int n) {
    __local float a[TS][TS], b[TS][TS];
    int x = get_local_id(0), y = get_local_id(1), col = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int t = 0; t < n; t += TS) {
        a[y][x] = A[row * n + t + x];
        b[y][x] = B[(t + y) * n + col];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TS; k++) sum += a[y][k] * b[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    C[row * n + col] = sum;
}
"""

MANDELBROT = """
__kernel void mandelbrot(__global int *steps, int most) {
    int col = get_global_id(0), row = get_global_id(1), n = get_global_size(0);
    float cx = 3.0f * col / n - 2.1f, cy = 2.4f * row / n - 1.2f, x = 0, y = 0;
    int step = 0;
    for (; step < most && x * x + y * y < 4; step++) {
        float next = x * x - y * y + cx;
        y = 2 * x * y + cy;
        x = next;
    }
    steps[row * n + col] = step;
}
"""


def mandelbrot(device, n, most=1000, local=(16, 16), **options):
    kernel = clexplore.Kernel(MANDELBROT, device=device)
    return kernel.run({"most": most}, (n, n), local, out="steps", **options)


def uneven(device, heavy, turns=2000, **options):
    """In 8 by 4 groups, of which the one numbered `heavy` has 100 times the work."""
    kernel = clexplore.Kernel(UNEVEN, device=device)
    arguments = {"heavy": heavy, "turns": turns}
    return kernel.run(arguments, (8 * 32, 4), (32, 1), out="x", repeat=1, **options)


def vadd(device, n, local=64, **options):
    a = np.arange(n, dtype=np.float32)
    kernel = clexplore.Kernel(VADD, device=device)
    options = {"repeat": 3, "pad": local is not None, **options}
    return kernel.run({"a": a, "b": a + 1, "n": n}, n, local, out="c", **options)


def transpose(device, style, n, **options):
    """`style` is naive, tiled or padded."""
    name = "naive" if style == "naive" else "tiled"
    kernel = clexplore.Kernel(TRANSPOSES, name, {"PAD": int(style == "padded")}, device)
    a = np.arange(n * n, dtype=np.float32).reshape(n, n)
    return kernel.run({"a": a, "n": n}, (n, n), (32, 32), out="b", expect={"b": a.T}, **options)


def matmul(device, n, tile, **options):
    a, b = np.random.default_rng(0).random((2, n, n), dtype=np.float32)
    kernel = clexplore.Kernel(MATMUL, defines={"TS": tile}, device=device)
    return kernel.run({"A": a, "B": b, "n": n}, (n, n), (tile, tile), out="C", **options)


def kinds(run):
    return [finding.kind for finding in run.findings]
