"""Turns sightings into one finding for each bug."""

from collections.abc import Iterator, Sequence

from clexplore.analysis.faults import bounds, synchronisation, unset
from clexplore.analysis.faults.locating import Locator
from clexplore.analysis.faults.sightings import STRAYS, Sighting
from clexplore.model.check import Fault
from clexplore.model.findings import Finding

BOUNDS, RACES = "bounds, barriers and divisions", "data races"
TIME_RAN_OUT, FAULT_CAME_FIRST = "time ran out", "a fault was found first"
FAULTS_KEPT = 12

_DIVERGENCES = ("divergence", "disagreement", "unwaited", "partial")


def not_checked(message: str, remedy: str = "") -> Fault:
    return Fault(Finding("not-checked", None, message, remedy))


def spoils(sighting: Sighting) -> bool:
    """Whether it leaves unset values behind, which would be reported as bugs of their own."""
    return sighting.kind in ("race", *_DIVERGENCES, *STRAYS)


def explained(
    locator: Locator, sightings: Sequence[Sighting], arrivals: synchronisation.Arrivals
) -> Iterator[Fault]:
    # What a work-item does with a result that was never returned is no bug of its own.
    unanswered = {sighting.who for sighting in sightings if sighting.kind == "unreturned"}
    sightings = [s for s in sightings if s.kind != "null" or s.who not in unanswered]
    strays = [s for s in sightings if s.kind in STRAYS]
    # Nor is what it does with a value from outside an array.
    misled: set[object] = set()
    sound = []
    for sighting in sightings:
        if sighting.kind in STRAYS and not sighting.actor.writes:
            misled.add(sighting.who)
        elif misled.isdisjoint(actor.who for actor in sighting.actors) and (
            sighting.kind == "unreturned" or unanswered.isdisjoint(a.who for a in sighting.actors)
        ):
            sound.append(sighting)

    def of(*kinds: str) -> list[Sighting]:
        return [sighting for sighting in sound if sighting.kind in kinds]

    split = {sighting.who.group for sighting in of(*_DIVERGENCES)}
    races = [s for s in of("race") if s.is_between_groups or s.who.group not in split]
    yield from bounds.outside(locator, strays)
    yield from unset.results(locator, of("unreturned"))
    yield from bounds.misaligned(locator, of("misaligned"))
    yield from synchronisation.divergence(locator, of(*_DIVERGENCES), arrivals)
    yield from synchronisation.races(locator, races)
    yield from bounds.divisions(locator, [s for s in of("division") if s.who.group not in split])
    is_spoilt = any(spoils(s) or s.kind == "misaligned" for s in sightings)
    yield from unset.uses(locator, [] if is_spoilt else of("unset"))
    for sighting in of("other")[:1]:
        actor = sighting.actor
        message = f"Oclgrind says of {locator.place(actor.line)}: {sighting.text[:200]}"
        yield locator.fault("not-checked", message, "", [(actor.line, actor.column)], {})
