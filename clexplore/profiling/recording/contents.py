"""Checksums of what crosses between host and device, to find data that comes back unchanged."""

import zlib
from collections import Counter
from typing import Any

import numpy as np
import pyopencl as cl

from clexplore.profiling.advice import RoundTrips

# Flags and sums that happen to be equal are no round trip.
_LEAST_BYTES = 256
# Each line's transfers are compared until either is used up, so that the cost stays bounded.
_BUDGET_BYTES, _BUDGET_COUNT = 32 * 2**20, 64
_REMEMBERED = 1024


class Contents:
    def __init__(self) -> None:
        self.trips = RoundTrips()
        self._summed: Counter[int] = Counter()
        self._latest: dict[tuple[str, int], tuple[bool, int, int, int]] = {}

    def is_due(self, place: int, nbytes: int) -> bool:
        done = self._summed[place]
        is_spent = done >= _BUDGET_COUNT or (done >= 2 and done * nbytes >= _BUDGET_BYTES)
        return nbytes >= _LEAST_BYTES and not is_spent

    def moved(self, place: int, is_upload: bool, memory: Any, host: Any, is_summed: bool) -> None:
        """Holds a transfer against the last one of its buffer, and of its host array."""
        data = as_bytes(host)
        keys = [("device", memory.int_ptr), ("host", data.ctypes.data)]
        earlier = [self._latest.pop(key, None) for key in keys]
        if not is_summed:
            return
        self._summed[place] += 1
        checksum = zlib.crc32(data.data)
        # A download fills its array anew, so only its buffer has a past.
        for last in dict.fromkeys(earlier if is_upload else earlier[:1]):
            if last and last[0] != is_upload and last[2] == data.nbytes:
                self.trips.compared[last[1], place] += 1
                if last[3] == checksum:
                    self.trips.unchanged[last[1], place] += 1
        self._latest |= dict.fromkeys(keys, (is_upload, place, data.nbytes, checksum))
        while len(self._latest) > _REMEMBERED:
            del self._latest[next(iter(self._latest))]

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
