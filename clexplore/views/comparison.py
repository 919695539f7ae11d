"""The report of a comparison."""

from collections.abc import Iterator
from functools import partial

from markupsafe import Markup

from clexplore.model import wording
from clexplore.model.comparison import Comparison, Contender
from clexplore.views import svg
from clexplore.views.blocks import Block, Header, Message, Picture, Table, Tone

_TONES: dict[str, Tone] = {"faster": "good", "slower": "warn"}


def report(comparison: Comparison) -> Iterator[Block]:
    yield Header("Comparison", f"against {comparison.contenders[0].label}")
    yield from body(comparison)


def body(comparison: Comparison) -> Iterator[Block]:
    contenders = comparison.contenders
    has_devices = len({contender.device for contender in contenders}) > 1
    rows = [
        [
            each.label + ("" if each.ok else " (wrong or faulty)"),
            f"{wording.duration(each.timing.median_ns)} ±{each.timing.spread:.1%}",
            *_standing(each),
            *[each.device] * has_devices,
        ]
        for each in contenders
    ]
    headers = ["result", "kernel time", "speed-up", "95% interval", "verdict"]
    tones = [
        _TONES.get(c.speedup.verdict if c.speedup else "") if c.ok else "bad" for c in contenders
    ]
    yield Table(headers + ["device"] * has_devices, rows, numeric=(1, 2, 3), tones=tones)
    yield Picture(partial(_bars, comparison))
    if comparison.interleaved:
        yield Message("note", "Timed again in turns, so that drift favours none.")
    else:
        yield Message(
            "note", "Compared on samples taken at different times, so a small difference is a tie."
        )


def _standing(contender: Contender) -> list[str]:
    speedup = contender.speedup
    if speedup is None:
        return ["", "", "baseline"]
    ratio = f"{wording.significant(speedup.ratio)}×"
    if speedup.verdict == "unknown":
        return [ratio, "", "too few launches to judge"]
    return [ratio, "–".join(map(wording.significant, speedup.interval)), speedup.verdict]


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
