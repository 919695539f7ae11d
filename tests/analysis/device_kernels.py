"""Kernels for the checker on the device alone, written as in `check_kernels`."""

from tests.analysis.check_kernels import FENCE, IMAGES, Case

C3 = {"build": "-cl-std=CL3.0"}
SUB_GROUP_FENCE = "sub_group_barrier(CLK_LOCAL_MEM_FENCE);"
IN_FOURS = (
    "__attribute__((intel_reqd_sub_group_size(4)))\n"
    "__kernel void k(__global int *ints) {\n"
    "__local int t[16]; int i = get_global_id(0), l = get_local_id(0);\n"
)

TWO_COPIES = """__local float t[2][16];
event_t e[2];
for (int j = 0; j < 2; j++) e[j] = async_work_group_copy(t[j], a + 16 * j, 16, 0);
"""

VIEW = "typedef struct { __global float *at; } View;"
OVERLOADABLE = "__attribute__((overloadable))"

EASILY_MISSED = {
    "a string's length": (
        "out-of-bounds",
        Case('out[i] = "0123456789abcdef"[l] + "ab"[l % «4¦3»]; //!', "an index of 3"),
    ),
    "a constant divisor": (
        "division-by-zero",
        Case("const int z = «0¦2»;\nout[i] = 10 / z; //!", "`z`"),
    ),
    "a stale maximum that is kept": (
        "data-race",
        Case("int top = ints[0]; //!\nif (i > top) atomic_max(ints, i);\n«out[i] = top;¦»"),
    ),
    "unset, and stored on the way": (
        "uninitialized",
        Case("__local int x[16], y[16]; «¦x[l] = 1;»\ny[l] = ints[i] = x[l]; //!"),
    ),
    "unset, and an index on the way": (
        "uninitialized",
        Case("__local int x[16], y[16]; «¦x[l] = 1;»\ny[l] = ints[x[l] & 1]; //!"),
    ),
    "the wrong event": (
        "data-race",
        Case(
            f"{TWO_COPIES}wait_group_events(1, e + «0¦1»);\nout[i] = t[1][l]; //!\n"
            "wait_group_events(1, e + «1¦0»);"
        ),
    ),
    "one event of two": (
        "barrier-divergence",
        Case(f"{TWO_COPIES}wait_group_events(«1¦2», e); return; //!", "ends before"),
    ),
    "no return on one path": (
        "uninitialized",
        Case(
            "ints[i] = sign_of(i - 9); //!",
            "came to its end on line 5 without a return; work-item (9,) does this",
            "int sign_of(int x) {\nif (x < 0) return -1;\nif (x > 0) return 1;\n«¦return 0;»\n}",
        ),
    ),
    "no return after a barrier": (
        "uninitialized",
        Case(
            "«ints[i] = ¦»wait(l); //!",
            "without a return",
            f"int wait(int l) {{ {FENCE} if (l) return 1; }}",
        ),
    ),
    "no pointer returned": (
        "uninitialized",
        Case(
            "ints[i] = *at(ints, i); //!",
            "without a return",
            "__global int *at(__global int *p, int j) { «if (j)¦» return p + j; }",
        ),
    ),
    "a stride that wraps round": (
        "out-of-bounds",
        Case(
            "__local float t[4];\n"
            "event_t e = async_work_group_strided_copy(t, a, 4, 1UL << «62¦2», 0); //!\n"
            "wait_group_events(1, &e);",
            "vastly outside `a`",
        ),
    ),
    "a constant divided by zero": (
        "division-by-zero",
        Case("const int z = «0¦2»;\nconst int q = 10 / z; //!\nout[i] = q;", "`z`"),
    ),
    "an offset that wraps round": (
        "out-of-bounds",
        Case("out[i + ((ulong)n << 56) * «1¦0»] = 1; //!", "vastly outside `out`"),
    ),
    "a pointer in a struct": (
        "out-of-bounds",
        Case(
            "float p[4] = {1}, q[4] = {2};\nView one = {p}, other = {q};\n"
            "out[i] = other.at[0] + one.at[l % «8¦4»]; //!",
            "reads `p[4]`",
            "typedef struct { float *at; } View;",
        ),
    ),
    "a pointer in an array": (
        "out-of-bounds",
        Case(
            "__local float t[16], u[16]; __local float *both[2] = {t, u};\n"
            "both[g % 2][l «+ 16 * (g == 2)¦»] = 1; //!",
            "writes `t[16]`",
        ),
    ),
    "a pointer moved by a helper": (
        "out-of-bounds",
        Case(
            "__local float t[16], u[16]; __local float *p = t; u[l] = 0;\n"
            "skip(&p, l «+ 16¦»);\n*p = 1; //!",
            "writes `t[16]`",
            "void skip(__local float **p, int by) { *p += by; }",
        ),
    ),
    "an address as a number": (
        "out-of-bounds",
        Case(
            "ulong at = (ulong)out + 4 * i «+ 4¦»;\n*(__global float *)at = 1; //!",
            "writes `out[64]`",
        ),
    ),
    "the tenth copy": (
        "data-race",
        Case(
            "__local float t[10][4]; event_t e[10];\n"
            "for (int j = 0; j < 10; j++) e[j] = async_work_group_copy(t[j], a + 4 * j, 4, 0);\n"
            "wait_group_events(9, e);\nout[i] = t[«9¦8»][l % 4]; //!\n"
            "wait_group_events(1, e + 9);"
        ),
    ),
    "the global side of a copy": (
        "data-race",
        Case(
            "__local float t[8];\n"
            "event_t e = async_work_group_strided_copy(t, out + 16 * g, 8, 2, 0); //!\n"
            "barrier(CLK_GLOBAL_MEM_FENCE);\nif (l % 2 «== 0¦») out[i] = 1;\n"
            "wait_group_events(1, &e);"
        ),
    ),
    "one pixel": (
        "data-race",
        Case(
            """__kernel void k(write_only image2d_t target) {
            int i = get_global_id(0);
            write_imagef(target, (int2)(i % 8, i / «16¦8»), (float4)(0, 0, i, 1)); //!
            }""",
            "pixel (0, 0) of `target`",
            args=IMAGES,
        ),
    ),
    "a sampler that is an argument": (
        "out-of-bounds",
        Case(
            """__kernel void k(read_only image2d_t source, sampler_t s, __global float *out) {
            int i = get_global_id(0);
            out[i] = at(source, s, i % «9¦8»);
            }""",
            "reads a pixel outside `source`",
            "float at(read_only image2d_t im, sampler_t s, int x) {\n"
            "return read_imagef(im, s, (float2)(x + 0.5f, 0.5f)).x; //!\n}",
            IMAGES | {"s": "nearest none"},
        ),
    ),
}
"""Only the checker on the device is asked about these."""

