"""The labs' exercises, by name: `--exercise exercises.saxpy`. Their solutions are not here."""

from clexplore.labs.exercise import Exercise
from clexplore.labs.exercises import cooperation, foundations, tuning
from clexplore.model import wording

ALL = {e.name: e for e in (*foundations.EXERCISES, *cooperation.EXERCISES, *tuning.EXERCISES)}


def __getattr__(name: str) -> Exercise:
    if name not in ALL:
        raise AttributeError(f"there is no exercise {name}.{wording.did_you_mean(name, ALL)}")
    return ALL[name]


def __dir__() -> list[str]:
    return list(ALL)
