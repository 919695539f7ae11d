"""Explains uses of values that were never set."""

from collections.abc import Iterator

from clexplore.analysis.faults.locating import Locator
from clexplore.analysis.faults.sightings import Sighting, Target, clusters
from clexplore.model import wording
from clexplore.model.check import Fault

_SUSPECTS_NAMED = 3
_REMEDIES = {
    "local": "__local memory starts as garbage. Write every element that is read later (zeros, "
    "for work-items with no data), then pass a barrier.",
    "global": "This array starts as garbage. Write each element before anything reads it, or "
    "start from zeros.",
    "image": "This image starts as garbage. Write each pixel before anything reads it.",
}


def uses(locator: Locator, sightings: list[Sighting]) -> Iterator[Fault]:
    for bug in clusters(sightings, lambda s: s.suspects or [None]):
        # What lies behind every use is a likelier cause than what lies behind one.
        common = [each for each in bug[0].suspects if all(each in s.suspects for s in bug)]
        yield _use(locator, bug, (common or list(bug[0].suspects))[:_SUSPECTS_NAMED])


def results(locator: Locator, sightings: list[Sighting]) -> Iterator[Fault]:
    for bug in clusters(sightings, lambda s: [s.actors[1].line]):
        call, end = bug[0].actors
        yield locator.fault(
            "uninitialized",
            f"{locator.place(call.line)} uses the result of `{bug[0].text}`, which came to its end "
            f"on {locator.place(end.line)} without a return; {locator.headcount(bug)}.",
            "The result is then garbage. Return a value on every path.",
            [(call.line, call.column), (end.line, end.column)],
            {"uses it": [s.who for s in bug]},
        )


def _use(locator: Locator, bug: list[Sighting], suspects: list[Target]) -> Fault:
    first = min((s for s in bug if s.actor.line == bug[0].actor.line), key=lambda s: s.who.order)
    actor = first.actor
    message = f"{locator.place(actor.line)} {first.text}; {locator.headcount(bug)}."
    declared = [each for each in suspects if each.line]
    if declared:
        names = (f"{each.label} ({locator.place(each.line)})" for each in declared)
        message += f" It comes from {wording.listing(names, 'or')}."
    remedy = next(
        (_REMEDIES[each.space] for each in suspects if each.space in _REMEDIES),
        "A variable holds garbage until it is assigned. Give it a value on every path.",
    )
    spots = [(actor.line, actor.column), *((each.line, 0) for each in declared)]
    return locator.fault("uninitialized", message, remedy, spots, {"uses it": [s.who for s in bug]})
