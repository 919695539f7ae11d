"""What the explorer shows of an exploration."""

import math
from collections.abc import Iterator
from functools import partial

from clexplore.evaluation.single import explained_error
from clexplore.evaluation.trial import Trial
from clexplore.explorer.exploration import Exploration
from clexplore.explorer.settings import Setting
from clexplore.model import wording
from clexplore.model.run import Run
from clexplore.model.sweep import Sweep, value_text
from clexplore.views import arrays, launch_pictures, svg
from clexplore.views import check as check_view
from clexplore.views import run as run_view
from clexplore.views import watch as watch_view
from clexplore.views.blocks import Block, Header, Message, Picture, Row, Stat, Stats, Tone
from clexplore.views.charts import Chart, Curves, HeatMap, Mark
from clexplore.views.sweep import failure_message


def label(exploration: Exploration, setting: Setting) -> str:
    named = exploration.controls.named(setting.picks)
    sizes = {"global": setting.global_size, "local": setting.local_size}
    return ", ".join(f"{name} {value_text(value)}" for name, value in {**named, **sizes}.items())


def readout(exploration: Exploration) -> Iterator[Block]:
    """Always the same height unless something is wrong, so that the plots do not jump."""
    setting, trial = exploration.setting, exploration.trial
    yield Header(exploration.kernel_name, f"on {setting.device.label}", *_verdict(exploration))
    timing = trial.timing if trial else None
    stats = [Stat("kernel time", "–", "not launched" if trial else "measuring…", major=True)]
    if trial and timing:
        stats = run_view.time_stats(_as_run(exploration, trial), timing)
    launch = exploration.launch
    groups = launch.ndrange.num_groups if launch else None
    padding = launch.ndrange.padding if launch else 0
    stats += [
        Stat(
            "work-items",
            wording.shape(setting.global_size),
            f"and {padding:,} of padding" if padding else "",
        ),
        Stat("group size", wording.shape(setting.local_size)),
        Stat("groups", wording.shape(groups) if groups else "–"),
    ]
    if exploration.baseline and trial and timing and not setting.device.is_simulator:
        speedup = exploration.speedups.get(trial.point)
        value = f"{wording.significant(speedup.ratio)}×, {speedup.verdict}" if speedup else "…"
        interval = (
            "–".join(map(wording.significant, speedup.interval)) if speedup else "timing in turns"
        )
        stats.append(Stat(f"speed-up over {exploration.baseline_label}", value, interval))
    yield Stats(stats)
    if trial:
        yield from _messages(exploration, trial)


def _as_run(exploration: Exploration, trial: Trial) -> Run:
    assert exploration.launch
    launch = exploration.launch
    return Run(
        launch.signature.name,
        launch.device,
        launch.ndrange,
        "",
        trial.timing,
        findings=trial.findings,
        verifications=trial.verifications,
        work=trial.work,
        check=trial.check,
    )


def _verdict(exploration: Exploration) -> tuple[str, Tone]:
    trial = exploration.trial
    if trial is None:
        return "measuring", "note"
    if trial.error:
        return trial.status.replace("-", " "), "bad"
    if exploration.is_narrowed() and not trial.faults:
        return f"covers {wording.significant(100 * exploration.coverage())}% of the range", "note"
    return run_view.verdict(_as_run(exploration, trial))


def _messages(exploration: Exploration, trial: Trial) -> Iterator[Block]:
    if trial.error:
        yield failure_message("bad", "", explained_error(trial).explanation)
        if trial.check and not trial.check.is_replay:
            yield from check_view.blocks(trial.check)
    elif exploration.launch:
        run = _as_run(exploration, trial)
        yield from run_view.problems(run)
        yield from (Message("note", v.message) for v in trial.verifications if v.is_partial)
        yield from check_view.conclusion(trial.check) if trial.check else ()
        yield from run_view.cautions(run)
    if exploration.watch:
        yield watch_view.section(exploration.watch)


