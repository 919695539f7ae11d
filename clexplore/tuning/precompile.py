"""Compiles a sweep's programs ahead, in workers of their own."""

import contextlib
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ALL_COMPLETED, FIRST_COMPLETED, Future, wait
from dataclasses import replace
from typing import Self

from clexplore.engine import building, discovery, programs, runtimes
from clexplore.engine.pool import IdlePool
from clexplore.engine.session import DeviceSession
from clexplore.engine.supervisor import Worker, cancellable, is_cancelled
from clexplore.model.device import Device
from clexplore.model.errors import Cancelled, Error
from clexplore.model.launch import Launch
from clexplore.model.ndrange import NDRange
from clexplore.model.program import Program
from clexplore.planning.resolver import Configuration

_PROGRAMS_FOR_EACH_HELPER = 5
# More would build faster than one process can launch and verify.
_MOST_HELPERS = 15
# A helper needs one queue at most, and NVIDIA makes such a context in a third of the time.
_HELPER_SETTINGS = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
# PoCL compiles one variant for grids narrower than this in every dimension, and another above.
_POCL_SMALL_GRID = 2**16

Binary = Future[bytes | None]
Job = Callable[[Worker], bytes | None]

spare_compilers = IdlePool(Worker.stop, _MOST_HELPERS)


def helper_count(device: Device, program_count: int) -> int:
    """Each helper costs half a second to start, and a context's worth of the device's memory."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    if device.kind == "cpu":
        cores = min(cores, device.compute_units)
    elif cores > 4:
        cores -= 1  # For this process and the main worker, which go on meanwhile.
    by_memory = device.global_mem_bytes // (2**31 if device.kind == "gpu" else 2**29)
    count = min(cores, by_memory, program_count // _PROGRAMS_FOR_EACH_HELPER, _MOST_HELPERS)
    return count if count > 1 and not device.is_simulator else 0


def start_helpers_early(device: Device, program_count: int) -> None:
    """A GPU's take a second to start, which can overlap the first build and the making of data."""

    def start(worker: Worker) -> None:
        with contextlib.suppress(Error, Cancelled):
            building.compile_program(device, discovery.TRIAL, worker)

    wanted = helper_count(device, program_count) if device.kind == "gpu" else 0
    for _ in range(wanted - len(list(spare_compilers))):
        spare_compilers.put(worker := runtimes.new_worker(device.runtime, _HELPER_SETTINGS))
        threading.Thread(target=start, args=[worker], name="clexplore-compile", daemon=True).start()


