"""One recording, from setting the hooks to the plain data that they leave."""

import itertools
import operator
import re
import threading
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from time import perf_counter_ns
from typing import Any

import pyopencl as cl

from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.interrupts import uninterrupted
from clexplore.model.ndrange import NDRange
from clexplore.model.recording import Recording
from clexplore.profiling import advice
from clexplore.profiling.options import Keep
from clexplore.profiling.recording import hooks
from clexplore.profiling.recording.commands import Command, Given, host_size
from clexplore.profiling.recording.contents import Contents, Moved, is_pinned
from clexplore.profiling.recording.keeper import Keeper, KernelState, Taken
from clexplore.profiling.recording.log import Log
from clexplore.profiling.recording.origins import Origin, Origins, excerpt
from clexplore.profiling.recording.patches import Patches
from clexplore.profiling.recording.queues import Lane

MOST_SHAPES, _MOST_GAPS = 20_000, 8
# An enqueue that takes longer is the driver compiling, or holding back a host that ran ahead.
_SLOW_ENQUEUE_NS = 10**6
_UNTIMED = {
    "unprofiled": "their queue was made earlier without profiling. Make it inside the profile, "
    "or with PROFILING_ENABLE",
    "timeless": "this driver's events hold no times. Repeat a launch to time it by the wall clock",
    "failed": "they failed on the device",
    "unfinished": "they had not finished when the recording ended. Wait for them inside it",
}
_only_one = threading.Lock()


class _Guard:
    """A failure of our own bookkeeping is a gap in the profile, and never the program's error."""

    def __init__(self, unseen: Callable[[str], None]) -> None:
        self._unseen = unseen

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            self.note(error)
        return isinstance(error, Exception)

    def note(self, error: Exception) -> None:
        self._unseen(f"made a call that could not be recorded ({type(error).__name__}: {error})")


