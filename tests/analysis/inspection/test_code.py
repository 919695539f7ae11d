import shutil

import numpy as np
import pytest

import clexplore
from clexplore.analysis.inspection import code
from clexplore.analysis.inspection.occupancy import occupancy
from tests.analysis.inspection.kernels import kinds, vadd
from tests.support import device_of

WARNED = """#warning <b>mind this</b>
__kernel void k(__global float *x, __local float *passed) {
    __local float own[64];
    int l = get_local_id(0);
    own[l] = passed[l] = x[l];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[l] = own[63 - l] * passed[l ^ 1];
}"""

LOG = """
ptxas info    : Compiling entry function 'k2' for 'sm_90'
ptxas info    : Function properties for k2
ptxas         .     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 12 registers, used 0 barriers
ptxas info    : Compiling entry function 'k' for 'sm_90'
ptxas info    : Function properties for k
ptxas         .     200 bytes stack frame, 396 bytes spill stores, 400 bytes spill loads
ptxas info    : Used 32 registers, used 1 barriers, 256 bytes smem
"""

CROWDED = """__kernel void crowded(__global float *x, int turns) {
    float v[96];
    x += 96 * get_global_id(0);
    #pragma unroll
    for (int j = 0; j < 96; j++) v[j] = x[j];
    #pragma unroll 1
    for (int turn = 0; turn < turns; turn++)
        #pragma unroll
        for (int j = 0; j < 96; j++) v[j] = v[j] * v[(j + 37) % 96] + 1;
    #pragma unroll
    for (int j = 0; j < 96; j++) x[j] = v[j];
}"""


def test_log_binary_memory_assembly_and_first_launch(device):
    arguments = {"x": np.ones(64, np.float32), "passed": 128}
    run = clexplore.Kernel(WARNED, device=device).run(arguments, 64, 64, repeat=1, inspect="code")
    found = run.code
    assert "mind this" in found.log and "<b>mind" not in run._repr_html_()
    assert found.binary_bytes > 500 and 768 <= found.local_mem_bytes < 800
    assert min(found.build_ns, found.first_launch_ns, found.later_launch_ns) > 0
    if device.family == "nvidia":
        assert ".entry k" in found.assembly and found.registers > 0 and found.spill_store_bytes == 0
    else:
        assert found.registers is None and "not reported" in str(run)
        assert "mul" in found.assembly or not shutil.which("objdump")


def test_a_simulators_times_are_left_out(simulator):
    run = vadd(simulator, 64, inspect="code")
    assert run.code.binary_bytes > 0 and run.code.first_launch_ns is run.code.build_ns is None
    assert "no assembly" in str(run)


def test_each_kernel_has_its_own_figures_in_nvidias_log():
    figures = {"registers": 32, "local": 256, "stack": 200, "spill stores": 396, "spill loads": 400}
    assert code.resources(LOG, "k") == figures
    assert code.resources(LOG, "k2")["registers"] == 12 and code.resources(LOG, "k3") == {}


@pytest.mark.parametrize(
    ("capability", "size", "registers", "local", "groups", "limit", "fraction"),
    [
        ((9, 0), 1024, 32, 0, 2, "work-items", 1),
        ((9, 0), 1024, 33, 0, 1, "registers", 0.5),
        ((9, 0), 32, 16, 0, 32, "group slots", 0.5),
        ((9, 0), 128, 16, 48 * 1024, 4, "local memory", 0.25),
        ((8, 6), 1024, 16, 0, 1, "work-items", 2 / 3),
        ((6, 0), 32, 88, 0, 22, "registers", 22 / 64),
        ((6, 1), 32, 88, 0, 20, "registers", 20 / 64),
        ((6, 0), 704, 88, 0, 0, "registers", 0),
        ((10, 1), 32, 16, 0, 24, "group slots", 0.5),
        ((10, 3), 1024, 16, 0, 2, "work-items", 1),
        ((11, 0), 128, 16, 48 * 1024, 4, "local memory", 1 / 3),
        ((12, 1), 128, 16, 48 * 1024, 2, "local memory", 1 / 6),
        ((7, 5), 100, 255, 0, 2, "registers", 0.25),
    ],
)
def test_occupancy(capability, size, registers, local, groups, limit, fraction):
    fit = occupancy(capability, size, registers, local)
    assert (fit.groups, fit.limits[0], fit.fraction) == (groups, limit, pytest.approx(fraction))


def test_an_unknown_gpu_gets_no_occupancy():
    assert occupancy((99, 0), 64, 32, 0) is None


def test_spills_get_advice(gpu):
    if gpu.family != "nvidia":
        pytest.skip("only NVIDIA reports spills")

    def run(options):
        kernel = clexplore.Kernel(CROWDED, device=gpu, options=options)
        return kernel.run({"turns": 4}, 2**16, 128, out={"x": 96 * 2**16}, inspect="code")

    roomy, tight = run(""), run("-cl-nv-maxrregcount=32")
    assert roomy.code.registers > 96 and "spills" not in kinds(roomy)
    assert tight.code.spill_store_bytes > 0 and "spills" in kinds(tight)


def test_pocls_fixed_answer_is_not_shown_as_private_memory():
    assert vadd(device_of("pocl"), 64, inspect="code").code.private_mem_bytes != 1024
