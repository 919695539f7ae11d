"""Saving, exporting and drawing results."""

import csv
import io
import json
from xml.etree import ElementTree

import numpy as np
import pytest

import clexplore
from clexplore import Kernel, OptionError
from clexplore.engine import runtimes
from clexplore.views import sweep_charts
from clexplore.views.charts import Curves, HeatMap
from tests.support import ROOT, VADD, python

NASTY = "=<script>$x^$"
FILL = "kernel void fill(global int *x) { x[get_global_id(1) * 8 + get_global_id(0)] = 1; }"


@pytest.fixture(scope="module")
def run(cpu):
    a = np.arange(100, dtype=np.float32)
    args = {"a": a, "b": a, "n": 90}
    return Kernel(VADD, device=cpu).run(
        args, 100, 16, pad=True, out="c", expect={"c": a + a}, bytes=1200
    )


@pytest.fixture(scope="module")
def sweep(cpu):
    return Kernel(FILL, device=cpu).sweep(
        {}, (8, 8), [(2, 2), (3, 3)], out="x", let={"tag": ["plain", NASTY]}, repeat=6, flops=64
    )


def test_a_saved_run_opens_whole(run, tmp_path):
    run.save(tmp_path / "run.json", outputs=True)
    loaded = clexplore.load(tmp_path / "run.json")
    assert (str(loaded), loaded._repr_html_()) == (str(run), run._repr_html_())
    assert (loaded.timing, loaded.device, loaded.params) == (run.timing, run.device, run.params)
    assert np.array_equal(loaded.outputs["c"], run.outputs["c"]) and not loaded.ok
    data = json.loads((tmp_path / "run.json").read_text())
    assert (data["clexplore_format"], data["source_hash"]) == (1, run.launch.program.digest)
    assert [file.name for file in tmp_path.iterdir()] == ["run.json"]


def test_a_saved_sweep_opens_whole(sweep, tmp_path):
    sweep.save(tmp_path / "sweep.json")
    loaded = clexplore.load(tmp_path / "sweep.json")
    assert loaded._repr_html_() == sweep._repr_html_()
    assert loaded.best.params == sweep.best.params and loaded.to_csv() == sweep.to_csv()


