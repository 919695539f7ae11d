"""Measured times."""

from dataclasses import dataclass
from typing import Literal

from clexplore.model import wording

StopReason = Literal["tight", "budget", "cap", "repeat", "dropped"]

# With fewer samples, even the extremes bracket the median less than 95% of the time.
FEWEST_FOR_INTERVAL = 6
_TICKS_TO_TRUST = 20
BY_HOST = (
    "This driver's events hold no times, so these are by the wall clock. They include the cost "
    "of each launch, and queues do not overlap."
)


@dataclass(frozen=True)
class Timing:
    """A kernel's time from its events, without transfers."""

    median_ns: float
    interval_ns: tuple[float, float]
    """A 95% confidence interval of the median, no narrower than the timer's resolution."""
    samples_ns: tuple[int, ...]
    resolution_ns: int
    stopped: StopReason
    wall_ns: float = 0.0
    """The median time from enqueue to completion, by the host's clock."""
    cold: bool = False
    is_by_host: bool = False
    """The driver's events hold no times, so these are the host's."""

    def __repr__(self) -> str:
        launches = wording.count(len(self.samples_ns), "launch", "launches")
        return f"<Timing {wording.duration(self.median_ns)}, median of {launches}>"

    @property
    def spread(self) -> float:
        """Half the interval, as a fraction of the median."""
        return (self.interval_ns[1] - self.interval_ns[0]) / 2 / max(self.median_ns, 1)

    @property
    def warnings(self) -> list[str]:
        if self.is_by_host:
            return [BY_HOST]
        found = []
        if self.median_ns < _TICKS_TO_TRUST * self.resolution_ns:
            found.append(
                f"This time is too near the timer's resolution of "
                f"{wording.duration(self.resolution_ns)} to trust. Give the kernel more work."
            )
        # The wall clock also counts the launch and the wake-up, so only a wide gap is a fault.
        too_long = self.median_ns > 1.2 * self.wall_ns + 2 * self.resolution_ns
        too_short = self.wall_ns > 2e7 and self.median_ns < self.wall_ns / 3
        if self.wall_ns and (too_long or too_short):
            found.append(
                f"The driver's event time ({wording.duration(self.median_ns)}) disagrees with the "
                f"wall clock ({wording.duration(self.wall_ns)}). Another program may be "
                "using the device."
            )
        return found


EventKind = Literal[
    "upload", "kernel", "download", "copy", "fill", "map", "build", "wait", "profiling"
]
"""Only a profile has the last four."""


@dataclass(frozen=True)
class Event:
    """One command's four profiling stamps, on the device's clock."""

    kind: EventKind
    name: str
    queued_ns: int
    submitted_ns: int
    start_ns: int
    end_ns: int
    nbytes: int = 0

    @property
    def duration_ns(self) -> int:
        return self.end_ns - self.start_ns


@dataclass(frozen=True)
class Overheads:
    """What a launch cost besides the kernel's own time."""

    build_ns: int | None = None
    """None if an earlier build was used again."""
    first_launch_ns: int = 0
    """By the wall clock, so it includes any compiling that the driver left until then."""
    upload_ns: int = 0
    download_ns: int = 0


@dataclass(frozen=True)
class Work:
    """What one launch does, by the user's own count; and what a pipeline leaves to Python."""

    bytes: float | None = None
    flops: float | None = None
    python_ns: int = 0
    """Of a function that reads or sends data, in its own code. No timing includes this."""

    def hides(self, other: "Work", gain_ns: float) -> bool:
        """Whether a gain on the device may only be work that moved into Python."""
        # It is measured once, so a small difference is noise.
        return self.python_ns - other.python_ns > max(gain_ns, other.python_ns)

    def rates(self, timing: Timing) -> list[str]:
        seconds = max(timing.median_ns, 1) / 1e9
        amounts = ((self.bytes, "B"), (self.flops, "FLOP"))
        return [wording.rate(amount / seconds, unit) for amount, unit in amounts if amount]
