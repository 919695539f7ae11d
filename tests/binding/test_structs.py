import numpy as np
import pytest

from clexplore import ArgumentError, Kernel
from clexplore.engine import runtimes
from clexplore.engine.worker import quirks

SOURCE = """
#ifdef WIDE
typedef double real;
#else
typedef float real;
#endif
typedef real real3[3];
typedef enum { OFF, ON = 5 } Mode;
struct Tagged { char tag; float x; };
typedef struct __attribute__((packed)) { char tag; float x; } Packed;
typedef struct {
    short id, flags[2];
    float3 position;
    struct Tagged inner[2];
#if defined(WIDE) /* a field that only one build has */
    long extra;
#endif
    real3 scale;
} Body;
typedef union { int whole; float part; } Either;
#define PAIR(T) typedef struct { T first, second; } T##_pair;
PAIR(int)

kernel void tagged(global struct Tagged *s) { int i = get_global_id(0); s[i].x += s[i].tag; }
kernel void packed(global Packed *s) { int i = get_global_id(0); s[i].x += s[i].tag; }
kernel void body(Body b, global Body *all, global real *sum) {
    all[1] = b;
    *sum = b.id + b.flags[1] + b.position.z + b.inner[1].x + b.scale[2];
}
kernel void mode(Mode m, global Mode *o) { *o = m; }
kernel void either(Either e, global int *o) { *o = e.whole; }
kernel void pair(global int_pair *p) { p->first = p->second; }
kernel void shared(local Body *scratch, global ulong *o) { scratch[1].id = 1; *o = sizeof(Body); }
"""
BODY = {
    "id": 1,
    "flags": [0, 20],
    "position": (0, 0, 300),
    "inner": [{"tag": 97, "x": 0}, (2, 4000)],
    "scale": [0, 0, 50000],
}


def run(device, name, size=1, out=(), defines=None, **args):
    return Kernel(SOURCE, name, defines, device).run(args, size, 1, out=out, repeat=1)


@pytest.mark.parametrize("name", ["tagged", "packed"])
@pytest.mark.parametrize("aligned", [False, True])
def test_records_are_repacked_by_field_name(device, name, aligned):
    dtype = np.dtype([("x", "f8"), ("note", "i2"), ("tag", "i1")], align=aligned)
    records = np.array([(0.5, 7, 1), (1.5, 8, 2)], dtype)
    result = run(device, name, 2, s=records).outputs["s"]
    assert (result.dtype, result.tolist()) == (dtype, [(1.5, 7, 1), (3.5, 8, 2)])


@pytest.mark.parametrize("wide", [False, True])
def test_nested_structs_by_value_and_as_new_outputs(device, wide):
    if device.family == "rusticl":
        pytest.skip("Rusticl has no doubles, and refuses this struct at its compiler's own size")
    value, defines = (BODY | {"extra": 9}, {"WIDE": 1}) if wide else (BODY, None)
    outputs = run(device, "body", out={"all": 2, "sum": 1}, defines=defines, b=value).outputs
    assert outputs["sum"].tolist() == [54321]
    assert outputs["sum"].dtype == ("f8" if wide else "f4")
    made = outputs["all"][1]
    assert made["inner"]["tag"].tolist() == [ord("a"), 2]
    assert made["position"][:3].tolist() == [0, 0, 300]
    assert ("extra" in made.dtype.names) == wide
    again = run(device, "body", out={"all": 2, "sum": 1}, defines=defines, b=made)
    assert again.outputs["sum"].tolist() == [54321]


def test_layouts_are_the_compilers(device):
    result = run(device, "shared", out="o", scratch=2)
    assert result.launch.arguments[0].nbytes == 2 * result.outputs["o"][0] == 128
    assert Kernel(SOURCE, "packed", device=device).signature.parameters[0].type.size == 5