EASILY_DOUBTED = {
    "overloads with and without a result": Case(
        "put(out + i); put(1.5f); ints[i] = put(i);",
        helpers=f"{OVERLOADABLE} int put(int x) {{ if (x) return x; else return 1; }}\n"
        f"{OVERLOADABLE} void put(__global float *p) {{ *p = 1; }}\n"
        f"{OVERLOADABLE} void put(float x) {{}}",
    ),
    "a parameter named like its function": Case(
        "out[i] = gain(l);", helpers="float gain(int gain) { if (gain) return 1; else return 2; }"
    ),
    "NULL and a string between braces": Case(
        'struct { __global float *p; __constant char *s; } w = {NULL, "ab"};\n'
        "ints[i] = w.s[l % 2] + !w.p;"
    ),
    "a pointer to a loop's variable": Case(
        "for (int j = 0; j < 2; j++) { int *p[1] = {&j}; ints[i] = *p[0]; }"
    ),
    "addresses that are rounded": Case(
        "size_t at;\nat = ((size_t)out + 15) / 16 * 16;\n"
        "((__global float *)at)[i] = *(__global float *)((size_t)(a + i) & (size_t)~15);"
    ),
    "a chain of 64-bit numbers": Case(
        "ulong x0 = i, x1 = l;"
        + "".join(f"ulong x{j} = x{j - 1} + x{j - 2};" for j in range(2, 60))
        + "ints[i] = x59;"
    ),
    "one number for both coordinates": Case(
        "__kernel void k(write_only image2d_t target) { write_imagef(target, 0, (float4)1); }",
        args=IMAGES,
    ),
}
"""Valid ones, which must be followed to the end."""

