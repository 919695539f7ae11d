"""Buffers between guard zones, and images."""

import ctypes
import mmap
import sys
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from clexplore.engine.protocol import MemoryRef, Overrun, Segment
from clexplore.engine.shared import attach
from clexplore.engine.worker.devices import Connection
from clexplore.model.types import Array

GUARD_BYTES = 2**16
_CHUNK_BYTES = 2**21
_POPULATE_FROM_BYTES, _MADV_POPULATE_WRITE = 2**22, 23
_scratch = np.empty(_CHUNK_BYTES, np.uint8)


def _same(first: Array, second: Array | None) -> bool:
    """None stands for zeros. Wide words compare several times faster than bytes."""
    word = np.uint64 if len(first) % 8 == 0 else np.uint8
    if second is None:
        return not first.view(word).max()
    return bool((first.view(word) == second.view(word)).all())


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
            with Path(segment.path).open("rb") as file:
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
        if self._latest is None or self._latest[0] != segment:
            self._latest = None
            self._latest = segment, attach(segment)
        return self._latest[1]

    @abstractmethod
    def upload(self) -> cl.Event | None:
        """Write the original contents. Returns the event, if anything was transferred."""

    @abstractmethod
    def download(self, into: Array) -> cl.Event: ...

    def restore(self) -> None:
        self.upload()

    def holds(self, expected: Array | None) -> bool:
        current = np.empty(self.nbytes, np.uint8)
        self.download(current)
        return _same(current, expected)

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
        self._whole = cl.Buffer(connection.context, cl.mem_flags.READ_WRITE, total)
        if sys.platform == "linux" and device.kind == "cpu" and size >= _POPULATE_FROM_BYTES:
            _populate(self.queue, self._whole)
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
        self._spare: cl.Buffer | None = None
        self._wants_spare = device.kind == "gpu" and size < device.global_mem_bytes // 16

    def upload(self) -> cl.Event | None:
        size = self.nbytes
        if self.contents is not None:
            return cl.enqueue_copy(self.queue, self.handle, self.contents, is_blocking=True)
        zero = np.zeros(next(width for width in (64, 4, 1) if size % width == 0), np.uint8)
        cl.enqueue_fill_buffer(self.queue, self.handle, zero, 0, size)
        return None

    def restore(self) -> None:
        # On a GPU, a copy kept on the device spares each launch a trip over the bus.
        if self.contents is None or not self._wants_spare:
            self.upload()
            return
        if self._spare is None:
            self._spare = cl.Buffer(self.queue.context, cl.mem_flags.READ_ONLY, len(self.contents))
            cl.enqueue_copy(self.queue, self._spare, self.contents)
        cl.enqueue_copy(self.queue, self.handle, self._spare)

    def download(self, into: Array) -> cl.Event:
        return cl.enqueue_copy(self.queue, into, self.handle)

    def holds(self, expected: Array | None) -> bool:
        size, start, step = self.nbytes, 0, 2**14  # Most changes show at once.
        while start < size:
            chunk = _scratch[: min(step, size - start)]
            cl.enqueue_copy(self.queue, chunk, self.handle, src_offset=start)
            if not _same(chunk, None if expected is None else expected[start : start + step]):
                return False
            start, step = start + step, _CHUNK_BYTES
        return True

    def overruns(self) -> list[Overrun]:
        found = []
        for start, length in self._zones:
            zone = _scratch[:length]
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

    def _copy(self, into: Any, source: Any) -> cl.Event:
        (event := self.copy(self.queue, into, source, None)).wait()
        return event

    def upload(self) -> cl.Event | None:
        zeros = np.zeros(self.nbytes, np.uint8)
        return self._copy(self.handle, zeros if self.contents is None else self.contents)

    def download(self, into: Array) -> cl.Event:
        return self._copy(into, self.handle)
