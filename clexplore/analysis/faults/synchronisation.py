"""Explains data races and barrier divergence."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from clexplore.analysis.faults.locating import Locator
from clexplore.analysis.faults.sightings import Actor, Sighting, Who, clusters
from clexplore.model import wording
from clexplore.model.check import Fault
from clexplore.model.ndrange import Shape

Arrivals = Callable[[Shape], Mapping[int, Counter[Shape]]]
"""For one group: at each barrier's line, how often each local id arrives."""

_FENCES = {
    "local": "CLK_LOCAL_MEM_FENCE",
    "global": "CLK_GLOBAL_MEM_FENCE",
    "image": "CLK_IMAGE_MEM_FENCE",
}


def races(locator: Locator, sightings: list[Sighting]) -> Iterator[Fault]:
    def links(sighting: Sighting) -> list[object]:
        target = sighting.target
        return [(target.space, link) for link in (target.name, *_lines(sighting))]

    for bug in clusters(sightings, links):
        yield _race(locator, bug)


def _lines(sighting: Sighting) -> list[int]:
    return [actor.line for actor in sighting.actors]


def _sides(sighting: Sighting) -> list[Actor]:
    """A writer, then the other."""
    return sorted(sighting.actors[:2], key=lambda actor: (not actor.writes, actor.who.order))


def _both_write(sighting: Sighting) -> bool:
    return all(actor.writes for actor in sighting.actors)


def _race(locator: Locator, bug: list[Sighting]) -> Fault:
    # A race within a group is the easier to see, and a read shows what goes wrong.
    main = min(
        bug,
        key=lambda s: (
            not all(actor.who.group for actor in s.actors),
            s.is_between_groups,
            _both_write(s),
            sorted(_lines(s)),
            s.offset,
            sorted(actor.who.order for actor in s.actors),
        ),
    )
    (writing, other), target = _sides(main), main.target
    writer = writing.who
    deed = "writes another value to it" if other.writes else "reads it"
    at = "" if other.line == writing.line else f" on {locator.place(other.line)}"
    if main.is_between_groups:
        at += ", in another group"
    sides = [actor for sighting in bug for actor in sighting.actors]
    involved = max(2, len({a.who for a in sides if a.who.group}), *(s.crowd for s in bug))
    message = (
        f"{locator.place(writing.line)} writes {target.element(main.offset)} in {writer} while "
        f"{other.who} {deed}{at}, and nothing says which comes first; at least {involved:,} are "
        "involved."
    )
    aliases = [f"`{name}`" for name in locator.names_of(target)]
    if len(aliases) > 1:
        message += f" {wording.listing(aliases)} are the same array."
    if more := sorted({s.target.label for s in bug} - {target.label, *aliases}):
        message += f" The same goes for {wording.listing(more)}."
    writers = {actor.who for actor in sides if actor.writes}
    readers = {actor.who for actor in sides if not actor.writes}
    parts = {
        "writes": writers - readers,
        "reads": readers - writers,
        "reads and writes": writers & readers,
    }
    return locator.fault(
        "data-race",
        message,
        _race_remedy(locator, bug, main),
        [(other.line, other.column), (writing.line, writing.column)],
        dict(sorted(parts.items(), key=lambda part: writer not in part[1])),
    )


def _race_remedy(locator: Locator, bug: list[Sighting], main: Sighting) -> str:
    (writing, other), space = _sides(main), main.target.space
    collide = any(_both_write(s) and _lines(s) == [writing.line] * 2 for s in bug)
    updates = other.line == writing.line and not other.writes
    if updates and space != "image" and (collide or other.column == writing.column):
        return (
            "Updates are lost when two work-items read the same old value. Use an atomic "
            "(atomic_inc, atomic_add, atomic_max), or let each keep its own result and then reduce."
        )
    if other.line == writing.line and other.writes:
        return (
            "Which value stays is a matter of chance. Give each work-item an element of its own "
            "(check the index), or let only one of them write."
        )
    if any(s.is_between_groups for s in bug):
        return (
            "No barrier works between groups. Write to a second array, split the work into two "
            "kernels, or use atomics for every access."
        )
    barrier = f"barrier({_FENCES.get(space, _FENCES['local'])})"
    first, last = sorted((writing.line, other.line))
    between = "\n".join(locator.launch.program.lines[first - 1 : last])
    fences = re.findall(r"barrier\s*\(([^)]*)\)", between)
    is_spelled_out = all("CLK_" in fence or fence.strip() == "0" for fence in fences)
    if fences and is_spelled_out and _FENCES.get(space, "") not in " ".join(fences):
        return f"The barrier between them does not cover {space} memory. Write {barrier}."
    if not fences and (test := _test_around(locator, writing, other)):
        return (
            f"Work-items do not run in step, even within a warp, and not all may reach a barrier "
            f"inside the test on {locator.place(test)}. Repeat the test for each step, with the "
            f"barriers outside it: `if (test) t = ...; {barrier}; if (test) ... = t; {barrier};`"
        )
    in_loop = any(
        node.type != "if_statement" and node.start_point.row < first
        for node in locator.places.conditions_around(last, max(other.column, writing.column))
    )
    if fences and in_loop:
        return f"The next turn of the loop starts too soon. End its body with {barrier}."
    if first == last and in_loop:
        return (
            f"Put {barrier} at the end of each turn of the loop. If one turn reads what another "
            "work-item writes in that same turn, put one between the read and the write too."
        )
    if first == last:
        return f"Read into a private variable, pass {barrier}, and only then write."
    return (
        f"Put {barrier} between {locator.place(first)} and {locator.place(last)}, "
        "where every work-item of the group reaches it."
    )


