"""Holds a device's event times against the wall clock, and turns them into nanoseconds."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from clexplore.engine.worker import quirks

Stamps = tuple[int, int, int, int]
"""When a command was queued, was submitted, started and ended."""

# Apple silicon's driver hands out the ticks of a 24 MHz counter.
_USUAL_TICKS_NS = (1.0, 125 / 3)
# A device's crystal and the host's differ a little, and a clock under NTP is slewed.
_DRIFT = 1.02
_LONGEST_TICK_NS = 2000
# Longer than several steps of the coarsest real timer, the 16 ms of Windows.
_STILL_NS, _LONGEST_NS = 1e8, 5e8


class Reading(NamedTuple):
    """The device took `stamp` at some moment between two readings of the host's clock."""

    before_ns: int
    stamp: int
    after_ns: int


def tick_length(read: Callable[[], Reading], resolution_ns: int) -> float:
    """The nanoseconds in one unit of the stamps; 0 if they do not follow time.

    Two readings bound it from both sides however late either was, so load only slows this down.
    """
    first = min((read() for _ in range(3)), key=lambda each: each.after_ns - each.before_ns)
    while True:
        last = read()
        ticks, least_ns = last.stamp - first.stamp, last.before_ns - first.after_ns
        low, high = math.inf, math.inf
        if ticks > 0:
            low = (least_ns - resolution_ns) / ticks
            high = (last.after_ns - first.before_ns + resolution_ns) / ticks
        if low > _LONGEST_TICK_NS:
            if least_ns > _STILL_NS:
                return 0.0
            continue
        usual = [tick for tick in _USUAL_TICKS_NS if low / _DRIFT <= tick <= high * _DRIFT]
        is_late = least_ns > _LONGEST_NS
        if usual and (high < 1.2 * low or is_late):
            return usual[0]
        # A timer that is coarser than it says strays far at first, so an odd length takes its time.
        if is_late:
            return (max(low, 0) + high) / 2


def calibrate(context: cl.Context, device: cl.Device, patience_s: float = math.inf) -> float:
    """The device's `tick_length`. Raises TimeoutError if it stays busy with something else."""
    if quirks.kind(device) == "simulator":
        return 1.0
    queue = cl.CommandQueue(context, device, cl.command_queue_properties.PROFILING_ENABLE)
    word = np.zeros(1, np.uint32)
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, word.nbytes)

    def read() -> Reading:
        time.sleep(2e-4)
        before_ns = time.perf_counter_ns()
        event = cl.enqueue_fill_buffer(queue, buffer, word, 0, word.nbytes)
        queue.flush()
        while patience_s < math.inf and event.command_execution_status > 0:
            if time.perf_counter_ns() - before_ns > patience_s * 1e9:
                raise TimeoutError
            time.sleep(5e-5)
        return Reading(before_ns, quirks.stamps(event)[3], time.perf_counter_ns())

    try:
        return tick_length(read, device.profiling_timer_resolution)
    except cl.Error as error:
        if error.code == cl.status_code.PROFILING_INFO_NOT_AVAILABLE:
            return 0.0
        raise


@dataclass(frozen=True)
class Timer:
    tick_ns: float
    """0 where events hold no times. Each command is then waited for, and timed by the host."""

    def stamps(self, event: cl.Event, enqueued_ns: int) -> Stamps:
        """Waits for the event, whose command was enqueued at that time of the host's."""
        if not self.tick_ns:
            event.wait()
            return enqueued_ns, enqueued_ns, enqueued_ns, time.perf_counter_ns()
        if self.tick_ns == 1:
            return quirks.stamps(event)
        queued, submitted, start, end = (round(t * self.tick_ns) for t in quirks.stamps(event))
        return queued, submitted, start, end

    def timed(self, enqueue: Callable[[], cl.Event]) -> Stamps:
        enqueued_ns = time.perf_counter_ns()
        return self.stamps(enqueue(), enqueued_ns)
