"""The program's queues: profiling for new ones, and a way to time those that lack it."""

import contextlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import pyopencl as cl
from pyopencl import CommandQueue

from clexplore.engine.worker.devices import describe
from clexplore.engine.worker.timers import calibrate
from clexplore.model.device import Device

_PROFILING = cl.command_queue_properties.PROFILING_ENABLE
_OUT_OF_ORDER = cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE
handle_of: Callable[[Any], int] = vars(CommandQueue)["int_ptr"].fget
_ticks_ns: dict[Device, float] = {}


def with_profiling(properties: Any) -> Any:
    """A queue's properties, which are a bit field or a list of keys and values."""
    if properties is None or isinstance(properties, int):
        return (properties or 0) | _PROFILING
    pairs = dict(zip(properties[::2], properties[1::2], strict=False))
    key = cl.queue_properties.PROPERTIES
    pairs[key] = pairs.get(key, 0) | _PROFILING
    return [item for pair in pairs.items() for item in pair]


@dataclass(eq=False)
class Lane:
    """One queue of the program."""

    number: int
    device: Device
    clock: int
    """Queues of one device share its clock."""
    context: int
    is_in_order: bool
    shares_memory: bool
    """With the host, so that no transfer crosses a bus."""
    twin: "Twin | None"
    owners: tuple[Any, Any] | None
    """Its context and its device, until the recording ends."""
    pending: deque[tuple[int, Any]] = field(default_factory=deque)
    """Events that have not been read yet, each with where its step starts in the log."""
    met: int = 0
    lead: int = -(2**63)
    """How far the host's clock was ahead, at the moment `met` by the device's."""


def new_lane(queue: Any, number: int, devices: dict[int, Device]) -> Lane:
    handle = queue.device
    if handle.int_ptr not in devices:
        platforms, siblings = cl.get_platforms(), handle.platform.get_devices()
        place = siblings.index(handle) if handle in siblings else 0  # A sub-device is not listed.
        devices[handle.int_ptr] = describe(handle, (platforms.index(handle.platform), place))
    device = devices[handle.int_ptr]
    shares_memory = device.kind in ("cpu", "simulator")
    with contextlib.suppress(cl.Error):
        shares_memory = shares_memory or bool(handle.host_unified_memory)
    # A twin would put an out-of-order queue in order, which can deadlock.
    needs_twin = not queue.properties & (_PROFILING | _OUT_OF_ORDER)
    twin, is_in_order = Twin(queue) if needs_twin else None, not queue.properties & _OUT_OF_ORDER
    context, owners = queue.context.int_ptr, (queue.context, handle)
    return Lane(number, device, handle.int_ptr, context, is_in_order, shares_memory, twin, owners)


def calibrated(lane: Lane) -> Device:
    """Its device, with the unit of its events. Call it without the hooks, which would record it."""
    owners, lane.owners = lane.owners, None
    if owners and lane.device not in _ticks_ns:
        # The program may have left the device busy for ever, or its context broken.
        with contextlib.suppress(TimeoutError, cl.Error):
            _ticks_ns[lane.device] = calibrate(*owners, patience_s=0.2)
    return replace(lane.device, tick_ns=_ticks_ns.get(lane.device, 1.0))


class Twin:
    """Runs commands on a profiling queue, in their place among those of a queue that has none.

    OpenCL cannot turn profiling on later. Each command is tied in on both sides, so the order also
    holds against what other libraries put on the queue unseen.
    """

    def __init__(self, queue: Any) -> None:
        self._original = CommandQueue.from_int_ptr(handle_of(queue))
        self._queue = CommandQueue(queue.context, queue.device, _PROFILING)

    def enqueue(self, command: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
        before = cl._cl._enqueue_marker_with_wait_list(self._original, None)
        self._original.flush()
        cl._cl._enqueue_barrier_with_wait_list(self._queue, [before])
        event = command(self._queue, *args, **keywords)
        self._queue.flush()
        cl._cl._enqueue_barrier_with_wait_list(self._original, [event])
        return event
