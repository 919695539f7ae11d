"""The few shapes that every report is made of. All text in them is plain, and is escaped later."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from markupsafe import Markup

from clexplore.model.program import Excerpt

Tone = Literal["good", "bad", "warn", "note"]


@dataclass(frozen=True)
class Header:
    title: str
    subtitle: str = ""
    badge: str = ""
    tone: Tone = "note"


@dataclass(frozen=True)
class Stat:
    label: str
    value: str
    detail: str = ""
    major: bool = False


@dataclass(frozen=True)
class Stats:
    items: Sequence[Stat]


@dataclass(frozen=True)
class Facts:
    """Labelled lines."""

    items: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[int] = ()
    """The columns to align right."""
    tones: Sequence[Tone | None] = ()
    """For each row."""


@dataclass(frozen=True)
class Picture:
    draw: Callable[[], Markup]
    """Gives SVG. It is not called for plain text, which shows only the caption."""
    caption: str = ""


@dataclass(frozen=True)
class Gauge:
    label: str
    reading: str
    fraction: float
    tone: Tone = "note"
    remark: str = ""


@dataclass(frozen=True)
class Gauges:
    items: Sequence[Gauge]


@dataclass(frozen=True)
class Listing:
    """Source lines, numbered and highlighted."""

    excerpts: Sequence[Excerpt]


@dataclass(frozen=True)
class Annotation:
    excerpt: Excerpt
    cells: Sequence[str] = ()
    heat: float = 0.0
    """From 0 to 1, for the bar in the margin."""
    remarks: Sequence[str] = ()
    below: Sequence[str] = ()
    """Lines to set under it, such as its assembly."""


@dataclass(frozen=True)
class AnnotatedSource:
    """Source lines with figures and a bar in the margin."""

    headers: Sequence[str]
    lines: Sequence[Annotation]


@dataclass(frozen=True)
class Preformatted:
    text: str


@dataclass(frozen=True)
class Message:
    tone: Tone
    text: str
    remedy: str = ""
    details: Sequence["Block"] = ()


@dataclass(frozen=True)
class Row:
    """Side by side where there is room."""

    blocks: Sequence["Block"]


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    folded: bool = False
    """Closed until clicked; plain text shows only the title."""


Block = (
    Header
    | Stats
    | Facts
    | Table
    | Picture
    | Gauges
    | Listing
    | AnnotatedSource
    | Preformatted
    | Message
    | Row
    | Section
)
