"""A long day's use, and a hostile machine, against a real Jupyter kernel. Linux, on the CPU.

The `cramped` part mounts small file systems in a mount namespace of its own, with `unshare`.
"""

import contextlib
import os
import queue
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
from common import report, start
from jupyter_client.manager import start_new_kernel

from clexplore.engine import spares

SETUP = """
%load_ext clexplore
%cldevice cpu
import gc, random, numpy as np, clexplore
from clexplore.engine import runtimes
x = np.zeros(2**20, np.int32)
BUMP = "kernel void bump(global int *x) { x[get_global_id(0)] += STEP; }"
"""
BUMP = "\nkernel void bump(global int *x) { x[get_global_id(0)] += STEP; }"
SPIN = "\nkernel void spin(volatile global int *x) { x[1] = -5; while (x[0] >= 0) {} }"
WILD = "\nkernel void wild(global int *x) { x[0] = -5; x[get_global_id(0) + 400000000] = 1; }"
MOUNT = "mount -t tmpfs -o size="
SLIDE = """
from clexplore import Kernel
def slide(explorers, moves):
    for _ in range(moves):
        explorer = random.choice(explorers)
        control = random.choice([*explorer.inputs.local_sliders, *explorer.inputs.global_sliders])
        control.index = random.randrange(len(control.options))
        random.choice([lambda: None, lambda: explorer.wait(0.03)])()
def shows_its_sliders(explorer):
    assert explorer.wait(120) and not explorer.notice.value, explorer.notice.value
    size, local = explorer.inputs.global_sliders[0].value, explorer.inputs.local_sliders[0].value
    assert (explorer.exploration.setting.global_size, explorer.exploration.setting.local_size) == (
        (size,), (local,))
    assert explorer.exploration.trial.status in ("ok", "illegal")
    assert f"group size</span> <b>{local:,}<" in explorer.readout.value
def new_explorer():
    kernel = Kernel(BUMP, defines={"STEP": 1})
    return kernel.explore({"x": np.arange(2**16)}, 2**16, 64, expect={"x": lambda x: x + 1})
"""
PIPELINE = """
up = clexplore.Kernel(BUMP, defines={"STEP": 1})
@clexplore.pipeline
def climb(x, turns):
    for turn in range(turns):
        spare = x.copy()
        with clexplore.queue(turn % 2):
            up[spare.size](spare)
        x = spare
        assert turn % 8 or x.get()[0] == turn + 1
    return x
"""
PROGRAM = """
import pyopencl as cl
context = cl.create_some_context(interactive=False)
# New to the driver's cache, so that its compiler is loaded before the memory is first read.
own = cl.Program(context, f"#define STEP 1 + 0 * {random.randrange(10**9)}\\n" + BUMP).build().bump
def program(size):
    queue, data = cl.CommandQueue(context), np.zeros(size, np.int32)
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, data.nbytes)
    cl.enqueue_copy(queue, buffer, data)
    for _ in range(50):
        own(queue, data.shape, None, buffer)
    cl.enqueue_copy(queue, data, buffer)
    assert (data == 50).all()
"""
FORGET = """
getattr(globals().get("result"), "close", bool)()
result = None
"""
SHARE = "\nkernel void share(global int *y) { y[get_global_id(0) / SHARED] += 1; }"


def answers(receive, request, timeout):
    while True:
        message = receive(timeout=timeout)
        if message["parent_header"].get("msg_id") == request:
            yield message["content"]


