"""The report of a sweep."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from clexplore.model import wording
from clexplore.model.errors import Explanation
from clexplore.model.spelling import spell
from clexplore.model.sweep import Row, Sweep, value_text
from clexplore.views import blocks, comparison, run, sweep_charts
from clexplore.views.blocks import Block, Facts, Header, Message, Section, Stat, Stats, Table, Tone

_ROWS_SHOWN, _ROWS_FOLDED, _TIES_NAMED = 12, 2000, 6
_REASONS_SHOWN, _AXES_REPEATED = 3, 5
_SEARCHES = {
    "exhaustive": "in order",
    "random": "at random with seed {seed}",
    "model": "guided by a model with seed {seed}",
}


def report(sweep: Sweep) -> Iterator[Block]:
    yield Header(sweep.kernel_name, f"on {sweep.device.label}", *_verdict(sweep))
    if _has_one_cause(sweep):
        yield from problems(sweep)
        yield from [Facts(list(_how(sweep)))] if sweep.resumed else []
        yield from map(run.note_message, sweep.notes)
        return
    yield from _disagreement(sweep)
    yield from _summary(sweep)
    if sweep.device.is_simulator:
        yield Message("warn", "These are the simulator's times. They rank nothing on any device.")
    elif sweep.best and sweep.best.timing:
        yield from (Message("warn", warning) for warning in sweep.best.timing.warnings)
    yield from _doubts(sweep)
    if charts := [*filter(None, [sweep_charts.descent(sweep)]), *sweep_charts.charts(sweep)]:
        size = (440, 230) if len(charts) > 1 else (620, 240)
        yield blocks.Row([blocks.Picture(partial(chart.draw, *size)) for chart in charts])
    if effects := sweep_charts.effects(sweep):
        strongest = (f"{e.name} {wording.significant(e.ratio)}×" for e in effects.effects[:5])
        caption = "A parameter's worst value against its best, each at its best time: "
        yield blocks.Picture(effects.draw, caption + ", ".join(strongest))
    yield from _tables(sweep)
    yield from _failures(sweep)
    yield from run.compiler_warnings(sweep.first.warnings if sweep.first else ())
    yield from map(run.note_message, sweep.notes)
    if sweep.comparison:
        yield Section("Against the baseline", list(comparison.body(sweep.comparison)))
    if sweep.first:
        yield from run.shown(sweep.first)


def _verdict(sweep: Sweep) -> tuple[str, Tone]:
    good = sum(row.status == "ok" for row in sweep.rows)
    words = f"{good:,} of {len(sweep.rows):,} {'correct' if sweep.verified else 'ran'}"
    differs = any(row.differs for row in sweep.rows)
    if differs:
        words += "; outputs differ"
    elif good and not sweep.verified and sweep.ok:
        words += "; results not verified"
    if good and sweep.checked:
        is_unchecked = any(row.is_unchecked for row in sweep.rows)
        words += "; not all could be checked" if is_unchecked else "; checked"
    if is_too_slow := bool(sweep.comparison and sweep.comparison.is_too_slow):
        words += "; slower than the baseline"
    if not sweep.complete:
        words += "; interrupted" if sweep.interrupted else f"; {sweep.untried:,} untried"
    if not good or is_too_slow:
        return words, "bad"
    if not sweep.ok or differs or sweep.interrupted or any(row.doubt for row in sweep.rows):
        return words, "warn"
    return words, "good" if sweep.verified else "note"


def _has_one_cause(sweep: Sweep) -> bool:
    """Every row fails in the same way, so the choices have nothing to do with it."""
    failures = {(row.status, _why(row).problem) for row in sweep.rows}
    return len(sweep.rows) > 1 and len(failures) == 1 and sweep.rows[0].status != "ok"


def _summary(sweep: Sweep) -> Iterator[Block]:
    tied, rankings = sweep.tied, sweep.rankings
    if not tied or (best := tied[0]).timing is None:
        if rankings:
            largest = max(sweep.rows, key=lambda row: row.problem).label(sweep.problem_axes)
            yield Message("bad", f"There is no best row: none at {largest} ran correctly.")
        return
    tuning, ranking = sweep_charts.tuning_axes(sweep), rankings[-1]
    at = f" at {best.label(sweep.problem_axes)}" if sweep.problem_axes else ""
    detail = run.spread_of(best.timing)
    stats = [Stat(f"best time{at}", wording.duration(best.median_ns), detail, major=True)]
    stats += [Stat("rate", rate, major=True) for rate in best.work.rates(best.timing)]
    slowest = max(row.median_ns for row in ranking) / max(best.median_ns, 1)
    stats += [
        Stat("slowest", f"{wording.significant(slowest)}× the best"),
        Stat("tried", wording.count(len(sweep.rows), "configuration")),
        Stat("took", wording.duration(sweep.duration_s * 1e9)),
    ]
    yield Stats(stats)
    facts = [*([_standing(sweep, tuning)] if tuning else []), *_how(sweep)]
    yield from [Facts(facts)] if facts else []


def _coverage(sweep: Sweep) -> str:
    share = 100 * len(sweep.rows) / sweep.space_size
    digits = max(1 - math.floor(math.log10(share)), 0)
    # Rounded down, so that a part never reads as the whole.
    shown = 100 * 10**digits * len(sweep.rows) // sweep.space_size / 10**digits
    return f"{shown:.{digits}f}% of {sweep.space_size:,}"


def _how(sweep: Sweep) -> Iterator[tuple[str, str]]:
    how = _SEARCHES.get(sweep.search, sweep.search).format(seed=sweep.seed)
    if sweep.untried:
        yield "Search", f"{_coverage(sweep)} configurations seen, {how}"
    elif sweep.search != "exhaustive":
        yield "Search", f"every configuration seen, {how}"
    if sweep.resumed:
        yield "Resumed", f"{wording.count(sweep.resumed, 'row')} from the journal"
    if "device" in sweep.problem_axes:
        yield "Devices", "each is ranked apart; the best is the winner that took the least time"
    if others := Counter(row.device for row in sweep.rows if row.device):
        where = wording.listing(f"{count:,} on {label}" for label, count in others.items())
        yield "Elsewhere", f"{where}; ranked apart, after their finalists were timed again here"


def _standing(sweep: Sweep, tuning: tuple[str, ...]) -> tuple[str, str]:
    (best, *others), ranking = sweep.tied, sweep.rankings[-1]
    if others and len(tuning) > _AXES_REPEATED:
        tie = wording.count(len(others), "other")
        return "Best", f"{best.label(tuning)}; it cannot be told from {tie}"
    if others:
        labels = [row.label(tuning) for row in (best, *others[: _TIES_NAMED - 1])]
        if len(others) >= _TIES_NAMED:
            labels.append(f"{len(others) + 1 - _TIES_NAMED:,} more")
        return "Tie", f"{len(others) + 1:,} cannot be told apart: {'; '.join(labels)}"
    why = "measurably faster than all others" + ("" if sweep.complete else " tried")
    if any(_missed_the_final(row) for row in ranking[1:]):
        why = "the fastest, though there was no time for all to run in the final"
    elif len(ranking) == 1:
        why = "the only one that ran correctly"
    elif sum(not row.skips_work for row in ranking) == 1:
        why = "the only one that does all the work"
    elif any(row.differs for row in ranking):
        why += " that agree with it"
    elif any(row.device for row in sweep.rows):
        why += " on this device"
    return "Best", f"{best.label(tuning)}, {why}"


def _missed_the_final(row: Row) -> bool:
    return bool(row.timing and row.timing.stopped == "budget" and len(row.timing.samples_ns) == 1)


def _doubts(sweep: Sweep) -> Iterator[Block]:
    if doubtful := [row for row in sweep.rows if row.doubt and row.status == "ok"]:
        first = min(doubtful, key=lambda row: not row.tied)
        more = f" and {wording.count(len(doubtful) - 1, 'more row')}" if doubtful[1:] else ""
        yield Message("warn", f"At {first.label(sweep.axes)}{more}: {first.doubt.rstrip('.')}.")
    if sweep.comparison and sweep.comparison.is_too_slow:
        yield from comparison.gate(sweep.comparison)


def _tables(sweep: Sweep) -> Iterator[Block]:
    rankings = sweep.rankings
    rows = [row for ranking in rankings for row in ranking]
    rows += [row for row in sweep.rows if row.status != "ok"]
    if len(rows) <= _ROWS_SHOWN:
        yield from [table(sweep, rows)] if rows else []
        return
    share = max(1, _ROWS_SHOWN // max(len(rankings), 1))
    leaders = [row for ranking in rankings[-_ROWS_SHOWN:] for row in ranking[:share]]
    yield table(sweep, leaders or rows[:_ROWS_SHOWN])
    title = f"All {len(rows):,} rows"
    if len(rows) > _ROWS_FOLDED:
        title = f"The first {_ROWS_FOLDED:,} of {len(rows):,} rows; to_csv() has them all"
    yield Section(title, [table(sweep, rows[:_ROWS_FOLDED])], folded=True)


def table(sweep: Sweep, rows: Sequence[Row]) -> Table:
    names = sweep.axes or ("global", "local")
    leaders = {ranking[0].group: ranking[0].median_ns for ranking in sweep.rankings}
    ties = Counter(row.problem for row in sweep.rows if row.tied)
    measures = ["kernel time", "spread", "launches", "against best"]
    if any(row.work.bytes or row.work.flops for row in rows):
        measures.append("rate")

    # Behind many parameters, the times would be off the screen.
    is_wide = len(names) > _AXES_REPEATED

    def cells(row: Row) -> list[str]:
        measured = [""] * len(measures)
        if timing := row.timing:
            leader_ns = leaders.get(row.group, timing.median_ns)
            measured = [
                wording.duration(timing.median_ns),
                f"±{timing.spread:.1%}" if len(timing.samples_ns) > 1 else "",
                f"{len(timing.samples_ns):,}",
                f"{wording.significant(timing.median_ns / max(leader_ns, 1))}×",
                ", ".join(row.work.rates(timing)),
            ][: len(measures)]
        values = (value_text(row.params.get(name)) for name in names)
        remark = _remark(row, ties[row.problem])
        if is_wide:
            return [
                *measured,
                remark.replace("tied for best", "tied").replace(" early", ""),
                *values,
            ]
        return [*values, *measured, remark]

    def tone(row: Row) -> Tone | None:
        if row.status != "ok":
            return None if row.status == "illegal" else "bad"
        return "warn" if row.differs else "good" if row.tied else None

    headers = [*measures, "", *names] if is_wide else [*names, *measures, ""]
    numeric = [column for column, header in enumerate(headers) if header]
    return Table(headers, [*map(cells, rows)], numeric, [*map(tone, rows)])


def _remark(row: Row, ties: int) -> str:
    if row.status != "ok":
        return row.status.replace("-", " ") + (row.device and f" on {row.device}")
    remarks = [row.reason] if row.differs else []
    remarks += [f"on {row.device}"] if row.device else []
    remarks += ["not checked" if row.is_unchecked else "unsure"] if row.doubt else []
    if row.tied:
        remarks.insert(0, "tied for best" if ties > 1 else "best")
    elif row.timing and row.timing.stopped == "dropped":
        remarks.append("dropped early")
    return "; ".join(remarks)


def problems(sweep: Sweep) -> Iterator[Block]:
    """All that makes the sweep not ok."""
    if _has_one_cause(sweep):
        yield failure_message("bad", "", _why(sweep.rows[0]))
    else:
        yield from _disagreement(sweep)
        yield from _doubts(sweep)
        yield from _failures(sweep)


def _disagreement(sweep: Sweep) -> Iterator[Block]:
    differing = [row for row in sweep.rows if row.skips_work]
    if differing := differing or [row for row in sweep.rows if row.differs]:
        first, others = differing[0], len(differing) - 1
        more = f" and {wording.count(others, 'more row')}" if first.skips_work and others else ""
        yield Message(
            "bad" if first.skips_work else "warn",
            f"The rows do not all give the same outputs: at {first.label(sweep.axes)}{more}, "
            f"{first.reason}.",
            f"Add {spell('expect')} to find out which are right.",
        )


def _failures(sweep: Sweep) -> Iterator[Block]:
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


def failure_message(tone: Tone, prefix: str, why: Explanation) -> Message:
    """An error in place: its problem, then its listing or its remedies."""
    rest = "\n".join(why.remedies)
    if why.lists_source:
        return Message(tone, prefix + why.problem, details=[blocks.Preformatted(rest)])
    return Message(tone, prefix + why.problem, rest)


def _why(row: Row) -> Explanation:
    return row.explanation or Explanation(row.reason)
