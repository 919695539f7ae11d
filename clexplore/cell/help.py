"""The options' help, for `%%clkernel?` and `clexplore run --help`."""

import itertools
import textwrap

from clexplore.model.plan import OPTIONS

_RULES = """\
A value is a Python expression, and runs to the next option. It sees the notebook's variables,
--let and -D names, and global_size, local_size and num_groups. A SHAPE is an integer or a tuple,
dimension 0 first; 16x16 and 16,16 also mean (16, 16). A list or a range is a set of choices,
and choices in --global, --local, -D, --let, --kernel, --device or -o make a sweep. Options may
also stand on lines of the source that start with //%."""


def help_text(in_terminal: bool = False) -> str:
    lines = [_RULES]
    shown = (option for option in OPTIONS.values() if option.in_terminal or not in_terminal)
    for title, options in itertools.groupby(shown, lambda option: option.group):
        lines += ["", f"{title}:"]
        for option in options:
            usage = f"  {option.usage:<20}  "
            lines += textwrap.wrap(
                option.help, 96, initial_indent=usage, subsequent_indent=" " * 24
            )
    return "\n".join(lines)
