"""Source text on its way to a compiler, and what comes back."""

import hashlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from clexplore.model.device import Device
from clexplore.model.errors import SourceLine
from clexplore.model.signature import Signature


@dataclass(frozen=True)
class Source:
    """OpenCL C as the user gave it."""

    text: str
    file: str = ""
    """Empty for a cell or a string."""
    first_line: int = 1
    folder: Path | None = None
    """Where its `#include "..."` lines look first; the current folder if None."""
    start: Path | None = None
    """Where relative include folders start; the current folder if None."""


@dataclass(frozen=True)
class Excerpt:
    """One line of source, numbered as the user's editor numbers it."""

    line: int
    text: str
    file: str = ""
    column: int | None = None

    @property
    def place(self) -> str:
        return f"{self.file} line {self.line}".strip()

    def told(self, deed: str) -> tuple[str, ...]:
        """For an error: where in a Python function something happened."""
        return f"{deed} on {self.place}:", *(self.listing() if self.text else ())

    def listing(self) -> list[str]:
        """The numbered line, with a caret under it if the column is known."""
        width, margin = 96, f"{self.line:>4} | "
        text = self.text.expandtabs(4)
        column = len(self.text[: (self.column or 1) - 1].expandtabs(4))
        if len(text) > width:
            start = max(0, column - width // 2)
            head, tail = "…" if start else "", "…" if start + width < len(text) else ""
            text, column = head + text[start : start + width] + tail, column - start + len(head)
        caret = [f"{'| ':>{len(margin)}}{' ' * column}^"] if self.column else []
        return [*map(SourceLine, [margin + text, *caret])]


@dataclass(frozen=True)
class Program:
    """Exactly what the compiler gets: one text, with its includes pasted in.

    Drivers disagree on whether `#line` counts in their messages, so none is used: `origins`
    leads from each line of the text back to the user's file and line.
    """

    text: str
    options: tuple[str, ...] = ()
    origins: tuple[tuple[str, int] | None, ...] = field(default=(), compare=False, repr=False)
    notes: tuple[str, ...] = field(default=(), compare=False)

    @cached_property
    def lines(self) -> list[str]:
        return self.text.split("\n")

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256("\0".join([self.text, *self.options]).encode()).hexdigest()

    def excerpt(self, line: int, column: int | None = None) -> Excerpt | None:
        """The user's line behind a line of the text; None for lines that clexplore added."""
        origin = self.origins[line - 1] if 0 < line <= len(self.origins) else None
        return origin and Excerpt(origin[1], self.lines[line - 1], origin[0], column)

    def excerpt_at(self, offset: int) -> Excerpt | None:
        line = self.text.count("\n", 0, offset) + 1
        return self.excerpt(line, offset - self.text.rfind("\n", 0, offset))

    def wrapped(self, before: str = "", after: str = "") -> "Program":
        """The program with generated code around it, and its origins still right."""
        before = before and before + "\n"
        return replace(
            self,
            text=f"{before}{self.text}\n{after}\n",
            origins=(None,) * before.count("\n") + self.origins,
        )


@dataclass(frozen=True)
class Diagnostic:
    """A compiler's error or warning."""

    severity: Literal["error", "warning"]
    message: str
    excerpt: Excerpt | None = None
    hint: str = ""

    def lines(self) -> list[str]:
        place = f"{self.excerpt.place}: " if self.excerpt else ""
        listing = self.excerpt.listing() if self.excerpt else []
        return [f"{place}{self.severity}: {self.message}", *listing, *filter(None, [self.hint])]


@dataclass(frozen=True, eq=False)
class Build:
    """A program that a device has compiled."""

    device: Device
    program: Program
    signatures: tuple[Signature, ...]
    warnings: tuple[Diagnostic, ...]
    log: str
    duration_ns: int
