"""Bytes that the parent and a worker both see.

`multiprocessing.shared_memory` is no use: in a container's small /dev/shm it kills the writer
with SIGBUS. Linux has memfd, which has no such limit and no name to leak. Elsewhere a temporary
file is written out in full first, so that a full disk is an error and not a signal.
"""

import contextlib
import itertools
import mmap
import os
import sys
import tempfile
import weakref
from functools import cached_property
from io import BufferedRandom
from pathlib import Path

import numpy as np

from clexplore.engine import windows
from clexplore.engine.copying import copy_bytes
from clexplore.engine.protocol import Segment
from clexplore.engine.spares import Spares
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
        if sys.platform == "win32":
            # A file that a worker still has open cannot be unlinked there.
            self.descriptor, name = windows.vanishing(self.descriptor, self.path), None
        release = weakref.finalize(self, _release, self.descriptor, name, os.getpid())
        self.close = uninterrupted(deliver_after=True)(release)


class _Pages(SharedFile):
    """A file that may hold one array after another."""

    def __init__(self) -> None:
        super().__init__()
        self.serial = next(_serials)

    @cached_property
    def view(self) -> Array:
        return np.frombuffer(_map(self.descriptor, os.fstat(self.descriptor).st_size), np.uint8)

    def append(self, data: Array) -> None:
        done = 0
        while done < len(data):
            done += os.write(self.descriptor, data[done : done + _CHUNK_BYTES].data)


class _Loan:
    """While one lives, its pages are in use."""


class _PrivateMapping(mmap.mmap):
    loan: _Loan | None


_spare_pages: Spares[_Pages] = Spares()
_spare_mappings: Spares[mmap.mmap] = Spares()


class SharedBytes:
    """Owned by the parent; a worker opens it through `segment`. Without contents, it holds any."""

    def __init__(self, nbytes: int, contents: Array | None = None) -> None:
        self._pages, self._loan = _spare_pages.take(nbytes, nbytes), None
        try:
            if self._pages is None:
                self._pages = _Pages()
                if contents is None and self._pages.in_memory:
                    os.ftruncate(self._pages.descriptor, nbytes)
                else:
                    data = np.zeros(nbytes, np.uint8) if contents is None else as_bytes(contents)
                    self._pages.append(data)
            elif contents is not None:
                copy_bytes(self._pages.view, as_bytes(contents))
            pages = self._pages
            home = pages.serial if pages.in_memory else None
            self.segment = Segment(pages.path, nbytes, next(_serials), home=home)
            if pages.in_memory and _spare_pages.lend(nbytes, pages, nbytes, loan := _Loan()):
                self._loan = loan
        except BaseException as error:
            # A notebook keeps the last traceback, and with it this object.
            self.close()
            if not isinstance(error, OSError):
                raise
            raise _no_room(nbytes, error) from None

    @uninterrupted(deliver_after=True)
    def close(self) -> None:
        if self._pages and not self._loan:
            self._pages.close()
        self._pages = self._loan = None

    def array_like(self, like: Array) -> Array:
        """The contents as a private array, which outlives this object."""
        assert self._pages
        if like.nbytes >= _MAP_FROM_BYTES and self._pages.in_memory:
            mapping = _PrivateMapping(self._pages.descriptor, like.nbytes, access=mmap.ACCESS_COPY)
            mapping.loan = self._loan
            return np.frombuffer(mapping, like.dtype).reshape(like.shape)
        array = np.empty(like.shape, like.dtype)
        with open_shared(self.segment) as file:
            file.readinto(as_bytes(array).data)
        return array


class SharedLog:
    """Many arrays behind one descriptor."""

    def __init__(self) -> None:
        self._pages, self.nbytes = _Pages(), 0
        self.close = self._pages.close

    def append(self, data: Array) -> Segment:
        try:
            self._pages.append(as_bytes(data))
        except OSError as error:
            raise _no_room(data.nbytes, error) from None
        self.nbytes += data.nbytes
        return Segment(self._pages.path, data.nbytes, self._pages.serial, self.nbytes - data.nbytes)


def _no_room(nbytes: int, error: OSError) -> LaunchError:
    return LaunchError(
        f"cannot share {wording.byte_size(nbytes)} with the worker: {error.strerror}.",
        "Free some memory, or use smaller arrays."
        if has_memfd()
        else "Free some space in the temporary folder, or point TMPDIR at a larger one.",
    )


def _release(descriptor: int, path: str | None, owner: int) -> None:
    os.close(descriptor)
    if path and os.getpid() == owner:
        with contextlib.suppress(OSError):
            Path(path).unlink()


def open_shared(segment: Segment) -> BufferedRandom:
    if sys.platform == "win32":
        return open(segment.path, "r+b", opener=windows.open_vanishing)
    return Path(segment.path).open("r+b")


def attach(segment: Segment) -> Array:
    """The worker's view of a segment."""
    key, nbytes = segment.home, segment.nbytes
    if (mapping := _spare_mappings.take(key, nbytes)) is None:
        with open_shared(segment) as file:
            mapping = _map(file.fileno(), nbytes)
    array = np.frombuffer(mapping, np.uint8)
    if key is not None:
        _spare_mappings.lend(key, mapping, nbytes, array)
    return array


def _map(descriptor: int, nbytes: int) -> mmap.mmap:
    if _POPULATE:
        # Faulting pages in one at a time would show up in the transfer's event.
        return mmap.mmap(descriptor, nbytes, mmap.MAP_SHARED | _POPULATE)
    return mmap.mmap(descriptor, nbytes)
