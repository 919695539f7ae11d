"""Programs to profile. They load OpenCL, so tests run this file in a process of its own.

    python programs.py DEVICE_NAME FOLDER PROGRAM...

Each returns its profile and whatever it computed, which are pickled into the folder.
"""

import pickle
import sys
import threading
import time
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pyopencl as cl
import pyopencl.tools
from pyopencl import Buffer, CommandQueue, enqueue_nd_range_kernel

import clexplore

# One source for most programs, since a build takes a second.
SOURCE = """\
typedef struct { char tag; float scale; int shift; } Rule;
__kernel void heat(__global const float *u, __global float *next, int n) {
    int i = get_global_id(0);
    next[i] = i > 0 && i < n - 1 ? u[i] + RATE * (u[i - 1] - 2 * u[i] + u[i + 1]) : u[i];
}
__kernel void bump(__global int *x, int by) { x[get_global_id(0)] += by; }
__kernel void overrun(__global int *x) {
    int i = get_global_id(0);
    x[i + 1] = i;
}
__kernel void mixed(__global const int *a, __global int *b, __global const int *alias,
                    __global Rule *rules, Rule rule, __local int *tile, float4 v,
                    __global int *nothing) {
    int i = get_global_id(0), l = get_local_id(0);
    tile[l] = a[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    b[i] += tile[get_local_size(0) - 1 - l] * rule.shift + (int)v.z + !nothing;
    b[i] += alias[i];
    rules[i].shift += rule.tag;
}
__kernel void halve(__global const int *from, __global int *to) {
    to[get_global_id(0)] = from[get_global_id(0)] / 2;
}
__kernel void look(read_only image2d_t from, sampler_t how, write_only image2d_t to) {
    int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(to, at, 2 * read_imagef(from, how, at + (int2)(1, 0)));
}
__kernel void widen(__global const uchar4 *bytes, __global int *words) {
    words[get_global_id(0)] = 0x300;
    words[get_global_id(0)] += bytes[get_global_id(0)].y;
}
typedef union { int whole; float real; } Either;
__kernel void either(__global Either *x, __global const float3 *points) {
    x[get_global_id(0)].real += points[0].z * TWO;
}
"""
RULE = np.dtype([("tag", "i1"), ("scale", "f4"), ("shift", "i4")], align=True)
COPY = cl.mem_flags.COPY_HOST_PTR
PROFILING = cl.command_queue_properties.PROFILING_ENABLE
ONE = np.int32(1)


def build(context):
    is_pocl = "Portable" in context.devices[0].platform.name  # It drops the quotes.
    return cl.Program(context, SOURCE).build(
        ["-D", "RATE=0.25f", '-DTWO="2"' if is_pocl else "-DTWO=2"]
    )


built = cache(build)


def buffer(context, array, flags=0):
    return Buffer(context, COPY | flags, hostbuf=array)


