"""What the user asked for, before any expression is evaluated. Its fields are the table of options.

The cell's reader, the Python keywords, the command line, help, completion and Magic line all come
from this table, by each option's `kind`. Nothing here imports NumPy, so the magics load quickly.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from clexplore.model.formula import Formula, names_in
from clexplore.model.inspections import INSPECTIONS

if TYPE_CHECKING:
    from clexplore.model.device import Device
    from clexplore.model.program import Source

Kind = Literal[
    "switch", "word", "names", "views", "folders", "build options", "expression", "shape",
    "assignments", "macros", "outputs", "expectations", "conditions", "pairs",
]  # fmt: skip

_PLAIN_WORDS = ("word", "names", "pairs", "views", "folders", "build options")
_EMPTY: dict[Kind, Any] = {
    **{"switch": bool, "assignments": dict, "macros": dict, "outputs": dict},
    **dict.fromkeys(("word", "expression", "shape"), lambda: None),
}


@dataclass(frozen=True)
class Option:
    usage: str
    """The flag, and what follows it."""
    kind: Kind
    group: str
    help: str
    keyword: str | None = ""
    """In Python; the field's name if empty, and None for an option that only cells have."""
    in_terminal: bool = True
    one_launch: bool = False
    """A sweep refuses it."""
    needs_groups: bool = False
    """With it, the local size is not left to the runtime."""
    for_kernels: bool = False
    """A pipeline's function settles it for each launch, so the pipeline refuses it."""
    for_sweeps: bool = False
    """It says how to go through choices, so a run of one row leaves it out."""
    axis: str = ""
    """For plain words that may be a list of choices: their name in a row's `params`."""
    least: float = 0
    """For a number."""

    @property
    def flag(self) -> str:
        return self.usage.partition(" ")[0]

    @property
    def is_python(self) -> bool:
        return self.kind not in _PLAIN_WORDS


def _option(usage: str, kind: Kind, group: str, help: str, **details: Any) -> Any:
    option = Option(usage, kind, group, help, **details)
    return field(default_factory=_EMPTY.get(kind, tuple), metadata={"option": option})


@dataclass(frozen=True, eq=False)
class PythonFunction:
    """What a pipeline runs."""

    call: Callable[..., Any]
    name: str
    usual_device: "Device | None"
    """That of the kernels which it names."""
    is_only_called: bool = False
    """Nothing is wanted of it but what it returns."""


