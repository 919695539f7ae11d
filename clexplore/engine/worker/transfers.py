"""Moves large arrays between ordinary host memory and a device, by the quickest way."""

import time
from functools import cache, cached_property

import numpy as np
import pyopencl as cl

from clexplore.engine.copying import copy_bytes, copying_threads, same_bytes
from clexplore.engine.worker import quirks
from clexplore.engine.worker.devices import Connection
from clexplore.engine.worker.timers import Stamps
from clexplore.model.types import Array

_CHUNK_BYTES = 2**24
_STAGE_FROM_BYTES = 2**22
_CACHED_BYTES = 2**21
_DIFFER = """
__kernel void differ(__global const uint *x, __global const uint *y, __global int *found) {
    if (x[get_global_id(0)] != y[get_global_id(0)]) *found = 1;
}"""


class Bus:
    """A driver copies ordinary memory to pinned memory on one core, at a fraction of the bus's
    speed. Here several cores fill one pinned chunk while the other is on its way."""

    def __init__(self, connection: Connection) -> None:
        self._connection, self._queue = connection, connection.queue()
        self._timer = connection.timer
        self._is_staged = quirks.is_across_a_bus(connection.handle) and copying_threads() > 1

    @cached_property
    def _chunks(self) -> list[Array]:
        return [self._connection.host_array(_CHUNK_BYTES) for _ in range(2)]

    def stages(self, nbytes: int) -> bool:
        return self._is_staged and nbytes >= _STAGE_FROM_BYTES

    def upload(self, buffer: cl.Buffer, data: Array) -> Stamps:
        if not self.stages(len(data)):
            return self._timer.timed(lambda: cl.enqueue_copy(self._queue, buffer, data))
        chunks, events = self._chunks, list[cl.Event]()
        self._queue.finish()
        started = time.perf_counter_ns()
        for index, start in enumerate(range(0, len(data), _CHUNK_BYTES)):
            if index >= 2:
                events[index - 2].wait()
            part = data[start : start + _CHUNK_BYTES]
            copy_bytes(chunk := chunks[index % 2][: len(part)], part)
            events.append(
                cl.enqueue_copy(self._queue, buffer, chunk, dst_offset=start, is_blocking=False)
            )
            self._queue.flush()
        events[-1].wait()
        # The copies on the host are part of the transfer, though no event covers them.
        took, end = time.perf_counter_ns() - started, self._timer.stamps(events[-1], started)[3]
        return end - took, end - took, end - took, end

    def download(self, into: Array, buffer: cl.Buffer) -> Stamps:
        if not self.stages(len(into)):
            return self._timer.timed(lambda: cl.enqueue_copy(self._queue, into, buffer))
        chunks, events = self._chunks, list[cl.Event]()
        parts = [into[start : start + _CHUNK_BYTES] for start in range(0, len(into), _CHUNK_BYTES)]
        self._queue.finish()
        started = time.perf_counter_ns()
        for index in range(len(parts) + 1):
            if index < len(parts):
                chunk, start = chunks[index % 2][: len(parts[index])], index * _CHUNK_BYTES
                events.append(
                    cl.enqueue_copy(self._queue, chunk, buffer, src_offset=start, is_blocking=False)
                )
                self._queue.flush()
            if index:
                events[index - 1].wait()
                copy_bytes(parts[index - 1], chunks[(index - 1) % 2][: len(parts[index - 1])])
        first = self._timer.stamps(events[0], started)
        return first[0], first[1], first[2], first[2] + time.perf_counter_ns() - started

    def holds(self, buffer: cl.Buffer, expected: Array | None) -> bool:
        """Whether the buffer has these bytes, or zeros for None."""
        size, start, step = buffer.size, 0, 2**14  # Most changes show at once.
        scratch = self._chunks[0] if self.stages(size) else self.scratch
        while start < size:
            chunk = scratch[: min(step, size - start)]
            cl.enqueue_copy(self._queue, chunk, buffer, src_offset=start)
            if not same_bytes(chunk, None if expected is None else expected[start : start + step]):
                return False
            start, step = start + step, len(scratch)
        return True

    @cached_property
    def scratch(self) -> Array:
        return np.empty(_CACHED_BYTES, np.uint8)

    def are_equal(self, first: cl.Buffer, second: cl.Buffer) -> bool:
        """Compares two buffers of whole words on the device, and downloads only the answer."""
        (kernel, flag), found = self._comparer, np.zeros(1, np.int32)
        cl.enqueue_copy(self._queue, flag, found)
        kernel.set_args(first, second, flag)
        cl.enqueue_nd_range_kernel(self._queue, kernel, (first.size // 4,), None)
        cl.enqueue_copy(self._queue, found, flag)
        return not found[0]

    @cached_property
    def _comparer(self) -> tuple[cl.Kernel, cl.Buffer]:
        context = self._connection.context
        (kernel,) = cl.Program(context, _DIFFER).build().all_kernels()
        return kernel, cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)


bus_of = cache(Bus)
