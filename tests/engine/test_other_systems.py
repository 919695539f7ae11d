"""What other systems and drivers do differently, as far as it can be shown on any."""

import contextlib
import io
import sys
from dataclasses import replace

import numpy as np
import pytest

from clexplore import Kernel
from clexplore.analysis import faults
from clexplore.analysis.faults import on_device
from clexplore.analysis.inspection import ceilings, clocks
from clexplore.engine import building, programs
from clexplore.engine.output import Printed
from clexplore.engine.protocol import TRANSFERRING
from clexplore.engine.supervisor import WorkerLost
from clexplore.model.errors import BuildError
from clexplore.model.program import Program
from clexplore.source.includes import split_build_options
from clexplore.source.rewriting import stamping
from tests.analysis.check_kernels import FAULTY
from tests.support import device_of

ONE = "kernel void one(global int *x) { x[get_global_id(0)] = 1; }"


def lost(status, said=""):
    return WorkerLost(TRANSFERRING, False, status, Printed(), Printed(said))


def test_a_crash_on_windows_has_a_name():
    assert lost(3221225477).cause == "access violation"
    assert lost(0xC0001234).cause == "exception 0xC0001234"
    assert lost(3).cause == "exit status 3"


def test_on_windows_a_kill_is_told_from_a_failure(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert lost(1).was_killed and lost(15).was_killed
    assert not lost(1, "Traceback").was_killed and not lost(3221225477).was_killed


def test_on_windows_build_options_keep_their_backslashes(monkeypatch):
    options = r'-I C:\Users\me\cl -I "C:\My Files" -DA=#'
    monkeypatch.setattr(sys, "platform", "win32")
    assert split_build_options(options) == ("-I", r"C:\Users\me\cl", "-I", r"C:\My Files", "-DA=#")
    monkeypatch.setattr(sys, "platform", "linux")
    assert split_build_options(r"-I my\ files") == ("-I", "my files")


@pytest.mark.parametrize(("encoding", "tick"), [("cp1252", "+"), ("ascii", "+"), ("utf-8", "✓")])
def test_a_report_prints_to_any_stream(cpu, encoding, tick):
    run = Kernel(ONE, device=cpu).run({}, 4, out="x", expect={"x": 1}, repeat=1)
    with contextlib.redirect_stdout(stream := io.TextIOWrapper(io.BytesIO(), encoding)):
        print(run, flush=True)
    written = stream.buffer.getvalue().decode(encoding)
    assert f"{tick} " in written and "?" not in written


def test_a_binary_that_does_not_load_is_built_from_source(device):
    program = Program(f"{ONE} // with a damaged binary")
    built = building.compile_program(device, program, binary=b"not a binary" * 100)
    assert [signature.name for signature in built.signatures] == ["one"]


def test_a_script_says_when_its_device_is_not_there(capsys):
    run = Kernel(ONE, device=device_of("pocl")).run({}, 4, out="x", repeat=1)
    changes = {}, {"platform": "Another"}, {"name": "Another"}, {"position": (0, 9)}
    for change in changes:
        moved = replace(run, launch=replace(run.launch, device=replace(run.device, **change)))
        exec(moved.to_script(), names := {"__name__": "script"})
        assert names["main"]()["x"].tolist() == [1] * 4
        assert ("is not here" in capsys.readouterr().out) == bool(change)


def test_the_ceilings_kernels_keep_to_their_own_largest_group(cpu, monkeypatch):
    built = programs.build(cpu, Program(ONE))
    held = replace(built, signatures=(replace(built.signatures[0], reported_group_size=96),))
    monkeypatch.setattr(programs, "build", lambda *_: held)
    assert ceilings._line(cpu, built.program, 1024).local_size == (64,)


def test_a_device_without_64_bit_integers_binds_structs_and_is_not_called_checked(cpu):
    source = """
    #define long none
    #define ulong none
    typedef struct { char a; int b; } pair;
    kernel void k(pair p, global int *x) { *x = p.a + p.b; }"""
    kernel = Kernel(source, device=replace(cpu, has_int64=False))
    run = kernel.run({"p": {"a": 1, "b": 2}}, 1, out="x", repeat=1, checker="device")
    assert run.outputs["x"] == [3]
    assert "64-bit integers" in str(run)


def like_apples(device):
    """Of a family that the checker was never tested on, and without 64-bit atomics."""
    extensions = tuple(each for each in device.extensions if "int64" not in each)
    return replace(
        device, family="apple" if device.kind == "cpu" else "nvidia", extensions=extensions
    )


@pytest.mark.parametrize("name", ["sum of groups", "reduction"])
@pytest.mark.parametrize("place", ["intel", "gpu"])
def test_races_are_found_without_64_bit_atomics(place, name):
    device, case = like_apples(device_of(place)), FAULTY["data-race"][name]
    found = faults.check(case.launch(device), 120, "device")
    assert [(each.kind, each.line) for each in found.findings] == [("data-race", case.line)]
    mended = faults.check(case.launch(device, mended=True), 120, "device")
    # A lock's holder may lose its core for longer than the others wait.
    assert not mended.findings and (mended.is_complete or "32-bit" in mended.coverage[1].limit)


def test_a_driver_that_misses_a_planted_race_never_calls_a_kernel_clean(monkeypatch):
    device = replace(device_of("intel"), family="other")
    assert Kernel(ONE, device=device).check({}, 4, out="x", checker="device").check.is_complete
    on_device._finds_a_planted_race.cache_clear()
    monkeypatch.setattr(on_device, "_PLANTED", ONE.replace("get_global_id(0)] = 1", "0]"))
    run = Kernel(ONE, device=device).check({}, 4, out="x", checker="device")
    on_device._finds_a_planted_race.cache_clear()
    assert not run.check.is_complete and "planted" in str(run)


@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_signed_normalised_images_work_on_a_driver_that_may_lack_them(dtype):
    source = """
    kernel void k(read_only image2d_t from, write_only image2d_t to, global float *seen) {
        int2 at = (int2)(get_global_id(0), 0);
        seen[at.x] = read_imagef(from, at).x;
        if (at.x) write_imagef(to, at, -read_imagef(from, at));
    }"""
    limits, cpu = np.iinfo(dtype), device_of("pocl")
    pixels = np.array([[limits.min, limits.min, -5, 0, 77, limits.max]], dtype)
    native, stand_in = (
        Kernel(source, device=device).run(
            {"from": pixels, "to": pixels.copy()}, 6, out="seen", repeat=1
        )
        for device in (cpu, replace(cpu, family="apple"))
    )
    assert stand_in.launch.arguments[0].image.channel_type == "FLOAT"
    np.testing.assert_array_equal(stand_in.outputs["to"], native.outputs["to"], strict=True)
    np.testing.assert_allclose(stand_in.outputs["seen"], native.outputs["seen"], rtol=1e-6)


def test_a_kernel_clock_of_a_narrower_scope_is_not_used():
    scope = "__opencl_c_kernel_clock_scope_"
    narrow = replace(
        stamping.KHRONOS,
        read=f"\n#undef {scope}device\n#define {scope}sub_group 1{stamping.KHRONOS.read}",
    )
    with pytest.raises(BuildError, match="no clock spans the device"):
        clocks.calibrate(device_of("intel"), narrow)
