"""A sweep hands back, and lets win, only what did the work."""

import dataclasses

import numpy as np
import pytest

import clexplore
from clexplore import Kernel, OptionError
from clexplore.model.errors import Cancelled
from clexplore.tuning import field

BUMP = "\nkernel void bump(global int *x) { x[get_global_id(0)] += 1; }"
# MODE is a run-time switch, so that one build serves every test.
WRITER = """
kernel void writer(global int *y, int mode, int n) {
    int i = get_global_id(0), l = get_local_size(0);
    if (mode == 0) y[i] = l == 8 ? 7 : 1;
    if (mode == 1 && l == 32) y[i] = i + 1;
    if (mode == 2 && (l == 32 || i < 16)) y[i] = i + 1;
    if (mode == 3) y[i] = l == 32;
    if (mode == 4) y[i] = n < 64;
}"""


def sweep_of(device, mode, **options):
    kernel = Kernel(WRITER, device=device)
    return kernel.sweep({"mode": mode, "n": 0}, 64, [8, 16, 32, 64], out="y", repeat=3, **options)


def interrupt_at(wanted, done=None):
    def progress(count, total, activity):
        if wanted in activity and done in (None, count):
            raise KeyboardInterrupt

    return progress


def test_the_outputs_are_of_a_row_that_agrees_with_the_rest(notebook):
    notebook.ok(
        "%%clkernel -D M=[0, 1, 2, 3] --global 8 --out y --repeat 1 --as s\n"
        "kernel void k(global int *y) { y[get_global_id(0)] = M == 0 ? 7 : 1; }"
    )
    assert notebook["y"].tolist() == [1] * 8 and notebook["s"].best.params["M"] != 0


@pytest.mark.parametrize("mode", [1, 2], ids=["nothing", "a quarter"])
def test_rows_that_skip_the_work_never_win_however_many_they_are(device, mode):
    sweep = sweep_of(device, mode)
    assert [row.params["local"] for row in sweep.tied] == [(32,)] and not sweep.ok
    assert sweep.outputs["y"].tolist() == list(range(1, 65))
    assert "do not all give the same outputs" in str(sweep).splitlines()[1]


def test_an_idle_row_cannot_hide_behind_many_different_answers(cpu):
    source = """kernel void k(global int *y) {
        if (get_local_size(0) < 64) y[get_global_id(0)] = get_local_size(0); }"""
    sweep = Kernel(source, device=cpu).sweep({}, 64, [1, 2, 4, 8, 16, 32, 64], out="y", repeat=1)
    assert [row.skips_work for row in sweep.rows] == [False] * 6 + [True] and not sweep.ok


