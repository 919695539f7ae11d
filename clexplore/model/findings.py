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
        # Causes of a wrong result or a crash.
        "swapped-dimensions",
        "integer-division",
        "overflow",
        "not-finite",
        "approximation",
        "fast-math",
        "unrepeatable",
        "build-dependent",
        "driver-disagrees",
        "recursion",
        "undefined-read",
        "private-memory",
    }
)


@dataclass(frozen=True)
class Finding:
    kind: str
    line: int | None
    message: str
    remedy: str = ""
    excerpts: tuple[Excerpt, ...] = ()
    step: int | None = None
    """The launch at which it happened, where it is of one."""

    @property
    def is_advice(self) -> bool:
        return self.kind not in FAULT_KINDS


@dataclass(frozen=True)
class Difference:
    index: tuple[int, ...]
    got: str
    expected: str


@dataclass(frozen=True)
class LargestError:
    """Among an output's finite values. Each measure may be largest at another element."""

    ulps: float
    """In gaps between neighbouring floats at the right value."""
    relative: float
    absolute: float
    typical_ulps: float
    """`absolute` in ULP of a typical right value: the fair measure where sums cancel."""

    @property
    def of_each(self) -> str:
        if self.relative >= 0.5:
            return f"{self.absolute:.3g}"
        return f"{_ulps(self.ulps)} (relative {self.relative:.2g}, absolute {self.absolute:.2g})"

    def __str__(self) -> str:
        if self.ulps <= 8 * self.typical_ulps or self.ulps <= 16:
            return self.of_each
        return (
            f"{self.absolute:.2g}, or {_ulps(self.typical_ulps)} of a typical value "
            f"(relative, up to {self.relative:.2g} near zero)"
        )


def _ulps(count: float) -> str:
    return f"{count:,.0f} ULP" if 10 <= count < 1e7 else f"{count:.2g} ULP"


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
    largest: LargestError | None = None
    """None for integers, and for floats that match exactly."""
    is_unsure: bool = False
    """It passed, but the errors are too large to tell rounding from a mistake."""
