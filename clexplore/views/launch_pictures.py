"""Pictures of one launch: how its NDRange is cut, its events, and its use of the limits."""

import json
import math
from collections.abc import Sequence

from markupsafe import Markup

from clexplore.model import wording
from clexplore.model.launch import Launch
from clexplore.model.ndrange import NDRange
from clexplore.model.timing import Event
from clexplore.views import svg
from clexplore.views.blocks import Gauge, Gauges, Tone

_MOST_EVENTS = 8
_SMALLEST_ITEM_PX = 4


def _spans(
    groups: int, most: int, start: float, length: float
) -> list[tuple[int | None, float, float]]:
    """(group, start, length) along one dimension; None stands for the groups left out."""
    shown: list[int | None] = (
        [*range(groups)] if groups <= most else [*range(most - 3), None, groups - 2, groups - 1]
    )
    step = length / len(shown)
    return [(group, start + index * step, step - 2) for index, group in enumerate(shown)]


def ndrange_picture(ndrange: NDRange, width: float = 440) -> Markup:
    """The first and last groups in dimensions 0 and 1, with the padding or the remainder."""
    assert ndrange.local_size and ndrange.num_groups
    is_flat = ndrange.dimensions == 1
    local, groups, real = (
        (*shape, 1)[:2]
        for shape in (ndrange.local_size, ndrange.num_groups, ndrange.requested_size)
    )
    left, top = (
        (1.0, 40.0) if is_flat else (10 + svg.CHARACTER_WIDTH * len(f"{groups[1] - 1:,}"), 40.0)
    )
    height = 44.0 if is_flat else min(24.0 * groups[1] + 20, 100.0)
    drawing = svg.Drawing(width, top + height + 36, "how the NDRange is cut into groups")
    drawing.title(
        f"{_counted(ndrange.num_groups, 'group')} of {_counted(ndrange.local_size, 'work-item')}"
    )
    columns = _spans(groups[0], 8, left, width - left)
    rows = _spans(groups[1], 6, top, height)
    is_cut_short = not ndrange.padding and any(
        size % n for size, n in zip(real, local, strict=True)
    )
    spare = svg.RED if is_cut_short else svg.ORANGE
    for column, x, across in columns:
        drawing.text(
            x + across / 2,
            top - 10,
            "…" if column is None else f"{column:,}",
            "middle",
            opacity=0.75,
        )
        for row, y, down in rows:
            if column is None or row is None:
                drawing.text(x + across / 2, y + down / 2 - 2, "…", "middle", opacity=0.5)
                continue
            used = [
                min(1.0, (real[d] - index * local[d]) / local[d])
                for d, index in enumerate((column, row))
            ]
            _draw_group(drawing, (x, y, across, down), local, used, spare)
            drawing.rect(x, y, across, down, "#0000", data_group=f"{column} {row}")
    # With the boxes' numbers, this lets the explorer's script name the work-item under the pointer.
    sizes = {"local": ndrange.local_size, "offset": ndrange.offset, "size": ndrange.requested_size}
    drawing.add("g", data_range=json.dumps({**sizes, "padded": bool(ndrange.padding)}))
    for row, y, down in [] if is_flat else rows:
        drawing.text(left - 6, y + down / 2, "" if row is None else f"{row:,}", "end", opacity=0.75)
    entries = [("work-items", svg.BLUE)]
    if ndrange.padding:
        entries.append((f"padding: {ndrange.padding:,}", spare))
    elif is_cut_short:
        entries.append(("missing from the last group", spare))
    drawing.legend(left, top + height + 10, entries)
    layers = f"; one of {ndrange.num_groups[2]:,} layers" if ndrange.dimensions == 3 else ""
    drawing.text(
        left,
        top + height + 27,
        f"Each box is a group, numbered by get_group_id{layers}.",
        opacity=0.75,
    )
    return drawing.markup()


def _counted(shape: tuple[int, ...], noun: str) -> str:
    return f"{wording.shape(shape)} {noun}{'' if shape == (1,) else 's'}"


def _draw_group(
    drawing: svg.Drawing,
    box: tuple[float, float, float, float],
    local: Sequence[int],
    used: Sequence[float],
    spare: str,
) -> None:
    x, y, across, down = box
    # Even one padded work-item in a thousand must be visible.
    wide, tall = (
        length if part == 1 else min(max(length * part, 2), length - 2)
        for length, part in zip((across, down), used, strict=True)
    )
    drawing.rect(x, y, wide, tall, svg.BLUE, opacity=0.55)
    if wide < across:
        drawing.rect(x + wide, y, across - wide, down, spare, opacity=0.85)
    if tall < down:
        drawing.rect(x, y + tall, wide, down - tall, spare, opacity=0.85)
    lines = ""
    if across / local[0] >= _SMALLEST_ITEM_PX:
        lines += "".join(
            f"M{x + across * i / local[0]:.1f} {y:.1f}v{down:.1f}" for i in range(1, local[0])
        )
    if down / local[1] >= _SMALLEST_ITEM_PX:
        lines += "".join(
            f"M{x:.1f} {y + down * i / local[1]:.1f}h{across:.1f}" for i in range(1, local[1])
        )
    if lines:
        drawing.add("path", d=lines, stroke=svg.INK, opacity=0.25, stroke_width=0.6)


