"""Curves and heat maps of kernel times."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from clexplore.model import wording
from clexplore.model.timing import Timing
from clexplore.views import svg

_ROOMY_MARKS = 24


@dataclass(frozen=True)
class Mark:
    """One configuration on a chart."""

    label: str
    timing: Timing | None = None
    failure: str = ""
    """Why there is no time. With neither, it is still to be measured."""
    is_best: bool = False
    """The fastest, or tied with it."""
    is_current: bool = False
    is_leader: bool = False
    """The very fastest, where that is marked apart from its ties."""
    caution: str = ""
    """Why its time may not count."""
    move: str = ""
    """For the explorer's script: where a click on it puts the controls."""

    @property
    def prominence(self) -> tuple[bool, bool]:
        """The higher is drawn over the lower."""
        return self.is_current, self.is_leader

    @property
    def target(self) -> dict[str, Any]:
        """The attributes of the shape that takes the pointer."""
        return {"tip": self.tip, **({"data_move": self.move} if self.move else {})}

    @property
    def tip(self) -> str:
        if self.timing is None:
            return f"{self.label}: {self.failure or 'not measured yet'}"
        median, spread = wording.duration(self.timing.median_ns), self.timing.spread
        return f"{self.label}: {median} ±{spread:.1%}" + (self.caution and f"; {self.caution}")


@dataclass(frozen=True)
class Curves:
    title: str
    x_label: str
    ticks: Mapping[float, str]
    series: Mapping[str, Mapping[float, Mark]]
    log_x: bool = False
    baseline_ns: float | None = None
    y_label: str = "kernel time"

    def y_axis(self) -> svg.Axis:
        timings = [m.timing for marks in self.series.values() for m in marks.values() if m.timing]
        medians = [max(t.median_ns, 1) for t in timings] + [*filter(None, [self.baseline_ns])]
        if not medians:
            return svg.Axis(0, 1, self.y_label, {})
        # One wild interval must not flatten the rest.
        tops = [min(t.interval_ns[1], 1.5 * t.median_ns) for t in timings]
        low, high = min(medians), max([*medians, *tops])
        if high > 12 * low:
            return svg.time_axis(low / 1.6, high * 1.3, self.y_label, log=True)
        return svg.time_axis(0, high * 1.12, self.y_label)

    def draw(self, width: float = 440, height: float = 220) -> Markup:
        low, high = min(self.ticks), max(self.ticks)
        if self.log_x:
            room = max((high / low) ** 0.05, 1.05)
            low, high = low / room, high * room
        else:
            low, high = low - max((high - low) * 0.05, 0.4), high + max((high - low) * 0.05, 0.4)
        x_axis = svg.Axis(low, high, self.x_label, self.ticks, self.log_x)
        plot = svg.Plot(self.title, x_axis, self.y_axis(), width, height)
        if self.baseline_ns:
            y = plot.y(self.baseline_ns)
            plot.line(plot.left, y, plot.right, y, svg.PURPLE, stroke_dasharray="5 3")
            plot.text(plot.right, y - 8, "baseline", "end", fill=svg.PURPLE)
        for colour, marks in zip(svg.PALETTE, self.series.values(), strict=False):
            line = [
                (plot.x(x), plot.y(m.timing.median_ns))
                for x, m in sorted(marks.items())
                if m.timing
            ]
            plot.polyline(line, colour, stroke_width=1.5, opacity=0.7)
            for x, mark in sorted(marks.items(), key=lambda pair: pair[1].prominence):
                _draw_mark(plot, plot.x(x), mark, colour, is_dense=len(marks) > _ROOMY_MARKS)
            _draw_bands(plot, marks)
        everything = [mark for marks in self.series.values() for mark in marks.values()]
        _draw_signs(plot, plot.right, 18, everything, "○")
        if len(self.series) > 1:
            plot.legend_below(list(zip(self.series, svg.PALETTE, strict=False)))
        return plot.markup()


def _draw_mark(plot: svg.Plot, x: float, mark: Mark, colour: str, is_dense: bool) -> None:
    if mark.is_current:
        plot.line(x, plot.top, x, plot.bottom, svg.ORANGE, stroke_dasharray="2 3")
    if mark.timing is None:
        if mark.failure:
            plot.text(x, plot.bottom - 8, "✗", "middle", fill=svg.RED, tip=mark.tip)
        return
    low, high = (min(max(plot.y(end), plot.top), plot.bottom) for end in mark.timing.interval_ns)
    y, radius = plot.y(mark.timing.median_ns), 2 if is_dense else 3
    if low - high > radius:
        bar = f"M{x - radius:.1f} {low:.1f}h{2 * radius}m-{radius} 0V{high:.1f}m-{radius} 0"
        opacity = 0.3 if is_dense else 0.6
        plot.add("path", d=f"{bar}h{2 * radius}", stroke=colour, fill="none", opacity=opacity)
    if mark.is_leader:
        plot.text(x, y - 15, "★", "middle", fill=svg.GREEN, font_size=15)
    if mark.is_best:
        ring, width = (3.2, 1) if is_dense else (6.5, 1.5)
        plot.dot(x, y, ring, "none", stroke=svg.GREEN, stroke_width=width)
    if mark.caution:
        plot.text(x, y - 11, "≠", "middle", fill=svg.RED, font_size=13, font_weight=600)
    size, fill = (4.5, svg.ORANGE) if mark.is_current else (radius, colour)
    plot.dot(x, y, size, fill, tip="" if mark.move else mark.tip, data_point=mark.label)


