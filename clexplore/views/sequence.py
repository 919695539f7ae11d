"""The parts of a report that only a run of many steps has."""

from collections.abc import Iterator

import numpy as np

from clexplore.model import wording
from clexplore.model.run import Run
from clexplore.model.timing import Work
from clexplore.model.trace import Activity, Trace
from clexplore.views import trace as trace_view
from clexplore.views.blocks import Block, Picture, Stat


def stats(trace: Trace, work: Work) -> list[Stat]:
    busy_ns, span_ns = trace.busy_ns(trace.launches), max(trace.span_ns, 1)
    total_ns = sum(total.total_ns for total in trace.kernels.values())
    detail = (
        f"{wording.count(len(trace.launches), 'launch', 'launches')}, busy {busy_ns / span_ns:.0%}"
    )
    found = [Stat("kernels' sum", wording.duration(total_ns), detail)]
    if len(queues := np.unique(trace.column("queue"))) > 1:
        each_ns = (trace.busy_ns(np.flatnonzero(trace.column("queue") == q)) for q in queues)
        shared_ns = sum(each_ns) - trace.busy_ns(np.arange(len(trace)))
        overlap = wording.duration(shared_ns) if shared_ns else "none"
        found.append(Stat("overlap", overlap, f"of {len(queues)} queues"))
    if work.python_ns:
        found.append(Stat("its Python", wording.duration(work.python_ns), "not in the time"))
    return found


def with_transfers(run: Run) -> Trace:
    """The replay's steps, between the first run's uploads and downloads set end to end."""
    trace = run.trace
    assert trace is not None
    before = [event for event in run.events if event.kind == "upload"]
    after = [event for event in run.events if event.kind == "download"]
    lengths = [event.duration_ns for event in before] + [int(trace.end_ns.max())]
    ends = np.cumsum(lengths + [event.duration_ns for event in after])
    starts, shift = np.concatenate([[0], ends[:-1]]), sum(lengths[:-1])
    own = [Activity(event.kind, event.name, nbytes=event.nbytes) for event in (*before, *after)]
    which, first = len(trace.activities) + np.arange(len(own)), len(before)
    return Trace(
        (*trace.activities, *own),
        np.concatenate([which[:first], trace.which, which[first:]]),
        np.concatenate([starts[:first], trace.start_ns + shift, starts[first + 1 :]]),
        np.concatenate([ends[:first], trace.end_ns + shift, ends[first + 1 :]]),
    )


def pictures(run: Run) -> list[Block]:
    assert run.trace is not None
    whole = with_transfers(run)
    first, *others = trace_view.pictures(whole)
    if isinstance(first, Picture) and len(whole) > len(run.trace):
        caption = "One timed replay, between the first run's transfers of arguments and results."
        first = Picture(first.draw, caption)
    if not others and whole.end_ns.max() > 4 * run.trace.end_ns.max():
        others = trace_view.pictures(run.trace, title="Close-up, without those transfers")
    return [first, *others]


def blocks(run: Run) -> Iterator[Block]:
    whole = with_transfers(run)
    yield from pictures(run)
    yield trace_view.table(whole, int(whole.end_ns.max()))
