"""Logs which accesses the work-items of a warp make together: all, or an even sample of many."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np

from clexplore.analysis.inspection import counts, gpu_model
from clexplore.analysis.inspection.counts import Counts
from clexplore.analysis.inspection.launches import Subject, Unavailable
from clexplore.analysis.instrumented import zeros
from clexplore.engine.session import DeviceSession
from clexplore.model.inspection import WARP
from clexplore.model.launch import Launch, Memory
from clexplore.model.types import Array
from clexplore.source.instrumenting.counting import Tracing

WHOLE_RECORDS = 400_000
"""A launch with no more is logged whole."""
_SAMPLE_RECORDS, _LEAST_FOR_A_SITE = 200_000, 1024
_NO_PICTURE = 2**62


@dataclass(frozen=True, eq=False)
class Rows:
    """Accesses, and entries into stretches of code: a column for each of their properties."""

    site: Array
    array: Array
    group: Array
    item: Array
    turn: Array
    repeat: Array
    """How often the work-item did this before in this turn, as by a `goto`."""
    offset: Array
    size: Array
    is_sampled: Array
    is_pictured: Array

    def take(self, which: Array) -> "Rows":
        return Rows(*(getattr(self, column.name)[which] for column in fields(self)))

    def split(self, *keys: Array) -> Iterator["Rows"]:
        number = gpu_model.numbered(*keys)
        order = np.argsort(number, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(number[order])) + 1)
        return (self.take(part) for part in parts if len(part))

    def requests(self) -> Array:
        return gpu_model.numbered(self.repeat, self.turn, self.item // WARP, self.group)


@dataclass(frozen=True, eq=False)
class Trace:
    unavailable: str = ""
    rows: Rows | None = None
    is_whole: bool = False


def measure(subject: Subject) -> Trace:
    counted: Counts = subject.view("counts")
    if counted.unavailable:
        raise Unavailable(counted.unavailable)
    return trace(subject.launch, counted)


def trace(launch: Launch, counted: Counts) -> Trace:
    plan = _plan(counted)
    is_whole = not plan[:, 0].any()
    copy = counts.copy_of(launch, Tracing)
    taken = zeros(1 + 2 * WARP * len(plan), np.uint32)
    log = zeros(4 * Tracing.LOG_LENGTH, np.int64)
    with DeviceSession(launch.device) as session:
        counts.execute(
            session, copy, {"taken": taken, "log": log, "plan": Memory(plan)}, counted.pieces
        )
        length = int(copy.download(session, taken)[0])
        if length >= Tracing.LOG_LENGTH:
            raise Unavailable(
                "The kernel makes too many accesses in one turn of a loop to log them."
            )
        return Trace("", decoded(copy.download(session, log, 4 * length)), is_whole)


def decoded(log: Array) -> Rows:
    head, who, turn, offset = log.reshape(-1, 4).T
    site, group, item = head >> 2 & 0x3FFFFF, who >> 16, who & 0xFFFF
    repeat = gpu_model.occurrence(gpu_model.numbered(turn, site, item, group))
    flags = (head & 1) > 0, (head & 2) > 0
    return Rows(site, head >> 24 & 0xFFFF, group, item, turn, repeat, offset, head >> 40, *flags)


def _plan(counted: Counts) -> Array:
    """For each site and then each counter: the mask that thins it out, and its picture's warp."""
    rewriter = counted.rewriter
    assert rewriter
    sites = len(rewriter.sites)
    amounts = np.concatenate([np.zeros(sites, np.int64), counted.totals])
    amounts[[sites + counter for counter in rewriter.in_step]] = 0
    plan = np.zeros((len(amounts), 2), np.int64)
    plan[:, 1] = _NO_PICTURE
    for flux in sorted(rewriter.fluxes, key=lambda flux: counted.totals[flux.counter]):
        amounts[flux.site] += counted.totals[flux.counter]
        plan[flux.site, 1] = counted.busiest_warp[flux.counter]
    if amounts.sum() > WHOLE_RECORDS:
        quota = max(_SAMPLE_RECORDS // np.count_nonzero(amounts), _LEAST_FOR_A_SITE)
        bits = np.minimum(np.ceil(np.log2(np.maximum(amounts / quota, 1))), 32).astype(np.int64)
        plan[:, 0] = 2**32 - (1 << (32 - bits))  # A hash's top bits are its best.
    return plan
