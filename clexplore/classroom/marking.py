"""`clexplore mark`: shares a folder of notebooks among processes, and writes what they find."""

import contextlib
import multiprocessing
import os
import secrets
import shutil
import time
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from itertools import count
from multiprocessing.connection import wait
from pathlib import Path

from clexplore.classroom import marker
from clexplore.classroom.marker import LABS, Opened, Ready, Settings
from clexplore.classroom.marks import NOT_MARKED, TIMED_OUT, UNREADABLE, Mark, Marks, Submission
from clexplore.classroom.notebooks import find_archives, find_notebooks
from clexplore.model.errors import Explanation, OptionError
from clexplore.model.files import write_atomically
from clexplore.model.progress import Progress, no_progress

TIME_LIMIT_S = 120.0
_START_S = 180.0
_MOST_JOBS = 8
"""By default. Each holds a compiler, and takes about half a gigabyte."""


@contextlib.contextmanager
def _safe_path() -> Iterator[None]:
    """A new Python would import from the working folder, which may hold a student's pickle.py."""
    before = os.environ.get("PYTHONSAFEPATH", "")
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        os.environ["PYTHONSAFEPATH"] = before


class _Job:
    """One marking process, and the notebook that it has."""

    def __init__(self, settings: Settings) -> None:
        context = multiprocessing.get_context("spawn")
        self.connection, far_end = context.Pipe()
        self._process = context.Process(target=marker.serve, args=(far_end, settings), daemon=True)
        with far_end, _safe_path():
            self._process.start()
        self.submission: Submission | None = None
        self.is_opened = False
        self.due = time.monotonic() + _START_S

    def give(self, submission: Submission, path: Path, seconds: float) -> None:
        self.submission, self.is_opened, self.due = submission, False, time.monotonic() + seconds
        with contextlib.suppress(OSError):  # Its death shows when an answer is due.
            self.connection.send(path)

    def stop(self) -> None:
        self._process.kill()
        self._process.join()
        self.connection.close()

    def give_up(self, status: str, why: str) -> None:
        """What it has graded stands."""
        if (submission := self.submission) is None:
            raise OptionError("the marking process did not start.", "Run: clexplore doctor")
        for key, mark in submission.marks.items():
            if mark.status == TIMED_OUT:
                submission.marks[key] = replace(mark, status=status, reason=why)
        if not self.is_opened:
            submission.failure = status, Explanation(why)


class _Class:
    def __init__(self, paths: dict[str, Path], settings: Settings, time_limit_s: float) -> None:
        self._waiting = deque(paths.items())
        self._settings, self._limit_s = settings, time_limit_s
        self._jobs: list[_Job] = []
        self.device = ""

    def marked(self, jobs: int) -> Generator[Submission, None, None]:
        """Each as it is finished."""
        try:
            self._jobs += (_Job(self._settings) for _ in range(min(jobs, len(self._waiting))))
            while self._jobs:
                soonest = min(job.due for job in self._jobs) - time.monotonic()
                wait([job.connection for job in self._jobs], min(max(soonest, 0), 1))
                for job in list(self._jobs):
                    yield from self._attend(job)
        finally:
            for job in self._jobs:
                job.stop()

    def _attend(self, job: _Job) -> Iterator[Submission]:
        submission = job.submission
        try:
            if job.connection.poll():
                if not self._is_free_after(job, job.connection.recv()):
                    return
            elif time.monotonic() < job.due:
                return
            else:
                why = f"The notebook's {self._limit_s:g} s ran out. --time-limit allows more."
                self._replace(job, TIMED_OUT, why)
        except (EOFError, OSError):
            self._replace(job, NOT_MARKED, "The marking process died on this notebook.")
        if job in self._jobs and self._waiting:
            name, path = self._waiting.popleft()
            job.give(Submission(name), path, self._limit_s)
        elif job in self._jobs:
            self._jobs.remove(job)
            job.stop()
        if submission:
            yield submission

    def _is_free_after(self, job: _Job, message: object) -> bool:
        match message, job.submission:
            case Ready(device), _:
                self.device = device
            case Explanation(problem, remedies), None:
                raise OptionError(problem, *remedies)
            case Explanation() as why, Submission() as submission:
                submission.failure = UNREADABLE, why
            case Opened(pending, strangers), Submission() as submission:
                submission.marks = {(mark.exercise, mark.cell): mark for mark in pending}
                submission.strangers, job.is_opened = strangers, True
            case Mark() as mark, Submission() as submission:
                submission.marks[mark.exercise, mark.cell] = mark
        return message is None or isinstance(message, Ready)

    def _replace(self, job: _Job, status: str, why: str) -> None:
        job.give_up(status, why)
        job.stop()
        self._jobs.remove(job)
        if self._waiting:
            self._jobs.append(_Job(self._settings))


