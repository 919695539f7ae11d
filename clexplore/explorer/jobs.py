"""Runs the explorer's work off the notebook's thread. The latest job wins."""

import contextlib
import threading
from collections.abc import Callable

from clexplore.engine.supervisor import cancellable
from clexplore.model.errors import Cancelled

Job = Callable[[], None]


class Jobs:
    """With `synchronous`, a job runs at once in the caller. No thread outlives its work."""

    def __init__(self, synchronous: bool) -> None:
        self.synchronous = synchronous
        self._lock = threading.Lock()
        self._one_at_a_time = threading.RLock()
        self._next: Job | None = None
        self._cancel = threading.Event()
        self._thread: threading.Thread | None = None

    def submit(self, job: Job) -> None:
        """Cancel the job under way, and replace any that waits."""
        if self.synchronous:
            with self._one_at_a_time, contextlib.suppress(KeyboardInterrupt):
                job()
            return
        with self._lock:
            self._next = job
            self._cancel.set()
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="clexplore", daemon=True)
                self._thread.start()

    def rest(self, seconds: float) -> bool:
        """For a job: wait a moment. False if another job has come meanwhile."""
        return self.synchronous or not self._cancel.wait(seconds)

    def wait(self, timeout: float | None = None) -> bool:
        """Until all work is done. False if the time ran out first."""
        if (thread := self._thread) and thread is not threading.current_thread():
            thread.join(timeout)
        return self._thread is None

    def _work(self) -> None:
        while True:
            with self._lock:
                job, self._next = self._next, None
                if job is None:
                    self._thread = None
                    return
                self._cancel = threading.Event()
            with cancellable(self._cancel), contextlib.suppress(Cancelled):
                job()
