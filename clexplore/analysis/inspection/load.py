"""Whether other programs are using the processors that a CPU device runs on."""

import contextlib
import os
import time
from pathlib import Path

from clexplore.model.device import Device

_STATISTICS = Path("/proc/stat")
_WATCH_S = 0.1
_IDLE_SHARE_NEEDED = 0.75


def is_busy(device: Device) -> bool:
    """Call while the device is idle. False where the system does not say."""
    if device.kind != "cpu" or not (before := _ticks()):
        return False
    time.sleep(_WATCH_S)
    idle_shares = [
        (idle - before[name][0]) / (total - before[name][1])
        for name, (idle, total) in _ticks().items()
        if name in before and total > before[name][1]
    ]
    return sum(idle_shares) < _IDLE_SHARE_NEEDED * min(device.compute_units, len(idle_shares))


def _ticks() -> dict[str, tuple[int, int]]:
    """Idle and total time of each processor that this process may use."""
    ticks = {}
    with contextlib.suppress(OSError, AttributeError, ValueError, IndexError):
        ours = {f"cpu{number}" for number in os.sched_getaffinity(0)}
        for name, *fields in map(str.split, _STATISTICS.read_text().splitlines()):
            if name in ours:
                # The fourth and fifth are idle and waiting for a disk; later ones repeat the first.
                counts = [int(field) for field in fields[:8]]
                ticks[name] = counts[3] + counts[4], sum(counts)
    return ticks
