"""The explorer through its widgets, without a browser."""

import gc
import re
import weakref
from dataclasses import replace

import numpy as np

from clexplore import OptionError
from clexplore.evaluation.evaluator import exclusive
from clexplore.model.check import Check, Coverage
from tests.explorer.driving import (
    GRID,
    MOODY,
    ONES,
    A,
    enter,
    move,
    pasted,
    points,
    press,
    settled,
    stops,
    targets,
    words,
)
from tests.support import VADD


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
    assert pasted(vadd) == "%%clkernel --global 256 --local 64 --pad --let n=1000 --out c=(1000,)"
    assert "Without --expect" in words(vadd.notice) and "--let a and --let b" in words(vadd.notice)


def test_the_range_grows_where_the_data_does(opened):
    explorer = opened(
        "kernel void k(global int *x) { x[get_global_id(0)] = 1; }", {}, 64, 8, out="x"
    )
    assert "work-items 1,024" in move(explorer, explorer.inputs.global_sliders[0], 1024)
    assert explorer.measurer.data.outputs["x"].sum() == 1024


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
    assert re.search("it crashed .*segmentation fault", move(explorer, slider, 1))
    assert re.search("it ran out of time .*still running", move(explorer, slider, 2))
    assert "correct" in move(explorer, slider, 16)
    assert not x.any()


def test_a_crashing_first_point_does_not_keep_the_explorer_shut(notebook):
    cell = notebook.ok("%%clkernel --global 16 --local [1, 8] --out x --explore" + MOODY)
    assert notebook["x"].tolist() == [1] * 16 and "segmentation fault" in cell.text


def test_the_latest_move_wins_even_over_an_endless_loop(opened, cpu):
    explorer = opened(MOODY, {"x": np.zeros(16, np.int32)}, 16, 8, synchronous=False, timeout=1000)
    slider = explorer.inputs.local_sliders[0]
    slider.value = 2
    assert "measuring" in words(explorer.readout)
    for size in (4, 8, 2, 4):
        slider.value = size
    assert "group size 16" in move(explorer, slider, 16)
    assert explorer.exploration.trial.status == "ok"


def test_macros_and_sizes_become_controls(notebook):
    line = "%%clkernel -D TS=[2, 4] --let n=[8, 16] --global (n, n) --local (TS, TS) --out o"
    cell = notebook.ok(f"{line} --expect o=TS --explore" + GRID)
    assert notebook["o"].shape == (8, 8) and "clx-snapshot" in cell.html
    assert cell.html.count('class="clx-header"') == 1
    (explorer,) = notebook.shell.magics_manager.registry[
        "ClexploreMagics"
    ].session.explorers.values()
    assert "group size 4 × 4 groups 2 × 2" in move(explorer, explorer.inputs.named["TS"], 1)
    assert [slider.value for slider in explorer.inputs.local_sliders] == [4, 4]
    readout = move(explorer, explorer.inputs.named["n"], 1)
    assert "correct kernel time" in readout and "work-items 16 × 16" in readout
    assert notebook["o"].shape == (8, 8)
    move(explorer, explorer.inputs.local_sliders[1], 1)
    notebook.ok(pasted(explorer) + " --as run" + GRID)
    assert notebook["run"].ok and notebook["run"].ndrange.num_groups == (4, 16)

    gone = weakref.ref(explorer.exploration)
    del explorer
    notebook.ok(f"{line} --explore" + GRID)
    gc.collect()
    assert gone() is None


def test_a_pinned_baseline(opened):
    source = """kernel void k(global float *x) {
        float v = 1;
        for (int i = 0; i < TS; i++) v = v * 0.5f + get_global_id(0);
        x[get_global_id(0)] = v + 1;
    }"""
    explorer = opened(source, {}, 256, 64, out="x", defines={"TS": [8000, 200]})
    press(explorer, "pin")
    assert re.search(
        r"speed-up over TS 8,000.*×, faster", move(explorer, explorer.inputs.named["TS"], 1)
    )
    press(explorer, "pin")
    assert "speed-up" not in words(explorer.readout)