def test_an_idle_row_cannot_win_by_an_output_of_its_own_shape(cpu):
    source = """kernel void k(global const int *x, global int *y) {
        if (W != 32 && get_local_id(0) == 0) y[get_group_id(0)] = W == 8; }"""
    kernel = Kernel(source, device=cpu, defines={"W": [8, 16, 32]})
    args = {"x": np.ones(64, np.int32)}
    sweep = kernel.sweep(args, 64, lambda W: W, out={"y": lambda W: 64 // W}, repeat=1)
    assert [row.skips_work for row in sweep.rows] == [False, False, True] and not sweep.ok


def test_a_tie_outlasts_a_lack_of_room_in_the_next_heat(cpu, monkeypatch):
    monkeypatch.setattr(field, "_HEAT_SIZE", 2)
    # One launch each can tell none apart.
    sweep = Kernel(BUMP, device=cpu).sweep({}, 16, [1, 2, 4, 8, 16], out="x", repeat=1)
    assert len(sweep.tied) == 5


def test_writing_zeros_is_not_skipping_the_work(device):
    sweep = sweep_of(device, 3)
    assert [row.differs for row in sweep.rows] == [False, False, True, False]
    assert sweep.best.params["local"] != (32,) and not sweep.outputs["y"].any()


def test_scratch_space_that_only_some_rows_use_is_not_skipped_work(cpu):
    source = """kernel void k(global int *y, global int *scratch) {
        int i = get_global_id(0);
        if (get_local_size(0) == 2) scratch[i] = 1;
        y[i] = 5;
    }"""
    sweep = Kernel(source, device=cpu).sweep({}, 8, [1, 2, 4], out="y scratch", repeat=1)
    assert sweep.ok and sweep.best


def test_there_is_no_best_when_the_largest_problem_is_wrong(cpu):
    sweep = Kernel(WRITER, device=cpu).sweep(
        {"mode": 4}, lambda n: n, [8, 16], let={"n": [32, 64]}, out="y", expect={"y": 1}, repeat=1
    )
    assert sweep.best is None and sweep.tied == [] and sweep.best_launch is None
    assert [{row.params["n"] for row in rows} for rows in sweep.rankings] == [{32}]
    assert "none at n=64 ran correctly" in str(sweep) and "<table" in sweep._repr_html_()


@pytest.mark.parametrize(
    ("options", "body", "words"),
    [("", "x[0] = oops;", "oops"), ("--arg z=1", "x[0] = 1;", "z")],
    ids=["source", "argument"],
)
def test_a_mistake_that_fails_every_row_is_shown_once(notebook, options, body, words):
    cell = notebook.ok(
        f"%%clkernel --global 8 --local [1, 2, 4] --out x --as s {options}\n"
        f"kernel void k(global int *x) {{ {body} }}"
    )
    assert not notebook["s"].ok and words in cell.text
    assert "<table" not in cell.html and "local=" not in cell.text


@pytest.mark.parametrize(
    "settings", [{"defines": {"SRC": "x"}}, {"options": "-D SRC=x"}], ids=["defines", "options"]
)
def test_an_array_that_is_read_through_a_macro_is_restored(device, settings):
    source = """kernel void k(global int *x) {
        int v = SRC[0];
        if (v != 5) while (1) x[1] = v;
        x[0] = 0;
    }"""
    kernel = Kernel(source, device=device, **settings)
    assert not kernel.signature.parameters[0].write_only
    if device.kind == "cpu":  # On data that was not restored, it would never end.
        assert kernel.run({"x": np.array([5, 0], np.int32)}, 1, repeat=3, timeout=2).ok


def test_an_array_that_is_only_assigned_needs_no_restoring(cpu):
    kernel = Kernel(WRITER, device=cpu, defines={"OTHER": "yy"})
    assert kernel.signature.parameters[0].write_only


@pytest.mark.parametrize("repeat", [None, 3])
def test_an_interrupted_sweep_is_marked_and_keeps_what_was_measured(cpu, repeat, tmp_path):
    sweep = Kernel(BUMP, device=cpu).sweep(
        {}, 64, [8, 16, 32], out="x", repeat=repeat, progress=interrupt_at("trying", 2)
    )
    assert not sweep.complete and len(sweep.rows) == 2 and sweep.best
    assert "interrupted" in str(sweep).splitlines()[0]
    sweep.save(tmp_path / "s.json")
    assert not clexplore.load(tmp_path / "s.json").complete


@pytest.mark.parametrize("step", ["in turns", "comparing"])
def test_an_interrupt_after_every_row_was_tried_loses_none(cpu, step):
    kernel = Kernel(BUMP, device=cpu)
    baseline = kernel.run({}, 64, 8, out="x", repeat=1)
    sweep = kernel.sweep(
        {}, 64, [8, 16], out="x", repeat=2, baseline=baseline, progress=interrupt_at(step)
    )
    assert (len(sweep.rows), sweep.complete, sweep.comparison) == (2, False, None) and sweep.best
    assert kernel.sweep({}, 64, [8, 16], out="x", repeat=1).complete


def test_an_interrupt_before_any_measurement_changes_no_variable(notebook, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    notebook.set(s="mine")
    monkeypatch.setattr("clexplore.engine.programs.compile_program", interrupted)
    cell = "%%clkernel -D NEW=[1, 2] --global 8 --local 8 --out x --as s" + BUMP
    notebook.fails(cell, Cancelled)
    assert notebook["s"] == "mine" and "x" not in notebook


@pytest.mark.parametrize("step", ["inspecting", "comparing"])
def test_an_interrupt_after_a_launch_keeps_its_time_and_outputs(cpu, step):
    kernel = Kernel(BUMP, device=cpu)
    baseline = kernel.run({}, 64, 8, out="x", repeat=1)
    wishes = {"inspect": "code"} if step == "inspecting" else {"baseline": baseline}
    run = kernel.run({}, 64, 8, out="x", repeat=2, progress=interrupt_at(step), **wishes)
    assert len(run.timing.samples_ns) == 2 and run.outputs["x"].tolist() == [1] * 64
    assert f"Interrupted while {step}" in str(run) and not run.complete


def test_an_interrupt_while_the_cause_is_sought_keeps_the_wrong_result(cpu):
    run = Kernel(BUMP, device=cpu).run(
        {}, 64, 8, out="x", expect={"x": 2}, repeat=1, progress=interrupt_at("cause")
    )
    assert not run.ok and run.timing and not run.complete


def test_an_interrupt_while_checking_comes_through_since_nothing_was_measured(cpu):
    with pytest.raises(KeyboardInterrupt):
        Kernel(BUMP, device=cpu).check({}, 64, 8, out="x", progress=interrupt_at("checking"))


@pytest.mark.parametrize("door", ["run", "sweep", "explore"])
def test_a_baseline_that_was_never_timed_is_blamed(cpu, door):
    kernel = Kernel(BUMP, device=cpu)
    untimed = dataclasses.replace(kernel.run({}, 64, 8, out="x", repeat=1), timing=None)
    with pytest.raises(OptionError, match=r"baseline.* was never timed"):
        getattr(kernel, door)({}, 64, 8, out="x", baseline=untimed)


def test_a_budget_lists_none_of_a_large_space(cpu):
    calls = []

    def condition(A, B, C):
        calls.append(A)
        return (A + B + C) % 2 == 0 and A != B

    choices = {"A": range(100), "B": range(60), "C": range(40)}
    sweep = Kernel(BUMP, device=cpu).sweep(
        {}, 8, 8, out="x", defines=choices, where=condition, budget=1e-3
    )
    assert len(sweep.rows) + sweep.untried == 118_800 and not sweep.complete and len(calls) < 100


def test_a_long_sweep_is_drawn_in_a_short_table_that_expands(cpu):
    sweep = sweep_of(cpu, 0)
    rows = [dataclasses.replace(sweep.rows[1], params={"K": k}, tied=True) for k in range(10_000)]
    long = dataclasses.replace(sweep, rows=rows, axes=("K",))
    page = long._repr_html_()
    assert page.partition("<details")[0].count("<tr") == 13 and "of 10,000 rows" in page
    assert len(page) < 10**6 and len(str(long).splitlines()) < 30
