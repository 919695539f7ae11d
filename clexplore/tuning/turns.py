"""Lets the processes of one machine take turns on a device, one measurement at a time."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

from clexplore.engine.supervisor import is_cancelled
from clexplore.model.device import Device
from clexplore.model.errors import Cancelled, DeviceError
from clexplore.tuning.fingerprints import digest

# With these, processes that each see one card see different ones at the same position.
_VISIBILITY = (
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
)
_POLL_S = 0.002


@contextlib.contextmanager
def turn_on(device: Device) -> Iterator[None]:
    """The system frees the lock of a process that dies."""
    lock = filelock.FileLock(_lock_file(device))
    while True:
        try:
            lock.acquire(timeout=0.1, poll_interval=_POLL_S)
            break
        except filelock.Timeout:
            if is_cancelled():
                raise Cancelled from None
        except OSError as error:
            raise DeviceError(
                f"cannot lock {lock.lock_file}, by which processes take turns: {error.strerror}.",
                "Set TMPDIR to a folder that you may write.",
            ) from None
    try:
        yield
    finally:
        lock.release()


def _lock_file(device: Device) -> Path:
    name = "cpu"  # Every runtime for the CPU uses the same cores.
    if device.kind not in ("cpu", "simulator"):
        # An unset variable shows the cards in their own order.
        shown = next(filter(None, map(os.environ.get, _VISIBILITY)), "").split(",")
        place = device.position[1]
        name = digest(
            device.name, (shown[place].strip() if place < len(shown) else "") or str(place)
        )
    user = os.getuid() if hasattr(os, "getuid") else ""
    return Path(tempfile.gettempdir(), f"clexplore-turn-{user}-{name}.lock")
