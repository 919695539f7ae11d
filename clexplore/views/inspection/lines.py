"""The source, with what each line did in its margin."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

from clexplore.analysis.inspection.advice import REMEDIES
from clexplore.model import wording
from clexplore.model.inspection import WARP
from clexplore.model.lines import Line, Lines, Mark
from clexplore.model.program import Excerpt
from clexplore.model.run import Run
from clexplore.views.blocks import AnnotatedSource, Annotation, Block, Message, Section

_HEADERS = ("runs", "read", "written", "operations", "lanes")
_MOST_LINES, _LINES_NAMED = 400, 6


def blocks(run: Run, lines: Lines) -> Iterator[Block]:
    if lines.uncounted:
        names = wording.listing(lines.uncounted[:8])
        yield Message("warn", f"These could not be counted, so the figures are too low: {names}.")
    rows = {(row.file, row.line): row for row in lines.rows}
    most = max((row.executions for row in lines.rows), default=0)
    shown = _shown(lines, rows)
    for file in dict.fromkeys(excerpt.file for excerpt in shown):
        annotations = [
            _annotation(excerpt, rows.get((file, excerpt.line)), lines.marks, most)
            for excerpt in shown
            if excerpt.file == file
        ]
        source = _without_empty_columns(annotations)
        yield Section(file, [source]) if file else source
    if len(shown) < len(lines.source):
        yield Message("note", f"Only the {len(shown):,} lines that ran most are shown.")
    for kind in dict.fromkeys(mark.kind for mark in lines.marks):
        places = list(dict.fromkeys(m.excerpt.place for m in lines.marks if m.kind == kind))
        where = wording.listing(places[:_LINES_NAMED] + (["more"] if places[_LINES_NAMED:] else []))
        yield Message("note", f"{_label(kind).capitalize()}, on {where}. {REMEDIES[kind]}")
    if compiled := [
        (e, row) for e in shown if (row := rows.get((e.file, e.line))) and row.assembly
    ]:
        listing = [
            Annotation(e, [f"{len(row.assembly):,}"], below=row.assembly) for e, row in compiled
        ]
        yield Section("The PTX of each line", [AnnotatedSource(["instructions"], listing)], True)
    yield Message(
        "note",
        "Counted in every work-item. The bar shows how often a line runs; bytes are of global "
        f"memory, and operations are floating-point. Lanes is the share of {WARP} neighbouring "
        "work-items that run a line together. It and the marks come from a model of a GPU.",
    )


def _without_empty_columns(annotations: list[Annotation]) -> AnnotatedSource:
    filled = [each.cells for each in annotations if each.cells]
    used = [any(column) for column in zip(*filled, strict=True)]
    kept = [replace(each, cells=list(compress(each.cells, used))) for each in annotations]
    return AnnotatedSource(list(compress(_HEADERS, used)), kept)


def _shown(lines: Lines, rows: dict[tuple[str, int], Line]) -> list[Excerpt]:
    def runs(excerpt: Excerpt) -> int:
        row = rows.get((excerpt.file, excerpt.line))
        return row.executions if row else -1

    kept = set(sorted(lines.source, key=runs, reverse=True)[:_MOST_LINES])
    return [excerpt for excerpt in lines.source if excerpt in kept]


def _label(kind: str) -> str:
    return kind.replace("-", " ")


def _annotation(
    excerpt: Excerpt, row: Line | None, marks: tuple[Mark, ...], most: int
) -> Annotation:
    remarks = [f"{_label(m.kind)}: {m.evidence}" for m in marks if m.excerpt == excerpt]
    if row is None:
        return Annotation(excerpt, remarks=remarks)
    cells = [
        f"{row.executions:,}",
        *(wording.byte_size(n) if n else "" for n in (row.read_bytes, row.written_bytes)),
        f"{row.operations:,}" if row.operations else "",
        f"{'≈ ' if row.is_lane_use_estimated else ''}{row.lane_use:.0%}" if row.executions else "",
    ]
    return Annotation(excerpt, cells, row.executions / max(most, 1), list(dict.fromkeys(remarks)))
