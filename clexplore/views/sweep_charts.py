"""Chooses the charts that suit a sweep's axes."""

import contextlib
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from clexplore.model.sweep import Row, Sweep, value_text
from clexplore.views import svg
from clexplore.views.charts import Chart, Curves, HeatMap, Mark

_TITLES = {"local": "work-group size", "global": "global size"}
_MOST_SERIES, _MOST_CELLS, _MOST_MARKS = 5, 40, 200

Getter = Callable[[Row], Any]


def tuning_axes(sweep: Sweep) -> tuple[str, ...]:
    return tuple(axis for axis in sweep.axes if axis not in sweep.problem_axes)


def charts(sweep: Sweep) -> list[Chart]:
    if (best := sweep.best) is None:
        return []
    found: list[Chart] = []
    if len({row.problem for row in sweep.rows}) > 1:
        found.append(_scaling(sweep))
    rows = [row for row in sweep.rows if row.problem == best.problem]
    at = f" at {best.label(sweep.problem_axes)}" if found else ""
    getters = _varying(tuning_axes(sweep), rows)
    if len(getters) == 1:
        ((name, get),) = getters.items()
        found.append(_curves(f"Time against {name}{at}", name, get, {"": rows}, sweep))
    elif getters:
        found.append(_heat_map(sweep, getters, rows, at))
    return found


def _varying(axes: Sequence[str], rows: Sequence[Row]) -> dict[str, Getter]:
    """What differs between the rows. A 2-D local size on its own counts as two things."""
    getters: dict[str, Getter] = {
        _TITLES.get(axis, axis): lambda row, axis=axis: row.params.get(axis)  # type: ignore[misc]
        for axis in axes
        if len({row.params.get(axis) for row in rows}) > 1
    }
    shapes = {row.params.get("local") or () for row in rows}
    if list(getters) == [_TITLES["local"]] and {len(shape) for shape in shapes} == {2}:
        counts = [len({shape[dimension] for shape in shapes}) for dimension in (0, 1)]
        if len(shapes) > max(counts):
            return {
                "local size in dimension 0": lambda row: row.params["local"][0],
                "local size in dimension 1": lambda row: row.params["local"][1],
            }
    return getters


def _number(value: Any) -> float | None:
    if isinstance(value, tuple) and all(isinstance(size, int) for size in value):
        return math.prod(value)
    return float(value) if isinstance(value, numbers.Real) and math.isfinite(value) else None


def _ordered(values: Sequence[Any]) -> list[Any]:
    distinct = list(dict.fromkeys(values))
    with contextlib.suppress(TypeError):
        return sorted(distinct, key=lambda value: (_number(value), value))
    return distinct


def _standing(row: Row) -> tuple[bool, bool, float]:
    return not row.tied, row.skips_work, row.median_ns


def _mark(rows: Sequence[Row], sweep: Sweep) -> Mark:
    """The best of the rows that share a place on the chart."""
    row = min(rows, key=_standing)
    failure = "" if row.timing else row.status.replace("-", " ")
    has_rivals = bool(tuning_axes(sweep))
    return Mark(row.label(sweep.axes), row.timing, failure, is_best=row.tied and has_rivals)


def _curves(
    title: str, label: str, get: Getter, series: dict[str, list[Row]], sweep: Sweep
) -> Curves:
    values = _ordered([get(row) for rows in series.values() for row in rows])
    sizes = [size for size in map(_number, values) if size is not None]
    # Names, and shapes of equal size, are set out evenly.
    is_scale = len(set(sizes)) == len(values)
    places = dict(zip(values, sizes if is_scale else map(float, range(len(values))), strict=True))
    is_flat = is_scale and not any(isinstance(v, tuple) and len(v) > 1 for v in values)
    ticks = {x: svg.short_count(x) if is_flat else value_text(value) for value, x in places.items()}
    # Where there are more values than marks, a mark is the best of some neighbours.
    slots = {value: index * _MOST_MARKS // len(values) for index, value in enumerate(values)}
    marks = {}
    for name, rows in series.items():
        by_slot: dict[int, list[Row]] = {}
        for row in rows:
            by_slot.setdefault(slots[get(row)], []).append(row)
        fastest = [min(there, key=_standing) for there in by_slot.values()]
        marks[name] = {places[get(row)]: _mark([row], sweep) for row in fastest}
    ticks = dict(list(ticks.items())[:: -(-len(ticks) // _MOST_MARKS)]) | {
        x: ticks[x] for x in (min(ticks), max(ticks))
    }
    log_x = is_scale and min(sizes) > 0 and max(sizes) >= 8 * min(sizes)
    return Curves(title, label, ticks, marks, log_x)


def _scaling(sweep: Sweep) -> Curves:
    """A line for each of the configurations that do best on the largest problem."""
    axis = max(sweep.problem_axes, key=lambda name: len({r.params.get(name) for r in sweep.rows}))
    others = tuple(name for name in sweep.axes if name != axis)
    series: dict[str, list[Row]] = {row.label(others): [] for row in sweep.rankings[-1]}
    for row in sweep.rows:
        series.setdefault(row.label(others), []).append(row)
    kept = dict(list(series.items())[:_MOST_SERIES])
    name = _TITLES.get(axis, axis)
    title = f"Time against {name}" + (f", best {len(kept)}" if len(kept) < len(series) else "")
    return _curves(title, name, lambda row: row.params.get(axis), kept, sweep)


def _heat_map(sweep: Sweep, getters: dict[str, Getter], rows: list[Row], at: str) -> HeatMap:
    def influence(name: str) -> float:
        best: dict[Any, float] = {}
        for row in rows:
            if row.timing:
                value = getters[name](row)
                best[value] = min(best.get(value, math.inf), max(row.median_ns, 1))
        return max(best.values()) / min(best.values())

    strongest = sorted(getters, key=influence, reverse=True)[:2]
    across, down = (name for name in getters if name in strongest)
    xs, ys = (_ordered([*map(getters[name], rows)]) for name in (across, down))
    cells: dict[tuple[int, int], list[Row]] = {}
    columns, lines = ({value: index for index, value in enumerate(each)} for each in (xs, ys))
    for row in rows:
        column, line = columns[getters[across](row)], lines[getters[down](row)]
        place = (
            column * min(len(xs), _MOST_CELLS) // len(xs),
            line * min(len(ys), _MOST_CELLS) // len(ys),
        )
        cells.setdefault(place, []).append(row)

    def labels(values: list[Any]) -> list[str]:
        count = min(len(values), _MOST_CELLS)
        return [value_text(values[-(-index * len(values) // count)]) for index in range(count)]

    rest = ", ".join(name for name in getters if name not in strongest)
    title = f"Kernel time{at}" + (f", best over {rest}" if rest else "")
    marks = {place: _mark(there, sweep) for place, there in cells.items()}
    return HeatMap(title, across, down, labels(xs), labels(ys), marks)
