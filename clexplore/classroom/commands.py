"""`clexplore mark` and `clexplore progress` on the command line."""

import argparse
from collections.abc import Callable
from pathlib import Path


def _above(least: float, kind: type[int] | type[float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least < (value := kind(text)) < 1e18:
            lower = f"at least {least + 1}" if kind is int else f"more than {least}"
            raise argparse.ArgumentTypeError(f"it must be {lower}, and under 1e18")
        return value

    return number


def _path(text: str) -> Path:
    return Path(text).expanduser()


def add_commands(command: Callable[[str, str], argparse.ArgumentParser]) -> None:
    mark = command("mark", "grade the exercises in a folder of notebooks, without running them")
    mark.set_defaults(act=_mark)
    mark.add_argument("folder", type=_path, metavar="FOLDER", help="its subfolders count too")
    for flag, kind, name, purpose in (
        ("--exercises", str, "MODULE", "your own, as a module or a .py file (default: the labs')"),
        ("--csv", _path, "PATH", "the table of marks (default: FOLDER/marks.csv)"),
        ("--feedback", _path, "DIR", "the students' pages (default: feedback, beside the table)"),
        ("--jobs", _above(0, int), "N", "notebooks at a time (default: one a core, up to 8)"),
        ("--time-limit", _above(0, float), "SECONDS", "for each notebook (default: 120)"),
        ("--device", str, "SELECTOR", "as for `run` (default: a CPU)"),
        ("--seed", _above(-1, int), "N", "for the tests' data, to repeat a marking"),
    ):
        mark.add_argument(flag, type=kind, metavar=name, help=purpose)
    progress = command("progress", "list the exercises that you have passed")
    progress.set_defaults(act=_progress)
    progress.add_argument(
        "folder",
        nargs="?",
        type=_path,
        metavar="DIR",
        help="where your notebooks are (default: clexplore-labs if there is one, or else here)",
    )


def _mark(options: argparse.Namespace) -> int:
    from clexplore.classroom.marking import TIME_LIMIT_S, mark_folder
    from clexplore.views.progress import terminal_progress

    table = options.csv or options.folder / "marks.csv"
    feedback = options.feedback or table.parent / "feedback"
    with terminal_progress(True) as progress:
        marks = mark_folder(
            options.folder,
            table,
            feedback,
            exercises=options.exercises,
            device=options.device,
            jobs=options.jobs,
            time_limit_s=options.time_limit or TIME_LIMIT_S,
            seed=options.seed,
            progress=progress,
        )
    print(f"{marks}\nThe marks are in {table}, and a page for each student is in {feedback}.")
    return 0


def _progress(options: argparse.Namespace) -> int:
    from clexplore.classroom.notebooks import find_notebooks
    from clexplore.classroom.progress import overview

    usual = Path("clexplore-labs")
    folder = options.folder or (usual if usual.is_dir() else Path())
    print(overview(folder))
    if not find_notebooks(folder):
        print(f"There is no notebook in {folder.resolve()}. Name the folder that has your labs.")
    return 0
