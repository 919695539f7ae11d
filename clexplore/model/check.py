"""What a check or a watch saw."""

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
    is_extra: bool = False
    """Only the simulator looks for it, and a check is complete without it."""


@dataclass(frozen=True, eq=False)
class Check:
    ndrange: NDRange
    faults: tuple[Fault, ...]
    coverage: tuple[Coverage, ...] = ()
    simulated: tuple[Shape, ...] = ()
    """The groups that ran to their end, or an even choice of them; empty if all did."""
    seconds: float = 0.0
    is_replay: bool = False
    """Nobody asked for it: it looked for the cause of a crash or a wrong result."""
    checkers: tuple[str, ...] = ("simulator",)
    """Where it ran: `device`, `simulator`, or both."""
    outputs: str = ""
    """The checked copy's against the kernel's own: `same`, `close`, `different`, or `unsteady` if
    they have a right to differ. Empty if they were not compared."""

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
        """Every group and every line was checked for every kind of fault, extras apart."""
        needed = [each.groups for each in self.coverage if not each.is_extra]
        has_gaps = any(finding.kind == "not-checked" for finding in self.findings)
        return set(needed) == {self.total_groups} and not has_gaps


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
    remedy: str = ""
    """For the failure."""
