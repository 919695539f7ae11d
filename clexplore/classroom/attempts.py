"""Grades one cell of a submission, taking from it only what is needed to build its kernel."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from clexplore.cell.reader import Given
from clexplore.cell.values import make_plan
from clexplore.classroom.arithmetic import LIBRARY, NotArithmetic, calculate
from clexplore.classroom.notebooks import Attempt
from clexplore.evaluation.evaluator import exclusive
from clexplore.labs.cases import check_options
from clexplore.labs.exercise import Exercise
from clexplore.labs.grade import Grade
from clexplore.labs.grading import grade
from clexplore.model.errors import OptionError
from clexplore.model.formula import Formula, names_in
from clexplore.model.plan import Plan
from clexplore.model.program import Source
from clexplore.planning.resolver import Resolver

_HARMLESS_OPTION = re.compile(r"-cl-[\w=.-]+|-[DU][\w=.+*/<>-]*|-w|-Werror|\w[\w=.+*/<>-]*")
_SOURCE_SUFFIXES = (".cl", ".clh", ".h", ".hpp", ".c", ".inc")


class BeyondMarking(OptionError):
    """The cell may be right, but it asks for something that marking will not do."""


def grade_attempt(attempt: Attempt, exercise: Exercise, folder: Path, seed: int) -> Grade:
    """`folder` is the notebook's. Raises as the cell would, if it is mistaken."""
    with tempfile.TemporaryDirectory(prefix="clexplore-") as written, exclusive():
        places = [Path(written).resolve(), folder.resolve()]
        for name, text in attempt.files.items():
            if path := _within(places[0], name, _SOURCE_SUFFIXES):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, "utf-8")
        return grade(exercise, _plan(attempt, exercise, places), seed=seed)


def _within(folder: Path, name: str | Path, suffixes: tuple[str, ...] = ()) -> Path | None:
    try:
        path = (folder / name).resolve()
    except (OSError, ValueError, RuntimeError):
        return None
    return (
        path if path.is_relative_to(folder) and path.suffix in (suffixes or [path.suffix]) else None
    )


def _source_file(name: str, places: list[Path]) -> Path:
    """Any other file on the lecturer's machine could be quoted in the student's feedback."""
    paths = [_within(place, name, _SOURCE_SUFFIXES) for place in places]
    if not all(paths):
        raise BeyondMarking(
            f"marking does not read {name}: it is not a source file in the notebook's folder.",
            "Put the code in the cell, or in a cell of %%writefile NAME.h above it.",
        )
    return next((path for path in paths if path and path.is_file()), Path(places[-1], name))


def _plan(attempt: Attempt, exercise: Exercise, places: list[Path]) -> Plan:
    given = [
        Given("--file", str(_source_file(each.text.strip("\"'"), places)))
        if each.flag == "--file"
        else each
        for each in attempt.given()
    ]
    source = Source(attempt.source, first_line=attempt.first_line, folder=places[0])
    asked = make_plan(given, source, {})
    check_options(exercise, asked)
    for option in asked.build_options:
        if not _HARMLESS_OPTION.fullmatch(option):
            raise BeyondMarking(f"marking does not pass {option} to the compiler.", "Remove it.")
    folders = (_within(place, name) for place in places for name in ("", *asked.include_dirs))
    # Whatever is not named here is left out: the device, time limits, views and the like.
    plan = Plan(
        asked.source,
        {**attempt.constants, **LIBRARY},
        kernel=asked.kernel,
        defines={name: _macro(value, attempt) for name, value in asked.defines.items()},
        include_dirs=tuple(folder for folder in folders if folder and folder.is_dir()),
        build_options=asked.build_options,
        global_size=_screened(asked.global_size),
        local_size=_screened(asked.local_size),
        pad=asked.pad,
        args={name: _screened(value) for name, value in asked.args.items()},
    )
    origins = Resolver(plan).at({}).program().origins
    for name in {origin[0] for origin in origins if origin} - {""}:
        _source_file(name, places)
    return plan


def _macro(value: Any, attempt: Attempt) -> Any:
    return _screened(value, may_be_c=not names_in(value) & attempt.computed)


def _screened(value: Any, may_be_c: bool = False) -> Any:
    """The same formula, which is now evaluated only where it turns out to be arithmetic."""
    if not isinstance(value, Formula):
        return value

    def compute(names: dict[str, Any]) -> Any:
        try:
            calculate(value.text, names)
        except NotArithmetic:
            if may_be_c:
                return value.text  # As in a cell, what is not Python is C.
            raise BeyondMarking(
                f"marking runs none of a notebook's Python, so it cannot work out {value}.",
                "Use only numbers, the exercise's sizes, and arithmetic.",
            ) from None
        return value.compute(names)

    return replace(value, compute=compute)
