"""Examines a kernel on one device, built one way: its answers, then its faults and its rules."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache

import numpy as np

from clexplore.analysis.faults import PRIVATE
from clexplore.evaluation.evaluator import Evaluator
from clexplore.labs.access_log import AccessLog, Undecided, access_logs
from clexplore.labs.cases import Case, make_case
from clexplore.labs.exercise import Exercise, ExerciseError, Rule
from clexplore.labs.grade import Grade, Ruling, Trial
from clexplore.labs.rules import first_of
from clexplore.labs.unset import unset_variable
from clexplore.model.check import Check
from clexplore.model.errors import KernelTimeout, LaunchError, OptionError
from clexplore.model.findings import Finding
from clexplore.model.formula import from_function
from clexplore.model.inspection import Traffic
from clexplore.model.plan import Plan
from clexplore.model.progress import Progress
from clexplore.model.run import Run
from clexplore.planning.scope import MISSING

# Tests are small, so this is seldom used up: a busy machine should be slower, not stricter.
_CHECK_BUDGET_S = 20.0


def examine(exercise: Exercise, plan: Plan, seed: int, report: Progress) -> tuple[Grade, Case]:
    """With the test that its report explains. One seed gives one set of tests."""
    rng = np.random.default_rng(seed)
    all_sizes = list(exercise.draw_sizes(rng))
    steps = len(all_sizes) + 2
    cases: list[Case] = []
    trials: list[Trial] = []
    for done, sizes in enumerate(all_sizes):
        report(done, steps, "Testing")
        cases.append(make_case(exercise, plan, sizes, rng))
        trials.append(_try(cases[-1]))
        if not trials[-1].run.ok:
            break
    is_right = trials[-1].run.ok

    report(steps - 2, steps, "Looking for faults")
    check, shown = None, 0 if is_right else len(cases) - 1
    if is_right:
        shown, check = _first_faulty(cases)
    elif not isinstance(trials[-1].error, KernelTimeout):
        check = _check(cases[-1])
        if trials[0].is_untouched and not check.found_fault:
            check = None  # A stub has nothing to be cleared of.

    report(steps - 1, steps, "Judging the rules")
    is_sound = is_right and check is not None and not check.found_fault
    rulings = tuple(_rulings(exercise, cases[0], trials[0].run)) if is_sound else ()
    run = replace(trials[shown].run, findings=_findings(trials[shown].run, check, rulings))
    return Grade(exercise, tuple(trials), shown, check, rulings, run), cases[shown]


def _try(case: Case) -> Trial:
    with Evaluator.alone() as evaluator:
        trial = evaluator.evaluate(case.configuration)
        if isinstance(trial.error, LaunchError):
            raise trial.error.extend(f"This was the exercise's test with {case.label}.")
        if trial.error and trial.status not in ("crashed", "timeout"):
            raise trial.error
        run = evaluator.result(trial)
    if trial.error:
        run = replace(run, findings=(Finding("wrong-result", None, str(trial.error)),))
    return Trial(case.label, run, trial.error)


def _check(case: Case) -> Check:
    with Evaluator.alone() as evaluator:
        check = evaluator.check(case.configuration, _CHECK_BUDGET_S)
        is_open = any(
            c.subject == PRIVATE and c.groups < check.total_groups for c in check.coverage
        )
        if is_open and not check.found_fault:
            fault = unset_variable(case.configuration.prepare().launch)
            return replace(check, faults=(fault,)) if fault else check
    return check


def _first_faulty(cases: list[Case]) -> tuple[int, Check]:
    """The first test with a fault; else the first that was not wholly checked; else the first."""
    checks = []
    for index, case in enumerate(cases):
        checks.append(check := _check(case))
        if check.found_fault:
            return index, check
    return min(enumerate(checks), key=lambda pair: pair[1].is_complete)


def _rulings(exercise: Exercise, case: Case, run: Run) -> Iterator[Ruling]:
    """Each kind of evidence takes a build of its own, so it is gathered only if a rule asks."""

    @cache
    def traffic() -> Traffic:
        assert run.launch
        found = Evaluator().inspect(replace(run, is_sequence=False), ["traffic"]).traffic
        assert found is not None
        if unknown := found.unavailable or "; ".join(found.uncounted):
            raise Undecided(unknown)
        return found

    @cache
    def logs() -> list[AccessLog]:
        assert run.schedule
        return [replace(log, offered=case.inputs) for log in access_logs(run.schedule.launches)]

    def problems(rule: Rule) -> Iterator[str | None]:
        formula = from_function(rule.problem, f"{exercise.name}'s rule: ")
        known = {"traffic": traffic()} if "traffic" in formula.names else {}
        for log in logs() if "access_log" in formula.names else [MISSING]:
            given = {**known, "access_log": log}
            yield case.configuration.scope.evaluate(formula, lambda n, g=given: g.get(n, MISSING))  # type: ignore[misc]

    for rule in exercise.rules:
        try:
            yield Ruling(rule.demand, first_of(problems(rule)) or "")
        except Undecided as why:
            yield Ruling(rule.demand, unknown=why.problem)
        except OptionError as error:
            raise ExerciseError(error.problem, *error.remedies) from None


def _findings(run: Run, check: Check | None, rulings: tuple[Ruling, ...]) -> tuple[Finding, ...]:
    findings = [*run.findings, *(check.findings if check else ())]
    if check and not check.is_complete and not check.findings:
        limit = next((c.limit for c in check.coverage if c.limit and not c.is_extra), "")
        findings.append(Finding("not-checked", None, f"The check for faults was partial: {limit}."))
    for ruling in rulings:
        if ruling.problem or ruling.unknown:
            kind = "wrong-result" if ruling.problem else "not-checked"
            findings.append(Finding(kind, None, ruling.message))
    return tuple(findings)
