"""The Binder files agree with the package, and `start` bounds PoCL by the container's limits."""

import os
import re
import subprocess
import sys
import tomllib

import pytest

from tests.support import ROOT

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Binder runs on Linux")

GIB = 2**30

ON_CONDA_FORGE = {
    "jupyter-core": "jupyter_core",
    "matplotlib": "matplotlib-base",
    "tree-sitter": "tree_sitter",
}


def started(tmp_path, files, command, **variables):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    kept = {k: v for k, v in os.environ.items() if not re.match(r"POCL_M|POCL_CPU|\w+_LIMIT", k)}
    environment = {**kept, "CGROUP_ROOT": str(tmp_path), **variables}
    start = [ROOT / "binder/start", *command]
    return subprocess.check_output(start, env=environment, text=True).strip()


@pytest.mark.parametrize(
    ("files", "variables", "cpus", "gib"),
    [
        ({"cpu.max": "100000 100000", "memory.max": 2 * GIB}, {}, 1, "1"),
        ({"cpu.max": "50000 100000", "memory.max": GIB // 2}, {}, 1, "1"),
        ({"cpu.max": "100000000 100000", "memory.max": 8 * GIB}, {}, None, "4"),
        ({"cpu.max": "max 100000", "memory.max": "max"}, {}, None, ""),
        ({"cpu/cpu.cfs_quota_us": 150000, "cpu/cpu.cfs_period_us": 100000}, {}, 1, ""),
        ({"cpu/cpu.cfs_quota_us": -1, "memory/memory.limit_in_bytes": 2**63 - 4096}, {}, None, ""),
        ({}, {"CPU_LIMIT": "1.0", "MEM_LIMIT": str(4 * GIB)}, 1, "2"),
        ({"memory.max": 2 * GIB}, {"POCL_MEMORY_LIMIT": "7"}, None, "7"),
    ],
)
def test_start_reads_the_limits(tmp_path, files, variables, cpus, gib):
    echo = "echo $POCL_CPU_MAX_CU_COUNT,$POCL_MAX_PTHREAD_COUNT,$POCL_MEMORY_LIMIT"
    cpus = cpus or int(subprocess.check_output("nproc"))
    assert started(tmp_path, files, ["sh", "-c", echo], **variables) == f"{cpus},{cpus},{gib}"


@pytest.mark.parametrize("device", ["pocl"], indirect=True)
def test_pocl_obeys_them(tmp_path, device):
    script = (
        "import clexplore\n"
        "pocl = next(d for d in clexplore.devices() if d.family == 'pocl')\n"
        "print(pocl.compute_units, pocl.global_mem_bytes)"
    )
    files = {"cpu.max": "100000 100000", "memory.max": 2 * GIB}
    assert started(tmp_path, files, [sys.executable, "-c", script]) == f"1 {GIB}"


def test_the_environment_has_every_dependency_at_the_same_bounds():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    listed = re.findall(r"^ +- (\S+)", (ROOT / "binder/environment.yml").read_text(), re.MULTILINE)
    for requirement in [*project["dependencies"], *project["optional-dependencies"]["lab"]]:
        name, bounds = re.fullmatch(r"([\w-]+)(.*)", requirement).groups()
        assert ON_CONDA_FORGE.get(name, name) + bounds in listed
    assert any(re.fullmatch(r"python=3\.\d+", line) for line in listed)
