"""The data behind `--inspect lines`."""

from dataclasses import dataclass

from clexplore.model.program import Excerpt


@dataclass(frozen=True)
class Line:
    """A line that holds a statement. Counts are over all work-items."""

    line: int
    file: str
    executions: int
    """How often its first statement began."""
    read_bytes: int
    """Of global memory."""
    written_bytes: int
    operations: int
    """Floating-point ones."""
    lane_use: float
    """The share of 32 neighbouring work-items that are active when one runs it; 0 if none does."""
    is_lane_use_estimated: bool = False
    assembly: tuple[str, ...] = ()
    most: int = 0
    """The executions of the work-item that has the most."""
    workers: int = 0
    """How many work-items run it at all."""


@dataclass(frozen=True)
class Mark:
    kind: str
    """`divergent-branch`, `divergent-loop`, `uncoalesced` or `bank-conflict`."""
    excerpt: Excerpt
    evidence: str


@dataclass(frozen=True, eq=False)
class Lines:
    unavailable: str = ""
    rows: tuple[Line, ...] = ()
    source: tuple[Excerpt, ...] = ()
    """The kernel and the functions that it calls."""
    marks: tuple[Mark, ...] = ()
    """What would hold a GPU back, by a model of one."""
    uncounted: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def is_exact(self) -> bool:
        """Of the executions, bytes and operations."""
        return not (self.unavailable or self.uncounted)
