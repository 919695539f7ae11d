"""Follows one work-item through the simulator."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clexplore.analysis.faults import DEFAULT_BUDGET_S, reports
from clexplore.analysis.simulator import Simulation, Simulator
from clexplore.model import wording
from clexplore.model.check import Step, Watch
from clexplore.model.errors import Error, OptionError
from clexplore.model.launch import Launch
from clexplore.model.legality import with_local_size
from clexplore.model.ndrange import NDRange, Shape
from clexplore.model.program import Program
from clexplore.model.spelling import spell
from clexplore.source.names import NUMBERS
from clexplore.source.rewriting import watching
from clexplore.source.rewriting.watching import Site

FIRST_STEPS, LAST_STEPS = 150, 50
_PRINTED_BYTES = 2 * 2**20
_LONGEST_TEXT = 70


def watch(launch: Launch, work_item: Shape, budget_s: float = DEFAULT_BUDGET_S) -> Watch:
    """Only the work-item's own group runs. Raises OptionError if there is no such work-item."""
    launch = with_local_size(launch)
    ndrange = launch.ndrange
    _check_id(ndrange, work_item)
    parts = zip(work_item, ndrange.offset, ndrange.local_size or (), strict=True)
    group, local_id = zip(*(divmod(i - start, width) for i, start, width in parts), strict=True)
    result, started = Watch(work_item, group, local_id), time.monotonic()
    try:
        with Simulator(launch) as simulator:
            program, sites = watching.watched(simulator.program, launch.signature.name, work_item)
            seconds = max(budget_s - (time.monotonic() - started), budget_s / 2)
            simulation = simulator.run([group], seconds, program, _PRINTED_BYTES)
    except Error as error:
        return replace(result, failure=str(error))
    printed = simulation.stdout
    steps = list(_steps(printed, sites, launch.program))
    failure = simulation.failure
    if simulation.was_stopped:
        failure += f". Look for a loop that never ends, or allow more with {spell('budget')}"
    # The text is cut at its end, so then the last steps that were kept are not the last of all.
    is_cut = len(printed) > _PRINTED_BYTES - 1024
    if is_cut and not failure:
        failure = "it takes too many steps to follow"
    if len(steps) > FIRST_STEPS + LAST_STEPS:
        steps = steps[:FIRST_STEPS] + steps[-LAST_STEPS:]
    return replace(
        result,
        steps=tuple(steps),
        total_steps=steps[-1].number if steps else 0,
        failure=failure and f"{failure}.",
        cautions=tuple(_cautions(simulation, launch.program, local_id)),
    )


def _check_id(ndrange: NDRange, work_item: Shape) -> None:
    first = ndrange.offset
    last = tuple(start + size - 1 for start, size in zip(first, ndrange.global_size, strict=True))
    if len(work_item) != len(first) or not all(
        low <= index <= high for low, index, high in zip(first, work_item, last, strict=True)
    ):
        raise OptionError(
            f"{spell('watch', work_item)}: "
            f"this {ndrange.dimensions}-D launch has no such work-item.",
            f"Give a global id from {wording.shape_option(first)} to {wording.shape_option(last)}.",
        )


def _cautions(simulation: Simulation, program: Program, local_id: Shape) -> Iterator[str]:
    strays = (
        report
        for report in reports.parse(simulation.stderr)
        if report.kind == "access"
        and (report.actors[0].local_id or ())[: len(local_id)] == local_id
    )
    if stray := next(strays, None):
        excerpt = program.excerpt(stray.actors[0].line)
        yield (
            f"It {'writes' if stray.writes else 'reads'} outside an array"
            f"{f' on {excerpt.place}' if excerpt else ''}, so later values may mean nothing. "
            f"{spell('check')} says more."
        )


def _steps(printed: str, sites: list[Site], program: Program) -> Iterator[Step]:
    indices: dict[int, str] = {}
    count = 0
    for number, code, digits in watching.RECORD.findall(printed):
        if int(number) >= len(sites):
            continue
        site, value = sites[int(number)], _value(int(code), digits)
        if site.kind == "index":
            indices[int(number)] = value
        elif excerpt := program.excerpt(site.line):
            count += 1
            filling = [*(indices.get(index, "?") for index in site.indices), ""]
            text = "".join(map(str.__add__, site.pieces, filling))
            text = text if len(text) <= _LONGEST_TEXT else f"{text[: _LONGEST_TEXT - 1]}…"
            yield Step(count, excerpt, *_meaning(site, text, value, int(code), digits))


def _meaning(site: Site, text: str, value: str, code: int, digits: str) -> tuple[str, str, str]:
    if site.kind == "call" or (site.kind == "return" and text in ("", "0", "NULL")):
        return site.kind, text, text if site.kind == "return" else ""
    if site.kind in ("assign", "return"):
        return site.kind, text, value
    is_scalar = code == watching.BOOL or (code < watching.BOOL and NUMBERS[code].width == 1)
    if site.kind != "switch" and is_scalar:
        value = "false" if value in ("0", "false", "0.0", "-0.0") else "true"
    elif code == watching.POINTER:
        value = "true" if digits.strip("0") else "false"
    return "branch", text, value


def _value(code: int, digits: str) -> str:
    if code == watching.BOOL:
        return "true" if digits.strip("0") else "false"
    if code == watching.POINTER:
        return "a pointer" if digits.strip("0") else "NULL"
    if code > watching.POINTER or len(digits) != 2 * NUMBERS[code].dtype.itemsize:
        return "a struct"
    kind = NUMBERS[code]
    numbers = [str(n) for n in np.frombuffer(bytes.fromhex(digits), kind.dtype.base)[: kind.width]]
    return numbers[0] if kind.width == 1 else f"({', '.join(numbers)})"
