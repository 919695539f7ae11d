"""@clexplore.pipeline: device arrays, launches, and what goes wrong."""

import _thread
import copy
import threading
import traceback
from dataclasses import replace

import numpy as np
import pytest

import clexplore
from clexplore import (
    ArgumentError,
    DeviceError,
    KernelFault,
    KernelTimeout,
    LaunchError,
    OptionError,
)
from clexplore.engine import protocol
from clexplore.engine.supervisor import Worker
from clexplore.pipelines import recorder, workspace
from tests.pipelines.programs import kernels, pipelines
from tests.support import device_of, needs_endless_loops

INTS = np.arange(8, dtype=np.int32)


@pytest.fixture
def k(cpu):
    return kernels(cpu)


@pytest.fixture
def requests(monkeypatch):
    sent, request = [], Worker.request
    monkeypatch.setattr(Worker, "request", lambda *a: sent.append(a[1]) or request(*a))
    return sent


def test_device_arrays(device):
    k = kernels(device)

    @clexplore.pipeline
    def work(x):
        twin, sevens = x.copy(), clexplore.empty((2, 4), np.int32)
        sevens.fill(7)
        k.bump[8](twin, by=10)
        assert (twin.shape, twin.dtype, twin.size, twin.get()[1]) == ((8,), np.int32, 8, 11)
        host = np.full(8, 3)
        x.set(host)
        host[:] = 0
        k.bump[8](x, 1)
        again = clexplore.zeros_like(x)
        again.set(twin)
        return {"twin": again, "sevens": sevens, "pair": (x, 2.5), "count": 3}

    outputs = work.run({"x": INTS}, repeat=2).outputs
    assert (outputs["twin"] == INTS + 10).all() and (outputs["sevens"] == np.full((2, 4), 7)).all()
    assert (outputs["x"] == 4).all() and outputs["count"] == 3 and outputs["pair"][1] == 2.5
    assert INTS.tolist() == list(range(8))
    assert (work(INTS)["pair"][0] == 4).all() and work(INTS)["count"] == 3


def test_the_python_runs_once_and_launches_go_in_one_batch(k, requests):
    calls = []

    @clexplore.pipeline
    def work(x):
        calls.append(1)
        for _ in range(50):
            k.bump[8](x, 1)

    work.run({"x": INTS}, repeat=1)
    played = [r for r in requests if isinstance(r, protocol.Execute | protocol.Sample)]
    assert calls == [1] and [len(each.script.commands) for each in played] == [50, 50]


def test_arguments_are_converted_as_in_a_cell(k):
    @clexplore.pipeline
    def work(y):
        k.mix_in[4](y, 2, 0.5, [2, 4, 6, 8])
        later = y.copy()
        later.fill(1)
        k.mix_in[4](y, 1, 1, later)

    y = np.arange(4.0)
    run = work.run({"y": y}, expect={"y": 3 * y + 2}, repeat=2)
    assert run.ok and run.outputs["y"].dtype == np.float64 and "converted to float32" in str(run)


def test_two_numbers_are_a_2d_range_only_for_a_2d_kernel(k):
    @clexplore.pipeline
    def work(u):
        k.heat[4, 4](u, u.copy(), 4)
        k.bump[4, 4](clexplore.zeros(4, np.int32), 1)

    steps = work.run({"u": np.ones((4, 4), np.float32)}, repeat=1).steps
    assert [(s.ndrange.global_size, s.ndrange.local_size) for s in steps] == [
        ((4, 4), None),
        ((4,), (4,)),
    ]


def test_temporaries_are_used_again_or_freed(k, requests, monkeypatch):
    monkeypatch.setattr(workspace, "_SPARE_COUNT", 4)

    @clexplore.pipeline
    def work(x, growth):
        for turn in range(40):
            fresh = clexplore.zeros(8 + growth * turn, np.int32)
            k.bump[8](fresh, 1)
            k.carry[8](fresh, x)
            k.bump[8](x, turn)

    for growth, made in ((0, 3), (1, 41)):
        run = work.run({"x": INTS, "growth": growth}, expect={"x": 40}, repeat=2)
        assert run.ok and len(run.schedule.uses) == made
        assert made - sum(map(len, run.schedule.frees.values())) <= 8
        assert clexplore.compare(run, run).interleaved


def test_more_memory_than_the_device_has(cpu):
    small = replace(cpu, global_mem_bytes=2**20, max_alloc_bytes=2**19)
    k = kernels(cpu)

    @clexplore.pipeline
    def work(count, keep):
        held = []
        for turn in range(20):
            held[keep * turn :] = [clexplore.zeros(count + turn, np.int32)]
            k.bump[8](held[-1], 1)

    assert work.run({"count": 10**5, "keep": 0}, device=small, repeat=1).ok
    with pytest.raises(LaunchError, match="together need"):
        work.run({"count": 10**5, "keep": 1}, device=small)
    with pytest.raises(LaunchError, match="largest allocation"):
        work.run({"count": 10**12, "keep": 0})


