"""Advice on a whole program. Each rule gives its evidence, and the lines of Python behind it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from clexplore.analysis.sequence_advice import launch_bound, read_backs
from clexplore.model import wording
from clexplore.model.findings import Finding
from clexplore.model.trace import Trace
from clexplore.model.types import Array

_MOST_OF_A_KIND = 3
_FEWEST_WAITS, _FEWEST_VARIANTS = 8, 4
_LARGE_TRANSFER_BYTES = 2**20
# A longer pause, as for a build, ends a loop.
_PAUSE_NS = 20 * 10**6
# The most that a launch takes to reach an idle device; and a gap that launching cannot explain.
_RESTART_NS, _SLOW_HOST_NS = 10**5, 10**6
# A twin queue adds well under the first to each gap. No host keeps up with the second.
_TWIN_GAP_NS, _TINY_KERNEL_NS = 10**6, 20_000


@dataclass
class RoundTrips:
    """By the activities of a transfer and of the next one, which went the other way."""

    compared: Counter[tuple[int, int]] = field(default_factory=Counter)
    unchanged: Counter[tuple[int, int]] = field(default_factory=Counter)


@dataclass(frozen=True)
class BuildMade:
    place: int
    duration_ns: int
    identity: int
    """Equal for the same source, options and devices."""
    likeness: int
    """Equal also where those differ in numbers alone."""
    kernels: tuple[str, ...]
    context: int = 0


@dataclass(frozen=True)
class Evidence:
    trace: Trace
    wall_ns: int
    trips: RoundTrips = field(default_factory=RoundTrips)
    builds: Sequence[BuildMade] = ()
    pageable: Collection[int] = ()
    """Activities that moved ordinary host memory over a bus."""
    twinned: Collection[int] = ()
    """Queues whose gaps we widened."""
    unordered: Collection[int] = ()
    """Queues that are out of order."""

    @cached_property
    def worth_ns(self) -> float:
        """A loss below this would not show beside the kernels."""
        return self.trace.busy_ns(self.trace.launches) / 20

    def finding(self, kind: str, places: Iterable[int], message: str, remedy: str) -> Finding:
        origins = (self.trace.activities[place].origin for place in places)
        lines = tuple(dict.fromkeys(filter(None, origins)))[:4]
        return Finding(kind, lines[0].line if lines else None, message, remedy, lines)


def findings(evidence: Evidence, trusts_times: bool = True) -> tuple[Finding, ...]:
    rules = [_round_trips, _rebuilt, *([_loops, _waits, _pageable] if trusts_times else [])]
    return tuple(found for rule in rules for found in list(rule(evidence))[:_MOST_OF_A_KIND])


def _round_trips(evidence: Evidence) -> Iterator[Finding]:
    trace, trips = evidence.trace, evidence.trips
    counts = np.bincount(trace.which, minlength=len(trace.activities))
    times = np.bincount(trace.which, trace.end_ns - trace.start_ns, len(trace.activities))
    # Where the data changed even once, the transfers have a purpose.
    pairs = [pair for pair, same in trips.unchanged.items() if same == trips.compared[pair]]
    told: set[int] = set()
    for first, second in sorted(pairs, key=lambda pair: _rank(trace, counts, *pair)):
        if first in told and second in told:
            continue
        told |= {first, second}
        same, made = trips.unchanged[first, second], int(counts[second])
        size = wording.byte_size(trace.activities[second].nbytes)
        if trace.activities[first].kind == "download":
            what = f"{size} came down to the host and went back unchanged"
            remedy = (
                "Leave it on the device, and give the next kernel the same buffer. If that is "
                "overwritten meanwhile, as before a roll-back, keep a copy in a second buffer."
            )
        else:
            what = f"{size} went to the device and came back unchanged"
            remedy = (
                "The host has this data already. If a kernel should have changed it, check that."
            )
        often = "" if made == 1 else f", {wording.count(same, 'time')}"
        if made > same:
            often += f" of {same:,} compared, on a line that ran {made:,} times"
        cost = sum(times[place] / counts[place] for place in (first, second))
        message = f"{what}{often}. A trip takes {wording.duration(cost)}."
        yield evidence.finding("round-trip", (second, first), message, remedy)


def _rank(trace: Trace, counts: Array, first: int, second: int) -> tuple[bool, int]:
    activity = trace.activities[second]
    return activity.kind != "upload", -activity.nbytes * int(counts[second])


def _grouped(
    builds: Iterable[BuildMade], key: Callable[[BuildMade], Hashable]
) -> list[list[BuildMade]]:
    """The costliest first."""
    groups = defaultdict(list)
    for build in builds:
        groups[key(build)].append(build)
    return sorted(groups.values(), key=lambda group: -sum(each.duration_ns for each in group[1:]))


def _rebuilt(evidence: Evidence) -> Iterator[Finding]:
    def finding(group: list[BuildMade], how: str, remedy: str) -> Finding:
        names = group[0].kernels
        subject = wording.listing([*names[:2], "others"] if len(names) > 3 else names)
        lost = sum(each.duration_ns for each in group[1:])
        message = (
            f"The program of {subject or 'no kernel'} was built {len(group):,} times, {how}. After "
            f"the first, that took {wording.duration(lost)} of the "
            f"{wording.duration(evidence.wall_ns)}."
        )
        places = Counter(each.place for each in group[1:])
        return evidence.finding("rebuilt", dict(places.most_common()), message, remedy)

    for group in _grouped(evidence.builds, lambda build: build.identity):
        # Each context needs a build of its own, so those count only if there are many.
        contexts = len({build.context for build in group})
        if len(group) > contexts or contexts >= _FEWEST_VARIANTS:
            how = "from the same source and options" + (
                f", in {contexts:,} contexts" if contexts > 1 else ""
            )
            yield finding(group, how, "Build it once, and keep the context and the kernel.")
    for group in _grouped(evidence.builds, lambda build: (build.likeness, build.place)):
        if len({build.identity for build in group}) >= _FEWEST_VARIANTS:
            remedy = "Unless the compiler must know them, pass the numbers as arguments."
            yield finding(group, "with only numbers changed", remedy)


def _where(trace: Trace, kinds: Collection[str], names: Collection[str] = ()) -> Array:
    """For each step, whether it is of one of the kinds, or is a wait of one of the names."""
    return trace.where(lambda a: a.kind in kinds or (a.kind == "wait" and a.name in names))


def _loops(evidence: Evidence) -> Iterator[Finding]:
    """The pipelines' own rules, on the longest stretches of steady work."""
    trace = evidence.trace
    kinds = ("kernel", "upload", "download", "copy", "fill", "map")
    is_work = _where(trace, kinds) | _is_keeping(trace)
    places = np.flatnonzero(is_work & trace.is_timed)
    pauses = trace.start_ns[places[1:]] - trace.end_ns[places[:-1]]
    limit = max(_PAUSE_NS, 10 * np.median(pauses)) if len(pauses) else 0
    longest = sorted(np.split(places, np.flatnonzero(pauses > limit) + 1), key=len, reverse=True)
    parts = [part for each in longest[:3] if _idles(evidence, part := trace.part(each))]
    for rule in (_launch_bound, read_backs):
        if found := next(filter(None, map(rule, parts)), None):
            yield found


