"""Strategies on made-up times, with no device."""

import statistics

import pytest

from clexplore.planning.axes import Axis
from clexplore.planning.lattice import Lattice
from clexplore.planning.space import Space
from clexplore.tuning.strategies import AtRandom, Modelled, Strategy


def grid(*widths):
    return Space([Axis(f"P{i}", range(n)) for i, n in enumerate(widths)], Lattice.of(widths))


def bowl(point):
    """Least at all threes. Half the space fails."""
    return None if point["P0"] > 3 else 100 * (1 + sum((v - 3) ** 2 for v in point.values()) / 8)


def search(strategy, space, tries, batch=1):
    order = []
    while len(order) < tries and (numbers := strategy.ask(batch)):
        for number, point in zip(numbers, space.points(numbers), strict=True):
            strategy.tell(number, bowl(point))
        order += numbers
    return order


@pytest.mark.parametrize("kind", [Strategy, AtRandom, Modelled])
@pytest.mark.parametrize("batch", [1, 7])
def test_every_point_is_given_once_but_none_that_was_told_of(kind, batch):
    space = grid(6, 5)
    strategy = kind(space) if kind is Strategy else kind(space, 0)
    strategy.tell(4, 100)
    assert sorted(search(strategy, space, 99, batch)) == [n for n in range(30) if n != 4]


@pytest.mark.parametrize("kind", [AtRandom, Modelled])
def test_a_seed_repeats_the_search(kind):
    space = grid(8, 8, 8, 8)
    first, again, other = (search(kind(space, seed), space, 20, 4) for seed in (1, 1, 2))
    assert first == again != other


def test_the_model_finds_the_least_of_a_quarter_of_a_million_and_learns_what_fails():
    space, found, failing = grid(*[8] * 6), [], []
    for seed in range(3):
        times = [*map(bowl, space.points(search(Modelled(space, seed), space, 120, 8)))]
        found.append(min(filter(None, times)))
        failing.append(times[40:].count(None) / 80)
    assert statistics.median(found) == 100 and max(failing) < 0.35