class Notebook:
    def __init__(self, **environment):
        self.manager, self.client = start_new_kernel(
            env=os.environ | environment, stderr=subprocess.DEVNULL
        )
        self.process = psutil.Process(self.manager.provisioner.pid)
        self.workers = set()
        self.ok(SETUP + SLIDE)

    def run(self, code, after=None):
        """The error's name or None, and the text. `after` is (seconds, action)."""
        texts = []
        timer = threading.Timer(*after) if after else None
        if timer:
            timer.start()
        request = self.client.execute(code, stop_on_error=False)
        for content in answers(self.client.get_iopub_msg, request, 600):
            if content.get("execution_state") == "idle":
                break
            texts.append(content.get("text", ""))
        if timer:
            timer.cancel()
            timer.join()
        try:
            reply = next(answers(self.client.get_shell_msg, request, 5))
        except queue.Empty:
            # ipykernel sends no reply when Interrupt lands in its own code, beside the cell's.
            reply = {"ename": "KeyboardInterrupt"}
        self.workers |= set(self.process.children(recursive=True))
        return reply.get("ename"), "".join(texts) + reply.get("evalue", "")

    def ok(self, code):
        error, text = self.run(code)
        assert error is None, (code, error, text)
        return text.strip()

    def kill_worker(self):
        for child in self.process.children():
            with contextlib.suppress(psutil.Error):
                child.kill()

    def footprint(self):
        """Memory of the notebook with its main worker, and its descriptors, once at rest."""
        self.ok("%%clkernel -D STEP=0 --repeat 1" + BUMP)
        pid = self.ok(
            "from clexplore.analysis import simulator_pool\n"
            "from clexplore.tuning.precompile import spare_compilers\n"
            "simulator_pool.idle.clear(); spare_compilers.clear(); gc.collect()\n"
            "print(runtimes.shared_worker('system').pid)"
        )
        # A worker's size depends on whether its compiler is loaded, so load it.
        self.ok(f"%%clkernel -D STEP={random.randrange(10**9)}*0u --repeat 1" + BUMP)
        time.sleep(spares.KEPT_S + 2.5)  # Freed blocks are kept that long, on purpose.
        memory = self.process.memory_info().rss + psutil.Process(int(pid)).memory_info().rss
        # The fewest of several counts, as IPython's history opens a journal for a moment.
        counts = [time.sleep(0.2) or self.process.num_fds() for _ in range(5)]
        return memory / 1e6, min(counts)

    def orphans(self):
        _, alive = psutil.wait_procs(self.workers, timeout=5)
        return [each for each in alive if each.status() != psutil.STATUS_ZOMBIE]

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel()
        return self.orphans()


def growth(title, notebook, before):
    (memory, descriptors), (later_memory, later_descriptors) = before, notebook.footprint()
    grown, leaked = later_memory - memory, later_descriptors - descriptors
    orphans = notebook.close()
    measured = f"grew {grown:.0f} MB, {leaked} more descriptors, {len(orphans)} orphans"
    report(title, measured, "100 MB, 0, 0", grown < 100 and leaked <= 0 and not orphans)


def cells():
    rng, notebook = random.Random(0), Notebook(CLEXPLORE_REPLAY="0")
    value = 0

    def ordinary():
        step = rng.randrange(1, 30)
        options = rng.choice(
            ["--repeat 3"] * 6 + ["", "--local [64, 128] --repeat 2", "--show x --repeat 1"]
        )
        return f"%%clkernel -D STEP={step} --expect x=x+STEP --as run {options}" + BUMP, step

    def one(is_trouble):
        nonlocal value
        (code, step), after, allowed = ordinary(), None, {None}
        kind = rng.randrange(6) if is_trouble else None
        moment = rng.uniform(0.02, 0.4)
        if kind == 0:
            code, allowed = "%%clkernel" + WILD, {"KernelFault"}
        elif kind == 1:
            code, allowed = "%%clkernel --global 1 --timeout 0.1" + SPIN, {"KernelTimeout"}
        elif kind == 2:
            code, allowed = "%%clkernel --global 1" + SPIN, {"Cancelled"}
            after = (moment + 0.1, notebook.manager.interrupt_kernel)
        elif kind == 3:
            code, allowed = "%%clkernel -D STEP=1 --global x.size + 1" + BUMP, {"KernelFault"}
        elif kind == 4:
            after, allowed = (
                (moment / 4, notebook.manager.interrupt_kernel),
                {None, "Cancelled", "KeyboardInterrupt"},
            )
        elif kind == 5:
            after, allowed = (
                (moment / 4, notebook.kill_worker),
                {None, "KernelFault"},
            )
        error, text = notebook.run(code, after)
        assert error in allowed, (code, error, text)
        low, high = map(int, notebook.ok("print(x.min(), x.max())").split())
        # Trouble that comes at the very end may leave the cell done, but never half done.
        possible = {value, value + step} if kind in (4, 5) else {value + step * (error is None)}
        assert low == high and low in possible, (code, error, low, high, value)
        if not is_trouble:
            notebook.ok("assert run.ok")
        value = low

    for _ in range(20):
        one(False)
    before = notebook.footprint()
    schedule = [True] * 100 + [False] * 400
    rng.shuffle(schedule)
    for is_trouble in schedule:
        one(is_trouble)
    growth("500 cells, 100 of them crashed, timed out, interrupted or killed", notebook, before)


