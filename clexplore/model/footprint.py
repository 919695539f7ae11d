"""What a result worked on, in few enough numbers to save with it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Sketch:
    """One array. Sizes count numbers, so a float4 is four."""

    name: str
    shape: tuple[int, ...]
    size: int
    nbytes: int
    used: int | None = None
    """How many of an input's numbers are not zero, or how many of an output's changed."""
    span: int | None = None
    """From the first number that changed to the last."""
    digest: str = ""
    """Empty if the contents are not known."""
    before: str = ""
    """For an output, the digest of what it started as; empty for a blank one."""
    rtol: float = 0.0
    """How far two ways of computing it may rightly differ."""
    sums: tuple[float, ...] = ()
    magnitudes: tuple[float, ...] = ()
    """With `sums`, for each of some equal parts: the sum of its absolute values."""
    extremes: tuple[float, ...] = ()


@dataclass(frozen=True)
class Footprint:
    inputs: tuple[Sketch, ...]
    outputs: tuple[Sketch, ...]
    work_items: int
    """Of all launches, without padding."""
    source: str
    """A digest of the source, whatever its macros."""
    strides: bool = False
    """The source asks how large its range is, so the range need not set how much it does."""
    arguments: dict[str, int] = field(default_factory=dict)
    """The integers among them."""
    macros: dict[str, int] = field(default_factory=dict)
    steps: int | None = None
    """As many as were asked for, of a loop that no condition ended."""
