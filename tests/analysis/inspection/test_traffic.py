import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clexplore
from clexplore.analysis.inspection import gpu_model
from clexplore.analysis.simulator import Simulator
from tests.analysis.inspection.kernels import kinds, matmul, transpose, vadd

N = 64


@pytest.fixture
def traffic(quick):
    """Of N work-items in two groups."""

    def count(body, top="", device=quick, local=32):
        parameters = "__global float *a, __global float *b, __global int *c"
        source = f"{top}\n__kernel void k({parameters}) {{ int i = get_global_id(0);\n{body}\n}}"
        arrays = {name: np.zeros(32 * N, np.int32) for name in "abc"}
        kernel = clexplore.Kernel(source, "k", device=device)
        run = kernel.run(arrays, N, local, repeat=1, inspect="traffic")
        return run.traffic

    return count


def test_vector_add_reads_8n_and_writes_4n(cpu):
    run = vadd(cpu, 1000, inspect="traffic")
    assert (run.traffic.read_bytes, run.traffic.written_bytes) == (8000, 4000)
    assert run.traffic.is_exact and run.traffic.flops == 1000
    assert [(b.name, b.read_bytes, b.written_bytes) for b in run.traffic.buffers] == [
        ("a", 4000, 0),
        ("b", 4000, 0),
        ("c", 0, 4000),
    ]
    assert {access.excerpt.line for access in run.traffic.accesses} == {4}
    assert "exact" in str(run) and "≈" not in str(run) and "model of a GPU" in str(run)


def test_a_large_launch_is_exact_without_oclgrind(cpu, monkeypatch):
    monkeypatch.setenv("CLEXPLORE_SIMULATOR", "0")
    n = 1_000_001
    counted = vadd(cpu, n, inspect="traffic").traffic
    assert (counted.read_bytes, counted.written_bytes) == (8 * n, 4 * n)
    assert counted.is_exact and "even sample" in counted.notes[0]


HIDDEN = {
    "macro": ("#define AT(p, j) ((p)[(j)])", "AT(b, i) = AT(a, i) * AT(a, i + 1);", 8, 4),
    "macro used twice": ("#define SQ(x) ((x)*(x))", "b[i] = SQ(a[i]);", 8, 4),
    "pasting macro": (
        "#define OP(n, p) vload##n(i, p)",
        "float2 v = OP(\n2,\na); b[i] = v.x;",
        8,
        4,
    ),
    "redefined macro": ("#define X a[i]", "b[i] = X;\n#undef X\n#define X 1\nb[i] = X;", 4, 8),
    "macro with a comment": ("#define X /* a[0]\n */ a[i]", "b[i] = X; // a[1]", 4, 4),
    "helper": ("float get(__global float *p) { return *p + p[1]; }", "b[i] = get(a + i);", 8, 4),
    "helper that gives a pointer": (
        "__global float *at(__global float *p, int j) { return p + j; }",
        "*at(b, i) = at(a, i)[1];",
        4,
        4,
    ),
    "alias": ("", "__global float *p = &a[i], *q = b + i; *q = *p++; *q = *p;", 8, 8),
    "table of pointers": ("", "__global float *t[2] = {a, b}; t[1][i] = t[0][i];", 4, 4),
    "cast": ("", "((__global float4 *)b)[i] = *(__global float4 *)(a + 4 * i);", 16, 16),
    "cast before a star": (
        "typedef float T;",
        "float x = 2; *b = (T)*a + (uint)*a + (x)*(x);",
        8,
        4,
    ),
    "update": ("", "b[i] += a[i]; c[i]++; --c[i];", 16, 12),
    "index from memory": ("", "b[c[i] + i] = a[c[c[i]]];", 16, 4),
    "not evaluated": ("", "b[i] = sizeof(a[i]) + (i < 0 ? a[i] : 0) + (i < 0 && a[i]);", 0, 4),
    "vload": ("", "vstore3(vload8(i, a).s012, i, b); vstore2((float2)(1, a[i]), i, b);", 36, 20),
    "half": (
        "",
        "vstore_half4_rte(vload_half4(i, (__global half *)a), i, (__global half *)b);",
        8,
        8,
    ),
    "atomics": ("", "atomic_add(&c[0], 1); b[i] = atomic_cmpxchg(c + 1, 0, c[2]);", 12, 12),
    "own function named like an atomic": (
        "void atomic_store_f(__global float *p) { *p = 1; }",
        "atomic_store_f(b + i);",
        0,
        4,
    ),
    "second result": ("", "fract(a[i], b + i); frexp(1.5f, &c[i]);", 4, 8),
    "components": (
        "",
        "__global float4 *v = (__global float4 *)a; v[i].xy = v[i].hi; b[i] = (v + i)->w"
        " + v[i].xyz.y + dot(v[i].xyz, 1) + v[i][2];",
        32,
        12,
    ),
    "struct": (
        "typedef struct { float x, m[3]; float4 v; struct { short y; } in; } S;",
        "__global S *s = (__global S *)a + i; s->x = s->m[1] + s[0].v.x + (*s).in.y; S t = *s;",
        58,
        4,
    ),
    "returned struct": (
        "typedef struct { float v[2]; __global float *p; } R;"
        "R make(__global float *p) { R r = {{1, 2}, p}; return r; }",
        "__auto_type q = b; q[i] = make(a).v[1] + make(a).p[i];",
        4,
        4,
    ),
    "rows": ("", "__global float (*m)[4] = (__global float (*)[4])a; m[i][1] = *m[i];", 4, 4),
    "private": ("", "float t[2] = {1, 2}, *p = t; float4 v = 0; v[1] = v.x = p[1]; *b = *t;", 0, 4),
    "loops": (
        "",
        "#pragma unroll\nfor (int k = 0; k < 3; k++) b[i] = 1;\n"
        'int k = 0; do b[i] = 2; while (++k < 2 + c[i]); _Pragma("unroll") while (k--) ;',
        8,
        20,
    ),
    "constant expressions": (
        "enum { W = 2 }; __constant float F = 2.0f * 3;",
        "const int n = W * 2; float t[n + 1]; switch (c[i]) { case W - 2: b[i] = F * 2; }",
        4,
        4,
    ),
    "printf": ("", 'if (i < 2) printf("0a@7 %f\\n", 1.0f); b[i] = 1;', 0, 4),
    "group copy": (
        "",
        "__local float t[64]; event_t e = async_work_group_copy(t, a + 64, 64, 0);"
        "wait_group_events(1, &e); e = async_work_group_strided_copy(b, t, 32, 2, 0);"
        "wait_group_events(1, &e);",
        8,
        4,
    ),
}


