"""Makes a kernel read a clock before and after each of its work-groups."""

from dataclasses import dataclass
from typing import Literal

from clexplore.model.signature import Signature
from clexplore.source.parsing import parse, walk
from clexplore.source.rewriting.edits import Edits

WRAPPER_KERNEL = "__clexplore_stamped"
SPIN_KERNEL = "__clexplore_spin"
STAMPS = ("start", "end", "unit", "stack")
"""The ulongs that each group leaves."""

Style = Literal["cpu", "looped", "held", "stored"]
"""A CPU's stamps stand between barriers. `looped` has none, for PoCL compiles a kernel with a
barrier in quite another way; it relies on a group's work-items running in order.

On a GPU the start is held in registers, which delays a short group least, or stored at once,
which leaves the registers to the kernel."""


@dataclass(frozen=True)
class Clock:
    name: str
    read: str
    """Statements that set the ulong `$ticks`."""
    read_unit: str = ""
    """Statements that set the uint `$unit`."""
    counts_ns: bool = False
    standard: str = ""
    """The build option that it needs."""

    @property
    def functions(self) -> str:
        source = f"""
ulong __clexplore_ticks(void) {{ ulong $ticks; {self.read} return $ticks; }}
uint __clexplore_unit(void) {{ uint $unit = 0; {self.read_unit} return $unit; }}
"""
        return source.replace("$", "__clexplore_own_")  # Out of the way of the user's -D names.


NVIDIA = Clock(
    "the GPU's global timer",
    'asm volatile("mov.u64 %0, %%globaltimer;" : "=l"($ticks) :: "memory");',
    'asm volatile("mov.u32 %0, %%smid;" : "=r"($unit));',
    counts_ns=True,
)
CYCLES = Clock("the CPU's cycle counter", "$ticks = __builtin_readcyclecounter();")
# Linux keeps the core's number in the low 12 bits of what rdtscp reads. It is a builtin here
# because inline assembly crashes PoCL 5.
CYCLES_AND_CORE = Clock(CYCLES.name, CYCLES.read, "__builtin_ia32_rdtscp(&$unit); $unit &= 4095;")
# ARM lets user code read this timer, but not the cycle counter.
ARM_TIMER = Clock("the CPU's timer", '$ticks = __builtin_arm_rsr64("cntvct_el0");')
# The extension promises only one scope of three, and the narrower clocks differ between groups.
# Intel's CPU runtime has the device's, but defines none of the macros.
_READ_DEVICE_CLOCK = """
#if defined(__opencl_c_kernel_clock_scope_work_group) \\
    || defined(__opencl_c_kernel_clock_scope_sub_group)
#ifndef __opencl_c_kernel_clock_scope_device
#error no clock spans the device
#endif
#endif
$ticks = clock_read_device();"""
KHRONOS = Clock("the device's clock", _READ_DEVICE_CLOCK, standard="-cl-std=CL3.0")


def spin_source(clock: Clock) -> str:
    """A kernel that reads the clock `turns` times, and stores how far it advanced."""
    return f"""{clock.functions}
__kernel void {SPIN_KERNEL}(__global ulong *elapsed, uint turns) {{
    ulong first = __clexplore_ticks();
    volatile ulong last = first;
    for (uint turn = 0; turn < turns; turn++) last = __clexplore_ticks();
    elapsed[0] = last - first;
}}
"""


_PARAMETER = "__global ulong *__clexplore_stamps"
_BARRIER = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"


def prelude(clock: Clock, dimensions: int, style: Style) -> str:
    """Defines __CLEXPLORE_START and __CLEXPLORE_END, which fill `STAMPS` for each group."""
    leads = " | ".join(f"get_local_id({d})" for d in range(dimensions))
    group = f"get_group_id({dimensions - 1})"
    for d in reversed(range(dimensions - 1)):
        group = f"({group}) * get_num_groups({d}) + get_group_id({d})"
    start = "if (__CLEXPLORE_LEADS) __CLEXPLORE_RECORD[0] = __clexplore_ticks();"
    end = "__CLEXPLORE_RECORD[1] = __clexplore_ticks(); __CLEXPLORE_RECORD[2] = __clexplore_unit();"
    if style == "held":
        start = "ulong __clexplore_start = __clexplore_ticks();"
        stamps = "__clexplore_start, __clexplore_ticks(), __clexplore_unit(), 0"
        end = f"*(__global ulong4 *)__CLEXPLORE_RECORD = (ulong4)({stamps});"
    finish = f"{_BARRIER} if (__CLEXPLORE_LEADS)"
    if style == "looped":
        lasts = (f"get_local_id({d}) + 1 == get_local_size({d})" for d in range(dimensions))
        finish = f"if ({' && '.join(lasts)})"
    elif style == "cpu":
        # A CPU loops over a group's work-items between barriers. Without this one the stamp
        # would lie inside the kernel's loop, and stop it from being vectorised.
        start += _BARRIER
    if style in ("cpu", "looped"):
        # Each of the runtime's threads has its own stack, so a variable's address names it.
        end += (
            "volatile char __clexplore_here = 0; __CLEXPLORE_RECORD[3] = (size_t)&__clexplore_here;"
        )
    return f"""{clock.functions}
#define __CLEXPLORE_LEADS (({leads}) == 0)
#define __CLEXPLORE_RECORD (__clexplore_stamps + {len(STAMPS)} * ({group}))
#define __CLEXPLORE_START {start}
#define __CLEXPLORE_END {finish} {{ {end} }}
"""


def in_place(text: str, signature: Signature) -> str | None:
    """The text with the stamps, and a last parameter for them, inside the kernel itself.

    None if a macro makes the kernel.
    """
    function = parse(text).function(signature.name)
    body = function and function.child_by_field_name("body")
    if function is None or body is None or text[body.end_byte - 1] != "}":
        return None
    listing = next((node for node in walk(function) if node.type == "parameter_list"), None)
    if listing is None:
        return None
    edits = Edits(text)
    if signature.parameters:
        edits.open(listing.end_byte - 1, f", {_PARAMETER}")
    else:
        edits.replace(listing.start_byte, listing.end_byte, f"({_PARAMETER})")
    # As a macro, this also reaches a return that the user's own macros hold.
    edits.open(body.start_byte + 1, " __CLEXPLORE_START\n#define return goto __clexplore_end\n")
    edits.open(body.end_byte - 1, "\n#undef return\n__clexplore_end: __CLEXPLORE_END ")
    return edits.result()


def wrapped(text: str, signature: Signature) -> str:
    """The text with a `WRAPPER_KERNEL` that calls the kernel between stamps.

    It needs no parser, but under PoCL 7 a called kernel's groups share its __local variables.
    """
    declarations = [parameter.declaration for parameter in signature.parameters]
    names = ", ".join(parameter.name for parameter in signature.parameters)
    required = signature.required_local_size
    return f"""{text}
__kernel {f"__attribute__((reqd_work_group_size{required}))" if required else ""}
void {WRAPPER_KERNEL}({", ".join([*declarations, _PARAMETER])}) {{
    __CLEXPLORE_START
    {signature.name}({names});
    __CLEXPLORE_END
}}
"""
