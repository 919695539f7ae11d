"""What a cell costs beyond its kernel: loading, repeating, and large arrays."""

import itertools
import subprocess
import sys
import threading
from functools import partial

import numpy as np
import psutil
from common import VADD, Bare, in_turns, report, seconds, shell, start
from IPython.utils.capture import capture_output

LOAD = """
import time
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
started = time.perf_counter()
shell.run_line_magic("load_ext", {!r})
print(time.perf_counter() - started)
"""
LINE = "--global n --local 256 --pad --out c --as run"


def load(_):
    def timed(extension):
        return lambda: float(
            subprocess.check_output([sys.executable, "-c", LOAD.format(extension)])
        )

    ours, theirs = in_turns([timed("clexplore"), timed("pyopencl.ipython_ext")], 7)
    measured = f"{ours * 1e3:.0f} against {theirs * 1e3:.0f} ms, {theirs / ours:.1f}× faster"
    report("%load_ext against pyopencl's", measured, "no slower", ours <= theirs)


def cell_on(megabytes):
    """A function that runs the cell on that much data, and the data."""
    n = int(megabytes * 1e6) // 12
    a, b = np.random.default_rng(0).random((2, n), dtype=np.float32)

    def run(options=""):
        notebook = shell(a=a, b=b, n=n)
        with capture_output():
            notebook.run_cell_magic("clkernel", f"{LINE} {options}", VADD)
        return notebook.user_ns.pop("run")

    return run, a, b


def repeat(_):
    run, *_ = cell_on(0.12)
    run()

    def beyond_launches():
        results = []
        elapsed = seconds(lambda: results.append(run("--expect c=a+b")))
        assert results[0].overheads.build_ns is None, "the repeated cell built again"
        return elapsed - sum(results[0].timing.samples_ns) / 1e9

    (extra,) = in_turns([beyond_launches], 15)
    report(
        "a small cell again, beyond its timed launches",
        f"{extra * 1e3:.0f} ms, no build",
        "150 ms",
        extra <= 0.15,
    )


def large(device):
    """A cell that is run again finds its blocks of memory kept. One of a new size does not."""
    bare = Bare(device)
    kernel, sizes = bare.kernel(VADD), itertools.count(256, -0.001)
    again, a, b = cell_on(256)

    def plain():
        c = np.empty_like(a)
        result = bare.empty(c)
        size = (-(-a.size // 256) * 256,)
        kernel(bare.queue, size, (256,), bare.upload(a), bare.upload(b), result, np.int32(a.size))
        bare.cl.enqueue_copy(bare.queue, c, result)

    def timed(options, is_new, share=1):
        run = cell_on(next(sizes) * share)[0] if is_new else again
        return seconds(lambda: run(options))

    plain(), again()
    for when, is_new in (("run again", False), ("first run", True)):
        cells = [partial(timed, options, is_new) for options in ("--repeat 1", "")]
        bare_s, once_s, adaptive_s = in_turns([partial(seconds, plain), *cells], 7)
        for title, own_s in (("--repeat 1", once_s), ("the adaptive rule", adaptive_s)):
            measured = f"{own_s:.3f} against {bare_s:.3f} s bare, {own_s / bare_s:.1f}×"
            report(f"256 MB cell, {when}, with {title}", measured, "3×", own_s <= 3 * bare_s)
    ratio = once_s / in_turns([partial(timed, "--repeat 1", True, 0.1)], 7)[0]
    report("ten times the data", f"{ratio:.1f}× the time", "about 10×", ratio <= 11)


def memory(_):
    """Shared pages count once: the processes' own memory, plus the growth of shared memory."""
    shared_before = psutil.virtual_memory().shared
    run, *_ = cell_on(256)
    peak, done = 0, threading.Event()

    def watch():
        nonlocal peak
        while not done.wait(0.002):
            processes = [psutil.Process(), *psutil.Process().children()]
            private = sum(_private_bytes(process) for process in processes)
            peak = max(peak, private + psutil.virtual_memory().shared - shared_before)

    watcher = threading.Thread(target=watch)
    watcher.start()
    for _ in range(3):
        run("--expect c=a+b")
    done.set()
    watcher.join()
    limit = 4 * 256 + 500
    report(
        "peak memory of notebook and worker, 256 MB",
        f"{peak / 1e6:,.0f} MB",
        f"{limit:,} MB",
        peak <= limit * 1e6,
    )


def _private_bytes(process):
    try:
        with open(f"/proc/{process.pid}/status") as status:  # noqa: PTH123
            sizes = [line.split() for line in status if line.startswith(("RssAnon", "RssFile"))]
    except OSError:
        return 0
    return sum(int(size[1]) * 1024 for size in sizes)


if __name__ == "__main__":
    parts = {"load": load, "memory": memory, "repeat": repeat, "large": large}
    chosen_device, chosen = start(__doc__, parts)
    for part in chosen:
        parts[part](chosen_device)
