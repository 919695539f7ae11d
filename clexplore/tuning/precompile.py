"""Compiles a sweep's programs ahead, in workers of their own."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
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
# NVIDIA makes contexts one at a time, so more helpers than this start too late to help.
_MOST_HELPERS = 11
# A helper needs one queue at most, and NVIDIA makes such a context in a third of the time.
_HELPER_SETTINGS = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
# PoCL compiles one variant for grids narrower than this in every dimension, and another above.
_POCL_SMALL_GRID = 2**16

spare_compilers = IdlePool(Worker.stop, _MOST_HELPERS)


def helper_count(device: Device, program_count: int) -> int:
    """Each helper costs half a second to start, and a context's worth of the device's memory."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    if device.kind == "cpu":
        cores = min(cores, device.compute_units)
    by_memory = device.global_mem_bytes // (2**31 if device.kind == "gpu" else 2**29)
    count = min(cores, by_memory, program_count // _PROGRAMS_FOR_EACH_HELPER, _MOST_HELPERS)
    return count if count > 1 and not device.is_simulator else 0


class Precompiler:
    """A failure here is ignored: the main worker meets it again, and reports it."""

    def __init__(self, device: Device, helpers: int) -> None:
        self.device = device
        self._helpers = helpers
        self._workers: list[Worker] = []
        self._own = threading.local()
        self._pool = ThreadPoolExecutor(max(helpers, 1), "clexplore-compile", self._get_ready)
        self._stop = threading.Event()
        self._binaries: dict[Program, Future[bytes | None]] = {}
        self._pending: list[Future[bytes | None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._pool.shutdown(cancel_futures=True)
        for worker in self._workers:
            if worker.pid:
                spare_compilers.put(worker)

    def _get_ready(self) -> None:
        """Each thread starts its helper before it takes a job, so no job waits behind a start."""
        unstarted = runtimes.new_worker(self.device.runtime, _HELPER_SETTINGS)
        spare = spare_compilers.take(lambda each: each.environment == unstarted.environment)
        self._own.worker = spare or unstarted
        self._workers.append(self._own.worker)
        with cancellable(self._stop), contextlib.suppress(Error, Cancelled):
            building.compile_program(self.device, discovery.TRIAL, self._own.worker)

    @property
    def width(self) -> int:
        """How many programs are compiled at once."""
        return max(self._helpers, 1)

    def start(self, configurations: Sequence[Configuration]) -> None:
        """Compile these. Except on a GPU this waits, since compilers would disturb any timing."""
        if not self._helpers:
            return
        for configuration in configurations:
            with contextlib.suppress(Error):
                self._compile(configuration.program())
        if self.device.kind == "gpu":
            return
        self._settle()
        if self.device.family == "pocl":
            for configuration in configurations:
                with contextlib.suppress(Error):
                    if programs.remembered(self.device, configuration.program()):
                        self._warm(configuration.prepare().launch)
            self._settle()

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

    def hand_over(self, program: Program) -> None:
        """Load a helper's result into the main worker, which builds any that none has begun."""
        future = self._binaries.pop(program, None)
        if future and not future.cancel():
            _await([future])
            if binary := future.result():
                building.compile_program(self.device, program, binary=binary)

    def _settle(self) -> None:
        _await(self._pending)
        self._pending = []

    def _submit(self, job: Callable[[Worker], bytes | None]) -> "Future[bytes | None]":
        def run() -> bytes | None:
            with cancellable(self._stop), contextlib.suppress(Error, Cancelled):
                return job(self._own.worker)
            return None

        self._pending.append(self._pool.submit(run))
        return self._pending[-1]


def _await(futures: Sequence["Future[bytes | None]"]) -> None:
    while wait(futures, timeout=0.05).not_done:
        if is_cancelled():
            raise Cancelled
