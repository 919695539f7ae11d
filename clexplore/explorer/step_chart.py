"""How long each launch of a loop or a pipeline took, and where the scrubber stands."""

import itertools
import json

import numpy as np
from markupsafe import Markup

from clexplore.model import wording
from clexplore.model.trace import Launches, Trace
from clexplore.views import svg

_MOST_BARS = 100
_COLOURS = (svg.BLUE, svg.GREEN, svg.PURPLE, svg.SKY, svg.RED)


def step_words(trace: Trace, step: int) -> str:
    launch = Launches(trace)[step]
    place = f", from {launch.origin.place}" if launch.origin else ""
    took = wording.duration(launch.end_ns - launch.start_ns)
    return f"Step {step:,}: {launch.kernel}{place}; {launch.ndrange}; {took}."


def step_chart(trace: Trace, step: int, y_label: str, width: int) -> Markup:
    """Where there are many steps, a bar is the median of those under it."""
    launches = trace.launches
    times, count = (trace.end_ns - trace.start_ns)[launches], len(launches)
    edges = np.unique(np.linspace(0, count, _MOST_BARS + 1).astype(int)).tolist()
    spans = list(itertools.pairwise(edges))
    heights = [float(np.median(times[first:end])) for first, end in spans]
    across = svg.linear_axis(-0.5, count - 0.5, "step", whole=True)
    up = svg.time_axis(0, max(heights) * 1.1, y_label)
    plot = svg.Plot("Time of each launch", across, up, width)
    colours = dict(zip(trace.variants, _COLOURS, strict=False))
    for (first, end), height in zip(spans, heights, strict=True):
        left, right, top = plot.x(first - 0.5), plot.x(end - 0.5), plot.y(height)
        name = trace.activities[trace.which[launches[first]]].label
        colour = svg.ORANGE if first <= step < end else colours.get(name, "#999")
        gap = min((right - left) * 0.15, 4)
        plot.rect(left + gap, top, right - left - 2 * gap, plot.bottom - top, colour)
        steps = f"step {first:,}" if end == first + 1 else f"steps {first:,} to {end - 1:,}"
        tip, move = f"{steps}: {wording.duration(height)}", json.dumps({"step": str(first)})
        plot.rect(
            left, plot.top, right - left, plot.bottom - plot.top, "#0000", tip=tip, data_move=move
        )
    plot.line(
        plot.x(step),
        plot.top,
        plot.x(step),
        plot.bottom,
        svg.ORANGE,
        stroke_dasharray="2 3",
        pointer_events="none",
    )
    if len(colours) > 1:
        plot.legend_below([(name[:24], colour) for name, colour in colours.items()])
    return plot.markup()
