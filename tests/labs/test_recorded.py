"""The recordings are of a real GPU, say which, and show what the labs say that they show."""

import nbformat
import pytest

import clexplore
from clexplore import OptionError
from clexplore.labs import beside, maintain, recorded
from clexplore.labs.recorded import recording

FILES = sorted(recorded.FOLDER.glob("*.json"))


def times(topic, *names):
    return [recording(topic, name).timing.median_ns for name in names]


def by(axis, sweep):
    return {row.params[axis]: row.median_ns for row in sweep.rows}


def test_each_is_small_sound_and_labelled_with_its_card_and_driver():
    assert FILES
    for file in FILES:
        result = clexplore.load(file)
        topic, name = file.stem.split(".")
        text = str(beside(topic, **{name: result}))
        assert result.ok and result.device.kind == "gpu"
        assert result.device.name in text and result.device.runtime_label in text
        assert file.stat().st_size < 60_000


def test_they_bear_out_what_the_labs_say_of_the_gpu():
    smallest, next_smallest, *_ = by("m", recording("timing", "sizes")).values()
    assert next_smallest < 1.5 * smallest
    sizes = by("local", recording("group-size", "sweep"))
    assert sizes[(1,)] > 50 * sizes[(256,)]
    assert recording("mandelbrot", "tiles").timeline.resident > 1
    rounds = by("ROUNDS", recording("bottleneck", "rounds"))
    assert rounds[16] < 1.3 * rounds[1] and rounds[256] > 3 * rounds[1]
    transposes = times("transpose", "copy", "padded", "tiled", "naive")
    assert transposes[1:] == sorted(transposes[1:]) and transposes[1] < transposes[0]
    assert recording("race", "racy").outputs["count"][0] < 1000
    shared, private = times("histogram", "global_night", "local_night")
    assert shared > 10 * private
    matmuls = times("matmul", "blocked", "tiled", "naive")
    assert matmuls == sorted(matmuls)
    copies = by("COPIES", recording("unrolling", "sweep"))
    assert copies[1] > 1.5 * copies[64] < copies[4096]
    staying, commuting = (recording("round-trips", name) for name in ("staying", "commuting"))
    moving = (t.total_ns for (kind, _), t in commuting.trace.totals.items() if kind != "kernel")
    assert sum(moving) > commuting.timing.median_ns / 2 > staying.timing.median_ns
    one_queue, two_queues = times("overlap", "one_queue", "two_queues")
    assert 1.5 < one_queue / two_queues < 2
    stretches = by("stretch", recording("divergence", "stretches"))
    assert stretches[16] > 0.95 * stretches[1] > 1.6 * stretches[32] < 1.7 * stretches[1024]


def test_runs_with_different_ranges_are_each_labelled_with_their_own():
    runs = {name: recording("matmul", name) for name in ("naive", "tiled", "blocked")}
    text = str(beside("matmul", **runs))
    assert "1,024 × 1,024 work-items for naive and tiled" in text
    assert "128 × 256 work-items for blocked" in text


def test_an_edited_kernel_is_not_passed_off_as_the_recorded_one(cpu):
    kernel = clexplore.Kernel("kernel void one(global int *x) { x[0] = 1; }", device=cpu)
    own = kernel.run(global_size=1, out="x", repeat=1)
    shown = beside("matmul", naive=own)
    assert "not the one that was recorded" in str(shown)
    assert cpu.name in str(shown) and shown._repr_html_().count("<svg") == 2


def test_bad_calls_say_what_to_do():
    with pytest.raises(OptionError, match=r"There are .*matmul\.naive"):
        beside("matmul", fastest=None)
    with pytest.raises(OptionError, match="--as naive"):
        beside("matmul", naive=3)
    with pytest.raises(OptionError, match="needs a result"):
        beside("matmul")


def test_recording_saves_what_beside_is_given_and_runs_no_faulty_cell(tmp_path, cpu):
    launch = "%%clkernel --device cpu --global 4 --out x --repeat 3 --as mine\n"
    cells = [
        nbformat.v4.new_code_cell("%load_ext clexplore"),
        nbformat.v4.new_code_cell("1 / 0", metadata={"tags": ["raises-exception"]}),
        nbformat.v4.new_code_cell(launch + "kernel void k(global int *x) { x[0] = 1; }"),
        nbformat.v4.new_code_cell('beside("topic", mine=mine)'),
        nbformat.v4.new_code_cell("1 / 0"),
    ]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), tmp_path / "lab.ipynb")
    maintain.record(tmp_path / "lab.ipynb", tmp_path)
    assert len(clexplore.load(tmp_path / "topic.mine.json").timing.samples_ns) == 3


def test_a_cpu_is_never_recorded_as_the_gpu(cpu, monkeypatch, capsys):
    monkeypatch.setenv("CLEXPLORE_DEVICE", "cpu")
    with pytest.raises(SystemExit):
        maintain.main(["record"])
    assert "recordings are of a GPU" in capsys.readouterr().err
