"""The course: exercises and their grading, results recorded on a GPU, and the notebooks' copies."""

from clexplore.labs.exercise import Exercise, Rule
from clexplore.labs.recorded import beside, this_device

__all__ = ["Exercise", "Rule", "beside", "this_device"]