def read(queue, memory, dtype=np.int32):
    array = np.empty(memory.size // np.dtype(dtype).itemsize, dtype)
    cl.enqueue_copy(queue, array, memory)
    return array


def solve(context):
    queue, heat = cl.CommandQueue(context), build(context).heat
    start = np.random.default_rng(0).random(4096, np.float32)
    u, following, events = buffer(context, start), Buffer(context, 0, start.nbytes), []
    for _ in range(20):
        events.append(heat(queue, (4096,), (64,), u, following, np.int32(4096)))  # the launch
        u, following = following, u
    return start, read(queue, u, np.float32), events


def solver(context):
    with clexplore.profile(keep=["heat:0", "heat:19", "heat:20", "haet"]) as prof:
        start, end, events = solve(context)
    own = [event.profile.end - event.profile.start for event in events]
    return prof, {"start": start, "end": end, "own": own, "plain": solve(context)[1]}


def arguments(context):
    with clexplore.profile(keep="all") as prof:
        queue, program = CommandQueue(context), build(context)
        step = max(context.devices[0].mem_base_addr_align // 8, 256)
        whole = buffer(context, np.arange(step + 64, dtype=np.int32))
        a, b = whole.get_sub_region(step, 256), whole.get_sub_region(3 * step, 256)
        rules, rule = buffer(context, np.ones(64, RULE)), np.array((2, 0.5, 3), RULE)
        mixed = program.mixed
        mixed.set_args(a, b, b, rules, rule, cl.LocalMemory(64), np.float32([1, 2, 3, 4]), None)
        rule["shift"] = 99  # Too late: the value was copied when it was set.
        enqueue_nd_range_kernel(queue, mixed, [3], [16], [1], g_times_l=True)
        found = {"b": read(queue, b), "rules": read(queue, rules, RULE)}

        hidden = buffer(context, np.arange(64, dtype=np.int32), cl.mem_flags.HOST_NO_ACCESS)
        halve = next(each for each in program.all_kernels() if each.function_name == "halve")
        halve(queue, (64,), None, hidden, a)
        found["to"] = read(queue, a)
        halve(queue, (8,), None, whole, b)

        pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 4), np.uint8)
        source = cl.image_from_array(context, pixels, 4, norm_int=True)
        floats = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
        target = cl.create_image(context, cl.mem_flags.WRITE_ONLY, floats, (8, 6))
        how = cl.Sampler(context, False, cl.addressing_mode.CLAMP, cl.filter_mode.NEAREST)
        program.look(queue, (8, 6), None, source, how, target)
        found["image"] = np.empty((6, 8, 4), np.float32)
        cl.enqueue_copy(queue, found["image"], target, origin=(0, 0), region=(8, 6))

        # Its write lands in the parent, so this process is safe.
        program.overrun(queue, (64,), (16,), a)
        program.widen(queue, (64,), None, b, b)
        found["words"] = read(queue, b)

        # The pool's block is larger than was asked for, and 9 floats are two and a bit float3.
        block = cl.tools.MemoryPool(cl.tools.ImmediateAllocator(queue))(4000)
        cl.enqueue_copy(queue, block, np.ones(1000, np.float32))
        program.either(queue, (1000,), None, block, buffer(context, np.ones(9, np.float32)))
    return prof, found


def commands(context):
    """One of each kind, on two queues and two threads."""
    bump = built(context).bump
    with clexplore.profile() as prof:
        queue, other = CommandQueue(context), cl.CommandQueue(context, properties=0)
        x, y = Buffer(context, 0, 4096), Buffer(context, 0, 4096)
        cl.enqueue_fill_buffer(queue, y, np.int32(7), 0, 4096)
        cl.enqueue_copy(queue, x, np.zeros(1024, np.int32))
        cl.enqueue_copy(queue, x, y, byte_count=2048).wait()
        thread = threading.Thread(target=lambda: bump(other, (1024,), None, x, ONE).wait())
        thread.start()
        thread.join()
        bump(queue, (0,), None, x, ONE, allow_empty_ndrange=True)
        mapped, _ = cl.enqueue_map_buffer(queue, x, cl.map_flags.READ, 0, (256,), np.int32)
        mapped.base.release()
        # Dropping this event waits for it.
        cl.enqueue_copy(queue, result := np.zeros(1024, np.int32), x, is_blocking=False)
        result = result.copy()
        time.sleep(0.05)
    return prof, {"result": result, "has_profiling": bool(queue.properties & PROFILING)}


def pinning(context):
    """The same upload from ordinary and from pinned memory, each in a context of its own."""
    size, flags = 2**23, cl.mem_flags.ALLOC_HOST_PTR
    with clexplore.profile() as prof:
        with CommandQueue(context) as queue:
            cl.enqueue_copy(queue, Buffer(context, 0, size), np.ones(size, np.uint8))  # pageable
        with CommandQueue(other := cl.Context(context.devices)) as queue:
            mode = cl.map_flags.WRITE
            pinned, _ = cl.enqueue_map_buffer(queue, Buffer(other, flags, size), mode, 0, size, "B")
            cl.enqueue_copy(queue, Buffer(other, 0, size), pinned[:])
            pinned.base.release()
    return prof, {}


