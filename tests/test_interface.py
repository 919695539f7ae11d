"""Pins the names that notebooks are written against. Names may be added, never taken away."""

import inspect
from dataclasses import fields

import numpy as np
import pytest

import clexplore
from clexplore import Finding, Kernel, OptionError, Run, Sweep
from clexplore.model import plan
from clexplore.model.inspection import Timeline, Traffic
from clexplore.model.ndrange import NDRange
from clexplore.model.sweep import Row
from clexplore.model.timing import Timing
from clexplore.planning import keywords
from tests.support import VADD, python

ERRORS = "OptionError DeviceError BuildError ArgumentError LaunchError KernelFault KernelTimeout"
ATTRIBUTES = {
    Run: "ok outputs ndrange timing findings printed device timeline traffic roofline code "
    "comparison check watch save to_script to_chrome_trace",
    NDRange: "global_size local_size num_groups",
    Timing: "median_ns interval_ns samples_ns resolution_ns stopped",
    Finding: "kind line message",
    Timeline: "groups",
    Traffic: "read_bytes written_bytes",
    Sweep: "rows best tied ok outputs rankings save plot to_pandas to_csv to_chrome_trace",
    Row: "params timing reason status",
}


FLAGS = """--kernel --file --global --local --offset --pad --arg --out --let -D -I -o --device
--expect --rtol --atol --repeat --where --budget --cold --timeout --slice --bytes --flops --baseline
--show --explore --check --watch --inspect --exercise --as --no-launch --quiet"""
KEYWORDS = """offset pad out let defines device expect rtol atol repeat timeout cold where budget
bytes flops baseline show check watch slice_ms inspect progress"""


def test_options():
    assert set(plan.FLAGS) >= set(FLAGS.split())
    assert {*keywords.KEYWORDS, "progress"} >= set(KEYWORDS.split())


def test_magics(notebook):
    magics = notebook.shell.magics_manager.magics
    assert {"clkernel", "cldevices", "cldevice", "clexplore", "clcompare"} <= set(magics["line"])
    assert "clkernel" in magics["cell"]


def test_names():
    assert all(issubclass(getattr(clexplore, name), clexplore.Error) for name in ERRORS.split())
    assert all(
        getattr(clexplore, name) for name in [*clexplore.__all__, "devices", "load", "compare"]
    )
    for kind, names in ATTRIBUTES.items():
        assert set(names.split()) <= {*dir(kind), *(field.name for field in fields(kind))}
    assert list(inspect.signature(Kernel).parameters)[:4] == ["source", "name", "defines", "device"]
    for method in (Kernel.run, Kernel.sweep, Kernel.check, Kernel.explore):
        assert list(inspect.signature(method).parameters)[1:4] == [
            "args",
            "global_size",
            "local_size",
        ]


def test_wrong_calls_are_explained(cpu):
    kernel = Kernel(VADD, device=cpu)
    with pytest.raises(OptionError, match="Did you mean repeat"):
        kernel.run({}, 8, repeats=3)
    with pytest.raises(OptionError, match=r"Use sweep\(\)"):
        kernel.run({}, [8, 16])
    for options in ({"expect": np.ones(2)}, {"out": np.ones(2)}, {"defines": ["A=1"]}):
        with pytest.raises(OptionError):
            kernel.run({}, 8, **options)
    with pytest.raises(clexplore.ArgumentError, match="not a dict"):
        kernel.run([1, 2], 8)


def test_loading_the_extension_imports_nothing_heavy():
    script = """
import sys, IPython
IPython.InteractiveShell.instance().run_line_magic("load_ext", "clexplore")
print({"numpy", "pyopencl", "matplotlib", "ipywidgets", "jinja2"} & set(sys.modules))
"""
    assert python(script) == "set()"
