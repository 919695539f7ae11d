"""Grades a kernel: its answers, then its faults and its rules."""

import contextlib
from dataclasses import replace

import numpy as np

from clexplore.evaluation.evaluator import Evaluator
from clexplore.evaluation.single import run_one
from clexplore.labs.cases import Case, check_options, make_case
from clexplore.labs.exercise import Exercise
from clexplore.labs.grade import Grade, Ruling, Trial
from clexplore.model.check import Check
from clexplore.model.errors import KernelFault, KernelTimeout, LaunchError
from clexplore.model.findings import Finding
from clexplore.model.formula import from_function
from clexplore.model.plan import Plan
from clexplore.model.progress import Progress, no_progress
from clexplore.model.run import Run
from clexplore.planning.scope import MISSING

# Tests are small, so this is seldom used up: a busy machine should be slower, not stricter.
_CHECK_BUDGET_S = 20.0


def grade(exercise: Exercise, plan: Plan, progress: Progress | None = None) -> Grade:
    """Raises only for a mistake in the cell, such as source that does not build."""
    check_options(exercise, plan)
    rng = np.random.default_rng()
    all_sizes = list(exercise.draw_sizes(rng))
    steps = len(all_sizes) + 2
    report = progress or no_progress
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

    report(steps - 1, steps, "Tracing memory accesses")
    is_sound = is_right and check is not None and not check.found_fault
    rulings = _rulings(exercise, cases[0], trials[0].run) if is_sound else ()
    extras = None if trials[shown].error else _extras(cases[shown])
    run = _summed_up(extras or trials[shown].run, trials[shown].run, check, rulings)
    return Grade(exercise, tuple(trials), shown, check, rulings, run, extras)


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
    return Evaluator().check(case.configuration, _CHECK_BUDGET_S)


def _first_faulty(cases: list[Case]) -> tuple[int, Check]:
    """The first test whose check is not wholly clean; failing that, the very first."""
    checks = []
    for index, case in enumerate(cases):
        checks.append(check := _check(case))
        if check.found_fault or not check.is_complete:
            return index, check
    return 0, checks[0]


def _rulings(exercise: Exercise, case: Case, run: Run) -> tuple[Ruling, ...]:
    if not exercise.rules:
        return ()
    traffic = Evaluator().inspect(run, ["traffic"]).traffic
    assert traffic is not None
    if unknown := traffic.unavailable or "; ".join(traffic.uncounted):
        return tuple(Ruling(rule.demand, unknown=unknown) for rule in exercise.rules)
    rulings = []
    for rule in exercise.rules:
        problem = case.configuration.scope.evaluate(
            from_function(rule.problem, f"{exercise.name}'s rule: "),
            lambda name: traffic if name == "traffic" else MISSING,
        )
        rulings.append(Ruling(rule.demand, problem or ""))
    return tuple(rulings)


def _extras(case: Case) -> Run | None:
    """An ordinary launch of the test, for a cell that asks for more than the grade."""
    plan = case.configuration.plan
    wishes = "show", "inspect", "watch", "baseline", "repeat", "slice_ms", "bytes", "flops", "cold"
    if any(map(plan.has, wishes)):
        # A racy kernel may fail only now; the grade stands without the extras.
        with contextlib.suppress(KernelFault, KernelTimeout):
            return run_one(case.configuration)
    return None


def _summed_up(run: Run, graded: Run, check: Check | None, rulings: tuple[Ruling, ...]) -> Run:
    """The run that `--as` keeps: it is ok only if the exercise is passed."""
    findings = [*graded.findings, *(check.findings if check else ())]
    if check and not check.is_complete and not check.findings:
        findings.append(Finding("not-checked", None, "The check for faults was only partial."))
    for ruling in rulings:
        if ruling.problem or ruling.unknown:
            kind = "wrong-result" if ruling.problem else "not-checked"
            findings.append(Finding(kind, None, ruling.message))
    # The cell writes outputs back into their targets, and the explorer needs the poison intact.
    targets = {name: np.array(target) for name, target in run.targets.items()}
    return replace(run, findings=tuple(findings), check=check, targets=targets)
