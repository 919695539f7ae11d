"""A wrapper kernel that reads a clock before and after each work-group of the user's kernel."""

from dataclasses import dataclass

from clexplore.model.signature import Signature

STAMPED_KERNEL = "clexplore_stamped"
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
# Linux keeps the core's number in the low 12 bits of what rdtscp leaves in ecx.
CYCLES_AND_CORE = Clock(
    CYCLES.name,
    CYCLES.read,
    'uint low, high; __asm__ volatile("rdtscp" : "=a"(low), "=d"(high), "=c"(unit)); unit &= 4095;',
)
# ARM lets user code read this timer, but not the cycle counter.
ARM_TIMER = Clock("the CPU's timer", '__asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));')
KHRONOS = Clock("the device's clock (cl_khr_kernel_clock)", "ticks = clock_read_device();")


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


def wrapper_source(signature: Signature, clock: Clock, on_cpu: bool) -> str:
    """To follow the user's source. Its last parameter receives `STAMPS` for each group."""
    declarations = [parameter.declaration for parameter in signature.parameters]
    names = ", ".join(parameter.name for parameter in signature.parameters)
    required = signature.required_local_size
    barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);"
    # Each thread of a CPU runtime has its own stack, so a variable's address names the thread.
    stack = "volatile char clexplore_here = 0; CLEXPLORE_STAMP(3) = (size_t)&clexplore_here;"
    # A CPU loops over a group's work-items between barriers. Without the first one the stamp
    # would lie inside the kernel's loop, and stop it from being vectorised.
    return f"""{clock.functions}
#define CLEXPLORE_LEADS ((get_local_id(0) | get_local_id(1) | get_local_id(2)) == 0)
#define CLEXPLORE_STAMP(index) clexplore_stamps[index + {len(STAMPS)} * (get_group_id(0) + \\
    get_num_groups(0) * (get_group_id(1) + get_num_groups(1) * get_group_id(2)))]
__kernel {f"__attribute__((reqd_work_group_size{required}))" if required else ""}
void {STAMPED_KERNEL}({", ".join([*declarations, "__global ulong *clexplore_stamps"])}) {{
    if (CLEXPLORE_LEADS) CLEXPLORE_STAMP(0) = clexplore_ticks();
    {barrier if on_cpu else ""}
    {signature.name}({names});
    {barrier}
    if (CLEXPLORE_LEADS) {{
        CLEXPLORE_STAMP(1) = clexplore_ticks();
        CLEXPLORE_STAMP(2) = clexplore_unit();
        {stack if on_cpu else ""}
    }}
}}
"""
