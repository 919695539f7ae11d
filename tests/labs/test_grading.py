"""What --exercise does, on an exercise such as an instructor would write."""

import re

import numpy as np
import pytest

from clexplore import ArgumentError, BuildError, OptionError
from clexplore.binding.poison import poison
from clexplore.explorer import Explorer
from clexplore.labs import Exercise, Rule, exercises, rules

HEAD = "__kernel void twice(__global const float *x, __global float *y, int n)"
RIGHT = "if (i < n) y[i] = 2 * x[i];"


def make(**changes):
    parts = {
        "name": "twice",
        "task": "Double <x> into y.",
        "sizes": {"n": [range(65, 100, 2), 1]},
        "inputs": lambda rng, n: {"x": rng.random(n, np.float32)},
        "answer": lambda x: {"y": 2 * x},
        "local_size": 32,
        "hints": ["First <hint>.", "Second hint."],
    }
    return Exercise(**(parts | changes))


def cell(body=RIGHT, options="", head=HEAD):
    line = f"%%clkernel --exercise task --as graded {options}"
    return f"{line}\n{head} {{\nint i = get_global_id(0);\n{body}\n}}"


@pytest.fixture
def student(notebook):
    notebook.set(task=make())
    return notebook


def test_the_inputs_are_fresh_and_the_notebooks_own_are_left_alone(student):
    x, y = np.ones(3, np.float32), np.zeros(3, np.float32)
    student.set(x=x, y=y, n=3)
    student.ok(cell())
    first = student["graded"]
    student.ok(cell())
    assert first.ok
    assert not np.array_equal(first.outputs["y"][:60], student["graded"].outputs["y"][:60])
    assert student["y"] is y and not y.any() and student["n"] == 3
    assert np.isnan(first.outputs["y"]).sum() == 0


def test_an_empty_stub_fails_even_where_the_answer_is_zero(student):
    student.set(task=make(answer=lambda x: {"y": 0 * x}))
    shown = student.ok(cell(""))
    assert not student["graded"].ok
    assert "has not changed any element of y" in shown.text
    assert "y" not in student


def test_a_kernel_that_writes_nothing_in_a_later_test_is_no_stub(student):
    shown = student.ok(cell("if (i < n && n > 1) y[i] = 2 * x[i];"))
    assert "left it as it was" in shown.text and "has not changed" not in shown.text


def test_a_fault_is_found_even_if_nothing_was_written(student):
    shown = student.ok(cell("if (x[i + n] == 7.5f) y[i] = 1;"))
    assert "out-of-bounds" in [each.kind for each in student["graded"].findings]
    assert "has not changed" not in shown.text


@pytest.mark.parametrize("dtype", ["f2", "f4", "i1", "u4", "i8"])
def test_poison_is_never_zero(dtype):
    assert not (poison((2, 3), np.dtype(dtype)) == 0).any()


def test_it_shows_where_the_answer_differs(student):
    shown = student.ok(cell("if (i < n && i != 40) y[i] = 2 * x[i];"))
    assert re.search(r"y\[40\] +nan", shown.text)
    assert "poison" in shown.text
    assert "wrong elements of y" in shown.html


def test_a_later_awkward_size_catches_what_the_first_does_not(student):
    shown = student.ok(cell("if (i < n && n > 1) y[i] = 2 * x[i];"))
    assert re.search(r"✓ n = \d+ +· +✗ n = 1\b", shown.text)


def test_right_answers_with_a_fault_fail_at_its_line(student):
    student.ok(cell(f"float v = x[i];\n{RIGHT.replace('x[i]', 'v')}"))
    assert [(f.kind, f.line) for f in student["graded"].findings] == [("out-of-bounds", 4)]


def test_an_overrun_is_a_grade_and_not_an_exception(student):
    shown = student.ok(cell("y[i] = 1;"))
    assert not student["graded"].ok
    assert "past the end of y" in shown.text


def test_an_endless_loop_is_a_grade_and_not_an_exception(student):
    shown = student.ok(cell("while (((volatile __global float *)x)[0] >= 0) {}", "--timeout 0.3"))
    assert not student["graded"].ok
    assert "still running" in shown.text


def test_without_the_simulator_right_answers_pass_and_faulty_ones_do_not(student, monkeypatch):
    monkeypatch.setenv("CLEXPLORE_SIMULATOR", "0")
    assert "[✓ passed]" in student.ok(cell()).text
    assert "[✗ not yet]" in student.ok(cell(f"float v = x[i];\n{RIGHT}")).text


def test_a_rule_on_traffic_still_works(student):
    once = Rule("read x once", lambda traffic, n: rules.too_many(traffic, "read", "x", n))
    student.set(task=make(rules=[rules.COALESCED, rules.NO_BANK_CONFLICTS, once]))
    assert "✓ read x once" in student.ok(cell()).text
    assert "read accesses to x" in student.ok(cell("if (i < n) y[i] = x[i] + x[i];")).text


