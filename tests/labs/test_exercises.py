"""Every solution passes, and a typical mistake in it fails for the right reason.

The stubs are in the notebooks, so test_notebooks.py sees that they fail.
"""

from pathlib import Path

import pytest

from clexplore.labs import exercises

SOLUTIONS = Path(__file__).with_name("solutions")
BARRIER = "barrier(CLK_LOCAL_MEM_FENCE);"

# What a student writes in place of a piece of the solution, and a finding that it must get:
# a kind, or words of its message.
MISTAKES = {
    "fahrenheit": ("9.0f / 5.0f", "9 / 5", "elements of fahrenheit differ"),
    "saxpy": (" + y[i]", "", "elements of y differ"),
    "reverse": ("n - 1 - i", "n - i", "out-of-bounds"),
    "outer": ("y * w + x", "y * h + x", "elements of table differ"),
    "voxels": (" || z >= d", "", "out-of-bounds"),
    "fused": ("sqrt(across * across + up * up)", "across + up", "elements of radius differ"),
    "newton": ("s < steps", "s <= steps", "elements of root differ"),
    "any_size": ("i = get_global_id(0)", "i = get_local_id(0)", "left them as they were"),
    "four_each": ("k < n", "k < 0", "left it as it was"),
    "collatz": ("count = 0", "count = 1", "elements of steps differ"),
    "balanced": ("(n + 1) / 2", "n / 2", "left it as it was"),
    "row_sums": (
        "sum += m[y * w + x];",
        "sums[y] = sum += m[y * w + x];",
        "write accesses to sums",
    ),
    "polynomial": ("sum * at", "sum * x[i]", "read accesses to x"),
    "coalesce": (
        "int i = get_global_id(0); i < n; i += get_global_size(0)",
        "int m = (n + 63) / 64, i = get_global_id(0) * m, end = min(i + m, n); i < end; i++",
        "times the segments",
    ),
    "transpose": ("[32][33]", "[32][32]", "passes where one would do"),
    "group_max": ("-INFINITY", "0", "of largest differs"),
    "exclusive_scan": (f"{BARRIER}\n        scratch[l] +=", "scratch[l] +=", "data-race"),
    "count_above": ("atomic_inc(count)", "count[0]++", "data-race"),
    "digits": ("for (int d = l; d < 10; d += size) ours[d] = 0;", "", "uninitialized"),
    "mend_smooth": ("min(i + 1, n - 1)", "min(i + 1, n)", "out-of-bounds"),
    "mend_average": (
        "count[i] == 0 ? 0 : total[i] / count[i]",
        "(count[i] != 0) * (total[i] / count[i])",
        "division-by-zero",
    ),
    "mend_rotate": ("if (i < n) part[l]", "if (i >= n) return; part[l]", "barrier-divergence"),
    "unrolled_dot": ("k + 3 < w", "k < w", "out-of-bounds"),
    "filter": ("TAPS=5", "TAPS=4", "elements of y differ"),
    "tiled_matmul": (f"{BARRIER}\n    }}", "}", "data-race"),
    "blur": ("clamp(x + dx, 0, w - 1)", "x + dx", "out-of-bounds"),
}


def solution(name):
    return (SOLUTIONS / f"{name}.cl").read_text()


def test_every_exercise_has_a_solution_a_mistake_and_hints():
    assert len(exercises.ALL) >= 20
    assert set(exercises.ALL) == set(MISTAKES) == {path.stem for path in SOLUTIONS.glob("*.cl")}
    assert all(len(exercise.hints) >= 2 for exercise in exercises.ALL.values())


@pytest.mark.parametrize("name", exercises.ALL)
def test_the_solution_passes(notebook, simulator, name):
    cell = notebook.ok(f"%%clkernel --as graded\n{solution(name)}")
    assert notebook["graded"].ok, cell.text
    assert "[✓ passed]" in cell.text
    assert "Hint" not in cell.html


@pytest.mark.parametrize("name", exercises.ALL)
def test_a_typical_mistake_fails(notebook, simulator, name):
    right, wrong, expected = MISTAKES[name]
    assert solution(name).count(right) == 1
    cell = notebook.ok(f"%%clkernel --as graded\n{solution(name).replace(right, wrong)}")
    findings = notebook["graded"].findings
    assert "[✗ not yet]" in cell.text
    assert any(expected == each.kind or expected in each.message for each in findings), cell.text


def test_the_solutions_pass_on_a_gpu(notebook, gpu):
    """Lenient about the checker alone: a machine with a GPU may well lack it."""
    for name in exercises.ALL:
        cell = notebook.ok(f"%%clkernel --device gpu --as graded\n{solution(name)}")
        assert {each.kind for each in notebook["graded"].findings} <= {"not-checked"}, cell.text
