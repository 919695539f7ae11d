"""Finds work that the optimiser removed because its result is never stored."""

import math
import re
from dataclasses import replace

from clexplore.analysis import simulator as simulation
from clexplore.analysis.inspection.launches import is_sliced
from clexplore.analysis.simulator import Simulator
from clexplore.engine.building import compile_program
from clexplore.engine.session import DeviceSession
from clexplore.model import wording
from clexplore.model.errors import Error
from clexplore.model.findings import Finding
from clexplore.model.launch import Launch
from clexplore.model.program import Program
from clexplore.model.run import Run
from clexplore.source.rewriting.unused import KEEP_AS_VOLATILE, KEEP_BY_TESTING, find_unused

_SIMULATING_S = 3.0
_LEAST_RATIO, _LEAST_INSTRUCTIONS = 1.5, 10
# Oclgrind keeps a call whose result is unused, where a device's compiler inlines and removes it.
_INLINING = (
    "#pragma clang attribute push (__attribute__((always_inline)), apply_to = function)",
    "#pragma clang attribute pop",
)
_COUNT = re.compile(r"^\s*([\d,]+) - (.*)$", re.MULTILINE)
# What keeping a value adds, and what only supplies the simulated groups' ids.
_NOT_WORK = re.compile(r"(store|load) private|alloca|bitcast|call llvm\.|ret\b")


def removed_work(run: Run, launch: Launch) -> Finding | None:
    """The source names a suspect. It is reported only if storing its result adds real work."""
    if "-cl-opt-disable" in launch.program.options:
        return None
    try:
        program = simulation.live_program(launch)
        if (unused := find_unused(program.text)) is None:
            return None
        kept = replace(program, text=unused.kept)
        evidence = _by_instructions(launch, kept) if simulation.is_installed() else None
        if evidence is None and not launch.device.is_simulator and not is_sliced(run):
            evidence = _by_time(launch, kept)
    except (Error, OSError):
        return None
    lines = dict.fromkeys(filter(None, [unused.loop_line, unused.line]))
    excerpts = tuple(filter(None, map(launch.program.excerpt, lines)))
    if not evidence or not excerpts:
        return None
    return Finding(
        "removed-work",
        excerpts[-1].line,
        f"The optimiser removed the work on {excerpts[-1].place}: {unused.name} is never stored, "
        f"so the time does not include it. {evidence}",
        "To time that work, write its result to a __global buffer.",
        excerpts,
    )


def _by_instructions(launch: Launch, kept: Program) -> str | None:
    """The evidence; nothing if there is no more work; None if the simulator cannot tell."""
    with Simulator(launch, {"INST_COUNTS": "1"}, options=()) as simulator:
        groups = simulation.sample_order(simulator.launch.ndrange, 3)
        totals = []
        for program in (simulator.program, kept.wrapped(before=KEEP_AS_VOLATILE)):
            result = simulator.run(groups, _SIMULATING_S, program.wrapped(*_INLINING))
            counts = _COUNT.findall(result.stdout)
            if result.failure or not counts:
                return None
            items = len(result.groups) * math.prod(result.ndrange.local_size or ())
            work = (n for n, what in counts if "fmuladd" in what or not _NOT_WORK.match(what))
            totals.append(sum(int(n.replace(",", "")) for n in work) / items)
    now, then = totals
    if then < _LEAST_RATIO * now or then < now + _LEAST_INSTRUCTIONS:
        return ""
    return (
        f"In the simulator a work-item runs {now:,.0f} instructions, "
        f"and {then:,.0f} when the result is kept."
    )


def _by_time(launch: Launch, kept: Program) -> str:
    kept = kept.wrapped(KEEP_AS_VOLATILE if launch.device.kind == "cpu" else KEEP_BY_TESTING)
    compile_program(launch.device, kept)
    times = []
    with DeviceSession(launch.device) as session:
        for each in (launch, replace(launch, program=kept)):
            session.execute(each)
            times.append(max(min(event for event, _ in session.sample(each, 20, 0.2)), 1))
    now, then = times
    if then < 3 * now + 10_000:
        return ""
    return (
        f"The kernel takes {wording.duration(now)}, and {wording.duration(then)} "
        "when the result is kept."
    )
