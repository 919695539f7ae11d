"""The space against a plain listing of the same choices. Nothing is built."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from clexplore import OptionError
from clexplore.cell import reader
from clexplore.cell.values import make_plan
from clexplore.model.point import Point
from clexplore.model.program import Source
from clexplore.planning.resolver import Resolver
from clexplore.planning.space import explore_space

CHOICES = {"A": [0, 1, 2, 3], "B": [4, 1, 2], "C": [1, 2**20, 2**31], "D": [0.5, 2.0], "E": [-3, 5]}
CONDITIONS = [
    "A < B",
    "A and B % A == 0",
    "A == 0 or 8 // A > B",
    "not (A == 1 and E < 0)",
    "1 < A + B <= 4",
    "max(A, B) > min(E, 3)",
    "(A > 1) + (B > 1) + (E > 0) == 2",
    "C * C * C > 2**70",
    "A in (1, 3) if D > 1 else B != 1",
    "isinstance(B, int) and B > 1",
    "str(A) < str(B)",
    "E ** -1 < D",
    "E // 2 + E % 2 < A",
    "1 << (20 * A + B) > C",
    "~(A > 1) == -1",
    "np.log2(B) < A",
]


def space_of(cpu, line, **variables):
    plan = make_plan(reader.read(f"{line} --device {cpu.family}"), Source("kernel"), variables)
    return explore_space(Resolver(plan))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@given(st.lists(st.sampled_from(CONDITIONS), max_size=3))
def test_it_holds_what_python_would_keep_in_the_same_order(cpu, conditions):
    everything = (dict(zip(CHOICES, v, strict=True)) for v in itertools.product(*CHOICES.values()))
    kept = [Point(p) for p in everything if all(eval(c, {**p, "np": np}) for c in conditions)]
    line = " ".join(
        [*(f"-D {n}={v}" for n, v in CHOICES.items()), *(f"--where {c}" for c in conditions)]
    )
    if not kept:
        with pytest.raises(OptionError, match="leaves no configuration"):
            space_of(cpu, line)
        return
    space = space_of(cpu, line)
    assert (space.size, list(space)) == (len(kept), kept)
    assert space.numbers(kept) == list(range(len(kept)))
    assert space.options("B") == [b for b in CHOICES["B"] if any(p["B"] == b for p in kept)]
    others = [kept[0] | {"A": a} for a in (0, 1, 2, 3, 9)]
    assert [number >= 0 for number in space.numbers(others)] == [p in kept for p in others]


def test_a_million_million_points_are_counted_and_numbered(cpu):
    line = " ".join(f"-D P{n}=range(10)" for n in range(12))
    space = space_of(cpu, f"{line} --where P0 < P1 and P1 < P11 --where (P4 + P5) % 2 == 0")
    assert space.size == 120 * 50 * 10**7
    numbers = np.random.default_rng(0).integers(space.size, size=50)
    points = space.points(numbers)
    assert all(p["P0"] < p["P1"] < p["P11"] and (p["P4"] + p["P5"]) % 2 == 0 for p in points)
    assert space.numbers(points) == numbers.tolist()


def test_conditions_read_derived_names_text_and_choices_that_depend_on_others(cpu):
    space = space_of(
        cpu,
        "-D T=[float, int] -D W=[1, 2, 4] -D V=([1, W] if W > 1 else 1) -D AREA=W*V --global 64 "
        "--local [8 * W, 16] --where AREA < 16 and local_size > 8 --where T == 'int' or W == 2",
    )
    assert [tuple(point.values()) for point in space if point["T"] == "int"][:2] == [
        ("int", 1, 16),
        ("int", 2, 1, 16),
    ]
    assert space.size == 4 + 1 + 4 + 2 and space.numbers(list(space)) == list(range(11))


def test_an_empty_space_names_the_condition_that_emptied_it(cpu):
    with pytest.raises(OptionError, match=r"--where A \+ B > 9 leaves no configuration"):
        space_of(cpu, "-D A=range(6) -D B=range(9) --where B < 5 --where A + B > 9 --where A > 1")


def test_a_condition_may_be_guarded_by_another_and_a_typo_is_an_error(cpu):
    assert space_of(cpu, "-D A=[0, 2] -D B=[3, 4] --where A --where B % A == 0").size == 1
    with pytest.raises(OptionError, match="AA, which is not defined"):
        space_of(cpu, "-D A=[0, 2] --where A < AA")
    with pytest.raises(OptionError, match="not an array"):
        space_of(cpu, "-D A=[0, 2] --where A < x", x=np.arange(2))


@pytest.mark.parametrize("line", ["-D A=range(10**12)", "--global 8 --local range(10**30)"])
def test_too_many_choices_are_refused_at_once(cpu, line):
    with pytest.raises(OptionError, match="more than 1,000,000 choices"):
        space_of(cpu, line)
