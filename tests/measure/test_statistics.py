"""The rules of measuring, on synthetic noise and with no device."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from clexplore.measure.interleaving import Interleaving, Rival
from clexplore.measure.statistics import median_interval
from clexplore.measure.stopping import StoppingRule
from clexplore.model.timing import Timing

# Each has a median of 1.
NOISES = {
    "quiet": lambda rng, n: 1 + 0.01 * rng.standard_normal(n),
    "skewed": lambda rng, n: np.exp(0.1 * rng.standard_normal(n)),
    "heavy-tailed": lambda rng, n: np.exp(0.03 * rng.standard_cauchy(n).clip(-50, 50)),
}


def sample_until_stopped(rule, draw):
    samples = []
    while not (reason := rule.verdict(samples, 0.0)):
        samples += list(1e6 * draw(rule.next_batch(len(samples))))
    return samples, reason


@pytest.mark.parametrize("noise", NOISES)
def test_the_interval_at_the_stop_covers_the_truth_about_95_times_in_100(noise):
    rng, covered = np.random.default_rng(1), 0
    for _ in range(1500):
        samples, _ = sample_until_stopped(StoppingRule(), lambda n: NOISES[noise](rng, n))
        low, high = median_interval(samples)
        covered += low <= 1e6 <= high
    assert 0.925 <= covered / 1500 <= 0.985


def test_the_interval_is_the_textbook_one():
    assert median_interval(range(1, 21)) == (6, 15)
    assert median_interval(range(1, 101)) == (40, 61)
    assert median_interval(range(1, 2001)) == (956, 1045)


def test_each_reason_to_stop():
    rng, rule = np.random.default_rng(0), StoppingRule()
    samples, reason = sample_until_stopped(rule, np.ones)
    assert (len(samples), reason) == (12, "tight")
    samples, reason = sample_until_stopped(rule, lambda n: np.exp(rng.standard_normal(n)))
    assert (len(samples), reason) == (400, "cap")
    assert rule.verdict([1, 2, 3], 1.0) is None
    assert rule.verdict([1, 2, 3], 3.1) == rule.verdict([1, 2, 3] * 2, 0.31) == "budget"
    assert replace(rule, resolution_ns=1000).verdict([5000, 6000] * 6, 0) == "tight"


def test_untrustworthy_times_get_a_warning():
    sound = Timing(1e6, (1e6, 1e6), (10**6,), 1000, "tight", wall_ns=1.1e6)
    assert sound.warnings == []
    assert "resolution" in replace(sound, median_ns=5000).warnings[0]
    assert "wall clock" in replace(sound, wall_ns=4e7).warnings[0]
    assert "wall clock" in replace(sound, wall_ns=2e5).warnings[0]


def race(times, seed, drift=0.0, **settings):
    rng, ticks = np.random.default_rng(seed), itertools.count()

    def rival(time):
        def sample(count):
            pace = 1 + drift * next(ticks)
            return [(int(time * pace * noise), 0) for noise in NOISES["skewed"](rng, count)]

        return Rival(sample, time)

    rivals = [rival(time) for time in times]
    made = Interleaving(list(rivals), 0.03, clock=lambda: 0.0, **settings)
    made.run()
    return rivals, [rivals.index(each) for each in made.tied()]


def test_identical_runners_tie_even_while_the_machine_slows_down():
    ties = sum(len(race([1e6] * 8, seed, drift=0.002)[1]) == 8 for seed in range(40))
    assert ties >= 38


def test_a_fifth_slower_is_told_apart_and_a_clear_loser_is_dropped_early():
    for seed in range(20):
        rivals, tied = race([1.2e6, 1e6, 5e6], seed)
        assert tied == [1]
        assert rivals[2].stopped == "dropped" and len(rivals[2].pairs) < len(rivals[1].pairs) / 5


def test_a_burst_of_noise_does_not_drop_a_good_runner():
    turns = itertools.count()
    unlucky = Rival(
        lambda n: [(10**6 * (3 if 1 <= next(turns) < 7 else 1), 0) for _ in range(n)], 1e6
    )
    steady = Rival(lambda n: [(10**6, 0)] * n, 1e6)
    unlucky.take_turn(1, discard=0)
    made = Interleaving([unlucky, steady], 0.03, clock=lambda: 0.0)
    made.run()
    assert len(made.tied()) == 2


def test_repeat_gives_exactly_so_many_launches():
    rivals, tied = race([1e6, 9e6], 0, repeat=7)
    assert ([len(rival.pairs) for rival in rivals], tied) == ([7, 7], [0])


def short_final(times, noise, seed, **settings):
    """The clock is the sum of the simulated launches, so slow kernels get few rounds."""
    rng, spent = np.random.default_rng(seed), [0.0]

    def rival(time):
        def sample(count):
            drawn = time * noise(rng, count)
            spent[0] += drawn.sum() / 1e9
            return [(int(each), 0) for each in drawn]

        return Rival(sample, time)

    rivals = [rival(time) for time in times]
    made = Interleaving(list(rivals), 0.03, clock=lambda: spent[0], **settings)
    made.run()
    return [rivals.index(each) for each in made.tied()], max(len(r.rounds) for r in rivals)


ROUGH = NOISES | {
    "rough": lambda rng, n: np.exp(0.4 * rng.standard_normal(n)),
    "stalling": lambda rng, n: NOISES["quiet"](rng, n) * np.where(rng.random(n) < 0.1, 30, 1),
}


@pytest.mark.parametrize("noise", ["skewed", "heavy-tailed", "rough", "stalling"])
@pytest.mark.parametrize(("count", "repeat"), [(20, None), (20, 3), (20, 7), (3, 4), (2, None)])
def test_identical_rivals_all_tie_95_times_in_100_in_a_short_final(noise, count, repeat):
    finals = [short_final([1e8] * count, ROUGH[noise], seed, repeat=repeat) for seed in range(100)]
    assert sum(len(tied) == count for tied, _ in finals) >= 95


def test_a_short_final_still_tells_a_real_difference():
    for seed in range(10):
        tied, rounds = short_final([1e8] + [1.12e8] * 19, NOISES["quiet"], seed)
        assert tied == [0] and 6 <= rounds <= 12


@pytest.mark.parametrize("stalled", [0, 1, 5], ids=["the leader", "its equal", "a loser"])
def test_one_stalled_launch_does_not_make_slow_rivals_tie(stalled):
    times = 1e4 * np.outer([1, 1.01, *np.linspace(2.5, 11, 12)], [1, 1.03, 0.98])
    times[stalled, 1] *= 200
    rivals = [Rival(None, np.median(rounds), rounds=list(rounds)) for rounds in times]
    assert Interleaving(rivals, 0.03).tied() == rivals[:2]
