"""The marking script of docs/teaching.md, on a folder of submissions."""

import csv
import re

import nbformat

from tests.labs.test_exercises import solution
from tests.support import ROOT


def submit(path, *kernels):
    sources = ["%load_ext clexplore", *(f"%%clkernel\n{kernel}" for kernel in kernels)]
    cells = [*map(nbformat.v4.new_code_cell, sources)]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)


def test_it_marks_right_wrong_broken_and_damaged_work(tmp_path, cpu, simulator):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/teaching.md").read_text(), re.DOTALL)
    script = {}
    exec(next(block for block in blocks if "def mark(" in block), script)
    right = solution("saxpy")
    submit(tmp_path / "a.ipynb", solution("fahrenheit").replace(";", ""), right)
    submit(tmp_path / "b.ipynb", right.replace(" + y[i]", ""))
    (tmp_path / "c.ipynb").write_text("{")

    script["mark"](tmp_path, ["fahrenheit", "saxpy"], tmp_path / "marks.csv")

    assert list(csv.reader((tmp_path / "marks.csv").read_text().splitlines())) == [
        ["notebook", "fahrenheit", "saxpy"],
        ["a.ipynb", "no grade", "passed"],
        ["b.ipynb", "no grade", "failed"],
        ["c.ipynb", "did not run: NotJSONError"],
    ]