def sliders():
    notebook = Notebook()
    notebook.ok("both = [new_explorer(), new_explorer()]\ndisplay(*both)\nslide(both, 30)")
    notebook.ok("for each in both: shows_its_sliders(each)")
    before = notebook.footprint()
    for turn in range(50):
        notebook.ok("slide(both, 20)")
        notebook.ok("%%clkernel -D STEP=1 --expect x=x+1 --as run --repeat 3" + BUMP)
        notebook.ok(f"assert run.ok and (x == {turn + 1}).all()")
        if turn % 10 == 9:
            notebook.ok("for each in both: shows_its_sliders(each)")
    notebook.ok("for each in both: each.wait(120, True)")  # Until they have filled in.
    workers = notebook.process.children()
    busy = [sum(worker.cpu_times()[:2]) for worker in workers]
    time.sleep(3)
    used = sum(sum(w.cpu_times()[:2]) - b for w, b in zip(workers, busy, strict=True))
    report("processor time of idle workers in 3 s", f"{used:.2f} s", "none", used < 0.02)
    notebook.ok("for each in both: each.close()")
    growth("1,000 slider moves in two explorers, with cells between", notebook, before)


def features(title, setup, rounds, make):
    """Each round is a cell and what must then hold. One in four is also interrupted or killed."""
    rng, notebook = random.Random(0), Notebook(CLEXPLORE_REPLAY="0")
    notebook.ok(setup)
    blows = []

    def strike(action):
        blows.append(action)
        action()

    def one(is_trouble):
        code, holds = make(rng)
        started = time.monotonic()
        notebook.ok(code)
        took = time.monotonic() - started
        notebook.ok(f"assert {holds}, result")
        if is_trouble:
            action = rng.choice([notebook.manager.interrupt_kernel, notebook.kill_worker])
            error, text = notebook.run(code, (rng.uniform(0.02, 0.4) * took, strike, [action]))
            allowed = None, "Cancelled", "KeyboardInterrupt", "KernelFault"
            assert error in allowed, (code, error, text)

    for _ in range(6):
        one(False)
    notebook.ok(FORGET)
    before = notebook.footprint()
    for turn in range(rounds):
        one(turn % 4 == 1)
    notebook.ok(FORGET)
    growth(f"{rounds} {title}, and {len(blows)} more interrupted or killed", notebook, before)


def pipelines():
    def make(rng):
        size, turns = rng.choice([2**10, 2**18, 2**21]) + rng.randrange(9), rng.randrange(2, 30)
        zeros = f"np.zeros({size}, np.int32)"
        function = f"result = climb.run(dict(x={zeros}, turns={turns}), repeat=2)"
        loop = f"%%clkernel -D STEP=1 --arg x={zeros} --steps {turns} --repeat 2 --as result" + BUMP
        code, name = rng.choice([(function, "result"), (loop, "x")])
        return code, f"(result.outputs['{name}'] == {turns}).all()"

    features("pipelines and loops", PIPELINE, 100, make)


def checks():
    def make(rng):
        shared, size = rng.choice([1, 1, 2]), 64 * rng.randrange(1, 2000)
        how = rng.choice(["--checker device", "--checker device --inspect lines", "--check"])
        line = f"-D SHARED={shared} --global {size} --local 64 --out y --repeat 1 --budget 1"
        races = "any(each.kind == 'data-race' for each in result.findings)"
        return f"%%clkernel {line} {how} --as result" + SHARE, f"{races} == {shared > 1}"

    features("checks", "pass", 60, make)


