"""With no tolerance given, right kernels pass and small mistakes in them fail.

Set CLEXPLORE_ALL_SIZES=1 for every size from 2^4 to 2^22, and every type on every runtime, which
takes many minutes.
"""

import os
import zlib
from functools import cache

import numpy as np
import pytest

import clexplore
from tests.measure.mutants import CASES, source_for, width

ALL_SIZES = bool(os.environ.get("CLEXPLORE_ALL_SIZES"))
# A mistake must be found if it moves some element this many times as far as rounding moves it.
BEYOND_ROUNDING = 50
# A limit that docs/verifying.md states: only the first few results show this mistake.
HIDDEN = {("fourier", 9)}


def sizes_of(case, bits):
    if ALL_SIZES:
        return sorted({min(2**power, case.most) for power in range(4, 23, 2)})
    powers = (4, 12, 20) if bits == 32 and case.outputs(16, 4) == 1 else (4, 12)
    return sorted({min(2**power, case.most) for power in powers})


def is_beyond_rounding(mutant, right, exact, inputs):
    """By the right kernel's own errors nearby, and by what an ULP of the inputs changes."""
    rounding = np.maximum(np.abs(right - exact), np.abs(inputs - exact))
    padded = np.pad(rounding, 8, "edge")
    rounding = np.max([padded[k : k + exact.size] for k in range(17)], axis=0)
    rounding = np.maximum(rounding, np.spacing(np.abs(right)))
    return bool((np.abs(mutant - exact) > BEYOND_ROUNDING * rounding).any())


def misjudged(kernel, case, n, dtype, counts):
    rng = np.random.default_rng([n, zlib.crc32(case.name.encode())])
    a, b, w = case.a(rng, n).astype(dtype), case.b(rng, n).astype(dtype), width(n)
    eps = float(np.finfo(dtype).eps)
    exact = np.atleast_1d(case.answer(a.astype(float), b.astype(float), w))
    shaken = (x.astype(float) * (1 + eps * rng.uniform(-1, 1, n)) for x in (a, b))
    shaken = case.answer(*shaken, w)

    def run(mistake, answer, a=a, b=b):
        args = {"a": a, "b": b, "n": n, "w": w, "mistake": mistake, "factor": 1 + 200 * eps}
        args["which"] = CASES.index(case)
        size = case.outputs(n, w)
        return kernel.run(args, size, 1 if size < 4 else 4, out="y", expect={"y": answer}, repeat=1)

    def is_within_usual_rounding(output):
        """The one result of a long sum may have come out nearly exact by luck."""
        usual = 0
        for _ in range(3):
            other = case.a(rng, n).astype(dtype), case.b(rng, n).astype(dtype)
            answer = case.answer(*(x.astype(float) for x in other), w)
            usual = max(usual, abs(run(0, answer, *other).outputs["y"].item() - answer))
        return not is_beyond_rounding(output, exact + usual, exact, shaken)

    answers = [exact, case.answer(a, b, w)] if dtype == np.float32 else [exact]
    for answer in answers:
        right = run(0, answer)
        if not right.ok:
            yield f"{case.name}, n={n}, {answer.dtype} answer: {right.findings[0].message}"
    for mistake in case.mistakes:
        mutant = run(mistake, exact)
        if is_beyond_rounding(mutant.outputs["y"], right.outputs["y"], exact, shaken):
            counts.append(mistake)
            is_passed = mutant.ok and not mutant.verifications[0].is_unsure
            if not is_passed or (ALL_SIZES and (case.name, mistake) in HIDDEN):
                continue
            if exact.size > 1 or not is_within_usual_rounding(mutant.outputs["y"]):
                yield f"{case.name}, n={n}, mistake {mistake}: {mutant.verifications[0].message}"


@pytest.mark.timeout(7200 if ALL_SIZES else 300)
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_right_kernels_pass_and_their_mutants_fail(device, dtype):
    bits = np.finfo(dtype).bits
    if bits == 64 and "cl_khr_fp64" not in device.extensions:
        pytest.skip("the device has no double")
    if not ALL_SIZES and (device.family, bits) in (("pocl", 16), ("intel", 64)):
        pytest.skip("the other CPU runtime takes this type; CLEXPLORE_ALL_SIZES=1 runs both")
    wrongly, counts = [], []
    cases = [case for case in CASES if bits > 16 or case.in_half]
    built = cache(lambda text: clexplore.Kernel(text, defines={"BITS": bits}, device=device))
    for case in cases:
        kernel = built(source_for(case))
        for n in sizes_of(case, bits):
            wrongly += misjudged(kernel, case, n, dtype, counts)
    assert not wrongly, "\n".join(wrongly)
    assert len(cases) >= 25
    assert len(counts) >= 4 * len(cases)


@pytest.mark.parametrize(
    ("name", "power", "bits"),
    [("curvature", 14, 32), ("curvature", 18, 64), ("slope", 18, 32), ("count", 22, 32)],
)
def test_sizes_at_which_rounding_is_hard_to_measure(cpu, name, power, bits):
    if bits == 64 and "cl_khr_fp64" not in cpu.extensions:
        pytest.skip("the device has no double")
    (case,) = (each for each in CASES if each.name == name)
    kernel, counts = clexplore.Kernel(source_for(case), defines={"BITS": bits}, device=cpu), []
    assert list(misjudged(kernel, case, 2**power, np.dtype(f"float{bits}"), counts)) == []
    assert counts
