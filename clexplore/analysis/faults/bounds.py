"""Explains accesses outside an array or an image, misaligned ones, and divisions by zero."""

import math
from collections.abc import Iterator

from clexplore.analysis.faults.locating import Locator, Sighting, Target, clusters
from clexplore.analysis.faults.reports import split_address
from clexplore.model import wording
from clexplore.model.check import Fault
from clexplore.model.launch import Memory
from clexplore.source.rewriting import traps

_OTHERS_NAMED = 4


def is_division(sighting: Sighting) -> bool:
    return sighting.report.kind == "access" and sighting.report.address == traps.DIVISION


def is_outside(sighting: Sighting) -> bool:
    return sighting.report.kind in ("access", "index") and not is_division(sighting)


def outside(locator: Locator, sightings: list[Sighting]) -> Iterator[Fault]:
    # One access to an array of fixed size gives both kinds of report, and the index says more.
    indexed = {(s.actor, s.who) for s in sightings if s.report.kind == "index"}
    kept = [s for s in sightings if s.report.kind == "index" or (s.actor, s.who) not in indexed]
    for bug in clusters(kept, lambda s: [s.actor.line, (s.who[0], locator.target(s).space)]):
        yield _outside(locator, bug)


def _outside(locator: Locator, bug: list[Sighting]) -> Fault:
    first = min((s.who[0] for s in bug), key=lambda who: who.order)
    line = next(s.actor.line for s in bug if s.who[0] == first)
    own = [s for s in bug if s.who[0] == first and s.actor.line == line]
    main = next((s for s in own if s.report.writes), own[0])
    action, reason = _describe(locator, main)
    alike = [s.who[0] for s in bug if s.actor == main.actor or _site(s) == _site(main)]
    message = f"{locator.place(line)} {action}{reason}; {locator.headcount(alike)}."
    others: dict[tuple[object, ...], Sighting] = {}
    for each in sorted(bug, key=lambda s: s.who[0].order):
        if _site(each) != _site(main):
            others.setdefault(_site(each), each)
    phrases = dict.fromkeys(
        _describe(locator, s)[0]
        + ("" if s.actor.line == line else f" on {locator.place(s.actor.line)}")
        for s in others.values()
    )
    if rest := [phrase for phrase in phrases if phrase != action]:
        more = [f"{len(rest) - _OTHERS_NAMED} more"] if len(rest) > _OTHERS_NAMED else []
        message += f" The kernel also {wording.listing(rest[:_OTHERS_NAMED] + more)}."
    return locator.fault(
        "out-of-bounds",
        message,
        _remedy(locator, main),
        [(s.actor.line, s.actor.column) for s in (main, *others.values())],
        {"out of bounds": (s.who[0] for s in bug)},
    )


def _site(sighting: Sighting) -> tuple[object, ...]:
    actor = sighting.actor
    return actor.line, actor.column, sighting.report.writes, sighting.parameter


def _offset(sighting: Sighting) -> int:
    return split_address(sighting.report.address, sighting.report.space)[1]


def _is_null(sighting: Sighting) -> bool:
    report = sighting.report
    return report.kind == "access" and split_address(report.address, report.space)[0] == 0


def _describe(locator: Locator, sighting: Sighting) -> tuple[str, str]:
    """What is done, and a clause that says why it must not be."""
    report, actor = sighting.report, sighting.actor
    verb = "writes" if report.writes or actor.is_atomic else "reads"
    if report.address == traps.OUTSIDE_IMAGE:
        return _outside_image(locator, sighting)
    target = locator.target(sighting)
    if _is_null(sighting):
        return f"{verb} through {target.label if target.name else 'a pointer'}", ", which is NULL"
    if report.kind == "index":
        return _bad_index(locator, sighting, verb, target)
    offset, size = _offset(sighting), target.element_bytes
    if not target.name or not size or (target.rank and not target.extents):
        side = "before the start" if offset < 0 else "past the end"
        return f"{verb} {side} of {target.label}", ""
    length = f"{wording.count(math.prod(target.extents), 'element').replace(',', '')}"
    if len(target.extents) > 1:
        length = f"{' × '.join(map(str, target.extents))} elements"
    action = f"{verb} {target.element(offset)}"
    if report.size > size:
        action += f" to {target.element(offset + report.size - 1)}"
    return action, f", before the start of {target.label}" if offset < 0 else (
        f", but {target.label} has {length}"
    )


