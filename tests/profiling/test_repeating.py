"""A repeated launch gives what it gave in the program."""

import json

import numpy as np
import pytest

import clexplore
from clexplore.model.recording import KernelSource
from clexplore.model.types import Opaque
from clexplore.profiling.arguments import _typed
from clexplore.profiling.sources import has_global_variables
from tests.support import python


def test_a_solvers_last_step(profiled, device):
    prof, found = profiled("solver", device)
    run = prof.steps[19].run(expect={"next": found["end"]}, rtol=0, atol=0, repeat=1)
    assert run.ok and run.device == device and run.ndrange == prof.steps[19].ndrange


def test_a_mistyped_argument_is_not_passed_over(profiled, cpu):
    with pytest.raises(clexplore.OptionError, match="Did you mean next"):
        profiled("solver", cpu)[0].steps[0].run({"nxet": np.zeros(4096, np.float32)})


def test_sub_buffers_offsets_aliases_local_memory_structs_and_images(profiled, device):
    prof, found = profiled("arguments", device)
    mixed, hidden, overlapping, look, _, widen, _ = prof.steps
    assert (mixed.ndrange.global_size, mixed.ndrange.offset) == ((48,), (16,))
    outputs = mixed.run(repeat=1).outputs
    assert (outputs["b"] == found["b"]).all() and (outputs["rules"] == found["rules"]).all()
    assert (hidden.run(repeat=1).outputs["to"] == found["to"]).all()
    assert (look.run(repeat=1).outputs["to"] == found["image"]).all()
    assert set(widen.run(repeat=1).outputs["words"]) == set(found["words"]) == {0x303}
    with pytest.raises(clexplore.ArgumentError, match="different views of the same memory"):
        overlapping.run()
    assert overlapping.run({"to": np.ones(8, np.int32)}, repeat=1).outputs["to"][6] == 3


def test_local_memory_grows_with_the_group_and_never_shrinks(profiled, cpu):
    mixed = profiled("arguments", cpu)[0].steps[0]
    sizes = [mixed.run(local_size=n, repeat=1).launch.arguments[5].nbytes for n in (8, 48)]
    assert sizes == [64, 192]


def test_no_spare_room_hides_an_overrun(profiled, cpu):
    given = profiled("arguments", cpu)[0].steps[6].arguments()
    assert (len(given["x"]), len(given["points"])) == (1000, 2)


def test_a_planted_overrun_is_found_at_its_line(profiled, cpu):
    run = profiled("arguments", cpu)[0].steps[4].check()
    assert [(each.kind, each.line) for each in run.findings] == [("out-of-bounds", 9)]


def test_sweeping_a_macro_against_an_answer(profiled, cpu):
    step = profiled("solver", cpu)[0].steps[0]
    expect = {"next": lambda u: u}
    sweep = step.sweep(defines={"RATE": ["0.25f", "0"]}, expect=expect, repeat=1)
    assert [row.status for row in sweep.rows] == ["wrong", "ok"]


def test_rows_that_agree_cannot_outvote_the_program(profiled, cpu):
    step = profiled("solver", cpu)[0].steps[0]
    sweep = step.sweep(defines={"RATE": ["0", "0.0f", "0.25f"]}, repeat=1)
    assert [row.status for row in sweep.rows] == ["wrong", "wrong", "ok"]
    assert sweep.comparison.outputs_agree and "program's own launch" in str(sweep)


def test_a_header_that_changed_since_is_used_as_it_was(profiled, cpu):
    step = profiled("header", cpu)[0].steps[0]
    assert set(step.run(repeat=1).outputs["x"]) == {6}
    assert set(step.run(defines={"TIMES": 5}, repeat=1).outputs["x"]) == {15}


