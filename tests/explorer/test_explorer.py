"""The explorer through its widgets, without a browser."""

import gc
import html
import re
import weakref
from dataclasses import replace

import numpy as np
import pytest

from clexplore import Kernel, OptionError
from clexplore.evaluation.evaluator import exclusive
from clexplore.model.check import Check, Coverage
from tests.support import VADD, eventually

A = np.arange(1000, dtype=np.float32)
GRID = """
kernel void grid(global int *o, int n) {
    int x = get_global_id(0), y = get_global_id(1);
    if (x < n && y < n) o[y * n + x] = TS;
}"""
MOODY = """
kernel void moody(volatile global int *x) {
    int size = get_local_size(0);
    if (size == 1) x[100000000] = 1;
    while (size == 2 && x[0] >= 0) {}
    x[get_global_id(0)] += size == 4 ? 2 : 1;
}"""


def words(widget):
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", widget.value)).split())


def points(explorer):
    return set(re.findall(r'data-point="([^"]*)"', explorer.panes["overview"].value))


def move(explorer, control, value):
    control.value = value
    assert explorer.wait(120)
    assert "clexplore failed" not in explorer.notice.value, words(explorer.notice)
    return words(explorer.readout)


def press(explorer, button):
    explorer.buttons[button].click()
    assert explorer.wait(200)
    assert "clexplore failed" not in explorer.notice.value, words(explorer.notice)
    return words(explorer.notice)


@pytest.fixture
def opened(cpu):
    explorers = []

    def open_one(source, *arguments, defines=None, synchronous=True, **options):
        kernel = Kernel(source, defines=defines, device=cpu)
        explorers.append(kernel.explore(*arguments, synchronous=synchronous, **options))
        return explorers[-1]

    yield open_one
    for explorer in explorers:
        explorer.close()


@pytest.fixture
def vadd(opened):
    return opened(
        VADD, {"a": A, "b": A, "n": 1000}, 1000, 64, pad=True, out="c", expect={"c": A + A}
    )


def test_a_move_measures_and_points_accumulate(vadd):
    assert "correct" in words(vadd.readout) and "and 24 of padding" in words(vadd.readout)
    assert "group size 128 groups 8" in move(vadd, vadd.inputs.local_sliders[0], 128)
    assert points(vadd) == {"global 1000, local 64", "global 1000, local 128"}
    overview = words(vadd.panes["overview"])
    for part in (
        "upload a",
        "download c",
        "8 groups of 128",
        "Work-group size 128 of",
        "Constant memory",
    ):
        assert part in overview


def test_a_smaller_range_is_not_a_bug_and_there_is_no_larger_one(vadd):
    slider = vadd.inputs.global_sliders[0]
    assert slider.options[-1][1] == 1000
    readout = move(vadd, slider, 256)
    assert (
        "covers 25.6% of the range" in readout and "leaves 744 elements of c unwritten" in readout
    )
    assert press(vadd, "line") == "%%clkernel --global 256 --local 64 --pad --out c=(1000,)"


def test_the_range_grows_where_the_data_does(opened):
    explorer = opened(
        "kernel void k(global int *x) { x[get_global_id(0)] = 1; }", {}, 64, 8, out="x"
    )
    assert "work-items 1,024" in move(explorer, explorer.inputs.global_sliders[0], 1024)
    assert explorer.exploration.data.outputs["x"].sum() == 1024


def test_an_illegal_choice_is_explained_and_the_switch_mends_it(vadd):
    readout = move(vadd, vadd.inputs.pad, False)
    assert "illegal" in readout and "does not divide" in readout and "Turn pad on" in readout
    assert "missing from the last group" in vadd.panes["overview"].value
    assert "correct" in move(vadd, vadd.inputs.pad, True)


def test_wrong_crashing_and_endless_choices_leave_the_sliders_alive(opened):
    x = np.zeros(16, np.int32)
    explorer = opened(MOODY, {"x": x}, 16, 8, expect={"x": 1}, timeout=0.3)
    slider = explorer.inputs.local_sliders[0]
    assert "16 of 16 elements of x differ" in move(explorer, slider, 4)
    assert "segmentation fault" in move(explorer, slider, 1)
    assert "still running" in move(explorer, slider, 2)
    assert "correct" in move(explorer, slider, 16)
    assert not x.any()


def test_a_crashing_first_point_does_not_keep_the_explorer_shut(notebook):
    cell = notebook.ok("%%clkernel --global 16 --local [1, 8] --out x --explore" + MOODY)
    assert notebook["x"].tolist() == [1] * 16 and "segmentation fault" in cell.text


def test_the_latest_move_wins_even_over_an_endless_loop(opened, cpu):
    explorer = opened(MOODY, {"x": np.zeros(16, np.int32)}, 16, 8, synchronous=False, timeout=1000)
    slider = explorer.inputs.local_sliders[0]
    slider.value = 2
    eventually(lambda: "measuring" in words(explorer.readout))
    for size in (4, 8, 2, 4):
        slider.value = size
    assert "group size 16" in move(explorer, slider, 16)
    assert explorer.exploration.trial.status == "ok"


