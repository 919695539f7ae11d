"""Measures what a device can do at best, and remembers it on disk."""

import contextlib
import dataclasses
import datetime
import hashlib
import json
import math
import os
import statistics
import time
from pathlib import Path

import numpy as np
import platformdirs

from clexplore.analysis.inspection.launches import launch_of, zeros
from clexplore.analysis.inspection.load import is_busy
from clexplore.engine import programs
from clexplore.engine.session import DeviceSession
from clexplore.model.device import Device
from clexplore.model.errors import Error
from clexplore.model.files import write_atomically
from clexplore.model.inspection import Ceilings
from clexplore.model.launch import Launch, Value
from clexplore.model.ndrange import NDRange
from clexplore.model.program import Program
from clexplore.model.schedule import Read, Schedule, Step, Write

_METHOD = 4
"""Part of the cache's key: raise it when the measurements change."""
_CHAINS, _UNROLLED = 12, 16
_SAMPLING_S = 0.12
_CPU_BANDWIDTH_ROUNDS = 6
"""Other virtual machines take a CPU's bandwidth for a second at a time, and show as no load."""
_SPIN_NS = 4e6
_MIB = 2**20

_MOVING = """
__kernel void empty(__global const {wide} *x) {{}}
__kernel void copy(__global const {wide} *x, __global {wide} *y) {{
    y[get_global_id(0)] = x[get_global_id(0)];
}}
__kernel void scan(__global const {wide} *x, __global const {wide} *y, __global float *rare) {{
    {wide} sum = x[get_global_id(0)] + y[get_global_id(0)];
    if (any(sum == 1.0f)) rare[0] = 1.0f;
}}
"""

_known: dict[Path, Ceilings] = {}


def cache_file(device: Device) -> Path:
    folder = os.environ.get("CLEXPLORE_CACHE_DIR") or platformdirs.user_cache_dir("clexplore")
    key = (_METHOD, device.name, device.platform, device.driver, device.compute_units)
    return Path(folder, f"ceilings-{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.json")


def ceilings_of(device: Device) -> Ceilings:
    file = cache_file(device)
    found = _read(file) or _known.get(file)
    if found and not found.was_busy:
        return found
    was_busy = is_busy(device)
    if found and was_busy:
        return found
    measured = measure(device)
    if was_busy or is_busy(device):
        # Ceilings that are too low would flatter every later kernel, so they stay off the disk.
        _known[file] = dataclasses.replace(measured, was_busy=True)
        return _known[file]
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, json.dumps(dataclasses.asdict(measured), indent=1))
    except (OSError, Error):
        _known[file] = measured
    return measured


def _read(file: Path) -> Ceilings | None:
    with contextlib.suppress(OSError, ValueError, TypeError, OverflowError, RecursionError):
        stored = Ceilings(**json.loads(file.read_text("utf-8")))
        figures = dataclasses.asdict(stored)
        datetime.date.fromisoformat(figures.pop("measured_on"))
        del figures["was_busy"]
        if stored.double_flops is None:
            del figures["double_flops"]
        if all(math.isfinite(figure) and figure > 0 for figure in figures.values()):
            return stored
    return None


