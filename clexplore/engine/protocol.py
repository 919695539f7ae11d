"""What the parent and its worker say to each other.

Every request is complete in itself, so a fresh worker can answer any of them.
"""

from dataclasses import dataclass
from typing import Literal

from clexplore.model.launch import ImageFormat, LocalMemory, Sampler
from clexplore.model.ndrange import NDRange
from clexplore.model.signature import Signature
from clexplore.model.timing import Event

BUILD_LIMIT_S = 120.0
TRANSFER_LIMIT_S = 120.0
END_OF_OUTPUT = b"\0clexplore: end of output\0"
"""Written to both output streams before each reply, so the parent knows that it has read all."""

Activity = Literal["starting", "building", "transferring", "launching"]


@dataclass(frozen=True)
class Segment:
    """Shared bytes, as another process opens them."""

    path: str
    nbytes: int
    serial: int
    """Paths are used again; this is not."""


@dataclass(frozen=True)
class Code:
    position: tuple[int, int]
    text: str
    options: tuple[str, ...]


@dataclass(frozen=True)
class MemoryRef:
    key: int
    name: str
    nbytes: int
    contents: Segment | None
    """None for zeros."""
    writable: bool
    image: ImageFormat | None


@dataclass(frozen=True)
class Call:
    code: Code
    kernel: str
    ndrange: NDRange
    arguments: tuple[MemoryRef | bytes | LocalMemory | Sampler | None, ...]
    timeout_s: float


@dataclass(frozen=True)
class ListDevices:
    """Answered with a list of devices."""


@dataclass(frozen=True)
class Compile:
    code: Code
    binary: bytes | None = None
    """Another worker's result for the same code, to load in place of compiling."""


@dataclass(frozen=True)
class Compiled:
    log: str
    signatures: tuple[Signature, ...] | None
    """None if the build failed. Parameters have no types yet, and may have no names."""
    duration_ns: int


@dataclass(frozen=True)
class GetBinary:
    """Answered with bytes."""

    code: Code


@dataclass(frozen=True)
class Execute:
    call: Call
    fresh: bool
    """Put the inputs back first, rather than go on from the last launch."""
    resend: bool = False
    """Upload even what is on the device already, for the sake of the events."""


@dataclass(frozen=True)
class Overrun:
    """Changed bytes in a guard zone, as offsets from the start of the buffer."""

    key: int
    first: int
    last: int


@dataclass(frozen=True)
class Executed:
    events: tuple[Event, ...]
    wall_ns: int
    overruns: tuple[Overrun, ...]


@dataclass(frozen=True)
class Holds:
    """Answered with whether the memory now holds these bytes, or zeros for None."""

    key: int
    contents: Segment | None


@dataclass(frozen=True)
class Download:
    """Answered with the transfer's event."""

    key: int
    into: Segment


@dataclass(frozen=True)
class Sample:
    """Answered with an (event time, wall time) pair for each launch."""

    call: Call
    count: int
    seconds: float
    """Stop early, after at least one launch, once this has passed."""
    restore: frozenset[int]
    cold: bool


@dataclass(frozen=True)
class Release:
    keys: tuple[int, ...]


@dataclass(frozen=True)
class Deadline:
    """Sent while a request is under way: what the worker does next, and how long it may take."""

    activity: Activity
    seconds: float


@dataclass(frozen=True)
class Refusal:
    """The reply when the driver gives an error."""

    status: str
    """Such as INVALID_WORK_GROUP_SIZE."""
    routine: str
    detail: str = ""


DATA_LOST = Refusal("no data", "the worker")
"""The request goes on from an earlier one, which a worker before this one answered."""

Request = ListDevices | Compile | GetBinary | Execute | Holds | Download | Sample | Release