def searches():
    def make(rng):
        space = "-D STEP=range(1, 40) --local [16, 32, 64, 128] --arg x=np.zeros(2**16, np.int32)"
        how = f"--tries 6 --seed {rng.randrange(999)} --repeat 3"
        journal = rng.choice(["", f"--journal {folder}/{rng.randrange(10**9)}.db"])
        code = f"%%clkernel {space} {how} {journal} --expect x=STEP --as result" + BUMP
        return code, "result.best and {row.status for row in result.rows} == {'ok'}"

    with tempfile.TemporaryDirectory() as folder:
        features("searches", "pass", 30, make)


def profiles():
    def make(rng):
        code = f"%%clprofile --as result\nprogram({rng.choice([2**8, 2**18, 2**21])})"
        again = "(result.steps[0].run(repeat=1).outputs['x'] == 1).all()"
        return code, f"result.kernels['bump'].count == 50 and {again}"

    features("profiles, each with a launch repeated", PROGRAM, 60, make)


def filling():
    def make(_):
        code = "result = new_explorer(); display(result); slide([result], 3); result.wait(3, True)"
        return (
            FORGET + code,
            "not shows_its_sliders(result) and len(result.exploration.journal) > 3",
        )

    features("explorers left to fill themselves", "pass", 20, make)


def killed():
    with tempfile.TemporaryDirectory() as folder:
        notebook = Notebook(TMPDIR=folder)
        notebook.ok("%%clkernel -D STEP=1 --global 64 --check" + BUMP)
        notebook.client.execute("%%clkernel --global 1 --timeout 500" + SPIN)
        time.sleep(2)
        notebook.workers |= set(notebook.process.children(recursive=True))
        notebook.process.send_signal(signal.SIGKILL)
        orphans, files = notebook.orphans(), list(Path(folder).iterdir())
        notebook.close()
    measured = f"{len(orphans)} orphans of {len(notebook.workers)} workers, {len(files)} files left"
    report(
        "the notebook killed during an endless loop", measured, "0, 0", not orphans and not files
    )


def damaged_cache():
    with tempfile.TemporaryDirectory() as folder:
        cell = "%%clkernel -D STEP=1 --inspect roofline --bytes 8 * x.size --as run" + BUMP
        for _ in range(2):
            notebook = Notebook(CLEXPLORE_CACHE_DIR=folder)
            notebook.ok(cell)
            notebook.ok("assert run.ok and run.roofline")
            notebook.close()
            files = [file for file in Path(folder).rglob("*") if file.is_file()]
            mended = all(b"\xff" not in file.read_bytes() for file in files)
            for file in files:
                file.write_bytes(file.read_bytes()[:20] + b"\xff")
    report("a damaged cache", f"{len(files)} written afresh", "survived", bool(files) and mended)


def cramped():
    if "CRAMPED" not in os.environ:
        with tempfile.TemporaryDirectory() as folder:
            mounts = f"{MOUNT}64m none /dev/shm && {MOUNT}1m none {folder}"
            command = f"{mounts} && CRAMPED={folder} {sys.executable} {__file__} cramped"
            flags = ["--mount"] if os.geteuid() == 0 else ["--mount", "--map-root-user"]
            if subprocess.run(["unshare", *flags, "sh", "-c", command], check=False).returncode:
                report(
                    "a full temporary folder and a 64 MB /dev/shm", "did not run", "survived", False
                )
        return
    folder = os.environ["CRAMPED"]
    notebook = Notebook(TMPDIR=folder)
    with contextlib.suppress(OSError):
        Path(folder, "filler").write_bytes(bytes(2**21))
    notebook.ok("x = np.zeros(2**26, np.int32)")
    notebook.ok("%%clkernel -D STEP=1 --expect x=1 --repeat 2 --as run" + BUMP)
    notebook.ok("assert run.ok and x.all()")
    notebook.ok("%%clkernel -D STEP=1 --global 64 --arg x=x[:60] --check --as run" + BUMP)
    check = notebook.ok("print(*(finding.kind for finding in run.findings))")
    measured = f"a 268 MB array ran correctly, and --check found {check}"
    report(
        "a full temporary folder and a 64 MB /dev/shm",
        measured,
        "survived",
        not notebook.close() and bool(check),
    )


if __name__ == "__main__":
    days = (cells, sliders, pipelines, checks, searches, profiles, filling)
    parts = {part.__name__: part for part in (*days, killed, damaged_cache, cramped)}
    for name in start(__doc__, parts)[1]:
        parts[name]()
