"""The user's data and files are never changed or lost without a word."""

import io
import json
import os
import pickle
import stat
from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import clexplore
from clexplore import ArgumentError, OptionError
from clexplore.model.comparison import Comparison, Contender, Speedup
from clexplore.views import arrays, render
from tests.support import python

PAIR = """__kernel void pair(__global float *x, __global float *y, float f) {
    int i = get_global_id(0);
    if (f > 0) x[i] = f + i;
    if (f > 1) y[i] = f + i + 1;
}"""


def cell(options):
    return f"%%clkernel --repeat 1 {options}\n{PAIR}"


@pytest.fixture(scope="module")
def pair(cpu):
    return clexplore.Kernel(PAIR, device=cpu)


@pytest.fixture(scope="module")
def run(pair):
    return pair.run({"f": 2}, 4, out="x y", expect={"x": np.arange(4) + 2.5}, repeat=3)


@pytest.mark.parametrize(
    ("x", "f", "words"),
    [
        (np.array([2**24 + 1, 2**40 + 1, 2]), 0, "2 of 3 values of x did not survive"),
        ([1, 2**24 + 1], 0, "x[1] was 16777217, and became 16777216"),
        ([0.5, 2**53 + 1], 0, "x[1] was 9007199254740993"),
        (np.array([2**63 - 1]), 0, "became 9223372036854775808"),
        (np.array([0, 0.1, 1e-60]), 0, "x[2] was 1e-60, and became 0"),
        ([1], 6.7e-67, "f did not survive conversion to float32: 6.7e-67 became 0"),
        ([1], 2**70 + 1, "f did not survive"),
        (np.array([0.1, 1e30, np.nan]), 0.1, None),
    ],
)
def test_values_that_do_not_survive_conversion_are_counted(pair, x, f, words):
    found = pair.run({"x": x, "f": f}, 1, out="y", repeat=1)
    assert found.ok and ("Warning" in str(found)) == bool(words)
    assert (words or "") in str(found)


@pytest.mark.parametrize("container", [list, tuple])
def test_arrays_in_a_list_are_updated_in_place(notebook, container):
    rows = [np.zeros(2, np.float32), np.zeros(2)]
    notebook.set(x=container(rows), f=1)
    notebook.ok(cell("--global 4 --out y"))
    assert all(now is before for now, before in zip(notebook["x"], rows, strict=True))
    assert np.array_equal(rows, [[1, 2], [3, 4]])


def test_writes_through_a_sliding_window_are_kept_or_refused(notebook):
    data = np.zeros(4, np.float32)
    notebook.set(x=sliding_window_view(data, 2, writeable=True), f=1)
    assert "share their memory" in notebook.fails(cell("--global 3 --out y"), ArgumentError)
    assert not data.any() and "y" not in notebook
    notebook.ok(cell("--global 2 --out y"))
    assert data.tolist() == [1, 2, 0, 0]


def test_overlapping_views_must_agree(notebook):
    data = np.zeros(5, np.float32)
    notebook.set(x=data[1:], y=data[:4], f=2)
    assert "share their memory" in notebook.fails(cell("--global 4"), ArgumentError)
    assert not data.any()
    notebook.set(x=data[:4], y=data[1:])
    notebook.ok(cell("--global 4"))
    assert data.tolist() == [2, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("options", "data"),
    [("--as x", [1, 2]), ("--as y --quiet", [7, 7]), ("--as z --arg y=z*2", [8, 8])],
)
def test_as_says_where_a_replaced_input_went(notebook, options, data):
    notebook.set(x=np.zeros(2, "f4"), y=np.full(2, 7, "f4"), z=np.full(2, 8, "f4"), f=1)
    text = " ".join(notebook.ok(cell(options)).text.split())
    assert "replaced the input" in text
    notebook.ok(f"found = {text.rpartition('is now ')[2].rstrip('.')}")
    assert notebook["found"].tolist() == data


