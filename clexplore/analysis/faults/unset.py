"""Explains uses of values that were never set."""

from collections.abc import Iterator

from clexplore.analysis.faults.locating import Locator, Sighting, clusters
from clexplore.analysis.faults.reports import split_address
from clexplore.model import wording
from clexplore.model.check import Fault
from clexplore.source.places import Variable

_SUSPECTS_NAMED = 3


def is_credible(locator: Locator, sighting: Sighting) -> bool:
    actor = sighting.actor
    return not locator.has_images or bool(locator.unset_behind(actor.line, actor.column))


def is_only_a_copy(sighting: Sighting) -> bool:
    """Putting such a value into local memory does no harm unless something then uses it."""
    return "written to local" in sighting.report.headline


def uses(locator: Locator, sightings: list[Sighting]) -> Iterator[Fault]:
    def suspects(sighting: Sighting) -> list[Variable]:
        return locator.unset_behind(sighting.actor.line, sighting.actor.column)

    for bug in clusters(sightings, lambda s: suspects(s) or [None]):
        if harmful := [s for s in bug if not is_only_a_copy(s)]:
            # What lies behind every use is a likelier cause than what lies behind one.
            common = [v for v in suspects(harmful[0]) if all(v in suspects(s) for s in bug)]
            likely = common or suspects(harmful[0])
            certain = [v for v in likely if locator.places.is_never_assigned(v)]
            yield _use(locator, harmful, (certain or likely)[:_SUSPECTS_NAMED])


def _use(locator: Locator, bug: list[Sighting], suspects: list[Variable]) -> Fault:
    report, actor = bug[0].report, bug[0].actor
    unset = "a value that was never set"
    if "written to" in report.headline:
        first = min((s for s in bug if s.actor.line == actor.line), key=lambda s: s.who[0].order)
        offset = split_address(first.report.address, report.space)[1]
        action = f"writes {unset} to {locator.target(first).element(offset)}"
    elif actor.built_in:
        action = f"passes {unset} to `{actor.built_in}`"
    elif report.headline.startswith("Controlflow"):
        action = f"takes a branch that depends on {unset}"
    else:
        action = f"works out an index from {unset}"
    who = [s.who[0] for s in bug]
    message = f"{locator.place(actor.line)} {action}; {locator.headcount(who)}."
    if suspects:
        names = wording.listing((f"`{v.name}` ({locator.place(v.line)})" for v in suspects), "or")
        message += f" It comes from {names}."
    remedy = "A variable holds garbage until it is assigned. Give it a value on every path."
    if any(variable.space == "local" for variable in suspects):
        remedy = (
            "__local memory starts as garbage. Write every element that is read later (zeros, "
            "for work-items with no data), then pass a barrier."
        )
    spots = [(actor.line, actor.column), *((variable.line, 0) for variable in suspects)]
    return locator.fault("uninitialized", message, remedy, spots, {"uses it": who})
