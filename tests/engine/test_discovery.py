import re
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

import clexplore
from clexplore import DeviceError
from clexplore.engine import discovery, protocol, runtimes, windows
from tests.support import device_of, missing, python

DEFAULT = (
    "from clexplore.engine import discovery, runtimes; {}; print(discovery.select(None).family)"
)


@pytest.fixture
def pocl_twice(tmp_path):
    """A folder of vendor files that lists the system's PoCL two times."""
    pocl = Path("/etc/OpenCL/vendors/pocl.icd")
    if not pocl.exists():
        missing("the system's PoCL")
    for name in ("b.icd", "c.icd"):
        (tmp_path / name).write_text(pocl.read_text())
    return tmp_path


def test_selectors(cpu, simulator):
    found = clexplore.devices()
    assert discovery.select(found.index(simulator)) == discovery.select("oclgrind") == simulator
    assert discovery.select("CPU") == discovery.select(cpu.label) == cpu
    with pytest.raises(
        DeviceError,
        match=rf"(?s)no device matches 'cpuu'. Did you mean cpu\?.*{re.escape(cpu.name)}",
    ):
        discovery.select("cpuu")


def test_a_name_is_plain_text_and_no_pattern(cpu, monkeypatch):
    xeon = replace(cpu, name="Intel(R) Xeon(R) [8480+]")
    monkeypatch.setattr(discovery, "_each_device", lambda: iter([cpu, xeon]))
    assert discovery.select("xeon(r) [8480+]") == discovery.select(xeon.label) == xeon
    with pytest.raises(DeviceError, match=re.escape(xeon.name)):
        discovery.select("xeon.*")


def test_the_environment_sets_the_default(simulator, monkeypatch):
    pocl = device_of("pocl")
    for context in ("portable:0", ":".join(map(str, pocl.position))):
        monkeypatch.setenv("PYOPENCL_CTX", context)
        assert discovery.select(None) == pocl
    monkeypatch.setenv("PYOPENCL_CTX", "77")
    with pytest.raises(DeviceError, match="PYOPENCL_CTX=77"):
        discovery.select(None)
    monkeypatch.setenv("CLEXPLORE_DEVICE", "simulator")
    assert discovery.select(None) == simulator


@pytest.fixture
def machine(cpu, monkeypatch):
    """Stands in for a system with an FPGA emulator, an empty platform, a CPU and two cards."""
    platforms = ["Intel FPGA Emulation", "Clover", "Intel OpenCL", "Vendor 42"]
    layout = [(0, 0, "accelerator", "emulator"), (2, 0, "cpu", "Xeon")]
    layout += [(3, 0, "gpu", "Card 3090 a"), (3, 1, "gpu", "Card 3090 b")]
    found = [
        replace(cpu, platform=platforms[p], position=(p, d), kind=kind, name=name, runtime="system")
        for p, d, kind, name in layout
    ]
    monkeypatch.setattr(discovery, "_RUNTIMES", ("system",))
    monkeypatch.setattr(discovery, "_found", {"system": found})
    monkeypatch.setattr(discovery, "_platforms", {"system": platforms})
    monkeypatch.setattr(discovery, "build_problem", lambda _: "")
    monkeypatch.setattr(discovery, "_tick_ns", lambda _: 1.0)
    return found


@pytest.mark.parametrize(
    "context", ["intel", "0", "2:0", "42", "3:1", "vendor:3090", "3:b,a", ":", "1", "9", "3:7"]
)
def test_pyopencl_ctx_names_the_device_that_pyopencl_takes(machine, monkeypatch, context):
    import pyopencl as cl

    platforms = [
        SimpleNamespace(
            name=name, get_devices=lambda p=place: [d for d in machine if d.position[0] == p]
        )
        for place, name in enumerate(discovery._platforms["system"])
    ]
    monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
    monkeypatch.setenv("PYOPENCL_CTX", context)
    try:
        theirs = cl.choose_devices(interactive=False)[0]
    except (cl.Error, RuntimeError):
        with pytest.raises(DeviceError):
            discovery.select(None)
    else:
        assert discovery.select(None) == theirs


def test_an_accelerator_ranks_below_a_cpu(machine):
    assert discovery.select(None).kind == "gpu"
    del machine[2:]
    assert discovery.select(None).kind == "cpu"
    del machine[1:]
    assert discovery.select(None).kind == "accelerator"


def test_rusticl_without_a_device_is_named_with_its_variable(monkeypatch):
    def request(message, _):
        return SimpleNamespace(value=["rusticl"] * isinstance(message, protocol.ListPlatforms))

    worker = SimpleNamespace(request=request, stop=lambda: None)
    monkeypatch.setattr(runtimes, "shared_worker", lambda _: worker)
    monkeypatch.setattr(discovery, "_RUNTIMES", ("system",))
    for name in ("_found", "_platforms", "_problems"):
        monkeypatch.setattr(discovery, name, {})
    with pytest.raises(DeviceError, match="RUSTICL_ENABLE"):
        discovery.select(None)


