"""What the instrumented copies cost, and how soon and in how much memory a whole check ends."""

import math
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from common import VADD, in_turns, report, seconds, start

import clexplore
from clexplore.analysis import faults, instrumented, simulator
from clexplore.analysis.faults.on_device import Records, shadowed_copy
from clexplore.analysis.faults.passes import Shadows
from clexplore.analysis.inspection import counts
from clexplore.engine.session import DeviceSession
from clexplore.planning.resolver import Resolver
from clexplore.source.instrumenting.counting import Counting
from clexplore.source.instrumenting.guards import Guarded

MATMUL = """
__kernel void matmul(__global const float *A, __global const float *B, __global float *C, int n) {
    __local float a[16][16], b[16][16];
    int x = get_local_id(0), y = get_local_id(1), col = get_global_id(0), row = get_global_id(1);
    float sum = 0;
    for (int t = 0; t < n; t += 16) {
        a[y][x] = A[row * n + t + x];
        b[y][x] = B[(t + y) * n + col];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < 16; k++) sum += a[y][k] * b[k][x];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    C[row * n + col] = sum;
}
"""
STENCIL = """
__kernel void stencil(__global const float *u, __global float *next, int n) {
    int x = get_global_id(0), y = get_global_id(1), i = y * n + x;
    if (x > 0 && y > 0 && x < n - 1 && y < n - 1)
        next[i] = 0.2f * (u[i] + u[i - 1] + u[i + 1] + u[i - n] + u[i + n]);
}
"""
HISTOGRAM = """
__kernel void histogram(__global const uchar *data, __global int *bins, int n) {
    __local int own[256];
    int l = get_local_id(0);
    own[l] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) atomic_inc(&own[data[i]]);
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_add(&bins[l], own[l]);
}
"""
CUDA_TWIN = r"""
#include <cstdio>
#define get_local_id(d) (d ? threadIdx.y : threadIdx.x)
#define get_global_id(d) (16 * (d ? blockIdx.y : blockIdx.x) + get_local_id(d))
#define barrier(flags) __syncthreads()
KERNEL
int main() {
    float *data, ms;
    cudaEvent_t start, end;
    cudaMalloc(&data, 12 * N * N), cudaMemset(data, 0, 12 * N * N);
    cudaEventCreate(&start), cudaEventCreate(&end);
    matmul<<<1, dim3(16, 16)>>>(data, data + N * N, data + 2 * N * N, 16);
    cudaEventRecord(start);
    matmul<<<dim3(N / 16, N / 16), dim3(16, 16)>>>(data, data + N * N, data + 2 * N * N, N);
    cudaEventRecord(end), cudaEventSynchronize(end), cudaEventElapsedTime(&ms, start, end);
    printf("took %f\n", ms);
}
"""
TARGETS = {"bounds": (4, 3), "all faults": (20, 20), "line counters": (2, 1.5)}
"""On a CPU, and on a GPU."""

rng = np.random.default_rng(0)


def launch_of(source, args, global_size, local_size, out):
    plan = clexplore.Kernel(source).plan(args, global_size, local_size, out=out, timeout=60)
    return Resolver(plan).at({}).prepare().launch


def matmul(n):
    A, B = rng.random((2, n, n), dtype=np.float32)
    return launch_of(MATMUL, {"A": A, "B": B, "n": n}, (n, n), (16, 16), "C")