def _bad_index(locator: Locator, sighting: Sighting, verb: str, target: Target) -> tuple[str, str]:
    report, actor = sighting.report, sighting.actor
    access = locator.places.access_at(actor.line, actor.column)
    spelled = locator.places.spelling(access) if access else ""
    length = wording.count(report.size, "element").replace(",", "")
    if target.name and target.rank == 1 and target.extents in ((), (report.size,)):
        return f"{verb} `{target.name}[{report.index}]`", f", but {target.label} has {length}"
    what = f"`{spelled}`" if "[" in spelled else target.label
    return f"{verb} {what} with an index of {report.index}", f", but that dimension has {length}"


def _outside_image(locator: Locator, sighting: Sighting) -> tuple[str, str]:
    images = [
        (parameter.name, argument.image.size)
        for parameter, argument in locator.launch.pairs()
        if isinstance(argument, Memory) and argument.image and not parameter.read_only
    ]
    if len(images) != 1:
        return "writes a pixel outside its image", ""
    return f"writes a pixel outside `{images[0][0]}`", f", which is {wording.shape(images[0][1])}"


def _remedy(locator: Locator, sighting: Sighting) -> str:
    report, ndrange, target = sighting.report, locator.launch.ndrange, locator.target(sighting)
    position = zip(sighting.who[0].global_id or (), ndrange.offset, strict=False)
    is_padding = any(
        index - offset >= size
        for (index, offset), size in zip(position, ndrange.requested_size, strict=False)
    )
    is_image = report.address == traps.OUTSIDE_IMAGE
    if is_padding and (is_image or target.space in ("global", "constant")):
        test = "if (i < n)" if ndrange.dimensions == 1 else "if (x < width && y < height)"
        return (
            f"Padding added {wording.count(ndrange.padding, 'work-item')}, which must do nothing: "
            f"put the access under a test such as {test}."
        )
    if is_image:
        return "Test the coordinates against get_image_width and get_image_height; x comes first."
    if _is_null(sighting):
        return "Give the parameter an array, or test the pointer before it is used."
    if (report.index if report.kind == "index" else _offset(sighting)) < 0:
        return "At an edge, a neighbour does not exist: test the index, or clamp it with max(i, 0)."
    if 2**32 - 2**16 < _offset(sighting) // (target.element_bytes or 1) < 2**32:
        return "An unsigned index went below 0 and wrapped round: test it before subtracting."
    if target.space == "local":
        return (
            f"Index __local memory by get_local_id, and make {target.label} large enough for a "
            f"group of {wording.shape(ndrange.local_size or ())}, with any halo."
        )
    if target.space == "global":
        return (
            "Test the index against the length before the access (with <, not <=), "
            "or launch fewer work-items, or pass a longer array."
        )
    return (
        "Indices run from 0 to the length less one: check the loop's bound, or enlarge the array."
    )


def divisions(locator: Locator, sightings: list[Sighting]) -> Iterator[Fault]:
    def divisor(sighting: Sighting) -> tuple[str, str]:
        return locator.places.division_at(sighting.actor.line, sighting.actor.column)

    for bug in clusters(sightings, lambda s: [s.actor.line, divisor(s)[1] or s.actor.line]):
        actor, (operator, name) = bug[0].actor, divisor(bug[0])
        action = "takes a remainder by" if operator == "%" else "divides an integer by"
        who = [s.who[0] for s in bug]
        yield locator.fault(
            "division-by-zero",
            f"{locator.place(actor.line)} {action} {f'`{name}`, which is 0' if name else 'zero'}; "
            f"{locator.headcount(who)}.",
            "The result is undefined, and differs between devices. Test the divisor first.",
            [(s.actor.line, s.actor.column) for s in bug],
            {"divides by zero": who},
        )


def misaligned(locator: Locator, sightings: list[Sighting]) -> Iterator[Fault]:
    for bug in clusters(sightings, lambda s: [s.actor.line]):
        actor, who = bug[0].actor, [s.who[0] for s in bug]
        yield locator.fault(
            "misaligned",
            f"{locator.place(actor.line)} {'writes' if actor.writes else 'reads'} through a "
            f"pointer that is not a multiple of its type's size; {locator.headcount(who)}.",
            "GPUs crash on this, or round the address down. Use vload4 and vstore4, or their kin, "
            "in place of a cast to a vector pointer.",
            [(actor.line, actor.column)],
            {"misaligned": who},
        )
