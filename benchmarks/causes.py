"""How long a wrong result waits for its cause, and what a right one costs, then and now."""

import contextlib
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import right_results
from common import MATMUL, VADD, in_turns, never_seen, report, start

import clexplore
from clexplore.engine.protocol import Compile
from clexplore.engine.session import DeviceSession
from clexplore.engine.supervisor import Worker
from clexplore.evaluation.evaluator import Evaluator

HERE = Path(__file__).resolve().parent
FIRST_RELEASE = "4a13f60"
RAMP = "kernel void ramp(global float *y, int n) { int i = get_global_id(0); y[i] = i / n; }"
TILES = {"BX": 16, "BY": 16, "WX": 1, "WY": 1, "TK": 16}


def searched(action):
    """The run, the seconds of its search for a cause, and those of them that went on builds."""
    explain, request, execute = Evaluator.explain, Worker.request, DeviceSession.execute
    spent, builds = [], []

    def timed_request(self, message, *arguments, **options):
        started = time.perf_counter()
        reply = request(self, message, *arguments, **options)
        # Builds on other threads overlap, so they get no credit.
        if isinstance(message, Compile) and threading.current_thread() is threading.main_thread():
            builds.append(time.perf_counter() - started)
        return reply

    def timed_execute(self, *arguments, **options):
        done = execute(self, *arguments, **options)
        if threading.current_thread() is threading.main_thread():
            builds.append(max(done.wall_ns - done.kernel_ns, 0) / 1e9)  # PoCL builds at a launch.
        return done

    def timed_explain(self, trial):
        with (
            patch.object(Worker, "request", timed_request),
            patch.object(DeviceSession, "execute", timed_execute),
        ):
            started = time.perf_counter()
            trial = explain(self, trial)
            spent.append(time.perf_counter() - started)
        return trial

    with patch.object(Evaluator, "explain", timed_explain):
        return action(), sum(spent), sum(builds)


def cases():
    for n in (1024, 2**22):
        a = np.ones(n, np.float32)
        yield f"integer division, {n:,}", RAMP, "ramp", {"n": n}, n, 64, {"y": np.arange(n) / n}
        yield f"no cause, {n:,}", VADD, "vadd", {"a": a, "b": a, "n": n}, n, 64, {"c": 3}
    a = np.ones((512, 512), np.float32)
    args = {"A": a, "B": a, "n": 512}
    yield "no cause, a matmul of 512", MATMUL, "matmul", args, a.shape, (16, 16), {"C": 1}


def wrong():
    for title, source, name, args, size, local, expect in cases():
        kernel = clexplore.Kernel(never_seen(source, name)[0], defines=TILES)
        options = {"out": list(expect), "expect": expect, "repeat": 1}
        run, spent, building = searched(partial(kernel.run, args, size, local, **options))
        measured = f"{[f.kind for f in run.findings[1:]]} in {spent - building:.2f} s"
        measured += f", beyond {building:.2f} s of builds"
        report(title, measured, "3 s beyond its builds", spent - building <= 3)


@contextlib.contextmanager
def served(package, device):
    """Times the runs of `right_results.py` in a process that imports clexplore from `package`."""
    command = [sys.executable, HERE / "right_results.py", package, device.name]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=package, **pipes) as process:

        def ask(title):
            print(title, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield ask


def right(device):
    with tempfile.TemporaryDirectory() as old, contextlib.ExitStack() as stack:
        archive = ["git", "archive", FIRST_RELEASE, "clexplore"]
        packed = subprocess.run(archive, cwd=HERE.parent, stdout=subprocess.PIPE, check=True).stdout
        subprocess.run(["tar", "x", "-C", old], input=packed, check=True)
        both = [stack.enter_context(served(each, device)) for each in (old, HERE.parent)]
        for title in right_results.CASES:
            runs = [partial(ask, title) for ask in both]
            in_turns(runs, 1)  # These build.
            then, now = in_turns(runs, max(7, int(5 / sum(in_turns(runs, 1)))))
            measured = f"{now * 1e3:.0f} ms, {now / then:.2f}× the first release's"
            report(f"a right {title}", measured, "at most 1×", now <= then)


def main():
    device, parts = start(__doc__, ["wrong", "right"])
    for part in parts:
        {"wrong": wrong, "right": partial(right, device)}[part]()


if __name__ == "__main__":
    main()
