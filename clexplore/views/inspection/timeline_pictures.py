"""The pictures of a timeline. Their size does not grow with the number of groups."""

import math

import numpy as np
from markupsafe import Markup

from clexplore.model import wording
from clexplore.model.inspection import Timeline
from clexplore.model.types import Array
from clexplore.views import svg

LANE_NAMES = {
    "unit": "compute unit",
    "core": "core",
    "thread": "thread (inferred)",
    "slot": "lane (inferred)",
}

_WIDTH, _COLUMNS, _MOST_ROWS = 860, 700, 400
_MOST_BOXES = 1200
_BUSY_WIDTH = 62
_RAMP = (svg.BLUE, svg.PURPLE, svg.ORANGE)


def group_id(timeline: Timeline, index: int) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(index, timeline.num_groups, order="F"))


def _covered(timeline: Timeline, row: Array, rows: int, columns: int, weight: Array) -> Array:
    """For each row and slice of time, the mean over the slice of the weights then running."""
    scale, stride = columns / max(timeline.span_ns, 1), columns + 2
    steps = np.zeros(rows * stride)
    for moments, signed in ((timeline.start_ns, weight), (timeline.end_ns, -weight)):
        position = moments * scale
        column = position.astype(np.int64)
        cell, late = row * stride + column, position - column
        steps += np.bincount(cell, signed * (1 - late), len(steps))
        steps += np.bincount(cell + 1, signed * late, len(steps))
    covered: Array = steps.reshape(rows, stride).cumsum(axis=1)[:, :columns]
    return covered.clip(0)


def _colour_axis(lengths: Array) -> svg.Axis:
    """At least threefold, so that groups of nearly one length look alike."""
    low = max(float(np.percentile(lengths, 1)), 1)
    return svg.Axis(low, max(float(lengths.max()), 3 * low), "", {}, log=True)


def _colours(axis: svg.Axis, lengths: Array) -> Array:
    """RGBA from blue to orange, all of which stands out on both a light and a dark page."""
    stops = np.array([list(bytes.fromhex(f"{colour[1:]}ff")) for colour in _RAMP])
    places = np.linspace(math.log(axis.low), math.log(axis.high), len(stops))
    channels = [np.interp(np.log(np.maximum(lengths, 1)), places, each) for each in stops.T]
    return np.stack(channels, axis=-1).astype(np.uint8)


