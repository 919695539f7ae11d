"""Runs the explorer's work off the notebook's thread. The latest job wins."""

import contextlib
import threading
import weakref
from collections.abc import Callable
from typing import Any

from IPython.core.getipython import get_ipython

from clexplore.engine.supervisor import cancellable
from clexplore.evaluation.evaluator import exclusive, giving_way
from clexplore.model.errors import Cancelled

Job = Callable[[], None]

_CHORES_AFTER_S = 0.15
# Longer than a cancelled launch or build is given to end.
_LONGEST_TO_GIVE_WAY_S = 3.0

_everyone: "weakref.WeakSet[Jobs]" = weakref.WeakSet()
_cell_is_running = threading.Event()


class Jobs:
    """A job may have a chore, which runs once all is quiet, and again until it is not disturbed.

    With `synchronous`, both run at once in the caller, who gets any interrupt.
    No thread outlives its work.
    """

    def __init__(self, synchronous: bool) -> None:
        self.synchronous = synchronous
        self._state = threading.Condition()
        self._one_at_a_time = threading.RLock()
        self._next: Job | None = None
        self._chore: Job | None = None
        self._cancel = threading.Event()
        self._has_thread = self._is_at_job = self._is_at_chore = False
        self._is_awaited = False
        """A cell that waits for this one's chore is not disturbed by it."""
        _everyone.add(self)
        if shell := get_ipython():
            shell.events.register("pre_run_cell", _before_cell)
            shell.events.register("post_run_cell", _after_cell)
            if shell.displayhook.exec_result:  # The cell that opens the first one began unseen.
                _cell_is_running.set()

    def submit(self, job: Job, chore: Job | None = None) -> None:
        """Cancel whatever is under way, and replace any that waits."""
        if self.synchronous:
            with self._one_at_a_time:
                job()
                if chore:
                    chore()
            return
        with self._state:
            self._next, self._chore = job, chore
            self._cancel.set()
            self.resume()

    def rest(self, seconds: float) -> None:
        """For a job: wait a moment, and end if another has come meanwhile."""
        if not self.synchronous and self._cancel.wait(seconds):
            raise Cancelled

    def pause(self, seconds: float) -> None:
        """As `rest`, but also without a thread."""
        if self._cancel.wait(max(seconds, 0)):
            raise Cancelled

    def wait(self, timeout: float | None = None, for_chores: bool = False) -> bool:
        """Until the work is done. False if the time ran out first."""

        def is_done() -> bool:
            return not (self._has_thread if for_chores else self._next or self._is_at_job)

        with self._state:
            self._is_awaited = for_chores
            self.resume()
            has_ended = self._state.wait_for(is_done, timeout)
            self._is_awaited &= not has_ended
            return has_ended

    def give_way(self, timeout: float = _LONGEST_TO_GIVE_WAY_S) -> None:
        """Returns once no chore uses the processor or a device, or after `timeout`."""
        with self._state:
            self._is_awaited = False
            if self._is_at_chore:
                self._cancel.set()
                self._state.wait_for(lambda: not self._is_at_chore, timeout)

    def resume(self) -> None:
        with self._state:
            if not self._has_thread and (self._next or self._chore):
                self._has_thread = True
                threading.Thread(target=self._work, name="clexplore", daemon=True).start()

    def _work(self) -> None:
        while True:
            with self._state:
                job, self._next = self._next, None
                is_quiet = self._is_awaited or not _cell_is_running.is_set()
                chore = self._chore if is_quiet and not job else None
                self._is_at_job, self._is_at_chore = bool(job), bool(chore)
                self._has_thread = bool(job or chore)
                self._cancel = cancel = threading.Event()
                self._state.notify_all()
            if not (job or chore):
                return
            with cancellable(cancel), contextlib.suppress(Cancelled):
                if job:
                    job()
                elif chore:
                    self._do_chore(chore, cancel)

    def _do_chore(self, chore: Job, cancel: threading.Event) -> None:
        with giving_way(cancel):
            self.rest(_CHORES_AFTER_S)
            with exclusive():  # Not even drawing may fall into another's timing.
                pass
            chore()
        with self._state:
            if self._chore is chore:
                self._chore = None


def _before_cell(*_: Any) -> None:
    _cell_is_running.set()
    for jobs in list(_everyone):
        jobs.give_way()


def _after_cell(*_: Any) -> None:
    _cell_is_running.clear()
    for jobs in list(_everyone):
        jobs.resume()
