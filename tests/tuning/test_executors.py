"""Sweeps on threads, on processes, and on a real local Dask cluster."""

import multiprocessing
import os
import re
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import clexplore
from clexplore import Kernel, OptionError, cli
from clexplore.tuning.turns import turn_on
from tests.support import device_of, eventually, missing

FILL = """kernel void k(global int *x, int mode) {
    if (mode == 1) *(global volatile int *)8 = 0;
    x[get_global_id(0)] = mode == 2 ? 6 : 7;
}"""


class Counted:
    """Notes each process that unpacks it."""

    def __init__(self, log):
        self.log = log

    def __reduce__(self):
        code = f"(open({str(self.log)!r}, 'a').write(f'{{__import__(\"os\").getpid()}} '), 0)[1]"
        return eval, (code,)


def sweep_of(device, executor, count=12, faulty=(), args=None, **options):
    def mode(a):
        return faulty.index(a) + 1 if a in faulty else 0

    given = {"let": {"a": range(count)}, "expect": {"x": 7}, "repeat": 1, **options}
    return Kernel(FILL, device=device).sweep(
        {"mode": mode, **(args or {})}, 8, lambda a: 8, out="x", executor=executor, **given
    )


def test_threads_work_for_a_cell_and_for_a_pipeline(notebook, cpu):
    other = next(each for each in map(device_of, ("pocl", "intel")) if each != cpu)
    with ThreadPoolExecutor(2) as pool:
        notebook.set(pool=pool, lock=threading.Lock(), mode=0)
        line = "--global 8 --local [2, 4, 8] --out x --repeat 1 --on pool"
        notebook.ok(f"%%clkernel {line} --as s\n{FILL}")
        assert len(notebook["s"].assert_ok().rows) == 3 and (notebook["x"] == 7).all()
        refusal = notebook.fails(f"%%clkernel {line} --flops bool(lock)\n{FILL}", OptionError)
        assert "lock cannot be sent" in refusal
        kernel = notebook["k"]
        steps = clexplore.pipeline(lambda x, WG: kernel[8, WG](x, 0))
        given = {"defines": {"WG": [4, 8]}, "expect": {"x": 7}, "repeat": 1, "executor": pool}
        assert not steps.sweep({"x": np.zeros(8, np.int32)}, **given).assert_ok().notes
        on_two = sweep_of([cpu, other], pool, count=1).assert_ok()
        assert {row.params["device"] for row in on_two.rows} == {cpu.label, other.label}
    assert "the rest ran here" in str(sweep_of(cpu, pool, count=3).assert_ok())


def test_another_devices_times_are_ranked_apart_and_its_finalists_run_here():
    here, there = device_of("pocl"), device_of("intel")
    context = multiprocessing.get_context("spawn")
    setting = (f"import os; os.environ['CLEXPLORE_DEVICE'] = {there.label!r}",)
    with ProcessPoolExecutor(1, context, exec, setting) as pool:
        sweep = sweep_of(here, pool).assert_ok()
    assert [[row.device for row in each] for each in sweep.rankings] == [
        [there.label] * 4,
        [""] * 8,
    ]
    assert not any(row.device for row in sweep.tied) and "Elsewhere" in str(sweep)
    assert f"No worker has {here.label}" in str(sweep)


def test_one_measurement_at_a_time(cpu):
    entered = threading.Event()

    def other():
        with turn_on(cpu):
            entered.set()

    with turn_on(cpu):
        (thread := threading.Thread(target=other)).start()
        assert not entered.wait(0.3)
    thread.join()
    assert entered.is_set()


@pytest.fixture(scope="module")
def client():
    try:
        import distributed
    except ImportError:
        missing("Dask")
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.LocalCluster(**settings) as cluster, distributed.Client(cluster) as opened:
        yield opened


def test_dask_gets_the_data_once_and_outlives_a_crashing_kernel(cpu, client, tmp_path):
    pids = client.run(os.getpid)
    given = {"args": {"extra": Counted(tmp_path / "log")}, "flops": lambda extra: 1}
    sweep = sweep_of(cpu, client, faulty=(3, 5), **given)
    failed = {row.params["a"]: row.status for row in sweep.rows if row.status != "ok"}
    assert failed == {3: "crashed", 5: "wrong"} and sweep.complete and sweep.best
    assert client.run(os.getpid) == pids and not sweep.notes
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == sorted(pids.values())


def test_the_command_line_reaches_a_scheduler_with_its_headers(cpu, client, tmp_path, capsys):
    (tmp_path / "fill.h").write_text(FILL)
    (tmp_path / "k.cl").write_text('#include "fill.h"\n')
    line = "--global 8 --local [4,8] --out x --arg mode=0 --expect x=7 --repeat 1 --scheduler"
    words = ["run", str(tmp_path / "k.cl"), "--device", cpu.label, *line.split()]
    assert cli.main([*words, client.scheduler.address]) == 0
    printed = capsys.readouterr().out
    assert "2 of 2 correct" in printed and "ran here" not in printed
    assert cli.main([*words, "localhost"]) == 2
    assert "cannot reach a Dask scheduler" in capsys.readouterr().err


def test_a_lost_workers_trials_are_run_again(cpu, client):
    victims = [min(client.run(os.getpid).values())]

    def progress(done, total, activity):
        if done == 4 and victims:
            os.kill(victims.pop(), 9)

    sweep = sweep_of(cpu, client.get_executor(), count=30, progress=progress).assert_ok()
    assert not victims and len(sweep.rows) == 30 and not sweep.notes


def test_a_budget_ends_the_wait_for_a_worker(cpu, client):
    client.cluster.scale(0)
    eventually(lambda: not client.nthreads())
    sweep = sweep_of(cpu, client, budget=0.01)
    assert len(sweep.rows) == 1 and re.search(r"no worker for [1-5]?\d s", str(sweep))
