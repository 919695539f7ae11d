"""The memory that a launch asks for, and how a GPU would serve it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from markupsafe import Markup

from clexplore.analysis.inspection.advice import costly
from clexplore.model import wording
from clexplore.model.inspection import (
    BANK_BYTES,
    BANKS,
    SEGMENT_BYTES,
    WARP,
    Access,
    Traffic,
)
from clexplore.model.run import Run
from clexplore.views import svg
from clexplore.views.blocks import (
    Block,
    Message,
    Picture,
    Row,
    Section,
    Stat,
    Stats,
    Table,
    Tone,
)

_OPEN_ROWS, _MOST_ROWS = 16, 300
_OPEN_PICTURES, _MOST_PICTURES = 6, 36
_PANEL_WIDTH, _PANEL_HEIGHT, _PANELS_ACROSS = 286, 200, 3


def blocks(run: Run, traffic: Traffic) -> Iterator[Block]:
    yield Stats(list(_stats(traffic)))
    if traffic.uncounted:
        yield Message(
            "warn",
            f"These could not be counted, so the totals are too low: "
            f"{wording.listing(traffic.uncounted[:8])}.",
        )
    if not traffic.accesses:
        yield Message("note", "No work-item read or wrote a buffer or a __local variable.")
        return
    yield Row([_by_buffer(traffic), _by_line(traffic)])
    worst = costly(traffic)
    by_access = _by_access(traffic, worst)
    is_long = len(traffic.accesses) > _OPEN_ROWS
    yield Section("Each access, in a model of a GPU", [by_access], folded=is_long)
    # The two halves of `x[i] += y` share their addresses, and so their picture.
    distinct = list({(a.expression, a.excerpt, a.buffer): a for a in traffic.accesses}.values())
    chosen = sorted(distinct, key=lambda a: (a not in worst, -a.steps * a.cycles_for_step))
    shown = [access for access in distinct if access in chosen[:_OPEN_PICTURES]]
    caption = (
        "Addresses against work-items, in one group. Orange is the first request, which "
        f"{WARP} neighbours make together."
    )
    yield Picture(partial(_panels, shown), caption)
    if rest := chosen[_OPEN_PICTURES:_MOST_PICTURES]:
        title = wording.count(len(rest), "more picture")
        yield Section(title, [Picture(partial(_panels, rest))], folded=True)
    yield Message(
        "note",
        "Bytes are what the source asks for; an optimiser or a cache may spare some. Segments and "
        f"passes come from a model of a GPU, not from this device: {WARP} neighbouring work-items "
        f"make one request, global memory serves it in {SEGMENT_BYTES}-byte segments, and local "
        f"memory has {BANKS} banks that each serve one {BANK_BYTES}-byte word in a pass.",
    )


def _stats(traffic: Traffic) -> Iterator[Stat]:
    mark = "≥ " if traffic.uncounted else "≈ " if traffic.is_scaled else ""
    for label, amount in (("read", traffic.read_bytes), ("written", traffic.written_bytes)):
        each = f"{wording.significant((amount or 0) / traffic.total_items)} B for each work-item"
        yield Stat(f"global memory {label}", mark + wording.byte_size(amount or 0), each, True)
    if traffic.is_scaled:
        sample = f"from {traffic.sampled_items:,} of {traffic.total_items:,} work-items"
        yield Stat("count", "scaled estimate", sample)
    else:
        everyone = f"all {wording.count(traffic.total_items, 'work-item')}"
        yield Stat("count", "exact" if traffic.is_exact else "incomplete", everyone)
    cycles = (traffic.model_cycles or 0) * WARP / traffic.total_items
    detail = f"for {WARP} work-items; lower is better"
    yield Stat("GPU model's cost", f"{wording.significant(cycles)} cycles", detail)


def _bytes(amount: int) -> str:
    return wording.byte_size(amount) if amount else "–"


def _by_buffer(traffic: Traffic) -> Table:
    rows = [
        [b.name, b.space, _bytes(b.size or 0), _bytes(b.read_bytes), _bytes(b.written_bytes)]
        for b in traffic.buffers[:_MOST_ROWS]
    ]
    return Table(["buffer", "memory", "size", "read", "written"], rows, numeric=(2, 3, 4))


def _place(access: Access) -> str:
    excerpt = access.excerpt
    return f"{excerpt.file} {excerpt.line}".strip() if excerpt else "?"


def _by_line(traffic: Traffic) -> Table:
    totals: dict[tuple[str, str], list[int]] = {}
    for access in traffic.accesses:
        total = totals.setdefault((_place(access), access.space), [0, 0])
        total[0] += access.read_bytes
        total[1] += access.written_bytes
    rows = [[*key, *map(_bytes, total)] for key, total in totals.items()][:_MOST_ROWS]
    return Table(["line", "memory", "read", "written"], rows, numeric=(0, 2, 3))


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _steps(access: Access) -> str:
    steps = f"{access.steps / max(access.requests, 1):.3g}"
    one, many = ("pass", "passes") if access.space == "local" else ("segment", "segments")
    return f"{steps} {one if steps == '1' else many}"


def _verdict(access: Access) -> str:
    if access.excess < 1.05:
        return "no bank conflict" if access.space == "local" else "coalesced"
    if access.space == "local":
        return f"{access.excess:.2g}-way bank conflict"
    return f"{access.excess:.2g}× the fewest" + (": uncoalesced" if access.excess >= 3 else "")


def _by_access(traffic: Traffic, worst: list[Access]) -> Table:
    accesses = traffic.accesses[:_MOST_ROWS]
    rows = [
        [
            _place(a),
            _shortened(a.expression, 36),
            f"{a.kind} {a.buffer}",
            _bytes(a.bytes),
            _steps(a),
            _verdict(a),
        ]
        for a in accesses
    ]
    tones: list[Tone | None] = ["warn" if access in worst else None for access in accesses]
    headers = ["line", "access", "does", "bytes", "a request takes", ""]
    return Table(headers, rows, numeric=(0, 3, 4), tones=tones)


def _panels(accesses: list[Access]) -> Markup:
    """One drawing, so that the panels keep their grid at any width."""
    across = min(len(accesses), _PANELS_ACROSS)
    width, height = across * _PANEL_WIDTH, -(-len(accesses) // across) * _PANEL_HEIGHT
    sheet = svg.Drawing(width, height, "Addresses against work-items, for each access")
    for index, access in enumerate(accesses):
        down, along = divmod(index, across)
        move = f"translate({along * _PANEL_WIDTH} {down * _PANEL_HEIGHT})"
        sheet.add("g", _panel(access), transform=move)
    return sheet.markup()


def _panel(access: Access) -> Markup:
    items, offsets = access.items, access.offsets - access.offsets.min()
    low, high = int(items.min()) // WARP * WARP, int(items.max()) + 1
    reach = max(int(offsets.max()), SEGMENT_BYTES)
    name, unit = next(u for u in (("MiB", 2**20), ("KiB", 2**10), ("B", 1)) if reach >= 4 * u[1])
    step = 16 if high - low > WARP else 8 if high - low > 8 else 1
    plot = svg.Plot(
        _shortened(f"line {_place(access)}, {access.buffer}: {_steps(access)}", 38),
        svg.Axis(
            low - 1, high, "work-item in the group", {i: f"{i}" for i in range(low, high, step)}
        ),
        svg.linear_axis(-0.04 * reach, 1.04 * reach, f"relative address ({name})", unit),
        _PANEL_WIDTH,
        _PANEL_HEIGHT - 8,
        right=22,
    )
    for chosen, colour in ((~access.first, svg.BLUE), (access.first, svg.ORANGE)):
        points = np.unique(np.stack([items[chosen], offsets[chosen]], axis=1), axis=0)
        dots = "".join(f"M{plot.x(item):.1f} {plot.y(at):.1f}h0" for item, at in points.tolist())
        plot.add(
            "path",
            tip=access.expression,
            d=dots,
            stroke=colour,
            stroke_width=3.2,
            stroke_linecap="round",
        )
    return plot.markup()
