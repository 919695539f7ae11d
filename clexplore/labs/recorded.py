"""Results that were recorded on a real GPU, drawn beside a student's own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import cast

from markupsafe import Markup

from clexplore.engine import discovery
from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.errors import OptionError
from clexplore.model.presentable import Presentable
from clexplore.model.run import Run
from clexplore.model.sweep import Sweep
from clexplore.storage.results import load
from clexplore.views import inspection, svg, sweep_charts
from clexplore.views import run as run_view
from clexplore.views import trace as trace_view
from clexplore.views.blocks import Block, Facts, Header, Message, Picture, Row, Section, Stats
from clexplore.views.charts import Curves

FOLDER = Path(__file__).with_name("recordings")

Results = Mapping[str, Run | Sweep]


def this_device() -> Device:
    """The device that a cell without `--device` uses."""
    return discovery.select(None)


def recording_path(topic: str, name: str, folder: Path = FOLDER) -> Path:
    return folder / f"{topic}.{name}.json"


def recording(topic: str, name: str) -> Run | Sweep:
    path = recording_path(topic, name)
    if not path.is_file():
        known = sorted(file.stem for file in FOLDER.glob("*.json"))
        raise OptionError(
            f"nothing was recorded as {topic}.{name}.", f"There are {wording.listing(known)}."
        )
    return cast("Run | Sweep", load(path))


def beside(topic: str, **own: Run | Sweep) -> "SideBySide":
    """Your results, and those that the same cells gave on a GPU.

    Give one sweep, or runs: `beside("transpose", naive=naive, tiled=tiled)`.
    """
    recorded = {name: recording(topic, name) for name in own}
    if not own:
        raise OptionError("beside needs a result, given by the name that it was recorded under.")
    for name, result in own.items():
        kind = type(recorded[name])
        if not isinstance(result, kind):
            raise OptionError(
                f"{name} is a {type(result).__name__}, and the recording is a {kind.__name__}.",
                f"Run the lab's cell that has --as {name} again.",
            )
    return SideBySide(own, recorded)


@dataclass(frozen=True, eq=False)
class SideBySide(Presentable):
    own: Results
    recorded: Results

    def blocks(self) -> list[Block]:
        sweeps = [r for r in (*self.own.values(), *self.recorded.values()) if isinstance(r, Sweep)]
        # Shapes compare only on axes of one kind.
        is_log = any(curves.y_axis().log for sweep in sweeps for curves in _curves(sweep))
        sides = [
            _side("Measured here", self.own, is_log),
            _side("Recorded earlier", self.recorded, is_log),
        ]
        found: list[Block] = [
            Header("Your device and a GPU", "sizes and scales may differ"),
            *(sides if any(map(_is_wide, self.recorded.values())) else [Row(sides)]),
        ]
        edited = [n for n, r in self.own.items() if r.source_hash != self.recorded[n].source_hash]
        if edited:
            names = wording.listing(edited)
            found.append(
                Message("warn", f"The source of {names} is not the one that was recorded.")
            )
        return found


class _LogCurves(Curves):
    def y_axis(self) -> svg.Axis:
        marks = (mark for series in self.series.values() for mark in series.values())
        times = [max(mark.timing.median_ns, 1) for mark in marks if mark.timing]
        return svg.time_axis(min(times) / 2, max(times) * 2, self.y_label, log=True)


def _is_wide(result: Run | Sweep) -> bool:
    return isinstance(result, Run) and bool(result.timeline or result.is_sequence)


def _range(result: Run | Sweep) -> str:
    """Empty unless it has just one."""
    if isinstance(result, Run):
        sizes = set() if result.is_sequence else {result.ndrange.requested_size}
    else:
        sizes = {row.params["global"] for row in result.rows}
    return f"{wording.shape(sizes.pop())} work-items" if len(sizes) == 1 else ""


def _curves(sweep: Sweep) -> list[Curves]:
    return [chart for chart in sweep_charts.charts(sweep) if isinstance(chart, Curves)]


def _side(title: str, results: Results, is_log: bool) -> Block:
    first = next(iter(results.values()))
    device = first.device
    facts = [("Device", device.name), ("Driver", device.runtime_label)]
    names: dict[str, list[str]] = {}
    for name, result in results.items():
        names.setdefault(_range(result), []).append(name)
    ranges = [
        f"{size} for {wording.listing(own)}" if len(names) > 1 else size
        for size, own in names.items()
        if size
    ]
    facts += [("" if number else "Range", text) for number, text in enumerate(ranges)]
    return Section(title, [Facts(facts), *_pictures(results, is_log)])


def _pictures(results: Results, is_log: bool) -> Iterator[Block]:
    runs = {name: result for name, result in results.items() if isinstance(result, Run)}
    if next(iter(results.values())).device.is_simulator:
        yield Message("warn", "This is the simulator, whose times are not the speed of any device.")
        return
    for name, result in results.items():
        if isinstance(result, Sweep) and result.untried:
            yield from _search(result)
        elif isinstance(result, Sweep):
            caption = "; ".join(
                f"{row.label(result.axes)}: {wording.duration(row.median_ns)}"
                for row in result.rows
                if row.timing
            )
            for chart in sweep_charts.charts(result):
                needs_log = is_log and isinstance(chart, Curves)
                yield Picture((_LogCurves(**vars(chart)) if needs_log else chart).draw, caption)
        elif result.timeline:
            yield from _timeline(result)
        elif result.is_sequence and result.trace:
            yield from trace_view.pictures(result.trace, title=name)[:1]
        else:
            yield from run_view.shown(result)
    times = {
        name: run for name, run in runs.items() if run.timing and not (run.timeline or run.shown)
    }
    if times:
        yield Picture(partial(_bars, times), "; ".join(_reading(n, r) for n, r in times.items()))


def _search(sweep: Sweep) -> Iterator[Block]:
    if (best := sweep.best) and best.timing:
        reading = ", ".join([wording.duration(best.median_ns), *best.work.rates(best.timing)])
        tried = f"{len(sweep.rows):,} of {sweep.space_size:,}"
        yield Facts([("Tried", tried), ("Best", best.label(sweep.axes)), ("", reading)])
    if descent := sweep_charts.descent(sweep):
        yield Picture(descent.draw)


def _timeline(run: Run) -> Iterator[Block]:
    """The figures and the lanes, without the detail that the run's own report has."""
    for block in inspection.view(run, "timeline"):
        if isinstance(block, Stats | Picture) or (
            isinstance(block, Message) and block.tone != "note"
        ):
            yield block


