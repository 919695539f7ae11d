"""Follows kernels' arguments, and keeps the launches that were asked for."""

import contextlib
import re
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from weakref import WeakSet

import numpy as np
import pyopencl as cl

from clexplore.model import wording
from clexplore.model.errors import Error
from clexplore.model.ndrange import NDRange
from clexplore.model.recording import OVER_LIMIT, KeptLaunch, KernelSource
from clexplore.model.types import Array
from clexplore.profiling.options import Keep
from clexplore.profiling.recording.snapshots import UNSET, CannotKeep, Snapshot
from clexplore.profiling.sources import has_global_variables, pasted

_ATTRIBUTE = "_clexplore"
# What a kept launch costs besides its data, so that many small ones also meet the limit.
_RECORD_BYTES = 2048
_FETCH_FROM_BYTES, _FETCH_FROM_COUNT = 64 * 2**20, 256
_FORGOTTEN = (
    "its Program was built earlier and dropped, so this driver has forgotten its build options. "
    "Build it inside the profile, or hold it in a variable"
)


@dataclass(eq=False)
class Code:
    """One kernel of one source, however often it is built or retrieved."""

    name: str
    source: KernelSource | str
    """Or a clause that says why it is not known."""
    is_wanted: bool
    """Some launch to come may be kept, so its arguments are followed."""


@dataclass(eq=False)
class KernelState:
    """It lives on the pyopencl kernel, so that it holds no buffer for longer than that does."""

    keeper: "Keeper | None"
    code: Code
    count: int
    values: dict[int, Any] = field(default_factory=dict)


@dataclass(eq=False)
class Taken:
    source: KernelSource
    ndrange: NDRange
    snapshot: Snapshot
    events: list[Any]


