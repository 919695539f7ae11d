"""What planning hands to the evaluator."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from clexplore.binding.arguments import Bound
from clexplore.model.launch import Launch, Memory
from clexplore.model.program import Diagnostic
from clexplore.model.schedule import Schedule
from clexplore.model.timing import Work


@dataclass(frozen=True, eq=False)
class Prepared:
    """A schedule, with the way back from its arguments to the user's values."""

    schedule: Schedule
    bound: dict[str, Bound]
    work: Work
    notes: tuple[str, ...] = ()
    warnings: tuple[Diagnostic, ...] = ()
    build_ns: int | None = None
    """None if earlier builds were used again."""
    ends: Mapping[str, Memory] = field(default_factory=dict)
    """For a sequence that has run: the buffer in which each output ends."""
    fits_other_data: bool = True
    """Its steps would be the same for other values in the arrays."""
    returned: Any = None
    """By a pipeline's function, with NumPy arrays for its device arrays."""

    @property
    def launch(self) -> Launch:
        return self.schedule.launches[0]
