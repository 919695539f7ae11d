from dataclasses import replace

import numpy as np
import pytest

import clexplore
from clexplore.analysis.inspection import advice, inspect
from clexplore.engine import runtimes
from clexplore.model.timing import Overheads
from clexplore.source.rewriting.unused import find_unused
from tests.analysis.inspection.kernels import (
    MANDELBROT,
    MATMUL,
    TRANSPOSES,
    kinds,
    matmul,
    transpose,
    vadd,
)

SERIES = """float slow(float v) { for (int k = 0; k < 200; k++) v = v * v + 0.1f; return v; }
__kernel void k(__global const float *a, __global float *out, int turns) {
    int i = get_global_id(0);
    float x = a[i], sum = 0;
    for (int k = 0; k < turns; k++) {
        float term = x * k + 1;
        sum += term * term;
    }
    ENDING
}"""


def series(device, ending, top="", turns=200, n=256):
    kernel = clexplore.Kernel(top + SERIES.replace("ENDING", ending), device=device)
    run = kernel.run({"a": np.ones(n, "f4"), "turns": turns}, n, 32, out="out", repeat=1)
    return [finding for finding in inspect(run, []).findings if finding.kind == "removed-work"]


def on_a_gpu(run):
    """The advice that the same facts get on a GPU with one unit."""
    device = replace(run.device, kind="gpu", compute_units=1)
    return list(advice.advise(replace(run, device=device, overheads=Overheads())))


@pytest.mark.parametrize(
    "ending", ["out[i] = x;", "// out[i] = sum;", "if (0) out[i] = sum;", "sum = x; out[i] = sum;"]
)
def test_work_that_is_never_stored_is_reported_with_its_line(simulator, ending):
    (finding,) = series(simulator, ending)
    assert finding.line == 7 and [excerpt.line for excerpt in finding.excerpts] == [5, 7]
    assert "sum is never stored" in finding.message and "instructions" in finding.message
    assert finding.is_advice


def test_a_dropped_result_of_a_function_is_reported(simulator):
    (finding,) = series(simulator, "out[i] = sum; slow(x);", turns=1)
    assert finding.line == 9 and "slow()" in finding.message


@pytest.mark.parametrize(
    ("top", "ending"),
    [
        ("", "out[i] = sum;"),
        ("", "if (sum < 0) out[i] = 1;"),
        ("", "out[i] = sum; sum = x; out[i] += sum;"),
        ("#define FINISH out[i] = sum\n", "FINISH; sum = x; out[i] += sum;"),
        ("", "float spare = x + 1; out[i] = sum;"),
        ("#define FINISH out[i] = sum\n", "FINISH;"),
        ("", "float spare[256]; spare[i] = x; out[i] = sum;"),
        ("", "float *p = &sum; out[i] = *p;"),
    ],
)
def test_work_that_is_stored_is_not(simulator, top, ending):
    assert series(simulator, ending, top) == []


def test_spare_ids_are_no_work(simulator):
    spare = "".join(
        f"int {name}{d} = get_{name}({d}) + 1;"
        for name in ("local_id", "group_id", "local_size", "global_size")
        for d in range(3)
    )
    assert series(simulator, f"{spare} out[i] = sum;", turns=0) == []


def test_without_oclgrind_the_device_gives_the_evidence(device, monkeypatch):
    monkeypatch.setattr(runtimes, "_oclgrind_library", lambda: None)
    (finding,) = series(device, "out[i] = x;", turns=100_000)
    assert finding.line == 7 and "The kernel takes" in finding.message


def test_suspects_in_real_kernels():
    assert [find_unused(source) for source in (MANDELBROT, MATMUL, TRANSPOSES)] == [None] * 3
    assert find_unused(MATMUL.replace("C[row * n + col] = sum;", "")).line == 10
    assert find_unused(MANDELBROT.replace("= step;", "= 1;")).loop_line == 6


def test_a_good_kernel_gets_no_advice(cpu):
    run = matmul(cpu, 192, 16, repeat=3, inspect="timeline,traffic")
    assert run.timeline.outputs == "same" and not run.traffic.unavailable
    assert [kind for kind in kinds(run) if kind != "few-groups" or cpu.compute_units < 64] == []
    assert on_a_gpu(run) == []


def test_an_awkward_group_size(device):
    (finding,) = (f for f in inspect(vadd(device, 4096, 5), []).findings if f.kind == "group-size")
    assert "A group of 5" in finding.message
    assert "group-size" not in kinds(inspect(vadd(device, 4096, 64), []))


def test_too_few_groups(cpu):
    run = vadd(cpu, 256, 64)

    def advised(units):
        return kinds(inspect(replace(run, device=replace(cpu, compute_units=units)), []))

    assert advised(16) == ["few-groups"] and advised(4) == []


def test_transfers_matter_on_a_gpu_alone(cpu):
    run = vadd(cpu, 1024, 256)
    slow = replace(run, overheads=Overheads(upload_ns=int(50 * run.timing.median_ns)))
    gpu = replace(cpu, kind="gpu", compute_units=1)
    assert kinds(inspect(replace(slow, device=gpu), [])) == ["transfer-bound"]
    assert "transfer-bound" not in kinds(inspect(slow, []))


def test_the_transposes_on_a_gpu(simulator):
    naive, tiled, padded = (
        [(f.kind, f.line) for f in on_a_gpu(transpose(simulator, style, 64, inspect="traffic"))]
        for style in ("naive", "tiled", "padded")
    )
    assert (naive, tiled, padded) == ([("uncoalesced", 4)], [("bank-conflict", 12)], [])


def test_fields_that_fill_their_segments_together_are_not_uncoalesced(simulator):
    def advised(expression):
        source = f"""kernel void k(global float4 *v, global float *out) {{
            int i = get_global_id(0); out[i] = {expression}; }}"""
        kernel = clexplore.Kernel(source, device=simulator)
        run = kernel.run({"v": np.ones((64, 4), "f4")}, 64, 32, out="out", inspect="traffic")
        return [finding.kind for finding in on_a_gpu(run)]

    assert advised("v[i].x + v[i].y + v[i].z + v[i].w") == []
    assert advised("v[i].x") == ["uncoalesced"]


def test_a_gpu_times_the_transposes_in_the_models_order(gpu):
    styles = ("naive", "tiled", "padded")
    naive, tiled, padded = (transpose(gpu, style, 4096).timing.median_ns for style in styles)
    assert naive > tiled > padded
