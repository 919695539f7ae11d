"""Right kernels, each with its answer and with small mistakes to make in it.

Arguments choose the kernel and the mistake, to spare builds. `M(k)` is true under mistake k.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

PRELUDE = """
#if BITS == 64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double real;
typedef double stored;
#define C(x) x
#else
typedef float real;
#define C(x) x##f
#endif
#if BITS == 16
#define stored half
#define GET(p, i) vload_half(i, p)
#define PUT(i, v) vstore_half((float)(v), i, y)
#else
#if BITS == 32
typedef float stored;
#endif
#define GET(p, i) p[i]
#define PUT(i, v) y[i] = (v)
#endif
#define A(i) GET(a, i)
#define B(i) GET(b, i)
#define M(k) (mistake == k)
#define NEXT(i) min((i) + 1, n - 1)
#define PREVIOUS(i) max((i) - 1, 0)
"""
# What holds for all: the last work-item is left out; and every result is scaled a little.
SHARED_MISTAKES = (8, 9)
_KERNEL = """
__kernel void chosen(__global const stored *a, __global const stored *b, __global stored *y,
                     int n, int w, int which, int mistake, real factor) {
    int i = get_global_id(0);
    if (M(8) && i == get_global_size(0) - 1) return;
    real r = 0;
    BODIES
    PUT(i, M(9) ? r * factor : r);
}
"""


def normal(rng, n):
    return rng.standard_normal(n)


def uniform(rng, n):
    return rng.random(n)


def wide(rng, n):
    return 10 ** rng.uniform(-3, 3, n)


def counting(rng, n):
    return np.arange(n)


def ones(rng, n):
    return np.ones(n)


def two_scales(rng, n):
    return rng.standard_normal(n) * np.where(np.arange(n) < n // 2, 1e3, 1e-3)


def smooth(rng, n):
    return np.sin(np.linspace(0, 6, n))


def angles(rng, n):
    return np.linspace(-10 * np.pi, 10 * np.pi, n)


@dataclass(frozen=True)
class Case:
    name: str
    body: str
    answer: Callable
    """Of a, b and the width w, in the precision of a and b."""
    a: Callable = normal
    b: Callable = normal
    outputs: Callable = lambda n, w: n
    most: int = 2**22
    in_half: bool = True

    @property
    def mistakes(self):
        return [k for k in range(1, 8) if f"M({k})" in self.body] + list(SHARED_MISTAKES)


def width(n):
    return 2 ** (n.bit_length() // 2)


def _next(a):
    return np.append(a[1:], a[-1:])


def _previous(a):
    return np.append(a[:1], a[:-1])


def _heat(a, b, w):
    u = np.lib.stride_tricks.sliding_window_view(np.pad(a, (0, 7), "edge"), 8)
    for _ in range(100):
        u = 0.2 * (np.roll(u, 1, 1) + np.roll(u, -1, 1)) + 0.6 * u
    return u[:, 0]


def _five_point(a, b, w):
    u = np.pad(a.reshape(-1, w), 1, "edge")
    return (0.25 * (u[1:-1, :-2] + u[1:-1, 2:] + u[:-2, 1:-1] + u[2:, 1:-1])).ravel()


def _complex(a):
    return a[::2] + 1j * a[1::2]


def _pairs(z):
    return np.stack([z.real, z.imag], -1).ravel()


def _butterfly(a, b, w):
    low, high = np.split(_complex(a), 2)
    turned = high * np.exp(-1j * np.pi * np.arange(low.size) / low.size).astype(high.dtype)
    return _pairs(np.concatenate([low + turned, low - turned]))


def _softmax(a, b, w):
    powers = np.exp(a.reshape(-1, w))
    return (powers / powers.sum(1, keepdims=True)).ravel()


def _decay(a, b, w):
    r = np.zeros_like(a)
    for _ in range(300):
        r = 0.99 * r + a
    return r


_erf = np.vectorize(math.erf, otypes=[float])
_ADD = "r = A(M(1) ? NEXT(i) : i) + (M(2) ? 0 : B(i));"
_SUM = "for (int k = M(1); k < n - M(2); k++) r += TERM;"
_MATMUL = """int depth = n / 16;
    for (int k = M(1); k < depth - M(2); k++)
        r += A(i / 16 * depth + k) * B(k * 16 + (M(3) && k == 1 ? (i + 1) % 16 : i % 16));"""


def _matmul(a, b, w):
    return (a.reshape(16, -1) @ b.reshape(-1, 16)).ravel()


def _one(n, w):
    return 1


def _rows(n, w):
    return n // w


# fmt: off
CASES = [
    Case("add", _ADD, lambda a, b, w: a + b),
    Case("add_counts", _ADD, lambda a, b, w: a + b, counting, ones, in_half=False),
    Case("add_wide", _ADD, lambda a, b, w: a + b, wide, wide),
    Case("saxpy", "r = (M(1) ? C(2.7001) : C(2.7)) * A(i) + B(M(2) ? NEXT(i) : i);",
         lambda a, b, w: 2.7 * a + b),
    Case("two_scales", """r = C(0.3) * A(i);
         r += M(1) && i >= n / 2 ? 0 : M(2) && i == n - 2 ? -B(i) : B(i);""",
         lambda a, b, w: 0.3 * a + b, two_scales, two_scales),
    Case("circle", "r = (M(1) ? C(3.1416) : C(3.141592653589793)) * A(i) * A(i);",
         lambda a, b, w: np.pi * a * a),
    Case("divide", "r = A(i) / (B(i) + (M(1) ? C(1e-6) : 0));", lambda a, b, w: a / b, b=wide),
    Case("horner", "r = ((A(i) - 3) * A(i) + (M(1) ? C(3.001) : 3)) * A(i) - !M(2);",
         lambda a, b, w: (a - 1) ** 3),
    Case("sine", "r = M(1) && fabs(sin(A(i))) < C(1e-3) ? 0 : sin(A(M(2) ? NEXT(i) : i));",
         lambda a, b, w: np.sin(a), angles),
    Case("wave", "r = sin((M(1) ? C(1.7001) : C(1.7)) * A(i) + (M(2) ? 0 : B(i)));",
         lambda a, b, w: np.sin(1.7 * a + b), angles),
    Case("bell",
         "r = exp(-A(i) * A(i) * 3); if (M(1) && r < C(1e-7)) r = 0; if (M(2)) r += C(1e-7);",
         lambda a, b, w: np.exp(-a * a * 3)),
    Case("logarithm", "r = log(A(i) + (M(1) ? C(1e-7) : 0));", lambda a, b, w: np.log(a), wide),
    Case("power",
         "r = pow(A(i), M(1) ? C(0.3333) : C(1.0) / 3);", lambda a, b, w: np.cbrt(a), wide),
    Case("gelu",
         "real x = 2 * A(i); r = x / 2 * (1 + erf(x * (M(1) ? C(0.707) : sqrt(C(0.5)))));",
         lambda a, b, w: a * (1 + _erf(a * 2**0.5)), most=2**18),
    Case("versine", "r = 1 - cos(A(M(1) ? NEXT(i) : i));", lambda a, b, w: 2 * np.sin(a / 2) ** 2),
    Case("length_of", "r = sqrt(A(i) * A(i) + (M(1) ? 0 : B(i) * B(i)));",
         lambda a, b, w: np.hypot(a, b), wide, wide),
    Case("total", _SUM.replace("TERM", "A(k)"), lambda a, b, w: a.sum(), uniform, outputs=_one,
         in_half=False),
    Case("count", _SUM.replace("TERM", "A(k)"), lambda a, b, w: a.sum(), ones, outputs=_one,
         in_half=False),
    Case("squares", _SUM.replace("TERM", "A(k) * A(k)"), lambda a, b, w: (a * a).sum(),
         outputs=_one, in_half=False),
    Case("dot_product", _SUM.replace("TERM", "A(k) * B(k)"), lambda a, b, w: (a * b).sum(),
         outputs=_one),
    Case("row_sums", "for (int k = 0; k < w - M(1); k++) r += A(min(i * w + k + M(2), n - 1));",
         lambda a, b, w: a.reshape(-1, w).sum(1), uniform, outputs=_rows),
    Case("variance", """real mean = 0;
         for (int k = 0; k < w; k++) mean += A(i * w + k);
         mean /= w;
         for (int k = M(1); k < w; k++) r += (A(i * w + k) - mean) * (A(i * w + k) - mean);
         r /= w - M(2);""", lambda a, b, w: a.reshape(-1, w).var(1), outputs=_rows),
    Case("softmax", """real sum = 0;
         for (int k = M(1); k < w; k++) sum += exp(A(i / w * w + k));
         r = exp(A(i)) / sum;""", _softmax, most=2**14),
    Case("scan", "for (int k = M(1); k <= i - M(2); k++) r += M(3) && k == n / 2 ? 0 : A(k);",
         lambda a, b, w: a.cumsum(), most=2**12),
    Case("scan_in_blocks", """for (int start = 0; start <= i; start += w) {
             real part = 0;
             for (int k = start + (M(1) && start); k < min(start + w, i + 1); k++) part += A(k);
             r += part;
         }""", lambda a, b, w: a.cumsum(), uniform, most=2**12),
    Case("blur",
         """r = A(PREVIOUS(i)) + A(i) + (M(1) && i == n - 2 ? 0 : A(NEXT(i)));
         r *= M(2) ? C(0.3333) : C(1.0) / 3;""",
         lambda a, b, w: (_previous(a) + a + _next(a)) / 3),
    Case("slope", "r = (A(NEXT(i)) - A(PREVIOUS(i - M(1)))) * (M(2) ? C(0.51) : C(0.5));",
         lambda a, b, w: (_next(a) - _previous(a)) / 2, smooth),
    Case("curvature", "r = A(PREVIOUS(i)) + A(NEXT(i)) - (M(1) ? C(2.0001) : 2) * A(i);",
         lambda a, b, w: _previous(a) - 2 * a + _next(a), smooth),
    Case("five_point", """int x = i % w;
         r = A(x > M(1) ? i - 1 : i) + A(x < w - 1 ? i + 1 : i) + A(i >= w ? i - w : i);
         r = (r + (M(2) ? 0 : A(i < n - w ? i + w : i))) / 4;""", _five_point),
    Case("heat", """real u[8], v[8];
         for (int k = 0; k < 8; k++) u[k] = A(min(i + k, n - 1));
         for (int t = M(1) ? 90 : 0; t < 100; t++) {
             for (int k = 0; k < 8; k++)
                 v[k] = C(0.2) * (u[(k + 7) % 8] + u[(k + 1) % 8])
                      + (M(2) ? C(0.6001) : C(0.6)) * u[k];
             for (int k = 0; k < 8; k++) u[k] = v[k];
         }
         r = u[0];""", _heat, uniform, most=2**12),
    Case("decay", "for (int t = M(1); t < 300; t++) r = C(0.99) * r + A(i);", _decay, most=2**14),
    Case("newton", "r = 1 + A(i); for (int t = M(1) ? 17 : 0; t < 20; t++) r = (r + A(i) / r) / 2;",
         lambda a, b, w: np.sqrt(a), wide, most=2**18),
    Case("matmul", _MATMUL, _matmul, outputs=lambda n, w: 256, most=2**16),
    Case("matmul_positive", _MATMUL, _matmul, uniform, uniform, lambda n, w: 256, 2**16),
    Case("butterfly", """int h = n / 4, k = i / 2 % h;
         real t = -(real)(k + M(1)) / h, c = cospi(t), s = M(2) ? -sinpi(t) : sinpi(t);
         real re = A(2 * (k + h)), im = A(2 * (k + h) + 1);
         r = A(2 * k + i % 2);
         r += (i / 2 < h ? 1 : -1) * (i % 2 ? re * s + im * c : re * c - im * s);""",
         _butterfly),
    Case("fourier", """for (int k = M(1); k < n / 2; k++) {
             real t = -(M(2) ? C(6.283) : C(6.283185307179586)) * (k * (i / 2)) / (n / 2);
             r += i % 2 ? A(2 * k) * sin(t) + A(2 * k + 1) * cos(t)
                        : A(2 * k) * cos(t) - A(2 * k + 1) * sin(t);
         }""", lambda a, b, w: _pairs(np.fft.fft(_complex(a))), most=2**9),
]
# fmt: on


def source_for(case):
    """Kernels with loops are judged otherwise, so they have a program of their own."""
    bodies = [
        f"if (which == {number}) {{ {other.body} }}"
        for number, other in enumerate(CASES)
        if ("for (" in other.body) == ("for (" in case.body)
    ]
    return PRELUDE + _KERNEL.replace("BODIES", "\n".join(bodies))
