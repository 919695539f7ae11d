"""Checksums of what crosses between host and device, to find data that comes back unchanged."""

import zlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl

from clexplore.profiling.advice import RoundTrips

# Flags and sums that happen to be equal are no round trip.
_LEAST_BYTES = 256
# A line's transfers are compared until either is used up, so that the cost stays bounded.
_BUDGET_BYTES, _BUDGET_COUNT = 32 * 2**20, 64
_TOTAL_BYTES = 2**30
_REMEMBERED = 1024


@dataclass
class Moved:
    place: int
    is_upload: bool
    context: int
    memory: int
    """Both are handles."""
    host: Any


@dataclass(frozen=True)
class _Seen:
    place: int
    is_upload: bool
    context: int
    nbytes: int
    checksum: int


class Contents:
    def __init__(self) -> None:
        self.trips = RoundTrips()
        self._summed: Counter[int] = Counter()
        self._total = 0
        self._latest: dict[tuple[str, int], _Seen] = {}

    def _is_due(self, place: int, nbytes: int) -> bool:
        done = self._summed[place]
        is_spent = done >= _BUDGET_COUNT or (done >= 2 and done * nbytes >= _BUDGET_BYTES)
        return nbytes >= _LEAST_BYTES and not is_spent and self._total + nbytes <= _TOTAL_BYTES

    def compare(self, moved: Moved, is_there: bool) -> bool:
        """Holds a transfer against the last one of its buffer, and of its host array.

        Returns whether the data was read. That of a download that did not block is not there yet.
        """
        data, place = as_bytes(moved.host), moved.place
        keys = [("device", moved.memory), ("host", data.ctypes.data)]
        of_buffer, of_array = (self._latest.pop(key, None) for key in keys)
        if not is_there or not self._is_due(place, data.nbytes):
            return False
        self._summed[place] += 1
        self._total += data.nbytes
        now = _Seen(place, moved.is_upload, moved.context, data.nbytes, zlib.crc32(data.data))
        # A download fills its array anew, so only its buffer has a past.
        of_array = of_array if moved.is_upload else None
        for last in dict.fromkeys([of_buffer, of_array]):
            # Between contexts, the way through the host is the only one.
            if not last or (last.context, last.nbytes) != (now.context, now.nbytes):
                continue
            if last.is_upload != now.is_upload:
                self.trips.compared[last.place, place] += 1
                # Flags that are cleared and stay clear are equal by chance.
                if last.checksum == now.checksum and (last is of_array or data.any()):
                    self.trips.unchanged[last.place, place] += 1
        self._latest |= dict.fromkeys(keys, now)
        while len(self._latest) > _REMEMBERED:
            del self._latest[next(iter(self._latest))]
        return True

    def forget(self, memory: Any) -> None:
        """A new buffer may have the handle of one that is gone."""
        self._latest.pop(("device", memory.int_ptr), None)


def as_bytes(host: Any) -> np.ndarray[Any, Any]:
    """Memory that pyopencl has accepted, and so is contiguous in some order."""
    if isinstance(host, np.ndarray):
        return np.asarray(host).ravel("K").view(np.uint8)
    return (
        np.frombuffer(host, np.uint8)
        if memoryview(host).c_contiguous
        else as_bytes(np.asarray(host))
    )


def is_pinned(host: Any) -> bool:
    """Whether it lies in a mapped buffer, which is how OpenCL gives pinned memory."""
    while isinstance(host, np.ndarray | memoryview):
        host = host.base if isinstance(host, np.ndarray) else host.obj
    return isinstance(host, cl.MemoryMap)
