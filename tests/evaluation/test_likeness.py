"""A speed-up is claimed only for the same problem, live or loaded."""

import dataclasses
import json

import numpy as np
import pytest

import clexplore
from clexplore import Kernel
from tests.support import ROOT

N = 4096
SOURCE = """
#define EACH(i) for (int i = get_global_id(0), once = 1; once && i < n; once = 0)
kernel void add(global const float *a, global const float *b, global float *c, int n) {
    EACH(i) c[i] = a[i] + b[i];
}
kernel void add4(global const float4 *a, global const float4 *b, global float4 *c, int n) {
    EACH(i) c[i] = a[i] + b[i];
}
kernel void renamed(global const float *p, global const float *q, global float *r, int n) {
    EACH(i) r[i] = (p[i] + q[i]) * 3 / 3;
}
kernel void subtract(global const float *a, global const float *b, global float *c, int n) {
    EACH(i) c[i] = a[i] - b[i];
}
kernel void total(global const float *a, global float *part, int n, int each) {
    float sum = 0;
    int g = get_global_id(0);
    for (int i = g * each; i < (g + 1) * each && i < n; i++) sum += a[i];
    part[g] = sum;
}
kernel void fill(global float *c, int turns) {
    float v = 1;
    for (int k = 0; k < turns; k++) v = 0.5f * v + get_global_id(0);
    c[get_global_id(0)] = v;
}"""
STRIDING = """kernel void largest(global const float *a, global float *part, int n) {
    float most = 0;
    for (int i = get_global_id(0); i < n; i += get_global_size(0)) most = fmax(most, a[i]);
    part[get_global_id(0)] = most;
}"""
A, B = np.random.default_rng(0).random((2, N), dtype=np.float32) + 1


def launch(device, name, items, local=None, **changes):
    kernel = Kernel(STRIDING if name == "largest" else SOURCE, name, device=device)
    options = {key: changes.pop(key) for key in ("out", "pad") if key in changes}
    values = {"a": A, "b": B, "p": A, "q": B, "n": N} | changes
    names = [parameter.name for parameter in kernel.signature.parameters]
    new = {name: N if name != "part" else items for name in names if name in ("c", "r", "part")}
    options.setdefault("out", {name: size for name, size in new.items() if name not in values})
    args = {name: values[name] for name in names if name in values}
    return kernel.run(args, items, local, repeat=6, **options)


def case(name, items, local=None, **changes):
    return lambda device: launch(device, name, items, local, **changes)