def _launch_bound(part: Trace) -> Finding | None:
    found, launches = launch_bound(part), part.launches
    if (
        found
        and np.median(part.start_ns[launches[1:]] - part.end_ns[launches[:-1]]) > _SLOW_HOST_NS
    ):
        remedy = (
            "No launch takes that long to start, so the time goes to what the host does in "
            "between. Shorten that, or move it to the device."
        )
        return replace(found, remedy=remedy)
    return found


def _is_keeping(trace: Trace) -> Array:
    """Our own copies on the device."""
    return trace.where(lambda each: each.kind == "profiling" and each.queue >= 0)


def _idles(evidence: Evidence, part: Trace) -> bool:
    """Whether its kernels leave gaps that matter, and that are not of our making."""
    launches = part.launches
    if len(launches) < 2:
        return False
    busy = part.busy_ns(np.flatnonzero(_where(part, ("kernel",)) | _is_keeping(part)))
    idle = part.span_ns - busy
    if idle < max(evidence.worth_ns, part.span_ns / 10):
        return False
    if not any(part.activities[p].queue in evidence.twinned for p in np.unique(part.which)):
        return True
    typical = np.median(part.end_ns[launches] - part.start_ns[launches])
    return bool(typical < _TINY_KERNEL_NS or idle > _TWIN_GAP_NS * len(launches))