def test_the_cell_and_the_script(profiled, cpu, notebook, run_python, tmp_path):
    prof, found = profiled("arguments", cpu)
    notebook.set(prof="taken")
    for _ in range(2):  # It starts from the same data each time.
        notebook.ok(prof.steps[0].cell())
        assert (notebook["mixed_run"].outputs["b"] == found["b"]).all()
    assert notebook["prof"] == "taken" and notebook["prof2"] is prof
    notebook.ok(prof.steps[3].cell())
    assert (notebook["look_run"].outputs["to"] == found["image"]).all()
    script = prof.steps[6].to_script() + "    print(set(outputs['x']['real'].tolist()))"
    assert run_python(cpu, "-c", script).stdout.endswith("{3.0}\n")


@pytest.mark.parametrize(
    ("program", "line"),
    [("arrays", kind) for kind in ("elementwise", "reduction", "scan")]
    + [("reikna", "reikna"), ("loopy", "loopy")],
)
def test_kernels_that_libraries_generate(profiled, cpu, program, line):
    prof, found = profiled(program, cpu)
    assert not prof.cautions
    steps = [step for step in prof.steps if step.origin.text.endswith(f"# {line}")]
    outputs = steps[-1].run(repeat=1).outputs.values()
    assert found[line].tobytes() in [each.tobytes() for each in outputs]


@pytest.mark.parametrize(
    ("text", "has_any"),
    [
        ("global int calls[(2)];", True),
        ("kernel void k() { static global int calls = 0; }", True),
        (
            "constant int n = 1; int f(int); kernel void k() { int i; static const int j = 0; }",
            False,
        ),
    ],
)
def test_global_variables_are_seen_also_in_a_header(text, has_any):
    source = KernelSource("k", '#include "k.h"', ("-cl-std=CL2.0",), pasted=text)
    assert has_global_variables(source) == has_any


def test_pyopencls_complex_numbers_come_back_as_numpys():
    numbers = np.complex64([1 + 2j, 3j])
    assert _typed(numbers.view(np.uint8), Opaque("cfloat_t", 8)).tolist() == numbers.tolist()


def test_saving_holds_the_data_only_when_asked(profiled, cpu, tmp_path):
    prof, found = profiled("solver", cpu)
    prof.save(bare := tmp_path / "bare.json")
    prof.save(whole := tmp_path / "whole.json", outputs=True)
    assert "__kernel" not in bare.read_text() and bare.stat().st_size < 16384
    assert json.loads(bare.read_text())["kernels"]["heat"]["count"] == 20
    loaded = clexplore.load(bare)
    assert loaded.steps == prof.steps and loaded.transfers == prof.transfers
    with pytest.raises(clexplore.OptionError, match="without its data"):
        loaded.steps[0].run()
    assert str(clexplore.load(whole)) == str(prof)
    assert (clexplore.load(whole).steps[19].run(repeat=1).outputs["next"] == found["end"]).all()
    draw = f"""import sys, clexplore
sys.modules["pyopencl"] = None
print(clexplore.load({str(bare)!r})._repr_html_())"""
    assert "<svg" in python(draw)


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved["devices"].clear(),
        lambda saved: saved["kept"][0].update(step=20),
        lambda saved: saved["kept"][0]["arguments"][0].update(offset=4),
    ],
)
def test_a_damaged_profile_is_refused(profiled, cpu, tmp_path, damage):
    profiled("solver", cpu)[0].save(path := tmp_path / "it.json", outputs=True)
    damage(saved := json.loads(path.read_text()))
    path.write_text(json.dumps(saved))
    with pytest.raises(clexplore.OptionError, match="is damaged"):
        clexplore.load(path)


def test_the_chrome_trace_has_every_step_and_lane(profiled, cpu):
    prof, _ = profiled("commands", cpu)
    events = json.loads(prof.to_chrome_trace())["traceEvents"]
    lanes = {each["args"]["name"] for each in events if each["name"] == "thread_name"}
    assert lanes == {"thread 0", "thread 1", "queue 0", "queue 1"}
    (launch,) = [each for each in events if each.get("cat") == "kernel"]
    assert launch["dur"] == prof.kernels["bump"].total_ns / 1000
