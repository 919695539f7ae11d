"""Loops and pipelines, against the same programs in bare pyopencl with their transfers."""

import threading

import numpy as np
import psutil
from common import Bare, in_turns, report, seconds, start

import clexplore
from clexplore.engine import runtimes

HEAT = """
__kernel void heat(__global const float *u, __global float *next, int n) {
    int x = get_global_id(0), y = get_global_id(1), i = y * n + x;
    bool is_edge = x == 0 || y == 0 || x == n - 1 || y == n - 1;
    next[i] = is_edge ? u[i] : 0.25f * (u[i - 1] + u[i + 1] + u[i - n] + u[i + n]);
}"""
ADD_UP = """
__kernel void add_up(__global const float *x, __global float *partial, int n) {
    __local float sums[256];
    int i = get_global_id(0), l = get_local_id(0);
    sums[l] = i < n ? x[i] : 0;
    for (int reach = 128; reach > 0; reach /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l < reach) sums[l] += sums[l + reach];
    }
    if (l == 0) partial[get_group_id(0)] = sums[0];
}"""
RNG = np.random.default_rng(0)


def compare(device, title, pipeline, args, plain):
    """`plain` gives its result and its launches' events."""
    on_gpu, spans = device.kind == "gpu", []

    def bare():
        result, events = plain()
        spans.append(events[-1].profile.end - events[0].profile.start)
        return result

    assert np.allclose(pipeline(**args), bare(), rtol=1e-5), "the two programs disagree"
    actions = [bare, lambda: pipeline(**args), lambda: pipeline.run(args, repeat=1)]
    bare_s, *own = in_turns([lambda f=f: seconds(f) for f in actions], 11)
    limits = (2, 5) if on_gpu else (1.3, 2.6)
    for what, own_s, limit in zip(("called", "run once"), own, limits, strict=True):
        measured = f"{own_s * 1e3:.1f} against {bare_s * 1e3:.1f} ms, {own_s / bare_s:.2f}×"
        report(f"{title}, {what}", measured, f"{limit}×", own_s <= limit * bare_s)
    ratios = []
    for _ in range(7):
        reported = pipeline.run(args).timing.median_ns
        for _ in range(5):
            bare()
        ratios.append(reported / np.median(spans[-5:]))
    error, limit = np.median(ratios) - 1, 0.05 if on_gpu else 0.1
    measured = f"{error:+.1%} of {np.median(spans) / 1e3:,.0f} µs"
    report(f"{title}, reported time", measured, f"within {limit:.0%}", abs(error) <= limit)


def stepping(device):
    heat = clexplore.Kernel(HEAT, device=device)

    @clexplore.pipeline
    def stencil(u, steps, is_fresh=False):
        other = clexplore.empty(u.shape)
        for _ in range(steps):
            other = clexplore.empty(u.shape) if is_fresh else other
            heat[u.shape, (16, 16)](u, other, len(u))
            u, other = other, u
        return u

    return stencil


def stencil(device):
    bare, u = Bare(device), RNG.random((1024, 1024), np.float32)
    kernel = bare.kernel(HEAT)

    def plain():
        first, second, events, n = bare.upload(u), bare.empty(u), [], np.int32(len(u))
        for _ in range(200):
            events.append(kernel(bare.queue, u.shape, (16, 16), first, second, n))
            first, second = second, first
        bare.cl.enqueue_copy(bare.queue, result := np.empty_like(u), first)
        return result, events

    compare(device, "200 stencil steps", stepping(device), {"u": u, "steps": 200}, plain)


def reduction(device):
    bare, x = Bare(device), RNG.random(2**24, np.float32)
    kernel, add_up = bare.kernel(ADD_UP), clexplore.Kernel(ADD_UP, device=device)

    @clexplore.pipeline
    def total(x):
        while x.size > 1:
            partial = clexplore.empty(-(-x.size // 256))
            add_up[partial.size * 256, 256](x, partial, x.size)
            x = partial
        return x

    def plain():
        held, n, events = [bare.upload(x)], x.size, []
        while n > 1:
            groups = -(-n // 256)
            held.append(bare.empty(x[:groups]))
            events.append(kernel(bare.queue, (groups * 256,), (256,), *held[-2:], np.int32(n)))
            n = groups
        bare.cl.enqueue_copy(bare.queue, result := np.empty(1, np.float32), held[-1])
        return result, events

    compare(device, "a sum of 2^24 floats", total, {"x": x}, plain)


def growth(device):
    """Each step makes an array and drops one. A CPU's device memory is the worker's own."""
    pipeline, u = stepping(device), RNG.random((256, 256), np.float32)
    pipeline(u, 10, True)
    worker = psutil.Process(runtimes.shared_worker(device.runtime).pid)

    def measure(steps):
        peak, done = [0], threading.Event()

        def watch():
            while not done.wait(0.02):
                peak.append(worker.memory_info().rss)

        threading.Thread(target=watch).start()
        took = seconds(lambda: pipeline(u, steps, True))
        done.set()
        return took, max(peak)

    (few_s, few_bytes), (many_s, many_bytes) = measure(10_000), measure(100_000)
    ratio = many_s / few_s
    report("ten times the steps", f"{ratio:.1f}× the time", "10×", ratio <= 10)
    measured = f"{many_bytes / 1e6:.0f} MB against {few_bytes / 1e6:.0f} MB"
    report("and the worker's memory", measured, "no growth", many_bytes <= 1.1 * few_bytes)
    run = pipeline.run({"u": u[:16, :16], "steps": 100_000}, repeat=1)
    page = []
    took = seconds(lambda: page.append(run._repr_html_()))
    measured = f"{len(page[0]) / 1e3:.0f} kB in {took:.2f} s"
    report("the report of 100,000 steps", measured, "200 kB", len(page[0]) < 200_000)


if __name__ == "__main__":
    parts = {"stencil": stencil, "reduction": reduction, "growth": growth}
    chosen_device, chosen = start(__doc__, parts)
    for part in chosen:
        parts[part](chosen_device)
