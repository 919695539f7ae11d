"""What can be learned about an output beyond its values: its inputs, its source, and reruns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from clexplore.measure.deviation import FEW_ULPS, Deviation
from clexplore.measure.strays import Roundings
from clexplore.model.types import Array


@dataclass(frozen=True)
class Evidence:
    """What is known of the kernel behind an output. Each rerun gives None if it cannot be done."""

    inputs: Sequence[Array] = ()
    """The floats in its arrays."""
    scalars: Sequence[Array] = ()
    has_loops: bool = True
    has_atomics: bool = False
    approximation: str = ""
    """A function that it calls, of which no full accuracy is promised."""
    scaled: Callable[[float], Array | None] = lambda _: None
    """The output, after multiplying every input array of floats by a factor."""
    nudged: Callable[[], Array | None] = lambda: None
    """The output, after moving each constant that had to be rounded by an ULP."""
    exact: Callable[[], "tuple[Array, Evidence] | None"] = lambda: None
    """The output of a build with exact functions, and what is known of that build."""
    roundings: Roundings = field(default_factory=Roundings)
    through_half: Callable[[], str] = lambda: ""
    """A place where it rounds a value to half or the like, and uses that."""
    may_round: bool = False
    """Its text suggests such places. Looking for them takes longer."""
    has_nothing_to_scale: bool = False

    def seen_through(self, part: Callable[[Array], Array]) -> "Evidence":
        """For a part or another form of the output."""

        def seen(output: Array | None) -> Array | None:
            return None if output is None else part(output)

        def exact() -> "tuple[Array, Evidence] | None":
            found = self.exact()
            return found and (part(found[0]), found[1].seen_through(part))

        return replace(
            self,
            exact=exact,
            roundings=self.roundings.seen_through(seen),
            scaled=lambda factor: seen(self.scaled(factor)),
            nudged=lambda: seen(self.nudged()),
        )


def data_size(deviation: Deviation, evidence: Evidence) -> float:
    return max(map(largest_of, [deviation.wanted, *evidence.inputs]))


def slight_error(deviation: Deviation, evidence: Evidence) -> float:
    """A few ULP of the largest value in the data. It costs a pass over every array."""
    return FEW_ULPS * deviation.eps * data_size(deviation, evidence)


def largest_of(array: Array) -> float:
    """The largest finite magnitude."""
    largest = max(float(array.max()), -float(array.min()))
    if np.isfinite(largest):
        return largest
    return float(np.abs(array[np.isfinite(array)]).max(initial=0))
