"""Real pipelines, with what NumPy makes of the same data. One program holds all their kernels."""

from functools import cache
from types import SimpleNamespace

import numpy as np

import clexplore

SOURCE = """
kernel void heat(global const float *u, global float *next, int n) {
    int x = get_global_id(0), y = get_global_id(1), i = y * n + x;
    bool is_edge = x == 0 || y == 0 || x == n - 1 || y == n - 1;
    next[i] = is_edge ? u[i] : 0.25f * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n]);
}
kernel void add_up(global const float *x, global float *partial, int n) {
    local float sums[WG];
    int i = get_global_id(0), l = get_local_id(0);
    sums[l] = i < n ? x[i] : 0;
    for (int half_ = WG / 2; half_ > 0; half_ /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l < half_) sums[l] += sums[l + half_];
    }
    if (l == 0) partial[get_group_id(0)] = sums[0];
}
kernel void scan_chunks(global int *x, global int *sums, int n) {
    int i = get_global_id(0), sum = 0;
    for (int k = 16 * i; k < min(16 * i + 16, n); k++) x[k] = sum += x[k];
    sums[i] = sum;
}
kernel void add_before(global int *x, global const int *sums) {
    int i = get_global_id(0);
    if (i >= 16) x[i] += sums[i / 16 - 1];
}
kernel void exchange(global int *x, int size, int stride) {
    int i = get_global_id(0), j = i ^ stride;
    if (j > i) {
        int a = x[i], b = x[j];
        if ((a > b) == !(i & size)) { x[i] = b; x[j] = a; }
    }
}
kernel void apply(global const float *p, global float *q, int n) {
    int i = get_global_id(0);
    q[i] = 2.5f * p[i] - (i > 0 ? p[i - 1] : 0) - (i < n - 1 ? p[i + 1] : 0);
}
kernel void mix_in(global float *y, float b, float a, global const float *x) {
    int i = get_global_id(0);
    y[i] = b * y[i] + a * x[i];
}
kernel void dot_of(global const float *x, global const float *y, global float *sum, int n) {
    float s = 0;
    for (int i = 0; i < n; i++) s += x[i] * y[i];
    *sum = s;
}
kernel void grind(global const float *chunk, global float *out, int start, int turns) {
    float v = chunk[get_global_id(0)];
    for (int k = 0; k < turns; k++) v = 0.5f * v + 1;
    out[start + get_global_id(0)] = v + chunk[get_global_id(0)];
}
kernel void bump(global int *x, int by) { x[get_global_id(0)] += by; }
kernel void poke(volatile global int *x, long at) { while (at < 0 && x[0] >= 0) {} x[at] = 1; }
kernel void carry(global const int *x, global int *y) { y[get_global_id(0)] = x[get_global_id(0)]; }
"""


@cache
def kernels(device):
    names = [line.split("(")[0].split()[-1] for line in SOURCE.split("\nkernel ")[1:]]
    made = {name: clexplore.Kernel(SOURCE, name, {"WG": 16}, device) for name in names}
    return SimpleNamespace(**made)


def heated(u, steps):
    u = u.astype(np.float64)
    for _ in range(steps):
        u[1:-1, 1:-1] = (u[1:-1, :-2] + u[1:-1, 2:] + u[:-2, 1:-1] + u[2:, 1:-1]) / 4
    return u


@cache
def pipelines(device):
    k = kernels(device)

    @clexplore.pipeline
    def total(x, WG):
        while x.size > 1:
            groups = -(-x.size // WG)
            partial = clexplore.zeros(groups, np.float32)
            k.add_up[groups * WG, WG](x, partial, x.size)
            x = partial
        return x

    @clexplore.pipeline
    def scan(x):
        sums = clexplore.empty(-(-x.size // 16), np.int32)
        k.scan_chunks[sums.size, 1](x, sums, x.size)
        if sums.size > 1:
            scan(sums)
            k.add_before[x.size, 1](x, sums=sums)

    @clexplore.pipeline
    def sort(x):
        for size in 2 ** np.arange(1, x.size.bit_length()):
            for stride in size >> np.arange(1, int(size).bit_length()):
                k.exchange[x.size, 8](x, size, stride)
        return x

    @clexplore.pipeline
    def solve(b, tolerance=1e-5):
        n, x, r, p, q = b.size, clexplore.zeros_like(b), b.copy(), b.copy(), clexplore.empty(b.size)

        def dot(first, second):
            k.dot_of[1, 1](first, second, result := clexplore.empty(1), n)
            return result.get()[0]

        squared, turns = dot(r, r), 0
        while squared > tolerance**2:
            k.apply[n, 8](p, q, n)
            alpha = squared / dot(p, q)
            k.mix_in[n, 8](x, 1, alpha, p)
            k.mix_in[n, 8](r, 1, -alpha, q)
            before, squared, turns = squared, dot(r, r), turns + 1
            k.mix_in[n, 8](p, squared / before, 1, r)
        return {"x": x, "turns": turns}

    def chunked(host):
        @clexplore.pipeline
        def stream(queues, turns):
            out = clexplore.zeros(host.shape)
            for index, part in enumerate(host):
                with clexplore.queue(queues - 1):
                    chunk = clexplore.to_device(part)
                k.grind[chunk.size, 64](chunk, out, index * chunk.size, turns)
            return out

        return stream

    return SimpleNamespace(total=total, scan=scan, sort=sort, solve=solve, chunked=chunked)
