"""--check and the replay as users meet them: large launches, failures, workers and reports."""

import math
import threading
import time

import numpy as np
import psutil
import pytest

import clexplore
from clexplore import Kernel, KernelFault, OptionError
from clexplore.analysis import faults, simulator_pool
from clexplore.analysis.simulator import Simulator, sample_order
from clexplore.engine import pool, runtimes
from clexplore.engine.supervisor import cancellable
from clexplore.model.errors import Cancelled
from clexplore.model.ndrange import NDRange
from tests.analysis.check_kernels import DATA_RACES, DIVERGENCE, FENCE, Case, launch_of
from tests.support import VADD, device_of

pytestmark = pytest.mark.usefixtures("simulator")

UNGUARDED = VADD.replace("if (i < n) ", "")
ENDLESS = Case("while (((volatile __global int *)ints)[1]) {}")
AMPLE = {"budget": 120, "repeat": 1}


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    monkeypatch.delenv("CLEXPLORE_REPLAY", raising=False)


@pytest.fixture
def small_sample(monkeypatch):
    """A partial check that ends by count, not by the clock."""
    monkeypatch.setattr(faults, "_GROWTH", 1)
    monkeypatch.setattr(faults, "_MOST_GROUPS", 50)


def vectors(n):
    a = np.arange(n, dtype=np.float32)
    return {"a": a, "b": a + 1, "c": np.zeros_like(a), "n": n}


def kinds(result):
    return [(finding.kind, finding.line) for finding in result.findings]


def test_groups_are_sampled_where_faults_live():
    ndrange = NDRange.of((80, 40), (8, 8))
    order = sample_order(ndrange, 99)
    assert order[:4] == [(0, 0), (9, 4), (0, 4), (9, 0)]
    assert {(1, 0), (0, 1), (4, 0), (0, 2), (9, 2), (4, 4)} <= set(order[:13])
    assert sorted(order) == [(x, y) for x in range(10) for y in range(5)]
    assert sample_order(ndrange, 20) == order[:20]


def test_sampled_groups_have_their_true_ids(simulator):
    source = """size_t group(uint d) { return get_group_id(d); }
    __kernel void k(int n) {
        if (get_local_id(0) == 1 && get_local_id(1) == 2) for (uint d = 0; d < 3; d++)
            printf("%lu %lu %lu %lu %lu,", group(d), get_global_id(d), get_num_groups(d),
                   get_global_size(d), get_global_offset(d));
        if (get_local_id(0) == 1 && get_local_id(1) == 2)
            printf("%lu %d\\n", get_global_linear_id(), __LINE__);
    }"""
    launch = launch_of(
        source, simulator, {"n": 1}, (400, 80), (4, 8), "-cl-std=CL2.0", offset=(5, 7)
    )
    with Simulator(launch) as oclgrind:
        simulation = oclgrind.run([(99, 3)], 120)
    linear = (3 * 8 + 2) * 400 + 99 * 4 + 1
    assert simulation.stdout == f"99 402 100 400 5,3 33 10 80 7,0 0 1 1 0,{linear} 7\n"


def test_the_missing_test_in_ten_million_work_items(cpu):
    n = 10_000_001
    run = Kernel(UNGUARDED, device=cpu).check(vectors(n), n, 256, pad=True, **AMPLE)
    assert kinds(run) == [("out-of-bounds", 4)]
    assert f"`c[{n}]`" in run.findings[0].message
    assert f"at least 127 work-items do this, the first is ({n},)" in run.findings[0].message
    assert not run.ok
    assert run.timing is None
    assert not run.outputs
    assert "not launched" in str(run)


