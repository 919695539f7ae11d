"""Draws an output for `--show`: a small table, a curve or an image."""

from typing import Any

import numpy as np
from markupsafe import Markup

from clexplore.binding.numbers import without_objects
from clexplore.binding.packing import components
from clexplore.model import wording
from clexplore.model.types import Array
from clexplore.views import svg
from clexplore.views.blocks import Block, Picture, Section, Table

_TABLE_ROWS, _TABLE_COLUMNS = 16, 16
_IMAGE_SIDE, _CURVE_POINTS = 320, 400
_ODD_LABEL = "NaN or infinite"


def shown(name: str, array: Array) -> Block:
    title = f"{name}: {'records' if array.dtype.names else array.dtype}, shape {array.shape}"
    array = without_objects(array)
    if array.dtype.kind == "U":
        return Section(title, [Table([""], [[text] for text in array.flat[:_TABLE_ROWS]])])
    if array.dtype.names:
        records = array.reshape(-1)[:_TABLE_ROWS]
        rows = [[str(i), *map(str, record.tolist())] for i, record in enumerate(records)]
        return Section(title, [Table(["", *array.dtype.names], rows)])
    if array.dtype.kind == "S":
        array = np.frombuffer(array.tobytes(), np.uint8)
    values = np.atleast_1d(np.squeeze(array) if array.ndim > 2 else array)
    if values.ndim == 1 and len(values) <= 2 * _TABLE_COLUMNS:
        return Section(title, [_table(values[np.newaxis], numbered=False)])
    if values.ndim == 2 and len(values) <= _TABLE_ROWS and values.shape[1] <= _TABLE_COLUMNS:
        return Section(title, [_table(values, numbered=True)])
    if values.dtype.kind == "c":
        values = components(values) if values.ndim == 1 else np.abs(values)
    if values.ndim == 1 or (values.ndim == 2 and values.shape[1] <= 4):
        return Picture(lambda: _curve(title, values.reshape(len(values), -1)), _range(values))
    while values.ndim > 3 or (values.ndim == 3 and values.shape[2] not in (3, 4)):
        title += f", slice {len(values) // 2}"
        values = values[len(values) // 2]
    return Picture(lambda: _image(title, values), _range(values))


def _digits(values: Array) -> int:
    """Enough significant digits that different values look different."""
    distinct = np.unique(values[np.isfinite(values)])
    enough = (n for n in range(5, 17) if len({f"{v:.{n}g}" for v in distinct}) == len(distinct))
    return next(enough, 17)


def _table(values: Array, numbered: bool) -> Table:
    digits = _digits(values) if values.dtype.kind in "fc" else 0

    def cell(value: Any) -> str:
        return f"{value:.{digits}g}".replace("nan", "NaN") if digits else str(value)

    headers = ["index", *map(str, range(values.shape[1]))]
    rows = [[str(i) if numbered else "value", *map(cell, row)] for i, row in enumerate(values)]
    return Table(headers, rows, numeric=range(len(headers)))


def _limits(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def _range(values: Array) -> str:
    low, high = _limits(values)
    digits = _digits(np.array([low, (low + high) / 2, high]))
    parts = (
        [f"values from {low:.{digits}g} to {high:.{digits}g}"] if np.isfinite(values).any() else []
    )
    for word, odd in (("NaN", np.isnan(values)), ("infinite", np.isinf(values))):
        if count := np.count_nonzero(odd):
            first = ", ".join(map(str, np.unravel_index(np.argmax(odd), odd.shape)))
            parts.append(
                f"{count:,} {'is' if count == 1 else 'are'} {word}, the first at [{first}]"
            )
    return "; ".join(parts)


def _odd_in_blocks(values: Array, *starts: Array) -> Array:
    """Which blocks hold NaN or infinity, so that thinning the picture cannot hide one."""
    odd = ~np.isfinite(values)
    for axis, edges in enumerate(starts):
        odd = np.logical_or.reduceat(odd, edges, axis)
    return np.asarray(odd.reshape(*odd.shape[: len(starts)], -1).any(axis=-1))


def _curve(title: str, columns: Array) -> Markup:
    columns = np.clip(columns, -1e300, 1e300) if columns.dtype == float else columns
    low, high = _limits(columns)
    room = (high - low) * 0.05 or abs(high) * 0.05 or 1
    x_axis = svg.linear_axis(0, len(columns) - 1, "index", whole=True)
    plot = svg.Plot(title, x_axis, svg.linear_axis(low - room, high + room, "value"), 620, 200)
    starts = np.unique(np.linspace(0, len(columns), _CURVE_POINTS, endpoint=False).astype(int))
    for colour, column in zip(svg.PALETTE, columns.T, strict=False):
        # Each stretch is drawn from its least to its greatest value, so no spike is lost.
        least, greatest = np.fmin.reduceat(column, starts), np.fmax.reduceat(column, starts)
        points = [
            (plot.x(start), plot.y(float(value)))
            for start, *pair in zip(starts.tolist(), least, greatest, strict=True)
            for value in dict.fromkeys(pair)
            if np.isfinite(value)
        ]
        plot.polyline(points, colour, stroke_width=1.4, stroke_linejoin="round")
    legend = [
        (f"[:, {i}]", svg.PALETTE[i]) for i in range(columns.shape[1]) if columns.shape[1] > 1
    ]
    if (odd := _odd_in_blocks(columns, starts)).any():
        legend.append((_ODD_LABEL, svg.RED))
        width, height = max((plot.right - plot.left) / len(starts), 2), plot.bottom - plot.top
        for start in starts[odd].tolist():
            plot.rect(plot.x(start) - width / 2, plot.top, width, height, svg.RED, opacity=0.5)
    if legend:
        plot.legend_below(legend)
    return plot.markup()


def _image(title: str, values: Array) -> Markup:
    rows, columns = values.shape[:2]
    values = np.clip(values, -1e300, 1e300) if values.dtype == float else values
    low, high = _limits(values)
    small = values[:: -(-rows // _IMAGE_SIDE), :: -(-columns // _IMAGE_SIDE)].astype(np.float64)
    if values.ndim == 3:
        top = 255 if values.dtype == np.uint8 else max(high, 1)
        pixels = (np.clip(np.nan_to_num(small[..., :3]) / top, 0, 1) * 255).astype(np.uint8)
    else:
        pixels = svg.colour_map()((small - low) / ((high - low) or 1), bytes=True)
    starts = (np.arange(0, side, -(-side // _IMAGE_SIDE)) for side in (rows, columns))
    if (odd := _odd_in_blocks(values, *starts)).any():
        pixels[odd] = (*bytes.fromhex(svg.RED[1:]), 255)[: pixels.shape[2]]
        title += f"; red is {_ODD_LABEL}"
    scale = min(520 / columns, 280 / rows)
    width, height = max(columns * scale, 120), max(rows * scale, 60)
    x_axis = svg.linear_axis(0, columns, "column", whole=True)
    down = svg.linear_axis(0, rows, "row", whole=True)
    y_axis = svg.Axis(rows, 0, down.label, down.ticks)
    spare = max(90, len(title) * 7 - width - 40)
    plot = svg.Plot(title, x_axis, y_axis, width + 50 + spare, height + 60, grid=False, right=spare)
    plot.bitmap(plot.left, plot.top, plot.right - plot.left, plot.bottom - plot.top, pixels)
    if values.ndim == 2:
        key = svg.colour_map()(np.linspace(1, 0, 32)[:, np.newaxis], bytes=True)
        plot.bitmap(plot.right + 10, plot.top, 8, plot.bottom - plot.top, key)
        for y, value in ((plot.top + 5, high), (plot.bottom - 5, low)):
            plot.text(
                plot.right + 23, y, f"{value:.{_digits(np.array([low, high]))}g}", opacity=0.75
            )
    return plot.markup()


def wrong_map(name: str, where: Array, shape: tuple[int, ...]) -> Markup:
    """Where in an array the wrong elements lie."""
    flat = len(shape) == 1
    width, height = (340.0, 18.0) if flat else (min(340, max(60, 110 * shape[1] / shape[0])), 110.0)
    left = 0 if flat else 10 + svg.CHARACTER_WIDTH * len(f"{shape[0] - 1:,}")
    drawing = svg.Drawing(max(width + left + 1, 220), height + 36, f"the wrong elements of {name}")
    drawing.text(left, 6, f"wrong elements of {name} ({wording.shape(shape)})", opacity=0.75)
    pixels = np.zeros((*where.shape, 4), np.uint8)
    pixels[..., :3] = tuple(bytes.fromhex(svg.RED[1:]))
    pixels[..., 3] = np.where(where > 0, 130 + 125 * where, 0)
    drawing.rect(left, 16, width, height, svg.INK, opacity=0.1)
    drawing.bitmap(left, 16, width, height, pixels)
    drawing.text(left, height + 26, "0", opacity=0.75)
    drawing.text(left + width, height + 26, f"{shape[0 if flat else 1] - 1:,}", "end", opacity=0.75)
    if not flat:
        drawing.text(left - 5, 21, "0", "end", opacity=0.75)
        drawing.text(left - 5, height + 11, f"{shape[0] - 1:,}", "end", opacity=0.75)
    return drawing.markup()
