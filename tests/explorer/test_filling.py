"""The explorer fills itself in, gives way, and ends."""

import threading
from dataclasses import replace

import numpy as np

from clexplore.evaluation.evaluator import exclusive
from tests.explorer.driving import GRID, MOODY, ONES, move, points, press, settled, targets, words
from tests.support import eventually

LOOP = """
kernel void k(global float *x, int turns) {
    float v = 1;
    for (int i = 0; i < turns; i++) v = v * 0.5f + get_global_id(0);
    x[get_global_id(0)] = v >= 0;
}"""


def test_it_fills_itself_from_the_neighbours_outwards_and_then_rests(opened):
    threads = set(threading.enumerate())
    explorer = opened(ONES, {}, [16], 4, out="x", synchronous=False)
    settled(explorer, filled=True)
    order = [point["local"][0] for point in explorer.exploration.journal]
    assert order[0] == 4 and set(order[1:3]) == {2, 8} and set(order[3:]) == {1, 16}
    assert "★ fastest" in words(explorer.panes["overview"])
    assert "of 5 choices" in words(explorer.readout)
    assert (
        explorer.status.value == "5 of 5 choices measured" and explorer.buttons["cancel"].disabled
    )
    eventually(lambda: all(t.name != "clexplore" for t in set(threading.enumerate()) - threads))


def test_the_best_is_the_one_that_is_clearly_fastest(opened):
    turns = {"turns": [40_000, 10, 80_000]}
    local = lambda turns: 64  # noqa: E731
    explorer = opened(LOOP, {}, [256], local, out="x", let=turns)
    press(explorer, "fill")
    (best,) = explorer.exploration.rankings.values()
    assert [point["turns"] for point in best] == [10]
    assert "× the fastest's time" in words(explorer.readout)


def test_a_local_size_that_follows_a_macro_is_varied_only_by_it(from_cell):
    line = "-D TS=[1, 2, 4] --let n=4 --global [(n, n)] --local (TS, TS) --out o --expect o=TS"
    explorer = from_cell(line, GRID)
    press(explorer, "fill")
    tried = [(point["TS"], point["local"]) for point in explorer.exploration.journal]
    assert sorted(tried) == [(1, (1, 1)), (2, (2, 2)), (4, (4, 4))]


def test_only_the_listed_shapes_are_tried(from_cell):
    explorer = from_cell("-D TS=1 --let n=4 --global [(n, n)] --local [1x1, 2x2] --out o", GRID)
    press(explorer, "fill")
    assert {point["local"] for point in explorer.exploration.journal} == {(1, 1), (2, 2)}


def test_it_goes_past_what_where_excludes(from_cell):
    explorer = from_cell(
        "--global 16 --local 2 --out x --where global_size!=8 and local_size!=4", ONES
    )
    press(explorer, "fill")
    assert {"global 4, local 2", "global 32, local 2", "global 16, local 8"} <= points(explorer)
    assert "global 8, local 2: excluded" in targets(explorer)


def test_outputs_that_differ_are_marked_and_cannot_win(opened):
    explorer = opened(MOODY, {"x": np.zeros(16, np.int32)}, [16], [8, 4, 16], repeat=6)
    press(explorer, "fill")
    assert "≠ outputs differ" in words(explorer.panes["overview"])
    assert "outputs differ" not in words(explorer.readout)
    assert "outputs differ" in move(explorer, explorer.inputs.local_sliders[0], 4)
    assert all(p["local"] != (4,) for best in explorer.exploration.rankings.values() for p in best)
    assert "cannot be the baseline" in press(explorer, "pin")


def test_random_data_stays_the_same_for_all_rivals(from_cell):
    line = "--let n=[4, 8] --global n --local [1, 2, 4] --arg x=np.random.randint(0,9999,n,'i4')"
    explorer = from_cell(line, "\nkernel void k(global int *x) { x[get_global_id(0)]++; }")
    for index in (1, 0):
        move(explorer, explorer.inputs.named["n"], index)
    press(explorer, "fill")
    assert len(points(explorer)) == 4 and "≠" not in words(explorer.panes["overview"])


def test_the_budget_ends_it_and_the_button_has_none(opened):
    explorer = opened(ONES, {}, [16], 4, out="x", synchronous=False, budget=1e-9)
    settled(explorer, filled=True)
    assert explorer.status.value == "1 of 5 choices measured"
    press(explorer, "fill")
    assert len(points(explorer)) == 5