def mark_folder(
    folder: Path,
    table: Path,
    feedback: Path,
    *,
    exercises: str | None = None,
    device: str | None = None,
    jobs: int | None = None,
    time_limit_s: float = TIME_LIMIT_S,
    seed: int | None = None,
    progress: Progress | None = None,
) -> Marks:
    """Writes the CSV file `table`, and a page in the folder `feedback` for each notebook."""
    paths = {_printable(path.relative_to(folder)): path for path in find_notebooks(folder)}
    if not paths:
        raise OptionError(f"there is no notebook in {folder}.", "Unpack the submissions there.")
    module = marker.find_module(exercises or LABS, folder)
    names = list(marker.load_exercises(module)[0])
    _prepare(table, feedback)
    seed = secrets.randbelow(10**9) if seed is None else seed
    whole = _Class(paths, Settings(module, device, seed), time_limit_s)
    done: dict[str, Submission] = {}
    report = progress or no_progress
    report(0, len(paths), "Marking")
    with contextlib.closing(whole.marked(jobs or min(_cores(), _MOST_JOBS))) as finished:
        for submission in finished:
            done[submission.name] = submission
            # At once, so that a marking which is stopped leaves what it had found.
            _write_pages(feedback, [submission], _attempted(names, [submission]))
            report(len(done), len(paths), "Marking")
    submissions = tuple(done[name] for name in paths)
    if module == LABS:  # A class hands in one lab, and not the whole course.
        names = _attempted(names, submissions)
    archives = tuple(_printable(path.relative_to(folder)) for path in find_archives(folder))
    marks = Marks(tuple(names), submissions, whole.device, seed, archives)
    marks = replace(marks, earlier=_keep(table, marks.csv()))
    write_atomically(table, marks.csv())
    _write_pages(feedback, submissions, names)
    return marks


def _attempted(exercises: list[str], submissions: Sequence[Submission]) -> list[str]:
    attempted = {exercise for each in submissions for exercise, _ in each.marks}
    return [name for name in exercises if name in attempted]


def _keep(table: Path, new: str) -> str:
    """Copies a table that is about to change, since it may hold the lecturer's corrections."""
    if not table.is_file() or (old := table.read_bytes()) in (b"", new.encode(errors="replace")):
        return ""
    copies = (table.with_stem(f"{table.stem}.old{number}") for number in count(1))
    copy = next(each for each in copies if not each.exists())
    write_atomically(copy, old)
    shutil.copymode(table, copy)
    return str(copy)


def _printable(path: Path) -> str:
    """An archive made with another code page can leave names that are not text."""
    return os.fsencode(path.as_posix()).decode(errors="backslashreplace")


def _cores() -> int:
    has_affinity = hasattr(os, "sched_getaffinity")
    return len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OptionError(f"cannot make the folder {folder}: {error.strerror}.") from None


def _prepare(table: Path, feedback: Path) -> None:
    """So that minutes of marking are not lost to a mistyped path."""
    if table.is_dir() or table.suffix.lower() == ".ipynb":
        raise OptionError(f"--csv {table} is a folder or a notebook.", "Name a file: marks.csv")
    for folder in (table.parent, feedback):
        _make_folder(folder)
    for path in (table if table.exists() else table.parent, feedback):
        if not os.access(path, os.R_OK | os.W_OK):
            raise OptionError(
                f"cannot write to {path}.", "Choose another with --csv or --feedback."
            )


def _write_pages(folder: Path, submissions: Sequence[Submission], exercises: list[str]) -> None:
    for submission in submissions:
        page = folder / Path(submission.name).with_suffix(".html")
        _make_folder(page.parent)
        write_atomically(page, submission.feedback(exercises))
