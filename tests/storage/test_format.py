"""Files in format-1/ were saved by the first release. They must open whole, for ever."""

import copy
import dataclasses
import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import clexplore
from clexplore.model.timing import Work
from clexplore.storage import results, schema
from tests.support import VADD

FILES = sorted((Path(__file__).parent / "format-1").glob("*.json"))
LIVE = {"winner", "point", "rerun", "launch", "schedule", "plan", "targets", "ends", "runtime"}


def lost(saved, again, path=""):
    """The places where something that was saved is missing or different."""
    if isinstance(saved, dict) and isinstance(again, dict):
        return [p for key in saved for p in lost(saved[key], again.get(key, ...), f"{path}/{key}")]
    if isinstance(saved, list) and isinstance(again, list) and len(saved) == len(again):
        return [p for pair in zip(saved, again, strict=True) for p in lost(*pair, path)]
    if isinstance(saved, str) and isinstance(again, str) and saved != again and saved[:2] == "eF":
        # Another zlib may compress the same array differently.
        return [] if np.array_equal(results._array(saved), results._array(again)) else [path]
    return [] if saved == again else [path]


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_a_released_file_opens_whole_and_draws(file, tmp_path):
    result, saved = clexplore.load(file), json.loads(file.read_text())
    result.save(tmp_path / "again.json", outputs=True)
    again = json.loads((tmp_path / "again.json").read_text())
    assert set(lost(saved, again)) <= {"/written_by"}
    assert saved["kernel_name"] in str(result) and saved["kernel_name"] in result._repr_html_()


def test_the_released_files_hold_what_they_are_kept_for():
    found = {file.stem: clexplore.load(file) for file in FILES}
    run, sweep = found["views"], found["statuses"]
    assert not any(view.unavailable for view in (run.timeline, run.traffic, run.roofline, run.code))
    assert run.outputs["t"][0, 1] == 32 and run.printed == "n is 16\n"
    assert len(found["faults"].check.faults) == 3 and found["watch"].watch.steps
    assert len(found["comparison"].comparison.contenders) == 2
    assert len({row.status for row in sweep.rows}) == 6
    failed = next(row for row in sweep.rows if row.status == "build-failed")
    assert failed.explanation.lists_source and str(failed.explanation) == failed.reason


@pytest.mark.parametrize("kind", schema.KEYS, ids=lambda kind: kind.__name__)
def test_the_schema_names_every_field(kind):
    fields = {field.name for field in dataclasses.fields(kind)}
    assert fields - LIVE <= set(schema.attributes(kind).values()) <= fields


def test_a_renamed_field_keeps_its_key(monkeypatch):
    Renamed = dataclasses.make_dataclass(
        "Renamed", [("moved", float | None), ("flops", float | None), ("python_ns", int, 0)]
    )
    monkeypatch.setitem(schema.KEYS, Renamed, "bytes=moved flops python_ns")
    written = results._converter().unstructure(Work(8.0, 2.0))
    assert results._converter().structure(written, Renamed) == Renamed(8.0, 2.0)
    assert results._converter().unstructure(Renamed(8.0, 2.0)) == written


@pytest.mark.parametrize("local", ["4", "[4, 8]"])
def test_a_cells_result_can_be_pickled(notebook, local):
    notebook.ok("n = 16; a = np.arange(n, dtype='f4'); b = [1.0] * n")
    notebook.ok(f"%%clkernel --global n --local {local} --out c --expect c=a+1 --as kept{VADD}")
    kept = notebook["kept"]
    again = pickle.loads(pickle.dumps(kept))
    assert again.ok and str(again) == str(kept) and copy.copy(kept).plan is kept.plan
    assert (again.outputs["c"] == again.outputs["a"] + again.outputs["b"]).all()
    assert clexplore.compare(kept, again).interleaved