class Precompiler:
    """A failure here is ignored: the main worker meets it again, and reports it."""

    def __init__(self, device: Device, helpers: int) -> None:
        self.device, self.helpers = device, helpers
        self._jobs: queue.SimpleQueue[tuple[Binary, Job] | None] = queue.SimpleQueue()
        self._stop = threading.Event()
        self._binaries: dict[Program, Binary] = {}
        self._pending: list[Binary] = []
        self._ready: set[threading.Thread] = set()
        self._idle: set[threading.Thread] = set()
        for _ in range(helpers):
            threading.Thread(target=self._help, name="clexplore-compile", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Waits for none that is starting or compiling: it becomes a spare in its own time."""
        self.forget()
        self._stop.set()
        for _helper in range(self.helpers):
            self._jobs.put(None)
        for thread in list(self._idle):
            thread.join()

    def _help(self) -> None:
        """Each thread starts its helper before it takes a job, so no job waits behind a start."""
        unstarted = runtimes.new_worker(self.device.runtime, _HELPER_SETTINGS)
        spare = spare_compilers.take(lambda each: each.environment == unstarted.environment)
        worker, thread = spare or unstarted, threading.current_thread()
        with cancellable(self._stop):
            with contextlib.suppress(Error, Cancelled):
                building.compile_program(self.device, discovery.TRIAL, worker)
            self._ready.add(thread)
            self._idle.add(thread)
            for future, job in iter(self._jobs.get, None):
                if not future.set_running_or_notify_cancel():
                    continue
                self._idle.discard(thread)
                binary = None
                try:
                    with contextlib.suppress(Error, Cancelled):
                        binary = job(worker)
                finally:
                    self._idle.add(thread)
                    future.set_result(binary)
        if worker.pid:
            spare_compilers.put(worker)

    def start(
        self, configurations: Sequence[Configuration], deadline: float = math.inf
    ) -> list[list[Program]]:
        """Compiles these, and gives the programs of each.

        Except on a GPU this waits, since compilers would disturb any timing.
        """
        wanted: list[list[Program]] = [[] for _ in configurations]
        for own, configuration in zip(wanted, configurations, strict=True) if self.helpers else ():
            with contextlib.suppress(Error):
                own += configuration.foreseen_programs()
            for program in own:
                self._compile(program)
        if self.device.kind == "gpu" or not self.helpers:
            return wanted
        self._settle(deadline)
        if self.device.family == "pocl":
            for configuration in configurations:
                with contextlib.suppress(Error):
                    if programs.remembered(self.device, configuration.program()):
                        self._warm(configuration.prepare().launch)
            self._settle(deadline)
        return wanted

    def _compile(self, program: Program) -> None:
        if program in self._binaries or programs.remembered(self.device, program):
            return

        def job(worker: Worker) -> bytes | None:
            programs.build(self.device, program, worker)
            # PoCL's disk cache does the handing over; asking for its binary compiles much more.
            if self.device.family == "pocl":
                return None
            return building.program_binary(self.device, program, worker)

        self._binaries[program] = self._submit(job)

    def _warm(self, launch: Launch) -> None:
        """Fill PoCL's disk cache for this local size, by launching as few groups as will do."""
        size, local = launch.ndrange.global_size, launch.ndrange.local_size
        if local is None:
            return
        few = tuple(
            group if length < _POCL_SMALL_GRID else -(-_POCL_SMALL_GRID // group) * group
            for length, group in zip(size, local, strict=True)
        )
        small = replace(
            launch, ndrange=NDRange.of(few, local, launch.ndrange.offset), timeout_s=0.5
        )

        def job(worker: Worker) -> None:
            with DeviceSession(self.device, worker) as session:
                session.execute(small)

        self._submit(job)

    def take(self, wanted: Sequence[Sequence[Program]], deadline: float) -> int | None:
        """Whose programs to launch next, loaded into the main worker. None when time is up."""
        futures = [[self._binaries[p] for p in each if p in self._binaries] for each in wanted]
        while (index := self._available(futures)) is None:
            if time.monotonic() > deadline:
                return None
            _wait_a_moment([f for each in futures for f in each if not f.done()], FIRST_COMPLETED)
        for program in wanted[index]:
            future = self._binaries.pop(program, None)
            if future and not future.cancel() and future.done() and (binary := future.result()):
                with contextlib.suppress(Error):
                    building.compile_program(self.device, program, binary=binary)
        return index

    def _available(self, futures: Sequence[Sequence[Binary]]) -> int | None:
        done = (index for index, each in enumerate(futures) if all(f.done() for f in each))
        if (index := next(done, None)) is not None or 2 * len(self._ready) >= self.helpers:
            return index
        # While the helpers start, the main worker builds for itself.
        return next((i for i, each in enumerate(futures) if any(f.cancel() for f in each)), None)

    def forget(self) -> None:
        """Drop all that no helper has begun."""
        for future in (*self._binaries.values(), *self._pending):
            future.cancel()
        self._binaries, self._pending = {}, []

    def _settle(self, deadline: float) -> None:
        while not all(future.done() for future in self._pending):
            if time.monotonic() > deadline:
                self._pending = [future for future in self._pending if not future.cancel()]
            _wait_a_moment(self._pending, ALL_COMPLETED)
        self._pending = []

    def _submit(self, job: Job) -> Binary:
        self._jobs.put((future := Binary(), job))
        if self.device.kind != "gpu":
            self._pending.append(future)
        return future


def _wait_a_moment(futures: Sequence[Binary], until: str) -> None:
    wait(futures, 0.05, until)
    if is_cancelled():
        raise Cancelled