def measure(device: Device) -> Ceilings:
    started = time.perf_counter_ns()
    # A GPU's work-items are its vector lanes; a CPU needs the vectors spelled out.
    on_cpu = device.kind == "cpu"
    singles = ["float16", "float8"] if on_cpu else ["float"]
    doubles = ["double8", "double4"] if on_cpu else ["double"]
    doubles = doubles if "cl_khr_fp64" in device.extensions else []
    moving = _MOVING.format(wide="float16" if on_cpu else "float4")
    program = Program(moving + "".join(map(_arithmetic_source, singles + doubles)))
    bandwidth = _bandwidth(device, program, 64 if on_cpu else 16)
    rates = {kind: _arithmetic(device, program, kind) for kind in singles + doubles}
    upload, download = _transfers(device, program)
    with DeviceSession(device) as session:
        empty = launch_of(device, program, "empty", NDRange.of((1,), (1,)), zeros(64, np.uint8))
        session.execute(empty)
        events, walls = zip(*session.sample(empty, 200, _SAMPLING_S), strict=True)
    return Ceilings(
        bandwidth=bandwidth,
        flops=max(rates[kind] for kind in singles),
        double_flops=max((rates[kind] for kind in doubles), default=None),
        upload=upload,
        download=download,
        empty_kernel_ns=max(statistics.median_low(events), 1),
        launch_ns=sorted(walls)[len(walls) // 4],
        measured_on=datetime.date.today().isoformat(),
        measuring_ns=time.perf_counter_ns() - started,
    )


def _line(device: Device, program: Program, work_items: int) -> NDRange:
    """A kernel with many registers may be held to smaller groups than its device is."""
    most = min(each.reported_group_size for each in programs.build(device, program).signatures)
    return NDRange.of((work_items,), (min(256, 2 ** int(math.log2(most))),))


def _best_ns(session: DeviceSession, launch: Launch) -> int:
    """Other programs only ever slow a launch down, so a ceiling comes from the fastest."""
    return max(min(event for event, _ in session.sample(launch, 50, _SAMPLING_S)), 1)


def _bandwidth(device: Device, program: Program, element_bytes: int) -> float:
    # Far larger than the caches, whose size GPUs understate.
    on_cpu = device.kind == "cpu"
    wanted = min(max(2 * device.cache_bytes, 128 * _MIB), 256 * _MIB) if on_cpu else 1024 * _MIB
    size = min(wanted, device.max_alloc_bytes // 2, device.global_mem_bytes // 8) // _MIB * _MIB
    x, y = zeros(size, np.uint8), zeros(size, np.uint8)
    line = _line(device, program, size // element_bytes)
    launches = [
        launch_of(device, program, "copy", line, x, y),
        # A CPU reads a line before it writes it, so reading alone reaches more.
        launch_of(device, program, "scan", line, x, y, zeros(1, np.float32)),
    ]
    rounds = _CPU_BANDWIDTH_ROUNDS if on_cpu else 1
    with DeviceSession(device) as session:
        return max(2 * size / _best_ns(session, launch) * 1e9 for launch in launches * rounds)


def _arithmetic_source(kind: str) -> str:
    """Independent chains of multiply-adds, enough of them to hide the latency of each."""
    chains = [f"x{index}" for index in range(_CHAINS)]
    scalar = kind.rstrip("0123456789")
    # Lanes that start alike could be computed once.
    lanes = ", ".join(str(lane) for lane in range(_width(kind)))
    starts = ", ".join(f"{x} = start + {index}" for index, x in enumerate(chains))
    turn = " ".join(f"{x} = {x} * a + b;" for x in chains)
    return f"""
{"#pragma OPENCL EXTENSION cl_khr_fp64 : enable" if scalar == "double" else ""}
__kernel void spin_{kind}(__global {kind} *out, float half_one, int turns) {{
    {kind} a = half_one, b = 1 - half_one / 2;
    {kind} start = ({kind})({lanes}) + ({scalar})get_global_id(0), {starts};
    for (int turn = 0; turn < turns; turn++) {{ {turn * _UNROLLED} }}
    out[get_global_id(0)] = {" + ".join(chains)};
}}
"""


def _width(kind: str) -> int:
    return int(kind.removeprefix("float").removeprefix("double") or 1)


def _arithmetic(device: Device, program: Program, kind: str) -> float:
    on_cpu = device.kind == "cpu"
    items = device.compute_units * (64 if on_cpu else 8192)
    line = NDRange.of((items,), (1,)) if on_cpu else _line(device, program, items)
    out, half = zeros(items * _width(kind), np.float64), Value(np.array(0.5, np.float32))

    def spin(turns: int) -> Launch:
        count = Value(np.array(turns, np.int32))
        return launch_of(device, program, f"spin_{kind}", line, out, half, count)

    with DeviceSession(device) as session:
        trial = 64 if on_cpu else 4
        session.execute(spin(trial))
        trial_ns = max(min(event for event, _ in session.sample(spin(trial), 3)), 1)
        turns = min(max(int(trial * _SPIN_NS / trial_ns), trial), 2**16)
        operations = 2 * _CHAINS * _UNROLLED * _width(kind) * turns * items
        return operations / _best_ns(session, spin(turns)) * 1e9


def _transfers(device: Device, program: Program) -> tuple[float, float]:
    """As steps of a schedule, which go through pinned memory where the device has a bus."""
    size = min(64 * _MIB, device.max_alloc_bytes // 4) // _MIB * _MIB
    x = zeros(size, np.uint8)
    empty = launch_of(device, program, "empty", NDRange.of((1,), (1,)), x)
    steps = (Step(Write(x, np.ones(size, np.uint8))), Step(empty), Step(Read(x)))
    schedule, times = Schedule(device, steps), []
    with DeviceSession(device) as session:
        for _ in range(3):
            session.sample(schedule, 1)
            trace = session.trace(schedule)
            assert trace
            times.append(trace.end_ns - trace.start_ns)
    upload_ns, _, download_ns = np.maximum(np.min(times, axis=0), 1).tolist()
    return size / upload_ns * 1e9, size / download_ns * 1e9
