"""Reads the log that an instrumented kernel leaves."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from clexplore.analysis.faults.locating import Locator, declared
from clexplore.analysis.faults.sightings import Actor, Sighting, Target, Who
from clexplore.analysis.instrumented import group_shape, ids_of
from clexplore.model.ndrange import Shape
from clexplore.model.types import Array
from clexplore.source.instrumenting import shadows
from clexplore.source.instrumenting.copying import Site
from clexplore.source.instrumenting.guards import RECORD_WORDS, Guarded, Header, Kind
from clexplore.source.names import Variable

_KINDS = {"read": shadows.READ, "write": shadows.WRITE, "atomic": shadows.ATOMIC}


class Log:
    def __init__(self, locator: Locator, rewriter: Guarded) -> None:
        self._locator, self._rewriter = locator, rewriter
        self._variables = {number: variable for variable, number in rewriter.arrays.items()}
        self._target = cache(self._find_target)
        self._arrivals: dict[Shape, dict[Who, tuple[Site, Site]]] = {}
        self._sightings: dict[Sighting, tuple[int, int]] = {}
        self._crowds: dict[tuple[int, int], int] = {}
        self.doubts: dict[Site, None] = {}
        """Where the copy met something that it could not check."""

    def read_doubts(self, counts: Array) -> None:
        marks = counts[len(Header) + 2 * Kind.DOUBT :: 2 * len(Kind)]
        self.doubts |= {self._rewriter.sites[number]: None for number in marks.nonzero()[0]}

    def read(self, counts: Array, log: Array) -> None:
        """May be called again, as the log grows or for another launch."""
        records = log.reshape(-1, RECORD_WORDS)[: counts[Header.LOGGED]].tolist()
        kept = Counter((record[0] & 0xFFFFFF, record[0] >> 24 & 0xFF) for record in records)
        for (site, kind), number in kept.items():
            made = int(counts[len(Header) + 2 * (site * len(Kind) + kind)])
            if made > number:
                self._crowds[site, kind] = made
        for head, who, offset, extent, detail in records:
            number, kind = head & 0xFFFFFF, Kind(head >> 24 & 0xFF)
            site, person = self._rewriter.sites[number], self._who(who)
            if kind == Kind.DIVERGENCE:
                cause = self._rewriter.sites[detail]
                self._arrivals.setdefault(person.group, {})[person] = site, cause
            else:
                target = self._target(site, head >> 32, 0 if kind == Kind.INDEX else extent)
                seen = Sighting(
                    "outside", (_actor(site, person),), target, offset, detail, site.text
                )
                self._sightings[self._completed(seen, kind, site, head >> 32, extent)] = (
                    number,
                    kind,
                )

    @property
    def is_cut(self) -> bool:
        return bool(self._crowds)

    def sightings(self) -> list[Sighting]:
        """In an order that does not depend on the device's schedule."""
        found = [
            replace(sighting, crowd=self._crowds.get(slot, 0))
            for sighting, slot in sorted(self._sightings.items(), key=self._order)
        ]
        return [*found, *self._divergences()]

    def _order(self, pair: tuple[Sighting, tuple[int, int]]) -> tuple[object, ...]:
        sighting, (site, kind) = pair
        return kind > Kind.PIXEL, sighting.actor.line, sighting.who.order, site

    def arrivals(self, group: Shape) -> dict[int, Counter[Shape]]:
        found: dict[int, Counter[Shape]] = {}
        for who, (site, _) in self._arrivals.get(group, {}).items():
            found.setdefault(site.line, Counter())[who.local_id or ()] += 1
        return found

    def _divergences(self) -> Iterator[Sighting]:
        for group, arrivals in self._arrivals.items():
            barriers = sorted({site for site, _ in arrivals.values()}, key=lambda site: site.line)
            causes = [cause for site, cause in arrivals.values() if site == barriers[0]]
            size = math.prod(group_shape(self._locator.launch.ndrange, group))
            is_apart = len(barriers) > 1 or len(arrivals) == size
            yield Sighting(
                "divergence",
                tuple(_actor(site, Who(group)) for site in barriers),
                arrived=None if is_apart else len(arrivals),
                cause=(causes[0].kind, causes[0].line),
            )

    def _who(self, number: int) -> Who:
        group_number, item = divmod(number, 1 << self._rewriter.item_bits)
        group, local_id, global_id = ids_of(self._locator.launch.ndrange, group_number, item)
        is_group = item + 1 == 1 << self._rewriter.item_bits
        return Who(group) if is_group else Who(group, local_id, global_id)

    def _find_target(self, site: Site, number: int, nbytes: int) -> Target:
        variable: Variable | None = self._variables.get(number)
        if variable is None and len(site.arrays) == 1:
            variable = site.arrays[0]
        if variable is None:
            return Target("", site.space or "some")
        unit = self._rewriter.unit
        if variable in unit.kernel.parameters and (variable.type.target or site.space == "image"):
            return self._locator.argument(variable.name) or Target(variable.name, site.space)
        return declared(variable, unit.line(variable.node), nbytes)

    def _completed(
        self, seen: Sighting, kind: Kind, site: Site, array: int, extent: int
    ) -> Sighting:
        group = (replace(seen.actor, who=Who(seen.who.group)),)
        match kind:
            case Kind.OUTSIDE if not array:
                return replace(seen, kind="null", target=Target())
            case Kind.OUTSIDE:
                return seen if extent else replace(seen, kind="null")
            case Kind.INDEX:
                return replace(seen, kind="index", size=extent)
            case Kind.MISALIGNED:
                return replace(seen, kind="misaligned")
            case Kind.PIXEL:
                return replace(seen, kind="image")
            case Kind.UNRETURNED:
                end = _actor(self._rewriter.sites[seen.size], seen.who)
                return Sighting("unreturned", (seen.actor, end), text=site.text)
            case Kind.DIVISION:
                return Sighting("division", seen.actors, text=f"{site.kind} {site.text}")
            case Kind.UNSET:
                text = f"reads {seen.target.element(seen.offset)}, which was never set"
                return replace(seen, kind="unset", text=text, suspects=(seen.target,))
            case Kind.PARTIAL:
                return Sighting("partial", group, text=site.text)
            case Kind.RACE:
                return self._race(seen, site, self._variables[array], seen.size % 2**64)
        return Sighting("unwaited" if kind == Kind.UNWAITED else "disagreement", group)

    def _race(self, seen: Sighting, site: Site, array: Variable, word: int) -> Sighting:
        """The shadow keeps one witness. Where that is not the other side, less is known of it."""
        assert isinstance(self._rewriter, shadows.Shadowed)
        layout, sites = self._rewriter.layout, self._rewriter.sites
        other = sites[word % 2**layout.value >> layout.site]
        who = self._who(word >> layout.who)
        is_between = who.group != seen.who.group or bool(word & shadows.GROUPS)
        if site.kind == other.kind == "read" or site.kind == other.kind == "atomic":
            fitting = (s for s in sites if array in s.arrays and s.kind != site.kind)
            other = next((s for s in fitting if _KINDS.get(s.kind, word) & word & 7), other)
            who = Who(who.group)
        if who == seen.who or (who.group == seen.who.group and is_between):
            who = Who()
        first, second = _actor(site, seen.who), _actor(other, who)
        # Two updates lose one of them because of the read.
        if site.kind == "update" and second.writes:
            first = replace(first, writes=False)
        return Sighting(
            "race", (first, second), seen.target, seen.offset, is_between_groups=is_between
        )


def _actor(site: Site, who: Who) -> Actor:
    return Actor(who, site.line, site.column, site.kind in ("write", "update", "atomic"))