class Recorder:
    def __init__(self, keep: Keep) -> None:
        self.log, self.origins, self.keeper = Log(), Origins(), Keeper(keep)
        self.guard = _Guard(self.unseen)
        self._patches, self._contents = Patches(), Contents()
        self._launches: dict[Hashable, int] = {}
        self._builds: list[advice.BuildMade] = []
        self._pageable: set[int] = set()
        self._unseen: dict[str, Origin] = {}
        self._started_ns, self._is_bypassed = 0, False

    def start(self) -> None:
        if not _only_one.acquire(blocking=False):
            raise OptionError(
                "a profile is already being recorded.",
                "It covers every thread. Remove the inner one.",
            )
        try:
            # A hook that is half set or half removed would stay, and count twice from then on.
            with uninterrupted(deliver_after=True):
                self.keeper.blind_to = hooks.install(self._patches, not self.keeper.keep.is_none)
                self._patches.apply()
            self._is_bypassed = self._patches.is_held_elsewhere(hooks.LAUNCH)
        except BaseException:
            self._unhook()
            raise
        hooks.active, self._started_ns = self, perf_counter_ns()

    @uninterrupted(deliver_after=True)
    def _unhook(self) -> None:
        try:
            self._patches.undo()
        finally:
            _only_one.release()

    def stop(self, title: str, error: BaseException | None, in_flags: bool) -> Recording:
        # In a forked child the recording is off, and the parent's events never end.
        should_wait = hooks.active is self and not isinstance(error, KeyboardInterrupt)
        hooks.active, stopped_ns = None, perf_counter_ns()
        twinned = [lane.number for lane in self.log.lanes if lane.twin]
        try:
            self.log.drain(should_wait)
        finally:
            self._unhook()
        trace = self.log.trace(self._started_ns)
        wall_ns = max(stopped_ns - self._started_ns, int(trace.end_ns.max(initial=0)))
        with self.log.lock:
            kept = self.keeper.finish(trace.launches)
        counts = {name: total.count for name, total in trace.kernels.items()}
        unordered = [lane.number for lane in self.log.lanes if not lane.is_in_order]
        evidence = advice.Evidence(
            trace, wall_ns, self._contents.trips, self._builds, self._pageable, twinned, unordered
        )
        is_simulated = any(lane.device.is_simulator for lane in self.log.lanes)
        return Recording(
            title,
            wall_ns,
            trace,
            tuple(lane.device for lane in self.log.lanes),
            advice.findings(evidence, trusts_times=not is_simulated),
            (*self._cautions(twinned), *self.keeper.unmatched(counts)),
            kept,
            self.keeper.unkept,
            self.keeper.keep.limit_bytes,
            type(error).__name__ if error else "",
            in_flags=in_flags,
        )

    def _cautions(self, twinned: list[int]) -> Iterator[str]:
        if missing := self._patches.missing:
            yield (
                f"This is only part of the program: pyopencl {cl.VERSION_TEXT} has no hook for "
                f"{wording.listing(dict.fromkeys(missing))}."
            )
        if self._is_bypassed:
            yield (
                f"This may be only part of the program: something took hold of `{hooks.LAUNCH}` "
                "earlier, and launches through that are not recorded. Set it up inside the profile."
            )
        for what, origin in self._unseen.items():
            yield f"This may be only part of the program: {excerpt(origin).place} {what}."
        for cause, count in self.log.untimed.items():
            commands = wording.count(count, "command")
            yield f"The times leave out {commands}, because {_UNTIMED[cause]}."
        if twinned:
            queues = wording.listing([f"queue {number}" for number in twinned[:8]])
            yield (
                f"Profiling was off on {queues}, made earlier, so each command ran on a twin "
                "queue, in the same order. Its own time is exact, but the gaps are wider than "
                "usual. Make queues inside the profile, or with PROFILING_ENABLE."
            )
        if len(self._launches) >= MOST_SHAPES:
            yield f"Launches had over {MOST_SHAPES:,} different ranges. Later ones list none."

    def unseen(self, what: str) -> None:
        if len(self._unseen) < _MOST_GAPS:
            self._unseen.setdefault(what, self.origins.here())

    def launch(self, original: Callable[..., Any], queue: Any, call: tuple[Any, ...]) -> Any:
        """It runs for every launch, so it has `try` for the guard, which costs nothing."""
        kernel, size, local, offset, wait_for, counts_groups, may_be_empty = call
        log, taken = self.log, None
        try:
            state, lane, origin = self.keeper.state(kernel), log.lane(queue), self.origins.here(3)
            code = state.code
            if wait_for:
                log.waits_for(wait_for := list(wait_for))
            if (is_wanted := code.is_wanted) and self.keeper.wants(code):
                ndrange = _ndrange(size, local, offset, counts_groups)
                taken = self._take(queue, state, ndrange, wait_for, origin)
                if isinstance(taken, Taken):  # The queue may be out of order.
                    wait_for = [*(wait_for or ()), *taken.events]
        except Exception as error:
            event = original(queue, *call[:4], wait_for, *call[5:])
            self.guard.note(error)
            return event
        start = perf_counter_ns()
        if twin := lane.twin:
            event = twin.enqueue(original, *call[:4], wait_for, *call[5:])
        else:
            event = original(
                queue, kernel, size, local, offset, wait_for, counts_groups, may_be_empty
            )
        try:
            if perf_counter_ns() - start > _SLOW_ENQUEUE_NS:
                log.on_host("wait", "enqueue", origin, start)
            try:
                place = self._launches[code, lane, origin, size, local, offset, counts_groups]
            except (KeyError, TypeError):  # Lists and arrays cannot be a key.
                key = code, lane, origin, _plain(size), _plain(local), _plain(offset), counts_groups
                if (found := self._launch_place(key)) is None:
                    return event
                place = found
            row = log.on_device(place, lane, event, start)
            if is_wanted:
                with log.lock:
                    self.keeper.launched(state, row, place, taken)
        except Exception as error:
            self.guard.note(error)
        return event

    def _launch_place(self, key: tuple[Any, ...]) -> int | None:
        """None for an empty range, which launches nothing."""
        if (place := self._launches.get(key)) is not None:
            return place
        code, lane, origin, *sizes = key
        if (ndrange := _ndrange(*sizes)) is None:
            return None
        if len(self._launches) >= MOST_SHAPES:
            return self.log.place("kernel", code.name, lane.number, origin, variant=code)
        place = self.log.place("kernel", code.name, lane.number, origin, 0, ndrange, code)
        self._launches[key] = place
        return place

    def _take(
        self,
        queue: Any,
        state: KernelState,
        ndrange: NDRange | None,
        wait_for: Any,
        origin: Origin,
    ) -> Taken | str | None:
        if ndrange is None:
            return None
        log, lane, start = self.log, self.log.lane(queue), perf_counter_ns()

        def enqueue(nbytes: int, command: Callable[..., Any], *args: Any) -> Any:
            enqueued = perf_counter_ns()
            event = _through(lane, queue, command)(*args)
            place = log.place("profiling", "keeping data", lane.number, origin, nbytes)
            log.on_device(place, lane, event, enqueued)
            return event

        with log.lock:
            if self.keeper.should_fetch:
                self.keeper.fetch()
            taken = self.keeper.take(queue, state, ndrange, enqueue, wait_for)
        if isinstance(taken, Taken):
            log.on_host("profiling", "keeping data", origin, start)
        return taken

    def command(
        self,
        command: Command,
        original: Callable[..., Any],
        queue: Any,
        args: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> Any:
        lane = None
        with self.guard:
            lane = self.log.lane(queue)
        # A map keeps its queue for the unmap, which must not go to the twin.
        is_direct = lane is None or command.gives_array
        enqueue = _through(None if is_direct else lane, queue, original)
        start = perf_counter_ns()
        result = enqueue(*args, **keywords)
        if lane:
            with self.guard:
                self._note(command, lane, command.bind(args, keywords), result, start)
        return result

    def _note(self, command: Command, lane: Lane, given: Given, result: Any, start: int) -> None:
        log, origin, is_map = self.log, self.origins.here(), command.gives_array
        kind, has_blocked = command.kind_for(given), command.blocks(given)
        if has_blocked:
            log.on_host("wait", kind, origin, start)
        if isinstance(given.get("wait_for"), list | tuple):
            log.waits_for(given["wait_for"])
        event, nbytes = (result[1], result[0].nbytes) if is_map else (result, command.size(given))
        host = given.get("hostbuf")
        is_pageable = host is not None and not lane.shares_memory and not is_pinned(host)
        place = log.place(kind, command.name, lane.number, origin, nbytes, variant=is_pageable)
        if is_pageable:
            self._pageable.add(place)
        # A transfer's own event waits when it is dropped, and programs rely on that.
        log.on_device(place, lane, cl.Event.from_int_ptr(event.int_ptr), start)
        if host is not None and command.name == "buffer":
            moved = Moved(place, kind == "upload", lane.context, given["mem"].int_ptr, host)
            self._compare(moved, has_blocked or kind == "upload", origin)

    def _compare(self, moved: Moved, is_there: bool, origin: Origin) -> None:
        start = perf_counter_ns()
        with self.log.lock:
            is_summed = self._contents.compare(moved, is_there)
        if is_summed:
            self.log.on_host("profiling", "comparing data", origin, start)

    def unmapped(self, event: Any, start_ns: int) -> None:
        lane = self.log.lane(event.command_queue)
        place = self.log.place("map", "unmap", lane.number, self.origins.here())
        self.log.on_device(place, lane, event, start_ns)

    def created(self, memory: Any, context: Any, flags: int, host: Any, start_ns: int) -> None:
        """A copy made with the buffer has no event, so the host's clock times it."""
        self._contents.forget(memory)
        if flags & cl.mem_flags.COPY_HOST_PTR:
            origin, name = self.origins.here(), "new image" if host is None else "new buffer"
            place = self.log.on_host("upload", name, origin, start_ns, memory.size)
            if host is not None and host_size(host) == memory.size:
                self._compare(
                    Moved(place, True, context.int_ptr, memory.int_ptr, host), True, origin
                )

    def built(self, name: str, program: Any, options: Any, start_ns: int) -> None:
        """`program` is None if the build failed."""
        duration = perf_counter_ns() - start_ns
        place = self.log.on_host("build", name, self.origins.here(), start_ns)
        if program is None:
            return
        source = vars(program).get("_source")
        if not self.keeper.keep.is_none:
            self.keeper.sources[program.int_ptr] = source
            if program.devices[0].type & cl.device_type.CPU:
                self.keeper.programs.append(program)
        if source and name == "program":
            text = f"{source!s} {options or ''}"
            devices = tuple(device.int_ptr for device in program.devices)
            context = program.context.int_ptr
            but_numbers = re.sub(r"(?<![\w.])-?\.?\d[\w.]*", "", text)
            kernels = tuple(filter(None, program.kernel_names.split(";")))
            identity, likeness = hash((text, devices)), hash((but_numbers, devices))
            made = advice.BuildMade(place, duration, identity, likeness, kernels, context)
            self._builds.append(made)


def _through(lane: Lane | None, queue: Any, command: Callable[..., Any]) -> Callable[..., Any]:
    twin = lane.twin if lane else None
    return partial(twin.enqueue, command) if twin else partial(command, queue)


def _plain(sizes: Any) -> tuple[int, ...] | None:
    return None if sizes is None else tuple(map(operator.index, sizes))


def _ndrange(size: Any, local: Any, offset: Any, counts_groups: bool) -> NDRange | None:
    """None for one that is empty, or that pyopencl is about to refuse."""
    try:
        size, local, offset = _plain(size), _plain(local), _plain(offset)
    except TypeError:
        return None
    if size and local and counts_groups:
        pairs = list(itertools.zip_longest(size, local, fillvalue=1))
        size, local = tuple(g * each for g, each in pairs), tuple(each for _, each in pairs)
        offset = offset and tuple(o * each for o, each in zip(offset, local, strict=False))
    return NDRange.of(size, local, offset) if size and all(size) else None
