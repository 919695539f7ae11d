"""Copies of a launch's arguments, taken in their place on its queue so that nothing waits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl
from pyopencl import Buffer, CommandQueue
from pyopencl._cl import _enqueue_copy_buffer, _enqueue_copy_image_to_buffer, _enqueue_read_buffer

from clexplore.binding.images import sampler
from clexplore.model.launch import ImageFormat
from clexplore.model.recording import KeptArgument
from clexplore.model.types import Array
from clexplore.profiling.recording.log import status

UNSET = object()
ASKED_BYTES = "_clexplore_bytes"
"""Set on a memory pool's block, whose spare room at the end would hide an overrun."""


class CannotKeep(Exception):
    """The text is a clause that says why."""


@dataclass
class _Region:
    """Of a buffer; or all of an image."""

    memory: Any
    start: int
    end: int
    image: ImageFormat | None = None


class Snapshot:
    """Knows its size before anything is copied. Raises CannotKeep."""

    def __init__(self, values: Sequence[Any]) -> None:
        self._parts: list[Any] = []
        self._events: list[Any] = []
        regions = {
            index: _region(value)
            for index, value in enumerate(values)
            if isinstance(value, cl.MemoryObjectHolder)
        }
        found = self._join(regions)
        self.arguments = tuple(
            found.get(index) or self._other(index, value) for index, value in enumerate(values)
        )
        self.nbytes = sum(
            part.end - part.start if isinstance(part, _Region) else part.nbytes
            for part in self._parts
        )

    def _join(self, regions: dict[int, _Region]) -> dict[int, KeptArgument]:
        """One part for each run of regions that overlap."""
        found, parts = {}, self._parts
        for index, own in sorted(regions.items(), key=lambda p: (p[1].memory.int_ptr, p[1].start)):
            if (
                parts
                and parts[-1].memory.int_ptr == own.memory.int_ptr
                and own.start < parts[-1].end
            ):
                parts[-1].end = max(parts[-1].end, own.end)
            else:
                parts.append(_Region(**vars(own)))
            offset, nbytes = own.start - parts[-1].start, own.end - own.start
            kind: Any = "image" if own.image else "buffer"
            found[index] = KeptArgument(kind, len(parts) - 1, offset, nbytes, own.image)
        return found

    def _other(self, index: int, value: Any) -> KeptArgument:
        if value is None:
            return KeptArgument("null")
        if value is UNSET:
            raise CannotKeep(f"its argument {index} was set before the recording began")
        if isinstance(value, bytes):
            self._parts.append(np.frombuffer(value, np.uint8))
            return KeptArgument("value", len(self._parts) - 1, 0, len(value))
        if isinstance(value, cl.LocalMemory):
            return KeptArgument("local", nbytes=value.size)
        if isinstance(value, cl.Sampler):
            return KeptArgument("sampler", sampler=sampler(value))
        raise CannotKeep(f"its argument {index} is {value}, which the worker cannot be given")

    def take(self, queue: Any, enqueue: Callable[..., Any], wait_for: Any) -> list[Any]:
        """Copies on the device: a read might block, and some buffers cannot be read at all."""
        # Held, because a driver may forget a context that only its buffers refer to.
        self._context, self._device = context, _ = queue.context, queue.device
        for place, part in enumerate(self._parts):
            if isinstance(part, _Region):
                copy = Buffer(context, cl.mem_flags.READ_WRITE, size := part.end - part.start)
                how: tuple[Any, ...]
                if part.image:
                    shape = part.image.size
                    how = _enqueue_copy_image_to_buffer, part.memory, copy, (0,) * len(shape), shape
                else:
                    how = _enqueue_copy_buffer, part.memory, copy, size, part.start
                self._events.append(enqueue(size, *how, 0, wait_for))
                self._parts[place] = copy
        return self._events

    @property
    def is_taken(self) -> bool:
        return not any(map(status, self._events))

    def fetch(self) -> tuple[Array, ...]:
        """To the host, through a queue of our own, on which nothing else waits."""
        data, queue = list(self._parts), CommandQueue(self._context, self._device)
        for place, part in enumerate(data):
            if isinstance(part, Buffer):
                data[place] = np.empty(part.size, np.uint8)
                _enqueue_read_buffer(queue, part, data[place])
        return tuple(data)


def _name(constants: Any, value: int) -> str:
    return str(constants.to_string(value, "%d"))


def _region(memory: Any) -> _Region:
    if memory.type == cl.mem_object_type.BUFFER:
        # Through its parent, so that sub-buffers of one buffer are seen to overlap.
        parent, start = memory.associated_memobject, memory.offset
        size = getattr(memory, ASKED_BYTES, 0) or memory.get_info(cl.mem_info.SIZE)
        return _Region(memory, 0, size) if parent is None else _Region(parent, start, start + size)
    if memory.type not in (cl.mem_object_type.IMAGE2D, cl.mem_object_type.IMAGE3D):
        kind = _name(cl.mem_object_type, memory.type)
        raise CannotKeep(f"it takes an object of type {kind}, which the worker cannot be given")
    order = _name(cl.channel_order, memory.format.channel_order)
    channel_type = _name(cl.channel_type, memory.format.channel_data_type)
    size = int(np.prod(memory.shape)) * memory.element_size
    return _Region(memory, 0, size, ImageFormat(order, channel_type, tuple(memory.shape)))
