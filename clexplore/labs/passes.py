"""The record of a student's passes, which outlives cleared outputs and later failed attempts."""

import contextlib
from pathlib import Path

FILE = ".clexplore-passed"


def read(folder: Path) -> list[str]:
    try:
        lines = (folder / FILE).read_text("utf-8-sig", errors="replace").splitlines()
    except OSError:
        return []
    return [name for line in lines if (name := line.strip())]


def record(exercise: str) -> None:
    """In the working folder, which is the notebook's. One that is read-only keeps no record."""
    if exercise not in read(Path()):
        with contextlib.suppress(OSError), Path(FILE).open("a", encoding="utf-8") as file:
            # An editor may have left the last line without its end.
            file.write(f"\n{exercise}" if file.tell() else exercise)