def test_a_narrowed_range_has_no_verdict_against_its_pin(vadd):
    press(vadd, "pin")
    assert "no verdict" not in move(vadd, vadd.inputs.local_sliders[0], 128)
    readout = move(vadd, vadd.inputs.global_sliders[0], 256)
    assert "no verdict the problems differ" in readout and "An element takes" in readout
    assert "faster" not in readout and "baseline" not in words(vadd.panes["overview"])


def test_the_simulator_gets_no_baseline(vadd, simulator):
    press(vadd, "pin")
    assert "baseline" in words(vadd.panes["overview"])
    assert "simulation time" in move(vadd, vadd.inputs.device, simulator)
    assert "baseline" not in words(vadd.panes["overview"]) + words(vadd.readout)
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
    explorer = opened(source, {}, [2], [2, 1, 4], out="x", expect=expect, repeat=2)
    press(explorer, "fill")
    move(explorer, explorer.inputs.local_sliders[0], 2)
    explorer.measurer.look(explorer.exploration.setting)
    right["x"] = 2
    assert "2 of 2 elements of x differ" in move(explorer, explorer.inputs.local_sliders[0], 1)


def test_check_reports_on_a_crashing_choice(opened, simulator):
    explorer = opened(MOODY, {"x": np.zeros(16, np.int32)}, 16, 1)
    press(explorer, "check")
    assert "Checked" in words(explorer.readout) and "line 4" in words(explorer.readout)


def test_the_still_picture_speaks_of_keywords(vadd, capsys):
    exploration, trial = vadd.exploration, vadd.exploration.trial
    partial = Check(
        exploration.sights[trial.point].ndrange, (), (Coverage("races", 1, "time ran out"),)
    )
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


def test_the_stops_have_every_divisor_and_the_preferred_multiples(vadd):
    multiple = vadd.measurer.data.prepared.launch.signature.preferred_multiple
    local = set(stops(vadd.inputs.local_sliders[0]))
    assert {n for n in range(1, 1001) if 1000 % n == 0} <= local
    assert set(range(multiple, min(32 * multiple, 1000), multiple)) <= local


def test_every_size_that_an_error_recommends_is_a_stop(vadd):
    offered = move(vadd, vadd.inputs.pad, False).partition("that divides 1000:")[2]
    sizes = {int(size) for size in re.findall(r"\d+", offered)}
    assert len(sizes) > 2 and sizes <= set(stops(vadd.inputs.local_sliders[0]))


def test_any_number_can_be_typed_and_the_global_stops_follow(vadd):
    move(vadd, vadd.inputs.pad, False)
    assert "group size 37" in enter(vadd, "local-0", " 37 ")
    assert vadd.inputs.local_sliders[0].value == 37
    *legal, own = stops(vadd.inputs.global_sliders[0])
    assert own == 1000 and legal[-1] == 999 and not any(size % 37 for size in legal)
    assert "groups 27" in move(vadd, vadd.inputs.global_sliders[0], 999)
    for text in ("many", "0", "-4", "1.5", "1e400", "9" * 30):
        assert "groups 27" in enter(vadd, "local-0", text) and "✗" in words(vadd.notice)


def test_a_typed_range_that_is_larger_is_not_excused(opened):
    explorer = opened(ONES, {"x": np.zeros(32, np.int32)}, 8, 8, expect={"x": np.arange(32) < 8})
    assert "goes past" not in words(explorer.readout)
    assert re.search("wrong result.* goes past the cell's own", enter(explorer, "global-0", "16"))


def test_a_typed_range_that_is_larger_runs_over_the_same_data(vadd, notebook):
    readout = enter(vadd, "global-0", "2000")
    assert re.search("✓ correct.* work-items 2,000 .* goes past the cell's own", readout)
    notebook.set(a=A, b=A)
    notebook.ok(pasted(vadd) + VADD)
    assert "--global 2000" in pasted(vadd) and notebook["c"].shape == (1000,)


