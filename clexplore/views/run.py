"""The report under a cell that launched once."""

from collections.abc import Iterable, Iterator
from functools import partial

from clexplore.engine.output import Printed
from clexplore.model import wording
from clexplore.model.findings import Verification
from clexplore.model.program import Diagnostic
from clexplore.model.run import Run
from clexplore.model.timing import FEWEST_FOR_INTERVAL, Timing, Work
from clexplore.views import arrays, check, comparison, inspection, sequence, watch
from clexplore.views.blocks import (
    Block,
    Facts,
    Header,
    Listing,
    Message,
    Picture,
    Preformatted,
    Row,
    Section,
    Stat,
    Stats,
    Table,
    Tone,
)

_PRINTED_LINES, _PRINTED_CHARACTERS = 100, 20_000
_WARNINGS_SHOWN = 4
_SAMPLES = {False: ("launch", "launches"), True: ("replay", "replays")}
_STOPPED = {
    "tight": "sampled until it was tight",
    "budget": "sampled until the time budget ended",
    "cap": "sampled up to the most {} allowed",
    "repeat": "as many {} as were asked for",
    "dropped": "dropped early as clearly slower",
}


def report(run: Run) -> Iterator[Block]:
    yield Header(run.kernel_name, f"on {run.device.label}", *verdict(run))
    if run.timing:
        steps = sequence.stats(run.trace, run.work) if run.is_sequence and run.trace else []
        yield Stats([*time_stats(run, run.timing), *steps, *overhead_stats(run)])
    yield Facts(list(_facts(run)))
    yield from problems(run)
    yield from check.conclusion(run.check) if run.check else ()
    yield from cautions(run)
    yield from sequence.blocks(run) if run.is_sequence and run.trace else ()
    yield from (check.finding_message(finding) for finding in run.findings if finding.is_advice)
    yield from compiler_warnings(run.warnings)
    yield from map(note_message, run.notes)
    if run.watch:
        yield watch.section(run.watch)
    if run.comparison:
        yield Section("Against the baseline", list(comparison.body(run.comparison)))
    yield from _kernel_sections(run) if run.parts else inspection.sections(run)
    if run.printed:
        yield Section("Printed", [Preformatted(first_lines(run.printed))])
    yield from shown(run)


def _kernel_sections(run: Run) -> Iterator[Block]:
    for name, part in run.parts.items():
        notes = (Message("note", note) for note in part.notes)
        advice = map(check.finding_message, part.findings)
        yield Section(f"Inside {name}", [*notes, *advice, *inspection.sections(part)])


def shown(run: Run) -> Iterator[Block]:
    names = [name for name in run.shown if name in run.outputs or name in run.outputs.unchanged]
    if names:
        yield Row([arrays.shown(name, run.outputs[name]) for name in names])


def verdict(run: Run) -> tuple[str, Tone]:
    kinds = [finding.kind for finding in run.findings if not finding.is_advice]
    if set(kinds) == {"not-checked"}:
        return "could not be checked", "warn"
    if kinds:
        return ", ".join(dict.fromkeys(kind.replace("-", " ") for kind in kinds)), "bad"
    if run.comparison and run.comparison.is_too_slow:
        return "slower than the baseline", "bad"
    if any(verification.is_unsure for verification in run.verifications):
        return "close; too much rounding to be sure", "warn"
    if run.check:
        words, tone = check.badge(run.check)
        return f"correct; {words}" if run.verifications else words, tone
    return ("correct", "good") if run.verifications else ("ran; result not verified", "note")


def spread_of(timing: Timing, is_sequence: bool = False) -> str:
    count, (one, many) = len(timing.samples_ns), _SAMPLES[is_sequence]
    return f"±{timing.spread:.1%}, median of {count:,} {many}" if count > 1 else f"one {one}"


def time_stats(run: Run, timing: Timing) -> list[Stat]:
    median = wording.duration(timing.median_ns)
    if run.device.is_simulator:
        return [Stat("simulation time", median, "not the speed of any device", major=True)]
    detail = spread_of(timing, run.is_sequence)
    label = "time of all steps" if run.is_sequence else "kernel time"
    stats = [Stat(f"{label}, cold" if timing.cold else label, median, detail, True)]
    parts = {"bandwidth": Work(bytes=run.work.bytes), "arithmetic": Work(flops=run.work.flops)}
    for label, work in parts.items():
        stats += [Stat(label, rate, major=True) for rate in work.rates(timing)]
    return stats


