"""Whether other programs are using the processors that a CPU device runs on."""

import contextlib
import os
import time
from pathlib import Path

from clexplore.model.device import Device

_STATISTICS = Path("/proc/stat")
_WATCH_S, _WATCHES = 0.1, 10
_IDLE_SHARE_NEEDED = 0.75


def is_busy(device: Device) -> bool:
    """Call while the device is idle. False where the system does not say."""
    # A burst, such as the browser painting or a worker starting, is waited out.
    return device.kind == "cpu" and all(_is_busy_now(device) for _ in range(_WATCHES))


def _is_busy_now(device: Device) -> bool:
    if not (before := _ticks()):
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