def test_the_shared_rules_can_be_called_with_traffic(student):
    def both(traffic):
        return rules.NO_BANK_CONFLICTS.problem(traffic=traffic) or rules.COALESCED.problem(traffic)

    student.set(task=make(sizes={"n": [97]}, rules=[Rule("be tidy", both)]))
    assert "✓ be tidy" in student.ok(cell()).text
    scattered = cell("int k = i * 8 % n; if (i < n) y[k] = 2 * x[k];")
    assert "times the segments" in " ".join(student.ok(scattered).text.split())


def test_a_rule_on_a_mistyped_array_does_not_pass_everyone(student):
    student.set(task=make(sizes={"n": [5]}, rules=[rules.shared(ys=1)]))
    assert "no array 'ys'" in student.fails(cell(), OptionError)


def test_a_launch_too_large_to_log_is_never_passed_on_trust(student):
    student.set(task=make(sizes={"n": [300_000]}, rules=[rules.COALESCED]))
    assert "[✓ passed]" in student.ok(cell()).text
    student.set(task=make(sizes={"n": [300_000]}, rules=[rules.shared(y=1)]))
    assert "could not be judged" in student.ok(cell(options='-o "-cl-opt-disable"')).text


def test_hints_come_one_at_a_time(student):
    shown = student.ok(cell(""))
    assert "First" not in shown.text
    assert re.search(
        r"<details>.*Hint 1 of 2.*First &lt;hint&gt;.*<details>.*Second.*</details>.*</details>",
        shown.html,
        re.DOTALL,
    )
    assert "<details open" not in shown.html
    assert [student.ok("task.hint()").stdout for _ in range(3)] == [
        "Hint 1 of 2: First <hint>.\n",
        "Hint 2 of 2: Second hint.\n",
        "There are no more hints.\n",
    ]


def test_other_options_apply_to_the_test_that_failed(student):
    shown = student.ok(cell("if (i < n && n > 1) y[i] = 2 * x[i];", "--show x --repeat 2"))
    assert "The launch with n = 1" in shown.text
    assert len(student["graded"].timing.samples_ns) == 2
    assert not student["graded"].ok


def test_the_answer_follows_the_explorers_local_size(student):
    student.set(task=make(answer=lambda x, local_size: {"y": local_size * x}))
    student.ok(cell(RIGHT.replace("2", "get_local_size(0)")))
    explorer = Explorer(student["graded"].plan, synchronous=True)
    explorer.inputs.local_sliders[0].value = 16
    assert explorer.exploration.setting.local_size == (16,)
    assert explorer.exploration.trial.status == "ok"
    explorer.close()


def test_quiet_shows_only_a_failure(student):
    assert student.ok(cell(options="--quiet")).text == ""
    assert "differ" in student.ok(cell("", "--quiet")).text


def test_the_cell_may_give_the_range_if_the_exercise_asks(student):
    student.set(task=make(own_range=True))
    assert "leaves the NDRange to you" in student.fails(cell(), OptionError)
    student.ok(cell(options="--global n --local 32 --pad"))
    assert student["graded"].ok
    student.ok(cell(options="--global 64 --local 32"))
    assert not student["graded"].ok


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--rtol 1e9", "settles --rtol"),
        ("--expect y=y", "settles --expect"),
        ("--global 1 --local 1", "settles --global and --local"),
        ("--let n=0", "settles --let"),
        ("--out y", "settles --out"),
        ("--arg y=2*x", "only a __local pointer"),
        ("-D n=1", "would hide"),
        ("-D K=[1, 2]", "one configuration"),
        ("--exercise 3", "not an exercise"),
        ("--exercise exercises.saxy", "Did you mean saxpy"),
    ],
)
def test_a_cell_cannot_change_the_question(student, options, words):
    assert words in student.fails(cell(options=options), OptionError)


def test_parameters_must_be_the_exercises(student):
    student.set(xs=np.ones(99, np.float32))
    message = student.fails(cell("", head=HEAD.replace("*x", "*xs")), ArgumentError)
    assert "no value for xs" in message and "supplies n, x and y" in message
    assert "belongs in y" in student.fails(cell("", head="kernel void k(int n)"), ArgumentError)
    assert "line 4" in student.fails(cell("nonsense;"), BuildError)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"inputs": lambda rng, m: {}}, "takes m"),
        ({"answer": lambda x: 2 * x}, "must give a dict"),
        ({"answer": lambda x: {"y": x.nothing}}, "twice's answer"),
        ({"inputs": lambda: {"a": 1}}, "give it a global_size"),
    ],
)
def test_an_instructors_mistake_is_explained(student, changes, words):
    student.set(task=make(**changes))
    assert words in student.fails(cell(), OptionError)


@pytest.mark.parametrize("sizes", [{}, {"n": []}, {"n": 5}, {"w": [1, 2], "h": [1]}, [1, 2]])
def test_sizes_must_line_up(sizes):
    with pytest.raises(OptionError, match="lists of one length"):
        make(sizes=sizes)


def test_an_exercise_shows_its_task_and_rules_but_no_hint():
    text = str(exercises.transpose)
    assert exercises.transpose.task in text and "no bank conflicts" in text
    assert exercises.transpose.hints[0] not in exercises.transpose._repr_html_()
