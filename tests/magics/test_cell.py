import numpy as np
import pandas as pd
import pytest

import clexplore
from clexplore import ArgumentError, BuildError, KernelFault, OptionError
from clexplore.model.plan import FLAGS
from tests.support import VADD, python

BUMP = "\nkernel void bump(global float *x) { x[get_global_id(0)] += 1; }"
IDS = """
kernel void ids(global int *o) {
    int x = get_global_id(0) - get_global_offset(0), y = get_global_id(1), z = get_global_id(2);
    o[(z * get_global_size(1) + y) * get_global_size(0) + x] = 100 * z + 10 * y + get_global_id(0);
}"""


@pytest.fixture
def nb(notebook):
    notebook.ok("n = 1000\na, b = np.random.default_rng(0).random((2, n), dtype=np.float32)")
    return notebook


def test_the_first_cell(nb):
    line = "%%clkernel --global n --local 64 --pad --out c --expect c=a+b --bytes 12*n --as run"
    cell = nb.ok(line + VADD)
    run = nb["run"]
    assert run.ok and np.array_equal(nb["c"], nb["a"] + nb["b"])
    assert (run.ndrange.global_size, run.ndrange.num_groups) == ((1024,), (16,))
    assert run.timing.interval_ns[0] <= run.timing.median_ns <= run.timing.interval_ns[1]
    assert [(e.kind, e.name) for e in run.events] == [
        ("upload", "a"),
        ("upload", "b"),
        ("kernel", "vadd"),
        ("download", "c"),
    ]
    for shown in (cell.text, cell.html):
        for words in (
            run.device.name,
            "correct",
            "24 of them padding",
            "timer resolution",
            "first launch",
            "B/s",
        ):
            assert words in shown
    assert isinstance(nb["vadd"], clexplore.Kernel)
    assert "build cached" in nb.ok(line + VADD).text


def test_arrays_change_as_after_one_launch_also_through_views(nb):
    nb.ok("x = np.zeros(4)\nbase = np.zeros((3, 4))\nitems = [1.0, 2.0]")
    original = nb["x"]
    nb.ok("%%clkernel --repeat 20" + BUMP)
    assert nb["x"] is original and original.tolist() == [1] * 4
    nb.ok("%%clkernel --global 2 --arg x=base.T[::2]" + BUMP)
    assert nb["base"].tolist() == [[1, 0, 0, 0], [1, 0, 0, 0], [0, 0, 0, 0]]
    nb.ok("%%clkernel --arg x=items --expect items[1] == 3 --as run" + BUMP)
    assert nb["items"] == [2, 3] and nb["run"].ok


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (np.broadcast_to(1.0, 2), "read-only"),
        ((1.0, 2.0), "tuple is read-only"),
        (np.array([1, 2]), "int64 cannot hold"),
    ],
)
def test_a_result_that_cannot_be_written_back_changes_nothing(nb, value, words):
    nb.set(x=value, y=np.zeros(2))
    source = (
        "\nkernel void k(global float *y, global float *x, global int *o) { *y = 1; *x = 0.5f; }"
    )
    assert words in nb.fails("%%clkernel --global 1 --out o" + source, ArgumentError)
    assert not nb["y"].any() and "o" not in nb and "k" not in nb


def test_a_series_is_updated_and_a_result_that_no_variable_holds_is_pointed_out(nb):
    nb.set(x=pd.Series([1.0]), box={"v": np.zeros(2)})
    assert "No variable" not in nb.ok("%%clkernel" + BUMP).text and nb["x"][0] == 2
    assert "No variable" not in nb.ok("%%clkernel --arg x=box['v'][1:]" + BUMP).text
    assert "No variable holds the new x" in nb.ok("%%clkernel --arg x=a[a > 0.5]" + BUMP).text