def test_it_gives_way_to_a_move_and_to_other_work(opened):
    x = np.zeros(16, np.int32)
    explorer = opened(MOODY, {"x": x}, [16], [8, 2, 16], synchronous=False, timeout=1000)
    eventually(lambda: "filling in" in explorer.status.value)
    with exclusive():  # The endless loop at local size 2 would hold this for 1,000 s.
        pass
    assert "group size 16" in move(explorer, explorer.inputs.local_sliders[0], 16)


def test_it_stands_still_while_a_cell_runs_and_then_goes_on(notebook, from_cell, opened):
    other = opened(ONES, {}, [1], 1, out="x", synchronous=False)
    explorer = from_cell("--global [16] --local 4 --out x", ONES, synchronous=False)
    notebook.set(explorer=explorer, other=other)
    notebook.ok(
        "import time\nexplorer.enter({})\nexplorer.wait()\n"
        "other.wait(filled=True)\nother.close()\nbefore = len(explorer.exploration.journal)\n"
        "time.sleep(1)\nafter = len(explorer.exploration.journal)"
    )
    assert notebook["before"] == notebook["after"] < 5
    eventually(lambda: len(points(explorer)) == 5)


def test_cancel_stops_filling_and_a_tab(opened):
    explorer = opened(ONES, {}, [16], 4, out="x", synchronous=False)
    with exclusive():
        explorer.tabs.selected_index = 1
        eventually(lambda: not explorer.buttons["cancel"].disabled)
        explorer.buttons["cancel"].click()
        before = len(explorer.exploration.journal)
    settled(explorer, filled=True)
    assert "Stopped" in words(explorer.panes["timeline"]) and explorer.buttons["cancel"].disabled
    assert len(explorer.exploration.journal) == before
    move(explorer, explorer.inputs.local_sliders[0], 8)
    assert "2 groups" in words(explorer.panes["timeline"])


def test_a_later_time_that_beats_the_winners_takes_the_star_away_until_they_meet_again(opened):
    explorer = opened(LOOP, {}, [1], lambda turns: 1, out="x", let={"turns": [400_000, 10]})
    press(explorer, "fill")
    assert "★" in words(explorer.panes["overview"])
    trial = explorer.exploration.trial
    lucky = replace(trial.timing, median_ns=1, samples_ns=(1,) * 6)
    explorer.measurer.record_timing(replace(trial, timing=lucky))
    explorer.enter({})
    assert "fastest" not in words(explorer.readout) + words(explorer.panes["overview"])
    press(explorer, "fill")
    assert "× the fastest's time" in words(explorer.readout)


def test_a_part_of_the_range_does_not_race_the_whole_of_it(from_cell):
    explorer = from_cell(
        "-D W=[1, 2] --global 64//W --local [1] --out x=64 --expect x=1",
        "\nkernel void k(global int *x) {"
        "for (int i = 0; i < W; i++) x[W * get_global_id(0) + i] = 1; }",
    )
    press(explorer, "fill")
    assert "of 2 choices" in words(explorer.readout)
    explorer.enter({"global-0": "2"})
    press(explorer, "fill")
    assert "fastest" not in words(explorer.readout) + words(explorer.panes["overview"])


def test_a_choice_that_was_forgotten_is_timed_in_full_again(opened, monkeypatch):
    explorer = opened(ONES, {}, [16, 8], [4, 8], out="x")
    press(explorer, "fill")
    monkeypatch.setattr("clexplore.explorer.problems._MOST_PROBLEMS", 0)
    for texts in ({"global-0": "8"}, {"global-0": "16", "local-0": "8"}, {"local-0": "4"}):
        explorer.enter(texts)
    assert len(explorer.exploration.trial.timing.samples_ns) > 6
    assert "fastest" not in words(explorer.readout)


def test_a_cell_that_presses_fill_in_and_waits_gets_it_whole(notebook, from_cell):
    notebook.set(explorer=from_cell("--global [16] --local 4 --out x", ONES, synchronous=False))
    notebook.ok("explorer.buttons['fill'].click()\nexplorer.wait()\nsaid = explorer.status.value")
    assert notebook["said"] == "5 of 5 choices measured"
