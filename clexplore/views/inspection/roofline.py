"""A kernel against its device's measured limits."""

from collections.abc import Iterator
from functools import partial

from markupsafe import Markup

from clexplore.model import wording
from clexplore.model.inspection import Amount, Ceilings, Roofline
from clexplore.model.run import Run
from clexplore.model.spelling import spell
from clexplore.views import svg
from clexplore.views.blocks import Block, Facts, Gauge, Gauges, Message, Picture, Row, Stat, Stats

_SOURCES = {
    "counters": "counted as the source asks for them; an optimiser or a cache may spare some",
    "simulator": "estimated from what the source asks for, in the simulator",
    "buffers": "estimated from the buffers' sizes, as if each were read or written once",
}


def blocks(run: Run, roofline: Roofline) -> Iterator[Block]:
    ceilings = roofline.ceilings
    assert ceilings
    yield Stats(list(_stats(roofline)))
    if ceilings.was_busy:
        yield Message(
            "warn",
            "Other programs were using the processors while the limits were measured, so the "
            "limits may be too low. Run this again when the machine is quiet to measure them anew.",
        )
    yield from _above_the_roof(roofline)
    yield Row([Picture(partial(_picture, run.kernel_name, roofline, ceilings)), _limits(ceilings)])
    yield Gauges(list(_gauges(roofline)))
    yield Facts(list(_amounts(roofline)))


def _mark(*amounts: Amount | None) -> str:
    return "≈ " if any(amount and amount.is_estimate for amount in amounts) else ""


def _stats(roofline: Roofline) -> Iterator[Stat]:
    moved, computed, bound = roofline.bytes, roofline.flops, roofline.bound
    if roofline.fraction is not None:
        share = f"{_mark(moved if bound == 'memory' else computed)}{roofline.fraction:.0%}"
        share = share if roofline.fraction >= 0.01 else "under 1%"
        if computed is None:
            yield Stat("share of the memory limit", share, "arithmetic is unknown", major=True)
        else:
            yield Stat("share of the limit", share, f"the nearest limit is {bound}", major=True)
    else:
        why = f"above the {bound} ceiling" if bound else "no bytes or operations to count"
        yield Stat("share of the limit", "unknown", why, major=True)
    for label, amount, unit in (("bandwidth", moved, "B"), ("arithmetic", computed, "FLOP")):
        if amount:
            rate = _mark(amount) + wording.rate(roofline.rate(amount), unit)
            yield Stat(label, rate, "estimated" if amount.is_estimate else "by your count")
        else:
            yield Stat(label, "unknown")
    if roofline.intensity:
        intensity = f"{_mark(moved, computed)}{wording.significant(roofline.intensity)} FLOP/B"
        yield Stat("intensity", intensity)


def _above_the_roof(roofline: Roofline) -> Iterator[Block]:
    if roofline.shares.get("memory", 0) > 1:
        yield Message(
            "note",
            "The kernel asks for bytes faster than main memory can deliver them, so caches or "
            "registers serve some. For a share of the limit, give the bytes that must reach "
            f"memory with {spell('bytes')}, and time it with {spell('cold')} or on larger arrays.",
        )
    if roofline.shares.get("arithmetic", 0) > 1:
        yield Message(
            "note",
            "The operations counted come faster than this device was measured to do them. The "
            "optimiser may have removed some, or the count may be too high.",
        )


def _gauges(roofline: Roofline) -> Iterator[Gauge]:
    for name, share in roofline.shares.items():
        amount = roofline.bytes if name == "memory" else roofline.flops
        above = "served partly by caches" if name == "memory" else "above the ceiling"
        reading = above if share > 1 else f"{_mark(amount)}{share:.1%}"
        yield Gauge(name, reading, share, "note")


def _limits(ceilings: Ceilings) -> Facts:
    double = ceilings.double_flops
    return Facts(
        [
            ("Measured", f"on {ceilings.measured_on}, for this device and driver"),
            ("Memory", wording.rate(ceilings.bandwidth, "B")),
            ("float", wording.rate(ceilings.flops, "FLOP")),
            ("double", wording.rate(double, "FLOP") if double else "not supported"),
            ("Upload", wording.rate(ceilings.upload, "B")),
            ("Download", wording.rate(ceilings.download, "B")),
            ("Empty kernel", wording.duration(ceilings.empty_kernel_ns)),
            ("Launch", f"{wording.duration(ceilings.launch_ns)}, from enqueue to completion"),
        ]
    )


def _amounts(roofline: Roofline) -> Iterator[tuple[str, str]]:
    if moved := roofline.bytes:
        source = _SOURCES.get(moved.source, f"given by {spell('bytes')}")
        yield "Bytes", f"{wording.byte_size(moved.value)}, {source}"
    if computed := roofline.flops:
        source = _SOURCES.get(computed.source, f"given by {spell('flops')}")
        kind = ", held against the rate for double" if roofline.is_double else ""
        yield "Operations", f"{computed.value:,.0f}, {source}{kind}"


def _picture(name: str, roofline: Roofline, ceilings: Ceilings) -> Markup:
    peak, bandwidth = roofline.peak_flops or ceilings.flops, ceilings.bandwidth
    ridge, intensity = peak / bandwidth, roofline.intensity
    reached = roofline.rate(roofline.flops) if roofline.flops and intensity else None
    left, right = min(ridge / 100, (intensity or ridge) / 3), max(ridge * 20, (intensity or 0) * 3)
    low, high = min(left * bandwidth, (reached or peak) / 3), max(peak, reached or 0) * 3
    plot = svg.Plot(
        "Roofline",
        svg.log_axis(left, right, "operations for each byte (FLOP/B)", lambda v: f"{v:,.9g}"),
        svg.log_axis(low, high, "GFLOP/s", lambda v: f"{v / 1e9:,.9g}"),
        460,
        250,
    )
    corners = [(left, left * bandwidth), (ridge, peak), (right, peak)]
    plot.polyline([(plot.x(x), plot.y(y)) for x, y in corners], svg.BLUE, stroke_width=2)
    plot.text(plot.right, plot.y(peak) - 10, wording.rate(peak, "FLOP"), "end", fill=svg.BLUE)
    plot.text(plot.left + 6, plot.top + 6, f"slope {wording.rate(bandwidth, 'B')}", fill=svg.BLUE)
    if intensity and reached:
        x, y, roof = plot.x(intensity), plot.y(reached), plot.y(min(peak, intensity * bandwidth))
        is_estimate = bool(_mark(roofline.bytes, roofline.flops))
        plot.line(x, y, x, roof, svg.ORANGE, stroke_dasharray="2 3")
        fill = "none" if is_estimate else svg.ORANGE
        plot.dot(x, y, 4.5, fill, stroke=svg.ORANGE, stroke_width=2, tip=name)
        label = f"{name[:24]} (estimated)" if is_estimate else name[:24]
        fits = x + 12 + svg.CHARACTER_WIDTH * len(label) < plot.right
        shift = -12 if y < roof - 4 else 10
        plot.text(x + (9 if fits else -9), y + shift, label, "start" if fits else "end")
    else:
        why = "No point: the kernel's operations are unknown."
        why = "No point: no floating-point work, or no bytes." if roofline.flops else why
        plot.text(plot.right, plot.bottom - 12, why, "end", opacity=0.75)
    return plot.markup()
