"""A wrong result is traced to its cause, and no cause is named that is not one."""

from dataclasses import replace

import numpy as np
import pytest

import clexplore
from clexplore import BuildError, Kernel, KernelFault
from clexplore.analysis import causes
from clexplore.analysis.causes import hazards
from clexplore.analysis.causes.doubts import doubts
from clexplore.analysis.causes.experiments import Experiments, Outcome
from clexplore.analysis.causes.opinions import Opinions
from clexplore.analysis.causes.reading import typed
from clexplore.analysis.slicing import SlicedSession
from clexplore.engine.session import DeviceSession
from clexplore.model.check import Check, Coverage
from clexplore.model.program import Program
from clexplore.model.schedule import Schedule, Step
from clexplore.source.outline import outline
from tests.support import device_of

AMPLE = {"repeat": 1, "budget": 60}
IDS = np.arange(64)
LOGISTIC, SINC = 1 / (1 + np.exp(-2.0 * IDS)), np.sinc(IDS / np.pi)
MISCOMPILED = """kernel void k(global int *y, int m) {
    int l = get_local_id(0);
    __local int s; s = 0; int seed = 0;
    for (int w = 0; w < m; w++) {
        y[w * 64 + l] = seed;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l == 63) s = seed + 1;
        barrier(CLK_LOCAL_MEM_FENCE);
        seed = s;
    }
}"""


@pytest.fixture(autouse=True)
def experiments_on(monkeypatch):
    monkeypatch.delenv("CLEXPLORE_EXPERIMENTS")


@pytest.fixture
def replays(monkeypatch, simulator):
    monkeypatch.delenv("CLEXPLORE_REPLAY")


def source(kind, body, before=""):
    """The body starts on line 3."""
    return (
        f"{before}\nkernel void k(global {kind} *y, int n) {{ int i = get_global_id(0);\n{body} }}"
    )


def run_on(device, kind, body, right, before="", options=(), **more):
    kernel = Kernel(source(kind, body, before), device=device, options=options)
    return kernel.run({"n": 64}, 64, 64, out="y", expect={"y": right}, **AMPLE, **more)


def causes_of(run):
    assert run.findings[0].kind == "wrong-result"
    return [(finding.kind, finding.line) for finding in run.findings[1:]]


def test_integer_division_and_overflow_are_named_on_each_runtime(device, tmp_path):
    run = run_on(device, "float", "y[i] = i / n;", IDS / 64)
    assert causes_of(run) == [("integer-division", 3)]
    assert "(float)i / n" in str(run) and "arithmetic first" not in str(run)
    run.save(tmp_path / "run.json")
    assert clexplore.load(tmp_path / "run.json").findings == run.findings
    run = run_on(device, "long", "y[i] = i * 100000000;", IDS * 100000000)
    assert causes_of(run) == [("overflow", 3)]


def test_mul24_is_named_where_it_drops_bits(device):
    run = run_on(device, "int", "y[i] = mul24(i + (1 << 25), 3);", (IDS + 2**25) * 3)
    assert run.ok or (causes_of(run) == [("overflow", 3)] and "24 bits" in str(run))
    run = run_on(device, "long", "y[i] = mul24(i + (1 << 25), 300);", (IDS + 2**25) * 300)
    assert causes_of(run) == [("overflow", 3)] and "24 bits" in str(run)


