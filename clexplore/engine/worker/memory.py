"""Buffers between guard zones, and images."""

import ctypes
import mmap
import sys
from abc import ABC, abstractmethod
from collections import Counter
from functools import cache, cached_property
from typing import Any

import numpy as np
import pyopencl as cl

from clexplore.engine.copying import same_bytes
from clexplore.engine.protocol import MemoryRef, Overrun, Segment
from clexplore.engine.shared import attach, open_shared
from clexplore.engine.spares import Spares
from clexplore.engine.worker.devices import Connection
from clexplore.engine.worker.timers import Stamps
from clexplore.engine.worker.transfers import bus_of
from clexplore.model.types import Array

GUARD_BYTES = 2**16
_POPULATE_FROM_BYTES, _MADV_POPULATE_WRITE = 2**22, 23


@cache
def _spare_buffers(connection: Connection) -> Spares[cl.Buffer]:
    return Spares(connection.device.global_mem_bytes // 16)


def _new_buffer(connection: Connection, nbytes: int) -> cl.Buffer:
    buffer = cl.Buffer(connection.context, cl.mem_flags.READ_WRITE, nbytes)
    is_on_host = sys.platform == "linux" and connection.device.kind == "cpu"
    if is_on_host and nbytes >= _POPULATE_FROM_BYTES:
        _populate(connection.queue(), buffer)
    return buffer


def _populate(queue: cl.CommandQueue, buffer: cl.Buffer) -> None:
    """Have Linux supply a CPU buffer's pages at once, which costs far less than a fault each."""
    map_buffer: Any = cl.enqueue_map_buffer  # Its type stub leaves out the event.
    view, _ = map_buffer(queue, buffer, cl.map_flags.WRITE, 0, (buffer.size,), np.uint8)
    with view.base:
        skipped = -view.ctypes.data % mmap.PAGESIZE
        start, length = view.ctypes.data + skipped, buffer.size - skipped
        # Before Linux 5.14 this fails, and the pages come one by one.
        ctypes.CDLL(None).madvise(
            ctypes.c_void_p(start), ctypes.c_size_t(length), _MADV_POPULATE_WRITE
        )


class DeviceMemory(ABC):
    handle: Any

    def __init__(self, connection: Connection, reference: MemoryRef) -> None:
        self.queue = connection.queue()
        self.reference, self.nbytes = reference, reference.nbytes
        self.contents = attach(reference.contents) if reference.contents else None
        self.is_dirty = False
        self._connection = connection
        self._extent: dict[str, Any] = {}
        self._staged: dict[Segment, Array] = {}
        self._latest: tuple[Segment, Array] | None = None

    @cached_property
    def landing(self) -> Array:
        """Where a step that reads the memory puts it."""
        return self._connection.host_array(self.nbytes)

    def staged(self, segment: Segment) -> Array:
        """What a step uploads, kept at hand for every replay."""
        if segment not in self._staged:
            array = self._staged[segment] = self._connection.host_array(segment.nbytes)
            with open_shared(segment) as file:
                file.seek(segment.offset)
                file.readinto(array.data)
        return self._staged[segment]

    def copy(self, queue: cl.CommandQueue, into: Any, source: Any, after: Any) -> cl.Event:
        """Between this memory and the host, without waiting."""
        event: cl.Event = cl.enqueue_copy(
            queue, into, source, is_blocking=False, wait_for=after, **self._extent
        )
        return event

    def mapped(self, segment: Segment) -> Array:
        """The segment of its latest download stays mapped: a sweep compares with it often."""
        if self.contents is not None and segment == self.reference.contents:
            return self.contents
        if self._latest is None or self._latest[0] != segment:
            self._latest = None
            self._latest = segment, attach(segment)
        return self._latest[1]

    @abstractmethod
    def upload(self) -> Stamps | None:
        """Write the original contents. Returns its times, if anything was transferred."""

    @abstractmethod
    def download(self, into: Array) -> Stamps: ...

    def restore(self) -> None:
        self.upload()

    def holds(self, expected: Segment | None) -> bool:
        """None stands for zeros."""
        current = np.empty(self.nbytes, np.uint8)
        self.download(current)
        return same_bytes(current, self.mapped(expected) if expected else None)

    def overruns(self) -> list[Overrun]:
        return []


class GuardedBuffer(DeviceMemory):
    """A sub-buffer inside a larger buffer whose two ends hold a pattern."""

    def __init__(self, connection: Connection, reference: MemoryRef) -> None:
        super().__init__(connection, reference)
        device, size = connection.device, reference.nbytes
        # The simulator checks every access itself, against the bounds of the whole allocation.
        fits = size + 2 * GUARD_BYTES + 4 <= device.max_alloc_bytes and not device.is_simulator
        self._guard = GUARD_BYTES if fits else 0
        self._end = self._guard + size
        total = -(-(self._end + self._guard) // 4) * 4 if fits else size
        spares = _spare_buffers(connection)
        self._whole = spares.take(total, total) or _new_buffer(connection, total)
        spares.lend(total, self._whole, total, self)
        self.handle = self._whole.get_sub_region(self._guard, size) if fits else self._whole
        # A modest negative float, different for each buffer, so that copying from another
        # guard, adding to it, scaling it and clamping it all leave a mark.
        word = np.array([0xBF9D5AC3 + (reference.key % 251) * 0x0101], np.uint32)
        self._pattern = np.full(GUARD_BYTES // 4 + 2, word).view(np.uint8)
        self._zones = [(0, self._guard), (self._end, total - self._end)] if fits else []
        for start, length in self._zones:
            # Filled, not created from host memory: NVIDIA then shows no change in the parent.
            aligned = start // 4 * 4
            cl.enqueue_fill_buffer(self.queue, self._whole, word, aligned, start + length - aligned)
        self._bus = bus_of(connection)
        self._twins: dict[Segment, cl.Buffer] = {}
        self._matches: Counter[Segment | None] = Counter()
        self._may_have_twins = device.kind == "gpu" and size < device.global_mem_bytes // 16

    def upload(self) -> Stamps | None:
        size = self.nbytes
        if self.contents is not None:
            return self._bus.upload(self.handle, self.contents)
        zero = np.zeros(next(width for width in (64, 4, 1) if size % width == 0), np.uint8)
        cl.enqueue_fill_buffer(self.queue, self.handle, zero, 0, size)
        return None

    def restore(self) -> None:
        if self.reference.contents and self._may_have_twins:
            cl.enqueue_copy(self.queue, self.handle, self._twin(self.reference.contents))
        else:
            self.upload()

    def _twin(self, segment: Segment) -> cl.Buffer:
        """On a GPU, a copy kept on the device spares each launch a trip over the bus."""
        if segment not in self._twins:
            self._twins = {s: t for s, t in self._twins.items() if s == self.reference.contents}
            twin = cl.Buffer(self.queue.context, cl.mem_flags.READ_ONLY, self.nbytes)
            self._bus.upload(twin, self.mapped(segment))
            self._twins[segment] = twin
        return self._twins[segment]

    def download(self, into: Array) -> Stamps:
        return self._bus.download(into, self.handle)

    def holds(self, expected: Segment | None) -> bool:
        # What has matched twice is a sweep's answer, which every other row will be held against.
        is_usual = expected is not None and self._matches[expected] >= 2
        if expected and is_usual and self._may_have_twins and self.nbytes % 4096 == 0:
            return self._bus.are_equal(self.handle, self._twin(expected))
        is_same = self._bus.holds(self.handle, self.mapped(expected) if expected else None)
        self._matches[expected] += is_same and self._bus.stages(self.nbytes)
        return is_same

    def overruns(self) -> list[Overrun]:
        found = []
        for start, length in self._zones:
            zone = self._bus.scratch[:length]
            cl.enqueue_copy(self.queue, zone, self._whole, src_offset=start)
            marks = np.flatnonzero(zone != self._pattern[start % 4 :][:length])
            if marks.size:
                first, last = (int(mark) + start - self._guard for mark in marks[[0, -1]])
                found.append(Overrun(self.reference.key, first, last))
        return found


class Image(DeviceMemory):
    def __init__(self, connection: Connection, reference: MemoryRef) -> None:
        super().__init__(connection, reference)
        assert reference.image
        size = reference.image.size
        self._extent = {"origin": (0,) * len(size), "region": size}
        pixel = cl.ImageFormat(
            getattr(cl.channel_order, reference.image.order),
            getattr(cl.channel_type, reference.image.channel_type),
        )
        flags = cl.mem_flags.READ_WRITE
        self.handle = cl.create_image(connection.context, flags, pixel, shape=size)

    def _copy(self, into: Any, source: Any) -> Stamps:
        return self._connection.timer.timed(lambda: self.copy(self.queue, into, source, None))

    def upload(self) -> Stamps | None:
        zeros = np.zeros(self.nbytes, np.uint8)
        return self._copy(self.handle, zeros if self.contents is None else self.contents)

    def download(self, into: Array) -> Stamps:
        return self._copy(into, self.handle)
