"""Three tunable kernels, each described once for clexplore and for Kernel Tuner."""

import contextlib
import io
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from common import never_seen

import clexplore
from clexplore.model.formula import expression

FOLDER = Path(__file__).parent / "tunables"


@dataclass(frozen=True)
class Tunable:
    name: str
    n: int
    choices: dict
    conditions: list
    spans: list
    """For each dimension, the macros whose product is what one group covers."""
    data: Callable
    """From n: the inputs by name, and the output's name and right value."""

    @property
    def source(self):
        return (FOLDER / f"{self.name}.cl").read_text()

    def cut(self, **choices):
        return replace(self, choices=self.choices | choices)

    def options(self, data):
        """For `sweep` or `plan`."""
        inputs, output, right = data
        local = ["BX", "BY", "1"][: len(self.spans)]
        sizes = (f"n // ({'*'.join(s)}) * {g}" for s, g in zip(self.spans, local, strict=True))
        return {
            "args": {**inputs, "n": self.n},
            "global_size": expression(f"({', '.join(sizes)})", "global_size="),
            "local_size": expression(f"({', '.join(local)})", "local_size="),
            "defines": self.choices,
            "where": [self._function(condition) for condition in self.conditions],
            "out": {output: right.shape},
            "expect": {output: right},
            "rtol": 1e-4,
        }

    def _function(self, condition):
        return eval(f"lambda {', '.join(expression(condition, '').names)}: {condition}")

    def kernel(self, device, is_fresh=True):
        source = never_seen(self.source, self.name)[0] if is_fresh else self.source
        return clexplore.Kernel(source, defines=self.first, device=device)

    @property
    def first(self):
        """A legal point."""
        return {name: values[0] for name, values in self.choices.items()}

    def sweep(self, device, data, **more):
        return self.kernel(device).sweep(**self.options(data) | more)

    def tune(self, device, data, **more):
        """Kernel Tuner's results, in the order of trying."""
        import kernel_tuner

        inputs, _, right = data
        source, name = never_seen(self.source, self.name)
        arguments = [*inputs.values(), np.zeros_like(right), np.int32(self.n)]
        with contextlib.redirect_stdout(io.StringIO()):
            results, _ = kernel_tuner.tune_kernel(
                name,
                source,
                (self.n,) * len(self.spans),
                arguments,
                self.choices,
                **{f"grid_div_{d}": span for d, span in zip("xyz", self.spans, strict=False)},
                restrictions=list(self.conditions),
                block_size_names=["BX", "BY"],
                answer=[*[None] * len(inputs), right, None],
                atol=1e-4 * float(right.mean()),
                lang="OpenCL",
                quiet=True,
                platform=device.position[0],
                device=device.position[1],
                **more,
            )
        return results


def _random(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


def _matrices(n):
    A, B = _random(2, n, n)
    return {"A": A, "B": B}, "C", A @ B


def _image(n):
    image, taps = _random(n + 8, n + 8), _random(9, 9)
    right = sum(taps[v, u] * image[v : v + n, u : u + n] for v in range(9) for u in range(9))
    return {"image": image, "taps": taps}, "result", right


def _cube(n):
    u = _random(*[n + 8] * 3)

    def moved(axis, by):
        return u[tuple(slice(4 + by * (a == axis), 4 + by * (a == axis) + n) for a in range(3))]

    rings = (moved(axis, by) / 2 ** abs(by) for axis in range(3) for by in range(-4, 5) if by)
    return {"u": u}, "result", sum(rings, moved(0, 0))


GEMM = Tunable(
    "gemm",
    2048,
    {
        **{name: [32, 64, 128] for name in ("BM", "BN")},
        **{name: [8, 16, 32] for name in ("BK", "BX", "BY")},
        **{name: [1, 2, 4] for name in ("VA", "VB", "RM", "RN")},
        "PAD": [0, 4],
        "UNROLL": [1, 2, 8],
        "PREFETCH": [0, 1],
        "BAND": [1, 2],
    },
    [
        "BM % (BY * RM) == 0",
        "BN % (BX * RN) == 0",
        "BM * BK % (BX * BY * VA) == 0",
        "BN * BK % (BX * BY * VB) == 0",
        "BM * BN <= 128 * BX * BY",
    ],
    [["BN"], ["BM"]],
    _matrices,
)
CONVOLUTION = Tunable(
    "convolution",
    2048,
    {
        "BX": [16, 32, 64, 128],
        "BY": [1, 2, 4, 8, 16],
        "TX": [1, 2, 4],
        "TY": [1, 2, 4, 8],
        **{name: [0, 1] for name in ("STAGED", "APART", "UNROLL")},
    },
    ["BX * BY <= 512", "TX * TY <= 16", "TX > 1 or APART == 0", "BX * BY * TX * TY <= 4096"],
    [["BX", "TX"], ["BY", "TY"]],
    _image,
)
STENCIL = Tunable(
    "stencil",
    256,
    {
        "BX": [16, 32, 64, 128],
        "BY": [1, 2, 4, 8, 16],
        "TX": [1, 2],
        "TY": [1, 2, 4],
        "DEPTH": [1, 4, 16, 64],
        "ROLL": [0, 1],
    },
    ["BX * BY <= 512", "DEPTH > 1 or ROLL == 0"],
    [["BX", "TX"], ["BY", "TY"], ["DEPTH"]],
    _cube,
)
RECORDED = {
    "gemm": GEMM.cut(BK=[8, 16], VA=[2], VB=[2], RM=[1, 4], RN=[1, 4], UNROLL=[2], BAND=[1]),
    "convolution": CONVOLUTION,
    "stencil": STENCIL,
}
"""Small enough to measure whole."""