def test_a_right_value_that_works_in_place_cannot_touch_the_inputs(nb):
    nb.ok("x = np.zeros(4, 'f4')\ndef increased(v):\n    v += 1\n    return v")
    nb.ok("%%clkernel --expect x=increased(x) --as run" + BUMP)
    assert nb["run"].ok and nb["x"].tolist() == [1] * 4
    for right, is_ok in ((2, True), (9, False)):
        nb.ok(f"%%clkernel --expect np.testing.assert_equal(x, {right}) --as run" + BUMP)
        assert nb["run"].ok == is_ok


def test_a_kept_result_and_its_plan_stay_as_they_were(nb):
    nb.ok("%%clkernel --global 4 --out x --as first" + BUMP)
    nb.ok("box = {'v': np.zeros(4)}\nwant = box['v'] + 1")
    nb.ok("%%clkernel --expect x=2 --as second" + BUMP)
    nb.ok("%%clkernel --arg x=box['v'] --expect x=want --as third" + BUMP)
    assert nb["first"].outputs["x"].tolist() == [1] * 4
    assert all(
        "[✓ correct]" in nb.ok(f"%clexplore {name} --sync").text for name in ("second", "third")
    )


def test_macros_keep_their_meaning_in_c(nb):
    source = (
        "\nkernel void k(global ulong *o, uint v) { o[0] = (v * K) >> 16; o[1] = 7 / R * R E; }"
    )
    line = "%%clkernel --global 1 --out o=2 --arg v=5 -D K=0x9E3779B9 -D T=32 -D E= -D R=T/8"
    assert "T=32, E=, R=4" in nb.ok(line + source).text
    assert nb["o"].tolist() == [5909, 4]


def test_a_quiet_sweep_still_shows_its_failures(nb):
    cell = nb.ok("%%clkernel --global n --local [8, 10] --out c --expect c=a --quiet" + VADD)
    assert "1,000 of 1,000 elements of c differ" in cell.text


def test_it_lives_with_pyopencl(nb):
    printed = python(
        f"""
from IPython.core.interactiveshell import InteractiveShell
import numpy as np, pyopencl as cl, pyopencl.array
shell = InteractiveShell.instance()
for name in ("pyopencl.ipython_ext", "clexplore"):
    shell.run_line_magic("load_ext", name)
ctx = cl.Context(cl.get_platforms()[0].get_devices()[:1])
x = cl.array.to_device(cl.CommandQueue(ctx), np.ones(3, np.float32))
shell.user_ns.update(ctx=ctx, x=x)
shell.run_cell_magic("cl_kernel", "", {BUMP!r})
shell.run_cell_magic("clkernel", "--quiet", {BUMP!r})
print(x.get(), type(shell.user_ns["bump"]).__module__.split(".")[0])
""",
        **clexplore.engine.runtimes.environment(clexplore.engine.discovery.select("cpu").runtime),
    )
    assert printed == "[2. 2. 2.] pyopencl"


def test_three_dimensions_and_an_offset(nb):
    nb.ok("%%clkernel --global 4x3x2 --local 2,1,1 --offset (5, 0, 0) --out o" + IDS)
    assert nb["o"].shape == (2, 3, 4) and nb["o"][1, 2, 3] == 128


def test_local_buffers_and_derived_names(nb):
    cell = nb.ok("""%%clkernel --global n --pad --arg tile=local_size --out part=num_groups
    //% --let x=a.astype(float) --expect np.isclose(part.sum(), x.sum()) --as run
    kernel void total(global const float *x, global float *part, local float *tile, int n) {
        int i = get_global_id(0), l = get_local_id(0);
        tile[l] = i < n ? x[i] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (l == 0) for (int k = 0; k < get_local_size(0); k++) part[get_group_id(0)] += tile[k];
    }""")
    assert nb["run"].ok and nb["part"].shape == (16,) and "x" not in nb
    assert "Picked local size 64, because --pad needs one." in cell.text


def test_without_global_it_infers_or_only_builds(nb):
    assert "Inferred global size 1000" in nb.ok("%%clkernel --out c --as run" + VADD).text
    assert nb["run"].ndrange.local_size is nb["run"].ndrange.num_groups is None
    nb.ok("del c")
    text = nb.ok("%%clkernel --as built" + VADD).text
    assert "vadd(__global const float *a," in text and "--global" in text and "--out c" in text
    assert nb["built"].run({"a": [1], "b": [2], "n": 1}, out="c").outputs["c"] == [3]
    nb.ok("c = np.zeros(5)")
    assert "do not share one shape" in nb.ok("%%clkernel" + VADD).text


