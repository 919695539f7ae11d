"""What was found wrong with a kernel, or could be better."""

from dataclasses import dataclass

from clexplore.model.program import Excerpt
from clexplore.model.types import Array

FAULT_KINDS = frozenset(
    {
        "wrong-result",
        "out-of-bounds",
        "data-race",
        "barrier-divergence",
        "uninitialized",
        "division-by-zero",
        "misaligned",
        "not-checked",
    }
)


@dataclass(frozen=True)
class Finding:
    kind: str
    line: int | None
    message: str
    remedy: str = ""
    excerpts: tuple[Excerpt, ...] = ()

    @property
    def is_advice(self) -> bool:
        return self.kind not in FAULT_KINDS


@dataclass(frozen=True)
class Difference:
    index: tuple[int, ...]
    got: str
    expected: str


@dataclass(frozen=True, eq=False)
class Verification:
    """The outcome of one `--expect`."""

    subject: str
    """An output's name, or the text of a condition."""
    passed: bool
    message: str
    wrong: int = 0
    shape: tuple[int, ...] = ()
    differences: tuple[Difference, ...] = ()
    """The first few."""
    where: Array | None = None
    """The fraction of wrong elements in each cell of a coarse grid over the array."""
    only_unwritten: bool = False
    """Every wrong element still holds its value from before the launch."""
    is_partial: bool = False
    """The launch covered only part of the range, so the rest of the answer was not expected."""
