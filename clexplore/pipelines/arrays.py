"""Arrays that stay on the device while a pipeline runs."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np

from clexplore.binding import packing
from clexplore.binding.arguments import Bound
from clexplore.binding.numbers import Misfit, convert
from clexplore.model import wording
from clexplore.model.errors import ArgumentError, OptionError
from clexplore.model.launch import Memory
from clexplore.model.ndrange import Shape
from clexplore.model.schedule import Copy, Fill
from clexplore.model.types import Array
from clexplore.pipelines.workspace import Workspace, current
from clexplore.planning.scope import to_shape

_MOST_QUEUES = 16


class DeviceArray:
    """Made by `clexplore.zeros` and its kin, and of a pipeline's array arguments."""

    def __init__(self, workspace: Workspace, shape: Shape, dtype: np.dtype[Any], memory: Memory):
        self.shape, self.dtype, self.workspace = shape, dtype, workspace
        self.memory = memory
        self.bound: Bound | None = None
        """The way back to `dtype`, once a kernel has needed the data in another layout."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return self.shape[0] if self.shape else 1

    def get(self) -> Array:
        """A NumPy copy, after all the launches so far have run."""
        with self._working() as workspace:
            data = workspace.read(self.memory)
            array = self.in_own_form(data)
            return np.array(array) if data is self.memory.data else array

    def set(self, array: Any) -> None:
        """Upload an array of this shape, or copy another device array."""
        with self._working() as workspace:
            if isinstance(array, DeviceArray):
                theirs, ours = array.checked(workspace).memory, self.memory
                if (array.shape, array.dtype, _layout(theirs)) == (
                    self.shape,
                    self.dtype,
                    _layout(ours),
                ) and not ours.image:
                    if theirs is not ours:
                        workspace.add(Copy(theirs, ours))
                    return
                array = array.get()
            host = packing.to_array(array)
            if host.shape != self.shape:
                raise ArgumentError(
                    f"set() got shape {host.shape}, but the device array has {self.shape}.",
                    "Give that shape, or use fill() for one value.",
                )
            if host.dtype != self.dtype:
                host = _converted(host, self.dtype)
            if self.bound:
                host = workspace.packed(host, self.bound.parameter)[0].data
            workspace.write(self.memory, host)

    def fill(self, value: Any) -> None:
        with self._working() as workspace:
            one = packing.to_array(value)
            if one.ndim and not self.dtype.names:
                raise ArgumentError("fill() takes one value.", "Use set() for an array.")
            one = np.array(value, self.dtype) if self.dtype.names else _converted(one, self.dtype)
            # A driver fills only with patterns whose length is a power of two.
            if self.bound or self.dtype.itemsize not in (1, 2, 4, 8, 16, 32, 64, 128):
                self.set(np.broadcast_to(one, self.shape))
            else:
                workspace.add(Fill(self.memory, one.tobytes()))

    def copy(self) -> "DeviceArray":
        with self._working() as workspace:
            if self.memory.image:
                return to_device(self.get())
            data = self.memory.data
            twin = DeviceArray(
                workspace, self.shape, self.dtype, workspace.take(data.shape, data.dtype)
            )
            twin.bound = self.bound
            workspace.add(Copy(self.memory, twin.memory))
            return twin

    def __deepcopy__(self, _: object = None) -> "DeviceArray":
        return self.copy()

    __copy__ = __deepcopy__

    def in_own_form(self, data: Array) -> Array:
        """The device's contents in this array's shape and type."""
        return self.bound.read(data) if self.bound else data

    def convert_for(self, parameter: Any) -> None:
        """Lay the data out as a kernel's parameter needs it, by way of the host."""
        workspace, old = self.workspace, self.memory
        memory, self.bound = workspace.packed(self.in_own_form(workspace.read(old)), parameter)
        self.memory = workspace.replace(old, memory)

    def checked(self, workspace: Workspace | None) -> "DeviceArray":
        if self.workspace is not workspace:
            raise OptionError(
                "this device array belongs to a run that has ended, and its data is gone."
                if self.workspace.is_closed
                else "this device array belongs to a pipeline that is running elsewhere.",
                "Return it from the pipeline, or call get() there, to keep it as a NumPy array.",
            )
        return self

    @contextmanager
    def _working(self) -> Iterator[Workspace]:
        self.checked(current.get())
        own_ns, started = self.workspace.own_ns, time.perf_counter_ns()
        try:
            yield self.workspace
        except Misfit as misfit:
            raise ArgumentError(f"for a device array of {self.dtype}, {misfit}") from None
        self.workspace.own_ns = own_ns + time.perf_counter_ns() - started

    def _not_on_the_host(self, *_: Any, **__: Any) -> NoReturn:
        self.checked(current.get())
        raise OptionError(
            "a device array has no values that Python can see or compute with.",
            "Read it with get(), change it with set() or fill(), or launch a kernel on it.",
        )

    __array__ = __getitem__ = __setitem__ = __iter__ = __bool__ = _not_on_the_host
    __float__ = __int__ = __lt__ = __le__ = __gt__ = __ge__ = _not_on_the_host
    __add__ = __sub__ = __mul__ = __truediv__ = __neg__ = _not_on_the_host
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __eq__ = __ne__ = _not_on_the_host
    __hash__ = object.__hash__

    def __del__(self) -> None:
        self.workspace.give_back(self.memory)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.dtype} {self.shape}>"