NOT_FOLLOWED = {
    "too many copies": Case(
        "__local float t[257]; event_t e = 0;\n"
        "for (int j = 0; j < 257; j++) e = async_work_group_copy(t + j, a, 1, e); //!\n"
        "wait_group_events(1, &e);",
        "so many asynchronous copies",
        size=1,
        local=1,
    ),
    "a pointer from a number, in a struct": Case(
        "View v = {(__global float *)((ulong)out ^ (n - 64))};\nv.at[i] = 1; //!",
        "the pointer of `v.at[i]`",
        VIEW,
    ),
    "a number that leads to another array": Case(
        "ulong at = (ulong)(a + i); at += (ulong)out - (ulong)a;\n*(__global float *)at = 1; //!",
        "back to its array",
    ),
    "a stray pointer in a shared struct": Case(
        "__local View shared;\n"
        "if (l == 0) shared = (View){out + ((__global float *)ints - out)}; //!\n"
        f"{FENCE}\nif (l == 1) shared.at[i] = 0;",
        "a shared pointer that is outside its array",
        VIEW,
    ),
    "a string beside an array of characters": Case(
        'struct { char tag[2]; __constant char *s; } w = {"a", "bc"};\nchar c = w.s[l % 2]; //!',
        "back to its array",
    ),
    "a sampler made of a number": Case(
        """__kernel void k(read_only image2d_t source, __global float *out) {
        out[get_global_id(0)] = read_imagef(source, S, (int2)(0, 0)).x;
        }""",
        "not made of CLK_ names",
        "__constant sampler_t S = 0x12; //!",
        IMAGES,
    ),
}
"""One or more for each limit of the checker, with the line that it must name."""

BEYOND_THE_SIMULATOR = {
    "within a sub-group": (
        "data-race",
        Case(
            f"{IN_FOURS}t[l] = i; {SUB_GROUP_FENCE}\nint x = t[l ^ 1]; //!\n«¦{SUB_GROUP_FENCE}»\n"
            "t[l] = x; ints[i] = sub_group_reduce_add(x);\n}",
            options=C3,
        ),
    ),
    "between sub-groups": (
        "data-race",
        Case(f"{IN_FOURS}t[l] = i; {SUB_GROUP_FENCE}\nints[i] = t[l ^ «4¦2»]; //!\n}}", options=C3),
    ),
    "part of a sub-group": (
        "barrier-divergence",
        Case(
            f"{IN_FOURS}if (l < «6¦8») {SUB_GROUP_FENCE} //!\n}}",
            "only a part of a sub-group",
            options=C3,
        ),
    ),
    "work-group function": (
        "barrier-divergence",
        Case("if («l¦g» < 3)\n ints[i] = work_group_scan_inclusive_add(l); //!", options=C3),
    ),
    "C11 atomic": (
        "data-race",
        Case(
            "atomic_fetch_add((__global atomic_int *)ints, 1);\nout[i] = ints[«0¦1»]; //!",
            options=C3,
        ),
    ),
    "half": (
        "out-of-bounds",
        Case(
            "__global half *h = (__global half *)out;\nh[i + «65¦64»] = 2.5h * (half)a[i]; //!",
            "`out[64]`",
            "#pragma OPENCL EXTENSION cl_khr_fp16 : enable",
        ),
    ),
    "a sampler that does not clamp": (
        "out-of-bounds",
        Case(
            """__kernel void k(read_only image2d_t source, __global float *out) {
            int i = get_global_id(0);
            out[i] = read_imagef(source, S, (int2)(i % «9¦8», 0)).x; //!
            }""",
            "reads a pixel outside `source`",
            "__constant sampler_t S = CLK_ADDRESS_NONE | CLK_FILTER_NEAREST;",
            IMAGES,
        ),
    ),
    "generic pointer": (
        "out-of-bounds",
        Case(
            "__local float t[16]; float own;\nput(out + i); put(&own); put(t + l «+ 1¦»);",
            "writes `t[16]`",
            "void put(float *p) {\n *p = 1; //!\n}",
            options=C3,
        ),
    ),
}
