"""The report of a profiled program."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from clexplore.model import wording
from clexplore.model.findings import Finding
from clexplore.model.recording import OVER_LIMIT, Recording
from clexplore.model.trace import Trace
from clexplore.views import check
from clexplore.views import trace as trace_view
from clexplore.views.blocks import (
    Block,
    Gauge,
    Gauges,
    Header,
    Message,
    Section,
    Stat,
    Stats,
    Table,
)

_MOST_LANES, _LINES_SHOWN, _NAMES_SHOWN = 6, 8, 5
_USES = {
    "kernels": ("Kernels", "a kernel was running"),
    "transfers": ("Transfers", "copies, fills and maps"),
    "builds": ("Builds", "compiling programs"),
    "Python": ("Waiting for Python", "the device had nothing to do"),
    "driver": ("Waiting for the driver", "starting commands, late compiling, unseen work"),
    "profiling": ("Profiling", "keeping and comparing data"),
}


def report(recording: Recording) -> Iterator[Block]:
    trace, devices = recording.trace, dict.fromkeys(each.label for each in recording.devices)
    subtitle = f"on {wording.listing(devices)}" if devices else ""
    if recording.error:
        yield Header(recording.title, subtitle, f"until {recording.error}", "warn")
    else:
        yield Header(recording.title, subtitle)
    if not len(trace):
        yield Message(
            "note", f"No pyopencl call was made in {wording.duration(recording.wall_ns)}."
        )
        yield from (Message("warn", caution) for caution in recording.cautions)
        return
    yield from _where_time_went(recording)
    if any(device.is_simulator for device in recording.devices):
        yield Message("warn", "The simulator's times are not the speed of any device.")
    yield from (Message("warn", caution) for caution in recording.cautions)
    yield from trace_view.pictures(*_few_lanes(recording), "Host and queues", recording.wall_ns)
    yield trace_view.table(_without(trace, ("wait", "profiling")), recording.wall_ns)
    yield from map(_advice, recording.findings)
    yield Section("By line of Python", [_by_line(trace)])
    yield from _kept(recording)


def _where_time_went(recording: Recording) -> Iterator[Block]:
    shares, wall = recording.shares, max(recording.wall_ns, 1)
    most, uses = max(shares, key=shares.__getitem__), _USES
    if recording.devices and not any(device.tick_ns for device in recording.devices):
        uses = {use: words for use, words in _USES.items() if use not in ("kernels", "transfers")}
        uses["driver"] = "Waiting for the device", "its kernels and transfers, which are not timed"
        most = max(uses, key=shares.__getitem__)
    largest = f"{shares[most] / wall:.0%} {uses[most][0][0].lower()}{uses[most][0][1:]}"
    yield Stats(
        [
            Stat("wall time", wording.duration(wall), largest, major=True),
            Stat("launches", f"{len(recording.trace.launches):,}"),
            Stat("kernels", f"{len(recording.trace.kernels):,}"),
        ]
    )
    yield Gauges(
        [
            Gauge(label, f"{wording.duration(ns)}, {ns / wall:.0%}", ns / wall, remark=remark)
            for use, (label, remark) in uses.items()
            if (ns := shares[use]) >= wall / 200 or use not in ("driver", "profiling")
        ]
    )


def _advice(finding: Finding) -> Message:
    """A listing has only numbers, and a program has many files or cells."""
    files = wording.listing(dict.fromkeys(each.file for each in finding.excerpts))
    message = f"{files}: {finding.message}" if files else finding.message
    return check.finding_message(replace(finding, message=message))


def lanes(recording: Recording) -> dict[int, str]:
    threads = sorted({a.queue for a in recording.trace.activities if a.queue < 0}, reverse=True)
    names = {lane: "host" if len(threads) == 1 else f"thread {-1 - lane}" for lane in threads}
    return names | {lane: f"queue {lane}" for lane in range(len(recording.devices))}


def _few_lanes(recording: Recording) -> tuple[Trace, dict[int, str]]:
    """Threads and queues past the first few share a lane."""
    trace, names = recording.trace, lanes(recording)
    if max(names) >= _MOST_LANES:
        names[_MOST_LANES - 1] = "others"
    if min(names) < -_MOST_LANES:
        names[-_MOST_LANES] = "others"
    if "others" in names.values():
        folded = (min(max(a.queue, -_MOST_LANES), _MOST_LANES - 1) for a in trace.activities)
        moved = (replace(a, queue=q) for a, q in zip(trace.activities, folded, strict=True))
        trace = replace(trace, activities=tuple(moved))
    return trace, names


def _without(trace: Trace, kinds: tuple[str, ...]) -> Trace:
    stays = np.array([each.kind not in kinds for each in trace.activities], bool)
    steps, places = stays[trace.which], np.cumsum(stays, dtype=np.int32) - 1
    activities = tuple(each for each in trace.activities if each.kind not in kinds)
    return Trace(activities, places[trace.which[steps]], trace.start_ns[steps], trace.end_ns[steps])


def _by_line(trace: Trace) -> Table:
    size = len(trace.activities)
    counts = np.bincount(trace.which, minlength=size).tolist()
    times = np.bincount(trace.which, trace.end_ns - trace.start_ns, size).tolist()
    number, time = Counter[tuple[str, str, str]](), Counter[tuple[str, str, str]]()
    for each, count, total in zip(trace.activities, counts, times, strict=True):
        if each.origin and each.kind != "profiling":
            what = each.name if each.kind == "kernel" else f"({each.kind})"
            code = each.origin.text
            key = each.origin.place, code if len(code) <= 60 else f"{code[:59]}…", what
            number[key] += count
            time[key] += int(total)
    rows = [
        [*key, f"{number[key]:,}", wording.duration(total) if total else trace_view.NOT_TIMED]
        for key, total in time.most_common(_LINES_SHOWN)
    ]
    return Table(["line", "code", "what", "count", "total"], rows, numeric=(3, 4))


def _launches_of(trace: Trace, name: str) -> np.ndarray[tuple[int], np.dtype[np.intp]]:
    """Their indices among all launches."""
    return np.flatnonzero(trace.where(lambda each: each.name == name)[trace.launches])


def labels(recording: Recording) -> dict[int, tuple[str, int]]:
    """For each kept step, its kernel and which of that kernel's launches it was."""
    steps = defaultdict(list)
    for each in recording.kept:
        steps[each.source.name].append(each.step)
    return {
        step: (name, index)
        for name, own in steps.items()
        for step, index in zip(
            own, np.searchsorted(_launches_of(recording.trace, name), own).tolist(), strict=True
        )
    }


