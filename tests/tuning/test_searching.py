"""Searches on real devices, further axes, and what is done with the winner."""

import dataclasses
import json
import pickle

import numpy as np
import pytest

import clexplore
from clexplore import Kernel, OptionError, cli
from clexplore.engine import programs
from clexplore.tuning import precompile
from tests.support import device_of

FILL = "kernel void k(global int *x) { x[get_global_id(0)] = 7; }"
TWO = """
kernel void plain(global int *x) { x[get_global_id(0)] = 7; }
kernel void staged(global int *x, local int *t) { t[0] = 7 + OFF; x[get_global_id(0)] = t[0]; }
"""
CHAIN = """
kernel void chain(global float *x, int steps) {
    float v = get_global_id(0);
    for (int k = 0; k < steps; k++) v = 0.5f * v + 1;
    x[get_global_id(0)] = v;
}"""


def search(cpu, **options):
    ways = {"a": range(1, 1001), "b": range(1000)}
    given = {"out": "x", "let": ways, "repeat": 1, "expect": {"x": 7}, **options}
    return Kernel(FILL, device=cpu).sweep({}, 8, lambda a, b: 2 ** ((a + b) % 3), **given)


def test_tries_bound_a_search_and_a_seed_repeats_it(cpu, tmp_path):
    def tried(seed):
        return [row.params for row in search(cpu, tries=5, search="random", seed=seed).rows]

    assert tried(1) == tried(1) != tried(2)
    sweep = search(cpu, tries=12)
    sweep.save(tmp_path / "sweep.json")
    for each in (sweep, clexplore.load(tmp_path / "sweep.json")):
        assert (len(each.rows), each.space_size, each.complete) == (12, 10**6, False)
        assert each.search == "model" and "0.0012% of 1,000,000" in str(each)
        assert "Best time so far" in each._repr_html_() and "s effect" in each._repr_html_()
    assert len(sweep.plot().axes) == 3


def test_too_large_a_sweep_and_bad_options_say_what_to_do(cpu):
    for options, words in [
        ({}, r"1,000,000 configurations(.|\n)*tries=200 or budget=60"),
        ({"search": "modle"}, "Did you mean model"),
        ({"tries": 0}, "1 or more"),
        ({"tries": 2, "seed": 0.5}, "whole number"),
        ({"tries": 2, "executor": "host:8786"}, "use `scheduler`"),
        ({"kernel": []}, "are empty"),
        ({"fail_if_slower": 5}, "needs a result to compare with"),
    ]:
        with pytest.raises(OptionError, match=words):
            search(cpu, **options)


def test_what_cannot_be_launched_is_no_try(cpu):
    sweep = Kernel(FILL, device=cpu).sweep(
        {}, 8, [3, 5, 4, 7, 8, 2], out="x", tries=2, search="exhaustive", repeat=1
    )
    assert [row.status for row in sweep.rows] == ["illegal", "illegal", "ok", "illegal", "ok"]


def test_kernels_and_build_options_are_axes(notebook):
    line = '--kernel [plain, staged] -o ["-DOFF=0", "-DOFF=1 -w"] --global 8 --local 1 --arg t=1'
    notebook.ok(f"%%clkernel {line} --out x --expect x=7 --repeat 1 --as s{TWO}")
    rows = {(row.params["kernel"], row.params["options"]): row for row in notebook["s"].rows}
    assert [key for key, row in rows.items() if row.status != "ok"] == [("staged", "-DOFF=1 -w")]
    run = rows["staged", "-DOFF=1 -w"].run()
    assert len(rows) == 4 and (run.kernel_name, run.ok) == ("staged", False)


