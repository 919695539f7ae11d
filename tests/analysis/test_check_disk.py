from types import SimpleNamespace

from clexplore import Kernel
from clexplore.analysis import simulator_pool
from clexplore.engine import shared


def test_a_check_whose_reports_have_no_room_is_not_clean(cpu, simulator, monkeypatch):
    simulator_pool.idle.clear()
    monkeypatch.setattr(shared, "has_memfd", lambda: False)
    kernel = Kernel("kernel void k(global int *x) { x[get_global_id(0)] = 1; }", device=cpu)
    assert kernel.check({}, 8, out="x", checker="simulator").ok
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=0))
    (finding,) = kernel.check({}, 8, out="x", checker="simulator").findings
    assert finding.kind == "not-checked" and "too full" in finding.message
    simulator_pool.idle.clear()
