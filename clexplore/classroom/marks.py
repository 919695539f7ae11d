"""The marks of a class, as a table, as CSV, and as a page for each student."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from markupsafe import Markup

from clexplore.model import wording
from clexplore.model.errors import Explanation
from clexplore.model.presentable import Presentable
from clexplore.views import render
from clexplore.views.blocks import Block, Header, Message, Table, Tone
from clexplore.views.export import csv_line
from clexplore.views.sweep import failure_message

PASSED, FAILED, NOT_CHECKED = "passed", "failed", "not checked"
NOT_ATTEMPTED, TIMED_OUT, UNREADABLE = "not attempted", "timed out", "unreadable"
NOT_MARKED = "not marked"
"""The marking could not judge it, so a person must."""

_BEST_FIRST = (PASSED, NOT_CHECKED, NOT_MARKED, TIMED_OUT, FAILED, UNREADABLE, NOT_ATTEMPTED)
_FOR_A_PERSON = (NOT_CHECKED, NOT_MARKED, TIMED_OUT, UNREADABLE)
_TONES: dict[str, Tone] = {PASSED: "good", FAILED: "bad", **dict.fromkeys(_FOR_A_PERSON, "warn")}
_MOST_STRANGERS = 40
_PAGE = Markup(
    '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width"><meta name="color-scheme" '
    'content="light dark"><title>{}</title>{}<style>body {{ margin: 24px auto; max-width: 980px; '
    "padding: 0 12px }} body > .clx {{ margin-bottom: 16px }} "
    "body > .clx:first-child td:nth-child(2) {{ white-space: nowrap }} "
    "body > .clx:first-child .clx-scroll {{ max-height: none }}</style></head>\n"
    "<body>{}</body></html>\n"
)


@dataclass(frozen=True)
class Mark:
    """Of one attempt."""

    exercise: str
    cell: int
    status: str
    reason: str = ""
    """One sentence, unless it passed."""
    html: str = ""


@dataclass
class Submission:
    name: str
    """Its path within the folder."""
    marks: dict[tuple[str, int], Mark] = field(default_factory=dict)
    """By exercise and cell."""
    strangers: tuple[str, ...] = ()
    """Exercises that it attempts and that are not being marked."""
    failure: tuple[str, Explanation] | None = None
    """The status of every exercise, and why, if its cells were never seen."""

    def best(self, exercise: str) -> Mark:
        """The best attempt counts, and of equals the last."""
        own = [mark for mark in self.marks.values() if mark.exercise == exercise]
        if own:
            return min(own, key=lambda mark: (_BEST_FIRST.index(mark.status), -mark.cell))
        if self.failure:
            return Mark(exercise, 0, self.failure[0])
        return Mark(exercise, 0, NOT_ATTEMPTED, "No cell has this --exercise.")

    def feedback(self, exercises: Sequence[str]) -> str:
        """A whole page of HTML."""
        marks = [self.best(name) for name in exercises]
        reports = [Markup(mark.html) for mark in marks]
        summary = render.html(self._summary(marks), framed=True)
        return _PAGE.format(self.name, render.style(), Markup("\n").join([summary, *reports]))

    def _summary(self, marks: list[Mark]) -> Iterator[Block]:
        passed = sum(mark.status == PASSED for mark in marks)
        tone: Tone = "good" if marks and passed == len(marks) else "note"
        yield Header("Feedback", self.name, f"{passed} of {len(marks)} passed", tone)
        if self.failure:
            yield failure_message("warn", "", self.failure[1])
            return
        rows = [[m.exercise, m.status, str(m.cell or ""), m.reason] for m in marks]
        tones = [_TONES.get(mark.status) for mark in marks]
        yield Table(["Exercise", "Status", "Cell", "Why"], rows, [2], tones)
        yield Message(
            "note",
            "Each kernel was built and graded again from its cell, on new data. "
            "Where several cells attempt one exercise, the best counts.",
        )
        if self.strangers:
            yield Message("note", f"Not part of this marking: {wording.listing(self.strangers)}.")


@dataclass(frozen=True)
class Marks(Presentable):
    exercises: tuple[str, ...]
    submissions: tuple[Submission, ...]
    device: str
    seed: int
    archives: tuple[str, ...] = ()
    """In the folder, and not opened."""
    earlier: str = ""
    """Where the table that these marks replace has been kept."""

    def csv(self) -> str:
        rows = ([s.name, *(s.best(e).status for e in self.exercises)] for s in self.submissions)
        return "".join(map(csv_line, [["notebook", *self.exercises], *rows]))

    def blocks(self) -> Iterator[Block]:
        title = f"Marked {wording.count(len(self.submissions), 'notebook')}"
        yield Header(title, f"on {self.device}, with --seed {self.seed}")
        tallies = {e: Counter(s.best(e).status for s in self.submissions) for e in self.exercises}
        seen = [status for status in _BEST_FIRST if any(t[status] for t in tallies.values())]
        if tallies:
            rows = [[name, *(str(tally[s]) for s in seen)] for name, tally in tallies.items()]
            yield Table(["exercise", *seen], rows, range(1, len(seen) + 1))
        for each in self.submissions:
            if each.failure:
                problem = each.failure[1].problem.removeprefix(f"{each.name.split('/')[-1]} ")
                yield Message("warn", f"{each.name}: {problem}")
            for mark in () if each.failure else map(each.best, self.exercises):
                if mark.status in _FOR_A_PERSON:
                    yield Message("warn", f"{each.name}, {mark.exercise}: {mark.reason}")
        if self.archives:
            names = wording.listing(self.archives)
            yield Message("warn", f"Not opened: {names}.", "Unpack any that holds a submission.")
        if self.earlier:
            yield Message("note", f"The table that was there before is now {self.earlier}.")
        strangers: dict[str, list[str]] = {}
        for each in self.submissions:
            for name in each.strangers:
                strangers.setdefault(name[:60], []).append(each.name)
        if strangers:
            places = (
                f"{name} (in {', '.join(who[:3])}{' and others' if who[3:] else ''})"
                for name, who in sorted(strangers.items())[:_MOST_STRANGERS]
            )
            yield Message(
                "note",
                f"Attempted, but not among the exercises: {wording.listing(places)}.",
                "If they are your own, name their module with --exercises.",
            )