def test_devices_are_an_axis_and_are_ranked_apart():
    devices = [device_of("pocl"), device_of("intel")]
    sweep = Kernel(FILL, device=devices[0]).sweep({}, 8, [4, 8], out="x", device=devices, repeat=1)
    on = [{row.params["device"] for row in ranking} for ranking in sweep.rankings]
    assert sorted(on, key=min) == sorted(({each.label} for each in devices), key=min)
    assert sweep.best.median_ns == min(ranking[0].median_ns for ranking in sweep.rankings)
    assert sweep.device.label == sweep.best.params["device"] == sweep.best.run().device.label


def test_an_idle_kernel_cannot_win_by_naming_its_output_otherwise(cpu):
    source = FILL + "kernel void idle(global int *z) {}"
    sweep = Kernel(source, "k", device=cpu).sweep(
        {}, 8, 8, kernel=["idle", "k"], out=["x", "z"], repeat=1
    )
    assert [row.skips_work for row in sweep.rows] == [True, False] and not sweep.ok
    assert sweep.best is sweep.rows[1] and "writes nothing to z" in str(sweep)


def test_a_device_on_which_the_kernel_is_idle_cannot_win():
    devices = [device_of("pocl"), device_of("intel")]
    defines = {"WORKS": lambda device: device == devices[1].label}
    sweep = Kernel(FILL.replace("{", "{ if (WORKS)"), defines={"WORKS": 1}).sweep(
        {}, 8, 8, out="x", device=devices, defines=defines, repeat=1
    )
    assert [row.skips_work for row in sweep.rows] == [True, False] and not sweep.ok
    assert sweep.best is sweep.rows[1] and (sweep.outputs["x"] == 7).all()


@pytest.mark.parametrize("limit", [{"budget": 1e-6}, {"tries": 1}])
def test_the_best_is_of_the_largest_size_however_small_the_allowance(cpu, limit):
    sweep = Kernel(FILL, device=cpu).sweep({}, [8, 32, 16], 8, out="x", repeat=1, **limit)
    assert [row.params["global"] for row in sweep.rows] == [(32,)] and sweep.best


def test_a_faulty_row_cannot_win_under_check(cpu):
    source = """kernel void k(global int *x) {
        local int t[8]; int i = get_local_id(0);
        t[i] = 7; if (SAFE) barrier(CLK_LOCAL_MEM_FENCE); x[i] = 7 + 0 * t[7 - i]; }"""
    sweep = Kernel(source, defines={"SAFE": [0, 1]}, device=cpu).sweep(
        {}, 8, 8, out="x", expect={"x": 7}, checker="device", repeat=1
    )
    assert [row.status for row in sweep.rows] == ["wrong", "ok"] and sweep.best.defines == {
        "SAFE": 1
    }


def test_a_row_runs_on_the_original_data_and_ships_its_macros(notebook, tmp_path):
    notebook.set(x=np.zeros(8, np.uint32))
    source = "kernel void k(global T *x) { x[get_global_id(0)] += STEP; }"
    line = '-D STEP=[0x10, 0x20] -D T="unsigned int" --local 4 --expect x=x+STEP --repeat 1'
    notebook.ok(f"%%clkernel {line} --as s\n{source}")
    row = notebook["s"].rows[1]
    assert row.defines == {"STEP": "0x20", "T": "unsigned int"}
    assert (row.run().assert_ok().outputs["x"] == 32).all()
    other = row.run(local_size=2, defines={"STEP": 3}).assert_ok()
    assert (other.ndrange.local_size, other.outputs["x"][0]) == ((2,), 3)
    row.to_header(tmp_path / "tuned.h")
    shipped = Kernel(f'#include "tuned.h"\n{source}', include_dirs=tmp_path)
    assert shipped.run({"x": np.zeros(8, np.uint32)}, repeat=1).outputs["x"][0] == 32
    notebook["s"].save(tmp_path / "s.json")
    for copy in (clexplore.load(tmp_path / "s.json"), pickle.loads(pickle.dumps(notebook["s"]))):
        assert copy.rows[1].to_header() == row.to_header()
        with pytest.raises(OptionError, match="holds no kernel"):
            copy.rows[1].run()