ADD, TOTAL = case("add", N), case("total", 64, each=64)
PADDED = {name: np.pad(array, (0, 904)) for name, array in (("a", A), ("b", B))}
SAME = {
    "itself": (ADD, ADD, True),
    "four each": (ADD, case("add4", N // 4, n=N // 4, out={"c": N // 4}), True),
    "a padded range": (ADD, case("add", N + 64), True),
    "padded by the option": (ADD, case("add", N, 48, pad=True), True),
    "padded arrays": (ADD, case("add", N, **PADDED, out={"c": 5000}), None),
    "other names and rounding": (ADD, case("renamed", N), "close"),
    "another answer": (ADD, case("subtract", N), False),
    "other values": (ADD, case("add", N, b=B + 1), None),
    "fewer partial sums": (TOTAL, case("total", 16, each=256), None),
    "partial sums in one array": (TOTAL, case("total", 16, each=256, out={"part": 64}), None),
    "partial maxima": (case("largest", 64), case("largest", 8), None),
    "a longer loop": (
        case("fill", N, turns=2),
        case("fill", N, turns=3),
        False,
    ),
}
OTHER = {
    "smaller arrays": (ADD, case("add", 64, a=A[:64], b=B[:64], n=64, out={"c": 64})),
    "slightly smaller arrays": (
        ADD,
        case("add", 3900, a=A[:3900], b=B[:3900], n=3900, out={"c": 3900}),
    ),
    "a smaller n": (ADD, case("add", N, n=64)),
    "a narrower range": (ADD, case("add", 64)),
    "another kernel on a narrower range": (ADD, case("add4", 64, n=N // 4, out={"c": N // 4})),
    "a smaller n, with the answer there": (ADD, case("add", N, n=64, c=A + B)),
    "a narrower range, with the answer there": (ADD, case("add", 64, c=A + B)),
    "a sum of a smaller n": (TOTAL, case("total", 64, each=64, n=1000)),
    "a sum over a narrower range": (TOTAL, case("total", 32, each=64)),
    "a sum of ones over a narrower range": (
        case("total", 64, each=64, a=np.ones(N, np.float32)),
        case("total", 32, each=64, a=np.ones(N, np.float32)),
    ),
    "maxima of a smaller n": (case("largest", 64), case("largest", 64, n=N // 2)),
    "the same maximum of a smaller n": (
        case("largest", 1, a=np.sort(A)[::-1]),
        case("largest", 1, a=np.sort(A)[::-1], n=64),
    ),
    "no inputs": (case("fill", N, turns=2), case("fill", 64, turns=2, out={"c": 64})),
}


def reloaded(result, folder, **options):
    result.save(folder / "result.json", **options)
    return clexplore.load(folder / "result.json")


@pytest.fixture(autouse=True)
def stored_samples_only(monkeypatch):
    monkeypatch.setattr("clexplore.evaluation.compare._LONGEST_TO_TIME_AGAIN_NS", 0)


@pytest.mark.parametrize("name", SAME)
def test_another_way_to_do_one_job_is_the_same_problem(cpu, name, tmp_path):
    *makers, agree = SAME[name]
    one, other = (make(cpu) for make in makers)
    for pair in ((one, other), (other, one)):
        live = clexplore.compare(*pair)
        assert live.same_problem and live.verdict != "unknown", live
        assert live.outputs_agree is (True if agree == "close" else agree), live
    loaded = clexplore.compare(reloaded(one, tmp_path), reloaded(other, tmp_path))
    assert loaded.same_problem and loaded.outputs_agree is (None if agree == "close" else agree)
    whole = clexplore.compare(reloaded(one, tmp_path, outputs=True), other)
    assert whole.outputs_agree is live.outputs_agree


@pytest.mark.parametrize("name", OTHER)
def test_less_data_is_another_problem(cpu, name, tmp_path):
    one, other = (make(cpu) for make in OTHER[name])
    for pair in ((one, other), (other, one), (reloaded(one, tmp_path), reloaded(other, tmp_path))):
        found = clexplore.compare(*pair)
        assert (found.same_problem, found.verdict, found.outputs_agree) == (False, "unknown", None)
        assert "The problems differ" in str(found).splitlines()[1]
        assert "for each element" in str(found) and "faster" not in found._repr_html_()


def test_differing_outputs_are_said_first(device):
    found = clexplore.compare(ADD(device), launch(device, "subtract", N))
    assert "The outputs differ" in str(found).splitlines()[1] and "`expect`" in str(found)


def test_a_kernel_that_finds_the_answer_in_place_is_not_said_to_agree(cpu):
    assert clexplore.compare(ADD(cpu), launch(cpu, "add", N, c=A + B)).outputs_agree is None


def test_a_sweep_stands_for_the_problem_of_its_best_row(cpu, tmp_path):
    sweep = Kernel(SOURCE, "add", device=cpu).sweep(
        {"a": A, "b": B}, lambda n: n, [16, 64], let={"n": [64, N]}, out={"c": N}, repeat=6
    )
    for result in (sweep, reloaded(sweep, tmp_path)):
        assert clexplore.compare(result, ADD(cpu)).outputs_agree is True
        assert not clexplore.compare(result, launch(cpu, "add", 64, n=64)).same_problem


def test_a_file_with_no_footprint_goes_by_its_transfers(cpu, tmp_path):
    ADD(cpu).save(file := tmp_path / "old.json")
    data = json.loads(file.read_text())
    data.pop("footprint")
    file.write_text(json.dumps(data))
    old = clexplore.load(file)
    assert clexplore.compare(old, SAME["four each"][1](cpu)).same_problem
    assert not clexplore.compare(old, OTHER["smaller arrays"][1](cpu)).same_problem
    released = clexplore.load(ROOT / "tests/storage/format-1/gpu-sweep.json")
    assert clexplore.compare(released, released).same_problem


def test_views_that_both_have_stand_side_by_side(cpu):
    viewed = clexplore.load(ROOT / "tests/storage/format-1/views.json")
    spilling = dataclasses.replace(viewed, code=dataclasses.replace(viewed.code, registers=99))
    text = str(clexplore.compare(viewed, spilling, spilling))
    assert "global memory read" in text and "local memory" in text
    assert next(line for line in text.splitlines() if "registers" in line).endswith("99")
    assert "global memory read" not in str(clexplore.compare(viewed, ADD(cpu)))
