"""The explorer's header, its numbers and its messages."""

from collections.abc import Iterator
from dataclasses import replace

from clexplore.evaluation.single import explained_error
from clexplore.evaluation.trial import Trial
from clexplore.explorer.exploration import Baseline, Exploration, Sight, doubt, is_verifiable
from clexplore.explorer.settings import Controls, Setting
from clexplore.model import wording
from clexplore.model.errors import Explanation
from clexplore.model.point import NARROWED
from clexplore.model.run import Run
from clexplore.model.spelling import spell
from clexplore.model.sweep import value_text
from clexplore.model.timing import Timing
from clexplore.views import check as check_view
from clexplore.views import run as run_view
from clexplore.views import watch as watch_view
from clexplore.views.blocks import Block, Header, Message, Stat, Stats, Tone
from clexplore.views.sweep import failure_message

_WHY_NO_TIME = {"crashed": "it crashed", "timeout": "it ran out of time"}


def label(controls: Controls, setting: Setting) -> str:
    picks = zip(controls.names, setting.picks, strict=True)
    parts = [f"{name} {controls.choices[name].labels[pick]}" for name, pick in picks]
    sizes = [f"{kind} {value_text(setting.size(kind))}" for kind in ("global", "local")]
    return ", ".join(parts + sizes if setting.global_size else parts) or "this run"


def status_words(trial: Trial, sight: Sight) -> str:
    return "excluded" if sight.is_excluded else trial.status.replace("-", " ")


def unknown(exploration: Exploration, is_stopped: bool) -> Iterator[Block]:
    """While not even the sizes of the new choice are known."""
    yield Header(exploration.kernel_name, "", "stopped" if is_stopped else "measuring")
    yield Stats([_no_time(exploration, "not measured" if is_stopped else "measuring…")])


def readout(exploration: Exploration, is_stopped: bool) -> Iterator[Block]:
    """Always the same height unless something is wrong, so that the plots do not jump."""
    setting, trial, name = exploration.setting, exploration.trial, exploration.kernel_name
    device = f"on {setting.device.label}"
    if trial is None:
        yield Header(name, device, "stopped" if is_stopped else "measuring")
        time = _no_time(exploration, "not measured" if is_stopped else "measuring…")
        yield Stats([time, *_sizes(setting, Sight())])
        return
    sight = exploration.sights[trial.point]
    run = None if trial.error or not sight.run else _up_to_date(sight.run, trial)
    yield Header(run.kernel_name if run else name, device, *_verdict(exploration, trial, run))
    if run and run.timing:
        stats = [*run_view.time_stats(run, run.timing), *_sizes(setting, sight)]
        if run.is_sequence and trial.trace:
            busy = trial.trace.busy_ns(trial.trace.launches) / max(trial.trace.span_ns, 1)
            stats.append(Stat("launches", f"{len(trial.trace.launches):,}", f"busy {busy:.0%}"))
        stats += _standing(exploration, run.timing)
    else:
        why = _WHY_NO_TIME.get(trial.status, "not launched")
        stats = [_no_time(exploration, why), *_sizes(setting, sight)]
    if exploration.baseline and exploration.can_compare(setting):
        stats.append(_against(exploration, exploration.baseline, is_stopped))
    yield Stats(stats)
    if exploration.baseline and exploration.can_compare(setting):
        yield from _unlike(exploration, exploration.baseline, trial)
    yield from _messages(exploration, trial, run)


def remarks(exploration: Exploration) -> Iterator[Block]:
    """What a cell's report would add at its end."""
    if (sight := exploration.sights.get(exploration.point)) and sight.run:
        advice = (finding for finding in sight.run.findings if finding.is_advice)
        yield from map(check_view.finding_message, advice)
        yield from run_view.compiler_warnings(sight.run.warnings)
        yield from map(run_view.note_message, sight.run.notes)


def _no_time(exploration: Exploration, why: str) -> Stat:
    title = "time of all steps" if exploration.plan.is_sequence else "kernel time"
    return Stat(title, "–", why, major=True)


def _up_to_date(run: Run, trial: Trial) -> Run:
    found = {"findings": trial.findings, "verifications": trial.verifications, "check": trial.check}
    return replace(run, timing=trial.timing, **found)  # type: ignore[arg-type]


def _sizes(setting: Setting, sight: Sight) -> list[Stat]:
    if not setting.global_size:
        return []
    groups = sight.ndrange.num_groups if sight.ndrange else None
    padding = sight.ndrange.padding if sight.ndrange else 0
    extra = f"and {padding:,} of padding" if padding else ""
    return [
        Stat("work-items", wording.shape(setting.global_size), extra),
        Stat("group size", wording.shape(setting.local_size)),
        Stat("groups", wording.shape(groups) if groups else "–"),
    ]


def _standing(exploration: Exploration, timing: Timing) -> Iterator[Stat]:
    """Among the rivals on the first chart that has a fastest."""
    for survey in exploration.surveys(exploration.setting):
        rivals, best = exploration.rivals(survey), exploration.best(survey)
        if best and exploration.point in rivals:
            break
    else:
        return
    spot = next(spot for spot in survey.spots if spot.point == best[0])
    values = (
        exploration.controls.choices[which].labels[value] if kind == "pick" else f"{value:,}"
        for (kind, which), value in spot.moves.items()
    )
    fastest = exploration.journal[best[0]].row().median_ns
    words = "fastest" if exploration.point == best[0] else "tied with the fastest"
    if exploration.point not in best:
        ratio = timing.median_ns / max(fastest, 1)
        words = f"{wording.significant(ratio)}× the fastest's time"
    yield Stat(
        f"of {len(rivals)} choices", words, f"{wording.duration(fastest)} at {' × '.join(values)}"
    )


