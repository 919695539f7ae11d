"""Resuming from a journal, and files that are none."""

import contextlib
import dataclasses
import sqlite3
import subprocess
import sys
import types

import numpy as np
import pytest

import clexplore
from clexplore import Kernel, OptionError
from clexplore.storage.journal import JournalFile
from tests.support import device_of

SCALE = "kernel void k(global int *x, int by) { x[get_global_id(0)] *= by; }"
SIZES = [1, 2, 3, 4, 8]
SCRIPT = """
import os, sys, clexplore
def progress(done, total, activity):
    if done == int(sys.argv[3]):
        os.kill(os.getpid(), 9)
kernel = clexplore.Kernel("kernel void k(global int *x) { *x = 1; }", device=sys.argv[2])
options = dict(out="x", let={"a": range(30)}, repeat=1, journal=sys.argv[1], progress=progress)
sweep = kernel.sweep({}, 1, lambda a: 1, **options)
print(sweep.resumed, len(sweep.rows), sweep.ok)
"""


def sweep_of(device, journal, source=SCALE, sizes=SIZES, x=(1,) * 8, by=2, **options):
    x = np.array(x, np.int32)
    options = {"expect": {"x": x * by}, "repeat": 1, "journal": journal, **options}
    return Kernel(source, device=device).sweep({"x": x, "by": by}, 8, sizes, **options)


def process(journal, cpu, killed_at=-1):
    words = [sys.executable, "-c", SCRIPT, str(journal), cpu.label, str(killed_at)]
    return subprocess.Popen(words, stdout=subprocess.PIPE, text=True)


def test_the_same_command_goes_on_and_wider_choices_keep_what_is_known(cpu, tmp_path):
    journal = tmp_path / "j"
    assert sweep_of(cpu, journal, sizes=[2, 8]).resumed == 0
    wider, again = sweep_of(cpu, journal), sweep_of(cpu, journal)
    assert (wider.resumed, again.resumed, again.complete) == (2, 5, True)
    assert [row.status for row in again.rows] == ["ok", "ok", "illegal", "ok", "ok"]
    assert again.best and (again.outputs["x"] == 2).all() and "5 rows from the" in str(again)


def test_resumed_rows_count_as_tries(cpu, tmp_path):
    sweeps = [sweep_of(cpu, tmp_path / "j", sizes=[1, 2, 4, 8], tries=n) for n in (2, 2, 3)]
    assert [(each.resumed, len(each.rows)) for each in sweeps] == [(0, 2), (2, 2), (2, 3)]


def test_whatever_could_change_a_time_or_a_verdict_starts_afresh(cpu, tmp_path):
    (header := tmp_path / "h.h").write_text("#define A 1\n")
    usual = {"source": f'#include "{header}"\n{SCALE}', "sizes": [4, 8]}

    def resumed(device=cpu, **changes):
        return sweep_of(device, tmp_path / "j", **usual | changes).resumed

    assert (resumed(), resumed(), resumed(x=range(8))) == (0, 2, 2)
    other = next(d for d in map(device_of, ("pocl", "intel")) if d != cpu)
    for changes in (
        {"source": SCALE},
        {"options": "-w"},
        {"defines": {"B": 1}},
        {"x": range(16), "expect": lambda x: True},
        {"by": 3},
        {"cold": True},
        {"expect": lambda x: x[0] == 2},
        {"expect": lambda x: x[0] == 3},
        {"device": other},
        {"device": dataclasses.replace(cpu, driver="next")},
    ):
        assert resumed(**changes) == 0, changes
    header.write_text("#define A 2\n")
    assert resumed() == 0


def test_a_cell_resumes_though_it_left_variables_behind(notebook, tmp_path):
    notebook.set(x=np.ones(8, np.int32), by=2, i=0)
    cell = f'%%clkernel --local [4, 8] --expect x=x*by --journal "{tmp_path}/j" --as s\n{SCALE}'
    notebook.ok(cell)
    assert "with other values" in notebook.ok(cell).text and notebook["s"].resumed == 2


def test_a_pipeline_resumes_until_a_kernel_of_it_changes(cpu, tmp_path):
    def resumed(source):
        kernel = Kernel(source, device=cpu)
        steps = clexplore.pipeline(lambda x, WG: kernel[8, WG](x, 2))
        given = {"defines": {"WG": [4, 8]}, "journal": tmp_path / "j", "repeat": 1}
        return steps.sweep({"x": np.ones(8, np.int32)}, **given).resumed

    assert [*map(resumed, (SCALE, SCALE, SCALE.replace("*=", "+=")))] == [0, 2, 0]


