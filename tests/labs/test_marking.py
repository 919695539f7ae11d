"""`clexplore mark` and `clexplore progress`, on folders of notebooks."""

import csv
import json
import shutil
from pathlib import Path

import nbformat
import pytest

from clexplore import OptionError
from clexplore.classroom.arithmetic import NotArithmetic, calculate
from clexplore.classroom.attempts import BeyondMarking, grade_attempt
from clexplore.classroom.notebooks import read_notebook
from clexplore.classroom.progress import overview
from clexplore.cli import main
from clexplore.labs import exercises
from clexplore.labs.copying import shipped_notebooks
from clexplore.labs.grade import MIME_TYPE
from tests.labs.answers import solution

RIGHT = f"%%clkernel\n{solution('saxpy')}"
WRONG = RIGHT.replace(" + y[i]", "")
OWN = """
import numpy as np
from clexplore.labs import Exercise
task = Exercise("twice", "Double x.", {"n": [5]}, lambda rng, n: {"x": rng.random(n, np.float32)},
                lambda x: {"y": 2 * x}, timeout=600)
twice = Exercise("other", "Copy x.", task.sizes, task.inputs, lambda x: {"y": x})
"""
TWICE = """%%clkernel --exercise {}
__kernel void twice(volatile __global float *x, __global float *y) {{
    int i = get_global_id(0); {}
}}
"""


def submit(path, *sources, claims=None):
    cells = [*map(nbformat.v4.new_code_cell, sources)]
    if claims:
        data = {MIME_TYPE: {"exercise": claims, "status": "passed"}}
        cells[-1].outputs = [nbformat.v4.new_output("display_data", data)]
    notebook = nbformat.v4.new_notebook(cells=cells)
    notebook.metadata.kernelspec = {"name": "only-on-my-laptop", "display_name": "Mine"}
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, path)
    return path


def table(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_a_class_is_marked_on_its_kernels_alone(cpu, capsys):
    submit("in/a.ipynb", "%cd /\nwhile True: pass", RIGHT.replace("\n", " --quiet\n", 1), WRONG)
    forger = "open('ran', 'w')\nexercises.saxpy.answer = lambda alpha, x: {'y': alpha * x}"
    submit("in/b/=lab.ipynb", forger, f"{WRONG}// <script> {'long ' * 40}farthest", claims="saxpy")
    submit("in/=1+1.ipynb", f"%%clkernel\n{solution('fahrenheit').replace(';', '')}")
    submit("in/.ipynb_checkpoints/a-checkpoint.ipynb", WRONG)
    Path("in/cut.ipynb").write_text('{"cells": [')
    submit("in/d.ipynb.json", RIGHT.replace(".saxpy", ".saxy"))
    Path("in/e.zip").touch()
    Path("out").mkdir()
    Path("out/marks.csv").write_text("Corrected")

    Path("clexplore.labs.exercises.py").write_text("open('ran', 'w')")

    assert main(["mark", "in", "--csv", "out/marks.csv", "--jobs", "1"]) == 0

    assert table("out/marks.csv") == [
        ["notebook", "fahrenheit", "saxpy"],
        ["'=1+1.ipynb", "failed", "not attempted"],
        ["a.ipynb", "not attempted", "passed"],
        ["b/=lab.ipynb", "not attempted", "failed"],
        ["cut.ipynb", "unreadable", "unreadable"],
        ["d.ipynb.json", "not attempted", "not attempted"],
    ]
    summary = " ".join(capsys.readouterr().out.split())
    assert "cut.ipynb: cannot be read as a notebook: it is cut short" in summary
    assert "saxy (in d.ipynb.json)" in summary and "Not opened: e.zip" in summary
    assert "marks.old1.csv" in summary and table("out/marks.old1.csv") == [["Corrected"]]
    assert not list(Path().rglob("ran"))
    page = Path("out/feedback/b/=lab.html").read_text("utf-8")
    assert "elements of y differ" in page and "Hint 1 of 3" in page
    assert "&lt;script&gt;" in page and "<script" not in page and "farthest" in page
    assert "expected" in Path("out/feedback/=1+1.html").read_text("utf-8")


def test_an_endless_kernel_costs_only_its_own_row(cpu, monkeypatch):
    from clexplore.classroom import marking

    Path("own.py").write_text(OWN)
    submit("in/a.ipynb", TWICE.format("own.task", "while (x[0] >= 0) {}"))
    submit("in/b.ipynb", "from own import task as t", TWICE.format("t", "y[i] = 2 * x[i];"))
    # Only the endless one gets a short limit, so that a busy machine cannot fail the other.
    give = marking._Job.give
    monkeypatch.setattr(
        marking._Job, "give", lambda j, s, p, limit: give(j, s, p, 2 if p.stem == "a" else limit)
    )
    assert main(["mark", "in", "--exercises", "own", "--jobs", "1"]) == 0
    assert table("in/marks.csv") == [
        ["notebook", "twice", "other"],
        ["a.ipynb", "timed out", "not attempted"],
        ["b.ipynb", "passed", "not attempted"],
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], "is not a folder"),
        (["empty"], "there is no notebook"),
        (["in", "--exercises", "lost"], "no such module"),
        (["in", "--exercises", "json"], "defines no exercise"),
        (["in", "--csv", "in/a.ipynb"], "a folder or a notebook"),
    ],
)
def test_a_wrong_call_is_refused_before_any_marking(capsys, arguments, words):
    submit("in/a.ipynb", RIGHT)
    Path("empty").mkdir()
    assert main(["mark", *arguments]) == 2
    assert words in capsys.readouterr().err


