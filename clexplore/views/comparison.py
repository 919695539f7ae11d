"""The report of a comparison."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from markupsafe import Markup

from clexplore.model import wording
from clexplore.model.comparison import Comparison, Contender
from clexplore.model.spelling import spell
from clexplore.views import svg
from clexplore.views.blocks import Block, Header, Message, Picture, Table, Tone

_TONES: dict[str, Tone] = {"faster": "good", "slower": "warn"}
_COUNTED = ("read", "written", "operations")
_FIGURES: dict[str, tuple[str, Callable[[float], str]]] = {
    "bandwidth": ("bandwidth", partial(wording.rate, unit="B")),
    "arithmetic": ("arithmetic", partial(wording.rate, unit="FLOP")),
    "read": ("global memory read", wording.byte_size),
    "written": ("global memory written", wording.byte_size),
    "global_excess": ("segments against the fewest", "{:.1f}×".format),
    "local_excess": ("bank passes against the fewest", "{:.1f}×".format),
    "operations": ("operations", "{:,.0f}".format),
    "intensity": ("operations for each byte", wording.significant),
    "of_ceiling": ("share of the roofline", "{:.0%}".format),
    "units_used": ("compute units used", "{:,.0f}".format),
    "busy": ("units busy", "{:.0%}".format),
    "idle_tail": ("idle tail", wording.duration),
    "registers": ("registers", "{:,.0f}".format),
    "spills": ("spilled", wording.byte_size),
    "local_memory": ("local memory", wording.byte_size),
    "private_memory": ("private memory", wording.byte_size),
    "occupancy": ("occupancy", "{:.0%}".format),
    "binary": ("binary", wording.byte_size),
}


def report(comparison: Comparison) -> Iterator[Block]:
    yield Header("Comparison", f"against {comparison.contenders[0].label}")
    yield from body(comparison)
    yield from gate(comparison) if comparison.is_too_slow else ()


def body(comparison: Comparison) -> Iterator[Block]:
    contenders = comparison.contenders
    yield from _cautions(comparison)
    yield from () if comparison.is_too_slow else gate(comparison)
    columns = {
        "result": [c.label if c.ok else f"{c.label} (wrong or faulty)" for c in contenders],
        "kernel time": [
            f"{wording.duration(c.timing.median_ns)} ±{c.timing.spread:.1%}" for c in contenders
        ],
    }
    if any(each.elements for each in contenders):
        columns["for each element"] = [*map(_for_each_element, contenders)]
    standings = zip(*map(_standing, contenders), strict=True)
    for header, cells in zip(("speed-up", "95% interval", "verdict"), standings, strict=True):
        if any(cells):
            columns[header] = list(cells)
    numeric = range(1, len(columns) - 1)
    if len({each.device for each in contenders}) > 1:
        columns["device"] = [each.device for each in contenders]
    rows = list(zip(*columns.values(), strict=True))
    yield Table(list(columns), rows, numeric, [*map(_tone, contenders)])
    if comparison.same_problem:
        yield Picture(partial(_bars, comparison))
    yield from _side_by_side(contenders)
    if comparison.interleaved:
        yield Message("note", "Timed again in turns, so that drift favours none.")
    elif comparison.same_problem:
        yield Message(
            "note", "Compared on samples taken at different times, so a small difference is a tie."
        )


def gate(comparison: Comparison) -> Iterator[Block]:
    if (limit := comparison.gate) is None:
        return
    speedups = (each.speedup for each in comparison.contenders if each.speedup)
    worst = min(speedups, key=lambda speedup: speedup.interval[1])
    slower = 100 * (1 / worst.ratio - 1)
    allowed = f"{spell('fail_if_slower')} allows {limit.percent:g}%"
    if not limit.passed:
        gap = f"{slower:.1f}% slower than the baseline"
        if slower >= 100:
            gap = f"{wording.significant(1 / worst.ratio)}× the baseline's time"
        yield Message("bad", f"Too slow: {gap}, and {allowed}.")
    elif slower > limit.percent:
        yield Message(
            "warn",
            f"Passed, as within the noise: it measured {slower:,.1f}% slower, and {allowed}.",
            f"Here no difference under {limit.noise_percent:g}% counts. More launches, or a "
            "quieter machine, narrow the interval.",
        )
    else:
        yield Message("good", f"Fast enough: {allowed}.")


def _cautions(comparison: Comparison) -> Iterator[Block]:
    """What must be known before any time is read."""
    baseline, *others = comparison.contenders
    if comparison.outputs_agree:
        yield Message("good", "The outputs agree.")
    for each in others:
        if each.speedup and each.speedup.doubt:
            yield Message("warn", f"There is {each.speedup}.")
        if each.speedup and each.speedup.difference:
            yield Message(
                "warn",
                f"The problems differ, so there is no verdict: {each.label} has "
                f"{each.speedup.difference} for {baseline.label}.",
                "Give both the same data and sizes.",
            )
        elif each.outputs_agree is False:
            yield Message(
                "warn",
                f"The outputs differ: {each.label} does not give what {baseline.label} gives "
                f"({each.about_outputs}).",
                f"{spell('expect')} tells which is right.",
            )
        elif each.outputs_agree is None and each.about_outputs:
            whose = f"the outputs of {each.label}" if len(others) > 1 else "the outputs"
            yield Message("note", f"Cannot tell whether {whose} agree: {each.about_outputs}.")


def _tone(contender: Contender) -> Tone | None:
    if not contender.ok:
        return "bad"
    if contender.outputs_agree is False:
        return "warn"
    return _TONES.get(contender.speedup.verdict) if contender.speedup else None


def _for_each_element(contender: Contender) -> str:
    if not contender.elements:
        return ""
    time_ns = contender.timing.median_ns / contender.elements
    return wording.duration(time_ns) if time_ns >= 100 else f"{wording.significant(time_ns)} ns"


def _standing(contender: Contender) -> list[str]:
    speedup = contender.speedup
    if speedup is None:
        return ["", "", "baseline"]
    if speedup.difference:
        return ["", "", "another problem"]
    ratio = f"{wording.significant(speedup.ratio)}×"
    if speedup.verdict == "unknown":
        return [ratio, "", "no verdict" if speedup.doubt else "too few launches to judge"]
    verdict = speedup.verdict + (", with other outputs" if contender.outputs_agree is False else "")
    return [ratio, "–".join(map(wording.significant, speedup.interval)), verdict]


def _side_by_side(contenders: Sequence[Contender]) -> Iterator[Block]:
    """The figures that at least two have."""

    def cell(each: Contender, name: str) -> str:
        if name not in each.figures:
            return "–"
        is_estimate = each.figures.get("is_estimated") and name in _COUNTED
        return ("about " if is_estimate else "") + _FIGURES[name][1](each.figures[name])

    rows = [
        [title, *(cell(each, name) for each in contenders)]
        for name, (title, _) in _FIGURES.items()
        if sum(name in each.figures for each in contenders) > 1
    ]
    if rows:
        yield Table(["", *(each.label for each in contenders)], rows, range(1, len(contenders) + 1))


def _bars(comparison: Comparison) -> Markup:
    contenders = comparison.contenders
    longest = max(min(c.timing.interval_ns[1], 1.5 * c.timing.median_ns) for c in contenders)
    names = {float(index): each.label[:28] for index, each in enumerate(contenders)}
    plot = svg.Plot(
        "Shorter is faster",
        svg.time_axis(0, longest * 1.05, "kernel time"),
        svg.Axis(len(contenders) - 0.5, -0.5, "", names),
        560,
        60 + 22 * len(contenders),
        grid=False,
    )
    for index, each in enumerate(contenders):
        y, colour = plot.y(index), svg.BLUE if each.speedup else svg.PURPLE
        plot.rect(
            plot.left, y - 7, max(plot.x(each.timing.median_ns) - plot.left, 1), 14, colour, rx=2
        )
        low, high = (min(plot.x(end), plot.right) for end in each.timing.interval_ns)
        plot.add(
            "path", d=f"M{low:.1f} {y - 3}v6m0 -3H{high:.1f}m0 -3v6", stroke=svg.INK, fill="none"
        )
    return plot.markup()
