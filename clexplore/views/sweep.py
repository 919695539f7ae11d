"""The report of a sweep."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from clexplore.model import wording
from clexplore.model.errors import Explanation
from clexplore.model.spelling import spell
from clexplore.model.sweep import Row, Sweep, value_text
from clexplore.views import blocks, comparison, run, sweep_charts
from clexplore.views.blocks import Block, Facts, Header, Message, Section, Stat, Stats, Table, Tone

_ROWS_SHOWN, _ROWS_FOLDED = 12, 500
_REASONS_SHOWN = 3


def report(sweep: Sweep) -> Iterator[Block]:
    yield Header(sweep.kernel_name, f"on {sweep.device.label}", *_verdict(sweep))
    yield from _summary(sweep)
    if sweep.device.is_simulator:
        yield Message("warn", "These are the simulator's times. They rank nothing on any device.")
    elif sweep.best and sweep.best.timing:
        yield from (Message("warn", warning) for warning in sweep.best.timing.warnings)
    if charts := sweep_charts.charts(sweep):
        size = (440, 230) if len(charts) > 1 else (620, 240)
        yield blocks.Row([blocks.Picture(partial(chart.draw, *size)) for chart in charts])
    ranked = [row for ranking in sweep.rankings for row in ranking]
    rows = ranked + [row for row in sweep.rows if row.status != "ok"]
    if len(rows) > _ROWS_SHOWN:
        share = max(1, _ROWS_SHOWN // max(len(sweep.rankings), 1))
        leaders = [row for ranking in sweep.rankings for row in ranking[:share]]
        yield table(sweep, leaders or rows[:_ROWS_SHOWN])
        yield Section(f"All {len(rows):,} rows", [table(sweep, rows[:_ROWS_FOLDED])], folded=True)
    elif rows:
        yield table(sweep, rows)
    yield from problems(sweep)
    yield from run.compiler_warnings(sweep.first.warnings if sweep.first else ())
    yield from (Message("note", note) for note in sweep.notes)
    if sweep.comparison:
        yield Section("Against the baseline", list(comparison.body(sweep.comparison)))
    if sweep.first:
        yield from run.shown(sweep.first)


def _verdict(sweep: Sweep) -> tuple[str, Tone]:
    good = sum(row.status == "ok" for row in sweep.rows)
    words = f"{good:,} of {len(sweep.rows):,} {'correct' if sweep.verified else 'ran'}"
    if not good:
        return words, "bad"
    if not sweep.ok or any(row.differs for row in sweep.rows):
        return words, "warn"
    return (words, "good") if sweep.verified else (f"{words}; results not verified", "note")


def _summary(sweep: Sweep) -> Iterator[Block]:
    best, tied = sweep.best, sweep.tied
    if best is None or best.timing is None:
        return
    tuning = sweep_charts.tuning_axes(sweep)
    at = f" at {best.label(sweep.problem_axes)}" if len(sweep.rankings) > 1 else ""
    detail = run.spread_of(best.timing)
    stats = [Stat(f"best time{at}", wording.duration(best.median_ns), detail, major=True)]
    stats += [Stat("rate", rate, major=True) for rate in best.work.rates(best.timing)]
    slowest = max(row.median_ns for row in sweep.rankings[-1]) / max(best.median_ns, 1)
    stats += [
        Stat("slowest", f"{wording.significant(slowest)}× the best"),
        Stat("tried", wording.count(len(sweep.rows), "configuration")),
        Stat("took", wording.duration(sweep.duration_s * 1e9)),
    ]
    yield Stats(stats)
    if not tuning:
        return
    if len(tied) == 1:
        is_alone = len(sweep.rankings[-1]) == 1
        why = "the only one that ran correctly" if is_alone else "measurably faster than all others"
        why += " that agree with it" if any(row.differs for row in sweep.rankings[-1]) else ""
        yield Facts([("Best", f"{best.label(tuning)}, {why}")])
    else:
        labels = [row.label(tuning) for row in tied[:6]] + [f"{len(tied) - 6} more"] * (
            len(tied) > 6
        )
        yield Facts([("Tie", f"{len(tied)} cannot be told apart: {'; '.join(labels)}")])


def table(sweep: Sweep, rows: Sequence[Row]) -> Table:
    names = sweep.axes or ("global", "local")
    leaders = {ranking[0].problem: ranking[0].median_ns for ranking in sweep.rankings}
    has_rates = any(row.work.bytes or row.work.flops for row in rows)

    def cells(row: Row) -> list[str]:
        measured = [""] * (4 + has_rates)
        if timing := row.timing:
            measured = [
                wording.duration(timing.median_ns),
                f"±{timing.spread:.1%}" if len(timing.samples_ns) > 1 else "",
                f"{len(timing.samples_ns):,}",
                f"{wording.significant(timing.median_ns / max(leaders[row.problem], 1))}×",
                *[", ".join(row.work.rates(timing))] * has_rates,
            ]
        return [
            *(value_text(row.params.get(name)) for name in names),
            *measured,
            _remark(sweep, row),
        ]

    def tone(row: Row) -> Tone | None:
        if row.status != "ok":
            return None if row.status == "illegal" else "bad"
        return "warn" if row.differs else "good" if row.tied else None

    headers = [
        *names,
        "kernel time",
        "spread",
        "launches",
        "against best",
        *["rate"] * has_rates,
        "",
    ]
    return Table(headers, [*map(cells, rows)], range(len(headers) - 1), [*map(tone, rows)])


def _remark(sweep: Sweep, row: Row) -> str:
    if row.status != "ok":
        return row.status.replace("-", " ")
    remarks = [row.reason] if row.differs else []
    if row.tied:
        ties = sum(other.tied and other.problem == row.problem for other in sweep.rows)
        remarks.insert(0, "tied for best" if ties > 1 else "best")
    elif row.timing and row.timing.stopped == "dropped":
        remarks.append("dropped early")
    return "; ".join(remarks)


def problems(sweep: Sweep) -> Iterator[Block]:
    """Each kind of reason once, the gravest first. Reasons that differ only in numbers are one."""
    kinds: dict[tuple[str, str], list[Row]] = {}
    for row in sorted(sweep.rows, key=lambda row: row.status == "illegal"):
        if row.status != "ok":
            pattern = re.sub(r"\d[\d,.]*", "", _why(row).problem)
            kinds.setdefault((row.status, pattern), []).append(row)
    messages = []
    for first, *others in kinds.values():
        alike = f", and {len(others):,} more like it" if others else ""
        prefix = f"{first.label(sweep.axes)} ({first.status.replace('-', ' ')}{alike}): "
        tone: Tone = "warn" if first.status == "illegal" else "bad"
        messages.append(failure_message(tone, prefix, _why(first)))
    yield from messages[:_REASONS_SHOWN]
    if rest_of_them := messages[_REASONS_SHOWN:]:
        yield Section(wording.count(len(rest_of_them), "more reason"), rest_of_them[:100], True)
    if differing := [row for row in sweep.rows if row.differs]:
        yield Message(
            "warn",
            f"The rows do not all give the same outputs: at {differing[0].label(sweep.axes)}, "
            f"{differing[0].reason}.",
            f"Add {spell('expect')} to find out which are right.",
        )


def failure_message(tone: Tone, prefix: str, why: Explanation) -> Message:
    """An error in place: its problem, then its listing or its remedies."""
    rest = "\n".join(why.remedies)
    if why.lists_source:
        return Message(tone, prefix + why.problem, details=[blocks.Preformatted(rest)])
    return Message(tone, prefix + why.problem, rest)


def _why(row: Row) -> Explanation:
    return row.explanation or Explanation(row.reason)
