"""Kernels for the fault checker.

In a faulty one, `«wrong¦right»` holds the bug and its mend, and `//!` marks the line to report.
"""

import re
from dataclasses import dataclass, field

import numpy as np

from clexplore import Kernel
from clexplore.planning.resolver import Resolver

HEAD = """__kernel void k(__global const float *a, __global float *out, __global int *ints, int n) {
    int i = get_global_id(0), l = get_local_id(0), g = get_group_id(0);
"""
_CHOICE = re.compile(r"«(.*?)¦(.*?)»", re.DOTALL)


def launch_of(source, device, args, global_size, local_size=None, build="", **options):
    plan = Kernel(source, "k", device=device, options=build).plan(
        args, global_size, local_size, **options
    )
    return Resolver(plan).at({}).prepare().launch


@dataclass
class Case:
    """A body gets HEAD, with 64 elements in each array, in 4 groups of 16."""

    text: str
    says: str = ""
    helpers: str = ""
    args: dict = field(default_factory=dict)
    size: object = 64
    local: object = 16
    options: dict = field(default_factory=dict)

    def source(self, mended=False):
        whole = self.text if "kernel void" in self.text else f"{HEAD}{self.text}\n}}"
        return _CHOICE.sub(r"\2" if mended else r"\1", f"{self.helpers}\n{whole}")

    @property
    def line(self):
        return self.source().partition("//!")[0].count("\n") + 1

    def launch(self, device, mended=False):
        usual = {
            "a": np.linspace(1, 2, 64, dtype=np.float32),
            "out": np.zeros(64, np.float32),
            "ints": np.arange(64, dtype=np.int32),
            "n": 64,
        }
        arguments = usual | self.args
        return launch_of(
            self.source(mended), device, arguments, self.size, self.local, **self.options
        )


PICTURE = np.random.default_rng(0).random((8, 8, 4), np.float32)
IMAGES = {"source": PICTURE, "target": np.zeros_like(PICTURE)}
FENCE = "barrier(CLK_LOCAL_MEM_FENCE);"

