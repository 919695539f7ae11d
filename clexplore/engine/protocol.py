"""What the parent and its worker say to each other.

Every request is complete in itself, so a fresh worker can answer any of them.
"""

from dataclasses import dataclass
from typing import Literal

from clexplore.model.launch import ImageFormat, LocalMemory, Sampler
from clexplore.model.ndrange import NDRange
from clexplore.model.signature import Signature
from clexplore.model.timing import Event, EventKind
from clexplore.model.types import Array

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
    offset: int = 0
    home: int | None = None
    """Names the pages, where they may hold other bytes later and are worth keeping mapped."""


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


@dataclass(frozen=True, eq=False)
class Call:
    code: Code
    kernel: str
    ndrange: NDRange
    arguments: tuple[int | bytes | LocalMemory | Sampler | None, ...]
    timeout_s: float


@dataclass(frozen=True)
class Command:
    kind: EventKind
    queue: int
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    call: Call | None = None
    pattern: bytes = b""
    data: Segment | None = None


@dataclass(frozen=True)
class Script:
    """A whole schedule. Its commands and calls name memories by their place in `memories`."""

    position: tuple[int, int]
    memories: tuple[MemoryRef, ...]
    commands: tuple[Command, ...]
    frees: dict[int, tuple[int, ...]]
    """The memories that are freed before the command of each index."""


@dataclass(frozen=True)
class ListDevices:
    """Answered with a list of devices."""


@dataclass(frozen=True)
class ListPlatforms:
    """Answered with their names, those without a device included."""


@dataclass(frozen=True)
class Calibrate:
    """Answered with the nanoseconds in a tick of the device's events, or 0 for dummy times."""

    position: tuple[int, int]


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
    script: Script
    kept: frozenset[int] = frozenset()
    """The keys of the memories that go on from the last request. All others are put back first."""
    resend: bool = False
    """Upload even what is on the device already, for the sake of the events."""
    stepwise_from: int | None = None
    """From this command on, wait for each and check the guard zones, so a fault has its step."""


@dataclass(frozen=True)
class Overrun:
    """Changed bytes in a guard zone, as offsets from the start of the buffer."""

    key: int
    first: int
    last: int


@dataclass(frozen=True)
class Executed:
    uploads: tuple[Event, ...]
    stamps: Array
    """Queued, submitted, start and end, for each command that ran."""
    wall_ns: int
    overruns: tuple[Overrun, ...]


@dataclass(frozen=True)
class Holds:
    """Answered with whether the memory now holds these bytes, or zeros for None."""

    key: int
    contents: Segment | None


@dataclass(frozen=True)
class Download:
    """Answered with the transfer's event; or, with no segment to go into, with the bytes."""

    key: int
    into: Segment | None


@dataclass(frozen=True)
class Sample:
    """Answered with an (event time, wall time) pair for each replay, and with the stamps of those
    around the median, by their event times."""

    script: Script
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
    command: int = 0


TRANSFERRING = Deadline("transferring", TRANSFER_LIMIT_S)


@dataclass(frozen=True)
class Refusal:
    """The reply when the driver gives an error."""

    status: str
    """Such as INVALID_WORK_GROUP_SIZE."""
    routine: str
    detail: str = ""


DATA_LOST = Refusal("no data", "the worker")
"""The request goes on from an earlier one, which a worker before this one answered."""

Request = (
    ListDevices
    | ListPlatforms
    | Calibrate
    | Compile
    | GetBinary
    | Execute
    | Holds
    | Download
    | Sample
    | Release
)


def span_ns(stamps: Array) -> int:
    """From the first start to the last end."""
    return int(stamps[:, 3].max() - stamps[:, 2].min()) if len(stamps) else 0
