"""--check and the replay as users meet them: large launches, failures and reports."""

import numpy as np
import pytest

import clexplore
from clexplore import Kernel, KernelFault, OptionError
from clexplore.analysis import faults
from clexplore.analysis.faults import on_device, passes
from tests.analysis.check_kernels import DIVERGENCE, FENCE, UNINITIALIZED, Case, launch_of
from tests.analysis.device_kernels import C3
from tests.analysis.inspection.kernels import matmul
from tests.support import VADD, device_of

UNGUARDED = VADD.replace("if (i < n) ", "")
ENDLESS = Case("while (((volatile __global int *)ints)[1]) {}")
AMPLE = {"budget": 120, "repeat": 1}


@pytest.fixture(autouse=True)
def replays(monkeypatch):
    monkeypatch.delenv("CLEXPLORE_REPLAY", raising=False)


def vectors(n):
    a = np.arange(n, dtype=np.float32)
    return {"a": a, "b": a + 1, "c": np.zeros_like(a), "n": n}


def checked(case, device):
    return faults.check(case.launch(device), 120, "device")


def kinds(result):
    return [(finding.kind, finding.line) for finding in result.findings]


def test_the_missing_test_in_ten_million_work_items(cpu):
    n = 10_000_001
    run = Kernel(UNGUARDED, device=cpu).check(vectors(n), n, 256, pad=True, **AMPLE)
    assert kinds(run) == [("out-of-bounds", 4)]
    assert f"`c[{n}]`" in run.findings[0].message
    assert f"127 work-items do this, the first is ({n},)" in run.findings[0].message
    assert not run.ok
    assert run.timing is None
    assert not run.outputs
    assert "not launched" in str(run)


def test_a_race_between_the_first_and_the_last_group(cpu):
    case = Case("if (i == 0 || i == get_global_size(0) - 1) out[0] = i;", size=2**24)
    (finding,) = checked(case, cpu).findings
    assert f"work-item (0,) while work-item ({2**24 - 1},)" in finding.message


def test_short_groups_of_a_non_uniform_launch():
    case = Case("if (i >= n) out[64] = 1; //!", args={"n": 99_998}, size=99_999)
    case.options = {"build": "-cl-std=CL2.0"}
    (finding,) = faults.check(case.launch(device_of("intel")), 120).findings
    assert "work-item (99998,) does this" in finding.message


def test_different_bugs_are_told_apart(quick):
    case = Case("out[i + 1] = 1;\nints[0] += n / (l + 1);\nint x = n / l;")
    assert kinds(checked(case, quick)) == [
        ("out-of-bounds", 4),
        ("data-race", 5),
        ("division-by-zero", 6),
    ]


def test_one_array_under_two_names(quick):
    x = np.zeros(64, np.float32)
    case = Case("out[i + 64] = a[i];", args={"a": x, "out": x})
    (finding,) = checked(case, quick).findings
    assert "writes `out[64]`" in finding.message


def test_a_flood_of_reports_is_one_finding(cpu):
    case = Case("for (int j = 0; j < 1000000; j++) out[i] += a[n + j]; //!")
    assert kinds(checked(case, cpu)) == [("out-of-bounds", case.line)]


def test_the_picture_knows_who_misses_the_barrier(quick):
    (fault,) = checked(DIVERGENCE["early return"], quick).faults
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


def test_a_fault_in_a_header_names_the_header(quick, tmp_path):
    (tmp_path / "at.h").write_text("// Grüße\nvoid put(__global int *p) { /* é */ p[9] = 1; }\n")
    source = '#include "at.h"\n__kernel void k(__global int *x) { put(x); }'
    kernel = Kernel(source, device=quick, include_dirs=tmp_path)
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


def test_a_checked_run_can_be_saved(quick, tmp_path):
    run = Kernel(UNGUARDED, device=quick).check(vectors(9), 16, 4, watch=3, **AMPLE)
    run.save(tmp_path / "run.json")
    loaded = clexplore.load(tmp_path / "run.json")
    assert loaded.check.faults == run.check.faults
    assert loaded.watch.steps == run.watch.steps


def test_an_endless_loop_is_not_checked(quick):
    (finding,) = faults.check(ENDLESS.launch(quick), 0.3, "device").findings
    assert finding.kind == "not-checked"
    assert "--budget" in finding.remedy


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


def test_opencl_c_1_1_is_checked_watched_and_traced(quick):
    kernel = Kernel(VADD, device=quick, options="-cl-std=CL1.1")
    run = kernel.check(vectors(64), 64, 16, watch=5, inspect="traffic", **AMPLE)
    assert run.ok and run.check.is_complete
    assert (run.watch.steps[-1].subject, run.watch.steps[-1].value) == ("c[5]", "11.0")
    assert run.traffic.read_bytes == 8 * 64


def test_a_wrong_element_gets_its_fault_from_the_replay(cpu):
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