@pytest.mark.parametrize("case", HIDDEN)
def test_hidden_accesses_are_counted_exactly(traffic, case):
    top, body, read, written = HIDDEN[case]
    counted = traffic(body, top)
    assert counted.is_exact, counted.unavailable or counted.uncounted
    assert (counted.read_bytes, counted.written_bytes) == (read * N, written * N)


REAL = """
#define PYOPENCL_DEFINE_CDOUBLE
#include <pyopencl-complex.h>
#define EACH(k, n) for (uint k = 0; k < (n); k++)
typedef struct { cfloat_t z; int hits[2]; } Cell;
__kernel void k(__global cfloat_t *a, __global Cell *b, __global int *c) {
    int i = get_global_id(0);
    EACH(k, c[i] * 7 % 5) {
        b[i].z.real += cfloat_abs(cfloat_new(a[k].real, a[i].imag));
        b[i].hits[c[k] & 1]++;
    }
}"""


def test_totals_equal_oclgrinds_own_on_a_kernel_built_of_library_macros(simulator):
    kernel = clexplore.Kernel(REAL, device=simulator)
    run = kernel.run({"c": np.arange(N)}, N, 32, out=["a", "b"], inspect="traffic")
    with Simulator(run.launch, {"INST_COUNTS": "1"}) as counting:
        counts = counting.run([(0,), (1,)], 60).stdout
    theirs = [
        int(re.search(rf"{verb} global \((\d+) bytes", counts)[1]) for verb in ("load", "store")
    ]
    assert run.traffic.is_exact, run.traffic.unavailable or run.traffic.uncounted
    assert [run.traffic.read_bytes, run.traffic.written_bytes] == theirs


def test_bytes_go_to_the_buffer_and_line_behind_an_alias(traffic):
    top = "#define GET(p) \\\n  (p)[i]\nvoid put(__global float *to, float v) {\n  *to = v;\n}"
    counted = traffic("__global float *p = i < 16 ? a : b;\nput(b + i, 1 +\n  GET(p));", top)
    found = {(a.buffer, a.kind, a.excerpt.line, a.bytes) for a in counted.accesses}
    assert found == {("b", "write", 4, 4 * N), ("a", "read", 9, 64), ("b", "read", 9, 4 * N - 64)}


def test_local_and_constant_memory_are_listed_apart_from_global(traffic):
    top = "__constant float weights[2] = {1, 2};"
    body = """__local int total; __local float t[32];
        if (!get_local_id(0)) total = 0;
        t[get_local_id(0)] = weights[i & 1];
        barrier(CLK_LOCAL_MEM_FENCE); atomic_inc(&total); barrier(CLK_LOCAL_MEM_FENCE);
        b[i] = (total) * t[0];"""
    counted = traffic(body, top)
    assert {b.name: (b.space, b.read_bytes, b.written_bytes) for b in counted.buffers} == {
        "b": ("global", 0, 4 * N),
        "weights": ("constant", 4 * N, 0),
        "t": ("local", 4 * N, 4 * N),
        "total": ("local", 8 * N, 4 * N + 8),
    }
    assert (counted.read_bytes, counted.written_bytes) == (0, 4 * N)


