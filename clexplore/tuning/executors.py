"""Has an executor's workers try the configurations, on this machine or on many."""

import contextlib
import logging
import math
import os
import pickle
import queue
import secrets
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cloudpickle

from clexplore.engine.shared import file_prefix
from clexplore.engine.supervisor import is_cancelled
from clexplore.model.errors import Cancelled, Error, OptionError
from clexplore.model.plan import OPTIONS, Plan
from clexplore.model.point import Point
from clexplore.model.presentable import Presentable
from clexplore.model.spelling import spell
from clexplore.model.sweep import Row
from clexplore.planning.resolver import Configuration
from clexplore.tuning import remote
from clexplore.tuning.fingerprints import parameter_words

_ATTEMPTS = 3
_CONNECT_S, _WITHOUT_WORKERS_S, _COUNT_EVERY_S = 10.0, 60.0, 1.0
_NOT_FOR_A_TRIAL = (
    "executor",
    "scheduler",
    "journal",
    "baseline",
    "fail_if_slower",
    "tries",
    "seed",
)


@dataclass(frozen=True)
class Pool:
    executor: Executor
    client: Any = None
    """Dask's, which can reach one particular worker."""

    def size(self) -> int:
        if self.client:
            return len(self.client.nthreads())
        return int(getattr(self.executor, "_max_workers", None) or os.cpu_count() or 1)


@contextlib.contextmanager
def pool_of(configuration: Configuration) -> Iterator[Pool | None]:
    """None if the plan asks for none."""
    plan = configuration.plan
    if plan.scheduler is not None:
        with _connected(plan.scheduler) as client:
            yield Pool(client.get_executor(pure=False), client)
        return
    given = configuration.scope.evaluate(plan.executor)
    client = getattr(given, "_client", given)  # A Dask client's own executor leads back to it.
    if hasattr(client, "get_executor"):
        if client.status != "running":
            raise OptionError(f"the Dask client is {client.status}.", "Make a new one.")
        yield Pool(client.get_executor(pure=False) if client is given else given, client)
    elif given is None or isinstance(given, Executor):
        yield None if given is None else Pool(given)
    else:
        raise OptionError(
            f"{spell('executor')} needs a concurrent.futures.Executor or a Dask client, "
            f"and got {type(given).__name__}.",
            f"For the address of a Dask scheduler, use {spell('scheduler')}.",
        )


def _connected(address: str) -> Any:
    try:
        import distributed
    except ImportError:
        raise OptionError(
            f"{spell('scheduler')} needs Dask.",
            "Install it: pip install distributed    (clexplore's `dask` extra)",
        ) from None
    connect: Any = distributed.Client
    # Dask would also log the failure, with a traceback.
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        # A client that fails on the address itself hangs when it is freed.
        distributed.comm.addressing.resolve_address(str(address))
        return connect(str(address), timeout=_CONNECT_S, set_as_default=False)
    except Exception as error:
        raise OptionError(
            f"cannot reach a Dask scheduler at {address}: {str(error).rstrip('.')}.",
            "Start one with `dask scheduler`, and give the address that it prints.",
        ) from None
    finally:
        logger.setLevel(level)


@dataclass(eq=False)
class _Errand:
    configuration: Configuration
    order: bytes
    failures: int = 0
    sent_at: float = 0.0


