"""The process that marks notebooks one after another, and can be killed when one takes too long."""

import importlib
import importlib.util
import os
import signal
import sys
import textwrap
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from types import ModuleType

from clexplore.classroom.attempts import BeyondMarking, grade_attempt
from clexplore.classroom.marks import FAILED, NOT_MARKED, PASSED, TIMED_OUT, Mark
from clexplore.classroom.notebooks import Attempt, read_notebook
from clexplore.engine import discovery, runtimes
from clexplore.labs.exercise import Exercise, ExerciseError
from clexplore.model.errors import DeviceError, Error, OptionError
from clexplore.model.program import Excerpt
from clexplore.views import render
from clexplore.views.blocks import Block, Header, Listing, Message, Preformatted, Section
from clexplore.views.sweep import failure_message

LABS = "clexplore.labs.exercises"
_LINES_SHOWN, _LONGEST_LINE = 2000, 10_000
_COLUMNS = 96
"""A listing cuts off what is wider."""


@dataclass(frozen=True)
class Settings:
    module: str
    """A name to import, or the full path of a file."""
    device: str | None
    seed: int


@dataclass(frozen=True)
class Ready:
    device: str


@dataclass(frozen=True)
class Opened:
    pending: tuple[Mark, ...]
    """What each attempt gets if the time runs out before its turn."""
    strangers: tuple[str, ...]


def find_module(name: str, folder: Path) -> str:
    """The submissions' folder is the last place to look, since students fill it."""
    if name == LABS:  # A file of that name can only be a forgery.
        return name
    file = Path(name if name.endswith(".py") else f"{name}.py").expanduser()
    if file.is_file():
        return str(file.resolve())
    try:
        if not name.endswith(".py") and importlib.util.find_spec(name):
            return name
    except (ImportError, ValueError):
        pass
    if (folder / file).is_file():
        return str((folder / file).resolve())
    raise OptionError(
        f"--exercises {name}: there is no such module, here or in {folder}.",
        "Give the path of the .py file that defines your exercises.",
    )


def _imported(name: str) -> ModuleType:
    if not name.endswith(".py"):
        return importlib.import_module(name)
    sys.path.append(str(Path(name).parent))  # Last, so that no file beside it hides a library.
    spec = importlib.util.spec_from_file_location("clexplore_own_exercises", name)
    assert spec and spec.loader
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def load_exercises(name: str) -> tuple[dict[str, Exercise], dict[str, str]]:
    """Each by its name; and for each variable that holds one, that name."""
    try:
        variables = vars(_imported(name))
    except (Exception, SystemExit) as error:
        raise OptionError(f"cannot import {name}: {type(error).__name__}: {error}") from None
    found: dict[str, Exercise] = {}
    for variable, value in variables.items():
        members = value.values() if isinstance(value, dict) else value
        for each in members if isinstance(value, dict | list | tuple) else [value]:
            is_one = isinstance(each, Exercise) and not variable.startswith("__")
            if is_one and found.setdefault(each.name, each) is not each:
                raise OptionError(
                    f"{name} has two exercises called {each.name}.",
                    "Rename one: each needs a column of its own.",
                )
    if not found:
        raise OptionError(f"{name} defines no exercise.", "Write: clip = Exercise(...)")
    return found, {name: v.name for name, v in variables.items() if isinstance(v, Exercise)}