def overhead_stats(run: Run) -> list[Stat]:
    steps = run.trace.totals if run.is_sequence and run.trace else {}

    def transfer(kind: str, nanoseconds: int) -> Stat:
        among_steps = [total for (each, _), total in steps.items() if each == kind]
        nanoseconds += sum(total.total_ns for total in among_steps)
        size = sum(event.nbytes for event in run.events if event.kind == kind)
        size += sum(total.nbytes for total in among_steps)
        if not size:
            return Stat(kind, "none")
        return Stat(kind, wording.duration(nanoseconds), wording.byte_size(size))

    costs = run.overheads
    return [
        Stat("build", "cached" if costs.build_ns is None else wording.duration(costs.build_ns)),
        Stat(
            "first run" if run.is_sequence else "first launch",
            wording.duration(costs.first_launch_ns),
            "wall clock",
        ),
        transfer("upload", costs.upload_ns),
        transfer("download", costs.download_ns),
    ]


def exactness(timing: Timing, is_sequence: bool = False) -> str:
    _, samples = _SAMPLES[is_sequence]
    low, high = map(wording.duration, timing.interval_ns)
    if len(timing.samples_ns) >= FEWEST_FOR_INTERVAL:
        interval = f"95% interval {low} to {high}"
    else:
        interval = f"too few {samples} for a 95% interval"
    resolution = wording.duration(timing.resolution_ns)
    stopped = _STOPPED[timing.stopped].format(samples)
    return f"{interval}; {stopped}; timer resolution {resolution}"


def _facts(run: Run) -> Iterator[tuple[str, str]]:
    ranges = {each.ndrange for each in run.trace.activities if each.ndrange} if run.trace else ()
    if len(ranges) == 1 or not run.is_sequence:
        yield "NDRange", f"{run.ndrange.dimensions}-D, {run.ndrange}"
    named = {name: v for name, v in run.params.items() if name not in ("global", "local")}
    if named:
        yield "With", ", ".join(f"{name}={value}"[:60] for name, value in named.items())
    if run.timing and not run.device.is_simulator:
        yield "Timing", exactness(run.timing, run.is_sequence)
    yield from (("Result", v.message) for v in run.verifications if v.passed)
    # A sequence's buffers go by the names of their first parameters, not of its outputs.
    written = [event.name for event in run.events if event.kind == "download"]
    if written and not run.verifications and not run.is_sequence:
        yield "Wrote", wording.listing(written)


def problems(run: Run) -> Iterator[Block]:
    """All that makes the run not ok."""
    failures = [verification for verification in run.verifications if not verification.passed]
    yield from map(wrong_result, failures)
    told = {failure.message for failure in failures}
    for message in check.messages(run.check) if run.check else ():
        told.add(message.text)
        yield message
    for finding in run.findings:
        if not finding.is_advice and finding.message not in told:
            yield check.finding_message(finding)
    if run.comparison and run.comparison.is_too_slow:
        yield from comparison.gate(run.comparison)


def cautions(run: Run) -> Iterator[Block]:
    if run.timing and not run.device.is_simulator:
        yield from (Message("warn", warning) for warning in run.timing.warnings)


def note_message(note: str) -> Message:
    return Message("warn" if note.startswith(wording.WARNING) else "note", note)


def wrong_result(failure: Verification) -> Message:
    if failure.where is None:
        return Message("bad", failure.message)
    rows = [
        [f"{failure.subject}[{', '.join(map(str, each.index))}]", each.got, each.expected]
        for each in failure.differences
    ]
    table = Table(["element", "got", "expected"], rows, numeric=(1, 2))
    picture = Picture(partial(arrays.wrong_map, failure.subject, failure.where, failure.shape))
    return Message("bad", failure.message, details=[Row([table, picture])])


def compiler_warnings(warnings: Iterable[Diagnostic]) -> Iterator[Block]:
    messages = [
        Message("warn", w.lines()[0], w.hint, [Listing([w.excerpt])] if w.excerpt else [])
        for w in warnings
    ]
    yield from messages[:_WARNINGS_SHOWN]
    if rest := messages[_WARNINGS_SHOWN:]:
        yield Section(wording.count(len(rest), "more warning"), rest[:50], folded=True)


def first_lines(printed: str) -> str:
    """As much of a kernel's text as is worth showing, and how much more there was."""
    whole = Printed.of(printed)
    lines = whole.text.splitlines()
    kept = "\n".join(lines[:_PRINTED_LINES])[:_PRINTED_CHARACTERS]
    left_out = max(len(lines) - kept.count("\n") - 1, 0) + whole.lines_left_out
    return f"{kept}\n… {wording.count(left_out, 'more line')} left out" if left_out else kept
