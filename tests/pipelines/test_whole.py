"""What works for a launch works for a run of many steps."""

import json
import pickle
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clexplore
from clexplore import Kernel
from clexplore.analysis import sequence_advice
from clexplore.model.trace import Activity, Trace
from clexplore.views import render, script_loops
from clexplore.views import trace as trace_view
from tests.pipelines.programs import kernels, pipelines
from tests.support import python

X = np.random.default_rng(1).random(600, np.float32)
INTS = np.arange(8, dtype=np.int32)
SUM = {"result": lambda x: x.sum()}


def test_sweeps_over_macros_sizes_and_python_parameters(cpu):
    total = pipelines(cpu).total
    sweep = total.sweep({"x": X}, defines={"WG": [16, 32, 2**20]}, expect=SUM, repeat=2)
    assert [row.status == "ok" for row in sweep.rows] == [True, True, False]
    assert sweep.best.params["WG"] in (16, 32) and (sweep.kernel_name, sweep.device) == (
        "total",
        cpu,
    )
    sized = total.sweep(
        {"x": lambda n: X[:n]}, let={"n": [40, 600], "WG": [16, 32]}, expect=SUM, repeat=2
    )
    assert sized.ok and [len(ranking) for ranking in sized.rankings] == [2, 2]


def test_each_row_of_a_sweep_starts_from_the_inputs(cpu):
    k = kernels(cpu)

    @clexplore.pipeline
    def work(x, y, parts):
        k.bump[8](y, 1)
        y.get()
        for _ in range(parts):
            k.bump[8](x, 12 // parts)

    right = {"x": INTS + 12, "y": 1}
    sweep = work.sweep(
        {"x": INTS, "y": 0 * INTS}, let={"parts": [1, 3, 5, 12]}, expect=right, repeat=2
    )
    assert [row.status for row in sweep.rows] == ["ok", "ok", "wrong", "ok"]


def test_one_fused_kernel_against_many(cpu):
    k = kernels(cpu)
    many = clexplore.pipeline(lambda x: [k.bump[8](x, 1) for _ in range(300)] and None)
    slow = many.run({"x": INTS}, repeat=2)
    fused = k.bump.run({"x": INTS, "by": 300}, 8, baseline=slow, repeat=2)
    assert fused.comparison.interleaved and fused.comparison.verdict == "faster"


def test_a_check_names_the_step_and_stops_before_it(cpu):
    k = kernels(cpu)

    @clexplore.pipeline
    def work(x, last):
        for at in range(6, last + 1):
            k.bump[8, 4](x, 1)
            k.poke[1, 1](x, at)

    clean = work.check({"x": INTS, "last": 7}, budget=200, repeat=1)
    assert clean.ok and clean.check.is_complete and len(clean.steps) == 4
    faulty = work.check({"x": INTS, "last": 9}, watch=0)
    (finding,) = faulty.findings
    assert (finding.kind, finding.step, faulty.timing, faulty.ok) == (
        "out-of-bounds",
        5,
        None,
        False,
    )
    assert "step 5 (poke, launched on test_whole.py" in finding.message
    assert "step 5 (poke" in str(faulty) and faulty.watch.steps[-1].subject == "x[8]"


def test_a_check_sees_each_steps_own_data_and_never_calls_a_part_the_whole(cpu):
    kernel = Kernel("kernel void k(global int *x) { x[x[0]++ + 1] = 1; }", device=cpu)
    assert [f.step for f in kernel.check({}, 1, out={"x": 4}, steps=9).findings] == [3]
    partial = kernel.check({}, 1, out={"x": 9000}, steps=8000, budget=1, repeat=1)
    assert not partial.check.is_complete and "of the 8,000 launches" in str(partial)


def test_watch_and_inspect_choose_a_step(cpu):
    run = kernels(cpu).bump.run({"x": INTS, "by": 10}, 8, 4, steps=5, watch=2, at=3, repeat=1)
    assert run.watch.steps[-1].value == "42" and "step 3 (bump)" in str(run)
    scanned = pipelines(cpu).scan.run({"x": np.ones(32, np.int32)}, inspect="traffic", repeat=1)
    written = {name: part.traffic.written_bytes for name, part in scanned.parts.items()}
    assert written == {"scan_chunks": 4 * 34, "add_before": 4 * 16}
    assert scanned.traffic is not None and "Inside add_before" in str(scanned)


@pytest.mark.parametrize(
    ("bodies", "steps", "labels"),
    [
        (("STEP", "STEP"), (1, 2), ["bump (STEP=1)", "bump (STEP=2)"]),
        (("STEP", "STEP + 1"), (1, 1), ["bump (version 1)", "bump (version 2)"]),
    ],
    ids=["macros", "sources"],
)
def test_kernels_of_one_name_are_reported_apart(cpu, tmp_path, bodies, steps, labels):
    text = "kernel void bump(global int *x) {{ x[get_global_id(0)] += {}; }}"
    first, second = (
        Kernel(text.format(body), device=cpu, defines={"STEP": step})
        for body, step in zip(bodies, steps, strict=True)
    )

    @clexplore.pipeline
    def both(x):
        first[8](x)
        second[4](x)
        second[4](x)

    run = both.run({"x": INTS}, repeat=1, inspect="traffic")
    assert run.kernels["bump"].count == 3
    written = {label: part.traffic.written_bytes for label, part in run.parts.items()}
    assert written == dict(zip(labels, (32, 16), strict=True))
    run.save(tmp_path / "run.json")
    report = str(clexplore.load(tmp_path / "run.json"))
    assert all(label in report for label in labels)


def test_poison_shows_what_a_pipeline_left_unwritten(cpu):
    k = kernels(cpu)
    work = clexplore.pipeline(lambda x, n: k.carry[n](x, y := clexplore.empty(8, np.int32)) or y)
    assert work.run({"x": INTS, "n": 8}, poison=True, repeat=1).ok
    assert not work.run({"x": INTS, "n": 6}, poison=True, repeat=1).ok


def test_a_run_saves_loads_pickles_and_exports(cpu, tmp_path):
    run = pipelines(cpu).solve.run({"b": X[:16]}, show="x", repeat=2)
    run.save(tmp_path / "run.json")
    for again in (clexplore.load(tmp_path / "run.json"), pickle.loads(pickle.dumps(run))):
        assert again.steps == run.steps and again.kernels == run.kernels
        assert again._repr_html_() == run._repr_html_()
    entries = [
        e for e in json.loads(run.to_chrome_trace())["traceEvents"] if e.get("cat") == "kernel"
    ]
    assert [entry["name"] for entry in entries] == [step.kernel for step in run.steps]


@pytest.mark.parametrize("name", ["heat", "sort", "solve", "stream"])
def test_the_script_has_loops_and_gives_the_same_outputs(cpu, name, tmp_path):
    made = pipelines(cpu)
    loop = {"out": "next", "steps": 31, "swap": "u,next"}
    run = {
        "heat": lambda: kernels(cpu).heat.run(
            {"u": X[:64].reshape(8, 8), "n": 8}, repeat=1, **loop
        ),
        "sort": lambda: made.sort.run({"x": (X[:64] * 99).astype(np.int32)}, repeat=1),
        "solve": lambda: made.solve.run({"b": X[:16]}, repeat=1),
        "stream": lambda: made.chunked(X[:576].reshape(9, 64)).run(
            {"queues": 2, "turns": 3}, repeat=1
        ),
    }[name]()
    script = run.to_script()
    assert "for turn in range(" in script and script.count("    launch(") < 12
    (tmp_path / "made.py").write_text(script)
    code = f"import sys, numpy; sys.path[:0] = [{str(tmp_path)!r}]; import made; "
    from clexplore.engine import runtimes

    python(
        f"{code}numpy.savez({str(tmp_path / 'out.npz')!r}, **made.main())",
        **runtimes.environment(cpu.runtime),
    )
    outputs = dict(np.load(tmp_path / "out.npz"))
    assert outputs and all((outputs[key] == run.outputs[key]).all() for key in outputs)


@given(
    st.lists(
        st.tuples(
            st.lists(st.tuples(st.sampled_from("ab"), st.integers(-2, 2)), max_size=4),
            st.integers(1, 9),
            st.integers(-2, 2),
        )
    )
)
def test_loops_that_are_written_make_the_same_calls(loops):
    calls = [
        (name, start + turn * stride)
        for body, turns, stride in loops
        for turn in range(turns)
        for name, start in body
    ]
    made = []
    lines = script_loops.lines(
        [script_loops.Call(f"made.append(({n!r}, {{}}))", (v,)) for n, v in calls]
    )
    exec("\n".join(lines), {"made": made})
    assert made == calls


def even(count, duration, gap):
    starts = np.arange(count) * (duration + gap)
    return Trace((Activity("kernel", "k"),), np.zeros(count, np.int32), starts, starts + duration)


def test_launch_bound_is_told_only_where_the_gaps_matter():
    assert "only 33%" in sequence_advice.launch_bound(even(1000, 5000, 10_000)).message
    assert sequence_advice.launch_bound(even(1000, 500_000, 10_000)) is None


def test_the_picture_stays_small():
    trace = even(100_000, 5000, 10_000)
    assert len(render.html([*trace_view.pictures(trace), trace_view.table(trace, 1e9)])) < 60_000


def test_a_check_knows_which_elements_earlier_steps_wrote(cpu):
    k = kernels(cpu)

    @clexplore.pipeline
    def work(x, n, mend):
        y, z = clexplore.empty(8, np.int32), clexplore.empty(8, np.int32)
        k.carry[n, 2](x, y)
        k.carry[2, 2](x, y)
        if mend:
            y.fill(0)
        k.carry[8, 2](y.copy(), z)
        return z

    def check(n, mend=False):
        return work.check({"x": INTS, "n": n, "mend": mend}, checker="device", repeat=1)

    (finding,) = check(6).findings
    assert (finding.kind, finding.step) == ("uninitialized", 2)
    assert "[6]`, which was never set; 2 work-items" in finding.message
    assert check(8).ok and check(6, mend=True).ok


def test_work_that_moves_into_python_is_not_called_faster(cpu):
    bump = Kernel("__kernel void bump(__global int *a) { a[get_global_id(0)]++; }", device=cpu)

    @clexplore.pipeline
    def count(a, on_device):
        for _ in range(on_device):
            bump[8](a)
        result = a.get() + (200 - on_device)
        time.sleep(0.002 * (200 - on_device))
        return result

    honest, lazy = (
        clexplore.pipeline(lambda a, n=n: count(a.copy(), n)).run({"a": INTS}, repeat=7)
        for n in (200, 1)
    )
    comparison = clexplore.compare(honest, lazy)
    assert comparison.verdict == "unknown" and "more in Python" in str(comparison)
    sweep = clexplore.pipeline(lambda a, N: count(a.copy(), N)).sweep(
        {"a": INTS}, defines={"N": [1, 200]}, repeat=7
    )
    assert len(sweep.tied) == 2 and "faster than" not in str(sweep)
