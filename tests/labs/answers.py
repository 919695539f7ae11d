"""For every exercise, other right answers and some wrong ones, beside its solution.

Each is an edit of the solution, or a new body for its kernel. A wrong one names a finding that it
must get, by a pattern for its kind or its message.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from clexplore.cell import reader
from clexplore.cell.values import make_plan
from clexplore.labs import exercises
from clexplore.labs.grading import grade
from clexplore.model.program import Source

SOLUTIONS = Path(__file__).with_name("solutions")


def solution(name):
    return (SOLUTIONS / f"{name}.cl").read_text()


def graded(exercise, source, seed=0, **settings):
    plan = make_plan(reader.read(*reader.source_options(source)), Source(source), {})
    return grade(exercises.ALL.get(exercise, exercise), replace(plan, **settings), seed=seed)


def misjudged(name, **settings):
    """The reports of the exercise's answers that get another verdict than they should."""
    cases = [("", solution(name)), *((each.finding, each.source(name)) for each in ANSWERS[name])]
    reports = []
    for wanted, source in cases:
        result = graded(name, source, **settings)
        is_found = any(re.search(wanted, f"{f.kind} {f.message}") for f in result.run.findings)
        if not (result.status == "failed" and is_found if wanted else result.status == "passed"):
            reports.append(f"{source}\nshould get {wanted or 'a pass'}, but:\n{result}")
    return reports


@dataclass(frozen=True)
class Answer:
    finding: str
    """Empty for a right answer."""
    new: str
    old: str | None = None

    def source(self, name):
        text, new = solution(name), self.new.replace("SYNC", B)
        if self.old is not None:
            assert self.old in text, self.old
            return text.replace(self.old, new, 1)
        head = text[: text.index("{", text.index("__kernel"))]
        ids = "int i = get_global_id(0), l = get_local_id(0), size = get_local_size(0);"
        return f"{head}{{\n{ids}\n{new}\n}}\n"


def right(body):
    return Answer("", body)


def edit(old, new, finding=""):
    return Answer(finding, new, old)


def wrong(finding, body):
    return Answer(finding, body)


def alone(statement, end="n", finding="One work-item touches"):
    """The first work-item does the whole job."""
    first = "get_global_id(0) + get_global_id(1) + get_global_id(2) == 0"
    return wrong(finding, f"if ({first}) for (i = 0; i < {end}; i++) {{ {statement} }}")


B = "barrier(CLK_LOCAL_MEM_FENCE);"
DIFFER, STRAY, RACE, UNSET = "differ", "out-of-bounds", "data-race", "uninitialized"
IN_TURNS, NOT_LOCAL = "one after another", "through local memory"
# With several cores, the update may really be lost before any rule is asked.
LOST, GIVEN_UP = "can wipe out|one element of", "is not repeated|one element of"

LOAD_MAX = "scratch[l] = i < n ? x[i] : -INFINITY; SYNC"
STORE_MAX = "if (l == 0) largest[get_group_id(0)] = scratch[0];"
# PoCL 3.1 miscompiles this.
INTERLEAVED_MAX = edit(
    solution("group_max").partition("-INFINITY;")[2],
    "SYNC for (size_t s = 1; s < get_local_size(0); s *= 2) {"
    "if (l % (2 * s) == 0 && l + s < get_local_size(0))"
    f"scratch[l] = fmax(scratch[l], scratch[l + s]); SYNC }} {STORE_MAX} }}",
)
LOAD_SUM = "scratch[l] = i < n ? x[i] : 0; SYNC"
STORE_SUM = "if (l == 0) sums[get_group_id(0)] = scratch[0];"
DIGITS = "__local int ours[10]; if (l == 0) for (int d = 0; d < 10; d++) ours[d] = 0; SYNC"
MERGE = "SYNC if (l == 0) for (int d = 0; d < 10; d++) if (ours[d]) atomic_add(bins + d, ours[d]);"
TILE_LOADS = """a[ly][lx] = row < m && t + lx < k ? A[row * k + t + lx] : 0;
        b[ly][lx] = t + ly < k && col < n ? B[(t + ly) * n + col] : 0;"""

