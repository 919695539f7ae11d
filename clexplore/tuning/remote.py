"""What runs in an executor's worker. Its kernels run in a process of their own, as ever."""

import contextlib
import os
import pickle
import threading
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from clexplore.engine import discovery
from clexplore.engine.pool import IdlePool
from clexplore.evaluation.evaluator import Evaluator, on_behalf
from clexplore.model.device import Device
from clexplore.model.errors import DeviceError, Error
from clexplore.model.plan import Plan
from clexplore.model.point import DEVICE, Point
from clexplore.model.program import Program
from clexplore.model.spelling import spelled
from clexplore.model.sweep import Row
from clexplore.pipelines.functions import resolver_for
from clexplore.planning.resolver import Resolver
from clexplore.tuning.field import Field
from clexplore.tuning.turns import turn_on


@dataclass(frozen=True)
class Brief:
    """What all the trials of a problem share. It goes to each worker once."""

    plan: Plan
    device: Device
    device_choice: str | None
    """Its name in a point, where devices are an axis."""
    device_variable: str | None
    """The sender's CLEXPLORE_DEVICE, which a worker may merely have inherited."""


@dataclass(frozen=True)
class Order:
    point: Point
    program: Program | None
    """With its headers pasted in, since this machine may not have them."""


@dataclass(frozen=True)
class Unbriefed:
    """The answer of a worker that does not have the brief."""

    address: str | None
    """Of a Dask worker."""


class _Job:
    def __init__(self, name: str, packed: bytes) -> None:
        self.name, self._packed = name, packed
        self._evaluator = Evaluator()
        self._field: Field | None = None

    @cached_property
    def _opened(self) -> tuple[Resolver, Device]:
        brief: Brief = pickle.loads(self._packed)
        self._packed = b""
        resolver = resolver_for(replace(brief.plan, device=_device_for(brief)))
        if brief.device_choice:
            resolver.word_choices["device"] = [brief.device_choice]
        return resolver, brief.device

    def screen(self, order: Order) -> Row:
        resolver, asked_for = self._opened
        configuration = resolver.at(order.point | {DEVICE: resolver.device})
        with spelled(resolver.plan.in_flags):
            if order.program:
                key = tuple(configuration.macros().items()), configuration.build_options
                resolver.programs[key] = order.program
                with contextlib.suppress(Error):  # The evaluator meets it again.
                    configuration.build()
            self._field = self._field or Field(self._evaluator, configuration, {}, lambda *_: None)
            with turn_on(resolver.device):
                row = self._field.screen(configuration)
        is_alike = resolver.device.model == asked_for.model
        return row if is_alike else replace(row, device=_label(resolver.device, asked_for))

    def close(self) -> None:
        self._evaluator.close()


_jobs = IdlePool(_Job.close, 2)
_one_at_a_time = threading.Lock()


def _label(device: Device, unlike: Device) -> str:
    units = f", {device.compute_units} units" if device.label == unlike.label else ""
    return device.label + units


def _device_for(brief: Brief) -> Device:
    """The worker's own choice if it has one; else the nearest that it has to the sweep's."""
    wanted = brief.device
    if os.environ.get("CLEXPLORE_DEVICE") not in (None, "", brief.device_variable):
        return discovery.select(os.environ["CLEXPLORE_DEVICE"])
    if discovery.is_here(wanted):
        return wanted
    for selector in (wanted.label, wanted.name):
        with contextlib.suppress(DeviceError):
            return discovery.select(selector)
    return discovery.select(wanted.kind)


def receive(name: str, brief: bytes) -> None:
    _jobs.put(_Job(name, brief))


def forget(name: str) -> None:
    if job := _jobs.take(lambda job: job.name == name):
        job.close()


def try_one(name: str, order: bytes, brief: bytes | str | None) -> Row | Unbriefed:
    """`brief` is the packed brief, or a file that holds it on the sender's machine."""
    with _one_at_a_time, on_behalf():
        if (job := _jobs.take(lambda job: job.name == name)) is None:
            if brief is None:
                from distributed import get_worker

                return Unbriefed(get_worker().address)
            try:
                job = _Job(name, brief if isinstance(brief, bytes) else Path(brief).read_bytes())
            except OSError:
                return Unbriefed(None)
        try:
            return job.screen(pickle.loads(order))
        finally:
            _jobs.put(job)