OUT_OF_BOUNDS = {
    "padding": Case(
        "«¦if (i < n)» out[i] = a[i]; //!",
        "writes `out[64]`, but `out` has 64 elements; 8 work-items do this, the first is (64,)",
        local=24,
        options={"pad": True},
    ),
    "less or equal": Case("if (i «<=¦<» n) out[i] = 1; //!", "work-item (64,) does this", size=80),
    "left neighbour": Case(
        "out[i] = a[«i - 1¦max(i - 1, 0)»]; //!", "reads `a[-1]`, before the start of `a`"
    ),
    "right neighbour": Case("float x = a[«i + 1¦min(i + 1, 63)»]; //!\nout[i] = x;", "`a[64]`"),
    "far away": Case("out[i«+ 100000000¦»] = 1; //!", "`out[100000000]`"),
    "unsigned wrap": Case("uint j = «i - 1¦i»;\nout[i] = a[j]; //!", "`a[4294967295]`"),
    "loop bound": Case(
        "float s = 0;\nfor (int j = 0; j «<=¦<» n; j++)\n s += a[j]; //!\nout[i] = s;",
        "reads `a[64]`, but `a` has 64 elements; 64 work-items",
    ),
    "index from data": Case(
        "out[i] = a[ints[i] «* 2¦/ 2»]; //!", "32 work-items do this, the first is (32,)"
    ),
    "in a helper": Case(
        "out[i] = at(a + 1, «i¦i - 1»);",
        "reads `a[64]`",
        "float at(__global const float *p, int j) {\n return p[j]; //!\n}",
    ),
    "in a macro": Case("AT(«i + 1¦i») = 1; //!", "`out[64]`", "#define AT(j) out[j]"),
    "vload": Case("«¦if (i < 16)» out[i] = vload4(i, a).w; //!", "`a[64]` to `a[67]`"),
    "atomic": Case("atomic_inc(&ints[i «+ 9¦/ 2»]); //!", "writes `ints[64]`"),
    "swapped sides": Case(
        "int y = get_global_id(1);\nout[«i * 16 + y¦y * 16 + i»] = 1; //!",
        "the first is (4, 0)",
        size=(16, 4),
        local=(4, 2),
    ),
    "third dimension": Case(
        "int z = get_global_id(2) «+ 1¦»;\nout[z * 16 + get_global_id(1) * 4 + i] = 1; //!",
        "the first is (0, 0, 3)",
        size=(4, 4, 4),
        local=(2, 2, 2),
    ),
    "offset": Case("out[i «¦- 10»] = 1; //!", "the first is (64,)", options={"offset": 10}),
    "local by global id": Case(
        f"__local float t[16];\nt[«i¦l»] = a[i]; //!\n{FENCE}\nout[i] = t[15 - l];",
        "writes `t[16]`, but `t` has 16 elements; 48 work-items",
    ),
    "local argument": Case(
        """__kernel void k(__local int *first, __local float *second, __global float *out) {
        int l = get_local_id(0);
        first[l] = 0;
        second[«l¦l / 2»] = 1; //!
        }""",
        "writes `second[8]`, but `second` has 8 elements",
        args={"first": 16, "second": 8},
    ),
    "local through a helper": Case(
        "__local float t[N * 2], u[N];\nput(t, l);\nput2(u, «l¦l / 2»);",
        "writes `u[8]`, but `u` has 8 elements",
        "#define N 8\nvoid put(__local float *p, int j) { p[j] = 1; }\n"
        "void put2(__local float *p, int j) {\n p[j] = 1; //!\n}",
    ),
    "row of a tile": Case(
        "__local float t[5][4];\nt[l / 4][l % 4 «+ 1¦»] = 1; //!",
        "with an index of 4, but that dimension has 4 elements",
    ),
    "constant table": Case(
        "out[i] = W[i % «4¦3»]; //!",
        "reads `W[3]`, but `W` has 3 elements",
        "__constant float W[] = {1, 2, 1};",
    ),
    "constant argument": Case(
        """__kernel void k(__constant float *w, __global float *out) {
        out[get_global_id(0)] = w[«3¦2»]; //!
        }""",
        "reads `w[3]`, but `w` has 3 elements",
        args={"w": np.ones(3, np.float32)},
    ),
    "private array": Case(
        "float p[4];\nfor (int j = 0; j «<=¦<» 4; j++)\n p[j] = j; //!\nout[i] = p[l % 4];",
        "writes `p[4]`, but `p` has 4 elements",
    ),
    "private through a pointer": Case(
        "float p[4] = {0};\nfloat *q = p + 2;\nout[i] = q[«2¦1»]; //!", "reads `p[4]`"
    ),
    "local of a typedef": Case(
        "__local real t[16];\n__local real *p = t + l;\np[«1¦0»] = 1; //!",
        "writes `t[16]`, but `t` has 16 elements",
        "typedef float real;",
    ),
    "null": Case(
        "«¦if (ints)» out[i] = ints[i]; //!", "`ints`, which is NULL", args={"ints": None}
    ),
    "image": Case(
        """__kernel void k(write_only image2d_t target) {
        int2 at = (int2)(get_global_id(0), get_global_id(1));
        «¦if (at.x < 8)» write_imagef(target, at, (float4)(at.x)); //!
        }""",
        "writes a pixel outside `target`, which is 8 × 8",
        args=IMAGES,
        size=(12, 4),
        local=(4, 4),
    ),
}

