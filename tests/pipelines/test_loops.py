"""--steps, --swap and --until."""

import json

import numpy as np
import pytest

from clexplore import ArgumentError, Kernel, KernelFault, OptionError
from clexplore.cli import main

ADD = """
kernel void add(global const int *a, global int *b, global int *c, int step) {
    int i = get_global_id(0);
    b[i] = a[i] + step;
}"""
LINE = "%%clkernel --global 4 --local 4 --out b,c --repeat 2 --as run"


@pytest.fixture
def cell(notebook):
    notebook.ok("a = np.ones(4, np.int32)")
    return notebook


@pytest.mark.parametrize(("steps", "newest", "before"), [(1, 1, 1), (2, 2, 1), (5, 11, 7)])
def test_the_newest_data_ends_under_the_first_name(cell, steps, newest, before):
    original = cell["a"]
    text = cell.ok(f"{LINE} --steps {steps} --swap a,b --expect a={newest}{ADD}").text
    assert cell["a"] is original and (original == newest).all() and (cell["b"] == before).all()
    assert len(cell["run"].steps) == steps and "correct" in text and "time of all steps" in text


def test_swaps_are_made_in_order(cell):
    cell.ok(f"{LINE} --steps 2 --arg step=5 --swap a,b --swap b,c{ADD}")
    assert [cell[name][0] for name in "abc"] == [11, 1, 6]


def test_step_is_a_name_for_arguments(cell):
    cell.ok("step = 99; frames = np.arange(12, dtype='i4').reshape(3, 4)")
    text = cell.ok(f"{LINE} --steps 3 --arg a=frames[step] --arg step=10 * step{ADD}").text
    assert cell["b"].tolist() == [28, 29, 30, 31] and "not the variable" in text


def test_until_stops_after_a_step_and_reads_only_what_it_names(cell):
    text = cell.ok(f"{LINE} --steps 100 --swap a,b --until a.min() > 10{ADD}").text
    run = cell["run"]
    assert (cell["a"] == 11).all() and len(run.steps) == 5 and "after 5 of 100 steps" in text
    assert run.trace.column("kind").tolist() == ["kernel", "download"] * 5
    assert "never held" in cell.ok(f"{LINE} --steps 3 --until b.min() < 0{ADD}").text


def test_a_count_of_steps_with_choices_is_a_size_of_the_problem(cell):
    cell.ok(f"{LINE} --let N=[2, 5] --steps N --swap a,b --expect a=1 + N * (N - 1) // 2{ADD}")
    assert cell["run"].ok and len(cell["run"].rankings) == 2


def test_every_timed_replay_starts_from_the_inputs(cpu):
    source = "kernel void k(global int *x) { if (++x[0] > 4) x[1L << 40] = 0; }"
    assert Kernel(source, device=cpu).run({}, 1, out="x", steps=4, repeat=5).outputs["x"] == 4


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ("--swap a,b", OptionError, "Add --steps"),
        ("--steps 0", OptionError, "1 or more"),
        ("--steps 10**9", OptionError, "1,048,576 launches"),
        ("--steps 2 --swap a", OptionError, "two different parameters"),
        ("--steps 2 --swap a,bb", ArgumentError, "no parameter bb"),
        ("--steps 2 --swap a,step", ArgumentError, "not a __global array"),
        ("--steps 2 --swap a,b --out b=5", ArgumentError, "same type and shape"),
        ("--steps 2 --offset step", OptionError, "only for arguments"),
        ("--steps 2 --slice 5", OptionError, "one long launch"),
        ("--steps 2 --until 1 > 2", OptionError, "names no array"),
        ("--steps 2 --swap a,b --until head.sum() > 0", OptionError, "a view of a"),
        ("--steps 3 --arg step=2**30 * step", ArgumentError, "at step 2"),
        ("--at 1 --watch 0", OptionError, "several steps"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(cell, options, kind, words):
    cell.ok("step = 0; head = a[:2]")
    assert words in cell.fails(f"{LINE} {options}{ADD}", kind)
    assert (cell["a"] == 1).all() and "b" not in cell


def test_an_overrun_names_its_step_and_the_next_cell_works(cell):
    source = "\nkernel void k(global int *a, int step) { a[step]++; }"
    error = cell.run(f"%%clkernel --global 1 --steps 6{source}").error
    assert isinstance(error, KernelFault) and error.step == 4 and "k (step 4) wrote" in str(error)
    cell.ok(f"%%clkernel --global 1 --steps 4{source}")
    assert (cell["a"] == 2).all()


def test_what_each_step_prints_is_shown_once(cpu):
    kernel = Kernel('kernel void k(global int *x) { printf("%d\\n", x[0]++); }', device=cpu)
    run = kernel.run({}, 1, out="x", steps=9, until=lambda x: x[0] == 3, repeat=2)
    assert run.printed == "0\n1\n2\n"


def test_the_command_line(cpu, tmp_path, capsys):
    (tmp_path / "add.cl").write_text(ADD)
    words = "--global 4 --local 4 --out b,c --arg a=np.ones(4,'i4') --steps 5 --swap a,b --json"
    arguments = ["run", str(tmp_path / "add.cl"), *words.split(), "--device", cpu.label]
    assert (
        main([*arguments, "--expect", "a=11"]) == 0 and json.loads(capsys.readouterr().out)["trace"]
    )
    assert main([*arguments, "--expect", "a=7"]) == 1


def test_an_array_made_for_each_step_has_one_buffer(cpu):
    source = "__kernel void add(__global int *sum, __global const int *term) { *sum += *term; }"
    term = {"term": lambda step: np.full(1, step, np.int32)}
    kernel = Kernel(source, device=cpu)
    run = kernel.run({"sum": np.zeros(1, np.int32)}, 1, let=term, steps=50, repeat=2)
    assert {name: array.tolist() for name, array in run.outputs.items()} == {"sum": [1225]}
    assert len(run.schedule.uses) == 3
