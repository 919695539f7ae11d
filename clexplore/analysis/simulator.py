"""Runs chosen work-groups of a launch in Oclgrind, with their true ids and sizes.

with Simulator(launch, {"INST_COUNTS": "1"}) as simulator:
    simulation = simulator.run(sample_order(launch.ndrange, 8), seconds=5)
"""

import contextlib
import itertools
import math
import random
import re
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from clexplore.analysis import simulator_pool
from clexplore.engine import programs, protocol, runtimes
from clexplore.engine.building import compile_program
from clexplore.engine.failures import ask
from clexplore.engine.output import KEPT_BYTES
from clexplore.engine.session import DeviceSession
from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.errors import BuildError, DeviceError, Error
from clexplore.model.launch import Launch
from clexplore.model.legality import with_local_size
from clexplore.model.ndrange import NDRange, Shape
from clexplore.model.program import Program
from clexplore.source.cleaning import blank
from clexplore.source.rewriting import ids

UNOPTIMISED = ("-cl-opt-disable",)
"""Optimised code hides overruns of private arrays, and has instructions that Oclgrind lacks."""

FLOODED = "the simulator was stopped in a flood of reports"

_POLL_S = 0.02
_SWITCHES = ("DATA_RACES", "UNINITIALIZED", "UNIFORM_WRITES", "INST_COUNTS", "QUICK", "INTERACTIVE")
_PORTABLE_OPTION = re.compile(r"-[DU].*|-cl-(std=.*|single-precision-constant|fast-relaxed-math)")
# Rewritten programs print, which needs 1.2. Oclgrind's 3.0 has none of the optional features, and
# its 2.0 has most.
_STANDARDS = {
    f"-cl-std=CL{asked}": f"-cl-std=CL{used}"
    for asked, used in (("1.0", "1.2"), ("1.1", "1.2"), ("3.0", "2.0"))
}
_LINE_DIRECTIVE = re.compile(r"^[ \t]*#[ \t]*(line\b|\d).*", re.MULTILINE)
_FATAL = re.compile(r"OCLGRIND FATAL ERROR.*\n\s*(.*)")


@dataclass(frozen=True)
class Simulation:
    ndrange: NDRange
    """The whole launch."""
    groups: tuple[Shape, ...]
    """The true ids of the groups that were launched."""
    stdout: str
    stderr: str
    """Oclgrind's reports. Their line numbers count in the program that `run` was given."""
    seconds: float
    """The kernel's own time if it finished, and otherwise all the time that was spent."""
    failure: str = ""
    """Why the groups did not all finish, as a clause. The texts then hold what came before."""
    was_stopped: bool = False
    """The failure is that time ran out or reports flooded, and no fault of the simulator."""
    is_cut: bool = False
    """There was more text than `keep_bytes`."""
    is_whole: bool = False
    """All groups ran in their own places, so the ids in reports are the true ones."""

    def true_group(self, reported: Shape) -> Shape:
        """The group behind the `Group(x,y,z)` of a report."""
        return reported[: self.ndrange.dimensions] if self.is_whole else self.groups[reported[0]]

    def true_id(self, reported_group: Shape, local_id: Shape) -> Shape:
        size = self.ndrange.local_size or ()
        parts = zip(
            self.true_group(reported_group), size, local_id, self.ndrange.offset, strict=False
        )
        return tuple(group * width + local + offset for group, width, local, offset in parts)


def is_installed() -> bool:
    return runtimes.environment(runtimes.OCLGRIND) is not None


def not_installed() -> DeviceError:
    return DeviceError(
        "the simulator, Oclgrind, is not installed.",
        "Install it with one of these, then run this again:",
        *(f"  {line}" for line in runtimes.simulator_install_lines()),
    )


def live_program(launch: Launch) -> Program:
    """The program with the `#if` branches that its own device takes, each line in its place.

    The simulator defines other macros, and would otherwise run other code.
    """
    program, text = launch.program, launch.program.text
    with contextlib.suppress(BuildError):
        text = programs.live_text(launch.device, program)
    return replace(program, text=_LINE_DIRECTIVE.sub(blank, text))


def sample_order(ndrange: NDRange, count: int, seed: int = 0) -> list[Shape]:
    """Up to `count` different groups, those where faults live first.

    The order is: first, last, corners, the neighbours of the first and last, the middle of each
    edge, then a seeded sample. A longer list starts with every shorter one.
    """
    sizes = ndrange.num_groups
    assert sizes, "the launch needs a local size"
    found: dict[Shape, None] = {}
    candidates = _candidates(sizes, random.Random(seed))
    while len(found) < min(count, math.prod(sizes)):
        found[next(candidates)] = None
    return list(found)