DATA_RACES = {
    "counter": Case("«ints[0]++¦atomic_inc(ints)»; //!", "atomic_inc"),
    "histogram": Case("«ints[i % 4] += 1¦atomic_add(ints + i % 4, 1)»; //!", "writes `ints[0]`"),
    "one result": Case("out[«0¦i»] = a[i]; //!", "writes another value to it"),
    "sum of groups": Case("if (l == 0) out[«0¦g»] += a[i]; //!", "in another group"),
    "local id for global": Case("out[«l¦i»] = i; //!", "in another group"),
    "in place": Case("if (i > 0) out[i] = «out¦a»[i - 1] + 1; //!", "No barrier works between"),
    "no barrier": Case(
        f"__local float t[16];\nt[l] = a[i];\n«¦{FENCE}»\nout[i] = t[15 - l]; //!",
        "Put barrier(CLK_LOCAL_MEM_FENCE) between line 5 and line 7",
    ),
    "wrong fence": Case(
        "__local float t[16];\nt[l] = a[i];\nbarrier(CLK_«GLOBAL¦LOCAL»_MEM_FENCE);\n"
        "out[i] = t[15 - l]; //!",
        "does not cover local memory",
    ),
    "no fence": Case(
        "__local float t[16];\nt[l] = a[i];\nbarrier(«0¦CLK_LOCAL_MEM_FENCE»);\n"
        "out[i] = t[15 - l]; //!",
        "does not cover local memory",
    ),
    "reduction": Case(
        f"""__local float t[16];
        t[l] = a[i]; {FENCE}
        for (int s = 8; s > 0; s /= 2) {{
            if (l < s) t[l] += t[l + s]; //!
            «¦{FENCE}»
        }}
        if (l == 0) out[g] = t[0];""",
        "at the end of each turn of the loop",
    ),
    "second barrier of a tiling": Case(
        f"""__local float t[16], u[16];
        float s = 0;
        for (int start = 0; start < n; start += 16) {{
            t[l] = a[start + l];
            u[l] = ints[start + l];
            {FENCE}
            for (int j = 0; j < 16; j++) s += t[j] * u[j]; //!
            «¦{FENCE}»
        }}
        out[i] = s;""",
        "The same goes for `u`",
    ),
    "scan": Case(
        f"""__local float t[16];
        t[l] = a[i]; {FENCE}
        for (int s = 1; s < 16; s *= 2) {{
            float x = l >= s ? t[l - s] : 0; //!
            «¦{FENCE}»
            t[l] += x;
            {FENCE}
        }}
        out[i] = t[l];""",
        "between line 7 and line 9",
    ),
    "offset in two dimensions": Case(
        "int y = get_global_id(1);\nif (i == 6 && y == 8) out[0] = 1;\n"
        "if (i == 4 && y == 5) out[1] = out[«0¦2»]; //!",
        "in work-item (6, 8) while work-item (4, 5) reads it",
        size=(4, 4),
        local=(2, 2),
        options={"offset": (3, 5)},
    ),
    "one array twice": Case(
        "out[i] = a[«i ^ 1¦i»] + 1; //!",
        "`a` and `out` are the same array.",
        args=dict.fromkeys(["a", "out"], np.arange(64, dtype=np.float32)),
    ),
    "broadcast": Case(
        f"__local float first;\nif (l == 0) first = a[i];\n«¦{FENCE}»\nout[i] = first; //!",
        "writes `first` in work-item (0,)",
    ),
}

DIVERGENCE = {
    "early return": Case(
        f"«if (i >= 60) return;¦»\n{FENCE} //!\nout[i] = 1;",
        "only 12 of the 16 work-items of group (3,) reach the barrier on line 5",
    ),
    "under a test": Case(
        f"if (l < 8) {{\n out[i] = 1;\n «{FENCE}¦» //!\n}}", "out of the test on line 4"
    ),
    "one in each branch": Case(
        f"if («l¦g» % 2)\n {FENCE} //!\nelse\n {FENCE}", "and others at the one on line 7"
    ),
    "a single pair": Case(
        f"if («l¦g»)\n {FENCE} //!\nelse\n {FENCE}", "others at the one", size=2, local=2
    ),
    "no wait for a copy": Case(
        "__local float t[4];\nevent_t e = async_work_group_copy(t, a, 4, 0);\n"
        "«¦wait_group_events(1, &e);» return; //!",
        "ends before its asynchronous copy",
    ),
    "uneven loop": Case(
        f"for (int j = 0; j <= «l¦g»; j++)\n {FENCE} //!", "Let the loop on line 4 turn as often"
    ),
    "helper": Case("«if (l)¦» wait();", "only 15 of", f"void wait(void) {{\n {FENCE} //!\n}}"),
    "in a helper from each branch": Case(
        "if («i¦g» & 1) wait(); else wait();",
        "reach the barrier on line 2",
        f"void wait(void) {{\n {FENCE} //!\n}}",
    ),
    "copy": Case(
        "__local float t[4];\nevent_t e = async_work_group_copy(t, a + «l¦g», 4, 0); //!\n"
        "wait_group_events(1, &e);",
        "different arguments",
    ),
}

