"""Explains accesses outside an array or an image, misaligned ones, and divisions by zero."""

import math
import re
from collections.abc import Iterator

from clexplore.analysis.faults.locating import Locator
from clexplore.analysis.faults.sightings import Sighting, clusters
from clexplore.model import wording
from clexplore.model.check import Fault
from clexplore.model.launch import Memory
from clexplore.source.instrumenting.guards import FARTHEST_BYTES

_OTHERS_NAMED = 4
_FAR = 1000
"""Times an array's length."""


def outside(locator: Locator, sightings: list[Sighting]) -> Iterator[Fault]:
    # One access to an array of fixed size gives both kinds of report, and the index says more.
    indexed = {s.actor for s in sightings if s.kind == "index"}
    kept = [s for s in sightings if s.kind == "index" or s.actor not in indexed]
    for bug in clusters(kept, lambda s: [s.actor.line, (s.who, s.target.space)]):
        yield _outside(locator, bug)


def _outside(locator: Locator, bug: list[Sighting]) -> Fault:
    first = min((s.who for s in bug), key=lambda who: who.order)
    line = next(s.actor.line for s in bug if s.who == first)
    own = [s for s in bug if s.who == first and s.actor.line == line]
    main = next((s for s in own if s.actor.writes), own[0])
    action, reason = _describe(locator, main)
    alike = [s for s in bug if _site(s) == _site(main)]
    message = f"{locator.place(line)} {action}{reason}; {locator.headcount(alike)}."
    others: dict[tuple[object, ...], Sighting] = {}
    for each in sorted(bug, key=lambda s: s.who.order):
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
        {"out of bounds": (s.who for s in bug)},
    )


def _site(sighting: Sighting) -> tuple[object, ...]:
    actor = sighting.actor
    return actor.line, actor.column, actor.writes, sighting.target.name


def _describe(locator: Locator, sighting: Sighting) -> tuple[str, str]:
    """What is done, and a clause that says why it must not be."""
    verb, target = "writes" if sighting.actor.writes else "reads", sighting.target
    if sighting.kind == "image":
        return _outside_image(locator, verb, target.name)
    if sighting.kind == "null":
        return f"{verb} through {target.label if target.name else 'a pointer'}", ", which is NULL"
    if sighting.kind == "index":
        return _bad_index(sighting, verb)
    offset, size = sighting.offset, target.element_bytes
    if abs(offset) >= FARTHEST_BYTES // 2:
        return f"{verb} `{sighting.text}`", f", whose index is vastly outside {target.label}"
    if not target.name or not size or (target.rank and not target.extents):
        side = "before the start" if offset < 0 else "past the end"
        return f"{verb} {side} of {target.label}", ""
    length = f"{wording.count(math.prod(target.extents), 'element').replace(',', '')}"
    if len(target.extents) > 1:
        length = f"{' × '.join(map(str, target.extents))} elements"
    action = f"{verb} {target.element(offset)}"
    if sighting.size > size:
        action += f" to {target.element(offset + sighting.size - 1)}"
    return action, f", before the start of {target.label}" if offset < 0 else (
        f", but {target.label} has {length}"
    )


def _bad_index(sighting: Sighting, verb: str) -> tuple[str, str]:
    target, index, spelled = sighting.target, sighting.offset, sighting.text
    length = wording.count(sighting.size, "element").replace(",", "")
    is_own = "." not in spelled.rpartition("[")[0] and "->" not in spelled
    if target.name and target.rank == 1 and target.extents in ((), (sighting.size,)) and is_own:
        return f"{verb} `{target.name}[{index}]`", f", but {target.label} has {length}"
    what = f"`{spelled}`" if "[" in spelled else target.label
    return f"{verb} {what} with an index of {index}", f", but that dimension has {length}"


def _outside_image(locator: Locator, verb: str, name: str) -> tuple[str, str]:
    for parameter, argument in locator.launch.pairs():
        if parameter.name == name and isinstance(argument, Memory) and argument.image:
            size = wording.shape(argument.image.size)
            return f"{verb} a pixel outside `{name}`", f", which is {size}"
    return f"{verb} a pixel outside its image", ""


