import numpy as np
import pytest

import clexplore
from clexplore.analysis.inspection.lines import instructions_by_line
from tests.analysis.inspection.kernels import mandelbrot, transpose

BRANCHES = """float half_of(float x) {
    return x / 2;
}
__kernel void k(__global float *x) {
    int i = get_global_id(0);
    if (i % 4 == 0)
        x[i] = half_of(x[i]) + 1;
    else if (i > 999)
        x[i] = 0;
    switch (i / 32) {
        case 0: x[i]++;
        case 1: return;
    }
    for (int j = 0; j < 3; j++) {
        if (j == 1) continue;
        x[i] *= 2;
    }
}"""

PTX = """.entry other(
.loc 1 2 1
ret;
.entry k(
.loc 1 5 9
mov.u32 %r1, %tid.x;
.loc 2 900 1
add.s32  %r2, %r1, 1;
.loc 1 6 1
ret;
"""


def by_line(run):
    return {row.line: row for row in run.lines.rows}


def test_a_mandelbrots_loop_count_is_the_sum_of_its_output(device):
    run = mandelbrot(device, 256, 200, repeat=1, inspect="lines")
    turns, rows = int(run.outputs["steps"].sum()), by_line(run)
    assert run.lines.is_exact
    assert [rows[line].executions for line in (6, 7, 8, 9)] == [256**2, *[turns] * 3]
    assert (rows[7].operations, rows[11].written_bytes) == (4 * turns, 4 * 256**2)
    assert bool(rows[7].assembly) == (device.family == "nvidia")


def test_branches_jumps_and_helpers(quick):
    kernel = clexplore.Kernel(BRANCHES, device=quick)
    run = kernel.run({"x": np.ones(96, "f4")}, 96, 32, repeat=1, inspect="lines")
    rows = by_line(run)
    assert {line: row.executions for line, row in rows.items()} == {
        **{2: 24, 5: 96, 6: 96, 7: 24, 8: 72, 9: 0, 10: 96},
        **{11: 32, 12: 64, 14: 32, 15: 96, 16: 64},
    }
    assert [rows[line].lane_use for line in (2, 5, 7, 8, 16)] == [0.25, 1, 0.25, 0.75, 1]
    assert (rows[7].read_bytes, rows[7].written_bytes, rows[7].operations) == (96, 96, 24)
    assert [(mark.kind, mark.excerpt.line) for mark in run.lines.marks][:1] == [
        ("divergent-branch", 6)
    ]
    assert "25% of the lanes" in str(run) and "25% of the lanes" in run._repr_html_()


@pytest.mark.parametrize(
    ("style", "marks"),
    [("naive", [("uncoalesced", 4)]), ("tiled", [("bank-conflict", 12)]), ("padded", [])],
)
def test_access_patterns_are_marked_at_their_lines(quick, style, marks):
    lines = transpose(quick, style, 64, repeat=1, inspect="lines").lines
    assert [(mark.kind, mark.excerpt.line) for mark in lines.marks] == marks


def test_instructions_go_to_the_line_of_the_kernel_that_they_come_from():
    assert instructions_by_line(PTX, "k") == {
        5: ["mov.u32 %r1, %tid.x", "add.s32 %r2, %r1, 1"],
        6: ["ret"],
    }
