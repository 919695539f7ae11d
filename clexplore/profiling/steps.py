"""A recorded launch, and the ways to repeat it in the worker."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clexplore.engine import discovery, runtimes
from clexplore.kernel import Kernel
from clexplore.model import wording
from clexplore.model.device import Device
from clexplore.model.errors import DeviceError, Error, OptionError
from clexplore.model.formula import expression
from clexplore.model.recording import KeptLaunch
from clexplore.model.run import Run
from clexplore.model.sweep import Sweep
from clexplore.model.trace import LaunchRecord
from clexplore.planning.resolver import DEFAULT_TIMEOUT_S
from clexplore.profiling import arguments, casts, cells, sources
from clexplore.views.recording import why_not_kept

if TYPE_CHECKING:
    from clexplore.explorer import Explorer
    from clexplore.profiling.result import Profile

Args = Mapping[str, Any] | None
_OTHER_PROBLEM = {"expect", "global_size", "offset", "let", "out", "steps"}
_AS_IN_THE_PROGRAM = (
    "Correct here means the outputs of the program's own launch, which is the baseline. Give "
    "`expect` for another answer, or `expect={}` for none."
)


@dataclass(frozen=True, kw_only=True)
class Step(LaunchRecord):
    """The methods take the options of `Kernel`'s. `args` replaces some of the recorded ones."""

    index: int
    profile: "Profile" = field(repr=False, compare=False)

    @property
    def is_kept(self) -> bool:
        return self.index in self.profile.recording.kept_by_step

    @property
    def device(self) -> Device:
        return self.profile.recording.devices[self.queue]

    def run(self, args: Args = None, **options: Any) -> Run:
        """Launch it again, on the data that it had, and time it."""
        kernel, given = self._call(args, options)
        return kernel.run(**given)

    def sweep(self, args: Args = None, **options: Any) -> Sweep:
        """With no choices of sizes or macros given, it tries sensible local sizes.

        While the problem is the recorded one, rows must give the program's outputs, and the best is
        compared with its launch. Left to vote, wrong rows could outnumber the program's own.
        """
        options = {name: value for name, value in options.items() if value is not None}
        if not options.keys() & {"global_size", "local_size", "defines", "let", "options"}:
            options["local_size"] = "auto"
        kernel, given = self._call(args, options)
        if not (own := self._reference(kernel.device, args, options)):
            return kernel.sweep(**given)
        sweep = kernel.sweep(**own | given)
        return replace(sweep, notes=(*sweep.notes, _AS_IN_THE_PROGRAM))

    def _reference(self, device: Device, args: Args, options: dict[str, Any]) -> dict[str, Any]:
        """Empty for another problem, or if the launch fails, writes nothing or varies."""
        if args or any(options.get(name) is not None for name in _OTHER_PROBLEM):
            return {}
        try:
            kernel, given = self._call(None, {"device": device, "repeat": 1})
            outputs = kernel.run(**given).outputs
            written = {p.name for p in kernel.signature.parameters if not p.read_only}
            expect = {name: array for name, array in outputs.items() if name in written}
            again = self.run(device=device, repeat=1, expect=expect)
        except Error:
            return {}
        return {"expect": expect, "baseline": again} if expect and again.ok else {}

    def check(self, args: Args = None, **options: Any) -> Run:
        """Look for faults. Lines count from the start of the program's source."""
        kernel, given = self._call(args, options)
        return kernel.check(**given)

    def explore(self, args: Args = None, **options: Any) -> "Explorer":
        """As in a sweep, correct means the program's outputs while the problem is its own."""
        kernel, given = self._call(args, options)
        if own := self._reference(kernel.device, args, options):
            given["expect"] = own["expect"]
        return kernel.explore(**given)

    def to_script(self, data: str | Path | None = None) -> str:
        """A standalone pyopencl program that makes this launch. It is launched once to write it."""
        return self.run(repeat=1).to_script(data)

    def arguments(self) -> dict[str, Any]:
        """Copies of what it was given, by the parameters' names. It builds the kernel for those."""
        kept, kernel = self._prepared()
        return arguments.values(kept, kernel.signature, kernel.device)

    def cell(self, name: str | None = None) -> str:
        """A `%%clkernel` cell for this launch. It reads its data from the profile called `name`."""
        kept, kernel = self._prepared()
        step = f"{name or cells.variable_for(self.profile)}.steps[{self.index}]"
        return cells.write(kept, kernel, step, self.arguments() | self._growing(kernel))

    def _kept(self) -> KeptLaunch:
        recording = self.profile.recording
        if not self.is_kept:
            reason, remedy = why_not_kept(recording, self.index)
            raise OptionError(
                f"step {self.index}, a launch of {self.kernel}, cannot be repeated: {reason}.",
                *filter(None, [remedy]),
            )
        return recording.kept_by_step[self.index]

    def _prepared(
        self, device: Any = None, replaced: Collection[str] = ()
    ) -> tuple[KeptLaunch, Kernel]:
        kept = self._kept()
        kernel = _kernel(kept, _same_device(self.device) if device is None else device)
        cast = casts.with_casts(kept, kernel.signature, replaced)
        return cast, kernel if cast is kept else _kernel(cast, kernel.device)

    def _call(self, args: Args, options: dict[str, Any]) -> tuple[Kernel, dict[str, Any]]:
        if not isinstance(args, Mapping | None):
            raise OptionError(f"the arguments are a {type(args).__name__}, not a dict.")
        device, out = options.get("device"), options.get("out") or ()
        replaced = {
            *(args or ()),
            *(out.replace(",", " ").split() if isinstance(out, str) else out),
        }
        replaced |= set(options.get("let") or ())
        first = device[0] if isinstance(device, list) and device else device
        kept, kernel = self._prepared(first, replaced)
        names = [parameter.name for parameter in kernel.signature.parameters]
        # Every parameter has a recorded value, so a slip would otherwise pass unnoticed.
        for name in sorted(map(str, (args or {}).keys() - set(names))):
            near = wording.did_you_mean(name, names)
            raise OptionError(f"{kernel.signature.declaration} has no parameter {name}.{near}")
        values = arguments.values(kept, kernel.signature, kernel.device, replaced)
        growing = {n: expression(text, f"{n}=") for n, text in self._growing(kernel).items()}
        size = kept.ndrange
        recorded = {
            "args": values | {n: growing[n] for n in growing if n in values} | dict(args or {}),
            "global_size": size.global_size,
            "local_size": size.local_size,
            "offset": size.offset if any(size.offset) else None,
            "timeout": max(DEFAULT_TIMEOUT_S, (self.end_ns - self.start_ns) * 10 / 1e9),
        }
        return kernel, recorded | {k: v for k, v in options.items() if v is not None}

    def _growing(self, kernel: Kernel) -> dict[str, str]:
        """Local memory that may be so much for each work-item grows with the group.

        It never shrinks, since its size may as well be a constant of the algorithm.
        """
        kept, found = self._kept(), {}
        items = math.prod(kept.ndrange.local_size or (0,))
        for parameter, argument in zip(kernel.signature.parameters, kept.arguments, strict=False):
            if argument.kind == "local" and parameter.type and items:
                count = -(-argument.nbytes // parameter.type.dtype.itemsize)
                if count % items == 0:
                    found[parameter.name] = f"max({count}, {count // items} * local_size)"
        return found


def _kernel(kept: KeptLaunch, device: Any) -> Kernel:
    found, name = sources.settings(kept.source), kept.source.name
    return Kernel(found.source, name, found.defines, device, found.include_dirs, found.options)


def _same_device(recorded: Device) -> Device:
    """The worker may list it at another place than the program's own process did."""
    if discovery.is_here(quick := replace(recorded, runtime=runtimes.SYSTEM)):
        return quick
    alike = [
        d for d in discovery.devices() if (d.platform, d.name) == (recorded.platform, recorded.name)
    ]
    if not alike:
        raise DeviceError(
            f"this launch ran on {recorded.label}, which is not here.",
            'Name another, such as device="cpu".',
        )
    return next((d for d in alike if d.position[1] == recorded.position[1]), alike[0])