def test_macros_and_sizes_become_controls(notebook):
    line = "%%clkernel -D TS=[2, 4] --let n=[8, 16] --global (n, n) --local (TS, TS) --out o"
    cell = notebook.ok(f"{line} --expect o=TS --explore" + GRID)
    assert notebook["o"].shape == (8, 8) and "clx-snapshot" in cell.html
    (explorer,) = notebook.shell.magics_manager.registry[
        "ClexploreMagics"
    ].session.explorers.values()
    assert "group size 4 × 4 groups 2 × 2" in move(explorer, explorer.inputs.named["TS"], 1)
    assert [slider.value for slider in explorer.inputs.local_sliders] == [4, 4]
    assert "correct kernel time" in move(explorer, explorer.inputs.named["n"], 1)
    assert explorer.exploration.data.outputs["o"].shape == (16, 16) != notebook["o"].shape
    move(explorer, explorer.inputs.local_sliders[1], 1)
    notebook.ok(press(explorer, "line") + " --as run" + GRID)
    assert notebook["run"].ok and notebook["run"].ndrange.num_groups == (4, 16)

    gone = weakref.ref(explorer.exploration)
    del explorer
    notebook.ok(f"{line} --explore" + GRID)
    gc.collect()
    assert gone() is None


def test_fill_in_sweeps_both_charts_and_can_be_cancelled(opened):
    source = "kernel void k(global int *x, int n) { x[get_global_id(0)] = n; }"
    explorer = opened(source, {"n": 8}, 8, 8, out="x", synchronous=False, repeat=6)
    with exclusive():
        explorer.buttons["fill"].click()
        explorer.buttons["cancel"].click()
    assert explorer.wait(60) and len(points(explorer)) == 1
    press(explorer, "fill")
    assert {f"global 8, local {size}" for size in (1, 2, 4, 8)} == points(explorer)
    assert "fastest, or tied" in explorer.panes["overview"].value
    assert explorer.buttons["cancel"].disabled


def test_a_pinned_baseline(opened):
    source = """kernel void k(global float *x) {
        float v = 1;
        for (int i = 0; i < TS; i++) v = v * 0.5f + get_global_id(0);
        x[get_global_id(0)] = v;
    }"""
    explorer = opened(source, {}, 256, 64, out="x", defines={"TS": [8000, 200]})
    press(explorer, "pin")
    assert re.search(
        r"speed-up over TS 8000.*×, faster", move(explorer, explorer.inputs.named["TS"], 1)
    )
    press(explorer, "pin")
    assert "speed-up" not in words(explorer.readout)


def test_the_device_picker(vadd, simulator):
    press(vadd, "line")
    assert "simulation time" in move(vadd, vadd.inputs.device, simulator)
    assert "--device" in press(vadd, "line")


def test_check_and_the_tabs_work_on_the_current_choice(opened, simulator):
    explorer = opened("kernel void k(global int *x) {\n x[0]++; }", {}, 16, 4, out={"x": 1})
    press(explorer, "check")
    assert "line 2" in words(explorer.readout) and "✗ data race" in words(explorer.readout)
    assert "Working it out" in explorer.panes["timeline"].value
    explorer.tabs.selected_index = 1
    assert "4 groups" in words(explorer.panes["timeline"])
    move(explorer, explorer.inputs.local_sliders[0], 8)
    assert "2 groups" in words(explorer.panes["timeline"])


def test_the_line_magic(notebook):
    assert "nothing has been launched" in notebook.fails("%clexplore", OptionError)
    notebook.set(a=A, b=A, n=1000)
    notebook.ok("%%clkernel --global n --out c --as run" + VADD)
    assert "Work-group size" in notebook.ok("%clexplore --sync").text
    assert "Work-group size" in notebook.ok("%clexplore run --sync").text
    assert "not the result of a launch" in notebook.fails("%clexplore vadd", OptionError)


def test_fill_in_does_not_clear_a_choice_with_a_fault(opened, simulator):
    explorer = opened(
        "kernel void k(global int *x) {\n x[0]++; }", {}, 2, 2, out={"x": 1}, repeat=2
    )
    press(explorer, "check")
    press(explorer, "fill")
    assert "✗ data race" in words(explorer.readout)


def test_a_choice_that_is_wrong_on_a_later_visit_is_wrong(opened):
    right = {"x": 1}
    source = "kernel void k(global int *x) { x[get_global_id(0)] = 1; }"
    expect = {"x": lambda local_size: right["x"]}
    explorer = opened(source, {}, 2, 2, out="x", expect=expect, repeat=2)
    press(explorer, "fill")
    explorer.exploration._resolver.memo.clear()
    right["x"] = 2
    assert "2 of 2 elements of x differ" in move(explorer, explorer.inputs.local_sliders[0], 1)


def test_check_reports_on_a_crashing_choice(opened, simulator):
    explorer = opened(MOODY, {"x": np.zeros(16, np.int32)}, 16, 1)
    press(explorer, "check")
    assert "Checked" in words(explorer.readout) and "line 4" in words(explorer.readout)


def test_the_still_picture_speaks_of_keywords(vadd, capsys):
    exploration, trial = vadd.exploration, vadd.exploration.trial
    partial = Check(exploration.launch.ndrange, (), (Coverage("races", 1, "time ran out"),))
    exploration.journal.record(replace(trial, check=partial))
    vadd.show()
    shown = capsys.readouterr().out
    assert "larger `budget`" in shown and "--budget" not in shown


def test_data_that_holds_itself_is_copied(opened):
    table = {"n": 4}
    table["self"] = table
    source = "kernel void k(global int *x, int n) { x[get_global_id(0)] = n; }"
    explorer = opened(source, {"table": table, "n": lambda table: table["n"]}, 4, 2, out="x")
    assert explorer.exploration.trial.status == "ok"