def test_an_output_that_replaces_other_data_says_so(notebook):
    notebook.set(x=np.zeros(2, "f4"), y={"precious": 1}, f=2)
    assert "replaced the variable y" in notebook.ok(cell("--out y")).text
    assert "replaced" not in notebook.ok(cell("--out y")).text


@pytest.mark.parametrize(
    ("x", "words"), [(np.ma.masked_equal([1, 2], 1), "mask"), ([[1], [2, 3]], "cannot make")]
)
def test_what_is_no_array_is_named_before_a_range_is_inferred(pair, x, words):
    with pytest.raises(clexplore.Error, match=f"x: .*{words}"):
        pair.run({"x": x, "f": 1}, out="y")


def test_a_bad_tolerance_is_refused_beside_a_condition(pair):
    with pytest.raises(OptionError, match="rtol"):
        pair.run({"f": 1}, 2, out=["x", "y"], expect=lambda y: y == 0, rtol=-1)


def test_saving_keeps_the_mode_and_writes_through_links_and_pipes(run, tmp_path):
    private, link, pipe = (tmp_path / name for name in ("private", "link", "pipe"))
    private.touch(0o600)
    link.symlink_to(private)
    run.save(link)
    assert link.is_symlink() and stat.S_IMODE(private.stat().st_mode) == 0o600
    os.mkfifo(pipe)
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        run.save(pipe)
        assert pipe.is_fifo() and reader.read() == private.read_bytes()


def test_infinity_is_saved_as_valid_json(run, tmp_path):
    speedup = Speedup(np.inf, (1.0, np.inf), "faster")
    contenders = tuple(
        Contender(n, run.device.label, run.timing, s, True)
        for n, s in (("a", None), ("b", speedup))
    )
    replace(run, comparison=Comparison(contenders, False)).save(path := tmp_path / "run.json")
    json.loads(path.read_text(), parse_constant=pytest.fail)
    assert clexplore.load(path).comparison.contenders[1].speedup.ratio == np.inf


def test_a_cells_result_can_be_pickled(notebook):
    notebook.set(x=np.zeros(4, np.float32), y=np.ones(4), f=1)
    for options in ("", "--local [1, 2]"):
        notebook.ok(cell(f"--global 4 --expect x=np.arange(4)+f --as result {options}"))
        copy = pickle.loads(pickle.dumps(notebook["result"]))
        assert str(copy) == str(notebook["result"])
        assert copy.outputs["y"].tolist() == [1, 1, 1, 1]


def test_load_takes_a_file_object_and_refuses_other_things(run, tmp_path):
    run.save(path := tmp_path / "run.json")
    for mode in ("r", "rb"):
        with path.open(mode) as file:
            assert str(clexplore.load(file)) == str(run)
    for call in (clexplore.load, run.save):
        with pytest.raises(OptionError, match="is not a path"):
            call(None)


def test_no_edit_of_a_saved_file_gives_a_raw_traceback(run, tmp_path):
    run.save(path := tmp_path / "run.json")
    data, refused = json.loads(path.read_text()), 0

    def places(holder):
        for key, value in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            yield holder, key, value
            yield from (
                places(value) if isinstance(value, dict | list) and key != "extensions" else ()
            )

    for holder, key, value in places(data):
        for holder[key] in (None, "text", [], {}, -1):
            try:
                loaded = clexplore.load(io.StringIO(json.dumps(data)))
            except OptionError:
                refused += 1
            else:
                assert str(loaded) and loaded._repr_html_() and loaded.to_chrome_trace()
        holder[key] = value
    assert refused > 100


@pytest.mark.parametrize(
    ("median", "words"),
    [(np.nan, "at timing: nan is no time"), ("n/a", "at timing.median_ns: 'n/a' stands where")],
)
def test_a_damaged_file_is_told_where(run, tmp_path, median, words):
    run.save(path := tmp_path / "run.json")
    data = json.loads(path.read_text())
    data["timing"]["median_ns"] = median
    with pytest.raises(OptionError, match=words):
        clexplore.load(io.StringIO(json.dumps(data)))


