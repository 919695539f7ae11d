"""Crashes, endless loops and wild writes. They run on the CPU only, never on a shared GPU."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from pathlib import Path

import numpy as np
import psutil
import pytest

from clexplore import BuildError, Kernel, KernelFault, KernelTimeout, LaunchError
from clexplore.engine import protocol, runtimes, shared
from clexplore.engine.session import DeviceSession
from clexplore.model.errors import Cancelled
from tests.support import VADD, device_of, eventually, needs_endless_loops

SOURCE = """
kernel void bump(global int *x) { x[get_global_id(0)] += 1; }
kernel void wild(global int *x) { x[0] = 7; x[get_global_id(0) + 100000000] = 1; }
kernel void spin(volatile global int *x) { x[1] = 7; while (x[0] >= 0) {} }
kernel void poke(global float *y, global const float *x, int at) { y[at] = x[at]; }
kernel void add(global char *x, int at) { x[at] += 1; }
kernel void hello(global int *x) { printf("item %d\\n", (int)get_global_id(0)); }
kernel void leave(global int *x, local int *t) {
    int i = get_local_id(0);
    if (i >= 5) return;
    t[i] = i; barrier(CLK_LOCAL_MEM_FENCE); x[i] = t[4 - i];
}
"""
KILL = getattr(signal, "SIGKILL", signal.SIGTERM)


def open_files():
    if sys.platform == "win32":  # A shared file lasts just as long as its handles.
        return len(list(Path(tempfile.gettempdir()).glob(f"{shared.file_prefix(os.getpid())}*")))
    return psutil.Process().num_fds()


def launch(device, name, size=1, local=None, args=None, **options):
    args = {"x": np.zeros(8, np.int32), **(args or {})}
    return Kernel(SOURCE, name, device=device).run(args, size, local, **{"repeat": 1, **options})


def still_works(device):
    return launch(device, "bump", 8).outputs["x"].tolist() == [1] * 8


def is_spinning(worker):
    before = sum(psutil.Process(worker.pid).cpu_times()[:2])
    eventually(lambda: sum(psutil.Process(worker.pid).cpu_times()[:2]) > before + 1)
    return True


def test_a_crash_costs_one_restart_and_leaks_nothing(cpu):
    assert still_works(cpu)
    worker = runtimes.shared_worker(cpu.runtime)
    first, descriptors = worker.pid, open_files()
    x = np.zeros(8, np.int32)
    with pytest.raises(
        KernelFault, match=r"wild crashed \((segmentation fault|access violation)\)"
    ):
        launch(cpu, "wild", args={"x": x})
    assert not x.any() and still_works(cpu)
    assert not psutil.pid_exists(first)
    assert open_files() <= descriptors


def test_an_endless_loop_times_out(cpu):
    needs_endless_loops(cpu)
    with pytest.raises(KernelTimeout, match=r"after 0\.2 s.*\n.*timeout=1.2"):
        launch(cpu, "spin", timeout=0.2)
    assert still_works(cpu)


@pytest.mark.parametrize(
    ("sent", "to_worker", "error"),
    [
        (signal.SIGINT, False, Cancelled),
        (signal.SIGABRT, True, KernelFault),
        (KILL, True, KernelFault),
    ],
)
def test_a_signal_ends_an_endless_loop(cpu, sent, to_worker, error):
    assert still_works(cpu)
    worker = runtimes.shared_worker(cpu.runtime)
    pid = worker.pid

    def send():
        if is_spinning(worker):
            os.kill(pid, sent) if to_worker else signal.raise_signal(sent)
            # LLVM's handler swallows the first SIGABRT, so abort() itself raises it twice.
            if sent == signal.SIGABRT:
                time.sleep(0.5)
                with contextlib.suppress(OSError):
                    os.kill(pid, sent)

    threading.Thread(target=send).start()
    with pytest.raises(error):
        launch(cpu, "spin", timeout=200)
    assert not psutil.pid_exists(pid)
    assert still_works(cpu)


def test_a_worker_killed_while_idle_is_replaced_unnoticed(cpu):
    assert still_works(cpu)
    worker = runtimes.shared_worker(cpu.runtime)
    os.kill(worker.pid, KILL)
    assert still_works(cpu)


def test_work_that_goes_on_from_a_lost_worker_fails_rather_than_starts_over(cpu):
    bump = launch(cpu, "bump").launch
    with DeviceSession(cpu) as session:
        for carry_on in (lambda: session.execute(bump, fresh=False), lambda: session.collect(bump)):
            session.execute(bump)
            os.kill(session.worker.pid, KILL)
            with pytest.raises(KernelFault, match="killed from outside"):
                carry_on()


def test_a_stuck_build_is_stopped(cpu, monkeypatch):
    from clexplore.engine import supervisor

    # A test cannot wait for 120 s, so the worker's notice of a build is cut short on its way.
    receive = supervisor.Worker._receive

    def hurried(self, process, deadline):
        original = process.connection.recv

        def shortened():
            message = original()
            is_build = isinstance(message, protocol.Deadline) and message.activity == "building"
            return protocol.Deadline("building", 0.5) if is_build else message

        process.connection.recv = shortened
        return receive(self, process, deadline)

    bomb = "#define A0 x++;\n" + "".join(f"#define A{n + 1} A{n} A{n}\n" for n in range(30))
    with monkeypatch.context() as patch, pytest.raises(BuildError, match="stopped after 120 s"):
        patch.setattr(supervisor.Worker, "_receive", hurried)
        Kernel(bomb + "kernel void k(int x) { A30 }", device=cpu)
    assert still_works(cpu)


def test_a_barrier_that_not_all_reach_is_survived(cpu):
    try:
        launch(cpu, "leave", 8, 8, {"t": 8})
    except KernelFault as fault:
        assert "No variable changed" in str(fault)
    assert still_works(cpu)


@pytest.mark.parametrize(
    ("at", "words"),
    [
        (8, r"past the end of y: y\[8\], but y has 8 elements"),
        (-1, r"before the start of y: y\[-1\]"),
    ],
)
def test_guard_zones_catch_a_copy_from_another_guard_zone(device, at, words):
    with pytest.raises(KernelFault, match=words):
        launch(device, "poke", args={"y": np.zeros(8), "at": at})


def test_guard_zones_start_at_the_very_next_byte(cpu):
    data = np.zeros(5, np.int8)
    assert launch(cpu, "add", args={"x": data, "at": 4}).outputs["x"][4] == 1
    with pytest.raises(KernelFault, match=r"x\[5\]"):
        launch(cpu, "add", args={"x": data, "at": 5})


def test_padding_without_a_guard_names_the_buffer(device):
    with pytest.raises(KernelFault, match=r"x\[8\] to x\[15\].*\n.*pad=True added 8 work-items"):
        launch(device, "bump", 8, 16, pad=True)


def test_every_timed_launch_sees_the_same_input(device):
    run = launch(device, "bump", args={"x": np.zeros(2, np.int32)}, repeat=20)
    assert (run.outputs["x"].tolist(), len(run.timing.samples_ns)) == ([1, 0], 20)
    with DeviceSession(device) as session:
        session.execute(run.launch)
        session.collect(run.launch)
        session.sample(run.launch, 20)
        (after,) = session.collect(run.launch).changed.values()
    assert after.tolist() == [1, 0]


def test_printed_text_comes_once(device):
    assert sorted(launch(device, "hello", 2, repeat=5).printed.splitlines()) == ["item 0", "item 1"]
    assert launch(device, "bump").printed == ""


@pytest.mark.parametrize("transfer", ["upload", "download"])
def test_a_transfer_cut_short_leaves_nothing_open(cpu, monkeypatch, transfer):
    def interrupt(*_):
        raise KeyboardInterrupt

    assert still_works(cpu)
    descriptors = open_files()
    target = (shared, "as_bytes") if transfer == "upload" else (protocol, "Download")
    monkeypatch.setattr(*target, interrupt)
    with pytest.raises((KeyboardInterrupt, Cancelled)) as kept:
        launch(cpu, "bump", 8, args={"x": np.ones(8, np.int32)})
    # IPython, too, keeps the last traceback, and so all that its frames hold.
    assert kept.tb and open_files() <= descriptors


@pytest.mark.parametrize(("module", "step"), [(weakref, "finalize"), (os, "close")])
def test_an_interrupt_while_a_shared_file_opens_or_closes_leaks_nothing(monkeypatch, module, step):
    real, descriptors = getattr(module, step), open_files()

    def interrupt_first(*arguments):
        signal.raise_signal(signal.SIGINT)
        return real(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(module, step, interrupt_first)
        held = shared.SharedBytes(64)
        held.close()
    assert open_files() <= descriptors


def test_an_interrupt_while_a_worker_starts_leaves_no_process(cpu, monkeypatch):
    started, start = [], subprocess.Popen

    def start_and_interrupt(*arguments, **options):
        started.append(start(*arguments, **options))
        signal.raise_signal(signal.SIGINT)
        return started[-1]

    assert still_works(cpu)
    runtimes.shared_worker(cpu.runtime).stop()
    with monkeypatch.context() as patch, pytest.raises(Cancelled):
        patch.setattr(subprocess, "Popen", start_and_interrupt)
        launch(cpu, "bump")
    assert [each.poll() for each in started] == [1 if sys.platform == "win32" else -KILL]
    assert still_works(cpu)


def test_a_flood_is_cut_and_counted(cpu):
    *kept, last = launch(cpu, "hello", 10**6, 1000, timeout=200).printed.splitlines()
    assert sum(map(len, kept)) + len(kept) <= 10**6
    assert last == f"… {10**6 - len(kept):,} more lines left out"


def test_a_time_out_amid_a_flood_blames_printf():
    source = f'kernel void k(volatile global int *x) {{ while (!*x) printf("{"-" * 500}\\n"); }}'
    with pytest.raises(KernelTimeout, match="It printed a flood"):
        Kernel(source, device=device_of("intel")).run({"x": np.zeros(1, np.int32)}, 1, timeout=3)


def test_without_memfd_files_are_used_and_removed(cpu, tmp_path, monkeypatch):
    monkeypatch.setattr(shared, "has_memfd", lambda: False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert still_works(cpu)
    with pytest.raises(KernelFault):
        launch(cpu, "wild")
    assert list(tmp_path.iterdir()) == []
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    with pytest.raises(LaunchError, match="TMPDIR"):
        launch(cpu, "bump")


@pytest.mark.parametrize("memfd", sorted({shared.has_memfd(), False}))
def test_the_worker_dies_with_its_parent_even_inside_an_endless_loop(cpu, tmp_path, memfd):
    needs_endless_loops(cpu)
    script = f"""
