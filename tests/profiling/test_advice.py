"""Advice is given where it is due, at its line, and nowhere else."""

from collections import Counter

import numpy as np

from clexplore.model.program import Excerpt
from clexplore.model.trace import Activity, Trace
from clexplore.profiling.advice import BuildMade, Evidence, RoundTrips, findings

KERNEL = Activity("kernel", "k", origin=Excerpt(1, "k()"))
WAIT = Activity("wait", "finish", -1, origin=Excerpt(2, "finish()"))
DOWN = Activity("download", "buffer", nbytes=2**22, origin=Excerpt(3, "get()"))
UP = Activity("upload", "buffer", nbytes=2**22, origin=Excerpt(4, "set()"))
BUILD = Activity("build", "program", -1, origin=Excerpt(5, "build()"))


def advice(steps, **evidence):
    """Steps are activities with their microseconds, one after another."""
    ends = np.cumsum([1000 * length for _, length in steps])
    trace = Trace.of([each for each, _ in steps], [0, *ends[:-1]], ends)
    return {each.kind: each for each in findings(Evidence(trace, int(ends[-1]), **evidence))}


def test_bad_habits_are_found_at_their_lines(profiled, cpu):
    found = {each.kind: each for each in profiled("bad_habits", cpu)[0].findings}
    for kind in ("rebuilt", "round-trip", "wait-after-launch", "launch-bound"):
        assert found[kind].is_advice and found[kind].line == found[kind].excerpts[0].line
    assert "build(" in found["rebuilt"].excerpts[0].text and "2 times" in found["rebuilt"].message
    assert "16 KiB" in found["round-trip"].message and "5 times" in found["round-trip"].message
    for kind in ("round-trip", "wait-after-launch", "launch-bound"):
        assert found[kind].excerpts[0].text.endswith(f"# {kind}")


def test_one_changed_element_is_no_round_trip(profiled, cpu):
    kinds = {each.kind for each in profiled("good_habits", cpu)[0].findings}
    assert not kinds & {"rebuilt", "round-trip", "wait-after-launch", "pageable"}


def test_data_that_is_sometimes_changed_is_no_round_trip():
    steps = [(DOWN, 10), (UP, 10)] * 4
    for same, is_told in ((4, True), (3, False)):
        trips = RoundTrips(Counter({(0, 1): 4}), Counter({(0, 1): same}))
        assert ("round-trip" in advice(steps, trips=trips)) == is_told


def test_waits_matter_only_if_they_cost_and_nothing_is_read():
    assert advice([(KERNEL, 100), (WAIT, 20)] * 50)["wait-after-launch"].line == 2
    assert advice([(KERNEL, 10_000), (WAIT, 20)] * 50) == {}
    assert "wait-after-launch" not in advice([(KERNEL, 100), (WAIT, 20), (DOWN, 5)] * 50)
    assert advice(([(KERNEL, 100)] * 10 + [(WAIT, 20)]) * 50) == {}


def test_the_hosts_other_work_is_blamed_neither_on_the_wait_nor_on_launching():
    starts = np.repeat(np.arange(50) * 10**7, 2)
    trace = Trace.of([KERNEL, WAIT] * 50, starts, starts + 10**5)
    (found,) = findings(Evidence(trace, 5 * 10**8))
    assert "what the host does in between" in found.remedy


def test_a_few_contexts_may_each_build_a_program():
    def builds(*contexts):
        made = [BuildMade(0, 10**6, 0, 0, ("k",), context) for context in contexts]
        return advice([(BUILD, 1000)] * len(made), builds=made)

    assert builds(1, 2) == {} and "rebuilt" in builds(1, 2, 2)
    assert "in 4 contexts" in builds(1, 2, 3, 4)["rebuilt"].message


def test_a_build_in_between_does_not_hide_a_launch_bound_loop():
    loop = [(KERNEL, 2), (WAIT, 10)] * 50
    assert advice([*loop, (BUILD, 10**6), *loop])["launch-bound"].line == 1


def test_programs_that_differ_in_numbers_alone():
    def builds(likeness):
        return [BuildMade(0, 10**6, number, likeness(number), ("k",)) for number in range(5)]

    steps = [(BUILD, 1000)] * 5
    assert "only numbers" in advice(steps, builds=builds(lambda _: 0))["rebuilt"].message
    assert advice(steps, builds=builds(lambda number: number)) == {}


def test_pageable_transfers_matter_only_beside_short_kernels():
    assert advice([(UP, 500), (KERNEL, 1000)], pageable={0})["pageable"].line == 4
    assert advice([(UP, 500), (KERNEL, 100_000)], pageable={0}) == {}
    assert advice([(UP, 500), (KERNEL, 1000)]) == {}