def serve(connection: Connection, settings: Settings) -> None:
    """Answers each path with `Opened` or an error, then its marks, then None."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends this process.
    try:
        exercises, variables = load_exercises(settings.module)
        connection.send(Ready(_choose_device(settings.device)))
    except Error as error:
        connection.send(error.explanation)
        return
    marker = _Marker(exercises, variables, settings.seed)
    try:
        while True:
            for message in marker.mark(connection.recv()):
                connection.send(message)
            connection.send(None)
    except (EOFError, BrokenPipeError):
        return


def _choose_device(selector: str | None) -> str:
    """A CPU unless told otherwise: students' endless loops would freeze a GPU's display."""
    if selector is None and not os.environ.get("CLEXPLORE_DEVICE"):
        # Marking is mostly compiling, which Intel's runtime does in half of PoCL's time.
        cpus = (device for device in discovery.devices() if device.kind == "cpu")
        for device in sorted(cpus, key=lambda each: each.family != "intel"):
            if not discovery.build_problem(device):
                return discovery.set_default(device).label
    return discovery.set_default(selector).label


class _Marker:
    def __init__(
        self, exercises: Mapping[str, Exercise], variables: Mapping[str, str], seed: int
    ) -> None:
        self._exercises, self._seed = exercises, seed
        self._names = {**{name: name for name in exercises}, **variables}

    def mark(self, path: Path) -> Iterator[object]:
        try:
            attempts = read_notebook(path).attempts
        except OptionError as error:
            yield error.explanation
            return
        known = [
            replace(each, exercise=self._names[each.exercise])
            for each in attempts
            if each.exercise in self._names
        ]
        late = "The notebook's time ran out before this cell was graded."
        yield Opened(
            tuple(Mark(each.exercise, each.cell, TIMED_OUT, late) for each in known),
            tuple(dict.fromkeys(a.exercise for a in attempts if a.exercise not in self._names)),
        )
        passed = set()
        for attempt in _in_turns(known):
            if attempt.exercise not in passed:
                yield (mark := self._graded(attempt, path.parent))
                passed |= {mark.exercise} if mark.status == PASSED else set()

    def _graded(self, attempt: Attempt, folder: Path) -> Mark:
        title = f"Exercise {attempt.exercise}"
        blocks: list[Block]
        try:
            grade = grade_attempt(attempt, self._exercises[attempt.exercise], folder, self._seed)
            status, reason, blocks = grade.status, grade.reason, grade.blocks()
            if grade.may_have_strayed:  # The damage must not reach the next student's kernel.
                runtimes.shared_worker(grade.run.device.runtime).stop()
        except Error as error:
            is_ours = isinstance(error, DeviceError | ExerciseError | BeyondMarking)
            status = NOT_MARKED if is_ours else FAILED
            reason = f"{error.gist[:1].upper()}{error.gist[1:]}."
            header = Header(title, "", status, "bad" if status == FAILED else "warn")
            blocks = [header, failure_message(header.tone, "", error.explanation)]
        except Exception as error:
            status, reason = NOT_MARKED, f"clexplore failed: {type(error).__name__}: {error}"
            blocks = [Header(title, "", status, "warn"), Preformatted(traceback.format_exc())]
        blocks.append(_source(attempt, folded=status == PASSED))
        html = str(render.html(blocks, framed=True))
        return Mark(attempt.exercise, attempt.cell, status, reason, html)


def _in_turns(attempts: list[Attempt]) -> list[Attempt]:
    """Each exercise's last attempt before any earlier one, so that none uses up all the time."""
    turns: Counter[str] = Counter()
    ranked = []
    for attempt in reversed(attempts):
        turns[attempt.exercise] += 1
        ranked.append((turns[attempt.exercise], attempt))
    return [each for _, each in sorted(ranked, key=lambda pair: (pair[0], pair[1].cell))]


def _source(attempt: Attempt, folded: bool) -> Block:
    lines = [f"%%clkernel {attempt.options}", *attempt.source.rstrip().split("\n")]
    parts = (
        Excerpt(number, part)
        for number, line in enumerate(lines, attempt.first_line - 1)
        for part in textwrap.wrap(line[:_LONGEST_LINE], _COLUMNS, tabsize=4) or [""]
    )
    shown = list(islice(parts, _LINES_SHOWN))
    blocks: list[Block] = [Listing(shown)]
    if next(parts, None) or max(map(len, lines)) > _LONGEST_LINE:
        blocks.append(Message("warn", "The cell is too long to show whole."))
    return Section(f"Your cell {attempt.cell}", blocks, folded)