def _waits(evidence: Evidence) -> Iterator[Finding]:
    """Waits that stand between two launches, with no transfer that would need them."""
    trace = evidence.trace
    kinds = ("kernel", "upload", "download", "map")
    counts = _where(trace, kinds, ("finish", "event", "events")) | _is_keeping(trace)
    steps = np.flatnonzero(counts)
    is_launch = (_where(trace, ("kernel",)) & trace.is_timed)[steps]
    is_wait = _where(trace, ("wait",))[steps]
    middles = np.flatnonzero(is_launch[:-2] & is_wait[1:-1] & is_launch[2:]) + 1
    # Across queues, or on one that is out of order, the wait is what keeps the order.
    queues = np.array([each.queue for each in trace.activities], int)[trace.which[steps]]
    is_spare = queues[middles - 1] == queues[middles + 1]
    middles = middles[is_spare & ~np.isin(queues[middles - 1], [*evidence.unordered])]
    before, own, after = steps[middles - 1], steps[middles], steps[middles + 1]
    waits, waited = trace.which[own], trace.end_ns[own] - trace.start_ns[own]
    launched = np.bincount(trace.which[trace.launches], minlength=len(trace.activities))
    for place, count in Counter(waits.tolist()).most_common(_MOST_OF_A_KIND):
        first, following = before[waits == place], after[waits == place]
        sources = np.unique(trace.which[first])
        # The median leaves out the pauses in which a driver compiles.
        gap = float(np.median(trace.start_ns[following] - trace.end_ns[first]))
        running = float(np.mean(trace.end_ns[first] - trace.start_ns[first]))
        total = int(launched[sources].sum())
        # The rest of a longer gap is the host's other work, which would stay.
        lost = min(gap, float(np.median(waited[waits == place])) + _RESTART_NS)
        is_costly = lost > (running + gap) / 20 and lost * count > evidence.worth_ns
        if count >= max(_FEWEST_WAITS, 0.8 * total) and is_costly:
            yield evidence.finding(
                "wait-after-launch",
                (place, *sources.tolist()),
                f"The host waits after {count:,} of these {total:,} launches, copies nothing, and "
                f"launches again. Each time that leaves the device idle for up to "
                f"{wording.duration(lost)}, after {wording.duration(running)} of work.",
                "The queue keeps launches in order by itself. Unless the host reads shared memory "
                "in between, wait once, after the loop.",
            )


def _pageable(evidence: Evidence) -> Iterator[Finding]:
    trace = evidence.trace
    large = [p for p in evidence.pageable if trace.activities[p].nbytes >= _LARGE_TRANSFER_BYTES]
    steps = np.flatnonzero(np.isin(trace.which, large) & trace.is_timed)
    which, durations = trace.which[steps], trace.end_ns[steps] - trace.start_ns[steps]
    time = int(durations.sum())
    if time and time >= 0.1 * trace.busy_ns(trace.launches):
        size = sum(trace.activities[place].nbytes for place in which.tolist())
        times = np.bincount(which, durations)
        yield evidence.finding(
            "pageable",
            sorted(np.unique(which).tolist(), key=lambda place: -times[place]),
            f"{wording.count(len(steps), 'transfer')} moved {wording.byte_size(size)} of ordinary, "
            f"pageable memory at {wording.rate(size / time * 1e9, 'B')}, in "
            f"{wording.duration(time)} of the {wording.duration(evidence.wall_ns)}.",
            "Pinned memory is usually several times faster. Make a buffer with ALLOC_HOST_PTR, map "
            "it once with `enqueue_map_buffer`, and copy through that array.",
        )
