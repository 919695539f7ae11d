"""The list of steps as it grows. A step takes 24 bytes once its event has been read."""

import contextlib
import threading
import time
from array import array
from collections import Counter
from collections.abc import Hashable, Iterable
from time import perf_counter_ns
from typing import Any

import numpy as np
import pyopencl as cl

from clexplore.model.device import Device
from clexplore.model.ndrange import NDRange
from clexplore.model.program import Excerpt
from clexplore.model.timing import EventKind
from clexplore.model.trace import Activity, Trace
from clexplore.profiling.recording.origins import Origin, excerpt
from clexplore.profiling.recording.queues import Lane, calibrated, handle_of, new_lane

PATIENCE_S = 10.0
_READ_EVERY = 64
# No real clock reads so little. Such a step keeps its place, at the time when it was enqueued.
_DUMMIES_BELOW = 4
_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS
_QUEUED, _START, _END = cl.profiling_info.QUEUED, cl.profiling_info.START, cl.profiling_info.END


def status(event: Any) -> int:
    """Positive until it ends; then 0, or negative if it failed."""
    return int(event.get_info(_STATUS))


class Log:
    def __init__(self) -> None:
        # Reentrant, because a destructor may enqueue something at any moment.
        self.lock = threading.RLock()
        self.activities: list[Activity] = []
        self.places: dict[Hashable, int] = {}
        self.lanes: list[Lane] = []
        self.untimed: Counter[str] = Counter()
        """By cause: `unprofiled`, `failed`, `unfinished` or `timeless`."""
        self._lane_of: dict[int, Lane] = {}
        self._devices: dict[int, Device] = {}
        self._excerpts: dict[Origin, Excerpt] = {}
        self._threads: dict[int, int] = {}
        self._gates: list[Any] = []
        # Three numbers for each step: its activity, start and end. The activity is inverted once
        # the times are a device's.
        self._rows = array("q")

    def lane(self, queue: Any) -> Lane:
        handle = handle_of(queue)
        if (lane := self._lane_of.get(handle)) is None:
            with self.lock:
                if (lane := self._lane_of.get(handle)) is None:
                    lane = self._lane_of[handle] = new_lane(queue, len(self.lanes), self._devices)
                    self.lanes.append(lane)
        return lane

    def new_queue(self, queue: Any) -> None:
        """It may have the handle of one that is gone."""
        with self.lock:
            self._lane_of.pop(handle_of(queue), None)
            # An unread event keeps its queue and context alive, and some programs make hundreds.
            for lane in self.lanes[-_READ_EVERY:]:
                self._read_finished(lane)

    def thread(self) -> int:
        return self._threads.setdefault(threading.get_ident(), -1 - len(self._threads))

    def place(
        self,
        kind: EventKind,
        name: str,
        queue: int,
        origin: Origin,
        nbytes: int = 0,
        ndrange: NDRange | None = None,
        variant: Hashable = None,
    ) -> int:
        """Of an activity. A `variant` keeps apart those that would look the same."""
        key = (kind, name, queue, origin, nbytes, ndrange, variant)
        if (place := self.places.get(key)) is None:
            with self.lock:
                if origin not in self._excerpts:
                    self._excerpts[origin] = excerpt(origin)
                activity = Activity(kind, name, queue, ndrange, nbytes, self._excerpts[origin])
                place = self.places[key] = len(self.activities)
                self.activities.append(activity)
        return place

    def on_host(
        self, kind: EventKind, name: str, origin: Origin, start_ns: int, nbytes: int = 0
    ) -> int:
        """Something that this thread did from `start_ns` until now. Returns its activity."""
        end_ns = perf_counter_ns()
        place = self.place(kind, name, self.thread(), origin, nbytes)
        with self.lock:
            self._rows.extend((place, start_ns, end_ns))
        return place

    def on_device(self, place: int, lane: Lane, event: Any, enqueued_ns: int) -> int:
        """Returns its row."""
        step, pending, rows = [place, enqueued_ns, enqueued_ns], lane.pending, self._rows
        with self.lock:
            at = len(rows)
            rows.fromlist(step)
            pending.append((at, event))
            if not len(pending) % _READ_EVERY:
                self._read_finished(lane)
        return at // 3

    def waits_for(self, events: Iterable[Any]) -> None:
        """Notes those that only the program can complete."""
        if gates := [event for event in events if isinstance(event, cl.UserEvent)]:
            with self.lock:
                self._gates = [*filter(status, self._gates[-64:]), *gates]

    def _read_finished(self, lane: Lane, is_last: bool = False) -> None:
        """Up to the first event that has not ended; or all, if this `is_last`."""
        pending, rows = lane.pending, self._rows
        while pending:
            at, event = pending[0]
            if (state := event.get_info(_STATUS)) > 0 and not is_last:
                return
            pending.popleft()
            if state:
                self.untimed["failed" if state < 0 else "unfinished"] += 1
                continue
            try:
                queued = event.get_profiling_info(_QUEUED)
                start, end = event.get_profiling_info(_START), event.get_profiling_info(_END)
            except cl.Error:
                self.untimed["unprofiled"] += 1
                continue
            if not 0 <= start <= end < 2**63:
                self.untimed["failed"] += 1
                continue
            if end < _DUMMIES_BELOW:
                self.untimed["timeless"] += 1
                continue
            # A command is stamped as queued just after the host read its own clock. The pair that
            # lies closest together says best how far the two clocks are apart.
            device = queued if 0 < queued <= start else start
            if (lead := rows[at + 1] - device) > lane.lead:
                lane.lead, lane.met = lead, device
            rows[at], rows[at + 1], rows[at + 2] = ~rows[at], start, end

    def drain(self, should_wait: bool) -> None:
        """Reads the events that are left. It never blocks on one, since it may never end."""
        with self.lock, contextlib.suppress(KeyboardInterrupt):
            for lane in self.lanes:
                # A queue that the program dropped was flushed then, and may be forgotten.
                with contextlib.suppress(cl.Error):
                    if lane.pending:
                        lane.pending[-1][1].command_queue.flush()
            is_gated = any(status(gate) > 0 for gate in self._gates)
            patience = PATIENCE_S if should_wait and not is_gated else 0.2
            left, since = -1, time.monotonic()
            while left and time.monotonic() - since < patience:
                for lane in self.lanes:
                    self._read_finished(lane)
                if left != (left := sum(len(lane.pending) for lane in self.lanes)):
                    since = time.monotonic()
                else:
                    time.sleep(2e-4)
        with self.lock:
            for lane in self.lanes:
                self._read_finished(lane, is_last=True)
                lane.twin = None

    def trace(self, zero_ns: int) -> Trace:
        """On the host's clock. An untimed step starts and ends when it was enqueued."""
        with self.lock:
            rows, activities = np.array(self._rows).reshape(-1, 3), tuple(self.activities)
            self._rows = array("q")
        is_devices = rows[:, 0] < 0
        which = np.where(is_devices, ~rows[:, 0], rows[:, 0]).astype(np.int32)
        times, queues = rows[:, 1:], np.array([each.queue for each in activities], np.int32)[which]
        best = {lane.clock: lane for lane in sorted(self.lanes, key=lambda lane: lane.lead)}
        for lane in self.lanes:
            lane.device = calibrated(lane)
            device = best[lane.clock].met
            host = device + best[lane.clock].lead
            its = is_devices & (queues == lane.number)
            since_ns = np.rint((times[its] - device) * lane.device.tick_ns)
            times[its] = host + since_ns.astype(np.int64)
            if not lane.device.tick_ns and its.any():
                self.untimed["timeless"] += int(its.sum())
        return Trace(activities, which, times[:, 0] - zero_ns, times[:, 1] - zero_ns)
