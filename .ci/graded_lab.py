"""Does one lab as a student would, in a real Jupyter kernel, and then marks it as a lecturer would.

Give the lab's number; the default is the one on local memory, whose rules need the race checker.
"""

import csv
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat

from clexplore.labs import maintain
from clexplore.labs.copying import shipped_notebooks
from clexplore.labs.grade import MIME_TYPE

SOLUTIONS = Path(__file__).parents[1] / "tests/labs/solutions"


def solve(notebook):
    """Fills in every exercise, and gives their names."""
    names = []
    for cell in notebook.cells:
        if found := re.match(r"%%clkernel --exercise exercises\.(\w+)", cell.source):
            solution = (SOLUTIONS / f"{found[1]}.cl").read_text("utf-8")
            cell.source = f"%%clkernel\n{solution}"
            names.append(found[1])
    return names


def main(number="08"):
    (lab,) = (path for path in shipped_notebooks() if path.name.startswith(number))
    notebook = nbformat.read(lab, 4)
    with tempfile.TemporaryDirectory(prefix="clexplore ") as name:
        folder = Path(name)
        nbformat.write(notebook, folder / "blank.ipynb")
        names = solve(notebook)
        nbformat.write(notebook, done := folder / "Zoë.ipynb")
        nbformat.write(notebook := maintain.execute(done), done)
        outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
        grades = [each.data[MIME_TYPE] for each in outputs if MIME_TYPE in each.get("data", {})]
        assert names and [each["status"] for each in grades] == ["passed"] * len(names), grades
        for command in ("progress", "mark"):
            subprocess.run([sys.executable, "-m", "clexplore", command, name], check=True)
        with (folder / "marks.csv").open(newline="", encoding="utf-8-sig") as file:
            marks = {row["notebook"]: {row[n] for n in names} for row in csv.DictReader(file)}
    assert marks == {"Zoë.ipynb": {"passed"}, "blank.ipynb": {"failed"}}, marks
    print(f"{lab.name}: {', '.join(names)} pass in the notebook and in marking; the stubs fail.")


if __name__ == "__main__":
    main(*sys.argv[1:])