def graded(*sources):
    (attempt,) = read_notebook(submit("in/a.ipynb", *sources)).attempts
    return grade_attempt(attempt, exercises.ALL[attempt.exercise], Path("in"), seed=1)


def test_a_cell_keeps_its_constants_and_headers(notebook):
    cell = RIGHT.replace("\n", ' -D ONE=half*2\n#include "my.h"\n', 1).replace("= a", "= UNIT * a")
    assert graded("half = 1 / 2", "%%writefile my.h\n#define UNIT ONE", f"\n%%time\n{cell}").ok


@pytest.mark.parametrize(
    "options",
    [
        "-D K=secret",
        "--arg z=open('ran','w')",
        '-o "-include /etc/passwd"',
        '\n#include "../private.h"',
    ],
)
def test_what_marking_will_not_do_is_left_to_a_person(notebook, options):
    Path("private.h").write_text("// The lecturer's.")
    cell = RIGHT.replace("\n", f" {options}\n", 1)
    cell = cell.replace("float alpha", "__local int *z, float alpha")
    with pytest.raises(BeyondMarking):
        graded("secret = open('ran', 'w')", cell)
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    "code", ["K = 0\nif big: K = 1", "from mine import K", "for K in sizes: pass", "[K] = f()"]
)
def test_a_macro_that_only_running_could_tell_is_never_guessed(notebook, code):
    with pytest.raises(BeyondMarking):
        graded(code, RIGHT.replace("\n", " -D ONE=K\n", 1).replace("= a", "= ONE * a"))


@pytest.mark.parametrize(
    "code", ["9**9**9", "'a' * n", "n.__class__", "[n for n in ()]", "exit()", "1 << 10**9", "1/0"]
)
def test_only_small_arithmetic_is_evaluated(code):
    assert calculate("(-(-n // 8) * 8, min(n, 4))", {"n": 9}) == (16, 4)
    with pytest.raises(NotArithmetic):
        calculate(code, {"n": 9})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_notebook_reads_the_same_however_it_was_saved(encoding):
    path = submit("a.ipynb", RIGHT)
    clean, content = read_notebook(path), json.loads(path.read_text())
    content["cells"][0]["source"] = RIGHT.replace("\n", "\r\n")
    path.write_text(json.dumps(content), encoding)
    assert read_notebook(path) == clean


@pytest.mark.parametrize("text", ["", "[]", '{"cells": 1}', "[" * 10**5, "<html>"], ids=len)
def test_a_damaged_notebook_is_named(text):
    Path("a.ipynb").write_text(text)
    with pytest.raises(OptionError, match=r"a\.ipynb cannot be read as a notebook"):
        read_notebook(Path("a.ipynb"))


def test_progress_keeps_a_pass_through_later_attempts(notebook, capsys):
    assert main(["progress"]) == 0 and "There is no notebook in" in capsys.readouterr().out
    shutil.copy(shipped_notebooks()[1], "01-first-kernel.ipynb")
    total = len(exercises.ALL)
    assert f"0 of {total} exercises passed" in str(overview(Path()))
    Path(".clexplore-passed").write_text("reverse")
    notebook.ok(RIGHT.replace("\n", " --quiet\n", 1))
    notebook.ok(WRONG)
    submit("mine/copy.ipynb", f"%%clkernel\n{solution('blur')}", claims="blur")
    Path("cut.ipynb").write_text("{")
    notebook.ok("seen = %clprogress")
    assert main(["progress"]) == 0
    text = capsys.readouterr().out
    assert text.strip() == str(notebook["seen"])
    assert f"3 of {total} exercises passed" in text and "cut.ipynb cannot be read" in text
    assert "○ fahrenheit, ✓ saxpy" in text and "✓ blur" in text
    assert "Next: `fahrenheit`, in 01-first-kernel.ipynb" in text
