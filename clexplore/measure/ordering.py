"""Which configurations to try first when there may not be time for all."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from clexplore.planning.plan import Choice
from clexplore.planning.space import choice_key

_FAILURE_PENALTY = 1.5
_UNTRIED_BONUS = 0.25


def promising(
    untried: Sequence[tuple[Choice, int | None]],
    tried: Sequence[tuple[Choice, float | None]],
    count: int,
) -> list[int]:
    """Indices into `untried`, whose entries are a choice and its group size.

    `tried` holds each earlier choice's time, or None if it failed. A configuration's logarithmic
    time is predicted as the sum of what each of its values has shown; a value not yet seen gets
    a bonus, and group sizes near 256 a head start.
    """
    logs = [math.log(max(time, 1)) for _, time in tried if time is not None]
    centre = statistics.fmean(logs) if logs else 0.0
    seen: dict[Any, list[float]] = defaultdict(list)
    for choice, time in tried:
        for value in choice_key(choice):
            seen[value].append(
                _FAILURE_PENALTY if time is None else math.log(max(time, 1)) - centre
            )
    effects = {value: (min(shown) + statistics.fmean(shown)) / 2 for value, shown in seen.items()}
    keys = [choice_key(choice) for choice, _ in untried]

    def predicted(index: int) -> float:
        group_size = untried[index][1]
        prior = 0.15 * abs(math.log2(group_size / 256)) if group_size else 0
        return prior + sum(effects.get(value, -_UNTRIED_BONUS) for value in keys[index])

    picked: list[int] = []
    for _ in range(min(count, len(untried))):
        picked.append(min((i for i in range(len(untried)) if i not in picked), key=predicted))
        for value in keys[picked[-1]]:
            effects.setdefault(value, 0.0)  # Its bonus is spent, which spreads the batch out.
    return picked