def test_a_platform_listed_twice_is_one_and_the_simulator_is_never_taken_for_a_gpu(
    simulator, pocl_twice
):
    (pocl_twice / "a.icd").write_text(runtimes.environment(runtimes.OCLGRIND)["OCL_ICD_VENDORS"])
    script = (
        "import clexplore; d = clexplore.devices(); print(d.default.family, *(e.family for e in d))"
    )
    default, *families = python(
        script, OCL_ICD_VENDORS=str(pocl_twice), OCL_ICD_FILENAMES=""
    ).split()
    assert (default, families.count("pocl"), families.count("oclgrind")) == ("pocl", 1, 1)


def test_with_drivers_hidden_the_wheel_comes_first_and_then_the_simulator(simulator, tmp_path):
    if not runtimes.environment(runtimes.INTEL_WHEEL):
        missing("the cpu extra")
    hidden = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    assert python(DEFAULT.format("pass"), **hidden) == "intel"
    without_wheel = "discovery._RUNTIMES = ('system', 'oclgrind')"
    assert python(DEFAULT.format(without_wheel), **hidden) == "oclgrind"


def test_a_program_gets_a_context_on_a_runtime_that_pyopencl_does_not_find(tmp_path):
    if not runtimes.environment(runtimes.INTEL_WHEEL):
        missing("the cpu extra")
    script = """
import os, clexplore
print(clexplore.context().devices[0].platform.name, os.environ["OCL_ICD_FILENAMES"] or "as before")
"""
    hidden = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": ""}
    assert python(script, **hidden) == "Intel(R) OpenCL as before"


def test_a_device_that_cannot_build_is_passed_over(simulator):
    device_of("pocl")
    family = python(
        DEFAULT.format("pass"), POCL_EXTRA_BUILD_FLAGS="-Dkernel=@ -Dx=@", OCL_ICD_FILENAMES=""
    )
    assert family in ("intel", "oclgrind")


def test_with_no_device_the_error_gives_the_line_to_type(tmp_path):
    script = """
import clexplore
from clexplore.engine import discovery
discovery._RUNTIMES = ("system",)
try:
    clexplore.Kernel("")
except clexplore.DeviceError as error:
    print(error)
"""
    message = python(script, OCL_ICD_VENDORS=str(tmp_path), OCL_ICD_FILENAMES="")
    assert message.startswith("no working OpenCL device")
    assert runtimes.runtime_install_lines()[0] in message


@pytest.mark.parametrize(
    ("system", "word"), [("darwin", "conda"), ("win32", "intel-opencl-rt"), ("linux", "pocl")]
)
def test_each_system_has_its_own_line(monkeypatch, system, word):
    monkeypatch.setattr(sys, "platform", system)
    monkeypatch.setattr(windows, "is_elevated", lambda: False)
    assert word in runtimes.runtime_install_lines()[0]


def test_the_lines_keep_the_gpu_in_sight_and_the_runtime_loadable(monkeypatch):
    monkeypatch.setattr(sys, "platform", "linux")
    assert runtimes.runtime_install_lines()[-1].endswith("pyopencl ocl-icd-system")
    monkeypatch.setattr(sys, "platform", "darwin")
    for (line,) in (runtimes.runtime_install_lines(), runtimes.simulator_install_lines()):
        assert re.match("conda install .*pyopencl ocl_icd_wrapper_apple", line)
    monkeypatch.setattr(sys, "platform", "win32")
    monkeypatch.setattr(windows, "is_elevated", lambda: True)
    assert "administrator" in runtimes.runtime_install_lines()[-1]


def test_a_conda_environment_that_hides_the_drivers_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    (tmp_path / "nvidia.icd").touch()
    (installed := tmp_path / "conda-meta").mkdir()
    assert not runtimes.is_hidden_by_conda(tmp_path)
    (installed / "pyopencl-2026.1-py312_0.json").touch()
    assert runtimes.is_hidden_by_conda(tmp_path) and not runtimes.is_hidden_by_conda(installed)
    (installed / "ocl-icd-system-1.0.0-1.json").touch()
    assert not runtimes.is_hidden_by_conda(tmp_path)


def test_the_callers_process_loads_neither_opencl_nor_ipython(cpu, tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit('the worker imported a stray file')")
    script = f"""
import os, sys, numpy, clexplore
os.chdir({str(tmp_path)!r})
clexplore.Kernel("kernel void k(global int *x) {{ *x = 1; }}").run({{}}, 1, out="x")
print([name for name in ("pyopencl", "IPython", "matplotlib") if name in sys.modules])
"""
    assert python(script) == "[]"


@pytest.mark.skipif(sys.platform != "linux", reason="relies on glibc's checks of the heap")
def test_an_empty_list_of_driver_files_does_not_corrupt_the_worker(pocl_twice):
    family = python(
        DEFAULT.format("pass"),
        OCL_ICD_VENDORS=str(pocl_twice),
        OCL_ICD_FILENAMES="",
        # These turn a rare abort into a certain one.
        GLIBC_TUNABLES="glibc.malloc.tcache_count=0",
        MALLOC_PERTURB_="165",
    )
    assert family == "pocl"
