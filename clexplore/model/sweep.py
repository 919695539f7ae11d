"""The result of trying many configurations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from clexplore.model import wording
from clexplore.model.comparison import Comparison
from clexplore.model.device import Device
from clexplore.model.errors import Explanation, OptionError
from clexplore.model.footprint import Footprint
from clexplore.model.launch import Launch
from clexplore.model.point import Point
from clexplore.model.presentable import Savable, views
from clexplore.model.run import Outputs, Run
from clexplore.model.schedule import Schedule
from clexplore.model.timing import Event, Timing, Work

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

Status = Literal["ok", "wrong", "illegal", "build-failed", "crashed", "timeout"]
FAULTY = ("wrong", "crashed", "timeout")


def value_text(value: object) -> str:
    """One parameter's value, for a label."""
    if isinstance(value, tuple):
        return "×".join(map(str, value))
    return "runtime's" if value is None else str(value) or "none"


@dataclass(frozen=True, eq=False)
class Row:
    params: dict[str, Any]
    status: Status
    timing: Timing | None = None
    reason: str = ""
    """Why it is not ok, or why an ok row is suspect."""
    problem: int = 0
    """Rows with the same number do the same job, and are ranked against each other."""
    tied: bool = False
    """It cannot be told from the fastest row of its problem."""
    differs: bool = False
    """With no `--expect`: its outputs are not those of most other rows."""
    work: Work = field(default_factory=Work)
    events: tuple[Event, ...] = ()
    explanation: Explanation | None = None
    """Of the error that is its reason."""
    skips_work: bool = False
    """It leaves unwritten what other rows write, so it cannot win."""
    point: Point | None = None
    """None in a loaded result."""
    macros: dict[str, str] | None = None
    """Each `-D` name with its C text. None if they are not known."""
    turn: int | None = None
    """How many rows had ended before it."""
    device: str = ""
    """The label of the worker's device that timed it, if that is unlike the sweep's."""
    doubt: str = ""
    """Why an ok row cannot be vouched for."""
    is_unchecked: bool = False
    """A check was asked for, and could not be made."""
    rerun: Callable[[Mapping[str, Any]], Run] | None = field(default=None, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """Less the way to run it, which holds a notebook's code and variables."""
        return {**vars(self), "rerun": None}

    @property
    def defines(self) -> dict[str, Any]:
        """Its macros, for `defines=`. One whose spelling matters to C, as in 0xFF, is text."""
        pairs = ((name, self.params.get(name), text) for name, text in self._known_macros.items())
        return {n: v if str(v) == text or isinstance(v, bool) else text for n, v, text in pairs}

    @property
    def _known_macros(self) -> dict[str, str]:
        if self.macros is None:
            raise OptionError(
                "this row does not tell its macros from its other parameters.",
                "It failed before they had values, or an older clexplore saved it. See row.params.",
            )
        return self.macros

    def run(self, **options: Any) -> Run:
        """Launch, verify and time this row alone. `options` are those of `Kernel.run`."""
        if self.rerun is None:
            raise OptionError(
                "this row was loaded from a file, which holds no kernel to launch.",
                "Give its macros to the kernel: Kernel(source, defines=row.defines).",
            )
        return self.rerun(options)

    def to_header(self, path: str | Path | None = None) -> str:
        """Its macros as C text, also written to `path`."""
        return str(views().header(self, self._known_macros, path))

    @property
    def group(self) -> tuple[int, bool, str]:
        """Rows are ranked only within a group. A problem's own device sorts last."""
        return self.problem, not self.device, self.device

    @property
    def median_ns(self) -> float:
        return self.timing.median_ns if self.timing else float("inf")

    def label(self, names: tuple[str, ...]) -> str:
        return ", ".join(f"{name}={value_text(self.params.get(name))}" for name in names)


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(Savable):
    kernel_name: str
    device: Device
    source_hash: str
    rows: list[Row]
    axes: tuple[str, ...]
    """The params that were given choices."""
    problem_axes: tuple[str, ...] = ()
    """Those that set the problem's size."""
    verified: bool = False
    untried: int = 0
    """Configurations left when the budget or the tries ended, or the user interrupted."""
    duration_s: float = 0.0
    notes: tuple[str, ...] = ()
    comparison: Comparison | None = None
    first: Run | None = None
    """The first configuration that ran correctly, with its outputs."""
    schedule: Schedule | None = None
    """The one behind `best`, for timing it again. None in a loaded result."""
    winner: Run | None = None
    """A launch of `best`, or else of its problem, for its outputs. None in a loaded result."""
    footprint: Footprint | None = None
    """In a loaded result, what `best` worked on."""
    interrupted: bool = False
    search: str = "exhaustive"
    seed: int = 0
    resumed: int = 0
    """How many rows came from the journal."""
    checked: bool = False
    plan: Any = None
    in_flags: bool = True

    @property
    def rankings(self) -> list[list[Row]]:
        """For each problem size and device, smallest first: its ok rows, best first."""
        groups: dict[tuple[int, bool, str], list[Row]] = {}
        for row in self.rows:
            if row.status == "ok" and row.timing:
                groups.setdefault(row.group, []).append(row)
        return [
            sorted(rows, key=lambda row: (not row.tied, row.skips_work, row.median_ns))
            for _, rows in sorted(groups.items())
        ]

    @property
    def best(self) -> Row | None:
        """The fastest correct row; of the largest problem, so None if no row of that is correct."""
        return next(iter(self.tied), None)

    @property
    def space_size(self) -> int:
        """How many configurations the conditions leave, tried or not."""
        return len(self.rows) + self.untried

    @property
    def complete(self) -> bool:
        """Every configuration was tried, and nothing was interrupted."""
        return not self.untried and not self.interrupted

    @property
    def best_launch(self) -> Launch | None:
        return self.schedule.launches[0] if self.schedule else None

    @property
    def tied(self) -> list[Row]:
        """The rows that cannot be told from `best`, itself included."""
        largest = max((row.problem for row in self.rows), default=0)
        rows = (row for row in self.rows if row.tied and row.problem == largest)
        return sorted((r for r in rows if r.status == "ok" and r.timing), key=lambda r: r.median_ns)

    @property
    def ok(self) -> bool:
        """Something ran correctly, and nothing that ran was wrong or faulty."""
        faulty = any(r.status in FAULTY or r.skips_work for r in self.rows)
        is_too_slow = self.comparison is not None and self.comparison.is_too_slow
        best = self.best
        return best is not None and not (faulty or best.is_unchecked or is_too_slow)

    @property
    def outputs(self) -> Outputs:
        return self.first.outputs if self.first else Outputs()

    def to_pandas(self) -> "DataFrame":
        frame: DataFrame = views().data_frame(self)
        return frame

    def to_csv(self, path: str | Path | None = None) -> str:
        """The table as CSV text, also written to `path`."""
        return str(views().csv_text(self, path))

    def plot(self) -> "Figure":
        """The report's plot as a matplotlib figure, to restyle or save."""
        figure: Figure = views().figure(self)
        return figure

    def __repr__(self) -> str:
        best = f", best {self.best.label(self.axes)}" if self.best else ""
        return f"<Sweep {self.kernel_name}: {wording.count(len(self.rows), 'row')}{best}>"