UNINITIALIZED = {
    "sum": Case(
        "float s«¦ = 0»;\nfor (int j = 0; j < 4; j++) s += a[j];\nout[i] = s; //!",
        "to `out[0]`; 64 work-items do this, the first is (0,). It comes from `s` (line 4).",
    ),
    "one path": Case(
        "float x«¦ = 0», y;\ny = 2;\nif (i % 2) x = 1;\nout[i] = x * y; //!", "from `x` (line 4)."
    ),
    "branch": Case("int found«¦ = 0»;\nif (found) //!\n out[i] = 1;", "takes a branch"),
    "index": Case("int j«¦ = 0»;\nout[i] = a[j & 7]; //!", "works out an index"),
    "local bins": Case(
        f"""__local int bins[16];
        «¦bins[l] = 0;» {FENCE}
        bins[l] += ints[i]; {FENCE}
        ints[i] = bins[15 - l]; //!""",
        "`bins` (line 4)",
    ),
    "tail of a tile": Case(
        f"""__local float t[16];
        if (i < 60) t[l] = a[i]; «¦else t[l] = 0;»
        {FENCE}
        out[i] = t[15 - l]; //!""",
        "4 work-items do this, the first is (48,)",
    ),
    "private array": Case(
        "float p[4];\nfor (int j = 0; j < «3¦4»; j++) p[j] = j;\nout[i] = p[l % 4]; //!", "`p`"
    ),
    "sum of a tile": Case(
        f"__local float t[16];\nfloat s«¦ = 0»;\nt[l] = a[i]; {FENCE}\n"
        "s += t[15 - l];\nout[i] = s; //!",
        "It comes from `s` (line 5).",
    ),
    "argument of a built-in": Case(
        "float x«¦ = 1»;\nout[i] = sqrt(x); //!", "passes a value that was never set to `sqrt`"
    ),
    "beside an image": Case(
        """__kernel void k(read_only image2d_t source, __global float *out) {
        float4 sum«¦ = 0», pixel;
        for (int x = 0; x < 8; x++) { pixel = read_imagef(source, (int2)(x, 0)); sum += pixel; }
        out[get_global_id(0)] = sum.x; //!
        }""",
        "from `sum` (line 3).",
        args=IMAGES,
    ),
    "beside sincos": Case(
        "float c, z«¦ = 0»;\nfloat s = sincos(a[i], &c);\nout[i] = s + c + z; //!",
        "from `z` (line 4).",
    ),
}

UNSET_LOCAL = ("local bins", "tail of a tile")
"""The rest are private values, which only the simulator sees."""

DIVISIONS = {
    "by an id": Case("ints[i] = n / «l¦(l + 1)»; //!", "divides an integer by `l`, which is 0"),
    "remainder": Case("ints[i] = n % (ints[i] «- 40¦+ 1»); //!", "work-item (40,) does this"),
    "compound": Case("ulong x = 9;\nx /= «n - 64¦n»; //!\nints[i] = x;", "`n - 64`"),
    "helper": Case(
        "ints[i] = mean(n, «g¦g + 1»);",
        "16 work-items",
        "int mean(int total, int count) {\n return total / count; //!\n}",
    ),
    "vector": Case(
        "int2 v = (int2)(n, n) / (int2)(1, «l¦l + 1»); //!\nints[i] = v.x + v.y;", "4 work-items"
    ),
}

FAULTY = {
    "out-of-bounds": OUT_OF_BOUNDS,
    "data-race": DATA_RACES,
    "barrier-divergence": DIVERGENCE,
    "uninitialized": UNINITIALIZED,
    "division-by-zero": DIVISIONS,
    "misaligned": {
        "cast": Case("if (i < 8) out[i] = (*(__global float4 *)(a + «1¦4»)).x; //!", "vload4")
    },
}

