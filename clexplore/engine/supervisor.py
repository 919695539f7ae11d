"""Starts, watches and kills one worker process."""

import contextlib
import functools
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clexplore.engine import windows
from clexplore.engine.output import KEPT_BYTES, OutputReader, Printed
from clexplore.engine.protocol import BUILD_LIMIT_S, Deadline, Release, Request
from clexplore.model.errors import Cancelled
from clexplore.model.interrupts import uninterrupted

_START = Deadline("starting", 60.0)
_POLL_S = 0.05
# A cancelled request that ends this soon is cheaper to wait for than a restart.
_LAUNCH_GRACE_S, _BUILD_GRACE_S = 0.4, 1.5
_BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from clexplore.engine.worker.main import main; main(*map(int, sys.argv[2:]))"
)
_ENVIRONMENT = {"PYOPENCL_NO_CACHE": "1", "OPENBLAS_NUM_THREADS": "1", "PYTHONFAULTHANDLER": ""}

_cancel: ContextVar[threading.Event | None] = ContextVar("cancel", default=None)
_workers: "weakref.WeakSet[Worker]" = weakref.WeakSet()


@contextlib.contextmanager
def cancellable(event: threading.Event) -> Iterator[None]:
    """Within this, setting `event` makes this thread's requests raise Cancelled."""
    token = _cancel.set(event)
    try:
        yield
    finally:
        _cancel.reset(token)


def is_cancelled() -> bool:
    event = _cancel.get()
    return event is not None and event.is_set()


@dataclass(frozen=True)
class Reply:
    value: Any
    stdout: Printed
    stderr: Printed
    deadline: Deadline
    """The last that the worker gave."""


@dataclass
class WorkerLost(Exception):
    """The worker died, or was killed for running past its deadline."""

    deadline: Deadline
    """The last that the worker gave, which says what it was doing."""
    timed_out: bool
    exit_status: int
    stdout: Printed
    stderr: Printed

    @property
    def was_killed(self) -> bool:
        """From outside, as when memory runs out."""
        if self.timed_out:
            return False
        if sys.platform == "win32":
            # Python's own failures give 1 too, but say why.
            return self.exit_status in windows.KILLED_STATUSES and not self.stderr.text
        return -self.exit_status == signal.SIGKILL

    @property
    def cause(self) -> str:
        if self.exit_status >= 0:
            return windows.crash_name(self.exit_status) or f"exit status {self.exit_status}"
        return (signal.strsignal(-self.exit_status) or "a signal").lower().split(":")[0]


class _Process:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.connection, far_end = multiprocessing.Pipe()
        handle = far_end.fileno()
        platform: dict[str, Any]
        python = sys.executable
        if sys.platform == "win32":
            # A venv's python.exe only starts the real one, and the pid would be the wrong one's.
            python = getattr(sys, "_base_executable", python)
            environment = {**environment, "__PYVENV_LAUNCHER__": sys.executable}
            os.set_handle_inheritable(handle, True)
            platform = {
                "startupinfo": subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]}),
                "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP,
            }
        else:
            # In a session of its own, it misses the SIGINT that Jupyter sends to the whole group.
            platform = {"pass_fds": [handle], "start_new_session": True}
        with far_end:
            # Nothing is sent on stdin: the worker exits when it closes, however the parent ends.
            self.popen = subprocess.Popen(
                [python, "-c", _BOOT, _import_path(), str(handle), str(os.getpid())],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=_worker_environment(environment),
                cwd=Path(sys.executable).anchor,
                **platform,
            )
        assert self.popen.stdout and self.popen.stderr
        self.stdout, self.stderr = OutputReader(self.popen.stdout), OutputReader(self.popen.stderr)
        self.owner = os.getpid()
        self.is_ready = False

    def kill(self) -> None:
        if os.getpid() == self.owner:
            with contextlib.suppress(OSError):
                if hasattr(os, "killpg") and self.popen.returncode is None:
                    # The whole group, because PoCL runs a linker of its own.
                    os.killpg(self.popen.pid, signal.SIGKILL)
                self.popen.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.popen.wait(timeout=5)
            self.stdout.join()
            self.stderr.join()
        self.connection.close()
        if self.popen.stdin:
            self.popen.stdin.close()


