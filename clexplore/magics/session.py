"""What the magics do to a notebook: its variables, and its output."""

import builtins
import gc
from dataclasses import replace
from typing import Any

import numpy as np
from IPython.display import display

from clexplore.binding.writeback import temporaries, write_back
from clexplore.cell import reader
from clexplore.cell.dispatch import Outcome, dispatch
from clexplore.cell.values import make_plan
from clexplore.engine import discovery
from clexplore.evaluation.compare import compared
from clexplore.kernel import Kernel
from clexplore.model import wording
from clexplore.model.comparison import Comparison
from clexplore.model.errors import Cancelled, Error, OptionError
from clexplore.model.formula import expression
from clexplore.model.plan import Plan
from clexplore.model.program import Source
from clexplore.model.progress import no_progress
from clexplore.model.run import Run
from clexplore.model.sweep import Sweep
from clexplore.planning.scope import Scope
from clexplore.views import render
from clexplore.views import run as run_view
from clexplore.views import sweep as sweep_view
from clexplore.views.blocks import Block, Message
from clexplore.views.progress import notebook_progress, terminal_progress

_FIRST_SOURCE_LINE = 2


class Session:
    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._may_have_left_cycles = False
        self._last_plan: Plan | None = None
        self.explorers: dict[object, Any] = {}

    @property
    def _has_widgets(self) -> bool:
        return hasattr(self._shell, "kernel")

    def _variables(self) -> dict[str, Any]:
        # IPython's own names, such as `exit` and `Out`, are not the user's data.
        hidden = self._shell.user_ns_hidden
        return {
            name: value
            for name, value in self._shell.user_ns.items()
            if name not in hidden or hidden[name] is not value
        }

    def clkernel(self, line: str, cell: str | None) -> None:
        # Tracebacks and templates leave cycles that hold arrays, and Python's collector, which
        # counts objects and not bytes, would let them pile up.
        if self._may_have_left_cycles:
            gc.collect()
        self._may_have_left_cycles = True
        source = None if cell is None else Source(cell, first_line=_FIRST_SOURCE_LINE)
        given = reader.read(*reader.source_options(cell or "")) + reader.read(line)
        plan = make_plan(given, source, self._variables())
        is_live = self._has_widgets and not plan.quiet
        try:
            with notebook_progress() if is_live else terminal_progress(not plan.quiet) as progress:
                outcome = dispatch(plan, progress)
        except Error as error:
            self._print(error.printed, plan)
            raise
        except KeyboardInterrupt:
            raise Cancelled from None
        # The explorer copies the data first, so that it starts from the same inputs.
        explorer = None
        if plan.explore and outcome.run:
            explorer = self._open(outcome.run.plan)
        overwritten = _overwritten(outcome.run, self._shell.user_ns)
        self._store(outcome, plan)
        self._show(outcome, plan)
        for warning in filter(None, [*overwritten, _replaced_input(outcome.run, plan)]):
            _display([Message("warn", warning)])
        if explorer:
            explorer.show()
        self._may_have_left_cycles = bool(plan.show) or not isinstance(outcome.result, Run)

    def _store(self, outcome: Outcome, plan: Plan) -> None:
        namespace, run = self._shell.user_ns, outcome.run
        if run:
            # A result that is kept must not change when a later cell changes the variable.
            shared = set(run.outputs) - set(run.targets) if plan.keep_as else ()
            outputs = {
                n: array.copy() if n in shared else array for n, array in run.outputs.items()
            }
            write_back(outputs, run.targets, namespace)
        if isinstance(outcome.result, Run | Sweep):
            self._last_plan = outcome.result.plan
        for kernel in outcome.kernels:
            is_free = isinstance(namespace.get(kernel.name, kernel), Kernel)
            if is_free and not hasattr(builtins, kernel.name):
                namespace[kernel.name] = kernel
        if plan.keep_as:
            namespace[plan.keep_as] = outcome.result

    def _show(self, outcome: Outcome, plan: Plan) -> None:
        report = outcome.report
        self._print(outcome.run.printed if outcome.run else "", plan)
        if isinstance(report, Run):
            report = replace(report, printed="")
            if not plan.keep_as and (lost := temporaries(report.targets, plan.variables)):
                note = f"No variable holds the new {wording.listing(lost)}: use --out, or --as."
                report = replace(report, notes=(*report.notes, note))
                if plan.explore and not plan.quiet:
                    _display([Message("note", note)])
            if plan.explore:  # It shows all that the report would, under its own header.
                return
        if not plan.quiet:
            display(report)  # type: ignore[no-untyped-call]
        elif isinstance(report, Run | Sweep) and not report.ok:
            problems = list(
                run_view.problems(report)
                if isinstance(report, Run)
                else sweep_view.problems(report)
            )
            _display(problems)

    @staticmethod
    def _print(printed: str, plan: Plan) -> None:
        if printed and not plan.quiet:
            print(run_view.first_lines(printed))

    def cldevices(self, line: str) -> None:
        if line.strip():
            raise OptionError(
                "%cldevices takes nothing.", f"To choose one: %cldevice {line.strip()}"
            )
        display(discovery.devices())  # type: ignore[no-untyped-call]

    def cldevice(self, line: str) -> None:
        selector = line.strip().strip("\"'")
        if selector:
            discovery.set_default(None if selector == "auto" else selector)
        print(f"The default device is {discovery.select(None).label}.")

    def clcompare(self, line: str) -> Comparison:
        names = reader.split_at(line, ", ")
        results = [*map(self._evaluate, names)]
        with notebook_progress() if self._has_widgets else terminal_progress(True) as progress:
            (progress or no_progress)(0, 0, "comparing")
            return compared(results, names)

    def clexplore(self, line: str) -> None:
        words = line.split()
        name = " ".join(word for word in words if word != "--sync")
        plan = self._last_plan
        if name:
            result = self._evaluate(name)
            if not isinstance(result, Run | Sweep):
                raise OptionError(
                    f"{name} is a {type(result).__name__}, not the result of a launch.",
                    "Launch the kernel with --as NAME, and give that name.",
                )
            if (plan := result.plan) is None:
                raise OptionError(
                    f"{name} was loaded from a file, which holds no kernel to launch."
                )
        if plan is None:
            raise OptionError("nothing has been launched yet.", "Run a %%clkernel cell first.")
        self._open(plan, synchronous=True if "--sync" in words else None).show()

    def _evaluate(self, text: str) -> Any:
        return Scope(Plan(Source(""), variables=self._variables())).evaluate(expression(text, ""))

    def _open(self, plan: Plan, **settings: Any) -> Any:
        from clexplore.explorer import Explorer

        # Running a cell again frees the explorer that it opened before.
        header = getattr(self._shell, "parent_header", None) or {}
        cell = header.get("metadata", {}).get("cellId") or plan.source.text
        explorer = Explorer(plan, **settings)
        if earlier := self.explorers.pop(cell, None):
            earlier.close()
        self.explorers[cell] = explorer
        return explorer


