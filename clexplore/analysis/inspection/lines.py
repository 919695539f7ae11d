"""Sums a launch's counts up by source line, and marks the lines that would hold a GPU back."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from clexplore.analysis.inspection.advice import wasteful
from clexplore.analysis.inspection.counts import Counts
from clexplore.analysis.inspection.launches import Subject, Unavailable
from clexplore.analysis.inspection.trace import Trace
from clexplore.analysis.inspection.traffic import KINDS
from clexplore.engine.building import program_binary
from clexplore.model.inspection import WARP, Traffic
from clexplore.model.launch import Launch
from clexplore.model.lines import Line, Lines, Mark
from clexplore.source.instrumenting.counting import Counting

# A branch is marked if it idles over this share of the lanes that come to it.
_DIVERGENT = 0.25
_LINE_INFO = "-nv-line-info"
_PTX_FUNCTION = re.compile(r"^(?=(?:\.\w+ )*\.(?:entry|func)\b)", re.MULTILINE)
_PTX_LINE = re.compile(r"\s*\.loc\s+(\d+)\s+(\d+)")


def measure(subject: Subject) -> Lines:
    counted: Counts = subject.view("counts")
    if counted.rewriter is None:
        raise Unavailable(counted.unavailable)
    launch, rewriter, totals = subject.launch, counted.rewriter, counted.totals.tolist()
    traced: Trace = subject.view("trace")
    uses, sampled = _lane_uses(counted, rewriter, traced)
    amounts: dict[str, Counter[int]] = {name: Counter() for name in ("read", "write", "operations")}
    for flux in rewriter.fluxes:
        kind = rewriter.sites[flux.site].kind
        for direction in KINDS["update" if kind == "atomic" else kind]:
            if rewriter.space_of(flux.array) == "global":
                amounts[direction][flux.line] += totals[flux.bytes_counter] * flux.bytes_each
    for line, counter, each in rewriter.operations:
        amounts["operations"][line] += totals[counter] * each
    assembly = _assembly(launch)
    rows = [
        Line(
            excerpt.line,
            excerpt.file,
            totals[counter],
            amounts["read"][line],
            amounts["write"][line],
            amounts["operations"][line],
            lane_use=uses[counter],
            is_lane_use_estimated=counter in sampled,
            assembly=tuple(assembly.get(line, ())),
            most=int(counted.most[counter]),
            workers=int(counted.workers[counter]),
        )
        for line, counter in sorted(rewriter.statements.items())
        if (excerpt := launch.program.excerpt(line))
    ]
    unit = rewriter.unit
    spans = ((unit.line(f.node), unit.line(f.body.children[-1])) for f in unit.functions)
    shown = sorted({line for first, last in spans for line in range(first, last + 1)})
    return Lines(
        rows=tuple(rows),
        source=tuple(filter(None, map(launch.program.excerpt, shown))),
        marks=(*_divergences(launch, rewriter, uses), *_patterns(subject.view("traffic"))),
        uncounted=counted.uncounted,
        notes=(f"Access patterns are not marked. {traced.unavailable}",)
        if traced.unavailable
        else (),
    )


def _lane_uses(counted: Counts, rewriter: Counting, traced: Trace) -> tuple[list[float], set[int]]:
    """For each counter; and those for which it is an estimate."""
    pairs = zip(counted.totals.tolist(), counted.fewest_requests.tolist(), strict=True)
    uses = [min(total / (WARP * requests), 1.0) if total else 0.0 for total, requests in pairs]
    # Elsewhere, work-items that run a line equally often may do so in different turns.
    doubtful = {n for n, use in enumerate(uses) if use and n not in rewriter.in_step}
    rows = traced.rows and traced.rows.take(traced.rows.site >= len(rewriter.sites))
    for own in rows.split(rows.site) if rows else ():
        counter = int(own.site[0]) - len(rewriter.sites)
        use = len(own.site) / (WARP * (int(own.requests().max()) + 1))
        uses[counter] = min(use, uses[counter])
        if len(own.site) == counted.totals[counter]:
            doubtful.discard(counter)
    return uses, doubtful


def _divergences(launch: Launch, rewriter: Counting, uses: list[float]) -> Iterator[Mark]:
    for branch in rewriter.branches:
        least = min((uses[arm] for arm in branch.arms if uses[arm]), default=1.0)
        excerpt = launch.program.excerpt(branch.line)
        if excerpt and least < (1 - _DIVERGENT) * uses[branch.before]:
            where = "in its turns" if branch.is_loop else "under it"
            evidence = f"{least:.0%} of the lanes are active {where}"
            yield Mark(
                "divergent-loop" if branch.is_loop else "divergent-branch", excerpt, evidence
            )


def _patterns(traffic: Traffic) -> Iterator[Mark]:
    for access in {(a.excerpt, a.expression): a for a in wasteful(traffic)}.values():
        is_local = access.space == "local"
        steps, fewest = (f"{n / access.requests:.3g}" for n in (access.steps, access.fewest_steps))
        evidence = (
            f"`{access.expression[:60]}` takes {steps} {'passes' if is_local else 'segments'}"
        )
        if access.excerpt:
            kind = "bank-conflict" if is_local else "uncoalesced"
            yield Mark(kind, access.excerpt, f"{evidence} where {fewest} would do")


def _assembly(launch: Launch) -> dict[int, list[str]]:
    """Each line's instructions, where the driver says which line they come from."""
    if launch.device.family != "nvidia":
        return {}
    program = replace(launch.program, options=(*launch.program.options, _LINE_INFO))
    return instructions_by_line(
        program_binary(launch.device, program).decode(errors="replace"), launch.signature.name
    )


def instructions_by_line(ptx: str, kernel: str) -> dict[int, list[str]]:
    own = next((f for f in _PTX_FUNCTION.split(ptx) if re.match(rf".*\.entry {kernel}\(", f)), "")
    found: dict[int, list[str]] = {}
    line, source = 0, ""
    for text in own.splitlines():
        if place := _PTX_LINE.match(text):
            source = source or place[1]  # Other files are the driver's own headers.
            line = int(place[2]) if place[1] == source and int(place[2]) else line
        elif line and text.rstrip().endswith(";") and not text.strip().startswith((".", "//")):
            found.setdefault(line, []).append(" ".join(text.split()).removesuffix(";"))
    return found
