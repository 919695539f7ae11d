"""Sums a launch's accesses up by buffer and by site. Amounts are counted, and patterns traced."""

from collections.abc import Iterator

import numpy as np

from clexplore.analysis.inspection import gpu_model
from clexplore.analysis.inspection.counts import Counts
from clexplore.analysis.inspection.launches import Subject, Unavailable
from clexplore.analysis.inspection.trace import Rows, Trace
from clexplore.analysis.instrumented import bytes_of
from clexplore.model.inspection import Access, BufferTraffic, Traffic
from clexplore.model.launch import Launch
from clexplore.source.instrumenting.counting import Counting, Flux
from clexplore.source.names import Variable

KINDS = {"read": ["read"], "write": ["write"], "update": ["read", "write"], "atomic": ["atomic"]}


def measure(subject: Subject) -> Traffic:
    traced: Trace = subject.view("trace")
    if traced.unavailable:
        raise Unavailable(traced.unavailable)
    return summed(subject.launch, subject.view("counts"), traced)


def summed(launch: Launch, counted: Counts, traced: Trace) -> Traffic:
    rewriter, rows = counted.rewriter, traced.rows
    assert rewriter and rows
    names = {array: _name(launch, rewriter, array) for array in rewriter.arrays}
    traces = {(int(p.site[0]), int(p.array[0])): p for p in rows.split(rows.array, rows.site)}
    nothing = rows.take(np.zeros(0, int))
    accesses = [
        access
        for flux in sorted(rewriter.fluxes, key=lambda flux: _order(rewriter, flux))
        if counted.totals[flux.counter]
        for access in _accesses(
            launch,
            counted,
            flux,
            names[flux.array],
            traces.get((flux.site, rewriter.arrays[flux.array]), nothing),
        )
    ]
    buffers = []
    for name, space in dict.fromkeys((n, rewriter.space_of(a)) for a, n in names.items()):
        if own := [each for each in accesses if (each.buffer, each.space) == (name, space)]:
            ids = [rewriter.arrays[array] for array in names if names[array] == name]
            sampled = rows.take(np.isin(rows.array, ids) & rows.is_sampled)
            buffers.append(_buffer(launch, rewriter, own, sampled))
    note = (
        "Bytes are exact. Segments and passes are worked out from an even sample of the requests."
    )
    return Traffic(
        accesses=tuple(accesses),
        buffers=tuple(buffers),
        flops=sum(int(counted.totals[counter]) * each for _, counter, each in rewriter.operations),
        sampled_items=launch.ndrange.work_items,
        total_items=launch.ndrange.work_items,
        uncounted=counted.uncounted,
        notes=() if traced.is_whole else (note,),
    )


def _order(rewriter: Counting, flux: Flux) -> tuple[int, int]:
    site = rewriter.sites[flux.site]
    return site.line, site.column


def _name(launch: Launch, rewriter: Counting, array: Variable) -> str:
    """A buffer that is passed several times has all its names."""
    for bound in launch.memories().values() if array in rewriter.unit.kernel.parameters else ():
        if array.name in (names := [parameter.name for parameter in bound]):
            return ", ".join(names)
    return array.name


def _costs(rows: Rows, space: str) -> tuple[int, float, float]:
    """Their requests, the steps that those take, and the fewest steps possible."""
    if not len(rows.site):
        return 0, 0, 0
    model = gpu_model.passes if space == "local" else gpu_model.segments
    steps, fewest = model(rows.requests(), rows.offset, rows.size)
    return len(steps), float(steps.sum()), float(fewest.sum())


def _accesses(
    launch: Launch, counted: Counts, flux: Flux, name: str, rows: Rows
) -> Iterator[Access]:
    assert counted.rewriter
    site, space = counted.rewriter.sites[flux.site], counted.rewriter.space_of(flux.array)
    count, sampled = int(counted.totals[flux.counter]), rows.take(rows.is_sampled)
    sampled = sampled if len(sampled.site) else rows
    scale = count / max(len(sampled.site), 1)
    requests, steps, fewest = (round(scale * each) for each in _costs(sampled, space))
    pictured = rows.take(
        rows.is_pictured if rows.is_pictured.any() else np.arange(len(rows.site))[:64]
    )
    pictured = pictured.take(np.argsort(pictured.group * 2**16 + pictured.item, kind="stable"))
    pictured = pictured.take(pictured.group == pictured.group[:1])
    request = pictured.requests()
    for kind in KINDS[site.kind]:
        yield Access(
            buffer=name,
            space=space,
            kind=kind,
            expression=site.text[:200],
            excerpt=launch.program.excerpt(site.line),
            count=count,
            bytes=int(counted.totals[flux.bytes_counter]) * flux.bytes_each,
            requests=requests,
            steps=steps,
            fewest_steps=fewest,
            items=pictured.item,
            offsets=pictured.offset,
            first=request == request[:1],
            most=int(counted.most[flux.counter]),
            workers=int(counted.workers[flux.counter]),
        )


def _buffer(
    launch: Launch, rewriter: Counting, accesses: list[Access], rows: Rows
) -> BufferTraffic:
    name, space = accesses[0].buffer, accesses[0].space
    argument = next((a for p, a in launch.pairs() if p.name == name.partition(",")[0]), None)
    costs = [(float(access.steps), float(access.fewest_steps)) for access in accesses]
    if space != "local" and len(rows.site):
        writes = np.array([site.kind == "write" for site in rewriter.sites])[rows.site]
        costs = [_costs(part, space)[1:] for part in rows.split(writes.astype(int))]
    return BufferTraffic(
        name,
        space,
        bytes_of(argument) or None,
        sum(access.read_bytes for access in accesses),
        sum(access.written_bytes for access in accesses),
        max(steps / max(fewest, 1) for steps, fewest in costs),
    )
