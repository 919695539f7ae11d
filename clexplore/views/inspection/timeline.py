"""When and where each work-group ran."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from clexplore.model import wording
from clexplore.model.inspection import Timeline
from clexplore.model.run import Run
from clexplore.model.spelling import spell
from clexplore.views.blocks import Block, Facts, Message, Picture, Row, Section, Stat, Stats, Table
from clexplore.views.inspection import timeline_pictures as pictures

_LANES = {
    "unit": "compute units, as the device reports them",
    "core": "the CPU's cores, as it reports them",
    "thread": "inferred: the runtime's threads, told apart by their stacks",
    "slot": "inferred: the device does not say where a group ran, so groups are packed by time",
}
_OUTPUTS = {
    "same": "the same outputs",
    "close": "the same outputs but for rounding",
    "unsteady": "outputs that cannot be compared, since they vary from one launch to the next",
    "different": "different outputs",
}
_NOTABLE_OVERHEAD = 0.25


def blocks(run: Run, timeline: Timeline) -> Iterator[Block]:
    yield Stats(list(_stats(timeline)))
    if timeline.outputs == "different":
        yield Message(
            "warn",
            "The traced launch gave other outputs than the plain one, so it may have done other "
            "work. A data race or an uninitialised value can cause this.",
            f"Look for one with {spell('check')}.",
        )
    if timeline.overhead is not None and timeline.overhead > _NOTABLE_OVERHEAD:
        yield Message(
            "warn",
            f"Reading the clock made the launch {timeline.overhead:.0%} longer, so these times "
            "overstate the kernel's. More work for each work-item would hide that.",
        )
    if timeline.overhead is not None and timeline.overhead < -_NOTABLE_OVERHEAD:
        yield Message(
            "warn",
            f"The traced launch was {-timeline.overhead:.0%} shorter than the plain one, so these "
            "times understate the kernel's. It may have been compiled differently, or the "
            "machine's speed may have changed.",
        )
    groups, lanes = len(timeline.unit), len(timeline.units)
    caption = (
        f"{wording.count(groups, 'work-group')} in {wording.count(lanes, 'lane')}. "
        "The hatched end of a lane is time for which it had no work left."
    )
    yield Picture(partial(pictures.lanes, timeline), caption)
    yield Row(
        [Picture(partial(draw, timeline)) for draw in (pictures.in_flight, pictures.durations)]
    )
    yield Facts(list(_facts(timeline)))
    rows = [
        [
            f"{index}",
            f"{unit.groups:,}",
            wording.duration(unit.busy_ns),
            f"{unit.busy_ns / max(timeline.span_ns, 1):.0%}",
            f"{unit.resident}",
            wording.duration(unit.done_ns),
        ]
        for index, unit in enumerate(timeline.units)
    ]
    noun = pictures.LANE_NAMES[timeline.lanes]
    table = Table([noun, "groups", "busy", "share", "resident", "done at"], rows, range(6))
    yield Section(f"Each {noun}", [table], folded=lanes > 4)


def _stats(timeline: Timeline) -> Iterator[Stat]:
    span, lanes = timeline.span_ns, len(timeline.units)
    is_packed = timeline.lanes == "slot"
    if is_packed:
        yield Stat("groups at once", f"{lanes:,}", "at most", major=True)
    else:
        used = f"{timeline.units_used} of {lanes}"
        detail = "inferred" if timeline.lanes_inferred else ""
        yield Stat("compute units used", used, detail, major=True)
    yield Stat("busy", f"{timeline.busy:.0%}", f"of {wording.duration(span)}", major=True)
    if not is_packed:
        yield Stat("resident groups", f"{timeline.resident}", "on a unit at once")
    yield Stat("waves", wording.significant(timeline.waves), "fillings of the device")
    tail = timeline.tail_ns
    yield Stat("idle tail", wording.duration(tail), f"{tail / max(span, 1):.0%} of the launch")
    if timeline.overhead is not None:
        interval = timeline.overhead_interval
        detail = f"{interval[0]:+.1%} to {interval[1]:+.1%}" if interval else "from few launches"
        yield Stat("tracing overhead", f"{timeline.overhead:+.1%}", detail)


def _facts(timeline: Timeline) -> Iterator[tuple[str, str]]:
    lengths = timeline.end_ns - timeline.start_ns
    longest = wording.shape_option(pictures.group_id(timeline, int(lengths.argmax())))
    yield (
        "Groups",
        f"median {wording.duration(float(np.median(lengths)))}; the longest is group {longest}, "
        f"at {wording.duration(int(lengths.max()))}",
    )
    yield "Lanes", _LANES[timeline.lanes]
    yield "Tracing", f"by {timeline.clock}; the traced launch gave {_OUTPUTS[timeline.outputs]}"
