"""The median that a cell reports, against the median of bare pyopencl events."""

import numpy as np
from common import MATMUL, VADD, Bare, report, shell, start

TILES = {"BX": 16, "BY": 16, "WX": 2, "WY": 2, "TK": 16}


def main():
    device, _ = start(__doc__)
    is_gpu = device.kind == "gpu"
    bare, rng, notebook = Bare(device), np.random.default_rng(0), shell()
    limit = 0.03 if is_gpu else 0.10

    def compare(title, source, line, arrays, n, sizes, macros=()):
        notebook.user_ns.update(arrays, n=n)
        buffers = [*map(bare.upload, arrays.values())]
        buffers.append(bare.empty(next(iter(arrays.values()))))
        kernel = bare.kernel(source, macros)

        def ours():
            notebook.run_cell_magic(
                "clkernel", f"{line} {' '.join(macros)} --as run --quiet", source
            )
            assert notebook.user_ns["run"].ok
            return notebook.user_ns["run"].timing.median_ns

        def theirs():
            return bare.event_ns(kernel, *sizes, [*buffers, np.int32(n)], 50)

        # A shared CPU's speed drifts by more than the target, so only neighbours are compared.
        rounds = [(ours(), theirs(), theirs()) for _ in range(3 if is_gpu else 61)]
        reported, plain, plain_again = np.array(rounds).T
        error, control = np.median([reported / plain, plain_again / plain], axis=1) - 1
        measured = (
            f"{error:+.1%} of {np.median(plain) / 1e3:.1f} µs; bare against itself {control:+.1%}"
        )
        report(title, measured, f"within {limit:.0%}", abs(error) <= limit)

    n = 2**26 if is_gpu else 2**22
    a, b = rng.random((2, n), dtype=np.float32)
    line = "--global n --local 256 --out c --expect c=a+b"
    compare(f"vector add, {n:,} floats", VADD, line, {"a": a, "b": b}, n, [(n,), (256,)])

    n = 2048 if is_gpu else 256
    A, B = rng.random((2, n, n), dtype=np.float32)
    line = "--global (n // 2, n // 2) --local 16x16 --out C=(n, n) --expect C=A@B --rtol 1e-4"
    macros = [f"-D{name}={value}" for name, value in TILES.items()]
    compare(
        f"tiled matmul, {n} square",
        MATMUL,
        line,
        {"A": A, "B": B},
        n,
        [(n // 2,) * 2, (16, 16)],
        macros,
    )


if __name__ == "__main__":
    main()