import numpy as np, clexplore
from clexplore.engine import runtimes, shared
shared.has_memfd = lambda: {memfd}
kernel = clexplore.Kernel({SOURCE!r}, "spin", device="cpu")
print(runtimes.shared_worker(kernel.device.runtime).pid, flush=True)
kernel.run(dict(x=np.ones(8, np.int32)), 1, timeout=200)
"""
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, env=environment
    ) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        assert is_spinning(worker)
        assert bool(list(tmp_path.iterdir())) != memfd
        parent.kill()
    eventually(lambda: not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE)
    eventually(lambda: not list(tmp_path.iterdir()))


def test_an_idle_worker_uses_no_processor_time(cpu):
    assert still_works(cpu)
    worker = psutil.Process(runtimes.shared_worker(cpu.runtime).pid)
    time.sleep(0.3)
    before = sum(worker.cpu_times()[:2])
    time.sleep(0.5)
    assert sum(worker.cpu_times()[:2]) - before < 0.03


def test_several_large_arrays_arrive_whole_and_keep_their_guards(device):
    n = 2**21 + 3
    a, b = np.random.default_rng(0).random((2, n), dtype=np.float32)
    kernel, descriptors = Kernel(VADD, device=device), open_files()
    run = kernel.run({"a": a, "b": b, "n": n}, n, 64, pad=True, out="c", repeat=1)
    assert np.array_equal(run.outputs["c"], a + b)
    shared._spare_pages._trim(0)  # They would be kept for a few seconds.
    assert open_files() <= descriptors
    with pytest.raises(KernelFault, match=rf"past the end of c: c\[{n}\]"):
        kernel.run({"a": a, "b": b, "n": n + 1}, n, 64, pad=True, out="c", repeat=1)


def test_large_arrays_are_mapped_and_stay_private(cpu):
    x = np.zeros(2**23 + 5, np.int32)
    run = launch(cpu, "bump", x.size, args={"x": x})
    x[:] = 9
    assert (run.outputs["x"] == 1).all() and not run.launch.arguments[0].data.any()
    run.outputs["x"][0] = 5
    assert run.outputs["x"][0] == 5
