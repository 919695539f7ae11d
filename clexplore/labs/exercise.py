"""What an instructor writes: a task, its data, its answer and its hints."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.presentable import Presentable
from clexplore.views.blocks import Block, Header, Message


class ExerciseError(OptionError):
    """A mistake in the exercise itself, which no student can mend."""


@dataclass(frozen=True)
class Rule:
    """A demand on how the answer is reached, judged on the counts of memory accesses.

    `problem` says what breaks the rule, or gives nothing. It takes, by name, any of
    `access_log`, `traffic`, the sizes, the inputs, `local_size` and `num_groups`.
    """

    demand: str
    problem: Callable[..., str | None]


@dataclass(eq=False, repr=False)
class Exercise(Presentable):
    """A task for `--exercise`. Its functions take what they need by name.

    `sizes` gives each name a value for every test; a `range` stands for a random one of its
    values. The first test is the one that `rules` judge, so keep it small, but typical.
    `inputs` makes the arguments from `rng` and the sizes. `answer` gives the right value of each
    output from the sizes, the inputs, `local_size` and `num_groups`; outputs that are not also
    inputs start poisoned. `global_size` defaults to the first input array's shape, reversed, and
    is padded to a multiple of `local_size`. With `own_range`, the cell must give the NDRange.
    `steps` and `swap` launch the kernel in a loop, and the sizes in `macros` reach it as `-D`.
    """

    name: str
    task: str
    sizes: Mapping[str, Sequence[int | range]]
    inputs: Callable[..., Mapping[str, Any]]
    answer: Callable[..., Mapping[str, Any]]
    global_size: Any = None
    local_size: Any = None
    own_range: bool = False
    rtol: float | None = None
    atol: float | None = None
    timeout: float | None = None
    rules: Sequence[Rule] = ()
    hints: Sequence[str] = ()
    steps: Any = None
    swap: Sequence[str] = ()
    macros: Sequence[str] = ()
    _hints_given: int = field(default=0, init=False)

    def __post_init__(self) -> None:
        columns = self.sizes.values() if isinstance(self.sizes, Mapping) else [None]
        lengths = {len(column) if isinstance(column, list | tuple) else 0 for column in columns}
        if len(lengths) != 1 or 0 in lengths:
            raise OptionError(
                f"the sizes of the exercise {self.name} must be lists of one length.",
                'Give one value for each test, such as {"w": [33, 1], "h": [20, 7]}.',
            )
        if not (callable(self.inputs) and callable(self.answer)):
            raise OptionError(
                f"inputs and answer of the exercise {self.name} must be functions.",
                'Each gives a dict, such as lambda x: {"y": 2 * x}.',
            )
        if isinstance(self.hints, str):
            self.hints = [self.hints]
        if isinstance(self.swap, str) or (self.swap and (len(self.swap) != 2 or not self.steps)):
            raise OptionError(
                f"swap of the exercise {self.name} must be two names, and needs steps.",
                'Write, for example: steps=5, swap=("u", "next")',
            )
        if isinstance(self.macros, str) or set(self.macros) - set(self.sizes):
            raise OptionError(
                f"macros of the exercise {self.name} must be a list of names from its sizes."
            )

    def draw_sizes(self, rng: np.random.Generator) -> Iterator[dict[str, int]]:
        """The sizes of each test."""
        for values in zip(*self.sizes.values(), strict=True):
            drawn = (v[rng.integers(len(v))] if isinstance(v, range) else v for v in values)
            yield dict(zip(self.sizes, drawn, strict=True))

    def hint(self) -> None:
        """Print the next hint."""
        if self._hints_given == len(self.hints):
            print("There are no more hints." if self.hints else "This exercise has no hints.")
            self._hints_given = 0
            return
        self._hints_given += 1
        print(f"Hint {self._hints_given} of {len(self.hints)}: {self.hints[self._hints_given - 1]}")

    def blocks(self) -> list[Block]:
        demands = (Message("note", f"It must {rule.demand}.") for rule in self.rules)
        title = Header(f"Exercise {self.name}", wording.count(len(self.hints), "hint"))
        return [title, Message("note", self.task), *demands]

    def __repr__(self) -> str:
        return f"<Exercise {self.name}>"
