import pytest

import clexplore
from clexplore.analysis.inspection import inspect
from tests.analysis.inspection.kernels import kinds, vadd
from tests.support import VADD

VIEWS = ("timeline", "lines", "traffic", "roofline", "code")


def test_a_cell_shows_every_view_and_a_saved_run_draws_the_same(notebook, tmp_path):
    notebook.ok("n = 1000; a = np.ones(n, 'f4'); b = a + 1")
    options = "--global n --pad --out c --expect c=a+b --repeat 3 --inspect all --as run"
    cell = notebook.ok(f"%%clkernel {options}{VADD}")
    run = notebook["run"]
    assert run.ok and (notebook["c"] == 3).all()
    assert [getattr(run, name).unavailable for name in VIEWS] == [""] * len(VIEWS)
    assert all(f"{name.capitalize()}:" in cell.text for name in VIEWS)
    assert {access.excerpt.line for access in run.traffic.accesses} == {4}
    run.save(tmp_path / "run.json")
    loaded = clexplore.load(tmp_path / "run.json")
    assert loaded.launch is None and loaded._repr_html_() == run._repr_html_()
    assert (loaded.timeline.groups == run.timeline.groups).all()


def test_views_add_up_and_advice_is_replaced(cpu):
    first = inspect(vadd(cpu, 100, 5, expect={"c": 0}), ["traffic"])
    second = inspect(first, ["timeline"])
    assert second.traffic is first.traffic and second.timeline and second.code is None
    assert kinds(second).count("group-size") == kinds(second).count("wrong-result") == 1


def test_an_unknown_view_is_refused(quick):
    with pytest.raises(clexplore.OptionError, match="Did you mean timeline"):
        vadd(quick, 64, inspect="timelime")
