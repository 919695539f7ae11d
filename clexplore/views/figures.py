"""A sweep's charts as a matplotlib figure, for a paper or a slide."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from clexplore.model.errors import OptionError
from clexplore.model.sweep import Sweep
from clexplore.views import svg, sweep_charts
from clexplore.views.charts import Curves, HeatMap
from clexplore.views.search_charts import Descent

_TIME_LABEL = "kernel time (µs)"


class _ShownFigure(Figure):
    """Shows in a notebook without pyplot, whose back end is the user's to choose."""

    def _repr_png_(self) -> bytes:
        from io import BytesIO

        self.savefig(file := BytesIO(), format="png")
        return file.getvalue()


def _text(label: str) -> str:
    return label.replace("$", r"\$")


def figure(sweep: Sweep) -> Figure:
    charts = [*sweep_charts.charts(sweep), *filter(None, [sweep_charts.descent(sweep)])]
    if not charts:
        raise OptionError("there is nothing to plot: that needs two rows, and one that is ok.")
    made = _ShownFigure(figsize=(5.5 * len(charts), 3.6), layout="constrained")
    made.suptitle(_text(f"{sweep.kernel_name} on {sweep.device.label}"), fontsize=9)
    for index, chart in enumerate(charts, 1):
        axes = made.add_subplot(1, len(charts), index)
        axes.set(title=_text(chart.title), xlabel=_text(chart.x_label))
        if isinstance(chart, Curves):
            _curves(axes, chart)
        elif isinstance(chart, Descent):
            _descent(axes, chart)
        else:
            _heat_map(axes, chart)
    return made


def _curves(axes: Axes, chart: Curves) -> None:
    for colour, (name, marks) in zip(svg.PALETTE, chart.series.items(), strict=False):
        timed = {x: mark.timing for x, mark in sorted(marks.items()) if mark.timing}
        medians = np.array([timing.median_ns for timing in timed.values()])
        ends = np.array([timing.interval_ns for timing in timed.values()]).reshape(-1, 2)
        errors = np.abs(ends.T - medians) / 1e3
        axes.errorbar(
            [*timed], medians / 1e3, errors, marker="o", capsize=3, color=colour, label=_text(name)
        )
    axes.set(xscale="log" if chart.log_x else "linear", ylabel=_TIME_LABEL)
    if chart.y_axis().log:
        axes.set_yscale("log")
    else:
        axes.set_ylim(bottom=0)
    axes.set_xticks([*chart.ticks], [*map(_text, chart.ticks.values())])
    axes.tick_params(axis="x", which="minor", bottom=False, labelbottom=False)
    axes.grid(axis="y", alpha=0.3)
    if len(chart.series) > 1:
        axes.legend()


def _descent(axes: Axes, chart: Descent) -> None:
    times = np.array(chart.times, float) / 1e3
    turns = np.arange(1, len(times) + 1)
    axes.scatter(turns, times, s=8, color=svg.BLUE, alpha=0.45)
    axes.step(turns, np.fmin.accumulate(times), where="post", color=svg.GREEN)
    axes.set(yscale="log", ylabel=_TIME_LABEL)


def _heat_map(axes: Axes, chart: HeatMap) -> None:
    times = np.full((len(chart.rows), len(chart.columns)), np.nan)
    for (column, row), mark in chart.cells.items():
        if mark.timing:
            times[row, column] = max(mark.timing.median_ns, 1) / 1e3
        if mark.is_best or mark.failure:
            axes.text(column, row, "×" if mark.failure else "★", ha="center", va="center")
    image = axes.imshow(times, origin="lower", aspect="auto", cmap="viridis_r", norm=LogNorm())
    axes.figure.colorbar(image, ax=axes, label=_TIME_LABEL)
    axes.set_xticks(range(len(chart.columns)), [*map(_text, chart.columns)])
    axes.set_yticks(range(len(chart.rows)), [*map(_text, chart.rows)])
    axes.set_ylabel(_text(chart.y_label))