def subjects(side):
    """A matmul of this side, and the others on 16 times as many elements."""
    n = 4 * side
    a, b = rng.random((2, n * n), dtype=np.float32)
    data = {"data": rng.integers(0, 256, 4 * n * n, np.uint8), "n": 4 * n * n}
    return {
        "tiled matmul": matmul(side),
        "vector add": launch_of(VADD, {"a": a, "b": b, "n": n * n}, n * n, 256, "c"),
        "stencil": launch_of(STENCIL, {"u": a, "n": n}, (n, n), (16, 16), "next"),
        "histogram": launch_of(HISTOGRAM, data, n * n // 16, 256, {"bins": 256}),
    }


def copies(launch, session):
    """Each instrumented launch, whole."""
    groups = math.prod(launch.ndrange.num_groups)
    guarded = instrumented.Copy(launch, Guarded(*instrumented.analysed(launch), launch.ndrange))
    shadowed, limit = shadowed_copy(launch)
    shadows = Shadows(launch, shadowed.rewriter, None, limit)
    given = Records.of(shadowed.rewriter, groups).arguments | shadows.next_pass().arguments
    counting = counts.copy_of(launch, Counting)
    tally = counts.Tally(counting, counting.rewriter.counters, 1, session)
    warps = range(groups * counts.warps_in_group(launch))
    return {
        "bounds": guarded.launch(Records.of(guarded.rewriter, groups).arguments, 60),
        "all faults": shadowed.launch(given, 60),
        "line counters": counting.launch(tally.arguments(warps, tally.expected()), 60),
    }


def ratios(device):
    for name, launch in subjects(1024 if device.kind == "gpu" else 512).items():
        with DeviceSession(device) as session:
            others = copies(launch, session)
            launches = [launch, *others.values()]
            for each in launches:
                session.execute(each)
            actions = [lambda each=each: session.sample(each, 2)[-1][0] for each in launches]
            plain_ns, *times = in_turns(actions, 5)
        for kind, time_ns in zip(others, times, strict=True):
            ratio, target = time_ns / plain_ns, TARGETS[kind][device.kind == "gpu"]
            measured = f"{ratio:.2f} times {plain_ns / 1e6:.3g} ms"
            report(f"{name}, {kind}", measured, f"{target} times", ratio <= target)


def memory(device):
    for name, launch in subjects(512).items():
        with DeviceSession(device) as session:
            ratio = copies(launch, session)["all faults"].global_mem_bytes / launch.global_mem_bytes
        report(f"{name}, buffers of a check", f"{ratio:.2f} times the arrays", "5", ratio <= 5)


def whole(device):
    launch, found, target = matmul(1024), [], 2 if device.kind == "gpu" else 15
    taken = seconds(lambda: found.append(faults.check(launch)))
    groups = min(each.groups for each in found[0].coverage)
    report(
        "a whole check of the 1024 matmul",
        f"{groups:,} groups in {taken:.2f} s",
        f"4,096 in {target} s",
        found[0].is_complete and not found[0].faults and taken < target,
    )
    launch = matmul(256)
    for checker in faults.CHECKERS[: 1 + simulator.is_installed()]:
        faults.check(launch, 1, checker)
        check = faults.check(launch, 10, checker)
        rate = check.coverage[1].groups / check.seconds
        print(f"      256 matmul, {checker}: {rate:,.1f} groups checked for races each second")


def sanitizer(device):
    if device.family != "nvidia" or not all(map(shutil.which, ["nvcc", "compute-sanitizer"])):
        print("      compute-sanitizer needs an NVIDIA GPU and the CUDA toolkit")
        return
    kernel = MATMUL.replace("__global ", "").replace("__kernel", "__global__")
    with tempfile.TemporaryDirectory() as folder:
        twin = Path(folder, "twin.cu")
        twin.write_text(CUDA_TWIN.replace("KERNEL", kernel.replace("__local ", "__shared__ ")))
        subprocess.run(["nvcc", "-arch=native", "-DN=256", twin, "-o", f"{twin}.out"], check=True)
        for tool in ("", "memcheck", "racecheck"):
            command = [*(["compute-sanitizer", "--tool", tool] if tool else []), f"{twin}.out"]
            printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            ms = float(printed.partition("took ")[2].split()[0])
            print(f"      256 matmul in CUDA, {tool or 'plain'}: {ms:,.3f} ms")


def main():
    actions = {action.__name__: action for action in (whole, ratios, memory, sanitizer)}
    device, parts = start(__doc__, list(actions))
    for part in parts:
        actions[part](device)


if __name__ == "__main__":
    main()
