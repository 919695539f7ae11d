"""Kernels whose behaviour is known by construction."""

import numpy as np

import clexplore
from tests.support import VADD

UNEVEN = """
__kernel void uneven(__global float *x, int heavy, int turns) {
    float v = x[get_global_id(0)];
    int group = get_group_id(0) + get_num_groups(0) * get_group_id(1);
    for (int k = group == heavy ? 100 * turns : turns; k > 0; k--) v = v * 0.999f + 0.5f;
    if (get_global_id(1) == 0 || v < 0) x[get_global_id(0)] = v;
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
