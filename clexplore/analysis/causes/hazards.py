"""What the source alone shows to be undefined."""

import re
from collections.abc import Iterator

from tree_sitter import Node

from clexplore.analysis.causes import reading
from clexplore.analysis.simulator import live_program
from clexplore.model.findings import Finding
from clexplore.model.launch import Launch, Sampler
from clexplore.model.schedule import Schedule
from clexplore.source.instrumenting.expressions import Typed
from clexplore.source.instrumenting.unit import callee
from clexplore.source.names import child, unbracketed
from clexplore.source.outline import outline
from clexplore.source.remedies import NO_RECURSION

_NEED_REAL_COORDINATES = {
    "CLK_NORMALIZED_COORDS_TRUE": "normalises coordinates",
    "CLK_FILTER_LINEAR": "interpolates",
    "CLK_ADDRESS_REPEAT": "repeats",
    "CLK_ADDRESS_MIRRORED_REPEAT": "repeats",
}


def recursion(schedule: Schedule) -> Finding | None:
    for launch in schedule.kernels:
        kernel = launch.signature.name
        # Knowing which #if branches count costs a build, so that comes second.
        is_possible = outline(launch.program).recursion(kernel, overloads=True)
        if is_possible and (found := outline(live_program(launch)).recursion(kernel)):
            call = launch.program.excerpt_at(found.offset)
            message = f"{reading.place(call)}: {found}."
            return reading.finding("recursion", message, NO_RECURSION, call)
    return None


def samplers(schedule: Schedule) -> Iterator[Finding]:
    """Reads of an image whose result OpenCL leaves undefined."""
    for launch in schedule.kernels:
        if not any(memory.image for memory in launch.memories()):
            continue
        passed = " ".join(_flags(each) for each in launch.arguments if isinstance(each, Sampler))
        words = " ".join([launch.program.text, *launch.program.options, passed])
        is_possible = any(flag in words for flag in _NEED_REAL_COORDINATES)
        if is_possible and (unit := reading.typed(launch)):
            reads = (node for node in reading.nodes(unit) if callee(node).startswith("read_image"))
            found = (_undefined_read(launch, unit, read) for read in reads)
            yield from [*filter(None, found)][:1]


def _flags(sampler: Sampler) -> str:
    normalized = f"CLK_NORMALIZED_COORDS_{str(sampler.normalized).upper()}"
    return f"{normalized} CLK_ADDRESS_{sampler.addressing} CLK_FILTER_{sampler.filter}"


def _sampler_flags(launch: Launch, unit: Typed, node: Node, depth: int = 0) -> set[str]:
    """Followed back through variables, and through the parameters of helpers."""
    variable = unit.variable(node := unbracketed(node))
    if variable is None or depth > 16:
        return set() if "?" in unit.code(node) else set(re.findall(r"\w+", unit.code(node)))
    if variable.initial_value:
        return _sampler_flags(launch, unit, variable.initial_value, depth + 1)
    if variable in unit.kernel.parameters:
        given = launch.arguments[unit.kernel.parameters.index(variable)]
        return set(_flags(given).split()) if isinstance(given, Sampler) else set()
    passed = [
        child(call, "arguments").named_children[function.parameters.index(variable)]
        for call in reading.nodes(unit)
        for function in unit.called(call)
        if variable in function.parameters
    ]
    return {flag for each in passed for flag in _sampler_flags(launch, unit, each, depth + 1)}


def _undefined_read(launch: Launch, unit: Typed, read: Node) -> Finding | None:
    arguments = child(read, "arguments").named_children
    if len(arguments) != 3:
        return None
    flags = _sampler_flags(launch, unit, arguments[1])
    unfit = [flag for flag in _NEED_REAL_COORDINATES if flag in flags]
    if unfit and unit.type(arguments[2]).kind == "integer":
        why = f"at integer coordinates with a sampler that {_NEED_REAL_COORDINATES[unfit[0]]}"
        why += f" ({unfit[0]})"
        remedy = (
            "Integer coordinates name one pixel. Give float coordinates, or use a sampler with "
            "CLK_NORMALIZED_COORDS_FALSE, CLK_FILTER_NEAREST and CLK_ADDRESS_CLAMP_TO_EDGE."
        )
    elif "CLK_FILTER_LINEAR" in flags and callee(read) in ("read_imagei", "read_imageui"):
        why = "of integers with a sampler that interpolates (CLK_FILTER_LINEAR)"
        remedy = "Use CLK_FILTER_NEAREST, or read_imagef."
    elif any("REPEAT" in flag for flag in unfit) and "CLK_NORMALIZED_COORDS_TRUE" not in flags:
        why = "with a sampler that repeats, but does not normalise coordinates"
        remedy = "Use CLK_NORMALIZED_COORDS_TRUE, with coordinates from 0 to 1."
    else:
        return None
    where = reading.excerpt(unit, read)
    message = f"{reading.place(where)} reads an image {why}. What that gives is undefined."
    return reading.finding("undefined-read", message, remedy, where)