def _remedy(locator: Locator, sighting: Sighting) -> str:
    ndrange, target = locator.launch.ndrange, sighting.target
    position = zip(sighting.who.global_id or (), ndrange.offset, strict=False)
    is_padding = any(
        index - offset >= size
        for (index, offset), size in zip(position, ndrange.requested_size, strict=False)
    )
    is_image = sighting.kind == "image"
    if is_padding and (is_image or target.space in ("global", "constant")):
        test = "if (i < n)" if ndrange.dimensions == 1 else "if (x < width && y < height)"
        return (
            f"Padding added {wording.count(ndrange.padding, 'work-item')}, which must do nothing: "
            f"put the access under a test such as {test}."
        )
    if is_image:
        return "Test the coordinates against get_image_width and get_image_height; x comes first."
    if sighting.kind == "null":
        return "Give the parameter an array, or test the pointer before it is used."
    if abs(sighting.offset) >= FARTHEST_BYTES // 2:
        return "Look for a 64-bit index that overflows, or an unsigned one that goes below 0."
    if sighting.offset < 0:
        return "At an edge, a neighbour does not exist: test the index, or clamp it with max(i, 0)."
    size = 1 if sighting.kind == "index" else target.element_bytes or 1
    if 2**32 - 2**16 < sighting.offset // size < 2**32:
        return "An unsigned index went below 0 and wrapped round: test it before subtracting."
    if target.space == "local":
        return (
            f"Index __local memory by get_local_id, and make {target.label} large enough for a "
            f"group of {wording.shape(ndrange.local_size or ())}, with any halo."
        )
    if target.space == "global" and (ahead := _neighbour(locator, sighting)):
        return (
            f"At an edge, a neighbour does not exist. Test `{ahead}` itself against the length, "
            "or clamp it with min, or pass a longer array."
        )
    if target.extents and sighting.offset // size > _FAR * math.prod(target.extents):
        return "That is far past the end, so look at the formula of the index, not at its guard."
    if target.space == "global":
        return (
            "Test the index against the length before the access (with <, not <=), "
            "or launch fewer work-items, or pass a longer array."
        )
    return (
        "Indices run from 0 to the length less one: check the loop's bound, or enlarge the array."
    )


def _neighbour(locator: Locator, sighting: Sighting) -> str:
    """The index, if it is a variable and a number, and only that number takes it past the end."""
    target, excerpt = sighting.target, locator.launch.program.excerpt(sighting.actor.line)
    pattern = rf"\b{re.escape(target.name)}\s*\[\s*(\w+\s*\+\s*(\d+))\s*\]"
    beyond = sighting.offset // (target.element_bytes or 1) - math.prod(target.extents)
    found = re.findall(pattern, excerpt.text) if excerpt and target.name else []
    return next((index for index, ahead in found if 0 <= beyond < int(ahead)), "")


def divisions(locator: Locator, sightings: list[Sighting]) -> Iterator[Fault]:
    for bug in clusters(sightings, lambda s: [s.actor.line, s.text[2:] or s.actor.line]):
        actor, operator, name = bug[0].actor, bug[0].text[:1], bug[0].text[2:]
        action = "takes a remainder by" if operator == "%" else "divides an integer by"
        who = [s.who for s in bug]
        yield locator.fault(
            "division-by-zero",
            f"{locator.place(actor.line)} {action} {f'`{name}`, which is 0' if name else 'zero'}; "
            f"{locator.headcount(bug)}.",
            "The result is undefined, and differs between devices. Test the divisor first.",
            [(s.actor.line, s.actor.column) for s in bug],
            {"divides by zero": who},
        )


def misaligned(locator: Locator, sightings: list[Sighting]) -> Iterator[Fault]:
    for bug in clusters(sightings, lambda s: [s.actor.line]):
        actor, who = bug[0].actor, [s.who for s in bug]
        yield locator.fault(
            "misaligned",
            f"{locator.place(actor.line)} {'writes' if actor.writes else 'reads'} through a "
            f"pointer that is not a multiple of its type's size; {locator.headcount(bug)}.",
            "GPUs crash on this, or round the address down. Use vload4 and vstore4, or their kin, "
            "in place of a cast to a vector pointer.",
            [(actor.line, actor.column)],
            {"misaligned": who},
        )
