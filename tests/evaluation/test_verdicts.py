"""What "correct" means, through the front ends."""

import numpy as np
import pytest

import clexplore
from clexplore import OptionError
from clexplore.engine import programs
from clexplore.source.dimensions import dimensions_read
from tests.support import device_of

SOURCE = """
__kernel void k(__global const float *a, __global const float *b, __global float *y, int how) {
    int i = get_global_id(0);
    if (how == 1) y[i] = a[i];
    if (how == 2) y[i] = a[i] + b[i];
    if (how == 3) y[i] = i;
    if (how == 4) y[i] = i / 1000;
    if (how == 5 && i != 3) y[i] = 0;
    if (how == 6) y[i] = NAN;
    if (how == 7) y[i] += 1;
    if (how == 8) y[i] = sin(a[i] * 0.1f);
    if (how == 9 && i % 2) y[i] = 0;
}"""
NOTHING, COPY, ADD, INDEX, DIVIDE, SKIP_ONE, NOT_A_NUMBER, INCREMENT, SINE, HALF = range(10)
SET = "__kernel void put(__global float *x) { x[get_global_id(0)] = 1; }"


@pytest.fixture(scope="module")
def launch(device):
    kernel = clexplore.Kernel(SOURCE, device=device)

    def run(how, a=None, b=1, y=None, **options):
        a = np.asarray(np.arange(8) if a is None else a, np.float32)
        args = {"a": a, "b": np.full_like(a, b), "how": how}
        given = {"out": "y"} if y is None else {}
        return kernel.run(
            args | ({} if y is None else {"y": y}), a.size, repeat=1, **given, **options
        )

    return run


@pytest.mark.parametrize(("start", "b"), [(0, 1), (2**23, 1), (2**19 + 0.25, 0.3)])
def test_a_sum_that_forgets_to_add_is_wrong(launch, start, b):
    a, expect = np.arange(2**20 if not start else 2**12) + start, {"y": lambda a, b: a + b}
    assert launch(ADD, a, b, expect=expect).ok
    assert launch(COPY, a, b, expect=expect).verifications[0].wrong == a.size


def test_an_index_off_by_one_is_wrong(launch):
    assert not launch(INDEX, np.zeros(2**18), expect={"y": np.arange(1, 2**18 + 1)}).ok


@pytest.mark.parametrize("step", [1, 0.6])
def test_an_output_that_never_changed_is_wrong(launch, step):
    y = np.linspace(5e6, 8e6, 8, dtype=np.float32) + 0.5
    run = launch(NOTHING, y=y, expect={"y": lambda y: y + step})
    assert "left them as they were" in run.findings[0].message


def test_a_given_tolerance_still_rules(launch):
    a = np.arange(2**12) + 2**20
    run = launch(COPY, a, expect={"y": a + 1}, rtol=1e-5)
    assert "within rtol 1e-05, atol 11; the largest error is 8 ULP" in str(run.assert_ok())
    assert launch(COPY, a, expect={"y": a + 1}, atol=0).ok


def test_the_largest_error_is_reported_and_saved(launch, tmp_path):
    a = np.linspace(1, 1.5, 8, dtype=np.float32)
    right = a.copy()
    right[3] += 3 * np.spacing(right[3])
    launch(COPY, a, expect={"y": right}).save(tmp_path / "run.json")
    run = clexplore.load(tmp_path / "run.json")
    assert run.verifications[0].largest.ulps == 3
    assert "3 ULP (relative 2.9e-07" in str(run)


def test_a_rounded_argument_is_rounding(launch):
    a = np.linspace(0, 1e4, 4096, dtype=np.float32)
    assert launch(SINE, a, expect={"y": np.sin(a.astype(float) * 0.1)}).ok
    assert not launch(SINE, a, expect={"y": np.sin(a.astype(float) * 0.100002)}).ok


def test_approximate_functions_pass_within_reason(device):
    source = (
        "kernel void k(global float *x) { x[get_global_id(0)] = native_sin(x[get_global_id(0)]); }"
    )
    kernel, x = clexplore.Kernel(source, device=device), np.linspace(-3, 3, 999, dtype=np.float32)
    assert kernel.run({"x": x}, expect={"x": np.sin(x)}, repeat=1).ok
    assert not kernel.run({"x": x}, expect={"x": np.sin(x) + 1e-2}, repeat=1).ok


