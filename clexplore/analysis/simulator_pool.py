"""Keeps a few idle Oclgrind workers for a short while, since each takes most of a second to start.

Oclgrind reads its settings once, from the environment, so each set of settings needs a process.
"""

import os
import tempfile
import threading
import weakref
from collections.abc import Mapping
from pathlib import Path

from clexplore.engine import runtimes
from clexplore.engine.shared import file_prefix

MOST_IDLE, IDLE_S = 4, 60.0
_LOG_BYTES_TO_RETIRE = 2**24

_idle: dict["LoggedWorker", threading.Timer] = {}
_lock = threading.Lock()


class LoggedWorker:
    """A worker whose reports go to a file, which can be read while it runs and after it dies."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self.settings = dict(settings)
        descriptor, path = tempfile.mkstemp(prefix=file_prefix(os.getpid()), suffix=".log")
        os.close(descriptor)
        self.log = Path(path)
        self._remove_log = weakref.finalize(self, _remove, self.log, os.getpid())
        self.worker = runtimes.new_worker(runtimes.OCLGRIND, {**settings, "OCLGRIND_LOG": path})

    def start(self) -> None:
        if self.worker.pid is None:
            self.log.write_bytes(b"")
            self.worker.start()

    @property
    def log_bytes(self) -> int:
        try:
            return self.log.stat().st_size
        except OSError:
            return 0

    def read_log(self, start: int, most: int) -> str:
        with self.log.open("rb") as file:
            file.seek(start)
            return file.read(most).decode(errors="replace")

    def close(self) -> None:
        self.worker.stop()
        self._remove_log()


def _remove(log: Path, owner: int) -> None:
    if os.getpid() == owner:
        log.unlink(missing_ok=True)


def borrow(settings: Mapping[str, str]) -> LoggedWorker:
    """A worker that nobody else has, already starting."""
    library = (runtimes.environment(runtimes.OCLGRIND) or {}).items()
    with _lock:
        fitting = (
            each
            for each in _idle
            if each.settings == settings and library <= each.worker.environment.items()
        )
        if found := next(fitting, None):
            _idle.pop(found).cancel()
    found = found or LoggedWorker(settings)
    found.start()
    return found


def give_back(logged: LoggedWorker) -> None:
    if logged.worker.pid is None or logged.log_bytes > _LOG_BYTES_TO_RETIRE:
        logged.close()
        return
    timer = threading.Timer(IDLE_S, _retire, [logged])
    timer.daemon = True
    with _lock:
        _idle[logged] = timer
        surplus = list(_idle)[:-MOST_IDLE]
    timer.start()
    for oldest in surplus:
        _retire(oldest)


def idle_pids() -> list[int]:
    with _lock:
        return [pid for each in _idle if (pid := each.worker.pid)]


def close_idle() -> None:
    for each in list(_idle):
        _retire(each)


def _retire(logged: LoggedWorker) -> None:
    with _lock:
        timer = _idle.pop(logged, None)
    if timer:
        timer.cancel()
        logged.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)
