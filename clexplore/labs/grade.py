"""The outcome of an exercise, and its report."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from clexplore.labs.exercise import Exercise
from clexplore.model import wording
from clexplore.model.check import Check
from clexplore.model.errors import Error
from clexplore.model.presentable import Presentable
from clexplore.model.run import Run
from clexplore.views import check as check_view
from clexplore.views import render
from clexplore.views import run as run_view
from clexplore.views.blocks import Block, Facts, Header, Message, Section, Tone
from clexplore.views.sweep import failure_message

MIME_TYPE = "application/vnd.clexplore.grade+json"
"""Under this key, a notebook's output holds the grade for `clexplore progress`."""

_TONES: dict[str, Tone] = {"passed": "good", "not checked": "warn", "failed": "bad"}


@dataclass(frozen=True, eq=False)
class Trial:
    """One test on the device."""

    label: str
    run: Run
    error: Error | None = None

    @property
    def is_untouched(self) -> bool:
        """The kernel wrote nothing at all, as a stub does."""
        return not self.error and not self.run.outputs


@dataclass(frozen=True)
class Ruling:
    demand: str
    problem: str = ""
    unknown: str = ""
    """Why the rule could not be judged."""

    @property
    def message(self) -> str:
        if self.unknown:
            return f"The kernel must {self.demand}, which could not be judged: {self.unknown}"
        return f"The answer is right, but the kernel must also {self.demand}. {self.problem}"


@dataclass(frozen=True, eq=False, repr=False)
class Grade(Presentable):
    exercise: Exercise
    trials: tuple[Trial, ...]
    """They stop at the first that fails."""
    shown: int
    """The trial that the report explains."""
    check: Check | None
    rulings: tuple[Ruling, ...]
    run: Run
    """Of the trial shown, with every finding of the grade."""
    extras: Run | None = None
    """That trial launched again, with the cell's other options."""
    remark: str = ""
    """Why a second opinion was asked for, and what it was."""

    @property
    def ok(self) -> bool:
        return self.run.ok

    @property
    def status(self) -> str:
        """`passed`, `failed`, or `not checked` for right answers that were not wholly checked."""
        kinds = {finding.kind for finding in self.run.findings if not finding.is_advice}
        return "passed" if not kinds else "not checked" if kinds == {"not-checked"} else "failed"

    @property
    def reason(self) -> str:
        """The first thing that keeps it from passing."""
        findings = [finding for finding in self.run.findings if not finding.is_advice]
        if self.is_stub:
            return "The kernel writes nothing."
        # A fault says more than the wrong answer that it causes.
        ranks = {"not-checked": 2, "wrong-result": 1}
        first = min(findings, key=lambda finding: ranks.get(finding.kind, 0), default=None)
        return first.message.partition("\n")[0] if first else ""

    @property
    def is_stub(self) -> bool:
        trial = self.trials[self.shown]
        return trial.is_untouched and not trial.run.ok and self.check is None

    @property
    def may_have_strayed(self) -> bool:
        """It may have written outside its arrays, and so damaged the worker."""
        return any(finding.kind == "out-of-bounds" for finding in self.run.findings)

    def blocks(self) -> list[Block]:
        return [*self._verdict(), *_folded_hints(self._hints), *self._extras()]

    def __str__(self) -> str:
        offer = Message("note", "For one hint at a time, call the exercise's hint().")
        return render.text([*self._verdict(), *([offer] if self._hints else []), *self._extras()])

    def _repr_mimebundle_(self, **_: object) -> dict[str, Any]:
        record = {"exercise": self.exercise.name, "status": self.status}
        return {"text/plain": str(self), MIME_TYPE: record}

    def __repr__(self) -> str:
        return f"<Grade {self.exercise.name}: {self.status}>"

    @property
    def _hints(self) -> Sequence[str]:
        return self.exercise.hints if self.status == "failed" else ()

    def _verdict(self) -> Iterator[Block]:
        trial = self.trials[self.shown]
        badges = {"failed": "not yet", "not checked": "right answers, but not fully checked"}
        yield Header(
            f"Exercise {self.exercise.name}",
            f"on {self.run.device.label}",
            badges.get(self.status, self.status),
            _TONES[self.status],
        )
        yield Facts(list(self._facts()))
        if trial.error:
            yield failure_message("bad", "", trial.error.explanation)
        elif self.is_stub:
            names = wording.listing(each.subject for each in trial.run.verifications)
            yield Message("bad", f"The kernel has not changed any element of {names} yet.")
        else:
            yield from run_view.problems(trial.run)
            yield from self._poison_note(trial.run)
        if self.check and (self.check.found_fault or not self.check.is_complete):
            yield from check_view.blocks(self.check)
        for ruling in self.rulings:
            if ruling.problem or ruling.unknown:
                yield Message("bad" if ruling.problem else "warn", ruling.message)
        if self.remark:
            yield Message("note" if self.ok else "warn", self.remark)
        yield from run_view.compiler_warnings(trial.run.warnings)

    def _facts(self) -> Iterator[tuple[str, str]]:
        yield "Task", self.exercise.task
        tests = (f"{'✓' if t.run.ok else '✗'} {t.label}" for t in self.trials)
        yield "Tests", "  ·  ".join(tests)
        trial = self.trials[self.shown]
        if self.status == "failed" and not any(ruling.problem for ruling in self.rulings):
            yield "Launch", f"for {trial.label}: {trial.run.ndrange}"
        if self.check and self.check.is_complete and not self.check.found_fault:
            scope = "every test" if trial.run.ok else "this test"
            yield "Faults", f"none: the checker ran every work-item of {scope}"
        # A kernel that breaks one rule may keep the others only by doing nothing that they judge.
        if self.ok:
            yield from (("Rule", f"✓ {ruling.demand}") for ruling in self.rulings)

    def _poison_note(self, run: Run) -> Iterator[Block]:
        got = [each.got for failure in run.verifications for each in failure.differences]
        poisoned = [v.subject for v in run.verifications if v.subject in run.plan.args]
        if poisoned and ("nan" in got or any(v.only_unwritten for v in run.verifications)):
            yield Message(
                "note",
                f"Before the launch, {wording.listing(poisoned)} held poison (NaN, or bytes of "
                "0xA5 for integers), so that what is never written cannot pass by luck.",
            )

    def _extras(self) -> Iterator[Block]:
        if self.extras:
            advice = tuple(finding for finding in self.extras.findings if finding.is_advice)
            untold = replace(
                self.extras, findings=advice, verifications=(), check=None, warnings=(), printed=""
            )
            _, *body = run_view.report(untold)
            yield Section(f"The launch with {self.trials[self.shown].label}", body)


def _folded_hints(hints: Sequence[str]) -> list[Block]:
    """Each hint is folded inside the one before, so they can only be opened one at a time."""
    inner: list[Block] = []
    for number, hint in reversed(list(enumerate(hints, 1))):
        title = f"Hint {number} of {len(hints)}"
        inner = [Section(title, [Message("note", hint), *inner], folded=True)]
    return inner