ONE_TO_TWO = np.random.default_rng(1).uniform(1, 2, 256).astype(np.float32).astype(float)


def verdict(device, body, right, x=ONE_TO_TWO, kind="float", options=""):
    source = f"""kernel void k(global const float *x, global {kind} *y) {{
        int i = get_global_id(0); {body} }}"""
    kernel = clexplore.Kernel(source, device=device, options=options)
    run = kernel.run({"x": x.astype("f4")}, len(right), out="y", expect={"y": right}, repeat=1)
    (found,) = run.verifications
    return "wrong" if not found.passed else "unsure" if found.is_unsure else "right", found.message


# A runtime's native_ functions may be exact, so these are made inexact by the build's own means.
SLOPPY = "\n#ifdef __FAST_RELAXED_MATH__\n y[i] *= 1.0001f;\n#endif\n"
SINES = "y[i] = native_divide(native_sin(x[i]), native_recip(x[i]));" + SLOPPY
RELAXED = "-cl-fast-relaxed-math"


@pytest.mark.parametrize(
    ("body", "right", "options", "expected"),
    [
        (SINES, np.sin(ONE_TO_TWO) * ONE_TO_TWO, RELAXED, "right"),
        (
            "float length = fast_length(x[i]); y[i] = length;" + SLOPPY,
            ONE_TO_TWO,
            RELAXED,
            "unsure",
        ),
        ("y[i] = native_sqrt(x[i] * x[i]) * 3.141f;", ONE_TO_TWO * np.pi, "", "wrong"),
        ("y[i] = i < 0 ? native_sin(x[i]) : x[i];", ONE_TO_TWO + 1e-4, "", "wrong"),
    ],
    ids=["right when exact", "no exact build", "wrong constant", "never called"],
)
def test_an_approximation_excuses_only_its_own_errors(cpu, body, right, options, expected):
    assert verdict(cpu, body, right, options=options)[0] == expected


@pytest.mark.parametrize(
    ("body", "factor", "expected"),
    [
        ("y[i] = round(x[i] * 1000.f);", 1000, "wrong"),
        (
            "int s = 0; for (int j = 0; j < 2; j++) s += x[i] * (j ? 900 : -800); y[i] = s;",
            100,
            "wrong",
        ),
        (
            "ushort h; vstore_half(x[i], 0, (half *)&h); y[i] = vload_half(0, (half *)&h);",
            1,
            "unsure",
        ),
        ("y[i] = round(x[i] * 1e5f) / 1e5f;", 1, "wrong"),
        ("y[i] = (int)(x[i] * 1e5f + 0.5f) / 1e5f;", 1, "wrong"),
        (
            "float t = x[i] * 37.3f, w = floor(t); y[i] = (t - w) * 3.1f + w * 3.1f;",
            115.63,
            "right",
        ),
    ],
    ids=["round", "int sum", "half", "five decimals", "cast", "fraction"],
)
def test_coarser_rounding_than_the_types_is_not_called_correct(cpu, body, factor, expected):
    assert verdict(cpu, body, ONE_TO_TWO * factor)[0] == expected


ROUNDINGS = {
    "no cast": ("int q; q = x[i] * 1e5f + 0.5f; y[i] = q / 1e5f;", ONE_TO_TWO, "wrong"),
    "half elsewhere": ("y[i] = floor(fma(x[i], 1e5f, .5f)) / 1e5f;", ONE_TO_TWO, "wrong"),
    "compared": ("int q = round(x[i] * 1e5f); y[i] = q < 0 ? 0 : q / 1e5f;", ONE_TO_TWO, "wrong"),
    "beside a meant one": (
        "y[i] = floor(x[i]) / 8 + rint(x[i] * 1e5f) / 1e5f;",
        ONE_TO_TWO + 1 / 8,
        "wrong",
    ),
    "subtracted": ("y[i] = 3 * x[i] - rint(x[i] * 1e5f) / 1e5f;", ONE_TO_TWO * 2, "unsure"),
    "shifted": ("int q = rint(x[i] * 0x1p18f); y[i] = (q >> 1) / 0x1p17f;", ONE_TO_TWO, "unsure"),
    "fmod": ("float t = x[i] + 5e-6f; y[i] = t - fmod(t, 1e-5f);", ONE_TO_TWO, "unsure"),
    "mask": ("y[i] = as_float(as_uint(x[i]) + 0x80 & 0xffffff00);", ONE_TO_TWO, "unsure"),
    "sum that steers": (
        "float s = 0; for (int j = 0; j < 256; j++) { int q = rint(x[j] * 1e3f); if (q < 0) break;"
        "s += q; } y[i] = s / 1e3f;",
        np.full(256, ONE_TO_TWO.sum()),
        "unsure",
    ),
    "quantiser": (
        "int q = clamp((int)rint(x[i] * 64), 0, 127); y[i] = sin(q * 0.377f);",
        np.sin(np.rint(ONE_TO_TWO * 64).clip(0, 127) * 0.377),
        "right",
    ),
    "count": (
        "int m = x[i] * 4.f; float s = 0; while (m--) s += x[i]; y[i] = sin(s * 7.7f);",
        np.sin(np.floor(ONE_TO_TWO * 4) * ONE_TO_TWO * 7.7),
        "right",
    ),
    "range reduction": (
        "float a = x[i] * 37.7f; a = a - 6.2831855f * rint(a * 0.15915494f); y[i] = sin(a);",
        np.sin(ONE_TO_TWO * 37.7),
        "right",
    ),
}


