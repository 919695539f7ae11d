"""Reads Oclgrind's reports, which exist only as text. Any text at all can be given."""

import re
from dataclasses import dataclass
from typing import Literal

from clexplore.model.ndrange import Shape

Kind = Literal["access", "index", "misaligned", "race", "divergence", "uninitialized", "other"]

_TRIPLE = r"\((\d{1,20}),(\d{1,20}),(\d{1,20})\)"
_ENTITY = re.compile(
    rf"\t(?:Entity|First entity|Second entity|Work-item|Work-group): *"
    rf"(?:Global\([\d,]*\) Local{_TRIPLE} )?(?:Group)?{_TRIPLE}"
)
_PLACE = re.compile(r"\tAt line (\d{1,9})(?: \(column (\d{1,9})\))? of ")
_ADDRESS = re.compile(r"(\w+) memory address 0x([0-9a-f]{1,16})\b")
_SIZE = re.compile(r"of size (\d{1,9})\b")
_INDEX = re.compile(r"Index \((-?\d{1,20})\) exceeds static array size \((\d{1,20})\)")
_ARRIVED = re.compile(r"\tOnly (\d{1,9}) out of \d+ work-items")
_POINTER_SPACE = re.compile(r"(?:addrspace\((\d)\))?\* [%@g]\S*(?:, align| inbounds)")
_MANGLED = re.compile(r"@_Z(\d{1,3})(\w+)")
_SPACES = {"1": "global", "2": "constant", "3": "local"}
_KINDS: tuple[tuple[str, Kind], ...] = (
    (r"Invalid (read|write) of size", "access"),
    (r"Index \(", "index"),
    (r"Invalid memory (load|store) - .* not aligned|Unaligned address", "misaligned"),
    (r"(Read|Write)-write data race", "race"),
    (r"Work-group divergence|Work-item finished without waiting", "divergence"),
    (r"Uninitialized |Controlflow depends on|Instruction depends on", "uninitialized"),
)


@dataclass(frozen=True)
class Actor:
    """Who did it, and where. The ids are the simulator's own, in three dimensions."""

    group: Shape | None = None
    local_id: Shape | None = None
    """None for a whole group, as in an asynchronous copy."""
    line: int = 0
    column: int = 0
    instruction: str = ""

    @property
    def built_in(self) -> str:
        """The built-in function that it calls, if any."""
        found = _MANGLED.search(self.instruction)
        return found[2][: int(found[1])] if found else ""

    @property
    def is_atomic(self) -> bool:
        return self.built_in.startswith("atom")

    @property
    def writes(self) -> bool:
        is_store = self.instruction.startswith("store ")
        return is_store or self.is_atomic or bool(re.search(r"vstore|write_im", self.instruction))


@dataclass(frozen=True)
class Report:
    kind: Kind
    headline: str
    actors: tuple[Actor, ...]
    """At least one; two for a race, or for work-items at different barriers."""
    space: str = ""
    address: int = 0
    size: int = 0
    """The bytes accessed; for `index`, the array's length."""
    index: int = 0
    arrived: int | None = None
    """How many work-items reached a barrier that the others never did."""

    @property
    def writes(self) -> bool:
        if self.kind == "access":
            return self.headline.startswith("Invalid write")
        return self.actors[0].writes


def split_address(address: int, space: str) -> tuple[int, int]:
    """A buffer's number and a byte offset, which is negative just before that buffer."""
    bits = 32 if space == "private" else 48
    signed = address - 2**64 * (address >= 2**63)
    buffer = (signed + 2 ** (bits - 1)) >> bits
    return buffer, signed - (buffer << bits)


def parse(text: str) -> list[Report]:
    """A report is a headline and the lines after it that start with a tab.

    The text may have been cut short, so the last is dropped if it lacks one of its places.
    """
    blocks: list[list[str]] = []
    is_open = False
    for line in text.split("\n")[:-1]:
        if line.startswith("\t"):
            if is_open:
                blocks[-1].append(line)
        elif is_open := bool(line):
            blocks.append([line])
    if is_open and not _is_finished(blocks[-1]):
        blocks.pop()
    return [_report(block[0], block[1:]) for block in blocks if len(block) > 1]


def _is_finished(block: list[str]) -> bool:
    if "without waiting" in block[0]:
        return True
    is_pair = "data race" in block[0] or any(line.startswith("\tWork-item:") for line in block)
    return sum(line.startswith(("\tAt line", "\tDebugging")) for line in block) > is_pair


def _report(headline: str, body: list[str]) -> Report:
    kind: Kind = next((kind for pattern, kind in _KINDS if re.match(pattern, headline)), "other")
    actors = _actors(body)
    if kind == "index":
        if not (found := _INDEX.match(headline)):
            return Report("other", headline, actors)
        index = int(found[1]) - 2**64 * (int(found[1]) >= 2**63)
        pointer = _POINTER_SPACE.search(actors[0].instruction)
        space = _SPACES.get(pointer[1], "private") if pointer else ""
        return Report(kind, headline, actors, space, size=int(found[2]), index=index)
    address, size = _ADDRESS.search(headline), _SIZE.search(headline)
    if kind in ("access", "race") and (not address or (kind == "race" and len(actors) < 2)):
        kind = "other"
    return Report(
        kind,
        headline,
        actors,
        address[1] if address else "",
        int(address[2], 16) if address else 0,
        int(size[1]) if size else 0,
        arrived=next((int(m[1]) for m in map(_ARRIVED.match, body) if m), None),
    )


def _actors(body: list[str]) -> tuple[Actor, ...]:
    actors = []
    group = local_id = None
    instruction, is_echo = "", False
    for line in body:
        if is_echo:  # A line of the user's source, which may look like anything.
            is_echo = False
        elif entity := _ENTITY.match(line):
            group = tuple(map(int, entity.groups()[3:]))
            local_id = tuple(map(int, entity.groups()[:3])) if entity[1] else None
        elif line.startswith("\t  "):
            instruction = line.strip()
        elif place := _PLACE.match(line):
            actors.append(Actor(group, local_id, int(place[1]), int(place[2] or 0), instruction))
            local_id, is_echo = None, True
        elif line.startswith("\tDebugging information not available"):
            actors.append(Actor(group, local_id, instruction=instruction))
            local_id = None
    return tuple(actors) or (Actor(group, local_id, instruction=instruction),)
