import gc
import weakref

import numpy as np
import psutil
import pytest

import clexplore
from clexplore import Kernel, OptionError
from clexplore.engine import programs
from clexplore.model import wording
from clexplore.planning.resolver import Resolver
from clexplore.tuning import precompile

REDUCE = """
kernel void total(global const float *x, global float *part, local float *t) {
    int l = get_local_id(0);
    t[l] = x[get_global_id(0)];
    for (int s = get_local_size(0) / 2; s > 0; s /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l < s) t[l] += t[l + s];
    }
    if (l == 0) part[get_group_id(0)] = t[0];
}"""
CHAIN = """
kernel void chain(global float *x) {
    float v = 1;
    for (int k = 0; k < STEPS; k++) v = v * 0.5f + get_global_id(0);
    x[get_global_id(0)] = v;
}"""
BUMP = "\nkernel void bump(global int *x) { x[get_global_id(0)] += 1; }"


def statuses(sweep, axis):
    return {row.params[axis]: row.status for row in sweep.rows}


def test_a_wrong_or_illegal_row_cannot_win_and_the_sweep_goes_on(notebook):
    cell = notebook.ok(
        "%%clkernel --let x=np.ones(384) --global 384 --local [96, 100, 64, 128] --arg t=local_size"
        " --out part=num_groups --expect part.sum() == 384 --as s --repeat 7" + REDUCE
    )
    sweep = notebook["s"]
    assert statuses(sweep, "local") == {
        (96,): "wrong",
        (100,): "illegal",
        (64,): "ok",
        (128,): "ok",
    }
    assert sweep.best in sweep.tied and sweep.best.status == "ok" and not sweep.ok
    assert [len(row.timing.samples_ns) for row in sweep.rows[2:]] == [7, 7]
    assert notebook["part"].tolist() == [64] * 6
    assert "does not divide" in sweep.rows[1].reason and "is false: part.sum() is 256." in cell.text


def test_every_kind_of_failure_is_a_row(notebook):
    notebook.set(x=np.zeros(4, np.int32))
    notebook.ok("""%%clkernel -D MODE=[1, 2, 3, 0, 4] --global 4 --timeout 0.3 --as s --repeat 2
    kernel void k(volatile global int *x) {
    #if MODE == 1
        oops
    #endif
        if (MODE == 2) x[100000000] = 1;
        while (MODE == 3 && x[0] >= 0) {}
        x[get_global_id(0)] += 1 + MODE;
    }""")
    expected = {1: "build-failed", 2: "crashed", 3: "timeout", 0: "ok", 4: "ok"}
    assert statuses(notebook["s"], "MODE") == expected
    assert notebook["x"].tolist() == [1] * 4


def test_the_faster_wins_and_each_set_of_macros_is_built_once(device, monkeypatch):
    built = []
    compile_program = programs.compile_program
    monkeypatch.setattr(
        programs, "compile_program", lambda *a: built.append(a[1].options) or compile_program(*a)
    )
    kernel = Kernel(CHAIN + " ", defines={"STEPS": [20000, 200]}, device=device)
    sweep = kernel.sweep({}, 256, [32, 64], out="x")
    assert {row.params["STEPS"] for row in sweep.tied} == {200}
    assert sorted(built) == [("-DSTEPS=200",), ("-DSTEPS=20000",)]
    assert sum(event.kind == "download" for row in sweep.rows for event in row.events) == 1


def test_without_expect_the_odd_one_out_is_pointed_out(cpu):
    source = "kernel void k(global int *x) { x[get_global_id(0)] = get_local_size(0) == 4; }"
    sweep = Kernel(source, device=cpu).sweep({}, 8, [1, 4, 8], out="x", repeat=1)
    assert [row.differs for row in sweep.rows] == [False, True, False]
    assert sweep.tied == sorted(sweep.rows[::2], key=lambda row: row.median_ns)
    assert "its x differs from that of 2 other rows" in str(sweep)


def test_each_problem_size_has_its_own_data_and_ranking(notebook):
    notebook.ok("made = []\ndef data(n):\n    made.append(n)\n    return np.arange(n)")
    cell = notebook.ok(
        "%%clkernel --let n=[4096, 64] --arg x=data(n) --global n --local [1, 32] --expect x=x+1"
        " --as s --repeat 6" + BUMP
    )
    sweep = notebook["s"]
    assert sweep.ok and [{row.params["n"] for row in rows} for rows in sweep.rankings] == [
        {64},
        {4096},
    ]
    assert all(rows[0].tied for rows in sweep.rankings) and sweep.best.params["n"] == 4096
    assert notebook["made"] == [4096, 64]
    assert sweep.outputs["x"].size == sweep.best_launch.ndrange.work_items == 4096
    assert "Time against n" in cell.html and "Time against work-group size at n=4096" in cell.html


def test_a_macro_that_sizes_the_data_is_a_problem_of_its_own(notebook):
    notebook.ok(
        "%%clkernel -D N=[8, 64] -D IDLE=[1, 2] --global N --out x --as s --repeat 1" + BUMP
    )
    assert (notebook["s"].problem_axes, notebook["s"].best.params["N"]) == (("N",), 64)
    assert notebook["s"].notes[-1] == "Neither the source nor an option uses the macro IDLE."