def test_several_kernels_and_names_that_must_not_be_hidden(nb):
    source = (
        "\nkernel void a(global int *o) { *o = 1; }\nkernel void sum(global int *o) { *o = 2; }"
        + BUMP
    )
    assert "a, sum or bump" in nb.fails("%%clkernel --global 1" + source, OptionError)
    assert "Did you mean sum?" in nb.fails(
        "%%clkernel --global 1 --kernel summ" + source, OptionError
    )
    nb.ok("%%clkernel --global 1 --kernel sum --out o" + source)
    assert nb["o"] == [2] and isinstance(nb["a"], np.ndarray) and "sum" not in nb and "bump" in nb


def test_python_builtins_are_never_arguments(nb):
    source = "\nkernel void k(global int *in, int input, global int *sum) { *sum = *in + input; }"
    message = nb.fails("%%clkernel --global 1" + source, ArgumentError)
    assert message.count("has no value") == 3
    nb.ok("%%clkernel --global 1 --arg in=[4] --arg input=1 --out sum" + source)
    assert nb["sum"] == [5]


def test_long_errors_break_between_words_but_source_lines_stay_whole(nb):
    statement = "x[0] = " + "1 + " * 17 + "missing;"
    cell = nb.run(f"%%clkernel\nkernel void k(global int *x) {{\n{statement}\n}}")
    assert statement in cell.stdout
    cell = nb.run("%%clkernel --global 1 --arg x=[0.5]\nkernel void k(global int *x) {}")
    shown = cell.stdout.replace("\x1b[1m", "").replace("\x1b[0m", "")
    assert len(str(cell.error)) > 84 >= max(map(len, shown.splitlines()))
    assert shown.split() == ["ArgumentError:", *str(cell.error).split()]


def test_errors_have_the_editors_lines_and_no_traceback(nb):
    cell = nb.run("%%clkernel\n//% --no-launch\nkernel void k() {\n  oops = 1;\n}")
    assert isinstance(cell.error, BuildError)
    assert "line 4: error" in cell.stdout and "Traceback" not in cell.stdout
    warned = nb.ok("%%clkernel --no-launch\nkernel void k(global int *x) {\n  *x = 1.5;\n}")
    assert warned.text.count("line 3: warning") == 1 and "^" in warned.text and not warned.stdout


def test_a_fault_changes_no_variable_and_the_next_cell_works(nb):
    nb.ok("x = np.zeros(10, np.float32)")
    nb.fails("%%clkernel --global 10 --local 8 --pad --as run" + BUMP, KernelFault)
    assert not nb["x"].any() and "run" not in nb
    nb.ok("%%clkernel" + BUMP)
    assert nb["x"].all()


def test_a_wrong_result_is_a_finding_with_count_examples_and_place(nb):
    cell = nb.ok("%%clkernel --global n --arg n=990 --out c --expect c=a+b --as run --quiet" + VADD)
    assert not nb["run"].ok and [f.kind for f in nb["run"].findings] == ["wrong-result"]
    assert "10 of 1,000 elements of c differ: all of c[990:1000]" in cell.text
    assert f"c[990]  0.0  {nb['a'][990] + nb['b'][990]!s:>10}".split() in [
        line.split() for line in cell.text.splitlines()
    ]
    assert "<svg" in cell.html


def test_printf_appears_once_and_a_flood_is_cut(nb):
    source = '\nkernel void k() { printf("<b>hello</b> %d\\n", (int)get_global_id(0)); }'
    cell = nb.ok("%%clkernel --global 1 --as run" + source)
    assert (cell.stdout + cell.text + cell.html).count("hello") == 1
    assert "&lt;b&gt;hello" in nb["run"]._repr_html_()
    lines = nb.ok("%%clkernel --global 200000 --repeat 1" + source).stdout.splitlines()
    assert (len(lines), lines[-1]) == (101, "… 199,900 more lines left out")
    quiet = nb.ok("%%clkernel --global 1 --quiet" + source)
    assert quiet.stdout + quiet.text == ""