def event_picture(events: Sequence[Event], width: float = 440) -> Markup:
    """Each command from queued, through submitted, to its start and end."""
    longest = sorted(events, key=lambda e: (e.kind != "kernel", -e.duration_ns))[:_MOST_EVENTS]
    shown = [event for event in events if event in longest]
    # The host's pauses between commands would dwarf them, so each is drawn where the last ended.
    spans, clock = [], 0
    for event in shown:
        first = event.queued_ns or event.start_ns  # Some drivers leave the early stamps at zero.
        stamps = (first, event.submitted_ns or first, event.start_ns, event.end_ns)
        spans.append([clock + max(stamp - first, 0) for stamp in stamps])
        clock = spans[-1][-1]
    names = {
        float(i): f"{e.kind} {e.name[:10]}" if e.kind != "kernel" else "kernel"
        for i, e in enumerate(shown)
    }
    plot = svg.Plot(
        "Events of the first launch",
        svg.time_axis(0, clock, "time, less the pauses between commands"),
        svg.Axis(len(shown) - 0.5, -0.5, "", names),
        width,
        62 + 16 * max(len(shown), 3),
        grid=False,
        right=56,
    )
    for index, event in enumerate(shown):
        queued, submitted, start, end = map(plot.x, spans[index])
        y, took = plot.y(index), wording.duration(event.duration_ns)
        tip = (
            f"{event.name}: queued {wording.duration(event.submitted_ns - event.queued_ns)}, "
            f"submitted {wording.duration(event.start_ns - event.submitted_ns)}, ran {took}"
        )
        plot.rect(queued, y - 5, max(submitted - queued, 1), 10, svg.PURPLE, tip=tip)
        plot.rect(submitted, y - 5, max(start - submitted, 0), 10, "#999", tip=tip)
        colour = svg.ORANGE if event.kind == "kernel" else svg.BLUE
        plot.rect(start, y - 5, max(end - start, 1.5), 10, colour, tip=tip)
        plot.text(max(end, start + 1.5) + 4, y, took, opacity=0.85)
    running = [("copying", svg.BLUE), ("running", svg.ORANGE)]
    plot.legend_below([("queued", svg.PURPLE), ("submitted", "#999"), *running])
    return plot.markup()


def limit_gauges(launch: Launch) -> Gauges:
    """The launch against its device's and its kernel's limits. It need not be legal."""
    device, signature, ndrange = launch.device, launch.signature, launch.ndrange
    assert ndrange.local_size and ndrange.num_groups
    size, groups = math.prod(ndrange.local_size), math.prod(ndrange.num_groups)

    def against(
        label: str, used: int, limit: int, is_bytes: bool = False, remark: str = ""
    ) -> Gauge:
        words = [wording.byte_size(n) if is_bytes else f"{n:,}" for n in (used, limit)]
        tone: Tone = "bad" if used > limit else "note"
        return Gauge(label, " of ".join(words), used / max(limit, 1), tone, remark)

    limit = min(device.max_work_group_size, signature.max_group_size)
    reported = signature.reported_group_size
    remark = f"the driver vouches for {reported:,}" if reported < min(size, limit) else ""
    multiple = signature.preferred_multiple
    filled = size / (-(-size // multiple) * multiple)
    share = groups / device.compute_units
    sides = zip(ndrange.local_size, device.max_work_item_sizes, strict=False)
    return Gauges(
        [
            against("Work-group size", size, limit, remark=remark),
            *(against(f"Size in dimension {d}", *side) for d, side in enumerate(sides)),
            Gauge(
                f"Preferred multiple {multiple}",
                f"{filled:.0%} filled",
                filled,
                "note" if filled == 1 else "warn",
            ),
            Gauge(
                "Groups for each unit",
                f"{share:,.0f}" if share >= 100 else f"{share:.3g}",
                share,
                "note" if share >= 1 else "warn",
                ""
                if share >= 1
                else f"{device.compute_units - groups} of {device.compute_units} units are idle",
            ),
            against("Local memory", launch.local_mem_bytes, device.local_mem_bytes, True),
            against("Constant memory", launch.constant_mem_bytes, device.constant_mem_bytes, True),
            against("Global memory", launch.global_mem_bytes, device.global_mem_bytes, True),
        ]
    )