def test_enums_unions_and_macro_made_types(device):
    assert run(device, "mode", out="o", m="ON").outputs["o"] == [5]
    assert run(device, "mode", out="o", m=5).outputs["o"] == [5]
    assert run(device, "either", out="o", e={"part": 1.0}).outputs["o"] == [0x3F800000]
    assert run(device, "pair", p=np.array([(1, 2)], "i4,i4")).outputs["p"].tolist() == [(2, 2)]


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        (
            "tagged",
            {"s": np.zeros(2, [("tags", "i1"), ("x", "f4")])},
            "lacks tag. Did you mean tags",
        ),
        ("tagged", {"s": np.zeros(2)}, r"record array.*\('tag', 'i1'\)"),
        ("tagged", {"s": np.array([(300, 0)], [("tag", "i4"), ("x", "f4")])}, "field tag.*300"),
        ("body", {"b": BODY | {"flags": [1]}}, r"field flags.*2 elements"),
        ("body", {"b": BODY | {"colour": 1}}, "no field colour"),
        ("body", {"b": 3}, "needs a dict"),
        ("mode", {"m": "MAYBE"}, "OFF or ON"),
        ("pair", {"p": np.zeros(2, "i4")}, "hidden by a macro"),
        ("shared", {"scratch": np.ones(2)}, "count of elements"),
    ],
)
def test_misfits_are_named(cpu, name, args, words):
    with pytest.raises(ArgumentError, match=words):
        run(cpu, name, **args)


def test_names_come_from_the_source_where_the_driver_gives_none(cpu, monkeypatch):
    source = (
        SOURCE
        + """
    kernel void spelled(__global const unsigned int *restrict a, /* global */ constant real *t,
                        __global float m[][4], read_only image2d_t picture, const long n) {}"""
    )
    named = Kernel(source, "spelled", device=cpu).built.build.signatures
    monkeypatch.setenv("CLEXPLORE_NO_ARGUMENT_INFO", "1")
    runtimes.shared_worker(cpu.runtime).stop()
    try:
        parsed = Kernel(source + "\n", "spelled", device=cpu).built.build.signatures
    finally:
        runtimes.shared_worker(cpu.runtime).stop()

    def essence(signatures):
        return [
            (p.name, p.kind, p.space, p.type, p.read_only and p.kind != "value")
            for s in signatures
            for p in s.parameters
        ]

    assert essence(parsed) == essence(named)
    assert parsed[-1].parameters[0].spelling == "unsigned int" != named[-1].parameters[0].spelling


def test_built_in_types_need_no_probe_and_others_need_one_once(cpu, monkeypatch):
    from clexplore.engine import programs

    probes = []
    answers = programs._answers
    monkeypatch.setattr(programs, "_answers", lambda *a: probes.append(1) or answers(*a))
    Kernel("kernel void plain(global float4 *x, uint n) {}", device=cpu)
    assert probes == []
    for _ in range(2):
        Kernel("typedef short probed; kernel void k(probed n) {}", device=cpu)
    assert probes == [1]


@pytest.mark.parametrize(
    ("reported", "spelling"),
    [
        ("__global float [4]*", "float[4]"),
        ("float (*)[4]", "float[4]"),
        ("float __attribute__((ext_vector_type(4)))*", "float4"),
        ("const struct Body *", "struct Body"),
    ],
)
def test_drivers_spellings_are_made_one(reported, spelling):
    assert quirks.type_spelling(reported) == spelling


def test_a_kernel_with_34_parameters_and_one_with_none(device):
    names = [f"p{index}" for index in range(33)]
    source = f"kernel void k({', '.join('int ' + n for n in names)}, global int *o)"
    kernel = Kernel(source + f"{{ *o = {'+'.join(names)}; }}", device=device)
    assert kernel.run(dict(zip(names, range(33), strict=True)), 1, out="o").outputs["o"] == [528]
    assert Kernel('kernel void k() { printf("x"); }', device=device).run({}, 1).printed == "x"
