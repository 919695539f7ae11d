import json
import os
import subprocess
import sys

import pytest

import clexplore
from clexplore.cli import main
from clexplore.model.plan import FLAGS
from tests.support import VADD

HEADER = (
    "//% --let n=64 --global n --out c --repeat 2\n//% --arg a=rng.random(n) --arg b=np.ones(n)"
)


@pytest.fixture
def file(cpu, tmp_path, monkeypatch):
    monkeypatch.setenv("CLEXPLORE_DEVICE", "cpu")
    (tmp_path / "my kernel.cl").write_text(HEADER + VADD)
    return str(tmp_path / "my kernel.cl")


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--expect", "c=a+b"], 0, "correct"),
        (["--expect", "c", "=", "a", "-", "b"], 1, "64 of 64 elements of c differ"),
        (["--local", "[8, 16]", "--expect", "c=a+b"], 0, "2 of 2 correct"),
        (["--arg", "n=70", "--global", "70", "--out", "c=64"], 1, "KernelFault"),
        (["-D", "float=@"], 1, "BuildError: my kernel.cl line 3"),
        (["-o", "-D int=int -w", "--no-launch"], 0, "built, not launched"),
        (["--local", "7"], 2, "LaunchError"),
        (["--arg", "a=1"], 2, "ArgumentError"),
        (["--lcoal", "8"], 2, "Did you mean --local"),
        (["--explore"], 2, "only in a notebook"),
        (["--device", "nothing at all"], 2, "DeviceError"),
    ],
)
def test_exit_status_and_message(file, capsys, options, status, words):
    assert main(["run", file, *options]) == status
    assert words in "".join(capsys.readouterr())


def test_a_launch_that_lacks_something_is_a_wrong_call(file, tmp_path, capsys):
    (tmp_path / "bare.cl").write_text(VADD)
    assert main(["run", str(tmp_path / "bare.cl")]) == 2
    assert "--out c" in capsys.readouterr().err
    assert main(["run", str(tmp_path / "absent.cl")]) == 2


def test_json_is_a_saved_result_and_errors_are_json_too(file, tmp_path, capsys):
    assert main(["run", "--json", file, "--local", "16", "--save", str(tmp_path / "r.json")]) == 0
    data = json.loads(capsys.readouterr().out)
    assert (data["ok"], data["ndrange"]["num_groups"], len(data["timing"]["samples_ns"])) == (
        True,
        [4],
        2,
    )
    assert clexplore.load(tmp_path / "r.json").timing.median_ns == data["timing"]["median_ns"]
    assert main(["run", file, "--baseline", f"load({str(tmp_path / 'r.json')!r})"]) == 0
    assert "Against the baseline" in capsys.readouterr().out
    assert main(["run", file, "--json", "--local", "7"]) == 2
    assert json.loads(capsys.readouterr().out)["error"] == "LaunchError"


def test_devices_and_doctor(file, cpu, capsys):
    assert main(["devices", "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)
    assert [device["name"] for device in listed if device["default"]] == [cpu.name]
    assert main(["doctor"]) == 0
    assert f"{cpu.label} builds and runs a kernel, and is the default" in capsys.readouterr().out


def test_the_doctor_fails_on_a_bad_default(file, monkeypatch, capsys):
    monkeypatch.setenv("CLEXPLORE_DEVICE", "nothing at all")
    assert main(["doctor", "--json"]) == 1
    assert "CLEXPLORE_DEVICE" in capsys.readouterr().out


def test_help_and_version():
    def output(*words):
        return subprocess.check_output([sys.executable, "-m", "clexplore", *words], text=True)

    assert output("--version").split() == ["clexplore", clexplore.__version__]
    assert all(word in output("--help") for word in ("run", "devices", "doctor", "lab"))
    run_help = output("run", "--help")
    assert {flag for flag in FLAGS if f"  {flag} " not in run_help} == {
        "--explore",
        "--as",
        "--file",
    }


def test_a_console_without_unicode_gets_ascii(file):
    command = [sys.executable, "-m", "clexplore", "run", file, "--expect", "c=a+b"]
    report = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert b"[+ correct]" in report and b"?" not in report


def test_saving_keeps_outputs_if_asked_and_never_replaces_the_source(file, tmp_path, capsys):
    assert main(["run", file, "--save", str(tmp_path / "r.json"), "--outputs"]) == 0
    assert clexplore.load(tmp_path / "r.json").outputs["c"].shape == (64,)
    capsys.readouterr()
    for path, words in ((file, "replace the source"), (tmp_path / "no/r.json", "no such folder")):
        assert main(["run", file, "--save", str(path)]) == 2
        said = capsys.readouterr()
        assert words in said.err and not said.out
