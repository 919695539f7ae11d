"""The two checkers agree, and an instrumented copy computes what the kernel does."""

import pytest

from clexplore.analysis import faults
from clexplore.analysis.inspection import counts
from clexplore.analysis.watch import watch
from tests.analysis import random_kernels


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("make", [random_kernels.control_flow, random_kernels.accesses])
def test_the_two_checkers_agree(simulator, make, seed):
    launch = make(seed).launch(simulator)
    ours, theirs = (
        {finding.kind for finding in faults.check(launch, 120, checker).findings}
        for checker in faults.CHECKERS
    )
    assert ours == theirs


@pytest.mark.parametrize("seed", range(3))
def test_every_copy_builds_and_computes_the_same(quick, seed):
    case = random_kernels.real_c(seed)
    if quick.is_simulator:  # It cannot run the wide integers that its own optimiser makes.
        case.options = {"build": "-cl-opt-disable"}
    launch = case.launch(quick)
    check = faults.check(launch, 120, "device")
    assert (check.findings, check.outputs) == ((), "same")
    assert not counts.count(launch).uncounted
    watched = watch(launch, (5,), 120)
    assert not watched.failure and not watched.cautions
