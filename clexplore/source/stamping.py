"""Makes a kernel read a clock before and after each of its work-groups."""

from dataclasses import dataclass

from clexplore.model.signature import Signature
from clexplore.source.edits import Edits
from clexplore.source.parsing import parse, walk

WRAPPER_KERNEL = "clexplore_stamped"
SPIN_KERNEL = "clexplore_spin"
STAMPS = ("start", "end", "unit", "stack")
"""The ulongs that each group leaves."""


@dataclass(frozen=True)
class Clock:
    name: str
    read: str
    """Statements that set the ulong `ticks`."""
    read_unit: str = ""
    """Statements that set the uint `unit`."""
    counts_ns: bool = False
    standard: str = ""
    """The build option that it needs."""

    @property
    def functions(self) -> str:
        return f"""
ulong clexplore_ticks(void) {{ ulong ticks; {self.read} return ticks; }}
uint clexplore_unit(void) {{ uint unit = 0; {self.read_unit} return unit; }}
"""


NVIDIA = Clock(
    "the GPU's global timer",
    'asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ticks) :: "memory");',
    'asm volatile("mov.u32 %0, %%smid;" : "=r"(unit));',
    counts_ns=True,
)
CYCLES = Clock("the CPU's cycle counter", "ticks = __builtin_readcyclecounter();")
# Linux keeps the core's number in the low 12 bits of what rdtscp reads. It is a builtin here
# because inline assembly crashes PoCL 5.
CYCLES_AND_CORE = Clock(CYCLES.name, CYCLES.read, "__builtin_ia32_rdtscp(&unit); unit &= 4095;")
# ARM lets user code read this timer, but not the cycle counter.
ARM_TIMER = Clock("the CPU's timer", 'ticks = __builtin_arm_rsr64("cntvct_el0");')
KHRONOS = Clock("the device's clock", "ticks = clock_read_device();", standard="-cl-std=CL3.0")


def spin_source(clock: Clock) -> str:
    """A kernel that reads the clock `turns` times, and stores how far it advanced."""
    return f"""{clock.functions}
__kernel void {SPIN_KERNEL}(__global ulong *elapsed, uint turns) {{
    ulong first = clexplore_ticks();
    volatile ulong last = first;
    for (uint turn = 0; turn < turns; turn++) last = clexplore_ticks();
    elapsed[0] = last - first;
}}
"""


_PARAMETER = "__global ulong *clexplore_stamps"
_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"


def _prelude(clock: Clock, on_cpu: bool) -> str:
    """Defines CLEXPLORE_START and CLEXPLORE_END, which fill `STAMPS` for each group."""
    # Each thread of a CPU runtime has its own stack, so a variable's address names the thread.
    stack = "volatile char clexplore_here = 0; CLEXPLORE_STAMP(3) = (size_t)&clexplore_here;"
    # A CPU loops over a group's work-items between barriers. Without the first one the stamp
    # would lie inside the kernel's loop, and stop it from being vectorised.
    return f"""{clock.functions}
#define CLEXPLORE_LEADS ((get_local_id(0) | get_local_id(1) | get_local_id(2)) == 0)
#define CLEXPLORE_STAMP(index) clexplore_stamps[index + {len(STAMPS)} * (get_group_id(0) + \\
    get_num_groups(0) * (get_group_id(1) + get_num_groups(1) * get_group_id(2)))]
#define CLEXPLORE_START if (CLEXPLORE_LEADS) CLEXPLORE_STAMP(0) = clexplore_ticks(); \\
    {_BARRIER if on_cpu else ""}
#define CLEXPLORE_END {_BARRIER} if (CLEXPLORE_LEADS) {{ CLEXPLORE_STAMP(1) = clexplore_ticks(); \\
    CLEXPLORE_STAMP(2) = clexplore_unit(); {stack if on_cpu else ""} }}
"""


def in_place(text: str, signature: Signature, clock: Clock, on_cpu: bool) -> str | None:
    """The text with the stamps, and a last parameter for them, inside the kernel itself.

    None if a macro makes the kernel.
    """
    function = parse(text).function(signature.name)
    body = function and function.child_by_field_name("body")
    if function is None or body is None or text[body.end_byte - 1] != "}":
        return None
    listing = next(node for node in walk(function) if node.type == "parameter_list")
    edits = Edits(text)
    if signature.parameters:
        edits.open(listing.end_byte - 1, f", {_PARAMETER}")
    else:
        edits.replace(listing.start_byte, listing.end_byte, f"({_PARAMETER})")
    # As a macro, this also reaches a return that the user's own macros hold.
    edits.open(body.start_byte + 1, " CLEXPLORE_START\n#define return goto clexplore_end\n")
    edits.open(body.end_byte - 1, "\n#undef return\nclexplore_end: CLEXPLORE_END ")
    return _prelude(clock, on_cpu) + edits.result()


def wrapped(text: str, signature: Signature, clock: Clock, on_cpu: bool) -> str:
    """The text with a `WRAPPER_KERNEL` that calls the kernel between stamps.

    It needs no parser, but under PoCL 7 a called kernel's groups share its __local variables.
    """
    declarations = [parameter.declaration for parameter in signature.parameters]
    names = ", ".join(parameter.name for parameter in signature.parameters)
    required = signature.required_local_size
    return f"""{_prelude(clock, on_cpu)}{text}
__kernel {f"__attribute__((reqd_work_group_size{required}))" if required else ""}
void {WRAPPER_KERNEL}({", ".join([*declarations, _PARAMETER])}) {{
    CLEXPLORE_START
    {signature.name}({names});
    CLEXPLORE_END
}}
"""
