"""Records when and where each work-group runs."""

import contextlib
import math
import re
import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clexplore.analysis.inspection import lanes
from clexplore.analysis.inspection.clocks import clock_of
from clexplore.analysis.inspection.launches import (
    Subject,
    Unavailable,
    is_sliced,
    launch_of,
    zeros,
)
from clexplore.analysis.simulator import live_program
from clexplore.engine.session import DeviceSession
from clexplore.measure.statistics import paired_speedup
from clexplore.measure.verify import mismatches
from clexplore.model.device import Device
from clexplore.model.errors import BuildError, Error, LaunchError
from clexplore.model.inspection import Timeline, Unit
from clexplore.model.launch import Launch, Memory
from clexplore.model.program import Program
from clexplore.model.timing import FEWEST_FOR_INTERVAL
from clexplore.model.types import Array
from clexplore.source.rewriting import stamping

MOST_GROUPS = 2**22
_TRACES, _SLOW_NS = 3, 1e9
_ROUNDS, _COMPARING_S, _IN_DOUBT_S = 25, 0.6, 5.0
_SLIGHT_OVERHEAD = {"gpu": 0.02}
_NEAR, _UNLIKE, _CLOCKS_OWN_NS = 0.1, 0.25, 50_000


def measure(subject: Subject) -> Timeline:
    launch, device = subject.launch, subject.launch.device
    if device.is_simulator:
        raise Unavailable(
            "A simulator has no compute units, and its time is not that of any device. "
            "Use a CPU or a GPU."
        )
    if is_sliced(subject.run):
        raise Unavailable("A timeline needs one whole launch, and this one is sliced.")
    clock, tick_ns = clock_of(device)
    shape = launch.ndrange.num_groups or ()
    if (count := math.prod(shape)) > MOST_GROUPS:
        raise Unavailable(
            f"The launch has {count:,} groups, and a timeline holds {MOST_GROUPS:,} at most. "
            "Use larger groups, or fewer work-items."
        )
    stamps = zeros(count * len(stamping.STAMPS), np.int64)
    try:
        with DeviceSession(device) as session:
            overhead, interval, traced = _closest(session, launch, clock, stamps)
            if device.family == "pocl" and _is_unlike(session, launch, overhead, interval):
                raise Unavailable(
                    "PoCL compiles this kernel differently once it reads a clock: the traced "
                    f"launch took {1 + overhead:.2g} times as long as the plain one, so its "
                    "timeline would mislead. Give each work-item more to do, or use another device."
                )
            outputs = _compare_outputs(session, launch, traced)
            traces = list(_traces(session, traced, stamps))
    except Error as error:
        raise Unavailable(f"The kernel could not be run between clocks: {error.gist}.") from None

    # The shortest trace is the one that other programs disturbed least.
    start, end, unit, stack = min(traces, key=lambda trace: trace[1].max() - trace[0].min())
    start, end = (np.rint((t - start.min()) * tick_ns).astype(np.int64) for t in (start, end))
    best_ns = np.min([trace[1] - trace[0] for trace in traces], axis=0) * tick_ns
    kind, unit, units = _lanes(device, start, end, unit if clock.read_unit else None, stack)
    timeline = Timeline(
        unit=unit.astype(np.int32),
        start_ns=start,
        end_ns=end,
        num_groups=shape,
        units=units,
        lanes=kind,
        clock=clock.name + ("" if clock.counts_ns else f", calibrated at {1 / tick_ns:.3f} GHz"),
        overhead=overhead,
        overhead_interval=interval,
        outputs=outputs,
    )
    return replace(timeline, straggler=lanes.straggler(best_ns, unit, timeline.resident, shape))


def _is_unlike(
    session: DeviceSession, plain: Launch, overhead: float, interval: tuple[float, float] | None
) -> bool:
    """Beyond what noise explains, and what reading the clock costs in a tiny launch."""
    low, high = interval or (overhead, overhead)
    if low <= _UNLIKE and high >= -_UNLIKE:
        return False
    plain_ns = min(event_ns for event_ns, _ in session.sample(plain, 9, 0.1))
    return abs(overhead) * plain_ns >= _CLOCKS_OWN_NS


def _styles(launch: Launch) -> list[stamping.Style]:
    if launch.device.kind != "cpu":
        return ["held", "stored"]
    if launch.device.family != "pocl":
        return ["cpu"]
    has_barriers = re.search(r"barrier|work_group_", launch.program.text)
    return ["cpu"] if has_barriers else ["looped", "cpu"]


def _closest(
    session: DeviceSession, launch: Launch, clock: stamping.Clock, stamps: Memory
) -> tuple[float, tuple[float, float] | None, Launch]:
    """The way of stamping that changes this kernel's time least, after its overhead."""
    styles = _styles(launch)
    found: list[tuple[float, tuple[float, float] | None, Launch]] = []
    session.execute(launch)
    session.collect(launch)
    for style in styles:
        prelude = stamping.prelude(clock, launch.ndrange.dimensions, style)
        try:
            session.execute(traced := _stamped(launch, clock, prelude, stamps))
        except LaunchError:  # The registers may not suffice for so large a group.
            if style == styles[-1] and not found:
                raise
            continue
        found.append((*_overhead(session, launch, traced), traced))
        if abs(found[-1][0]) < _SLIGHT_OVERHEAD.get(launch.device.kind, _NEAR):
            break
    return min(found, key=lambda each: abs(math.log1p(each[0])))


