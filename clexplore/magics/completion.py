"""Tab completion of options and device names."""

import re
from typing import Any

from IPython.core.completer import CompletionContext, SimpleCompletion, context_matcher

from clexplore.model.inspections import INSPECTIONS
from clexplore.model.plan import FLAGS

_OPTION_LINE = re.compile(r"\s*(%%?clkernel\s|//%)")


def candidates(line: str, is_kernel_cell: bool) -> list[str]:
    """Whole words that may stand for the last word of the line."""
    *before, word = re.split(r"\s+", line.lstrip())
    previous = before[-1] if before else ""
    on_options = _OPTION_LINE.match(line) and (is_kernel_cell or "//%" not in line)
    if before == ["%cldevice"] or (on_options and previous == "--device"):
        from clexplore.engine.discovery import devices

        names = (w for d in devices() for w in [d.kind, *re.findall(r"\w{3,}", d.label)])
        found = list({name.lower(): name for name in reversed(list(names))}.values())
    elif on_options and previous == "--inspect":
        done = word[: word.rfind(",") + 1]
        found = [done + view for view in (*INSPECTIONS, "all")]
    elif on_options and word.startswith("-"):
        found = list(FLAGS)
    else:
        found = []
    return sorted(name for name in found if name.lower().startswith(word.lower()))


@context_matcher(priority=10)  # type: ignore[untyped-decorator]
def matcher(context: CompletionContext) -> Any:
    line = context.text_until_cursor
    found = candidates(line, context.full_text.lstrip().startswith("%%clkernel"))
    word = re.split(r"\s+", line)[-1]
    # IPython replaces only its own token, which ends at a dash or a comma.
    typed = max(len(word) - len(context.token), 0)
    return {
        "completions": [SimpleCompletion(name[typed:], type="param") for name in found],
        "suppress": bool(found),
    }
