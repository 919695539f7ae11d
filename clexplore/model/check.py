"""What the simulator saw."""

import math
from dataclasses import dataclass

from clexplore.model.findings import Finding
from clexplore.model.ndrange import NDRange, Shape
from clexplore.model.program import Excerpt


@dataclass(frozen=True)
class Role:
    """The work-items of one group that play the same part in a fault."""

    label: str
    local_ids: tuple[Shape, ...]


@dataclass(frozen=True)
class Fault:
    """A finding, and who is involved in it."""

    finding: Finding
    groups: tuple[Shape, ...] = ()
    """The groups in which it was seen; `roles` are those within the first."""
    roles: tuple[Role, ...] = ()


@dataclass(frozen=True)
class Coverage:
    """How far one kind of fault was looked for."""

    subject: str
    groups: int
    """How many ran to their end."""
    limit: str = ""
    """Why not all of them did, as a clause."""


@dataclass(frozen=True, eq=False)
class Check:
    ndrange: NDRange
    faults: tuple[Fault, ...]
    coverage: tuple[Coverage, ...] = ()
    simulated: tuple[Shape, ...] = ()
    """The groups that ran to their end; empty if all did."""
    seconds: float = 0.0
    is_replay: bool = False
    """Nobody asked for it: it looked for the cause of a crash or a wrong result."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(fault.finding for fault in self.faults)

    @property
    def total_groups(self) -> int:
        return math.prod(self.ndrange.num_groups or ())

    @property
    def found_fault(self) -> bool:
        return any(f.kind != "not-checked" and not f.is_advice for f in self.findings)

    @property
    def is_complete(self) -> bool:
        """Every group was checked for every kind of fault."""
        return bool(self.coverage) and all(c.groups == self.total_groups for c in self.coverage)


@dataclass(frozen=True)
class Step:
    """One thing that a watched work-item did."""

    number: int
    """Its place among all the steps, from 1."""
    excerpt: Excerpt
    kind: str
    """`assign`, `branch`, `call` or `return`."""
    subject: str
    """What was assigned, with its indices worked out; or the condition, or the call."""
    value: str


@dataclass(frozen=True, eq=False)
class Watch:
    work_item: Shape
    group: Shape
    local_id: Shape
    steps: tuple[Step, ...] = ()
    """The first and the last, if there were too many to keep."""
    total_steps: int = 0
    """As far as it was followed."""
    failure: str = ""
    """Why it was not followed to its end, as a clause."""
    cautions: tuple[str, ...] = ()
