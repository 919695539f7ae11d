"""Makes a `Run` of a trial."""

from dataclasses import replace
from functools import partial
from hashlib import sha256

from clexplore.analysis import sequence_advice
from clexplore.binding.arguments import Bound
from clexplore.evaluation.trial import Trial
from clexplore.model.formula import Formula
from clexplore.model.launch import Memory
from clexplore.model.plan import Plan
from clexplore.model.run import Outputs, Run
from clexplore.model.schedule import Schedule
from clexplore.model.timing import Overheads
from clexplore.model.types import Array

_NOT_LAUNCHED = "The kernel was not launched on the device, and no variable changed."
_STOPPED = "The run was stopped before the faulty launch, and no variable changed."


def make_run(trial: Trial, schedule: Schedule) -> Run:
    """`schedule` is the trial's, with inputs of its own."""
    data, launch = trial.data, schedule.launches[0]
    assert data
    prepared, execution, plan = data.prepared, data.execution, data.configuration.kept_plan()
    changed = [prepared.bound[name] for name in data.outputs]
    kept = dict(zip(prepared.schedule.uses, schedule.uses, strict=True))
    inputs = {
        # A pipeline's argument may never have reached the device.
        name: kept[bound.argument].data if bound.argument in kept else bound.argument.data.copy()
        for name, bound in prepared.bound.items()
        if isinstance(bound.argument, Memory) and not bound.is_new
    }
    unchanged = {
        name: partial(prepared.bound[name].read, contents)
        for name, contents in inputs.items()
        if name not in data.outputs and execution
    }
    notes = [*filter(None, [trial.tried]), *prepared.notes, *data.notes]
    if not execution and not trial.error:
        notes.append(_STOPPED if plan.is_sequence else _NOT_LAUNCHED)
    advice = (
        sequence_advice.advise(trial.trace, schedule.timed)
        if plan.is_sequence and trial.trace
        else ()
    )
    digests = dict.fromkeys(each.program.digest for each in dict.fromkeys(schedule.launches))

    def total(kind: str) -> int:
        return sum(event.duration_ns for event in trial.events if event.kind == kind)

    return Run(
        kernel_name=plan.function.name if plan.function else launch.signature.name,
        device=launch.device,
        ndrange=launch.ndrange,
        source_hash="".join(digests)
        if len(digests) == 1
        else sha256("".join(digests).encode()).hexdigest(),
        timing=trial.timing,
        outputs=Outputs(data.outputs, unchanged),
        findings=(*trial.findings, *advice),
        printed=str(execution.stdout) if execution else trial.error.printed if trial.error else "",
        params=trial.params,
        verifications=trial.verifications,
        events=trial.events,
        overheads=Overheads(
            prepared.build_ns,
            execution.wall_ns if execution else 0,
            total("upload"),
            total("download"),
        ),
        work=trial.work,
        warnings=prepared.warnings,
        notes=tuple(dict.fromkeys(notes)),
        shown=plan.show,
        check=trial.check,
        launch=launch,
        schedule=schedule,
        targets={bound.parameter.name: bound.value for bound in changed if not bound.is_new},
        plan=_on_original_inputs(plan, inputs, changed),
        trace=trial.trace,
        is_sequence=plan.is_sequence,
        ends={
            name: kept[end]
            for name, end in prepared.ends.items()
            if name in data.outputs and end in kept
        },
        in_flags=plan.in_flags,
    )


def _on_original_inputs(plan: Plan, inputs: dict[str, Array], changed: list[Bound]) -> Plan:
    """So that the plan means the same after a cell has written its results back."""
    variables, args = dict(plan.variables), dict(plan.args)
    varying = {*plan.lets, *plan.defines, "global_size", "local_size", "num_groups"}
    for bound in changed:
        name, before = bound.parameter.name, bound.before
        if bound.is_new or before is None:
            continue
        is_same_form = (inputs[name].dtype, inputs[name].shape) == (before.dtype, before.shape)
        original = inputs[name] if is_same_form else before.copy()
        variables |= {key: original for key, value in variables.items() if value is bound.value}
        if isinstance(args.get(name), Formula) and not plan.depends(args[name]) & varying:
            args[name] = replace(args[name], names=(), compute=lambda _, array=original: array)
    return replace(plan, variables=variables, args=args)
