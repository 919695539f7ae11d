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
            self.keeper.blind_to = hooks.install(self._patches, not self.keeper.keep.is_none)
            self._patches.apply()
            self._is_bypassed = self._patches.is_held_elsewhere(hooks.LAUNCH)
        except BaseException:
            self._unhook()
            raise
        hooks.active, self._started_ns = self, perf_counter_ns()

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

    def launch(
        self,
        original: Callable[..., Any],
        queue: Any,
        kernel: Any,
        sizes: tuple[Any, Any, Any],
        wait_for: Any,
        flags: tuple[bool, bool],
    ) -> Any:
        """It runs for every launch, so it has `try` for the guard, which costs nothing."""
        log, taken = self.log, None
        try:
            state, lane, origin = self.keeper.state(kernel), log.lane(queue), self.origins.here()
            code = state.code
            if wait_for:
                log.waits_for(wait_for := list(wait_for))
            if (is_wanted := code.is_wanted) and self.keeper.wants(code):
                taken = self._take(queue, state, _ndrange(sizes, flags[0]), wait_for, origin)
                if isinstance(taken, Taken):  # The queue may be out of order.
                    wait_for = [*(wait_for or ()), *taken.events]
        except Exception as error:
            event = original(queue, kernel, *sizes, wait_for, *flags)
            self.guard.note(error)
            return event
        start = perf_counter_ns()
        if twin := lane.twin:
            event = twin.enqueue(original, kernel, *sizes, wait_for, *flags)
        else:
            event = original(queue, kernel, *sizes, wait_for, *flags)
        try:
            if perf_counter_ns() - start > _SLOW_ENQUEUE_NS:
                log.on_host("wait", "enqueue", origin, start)
            try:
                place = self._launches[code, lane, origin, sizes, flags]
            except (KeyError, TypeError):
                if (ndrange := _ndrange(sizes, flags[0])) is None:
                    return event  # An empty range, which launches nothing.
                place = self._new_launch((code, lane, origin, sizes, flags), ndrange)
            row = log.on_device(place, lane, event, start)
            if is_wanted:
                with log.lock:
                    self.keeper.launched(state, row, place, taken)
        except Exception as error:
            self.guard.note(error)
        return event

    def _new_launch(self, key: tuple[Any, ...], ndrange: NDRange) -> int:
        code, lane, origin, sizes, flags = key
        # Sizes given as lists or arrays cannot be a key, and are slower to look up.
        plain = tuple(None if size is None else tuple(map(operator.index, size)) for size in sizes)
        key = code, lane, origin, plain, flags
        if key not in self._launches:
            if len(self._launches) >= MOST_SHAPES:
                return self.log.place("kernel", code.name, lane.number, origin, variant=code)
            place = self.log.place("kernel", code.name, lane.number, origin, 0, ndrange, code)
            self._launches[key] = place
        return self._launches[key]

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
            but_numbers = re.sub(r"(?<![\w.])-?\.?\d[\w.]*", "", text)
            kernels = tuple(filter(None, program.kernel_names.split(";")))
            identity, likeness = hash((text, devices)), hash((but_numbers, devices))
            self._builds.append(advice.BuildMade(place, duration, identity, likeness, kernels))


def _through(lane: Lane | None, queue: Any, command: Callable[..., Any]) -> Callable[..., Any]:
    twin = lane.twin if lane else None
    return partial(twin.enqueue, command) if twin else partial(command, queue)


def _ndrange(sizes: tuple[Any, Any, Any], counts_groups: bool) -> NDRange | None:
    """None for one that is empty, or that pyopencl is about to refuse."""
    try:
        size, local, offset = (s if s is None else tuple(map(operator.index, s)) for s in sizes)
    except TypeError:
        return None
    if size and local and counts_groups:
        pairs = list(itertools.zip_longest(size, local, fillvalue=1))
        size, local = tuple(g * each for g, each in pairs), tuple(each for _, each in pairs)
        offset = offset and tuple(o * each for o, each in zip(offset, local, strict=False))
    return NDRange.of(size, local, offset) if size and all(size) else None