def test_floats_and_names_are_controls_and_the_output_follows(notebook, from_cell):
    notebook.set(up=np.arange(4, dtype="f4"), down=-np.arange(4, dtype="f4"))
    explorer = from_cell(
        "--global 4 --local 4 --let zoom=list(np.linspace(0.1,0.3,3,dtype='f4')) "
        "--let x=[up, down] --out y --show y",
        "\nkernel void k(global float *x, global float *y, float zoom) {"
        "y[get_global_id(0)] = zoom * x[get_global_id(0)]; }",
    )
    named = explorer.inputs.named
    assert [label for label, _ in named["zoom"].options] == ["0.1", "0.2", "0.3"]
    assert [label for label, _ in named["x"].options] == ["up", "down"]
    assert words(explorer.result).endswith("0.1 0.2 0.3")
    move(explorer, named["x"], 1)
    enter(explorer, "pick-zoom", "0.25")
    assert words(explorer.result).endswith("-0.25 -0.5 -0.75")
    assert explorer.inputs.named["zoom"].index == 2
    assert "--let zoom=np.float32(0.25) --let x=down" in pasted(explorer)


def test_a_click_on_a_chart_goes_there(vadd):
    vadd.enter(targets(vadd)["global 1000, local 128: not measured yet"])
    assert "group size 128" in settled(vadd) and vadd.inputs.local_sliders[0].value == 128


def test_a_wrong_result_is_no_baseline_and_has_no_speed_up(opened):
    explorer = opened(MOODY, {"x": np.zeros(16, np.int32)}, 16, 4, expect={"x": 1})
    assert "cannot be the baseline" in press(explorer, "pin")
    move(explorer, explorer.inputs.local_sliders[0], 8)
    assert press(explorer, "pin") == ""
    assert "speed-up" not in move(explorer, explorer.inputs.local_sliders[0], 4)


def test_a_pin_goes_when_check_faults_it_and_the_finding_stays(opened, simulator):
    explorer = opened("kernel void k(global int *x) {\n x[0]++; }", {}, 2, 2, out={"x": 1})
    press(explorer, "pin")
    assert "Unpinned" in press(explorer, "check") and explorer.exploration.baseline is None
    move(explorer, explorer.inputs.local_sliders[0], 1)
    explorer.tabs.selected_index = 1
    assert "data race" in move(explorer, explorer.inputs.local_sliders[0], 2)


def test_a_clean_check_stays_too(opened, simulator):
    explorer = opened(ONES, {}, [2], 2, out="x", repeat=2)
    press(explorer, "check")
    press(explorer, "fill")
    move(explorer, explorer.inputs.local_sliders[0], 1)
    assert "Checked" in move(explorer, explorer.inputs.local_sliders[0], 2)


def test_the_right_value_is_copied_too(opened):
    right = np.ones(2, np.int32)
    explorer = opened(ONES, {}, 2, 2, out="x", expect={"x": right})
    right[:] = 5
    assert "correct" in move(explorer, explorer.inputs.local_sliders[0], 1)


def test_right_values_that_do_not_follow_a_let_are_named(opened):
    source = "kernel void k(global int *x, int n) { x[get_global_id(0)] = n; }"
    fixed = opened(source, {}, 2, 2, out="x", let={"n": [1, 2]}, expect={"x": 1})
    assert "does not use" not in words(fixed.readout)
    assert re.search("wrong result.* does not use n,", move(fixed, fixed.inputs.named["n"], 1))
    expect = {"x": lambda n: min(n, 2)}
    tied = opened(source, {}, 2, 2, out="x", let={"n": [1, 2, 3]}, expect=expect)
    assert "✓ correct" in move(tied, tied.inputs.named["n"], 1)
    readout = move(tied, tied.inputs.named["n"], 2)
    assert "wrong result" in readout and "does not use" not in readout


def test_an_output_keeps_its_size_where_the_kernel_has_its_width_written_in(opened):
    source = "kernel void k(global int *x) { x[4 * get_global_id(1) + get_global_id(0)] = 1; }"
    explorer = opened(source, {}, (4, 4), (2, 2), out="x")
    assert stops(explorer.inputs.global_sliders[0]) == [2, 4]
    assert "covers 50" in move(explorer, explorer.inputs.global_sliders[0], 2)
    assert re.search("crashed.* goes past the cell's own", enter(explorer, "global-1", "6"))