def _against(exploration: Exploration, baseline: Baseline, is_stopped: bool) -> Stat:
    title = f"speed-up over {baseline.label}"
    if exploration.point == baseline.point:
        return Stat("baseline", "this choice")
    if (comparison := baseline.comparisons.get(exploration.point)) is None:
        return Stat(title, "–", "not measured" if is_stopped else "measuring…")
    speedup = comparison.speedup
    if not exploration.is_baselines_problem():
        return Stat(title, "no verdict", "the problems differ")
    if comparison.outputs_agree is False:
        return Stat(title, "no verdict", "the outputs differ")
    interval = "–".join(map(wording.significant, speedup.interval))
    return Stat(title, f"{wording.significant(speedup.ratio)}×, {comparison.verdict}", interval)


def _unlike(exploration: Exploration, baseline: Baseline, trial: Trial) -> Iterator[Block]:
    """Why a choice cannot be set against the baseline."""
    if (comparison := baseline.comparisons.get(trial.point)) is None:
        return
    own = comparison.contenders[-1]
    if not comparison.same_problem:
        times = exploration.baseline_ns(), trial.row().median_ns
        pinned, here = (
            each.elements and time and f"{wording.significant(time / each.elements)} ns"
            for each, time in zip(comparison.contenders, times, strict=True)
        )
        # Other data is counted in its own elements, of which a narrowed range does only a part.
        job = exploration.controls.job(exploration.setting)
        is_narrowed = any(NARROWED in point for point in (trial.point, baseline.point or ()))
        has_same_data = baseline.job and baseline.job[0] == job[0]
        is_told = pinned and here and (has_same_data or not is_narrowed)
        each = f" An element takes {here} here, and {pinned} there." if is_told else ""
        words = f"This is another problem than the baseline's: {comparison.speedup.difference}."
        yield Message("note", words + each)
    elif comparison.outputs_agree is False:
        yield Message("warn", f"The outputs differ from the baseline's: {own.about_outputs}")


def _verdict(exploration: Exploration, trial: Trial, run: Run | None) -> tuple[str, Tone]:
    if run is None:
        return status_words(trial, exploration.sights[trial.point]), "bad"
    if trial.faults:
        return run_view.verdict(run)
    if trial.dissent:
        return "outputs differ", "warn"
    if (coverage := exploration.coverage()) is not None:
        words = f"covers {wording.significant(100 * coverage)}% of the range"
        return (words, "note") if is_verifiable(trial) else (f"{words}; may be wrong", "warn")
    return run_view.verdict(run)


def _messages(exploration: Exploration, trial: Trial, run: Run | None) -> Iterator[Block]:
    if trial.error:
        yield failure_message("bad", "", explained_error(trial).explanation)
        if trial.check and not trial.check.is_replay:
            yield from check_view.blocks(trial.check)
    elif run:
        yield from run_view.problems(run)
        if not all(each.passed for each in trial.verifications):
            yield from _fixed_expectation(exploration)
        if trial.dissent:
            remedy = "If every choice should give the same, one is wrong: press Check."
            yield Message("warn", f"The outputs differ: {trial.dissent}.", remedy)
        if not is_verifiable(trial):
            remedy = "That may be only because the range is smaller. The whole range would tell."
            yield Message("warn", f"This choice may be wrong: {doubt(trial)}.", remedy)
        excused = (v for v in trial.verifications if v.is_partial and v.only_unwritten)
        yield from (Message("note", each.message) for each in excused)
        yield from check_view.conclusion(trial.check) if trial.check else ()
        yield from run_view.cautions(run)
    is_in_question = trial.status == "crashed" or (run and not trial.check)
    if is_in_question and exploration.controls.outruns_data(exploration.setting):
        words = "This range goes past the cell's own, and not every array has grown with it."
        yield Message("warn", words, "Press Check to see whether the kernel stays within them.")
    if isinstance(watch := exploration.watches.get(trial.point), Explanation):
        yield failure_message("warn", "Not watched: ", watch)
    elif watch:
        yield watch_view.section(watch)


def _fixed_expectation(exploration: Exploration) -> Iterator[Block]:
    """The right values may be those of the first problem, and not of this one."""
    plan, controls = exploration.plan, exploration.controls
    followed = set().union(*(plan.depends(value) for _, value in plan.expect))
    if followed & {"global_size", "num_groups"}:
        followed |= plan.depends(plan.global_size)
    picks = zip(controls.names, exploration.setting.picks, controls.first.picks, strict=True)
    moved = [name for name, pick, first in picks if pick != first]
    if names := [name for name in moved if name in controls.problem_names - followed]:
        listed = wording.listing(names)
        yield Message(
            "warn",
            f"{spell('expect')} does not use {listed}, so the right values have not moved with it.",
            f"If the answer depends on {listed}, the kernel may be right: write them in its terms.",
        )