def earlier(context):
    """All was made before, as in an earlier cell."""
    queue, program = CommandQueue(context), built(context)
    x, bump, halve = buffer(context, np.zeros(64, np.int32)), program.bump, program.halve
    halve.set_args(x, x)
    bump(queue, (64,), None, x, np.int32(10))
    with clexplore.profile() as prof:
        bump(queue, (64,), None, x, np.int32(4))
        enqueue_nd_range_kernel(queue, halve, (64,), None)
        inside = read(queue, x)
        bump(queue, (64,), None, x, ONE)
    return prof, {"inside": inside, "after": read(queue, x)}


def unrepeatable(context):
    queue, program = CommandQueue(context, properties=PROFILING), built(context)
    x = buffer(context, np.zeros(2**18, np.int32))
    with clexplore.profile(keep_limit=0.5) as prof:
        loaded = cl.Program(context, context.devices, program.binaries).build()
        loaded.bump(queue, (64,), None, x, ONE)
        program.halve(queue, (64,), None, x, x)
        shared = cl.SVM(cl.csvm_empty(context, 64, np.int32))
        cl.enqueue_copy(queue, shared, np.zeros(64, np.int32))
        program.bump(queue, (64,), None, shared, ONE).wait()
        assert queue.int_ptr
    return prof, {}


def gated(context):
    """A queue that waits for the program itself must not hang the profiler."""
    queue, program = CommandQueue(context, properties=PROFILING), built(context)
    bump = program.bump
    x, first, never = buffer(context, np.zeros(64, np.int32)), *map(cl.UserEvent, [context] * 2)
    with clexplore.profile(keep="all") as prof:
        event = bump(queue, (64,), None, x, ONE, wait_for=[first])
        first.set_status(cl.command_execution_status.COMPLETE)
        event.wait()
        bump(queue, (64,), None, x, ONE, wait_for=[never])
    never.set_status(cl.command_execution_status.COMPLETE)
    return prof, {"x": read(queue, x)}


def habits(context, are_bad):
    queue, host = CommandQueue(context, properties=PROFILING), np.arange(4096, dtype=np.int32)
    x, bump = buffer(context, host), built(context).bump
    bump(queue, (64,), None, x, ONE).wait()
    with clexplore.profile(keep="none") as prof:
        for _ in range(2 if are_bad else 1):
            build(context)  # rebuilt
        for _ in range(5):
            bump(queue, (64,), None, x, ONE)
            cl.enqueue_copy(queue, host, x)
            host[2000] += not are_bad
            cl.enqueue_copy(queue, x, host)  # round-trip
        for _ in range(100):
            # The gate stands in for a driver's latency, which differs from machine to machine.
            gate = cl.UserEvent(context)
            threading.Timer(0.001, gate.set_status, [0]).start()
            bump(queue, (64,), None, x, ONE, wait_for=[gate])  # launch-bound
            if are_bad:
                queue.finish()  # wait-after-launch
        queue.finish()
    return prof, {}


def bad_habits(context):
    return habits(context, True)


def good_habits(context):
    return habits(context, False)


def names():
    owners = [cl, cl._cl, cl.Kernel, cl.Program, cl.Event, cl.Image, cl.MemoryMap]
    owners += [cl._cl.Buffer, cl._cl.CommandQueue, sys.modules[__name__]]
    return [{name: id(value) for name, value in vars(owner).items()} for owner in owners]


