"""Every option, once. The reader, the help and tab completion all come from this table."""

import textwrap
from dataclasses import dataclass


@dataclass(frozen=True)
class Option:
    flag: str
    value: str
    """What follows the flag, as the help names it; empty for a switch."""
    help: str
    repeats: bool = False
    is_python: bool = True
    """False for names, paths and other plain words."""


GROUPS = {
    "Source": (
        Option(
            "--kernel",
            "NAME",
            "Which kernel to launch, where the source has several.",
            is_python=False,
        ),
        Option("--file", "PATH", "Take the source from a file.", is_python=False),
        Option(
            "-D",
            "NAME[=VALUE]",
            "A macro. VALUE is Python where that gives a number, a string or choices of them; "
            "otherwise it is C text, as in -D T=float.",
            repeats=True,
        ),
        Option("-I", "DIR", "A folder to look for includes in.", repeats=True, is_python=False),
        Option(
            "-o",
            '"OPTIONS"',
            'Other build options, such as -o "-cl-fast-relaxed-math".',
            repeats=True,
            is_python=False,
        ),
        Option(
            "--device",
            "SELECTOR",
            "cpu, gpu, simulator, an index from %cldevices, or part of a name.",
            is_python=False,
        ),
    ),
    "NDRange": (
        Option(
            "--global",
            "SHAPE",
            "The number of work-items. Left out, it is the shape of the arrays.",
        ),
        Option(
            "--local",
            "SHAPE",
            "The work-group size. Left out, the runtime picks; auto tries sensible sizes.",
        ),
        Option("--offset", "SHAPE", "The first global id."),
        Option("--pad", "", "Round the global size up to a multiple of the local size."),
    ),
    "Data": (
        Option(
            "--arg",
            "NAME=EXPR",
            "A parameter's value, in place of the variable of that name. For a __local pointer, "
            "a count of elements.",
            repeats=True,
        ),
        Option(
            "--out",
            "NAME[=SHAPE]",
            "A new zeroed array for a parameter. This SHAPE is NumPy's; the default is the "
            "global size reversed.",
            repeats=True,
        ),
        Option(
            "--let",
            "NAME=EXPR",
            "A name for other expressions and for binding, such as a size to vary.",
            repeats=True,
        ),
    ),
    "Correctness": (
        Option(
            "--expect",
            "NAME=EXPR | CONDITION",
            "An output's right value, from the values before the launch; or a condition on the "
            "values after it.",
            repeats=True,
        ),
        Option("--rtol", "X", "Relative tolerance; the default suits the element type."),
        Option(
            "--atol", "X", "Absolute tolerance; the default is rtol times the typical magnitude."
        ),
        Option(
            "--check",
            "",
            "Look for faults in the simulator; launch on the device only if there are none.",
        ),
        Option("--watch", "ID", "List what one work-item assigns and which branches it takes."),
        Option("--exercise", "EXPR", "Take the data from a lab exercise, and grade the kernel."),
    ),
    "Timing": (
        Option("--repeat", "N", "Exactly N timed launches, in place of the adaptive rule."),
        Option("--cold", "", "Flush the device's caches before each timed launch."),
        Option("--timeout", "SECONDS", "The limit on one launch; 10 by default."),
        Option(
            "--slice",
            "MS",
            "Run the NDRange as pieces of about MS milliseconds, so a display stays alive.",
        ),
        Option("--bytes", "EXPR", "The bytes that a launch moves, for GB/s."),
        Option("--flops", "EXPR", "The operations that a launch does, for GFLOP/s."),
        Option("--baseline", "RUN", "Compare with an earlier result."),
        Option(
            "--where",
            "CONDITION",
            "Keep only the configurations of a sweep for which this holds.",
            repeats=True,
        ),
        Option("--budget", "SECONDS", "Bound the time of a sweep or a check."),
    ),
    "Output": (
        Option(
            "--show",
            "NAME",
            "Draw an output: a curve, an image or a small table.",
            repeats=True,
            is_python=False,
        ),
        Option(
            "--inspect",
            "VIEWS",
            "Any of timeline, traffic, roofline and code, with commas between; or all.",
            repeats=True,
            is_python=False,
        ),
        Option("--explore", "", "Open the widgets. Choices become their controls."),
        Option(
            "--as",
            "NAME",
            "Keep the result in a variable: a Run, a Sweep, or the Kernel if nothing was launched.",
            is_python=False,
        ),
        Option("--no-launch", "", "Build only."),
        Option("--quiet", "", "Show nothing but errors."),
    ),
}
OPTIONS = {option.flag: option for group in GROUPS.values() for option in group}

RULES = """\
A value is a Python expression, and runs to the next option. It sees the notebook's variables,
--let and -D names, and global_size, local_size and num_groups. A SHAPE is an integer or a tuple,
dimension 0 first; 16x16 and 16,16 also mean (16, 16). A list or a range is a set of choices,
and choices in --global, --local, -D or --let make a sweep. Options may also stand on lines of
the source that start with //%."""


def help_text(leave_out: tuple[str, ...] = ()) -> str:
    lines = [RULES]
    for title, options in GROUPS.items():
        lines += ["", f"{title}:"]
        for option in options:
            if option.flag not in leave_out:
                usage = f"  {option.flag} {option.value}".ljust(22) + "  "
                lines += textwrap.wrap(
                    option.help, 96, initial_indent=usage, subsequent_indent=" " * 24
                )
    return "\n".join(lines)