def test_format_1_from_a_gpu_opens_and_plots_with_no_device(tmp_path):
    script = f"""
import clexplore, psutil
sweep = clexplore.load({str(ROOT / "tests/storage/format-1/gpu-sweep.json")!r})
run = clexplore.load({str(ROOT / "tests/storage/format-1/gpu-run.json")!r})
sweep.plot().savefig({str(tmp_path / "plot.png")!r})
print(sweep.device.kind, len(sweep.rows), sweep.best.status, "<svg" in sweep._repr_html_())
print(run.ok, run.outputs["c"][:3], len(run.timeline.groups), "<svg" in run._repr_html_())
print(psutil.Process().children())
"""
    assert python(script).splitlines() == ["gpu 6 ok True", "True [0. 2. 4.] 16 True", "[]"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{"clexplore_format": 1, "kind": "ru', "cut short"),
        ("[1]", "not a clexplore result"),
        ('{"clexplore_format": 2}', "Upgrade"),
        ('{"clexplore_format": 1, "kind": "run"}', "damaged"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, content, words):
    (tmp_path / "r.json").write_text(content)
    with pytest.raises(OptionError, match=words):
        clexplore.load(tmp_path / "r.json")


def test_a_failed_save_leaves_the_old_file(run, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "r.json").write_text("old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OptionError, match="No space"):
        run.save(tmp_path / "r.json")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_tables(sweep):
    frame = sweep.to_pandas()
    assert frame.status.tolist() == ["ok", "illegal"] * 2
    assert frame.gflop_per_s[0] == 64 / sweep.rows[0].timing.median_ns
    rows = list(csv.DictReader(io.StringIO(sweep.to_csv())))
    assert (rows[2]["tag"], rows[2]["local"]) == (f"'{NASTY}", "2x2")


@pytest.mark.parametrize("text", ["a\rb", "a\nb", 'a,"b'])
def test_a_csv_field_may_hold_line_breaks_and_quotes(cpu, text):
    kernel = clexplore.Kernel("kernel void k() {}", device=cpu)
    table = kernel.sweep({}, 1, let={"tag": ["plain", text]}, repeat=1).to_csv()
    assert [row["tag"] for row in csv.DictReader(io.StringIO(table, newline=""))] == ["plain", text]


def test_users_text_stays_text(sweep):
    html = sweep._repr_html_()
    assert "<script>" not in html and "&lt;script&gt;" in html
    for chart in sweep_charts.charts(sweep):
        ElementTree.fromstring(chart.draw())
    sweep.plot().savefig(io.BytesIO())  # Unescaped, $x^$ is an error in mathtext.


def test_the_chrome_trace_holds_the_events(run):
    slices = [e for e in json.loads(run.to_chrome_trace())["traceEvents"] if e["ph"] == "X"]
    assert [e["dur"] * 1000 for e in slices] == pytest.approx([e.duration_ns for e in run.events])
    assert [e["cat"] for e in slices] == ["upload", "kernel", "download"]


@pytest.mark.parametrize(
    ("sizes", "kinds"),
    [
        (((8, 8), [(2, 2), (4, 4)]), [Curves]),
        (((8, 8), ([2, 4], [2, 4])), [HeatMap]),
        (([(8, 4), (8, 8)], ([2, 4], [2, 4])), [Curves, HeatMap]),
    ],
)
def test_plots_suit_the_axes(cpu, sizes, kinds):
    made = Kernel(FILL, device=cpu).sweep({}, *sizes, out="x", repeat=1)
    assert [type(chart) for chart in sweep_charts.charts(made)] == kinds
    assert made.plot()._repr_png_().startswith(b"\x89PNG")


SCRIPTED = r"""
typedef struct { char tag; float3 v; } Item;
kernel void mixed(global const float *in, global Item *queue, local int *t, Item one, float2 w,
                  int n, read_only image2d_t picture, sampler_t s, global float *out,
                  global int *none) {
    int i = get_global_id(0) - 2;
    t[0] = sizeof("\"\"\"\n");
    if (i >= n) return;
    queue[i].v += one.v;
    out[i] = in[i] * w.y + read_imagef(picture, s, (int2)(1, 0)).x + SHIFT + t[0] + !none;
}"""


@pytest.mark.parametrize("in_file", [False, True])
def test_the_script_gives_the_same_outputs(device, tmp_path, in_file):
    args = {
        "in": np.linspace(0, 1, 50),
        "queue": np.zeros(50, [("tag", "i1"), ("v", "f4", 3)]),
        "t": 1,
        "one": (1, (1, 2, 3)),
        "w": (0, 0.1),
        "n": 50,
        "picture": np.array([[0, 51]], np.uint8),
        "none": None,
    }
    kernel = Kernel(SCRIPTED, defines={"SHIFT": "(1 + 2)"}, device=device)
    made = kernel.run(args, 50, 8, offset=2, pad=True, out="out", repeat=1)
    args["in"][:] = 0
    text = made.to_script(tmp_path / "inputs.npz" if in_file else None)
    assert "import clexplore" not in text and ("base64" in text) != in_file
    (tmp_path / "launch.py").write_text(text)
    script = f"""
import numpy, runpy
names = runpy.run_path({str(tmp_path / "launch.py")!r}, run_name="__main__")
numpy.savez({str(tmp_path / "out.npz")!r}, **names["outputs"])
"""
    assert "mixed took" in python(script, **runtimes.environment(device.runtime))
    outputs = np.load(tmp_path / "out.npz")
    assert np.array_equal(outputs["out"], made.outputs["out"]) and made.outputs["out"][-1] > 9
    assert np.array_equal(outputs["queue"]["v"][:, :3], made.outputs["queue"]["v"])
