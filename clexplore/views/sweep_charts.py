"""Chooses the charts that suit a sweep's axes."""

import contextlib
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from clexplore.model.sweep import Row, Sweep, value_text
from clexplore.views import svg
from clexplore.views.charts import Chart, Curves, HeatMap, Mark
from clexplore.views.search_charts import Descent, Effect, Effects, Level

_TITLES = {"local": "work-group size", "global": "global size"}
_MOST_SERIES, _MOST_CELLS, _MOST_MARKS = 5, 40, 200
_MOST_LEVELS, _MOST_NAMED = 16, 3

Getter = Callable[[Row], Any]


def tuning_axes(sweep: Sweep) -> tuple[str, ...]:
    return tuple(axis for axis in sweep.axes if axis not in sweep.problem_axes)


def charts(sweep: Sweep) -> list[Chart]:
    if (best := sweep.best) is None:
        return []
    found: list[Chart] = []
    rows = _rivals(sweep)
    has_problems = len({row.problem for row in sweep.rows}) > 1
    if has_problems:
        found.append(_scaling(sweep))
    at = f" at {best.label(sweep.problem_axes)}" if has_problems else ""
    getters = _varying(tuning_axes(sweep), rows)
    if len(getters) == 1:
        ((name, get),) = getters.items()
        found.append(_curves(f"Time against {name}{at}", name, get, {"": rows}, sweep))
    elif getters:
        found.append(_heat_map(sweep, getters, rows, at))
    return found


def _rivals(sweep: Sweep) -> list[Row]:
    """Those that are ranked with the best."""
    best = sweep.best
    return [row for row in sweep.rows if best and row.group == best.group]


def _time(row: Row) -> float | None:
    """None for a row that cannot win."""
    can_win = row.status == "ok" and row.timing and (row.tied or not row.differs)
    return max(row.median_ns, 1) if can_win else None


def descent(sweep: Sweep) -> Descent | None:
    """For a search, or for a sweep that is too long to read."""
    rows = [row for row in _rivals(sweep) if row.turn is not None]
    if len(rows) < (_MOST_CELLS if sweep.search == "exhaustive" else 2):
        return None
    return Descent("Best time so far", [*map(_time, sorted(rows, key=lambda row: row.turn or 0))])


def effects(sweep: Sweep) -> Effects | None:
    """For a search, or where a heat map cannot show every parameter."""
    rows = _rivals(sweep)
    getters = _varying(tuning_axes(sweep), rows)
    if len(getters) < (3 if sweep.search == "exhaustive" else 2):
        return None
    times, found = [*map(_time, rows)], []
    for name, get in getters.items():
        values = [*map(get, rows)]
        ordered = _ordered(values)
        # Where there are more values than room, a level is some neighbours, named by the first.
        count = min(len(ordered), _MOST_LEVELS)
        slots = {value: index * count // len(ordered) for index, value in enumerate(ordered)}
        labels = {slot: value_text(value) for value, slot in reversed(slots.items())}
        timed: list[list[float]] = [[] for _ in range(count)]
        for value, time in zip(values, times, strict=True):
            timed[slots[value]] += [time] if time else []
        found.append(Effect(name, [Level(labels[i], sorted(each)) for i, each in enumerate(timed)]))
    return Effects("Each parameter's effect", sorted(found, key=lambda each: -each.ratio))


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
        if not row.device:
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
    if len(getters) - 2 > _MOST_NAMED:
        rest = f"the other {len(getters) - 2}"
    title = f"Kernel time{at}" + (f", best over {rest}" if rest else "")
    marks = {place: _mark(there, sweep) for place, there in cells.items()}
    return HeatMap(title, across, down, labels(xs), labels(ys), marks)
