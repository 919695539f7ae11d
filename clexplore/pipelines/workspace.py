"""The device memory of a pipeline that is running, and the line of Python that it is at."""

import contextlib
import linecache
import math
import re
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import numpy as np

from clexplore.binding.arguments import Binder, Bound
from clexplore.binding.poison import poison
from clexplore.model import wording
from clexplore.model.errors import LaunchError
from clexplore.model.launch import Memory
from clexplore.model.ndrange import Shape
from clexplore.model.plan import Plan
from clexplore.model.program import Excerpt
from clexplore.model.schedule import Action, Copy, Fill, Step, Write
from clexplore.model.signature import Parameter, Signature
from clexplore.model.types import Array
from clexplore.pipelines.recorder import Recorder

current: ContextVar["Workspace | None"] = ContextVar("workspace", default=None)

MOST_UPLOADED_BYTES = 2**32
# Dropped buffers are kept for the loop's next turn, which then allocates nothing.
_SPARE_BYTES, _SPARE_COUNT = 2**27, 64
_PACKAGE = str(Path(__file__).parents[1])
_CELL = re.compile(r"ipykernel_\d+|<ipython-input")


class Workspace:
    def __init__(self, recorder: Recorder, plan: Plan) -> None:
        self.recorder = recorder
        self.queue = 0
        self.notes: dict[str, None] = {}
        self.is_closed = False
        self.has_poison = False
        self.own_ns = 0
        """Spent in clexplore's code, while the function ran."""
        self._is_poisoned, self._tracks_unset = plan.poison, plan.check or plan.poison
        self._blanks: dict[tuple[Shape, np.dtype[Any]], Memory] = {}
        self._scrubs = not (plan.function and plan.function.is_only_called)
        self._scrubbing: dict[Memory, Step] = {}
        self._spares: list[Memory] = []
        self._held_bytes = self._uploaded_bytes = 0
        self._origins: dict[tuple[CodeType, int], Excerpt] = {}
        self._homes: dict[Memory, int] = {}
        """The queue that each buffer was taken on."""

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        token = current.set(self)
        try:
            yield
        finally:
            current.reset(token)

    def close(self) -> None:
        """An array that outlives its run then holds nothing else of it."""
        self.is_closed = True
        del self.recorder, self._spares, self._homes, self._scrubbing, self._blanks

    @contextlib.contextmanager
    def on_queue(self, number: int) -> Iterator[None]:
        outer, self.queue = self.queue, number
        try:
            yield
        finally:
            self.queue = outer

    def origin(self, frame: FrameType | None = None) -> Excerpt | None:
        """The innermost line under way that is not clexplore's own."""
        frame = frame or sys._getframe(1)
        while frame and frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        if frame is None:
            return None
        file, key = frame.f_code.co_filename, (frame.f_code, frame.f_lineno)
        if key not in self._origins:
            text = linecache.getline(file, frame.f_lineno).rstrip()
            name = f"{frame.f_code.co_name}()," if _CELL.search(file) else Path(file).name
            self._origins[key] = Excerpt(frame.f_lineno, text, name)
        return self._origins[key]

    def add(self, action: Action) -> None:
        self.recorder.add(self.recorder.step(action, self.queue, self.origin()))

    def read(self, memory: Memory) -> Array:
        return self.recorder.read(memory, self.queue, self.origin())

    def write(self, memory: Memory, host: Array) -> None:
        self._uploaded_bytes += host.nbytes
        if self._uploaded_bytes > MOST_UPLOADED_BYTES:
            raise LaunchError(
                f"the pipeline has uploaded over {wording.byte_size(MOST_UPLOADED_BYTES)}, which "
                "is the limit, since every upload is kept for the replay.",
                "Give data that does not change as an argument, or run a part at a time.",
            )
        self.add(Write(memory, np.array(host, order="C")))

    def packed(self, host: Array, parameter: Parameter) -> tuple[Memory, Bound]:
        """As a cell would bind the array to the parameter."""
        alone = Signature("", (parameter,), 1, 1, 1, None, 0, 0)
        (bound,) = Binder(self.recorder.device).bind(alone, {parameter.name: host}, [])
        assert isinstance(bound.argument, Memory)
        self.notes.update(dict.fromkeys(filter(None, [bound.note])))
        return bound.argument, bound

    def replace(self, old: Memory, new: Memory) -> Memory:
        """The buffer to go on with, now that `new` has the contents of `old` in another layout."""
        self.hold(new.data.nbytes - old.data.nbytes)
        if old not in self.recorder.used:
            return replace(new, is_zero=old.is_zero, is_unset=old.is_unset)
        self.recorder.free([old])
        blank = replace(new, data=weightless_zeros(new.data.shape, new.data.dtype), is_zero=True)
        self.write(blank, new.data)
        return blank

    def take(
        self, shape: Shape, dtype: np.dtype[Any], zeroed: bool = False, unset: bool = False
    ) -> Memory:
        # One that another queue used would make this queue wait for it.
        wanted = (shape, dtype, self.queue)
        for index, spare in enumerate(self._spares):
            if (spare.data.shape, spare.data.dtype, self._homes[spare]) == wanted:
                del self._spares[index]
                if zeroed:
                    self.add(_zeroing(spare))
                elif unset and self._scrubs:
                    self._scrub(spare)
                return spare
        memory = self._new(shape, dtype, unset)
        self._homes[memory] = self.queue
        return memory

    def _new(self, shape: Shape, dtype: np.dtype[Any], unset: bool) -> Memory:
        self.hold(math.prod(shape) * dtype.itemsize)
        if unset and self._is_poisoned:
            self.has_poison = True
            return Memory(poison(shape, dtype), is_unset=True)
        return Memory(weightless_zeros(shape, dtype), is_zero=True, is_unset=unset)

    def _scrub(self, spare: Memory) -> None:
        """It may hold the right answer of an earlier launch, which would pass for a later one's."""
        if spare not in self._scrubbing:
            action: Action = _zeroing(spare)
            if self._tracks_unset:
                if (form := (spare.data.shape, spare.data.dtype)) not in self._blanks:
                    self._blanks[form] = self._new(*form, unset=True)
                action = Copy(self._blanks[form], spare)
            self._scrubbing[spare] = replace(self.recorder.step(action, self.queue), is_timed=False)
        self.recorder.add(self._scrubbing[spare])

    def give_back(self, memory: Memory) -> None:
        """Called when Python drops an array, which may be in the middle of anything."""
        if not self.is_closed and memory.image is None:
            self._homes.setdefault(memory, self.queue)
            self._spares.append(memory)

    def hold(self, nbytes: int) -> None:
        """Count another buffer against the device's memory, and free spares to make room."""
        device = self.recorder.device
        if nbytes > device.max_alloc_bytes:
            raise LaunchError(
                f"an array needs {wording.byte_size(nbytes)}, but the device's largest allocation "
                f"is {wording.byte_size(device.max_alloc_bytes)}.",
                "Use smaller arrays, or work in chunks.",
            )
        spare_bytes = sum(spare.data.nbytes for spare in self._spares)
        is_tight = self._held_bytes + nbytes > device.global_mem_bytes
        if is_tight or spare_bytes > _SPARE_BYTES or len(self._spares) > _SPARE_COUNT:
            freed, self._spares = self._spares, []
            self.recorder.free([memory for memory in freed if memory in self.recorder.used])
            self._held_bytes -= sum(memory.data.nbytes for memory in freed)
        if (needed := self._held_bytes + nbytes) > device.global_mem_bytes:
            raise LaunchError(
                f"the pipeline's arrays together need {wording.byte_size(needed)}, "
                f"but the device has {wording.byte_size(device.global_mem_bytes)}.",
                "An array is freed when no variable or list holds it. Keep fewer, or smaller ones.",
            )
        self._held_bytes += nbytes


def weightless_zeros(shape: Shape, dtype: np.dtype[Any]) -> Array:
    """The host holds one element for all, however many arrays a loop makes."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def _zeroing(memory: Memory) -> Fill:
    return Fill(memory, bytes(math.gcd(memory.data.nbytes, 64)))