def _worker_environment(settings: Mapping[str, str]) -> dict[str, str]:
    environment = {**os.environ, **_ENVIRONMENT, **settings}
    # If this is set but empty, the loader in pyopencl's wheel writes past its list of drivers.
    if not environment.get("OCL_ICD_FILENAMES"):
        environment.pop("OCL_ICD_FILENAMES", None)
    # PoCL hides its device if it cannot make its cache.
    cache = Path(environment.get("XDG_CACHE_HOME") or f"{environment.get('HOME', '/tmp')}/.cache")
    nearest = next(
        (each for each in (cache / "pocl", cache, *cache.parents) if os.access(each, os.F_OK)),
        cache,
    )
    if "POCL_CACHE_DIR" not in environment and not (
        nearest.is_dir() and os.access(nearest, os.W_OK)
    ):
        environment["POCL_CACHE_DIR"] = _spare_cache().name
    return environment


@functools.cache
def _spare_cache() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="clexplore-", ignore_cleanup_errors=True)


def _import_path() -> str:
    """The parent's import path, less the notebook's folder, where a `random.py` may lie."""
    home = str(Path(__file__).parents[2])
    try:
        here = Path.cwd()
    except FileNotFoundError:  # It was deleted, and relative entries with it.
        return json.dumps([*(entry for entry in sys.path if Path(entry).is_absolute()), home])
    path = [str(here / entry) for entry in sys.path]
    return json.dumps([*(entry for entry in path if entry == home or entry != str(here)), home])


class Worker:
    """A worker process that starts on demand, and again after any loss."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self.environment = dict(environment)
        self._process: _Process | None = None
        self._kill: weakref.finalize[[], Worker] | None = None
        self._lock = threading.RLock()
        _workers.add(self)

    @property
    def pid(self) -> int | None:
        """None while no process runs."""
        process = self._process
        return process.popen.pid if process and process.popen.poll() is None else None

    def start(self) -> _Process:
        """Start the process if none runs, without waiting for it."""
        with self._lock:
            if self._process is None or self.pid is None:
                self.stop()
                with uninterrupted(deliver_after=True):
                    self._process = _Process(self.environment)
                    self._kill = weakref.finalize(self, self._process.kill)
            return self._process

    def stop(self) -> None:
        with uninterrupted(deliver_after=True):
            kill, self._kill, self._process = self._kill, None, None
            if kill:
                kill()

    def kill(self) -> None:
        """From another thread than the one that waits, whose request then raises WorkerLost."""
        if process := self._process:
            process.popen.kill()

    def request(self, message: Request, deadline: Deadline, keep_bytes: int = KEPT_BYTES) -> Reply:
        """Send a request and wait. Raises WorkerLost or Cancelled, with the process gone."""
        with self._lock:
            if is_cancelled() and not isinstance(message, Release):
                raise Cancelled
            try:
                process = self.start()
                if not process.is_ready:
                    self._receive(process, _START)
                    process.is_ready = True
                process.stdout.limit = process.stderr.limit = keep_bytes
                with contextlib.suppress(OSError):  # A death shows when the reply is due.
                    process.connection.send(message)
                return self._receive(process, deadline)
            except BaseException as error:
                # The conversation is at an unknown point, so only a new process is safe.
                self.stop()
                if isinstance(error, KeyboardInterrupt):
                    raise Cancelled from None
                raise

    def _receive(self, process: _Process, deadline: Deadline) -> Reply:
        due, give_up = time.monotonic() + deadline.seconds, float("inf")
        while True:
            try:
                if process.connection.poll(_POLL_S):
                    message = process.connection.recv()
                    if not isinstance(message, Deadline):
                        printed = process.stdout.take(), process.stderr.take()
                        return Reply(message, *printed, deadline)
                    deadline, due = message, time.monotonic() + message.seconds
            except (EOFError, OSError):
                raise self._lost(process, deadline, timed_out=False) from None
            now = time.monotonic()
            if is_cancelled():
                may_be_endless = deadline.seconds < BUILD_LIMIT_S
                give_up = min(
                    give_up, now + (_LAUNCH_GRACE_S if may_be_endless else _BUILD_GRACE_S)
                )
            if now > give_up:
                raise Cancelled
            if now > due:
                raise self._lost(process, deadline, timed_out=True)

    def _lost(self, process: _Process, deadline: Deadline, timed_out: bool) -> WorkerLost:
        if not timed_out:
            # It is on its way out. Killing it first would hide its own exit status.
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.popen.wait(timeout=2)
        self.stop()
        status = process.popen.returncode or 0
        return WorkerLost(deadline, timed_out, status, process.stdout.take(), process.stderr.take())


def _forget_workers() -> None:
    # A forked child would otherwise share its parent's conversations, and keep the workers alive.
    for worker in list(_workers):
        worker._lock = threading.RLock()
        worker.stop()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
