"""Every faulty kernel is found at its line, and no valid one raises an alarm.

Builds are slow on real CPU runtimes, so each gets only some of the kernels. With
CLEXPLORE_SIMULATOR=0 the default one gets all, as a GPU always does.
"""

import pytest

from clexplore.analysis import faults
from clexplore.views import check as view
from clexplore.views import render
from tests.analysis.check_kernels import FAULTY, UNSET_LOCAL, VALID
from tests.analysis.device_kernels import (
    BEYOND_THE_SIMULATOR,
    EASILY_DOUBTED,
    EASILY_MISSED,
    NOT_FOLLOWED,
)
from tests.support import device_of

# Each of these ends long before the budget does.
BUDGET_S = 120
BUGS = {
    f"{kind}: {name}": (kind, case)
    for kind, cases in FAULTY.items()
    for name, case in cases.items()
}
ON_EVERY_CPU = [
    "out-of-bounds: far away",
    "data-race: second barrier of a tiling",
    "barrier-divergence: uneven loop",
    "barrier-divergence: in a helper from each branch",
    "division-by-zero: vector",
    "misaligned: cast",
]


def places(names, on_every_cpu):
    return [
        *((place, name) for place in ("simulator", "quick", "gpu") for name in names),
        *((place, name) for place in ("pocl", "intel") for name in on_every_cpu),
    ]


@pytest.fixture
def check(place, quick):
    device = quick if place == "quick" else device_of(place)
    checker = "simulator" if place == "simulator" else "device"
    return lambda case, mended=False: faults.check(case.launch(device, mended), BUDGET_S, checker)


def assert_found(check, kind, case):
    assert [(finding.kind, finding.line) for finding in check.findings] == [(kind, case.line)]
    (finding,) = check.findings
    assert case.says in f"{finding.message} {finding.remedy}"
    assert any("//!" in excerpt.text for excerpt in finding.excerpts)
    assert "Groups of the launch" in render.page(view.blocks(check))


def assert_clean(check):
    assert check.findings == ()
    assert check.is_complete


@pytest.mark.parametrize(("place", "name"), places(BUGS, ON_EVERY_CPU))
def test_a_bug_gives_one_finding_at_its_line(check, place, name):
    kind, case = BUGS[name]
    if place == "simulator" and name.endswith("in a helper from each branch"):
        pytest.skip("only the device tells two calls of one barrier apart")
    found = check(case)
    if place == "simulator" or kind != "uninitialized":
        assert_found(found, kind, case)
    elif name.partition(": ")[2] in UNSET_LOCAL:
        assert [(finding.kind, finding.line) for finding in found.findings] == [(kind, case.line)]
    else:
        assert not found.found_fault
        assert "unset private values: not looked for" in render.text(view.blocks(found))


@pytest.mark.parametrize("place", ["quick", "gpu"])
@pytest.mark.parametrize("name", BUGS)
def test_its_mended_twin_is_clean(check, name):
    _, case = BUGS[name]
    assert case.source(mended=True) != case.source()
    assert_clean(check(case, mended=True))


@pytest.mark.parametrize(("place", "name"), places(VALID, ["asynchronous copy", "OpenCL C 2.0"]))
def test_an_awkward_valid_kernel_is_clean(check, name):
    assert_clean(check(VALID[name]))


@pytest.mark.parametrize(
    ("place", "name"),
    [
        *(("intel", name) for name in BEYOND_THE_SIMULATOR),
        *((place, name) for place in ("quick", "gpu") for name in EASILY_MISSED),
    ],
)
def test_the_device_alone_finds_the_bug_and_passes_its_twin(check, name):
    kind, case = (BEYOND_THE_SIMULATOR | EASILY_MISSED)[name]
    assert_found(check(case), kind, case)
    assert_clean(check(case, mended=True))


@pytest.mark.parametrize("place", ["quick", "gpu"])
@pytest.mark.parametrize("name", EASILY_DOUBTED)
def test_the_device_follows_an_unusual_valid_kernel(check, name):
    assert_clean(check(EASILY_DOUBTED[name]))


@pytest.mark.parametrize("place", ["intel"])
def test_pointers_to_private_arrays_do_not_crash_the_vectoriser(check):
    _, case = EASILY_MISSED["a pointer in a struct"]
    assert_clean(check(case, mended=True))


@pytest.mark.parametrize("place", ["quick", "gpu"])
@pytest.mark.parametrize("name", NOT_FOLLOWED)
def test_a_limit_is_named_at_its_line_and_is_neither_a_fault_nor_clean(check, name):
    case = NOT_FOLLOWED[name]
    found = check(case)
    (finding,) = found.findings
    assert (finding.kind, finding.line) == ("not-checked", case.line)
    assert case.says in finding.message
    assert not found.is_complete
