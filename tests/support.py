"""What many tests share."""

import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

import clexplore
from clexplore.engine import discovery

ROOT = Path(__file__).parents[1]

VADD = """
__kernel void vadd(__global const float *a, __global const float *b, __global float *c, int n) {
    int i = get_global_id(0);
    if (i < n) c[i] = a[i] + b[i];
}
"""


def missing(what):
    if os.environ.get("CI"):
        pytest.fail(f"CI must have {what}")
    pytest.skip(f"needs {what}")


def device_of(name):
    """By kind or by driver family."""
    for device in clexplore.devices():
        if name == device.kind or (name == device.family and device.kind == "cpu"):
            return device
    if name == "gpu":
        pytest.skip("needs a GPU, which CI does not have")
    return missing(f"the {name} runtime")


def needs_endless_loops(device):
    if device.name.startswith("llvmpipe"):
        pytest.skip("llvmpipe leaves a loop after 65,535 turns")


def needs_event_times(device):
    if not discovery.select(device).tick_ns:
        pytest.skip("this driver's events hold no times")


def find_chromium():
    names = ("chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None) or missing("Chromium")


@dataclass
class Cell:
    error: BaseException | None
    stdout: str
    text: str
    """The plain text of all that was displayed."""
    html: str


_MAIN = sys.modules["__main__"]


class Notebook:
    def __init__(self):
        self.shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
        self.ok("%load_ext clexplore\nimport numpy as np")

    def __getitem__(self, name):
        return self.shell.user_ns[name]

    def __contains__(self, name):
        return name in self.shell.user_ns

    def set(self, **variables):
        self.shell.user_ns.update(variables)

    def run(self, source):
        with capture_output() as captured:
            result = self.shell.run_cell(source)
        shown = [output.data for output in captured.outputs]
        return Cell(
            result.error_before_exec or result.error_in_exec,
            captured.stdout,
            "\n".join(data.get("text/plain", "") for data in shown),
            "\n".join(data.get("text/html", "") for data in shown),
        )

    def ok(self, source):
        cell = self.run(source)
        if cell.error:
            raise cell.error
        return cell

    def fails(self, source, kind):
        """The message of the error that the cell must raise."""
        cell = self.run(source)
        assert isinstance(cell.error, kind), cell
        return str(cell.error)

    def close(self):
        self.shell.reset()
        InteractiveShell.clear_instance()
        sys.modules["__main__"] = _MAIN  # Or multiprocessing could not spawn.


def eventually(condition, seconds=60):
    """Wait for something that must happen, however busy the machine is."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


def python(script, **environment):
    """What a script prints in a process of its own."""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