def _display(blocks: list[Block]) -> None:
    bundle = {"text/html": render.page(blocks), "text/plain": render.text(blocks)}
    display(bundle, raw=True)  # type: ignore[no-untyped-call]


def _overwritten(run: Run | None, namespace: dict[str, Any]) -> list[str]:
    """Warnings, where a new output takes the name of what can hardly be an earlier output."""
    names = [name for name in run.outputs if name not in run.targets] if run else []
    return [
        f"The output {name} replaced the variable {name}, of type {type(old).__name__}."
        for name in names
        if not isinstance(old := namespace.get(name), np.ndarray | np.generic | int | float | None)
    ]


def _replaced_input(run: Run | None, plan: Plan) -> str:
    """A warning, if `--as` has taken the name of a variable that the launch read."""
    name = plan.keep_as or ""
    if not run or not run.launch or name not in run.plan.variables:
        return ""
    is_parameter = any(each.name == name for each in run.launch.signature.parameters)
    is_bound = is_parameter and name not in (*plan.args, *plan.lets)
    if isinstance(plan.variables[name], Run | Sweep) or not (is_bound or name in plan.names_read):
        return ""
    outputs = [each for each, target in run.targets.items() if target is plan.variables[name]]
    if is_bound and name in run.outputs.unchanged:
        outputs.append(name)
    place = f'outputs["{outputs[0]}"]' if outputs else f'plan.variables["{name}"]'
    return f"--as {name} replaced the input {name} with the result. Its data is now {name}.{place}."