@dataclasses.dataclass(slots=True)
class Settings:
    by: int


def with_a_method(by):
    class Circular:
        def __init__(self):
            self.itself = self

        @property
        def by(self):
            return by

    return Circular()


@pytest.mark.parametrize(
    ("holding", "read"),
    [
        (Settings, lambda held: held.by),
        (with_a_method, lambda held: held.by),
        (lambda by: types.SimpleNamespace(by=by), lambda held: held.by),
        (lambda by: type("Class", (), {"by": by}), lambda held: held.by),
        (lambda by: {by}, max),
        (lambda by: np.array(by), int),
    ],
    ids=["slots", "a property", "a namespace", "a class", "a set", "no dimensions"],
)
def test_a_pipeline_starts_afresh_whatever_holds_a_changed_setting(cpu, tmp_path, holding, read):
    kernel = Kernel(SCALE, device=cpu)
    steps = clexplore.pipeline(lambda x, held, WG: kernel[8, WG](x, read(held)))
    given = {"defines": {"WG": [4, 8]}, "journal": tmp_path / "j", "repeat": 1}
    args = [{"x": np.ones(8, np.int32), "held": holding(by)} for by in (2, 2, 3)]
    assert [steps.sweep(each, **given).resumed for each in args] == [0, 2, 0]


def test_no_verdict_outlives_a_change_of_the_right_value(cpu, tmp_path):
    def statuses(right):
        expect = {"x": np.full(8, right, np.int32)}
        return {r.status for r in sweep_of(cpu, tmp_path / "j", sizes=[4, 8], expect=expect).rows}

    assert [*map(statuses, (5, 2, 6))] == [{"wrong"}, {"ok"}, {"wrong"}]


def test_a_lucky_ok_never_replaces_a_failure(cpu, tmp_path):
    sweep_of(cpu, tmp_path / "j", sizes=[4, 8])
    with contextlib.closing(JournalFile(tmp_path / "j")) as file:
        entry = file.news()[0]
        failed = dataclasses.replace(entry.row, status="wrong", timing=None, reason="A race.")
        file.add(dataclasses.replace(entry, row=failed))
        file.add(entry)
    sweep = sweep_of(cpu, tmp_path / "j", sizes=[4, 8])
    assert [row.status for row in sweep.rows] == ["wrong", "ok"] and not sweep.ok


def test_a_kill_loses_no_trial_that_ended_and_two_processes_share_the_rest(cpu, tmp_path):
    assert process(tmp_path / "j", cpu, killed_at=7).wait() != 0
    for each in [process(tmp_path / "j", cpu) for _ in range(2)]:
        resumed, rows, ok = each.communicate()[0].split()
        assert (rows, ok) == ("30", "True") and int(resumed) >= 7
    with contextlib.closing(JournalFile(tmp_path / "j")) as file:
        assert len(file.news()) == 30


def run_sql(path, *statements):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        for statement in statements:
            database.execute(statement)


def foreign(path):
    path.unlink()
    run_sql(path, "PRAGMA journal_mode = WAL", "CREATE TABLE trials (x)")


@pytest.mark.parametrize(
    ("harm", "words"),
    [
        (lambda path: path.write_text("notes"), "not a clexplore journal"),
        (foreign, "not a clexplore journal"),
        (lambda path: path.write_bytes(path.read_bytes()[:5000]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:4096] + b"\xff" * 4096), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b'ns": 1', b'ns": 2')), "damaged"),
        (lambda path: run_sql(path, "DROP TABLE trials"), "damaged"),
        (lambda path: run_sql(path, "PRAGMA user_version = 2"), "version 2"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused_and_left_as_it_is(cpu, tmp_path, harm, words):
    sweep_of(cpu, path := tmp_path / "j", sizes=[4, 8])
    harm(path)
    before = path.read_bytes()
    with pytest.raises(OptionError, match=words):
        sweep_of(cpu, path)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(("name", "words"), [("no/j", "cannot write"), (".", "not a file")])
def test_a_path_that_cannot_be_a_journal(cpu, tmp_path, name, words):
    with pytest.raises(OptionError, match=words):
        sweep_of(cpu, tmp_path / name)
