"""A change to the source that would mend one everyday mistake, if it was made there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tree_sitter import Node

from clexplore.analysis.causes import reading
from clexplore.model import wording
from clexplore.model.findings import Finding
from clexplore.model.program import Program
from clexplore.model.schedule import Schedule
from clexplore.source import macros
from clexplore.source.instrumenting.unit import OWN_DOLLAR
from clexplore.source.names import child

_MOST_LISTED = 6

Edit = tuple[int, int, str]
"""The text between two offsets of the expanded source, and what takes its place."""


@dataclass(frozen=True)
class Mend:
    program: Program
    """As it was launched."""
    expanded: str
    edits: tuple[Edit, ...]
    finding: Finding
    """What is true if this mend makes the result right."""
    prelude: str = ""
    """The macros that its edits use."""


def mended(schedule: Schedule, mends: Sequence[Mend], prelude: str = "") -> Schedule:
    programs = {}
    for program, text in {mend.program: mend.expanded for mend in mends}.items():
        edits = dict.fromkeys(e for mend in mends if mend.program == program for e in mend.edits)
        pieces, done = [prelude, *dict.fromkeys(mend.prelude for mend in mends)], 0
        for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
            pieces += [text[done:start], new]
            done = end
        changed = "".join([*pieces, text[done:]]).replace(OWN_DOLLAR, "$")
        programs[program] = Program(changed, macros.without_macros(program.options))
    return reading.with_programs(schedule, lambda program: programs.get(program, program))


def finding(mends: Sequence[Mend]) -> Finding:
    """For mends of one kind that together make the result right."""
    first, *others = dict.fromkeys(mend.finding for mend in mends)
    if not others:
        return first
    excerpts = tuple(excerpt for each in (first, *others) for excerpt in each.excerpts)
    also = f" That takes the same change in {wording.count(len(others), 'more place')}."
    return replace(first, message=first.message + also, excerpts=excerpts[:_MOST_LISTED])


def before(node: Node, text: str) -> Edit:
    return node.start_byte, node.start_byte, text


def after(node: Node, text: str) -> Edit:
    return node.end_byte, node.end_byte, text


def instead(node: Node, text: str) -> Edit:
    return node.start_byte, node.end_byte, text


def wrapped(node: Node, start: str) -> list[Edit]:
    """Makes it `start(node)`. Equal edits count once, so each gets a mark of its own."""
    return [before(node, f"{start}({mark(node)}"), after(node, f"){mark(node)}")]


def mark(node: Node) -> str:
    """The same for each kernel of a program, since they may share a helper."""
    return f"/*{node.start_byte}-{node.end_byte}*/"


def between_arguments(call: Node, signs: Sequence[str], first: str = "") -> list[Edit]:
    """Makes `(a, b)` into `((a) * (b))`."""
    arguments = child(call, "arguments").named_children
    gaps = zip(arguments, arguments[1:], signs, strict=False)
    return [
        before(arguments[0], f"{first}("),
        *((left.end_byte, right.start_byte, f") {sign} (") for left, right, sign in gaps),
        after(arguments[-1], " )"),
    ]
