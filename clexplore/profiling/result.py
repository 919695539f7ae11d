"""A profile: what `clexplore.profile()` gives, and what a saved one loads as."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.model.findings import Finding
from clexplore.model.presentable import Presentable
from clexplore.model.program import Excerpt
from clexplore.model.recording import TRANSFER_KINDS, Recording
from clexplore.model.trace import Launches, Total
from clexplore.profiling.options import DEFAULT_LIMIT_MIB, Keep
from clexplore.profiling.steps import Step
from clexplore.storage import results
from clexplore.views import export
from clexplore.views import recording as view
from clexplore.views.blocks import Block

if TYPE_CHECKING:
    from clexplore.profiling.recording.recorder import Recorder


@dataclass(frozen=True)
class Transfer:
    direction: str
    """`upload`, `download` or `copy`."""
    bytes: int
    start_ns: int
    end_ns: int
    queue: int | None
    """None for data that was given to a new buffer, which takes no queue."""
    origin: Excerpt | None


class Steps(Launches):
    def __init__(self, profile: "Profile") -> None:
        super().__init__(profile.recording.trace)
        self._profile = profile

    def _record(self, number: int) -> Step:
        return Step(**vars(super()._record(number)), index=number, profile=self._profile)


class Profile(Presentable):
    """Where a program's time went. Times count from the start of the recording."""

    def __init__(self, recording: Recording) -> None:
        self._recording: Recording | None = recording

    @property
    def recording(self) -> Recording:
        if self._recording is None:
            raise OptionError(
                "the profile is not there until its `with` block has ended.",
                "Write `with clexplore.profile() as prof:`, and use prof after the block.",
            )
        return self._recording

    @property
    def steps(self) -> Sequence[Step]:
        """Every launch, in the order of enqueueing."""
        return Steps(self)  # type: ignore[return-value]

    @property
    def kept(self) -> list[Step]:
        """The launches that can be repeated."""
        steps = self.steps
        return [steps[index] for index in self.recording.kept_by_step]

    @property
    def kernels(self) -> dict[str, Total]:
        return self.recording.trace.kernels

    @property
    def transfers(self) -> list[Transfer]:
        trace = self.recording.trace
        trace, found = trace.part(trace.where(lambda each: each.kind in TRANSFER_KINDS)), []
        columns = trace.which.tolist(), trace.start_ns.tolist(), trace.end_ns.tolist()
        for which, start, end in zip(*columns, strict=True):
            each = trace.activities[which]
            queue = each.queue if each.queue >= 0 else None
            found.append(Transfer(each.kind, each.nbytes, start, end, queue, each.origin))
        return found

    @property
    def findings(self) -> tuple[Finding, ...]:
        return self.recording.findings

    @property
    def cautions(self) -> tuple[str, ...]:
        """What was not seen, or not timed."""
        return self.recording.cautions

    @property
    def wall_ns(self) -> int:
        return self.recording.wall_ns

    @property
    def shares(self) -> dict[str, int]:
        """The wall time in nanoseconds, by what it went to."""
        return dict(self.recording.shares)

    @property
    def in_flags(self) -> bool:
        return self.recording.in_flags

    def save(self, path: str | Path, *, outputs: bool = False) -> None:
        """Write JSON for `clexplore.load`; with the kept sources and data only if `outputs`."""
        results.save(self.recording, path, outputs=outputs)

    def to_chrome_trace(self, path: str | Path | None = None) -> str:
        """Every step as JSON for Perfetto or chrome://tracing, also written to `path`."""
        recording = self.recording
        return export.trace_json(recording.trace, recording.title, path, view.lanes(recording))

    def blocks(self) -> Iterator[Block]:
        return view.report(self.recording)

    def _ipython_display_(self) -> None:
        from clexplore.profiling.chooser import show

        show(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return Profile, (self.recording,)

    def __repr__(self) -> str:
        if self._recording is None:
            return "<Profile, not yet recorded>"
        launches = wording.count(len(self.steps), "launch", "launches")
        return f"<Profile: {launches} in {wording.duration(self.wall_ns)}>"


class Profiler(Profile):
    """Records within `with`, and is the profile after it."""

    def __init__(self, keep: Keep, title: str = "Profile", in_flags: bool = False) -> None:
        self._keep, self._title, self._in_flags = keep, title, in_flags
        self._recording = None
        self._recorder: Recorder | None = None
        self.error: BaseException | None = None
        """One that ended the program, but was handled within the block."""

    def __enter__(self) -> Self:
        from clexplore.profiling.recording.recorder import Recorder

        if self._recording:
            raise OptionError("this profile is finished.", "Call clexplore.profile() for another.")
        recorder = Recorder(self._keep)
        recorder.start()
        self._recorder = recorder
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        assert self._recorder
        error, self.error = error or self.error, None
        if isinstance(error, SystemExit) and not error.code:
            error = None
        recorder, self._recorder = self._recorder, None
        self._recording = recorder.stop(self._title, error, self._in_flags)


def profile(
    keep: str | Iterable[str] | None = None, keep_limit: float = DEFAULT_LIMIT_MIB
) -> Profiler:
    """Record what pyopencl does within `with clexplore.profile() as prof:`, on every thread.

    `keep` says which launches keep their data, to be repeated: `"NAME"`, `"NAME:INDEX"`, a list of
    those, `"all"` or `"none"`; by default the first of each kernel. `keep_limit` is in MiB.
    """
    return Profiler(Keep.read(keep, keep_limit))
