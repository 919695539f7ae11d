"""Draws SVG that follows the page's theme.

A browser repaints such a picture several times sooner than matplotlib can rasterise it, which
is what keeps the sliders live. matplotlib serves for colour maps and exported figures.
"""

import base64
import io
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from markupsafe import Markup, escape

from clexplore.model import wording
from clexplore.model.types import Array

# After Okabe and Ito: distinct under every common colour blindness, on light and dark.
BLUE, ORANGE, GREEN, PURPLE, SKY, RED = PALETTE = (
    "#3b8bd6",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
)
INK = "currentColor"
CHARACTER_WIDTH = 6.4
"""Of 11-pixel text, on average."""
# An image inherits nothing from the page, so it brings a ground that suits its own ink.
_STANDING_ALONE = (
    "<style>svg{font-family:system-ui,sans-serif;color:#222;background:#fff}"
    "@media(prefers-color-scheme:dark){svg{color:#eee;background:#111}}</style>"
)


def _attribute(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.5g}"
    return str(value) if isinstance(value, int) else escape(value)


def _png(pixels: Array) -> bytes:
    """With a palette where the colours fit one, as a colour map's do: that is a third the size."""
    from PIL import Image

    image = Image.fromarray(np.ascontiguousarray(pixels)).convert("RGBA")
    if colours := image.getcolors(256):
        palette = np.sort(np.array([colour for _, colour in colours], np.uint8).view(np.uint32), 0)
        places = np.searchsorted(palette[:, 0], np.asarray(image).view(np.uint32)[..., 0])
        image = Image.fromarray(places.astype(np.uint8))
        image.putpalette(palette.tobytes(), "RGBA")
    image.save(file := io.BytesIO(), "png", compress_level=3)
    return file.getvalue()


def plain_image(drawing: Markup) -> Markup:
    """A drawing as an `img`, for pages that strip inline SVG. Nothing in it can be hovered."""
    opening, _, body = str(drawing).partition(">")
    body = re.sub(r'<title>[^<]*</title>| data-[\w-]+="[^"]*"(?=[^<>]*>)', "", body)
    # HTML puts up with control characters in a label; XML does not.
    document = re.sub(r"[\x00-\x08\x0b-\x1f]", " ", f"{opening}>{_STANDING_ALONE}{body}")
    given = dict(re.findall(r'([\w-]+)="([^"]*)"', opening))
    return Markup(
        f'<img alt="{given["aria-label"]}" width="{float(given["width"]):.0f}" '
        f'src="data:image/svg+xml;base64,{base64.b64encode(document.encode()).decode()}">'
    )