class ExecutorRunner:
    """A trial that is lost is sent again. What the workers cannot do is done `here`."""

    def __init__(
        self,
        pool: Pool,
        start: Configuration,
        here: Callable[[Configuration], Row],
        is_planned: bool,
        notes: dict[str, None],
    ) -> None:
        self._pool, self._here, self._is_planned, self._notes = pool, here, is_planned, notes
        self._start, self._name = start, secrets.token_hex(8)
        self._brief, self._file = b"", ""
        self._under_way: dict[Future[Any], _Errand] = {}
        self._ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
        self._left_to_us: deque[Configuration] = deque()
        self._briefed_at: dict[str, float] = {}
        self._workers, self._counted_at, self._staffed_at = 0, -_COUNT_EVERY_S, time.monotonic()
        self._is_broken, self._deadline = False, math.inf

    def room(self) -> int:
        if self._is_broken or self._left_to_us:
            return 0 if self._left_to_us or self._under_way else 1
        workers, busy = max(self._count_workers(), 1), len(self._under_way)
        # Some wait in line, so that no worker is idle while the next batch is chosen.
        least, most = workers + workers // 4, 2 * workers + self._is_planned * workers
        return most - busy if busy <= least else 0

    def _count_workers(self) -> int:
        if (now := time.monotonic()) - self._counted_at > _COUNT_EVERY_S and not self._is_broken:
            try:
                self._workers, self._counted_at = self._pool.size(), now
            except Exception as error:
                self._give_up(_said(error))
            self._staffed_at = now if self._workers else self._staffed_at
            waited_s = now - self._staffed_at
            if waited_s > _WITHOUT_WORKERS_S or (not self._workers and now > self._deadline):
                self._give_up(f"it had no worker for {waited_s:.0f} s")
        return self._workers

    def submit(self, configurations: Sequence[Configuration], deadline: float) -> None:
        self._deadline = deadline
        if not self._brief:
            self._publish()
        for configuration in configurations:
            try:
                program = None if configuration.plan.function else configuration.program()
            except Error:  # It needs no device to become a row.
                self._left_to_us.append(configuration)
                continue
            self._send(
                _Errand(configuration, pickle.dumps(remote.Order(configuration.point, program)))
            )

    def _publish(self) -> None:
        self._brief = _packed(self._start)
        if self._pool.client:
            self._deliver(None)
            return
        # Workers on this machine each read it once. An executor cannot address them.
        with contextlib.suppress(OSError):
            handle, self._file = tempfile.mkstemp(prefix=file_prefix(os.getpid()))
            with os.fdopen(handle, "wb") as file:
                file.write(self._brief)

    def _deliver(self, address: str | None) -> None:
        """To one Dask worker, or to all. One that misses it asks again."""
        self._briefed_at[address or ""] = time.monotonic()
        with contextlib.suppress(Exception):
            workers = [address] if address else None
            self._pool.client.run(
                remote.receive, self._name, self._brief, workers=workers, on_error="ignore"
            )

    def _send(self, errand: _Errand, with_brief: bool = False) -> None:
        brief = self._brief if with_brief else None if self._pool.client else self._file
        if not self._is_broken:
            try:
                errand.sent_at = time.monotonic()
                future = self._pool.executor.submit(remote.try_one, self._name, errand.order, brief)
                self._under_way[future] = errand
                future.add_done_callback(self._ended.put)
                return
            except Exception as error:
                self._give_up(_said(error))
        self._left_to_us.append(errand.configuration)

    def take(self, deadline: float) -> tuple[Point, Row] | None:
        while time.monotonic() < deadline:
            if is_cancelled():
                raise Cancelled
            try:
                future = self._ended.get(not self._left_to_us, 0.05)
            except queue.Empty:
                if self._left_to_us:
                    configuration = self._left_to_us.popleft()
                    return configuration.point, self._here(configuration)
                self._count_workers()
                continue
            if (errand := self._under_way.pop(future, None)) and (row := self._row(future, errand)):
                return errand.configuration.point, row
        return None

    def _row(self, future: Future[Any], errand: _Errand) -> Row | None:
        """None if it is to be tried again."""
        error = Exception("it was cancelled") if future.cancelled() else future.exception()
        if error is None and isinstance(answer := future.result(), Row):
            return answer
        if error is None:
            briefed_at = self._briefed_at.get(answer.address, 0)
            if answer.address and errand.sent_at > briefed_at:
                self._deliver(answer.address)
            # Should delivering fail again and again, the brief travels with the trial.
            errand.failures += 1
            self._send(errand, with_brief=not answer.address or errand.failures > _ATTEMPTS)
            return None
        errand.failures += 1
        if isinstance(error, BrokenExecutor):
            self._give_up(_said(error))
        if errand.failures < _ATTEMPTS or self._is_broken:
            self._send(errand)
        else:
            self._notes[f"Some trials ran here, since the workers failed: {_said(error)}."] = None
            self._left_to_us.append(errand.configuration)
        return None

    def _give_up(self, why: str) -> None:
        if not self._is_broken:
            self._notes[f"The executor stopped working, so the rest ran here: {why}."] = None
        self._is_broken = True
        self._left_to_us += (errand.configuration for errand in self._under_way.values())
        self._cancel()

    def _cancel(self) -> None:
        futures, self._under_way = self._under_way, {}
        for future in futures:
            with contextlib.suppress(Exception):
                future.cancel()

    def abandon(self) -> None:
        self._cancel()
        remote.forget(self._name)  # Threads are workers in this very process.
        with contextlib.suppress(Exception):
            if self._file:
                Path(self._file).unlink()
            elif self._brief and self._pool.client and not self._is_broken:
                self._pool.client.run(remote.forget, self._name, on_error="ignore")


def _said(error: BaseException) -> str:
    first_line = str(error).partition("\n")[0][:200].rstrip(".")
    return f"{type(error).__name__}: {first_line}"


def _packed(start: Configuration) -> bytes:
    """The plan with only what a trial needs."""
    plan: Plan = replace(start.plan, **dict.fromkeys(_NOT_FOR_A_TRIAL))  # type: ignore[arg-type]
    if not plan.function:
        words = plan.names_read
        with contextlib.suppress(Error):
            named = parameter_words(start) - set(plan.outs)
            words |= {n for n in named if not isinstance(plan.variables.get(n), Presentable)}
        plan = replace(plan, variables={n: v for n, v in plan.variables.items() if n in words})
    brief = remote.Brief(
        plan, start.device, start.word("device"), os.environ.get("CLEXPLORE_DEVICE")
    )
    try:
        return bytes(cloudpickle.dumps(brief))
    except Exception as error:
        parts = {**plan.variables, **{spell(name): getattr(plan, name) for name in OPTIONS}}
        culprit = next((name for name, value in parts.items() if not _packs(value)), "the function")
        raise OptionError(
            f"{culprit} cannot be sent to the workers: {_said(error)}.",
            "Have the options use only arrays, numbers and plain functions.",
        ) from None


def _packs(value: Any) -> bool:
    with contextlib.suppress(Exception):
        return bool(cloudpickle.dumps(value))
    return False
