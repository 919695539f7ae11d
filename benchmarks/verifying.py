"""What verifying a right result costs, against NumPy's allclose on the same arrays."""

from functools import partial

import numpy as np
from common import in_turns, report, seconds, start

from clexplore.measure.verify import verify


def main():
    start(__doc__)
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 2**24), dtype=np.float32)
    left, right = x[: 2**20].reshape(1024, -1), y[: 2**20].reshape(1024, -1)
    pairs = {
        "an exact sum": (x + y, x + y),
        "a fused multiply-add": ((2.5 * x.astype(float) + y).astype(x.dtype), 2.5 * x + y),
        "a matrix product": (left @ right, left.astype(float) @ right),
    }
    for what, (got, wanted) in pairs.items():
        ours = partial(verify, "y", got, wanted, np.zeros_like(got), got.dtype)
        assert ours().passed and not ours().is_unsure
        theirs = partial(np.allclose, got, wanted)
        own, numpys = in_turns([partial(seconds, ours), partial(seconds, theirs)], 7)
        report(f"verifying {what}", f"{own / numpys:.2f}× allclose", "at most 1×", own <= numpys)


if __name__ == "__main__":
    main()
