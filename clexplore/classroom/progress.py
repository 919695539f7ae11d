"""Which exercises a student has passed: `clexplore progress` and `%clprogress`."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from clexplore.classroom.notebooks import Notebook, find_notebooks, read_notebook
from clexplore.labs import exercises, passes
from clexplore.labs.copying import shipped_notebooks
from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.presentable import Presentable
from clexplore.views.blocks import Block, Header, Message, Table, Tone

_SIGNS = {"passed": "✓", "not checked": "?", "not yet": "○"}


@dataclass(frozen=True)
class Lab:
    title: str
    notebook: str
    statuses: dict[str, str]
    """For each exercise: `passed`, `not checked` or `not yet`."""

    @property
    def passed(self) -> int:
        return list(self.statuses.values()).count("passed")

    @property
    def is_done(self) -> bool:
        return self.passed == len(self.statuses)


@dataclass(frozen=True)
class Overview(Presentable):
    labs: tuple[Lab, ...]
    problems: tuple[str, ...] = ()

    def blocks(self) -> Iterator[Block]:
        passed = sum(lab.passed for lab in self.labs)
        total = sum(len(lab.statuses) for lab in self.labs)
        badge = f"{passed} of {total} exercises passed"
        yield Header("Your progress", "", badge, "good" if passed == total else "note")
        tones: list[Tone | None] = ["good" if lab.is_done else None for lab in self.labs]
        yield Table(["Lab", "Passed", "Exercises"], [*map(_row, self.labs)], tones=tones)
        statuses = [(lab, *each) for lab in self.labs for each in lab.statuses.items()]
        if unsure := [name for _, name, status in statuses if status == "not checked"]:
            yield Message("warn", f"Right, but not fully checked: {wording.listing(unsure)}.")
        for lab, name, _ in [each for each in statuses if each[2] != "passed"][:1]:
            yield Message("note", f"Next: `{name}`, in {lab.notebook}.")
        yield from (Message("warn", problem) for problem in self.problems)


def _row(lab: Lab) -> list[str]:
    names = (f"{_SIGNS[status]} {name}" for name, status in lab.statuses.items())
    return [
        lab.title.removeprefix("Lab "),
        f"{lab.passed} of {len(lab.statuses)}",
        ", ".join(names),
    ]


def overview(folder: Path) -> Overview:
    """From the passes that cells recorded in the folder, and the outputs saved in its notebooks."""
    paths, problems = find_notebooks(folder), []
    notebooks: dict[str, Notebook] = {}
    for path in paths:
        try:
            notebooks[path.relative_to(folder).as_posix()] = read_notebook(path)
        except OptionError as error:
            problems.append(error.problem)
    attempts = [attempt for notebook in notebooks.values() for attempt in notebook.attempts]
    recorded = [name for each in {folder, *(p.parent for p in paths)} for name in passes.read(each)]
    statuses = {a.exercise: "not checked" for a in attempts if a.saved_status == "not checked"}
    statuses |= {a.exercise: "passed" for a in attempts if a.saved_status == "passed"}
    statuses |= dict.fromkeys(recorded, "passed")
    # A lab that was deleted is still to be done; but a lecturer's own course stands alone.
    listed = [*notebooks.items()]
    if not attempts or any(attempt.exercise in exercises.ALL for attempt in attempts):
        with contextlib.suppress(OptionError):
            listed[:0] = [(path.name, read_notebook(path)) for path in shipped_notebooks()]
    labs, seen = [], set[str]()
    for name, notebook in listed:
        if new := [each.exercise for each in notebook.attempts if each.exercise not in seen]:
            labs.append(Lab(notebook.title, name, {e: statuses.get(e, "not yet") for e in new}))
            seen.update(new)
    if others := [name for name in recorded if name not in seen]:
        labs.append(Lab("Other exercises", "", dict.fromkeys(others, "passed")))
    return Overview(tuple(labs), tuple(problems))