VALID = {
    "swizzles": Case("float4 v = vload4(i / 4, a).wzyx;\nv.xy = v.zw;\nout[i] = dot(v, v);"),
    "vector in parts": Case(
        "float4 v;\nv.x = 1; v.y = 2; v.zw = (float2)(3);\nif (i < 16) vstore4(v, i, out);"
    ),
    "float3": Case(
        "float3 v = cross(vload3(i / 4, a), (float3)(0, 0, 1));\n"
        "if (i < 16) ((__global float3 *)out)[i] = normalize(v);"
    ),
    "float3 in parts": Case(
        "float3 v;\nv.x = 1; v.y = 2; v.z = i;\nif (i < 16) ((__global float3 *)out)[i] = v;"
    ),
    "vstore3": Case("if (i < 21) vstore3(vload3(i, a) * 2, i, out);"),
    "wide vectors": Case("float16 v = vload16(g, a);\nout[i] = v.lo.hi.s1 + v.even.s7;"),
    "select and shuffle": Case(
        "float4 v = vload4(0, a);\nv = select(v, shuffle(v, (uint4)(3, 2, 1, 0)), v > 1.02f);\n"
        "out[i] = any(v > 1) ? v.x : v.y;"
    ),
    "conversions": Case("ints[i] = as_int(convert_uchar4_sat_rte(vload4(g, a) * 200));"),
    "half storage": Case(
        "vstore_half(a[i], i, (__global half *)ints);\n"
        "out[i] = vload_half(i, (__global half *)ints);"
    ),
    "global atomics": Case(
        "atomic_add(ints, i); atomic_max(ints + 1, i); atomic_xor(ints + 2, i);"
    ),
    "local atomics": Case(
        f"__local int bins[4];\nif (l < 4) bins[l] = 0;\n{FENCE}\natomic_inc(&bins[l % 4]);\n"
        f"{FENCE}\nif (l < 4) atomic_add(ints + l, bins[l]);"
    ),
    "compaction": Case("if (a[i] > 1.5f) out[atomic_inc(ints)] = a[i];"),
    "float sum by exchange": Case(
        """volatile __global int *sum = (volatile __global int *)out;
        int seen = atomic_add(sum, 0), old;
        do { old = seen; seen = atomic_cmpxchg(sum, old, as_int(as_float(old) + a[i])); }
        while (seen != old);"""
    ),
    "float sum from a plain read": Case(
        """volatile __global uint *sum = (volatile __global uint *)out;
        union { uint u; float f; } old, next;
        do {
            old.u = *sum;
            next.f = old.f + a[i];
        } while (atomic_cmpxchg(sum, old.u, next.u) != old.u);"""
    ),
    "a look before a maximum": Case("int top = ints[0];\nif (i > top) atomic_max(ints, i);"),
    "operands that look like casts": Case(
        """bool valid = IN_RANGE(l, g, n);
        __global float (*rows)[16] = (__global float (*)[16]) &out[0];
        if (valid) rows[g][l] = (n * (ints[i])) + (l) + (one()) - (sizeof(l)) * (abs((l))) * 2;""",
        helpers="#define IN_RANGE(x, min, max) ((x) >= (min) && (x) <= (max))\n"
        "int one(void) { return 1; }",
    ),
    "characters": Case("ints[i] = (l + 'a' == 'c') + '\\n' + '$';"),
    "a size that is a quotient": Case(
        """const int parts = 4, each = 64 / (parts) / (sizeof(int) / 4);
        __local float t[each]; float own[each / parts] = {1};
        t[l] = own[l % 4]; out[i] = t[l];"""
    ),
    "one flag, one value": Case("if (a[i] > 1.2f) ints[0] = 1;"),
    "image copy": Case(
        """__constant sampler_t S = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST;
        __kernel void k(read_only image2d_t source, write_only image2d_t target) {
        int2 at = (int2)(get_global_id(0), get_global_id(1));
        write_imagef(target, at, read_imagef(source, S, at - 1) + read_imagef(source, at));
        }""",
        args=IMAGES,
        size=(8, 8),
        local=(4, 4),
    ),
    "image filter": Case(
        """__kernel void k(read_only image2d_t source, __global float *out) {
        const sampler_t s = CLK_NORMALIZED_COORDS_TRUE | CLK_ADDRESS_REPEAT | CLK_FILTER_LINEAR;
        int i = get_global_id(0);
        out[i] = read_imagef(source, s, (float2)(i * 0.1f, -0.3f)).y * get_image_width(source);
        }""",
        args=IMAGES,
    ),
    "inline helpers": Case(
        "out[i] = twice(once(a[i]));",
        helpers="inline float once(float x) { return x; }\n"
        "static inline float twice(float x) { return 2 * x; }",
    ),
    "results through pointers": Case(
        "float low, high;\nsplit(a[i], &low, &high);\nout[i] = low + high;",
        helpers="void split(float x, float *p, float *q) { *p = x - 1; *q = x + 1; }",
    ),
    "padded struct": Case(
        "S s;\ns.tag = 1; s.x = a[i];\nif (i < 32) ((__global S *)out)[i] = copy(s);",
        helpers="typedef struct { char tag; float x; } S;\nS copy(S s) { return s; }",
    ),
    "union": Case("union { float f; uchar b[4]; } u;\nu.f = a[i];\nints[i] = u.b[3];"),
    "absolute value": Case("int x = i - 30;\nints[i] = (x < 0 ? -x : x) + abs_diff(i, 9);"),
    "rotate": Case("uint x = i * 2654435761u;\nints[i] = ((x << 5) | (x >> 27)) ^ rotate(x, 3u);"),
    "counting bits": Case("ints[i] = popcount(i) + clz(i) + (i & -i) + mul_hi(i, 1 << 30);"),
    "inverse root": Case("out[i] = as_float(0x5f3759df - (as_int(a[i]) >> 1));"),
    "long hash": Case("ulong h = i * 0x9E3779B97F4A7C15UL;\nints[i] = (h ^ h >> 31) % 1000;"),
    "sincos": Case("float c, s = sincos(a[i], &c);\nout[i] = s * c;"),
    "sincos of vectors": Case("float2 c, s = sincos(vload2(g, a), &c);\nout[i] = s.x * c.y;"),
    "fract and modf": Case(
        "float w, v;\nout[i] = fract(a[i], &w) + modf(a[i], &v);\nout[i] += w + v;"
    ),
    "frexp": Case("int e;\nout[i] = frexp(a[i], &e);\nints[i] = e;"),
    "remquo and lgamma_r": Case(
        "int q, s;\nout[i] = remquo(a[i], 0.3f, &q) + lgamma_r(a[i], &s);\nints[i] = q + s;"
    ),
    "library": Case("out[i] = mad(pow(a[i], 2), native_exp(a[i]), clamp(erf(a[i]), 0.f, 1.f));"),
    "doubles": Case("double x = a[i];\nout[i] = sqrt(x) / 3.0;"),
    "float division by zero": Case("out[i] = a[i] / (float)l + 1.0f / l;"),
    "vector division": Case(
        "uchar4 p = (uchar4)(i + 1);\n"
        "int4 v = max(convert_int4(p / p) % (int4)(3), 1 / (int4)(2));\n"
        "out[i] = a[i] / v.x + (vload4(0, a) / convert_float4(v)).y;"
    ),
    "guarded division": Case("ints[i] = l && n / l > 5 ? n % l : 0;"),
    "pointer past the end": Case(
        "float s = 0;\nfor (__global const float *p = a; p != a + n; p++) s += *p;\nout[i] = s;"
    ),
    "pointer before the start": Case("__global const float *p = a - 1;\nout[i] = p[i + 1];"),
    "flattened tile": Case(
        f"__local float t[4][4];\n((__local float *)t)[l] = a[i];\n{FENCE}\n"
        "out[i] = t[l % 4][l / 4];"
    ),
    "unused part of a tile": Case(
        f"__local float t[16], u[16];\nif (l < 8) t[l] = 1;\n{FENCE}\nu[l] = t[l];\n"
        "if (l < 8) out[i] = u[l];"
    ),
    "vector lanes in local memory": Case(
        f"__local float2 t[16];\nt[l].x = 1; t[l].y = 2;\n{FENCE}\nout[i] = t[15 - l].y;"
    ),
    "neighbouring bytes": Case("((__global uchar *)ints)[i] = i;"),
    "global exchange in a group": Case(
        "ints[i] = i;\nbarrier(CLK_GLOBAL_MEM_FENCE);\nout[i] = ints[i ^ 1];"
    ),
    "whole groups return": Case(f"if (g % 2) return;\n{FENCE}\nout[i] = 1;"),
    "asynchronous copy": Case(
        """__local float t[16];
        event_t e = async_work_group_copy(t, a + 16 * g, 16, 0);
        wait_group_events(1, &e);
        out[i] = t[15 - l];"""
    ),
    "switch and goto": Case(
        "float x;\nswitch (l % 3) { case 0: x = 1; break; case 1: goto end; default: x = 2; }\n"
        "out[i] = x;\nend: ;"
    ),
    "printf": Case('if (i == 0) printf("Invalid write of size 4 %d %v2f\\n", n, vload2(0, a));'),
    "second kernel": Case(
        "fill(out);", helpers="__kernel void fill(__global float *p) { p[get_global_id(0)] = 1; }"
    ),
    "sum into a new output": Case(
        "__kernel void k(__global const float *a, __global float *sums) {\n"
        "sums[get_global_id(0)] += a[0];\n}",
        options={"out": "sums"},
    ),
    "statements after else and do": Case(
        "int max = sign_of(i - 9), noreturn = 2;\ndo ints[i]++; while (0);\n"
        "if (max) INC(noreturn) + 1; else (noreturn)--;\nout[i] = noreturn + pick(a) + pick(1.f);",
        helpers="#define INC(x) (x)++\n"
        "int sign_of(int x) { if (x < 0) return -1; else return 1; }\n"
        "float __attribute__((overloadable)) pick(__global const float *p) { return *p; }\n"
        "float __attribute__((overloadable)) pick(float x) { return x; }",
    ),
    "a row passed to a helper that waits": Case(
        """__local float t[2][16];
        event_t e;
        if (n > 3) { e = async_work_group_copy(t[0], a, 16, 0); wait_group_events(1, &e); }
        if (n > 3) out[i] = turned(t[1], t[0][l]);""",
        helpers="float turned(__local float *t, float x) {\n"
        f"t[get_local_id(0)] = x; {FENCE} return t[15 - get_local_id(0)]; }}",
    ),
    "buffers that change places": Case(
        f"""__local float t[16], u[16];
        __local float *pair[2] = {{t, u}};
        pair[0][l] = a[i]; {FENCE}
        for (int s = 1; s < 16; s *= 2) {{
            pair[1][l] = pair[0][l] + (l >= s ? pair[0][l - s] : 0); {FENCE}
            exchange(pair, pair + 1);
        }}
        out[i] = pair[0][l];""",
        helpers="void exchange(__local float **p, __local float **q) {\n"
        "__local float *kept = *p; *p = *q; *q = kept; }",
    ),
    "a range in a struct": Case(
        "Range r; r.next = a - 1; r.end = a + n - 1; r.sum = out + i; *r.sum = 0;\n"
        "while (r.next != r.end) take(&r);",
        helpers="typedef struct { __global const float *next, *end; __global float *sum; } Range;\n"
        "void take(Range *r) { *r->sum += *++r->next; }",
    ),
    "a pointer shared by a group": Case(
        f"__global float *__local row;\nif (l == 0) row = out + 16 * g;\n{FENCE}\nrow[l] = 1;"
    ),
    "a return in every branch": Case(
        "ints[i] = pick(l) + choose(l);",
        helpers="int pick(int x) { if (x) return 1; else return 2; }\n"
        "int choose(int x) { switch (x) { case 0: return 3; default: return 4; } }",
    ),
    "one colour from many": Case(
        """__kernel void k(read_only image2d_t source, sampler_t s, write_only image2d_t target) {
        int i = get_global_id(0);
        write_imagef(target, (int2)(i % 8, 0), read_imagef(source, s, (int2)(i % 8, -1)));
        }""",
        args=IMAGES,
    ),
    "OpenCL C 2.0": Case(
        "out[get_global_linear_id()] = first(a);",
        helpers="float first(__global const float *p) { return *p; }",
        options={"build": "-cl-std=CL2.0"},
    ),
}