def _draw_bands(plot: svg.Plot, marks: Mapping[float, Mark]) -> None:
    """A click anywhere above or below a point counts, since it is small, or not yet there."""
    movable = [(plot.x(x), mark) for x, mark in sorted(marks.items()) if mark.move]
    if not movable:
        return
    middles = [(one[0] + other[0]) / 2 for one, other in itertools.pairwise(movable)]
    spans = itertools.pairwise([plot.left, *middles, plot.right])
    for (_, mark), (left, right) in zip(movable, spans, strict=True):
        plot.rect(left, plot.top, right - left, plot.bottom - plot.top, "#0000", **mark.target)


def _draw_signs(plot: svg.Plot, x: float, y: float, marks: Sequence[Mark], tie: str) -> None:
    """What the signs that are on the chart mean, ending at `x`."""
    signs = []
    if any(mark.is_leader for mark in marks):
        signs.append(("★ fastest", svg.GREEN))
        if any(mark.is_best and not mark.is_leader for mark in marks):
            signs.append(("○ tied with it", svg.GREEN))
    elif any(mark.is_best for mark in marks):
        signs.append((f"{tie} fastest, or tied with it", svg.GREEN))
    if any(mark.caution for mark in marks):
        signs.append(("≠ outputs differ", svg.RED))
    for words, colour in reversed(signs):
        plot.text(x, y, words, "end", fill=colour, font_size=10)
        x -= 5.6 * len(words) + 8


def _sign(mark: Mark, has_leader: bool) -> str:
    if mark.caution:
        return "≠"
    if has_leader and not mark.is_leader:
        return "○" if mark.is_best else ""
    return "★" if mark.is_best else ""


@dataclass(frozen=True)
class HeatMap:
    title: str
    x_label: str
    y_label: str
    columns: Sequence[str]
    rows: Sequence[str]
    cells: Mapping[tuple[int, int], Mark]
    """By (column, row)."""

    def draw(self, width: float = 440, height: float = 220) -> Markup:
        def axis(labels: Sequence[str], title: str) -> svg.Axis:
            return svg.Axis(-0.5, len(labels) - 0.5, title, dict(enumerate(labels)))

        times = [max(mark.timing.median_ns, 1) for mark in self.cells.values() if mark.timing]
        low, high = min(times, default=1), max(times, default=1)
        # A narrow range is not stretched over all the colours, or noise would look like a result.
        high = max(high, 1.5 * low)
        axes = axis(self.columns, self.x_label), axis(self.rows, self.y_label)
        plot = svg.Plot(self.title, *axes, width, height, grid=False, right=70)
        across = (plot.right - plot.left) / len(self.columns)
        down = (plot.bottom - plot.top) / len(self.rows)
        outlines, has_leader = [], any(mark.is_leader for mark in self.cells.values())
        for (column, row), mark in self.cells.items():
            x, y = plot.x(column), plot.y(row)
            box = (x - across / 2 + 0.5, y - down / 2 + 0.5, across - 1, down - 1)
            if mark.timing:
                time = max(mark.timing.median_ns, 1)
                fill, ink = svg.shade(math.log(time / low) / math.log(high / low))
                plot.rect(*box, fill, rx=2, data_point=mark.label, **mark.target)
                words = wording.duration(time) if across > 62 else ""
                words = f"{_sign(mark, has_leader)} {words}".strip()
                if down >= 12 and words:
                    plot.text(x, y, words, "middle", fill=ink, font_size=10, pointer_events="none")
            else:
                plot.rect(*box, svg.INK, rx=2, opacity=0.07, **mark.target)
                if mark.failure and down >= 10:
                    plot.text(x, y, "✗", "middle", fill=svg.RED, pointer_events="none")
            if mark.is_current:
                outlines.append(box)
        for box in outlines:
            plot.rect(*box, "none", rx=2, stroke=svg.ORANGE, stroke_width=2.5)
        _draw_signs(plot, plot.right, 18, list(self.cells.values()), "★")
        if times:
            _draw_key(plot, low, high)
        return plot.markup()


def _draw_key(plot: svg.Plot, low: float, high: float) -> None:
    steps, x = 16, plot.right + 10
    step = (plot.bottom - plot.top) / steps
    for index in range(steps):
        plot.rect(
            x, plot.bottom - (index + 1) * step, 8, step + 0.5, svg.shade(index / (steps - 1))[0]
        )
    for y, time in ((plot.bottom - 5, low), (plot.top + 5, high)):
        plot.text(x + 12, y, wording.duration(time), opacity=0.75, font_size=10)


Chart = Curves | HeatMap