def _option(recording: Recording, name: str, value: object) -> str:
    if recording.in_flags:
        return f"`--{name.replace('_', '-')} {value}`"
    return f'`{name}="{value}"`' if isinstance(value, str) else f"`{name}={value}`"


def _over_limit(recording: Recording) -> tuple[str, str]:
    more = _option(recording, "keep_limit", max(4 * recording.limit_bytes // 2**20, 64))
    return (
        f"{OVER_LIMIT} of {wording.byte_size(recording.limit_bytes)}",
        f"Raise the limit, as with {more}, or keep fewer launches.",
    )


def _left_out(recording: Recording) -> tuple[str, str]:
    how = "`save(path, outputs=True)`, or `--save PATH --outputs` on the command line"
    return "the profile is without its data", f"Keep that with {how}."


def why_not_kept(recording: Recording, step: int) -> tuple[str, str]:
    """A clause, and what to do about it."""
    trace = recording.trace
    place = int(trace.which[trace.launches[step]])
    if reason := recording.unkept.get(place):
        return _over_limit(recording) if reason == OVER_LIMIT else (reason, "")
    if recording.is_data_left_out:
        return _left_out(recording)
    name = trace.activities[place].name
    choice = f"{name}:{int(np.searchsorted(_launches_of(trace, name), step))}"
    remedy = f"Profile again with {_option(recording, 'keep', choice)}."
    if other := next((each for each in recording.kept if each.source.name == name), None):
        remedy += f" Step {other.step} is a launch of {name} that was kept."
    return "its data was not kept", remedy


def _names(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return wording.listing([*names[:_NAMES_SHOWN], f"{more:,} more"] if more > 1 else names)


def _kept(recording: Recording) -> Iterator[Block]:
    trace, kept = recording.trace, recording.kept
    refused: dict[str, dict[str, None]] = defaultdict(dict)
    for place, reason in recording.unkept.items():
        refused[reason][trace.activities[place].name] = None
    for reason, names in refused.items():
        cause, remedy = _over_limit(recording) if reason == OVER_LIMIT else (reason, "")
        yield Message(
            "warn", f"A launch of {_names([*names])} cannot be repeated: {cause}.", remedy
        )
    if not (total := len(trace.launches)):
        return
    costliest = max(trace.kernels, key=lambda name: trace.kernels[name].total_ns)
    choice = f"{costliest}:{trace.kernels[costliest].count - 1}"
    how = f"{_option(recording, 'keep', choice)} or {_option(recording, 'keep', 'all')}"
    if recording.is_data_left_out:
        reason, remedy = _left_out(recording)
        yield Message("note", f"No launch can be repeated: {reason}.", remedy)
    elif kept:
        size = wording.byte_size(sum(each.nbytes for each in kept))
        steps = _names(
            [f"`steps[{each.step}]` ({each.source.name})" for each in kept[:200]][:_NAMES_SHOWN]
        )
        more = ", among others" if len(kept) > _NAMES_SHOWN else ""
        yield Message(
            "note",
            f"Data was kept for {len(kept):,} of {wording.count(total, 'launch', 'launches')}, "
            f"{size} of at most {wording.byte_size(recording.limit_bytes)}: {steps}{more}.",
            "Repeat one with `.run()`, `.sweep()`, `.check()`, `.explore()` or `.cell()`."
            + ("" if len(kept) == total or refused else f" Keep others with {how}."),
        )
    elif not refused:
        yield Message("note", "No launch kept its data.", f"To repeat one, profile with {how}.")
