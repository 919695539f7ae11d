import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import clexplore
from clexplore.analysis.inspection import clocks, inspect, lanes, timeline
from clexplore.model.inspection import Timeline, Unit
from clexplore.source.rewriting import stamping
from clexplore.views import render
from clexplore.views.inspection import view
from tests.analysis.inspection.kernels import kinds, matmul, uneven, vadd
from tests.support import device_of

INTERVALS = st.lists(
    st.tuples(st.integers(0, 2), st.integers(0, 40), st.integers(1, 20)), min_size=1
)


@pytest.fixture(scope="module", autouse=True)
def steady():
    """Other tests' load must not get a timeline refused."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(timeline, "_overhead", lambda *_: (0.0, (-0.01, 0.01)))
        yield


@pytest.fixture(scope="module")
def lopsided(device):
    return uneven(device, heavy=21, inspect="timeline")


def test_the_group_with_100_times_the_work_is_the_longest(lopsided):
    line = lopsided.timeline
    assert len(line.groups) == 32 and line.num_groups == (8, 4)
    assert line.straggler.group == (5, 2)
    assert line.straggler.duration_ns > 20 * line.straggler.typical_ns
    assert line.groups[21].end_ns - line.groups[21].start_ns >= line.straggler.duration_ns - 2
    assert line.outputs == "same" and line.overhead > -1


@pytest.mark.parametrize(
    ("overhead", "warned"),
    [(2.79, ["279% longer"]), (0.2, []), (-0.2, []), (-0.29, ["29% shorter"])],
)
def test_a_trace_far_from_the_plain_time_carries_a_warning(lopsided, overhead, warned):
    run = replace(lopsided, timeline=replace(lopsided.timeline, overhead=overhead))
    assert re.findall(r"\d+% (?:longer|shorter)", render.text(view(run, "timeline"))) == warned


@pytest.mark.parametrize(
    ("measured", "is_refused"),
    [((12, (11, 13)), True), ((-0.88, None), True), ((0.3, (0.1, 0.6)), False)],
)
def test_pocl_gives_no_figures_from_a_copy_that_runs_differently(monkeypatch, measured, is_refused):
    monkeypatch.setattr(timeline, "_overhead", lambda *_: measured)
    monkeypatch.setattr(timeline, "_CLOCKS_OWN_NS", 0)
    run = vadd(device_of("pocl"), 256, inspect="timeline")
    assert ("would mislead" in run.timeline.unavailable) == is_refused
    assert ("idle tail" in str(run)) != is_refused


def test_a_unit_with_no_work_counts_in_the_idle_tail():
    start = np.arange(3) * 10
    units = lanes.summarize(0 * start, start, start + 10, 2)
    assert Timeline("", 0 * start, start, start + 10, (3,), units).tail_ns == 30


def test_groups_lie_on_the_devices_units(lopsided, device):
    line, groups = lopsided.timeline, lopsided.timeline.groups
    assert groups.start_ns.min() == 0 and (groups.end_ns > groups.start_ns).all()
    assert sum(unit.groups for unit in line.units) == 32
    assert groups.unit.max() < len(line.units) <= device.compute_units + 1
    assert line.resident == 1 or device.kind == "gpu"
    assert line.lanes in {"pocl": ("core", "thread"), "intel": ("thread",)}.get(
        device.family, ("unit",)
    )
    assert ("inferred" in str(lopsided)) == line.lanes_inferred


def test_uneven_groups_get_advice(lopsided, device):
    if device.compute_units == 1:
        pytest.skip("one unit cannot be out of balance")
    # With the traced times replaced by the steady ones, as on a machine with no other load.
    slow = lopsided.timeline.straggler
    rest = 31 * slow.typical_ns
    units = (Unit(1, slow.duration_ns, slow.duration_ns, 1), Unit(31, rest, rest, 1))
    run = inspect(replace(lopsided, timeline=replace(lopsided.timeline, units=units)), [])
    (finding,) = (f for f in run.findings if f.kind == "load-imbalance")
    assert "group (5, 2)" in finding.message and run.ok


def test_even_groups_get_none(cpu):
    assert "load-imbalance" not in kinds(uneven(cpu, heavy=-1, inspect="timeline"))


def test_the_cycle_counter_and_the_standard_clock_calibrate():
    intel = device_of("intel")
    if "cl_khr_kernel_clock" not in intel.extensions:
        pytest.skip("needs cl_khr_kernel_clock")
    # Both read the same counter, which runs at between 0.5 and 10 GHz.
    ticks = [clocks.calibrate(intel, clock) for clock in (stamping.CYCLES, stamping.KHRONOS)]
    assert all(0.1 < tick < 2 for tick in ticks)


def test_local_memory_early_returns_and_required_sizes_survive_tracing(device):
    source = """typedef struct { float scale; } Settings;
    __kernel __attribute__((reqd_work_group_size(8, 1, 1)))
    void k(__global float (*x)[2], __local float *t, Settings s) {
        __local float first;
        int i = get_global_id(0), l = get_local_id(0);
        t[l] = x[i][0];
        if (l == 0) first = x[i][1];
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l == 0) return;
        x[i][0] += t[7 - l] * s.scale + first;
    }"""
    arguments = {"x": np.arange(128.0, dtype="f4").reshape(64, 2), "t": 8, "s": {"scale": 2}}
    run = clexplore.Kernel(source, device=device).run(arguments, 64, repeat=1, inspect="timeline")
    assert (run.timeline.outputs, len(run.timeline.groups)) == ("same", 8)


@pytest.mark.parametrize(
    "source",
    [
        "#define STOP if (i & 1) return\nkernel void k(global int *x) { ID; STOP; x[i] = 1; }",
        "#define MAKE(f) kernel void f(global int *x) { ID; x[i] = 1; }\nMAKE(k)",
        "kernel void k(global int *x) { ID; x[i] = 1; } kernel void j(global int *x) { k(x); }",
    ],
    ids=["return in a macro", "made by a macro", "called by another"],
)
def test_kernels_that_resist_rewriting_are_traced(source):
    defines = {"ID": "int i = get_global_id(0)"}
    kernel = clexplore.Kernel(source, "k", defines, device_of("intel"))
    line = kernel.run({}, 64, 16, out="x", repeat=1, inspect="timeline").timeline
    assert (line.outputs, len(line.groups)) == ("same", 4)


def test_other_outputs_under_tracing_are_reported(cpu, monkeypatch):
    stamp = stamping.in_place
    monkeypatch.setattr(stamping, "in_place", lambda *a: stamp(*a).replace("+ b[i]", "- b[i]"))
    run = vadd(cpu, 256, inspect="timeline")
    assert run.timeline.outputs == "different" and "other outputs" in str(run)


def test_the_runtime_may_pick_the_group_size(cpu):
    line = inspect(vadd(cpu, 4096, local=None), ["timeline"]).timeline
    assert 4096 % len(line.groups) == 0 and "runtime picked" in line.notes[0]


def test_a_simulator_gives_no_timeline(simulator):
    run = vadd(simulator, 64, inspect="timeline")
    assert "simulator" in run.timeline.unavailable and len(run.timeline.groups) == 0
    assert "Not available" in str(run) and "busy" not in str(run) and run.ok


def test_a_device_without_a_clock_says_so(cpu):
    run = vadd(cpu, 256)
    clockless = replace(cpu, kind="accelerator", family="other", extensions=())
    run = replace(run, launch=replace(run.launch, device=clockless))
    assert "has no clock" in inspect(run, ["timeline"]).timeline.unavailable


def test_too_many_groups_are_refused(cpu, monkeypatch):
    monkeypatch.setattr(timeline, "MOST_GROUPS", 3)
    assert "4 groups" in vadd(cpu, 256, inspect="timeline").timeline.unavailable


@given(INTERVALS)
def test_lanes_are_summed_as_by_counting_each_moment(groups):
    unit, start, length = np.array(groups).T
    end = start + length
    for lane, found in enumerate(lanes.summarize(unit, start, end, 4)):
        own = unit == lane
        held = [int((own & (start <= t) & (t < end)).sum()) for t in range(60)]
        assert found == Unit(own.sum(), np.count_nonzero(held), max(end[own], default=0), max(held))


@given(INTERVALS)
def test_inferred_lanes_never_overlap_and_are_as_few_as_can_be(groups):
    _, start, length = np.array(groups).T
    end = start + length
    lane = lanes.packed(start, end)
    assert {u.resident for u in lanes.summarize(lane, start, end, lane.max() + 1)} == {1}
    assert lane.max() + 1 == lanes.summarize(0 * lane, start, end, 1)[0].resident


def test_a_million_groups_draw_as_a_small_page(simulator):
    index = np.arange(2**20)
    unit, start = index % 128, index // (128 * 8) * 1000
    units = lanes.summarize(unit, start, start + 1000, 128)
    line = Timeline("", unit, start, start + 1000, (2**20,), units, "unit", outputs="same")
    assert (line.resident, line.waves, line.tail_ns, line.busy) == (8, 1024, 0, 1)
    page = render.html(view(replace(vadd(simulator, 64), timeline=line), "timeline"))
    assert len(page) < 150_000 and len(re.findall("<rect", page)) < 300


@pytest.mark.parametrize("tile", [8, 16, 32])
def test_a_gpu_shows_every_unit_and_holds_the_groups_that_occupancy_allows(gpu, tile):
    run = matmul(gpu, 2048, tile, inspect="timeline,code")
    line = run.timeline
    assert line.units_used == gpu.compute_units and line.outputs == "same"
    assert line.span_ns == pytest.approx(run.timing.median_ns, rel=0.1)
    if run.code.occupancy:
        assert line.resident == run.code.occupancy.groups