def test_the_branches_that_count_are_the_real_devices(traffic, cpu):
    counted = traffic(
        "#ifdef POCL_DEVICE_ADDRESS_BITS\nb[i] = 1;\n#else\nb[i] = a[i];\n#endif", device=cpu
    )
    assert counted.read_bytes == (0 if cpu.family == "pocl" else 4 * N)


def test_operations_are_counted_by_type_and_width(traffic):
    top = "float4 twice(float4 v) { return v + v; }"
    body = """float4 v = twice(vload4(i, a) * (float)(2 * i + 1));
        b[i * 2] += mad(v.x, 2, 1) / dot(v, v);"""
    assert traffic(body, top).flops == (4 + 4 + 1 + 2 + 1 + 7) * N


def test_what_cannot_be_counted_is_named(quick):
    source = """__kernel void k(read_only image2d_t in, __global float *b) {
        b[get_global_id(0)] = read_imagef(in, (int2)(0, 0)).x; }"""
    picture = np.zeros((4, 4), np.float32)
    kernel = clexplore.Kernel(source, device=quick)
    run = kernel.run({"in": picture}, 8, 8, out="b", inspect="traffic")
    assert run.traffic.uncounted == ("read_imagef (line 2)",) and not run.traffic.is_exact
    assert "≥ 32 B" in str(run) and "could not be counted" in str(run)


@pytest.mark.parametrize(
    ("index", "segments", "fewest"),
    [
        ("i", 4, 4),
        ("i + 1", 5, 4),
        ("0", 1, 1),
        ("2 * i", 8, 4),
        ("8 * i", 32, 4),
        ("i ^ 31", 4, 4),
    ],
)
def test_segments_of_a_request(traffic, index, segments, fewest):
    (access,) = traffic(f"b[{index}] = 1;").accesses
    assert (access.requests, access.steps, access.fewest_steps) == (2, 2 * segments, 2 * fewest)


def test_work_items_that_skip_a_turn_stay_in_step(traffic):
    body = "for (int k = 0; k < 4; k++) if (i % 4 <= k) b[k * 256 + i] = 1;"
    (access,) = traffic(body).accesses
    assert (access.requests, access.steps) == (2 * 4, 2 * 4 * 4)


def test_the_model_ranks_the_transposes_and_padding_ends_the_conflict(quick):
    naive, tiled, padded = (
        transpose(quick, style, 64, inspect="traffic").traffic
        for style in ("naive", "tiled", "padded")
    )

    def steps(traffic):
        return {(a.kind, a.buffer): a.steps / a.requests for a in traffic.accesses}

    assert steps(naive) == {("read", "a"): 4, ("write", "b"): 32}
    coalesced = {("read", "a"): 4, ("write", "b"): 4, ("write", "tile"): 1}
    assert steps(tiled) == {**coalesced, ("read", "tile"): 32}
    assert steps(padded) == {**coalesced, ("read", "tile"): 1}
    assert naive.model_cycles > tiled.model_cycles > padded.model_cycles


def test_a_cpu_is_shown_the_model_but_given_no_advice_from_it(cpu):
    run = transpose(cpu, "naive", 64, repeat=1, inspect="traffic")
    assert "uncoalesced" in str(run) and "uncoalesced" not in kinds(run)


def test_a_matmul_is_counted_in_every_work_item(cpu):
    n = 256
    counted = matmul(cpu, n, 16, repeat=1, inspect="traffic").traffic
    assert (counted.read_bytes, counted.flops) == (8 * n**3 // 16, 2 * n**3)


@given(
    st.lists(
        st.tuples(st.integers(0, 2), st.integers(-64, 600), st.sampled_from([1, 4, 12, 64])),
        min_size=1,
    )
)
def test_the_model_agrees_with_counting_byte_by_byte(accesses):
    request, offset, size = np.array(accesses).T
    request = gpu_model.numbered(request)
    segments, passes = (f(request, offset, size)[0] for f in (gpu_model.segments, gpu_model.passes))
    for number in set(request):
        own = request == number
        touched = {b for o, s in zip(offset[own], size[own], strict=True) for b in range(o, o + s)}
        assert segments[number] == len({byte // 32 for byte in touched})
        banks = [word % 32 for word in {byte // 4 for byte in touched}]
        assert passes[number] == max(map(banks.count, banks))