def failing(context):
    program, x = built(context), buffer(context, np.zeros(64, np.int32))
    bump = program.bump
    queue, found = CommandQueue(context, properties=PROFILING), {}

    def complaints():
        calls = [
            lambda: bump(queue, 64, None, x, ONE),
            lambda: bump(queue, (64,), (7, 7), x, ONE),
            lambda: bump(queue, (64,), None, x, 1),
            lambda: cl.enqueue_copy(queue, np.empty(65, np.int32), x),
            lambda: cl.Buffer(context, 0, 0),
        ]
        errors = []
        for call in calls:
            try:
                call()
            except Exception as error:
                errors.append((type(error).__name__, str(error)))
        return errors

    found["plain errors"], before = complaints(), names()
    try:
        with clexplore.profile() as prof:
            found["errors"], held = complaints(), cl.enqueue_nd_range_kernel

            class Own(cl.CommandQueue):
                def __init__(self):
                    cl.CommandQueue.__init__(self, context)

            found["classes"] = [
                isinstance(x, cl.Buffer | None),
                isinstance(Own(), cl.CommandQueue) and bool(Own().properties & PROFILING),
                type(Buffer(context, 0, 4)) is type(x) is cl.Buffer,
                issubclass(cl.Buffer, cl.MemoryObject),
            ]
            try:
                clexplore.profile().__enter__()
            except clexplore.OptionError as error:
                found["nested"] = str(error)
            bump(queue, (64,), None, x, ONE)
            raise KeyError("the program's own")
    except KeyError:
        found["raised"] = True
    held(queue, bump, (64,), None).wait()
    pairs = zip(before, names(), strict=True)
    found["changed"] = [name for old, new in pairs for name in old if new[name] != old[name]]
    found["has_profiling"] = bool(CommandQueue(context).properties & PROFILING)
    return prof, found | {"x": read(queue, x)}


def hookless(context):
    hidden = cl._cl._enqueue_fill_buffer
    del cl._cl._enqueue_fill_buffer
    with clexplore.profile() as prof:
        CommandQueue(context).finish()
    cl._cl._enqueue_fill_buffer = hidden
    return prof, {}


def header(context):
    folder = Path(sys.argv[2], "headers")
    folder.mkdir()
    (folder / "by.h").write_text("#define BY (3 * TIMES)\n")
    source = '#include "by.h"\n__kernel void add(__global int *x) { x[get_global_id(0)] += BY; }'
    with clexplore.profile() as prof:
        queue, x = CommandQueue(context), buffer(context, np.zeros(8, np.int32))
        cl.Program(context, source).build(f"-I {folder} -DTIMES=2").add(queue, (8,), None, x)
        queue.finish()
    (folder / "by.h").write_text("#define BY 1000\n")
    return prof, {}


def arrays(context):
    with clexplore.profile(keep="all") as prof:
        from pyopencl import array

        x = array.to_device(CommandQueue(context), np.arange(5000, dtype=np.int32))
        doubled = x[8:] * 2  # elementwise
        total = array.sum(doubled).get()  # reduction
        sums = array.cumsum(doubled).get()  # scan
    return prof, {"elementwise": doubled.get(), "reduction": total, "scan": sums}


def reikna(context):
    from reikna import algorithms, cluda

    matrix = np.random.default_rng(0).random((24, 40), np.float32)
    with clexplore.profile() as prof:
        thread = cluda.ocl_api().Thread(context)
        source, target = thread.to_device(matrix), thread.array((40, 24), np.float32)
        algorithms.Transpose(source).compile(thread)(target, source)  # reikna
        result = target.get()
    assert (result == matrix.T).all()
    return prof, {"reikna": result}


def loopy(context):
    import loopy as lp

    rows = lp.make_kernel(
        "{[i, k]: 0 <= i < n and 0 <= k < m}",
        "out[i] = sum(k, a[i, k]**2)",
        name="rows",
        lang_version=(2018, 2),
    )
    rows = lp.split_iname(rows, "i", 16, outer_tag="g.0", inner_tag="l.0")
    matrix = np.random.default_rng(0).random((50, 7), np.float32)
    with clexplore.profile() as prof:
        _, (result,) = rows.executor(context)(CommandQueue(context), a=matrix)  # loopy
    return prof, {"loopy": result}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, folder, *programs = sys.argv[1:]
    listed = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    chosen = cl.Context([next(each for each in listed if each.name.split() == name.split())])
    for program in programs:
        Path(folder, program).write_bytes(pickle.dumps(globals()[program](chosen)))