def lanes(timeline: Timeline) -> Markup:
    count, span = len(timeline.units), max(timeline.span_ns, 1)
    step = next(n for n in (1, 2, 4, 8, 16, 32, 64, 128, 512, 2048, count) if count / n <= 16)
    ticks = {lane + 0.5: f"{lane}" for lane in range(0, count, step)}
    height = min(count * (34 if count <= 8 else 16 if count <= 24 else max(400 // count, 1)), 400)
    height = max(height, 96)
    plot = svg.Plot(
        "Work-groups over time",
        svg.time_axis(0, span, "time from the first group's start"),
        svg.Axis(count, 0, LANE_NAMES[timeline.lanes], ticks),
        _WIDTH,
        height + 60,
        grid=False,
        right=_BUSY_WIDTH + 14,
    )
    lengths = timeline.end_ns - timeline.start_ns
    axis = _colour_axis(lengths)
    _draw_idle(plot, timeline)
    if len(lengths) <= _MOST_BOXES and height / count / timeline.resident >= 1:
        _draw_boxes(plot, timeline, _colours(axis, lengths))
    else:
        _draw_bitmap(plot, timeline, axis)
    _draw_busy(plot, timeline)
    key = _colours(axis, np.geomspace(axis.low, axis.high, 100))[None]
    right = plot.right - svg.CHARACTER_WIDTH * len(high := wording.duration(axis.high))
    plot.text(right - 110, 7, f"a group's time: {wording.duration(axis.low)}", "end", opacity=0.75)
    plot.bitmap(right - 105, 3, 100, 9, key)
    plot.text(right, 7, high, opacity=0.75)
    return plot.markup()


def _gap(lane_height: float) -> float:
    return min(0.15 * lane_height, 4) if lane_height > 6 else 0


def _draw_idle(plot: svg.Plot, timeline: Timeline) -> None:
    """Hatching over the whole height, which each lane cuts off where its work ends."""
    ends = [plot.x(unit.done_ns) for unit in timeline.units]
    strokes = []
    for lane, left in enumerate(ends):
        top, bottom = plot.y(lane), plot.y(lane + 1)
        # Each stroke lies on a line x + y = a multiple of 6.
        for level in range(math.ceil((left + top) / 6) * 6, int(plot.right + bottom), 6):
            x1, x2 = max(level - bottom, left), min(level - top, plot.right)
            if x2 > x1:
                strokes.append(f"M{x1:.1f} {level - x1:.1f}L{x2:.1f} {level - x2:.1f}")
    if len(ends) <= _MOST_ROWS:
        plot.add("path", d="".join(strokes), stroke=svg.INK, opacity=0.25, fill="none")


def _draw_boxes(plot: svg.Plot, timeline: Timeline, colours: Array) -> None:
    """A box for each group, with those that share a unit one above another."""
    lane_height = plot.y(1) - plot.y(0)
    gap = _gap(lane_height)
    slot_height = (lane_height - gap) / timeline.resident
    free_from = np.zeros((len(timeline.units), timeline.resident), np.int64)
    for index in np.argsort(timeline.start_ns, kind="stable").tolist():
        unit, start, end = (
            int(a[index]) for a in (timeline.unit, timeline.start_ns, timeline.end_ns)
        )
        slot = int(np.argmax(free_from[unit] <= start))
        free_from[unit, slot] = end
        width = plot.x(end) - plot.x(start)
        plot.rect(
            plot.x(start),
            plot.y(unit) + gap / 2 + slot * slot_height,
            max(width - (width > 3), 0.6),
            slot_height - (slot_height > 5),
            "#{:02x}{:02x}{:02x}".format(*colours[index]),
            tip=f"group {wording.shape_option(group_id(timeline, index))}: "
            f"{wording.duration(end - start)}, from {wording.duration(start)}",
        )


def _draw_bitmap(plot: svg.Plot, timeline: Timeline, axis: svg.Axis) -> None:
    """Colour is the mean time of the groups at a pixel; it fades where a lane holds fewer."""
    count = len(timeline.units)
    rows = min(count, _MOST_ROWS)
    row = timeline.unit.astype(np.int64) * rows // count
    lengths = np.maximum(timeline.end_ns - timeline.start_ns, 1)
    held = _covered(timeline, row, rows, _COLUMNS, np.ones(len(row)))
    logs = _covered(timeline, row, rows, _COLUMNS, np.log(lengths))
    pixels = _colours(axis, np.exp(np.minimum(logs / np.maximum(held, 1e-9), 40)))
    full = np.minimum(held / (timeline.resident * count / rows), 1)
    pixels[..., 3] = np.where(held > 1e-3, 100 + 155 * full, 0)
    if count <= 24:  # Wide lanes get a gap between them.
        pixels = np.repeat(pixels, 16, axis=0)
        pixels[::16] = pixels[15::16] = 0
    plot.bitmap(plot.left, plot.top, plot.right - plot.left, plot.bottom - plot.top, pixels)


def _draw_busy(plot: svg.Plot, timeline: Timeline) -> None:
    left, lane_height = plot.right + 12, plot.y(1) - plot.y(0)
    plot.text(left + _BUSY_WIDTH / 2, plot.bottom + 27, "busy", "middle", opacity=0.75)
    plot.text(left, plot.bottom + 11, "0", opacity=0.75)
    plot.text(left + _BUSY_WIDTH, plot.bottom + 11, "100%", "end", opacity=0.75)
    plot.rect(left, plot.top, _BUSY_WIDTH, plot.bottom - plot.top, svg.INK, opacity=0.07)
    every = -(-len(timeline.units) // _MOST_ROWS)
    for lane, unit in list(enumerate(timeline.units))[::every]:
        share, gap = unit.busy_ns / max(timeline.span_ns, 1), _gap(lane_height)
        groups = wording.count(unit.groups, "group")
        tip = f"{lane}: {groups}, busy for {wording.duration(unit.busy_ns)}"
        top, height = plot.y(lane) + gap / 2, every * lane_height - gap
        plot.rect(left, top, share * _BUSY_WIDTH, height, svg.BLUE, opacity=0.55, tip=tip)
        if lane_height >= 14:
            plot.text(left + 4, plot.y(lane + 0.5), f"{share:.0%}")


def in_flight(timeline: Timeline) -> Markup:
    columns, span, groups = 200, max(timeline.span_ns, 1), len(timeline.unit)
    held = _covered(timeline, np.zeros(groups, np.int64), 1, columns, np.ones(groups))[0]
    room = timeline.resident * len(timeline.units)
    y = svg.linear_axis(0, room * 1.08, "groups", whole=True)
    plot = svg.Plot("Groups running at once", svg.time_axis(0, span, "time"), y, 420, 160)
    edges = np.linspace(0, span, columns + 1).repeat(2)
    heights = [0, *held.repeat(2), 0]
    points = [(plot.x(x), plot.y(height)) for x, height in zip(edges, heights, strict=True)]
    plot.polyline(points, svg.BLUE, fill=svg.BLUE, fill_opacity=0.3)
    return plot.markup()


def durations(timeline: Timeline) -> Markup:
    lengths = np.maximum(timeline.end_ns - timeline.start_ns, 1)
    low, high = float(lengths.min()), float(lengths.max())
    if high > 10 * low:
        x = svg.time_axis(low / 1.2, high * 1.2, "a group's time", log=True)
        edges = np.geomspace(x.low, x.high, 49)
    else:
        x = svg.time_axis(0, high * 1.1, "a group's time")
        edges = np.linspace(x.low, x.high, 49)
    counts = np.histogram(lengths, edges)[0]
    y = svg.linear_axis(0, counts.max() * 1.08, "groups", whole=True)
    plot = svg.Plot("How long groups take", x, y, 420, 160)
    for left, right, count in zip(edges, edges[1:], counts.tolist(), strict=False):
        if count:
            height = max(plot.bottom - plot.y(count), 2)  # One slow group must still show.
            tip = f"{count:,} from {wording.duration(left)} to {wording.duration(right)}"
            width = plot.x(right) - plot.x(left) - 1
            plot.rect(plot.x(left), plot.bottom - height, width, height, svg.BLUE, tip=tip)
    return plot.markup()
