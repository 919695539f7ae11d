"""The data behind the views of `--inspect`.

A view that could not be had has its reason in `unavailable`, and holds no figures.
"""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from clexplore.model.program import Excerpt
from clexplore.model.types import Array

WARP = 32
"""Neighbouring work-items that the model of a GPU runs in step."""
SEGMENT_BYTES = 32
BANKS, BANK_BYTES = 32, 4
CYCLES_FOR_SEGMENT = 2
"""A GPU's memory feeds each compute unit about 16 bytes a cycle; a pass of the banks takes one."""


def _nothing() -> Array:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class Unit:
    """What one compute unit did."""

    groups: int
    busy_ns: int
    """The time for which it held at least one group."""
    done_ns: int
    resident: int
    """The most groups that it held at once."""


@dataclass(frozen=True)
class Straggler:
    """The longest group, by each group's best time in several traces, which noise cannot raise."""

    group: tuple[int, ...]
    duration_ns: int
    typical_ns: int
    delay_ns: int
    """How much longer the busiest unit ran because its groups were slower than the typical one."""


@dataclass(frozen=True, eq=False)
class Timeline:
    """When and where each work-group ran. The arrays go by group id, dimension 0 fastest."""

    unavailable: str = ""
    unit: Array = field(default_factory=_nothing)
    start_ns: Array = field(default_factory=_nothing)
    """From the start of the first group."""
    end_ns: Array = field(default_factory=_nothing)
    num_groups: tuple[int, ...] = ()
    units: tuple[Unit, ...] = ()
    lanes: str = ""
    """What `unit` is: a reported `unit` or `core`; an inferred `thread` or `slot`."""
    clock: str = ""
    straggler: Straggler | None = None
    overhead: float | None = None
    """How much longer the traced launch takes than the plain one, as a fraction."""
    overhead_interval: tuple[float, float] | None = None
    outputs: str = ""
    """Against the plain launch's: `same`, `close`, `different`, or `unsteady` if those vary."""
    notes: tuple[str, ...] = ()

    @cached_property
    def groups(self) -> Any:
        """One record for each work-group: `groups[7].end_ns`, or `groups.end_ns` for all."""
        columns = [self.unit, self.start_ns, self.end_ns]
        layout = np.dtype([(name, np.int64) for name in ("unit", "start_ns", "end_ns")])
        return np.rec.fromarrays(columns, dtype=layout)

    @property
    def lanes_inferred(self) -> bool:
        return self.lanes in ("thread", "slot")

    @property
    def span_ns(self) -> int:
        return max((unit.done_ns for unit in self.units), default=0)

    @property
    def units_used(self) -> int:
        return sum(unit.groups > 0 for unit in self.units)

    @property
    def resident(self) -> int:
        return max((unit.resident for unit in self.units), default=0)

    @property
    def waves(self) -> float:
        """How many times the groups would fill every unit."""
        return len(self.unit) / max(self.resident * len(self.units), 1)

    @property
    def tail_ns(self) -> int:
        """From when the first unit had no work left, to the end: all of it, if one had none."""
        return self.span_ns - min((unit.done_ns for unit in self.units), default=0)

    @property
    def busy(self) -> float:
        """The mean share of the launch for which a unit held a group."""
        return sum(unit.busy_ns for unit in self.units) / max(self.span_ns * len(self.units), 1)


@dataclass(frozen=True, eq=False)
class Access:
    """One place in the source reading, or writing, one buffer. Counts are for the whole launch."""

    buffer: str
    space: str
    """`global`, `constant` or `local`."""
    kind: str
    """`read`, `write`, or `atomic`, which does both."""
    expression: str
    excerpt: Excerpt | None
    count: int
    bytes: int
    requests: int = 0
    """How often 32 neighbouring work-items make it in step."""
    steps: int = 0
    """What the requests take: segments of global memory, or passes of the local banks."""
    fewest_steps: int = 0
    """What they would take if the same bytes lay side by side."""
    items: Array = field(default_factory=_nothing)
    """With `offsets` and `first`, some of one group's accesses: the work-item's local index."""
    offsets: Array = field(default_factory=_nothing)
    """In bytes from the start of the buffer."""
    first: Array = field(default_factory=_nothing)
    """Whether the access is part of the first request."""
    most: int = 0
    """The count of the work-item that makes it most often."""
    workers: int = 0
    """How many work-items make it at all."""

    @property
    def read_bytes(self) -> int:
        return 0 if self.kind == "write" else self.bytes

    @property
    def written_bytes(self) -> int:
        return 0 if self.kind == "read" else self.bytes

    @property
    def excess(self) -> float:
        """1 is perfectly coalesced, or free of bank conflicts."""
        return self.steps / self.fewest_steps if self.fewest_steps else 1.0

    @property
    def cycles_for_step(self) -> int:
        return 1 if self.space == "local" else CYCLES_FOR_SEGMENT


@dataclass(frozen=True)
class BufferTraffic:
    name: str
    space: str
    size: int | None
    """In bytes, for the kernel's buffer arguments."""
    read_bytes: int
    written_bytes: int
    excess: float = 1.0
    """As for an access, but sharing segments among accesses that follow each other closely."""


