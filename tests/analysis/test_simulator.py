"""The simulator as a checker: its sample of groups, its limits and its workers."""

import threading
import time

import numpy as np
import psutil
import pytest

from clexplore import Kernel
from clexplore.analysis import faults, simulator_pool
from clexplore.analysis.faults import in_simulator
from clexplore.analysis.simulator import Simulator, sample_order
from clexplore.engine import pool
from clexplore.engine.supervisor import cancellable
from clexplore.model.errors import Cancelled
from clexplore.model.ndrange import NDRange
from tests.analysis.check_kernels import DATA_RACES, Case, launch_of
from tests.analysis.test_check import AMPLE, ENDLESS, kinds, vectors
from tests.support import VADD, device_of

pytestmark = pytest.mark.usefixtures("simulator")


@pytest.fixture
def small_sample(monkeypatch):
    """A partial check that ends by count, not by the clock."""
    monkeypatch.setattr(in_simulator, "_GROWTH", 1)
    monkeypatch.setattr(in_simulator, "_MOST_GROUPS", 50)


def test_groups_are_sampled_where_faults_live():
    ndrange = NDRange.of((80, 40), (8, 8))
    order = sample_order(ndrange, 99)
    assert order[:4] == [(0, 0), (9, 4), (0, 4), (9, 0)]
    assert {(1, 0), (0, 1), (4, 0), (0, 2), (9, 2), (4, 4)} <= set(order[:13])
    assert sorted(order) == [(x, y) for x in range(10) for y in range(5)]
    assert sample_order(ndrange, 20) == order[:20]


def test_sampled_groups_have_their_true_ids(simulator):
    source = """size_t group(uint d) { return get_group_id(d); }
    __kernel void k(int n) {
        if (get_local_id(0) == 1 && get_local_id(1) == 2) for (uint d = 0; d < 3; d++)
            printf("%lu %lu %lu %lu %lu,", group(d), get_global_id(d), get_num_groups(d),
                   get_global_size(d), get_global_offset(d));
        if (get_local_id(0) == 1 && get_local_id(1) == 2)
            printf("%lu %d\\n", get_global_linear_id(), __LINE__);
    }"""
    launch = launch_of(
        source, simulator, {"n": 1}, (400, 80), (4, 8), "-cl-std=CL2.0", offset=(5, 7)
    )
    with Simulator(launch) as oclgrind:
        simulation = oclgrind.run([(99, 3)], 120)
    linear = (3 * 8 + 2) * 400 + 99 * 4 + 1
    assert simulation.stdout == f"99 402 100 400 5,3 33 10 80 7,0 0 1 1 0,{linear} 7\n"


def test_a_clean_partial_check_says_so(cpu, small_sample):
    n = 2_000_000  # More than the race detector holds.
    run = Kernel(VADD, device=cpu).check(
        vectors(n), n, 64, expect={"c": 2.0 * np.arange(n) + 1}, checker="simulator", **AMPLE
    )
    assert run.ok
    assert not run.check.is_complete
    assert all(0 < each.groups < n // 64 for each in run.check.coverage)
    assert "correct; partly checked" in str(run)
    assert "This check is partial" in str(run)
    assert "of 31,250 groups" in str(run)


def test_a_race_is_found_beside_very_large_arrays(simulator):
    case = DATA_RACES["no barrier"]
    big = {"a": np.ones(6_000_000, np.float32), "out": np.zeros(6_000_000, np.float32)}
    launch = Case(case.text, args=big, size=6_000_000).launch(simulator)
    assert kinds(faults.check(launch, 120)) == [("data-race", case.line)]


def test_arrays_cut_short_for_the_race_detector_raise_no_alarm(simulator, small_sample):
    n = 6_000_000
    big = {"ints": np.arange(n, dtype=np.int32), "out": np.zeros(n, np.float32), "n": n}
    launch = Case("out[ints[n - 1 - i]] = i;", args=big, size=n).launch(simulator)
    check = faults.check(launch, 120)
    assert check.findings == ()
    (races,) = (each for each in check.coverage if each.subject == "data races")
    assert races.groups == 0
    assert "holds only" in races.limit


def test_what_the_simulator_cannot_run_is_not_checked():
    case = Case("ints[i] = __builtin_readcyclecounter();")
    check = faults.check(case.launch(device_of("pocl")), 120, "simulator")
    assert kinds(check) == [("not-checked", None)]
    assert "Oclgrind cannot" in check.findings[0].message
    assert not check.is_complete


def oclgrind_workers():
    def is_one(process):
        try:
            return "OCLGRIND_LOG" in process.environ()
        except psutil.Error:
            return False

    return {child.pid for child in psutil.Process().children() if is_one(child)}


def test_a_check_can_be_cancelled(simulator):
    launch, stop = ENDLESS.launch(simulator), threading.Event()
    threading.Timer(0.5, stop.set).start()
    with pytest.raises(Cancelled), cancellable(stop):
        faults.check(launch, 10_000)
    assert oclgrind_workers() == {each.worker.pid for each in simulator_pool.idle}


def test_idle_workers_are_few_and_then_go(simulator, monkeypatch):
    launch = Case("").launch(simulator)
    simulator_pool.idle.clear()
    for size in range(simulator_pool.MOST_IDLE + 2):
        with Simulator(launch, {"MAX_WGSIZE": str(64 + size)}):
            pass
    assert len(oclgrind_workers()) == simulator_pool.MOST_IDLE
    simulator_pool.idle.clear()
    monkeypatch.setattr(pool, "IDLE_S", 0.01)
    with Simulator(launch):
        assert len(oclgrind_workers()) == 1
    while oclgrind_workers():  # The test's own time limit ends this if they stay.
        time.sleep(0.02)