class Drawing:
    """Keyword arguments become attributes, with `_` for `-`; `tip` is shown on hover."""

    def __init__(self, width: float, height: float, description: str) -> None:
        self.width, self.height = width, height
        self._description = description
        self._parts: list[str] = []

    def add(self, tag: str, content: str = "", tip: str = "", **attributes: Any) -> None:
        pairs = " ".join(
            f'{name.replace("_", "-")}="{_attribute(value)}"' for name, value in attributes.items()
        )
        title = f"<title>{escape(tip)}</title>" if tip else ""
        inner = f"{escape(content)}{title}" if content else title
        self._parts.append(f"<{tag} {pairs}>{inner}</{tag}>" if inner else f"<{tag} {pairs}/>")

    def line(
        self, x1: float, y1: float, x2: float, y2: float, stroke: str = INK, **more: Any
    ) -> None:
        self.add("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=stroke, **more)

    def polyline(self, points: Sequence[tuple[float, float]], stroke: str, **more: Any) -> None:
        joined = " ".join(f"{x:.1f},{y:.1f}" for x, y in points)
        self.add("polyline", points=joined, stroke=stroke, **{"fill": "none", **more})

    def rect(self, x: float, y: float, width: float, height: float, fill: str, **more: Any) -> None:
        self.add("rect", x=x, y=y, width=width, height=height, fill=fill, **more)

    def dot(self, x: float, y: float, radius: float, fill: str, **more: Any) -> None:
        self.add("circle", cx=x, cy=y, r=radius, fill=fill, **more)

    def text(self, x: float, y: float, content: str, anchor: str = "start", **more: Any) -> None:
        """`y` is the middle of the line."""
        self.add("text", content, x=x, y=y + 4, text_anchor=anchor, **{"fill": INK, **more})

    def bitmap(self, x: float, y: float, width: float, height: float, pixels: Array) -> None:
        """RGB or RGBA pixels, stretched without smoothing."""
        self.add(
            "image",
            x=x,
            y=y,
            width=width,
            height=height,
            preserveAspectRatio="none",
            style="image-rendering:pixelated" if pixels.shape[1] < width else "",
            href=f"data:image/png;base64,{base64.b64encode(_png(pixels)).decode()}",
        )

    def title(self, content: str) -> None:
        self.text(0, 7, content, font_weight=600, font_size=12)

    def legend(self, x: float, y: float, entries: Sequence[tuple[str, str]]) -> float:
        """(label, colour) pairs from left to right, wrapping. Returns the last line's `y`."""
        left = x
        for label, colour in entries:
            needed = 24 + CHARACTER_WIDTH * len(label)
            if x > left and x + needed - 10 > self.width:
                x, y = left, y + 15
            self.rect(x, y - 4, 9, 9, colour, rx=2)
            self.text(x + 13, y, label, opacity=0.85)
            x += needed
        return y

    def markup(self) -> Markup:
        size = f'width="{self.width:g}" height="{self.height:g}"'
        return Markup(
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-size="11" role="img" '
            f'viewBox="0 0 {self.width:g} {self.height:g}" '
            f'aria-label="{escape(self._description)}">{"".join(self._parts)}</svg>'
        )


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    label: str
    ticks: Mapping[float, str]
    log: bool = False

    def fraction(self, value: float) -> float:
        scale: Callable[[float], float] = (
            (lambda v: math.log(max(v, 1e-300))) if self.log else float
        )
        span = scale(self.high) - scale(self.low)
        return (scale(value) - scale(self.low)) / span if span else 0.5


def linear_axis(low: float, high: float, label: str, unit: float = 1, whole: bool = False) -> Axis:
    """With round ticks, labelled in multiples of `unit`; only integers if `whole`."""
    high = high if high > low else low + unit
    rough = (high - low) / unit / 5
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
    step = max(step, 1) if whole else step
    steps = range(math.ceil(low / unit / step), math.floor(high / unit / step + 1e-9) + 1)
    return Axis(low, high, label, {n * step * unit: f"{n * step:,.9g}" for n in steps})


def log_axis(low: float, high: float, label: str, tick_text: Callable[[float], str]) -> Axis:
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    factors = (1, 2, 5) if high / low < 300 else (1,)
    values = (factor * 10.0**decade for decade in decades for factor in factors)
    return Axis(low, high, label, {v: tick_text(v) for v in values if low <= v <= high}, log=True)


def time_axis(low_ns: float, high_ns: float, label: str, log: bool = False) -> Axis:
    """A linear axis names its unit in the label, and a logarithmic one at each tick."""
    if log:
        return log_axis(
            low_ns,
            high_ns,
            label,
            lambda ns: wording.duration(ns).replace(".00 ", " ").replace(".0 ", " "),
        )
    units = (("s", 1e9), ("ms", 1e6), ("µs", 1e3), ("ns", 1))
    name, unit = next((pair for pair in units if high_ns >= 2 * pair[1]), units[-1])
    return linear_axis(low_ns, high_ns, f"{label} ({name})", unit)


def short_count(value: float) -> str:
    """For a tick: 512, 4Ki, 1M."""
    for suffix, scale in (("G", 10**9), ("Gi", 2**30), ("M", 10**6), ("Mi", 2**20), ("k", 1000)):
        if value >= max(scale, 10_000) and value % scale == 0:
            return f"{value // scale:.0f}{suffix}"
    if value >= 16_384 and value % 1024 == 0:
        return f"{value // 1024:.0f}Ki"
    return f"{value:,.9g}"


class Plot(Drawing):
    """A drawing with two labelled axes; `x` and `y` turn data into pixels."""

    def __init__(
        self,
        title: str,
        x: Axis,
        y: Axis,
        width: float = 440,
        height: float = 220,
        grid: bool = True,
        right: float = 14,
    ) -> None:
        super().__init__(width, height, title)
        self._axes = x, y
        widest = max(map(len, y.ticks.values()), default=0)
        self.left, self.right = (26 if y.label else 8) + CHARACTER_WIDTH * widest, width - right
        self.top, self.bottom = 24.0, height - 36
        self.title(title)
        self._draw_x(x)
        self._draw_y(y, grid)

    def x(self, value: float) -> float:
        return self.left + self._axes[0].fraction(value) * (self.right - self.left)

    def y(self, value: float) -> float:
        return self.bottom - self._axes[1].fraction(value) * (self.bottom - self.top)

    def legend_below(self, entries: Sequence[tuple[str, str]]) -> None:
        self.height = self.legend(self.left, self.height + 8, entries) + 9

    def _draw_x(self, axis: Axis) -> None:
        self.line(self.left, self.bottom, self.right, self.bottom, opacity=0.4)
        free_until = math.inf
        # From the right, where labels are longest. One that would overlap the last is left out.
        for value, label in sorted(axis.ticks.items(), reverse=True):
            x, half = self.x(value), CHARACTER_WIDTH * len(label) / 2
            self.line(x, self.bottom, x, self.bottom + 3, opacity=0.4)
            centre = min(x, self.width - half)
            if centre + half <= free_until:
                self.text(centre, self.bottom + 11, label, "middle", opacity=0.75)
                free_until = centre - half - 8
        self.text(
            (self.left + self.right) / 2, self.bottom + 27, axis.label, "middle", opacity=0.75
        )

    def _draw_y(self, axis: Axis, grid: bool) -> None:
        last = math.inf
        for value, label in sorted(axis.ticks.items()):
            y = self.y(value)
            if abs(y - last) >= 11:
                if grid:
                    self.line(self.left, y, self.right, y, opacity=0.12)
                self.text(self.left - 6, y, label, "end", opacity=0.75)
                last = y
        middle = (self.top + self.bottom) / 2
        self.text(
            7, middle, axis.label, "middle", opacity=0.75, transform=f"rotate(-90 7 {middle})"
        )


@cache
def colour_map(name: str = "viridis") -> Any:
    from matplotlib import colormaps

    return colormaps[name]


def shade(fraction: float) -> tuple[str, str]:
    """A colour from bright (0) to dark (1), and one for text on it."""
    red, green, blue, _ = colour_map()(0.92 - 0.8 * fraction, bytes=True)
    return f"#{red:02x}{green:02x}{blue:02x}", "#111" if fraction < 0.45 else "#fff"
