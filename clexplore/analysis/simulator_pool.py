"""Oclgrind workers, and a few idle ones kept for the next check.

Oclgrind reads its settings once, from the environment, so each set of settings needs a process.
"""

import shutil
from collections.abc import Mapping
from pathlib import Path

from clexplore.engine import runtimes
from clexplore.engine.pool import IdlePool
from clexplore.engine.shared import SharedFile

MOST_IDLE = 4
_LOG_BYTES_TO_RETIRE = 2**24


class LoggedWorker:
    """A worker whose reports go to a file, which can be read while it runs and after it dies."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        self.settings = dict(settings)
        self._file = SharedFile()
        self.log = Path(self._file.path)
        self.worker = runtimes.new_worker(
            runtimes.OCLGRIND, {**settings, "OCLGRIND_LOG": self._file.path}
        )

    @property
    def has_room(self) -> bool:
        """Oclgrind drops its reports silently on a full disk, which would read as no fault."""
        return self._file.in_memory or shutil.disk_usage(self.log).free > _LOG_BYTES_TO_RETIRE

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
        self._file.close()


idle = IdlePool(LoggedWorker.close, MOST_IDLE)


def borrow(settings: Mapping[str, str]) -> LoggedWorker:
    """A worker that nobody else has, already starting."""
    found = idle.take(lambda each: each.settings == settings) or LoggedWorker(settings)
    found.start()
    return found


def give_back(logged: LoggedWorker) -> None:
    if logged.worker.pid is None or logged.log_bytes > _LOG_BYTES_TO_RETIRE:
        logged.close()
    else:
        idle.put(logged)