def test_braces_and_dollars_are_not_expanded(nb):
    nb.ok("%%clkernel --global len({n, 5}) + len('$n') --out o --as run" + IDS)
    assert nb["run"].ndrange.global_size == (4,)


def test_a_name_within_its_own_definition_is_the_notebooks(nb):
    nb.set(global_size=8, local_size=4)
    nb.ok(
        "%%clkernel --let n=n//100 --global global_size + n + 2 --local local_size --out o --as run"
        + IDS
    )
    assert (nb["run"].ndrange.global_size, nb["run"].ndrange.local_size, nb["n"]) == (
        (20,),
        (4,),
        1000,
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--global nn", "nn, which is not defined. Did you mean n?"),
        ("--global n/3", "Use // to divide"),
        ("--global a", "an array of shape (1000,)"),
        ("--global 1//0", "ZeroDivisionError"),
        ("--global 8 --repeat 0", "1 or more"),
        ("--global 8 --timeout 'x'", "needs a number"),
        ("--global 8 --local []", "empty"),
        ("--global 8 --expect o=np.ones(3)", "shape (3,)"),
        ("--global 8 --expect o.sum()", "not true or false"),
        ("--let p=q --let q=p --global p", "depends on this very value"),
        ("--global 8 --baseline a", "not a result"),
        ("--global 65,536", "65_536"),
        ("--global 8 -D T=4,8", "[4, 8]"),
        ("--global 8 -D A=1 B=2", "a -D of its own"),
        ("--global 8 --where n < 0", "is false"),
        ("--global 8 --as o", "Rename"),
        ("--global 8 --local '[1, 2]'", "Leave out the quotes"),
        ("--global 8 --expect o='abc'", "shape (3,)"),
        ("--global 8 -I nowhere", "no such folder"),
    ],
)
def test_bad_values_are_option_errors(nb, options, words):
    assert words in nb.fails(f"%%clkernel --out o {options}" + IDS, OptionError)


def test_a_file_ignores_its_own_option_lines(nb, tmp_path):
    (tmp_path / "my k.cl").write_text("//% --global 1" + IDS)
    nb.ok(f"%clkernel --file {tmp_path}/my k.cl --global 3 --out o")
    assert nb["o"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("size", "sign"),
    [("4", "<table"), ("(3, 2)", "<table"), ("500", "<polyline"), ("(40, 30)", "<image")],
)
def test_show_draws_what_suits(nb, size, sign):
    assert sign in nb.ok(f"%%clkernel --global {size} --out o --show o --repeat 1" + IDS).html


def test_devices(nb, simulator):
    assert "simulator: it finds faults" in nb.ok("%cldevices").text
    assert "Oclgrind" in nb.ok("%cldevice simulator").stdout
    text = nb.ok("%%clkernel --global 4 --out o" + IDS).text
    assert "not the speed of any device" in text and "kernel time" not in text
    assert "Oclgrind" not in nb.ok("%cldevice auto").stdout


def test_help_names_every_option(nb):
    help_text = nb.shell.object_inspect_text("%%clkernel")
    assert all(flag in help_text for flag in FLAGS)


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("%%clkernel --glo", ["--global"]),
        ("%%clkernel --pad --no-", ["--no-launch"]),
        ("%%clkernel\n//% --exp", ["--expect", "--explore"]),
        ("%%clkernel --device ocl", ["Oclgrind"]),
        ("%cldevice cp", ["cpu"]),
        ("%%clkernel --inspect code,tr", ["code,traffic"]),
    ],
)
def test_tab_completion(nb, simulator, typed, offered):
    from IPython.core.completer import provisionalcompleter

    with provisionalcompleter():
        found = list(nb.shell.Completer.completions(typed, len(typed)))
    assert sorted((typed[: c.start] + c.text).split()[-1] for c in found) == offered
