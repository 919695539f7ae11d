"""Draws a trace: a lane for each queue, and a table of where the time went."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from markupsafe import Markup

from clexplore.model import wording
from clexplore.model.trace import Activity, Trace
from clexplore.model.types import Array
from clexplore.views import svg
from clexplore.views.blocks import Block, Picture, Table

NOT_TIMED = "not timed"
_WIDTH, _LANE = 820, 26
# With more steps than this, each column of pixels shows the share of its time that was in use.
_MOST_BARS = 300
_CLOSE_UP_STEPS, _ROWS_SHOWN = 24, 12
_KERNEL_COLOURS = (svg.ORANGE, svg.GREEN, svg.RED, "#b8a800", "#8c6d31")
_OTHER_COLOURS = {
    "upload": svg.BLUE,
    "download": svg.SKY,
    "copy": svg.PURPLE,
    "fill": "#4fb3a9",
    "map": "#5c7a99",
    "build": "#7d68c4",
    "wait": "#c4c4c4",
    "profiling": "#ebc3dc",
}
_GREY = "#999"


def pictures(
    trace: Trace,
    lane_names: Mapping[int, str] | None = None,
    title: str = "Steps on each queue",
    whole_ns: int = 0,
) -> list[Block]:
    """The whole trace; and, where single steps are too small to see, a close-up of its middle.

    The time axis runs from 0 to `whole_ns` if that is given, and else over the steps alone.
    """
    if not len(trace):
        return []
    queues = sorted({each.queue for each in trace.activities})
    lanes = {queue: (lane_names or {}).get(queue, f"queue {queue}") for queue in queues}
    draw = partial(_lanes, trace, lanes)
    found: list[Block] = [Picture(partial(draw, np.arange(len(trace)), title, whole_ns))]
    if len(trace) > 3 * _CLOSE_UP_STEPS:
        middle = np.arange(_CLOSE_UP_STEPS) + len(trace) // 2
        first = int(np.searchsorted(trace.launches, middle[0]))
        found.append(Picture(partial(draw, middle, f"Close-up, from step {first:,}", legend=False)))
    return found


def table(trace: Trace, whole_ns: float) -> Table:
    """Each kernel, then each kind of transfer. Shares are of `whole_ns`."""
    kernels = [key for key in trace.totals if key[0] == "kernel"]
    kernels.sort(key=lambda key: -trace.totals[key].total_ns)
    entries = [(key[1], [key]) for key in kernels[:_ROWS_SHOWN]]
    if rest := kernels[_ROWS_SHOWN:]:
        entries.append((wording.count(len(rest), "other kernel"), rest))
    for kind in dict.fromkeys(kind for kind, _ in trace.totals if kind != "kernel"):
        entries.append((f"({kind})", [key for key in trace.totals if key[0] == kind]))
    # Steps that were not timed are counted, but would spoil a mean or a rate.
    timed, rows = trace.part(trace.is_timed).totals, []
    for name, keys in entries:
        own = [(timed[key].count, timed[key].total_ns, timed[key].nbytes) for key in keys]
        count, time, size = map(sum, zip(*own, strict=True))
        rate = size and f"{wording.byte_size(size)}, {wording.rate(size / time * 1e9, 'B')}"
        times = ["", NOT_TIMED, ""]
        if count:
            share = f"{time / max(whole_ns, 1):.0%}"
            times = [wording.duration(time / count), wording.duration(time), share]
        rows.append([name, f"{sum(trace.totals[key].count for key in keys):,}", *times, rate or ""])
    return Table(["kernel", "count", "each", "total", "share", ""], rows, numeric=(1, 2, 3, 4))


def _legend(trace: Trace) -> dict[str, str]:
    """The colour of each label. The kernels that take longest have colours of their own."""
    kernels = trace.variants
    ranked = sorted(kernels, key=lambda label: -kernels[label].total_ns)
    colours = dict(zip(ranked, _KERNEL_COLOURS, strict=False))
    for each in trace.activities:
        label = _label(each, colours)
        colours.setdefault(label, _OTHER_COLOURS.get(each.kind, _GREY))
    return colours


def _label(activity: Activity, colours: Mapping[str, str]) -> str:
    if activity.kind != "kernel":
        return f"({activity.kind})"
    return activity.label if activity.label in colours else "other kernels"


def _bare(label: str) -> str:
    return label[1:-1] if label.startswith("(") else label


def _lanes(
    trace: Trace,
    lanes: Mapping[int, str],
    places: Array,
    title: str,
    whole_ns: int = 0,
    legend: bool = True,
) -> Markup:
    origin = 0 if whole_ns else int(trace.start_ns[places].min())
    start, end = trace.start_ns[places] - origin, trace.end_ns[places] - origin
    length = max(int(end.max()), whole_ns, 1)
    plot = svg.Plot(
        title,
        svg.time_axis(0, length, "time"),
        svg.Axis(len(lanes) - 0.5, -0.5, "", dict(enumerate(lanes.values()))),
        _WIDTH,
        62 + _LANE * len(lanes),
        grid=False,
    )
    rows = {queue: plot.y(row) for row, queue in enumerate(lanes)}
    for y in rows.values():
        plot.rect(plot.left, y - 9, plot.right - plot.left, 18, svg.INK, opacity=0.06)
    colours, which = _legend(trace), trace.which[places]
    if len(places) <= _MOST_BARS:
        for index, first, last in zip(which.tolist(), start.tolist(), end.tolist(), strict=True):
            each, left = trace.activities[index], plot.x(first)
            width, colour = max(plot.x(last) - left, 0.8), colours[_label(each, colours)]
            plot.rect(left, rows[each.queue] - 9, width, 18, colour, tip=_tip(each, last - first))
            if width > 4:  # Steps that follow at once would merge into one bar.
                plot.line(left, rows[each.queue] - 9, left, rows[each.queue] + 9, opacity=0.45)
    else:
        labels = list(colours)
        label = np.array([labels.index(_label(each, colours)) for each in trace.activities])[which]
        queue = trace.column("queue")[places]
        edges = np.linspace(0, length, int(plot.right - plot.left) // 2 + 1)
        for own, y in rows.items():
            kinds = [(queue == own) & (label == index) for index in range(len(labels))]
            shares = [_share(start[mask], end[mask], edges) for mask in kinds]
            plot.bitmap(plot.left, y - 9, plot.right - plot.left, 18, _stacked(shares, colours))
    if legend:
        plot.legend_below([(_bare(label)[:32], colour) for label, colour in colours.items()])
    return plot.markup()


def _tip(activity: Activity, duration_ns: int) -> str:
    what = activity.label if activity.kind == "kernel" else f"{activity.kind} {activity.name}"
    size = activity.ndrange or (activity.nbytes and wording.byte_size(activity.nbytes))
    parts = [wording.duration(duration_ns), size, activity.origin and activity.origin.place]
    return f"{what}: {'; '.join(map(str, filter(None, parts)))}"


def _share(start: Array, end: Array, edges: Array) -> Array:
    """How much of each interval between the edges the steps cover."""

    def elapsed_since(times: Array) -> Array:
        ordered = np.sort(times).astype(float)
        passed = np.searchsorted(ordered, edges)
        return np.asarray(passed * edges - np.concatenate([[0], np.cumsum(ordered)])[passed])

    return np.asarray(np.diff(elapsed_since(start) - elapsed_since(end)) / np.diff(edges))


def _stacked(shares: list[Array], colours: Mapping[str, str]) -> Array:
    """Columns filled from the bottom by each share in turn. What ran at all gets a pixel."""
    height = 18
    pixels = np.zeros((height, len(shares[0]), 4), np.uint8)
    level, row = np.zeros(len(shares[0])), np.arange(height)[::-1, np.newaxis]
    for share, colour in zip(shares, colours.values(), strict=True):
        top = level + np.where(share > 1e-9, np.maximum(share * height, 1), 0)
        digits = colour[1:] if len(colour) == 7 else "".join(2 * digit for digit in colour[1:])
        pixels[(row >= np.rint(level)) & (row < np.rint(top))] = [*bytes.fromhex(digits), 255]
        level = top
    return pixels