def test_auto_where_and_dependent_choices(notebook):
    notebook.ok(
        "%%clkernel --global 1000 --local auto --where local_size < 60 --out x --as s --repeat 1"
        + BUMP
    )
    assert statuses(notebook["s"], "local") == dict.fromkeys([(8,), (20,), (40,), (50,)], "ok")
    notebook.ok(
        "%%clkernel --let k=[8, 20] --global 40 --local [k, 2 * k] --out x --as s --repeat 1" + BUMP
    )
    assert [row.params["local"] for row in notebook["s"].rows] == [(8,), (16,), (20,), (40,)]
    assert len(notebook["s"].rankings) == 1


@pytest.mark.parametrize(
    "options",
    ["-D A=range(101) -D B=range(100)", "--local range(10**18)", "--local [1] --where False"],
)
def test_an_empty_or_huge_sweep_is_refused(notebook, options):
    message = notebook.fails(f"%%clkernel --global 8 --out x {options}" + BUMP, OptionError)
    assert any(words in message for words in ("10,100", "1,000,000 choices", "no configuration"))


def test_a_budget_keeps_the_rows_so_far_and_starts_with_the_promising(cpu):
    sweep = Kernel(BUMP, device=cpu).sweep({}, 1024, [1, 2, 256, 1024], out="x", budget=1e-6)
    assert ([row.params["local"] for row in sweep.rows], sweep.untried) == ([(256,)], 3)
    assert sweep.best is sweep.rows[0] and "budget" in sweep.notes[-1]


def test_an_interrupt_keeps_the_rows_so_far(cpu):
    def progress(done, total, activity):
        if done == 2:
            raise KeyboardInterrupt

    sweep = Kernel(BUMP, device=cpu).sweep({}, 1024, [1, 2, 256], out="x", progress=progress)
    assert (len(sweep.rows), sweep.untried, sweep.outputs) == (2, 1, {})
    assert sweep.best and "Interrupted" in str(sweep)


def test_helpers_compile_ahead_and_many_rows_race_in_heats(device, monkeypatch):
    monkeypatch.setattr("clexplore.tuning.sweeper.helper_count", lambda *_: 2)
    monkeypatch.setattr("clexplore.tuning.field._HEAT_SIZE", 4)
    source = "kernel void k(global int *x) { x[get_global_id(0)] = 6 / V; }"
    sweep = Kernel(source, defines={"V": [1, 2, "@", 3, 6, 5]}, device=device).sweep(
        {}, 8, 8, out="x", expect={"x": lambda V: 0 if V == "@" else 6 // V}, repeat=2
    )
    assert [row.status for row in sweep.rows] == ["ok", "ok", "build-failed", "ok", "ok", "ok"]
    assert sweep.best


def test_a_helper_is_kept_for_the_next_sweep(cpu):
    def helpers_after_compiling(value):
        resolver = Resolver(Kernel(BUMP, device=cpu).plan({}, 8, 8, out="x", defines={"V": value}))
        with precompile.Precompiler(cpu, 1) as compiler:
            compiler.start([resolver.at({})])
        assert programs.remembered(cpu, resolver.at({}).program())
        return [worker.pid for worker in precompile.spare_compilers]

    precompile.spare_compilers.clear()
    first = helpers_after_compiling(101)
    assert len(first) == 1 and helpers_after_compiling(102) == first
    precompile.spare_compilers.clear()
    assert not psutil.pid_exists(first[0])


def test_cold_launches_and_rates(device):
    run = Kernel(BUMP, device=device).run(
        {}, 256, out="x", cold=True, repeat=2, bytes=8e3, flops=1e3
    )
    assert run.timing.cold and run.outputs["x"].tolist() == [1] * 256
    assert wording.rate(8e12 / run.timing.median_ns, "B") in str(run) and "FLOP/s" in str(run)


def test_comparisons(notebook, tmp_path):
    notebook.ok("%%clkernel -D STEPS=8000 --global 256 --out x --as slow" + CHAIN)
    cell = notebook.ok(
        "%%clkernel -D STEPS=200 --global 256 --out x --as quick --baseline slow" + CHAIN
    )
    speedup = notebook["quick"].comparison.speedup
    assert (
        speedup.verdict == "faster" and speedup.interval[0] <= speedup.ratio <= speedup.interval[1]
    )
    assert "faster" in cell.text and "in turns" in cell.text
    notebook.ok("both = %clcompare quick slow quick")
    assert [c.speedup.verdict for c in notebook["both"].contenders[1:]] == [
        "slower",
        "no difference",
    ]
    notebook["slow"].save(tmp_path / "slow.json")
    stored = clexplore.compare(clexplore.load(tmp_path / "slow.json"), notebook["quick"])
    assert (stored.verdict, stored.interleaved) == ("faster", False)
    assert "two results" in notebook.fails("%clcompare slow", OptionError)


def test_the_simulators_time_is_never_compared(simulator):
    run = Kernel(BUMP, device=simulator).run({}, 4, out="x")
    with pytest.raises(OptionError, match="no speed"):
        clexplore.compare(run, run)


@pytest.mark.parametrize("local_size", [4, [2, 4]])
def test_data_is_freed_with_its_result_and_needs_no_collection(cpu, local_size):
    kernel, x = Kernel(BUMP, device=cpu), np.zeros(8, np.int32)
    alive = weakref.ref(x)
    gc.disable()
    try:
        (kernel.run if local_size == 4 else kernel.sweep)({"x": x}, 8, local_size, repeat=1)
        del x
        assert alive() is None
    finally:
        gc.enable()