ANSWERS = {
    "fahrenheit": [
        right("fahrenheit[i] = (celsius[i] + 40) * 1.8f - 40;"),
        edit("9.0f / 5.0f", "9 / 5", DIFFER),
        edit("32.0f", "32.01f", DIFFER),
        alone("fahrenheit[i] = 1.8f * celsius[i] + 32;", "get_global_size(0)"),
    ],
    "saxpy": [
        right("y += i; *y = fma(alpha, i[x], *y);"),
        edit(" + y[i]", "", DIFFER),
        edit("x[i]", "x[0]", DIFFER),
        alone("y[i] += alpha * x[i];", "get_global_size(0)"),
    ],
    "reverse": [
        right("if (2 * i < n) { y[i] = x[n - 1 - i]; y[n - 1 - i] = x[i]; }"),
        edit("n - 1 - i", "n - i", STRAY),
        edit("n - 1 - i", "i", DIFFER),
        alone("y[i] = x[n - 1 - i];"),
    ],
    "outer": [
        edit("(8, 8)", "(16, 2)"),
        edit("y * w + x", "y * h + x", DIFFER),
        edit(" && y < h", "", STRAY),
        alone("table[i] = down[i / w] * across[i % w];", "w * h"),
    ],
    "voxels": [
        right(
            "int y = get_global_id(1), z = get_global_id(2), at = mad24(z, w * h, y * w + i);"
            "if (all((int3)(i, y, z) < (int3)(w, h, d))) scaled[at] = volume[at] * gain[z];"
        ),
        edit(" || z >= d", "", STRAY),
        edit("gain[z]", "gain[0]", DIFFER),
        alone("scaled[i] = volume[i] * gain[i / (w * h)];", "w * h * d"),
    ],
    "fused": [
        right("if (i < n) radius[i] = length((float2)(x[i], y[i]));"),
        edit("sqrt(across * across + up * up)", "across + up", DIFFER),
        edit("i >= n", "i > n", STRAY),
        alone("radius[i] = hypot(x[i], y[i]);"),
    ],
    "newton": [
        right(
            "if (i >= n) return; float x; x = a[i];"
            "while (steps--) x = 0.5f * x + 0.5f * a[i] / x; root[i] = x;"
        ),
        edit("s < steps", "s <= steps", DIFFER),
        wrong(DIFFER, "if (i < n) root[i] = sqrt(a[i]);"),
        alone("float x = a[i]; for (int s = steps; s--;) x = (x + a[i] / x) / 2; root[i] = x;"),
    ],
    "any_size": [
        right(
            "int each = (n - 1) / get_global_size(0) + 1;"
            "for (int k = i * each; k < min(n, (i + 1) * each); k++) y[k] = x[k] + x[k];"
        ),
        edit("i = get_global_id(0)", "i = get_local_id(0)", "left them as they were"),
        edit("i += get_global_size(0)", "i++", "One work-item touches"),
        alone("y[i] = 2 * x[i];"),
    ],
    "four_each": [
        right("for (int k = 4 * i; k < min(n, 4 * i + 4); k++) c[k] = a[k] + b[k];"),
        edit("k < n", "k < 0", "left it as it was"),
        edit("4 * i + 3 < n", "4 * i < n", STRAY),
        wrong(r"writes c\[", "for (; i < n; i += get_global_size(0)) c[i] = a[i] + b[i];"),
    ],
    "collatz": [
        right(
            "if (i >= n) return; steps[i] = 0;"
            "for (long v = start[i]; v > 1; steps[i]++) v = v & 1 ? 3 * v + 1 : v >> 1;"
        ),
        edit("count = 0", "count = 1", DIFFER),
        edit("int count = 0", "int count", UNSET),
        alone(
            "int c = 0; for (int v = start[i]; v > 1; c++) v = v % 2 ? 3 * v + 1 : v / 2;"
            "steps[i] = c;"
        ),
    ],
    "balanced": [
        right(
            "if (2 * i >= n) return; int sum = 0;"
            "for (int k = 0; k < n - i; k++) { sum += x[k]; if (k == i) total[i] = sum; }"
            "total[n - 1 - i] = sum;"
        ),
        edit("(n + 1) / 2", "n / 2", "left it as it was"),
        wrong(
            "reads of x", "for (int r = 2 * i; r < min(n, 2 * i + 2); r++) total[r] = row(x, r);"
        ),
        wrong("touches", "if (!i) for (int k = 0, s = 0; k < n; k++) total[k] = s += x[k];"),
    ],
    "row_sums": [
        right(
            "float s = 0; __global const float *p = m + min(i, h - 1) * w;"
            "for (int k = w; k--;) s += *p++; if (i < h) sums[i] = s;"
        ),
        edit("sum += m[y * w + x];", "sums[y] = sum += m[y * w + x];", "writes one of them"),
        edit("float sum = 0", "float sum", UNSET),
        alone("float s = 0; for (int k = 0; k < w; k++) s += m[i * w + k]; sums[i] = s;", "h"),
    ],
    "polynomial": [
        right(
            "float at = x[min(i, n - 1)], s = 0;"
            "for (int k = 0; k < terms; k++) s += c[k] * pown(at, k); if (i < n) y[i] = s;"
        ),
        edit("sum * at", "sum * x[i]", "reads one of them"),
        edit("k >= 0", "k > 0", DIFFER),
        alone("float at = x[i], s = 0; for (int k = terms; k--;) s = s * at + c[k]; y[i] = s;"),
    ],
    "coalesce": [
        right(
            "for (int k = i; k < n / 4; k += 64) vstore4(vload4(k, x) + 1, k, y);"
            "if (i < n % 4) y[n - 1 - i] = x[n - 1 - i] + 1;"
        ),
        right("for (int k = n - 1 - i; k >= 0; k -= 64) y[k] = x[k] + 1;"),
        wrong(
            "2.0 times the segments",
            "for (int k = 2 * i; k < n; k += 128)"
            "{ y[k] = x[k] + 1; if (k + 1 < n) y[k + 1] = x[k + 1] + 1; }",
        ),
        wrong(
            "times the segments",
            "int m = (n + 63) / 64;"
            "for (int k = i * m; k < min(n, i * m + m); k++) y[k] = x[k] + 1;",
        ),
        wrong(IN_TURNS, "for (int k = 0; k < n; k++) if (k % 64 == i) y[k] = x[k] + 1;"),
        alone("y[i] = x[i] + 1;", finding="one work-item at a time"),
    ],
    "transpose": [
        right(
            "__local float tile[1024]; int X = get_group_id(0) * 32, Y = get_group_id(1) * 32;"
            "for (int k = 0; k < 4; k++) { int r = 4 * get_local_id(1) + k;"
            "tile[32 * r + (l ^ r)] = m[min(Y + r, h - 1) * w + min(X + l, w - 1)]; } SYNC"
            "for (int k = 0; k < 4; k++) { int r = 4 * get_local_id(1) + k;"
            "if (X + r < w && Y + l < h) t[(X + r) * h + Y + l] = tile[32 * l + (l ^ r)]; }"
        ),
        edit("[32][33]", "[32][32]", "passes where one would do"),
        wrong(
            "times the segments",
            "for (int y = get_global_id(1); y < h; y += get_global_size(1))"
            "if (i < w) t[i * h + y] = m[y * w + i];",
        ),
        alone("t[i % w * h + i / w] = m[i];", "w * h", IN_TURNS),
    ],
    "group_max": [
        INTERLEAVED_MAX,
        right(
            f"{LOAD_MAX} if (l < 16) for (int k = l + 16; k < size; k += 16)"
            "scratch[l] = fmax(scratch[l], scratch[k]); SYNC if (l == 0) for (int k = 1;"
            f"k < min(16, size); k++) scratch[0] = fmax(scratch[0], scratch[k]); {STORE_MAX}"
        ),
        edit("-INFINITY", "0", "of largest differs"),
        edit("(live + 1) / 2;\n        if (l + kept < live)", "live / 2; if (l < kept)", DIFFER),
        wrong(
            IN_TURNS,
            f"{LOAD_MAX} if (l == 0) for (int k = 1; k < size; k++)"
            f"scratch[0] = fmax(scratch[0], scratch[k]); {STORE_MAX}",
        ),
        wrong(
            IN_TURNS,
            f"{LOAD_MAX} for (int k = 1; k < size; k++)"
            f"{{ if (l == k) scratch[0] = fmax(scratch[0], scratch[l]); SYNC }} {STORE_MAX}",
        ),
    ],
    "exclusive_scan": [
        right(
            "__local int s[256]; for (int k = l; k < 256; k += size) s[k] = 0; SYNC"
            "if (i < n) s[l] = x[i]; for (int d = 1; d < 256; d *= 2) { SYNC"
            "for (int k = 2 * d * (l + 1) - 1; k < 256; k += 2 * d * size) s[k] += s[k - d]; }"
            "SYNC if (l == 0) s[255] = 0; for (int d = 128; d; d /= 2) { SYNC"
            "for (int k = 2 * d * (l + 1) - 1; k < 256; k += 2 * d * size)"
            "{ int t = s[k - d]; s[k - d] = s[k]; s[k] += t; } } SYNC if (i < n) before[i] = s[l];"
        ),
        edit(f"{B}\n        scratch[l] +=", "scratch[l] +=", RACE),
        wrong(
            IN_TURNS,
            f"{LOAD_SUM} int s = 0; for (int k = 0; k < l; k++) s += scratch[k];"
            "if (i < n) before[i] = s;",
        ),
        wrong(
            NOT_LOCAL,
            "if (l == 0) for (int k = i, s = 0; k < min(n, i + size); s += x[k++]) before[k] = s;",
        ),
    ],
    "count_above": [
        right(
            "__local int ours; if (l == 0) atomic_xchg(&ours, 0); SYNC"
            "if (i < n) atomic_add(&ours, x[i] > limit); SYNC if (l == 0) atomic_add(count, ours);"
        ),
        edit(
            "atomic_inc(count);",
            "{ int old; do old = atomic_or(count, 0);"
            "while (atomic_cmpxchg(count, old, old + 1) != old); }",
        ),
        edit("atomic_inc(count)", "count[0]++", RACE),
        edit("atomic_inc(count)", "atomic_xchg(count, atomic_add(count, 0) + 1)", LOST),
        edit("atomic_inc(count)", "atomic_max(count, atomic_add(count, 0) + 1)", LOST),
        edit(
            "atomic_inc(count);",
            "{ int old = atomic_add(count, 0); atomic_cmpxchg(count, old, old + 1); }",
            GIVEN_UP,
        ),
        edit(
            "atomic_inc(count);",
            "{ int old = atomic_or(count, 0); atomic_add(count, old + 1 - atomic_or(count, 0)); }",
            "follows a read|one element of",
        ),
        alone("count[0] += x[i] > limit;"),
        edit(
            "atomic_inc(count);",
            "{ int old = 0, seen = atomic_cmpxchg(count, 0, 1);\n"
            "while (seen != old) { old = seen; seen = atomic_cmpxchg(count, old, old + 1); } }",
        ),
        edit(
            "atomic_inc(count);",
            "for (int k = 0; k < 50; k++) { int old = atomic_or(count, 0);"
            "if (atomic_cmpxchg(count, old, old + 1) == old) break; }",
            GIVEN_UP,
        ),
        edit(
            "atomic_inc(count);",
            "{ int old = atomic_or(count, 0), sum = old + 1, seen;"
            "while ((seen = atomic_cmpxchg(count, old, sum)) != old) old = seen; }",
            GIVEN_UP,
        ),
    ],
    "digits": [
        right(f"{DIGITS} if (i < n) atomic_add(ours + x[i] % 10, 1); {MERGE}"),
        edit("for (int d = l; d < 10; d += size) ours[d] = 0;", "", UNSET),
        edit("atomic_inc(&ours[x[i] % 10])", "atomic_inc(&bins[x[i] % 10])", "updates one of them"),
        wrong(
            IN_TURNS,
            f"{DIGITS} if (l == 0) for (int k = i; k < min(n, i + size); k++) ours[x[k] % 10]++;"
            f"{MERGE}",
        ),
        alone("bins[x[i] % 10]++;", finding=NOT_LOCAL),
    ],
    "mend_smooth": [
        right("if (i < n) y[i] = (x[i - (i > 0)] + x[i] + x[i + (i < n - 1)]) * (1 / 3.0f);"),
        edit("min(i + 1, n - 1)", "min(i + 1, n)", STRAY),
        edit("max(i - 1, 0)", "(i + n - 1) % n", DIFFER),
        alone("y[i] = (x[max(i - 1, 0)] + x[i] + x[min(i + 1, n - 1)]) / 3;"),
    ],
    "mend_average": [
        right("if (i < n) mean[i] = (count[i] != 0) * (total[i] / max(count[i], 1));"),
        wrong("division-by-zero", "if (i < n) mean[i] = (count[i] != 0) * (total[i] / count[i]);"),
        wrong("as they were", "if (i < n && count[i]) mean[i] = total[i] / count[i];"),
        alone("mean[i] = count[i] ? total[i] / count[i] : 0;"),
    ],
    "mend_rotate": [
        right(
            "part[l] = x[min(i, n - 1)]; SYNC"
            "if (i < n) y[i] = part[l + 1 < size && i + 1 < n ? l + 1 : 0];"
        ),
        edit("if (i < n) part[l]", "if (i >= n) return; part[l]", "barrier-divergence"),
        edit(B, "", RACE),
        alone("y[i] = x[i % 32 == 31 || i == n - 1 ? i - i % 32 : i + 1];"),
    ],
    "unrolled_dot": [
        right(
            "if (i >= h) return; float s = 0; m += i * w;"
            "for (int k = 0; k < w / 4; k++) s += dot(vload4(k, m), vload4(k, v));"
            "for (int k = w & ~3; k < w; k++) s += m[k] * v[k]; y[i] = s;"
        ),
        right(
            "if (i >= h) return; float s = 0; for (int k = 0; k < w; k += 4)"
            "for (int j = k; j < min(w, k + 4); j++) s += m[i * w + j] * v[j]; y[i] = s;"
        ),
        edit("k + 3 < w", "k < w", STRAY),
        edit("for (; k < w; k++)", "if (k < w)", DIFFER),
        edit("k + 3 < w", "0", "a loop makes"),
    ],
    "filter": [
        right("if (i < n) y[i] = dot(vload4(0, taps), vload4(0, x + i)) + taps[4] * x[i + 4];"),
        edit("TAPS=5", "TAPS=4", DIFFER),
        edit("i >= n", "i >= n + 4", STRAY),
        alone("y[i] = 0; for (int k = 0; k < TAPS; k++) y[i] += taps[k] * x[i + k];"),
    ],
    "tiled_matmul": [
        edit(
            TILE_LOADS,
            "a[ly][lx] = A[min(row, m - 1) * k + min(t + lx, k - 1)] * (t + lx < k);"
            "b[ly][lx] = B[min(t + ly, k - 1) * n + min(col, n - 1)];",
        ),
        edit(f"{B}\n    }}", "}", RACE),
        edit("row < m && t + lx < k ?", "t + lx < k ?", STRAY),
        wrong(
            "reads of A",
            "int row = get_global_id(1); if (row >= m || i >= n) return; float s = 0;"
            "for (int j = 0; j < k; j++) s += A[row * k + j] * B[j * n + i]; C[row * n + i] = s;",
        ),
    ],
    "blur": [
        right(
            "int y = get_global_id(1); if (i >= w || y >= h) return;"
            "int rows[3] = {max(y - 1, 0), y, min(y + 1, h - 1)}; float s[3];"
            "for (int k = 0; k < 3; k++) { __global const float *p = image + rows[k] * w + i;"
            "s[k] = p[-(i > 0)] + 2 * *p + p[i < w - 1]; }"
            "blurred[y * w + i] = (s[0] + 2 * s[1] + s[2]) * 0.0625f;"
        ),
        edit("clamp(x + dx, 0, w - 1)", "x + dx", STRAY),
        edit("sum / 16", "sum / 9", DIFFER),
        edit("(2 - dx * dx) * (2 - dy * dy)", "16 / 9.0f", DIFFER),
    ],
    "cool_rod": [
        right(
            "if (i < n) next[i] = u[i];"
            "if (0 < i && i < n - 1) next[i] += 0.25f * (u[i - 1] - 2 * u[i] + u[i + 1]);"
        ),
        wrong(DIFFER, "if (0 < i && i < n - 1) next[i] = (u[i - 1] + 2 * u[i] + u[i + 1]) / 4;"),
        edit("i == 0 || ", "", STRAY),
        alone("next[i] = i % (n - 1) ? (u[i - 1] + 2 * u[i] + u[i + 1]) / 4 : u[i];"),
    ],
    "odd_even": [
        right(
            "x += 2 * i + (step & 1); if (2 * i + (step & 1) < n - 1 && x[0] > x[1])"
            "vstore2(vload2(0, x).yx, 0, x);"
        ),
        edit(" + step % 2", "", DIFFER),
        edit("left + 1 >= n", "left >= n", STRAY),
        wrong(
            "One work-item touches",
            "for (int k = 2 * i + step % 2; k + 1 < n && (step < 2 || i == 0);"
            "k += step < 2 ? n : 2)"
            "{ int a = x[k], b = x[k + 1]; x[k] = min(a, b); x[k + 1] = max(a, b); }",
        ),
    ],
    "halo": [
        right("chunk += 1; y += first; if (i >= n) return; y[i] = chunk[i + 1] - chunk[i - 1];"),
        edit("first + i", "i", DIFFER),
        edit("i < n", "i <= n", STRAY),
        alone("y[first + i] = chunk[i + 2] - chunk[i];"),
    ],
    "running_sums": [
        right(
            "int s = 0; for (int k = 0; k < n; k += 64) s += k + i < n ? chunk[k + i] : 0;"
            "atomic_add(sums + i, s);"
        ),
        edit("total = sums[i]", "total = 0", DIFFER),
        edit("total += chunk[k]", "sums[i] = total += chunk[k]", "writes one of them"),
        alone("sums[i % 64] += chunk[i];", finding=IN_TURNS),
    ],
    "ragged": [
        right(
            "if (i >= n) return; int r = order[n - 1 - i], s = 0, k = length[r];"
            "values += start[r];"
            "for (; k > 3; k -= 4) { int4 v = vload4(0, values + k - 4);"
            "s += v.x + v.y + v.z + v.w; }"
            "while (k--) s += values[k]; total[r] = s;"
        ),
        edit("order[i]", "i", "requests for values"),
        edit("total[r]", "total[i]", DIFFER),
        alone(
            "total[i] = 0; for (int k = 0; k < length[i]; k++) total[i] += values[start[i] + k];",
            finding="requests for values",
        ),
    ],
    "packed_tree": [
        right(
            f"{LOAD_SUM} for (int s = 1; s < size; s *= 2)"
            f"{{ int k = 2 * s * l; if (k < size) scratch[k] += scratch[k + s]; SYNC }} {STORE_SUM}"
        ),
        wrong(
            "stores to local memory",
            f"{LOAD_SUM} for (int s = 1; s < size; s *= 2)"
            f"{{ if (l % (2 * s) == 0) scratch[l] += scratch[l + s]; SYNC }} {STORE_SUM}",
        ),
        edit(B, "", RACE),
        wrong(
            IN_TURNS,
            f"{LOAD_SUM} int s = 0; if (l) return; for (int k = 0; k < size; k++) s += scratch[k];"
            "sums[get_group_id(0)] = s;",
        ),
    ],
    "any_each": [
        right("for (; i < n; i += get_global_size(0)) y[i] = 3 * x[i];"),
        edit("if (i < n) ", "", STRAY),
        edit("k * WG", "k * 64", DIFFER),
        wrong(
            "times the segments",
            "for (int k = i * EACH; k < min(n, (i + 1) * EACH); k++) y[k] = 3 * x[k];",
        ),
    ],
    "largest_change": [
        right(
            "__local int top; if (l == 0) top = 0; SYNC"
            "if (i < n) atomic_max(&top, (int)abs_diff(after[i], before[i])); SYNC"
            "if (l == 0) atomic_max(change, top);"
        ),
        right(
            "int d = i < n ? abs(after[i] - before[i]) : 0, old = atomic_or(change, 0), seen;"
            "while (d > old && (seen = atomic_cmpxchg(change, old, d)) != old) old = seen;"
        ),
        edit("(int)abs(", "(", "change is wrong"),
        wrong(RACE, "if (i < n) *change = max(*change, (int)abs(after[i] - before[i]));"),
        wrong(
            LOST,
            "int d = i < n ? abs(after[i] - before[i]) : 0;"
            "if (d > atomic_add(change, 0)) atomic_xchg(change, d);",
        ),
    ],
}
