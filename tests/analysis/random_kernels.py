"""Seeded random kernels, on the arrays of `Case`."""

import random

import numpy as np

from tests.analysis.check_kernels import Case

BARRIER = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
HELPERS = f"""void wait(void) {{ {BARRIER} }}
int peek(__local int *p, int j) {{ return p[j]; }}"""


def control_flow(seed):
    """Barriers among branches, loops and jumps. No memory is shared, so only they can be wrong."""
    rng = random.Random(seed)

    def test():
        alike = ["n > 3", "n < 3", "g % 2", "i / 16 == 1", "l < 99", "l > 99", "a[g] > 1.02f"]
        return rng.choice(["l < 8", "i == 37", "l % 2"] if rng.random() < 0.15 else alike)

    def block(depth, in_loop):
        return (
            "{\n" + "\n".join(statement(depth, in_loop) for _ in range(rng.randint(1, 2))) + "\n}"
        )

    def statement(depth, in_loop):
        kind = rng.choice(["barrier", "barrier", "work", "jump", *["if", "else", "for"] * depth])
        if kind == "barrier":
            return rng.choice([BARRIER, "wait();"])
        if kind == "jump":
            return f"if ({test()}) {rng.choice(['break', 'continue']) if in_loop else 'return'};"
        if kind == "for":
            end = rng.choice(["2", "g", "i / 16", "i / 32 + 1", "l / 15"])
            return f"for (int j = 0; j < {end}; j++) {block(depth - 1, True)}"
        if kind == "work":
            return "out[i] += 1;"
        otherwise = f" else {block(depth - 1, in_loop)}" if kind == "else" else ""
        return f"if ({test()}) {block(depth - 1, in_loop)}{otherwise}"

    return Case("\n".join([statement(2, False), statement(1, False), "out[i] += 2;"]), "", HELPERS)


def accesses(seed):
    """Reads, writes and atomics between barriers that all reach. Every value written differs."""
    rng = random.Random(seed)

    def index(own, other):
        odd = ["0", other, other, f"{own} / 2", f"{own} + 1", f"{own} - 1"]
        return rng.choice(odd) if rng.random() < 0.25 else own

    def statement(number):
        place = rng.choice([f"t[{index('l', '15 - l')}]", f"ints[{index('i', 'i ^ 1')}]"])
        actions = [
            f"{place} = 1000 * {number} + i;",
            f"x += {place};",
            f"x += peek(t, {index('l', 'l ^ 3')});",
            f"{place} += 100 + i;",
            f"atomic_add(&{place}, 1);",
            f"x += n / (l + {rng.choice([0, 1, 1, 1, 1, 1])});",
        ]
        guard = rng.choice(["", "", "if (l < 8) ", "if (l == 3) ", "if (g == 2) "])
        return guard + rng.choice(actions) + rng.choice(["", f"\n{BARRIER}"])

    start = f"__local int t[16];\nint x = 0;\nt[l] = -1;\n{BARRIER}"
    return Case("\n".join([start, *map(statement, range(1, 6)), "out[i] = x;"]), "", HELPERS)


C_HELPERS = """typedef unsigned int word;
typedef struct { word x, v[4]; uint2 pair; } Item;
typedef __global word *Slot;
#define SWAP(a, b) do { word swapped = a; a = b; b = swapped; } while (0)
#define AT(p, j) (*((p) + ((j) & 3)))
#define BUMP(x) (x)++
__constant word TABLE[2][2] = {{3, 5}, {7, 11}};
word sum(const word *p, word count) { if (!count) return 0; else return p[0] + p[count & 3]; }
Slot pick(Slot p, word j) { return j & 1 ? p + 1 : &p[2]; }
Item mixed(Item item, word *out) { *out ^= item.v[item.x & 3]; item.x++; return item; }"""


def real_c(seed, length=12):
    """Correct kernels, in as much of C as possible. Each work-item keeps to its own elements."""
    rng = random.Random(seed)

    def place(depth):
        j = value(depth - 1, pure=True)
        return rng.choice(
            [
                *("x", "y", "s.x", "s.pair.y", "r->x", "*q", "0[mine]"),
                *(f"p[{j} & 3]", f"AT(p, {j})", f"AT(mine, {j})", f"r->v[{j} % 4]"),
                *(f"t[l][{j} & 1]", f"*pick(mine, {j})", "((__global uint4 *)mine)->z"),
            ]
        )

    def value(depth, pure=False):
        if depth <= 0:
            return rng.choice(["(word)i", "(word)(n)", "3u", "0x9Eu", "(word)sizeof p"])
        one, other = (value(depth - 1, pure) for _ in range(2))
        forms = [
            *(f"({one} {sign} {other})" for sign in ("+", "*", "^", "&", "-")),
            *(f"(word)({one} {sign} {other})" for sign in ("&&", "||", "<")),
            f"({one} / ({other} | 1))",
            f"({one} & 1 ? {other} : ({place(depth - 1)}))",
            f"TABLE[{one} & 1][{other} & 1]",
            f"((uint2)({one}, {other})).yx.x",
        ]
        reads = [f"({place(depth)})"] * 8 + [f"sum(p, {one})", "vload2(1, mine).y"]
        return rng.choice(forms + reads[: 3 if pure else None])

    def statement(depth, jumps):
        number, inner = rng.getrandbits(24), lambda more=jumps: statement(depth - 1, more)
        in_loop = ["break", "continue"]
        simple = [
            lambda: f"{place(2)} {rng.choice(['=', '+=', '^=', '*='])} {value(2)};",
            lambda: f"{place(2)} = {value(3)};",
            lambda: rng.choice([f"BUMP({place(1)});", f"--({place(1)});", "SWAP(x, p[1]);"]),
            lambda: rng.choice(["s = mixed(s, &y);", f"q = p + ({value(1)} & 3);", "q = &s.x;"]),
            lambda: f"{{ word z[2] = {{{value(1)}, {value(1)}}}; x += z[y & 1]; }}",
            lambda: f"{{ if ({value(1)} % 5 == 0) {rng.choice(jumps)}; }}",
        ]
        nested = [
            lambda: f"if ({value(2)} & 1) {{ {inner()} }} else {inner()}",
            lambda: f"for (word j = 0; j < {value(1)} % 3; j++, x++) {inner(in_loop)}",
            lambda: f"{{ word j = 2; do {inner(in_loop)} while (j--); }}",
            lambda: (
                f"switch ({value(1)} % 3) {{ case 0: {inner()} case 1: {inner()} break; "
                f"default: {inner()} }}"
            ),
            lambda: f"{{ {inner([f'goto past{number}'])} y++; past{number}: {inner()} }}",
        ]
        return rng.choice(simple + nested * 2 * (depth > 0))()

    start = """__local word t[16][2];
    word x = i, y = 1, p[4] = {1, 2}, *q = &y;
    Item s = {2, {l, g}, (uint2)(4)}, *r = &s;
    Slot mine = (Slot)ints + 4 * i;
    t[l][0] = t[l][1] = l;"""
    before, after = (
        [statement(2, [jump]) for _ in range(length // 2)] for jump in ("goto end", "return")
    )
    body = [*before, f"end: {BARRIER}", *after]
    end = "mine[3] += x + y + sum(p, 1) + s.x + s.pair.y + s.v[1] + t[l][0] + t[l][1];"
    ints = np.arange(256, dtype=np.int32)
    return Case("\n".join([start, *body, end]), "", C_HELPERS, {"ints": ints})
