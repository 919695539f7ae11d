import os
import pickle
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from clexplore.engine import runtimes
from tests.support import ROOT

PROGRAMS = Path(__file__).with_name("programs.py")
# Those of a group share a process, which is started when the first is asked for.
GROUPS = [
    ("solver", "arguments", "commands", "pinning", "earlier", "unrepeatable", "gated", "failing"),
    ("bad_habits", "good_habits", "hookless", "header"),
    ("arrays", "reikna", "loopy"),
]


def python_on(device, *arguments, **settings):
    """Python in a process whose pyopencl sees the device."""
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | runtimes.environment(device.runtime) | {"PYTHONPATH": paths}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, **settings)


@pytest.fixture(scope="session")
def run_python():
    return python_on


@pytest.fixture(scope="session")
def profiled(tmp_path_factory):
    """Gives the profile of one of the programs on a device, and what the program computed."""

    @cache
    def run(group, device):
        folder = tmp_path_factory.mktemp("profiles")
        return folder, python_on(device, PROGRAMS, device.name, folder, *group)

    def result(program, device):
        folder, done = run(next(group for group in GROUPS if program in group), device)
        assert (folder / program).exists(), done.stderr
        return pickle.loads((folder / program).read_bytes())

    return result