@pytest.mark.parametrize(
    ("at", "kind"), [(8, KernelFault), (2**40, KernelFault), (-1, KernelTimeout)]
)
def test_a_fault_names_the_step_the_kernel_and_the_line(k, at, kind):
    @clexplore.pipeline
    def work(x, at):
        for _ in range(3):
            k.bump[8](x, 1)
            x.get()
        k.bump[8](x, 1)
        k.poke[1](x, at)
        k.bump[8](x, 1)

    with pytest.raises(kind) as caught:
        work.run({"x": INTS, "at": at}, timeout=0.5)
    assert caught.value.step == 4 and "poke (step 4)" in str(caught.value)
    assert "test_functions.py line" in str(caught.value) and "k.poke[1](x, at)" in str(caught.value)
    assert work(INTS, 0)["x"][:2].tolist() == [2, 6]


def test_a_fault_that_the_function_swallows_still_ends_the_run(k):
    @clexplore.pipeline
    def work(x):
        k.poke[1](x, 8)
        try:
            return x.get()
        except Exception:
            return 0

    with pytest.raises(KernelFault):
        work(INTS)


def test_the_functions_own_exception_keeps_its_traceback(k):
    @clexplore.pipeline
    def work(x):
        k.bump[8](x, 1)
        return 1 / 0

    with pytest.raises(ZeroDivisionError) as caught:
        work.run({"x": INTS})
    assert traceback.extract_tb(caught.tb)[-1].line == "return 1 / 0"


def test_interrupt_stops_a_loop(k):
    needs_endless_loops(k.poke.device)

    @clexplore.pipeline
    def work(x):
        k.poke[1](x, -1)
        threading.Timer(0.3, _thread.interrupt_main).start()

    with pytest.raises(KeyboardInterrupt):
        work.run({"x": INTS}, timeout=200)
    assert pipelines(k.bump.device).scan(INTS)["x"][-1] == 28


def test_an_endless_loop_of_launches_is_refused_before_any_runs(k, requests, monkeypatch):
    monkeypatch.setattr(recorder, "MOST_LAUNCHES", 1000)

    @clexplore.pipeline
    def work(x):
        while True:
            k.bump[8](x, 1)

    with pytest.raises(OptionError, match="1,000 launches"):
        work(INTS)
    assert not any(isinstance(each, protocol.Execute) for each in requests)


@pytest.mark.parametrize(
    ("body", "kind", "words"),
    [
        (lambda k, x: k.bump[8](x), ArgumentError, "by has no value"),
        (lambda k, x: k.bump[8](x, 1, 2), ArgumentError, "takes 2 arguments"),
        (lambda k, x: k.bump[8](x, bye=1), ArgumentError, "no parameter bye"),
        (lambda k, x: k.bump[8](x, 0.5), ArgumentError, "does not fit int"),
        (lambda k, x: k.bump[8](x, x), ArgumentError, "with get()"),
        (lambda k, x: k.bump[8](3, 1), ArgumentError, "needs an array"),
        (lambda k, x: k.bump[8](INTS, 1), ArgumentError, "would be lost"),
        (lambda k, x: k.bump[8, 3](x, 1), LaunchError, "It was launched on test_functions.py"),
        (lambda k, x: x[0], OptionError, "Read it with get()"),
        (lambda k, x: bool(x > 0), OptionError, "Read it with get()"),
        (lambda k, x: x.set(INTS[:3]), ArgumentError, "has (8,)"),
        (lambda k, x: x.fill(0.5), ArgumentError, "does not fit"),
        (lambda k, x: clexplore.zeros(0), ArgumentError, "no empty buffers"),
        (lambda k, x: clexplore.queue(-1).__enter__(), OptionError, "from 0 to"),
        (lambda k, x: None, OptionError, "launched no kernel"),
    ],
)
def test_mistakes_inside_are_explained(k, body, kind, words):
    with pytest.raises(kind) as caught:
        clexplore.pipeline(body).run({"k": k, "x": INTS.copy()}, device=k.bump.device)
    assert words in str(caught.value)


def test_mistakes_outside_are_explained(k):
    kept = []
    work = clexplore.pipeline(lambda x: kept.append(x) or k.bump[8](x, 1))
    work(INTS)
    for action, kind, words in [
        (kept[0].get, OptionError, "run that has ended"),
        (lambda: work(kept[0]), OptionError, "run that has ended"),
        (lambda: k.bump[8](INTS, 1), OptionError, "only inside a pipeline"),
        (lambda: clexplore.zeros(3), OptionError, "only inside a pipeline"),
        (lambda: work.run({"X": INTS}), ArgumentError, "Did you mean X"),
        (lambda: work.run({"x": INTS}, local_size=4), OptionError, "is a pipeline"),
        (lambda: work.run({"x": INTS}, expect={"y": 1}), ArgumentError, "no such output"),
    ]:
        with pytest.raises(kind, match=words):
            action()