def overview(exploration: Exploration) -> Iterator[Block]:
    charts = [_local_chart(exploration), _global_chart(exploration)]
    yield Row([Picture(chart.draw) for chart in charts])
    launch, trial = exploration.launch, exploration.trial
    pictures: list[Block] = []
    if exploration.focus:
        pictures.append(Picture(partial(_named_chart(exploration).draw, height=190)))
    if launch and len(launch.ndrange.local_size or ()) == launch.ndrange.dimensions:
        pictures.append(Picture(partial(launch_pictures.ndrange_picture, launch.ndrange)))
        if trial and trial.events:
            had_its_data = len(trial.events) == 1 and launch.memories()  # No event but the kernel.
            caption = "The data was on the device already." if had_its_data else ""
            pictures.append(Picture(partial(launch_pictures.event_picture, trial.events), caption))
        gauges = launch_pictures.limit_gauges(launch)
        if len(pictures) % 2:  # The last row has a free place.
            yield Row([*pictures, gauges])
        else:
            yield Row(pictures)
            yield gauges
    elif pictures:
        yield Row(pictures)
    outputs = exploration.data.outputs if exploration.data else {}
    if shown := [name for name in exploration.plan.show if name in outputs]:
        yield Row([arrays.shown(name, outputs[name]) for name in shown])


def _mark(exploration: Exploration, setting: Setting, ranked: bool = True) -> Mark:
    trial, name = exploration.at(setting), label(exploration, setting)
    is_current = exploration.controls.point(setting) == exploration.point
    if trial is None:
        return Mark(name, is_current=is_current)
    if trial.status != "ok":
        return Mark(name, failure=trial.status.replace("-", " "), is_current=is_current)
    return Mark(name, trial.timing, is_best=ranked and trial.tied, is_current=is_current)


def _curves(
    exploration: Exploration,
    name: str,
    marks: dict[float, Mark],
    ticks: dict[float, str],
    log_x: bool,
) -> Curves:
    baseline = exploration.baseline
    timed = baseline.best if isinstance(baseline, Sweep) else baseline
    timing = timed.timing if timed else None
    y_label = "simulation time" if exploration.setting.device.is_simulator else "kernel time"
    return Curves(
        f"Time against {name}",
        name,
        ticks,
        {"": marks},
        log_x,
        timing.median_ns if timing else None,
        y_label,
    )


def _by_size(exploration: Exploration, name: str, marks: dict[float, Mark]) -> Curves:
    return _curves(exploration, name, marks, {size: svg.short_count(size) for size in marks}, True)


def _local_chart(exploration: Exploration) -> Chart:
    settings = exploration.along_local()
    if len(exploration.setting.local_size) == 1:
        return _by_size(
            exploration,
            "work-group size",
            {s.local_size[0]: _mark(exploration, s) for s in settings},
        )
    xs, ys = (sorted({setting.local_size[d] for setting in settings}) for d in (0, 1))
    cells = {
        (xs.index(s.local_size[0]), ys.index(s.local_size[1])): _mark(exploration, s)
        for s in settings
    }
    depth = "".join(f", at {size} in dimension 2" for size in exploration.setting.local_size[2:])
    axes = "local size in dimension 0", "dimension 1"
    return HeatMap(
        f"Time against work-group size{depth}", *axes, [*map(str, xs)], [*map(str, ys)], cells
    )


def _global_chart(exploration: Exploration) -> Curves:
    current, controls = exploration.setting, exploration.controls
    tuning = [i for i, name in enumerate(controls.names) if name not in controls.problem_names]
    visited = [
        setting
        for setting in exploration.visited
        if (setting.device, setting.local_size) == (current.device, current.local_size)
        and all(setting.picks[i] == current.picks[i] for i in tuning)
    ]
    marks: dict[float, Mark] = {}
    for setting in [*exploration.along_global(), *visited, current]:
        size, mark = math.prod(setting.global_size), _mark(exploration, setting, ranked=False)
        if mark.is_current or size not in marks or not marks[size].timing:
            marks[size] = mark
    return _by_size(exploration, "global size", marks)


def _named_chart(exploration: Exploration) -> Curves:
    name = exploration.focus
    marks = {float(i): _mark(exploration, s) for i, s in enumerate(exploration.along(name))}
    ticks = {float(i): value_text(v)[:12] for i, v in enumerate(exploration.controls.values[name])}
    return _curves(exploration, name, marks, ticks, False)
