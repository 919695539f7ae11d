"""Every faulty kernel is found at its line, and no valid one raises an alarm."""

import pytest

from clexplore.analysis import faults
from clexplore.views import check as view
from clexplore.views import render
from tests.analysis.check_kernels import FAULTY, VALID

# Each of these ends long before the budget does.
BUDGET_S = 120
BUGS = [
    pytest.param(kind, case, id=f"{kind}: {name}")
    for kind, cases in FAULTY.items()
    for name, case in cases.items()
]


@pytest.mark.parametrize(("kind", "case"), BUGS)
def test_a_bug_gives_one_finding_at_its_line(simulator, kind, case):
    check = faults.check(case.launch(simulator), BUDGET_S)
    assert [(finding.kind, finding.line) for finding in check.findings] == [(kind, case.line)]
    (finding,) = check.findings
    assert case.says in f"{finding.message} {finding.remedy}"
    assert any("//!" in excerpt.text for excerpt in finding.excerpts)
    assert "Work-items of group" in render.page(view.blocks(check)) or "copy" in finding.message


@pytest.mark.parametrize(("kind", "case"), BUGS)
def test_its_mended_twin_is_clean(simulator, kind, case):
    assert case.source(mended=True) != case.source()
    check = faults.check(case.launch(simulator, mended=True), BUDGET_S)
    assert check.findings == ()
    assert check.is_complete


@pytest.mark.parametrize("name", VALID)
def test_an_awkward_valid_kernel_is_clean(simulator, name):
    check = faults.check(VALID[name].launch(simulator), BUDGET_S)
    assert check.findings == ()
    assert check.is_complete