@pytest.mark.parametrize("name", ROUNDINGS)
def test_a_stray_rounding_is_told_from_one_that_is_meant(name):
    body, right, expected = ROUNDINGS[name]
    # Each takes several builds, and this runtime's are the quickest.
    assert verdict(device_of("intel"), body, right)[0] == expected


def test_the_nearest_entry_does_not_pass_for_an_interpolation(cpu):
    x = np.linspace(1, 1.01, 256, dtype=np.float32).astype(float)
    right = np.interp(x * 200, np.arange(256), x)
    assert verdict(cpu, "y[i] = x[(int)(x[i] * 200 + 0.5f)];", right, x)[0] != "right"


def test_what_a_type_cannot_hold_does_not_match_exactly(cpu):
    assert "7 of 8" in verdict(cpu, "y[i] = (1L << 60) + i;", np.full(8, 2.0**60), kind="long")[1]
    assert "not all whole" in verdict(cpu, "y[i] = (1L << 60) + i;", ONE_TO_TWO, kind="long")[1]
    assert verdict(cpu, "y[i] = INFINITY;", ONE_TO_TWO * 1e300)[0] == "unsure"
    assert "256 are infinite" in verdict(cpu, "y[i] = INFINITY;", ONE_TO_TWO)[1]


def test_a_residual_of_rounding_is_not_wrong(cpu):
    body = "y[i] = sin(x[i]) * sin(x[i]) + cos(x[i]) * cos(x[i]) - 1;"
    x = np.random.default_rng(1).normal(size=1024)
    assert verdict(cpu, body, x * 0, x)[0] != "wrong"
    assert verdict(cpu, body + "if (i == 7) y[i] = 1e-4f;", x * 0, x)[0] == "wrong"


def test_a_long_sum_with_no_inputs_is_unsure(cpu):
    source = """kernel void k(global float *y) { int i = get_global_id(0);
        float s = 0; for (int j = 1; j <= i * 8 + 1; j++) s += 1.f / j; y[i] = s; }"""
    kernel, right = clexplore.Kernel(source, device=cpu), np.cumsum(1 / np.arange(1, 8193))[::8]
    run = kernel.run({}, 1024, out="y", expect={"y": right}, repeat=1)
    assert run.ok and run.verifications[0].is_unsure
    assert not kernel.run({}, 1024, out="y", expect={"y": right * 1.001}, repeat=1).ok


def test_a_sum_that_rounding_swamps_is_not_called_correct(device):
    source = """kernel void k(global const float *x, global float *y) {
        volatile float sum = 0; for (int i = 0; i < 1 << 20; i++) sum += x[i]; y[0] = sum; }"""
    x = np.full(2**20, 0.1, np.float32)
    kernel = clexplore.Kernel(source, device=device)
    run = kernel.run({"x": x}, 1, out="y", expect={"y": x.sum(dtype=float)}, repeat=1)
    assert run.ok and run.verifications[0].is_unsure
    assert "too much rounding to be sure" in str(run)


