"""Advice on many steps together. Each rule gives its evidence from the trace."""

from collections.abc import Iterator

import numpy as np

from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.findings import Finding
from clexplore.model.launch import Launch
from clexplore.model.schedule import Schedule, Write, uses_of
from clexplore.model.trace import Trace
from clexplore.model.types import Array

_FEWEST_LAUNCHES = 8
_WORTH_TELLING = 0.1
"""Of the whole time."""


def advise(trace: Trace, schedule: Schedule) -> Iterator[Finding]:
    if not schedule.device.is_simulator:
        found = launch_bound(trace), read_backs(trace), _could_overlap(trace, schedule)
        yield from filter(None, found)


def launch_bound(trace: Trace) -> Finding | None:
    """From the gaps between launches that follow each other with no other step between."""
    launches = trace.launches
    in_a_row = launches[:-1][np.diff(launches) == 1]
    if len(in_a_row) < _FEWEST_LAUNCHES:
        return None
    gap = float(np.median(trace.start_ns[in_a_row + 1] - trace.end_ns[in_a_row]))
    durations = trace.end_ns[launches] - trace.start_ns[launches]
    typical, waiting = float(np.median(durations)), gap * len(in_a_row)
    if gap < typical / 3 or waiting < 2 * _WORTH_TELLING * trace.span_ns:
        return None
    return _finding(
        "launch-bound",
        trace,
        launches,
        f"A typical launch runs for {wording.duration(typical)}, and the device then waits "
        f"{wording.duration(gap)} for the next. Kernels run for only "
        f"{trace.busy_ns(launches) / max(trace.span_ns, 1):.0%} of the "
        f"{wording.duration(trace.span_ns)}.",
        "Faster kernels would hardly show. Give each launch more work, or merge neighbours.",
    )


def _between_launches(trace: Trace, kind: str) -> Array:
    places = np.flatnonzero(trace.column("kind") == kind)
    return np.extract((places > trace.launches[0]) & (places < trace.launches[-1]), places)


def read_backs(trace: Trace) -> Finding | None:
    launches, reads = trace.launches, _between_launches(trace, "download")
    following = np.unique(np.searchsorted(launches, reads))
    if len(following) < _FEWEST_LAUNCHES / 2:
        return None
    pauses = trace.start_ns[launches[following]] - trace.end_ns[launches[following - 1]]
    if (idle := int(np.maximum(pauses, 0).sum())) < _WORTH_TELLING * trace.span_ns:
        return None
    every = len(launches) / (len(following) + 1)
    often = "after every launch" if every < 1.5 else f"about every {every:.0f} launches"
    return _finding(
        "read-back",
        trace,
        reads,
        f"The host reads data back {often}, {wording.count(len(reads), 'time')}. No kernel runs "
        f"meanwhile, for {wording.duration(idle)} of the {wording.duration(trace.span_ns)}.",
        "Test only every tenth step or so, or keep the value on the device for the next kernel.",
    )


def _could_overlap(trace: Trace, schedule: Schedule) -> Finding | None:
    """Uploads that wait behind a kernel which does not use their buffer."""
    if not _has_copy_engine(schedule.device):
        return None
    places, latest, hidden_ns = [], {}, 0
    durations = trace.end_ns - trace.start_ns
    starts, ends = np.sort(trace.start_ns[trace.launches]), np.sort(trace.end_ns[trace.launches])
    is_alone = np.searchsorted(starts, trace.end_ns) <= np.searchsorted(
        ends, trace.start_ns, "right"
    )
    uses = {step: uses_of(step.action) for step in schedule.distinct}
    for place, step in enumerate(schedule.steps):
        if isinstance(step.action, Launch):
            latest[step.queue] = place
        elif isinstance(step.action, Write) and step.queue in latest:
            before = latest.pop(step.queue)
            if is_alone[place] and step.action.target not in uses[schedule.steps[before]]:
                places.append(place)
                hidden_ns += int(min(durations[place], durations[before]))
    if hidden_ns < _WORTH_TELLING * trace.span_ns:
        return None
    return _finding(
        "could-overlap",
        trace,
        np.array(places),
        f"{wording.count(len(places), 'upload')} waited for a kernel that does not use the same "
        f"buffer. Side by side they could save up to {wording.duration(hidden_ns)} of the "
        f"{wording.duration(trace.span_ns)}.",
        "Put the upload under `with clexplore.queue(1):`, or let chunks take two queues in turn.",
    )


def _has_copy_engine(device: Device) -> bool:
    # On a CPU, the same cores do the copying and the computing.
    return device.kind != "cpu"


def _finding(kind: str, trace: Trace, places: Array, message: str, remedy: str) -> Finding:
    """It points at the line of Python behind most of the steps."""
    origin = trace.activities[int(np.bincount(trace.which[places]).argmax())].origin
    return Finding(
        kind, origin.line if origin else None, message, remedy, (origin,) if origin else ()
    )
