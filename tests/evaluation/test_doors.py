"""One configuration gets one verdict, whichever front end it comes through."""

import json

import numpy as np
import pytest

import clexplore
from clexplore import Kernel
from clexplore.cli import main

SOURCE = """
kernel void k(global int *x, int mode) {
    int i = get_global_id(0);
    if (mode == 2) x[i + (1L << 40)] = 1;
    x[i] = i + (mode == 1);
}"""
ERRORS = {"LaunchError": "illegal", "KernelFault": "crashed"}
KEYWORDS = {"out": "x", "expect": {"x": np.arange(16)}, "repeat": 2}


def verdict_of(result):
    if isinstance(result, Exception):
        return ERRORS[type(result).__name__]
    return "ok" if result.ok else "wrong"


@pytest.mark.parametrize(
    ("mode", "local", "verdict"),
    [(0, 4, "ok"), (1, 4, "wrong"), (0, 5, "illegal"), (2, 4, "crashed")],
)
def test_every_door_gives_the_same_verdict(notebook, cpu, tmp_path, capsys, mode, local, verdict):
    line = (
        f"--global 16 --local {local} --let mode={mode} --out x --expect x=np.arange(16) --repeat 2"
    )
    kernel, found = Kernel(SOURCE, device=cpu), {}

    cell = notebook.run(f"%%clkernel {line} --as run{SOURCE}")
    found["cell"] = verdict_of(cell.error or notebook["run"])

    try:
        found["run"] = verdict_of(kernel.run({"mode": mode}, 16, local, **KEYWORDS))
    except clexplore.Error as error:
        found["run"] = verdict_of(error)

    found["sweep"] = kernel.sweep({"mode": mode}, 16, [local], **KEYWORDS).rows[0].status

    explorer = kernel.explore({"mode": mode}, 16, local, synchronous=True, **KEYWORDS)
    found["explorer"] = explorer.exploration.trial.status
    explorer.close()

    (tmp_path / "k.cl").write_text(SOURCE)
    capsys.readouterr()
    main(["run", str(tmp_path / "k.cl"), *line.split(), "--device", cpu.label, "--json"])
    printed = json.loads(capsys.readouterr().out)
    found["terminal"] = "ok" if printed["ok"] else ERRORS.get(printed.get("error"), "wrong")

    assert found == dict.fromkeys(["cell", "run", "sweep", "explorer", "terminal"], verdict)


def test_the_explorer_checks_watches_and_inspects_each_choice(cpu, simulator):
    kernel = Kernel("kernel void k(global int *x) {\n x[get_group_id(0)] += 7; }", device=cpu)
    options = {"check": True, "watch": 0, "inspect": "traffic", "budget": 90, "synchronous": True}
    explorer = kernel.explore({"x": np.zeros(4, np.int32)}, 4, [1, 2], **options)
    assert explorer.exploration.trial.check.is_complete and "x[0] = 7" in explorer.readout.value
    assert explorer.tabs.titles[explorer.tabs.selected_index] == "Traffic"
    assert "16 B" in explorer.panes["traffic"].value
    explorer.inputs.local_sliders[0].value = 2
    trial = explorer.exploration.trial
    assert ([f.kind for f in trial.findings], trial.timing) == (["data-race"], None)
    assert "data race" in explorer.readout.value and "16 B" not in explorer.panes["traffic"].value
    explorer.close()


def test_fill_in_and_the_sliders_share_one_journal(cpu):
    kernel = Kernel(SOURCE, device=cpu)
    explorer = kernel.explore({"mode": 0}, [16], [4, 5, 8], synchronous=True, **KEYWORDS)
    explorer.buttons["fill"].click()
    journal = explorer.exploration.journal
    assert {p["local"]: t.status for p, t in journal.items()} == {
        (4,): "ok",
        (5,): "illegal",
        (8,): "ok",
    }
    assert all(trial.data is None for trial in journal.values())
    filled = next(trial for point, trial in journal.items() if point["local"] == (8,))
    explorer.inputs.local_sliders[0].value = 8
    assert explorer.exploration.trial.timing is filled.timing
    explorer.close()


def test_choices_are_told_apart_by_value_and_place(cpu):
    kernel = Kernel(
        "kernel void k(global float *y, global float *x) { *y = *x + V / 2; }",
        defines={"V": 1},
        device=cpu,
    )
    data = [np.zeros(1, np.float32), np.ones(1, np.float32)]
    options = {"out": "y", "expect": {"y": 0.5}, "repeat": 1}
    sweep = kernel.sweep({}, 1, let={"x": data}, defines={"V": [1, 1.0, 1.0]}, **options)
    assert [row.status for row in sweep.rows] == ["wrong", "ok", "ok", "wrong", "wrong", "wrong"]