def _test_around(locator: Locator, *sides: Actor) -> int | None:
    """The line of an `if` that holds both sides, unless a loop around it is what repeats them."""
    one, other = (locator.places.conditions_around(side.line, side.column) for side in sides)
    shared = [node for node in one if node in other]
    is_repeated = sides[0].line == sides[1].line and shared and shared[-1].type != "if_statement"
    tests = [node for node in shared if node.type == "if_statement"]
    return tests[-1].start_point.row + 1 if tests and not is_repeated else None


def divergence(locator: Locator, sightings: list[Sighting], arrivals: Arrivals) -> Iterator[Fault]:
    # Once a group has split, its later barriers are out of step too.
    firsts: dict[Shape, Sighting] = {}
    for sighting in sightings:
        firsts.setdefault(sighting.who.group, sighting)
    for bug in clusters(firsts.values(), _lines):
        yield _divergence(locator, sorted(bug, key=lambda s: s.who.group[::-1]), arrivals)


def _divergence(locator: Locator, bug: list[Sighting], arrivals: Arrivals) -> Fault:
    first, group = bug[0], bug[0].who.group
    actors = sorted(first.actors, key=lambda actor: actor.line)
    line, place = actors[0].line, locator.place(actors[0].line)
    local_size = locator.launch.ndrange.local_size or ()
    members = list(itertools.product(*map(range, local_size)))
    spots = [(actor.line, actor.column) for actor in actors]
    remedy = "Every work-item of a group must reach the same barrier, equally often. "
    if first.kind == "unwaited":
        problem = f"group {group} ends before its asynchronous copy does"
        remedy = "Call wait_group_events before the kernel ends."
    elif first.kind == "disagreement":
        problem = f"the work-items of group {group} give different arguments to the copy on {place}"
        remedy = "The whole group makes one copy, so its arguments must not use the local id."
    elif first.kind == "partial":
        problem = f"only a part of a sub-group of group {group} reaches {first.text} on {place}"
        remedy = (
            "All of a sub-group must make this call together. Move it out of the test, or test "
            "only what they share, such as get_sub_group_id()."
        )
    elif first.arrived is None and actors[-1].line != line:
        problem = (
            f"some work-items of group {group} wait at the barrier on {place}, and others at the "
            f"one on {locator.place(actors[-1].line)}"
        )
        remedy += "Use one barrier, outside the condition."
    else:
        some = "some" if first.arrived is None else f"only {first.arrived:,}"
        problem = (
            f"{some} of the {len(members):,} work-items of group {group} "
            f"{'reaches' if first.arrived == 1 else 'reach'} the barrier on {place}"
            + (" apart from the others" if first.arrived is None else "")
        )
        cause, advice = _cause(locator, first.cause)
        spots, remedy = spots + cause, remedy + advice
    if len(bug) > 1:
        problem += (
            f"; {'at least ' if locator.is_cut else locator.at_least}{len(bug):,} groups do this"
        )
    counts = arrivals(group).get(line, Counter())
    most = max(counts.values(), default=0)
    parts: dict[str, list[Who]] = {"waits there": [], "does not come": []}
    for member in members if most else ():
        label = "waits there" if counts[member] == most else "does not come"
        parts[label].append(Who(group, member, None))
    parts["groups"] = [Who(sighting.who.group, None, None) for sighting in bug]
    return locator.fault("barrier-divergence", f"{problem}.", remedy, spots, parts)


def _cause(locator: Locator, cause: tuple[str, int] | None) -> tuple[list[tuple[int, int]], str]:
    if cause is None:
        return [], "Look for a return, a break or a test that only some of them take."
    kind, line = cause
    place = locator.place(line)
    advice = {
        "test": f"Move the barrier out of the test on {place}.",
        "loop": f"Let the loop on {place} turn as often for all of them.",
    }
    other = f"In place of the {kind} on {place}, put only the reads and writes under the test."
    return [(line, 0)], advice.get(kind, other)