def test_a_pipeline_runs_where_its_kernels_were_built_or_where_it_is_told():
    pocl, intel = kernels(device_of("pocl")), kernels(device_of("intel"))
    for own in (pocl, intel):
        assert (
            clexplore.pipeline(lambda k, x: k.bump[8](x, 1))
            .run({"k": own, "x": INTS}, repeat=1)
            .device
            == own.bump.device
        )
    both = clexplore.pipeline(lambda x: (pocl.bump[8](x, 1), intel.bump[8](x, 1), x)[-1])
    with pytest.raises(DeviceError, match="one device"):
        both(INTS)
    assert both.run({"x": INTS}, device=intel.bump.device, expect={"x": INTS + 2}, repeat=1).ok


def test_kernels_come_from_cells(notebook):
    notebook.ok("%%clkernel\nkernel void twice(global int *x) { x[get_global_id(0)] *= 2; }")
    notebook.ok(
        "import clexplore\n@clexplore.pipeline\ndef eight(x):\n"
        "    for _ in range(3): twice[x.size](x)\n    return x"
    )
    assert notebook["eight"](INTS)[1] == 8


SMALL = """
__kernel void scale(__global float *a, float by) { a[get_global_id(0)] *= by; }
__kernel void twice(__global const float *a, __global float *b) {
    b[get_global_id(0)] = 2 * a[get_global_id(0)] + V;
}"""
EIGHT = np.arange(1, 9, dtype=np.float32)


@pytest.fixture(scope="module")
def small(cpu):
    names = ("scale", "twice")
    return [clexplore.Kernel(SMALL, name=name, defines={"V": 0}, device=cpu) for name in names]


def test_an_inner_pipelines_numbers_set_macros(small):
    @clexplore.pipeline
    def inner(a, V):
        small[1][8](a, b := clexplore.empty(8))
        return b

    outer = clexplore.pipeline(lambda a: inner(inner(a, 10), 1))
    assert outer(EIGHT).tolist() == (4 * EIGHT + 21).tolist()


@pytest.mark.parametrize("way_out", ["copy", "get", "conversion", "reuse"])
def test_poison_is_followed_to_the_result(small, way_out):
    @clexplore.pipeline
    def part(a, size):
        if way_out == "reuse":
            small[1][8](a, clexplore.empty(8))
        b = clexplore.empty(8, np.float64 if way_out == "conversion" else np.float32)
        small[1][size](a, b)
        return b.copy() if way_out == "copy" else b.get() if way_out == "get" else b

    half, whole = (part.run({"a": EIGHT, "size": n}, poison=True, repeat=1) for n in (4, 8))
    assert whole.ok and "4 of 8 elements of result were never written" in half.findings[0].message


def test_a_dropped_arrays_answer_does_not_pass_for_a_later_one(small):
    @clexplore.pipeline
    def halfway(a):
        small[1][8](a, clexplore.empty(8))
        small[1][4](a, b := clexplore.empty(8))
        return b

    run = halfway.run({"a": EIGHT}, expect={"result": 2 * EIGHT}, repeat=1)
    assert [finding.kind for finding in run.findings] == ["wrong-result"]
    assert run.trace.column("kind").tolist() == ["kernel", "kernel"]
    assert not halfway.check({"a": EIGHT}, poison=True, repeat=1).ok


def test_no_array_is_stale(small):
    scale, twice = small

    @clexplore.pipeline
    def tangle(a):
        scale[8](converted := clexplore.to_device(np.arange(8.0)), 0)
        copy.copy(a)
        scale[8](clexplore.zeros(8), 1)
        b = clexplore.empty(8)
        for zeros in (np.full(8, -0.0, np.float32), np.zeros(8, np.float32)):
            twice[8](zeros, b)
        return converted, a, b

    run = tangle.run({"a": EIGHT}, repeat=1)
    assert run.outputs["result"][0].tolist() == [0] * 8
    assert run.outputs["result"][1].tolist() == EIGHT.tolist()
    assert run.trace.column("kind").tolist().count("upload") == 4


def test_arrays_in_containers_and_results_in_unlike_parts(small):
    @clexplore.pipeline
    def each(parts, by):
        small[0][8](parts[0], by)
        return parts[0], 3

    args = {"parts": [EIGHT]}
    assert each.run(args, let={"by": 2}, expect=lambda parts: parts[0][0] == 2, repeat=1).ok
    assert len(each.sweep(args | {"by": 2}, defines={"V": [0, 1]}, repeat=1).rows) == 2
