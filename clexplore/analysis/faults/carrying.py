"""Carries from one step of a sequence to the next which elements nothing has written yet."""

from dataclasses import replace

import numpy as np

from clexplore.analysis.faults.passes import Written
from clexplore.model.launch import Launch, Memory
from clexplore.model.schedule import Copy, Schedule, uses_of
from clexplore.model.types import Array


class UnsetElements:
    """A step that was not wholly checked is taken to write all that it may: no false alarms."""

    def __init__(self) -> None:
        self._masks: dict[Memory, Array | None] = {}
        """Which elements are written; None if all are."""
        self._followed: int | None = None
        """The latest launch whose writes are in the masks already."""

    def _mask(self, memory: Memory) -> Array | None:
        if memory in self._masks or not memory.is_unset:
            return self._masks.get(memory)
        return np.broadcast_to(False, memory.data.shape)

    def _note(self, memory: Memory, mask: Array | None) -> None:
        self._masks[memory] = None if mask is None or mask.all() else mask

    def before(self, step: Launch, launch: Launch) -> tuple[Launch, Written]:
        """`launch` is the step on the data that it gets. Returns it as a check should see it."""
        marked: dict[Memory, Memory] = {}
        written: Written = {}
        for own, given in zip(step.memories(), launch.memories(), strict=True):
            mask = self._mask(own)
            marked[given] = replace(given, is_unset=mask is not None)
            if mask is not None:
                written[marked[given]] = mask
        return Schedule.of(launch).on(marked).launches[0], written

    def after(self, number: int, step: Launch, checked: Launch, written: Written) -> None:
        self._followed = number
        for own, given in zip(step.memories(), checked.memories(), strict=True):
            self._note(own, None if own.image else written.get(given))

    def passed(self, batch: Schedule) -> None:
        number = batch.first_launch
        for action in (step.action for step in batch.steps):
            is_launch = isinstance(action, Launch)
            if isinstance(action, Copy):
                mask, like = self._mask(action.source), action.target.data
                is_alike = mask is not None and mask.shape == like.shape
                self._note(action.target, mask if is_alike else None)
            elif not (is_launch and number == self._followed):
                self._masks |= {m: None for m, use in uses_of(action).items() if use.may_write}
            number += is_launch
