"""Results for other tools: tables and traces."""

import csv
import io
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.files import write_atomically
from clexplore.model.run import Run
from clexplore.model.sweep import Row, Sweep, value_text
from clexplore.model.timing import Event
from clexplore.model.trace import Trace
from clexplore.views import sequence

if TYPE_CHECKING:
    from pandas import DataFrame

_LANES = {"upload": 1, "kernel": 2, "download": 3}


def _records(sweep: Sweep) -> list[dict[str, Any]]:
    usual = sweep.device.label if any(row.device for row in sweep.rows) else ""
    return [_record(row, usual) for row in sweep.rows]


def _record(row: Row, with_device: str) -> dict[str, Any]:
    timing = row.timing
    low, high = timing.interval_ns if timing else (None, None)

    def rate(amount: float | None) -> float | None:
        return amount / max(timing.median_ns, 1) if amount and timing else None

    measured = {
        "status": row.status,
        "median_ns": timing.median_ns if timing else None,
        "low_ns": low,
        "high_ns": high,
        "launches": len(timing.samples_ns) if timing else 0,
        "gb_per_s": rate(row.work.bytes),
        "gflop_per_s": rate(row.work.flops),
        "tied": row.tied,
        "reason": row.reason,
    }
    if with_device:
        measured["timed_on"] = row.device or with_device
    return {f"{n}_param" if n in measured else n: v for n, v in row.params.items()} | measured


def data_frame(sweep: Sweep) -> "DataFrame":
    try:
        import pandas
    except ImportError:
        raise OptionError("to_pandas() needs pandas.", "Install it: pip install pandas") from None
    return pandas.DataFrame(_records(sweep))


def _cell(value: Any) -> Any:
    if isinstance(value, tuple):
        value = "x".join(map(str, value))
    # A spreadsheet would run text that starts like a formula.
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value


def _written(text: str, path: str | Path | None) -> str:
    if path is not None:
        write_atomically(path, text)
    return text


def csv_line(values: Iterable[Any]) -> str:
    # Before Python 3.13, a field is quoted only for the line breaks that the terminator holds.
    csv.writer(file := io.StringIO(), lineterminator="\r\n").writerow(map(_cell, values))
    return file.getvalue().removesuffix("\r\n") + "\n"


def csv_text(sweep: Sweep, path: str | Path | None = None) -> str:
    records = _records(sweep)
    rows = [records[0] if records else (), *(record.values() for record in records)]
    return _written("".join(map(csv_line, rows)), path)


def header(row: Row, macros: Mapping[str, str], path: str | Path | None = None) -> str:
    """What is no macro, such as the local size, stands in a comment."""
    took = wording.duration(row.median_ns) if row.timing else ""
    facts = [f"Tuned with clexplore: {took if row.status == 'ok' else row.status}"]
    facts += [f"{n} = {value_text(v)}" for n, v in row.params.items() if n not in macros]
    plain = (" ".join(fact.replace("×", "x").replace("µ", "u").split()) for fact in facts)
    lines = [f"/* {fact.replace('*/', '* /').replace('/*', '/ *')} */" for fact in plain]
    lines += [f"#define {n} {' '.join(text.splitlines())}".rstrip() for n, text in macros.items()]
    return _written("\n".join(lines) + "\n", path)


def chrome_trace(result: Run | Sweep, path: str | Path | None = None) -> str:
    """The checked launch of each configuration, with its transfers; or every step of a run."""
    if isinstance(result, Run) and result.is_sequence and result.trace is not None:
        return trace_json(sequence.with_transfers(result), result.device.label, path)
    if isinstance(result, Run):
        launches = [("", result.events)]
    else:
        launches = [(row.label(result.axes), row.events) for row in result.rows]
    origin = min((event.queued_ns for _, events in launches for event in events), default=0)

    def entry(label: str, event: Event) -> dict[str, Any]:
        waited = {
            "queued_us": event.submitted_ns - event.queued_ns,
            "submitted_us": event.start_ns - event.submitted_ns,
        }
        return {
            "name": f"{event.name} {label}".strip(),
            "cat": event.kind,
            "ph": "X",
            "ts": (event.start_ns - origin) / 1000,
            "dur": event.duration_ns / 1000,
            "pid": 1,
            "tid": _LANES.get(event.kind, _LANES["kernel"]),  # Copies and fills are on the device.
            "args": {"bytes": event.nbytes, **{name: ns / 1000 for name, ns in waited.items()}},
        }

    names = [("process_name", 0, result.device.label)]
    names += [("thread_name", lane, kind) for kind, lane in _LANES.items()]
    entries = [{"name": n, "ph": "M", "pid": 1, "tid": t, "args": {"name": v}} for n, t, v in names]
    entries += [entry(label, event) for label, events in launches for event in events]
    return _written(json.dumps({"traceEvents": entries, "displayTimeUnit": "ns"}), path)


def trace_json(
    trace: Trace, title: str, path: str | Path | None, lanes: Mapping[int, str] | None = None
) -> str:
    """A Chrome trace with a lane for each queue."""
    queues = {each.queue: f"queue {each.queue}" for each in trace.activities} | dict(lanes or {})
    names = [("process_name", 0, title), *(("thread_name", *lane) for lane in queues.items())]
    entries = [{"name": n, "ph": "M", "pid": 1, "tid": t, "args": {"name": v}} for n, t, v in names]
    shared = [
        {
            "name": each.name or each.kind,
            "cat": each.kind,
            "ph": "X",
            "pid": 1,
            "tid": each.queue,
            "args": {"bytes": each.nbytes, **({"from": each.origin.place} if each.origin else {})},
        }
        for each in trace.activities
    ]
    times = (trace.start_ns / 1000).tolist(), ((trace.end_ns - trace.start_ns) / 1000).tolist()
    steps = zip(trace.which.tolist(), *times, strict=True)
    entries += [{**shared[which], "ts": start, "dur": length} for which, start, length in steps]
    return _written(json.dumps({"traceEvents": entries, "displayTimeUnit": "ns"}), path)
