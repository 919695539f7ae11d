"""--watch."""

import numpy as np
import pytest

from clexplore import Kernel, KernelFault, OptionError
from clexplore.analysis.watch import FIRST_STEPS, LAST_STEPS, watch
from clexplore.views import render
from clexplore.views.watch import happening, section
from tests.analysis.check_kernels import FENCE, VALID, Case
from tests.support import device_of


def steps(case, device, work_item=(21,)):
    """Without the three of the usual first line."""
    result = watch(case.launch(device), work_item, 120)
    assert not result.failure
    return [f"{step.excerpt.line}: {happening(step)}" for step in result.steps[3:]]


def test_values_and_branches_come_in_order(quick):
    case = Case(
        """int sum = 0;
        for (int j = 0; j < 2; j++)
            sum += twice(j + i);
        if (sum > 100) out[i] = 1;
        else out[i / 2 + 1] = l ? 0.1f : 2;""",
        helpers="int twice(int x) { return 2 * x; }",
    )
    assert steps(case, quick) == [
        *("4: sum = 0", "5: j = 0"),
        *("5: j < 2 is true", "1: returns 42", "6: sum = 42", "5: j = 1"),
        *("5: j < 2 is true", "1: returns 44", "6: sum = 86", "5: j = 2"),
        *("5: j < 2 is false", "7: sum > 100 is false", "8: l is true", "8: out[11] = 0.1"),
    ]


def test_no_step_of_a_loop_around_a_barrier_is_lost_on_pocl():
    case = Case(f"for (int j = 0; j < n / 64; j++) {{ out[i] = j; {FENCE} }}")
    assert [step[3:] for step in steps(case, device_of("pocl"))] == [
        *("j = 0", "j < n / 64 is true", "out[21] = 0.0", FENCE[:-1]),
        *("j = 1", "j < n / 64 is false"),
    ]


def test_every_type_is_shown_as_itself(quick):
    case = Case(
        """char c = -3; const ulong u = -1; double d = 1.0 / 3; bool b = i; uchar w = 255; w++;
        float3 v = (float3)(1, 2, 0.5f); v.yz = 7; S s = {1}; S t = s; t.x[1] = 4;
        __global float *p = out + i; *p = 3; p = 0; if (p) return;""",
        helpers="typedef struct { int x[2]; } S;",
    )
    assert [step[3:] for step in steps(case, quick)] == [
        *("c = -3", f"u = {2**64 - 1}", "d = 0.3333333333333333", "b = true", "w = 255", "w = 0"),
        *("v = (1.0, 2.0, 0.5)", "v.yz = (7.0, 7.0)", "t = a struct", "t.x[1] = 4"),
        *("p = a pointer", "*p = 3.0", "p = NULL", "p is false"),
    ]


def test_side_effects_happen_once(quick):
    case = Case(
        """int j = 0, p[2][3], x;
        x = p[j++][2] = 5;
        do --j; while (j > 0);
        switch (j) { case 1 - 1: SWAP(j, x); }
        if (x) SWAP(j, x); else return;""",
        helpers="#define SWAP(a, b) do { int t = a; a = b; b = t; } while (0)",
    )
    assert [step[3:] for step in steps(case, quick)] == [
        *("j = 0", "j = 1", "p[0][2] = 5", "x = 5", "j = 0", "j > 0 is false"),
        *("j is 0", "t = 0", "j = 5", "x = 0", "x is false", "returns"),
    ]


def test_its_group_runs_with_it(quick):
    case = Case(f"__local int t[16];\nt[l] = i;\n{FENCE}\nints[i] = t[15 - l];")
    assert steps(case, quick)[-2:] == [f"6: {FENCE[:-1]}", "7: ints[21] = 26"]


def test_it_sees_what_other_groups_wrote(quick):
    case = Case("int before = atomic_inc(ints);", size=4, local=1)
    seen = {steps(case, quick, (i,))[0] for i in range(4)}
    assert len(seen) > 1


@pytest.mark.parametrize("name", list(VALID)[::6])
def test_watching_changes_no_result(quick, name):
    """A watch holds its copy's outputs against the kernel's, and cautions if they differ."""
    launch = VALID[name].launch(quick)
    result = watch(launch, (1,) * launch.ndrange.dimensions, 120)
    assert result.steps and not result.failure and not result.cautions


def test_a_long_run_keeps_its_start_and_its_end(quick):
    result = watch(Case("for (int j = 0; j < 500; j++) {}\nout[i] = 9;").launch(quick), (0,), 120)
    assert result.total_steps == 3 + 1 + 501 + 500 + 1
    assert len(result.steps) == FIRST_STEPS + LAST_STEPS
    assert happening(result.steps[-1]) == "out[0] = 9.0"
    assert "806 steps left out" in render.text([section(result)])


def test_a_stray_read_is_pointed_out(quick):
    result = watch(Case("out[i] = a[i - 1];").launch(quick), (0,), 120)
    assert "reads outside an array on line 4" in result.cautions[0]


def test_an_endless_loop_is_stopped(quick):
    result = watch(Case("while (n) {}").launch(quick), (0,), 0.5)
    assert "loop that never ends" in result.remedy and result.steps


@pytest.mark.parametrize("work_item", [5, (8, 0), (0, -1), (0, 0, 0), 1.5])
def test_a_work_item_that_does_not_exist(quick, work_item):
    kernel = Kernel("__kernel void k(int n) {}", device=quick)
    with pytest.raises(OptionError, match=r"from \(0, 0\) to \(7, 3\)|needs an integer"):
        kernel.run({"n": 1}, (8, 4), watch=work_item)


def test_in_a_cell(notebook):
    cell = notebook.ok(
        "%%clkernel --global 8,4 --offset 10,0 --out x --watch 13,2 --budget 120 --repeat 1\n"
        "__kernel void k(__global int *x) {\n"
        "  x[get_global_id(1) * 8 + get_global_id(0) - 10] = get_global_id(0) < 99;\n}"
    )
    assert "Work-item (13, 2)" in cell.text
    assert "1     3  x[19] = 1" in cell.text
    assert notebook["x"].all()


def test_the_steps_survive_a_fault_on_the_device(cpu):
    kernel = Kernel(
        "__kernel void k(__global int *x) {\n x[get_global_id(0) + 1] = 7;\n}", device=cpu
    )
    with pytest.raises(KernelFault, match=r"line 2: x\[4\] = 7"):
        kernel.run({"x": np.zeros(4, np.int32)}, 4, watch=3, budget=120)
