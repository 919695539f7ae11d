"""How a search went: the best time so far, and what each parameter does to the time."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup

from clexplore.model import wording
from clexplore.views import svg

_MOST_DOTS = 500
# Rows that are slower than this many times the best stand at the top edge.
_HEADROOM = 20
_PANEL_HEIGHT, _SLOT, _NARROWEST = 112, 22, 74


def _time_axis(best: float, worst: float, label: str) -> svg.Axis:
    high = min(max(worst, 1.2 * best), _HEADROOM * best)
    if high > 6 * best:
        return svg.time_axis(best / 1.25, high * 1.1, label, log=True)
    room = 0.08 * (high - best)
    return svg.time_axis(best - room, high + room, label)


@dataclass(frozen=True)
class Descent:
    title: str
    times: Sequence[float | None]
    """In the order of trying. None for one that failed, or cannot win."""
    x_label: str = "configurations tried"

    @property
    def records(self) -> list[tuple[int, float]]:
        """Each try, from 1, that beat all before it."""
        found: list[tuple[int, float]] = []
        for turn, time in enumerate(self.times, 1):
            if time and (not found or time < found[-1][1]):
                found.append((turn, time))
        return found

    def draw(self, width: float = 440, height: float = 220) -> Markup:
        records, count = self.records, len(self.times)
        y_axis = _time_axis(records[-1][1], max(filter(None, self.times)), "kernel time")
        x_axis = svg.linear_axis(0, count * 1.02, self.x_label, whole=True)
        plot = svg.Plot(self.title, x_axis, y_axis, width, height)

        def y(time: float) -> float:
            return max(plot.y(time), plot.top)

        radius = 2.4 if count < 150 else 1.6
        for turn, time in list(enumerate(self.times, 1))[:: -(-count // _MOST_DOTS)]:
            if time:
                plot.dot(plot.x(turn), y(time), radius, svg.BLUE, opacity=0.45)
            else:
                plot.line(plot.x(turn), plot.bottom, plot.x(turn), plot.bottom - 5, svg.RED)
        steps = itertools.pairwise([*records, (count, 0)])
        line = [(plot.x(x), y(time)) for (turn, time), (end, _) in steps for x in (turn, end)]
        plot.polyline(line, svg.GREEN, stroke_width=2)
        for turn, time in records[-_MOST_DOTS:]:
            tip = f"try {turn:,}: {wording.duration(time)}"
            plot.dot(plot.x(turn), y(time), 3, svg.GREEN, tip=tip)
        if None in self.times:
            plot.text(plot.right, 18, "| failed", "end", fill=svg.RED, font_size=10)
        return plot.markup()


@dataclass(frozen=True)
class Level:
    """One value of a parameter."""

    label: str
    times: Sequence[float]
    """Sorted. Empty if every row with this value failed."""

    def quantile(self, share: float) -> float:
        return self.times[round(share * (len(self.times) - 1))]


@dataclass(frozen=True)
class Effect:
    name: str
    levels: Sequence[Level]

    @property
    def ratio(self) -> float:
        """Between the best times of its worst value and of its best."""
        bests = [level.times[0] for level in self.levels if level.times]
        return max(bests) / min(bests)


@dataclass(frozen=True)
class Effects:
    """A panel for each parameter, the strongest first, all on one scale."""

    title: str
    effects: Sequence[Effect]

    def draw(self, width: float = 900) -> Markup:
        levels = [level for effect in self.effects for level in effect.levels if level.times]
        best = min(level.times[0] for level in levels)
        worst = max(level.quantile(0.75) for level in levels)
        top = min(max(worst / best, 1.25), _HEADROOM)
        drawing = svg.Drawing(width, 0, self.title)
        drawing.title(self.title)
        key = [("best with that value", svg.BLUE), ("middle half of the tries", f"{svg.BLUE}55")]
        drawing.legend(svg.CHARACTER_WIDTH * len(self.title) + 40, 7, key)
        x, y = math.inf, 24.0 - _PANEL_HEIGHT
        for effect in self.effects:
            longest = max(len(level.label[:24]) for level in effect.levels)
            slot = max(_SLOT, svg.CHARACTER_WIDTH * longest + 6)
            heading = svg.CHARACTER_WIDTH * (len(effect.name) + 8)
            across = min(max(slot * len(effect.levels), heading, _NARROWEST), width - 40)
            if x + across > width:
                x, y = 36.0, y + _PANEL_HEIGHT
            _Panel(drawing, x, y, across, best, top).draw(effect, has_scale=x == 36)
            x += across + 16
        drawing.height = y + _PANEL_HEIGHT
        return drawing.markup()


@dataclass(frozen=True)
class _Panel:
    drawing: svg.Drawing
    left: float
    top: float
    width: float
    best: float
    most: float
    """The highest multiple of the best time that it shows."""

    def _y(self, time: float) -> float:
        share = math.log(min(time / self.best, self.most)) / math.log(self.most)
        return self.top + 82 - 60 * share

    def draw(self, effect: Effect, has_scale: bool) -> None:
        drawing, left, right = self.drawing, self.left, self.left + self.width
        drawing.text(left, self.top + 8, effect.name, font_weight=600)
        drawing.text(
            right, self.top + 8, f"{wording.significant(effect.ratio)}×", "end", opacity=0.7
        )
        marks = (
            (1, 1.1, 1.2, 1.5)
            if self.most < 2
            else (1, 1.5, 2, 3)
            if self.most < 4
            else (1, 2, 4, 8, 16)
        )
        for multiple in (each for each in marks if each <= self.most):
            y = self._y(multiple * self.best)
            drawing.line(left, y, right, y, opacity=0.12)
            if has_scale:
                drawing.text(left - 6, y, f"{multiple:g}×", "end", opacity=0.75, font_size=10)
        slot = self.width / len(effect.levels)
        places = [(left + (i + 0.5) * slot, level) for i, level in enumerate(effect.levels)]
        line = [(x, self._y(level.times[0])) for x, level in places if level.times]
        drawing.polyline(line, svg.BLUE, opacity=0.6)
        for x, level in places:
            label = level.label[: max(int(slot / svg.CHARACTER_WIDTH), 1)]
            drawing.text(x, self.top + 96, label, "middle", opacity=0.75, font_size=10)
            about = f"{effect.name}={level.label}"
            if not level.times:
                drawing.text(x, self.top + 28, "✗", "middle", fill=svg.RED, tip=f"{about}: failed")
                continue
            high, low = self._y(level.quantile(0.75)), self._y(level.quantile(0.25))
            drawing.rect(x - 4, high, 8, low - high, svg.BLUE, rx=2, opacity=0.3)
            tries = wording.count(len(level.times), "try", "tries")
            tip = f"{about}: {wording.duration(level.times[0])} at best, of {tries}"
            colour = svg.GREEN if level.times[0] == self.best else svg.BLUE
            drawing.dot(x, self._y(level.times[0]), 3, colour, tip=tip)