@pytest.mark.parametrize(
    ("kind", "body", "right", "named"),
    [
        ("float", "y[i] = (float)(i / 1) +\n HALF * i;", IDS * 1.5, "`1 / 2` on line 4 is an"),
        ("int", "y[i / 8 * 8 + i % 8] = i / n * 128;", IDS * 2, "`i / n` on line 3 is an"),
        ("float", "y[i] = i / n +\n i / 128;", IDS * 3 / 128, "in 1 more place"),
        ("float", "int q = i / n; y[i] = q;", IDS / 64, "`q` on line 3 holds the result of an"),
        ("int", "y[i] = i * 100000000u;", IDS * 100000000, "reach 6,300,000,000, which int32"),
        ("int", "y[i] = i * 100000000 / (n * 1000000);", IDS * 100 // 64, "`i * 100000000` on"),
        ("float", "y[i] = get_global_id(0) - 32;", IDS - 32.0, "is unsigned, so below zero"),
        ("long", "y[i] = power(i % 40);", 2 ** (IDS % 40), "`power` on line 1 overflows"),
        (
            "long",
            "int sum = 0;\nfor (int j = 0; j < n; j++) sum += 1 << 30;\ny[i] = sum;",
            2**36,
            "`sum` on line 3 overflows",
        ),
        (
            "long",
            "uint hash = i * 2654435761u;\ny[i] = (long)(hash >> 28) + i * 100000000;",
            (IDS * 2654435761 % 2**32 >> 28) + IDS * 100000000,
            "`i * 100000000` on line 4",
        ),
    ],
)
def test_the_guilty_expression_is_told_from_innocent_ones(cpu, kind, body, right, named):
    power = "int power(int); int power(int n) { int p = 1; while (n--) p *= 2; return p; }"
    run = run_on(cpu, kind, body, right, power if "power" in body else "#define HALF (1 / 2)")
    assert named in run.findings[1].message


def test_arithmetic_is_blamed_only_when_every_experiment_is_wrong_too(cpu, replays):
    run = run_on(cpu, "float", "y[i] = i / 2 + (long)(i * 3) + 1;", IDS // 2 + IDS * 3)
    assert causes_of(run) == []
    for words in ("real divisions", "64-bit", "without optimisation", "in the simulator"):
        assert words in run.notes[0]
    assert str(run).count("look at the arithmetic") == 1


def test_the_arithmetic_is_not_blamed_for_where_values_went(cpu):
    run = run_on(cpu, "float", "if (i < 40) y[i] = 1;", 1)
    assert "look at the global size" in run.notes[0] and "arithmetic" not in str(run)
    run = run_on(cpu, "float", "y[i % 16 * 4 + i / 16] = i;", IDS.reshape(4, 16))
    assert causes_of(run) == [("swapped-dimensions", None)] and "transposed" in str(run)


@pytest.mark.parametrize(
    ("body", "named"),
    [("float t = i * 0.1; y[i] = t * 1.0f;", "`t`"), ("y[i] = (double)i * 0.1f;", "`0.1f`")],
)
def test_a_float_among_doubles_is_named(cpu, body, named):
    run = run_on(cpu, "double", body, IDS * 0.1)
    assert causes_of(run) == [("approximation", 3)]
    assert run.findings[1].message.startswith(named)


@pytest.mark.parametrize(
    ("body", "right", "kind", "named"),
    [
        ("float e = exp(2.f * i);\ny[i] = e / (1 + e);", LOGISTIC, "overflow", "`exp(2.f * i)`"),
        ("float x = i * 1e19f, s = x * x;\ny[i] = sqrt(s);", IDS * 1e19, "overflow", "`x * x`"),
        ("float r = 1.f / i;\ny[i] = sin((float)i) * r;", SINC, "not-finite", "`1.f / i`"),
        ("float s[1] = {3e38f}; s[0] += 3e38f;\ny[i] = s[0] / 8;", 7.5e37, "overflow", "`s[0] +="),
        (
            "float s = 0, e = 0; for (int j = 0; j < 2; j++) { s = s + e; e = exp(99.f + i); }\n"
            "y[i] = log(s);",
            IDS + 99,
            "overflow",
            "`exp(",
        ),
    ],
    ids=["exp", "square", "division", "element", "passed on"],
)
def test_the_operation_that_gives_an_infinity_is_named(cpu, body, right, kind, named):
    run = run_on(cpu, "float", body, right)
    assert causes_of(run) == [(kind, 3)]
    assert run.findings[1].message.startswith(named)


@pytest.mark.parametrize(
    "body",
    [
        "y[i] = i > 60 ? 0 : fmin(exp(2.f * i), 1.f);",
        "y[i] = 1 / (1 + exp(i + 90.f));",
        "float m = -INFINITY; for (int j = n; j < i; j++) m = fmax(m, j); y[i] = m / 2;",
    ],
    ids=["elsewhere", "as good as huge", "a running maximum"],
)
def test_an_infinity_that_does_no_harm_is_not_blamed(cpu, body):
    assert causes_of(run_on(cpu, "float", body, 1)) == []


def test_a_stray_rounding_is_named(cpu):
    run = run_on(cpu, "float", "y[i] = floor(i * 0.3f) * 0.5f;", IDS * 0.15)
    assert causes_of(run) == [("approximation", 3)] and "whole number" in str(run)


def test_fast_math_is_named(device):
    text = "kernel void k(global int *y, global float *x) { y[0] = x[0] != x[0]; }"
    kernel = Kernel(text, device=device, options="-cl-fast-relaxed-math")
    run = kernel.run({"x": np.float32([np.nan])}, 1, out="y", expect={"y": 1}, **AMPLE)
    if device.kind == "cpu" or not run.ok:
        assert causes_of(run) == [("fast-math", None)]
        assert "right without -cl-fast-relaxed-math" in str(run)


def test_swapped_dimensions_are_named_after_a_wrong_result_a_crash_and_a_check(device, simulator):
    text = """kernel void k(global int *y, int rows) {
        int column = get_global_id(0), row = get_global_id(1);
        if (row < rows) y[row * 8 + column] = row * 8 + column + 1;
    }"""
    kernel, right = Kernel(text, device=device), np.arange(1, 33).reshape(4, 8)
    options = {"out": {"y": (4, 8)}, "expect": {"y": right}, **AMPLE}
    run = kernel.run({"rows": 4}, (4, 8), (1, 8), **options)
    assert causes_of(run) == [("swapped-dimensions", None)]
    assert "global_size=(8, 4) and local_size=(8, 1)" in str(run)
    with pytest.raises(KernelFault, match="dimensions look swapped"):
        kernel.run({"rows": 8}, (4, 8), (1, 1), out={"y": (4, 8)}, **AMPLE)
    with pytest.raises(KernelFault, match="dimensions look swapped"):
        kernel.run({"rows": 8}, (4, 8), (1, 1), **options | {"out": "y"})
    assert "look swapped" in str(kernel.check({"rows": 8}, (4, 8), (1, 1), **options))
    # The variant writes outside y, and that is no finding.
    run = kernel.run({"rows": 8}, (8, 4), (1, 1), **options | {"expect": {"y": right + 1}})
    assert causes_of(run) == []


def test_a_miscompiled_kernel_is_blamed_on_the_driver(device, replays):
    right = np.repeat(np.arange(4), 64)
    kernel = Kernel(MISCOMPILED, device=device)
    run = kernel.run({"m": 4}, 64, 64, out={"y": 256}, expect={"y": right}, **AMPLE)
    if device.runtime_label == "PoCL 3.1" or not run.ok:
        assert causes_of(run) == [("driver-disagrees", None)]
        assert device.runtime_label in run.findings[1].message
        assert "arithmetic" not in str(run)


@pytest.mark.parametrize(
    ("body", "right"),
    [
        ("local int t[64]; t[i] = i; y[i] = t[(i + 1) % 64] / 1;", (IDS + 1) % 64 * 2),
        ("int big = n * 33554431 + 63; y[i] = big + 1 < big;", 1),
        ("y[i] = (uchar)(n * 10.0f) + (int)(n * 1e9f);", -1),
    ],
    ids=["race", "signed overflow", "conversion"],
)
def test_a_faulty_kernel_is_never_blamed_on_the_driver(cpu, replays, body, right):
    run = run_on(cpu, "int", body, right)
    assert "driver-disagrees" not in [finding.kind for finding in run.findings]
    if "big" in body and not run.ok:
        assert "overflows on line 3" in str(run) or ("overflow", 3) in causes_of(run)


@pytest.fixture(scope="module")
def launch():
    return (
        Kernel(source("int", "y[i] = n;"), device=device_of("cpu"))
        .run({"n": 1}, 64, 64, out="y", repeat=1)
        .launch
    )


def with_body(launch, body, before=""):
    text = source("int", body, before)
    origins = tuple(("", line + 1) for line in range(text.count("\n") + 1))
    return replace(launch, program=Program(text, (), origins))


@pytest.mark.parametrize(
    ("body", "doubt"),
    [
        ("y[i] = n; atomic_inc(y);", None),
        ("y[atomic_inc(y)] = i;", "order"),
        ("y[i] = native_sin(1.0f) > 0;", "rounds"),
        ("float f = n; y[i] = f;", "out of range"),
        ("float f = n; y[i] = *(int *)&f;", "another type"),
        ("y[i] = __OPENCL_VERSION__;", "between compilers"),
        ("__builtin_assume(i < 2); y[i] = i;", "promise with __builtin_assume"),
        ("global int *restrict p = y; p[i] = n;", "promise with restrict"),
        ("int *p; { int t[2] = {i, n}; p = t + 1; } y[i] = *p;", "outlive"),
        ("global int *p; p = y + i; *p = n;", None),
        ("local int t[2]; local int *p; p = t; y[i] = *p;", None),
        ("y[i] = get_sub_group_size();", "between devices"),
    ],
)
def test_what_compilers_may_rightly_differ_on_is_a_doubt(launch, body, doubt):
    changed = with_body(launch, body)
    found = list(doubts(changed, typed(changed)))
    assert doubt in found[0] if doubt else not found


@pytest.mark.parametrize(("groups", "is_repeatable"), [(0, True), (1, False), (1, True)])
def test_the_driver_is_blamed_only_after_a_whole_check_of_a_repeatable_run(
    launch, groups, is_repeatable
):
    check = Check(launch.ndrange, (), (Coverage("bounds", groups), Coverage("races", groups)))
    experiments = Experiments(lambda *_: Outcome(has_run=True, is_right=True), 60, 0)
    found = Opinions(Schedule.of(launch), {}, check, experiments).finding([], is_repeatable)
    assert (found.kind == "driver-disagrees") == bool(groups and is_repeatable)


def diagnose(schedule, attempt, budget_s=60, launch_s=0):
    experiments = Experiments(attempt, budget_s, launch_s)
    return causes.of_wrong_result(schedule, {"y": IDS}, experiments, lambda _: None)


def test_a_result_that_is_right_by_luck_names_no_mend(launch):
    schedule = Schedule.of(with_body(launch, "y[i] = i / n * 2;"))
    lucky = diagnose(schedule, lambda *_: Outcome(True, is_right=True, outputs={"y": -IDS}))
    assert [finding.kind for finding in lucky.findings] == ["unrepeatable"]


def test_experiments_with_no_answer_are_not_said_to_be_empty(launch):
    slow = diagnose(Schedule.of(launch), pytest.fail, budget_s=1, launch_s=5)
    hung = diagnose(Schedule.of(launch), lambda *_: Outcome())
    for found in (slow, hung):
        assert not found.findings and "arithmetic" not in found.note
        assert "no answer without optimisation" in found.note


def test_every_launch_of_a_schedule_is_mended(launch):
    first, second = (with_body(launch, f"y[i] += i / n * {k};") for k in (2, 3))
    schedule = Schedule(launch.device, tuple(map(Step, (first, second, first))))

    def attempt(variant, _):
        is_right = all("(float)" in each.program.text for each in variant.launches)
        return Outcome(True, is_right=is_right, outputs={"y": IDS})

    (found,) = diagnose(schedule, attempt).findings
    assert (found.kind, len(found.excerpts)) == ("integer-division", 2)


def test_variants_of_a_sliced_launch_run_in_pieces_and_a_right_result_runs_none(cpu, monkeypatch):
    sessions, execute = [], DeviceSession.execute

    def spy(self, work, **options):
        sessions.append(type(self))
        return execute(self, work, **options)

    monkeypatch.setattr(DeviceSession, "execute", spy)
    kernel, n = Kernel(source("int", "y[i] = i / n * 8;"), device=cpu), 8 * cpu.compute_units
    assert kernel.run({"n": 1}, n, 1, out="y", expect={"y": np.arange(n) * 8}, **AMPLE).ok
    assert sessions == [DeviceSession]
    run = kernel.run({"n": 8}, n, 1, out="y", expect={"y": np.arange(n)}, slice_ms=5, **AMPLE)
    assert causes_of(run) == [("integer-division", 3)]
    assert set(sessions[1:]) == {SlicedSession}


def test_a_variant_that_hangs_is_no_finding(cpu):
    text = source("volatile int", "while ((float)(i / n)) y[0] = i;")
    run = Kernel(text, device=cpu).run(
        {"n": 64}, 64, out="y", expect={"y": 1}, timeout=0.5, **AMPLE
    )
    assert causes_of(run) == []
    assert "no answer with real divisions" in run.notes[0]


def test_recursion_is_named_at_its_call_with_or_without_a_check(device):
    helper = "int f(int n) {\n return n < 2 ? n : f(n - 1) + f(n - 2); }"
    for check in (True, False):
        try:
            kernel = Kernel(source("int", "y[i] = f(i);", helper), device=device)
            run = kernel.run({"n": 0}, 8, out="y", check=check, repeat=1)
            assert not (check and run.ok)
            report = str(run)
        except (BuildError, KernelFault) as error:
            report = str(error)
        assert "line 2" in report and "f calls itself, and OpenCL C has no recursion" in report
        assert "past the end" not in report and "Usual causes" not in report


def test_only_real_recursion_is_named(launch):
    def found(helpers):
        return hazards.recursion(Schedule.of(with_body(launch, "y[i] = f(i);", helpers)))

    mutual = "int f(int);\n#define AGAIN f\nint g(int n) { return AGAIN(n); }\n"
    assert found(mutual + "int f(int n) { return g(n); }").line == 3
    overload = "int __attribute__((overloadable)) f"
    assert not found(f"{overload}(long n) {{ return 1; }} {overload}(int n) {{ return f(1L); }}")
    assert not found("int f(int n) {\n#ifdef ABSENT\nf(n);\n#endif\nreturn n; }")
    assert not found("int f(int n) { return n; } int unused(int n) { return unused(n); }")


def test_private_arrays_that_overflow_the_stack_are_named():
    body = """float w[8 * 1024];
    for (int j = 0; j < 8192; j++) w[j] = j + i;
    barrier(CLK_LOCAL_MEM_FENCE);
    y[i] = w[(i * 7 + (int)y[i]) % 8192];"""
    kernel = Kernel(source("float", body), device=device_of("pocl"))
    with pytest.raises(KernelFault, match=r"(?s)32 KiB.*1,024 needs 32 MiB.*stack") as caught:
        kernel.run({"n": 0}, 1024, 1024, out="y", **AMPLE)
    assert "Usual causes" not in str(caught.value) and "does not crash" in str(caught.value)


def test_a_read_that_is_undefined_is_named(device):
    text = """constant sampler_t plain = NEAR, scaled = NEAR | CLK_NORMALIZED_COORDS_TRUE;
    float at(read_only image2d_t im, sampler_t s, int x) { return read_imagef(im, s, (int2)x).x; }
    kernel void fine(read_only image2d_t im, global float *y) {
        *y = at(im, plain, 1) + read_imagef(im, scaled, (float2)0.5f).x; }
    kernel void wrong(read_only image2d_t im, global float *y) { *y = at(im, scaled, 1); }"""
    text = text.replace("NEAR", "CLK_FILTER_NEAREST | CLK_ADDRESS_CLAMP_TO_EDGE")
    args = {"im": np.ones((4, 4), np.float32)}
    assert not Kernel(text, "fine", device=device).run(args, 1, out="y", repeat=1).findings
    (found,) = Kernel(text, "wrong", device=device).run(args, 1, out="y", repeat=1).findings
    assert found.line == 2 and "integer coordinates" in found.message
    assert "undefined" in found.message


def test_each_run_starts_from_the_initial_value_of_a_program_scope_variable(device):
    text = "global int calls = 5; kernel void k(global int *y) { *y = ++calls; }"
    kernel = Kernel(text, device=device, options="-cl-std=CL2.0")
    for _ in range(2):
        run = kernel.run({}, 1, out="y", repeat=3)
        assert run.outputs["y"][0] == 6
    assert "keeps calls" in run.notes[0] and "cannot be reset" in run.notes[0]


def test_only_variables_that_can_change_cost_a_build():
    text = """#define FIXED __constant
    FIXED int table[2] = {1, 2}; const global int one = 1; typedef int T; enum { E = 1 };
    struct S { int m; }; int f(int); const sampler_t s = 0; global int unused;
    global int a[4] __attribute__((aligned(16))), b = 2; global const int *p; struct S c = {1};
    kernel void k() { static global int d; static constant int e = 1;
        a[0] = table[one] + (T)E + f(b) + *p + c.m + s + d + e; }"""
    assert outline(Program(text)).lasting_variables("k") == list("abpcd")


@pytest.mark.parametrize(
    "steps",
    [
        "s[i] += s[i + 32];\ns[i] += s[i + 16];\ns[i] += s[i + 8];",
        "for (int k = 32; k > 4; k /= 2)\ns[i] += s[i + k];",
    ],
    ids=["unrolled", "loop"],
)
def test_the_remedy_for_a_warp_synchronous_reduction_works_when_followed(device, steps):
    def checked(middle):
        start = "local int s[64]; int t; s[i] = i; barrier(CLK_LOCAL_MEM_FENCE);"
        right = np.r_[IDS.reshape(8, 8).sum(axis=0), [0] * 56]
        body = f"{start}\n{middle}\nif (i < 8) y[i] = s[i];"
        return run_on(device, "int", body, right, checker="device")

    (race,) = checked(f"if (i < 32) {{\n{steps}\n}}").findings
    assert race.kind == "data-race" and "inside the test on line 4" in race.remedy
    step = race.remedy.split("`")[1].replace("test", "i < 32")
    step = step.replace("...", "s[i] + s[i + k]", 1).replace("...", "s[i]")
    checked(f"for (int k = 32; k > 4; k /= 2) {{ {step} }}").assert_ok()
