"""Runs the examples of the README and of docs/, each page as one notebook."""

import re

import pytest

import clexplore
from clexplore.model.plan import FLAGS
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(<!-- raises -->\n)?```(?:python|c)\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page", [p for p in PAGES if EXAMPLE.search(p.read_text())], ids=lambda p: p.name
)
def test_examples_run(page, notebook, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for raises, code in EXAMPLE.findall(page.read_text()):
        if raises:
            notebook.fails(code, clexplore.Error)
        else:
            notebook.ok(code)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(`+).*?\1", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_option_is_documented():
    text = (ROOT / "docs/options.md").read_text()
    assert [flag for flag in FLAGS if not re.search(rf"`{flag}[ `]", text)] == []