def _stamped(launch: Launch, clock: stamping.Clock, prelude: str, stamps: Memory) -> Launch:
    device, signature, options = launch.device, launch.signature, launch.program.options
    if not any(option.startswith("-cl-std") for option in options):
        options = (*options, *filter(None, [clock.standard]))

    def built(text: str, kernel: str) -> Launch:
        arguments = (*launch.arguments, stamps)
        return launch_of(
            device, Program(prelude + text, options), kernel, launch.ndrange, *arguments
        )

    traced, text = None, live_program(launch).text
    if changed := stamping.in_place(text, signature):
        with contextlib.suppress(BuildError):  # Another kernel may call this one.
            traced = built(changed, signature.name)
    wrapped = stamping.wrapped(text, signature)
    traced = traced or built(wrapped, stamping.WRAPPER_KERNEL)
    # With the kernel's own parameters, both launches restore the same buffers between samples.
    last = replace(traced.signature.parameters[-1], write_only=True)
    signature = replace(traced.signature, parameters=(*launch.signature.parameters, last))
    return replace(traced, signature=signature, timeout_s=2 * launch.timeout_s)


def _compare_outputs(session: DeviceSession, plain: Launch, traced: Launch) -> str:
    def outputs(launch: Launch) -> list[Array]:
        session.execute(launch)
        changed = session.collect(launch).changed
        return [changed.get(memory, memory.data) for memory in plain.memories()]

    def differing(first: list[Array], second: list[Array]) -> list[tuple[Array, Array]]:
        # The session gives the same object for an array that has not changed.
        return [(a, b) for a, b in zip(first, second, strict=True) if a is not b]

    expected = outputs(plain)
    pairs = differing(outputs(traced), expected)
    if not pairs:
        return "same"
    if all(mismatches(got, wanted, wanted.dtype, None)[0] is None for got, wanted in pairs):
        return "close"
    again = differing(outputs(plain), expected)
    return "unsteady" if any(a.tobytes() != b.tobytes() for a, b in again) else "different"


def _overhead(
    session: DeviceSession, plain: Launch, traced: Launch
) -> tuple[float, tuple[float, float] | None]:
    """From launches taken in turns."""
    times: dict[Launch, list[int]] = {traced: [], plain: []}
    started = time.monotonic()
    for _ in range(_ROUNDS):
        for launch, taken in times.items():
            # The second of two launches finds the caches as its own kernel leaves them.
            taken.append(session.sample(launch, 2, 0.02)[-1][0])
        # A few launches that differ may be noise, which must not get the view refused.
        differs = abs(min(times[traced]) / max(min(times[plain]), 1) - 1) > _NEAR
        is_doubtful = differs and len(times[plain]) < FEWEST_FOR_INTERVAL
        if time.monotonic() - started > (_IN_DOUBT_S if is_doubtful else _COMPARING_S):
            break
    slowdown = paired_speedup(times[traced], times[plain], 0)
    low, high = slowdown.interval
    is_bracketed = len(times[plain]) >= FEWEST_FOR_INTERVAL
    return slowdown.ratio - 1, (low - 1, high - 1) if is_bracketed else None


def _traces(session: DeviceSession, traced: Launch, stamps: Memory) -> Iterator[Array]:
    for _ in range(_TRACES):
        kernel_ns = session.sample(traced, 2, 0.02)[-1][0]
        flat = session.collect(traced).changed.get(stamps, stamps.data)
        trace = flat.reshape(-1, len(stamping.STAMPS)).T
        if not trace[:2].all():
            raise Unavailable("Some groups left no reading of the clock.")
        if (trace[1] < trace[0]).any():
            raise Unavailable("The device's clock ran backwards, so its readings cannot be used.")
        yield trace
        if kernel_ns > _SLOW_NS:
            return


def _lanes(
    device: Device, start: Array, end: Array, reported: Array | None, stack: Array
) -> tuple[str, Array, tuple[Unit, ...]]:
    """The best account that the device gives of where groups ran."""

    def summed(unit: Array) -> tuple[Unit, ...]:
        return lanes.summarize(unit, start, end, max(device.compute_units, int(unit.max()) + 1))

    if device.kind != "cpu" and reported is not None:
        return "unit", reported, summed(reported)
    if device.kind == "cpu":
        # Cores serve only while the system keeps each of the runtime's threads on its own one.
        for kind, unit in (("core", reported), ("thread", lanes.threads(stack))):
            if unit is not None and unit.max() < device.compute_units + (kind == "thread"):
                units = summed(unit)
                if all(each.resident <= 1 for each in units):
                    return kind, unit, units
    unit = lanes.packed(start, end)
    return "slot", unit, lanes.summarize(unit, start, end, int(unit.max()) + 1)
