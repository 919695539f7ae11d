"""The explorer's charts, and its pictures of the current launch."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from clexplore.explorer.exploration import Exploration, doubt
from clexplore.explorer.inputs import control_name, label_of
from clexplore.explorer.readout import label, status_words
from clexplore.explorer.step_chart import step_chart, step_words
from clexplore.explorer.surveys import Spot, Survey
from clexplore.model.point import Point
from clexplore.views import launch_pictures
from clexplore.views import trace as trace_view
from clexplore.views.blocks import Block, Picture, Row
from clexplore.views.charts import Chart, Curves, HeatMap, Mark


def charts(exploration: Exploration, width: int) -> list[Block]:
    surveys = exploration.surveys(exploration.setting)
    return [Picture(partial(_chart(exploration, survey).draw, width)) for survey in surveys]


def result(exploration: Exploration, width: int) -> list[Block] | None:
    """The outputs, at the scrubber's step if there is one. None if they are still to be drawn."""
    point = exploration.point
    pictures, step = exploration.pictures(point), exploration.step(point)
    if pictures is None or step is None or not (trace := exploration.journal[point].trace):
        return pictures
    what = "simulation time" if exploration.setting.device.is_simulator else "kernel time"
    chart = Picture(partial(step_chart, trace, step, what, width), step_words(trace, step))
    return [*pictures, chart]


def launch(exploration: Exploration, leading: Sequence[Block], width: int) -> Iterator[Block]:
    """In pairs, after the `leading` pictures."""
    sight, trial = exploration.sights[exploration.point], exploration.journal[exploration.point]
    pictures = list(leading)
    if exploration.plan.function:
        frame = exploration.frame(exploration.point)
        sight = replace(sight, ndrange=frame.ndrange, gauges=frame.gauges) if frame else sight
    if sight.ndrange:
        pictures.append(Picture(partial(launch_pictures.ndrange_picture, sight.ndrange, width)))
    if exploration.step_count(trial.point) and trial.trace:
        pictures.append(trace_view.table(trial.trace, trial.trace.span_ns))
    elif trial.events and not exploration.plan.is_sequence:
        had_its_data = len(trial.events) == 1  # No event but the kernel.
        caption = "No data was transferred." if had_its_data else ""
        pictures.append(
            Picture(partial(launch_pictures.event_picture, trial.events, width), caption)
        )
    gauges = [sight.gauges] if sight.gauges else []
    if len(pictures) % 2:
        pictures, gauges = pictures + gauges, []
    if pictures:
        yield Row(pictures)
    yield from gauges
    if exploration.plan.function and exploration.step_count(trial.point) and trial.trace:
        yield from trace_view.pictures(trial.trace)[:1]


def _chart(exploration: Exploration, survey: Survey) -> Chart:
    best, here = exploration.best(survey), exploration.point
    marks = {
        spot.place: _mark(exploration, spot, best, here) for spot in survey.spots if spot.place
    }
    title, across = f"Time against {survey.subject}", survey.axes[0]
    if len(survey.axes) == 2:
        down, cells = survey.axes[1], {(int(x), int(y)): mark for (x, y), mark in marks.items()}
        labels = [*across.ticks.values()], [*down.ticks.values()]
        return HeatMap(title, across.name, down.name, *labels, cells)
    series = {"": {x: mark for (x,), mark in marks.items()}}
    curves = partial(Curves, title, across.name, across.ticks, series, across.is_log)
    if exploration.setting.device.is_simulator:
        return curves(None, "simulation time")
    what = "time of all steps" if exploration.plan.is_sequence else "kernel time"
    has_line = survey.has_rivals and exploration.baseline and exploration.is_baselines_problem()
    return curves(exploration.baseline_ns() if has_line else None, what)


def _mark(exploration: Exploration, spot: Spot, best: Sequence[Point], here: Point) -> Mark:
    controls = exploration.controls
    texts = {control_name(key): label_of(controls, key, v) for key, v in spot.moves.items()}
    name = label(controls, spot.setting) if spot.setting else " × ".join(texts.values())
    mark = partial(Mark, name, is_current=spot.point == here, move=json.dumps(texts))
    if spot.point is None or (trial := exploration.journal.get(spot.point)) is None:
        return mark()
    if trial.status != "ok":
        return mark(failure=status_words(trial, exploration.sights[spot.point]))
    is_leader = spot.point in best[:1]
    return mark(trial.timing, is_best=spot.point in best, is_leader=is_leader, caution=doubt(trial))
