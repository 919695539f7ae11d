"""What either checker saw, in the user's terms: which work-item, line, array and element."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from clexplore.model.ndrange import Shape

Kind = Literal[
    "outside", "null", "index", "image", "misaligned", "division", "race", "divergence",
    "disagreement", "unwaited",
    "partial", "unset", "unreturned", "other",
]  # fmt: skip

STRAYS = ("outside", "null", "index", "image")


@dataclass(frozen=True)
class Who:
    """With no local id it is a whole group; with no group, someone unknown."""

    group: Shape = ()
    local_id: Shape | None = None
    global_id: Shape | None = None

    def __str__(self) -> str:
        if self.global_id:
            return f"work-item {self.global_id}"
        return f"group {self.group}" if self.group else "another work-item"

    @property
    def order(self) -> Shape:
        """Dimension 0 counts fastest."""
        return (self.global_id or (*(self.local_id or ()), *self.group))[::-1]


@dataclass(frozen=True)
class Actor:
    who: Who
    line: int
    column: int
    writes: bool = False


@dataclass(frozen=True)
class Target:
    """An array, as far as it is known."""

    name: str = ""
    space: str = "some"
    element_bytes: int = 0
    extents: tuple[int, ...] = ()
    rank: int = 1
    line: int = 0
    """Where it is declared; 0 for an argument."""

    @property
    def label(self) -> str:
        return f"`{self.name}`" if self.name else f"an array in {self.space} memory"

    def element(self, offset: int) -> str:
        """Such as `tile[3][7]`."""
        if self.space == "image":
            at = np.unravel_index(offset // self.element_bytes, self.extents, order="F")
            return f"pixel {tuple(map(int, at))} of {self.label}"
        if not self.name or not self.element_bytes or (self.rank > 1 and not self.extents):
            return self.label
        index, inner = offset // self.element_bytes, ""
        for extent in reversed(self.extents[1:]):
            index, inner = index // extent, f"[{index % extent}]{inner}"
        return f"`{self.name}[{index}]{inner}`" if self.rank else self.label


@dataclass(frozen=True)
class Sighting:
    kind: Kind
    actors: tuple[Actor, ...]
    """Two for a race, for different barriers, or for a call and the end of its function."""
    target: Target = Target()
    offset: int = 0
    """In bytes from the start of the target; for `index`, the index."""
    size: int = 0
    """The bytes accessed; for `index`, the length of that dimension."""
    text: str = ""
    """The access or the division as written; or what is done with an unset value."""
    crowd: int = 0
    """How many work-items do the same, if not all of them were sighted."""
    is_between_groups: bool = False
    suspects: tuple[Target, ...] = ()
    """Where an unset value may come from."""
    arrived: int | None = None
    """How many of a group reach a barrier that the others do not."""
    cause: tuple[str, int] | None = None
    """What keeps them away, such as a `test`, a `loop` or a `return`, and its line."""

    @property
    def actor(self) -> Actor:
        return self.actors[0]

    @property
    def who(self) -> Who:
        return self.actors[0].who


def clusters(
    sightings: Iterable[Sighting], links: Callable[[Sighting], Iterable[Hashable]]
) -> list[list[Sighting]]:
    """Those that share any link, directly or through others, taken as one bug. Order is kept."""
    leaders: dict[Hashable, Hashable] = {}

    def leader(link: Hashable) -> Hashable:
        while (above := leaders.setdefault(link, link)) != link:
            leaders[link] = link = leaders[above]
        return link

    linked = [(sighting, list(links(sighting))) for sighting in sightings]
    for _, (first, *others) in linked:
        for other in others:
            leaders[leader(other)] = leader(first)
    found: dict[Hashable, list[Sighting]] = {}
    for sighting, own in linked:
        found.setdefault(leader(own[0]), []).append(sighting)
    return list(found.values())