def _reading(name: str, run: Run) -> str:
    assert run.timing
    rates = "".join(f", {rate}" for rate in run.work.rates(run.timing))
    return f"{name}: {wording.duration(run.timing.median_ns)}{rates}{'' if run.ok else ' (wrong)'}"


def _bars(runs: Mapping[str, Run]) -> Markup:
    timings = {name: run.timing for name, run in runs.items() if run.timing}
    slowest = max(max(timing.median_ns for timing in timings.values()), 1)
    is_whole = any(run.is_sequence for run in runs.values())
    plot = svg.Plot(
        "Shorter is faster",
        svg.time_axis(0, slowest * 1.25, "time of all steps" if is_whole else "kernel time"),
        # A blank label leaves room for names of wide letters.
        svg.Axis(len(timings) - 0.5, -0.5, " ", dict(enumerate(timings))),
        height=60 + 24 * len(timings),
        grid=False,
    )
    for row, (name, timing) in enumerate(timings.items()):
        y, end = plot.y(row), plot.x(timing.median_ns)
        colour = svg.BLUE if runs[name].ok else svg.RED
        plot.rect(plot.left, y - 7, max(end - plot.left, 1), 14, colour, rx=2)
        plot.text(end + 6, y, wording.duration(timing.median_ns))
    return plot.markup()