@pytest.mark.parametrize(
    ("how", "words"),
    [
        (DIVIDE, "did write there, but it wrote 0.0"),
        (NOTHING, "never wrote them, or wrote back what it read"),
        (HALF, "never wrote 3 of them, and wrote 0.0 to the rest"),
    ],
)
def test_zeros_that_were_written_are_told_from_those_that_were_not(launch, how, words):
    (failure,) = launch(how, expect={"y": np.arange(8) / 1000}).verifications
    assert words in failure.message
    assert failure.only_unwritten == (how == NOTHING)


@pytest.mark.parametrize("expect", [None, {"y": 0}])
def test_poison_shows_what_was_never_written(launch, expect):
    assert launch(SKIP_ONE, expect=expect).ok
    run = launch(SKIP_ONE, expect=expect, poison=True)
    assert [finding.kind for finding in run.findings] == ["wrong-result"]
    assert "y[3]" in run.findings[0].message
    assert np.isnan(run.outputs["y"][3])


def test_poison_tells_a_written_nan_from_one_that_was_read(launch):
    run = launch(NOT_A_NUMBER, poison=True)
    assert run.ok and "not verified" in str(run)
    assert run.launch.arguments[2].is_unset
    assert "read before being written" in launch(INCREMENT, poison=True).findings[0].message


def test_poison_in_integers_vectors_and_records(device):
    source = """typedef struct { char c; float f; } pair;
    kernel void k(global uint *u, global float3 *v, global pair *p, int skip) {
        int i = get_global_id(0);
        u[i] = 0xA5A5A5A5; v[i].x = v[i].y = v[i].z = 1; p[i].c = 1;
        if (i != skip) p[i].f = 2;
    }"""
    kernel = clexplore.Kernel(source, device=device)
    assert kernel.run({"skip": -1}, 4, out="u v p", poison=True, repeat=1).ok
    (finding,) = kernel.run({"skip": 2}, 4, out="u v p", poison=True, repeat=1).findings
    assert finding.message == "1 of 4 elements of p was never written: p[2]."


def test_assert_ok(cpu):
    kernel, args = clexplore.Kernel(SET, device=cpu), {"x": np.zeros(4, np.float32)}
    for method in (kernel.run, kernel.sweep):
        result = method(args, 4, expect={"x": 1}, repeat=1)
        assert result.assert_ok() is result
        with pytest.raises(AssertionError, match="4 of 4 elements of x differ"):
            method(args, 4, expect={"x": 2}, repeat=1).assert_ok()


@pytest.mark.parametrize("view", ["x[:4]", "x[::-2]", "x.view(np.int32)", "whole[3:5]"])
def test_a_condition_on_a_view_sees_the_results(notebook, view):
    for condition, holds in (("(head == 0).all()", False), ("(head != 0).any()", True)):
        notebook.ok(f"whole = np.zeros(12, np.float32); x = whole[4:]; head = {view}")
        notebook.ok(f"%%clkernel --expect {condition} --repeat 1 --as run\n{SET}")
        assert notebook["run"].ok == holds


@pytest.mark.parametrize(
    ("setup", "condition"),
    [
        ("def f(): return (x == 0).all()", "f()"),
        ("head = x[:4]\ndef g(): return head.sum()\ndef f(): return g() == 0", "f()"),
        ("box = {'data': [x]}", "(box['data'][0] == 0).all()"),
        ("f = x.sum", "f() == 0"),
        ("def f(*, v=x): return not v.any()", "f()"),
        ("def f(): return not globals()['x'].any()", "f()"),
        ("class A: data = x", "not A.data.any()"),
        ("class A:\n def __call__(s): return s.f()\n def f(s): return x[0] == 0\na = A()", "a()"),
        ("class A: __slots__ = ['data']\na = A(); a.data = x", "not a.data.any()"),
        ("m = type(np)('mine'); m.data = x", "not m.data.any()"),
        ("import pandas; table = pandas.DataFrame(x, copy=False)", "table[0][0] == 0"),
        ("box = np.empty(1, object); box[0] = [0] * 500 + [x.flat]", "box[0][-1][0] == 0"),
        ("raw = memoryview(x)", "raw[0] == 0"),
    ],
)
def test_a_condition_that_would_see_old_data_is_refused(notebook, setup, condition):
    notebook.ok(f"x = np.zeros(8, np.float32)\n{setup}")
    message = notebook.fails(f"%%clkernel --expect {condition}\n{SET}", OptionError)
    assert "as it was before the launch" in message