def _candidates(sizes: Shape, generator: random.Random) -> Iterator[Shape]:
    first, last = (0,) * len(sizes), tuple(size - 1 for size in sizes)
    yield from (first, last)
    yield from itertools.product(*((0, end) for end in last))
    for group, step in ((first, 1), (last, -1)):
        for d, size in enumerate(sizes):
            yield (*group[:d], (group[d] + step) % size, *group[d + 1 :])
    yield from itertools.product(*((0, end // 2, end) for end in last))
    while True:
        yield tuple(generator.randrange(size) for size in sizes)


def free_memory_bytes() -> float:
    """What the system and the container still allow; infinite where that is not known."""
    limits = [math.inf]
    with contextlib.suppress(OSError, IndexError):
        listing = Path("/proc/meminfo").read_text()
        limits.append(1024 * int(re.findall(r"MemAvailable:\s*(\d+)", listing)[0]))
    with contextlib.suppress(OSError, ValueError, IndexError):
        group = Path("/sys/fs/cgroup")
        used = re.findall(r"^(?:anon|shmem) (\d+)", (group / "memory.stat").read_text(), re.M)
        limits.append(int((group / "memory.max").read_text()) - sum(map(int, used)))
    return min(limits)


def _environment(device: Device, settings: Mapping[str, str]) -> dict[str, str]:
    largest = 2**32 - 1  # Oclgrind's limits wrap round above this.
    chosen = {
        **dict.fromkeys(_SWITCHES, 0),
        "MAX_WGSIZE": device.max_work_group_size,
        "LOCAL_MEM_SIZE": min(device.local_mem_bytes, largest),
        # A device's limit is on each __constant argument, and Oclgrind's is on their sum.
        "CONSTANT_MEM_SIZE": min(64 * device.constant_mem_bytes, largest),
        "GLOBAL_MEM_SIZE": min(device.global_mem_bytes, largest),
        # It counts over the life of the process, so any real limit would silence a later run.
        "MAX_ERRORS": 2**31 - 1,
        "NUM_THREADS": 1,
        **{name.removeprefix("OCLGRIND_"): value for name, value in settings.items()},
    }
    # Unbuffered, what a kernel printed survives when its worker is stopped.
    return {"PYTHONUNBUFFERED": "1", **{f"OCLGRIND_{n}": str(v) for n, v in chosen.items()}}


class Simulator:
    """One launch's data in the simulator. Raises DeviceError if Oclgrind is not installed.

    `settings` are Oclgrind's, such as `{"DATA_RACES": "1"}`; `options` are added to each build.
    DATA_RACES takes 48 bytes of memory for each byte of the launch's arrays.
    """

    def __init__(
        self,
        launch: Launch,
        settings: Mapping[str, str] | None = None,
        options: Sequence[str] = UNOPTIMISED,
    ) -> None:
        if not is_installed():
            raise not_installed()
        self.launch = with_local_size(launch)
        self.program = live_program(launch)
        """The program to rewrite, if `run` is to be given another."""
        self._options = tuple(options)
        self._logged = simulator_pool.borrow(_environment(launch.device, settings or {}))
        self._session: DeviceSession | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if self._session:
                self._session.keep_only(())
        finally:
            simulator_pool.give_back(self._logged)

    def run(
        self,
        groups: Sequence[Shape],
        seconds: float,
        program: Program | None = None,
        keep_bytes: int = KEPT_BYTES,
    ) -> Simulation:
        """Launch these distinct groups together, on the original inputs. Raises only Cancelled.

        It is stopped after `seconds`, or once its reports exceed `keep_bytes`. Of a non-uniform
        launch's short groups some may be left out: the result lists those that ran.
        """
        whole, program = self.launch.ndrange, program or self.program
        is_whole = len(groups) == math.prod(whole.num_groups or ())
        ndrange = whole
        if not is_whole:
            groups, ndrange = _side_by_side(whole, groups)
            program = ids.for_groups(program, whole, groups)
        elif any(whole.offset):  # With an offset, reports of races name the wrong work-items.
            ndrange = NDRange.of(whole.global_size, whole.local_size)
            program = ids.for_zero_offset(program, whole)
        part = replace(self.launch, program=program, ndrange=ndrange)
        result = self.execute(part, seconds, keep_bytes)
        return replace(result, ndrange=whole, groups=tuple(groups), is_whole=is_whole)

    def execute(self, launch: Launch, seconds: float, keep_bytes: int = KEPT_BYTES) -> Simulation:
        """Run any launch just as it is. It shares the memories that it has in common."""
        logged, stdout, stderr, failure, is_cut = self._logged, "", "", "", False
        logged.start()
        start, started = logged.log_bytes, time.monotonic()
        reasons: list[str] = []
        try:
            session = self._ready_session()
            program = replace(launch.program, options=self._build_options(launch.program))
            launch = replace(launch, device=session.device, program=program, timeout_s=seconds + 60)
            with self._watchdog(seconds, start + keep_bytes, reasons):
                compile_program(session.device, program, logged.worker)
                execution = session.execute(launch, keep_bytes=keep_bytes)
            stdout, stderr = execution.stdout.text, execution.stderr.text
            is_cut, spent = bool(execution.stdout.lines_left_out), execution.wall_ns / 1e9
        except Error as error:
            stdout, spent = error.printed, time.monotonic() - started
            failure = reasons[0] if reasons else _failure(error)
        stderr = logged.read_log(start, keep_bytes) + stderr
        if fatal := _FATAL.search(stderr):
            failure, reasons = _gave_up(fatal), []
        if not logged.has_room:
            failure = "the temporary folder is too full to hold the simulator's reports"
        is_cut |= logged.log_bytes > start + keep_bytes
        if fatal:
            logged.worker.stop()  # It leaves the launch half done.
        was_stopped = bool(failure and reasons)
        return Simulation(launch.ndrange, (), stdout, stderr, spent, failure, was_stopped, is_cut)

    def _ready_session(self) -> DeviceSession:
        named = replace(self.launch.device, name="Oclgrind", kind="simulator", family="oclgrind")
        found = ask(self._logged.worker, protocol.ListDevices(), named).value
        if self._session is None:
            device = next((each for each in found if each.is_simulator), None)
            if device is None:
                raise DeviceError("Oclgrind is installed, but its library does not load.")
            # One copy is shared with the worker, and the simulator has another and its shadow.
            if 3 * self.launch.global_mem_bytes > free_memory_bytes():
                size = wording.byte_size(self.launch.global_mem_bytes)
                raise DeviceError(f"there is too little free memory to simulate {size} of arrays.")
            self._session = DeviceSession(
                replace(device, runtime=runtimes.OCLGRIND), self._logged.worker
            )
        return self._session

    def _build_options(self, program: Program) -> tuple[str, ...]:
        """Without those of one vendor, which Oclgrind would refuse."""
        pairs = itertools.pairwise(("", *program.options))
        kept = (
            option
            for before, option in pairs
            if before in ("-D", "-U") or _PORTABLE_OPTION.fullmatch(option)
        )
        return (*(_STANDARDS.get(option, option) for option in kept), *self._options)

    @contextlib.contextmanager
    def _watchdog(self, seconds: float, log_bytes: int, reasons: list[str]) -> Iterator[None]:
        finished, due = threading.Event(), time.monotonic() + seconds

        def watch() -> None:
            while not finished.wait(_POLL_S):
                is_late = time.monotonic() > due
                if is_late or self._logged.log_bytes > log_bytes:
                    reasons.append("time ran out" if is_late else FLOODED)
                    self._logged.worker.kill()
                    return

        thread = threading.Thread(target=watch, daemon=True)
        thread.start()
        try:
            yield
        finally:
            finished.set()
            thread.join()
            if reasons:
                self._logged.worker.stop()


def _side_by_side(whole: NDRange, groups: Sequence[Shape]) -> tuple[list[Shape], NDRange]:
    """The groups that can stand in one row along dimension 0, and that row's NDRange."""
    local = whole.local_size or ()

    def shape(group: Shape) -> Shape:
        parts = zip(group, local, whole.global_size, strict=True)
        return tuple(min(width, size - index * width) for index, width, size in parts)

    depth = shape(groups[0])[1:]
    alike = [group for group in groups if shape(group)[1:] == depth]
    short = [group for group in alike if shape(group)[0] < local[0]]
    row = [group for group in alike if group not in short] + short[:1]
    return row, NDRange.of((sum(shape(group)[0] for group in row), *depth), local)


def _gave_up(fatal: re.Match[str]) -> str:
    return f"Oclgrind cannot run this kernel ({fatal[1].strip()[:200]})"


def _failure(error: Error) -> str:
    if fatal := _FATAL.search(error.log):
        return _gave_up(fatal)
    if isinstance(error, BuildError):
        return f"Oclgrind cannot build this kernel ({error.gist})"
    return error.gist if isinstance(error, DeviceError) else f"Oclgrind failed ({error.gist})"
