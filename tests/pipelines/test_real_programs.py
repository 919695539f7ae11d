"""Whole algorithms against NumPy, on every runtime."""

import numpy as np

from tests.pipelines.programs import heated, kernels, pipelines

RNG = np.random.default_rng(0)


def test_a_heat_stencil(device):
    u = RNG.random((32, 32), np.float32)
    options = {"out": "next", "steps": 51, "swap": ("u", "next"), "repeat": 2}
    right = {"u": heated(u, 51), "next": heated(u, 50)}
    run = kernels(device).heat.run({"u": u, "n": 32}, (32, 32), (8, 8), expect=right, **options)
    assert np.allclose(run.assert_ok().outputs["u"], right["u"], atol=1e-5)
    assert len(run.steps) == run.kernels["heat"].count == 51
    assert run.steps[-1].end_ns - run.steps[0].start_ns in run.timing.samples_ns
    assert run.kernels["heat"].total_ns == sum(s.end_ns - s.start_ns for s in run.steps)
    right = {"u": heated(u, 50)}
    assert (
        not kernels(device)
        .heat.run({"u": u, "n": 32}, (32, 32), (8, 8), expect=right, **options)
        .ok
    )


def test_a_reduction_in_passes(device):
    x, total = RNG.random(5000, np.float32), pipelines(device).total
    run = total.run({"x": x}, defines={"WG": 16}, expect={"result": lambda x: x.sum()}, repeat=2)
    assert [step.ndrange.global_size[0] for step in run.assert_ok().steps] == [5008, 320, 32, 16]
    assert list(run.outputs) == ["result"] and run.kernel_name == "total"
    assert np.isclose(total(x, 16), x.sum()) and np.isclose(total(x, WG=32), x.sum())
    assert not total.run({"x": x, "WG": 16}, expect={"result": x[1:].sum()}, repeat=1).ok


def test_a_scan_in_passes(device):
    x = RNG.integers(0, 100, 5000, np.int32)
    kept, run = x.copy(), pipelines(device).scan.run({"x": x}, expect={"x": np.cumsum(x)}, repeat=2)
    assert run.ok and (x == kept).all() and (run.outputs["x"] == np.cumsum(x)).all()
    assert {name: each.count for name, each in run.kernels.items()} == {
        "scan_chunks": 4,
        "add_before": 3,
    }
    assert (pipelines(device).scan(x)["x"] == np.cumsum(x)).all()


def test_a_bitonic_sort(device):
    x = RNG.integers(-1000, 1000, 1024, np.int32)
    run = pipelines(device).sort.run({"x": x}, expect={"result": np.sort(x)}, repeat=2)
    assert run.ok and len(run.steps) == 55 and (run.outputs["x"] == np.sort(x)).all()


def test_conjugate_gradients_run_to_convergence(device):
    b = RNG.random(64, np.float32)
    matrix = 2.5 * np.eye(64) - np.eye(64, k=1) - np.eye(64, k=-1)
    right = {"x": np.linalg.solve(matrix, b)}
    run = pipelines(device).solve.run({"b": b}, expect=right, rtol=1e-4, repeat=2).assert_ok()
    assert 10 < run.outputs["turns"] == run.kernels["apply"].count < 40
    assert "read-back" in [finding.kind for finding in run.findings]


def test_a_chunked_upload_on_a_queue_of_its_own(device):
    host = RNG.random((6, 256), np.float32)
    stream, right = pipelines(device).chunked(host), {"result": 1.5 * host + 1}
    run = stream.run({"queues": 2, "turns": 1}, expect=right, repeat=3).assert_ok()
    uploads = run.trace.column("kind") == "upload"
    assert set(run.trace.column("queue")[uploads]) == {1} and {s.queue for s in run.steps} == {0}
    assert (run.trace.end_ns[uploads] <= [step.start_ns for step in run.steps]).all()


def test_the_report_is_of_one_replay_with_its_transfers(cpu):
    run = pipelines(cpu).chunked(RNG.random((6, 256), np.float32)).run({"queues": 2, "turns": 1})
    quicker = [each for each in run.timing.samples_ns if each <= run.timing.median_ns]
    assert run.trace.span_ns == max(quicker)
    text = str(run)
    assert "replays" in text and "upload none" not in text and "overlap" in text


def test_on_a_gpu_the_uploads_overlap_the_kernels(gpu):
    stream = pipelines(gpu).chunked(RNG.random((8, 2**22), np.float32))
    alone, beside = (stream.run({"queues": queues, "turns": 2000}, repeat=3) for queues in (1, 2))

    def overlap_ns(trace):
        return (trace.end_ns - trace.start_ns).sum() - trace.busy_ns(np.arange(len(trace)))

    assert overlap_ns(alone.trace) == 0 < overlap_ns(beside.trace)
    assert [f.kind for f in alone.findings] == ["could-overlap"] and not beside.findings
    assert (alone.outputs["result"] == beside.outputs["result"]).all()
