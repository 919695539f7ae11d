"""Answers the parent's requests."""

import contextlib
import itertools
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import numpy as np
import pyopencl as cl

from clexplore.engine import protocol
from clexplore.engine.protocol import span_ns
from clexplore.engine.worker import compiling, quirks
from clexplore.engine.worker.devices import Connection, list_devices, list_platforms
from clexplore.engine.worker.memory import DeviceMemory, GuardedBuffer, Image
from clexplore.engine.worker.playing import Player
from clexplore.model.timing import Event
from clexplore.model.types import Array

_STAMPS_SENT = 2**15
_PROGRAMS_IN_A_SWEEP, _PROGRAMS_AT_REST = 1024, 24
_STATUS_NAMES = {getattr(cl.status_code, n): n for n in dir(cl.status_code) if n.isupper()}
_FLUSH = "__kernel void flush(__global uint4 *x) { x[get_global_id(0)] += 1; }"


class Server:
    def __init__(
        self, send: Callable[[object], None], silenced: Callable[[], AbstractContextManager[None]]
    ) -> None:
        self._send = send
        self._silenced = silenced
        self._connect = cache(Connection)
        self._programs: OrderedDict[protocol.Code, compiling.LoadedProgram] = OrderedDict()
        self._memories: dict[int, DeviceMemory] = {}
        self._flush_buffers: dict[Connection, cl.Buffer] = {}

    def answer(self, request: protocol.Request) -> object:
        try:
            return self._dispatch(request)
        except cl.Error as error:
            with contextlib.suppress(AttributeError):  # pyopencl's own checks carry no status.
                record: Any = error
                status = _STATUS_NAMES.get(record.code, f"error {record.code}")
                return protocol.Refusal(status, record.routine, str(error).partition(" - ")[2])
            return protocol.Refusal("an error", "pyopencl", str(error))
        except (OSError, MemoryError, TypeError) as error:
            return protocol.Refusal(type(error).__name__, "the worker", str(error))

    def _dispatch(self, request: protocol.Request) -> object:
        match request:
            case protocol.ListDevices():
                return list_devices()
            case protocol.ListPlatforms():
                return [platform.name.strip() for platform in list_platforms()]
            case protocol.Calibrate(position):
                return self._connect(position).timer.tick_ns
            case protocol.Compile(code, binary):
                if not self._memories:
                    self._trim_programs(_PROGRAMS_AT_REST)
                return self._program(code, binary).report
            case protocol.GetBinary(code):
                return self._program(code).handle.get_info(cl.program_info.BINARIES)[0]
            case protocol.Execute(_, kept):
                if not kept <= self._memories.keys():
                    return protocol.DATA_LOST
                return self._execute(request)
            case protocol.Sample():
                return self._sample(request)
            case protocol.Holds(key, _) | protocol.Download(key, _) if key not in self._memories:
                return protocol.DATA_LOST
            case protocol.Holds(key, contents):
                memory = self._memories[key]
                is_same = memory.holds(contents)
                if contents == memory.reference.contents:
                    memory.is_dirty = not is_same
                return is_same
            case protocol.Download(key, None):
                self._memories[key].download(data := np.empty(self._memories[key].nbytes, np.uint8))
                return data.tobytes()
            case protocol.Download(key, protocol.Segment() as into):
                memory = self._memories[key]
                stamps = memory.download(memory.mapped(into))
                return Event("download", memory.reference.name, *stamps, into.nbytes)
            case protocol.Release(keys):
                for key in keys:
                    self._memories.pop(key, None)
                if not self._memories:
                    self._flush_buffers.clear()
                    self._trim_programs(_PROGRAMS_AT_REST)
        return None

    def _trim_programs(self, most: int) -> None:
        while len(self._programs) > most:
            self._programs.popitem(last=False)

    def _program(self, code: protocol.Code, binary: bytes | None = None) -> compiling.LoadedProgram:
        if code not in self._programs:
            self._send(protocol.Deadline("building", protocol.BUILD_LIMIT_S))
            self._programs[code] = compiling.load(self._connect(code.position), code, binary)
            self._trim_programs(_PROGRAMS_IN_A_SWEEP)
            self._send(protocol.TRANSFERRING)
        self._programs.move_to_end(code)
        return self._programs[code]

    def _prepare(self, script: protocol.Script) -> tuple[Player, "_Placed"]:
        connection = self._connect(script.position)
        calls = {command.call for command in script.commands if command.call}
        kernels = {call: self._program(call.code).kernels[call.kernel] for call in calls}
        placed = _Placed(connection, script, self._memories)
        return Player(connection, script, kernels, placed, self._send), placed

    def _execute(self, request: protocol.Execute) -> protocol.Executed:
        player, placed = self._prepare(request.script)
        placed.put_back(lambda key: key not in request.kept, request.resend)
        count, first = len(request.script.commands), request.stepwise_from
        starts = [0] if first is None else sorted({0, *range(first, count)})
        played, overruns = [], []
        for start, stop in itertools.pairwise([*starts, count]):
            with player.reporting(start):
                played.append(player.play(start, stop))
            self._send(protocol.TRANSFERRING)
            if overruns := [found for memory in placed.present() for found in memory.overruns()]:
                break
        stamps, walls = zip(*played, strict=True)
        return protocol.Executed(
            tuple(placed.uploads), np.vstack(stamps), sum(walls), tuple(overruns)
        )

    def _sample(self, request: protocol.Sample) -> tuple[list[tuple[int, int]], dict[int, Array]]:
        player, placed = self._prepare(request.script)
        launches = np.flatnonzero([command.call is not None for command in request.script.commands])
        flush = self._cache_flusher(player.connection) if request.cold else None
        # After a restart the driver has first-launch work to do again, which is not timed.
        is_restarted = not placed.present()
        stop_at, replays = time.monotonic() + request.seconds, []
        with self._silenced(), player.reporting(0):
            for index in range(
                -1 if is_restarted and request.script.memories else 0, request.count
            ):
                placed.put_back(request.restore.__contains__)
                if flush:
                    flush()
                stamps, wall_ns = player.play()
                if index >= 0:
                    replays.append((span_ns(stamps[launches]), wall_ns, stamps[:, 2:]))
                    if time.monotonic() > stop_at:
                        break
        ranked, middle = sorted(replays, key=lambda replay: replay[0]), (len(replays) - 1) // 2
        reach = _STAMPS_SENT // len(request.script.commands) // 2
        near_median = ranked[max(middle - reach, 0) : middle + reach + 1]
        return [replay[:2] for replay in replays], {span: own for span, _, own in near_median}

    def _cache_flusher(self, connection: Connection) -> Callable[[], object]:
        """What runs over a buffer larger than the caches, with every compute unit."""
        size = quirks.flush_bytes(connection.device)
        program = self._program(protocol.Code(connection.device.position, _FLUSH, ()))
        if connection not in self._flush_buffers:
            flags = cl.mem_flags.READ_WRITE
            self._flush_buffers[connection] = cl.Buffer(connection.context, flags, size)
        kernel, queue = program.kernels["flush"], connection.queue()
        kernel.set_arg(0, self._flush_buffers[connection])
        return lambda: cl.enqueue_nd_range_kernel(queue, kernel, (size // 16,), None).wait()


class _Placed:
    """A script's memories among those that the worker holds."""

    def __init__(
        self, connection: Connection, script: protocol.Script, held: dict[int, DeviceMemory]
    ) -> None:
        self._connection, self._script, self._held = connection, script, held
        self.uploads: list[Event] = []

    def __getitem__(self, place: int) -> DeviceMemory:
        wanted = self._script.memories[place]
        if wanted.key not in self._held:
            memory = (Image if wanted.image else GuardedBuffer)(self._connection, wanted)
            self._upload(memory, wanted)
            self._held[wanted.key] = memory
            self._connection.queue().finish()  # Another queue may use it next.
        return self._held[wanted.key]

    def free(self, place: int) -> None:
        self._held.pop(self._script.memories[place].key, None)

    def present(self) -> list[DeviceMemory]:
        return [self._held[each.key] for each in self._script.memories if each.key in self._held]

    def put_back(self, is_wanted: Callable[[int], bool], resend: bool = False) -> None:
        """Ready them for a run: those that are wanted get their original contents."""
        for place, wanted in enumerate(self._script.memories):
            memory = self._held.get(wanted.key)
            if memory and resend:
                self._upload(memory, wanted)
            elif memory and memory.is_dirty and is_wanted(wanted.key):
                memory.restore()
                memory.is_dirty = False
            # Where a script frees some, they may not all fit, so each comes when it is first used.
            if memory or not self._script.frees:
                self[place].is_dirty |= wanted.writable

    def _upload(self, memory: DeviceMemory, wanted: protocol.MemoryRef) -> None:
        if stamps := memory.upload():
            self.uploads.append(Event("upload", wanted.name, *stamps, wanted.nbytes))
        memory.is_dirty = wanted.writable
