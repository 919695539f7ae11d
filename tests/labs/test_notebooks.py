"""Every notebook runs from top to bottom, and what is shipped reads well without running."""

import json
import os
import re

import nbformat
import pytest

from clexplore.labs import exercises, maintain
from clexplore.labs.copying import shipped_notebooks
from clexplore.labs.grade import MIME_TYPE
from tests.support import ROOT

NOTEBOOKS = shipped_notebooks()
LABS = [path for path in NOTEBOOKS if re.match(r"0[1-9]|1\d", path.name)]
ALWAYS_RUN = ("index", "00", "08", "10", "13", "14", "15")
each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def shown(cell, mime_type):
    return [each.data[mime_type] for each in cell.outputs if mime_type in each.get("data", {})]


def exercise_of(cell):
    found = re.match(r"%%clkernel --exercise exercises\.(\w+)", cell.source)
    return found and found[1]


def check_outputs(notebook):
    """Cells fail just where they are meant to, and the text between them stays true."""
    for cell in code_cells(notebook):
        errors = [output.ename for output in cell.outputs if output.output_type == "error"]
        is_meant_to_fail = "raises-exception" in cell.metadata.get("tags", ())
        assert bool(errors) == is_meant_to_fail, cell.source
        assert set(errors) <= {"BuildError", "LaunchError", "KernelFault", "KernelTimeout"}
        text = "\n".join(shown(cell, "text/plain"))
        if name := exercise_of(cell):
            assert shown(cell, MIME_TYPE) == [{"exercise": name, "status": "failed"}]
        elif "--check" in cell.source:
            assert re.search(r"\[✗ (data race|out of bounds|division by zero)\]", text), text
        else:
            # The last of these means that a kernel was edited, and needs recording again.
            bad_news = r"✗|\(wrong\)|Not available|clexplore failed|not the one that was recorded"
            assert not re.search(bad_news, text), text
        if "void slope(" in cell.source and "--check" in cell.source:
            assert "Test `i + 1` itself" in text  # Its guard already has <, and not <=.
        if "void careless(" in cell.source:
            page = "".join(shown(cell, "text/html"))  # A slow step has left an empty one.
            assert "Roles in the race" in page and ">checked<" not in page
        if "no_store" in cell.source:
            assert "The optimiser removed" in text


@each_notebook
def test_run_all_goes_through_and_every_stub_fails(path, cpu, simulator, monkeypatch):
    if not (os.environ.get("CLEXPLORE_ALL_LABS") or path.stem.startswith(ALWAYS_RUN)):
        pytest.skip("CLEXPLORE_ALL_LABS=1 runs every lab, which takes two minutes more")
    monkeypatch.setenv("CLEXPLORE_DEVICE", "cpu")
    monkeypatch.delenv("CLEXPLORE_REPLAY", raising=False)
    check_outputs(maintain.execute(path))


@each_notebook
def test_the_shipped_outputs_are_whole_small_and_static(path):
    notebook, raw = nbformat.read(path, 4), path.read_text("utf-8")
    nbformat.validate(notebook)
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    check_outputs(notebook)
    assert len(raw) < 800_000
    assert "widget-view" not in raw and "widgets" not in notebook.metadata
    assert not re.search(rf"{re.escape(str(ROOT))}/|/tmp/|/home/|site-packages", raw)


@each_notebook
def test_links_lead_somewhere(path):
    links = re.findall(r"\]\(([^)]+\.ipynb)\)", path.read_text("utf-8"))
    assert links
    assert all(path.with_name(link).is_file() for link in links)


def test_the_index_lists_sixteen_labs_that_hold_every_exercise_once():
    index = (LABS[0].parent / "index.ipynb").read_text("utf-8")
    assert len(LABS) == 16
    assert all(lab.name in index for lab in LABS)
    cells = [cell for lab in LABS for cell in code_cells(nbformat.read(lab, 4))]
    assert sorted(filter(None, map(exercise_of, cells))) == sorted(exercises.ALL)


@pytest.mark.parametrize("path", LABS, ids=lambda path: path.stem)
def test_a_lab_has_a_question_a_prediction_the_explorer_and_an_exercise(path):
    text = "\n".join("".join(cell["source"]) for cell in json.loads(path.read_bytes())["cells"])
    parts = (
        r"\*\*The question",
        r"\*\*Predict",
        r"--explore|\.explore\(|%clexplore ",
        "--exercise",
    )
    assert all(re.search(part, text) for part in parts)
    for cell in json.loads(path.read_bytes())["cells"]:
        source = "".join(cell["source"])
        assert source.count("<details>") == source.count("</details>")
