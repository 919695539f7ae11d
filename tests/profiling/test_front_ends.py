"""`clexplore profile` and `%%clprofile`."""

import json

import pytest

import clexplore
from clexplore.cli import main

LAUNCH = """\
import numpy as np, pyopencl as cl
listed = [device for platform in cl.get_platforms() for device in platform.get_devices()]
context = cl.Context([next(each for each in listed if each.name.split() == {name!r}.split())])
queue, x = cl.CommandQueue(context), cl.Buffer(context, 0, 256)
count = cl.Program(context, "__kernel void count(__global int *x) {{ x[0] = 1; }}").build().count
"""
SCRIPT = """\
import os, sys, threading, time, neighbour
print(sys.argv, __name__, __file__, sys.path[0], sys.modules["__main__"].count is count)
os.chdir("..")
threading.Thread(target=lambda: (time.sleep(0.1), count(queue, (1,), None, x).wait())).start()
{ending}
"""


@pytest.mark.parametrize("ending", ["sys.stderr.close(); sys.exit(3)", "1 / 0"])
def test_a_script_runs_as_under_python(cpu, run_python, tmp_path, ending):
    (tmp_path / "neighbour.py").touch()
    (tmp_path / "it.py").write_text(LAUNCH.format(name=cpu.name) + SCRIPT.format(ending=ending))
    command = ["it.py", "--", "--json", "-h", "a b"]
    plain = run_python(cpu, *command, cwd=tmp_path)
    ours = run_python(cpu, "-m", "clexplore", "profile", "--save", "p.json", *command, cwd=tmp_path)
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout) and plain.returncode
    assert ours.stderr.startswith(plain.stderr) and "Waiting for Python" in ours.stderr
    assert "it.py line 9" in ours.stderr
    (step,) = clexplore.load(tmp_path / "p.json").steps
    assert (step.kernel, step.origin.place) == ("count", "it.py line 9")


def test_json_is_alone_on_standard_output(cpu, run_python, tmp_path):
    script, trace = tmp_path / "it.py", tmp_path / "trace.json"
    script.write_text(LAUNCH.format(name=cpu.name) + "print('hi'); count(queue, (1,), None, x)")
    done = run_python(cpu, "-m", "clexplore", "profile", "--json", "--trace", trace, script)
    data = json.loads(done.stdout)
    assert done.returncode == 0 and "hi" in done.stderr and data["kernels"]["count"]["count"] == 1
    assert sum(data["shares"].values()) == data["wall_ns"] and "count" in trace.read_text()


def test_a_wrong_call_is_refused_before_the_script_runs(tmp_path, capsys):
    (script := tmp_path / "it.py").write_text("print('ran')")
    assert main(["profile", str(tmp_path / "no.py")]) == 2
    assert main(["profile", "--save", str(tmp_path / "no" / "p.json"), str(script)]) == 2
    assert main(["profile", "--keep", "a:b", str(script)]) == 2
    assert capsys.readouterr().out == ""


def test_the_magic(cpu, run_python, tmp_path):
    script = f"""
from tests.support import Notebook
notebook = Notebook()
notebook.ok({LAUNCH.format(name=cpu.name)!r})
cell = notebook.ok("%%clprofile --as prof --keep all\\n\\nfor i in (1, 2):\\n  count(queue, (i,), None, x)\\n6 * 7")
prof = notebook["prof"]
assert notebook["i"] == 2 and "42" in cell.stdout + cell.text and "<svg" in cell.html, cell
assert [step.origin.line for step in prof.kept] == [4, 4], prof.kept
cell = notebook.run("%%clprofile --as prof --save 'a b.json' # why\\ncount(queue, (1,), None, x)\\n1 / 0")
assert isinstance(cell.error, ZeroDivisionError) and "until ZeroDivisionError" in cell.text
assert len(notebook["prof"].steps) == 1
"""  # noqa: E501
    done = run_python(cpu, "-c", script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert len(clexplore.load(tmp_path / "a b.json").steps) == 1


@pytest.mark.parametrize(
    "line",
    ["--as 1x", "--kep all", "--keep", "--keep-limit lots", "--outputs", "--save 'a", "\nawait x"],
)
def test_the_magic_refuses_bad_options(notebook, line):
    notebook.fails(f"%%clprofile {line}\nran = True", clexplore.OptionError)
    assert "ran" not in notebook
