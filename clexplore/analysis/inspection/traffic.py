"""Sums a trace up by buffer and by access."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np

from clexplore.analysis.inspection import gpu_model
from clexplore.analysis.inspection.launches import Subject
from clexplore.analysis.inspection.tracing import Trace, trace
from clexplore.model.inspection import WARP, Access, BufferTraffic, Traffic
from clexplore.model.launch import Launch, LocalMemory, Memory
from clexplore.model.types import Array
from clexplore.source.rewriting import tracing

_KINDS = {"read": ["read"], "write": ["write"], "update": ["read", "write"], "atomic": ["atomic"]}
_PICTURED_ITEMS, _PICTURED_TURNS = 64, 8


@dataclass(frozen=True, eq=False)
class _Rows:
    """Accesses, a column for each of their properties."""

    site: Array
    space: Array
    buffer: Array
    group: Array
    item: Array
    turn: Array
    repeat: Array
    """How often the work-item made this access before in this turn, as through a function."""
    offset: Array
    size: Array
    weight: Array

    def take(self, which: Array) -> "_Rows":
        return _Rows(*(getattr(self, column.name)[which] for column in fields(self)))

    def split(self, *keys: Array) -> Iterator["_Rows"]:
        number = gpu_model.numbered(*keys)
        order = np.argsort(number, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(number[order])) + 1)
        return (self.take(part) for part in parts if len(part))

    @property
    def space_name(self) -> str:
        return tracing.SPACES[int(self.space[0])]

    def requests(self) -> Array:
        return gpu_model.numbered(self.repeat, self.turn, self.item // WARP, self.group)

    def costs(self, request: Array) -> tuple[int, int, int]:
        """The whole launch's requests, their steps, and the fewest steps possible."""
        model = gpu_model.passes if self.space_name == "local" else gpu_model.segments
        steps, fewest = model(request, self.offset, self.size)
        weight = np.zeros(len(steps))
        weight[request] = self.weight
        return round(weight.sum()), round(float(weight @ steps)), round(float(weight @ fewest))


def measure(subject: Subject) -> Traffic:
    launch = subject.launch
    traced = trace(launch)
    records, weight = traced.records, traced.weights[traced.group]
    is_access = np.array([site.kind in _KINDS for site in traced.sites])[records.site]
    same = gpu_model.numbered(records.turn, records.site, records.item, traced.group)
    rows = _Rows(
        records.site,
        records.space,
        records.buffer,
        traced.group,
        records.item,
        records.turn,
        gpu_model.occurrence(same),
        records.offset,
        records.size,
        weight,
    ).take(is_access)
    names = _buffer_names(traced)
    accesses, buffers = [], []
    for own in rows.split(rows.buffer, rows.space):
        name = ", ".join(names.get(int(own.buffer[0]), [])) or _guessed_name(traced, own)
        found = [
            access
            for part in own.split(own.site)
            for access in _accesses(launch, traced, name, part)
        ]
        accesses += found
        buffers.append(_buffer(launch, traced, name, own, [access for _, access in found]))
    is_count = records.site == tracing.OPERATIONS
    order = [parameter.name for parameter in launch.signature.parameters]
    buffers.sort(key=lambda buffer: buffer.name)
    buffers.sort(key=lambda b: [*order, first := b.name.partition(",")[0]].index(first))
    return Traffic(
        accesses=tuple(access for _, access in sorted(accesses, key=lambda pair: pair[0])),
        buffers=tuple(buffers),
        flops=round(float(records.word[is_count] @ weight[is_count])),
        sampled_items=traced.traced_items,
        total_items=launch.ndrange.work_items,
        uncounted=tuple(dict.fromkeys(_uncounted(launch, traced, rows))),
    )


def _buffer_names(traced: Trace) -> dict[int, list[str]]:
    names: dict[int, list[str]] = {}
    records = traced.records
    is_name = np.array([site.kind == "name" for site in traced.sites])[records.site]
    pairs = zip(records.site[is_name].tolist(), records.buffer[is_name].tolist(), strict=True)
    for site, buffer in dict.fromkeys(pairs):
        names.setdefault(buffer, []).append(traced.sites[site].expression)
    return names


def _guessed_name(traced: Trace, rows: _Rows) -> str:
    """For a table that the program declares itself."""
    word = re.search(r"[A-Za-z_]\w*\b(?!\s*\()", traced.sites[int(rows.site[0])].expression)
    return word[0] if word and rows.space_name != "global" else "(no argument)"


def _accesses(
    launch: Launch, traced: Trace, buffer: str, rows: _Rows
) -> Iterator[tuple[int, Access]]:
    number = int(rows.site[0])
    site, request = traced.sites[number], rows.requests()
    requests, steps, fewest = rows.costs(request)
    # The picture shows the group that makes this access most, which is seldom an edge's.
    own = np.flatnonzero(rows.group == np.bincount(rows.group).argmax())
    own = own[rows.item[own] < rows.item[own].min() // WARP * WARP + _PICTURED_ITEMS]
    own = own[gpu_model.occurrence(rows.item[own]) < _PICTURED_TURNS]
    for kind in _KINDS[site.kind]:
        yield (
            number,
            Access(
                buffer=buffer,
                space=rows.space_name,
                kind=kind,
                expression=site.expression[:200],
                excerpt=launch.program.excerpt(site.line),
                count=round(rows.weight.sum()),
                bytes=round(float(rows.weight @ rows.size)),
                requests=requests,
                steps=steps,
                fewest_steps=fewest,
                items=rows.item[own],
                offsets=rows.offset[own],
                first=request[own] == request[own[0]],
            ),
        )


def _buffer(
    launch: Launch, traced: Trace, name: str, rows: _Rows, accesses: list[Access]
) -> BufferTraffic:
    argument = next((a for p, a in launch.pairs() if p.name == name.partition(",")[0]), None)
    size = argument.nbytes if isinstance(argument, LocalMemory) else None
    size = argument.data.nbytes if isinstance(argument, Memory) else size
    if rows.space_name == "local":
        costs = [(0, access.steps, access.fewest_steps) for access in accesses]
    else:
        writes = np.array([site.kind == "write" for site in traced.sites])[rows.site]
        costs = [part.costs(part.requests()) for part in rows.split(writes.astype(int))]
    return BufferTraffic(
        name,
        rows.space_name,
        size,
        sum(access.read_bytes for access in accesses),
        sum(access.written_bytes for access in accesses),
        max(steps / max(fewest, 1) for _, steps, fewest in costs),
    )


def _uncounted(launch: Launch, traced: Trace, rows: _Rows) -> Iterator[str]:
    def at(line: int, what: str) -> str:
        excerpt = launch.program.excerpt(line)
        return f"{what} ({excerpt.place})" if excerpt else what

    for number in np.unique(traced.records.site):
        if (site := traced.sites[number]).kind == "uncounted":
            yield at(site.line, site.expression)
    for number in np.unique(rows.site[rows.size == tracing.LARGEST_BYTES]):
        yield at(traced.sites[number].line, "all but the first 32 KiB of a larger object")
    yield from (at(line, "code that the parser cannot read") for line in traced.unread)