def test_the_gate_fails_only_beyond_its_limit_and_refuses_other_baselines(cpu, tmp_path, capsys):
    (file := tmp_path / "chain.cl").write_text(CHAIN)
    saved = tmp_path / "my base (1).json"

    def status(*more, size=256):
        line = f"--global {size} --local 8 --out x --arg steps=2000 --repeat 7"
        return cli.main(["run", str(file), "--device", cpu.label, *line.split(), *more])

    def gate(factor=1, percent=10, size=256, **device):
        """Against a baseline whose times are so many times what they were."""
        data = json.loads(original)
        timing = data["timing"]
        timing["median_ns"] *= factor
        timing["interval_ns"] = [end * factor for end in timing["interval_ns"]]
        saved.write_text(json.dumps(data | {"device": data["device"] | device}))
        return status("--baseline", str(saved), "--fail-if-slower", f"{percent}%", size=size)

    assert status("--save", str(saved)) == 0
    original = saved.read_text()
    assert (gate(1e4), gate(1e-4, percent=1e12), gate(1e-4)) == (0, 0, 1)
    assert "Too slow" in capsys.readouterr().out
    assert status("--baseline", str(saved), "--fail-if-slower", "5", "--no-launch") == 2
    assert status("--journal", str(saved), "--save", str(saved)) == 2
    assert gate(name="Another") == 2 and "another device" in capsys.readouterr().err
    assert gate(size=4096) == 2 and "another problem" in capsys.readouterr().err


def test_compare_takes_labels_as_keywords(cpu):
    run = Kernel(FILL, device=cpu).run({}, 8, 8, out="x", repeat=1)
    loaded = pickle.loads(pickle.dumps(run))
    comparison = clexplore.compare(old=run, new=loaded, fail_if_slower=1e9)
    assert [each.label for each in comparison.contenders] == ["old", "new"]
    assert comparison.gate.passed


def test_as_on_a_gpu_builds_overlap_timing_and_a_clear_loser_takes_no_turns(cpu, monkeypatch):
    monkeypatch.setattr("clexplore.tuning.field.Field._is_far", lambda _, time, best: best < 1e99)
    monkeypatch.setattr("clexplore.tuning.field.Field._entrants", lambda _, points: [])
    for module in ("precompile", "sweeper"):
        monkeypatch.setattr(f"clexplore.tuning.{module}.helper_count", lambda *_: 1)
    card = dataclasses.replace(cpu, kind="gpu")
    kernel = Kernel(FILL, defines={"V": [1, 2, 3]}, device=card)
    assert len(list(precompile.spare_compilers)) >= 1
    for repeat, launches in ((None, [1, 1, 1]), (4, [1, 4, 4])):
        rows = kernel.sweep({}, 8, 8, out="x", expect={"x": 7}, repeat=repeat).rows
        assert sorted(len(row.timing.samples_ns) for row in rows) == launches
    precompile.spare_compilers.clear()


def test_a_pipelines_kernels_are_built_ahead_once_a_run_has_named_them(cpu, monkeypatch):
    monkeypatch.setattr("clexplore.tuning.sweeper.helper_count", lambda *_: 1)
    kernel = Kernel(FILL.replace("7", "AHEAD"), defines={"AHEAD": 0}, device=cpu)
    steps = clexplore.pipeline(lambda x: kernel[8, 8](x))
    by_helper, build = [], programs.build

    def noting(device, program, worker=None):
        if not programs.remembered(device, program):
            by_helper.append(worker is not None)
        return build(device, program, worker)

    monkeypatch.setattr(programs, "build", noting)
    given = {"defines": {"AHEAD": [1, 2, 3]}, "expect": {"x": lambda AHEAD: AHEAD}, "repeat": 1}
    steps.sweep({"x": np.zeros(8, np.int32)}, **given).assert_ok()
    assert by_helper == [False, True, True]