@dataclass(frozen=True, eq=False)
class Traffic:
    """The memory that a launch's source asks for, before any optimiser or cache."""

    unavailable: str = ""
    accesses: tuple[Access, ...] = ()
    buffers: tuple[BufferTraffic, ...] = ()
    flops: int | None = None
    sampled_items: int = 0
    """All of them, except in results that the first release saved."""
    total_items: int = 0
    uncounted: tuple[str, ...] = ()
    """Accesses that could not be traced, which make the totals lower bounds."""
    notes: tuple[str, ...] = ()

    @property
    def is_scaled(self) -> bool:
        return self.sampled_items < self.total_items

    @property
    def is_exact(self) -> bool:
        return not (self.unavailable or self.is_scaled or self.uncounted)

    @property
    def read_bytes(self) -> int | None:
        """Of global memory."""
        total = sum(b.read_bytes for b in self.buffers if b.space == "global")
        return None if self.unavailable else total

    @property
    def written_bytes(self) -> int | None:
        total = sum(b.written_bytes for b in self.buffers if b.space == "global")
        return None if self.unavailable else total

    @property
    def model_cycles(self) -> int | None:
        """What the model of a GPU spends on memory, over all units. For ranking kernels only."""
        total = sum(access.steps * access.cycles_for_step for access in self.accesses)
        return None if self.unavailable else total


@dataclass(frozen=True)
class Ceilings:
    """The best that small test kernels reached on a device. Rates are for one second."""

    bandwidth: float
    flops: float
    double_flops: float | None
    upload: float
    download: float
    empty_kernel_ns: float
    launch_ns: float
    """From enqueue to completion of an empty kernel, by the host's clock."""
    measured_on: str
    measuring_ns: float
    was_busy: bool = False
    """Other programs were using the processors, so these figures may be too low."""


@dataclass(frozen=True)
class Amount:
    value: float
    source: str
    """`given` by the user; or estimated, from `counters` or the sizes of the `buffers`."""

    @property
    def is_estimate(self) -> bool:
        return self.source != "given"


@dataclass(frozen=True, eq=False)
class Roofline:
    """A kernel against its device's measured limits."""

    unavailable: str = ""
    ceilings: Ceilings | None = None
    time_ns: float = 0.0
    bytes: Amount | None = None
    flops: Amount | None = None
    is_double: bool = False
    notes: tuple[str, ...] = ()

    @property
    def peak_flops(self) -> float | None:
        if self.ceilings is None:
            return None
        return self.ceilings.double_flops if self.is_double else self.ceilings.flops

    def rate(self, amount: Amount) -> float:
        return amount.value / max(self.time_ns, 1) * 1e9

    @property
    def intensity(self) -> float | None:
        """Operations for each byte."""
        if self.bytes and self.flops and self.bytes.value and self.flops.value:
            return self.flops.value / self.bytes.value
        return None

    @property
    def shares(self) -> dict[str, float]:
        """The kernel's rate over the ceiling, for `memory` and `arithmetic` where known."""
        found = {}
        if self.ceilings and self.bytes and self.bytes.value:
            found["memory"] = self.rate(self.bytes) / self.ceilings.bandwidth
        if self.peak_flops and self.flops and self.flops.value:
            found["arithmetic"] = self.rate(self.flops) / self.peak_flops
        return found

    @property
    def bound(self) -> str | None:
        """The ceiling that the kernel is nearest to."""
        return max(self.shares, key=self.shares.__getitem__, default=None)

    @property
    def fraction(self) -> float | None:
        """Of that ceiling. None above it: the bytes or operations are then not all real."""
        share = max(self.shares.values(), default=None)
        return share if share is not None and share <= 1 else None


@dataclass(frozen=True)
class Occupancy:
    """How many groups an NVIDIA compute unit can hold at once, calculated from its resources."""

    allowed: dict[str, int]
    """By each resource alone."""
    warps_in_group: int
    most_warps: int

    @property
    def groups(self) -> int:
        return min(self.allowed.values())

    @property
    def limits(self) -> list[str]:
        return [name for name, groups in self.allowed.items() if groups == self.groups]

    @property
    def fraction(self) -> float:
        return self.groups * self.warps_in_group / self.most_warps


@dataclass(frozen=True, eq=False)
class Code:
    """What the compiler made of a kernel. None stands for what the driver does not tell."""

    unavailable: str = ""
    log: str = ""
    options: tuple[str, ...] = ()
    binary_bytes: int | None = None
    language: str = ""
    """Of `assembly`: `PTX`, `machine code`, or nothing."""
    assembly: str = ""
    registers: int | None = None
    spill_store_bytes: int | None = None
    spill_load_bytes: int | None = None
    local_mem_bytes: int | None = None
    private_mem_bytes: int | None = None
    occupancy: Occupancy | None = None
    build_ns: int | None = None
    """This and the launches are by the wall clock, in a new process with no compiler cache."""
    first_launch_ns: int | None = None
    later_launch_ns: int | None = None
    notes: tuple[str, ...] = ()
