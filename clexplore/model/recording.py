"""What a profiled program did, as plain data."""

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np

from clexplore.model.device import Device
from clexplore.model.findings import Finding
from clexplore.model.launch import ImageFormat, Sampler
from clexplore.model.ndrange import NDRange
from clexplore.model.trace import Trace
from clexplore.model.types import Array

OVER_LIMIT = "its data would have passed the limit"
TRANSFER_KINDS = ("upload", "download", "copy")
# Each instant of the wall time goes to the first of these that was under way, or else to Python.
_USES = {
    "kernels": ("kernel",),
    "transfers": (*TRANSFER_KINDS, "fill", "map"),
    "builds": ("build",),
    "profiling": ("profiling",),
    "driver": ("wait",),
}


@dataclass(frozen=True)
class KernelSource:
    """A kernel as its program was built."""

    name: str
    text: str
    options: tuple[str, ...]
    folder: str = ""
    """The working folder at the time, where relative paths started."""
    pasted: str = ""
    """The text with its includes as they were then; empty if it has none."""


@dataclass(frozen=True, eq=False)
class KeptArgument:
    kind: Literal["buffer", "image", "value", "local", "sampler", "null"]
    place: int = 0
    """Which of the launch's `data` holds it. Sub-buffers that overlap share one."""
    offset: int = 0
    nbytes: int = 0
    image: ImageFormat | None = None
    sampler: Sampler | None = None


@dataclass(frozen=True, eq=False)
class KeptLaunch:
    step: int
    source: KernelSource
    ndrange: NDRange
    arguments: tuple[KeptArgument, ...]
    data: tuple[Array, ...]
    """Bytes, as they were just before the launch."""

    def __post_init__(self) -> None:
        for each in self.arguments:
            if each.kind in ("buffer", "image", "value") and not (
                0 <= each.place < len(self.data)
                and 0 <= each.offset <= self.data[each.place].nbytes - each.nbytes
            ):
                raise ValueError(f"an argument of step {self.step} lies outside its data")

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in self.data)


@dataclass(frozen=True, eq=False)
class Recording:
    title: str
    wall_ns: int
    trace: Trace
    """Times count from the start of the recording. Host threads are the queues -1, -2 and so on."""
    devices: tuple[Device, ...]
    """For each queue."""
    findings: tuple[Finding, ...] = ()
    cautions: tuple[str, ...] = ()
    """What was not seen, or not timed."""
    kept: tuple[KeptLaunch, ...] = ()
    unkept: dict[int, str] = field(default_factory=dict)
    """By place in the trace's activities: why launches could not be kept, though asked for."""
    limit_bytes: int = 0
    error: str = ""
    """The exception that ended the program."""
    is_data_left_out: bool = False
    """Launches were kept, but it was saved without them."""
    in_flags: bool = True

    def __post_init__(self) -> None:
        if any(each.queue >= len(self.devices) for each in self.trace.activities):
            raise ValueError("a queue has no device")
        if any(not 0 <= each.step < len(self.trace.launches) for each in self.kept):
            raise ValueError("data is kept for a step that is not there")

    @cached_property
    def kept_by_step(self) -> dict[int, KeptLaunch]:
        return {each.step: each for each in self.kept}

    @property
    def kernels(self) -> dict[str, dict[str, int]]:
        """Totals by name, for other readers of the JSON."""
        totals = self.trace.kernels.items()
        return {name: {"count": each.count, "total_ns": each.total_ns} for name, each in totals}

    @property
    def transfers(self) -> dict[str, dict[str, int]]:
        """Totals by direction, likewise."""
        found = {kind: Counter[str]() for kind in TRANSFER_KINDS}
        for (kind, _), each in self.trace.totals.items():
            if kind in found:
                found[kind].update(count=each.count, total_ns=each.total_ns, bytes=each.nbytes)
        return {kind: dict(total) for kind, total in found.items() if total}

    @cached_property
    def shares(self) -> dict[str, int]:
        """Where the wall time went. The parts add up to it."""
        trace, found = self.trace, dict[str, int]()
        kinds: list[str] = []
        for use, more in _USES.items():
            kinds.extend(more)
            places = np.flatnonzero(trace.where(lambda each: each.kind in kinds))
            found[use] = trace.busy_ns(places) - sum(found.values())
        return found | {"Python": self.wall_ns - sum(found.values())}
