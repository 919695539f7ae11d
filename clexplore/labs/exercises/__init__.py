"""The labs' exercises, by name: `--exercise exercises.saxpy`. Their solutions are not here."""

from clexplore.labs.exercise import Exercise
from clexplore.labs.exercises import cooperation, foundations, programs, tuning
from clexplore.model import wording

_IN_ORDER = (*foundations.EXERCISES, *cooperation.EXERCISES, *tuning.EXERCISES, *programs.EXERCISES)
ALL = {exercise.name: exercise for exercise in _IN_ORDER}


def __getattr__(name: str) -> Exercise:
    if name not in ALL:
        raise AttributeError(f"there is no exercise {name}.{wording.did_you_mean(name, ALL)}")
    return ALL[name]


def __dir__() -> list[str]:
    return list(ALL)
