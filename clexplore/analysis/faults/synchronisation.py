"""Explains data races and barrier divergence."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping

from clexplore.analysis.faults.locating import Locator, Sighting, Who, clusters
from clexplore.analysis.faults.reports import Actor, split_address
from clexplore.model import wording
from clexplore.model.check import Fault
from clexplore.model.ndrange import Shape

Arrivals = Callable[[Shape], Mapping[int, Counter[Shape]]]
"""For one group: at each barrier's line, how often each local id arrives."""

_PEEK_LINES = 8
_FENCES = {"local": "CLK_LOCAL_MEM_FENCE", "global": "CLK_GLOBAL_MEM_FENCE"}


def races(locator: Locator, sightings: list[Sighting]) -> Iterator[Fault]:
    def links(sighting: Sighting) -> list[object]:
        target = locator.target(sighting)
        return [(target.space, link) for link in (target.name, *_lines(sighting))]

    for bug in clusters(sightings, links):
        yield _race(locator, bug)


def is_peek(sighting: Sighting) -> bool:
    """A plain read just before an atomic that tests the value again: a stale one does no harm."""
    (writing, _), (other, _) = _sides(sighting)
    tests_again = re.match(r"atom\w*(cmpxchg|compare_exchange|min|max)", writing.built_in)
    return bool(tests_again) and not other.writes and 0 <= writing.line - other.line <= _PEEK_LINES


def _lines(sighting: Sighting) -> list[int]:
    return [actor.line for actor in sighting.report.actors]


def _sides(sighting: Sighting) -> list[tuple[Actor, Who]]:
    """A writer, then the other."""
    pairs = list(zip(sighting.report.actors, sighting.who, strict=True))[:2]
    return sorted(pairs, key=lambda pair: (not pair[0].writes, pair[1].order))


def _race(locator: Locator, bug: list[Sighting]) -> Fault:
    # A race within a group is the easier to see, and a read shows what goes wrong.
    main = min(
        bug,
        key=lambda s: (
            s.who[0].group != s.who[1].group,
            s.report.headline.startswith("Write"),
            sorted(who.order for who in s.who),
            sorted(_lines(s)),
        ),
    )
    (writing, writer), (other, second) = _sides(main)
    target, report = locator.target(main), main.report
    element = target.element(split_address(report.address, report.space)[1])
    deed = "writes another value to it" if report.headline.startswith("Write") else "reads it"
    at = "" if other.line == writing.line else f" on {locator.place(other.line)}"
    if writer.group != second.group:
        at += ", in another group"
    involved = len({who for sighting in bug for who in sighting.who})
    message = (
        f"{locator.place(writing.line)} writes {element} in {writer} while {second} {deed}{at}, "
        f"and nothing says which comes first; {locator.at_least}{involved:,} are involved."
    )
    aliases = [f"`{name}`" for name in locator.names_of(main.parameter)] if main.parameter else []
    if len(aliases) > 1:
        message += f" {wording.listing(aliases)} are the same array."
    if more := sorted({locator.target(s).label for s in bug} - {target.label, *aliases}):
        message += f" The same goes for {wording.listing(more)}."
    sides = [side for sighting in bug for side in _sides(sighting)]
    writers = {who for actor, who in sides if actor.writes}
    readers = {who for actor, who in sides if not actor.writes}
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
    (writing, _), (other, _) = _sides(main)
    space = main.report.space
    collide = any(
        s.report.headline.startswith("Write") and _lines(s) == [writing.line] * 2 for s in bug
    )
    updates = other.line == writing.line and not other.writes
    if updates and (collide or other.column == writing.column):
        return (
            "Updates are lost when two work-items read the same old value. Use an atomic "
            "(atomic_inc, atomic_add, atomic_max), or let each keep its own result and then reduce."
        )
    if other.line == writing.line and other.writes:
        return (
            "Which value stays is a matter of chance. Give each work-item an element of its own "
            "(check the index), or let only one of them write."
        )
    if any(s.who[0].group != s.who[1].group for s in bug):
        return (
            "No barrier works between groups. Write to a second array, split the work into two "
            "kernels, or use atomics for every access."
        )
    barrier = f"barrier({_FENCES.get(space, _FENCES['local'])})"
    first, last = sorted((writing.line, other.line))
    between = "\n".join(locator.launch.program.lines[first - 1 : last])
    fences = re.findall(r"barrier\s*\(([^)]*)\)", between)
    is_spelled_out = all("CLK_" in fence or fence.strip() == "0" for fence in fences)
    if fences and is_spelled_out and _FENCES[space] not in " ".join(fences):
        return f"The barrier between them does not cover {space} memory. Write {barrier}."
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


