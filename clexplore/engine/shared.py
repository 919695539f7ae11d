"""Bytes that the parent and a worker both see.

`multiprocessing.shared_memory` is no use: in a container's small /dev/shm it kills the writer
with SIGBUS. Linux has memfd, which has no such limit and no name to leak. Elsewhere a temporary
file is written out in full first, so that a full disk is an error and not a signal.
"""

import contextlib
import itertools
import mmap
import os
import tempfile
import weakref
from pathlib import Path

import numpy as np

from clexplore.engine.protocol import Segment
from clexplore.model import wording
from clexplore.model.errors import LaunchError
from clexplore.model.interrupts import uninterrupted
from clexplore.model.types import Array

# A mapping costs a descriptor for as long as it lives, so only large arrays are worth one.
_MAP_FROM_BYTES = 32 * 2**20
_CHUNK_BYTES = 4 * 2**20
_POPULATE = getattr(mmap, "MAP_POPULATE", 0)

_serials = itertools.count()


def has_memfd() -> bool:
    return hasattr(os, "memfd_create") and Path(f"/proc/{os.getpid()}/fd").is_dir()


def file_prefix(owner: int) -> str:
    return f"clexplore-{owner}-"


def as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


class SharedFile:
    """An empty file, in memory where that can be, that a worker opens by its path."""

    @uninterrupted(deliver_after=True)
    def __init__(self) -> None:
        self.in_memory = has_memfd()
        if self.in_memory:
            self.descriptor = os.memfd_create("clexplore")
            self.path = f"/proc/{os.getpid()}/fd/{self.descriptor}"
        else:
            self.descriptor, self.path = tempfile.mkstemp(prefix=file_prefix(os.getpid()))
        name = None if self.in_memory else self.path
        release = weakref.finalize(self, _release, self.descriptor, name, os.getpid())
        self.close = uninterrupted(deliver_after=True)(release)


class SharedBytes(SharedFile):
    """Owned by the parent; a worker opens it through `segment`."""

    def __init__(self, nbytes: int, contents: Array | None = None) -> None:
        try:
            super().__init__()
            self.segment = Segment(self.path, nbytes, next(_serials))
            if contents is not None:
                self._write(as_bytes(contents))
            elif self.in_memory:
                os.ftruncate(self.descriptor, nbytes)
            else:
                self._write(np.zeros(nbytes, np.uint8))
        except BaseException as error:
            # A notebook keeps the last traceback, and with it this object.
            if hasattr(self, "close"):
                self.close()
            if not isinstance(error, OSError):
                raise
            raise self._no_room(nbytes, error) from None

    def _no_room(self, nbytes: int, error: OSError) -> LaunchError:
        return LaunchError(
            f"cannot share {wording.byte_size(nbytes)} with the worker: {error.strerror}.",
            "Free some memory, or use smaller arrays."
            if self.in_memory
            else "Free some space in the temporary folder, or point TMPDIR at a larger one.",
        )

    def _write(self, data: Array) -> None:
        done = 0
        while done < len(data):
            done += os.write(self.descriptor, data[done : done + _CHUNK_BYTES].data)

    def array_like(self, like: Array) -> Array:
        """The contents as a private array, which outlives this object."""
        if like.nbytes >= _MAP_FROM_BYTES and self.in_memory:
            mapping = mmap.mmap(self.descriptor, like.nbytes, access=mmap.ACCESS_COPY)
            return np.frombuffer(mapping, like.dtype).reshape(like.shape)
        array = np.empty(like.shape, like.dtype)
        with Path(self.segment.path).open("rb") as file:
            file.readinto(as_bytes(array).data)
        return array


class SharedLog(SharedBytes):
    """Many arrays behind one descriptor."""

    def __init__(self) -> None:
        super().__init__(0)
        self._end = 0

    def append(self, data: Array) -> Segment:
        try:
            self._write(as_bytes(data))
        except OSError as error:
            raise self._no_room(data.nbytes, error) from None
        self._end += data.nbytes
        return Segment(self.path, data.nbytes, self.segment.serial, self._end - data.nbytes)


def _release(descriptor: int, path: str | None, owner: int) -> None:
    os.close(descriptor)
    if path and os.getpid() == owner:
        with contextlib.suppress(OSError):
            Path(path).unlink()


def attach(segment: Segment) -> Array:
    """The worker's view of a segment. It is unmapped when the last reference goes."""
    with Path(segment.path).open("r+b") as file:
        if _POPULATE:
            # Faulting pages in one at a time would show up in the transfer's event.
            mapping = mmap.mmap(file.fileno(), segment.nbytes, mmap.MAP_SHARED | _POPULATE)
        else:
            mapping = mmap.mmap(file.fileno(), segment.nbytes)
    return np.frombuffer(mapping, np.uint8)