def test_a_condition_may_use_what_stands_beside_the_old_data(notebook):
    notebook.ok(
        "import pandas, pathlib; x = np.zeros(8, np.float32); old = pandas.DataFrame(x + 0)"
    )
    notebook.ok("class A:\n data, step = x, 1\n def unused(self): return x")
    notebook.ok("def f(y): return np.allclose(y, old[0] + A().step) and pathlib.Path().exists()")
    notebook.ok(f"%%clkernel --expect f(x) --repeat 1 --as run\n{SET}")
    assert notebook["run"].ok


def test_every_expectation_is_checked(notebook):
    notebook.ok(f"%%clkernel --global 4 --out x --expect x=5 --expect x=1 --as run\n{SET}")
    assert [each.passed for each in notebook["run"].verifications] == [False, True]


def test_functions_may_assert_but_not_forget_to_return(launch):
    def forgetful(y):
        (y == 5).all()

    assert launch(COPY, np.ones(4), expect=lambda y: np.testing.assert_allclose(y, 1)).ok
    assert not launch(COPY, np.ones(4), expect=lambda y: np.testing.assert_allclose(y, 2)).ok
    with pytest.raises(OptionError, match="gives None"):
        launch(COPY, expect=forgetful)
    y = np.ones(8, np.float32)
    assert launch(INCREMENT, y=y, expect=lambda y, old=y: y == old + 1).ok
    with pytest.raises(OptionError, match="before the launch"):
        launch(INCREMENT, y=y, expect=lambda: (y == 1).all())


def test_ranges_follow_the_dimensions_that_the_kernel_reads(device):
    source = """kernel void flat(global float *x) { x[get_global_id(0)] += 1; }
    kernel void grid(global float *x) { x[get_global_id(1) * 4 + get_global_id(0)] += 1; }"""
    flat, grid = (clexplore.Kernel(source, name, device=device) for name in ("flat", "grid"))
    args = {"x": np.zeros((3, 4), np.float32)}
    for kernel, size in ((flat, (12,)), (grid, (4, 3))):
        run = kernel.run(args, expect={"x": 1}, repeat=1)
        assert run.ok and run.ndrange.global_size == size and "Warning" not in str(run)
    assert "never reads an id in dimension 1" in str(flat.run(args, (4, 3), repeat=1))
    assert "reads an id in dimension 1, but the launch is 1-D" in str(grid.run(args, 4, repeat=1))


@pytest.mark.parametrize(
    ("source", "read"),
    [
        ("#define Y get_global_id(1)\nint f() { return Y; }\nvoid k() { f(); }", {1}),
        ("void k() { get_group_id(2); /* get_global_id(0) */ get_global_size(1); }", {2}),
        ("void k() { for (int d = 0; d < 2; d++) get_global_id(d); }", None),
        ("#define ID get_global_id\nvoid k() { ID(1); }", None),
        ("void k() { get_global_linear_id(); }", None),
        ("#define MAKE(n) void n() { get_global_id(0); }\nMAKE(k)", None),
    ],
)
def test_dimensions_are_found_through_helpers_or_left_unknown(source, read):
    assert dimensions_read(source, "k") == read


def test_no_row_is_judged_by_the_data_of_the_row_before(cpu):
    kernel, one = clexplore.Kernel(SOURCE, device=cpu), np.ones(4, np.float32)
    refilled = one.copy()

    def refill(q):
        refilled[:] = q
        return refilled

    def statuses(a, right, choices):
        options = {"out": "y", "let": {"q": choices}, "expect": {"y": right}, "repeat": 1}
        return [r.status for r in kernel.sweep({"a": a, "b": one, "how": COPY}, 4, **options).rows]

    assert statuses(one, refill, [1, 2]) == ["ok", "wrong"]
    assert statuses(refill, lambda q: q, [1, 2]) == ["ok", "ok"]
    assert statuses(one, lambda q: np.copysign(1, q), [0.0, -0.0]) == ["ok", "wrong"]


def test_source_that_does_not_build_is_tried_once(cpu, monkeypatch):
    builds, build = [], programs.build
    monkeypatch.setattr(programs, "build", lambda *given: builds.append(given) or build(*given))
    kernel = clexplore.Kernel("kernel void k(global int *x) { *x = V; }", "k", {"V": 1}, cpu)
    builds.clear()
    with pytest.raises(clexplore.BuildError):
        kernel.run({"x": np.zeros(1, np.int32)}, defines={"V": "oops"})
    assert len(builds) == 1
