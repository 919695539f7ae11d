"""What the benchmarks share: kernels, a bare pyopencl loop, and the table of ratios."""

import argparse
import os
import secrets
import statistics
import time
import warnings

import numpy as np

import clexplore
from clexplore.engine import discovery, runtimes

VADD = """
__kernel void vadd(__global const float *a, __global const float *b, __global float *c, int n) {
    int i = get_global_id(0);
    if (i < n) c[i] = a[i] + b[i];
}
"""

# Each work-item makes WX by WY results, from tiles that are TK deep.
MATMUL = """
__kernel void matmul(__global const float *A, __global const float *B, __global float *C, int n) {
    __local float a[BY * WY][TK], b[TK][BX * WX];
    int x = get_local_id(0), y = get_local_id(1);
    int column = get_group_id(0) * BX * WX, row = get_group_id(1) * BY * WY;
    float sum[WY][WX] = {{0}};
    for (int t = 0; t < n; t += TK) {
        for (int i = y * BX + x; i < BY * WY * TK; i += BX * BY)
            a[i / TK][i % TK] = A[(row + i / TK) * n + t + i % TK];
        for (int i = y * BX + x; i < TK * BX * WX; i += BX * BY)
            b[i / (BX * WX)][i % (BX * WX)] = B[(t + i / (BX * WX)) * n + column + i % (BX * WX)];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = 0; k < TK; k++)
            for (int j = 0; j < WY; j++)
                for (int i = 0; i < WX; i++)
                    sum[j][i] += a[y + j * BY][k] * b[k][x + i * BX];
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    for (int j = 0; j < WY; j++)
        for (int i = 0; i < WX; i++)
            C[(row + y + j * BY) * n + column + x + i * BX] = sum[j][i];
}
"""


def start(description, parts=()):
    """Reads the command line, and returns the device and the parts to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--device", help="as for %%%%clkernel; the default device if left out")
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all if left out")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    device = discovery.set_default(options.device)
    # Bare pyopencl does not find the runtime of the `cpu` extra by itself.
    os.environ.update(runtimes.environment(device.runtime))
    print(f"clexplore {clexplore.__version__} on {device.label}, {device.compute_units} units")
    return device, options.parts or list(parts)


def never_seen(source, name):
    """The source and its kernel's new name. A comment would not do: caches skip those."""
    fresh = f"{name}_{secrets.token_hex(4)}"
    return source.replace(f"void {name}(", f"void {fresh}("), fresh


def seconds(action):
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def in_turns(actions, rounds):
    """The median of each action's results, taken in turns so that drift favours none."""
    results = [[action() for action in actions] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*results, strict=True)]


def report(what, measured, target, is_met):
    print(f"{'met ' if is_met else 'MISS'}  {what}: {measured}  (target: {target})", flush=True)


class Bare:
    """The same device through pyopencl alone, in this process."""

    def __init__(self, device):
        import pyopencl as cl

        self.cl = cl
        handle = cl.get_platforms()[device.position[0]].get_devices()[device.position[1]]
        assert " ".join(handle.name.split()) == device.name, "pyopencl does not see this device"
        self.context = cl.Context([handle])
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self.queue = cl.CommandQueue(self.context, properties=profiling)

    def kernel(self, source, options=()):
        return self.cl.Program(self.context, source).build(list(options)).all_kernels()[0]

    def upload(self, array):
        buffer = self.empty(array)
        self.cl.enqueue_copy(self.queue, buffer, array)
        return buffer

    def empty(self, like):
        return self.cl.Buffer(self.context, self.cl.mem_flags.READ_WRITE, like.nbytes)

    def event_ns(self, kernel, global_size, local_size, arguments, launches):
        kernel.set_args(*arguments)
        times = []
        for _ in range(launches + 3):
            event = self.cl.enqueue_nd_range_kernel(self.queue, kernel, global_size, local_size)
            event.wait()
            times.append(event.profile.end - event.profile.start)
        return statistics.median(times[3:])


def shell(**variables):
    from IPython.core.interactiveshell import InteractiveShell

    made = InteractiveShell.instance()
    made.extension_manager.load_extension("clexplore")
    made.user_ns.update(variables, np=np)
    return made