@dataclass(frozen=True, eq=False)
class Plan:
    """Each field typed `Any` holds a plain value or a `Formula`; None means not given."""

    source: "Source"
    variables: Mapping[str, Any] = field(default_factory=dict)
    in_flags: bool = True
    """It was asked for with flags, not with keywords, and is answered in the same spelling."""
    function: PythonFunction | None = None
    """For a pipeline, whose source is then empty."""

    # fmt: off
    kernel: str | list[str] | None = _option(
        "--kernel NAME", "word", "Source", "Which kernel to launch, where the source has several.",
        for_kernels=True, axis="kernel")
    file: str | None = _option(
        "--file PATH", "word", "Source", "Take the source from a file.",
        keyword=None, in_terminal=False)
    defines: Mapping[str, Any] = _option(
        "-D NAME[=VALUE]", "macros", "Source", "A macro. VALUE is Python where that gives a "
        "number, a string or choices of them; otherwise it is C text, as in -D T=float.")
    include_dirs: tuple[str | Path, ...] = _option(
        "-I DIR", "folders", "Source", "A folder to look for includes in.")
    build_options: tuple[str, ...] | list[str] = _option(
        '-o "OPTIONS"', "build options", "Source",
        'Other build options, such as -o "-cl-fast-relaxed-math".', keyword="options",
        axis="options")
    device: Any = _option(
        "--device SELECTOR", "word", "Source",
        "cpu, gpu, simulator, an index from %cldevices, or part of a name.", axis="device")

    global_size: Any = _option(
        "--global SHAPE", "shape", "NDRange",
        "The number of work-items. Left out, it is the shape of the arrays.", for_kernels=True)
    local_size: Any = _option(
        "--local SHAPE", "shape", "NDRange",
        "The work-group size. Left out, the runtime picks; auto tries sensible sizes.",
        for_kernels=True)
    offset: Any = _option(
        "--offset SHAPE", "shape", "NDRange", "The first global id.", for_kernels=True)
    pad: bool = _option(
        "--pad", "switch", "NDRange", "Round the global size up to a multiple of the local size.",
        needs_groups=True)

    lets: Mapping[str, Any] = _option(
        "--let NAME=EXPR", "assignments", "Data",
        "A name for other expressions and for binding, such as a size to vary.", keyword="let")
    args: Mapping[str, Any] = _option(
        "--arg NAME=EXPR", "assignments", "Data", "A parameter's value, in place of the variable "
        "of that name. For a __local pointer, a count of elements.")
    outs: Mapping[str, Any] = _option(
        "--out NAME[=SHAPE]", "outputs", "Data", "A new zeroed array for a parameter. This SHAPE "
        "is NumPy's; the default is the global size reversed.", keyword="out", for_kernels=True)

    steps: Any = _option(
        "--steps N", "expression", "Loop", "Launch N times, each on what the last one left. step, "
        "from 0, is a name for --arg and for binding.", for_kernels=True, least=1)
    swap: tuple[tuple[str, str], ...] = _option(
        "--swap A,B", "pairs", "Loop", "The two parameters exchange buffers after every step, so "
        "the newest data ends under A.", for_kernels=True)
    until: tuple[Formula, ...] = _option(
        "--until CONDITION", "conditions", "Loop",
        "Stop early, when this holds on the arrays after a step and its swap.", for_kernels=True)
    at: Any = _option(
        "--at STEP", "expression", "Loop",
        "Which launch of a loop or a pipeline to watch or inspect, counted from 0.")

    expect: tuple[tuple[str | None, Any], ...] = _option(
        "--expect NAME=EXPR | CONDITION", "expectations", "Correctness", "An output's right value, "
        "from the values before the launch; or a condition on the values after it.")
    rtol: Any = _option(
        "--rtol X", "expression", "Correctness",
        "Relative tolerance. With no tolerance given, only rounding may differ.")
    atol: Any = _option(
        "--atol X", "expression", "Correctness",
        "Absolute tolerance. With only --rtol, it is that times the typical magnitude.")
    poison: bool = _option(
        "--poison", "switch", "Correctness", "Start --out arrays as NaN or a byte pattern, not as "
        "zeros. An element that is left unwritten is a wrong result.")
    check: bool = _option(
        "--check", "switch", "Correctness",
        "Look for faults in every work-group; launch the kernel itself only if there are none.",
        needs_groups=True)
    checker: str | None = _option(
        "--checker NAME", "word", "Correctness",
        "Check only on the device, or only in the simulator: NAME is one of those two words.",
        needs_groups=True)
    watch: Any = _option(
        "--watch ID", "shape", "Correctness",
        "List what one work-item assigns and which branches it takes.",
        one_launch=True, needs_groups=True)
    exercise: Any = _option(
        "--exercise EXPR", "expression", "Correctness",
        "Take the data from a lab exercise, and grade the kernel.", keyword=None)

    repeat: Any = _option(
        "--repeat N", "expression", "Timing",
        "Exactly N timed launches, in place of the adaptive rule.", least=1)
    cold: bool = _option(
        "--cold", "switch", "Timing", "Flush the device's caches before each timed launch.")
    timeout: Any = _option(
        "--timeout SECONDS", "expression", "Timing", "The limit on one launch; 10 by default.",
        least=0.001)
    slice_ms: Any = _option(
        "--slice MS", "expression", "Timing",
        "Run the NDRange as pieces of about MS milliseconds, so a display stays alive.",
        one_launch=True, needs_groups=True, for_kernels=True, least=0.001)
    bytes: Any = _option(
        "--bytes EXPR", "expression", "Timing", "The bytes that a launch moves, for GB/s.")
    flops: Any = _option(
        "--flops EXPR", "expression", "Timing", "The operations that a launch does, for GFLOP/s.")
    baseline: Any = _option(
        "--baseline RUN", "expression", "Timing",
        "Compare with an earlier result, or with the .json file that it was saved to.")
    fail_if_slower: Any = _option(
        "--fail-if-slower PERCENT", "expression", "Timing",
        "The result is not ok if it is slower than the baseline by more than this, beyond noise.")

    where: tuple[Formula, ...] = _option(
        "--where CONDITION", "conditions", "Tuning",
        "Keep only the configurations of a sweep for which this holds.", for_sweeps=True)
    budget: Any = _option(
        "--budget SECONDS", "expression", "Tuning", "Bound the time of a sweep or a check.")
    tries: Any = _option(
        "--tries N", "expression", "Tuning", "Try at most N legal configurations.",
        for_sweeps=True, least=1)
    search: str | None = _option(
        "--search NAME", "word", "Tuning", "exhaustive, random or model. By default exhaustive, "
        "and model with --tries or --budget.", for_sweeps=True)
    seed: Any = _option(
        "--seed N", "expression", "Tuning", "The seed of the search; 0 by default.",
        for_sweeps=True)
    journal: str | Path | None = _option(
        "--journal PATH", "word", "Tuning",
        "Keep each trial in this SQLite file, and go on from those that it holds.", for_sweeps=True)
    executor: Any = _option(
        "--on EXPR", "expression", "Tuning",
        "Try configurations on a concurrent.futures.Executor or a Dask client.", for_sweeps=True)
    scheduler: str | None = _option(
        "--scheduler ADDRESS", "word", "Tuning",
        "Try configurations on the workers of this Dask scheduler.", for_sweeps=True)

    show: tuple[str, ...] = _option(
        "--show NAME", "names", "Output", "Draw an output: a curve, an image or a small table.")
    inspect: tuple[str, ...] = _option(
        "--inspect VIEWS", "views", "Output",
        f"Any of {', '.join(INSPECTIONS)}, with commas between; or all.",
        one_launch=True, needs_groups=True)
    explore: bool = _option(
        "--explore", "switch", "Output", "Open the widgets. Choices become their controls.",
        keyword=None, in_terminal=False, needs_groups=True)
    keep_as: str | None = _option(
        "--as NAME", "word", "Output",
        "Keep the result in a variable: a Run, a Sweep, or the Kernel if nothing was launched.",
        keyword=None, in_terminal=False)
    no_launch: bool = _option("--no-launch", "switch", "Output", "Build only.", keyword=None)
    quiet: bool = _option("--quiet", "switch", "Output", "Show nothing but errors.", keyword=None)
    # fmt: on

    def __post_init__(self) -> None:
        if self.checker is not None:
            object.__setattr__(self, "check", True)

    def has(self, name: str) -> bool:
        """Whether an option was given. 0 counts, as in watching work-item 0."""
        value = getattr(self, name)
        return value is not None if _EMPTY.get(OPTIONS[name].kind, tuple)() is None else bool(value)

    @property
    def word_choices(self) -> dict[str, list[Any]]:
        """By axis, the choices of kernel, device and build options."""
        given = {each.axis: getattr(self, name) for name, each in OPTIONS.items() if each.axis}
        return {axis: value for axis, value in given.items() if isinstance(value, list)}

    @property
    def is_sequence(self) -> bool:
        return self.function is not None or self.steps is not None

    @property
    def expected(self) -> list[tuple[str, Any]]:
        """Each output that has a right value, with that value."""
        return [(name, value) for name, value in self.expect if name is not None]

    @property
    def conditions(self) -> list[Formula]:
        return [value for name, value in self.expect if name is None]

    @property
    def names_read(self) -> set[str]:
        """Every name that some expression of the plan reads."""
        values = [getattr(self, name) for name in OPTIONS]
        return names_in(*values, *(value for _, value in self.expect), *self.where, *self.until)

    def depends(self, value: Any) -> set[str]:
        """The names that a value reads, also by way of `--let`, `-D` and `--arg`."""
        found: set[str] = set()
        pending = names_in(value)
        while pending:
            found.add(name := pending.pop())
            inner = names_in(self.lets.get(name), self.defines.get(name), self.args.get(name))
            pending |= inner - found
        return found


def _named(name: str, option: Option) -> Option:
    return replace(option, keyword=name) if option.keyword == "" else option


OPTIONS = {f.name: _named(f.name, f.metadata["option"]) for f in fields(Plan) if f.metadata}
"""By the name of the plan's field."""
FLAGS = {option.flag: option for option in OPTIONS.values()}