def _layout(memory: Memory) -> tuple[Any, ...]:
    return memory.data.dtype, memory.data.shape, memory.image


def _converted(host: Array, dtype: np.dtype[Any]) -> Array:
    return host.astype(dtype) if dtype.kind == "c" else convert(host, dtype, str(dtype))


def _workspace(what: str) -> Workspace:
    if (workspace := current.get()) is None:
        raise OptionError(
            f"clexplore.{what} works only inside a pipeline.",
            "Put it in a function under @clexplore.pipeline, and call that. Outside, use NumPy.",
        )
    return workspace


def _new(what: str, shape: Any, dtype: Any, **kind: bool) -> DeviceArray:
    workspace, element = _workspace(f"{what}()"), checked_dtype(dtype)
    size = to_shape(tuple(shape) if isinstance(shape, list) else shape, f"{what}()")
    if min(size, default=1) < 1:
        raise ArgumentError(f"{what}() got the shape {size}, and OpenCL has no empty buffers.")
    size, element = size + element.shape, element.base
    return DeviceArray(workspace, size, element, workspace.take(size, element, **kind))


def checked_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        found: np.dtype[Any] = np.dtype(dtype)
    except TypeError:
        raise ArgumentError(
            f"{dtype!r} is not a NumPy dtype.", "Give one such as np.float32."
        ) from None
    if found.hasobject or found.kind in "UMm" or not found.itemsize:
        raise ArgumentError(f"a device array holds numbers or records, not {found}.")
    return found


def zeros(shape: Any, dtype: Any = np.float32) -> DeviceArray:
    """A new device array, inside a pipeline."""
    return _new("zeros", shape, dtype, zeroed=True)


def empty(shape: Any, dtype: Any = np.float32) -> DeviceArray:
    """A new device array that may hold anything. A check finds reads of what nothing wrote."""
    return _new("empty", shape, dtype, unset=True)


def zeros_like(array: Any, dtype: Any = None) -> DeviceArray:
    like = array if isinstance(array, DeviceArray) else np.asarray(array)
    return _new("zeros_like", like.shape, like.dtype if dtype is None else dtype, zeroed=True)


def to_device(array: Any) -> DeviceArray:
    """A device array with a copy of the data. The upload is a step on the current queue."""
    if isinstance(array, DeviceArray):
        return array.copy()
    _workspace("to_device()")
    try:
        host = packing.to_array(array)
    except Misfit as misfit:
        raise ArgumentError(f"to_device(): {misfit}") from None
    made = _new("to_device", host.shape, host.dtype)
    made.set(host)
    return made


@contextmanager
def queue(number: int) -> Iterator[None]:
    """Send what is inside to another queue. Steps still wait for the buffers that they use."""
    workspace = _workspace("queue()")
    if not isinstance(number, int | np.integer) or not 0 <= number < _MOST_QUEUES:
        raise OptionError(
            f"a queue is a number from 0 to {_MOST_QUEUES - 1}, not {number!r}.",
            f"To share {wording.count(2, 'queue')} among chunks, write clexplore.queue(i % 2).",
        )
    with workspace.on_queue(int(number)):
        yield
