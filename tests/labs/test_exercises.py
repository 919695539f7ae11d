"""Every exercise passes its right answers, and fails its wrong ones for the right reason.

The stubs are in the notebooks, so test_notebooks.py sees that they fail. To keep this cheap, the
whole table runs on one runtime. `benchmarks/grading.py` runs it on any, with or without Oclgrind.
"""

from dataclasses import replace

import pytest

import clexplore
from clexplore.labs import exercises
from tests.labs.answers import (
    ANSWERS,
    INTERLEAVED_MAX,
    SOLUTIONS,
    edit,
    graded,
    misjudged,
    solution,
)
from tests.support import device_of


@pytest.fixture(scope="module")
def quickest(cpu):
    """Intel's runtime, where there is one, builds several times sooner without optimisation."""
    intel = [d for d in clexplore.devices() if d.family == "intel" and d.kind == "cpu"]
    return {"device": intel[0] if intel else cpu, "build_options": ("-cl-opt-disable",)}


def test_every_exercise_has_two_right_answers_three_wrong_ones_and_hints():
    assert set(exercises.ALL) == set(ANSWERS) == {path.stem for path in SOLUTIONS.glob("*.cl")}
    for name, answers in ANSWERS.items():
        wrong = sum(bool(answer.finding) for answer in answers)
        assert wrong >= 3 and len(answers) > wrong
        assert len(exercises.ALL[name].hints) >= 2


@pytest.mark.parametrize("name", exercises.ALL)
def test_answers_are_judged_rightly_without_the_simulator(quickest, monkeypatch, name):
    monkeypatch.setenv("CLEXPLORE_SIMULATOR", "0")
    assert misjudged(name, **quickest) == []


@pytest.mark.parametrize("name", ["collatz", "count_above"])
def test_and_with_it(quickest, simulator, name):
    assert misjudged(name, **quickest) == []


@pytest.mark.parametrize("answer", ANSWERS["count_above"][3:7], ids=["xchg", "max", "cas", "add"])
def test_a_lost_update_is_refused_where_none_is_ever_lost(simulator, answer):
    """One group alone gives the simulator's threads nothing to race on."""
    exercise = replace(exercises.count_above, sizes={"n": [64]})
    grade = graded(exercise, answer.source("count_above"), device=simulator)
    assert grade.status == "failed" and "in one atomic step" in grade.reason


def test_a_drivers_fault_does_not_cost_the_mark(monkeypatch):
    monkeypatch.setenv("CLEXPLORE_SIMULATOR", "0")
    pocl = device_of("pocl")
    grade = graded("group_max", INTERLEAVED_MAX.source("group_max"), device=pocl)
    assert grade.status == "passed", str(grade)
    if pocl.runtime_label == "PoCL 3.1":
        assert "PoCL 3.1 failed the test" in str(grade)


def test_a_broken_rule_leaves_no_ticks(quickest):
    grade = graded("transpose", ANSWERS["transpose"][-1].source("transpose"), **quickest)
    assert grade.status == "failed" and "Rule" not in str(grade)


def test_a_loop_made_with_goto_is_not_taken_for_unrolled(quickest):
    head = solution("unrolled_dot").partition("{")[0]
    loop = "float s = 0; int k = 0; top: s += m[r * w + k] * v[k]; if (++k < w) goto top; y[r] = s;"
    source = f"{head} {{ int r = get_global_id(0); if (r < h) {{ {loop} }} }}"
    assert graded("unrolled_dot", source, **quickest).status == "not checked"


def test_an_unset_private_array_is_found_without_the_simulator(quickest, monkeypatch):
    monkeypatch.setenv("CLEXPLORE_SIMULATOR", "0")
    answer = edit("y[i] = alpha", "float none[2]; none[0] = 0; y[i] = none[i % 2] + alpha")
    grade = graded("saxpy", answer.source("saxpy"), **quickest)
    assert "`none`, declared on line 4, is used before it is set" in grade.reason


def test_the_solutions_pass_on_a_gpu(gpu):
    for name in exercises.ALL:
        assert (grade := graded(name, solution(name), device=gpu)).ok, str(grade)