class Keeper:
    def __init__(self, keep: Keep) -> None:
        self.keep = keep
        self.unkept: dict[int, str] = {}
        self.blind_to = ""
        """A way to set arguments that has no hook."""
        self.sources: dict[int, str | bytes | None] = {}
        """By the handle of each program built. One from pyopencl's cache has lost its own."""
        self.programs: deque[Any] = deque(maxlen=256)
        """Held, because Intel's CPU runtime forgets a program that only its kernels refer to."""
        self._codes: dict[tuple[str, KernelSource | str], Code] = {}
        self._states: WeakSet[KernelState] = WeakSet()
        self._launches: Counter[str] = Counter()
        self._on_device: list[tuple[int, int, Taken]] = []
        self._kept: list[KeptLaunch] = []
        self._bytes = self._device_bytes = 0

    def state(self, kernel: Any) -> KernelState:
        state: KernelState | None = kernel.__dict__.get(_ATTRIBUTE)
        if state is None or state.keeper is not self:
            code = self._code(kernel, state.code if state else None)
            state = KernelState(self, code, kernel.num_args)
            kernel.__dict__[_ATTRIBUTE] = state
            self._states.add(state)
        return state

    def _code(self, kernel: Any, earlier: Code | None) -> Code:
        """`earlier` is what another recording knew of it."""
        name, keep = kernel.function_name, self.keep
        is_wanted = keep.is_all or keep.choices is None or name in dict(keep.choices)
        source = self._source(kernel) if is_wanted else ""
        if source == _FORGOTTEN and earlier and earlier.source:
            source = earlier.source
        if (name, source) not in self._codes:
            whole = source if isinstance(source, str) else _with_includes(source)
            if not isinstance(whole, str) and has_global_variables(whole):
                whole = "its program has global variables, whose values cannot be read"
            self._codes[name, source] = Code(name, whole, is_wanted)
        return self._codes[name, source]

    def _source(self, kernel: Any) -> KernelSource | str:
        try:
            program = kernel.program
        except cl.Error:
            return _FORGOTTEN
        try:
            text = kernel._source
        except (TypeError, AttributeError):  # It came from `all_kernels`.
            text = self.sources.get(program.int_ptr) or program.source
        if not text:
            return "its program has no source: it came from a binary or SPIR-V, or was linked"
        # Only the devices that it was built for have the options.
        given = [program.get_build_info(d, cl.program_build_info.OPTIONS) for d in program.devices]
        text = text.decode(errors="replace") if isinstance(text, bytes) else text
        return KernelSource(kernel.function_name, text, _words(max(given, key=len)))

    def wants(self, code: Code) -> bool:
        """Whether to keep the launch that is about to be made."""
        choices, index = self.keep.choices, self._launches[code.name]
        if choices is None or self.keep.is_all:
            return True
        return (code.name, None) in choices or (code.name, index) in choices

    def take(
        self,
        queue: Any,
        state: KernelState,
        ndrange: NDRange,
        enqueue: Callable[..., Any],
        wait_for: Any,
    ) -> Taken | str:
        """The copies are enqueued; or why there are none."""
        if isinstance(state.code.source, str):
            return state.code.source
        if self.blind_to:
            return f"this pyopencl sets arguments in a way that is not followed ({self.blind_to})"
        if self._bytes + _RECORD_BYTES > self.keep.limit_bytes:
            return OVER_LIMIT
        try:
            snapshot = Snapshot([state.values.get(i, UNSET) for i in range(state.count)])
            if self._bytes + snapshot.nbytes + _RECORD_BYTES > self.keep.limit_bytes:
                return OVER_LIMIT
            events = snapshot.take(queue, enqueue, wait_for)
        except CannotKeep as reason:
            return str(reason)
        except cl.Error as error:
            return f"its data could not be copied ({error})"
        return Taken(state.code.source, ndrange, snapshot, events)

    def launched(self, state: KernelState, row: int, place: int, taken: Taken | str | None) -> None:
        """Counts a launch of a wanted kernel, once the driver has accepted it."""
        code, choices = state.code, self.keep.choices
        self._launches[code.name] += 1
        if isinstance(taken, str):
            self.unkept.setdefault(place, taken)
        elif taken:
            self._on_device.append((row, place, taken))
            self._bytes += taken.snapshot.nbytes + _RECORD_BYTES
            self._device_bytes += taken.snapshot.nbytes
        if choices is None:
            # Arguments that were set too early to be seen may be set again.
            code.is_wanted = isinstance(taken, str) and len(state.values) < state.count
        elif not self.keep.is_all:
            done = self._launches[code.name]
            code.is_wanted = any(n == code.name and (i is None or i >= done) for n, i in choices)
        if not code.is_wanted:
            state.values.clear()

    @property
    def should_fetch(self) -> bool:
        return self._device_bytes > _FETCH_FROM_BYTES or len(self._on_device) > _FETCH_FROM_COUNT

    def fetch(self) -> None:
        """Moves finished copies to the host, to give the program its device's memory back."""
        while self._on_device and self._on_device[0][2].snapshot.is_taken:
            self._fetch(*self._on_device.pop(0))

    def _fetch(self, row: int, place: int, taken: Taken) -> None:
        snapshot = taken.snapshot
        self._device_bytes -= snapshot.nbytes
        try:
            data = snapshot.fetch()
            self._kept.append(
                KeptLaunch(row, taken.source, taken.ndrange, snapshot.arguments, data)
            )
        except (cl.Error, MemoryError) as error:
            self.unkept[place] = f"its data could not be read ({error or 'out of memory'})"

    def finish(self, launches: Array) -> tuple[KeptLaunch, ...]:
        """`launches` are the rows of the log that are launches."""
        for row, place, taken in self._on_device:
            if taken.snapshot.is_taken:
                self._fetch(row, place, taken)
            else:
                self.unkept[place] = "it had not started when the recording ended"
        for state in list(self._states):
            state.keeper = None
            state.values.clear()
        self._on_device.clear()
        self.programs.clear()
        kept = sorted(self._kept, key=lambda each: each.step)
        return tuple(replace(k, step=int(np.searchsorted(launches, k.step))) for k in kept)

    def unmatched(self, counts: dict[str, int]) -> Iterator[str]:
        """A sentence for each choice that named no launch."""
        for name, index in sorted(self.keep.choices or (), key=str):
            if name not in counts:
                near = wording.did_you_mean(name, counts)
                yield f"No kernel called {name} was launched, so none was kept.{near}"
            elif index is not None and index >= counts[name]:
                last = counts[name] - 1
                yield f"There is no launch {name}:{index} to keep. The last is {name}:{last}."


def frozen(value: Any) -> Any:
    """An argument as it is now: OpenCL copies a value when it is set."""
    if value is None or isinstance(value, cl.MemoryObjectHolder | cl.LocalMemory | cl.Sampler):
        return value
    if isinstance(value, getattr(cl, "SVMPointer", ())):
        return "shared virtual memory (SVM)"
    if isinstance(value, np.ndarray | np.generic):
        return value.tobytes("A")
    with contextlib.suppress(TypeError, ValueError):
        return bytes(memoryview(value))
    return f"a {type(value).__name__}"


def packed(code: bytes, value: Any) -> bytes:
    """As pyopencl packs a number for a parameter whose type it was told."""
    if isinstance(value, bytes | str):
        return value.encode() if isinstance(value, str) else value
    with np.errstate(all="ignore"):
        return bytes(np.array(value).astype(code.decode().replace("c", "b")).tobytes())


def _words(options: str) -> tuple[str, ...]:
    """Quotes inside a macro's value stay, for the driver to read. Those round a word go."""
    words: Iterable[str] = re.findall(r'(?:"[^"]*"|\S)+', options)
    return tuple(re.sub(r'^(-I)?"(.*)"$', r"\1\2", word) for word in words)


def _with_includes(source: KernelSource) -> KernelSource:
    if "include" not in source.text or source.folder:
        return source
    with contextlib.suppress(Error, OSError):  # A repeat will then say what is wrong.
        source = replace(source, folder=str(Path.cwd()))
        return replace(source, pasted=pasted(source))
    return source