def test_a_clean_partial_check_says_so(cpu, small_sample):
    n = 2_000_000  # More than the race detector holds.
    run = Kernel(VADD, device=cpu).check(
        vectors(n), n, 64, expect={"c": 2.0 * np.arange(n) + 1}, **AMPLE
    )
    assert run.ok
    assert not run.check.is_complete
    assert all(0 < each.groups < n // 64 for each in run.check.coverage)
    assert "correct; partly checked" in str(run)
    assert "This check is partial" in str(run)
    assert "of 31,250 groups" in str(run)


def test_a_race_is_found_beside_very_large_arrays(simulator):
    case = DATA_RACES["no barrier"]
    big = {"a": np.ones(6_000_000, np.float32), "out": np.zeros(6_000_000, np.float32)}
    launch = Case(case.text, args=big, size=6_000_000).launch(simulator)
    assert kinds(faults.check(launch, 120)) == [("data-race", case.line)]


def test_arrays_cut_short_for_the_race_detector_raise_no_alarm(simulator, small_sample):
    n = 6_000_000
    big = {"ints": np.arange(n, dtype=np.int32), "out": np.zeros(n, np.float32), "n": n}
    launch = Case("out[ints[n - 1 - i]] = i;", args=big, size=n).launch(simulator)
    check = faults.check(launch, 120)
    assert check.findings == ()
    (races,) = (each for each in check.coverage if each.subject == "data races")
    assert races.groups == 0
    assert "holds only" in races.limit


def test_a_race_between_the_first_and_the_last_group(simulator):
    case = Case("if (i == 0 || i == get_global_size(0) - 1) out[0] = i;", size=2**24)
    (finding,) = faults.check(case.launch(simulator), 120).findings
    assert f"work-item (0,) while work-item ({2**24 - 1},)" in finding.message


def test_short_groups_of_a_non_uniform_launch(small_sample):
    case = Case("if (i >= n) out[64] = 1; //!", args={"n": 99_998}, size=99_999)
    case.options = {"build": "-cl-std=CL2.0"}
    (finding,) = faults.check(case.launch(device_of("intel")), 120).findings
    assert "work-item (99998,) does this" in finding.message


def test_different_bugs_are_told_apart(simulator):
    case = Case("out[i + 1] = 1;\nints[0] += n / (l + 1);\nint x = n / l;")
    assert kinds(faults.check(case.launch(simulator), 120)) == [
        ("out-of-bounds", 4),
        ("data-race", 5),
        ("division-by-zero", 6),
    ]


def test_one_array_under_two_names(simulator):
    x = np.zeros(64, np.float32)
    case = Case("out[i + 64] = a[i];", args={"a": x, "out": x})
    (finding,) = faults.check(case.launch(simulator), 120).findings
    assert "writes `out[64]`" in finding.message


def test_a_flood_of_reports_is_one_finding(simulator):
    case = Case("for (int j = 0; j < 1000000; j++) out[i] += a[n + j]; //!")
    assert kinds(faults.check(case.launch(simulator), 120)) == [("out-of-bounds", case.line)]


def test_the_picture_knows_who_misses_the_barrier(simulator):
    (fault,) = faults.check(DIVERGENCE["early return"].launch(simulator), 120).faults
    assert fault.groups == ((3,),)
    assert {role.label: role.local_ids for role in fault.roles} == {
        "waits there": tuple((index,) for index in range(12)),
        "does not come": ((12,), (13,), (14,), (15,)),
    }


def test_the_device_decides_the_branches_and_the_limits():
    source = """__kernel void k(__global float *out) {
        __local float big[16384];
        big[get_local_id(0)] = 1;
    #ifdef POCL_DEVICE_ADDRESS_BITS
        out[get_local_id(0)] = big[get_local_id(0)];
    #else
        out[-1] = 0;
    #endif
    }"""
    args = {"out": np.zeros(2047, np.float32)}
    check = faults.check(launch_of(source, device_of("pocl"), args, 2048, 2048, "-w"), 120)
    assert kinds(check) == [("out-of-bounds", 5)]


def test_a_fault_in_a_header_names_the_header(simulator, tmp_path):
    (tmp_path / "at.h").write_text("// Grüße\nvoid put(__global int *p) { /* é */ p[9] = 1; }\n")
    source = '#include "at.h"\n__kernel void k(__global int *x) { put(x); }'
    kernel = Kernel(source, device=simulator, include_dirs=tmp_path)
    (finding,) = kernel.check({"x": np.zeros(2, np.int32)}, 1, **AMPLE).findings
    assert finding.message.startswith("at.h line 2 writes `x[9]`")


def test_an_early_return_before_a_barrier_in_a_cell(notebook):
    cell = notebook.ok(
        f"""%%clkernel --global 100 --local 16 --pad --out x --let n=100 --check --budget 120 --as r
        __kernel void k(__global int *x, int n) {{
            if (get_global_id(0) >= n) return;
            {FENCE}
            x[get_global_id(0)] = 1 < 2;
        }}"""
    )
    assert kinds(notebook["r"]) == [("barrier-divergence", 4)]
    assert "x" not in notebook
    assert "the return on line 3" in cell.text
    assert "&gt;=" in cell.html
    assert "<svg" in cell.html


def test_a_shared_counter_in_a_cell(notebook):
    notebook.set(count=np.zeros(1, np.int32))
    cell = notebook.ok(
        "%%clkernel --global 4096 --check --budget 120 --as r\n"
        "__kernel void k(__global int *count) {\n count[0]++;\n}"
    )
    assert kinds(notebook["r"]) == [("data-race", 3)]
    assert "[✗ data race]" in cell.text
    assert notebook["count"][0] == 0


def test_a_checked_run_can_be_saved(simulator, tmp_path):
    run = Kernel(UNGUARDED, device=simulator).check(vectors(9), 16, 4, watch=3, **AMPLE)
    run.save(tmp_path / "run.json")
    loaded = clexplore.load(tmp_path / "run.json")
    assert loaded.check.faults == run.check.faults
    assert loaded.watch.steps == run.watch.steps


def test_without_oclgrind_the_kernel_still_runs(cpu, monkeypatch):
    monkeypatch.setattr(runtimes, "_oclgrind_library", lambda: None)
    run = Kernel(VADD, device=cpu).check(vectors(64), 64, watch=0, repeat=1)
    assert kinds(run) == [("not-checked", None)]
    assert "install" in run.findings[0].remedy
    assert not run.ok
    assert run.outputs["c"][3] == 7
    assert "could not be checked" in str(run)
    assert "not installed" in run.watch.failure
    wrong = Kernel(VADD, device=cpu).run(vectors(64), 64, expect={"c": np.zeros(64)}, repeat=1)
    assert kinds(wrong) == [("wrong-result", None)]
    assert wrong.check is None


def test_what_the_simulator_cannot_run_is_not_checked():
    case = Case("ints[i] = __builtin_readcyclecounter();")
    check = faults.check(case.launch(device_of("pocl")), 120)
    assert kinds(check) == [("not-checked", None)]
    assert "Oclgrind cannot" in check.findings[0].message
    assert not check.is_complete


def test_an_endless_loop_is_not_checked(simulator):
    (finding,) = faults.check(ENDLESS.launch(simulator), 0.3).findings
    assert finding.kind == "not-checked"
    assert "--budget" in finding.remedy


def oclgrind_workers():
    def is_one(process):
        try:
            return "OCLGRIND_LOG" in process.environ()
        except psutil.Error:
            return False

    return {child.pid for child in psutil.Process().children() if is_one(child)}


def test_a_check_can_be_cancelled(simulator):
    launch, stop = ENDLESS.launch(simulator), threading.Event()
    threading.Timer(0.5, stop.set).start()
    with pytest.raises(Cancelled), cancellable(stop):
        faults.check(launch, 10_000)
    assert oclgrind_workers() == {each.worker.pid for each in simulator_pool.idle}


def test_idle_workers_are_few_and_then_go(simulator, monkeypatch):
    launch = Case("").launch(simulator)
    simulator_pool.idle.clear()
    for size in range(simulator_pool.MOST_IDLE + 2):
        with Simulator(launch, {"MAX_WGSIZE": str(64 + size)}):
            pass
    assert len(oclgrind_workers()) == simulator_pool.MOST_IDLE
    simulator_pool.idle.clear()
    monkeypatch.setattr(pool, "IDLE_S", 0.01)
    with Simulator(launch):
        assert len(oclgrind_workers()) == 1
    while oclgrind_workers():  # The test's own time limit ends this if they stay.
        time.sleep(0.02)


def test_a_guard_zone_hit_gets_its_line(cpu, monkeypatch):
    kernel = Kernel(UNGUARDED, device=cpu)
    with pytest.raises(KernelFault, match=r"(?s)line 4 writes `c\[1000\]`.*4 \| +c\[i\] ="):
        kernel.run(vectors(1000), 1000, 64, pad=True, **AMPLE)
    monkeypatch.setenv("CLEXPLORE_REPLAY", "0")
    with pytest.raises(KernelFault) as error:
        kernel.run(vectors(1000), 1000, 64, pad=True, **AMPLE)
    assert "line 4" not in str(error.value)


def test_a_crash_gets_its_line(cpu):
    kernel = Kernel("__kernel void k(__global int *x) {\n x[1L << 44] = 1;\n}", device=cpu)
    with pytest.raises(KernelFault, match=r"(?s)crashed.*line 2 writes `x\[17592186044416\]`"):
        kernel.run({"x": np.zeros(4, np.int32)}, 4, **AMPLE)


def test_a_wrong_element_leads_the_replay_to_its_group(cpu, small_sample):
    source = """__kernel void k(__global int *x) {
        int i = get_global_id(0);
        x[i] = x[i] == 1 ? 1 : 2 + (x[x[i] + i] & 1);
    }"""
    x = np.ones(100_000, np.int32)
    x[54_321] = 45_679
    run = Kernel(source, device=cpu).run(
        {"x": x}, len(x), 100, expect={"x": np.ones(len(x))}, **AMPLE
    )
    assert kinds(run) == [("wrong-result", None), ("out-of-bounds", 3)]
    assert "work-item (54321,)" in str(run)


def test_wrong_arithmetic_is_replayed_only_briefly(cpu):
    n = 2**21
    run = Kernel(VADD, device=cpu).run(vectors(n), n, 64, expect={"c": np.zeros(n)}, **AMPLE)
    assert kinds(run) == [("wrong-result", None)]
    assert math.prod(run.check.ndrange.num_groups) > 100 * run.check.coverage[0].groups > 0
    assert "A partial replay" in str(run)


@pytest.mark.parametrize(
    "option", [{"check": True}, {"watch": 0}, {"slice_ms": 5}, {"inspect": "code"}], ids=str
)
def test_a_sweep_refuses_what_is_for_one_launch(cpu, option):
    with pytest.raises(OptionError, match=r"(?s)is for one launch.*one value for local"):
        Kernel(VADD, device=cpu).sweep(vectors(64), 64, [8, 16], **option)


def test_opencl_c_1_1_is_checked_watched_and_traced(simulator):
    kernel = Kernel(VADD, device=simulator, options="-cl-std=CL1.1")
    run = kernel.check(vectors(64), 64, 16, watch=5, inspect="traffic", **AMPLE)
    assert run.ok and run.check.is_complete
    assert (run.watch.steps[-1].subject, run.watch.steps[-1].value) == ("c[5]", "11.0")
    assert run.traffic.read_bytes == 8 * 64