def test_a_time_out_on_the_simulator_is_put_down_to_its_slowness(opened, simulator):
    source = "kernel void k(volatile global int *x) { for (int i = 0; i < 9999999; i++) *x = i; }"
    explorer = opened(source, {}, 1, 1, out="x", timeout=0.5, repeat=1)
    readout = move(explorer, explorer.inputs.device, simulator)
    assert "far slower than any device" in readout and "never ends" not in readout


def test_buttons_pressed_during_a_build_are_for_the_new_choice(opened):
    explorer = opened(ONES, {}, [2], 2, out="x", defines={"TS": [1, 2]}, synchronous=False)
    with exclusive():
        explorer.enter({"pick-TS": "7"})
        explorer.buttons["pin"].click()
        explorer.buttons["line"].click()
    settled(explorer)
    assert explorer.exploration.baseline.label.startswith("TS 7")
    assert "-D TS=7" in words(explorer.notice)


def test_the_cause_of_a_wrong_result_stays_when_the_choice_is_run_again(opened, monkeypatch):
    monkeypatch.delenv("CLEXPLORE_EXPERIMENTS", raising=False)
    source = "kernel void k(global int *x) { int i = get_global_id(0); x[i] = i; }"
    right = np.arange(16).reshape(4, 4).T
    explorer = opened(source, {}, [16], [2, 4], out={"x": (4, 4)}, expect={"x": right})
    before = words(explorer.readout)
    assert explorer.exploration.trial.causes
    move(explorer, explorer.inputs.local_sliders[0], 4)
    move(explorer, explorer.inputs.local_sliders[0], 2)
    explorer.tabs.selected_index = 1
    assert words(explorer.readout) == before


def test_without_a_thread_an_interrupt_is_a_cancel(opened):
    def right(local_size):
        if local_size == 1:
            raise KeyboardInterrupt
        return 1

    explorer = opened(ONES, {}, [2], [2, 1], out="x", expect={"x": right})
    press(explorer, "fill")
    readout = move(explorer, explorer.inputs.local_sliders[0], 1)
    assert "stopped" in readout and "measuring" not in readout + explorer.status.value


def test_what_a_smaller_range_cannot_verify_neither_wins_nor_is_pinned(opened):
    source = "kernel void k(global int *x) { x[get_global_id(0)] = 1 + get_local_size(0) / 4; }"
    explorer = opened(source, {"x": np.zeros(8, "i4")}, 8, [4, 2, 1], expect={"x": 1}, repeat=6)
    assert "may be wrong" in enter(explorer, "global-0", "4")
    assert "cannot be the baseline" in press(explorer, "pin")
    press(explorer, "fill")
    assert "fastest" not in words(explorer.readout)
    assert "of 2 choices" in move(explorer, explorer.inputs.local_sliders[0], 2)


def test_the_baseline_has_the_time_of_its_own_point(vadd):
    press(vadd, "pin")
    trial = vadd.exploration.trial
    vadd.measurer.record_timing(replace(trial, timing=replace(trial.timing, median_ns=777_000)))
    assert re.search(r"77\d ns there", move(vadd, vadd.inputs.global_sliders[0], 256))


def test_a_narrowed_range_over_other_data_has_no_time_for_an_element(from_cell):
    explorer = from_cell("--let n=[4, 8] --global n --local 2 --arg x=np.zeros(n,'i4')", ONES)
    press(explorer, "pin")
    assert "An element takes" in move(explorer, explorer.inputs.named["n"], 1)
    readout = enter(explorer, "global-0", "2")
    assert "another problem" in readout and "An element takes" not in readout


def test_sizes_that_a_macro_makes_impossible_are_an_error(from_cell):
    explorer = from_cell("-D W=[2, 4] --global 8 --local W --out x", ONES)
    for text in ("0", "-2"):
        assert "illegal" in enter(explorer, "pick-W", text)
    assert "group size 2" in enter(explorer, "pick-W", "2")
