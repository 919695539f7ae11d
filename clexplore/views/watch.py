"""The steps of one work-item."""

from collections.abc import Iterator

from clexplore.model import wording
from clexplore.model.check import Step, Watch
from clexplore.model.spelling import spell
from clexplore.views.blocks import Block, Message, Section, Table, Tone

_LONGEST_SOURCE, _IN_AN_ERROR = 64, 8


def section(watch: Watch) -> Section:
    title = f"Work-item {watch.work_item}: local id {watch.local_id} in group {watch.group}"
    return Section(title, list(_body(watch)))


def _body(watch: Watch) -> Iterator[Block]:
    if watch.steps:
        yield _table(watch)
    if watch.failure:
        start = "It was not followed to its end" if watch.steps else "It could not be followed"
        yield Message("warn", f"{start}: {watch.failure}", watch.remedy)
    elif not watch.steps:
        yield Message("note", "It assigns nothing and takes no branch.")
    yield from (Message("warn", caution) for caution in watch.cautions)
    if watch.steps:
        count = wording.count(watch.total_steps, "step")
        yield Message("note", f"{count}, from a separate run that wrote them down.")


def happening(step: Step) -> str:
    if step.kind == "assign":
        return f"{step.subject} = {step.value}"
    if step.kind == "branch":
        return f"{step.subject} is {step.value}"
    return f"returns {step.value}".strip() if step.kind == "return" else step.subject


def last_lines(watch: Watch) -> list[str]:
    """For the message of an error, where there is no report."""
    steps = [f"  {step.excerpt.place}: {happening(step)}" for step in watch.steps[-_IN_AN_ERROR:]]
    if not steps:
        return [f"{spell('watch')} found nothing: {watch.failure}"] if watch.failure else []
    return [f"The last steps of work-item {watch.work_item}:", *steps]


def _table(watch: Watch) -> Table:
    rows: list[list[str]] = []
    tones: list[Tone | None] = []
    before: Step | None = None
    for step in watch.steps:
        if before and (skipped := step.number - before.number - 1):
            rows.append(["…", "", f"{wording.count(skipped, 'step')} left out", ""])
            tones.append("warn")
            before = None
        source = "" if before and before.excerpt == step.excerpt else step.excerpt.text.strip()
        source = source if len(source) <= _LONGEST_SOURCE else f"{source[: _LONGEST_SOURCE - 1]}…"
        line = f"{step.excerpt.file} {step.excerpt.line}".strip()
        rows.append([f"{step.number:,}", line, happening(step), source])
        tones.append("note" if step.kind == "branch" else None)
        before = step
    return Table(["step", "line", "what happens", "source"], rows, (0, 1), tones)