def divergence(locator: Locator, sightings: list[Sighting], arrivals: Arrivals) -> Iterator[Fault]:
    # Once a group has split, its later barriers are out of step too.
    firsts: dict[Shape, Sighting] = {}
    for sighting in sightings:
        firsts.setdefault(sighting.who[0].group, sighting)
    for bug in clusters(firsts.values(), _lines):
        yield _divergence(locator, sorted(bug, key=lambda s: s.who[0].group[::-1]), arrivals)


def _divergence(locator: Locator, bug: list[Sighting], arrivals: Arrivals) -> Fault:
    report, group = bug[0].report, bug[0].who[0].group
    actors = sorted(report.actors, key=lambda actor: actor.line)
    line, place = actors[0].line, locator.place(actors[0].line)
    local_size = locator.launch.ndrange.local_size or ()
    members = list(itertools.product(*map(range, local_size)))
    spots = [(actor.line, actor.column) for actor in actors]
    remedy = "Every work-item of a group must reach the same barrier, equally often. "
    if "without waiting" in report.headline:
        problem = f"group {group} ends before its asynchronous copy does"
        remedy = "Call wait_group_events before the kernel ends."
    elif "async" in report.headline:
        problem = f"the work-items of group {group} give different arguments to the copy on {place}"
        remedy = "The whole group makes one copy, so its arguments must not use the local id."
    elif report.arrived is None and actors[-1].line != line:
        problem = (
            f"some work-items of group {group} wait at the barrier on {place}, and others at the "
            f"one on {locator.place(actors[-1].line)}"
        )
        remedy += "Use one barrier, outside the condition."
    else:
        some = "some" if report.arrived is None else f"only {report.arrived:,}"
        problem = (
            f"{some} of the {len(members):,} work-items of group {group} "
            f"{'reaches' if report.arrived == 1 else 'reach'} the barrier on {place}"
            + (" apart from the others" if report.arrived is None else "")
        )
        cause, advice = _cause(locator, actors[0])
        spots, remedy = spots + cause, remedy + advice
    if len(bug) > 1:
        problem += f"; {locator.at_least}{len(bug):,} groups do this"
    counts = arrivals(group).get(line, Counter())
    most = max(counts.values(), default=0)
    parts: dict[str, list[Who]] = {"waits there": [], "does not come": []}
    for member in members if most else ():
        label = "waits there" if counts[member] == most else "does not come"
        parts[label].append(Who(group, member, None))
    parts["groups"] = [Who(sighting.who[0].group, None, None) for sighting in bug]
    return locator.fault("barrier-divergence", f"{problem}.", remedy, spots, parts)


def _cause(locator: Locator, barrier: Actor) -> tuple[list[tuple[int, int]], str]:
    around = locator.places.conditions_around(barrier.line, barrier.column)
    tests = [node.start_point.row + 1 for node in around if node.type == "if_statement"]
    if tests:
        return [(tests[0], 0)], f"Move the barrier out of the test on {locator.place(tests[0])}."
    if returns := locator.places.returns_before(barrier.line, barrier.column):
        return [(returns[0], 0)], (
            f"In place of the return on {locator.place(returns[0])}, put only the reads and "
            "writes under the test."
        )
    if around:
        loop = around[0].start_point.row + 1
        return [(loop, 0)], f"Let the loop on {locator.place(loop)} turn as often for all of them."
    return [], "Look for a return, a break or a test that only some of them take."