def test_a_wrong_sum_is_replayed_whole(cpu):
    run = Kernel(VADD, device=cpu).run(vectors(4096), 4096, 64, expect={"c": 0}, **AMPLE)
    assert kinds(run) == [("wrong-result", None)]
    assert run.check.is_replay and run.check.is_complete


def test_without_oclgrind_a_check_is_whole_and_says_what_it_cannot_see(cpu, monkeypatch):
    monkeypatch.setenv("CLEXPLORE_SIMULATOR", "0")
    run = Kernel(VADD, device=cpu).check(vectors(64), 64, 16, watch=3, repeat=1)
    assert run.ok and run.check.is_complete and run.check.outputs == "same"
    assert run.check.checkers == ("device",) and run.watch.steps[-1].value == "7.0"
    subjects = [each.subject for each in run.check.coverage]
    assert [sum(word in each for each in subjects) for word in ("bounds", "races")] == [1, 1]
    asked = Kernel(VADD, device=cpu).run(vectors(64), 64, 16, checker="simulator", repeat=1)
    assert kinds(asked) == [("not-checked", None)] and not asked.ok


def test_the_simulator_adds_unset_private_values(cpu, simulator):
    case = UNINITIALIZED["one path"]
    check = faults.check(case.launch(cpu), 120)
    assert kinds(check) == [("uninitialized", case.line)] and check.checkers == faults.CHECKERS


def test_an_unknown_checker_is_refused(quick):
    with pytest.raises(OptionError, match="device"):
        Kernel(VADD, device=quick).run(vectors(64), 64, checker="oclgrind")


def test_a_fault_in_one_group_of_16384(device):
    case = Case(
        f"__local int t[16];\nt[l] = i;\nif (g != n) {FENCE}\nints[i] = t[15 - l]; //!",
        args={"ints": np.zeros(2**18, np.int32), "n": 11_213},
        size=2**18,
    )
    check = checked(case, device)
    assert kinds(check) == [("data-race", case.line)]
    assert check.faults[0].groups == ((11_213,),)


def test_the_largest_groups_of_a_gpu_are_checked_and_counted(gpu):
    run = matmul(gpu, 256, 32, check=True, inspect="lines", repeat=1)
    assert run.ok and run.check.is_complete and run.lines.is_exact


def test_an_element_of_a_poisoned_output_is_read_before_it_is_written(quick):
    source = "__kernel void k(__global float *sums) {\nsums[get_global_id(0)] += 1;\n}"
    run = Kernel(source, device=quick).run({}, 64, out="sums", poison=True, checker="device")
    assert kinds(run) == [("uninitialized", 2)]


def test_writers_that_differ_in_any_bit_race(quick):
    for bit in (0, 9, 22, 31):
        case = Case("if (i < 2) ints[0] = i << n; //!", args={"n": bit})
        assert kinds(checked(case, quick)) == [("data-race", case.line)]


def test_shadow_that_does_not_fit_is_checked_in_several_passes(quick, monkeypatch):
    monkeypatch.setattr(passes, "TIMES_THE_ARRAYS", 0)
    monkeypatch.setattr(passes, "ALWAYS_ALLOWED_BYTES", 200)
    text = "out[i] = 1;\nints[min(i, n)] = i; //!"
    assert checked(Case(text), quick).is_complete
    case = Case(text, args={"n": 62})
    assert kinds(checked(case, quick)) == [("data-race", case.line)]


def test_local_memory_too_large_for_one_shadow_is_checked_in_several_passes(quick):
    length = quick.local_mem_bytes // 8
    case = Case(
        f"__local int t[{length}];\nt[{length} - 1 - min(l, n)] = l; //!", size=16, args={"n": 14}
    )
    assert kinds(checked(case, quick)) == [("data-race", case.line)]


def test_shadow_of_bytes_stays_within_four_times_the_arrays(quick, monkeypatch):
    monkeypatch.setattr(passes, "ALWAYS_ALLOWED_BYTES", 0)
    source = "__kernel void k(__global uchar *x) { x[get_global_id(0)] = 1; }"
    launch = launch_of(source, quick, {"x": np.zeros(4096, np.uint8)}, 4096, 64)
    copy, limit = on_device.shadowed_copy(launch)
    first = passes.Shadows(launch, copy.rewriter, None, limit).next_pass()
    assert first.arguments["shadow"].data.nbytes == 4 * 4096


def test_what_cannot_be_followed_is_named_and_never_reads_as_clean(cpu):
    case = Case("int x = i;\n__builtin_memset(&x, 0, 4); //!\nints[i] = x;")
    check = checked(case, cpu)
    assert kinds(check) == [("not-checked", case.line)] and not check.is_complete
    assert "__builtin_memset" in check.findings[0].message


def test_data_handed_over_by_c11_atomics_is_not_called_a_race():
    case = Case(
        "__global atomic_int *flag = (__global atomic_int *)ints;\n"
        "if (i == 0) { out[0] = 5; atomic_store(flag, 1); }\n"
        "if (i == 63 && atomic_load(flag)) out[1] = out[0];",
        options=C3,
    )
    assert not checked(case, device_of("intel")).found_fault
