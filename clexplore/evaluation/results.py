"""Makes a `Run` of a trial."""

from dataclasses import replace
from functools import partial

from clexplore.binding.arguments import Bound
from clexplore.evaluation.trial import Trial
from clexplore.model.formula import Formula
from clexplore.model.launch import Launch, Memory
from clexplore.model.plan import Plan
from clexplore.model.run import Outputs, Run
from clexplore.model.schedule import Schedule
from clexplore.model.timing import Overheads

_NOT_LAUNCHED = "The kernel was not launched on the device, and no variable changed."


def make_run(trial: Trial, schedule: Schedule) -> Run:
    """`schedule` is the trial's, with inputs of its own."""
    data, launch = trial.data, schedule.launches[0]
    assert data
    prepared, execution, plan = data.prepared, data.execution, data.configuration.kept_plan()
    changed = [prepared.bound[name] for name in data.outputs]
    unchanged = {
        parameter.name: partial(prepared.bound[parameter.name].read, argument.data)
        for parameter, argument in launch.pairs()
        if isinstance(argument, Memory) and parameter.name not in data.outputs and execution
    }
    notes = [*prepared.notes, *data.notes, *([] if execution or trial.error else [_NOT_LAUNCHED])]

    def total(kind: str) -> int:
        return sum(event.duration_ns for event in trial.events if event.kind == kind)

    return Run(
        kernel_name=launch.signature.name,
        device=launch.device,
        ndrange=launch.ndrange,
        source_hash=launch.program.digest,
        timing=trial.timing,
        outputs=Outputs(data.outputs, unchanged),
        findings=trial.findings,
        printed=str(execution.stdout) if execution else trial.error.printed if trial.error else "",
        params=trial.params,
        verifications=trial.verifications,
        events=trial.events,
        overheads=Overheads(
            prepared.build.duration_ns if prepared.is_new_build else None,
            execution.wall_ns if execution else 0,
            total("upload"),
            total("download"),
        ),
        work=trial.work,
        warnings=prepared.build.warnings,
        notes=tuple(dict.fromkeys(notes)),
        shown=plan.show,
        check=trial.check,
        launch=launch,
        schedule=schedule,
        targets={bound.parameter.name: bound.value for bound in changed if not bound.is_new},
        plan=_on_original_inputs(plan, launch, changed),
        in_flags=plan.in_flags,
    )


def _on_original_inputs(plan: Plan, launch: Launch, changed: list[Bound]) -> Plan:
    """So that the plan means the same after a cell has written its results back."""
    variables, args = dict(plan.variables), dict(plan.args)
    arguments = {parameter.name: argument for parameter, argument in launch.pairs()}
    varying = {*plan.lets, *plan.defines, "global_size", "local_size", "num_groups"}
    for bound in changed:
        name, before = bound.parameter.name, bound.before
        if bound.is_new or before is None or not isinstance(kept := arguments[name], Memory):
            continue
        is_same_form = (kept.data.dtype, kept.data.shape) == (before.dtype, before.shape)
        original = kept.data if is_same_form else before.copy()
        variables |= {key: original for key, value in variables.items() if value is bound.value}
        if isinstance(args.get(name), Formula) and not plan.depends(args[name]) & varying:
            args[name] = replace(args[name], names=(), compute=lambda _, array=original: array)
    return replace(plan, variables=variables, args=args)