SCRIPT = """
import os, tempfile, threading, clexplore
def launch():
    kernel = clexplore.Kernel("kernel void k(global int *x) { x[0] = 7; }", device="pocl")
    return kernel.run({}, 1, out="x", repeat=1)
"""


def test_a_deleted_folder_and_an_unwritable_home_stop_no_launch(tmp_path):
    (home := tmp_path / "home").touch()
    script = """
os.environ.pop("XDG_CACHE_HOME", None), os.environ.pop("POCL_CACHE_DIR", None)
os.chdir(folder := tempfile.mkdtemp()), os.rmdir(folder)
try:
    launch().save("run.json")
except clexplore.OptionError as error:
    print(error)"""
    assert "the working folder has been deleted" in python(SCRIPT + script, HOME=str(home))


def test_a_child_forked_while_another_thread_holds_the_devices_can_launch():
    script = """
import signal
from clexplore.evaluation.evaluator import exclusive
launch()
held = threading.Event()
def hold():
    with exclusive():
        held.set(), threading.Event().wait()
threading.Thread(target=hold, daemon=True).start(), held.wait()
if not (child := os.fork()):
    signal.alarm(120)
    os._exit(int(launch().outputs["x"][0]))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))"""
    assert python(SCRIPT + script) == "7"


def test_show_gives_enough_digits_and_marks_nan():
    close = np.array([1, 1.0000001, np.nan], np.float32)
    assert render.text([arrays.shown("y", close)]).split()[-3:] == ["1", "1.0000001", "NaN"]
    for shape in ((5000,), (700, 700), (40, 40, 3)):
        values = np.resize(close[:2], shape)
        plain = render.page([arrays.shown("y", values)])
        values.flat[701] = np.nan
        picture = arrays.shown("y", values)
        assert "to 1.0000001" in render.text([picture]) and "1 is NaN" in render.text([picture])
        assert "NaN or infinite" in render.page([picture]) and "NaN" not in plain


@pytest.mark.parametrize("varied", ["x", "y"])
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_each_row_shares_arrays_as_if_it_ran_alone(pair, varied, order):
    one, other = np.zeros(1, np.float32), np.zeros(1, np.float32)
    args = {"x": one, "y": one, "f": 2, varied: lambda same: one if same else other}
    sweep = pair.sweep(args, 1, let={"same": order}, expect=lambda x, same: x == 2 + same, repeat=1)
    assert [row.status for row in sweep.rows] == ["ok", "ok"]


def test_an_array_that_a_result_lacks_is_named_with_the_way_to_keep_it(run, tmp_path):
    run.save(path := tmp_path / "run.json")
    with pytest.raises(clexplore.Error, match=r"(?s)no array 'x'.*outputs=True"):
        clexplore.load(path).outputs["x"]
    with pytest.raises(KeyError, match="It has x and y"):
        run.outputs["z"]


@pytest.mark.parametrize("last", [4, 2**70])
def test_an_array_of_python_objects_is_verified_shown_and_saved(pair, tmp_path, last):
    x, right = np.array([0, 0.5, last], object), np.array([1, 0.5, last], object)
    run = pair.run({"x": x, "f": 1}, 1, out="y", expect={"x": right}, show="x", repeat=1)
    run.assert_ok().save(path := tmp_path / "run.json", outputs=True)
    assert clexplore.load(path).outputs["x"].tolist() == [1, 0.5, last]


def test_structs_given_as_dicts_do_not_stop_a_save(cpu, tmp_path):
    source = """typedef struct { int n; } S;
    kernel void k(global S *s, global int *y) { *y = s->n; }"""
    run = clexplore.Kernel(source, device=cpu).run({"s": [{"n": 3}]}, 1, out="y", show="s y")
    run.save(path := tmp_path / "run.json", outputs=True)
    assert clexplore.load(path).outputs["y"] == 3
