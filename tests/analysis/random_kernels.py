"""Small random kernels, of which about half have a fault. They use the arrays of `Case`."""

import random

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
