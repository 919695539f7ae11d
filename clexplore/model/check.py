"""What the simulator saw."""

from dataclasses import dataclass

from clexplore.model.findings import Finding


@dataclass(frozen=True, eq=False)
class Check:
    findings: tuple[Finding, ...]


@dataclass(frozen=True, eq=False)
class Watch:
    work_item: tuple[int, ...]
