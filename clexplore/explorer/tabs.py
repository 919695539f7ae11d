"""The views of `--inspect`, for the one choice that they were last worked out for."""

from collections.abc import Callable, Iterator

from clexplore.evaluation.evaluator import Evaluator
from clexplore.model.errors import Error
from clexplore.model.point import Point
from clexplore.model.run import Run
from clexplore.views import inspection as inspection_view
from clexplore.views.blocks import Block, Message, Section
from clexplore.views.check import finding_message
from clexplore.views.sweep import failure_message

Subject = tuple[Point, int | None]
"""A choice, and which of its launches if it has many."""


class Views:
    def __init__(self) -> None:
        self._run: Run | None = None
        self._blocks: dict[Subject, dict[str, list[Block]]] = {}

    def get(self, subject: Subject, name: str) -> list[Block] | None:
        return self._blocks.get(subject, {}).get(name)

    def sections(self, subject: Subject) -> Iterator[Block]:
        for name, blocks in list(self._blocks.get(subject, {}).items()):
            yield Section(name.capitalize(), blocks)

    def work_out(
        self, subject: Subject, name: str, evaluator: Evaluator, result: Callable[[], Run]
    ) -> None:
        if subject not in self._blocks:
            self._run, self._blocks = None, {subject: {}}
        try:
            self._run = evaluator.inspect(self._run or result(), [name], subject[1])
        except Error as error:
            self._blocks[subject][name] = [failure_message("bad", "", error.explanation)]
            return
        part = next(iter(self._run.parts.values()), None)
        run, which = (part, part.notes) if part else (self._run, ())
        self._blocks[subject][name] = [
            *(Message("note", note) for note in which),
            *inspection_view.view(run, name),
            *(finding_message(finding) for finding in run.findings if finding.is_advice),
        ]
