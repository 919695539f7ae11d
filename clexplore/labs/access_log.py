"""Which work-item touched which element, and when: what rules about sharing the work rest on."""

from collections.abc import Iterator, Sequence
from copy import copy as shallow_copy
from dataclasses import dataclass, replace

import numpy as np
from tree_sitter import Node

from clexplore.analysis.inspection import counts, gpu_model, trace
from clexplore.analysis.inspection.launches import Unavailable
from clexplore.analysis.inspection.trace import Rows
from clexplore.analysis.instrumented import Copy, described, zeros
from clexplore.engine.session import DeviceSession
from clexplore.model.errors import Error
from clexplore.model.inspection import WARP
from clexplore.model.launch import Argument, Launch, Memory
from clexplore.model.types import Array
from clexplore.source.instrumenting.accesses import Access
from clexplore.source.instrumenting.counting import Counting, Tracing
from clexplore.source.instrumenting.unit import callee
from clexplore.source.names import child

LOCAL = "local"
"""Stands for all local memory, and is a keyword that no parameter can be named."""

_WORD_BYTES = 4
_ATTEMPTS_LOST = 200
_NEVER_PICTURED = 2**62
_ACTIONS = {
    "read": ("read", "update"),
    "write": ("write", "update"),
    "atomic": ("atomic",),
    "any": ("read", "write", "update", "atomic"),
}


class Undecided(Error):
    """A rule cannot be judged. The message says why."""


class _Logging(Tracing):
    LOG_LENGTH = 2**17

    def take_parameters(self) -> None:
        super().take_parameters()
        self.verbs: dict[int, str] = {}
        """For each atomic site, such as `add`; `load` if it changes nothing."""

    def entered(self, counter: int) -> str:
        self.in_step.discard(counter)  # Every pass of every loop is logged.
        return super().entered(counter)

    def record(self, access: Access) -> str:
        if access.kind == "atomic":
            verb = access.verb.removeprefix("fetch_")
            operands = child(access.node, "arguments").named_children[1:2]
            is_zero = [self.unit.code(each).rstrip("uUlL") for each in operands] == ["0"]
            verb = "load" if is_zero and verb in ("add", "sub", "or", "xor") else verb
            self.verbs[access.site] = "cmpxchg" if verb.startswith("compare") else verb
        return super().record(access)


class _Outbid(_Logging):
    """Each work-item's first attempts at a compare-and-exchange fail, as they may on any device."""

    def take_parameters(self) -> None:
        super().take_parameters()
        self.pass_in("long nudge")

    def call(self, node: Node, arguments: list[Node]) -> str:
        text, name = super().call(node, arguments), callee(node)
        if not name.startswith("atom") or not ("cmpxchg" in name or "compare" in name):
            return text
        self.fields.append(f"uint lost_{node.start_byte};")
        lost = f"$context->lost_{node.start_byte}"
        failure = self._failure(node, arguments, lost) if "cmpxchg" in name else "0"
        return f"({lost}++ < {_ATTEMPTS_LOST} ? {failure} : {text})"

    def _failure(self, node: Node, arguments: list[Node], lost: str) -> str:
        """A sum that is offered again for another old value is taken, and lost, as it would be."""
        setup, (old, new) = self.evaluated(node, arguments[1:3])
        self.fields.append(f"long old_{node.start_byte}, new_{node.start_byte};")
        last_old, last_new = (f"$context->{each}_{node.start_byte}" for each in ("old", "new"))
        return (
            f"({{ {setup} int $stale = {lost} == 2 && {old} != {last_old} && {new} == {last_new}; "
            f"{last_old} = {old}; {last_new} = {new}; "
            f"(__typeof__({old}))($context->nudge ? ({old} ? {old} + $context->nudge : 1) "
            f": $stale ? {old} : ~{old}); }})"
        )


@dataclass(frozen=True, eq=False)
class AccessLog:
    """Of one launch. `array` is a parameter's name, or `local` for all of local memory.

    `kind` is `read`, `write`, `atomic` or `any`; `x[i] += 1` both reads and writes. A vector
    counts as its elements.
    """

    launch: Launch
    rewriter: Counting
    rows: Rows
    is_whole: bool = True
    """False for an even sample of a large launch, whose figures are then lower bounds."""
    offered: frozenset[str] = frozenset()
    """The exercise's inputs, which a kernel need not take."""

    def count(self, kind: str, array: str) -> int:
        """Accesses by all work-items together."""
        return len(self.elements(kind, array).site)

    def most(self, kind: str, array: str) -> int:
        """Accesses by the work-item that makes the most."""
        rows = self.elements(kind, array)
        return largest_class(rows.item, rows.group)

    def widest(self, kind: str, array: str) -> int:
        """The different elements that the work-item with the most of them touches."""
        rows = first_touches(self.elements(kind, array))
        return largest_class(rows.item, rows.group)

    def repeats(self, kind: str, array: str) -> int:
        """The most times that one work-item touches one element."""
        rows = self.elements(kind, array)
        return largest_class(rows.offset, rows.array, rows.item, rows.group)

    def steps(self, kind: str, array: str) -> int:
        """How many accesses the slowest group makes one after another, if all of it runs in step.

        A work-item that comes back to an element is not charged again, so style matters little.
        """
        rows = first_touches(self.elements(kind, array))
        return largest_class(_distinct(rows, rows.repeat, rows.turn, rows.site, rows.group).group)

    def requests(self, kind: str, array: str) -> int:
        """How often 32 neighbouring work-items make an access, however few of them take part."""
        rows = self.elements(kind, array)
        keys = rows.repeat, rows.turn, rows.site, rows.item // WARP, rows.group
        return len(_distinct(rows, *keys).site)

    def longest_loop(self) -> int:
        """The most passes that a work-item makes of one loop, from entering it to leaving it."""
        functions = self.rewriter.unit.functions
        if any(node.type == "goto_statement" for each in functions for node in each.nodes):
            raise Undecided("the passes of a loop that is made with goto cannot be counted.")
        rows = self.rows.take(self.rows.site >= len(self.rewriter.sites))
        whose = gpu_model.numbered(rows.site, rows.item, rows.group)
        turns = np.unique(whose * 2**33 + rows.turn)  # Those of one entry follow each other.
        return largest_class(turns - np.arange(len(turns)))

    def elements(self, kind: str, array: str) -> Rows:
        """A row for each element touched, with its index in `offset`."""
        if kind not in _ACTIONS:
            raise ValueError(f"the kind of access is one of {', '.join(_ACTIONS)}, not {kind!r}")
        sites = [n for n, site in enumerate(self.rewriter.sites) if site.kind in _ACTIONS[kind]]
        rows = self.accesses(array)
        rows = rows.take(np.isin(rows.site, sites))
        each = self._element_bytes(array)
        widths = np.maximum(rows.size // each, 1)
        whole = np.repeat(np.arange(len(widths)), widths)
        part, rows = gpu_model.occurrence(whole), rows.take(whole)
        return replace(rows, offset=rows.offset // each + part, repeat=rows.repeat * 2**10 + part)

    def accesses(self, array: str) -> Rows:
        """A row for each access, with its bytes. `global` stands for all of global memory."""
        rewriter = self.rewriter
        known = {LOCAL, "global", "constant", *self.offered}
        if array not in known | {parameter.name for parameter, _ in self.launch.pairs()}:
            raise ValueError(f"the exercise has no array {array!r}")
        ids = [
            number
            for variable, number in rewriter.arrays.items()
            if array == rewriter.space_of(variable)
            or (array == variable.name and variable.is_parameter)
        ]
        return self.rows.take(np.isin(self.rows.array, ids))

    def place(self, site: int) -> str:
        found = self.rewriter.sites[site]
        excerpt = self.launch.program.excerpt(found.line)
        return f"{f'Line {excerpt.line}: ' if excerpt else ''}`{found.text[:80]}`"

    def atomics(self, array: str) -> Iterator[tuple[str, Rows]]:
        """Each site's verb, such as `add` or `cmpxchg`, and its accesses."""
        rows = self.elements("atomic", array)
        if len(rows.site) and not isinstance(self.rewriter, _Logging):
            raise Undecided("the launch makes too many accesses to follow its atomics.")
        for own in rows.split(rows.site):
            assert isinstance(self.rewriter, _Logging)
            yield self.rewriter.verbs[int(own.site[0])], own

    def survives_rivals(self, nudge: int) -> bool:
        """Whether the results stay the same when many attempts at each compare-and-exchange fail.

        A failure reports the expected value plus `nudge`; or, if that is 0, one that is far off.
        """
        copy = counts.copy_of(self.launch, _Outbid)
        given = _empty_log(copy) | {"nudge": nudge}
        with DeviceSession(self.launch.device) as session:
            session.execute(copy.launch(given, 3 * self.launch.timeout_s))
            return copy.compare_outputs(session) in ("same", "close")

    def _element_bytes(self, array: str) -> int:
        given = next((a for p, a in self.launch.pairs() if p.name == array), None)
        return given.data.itemsize if isinstance(given, Memory) else _WORD_BYTES


def largest_class(*keys: Array) -> int:
    """How many rows, at most, have all their keys alike."""
    return int(np.bincount(gpu_model.numbered(*keys)).max()) if len(keys[0]) else 0


def first_touches(rows: Rows) -> Rows:
    return _distinct(rows, rows.offset, rows.array, rows.item, rows.group)


def _distinct(rows: Rows, *keys: Array) -> Rows:
    return rows.take(gpu_model.occurrence(gpu_model.numbered(*keys)) == 0)


def access_logs(launches: Sequence[Launch]) -> list[AccessLog]:
    """One for each launch of a kernel, which must be free of faults. Raises Undecided."""
    try:
        return list(_logs(launches))
    except Unavailable as why:
        raise Undecided(str(why)) from None
    except Error as error:
        raise Undecided(f"{error.gist}.") from None


def _empty_log(copy: Copy) -> dict[str, Argument | int]:
    """The arguments with which a copy logs everything."""
    assert isinstance(copy.rewriter, _Logging)
    everything = np.zeros((len(copy.rewriter.sites) + copy.rewriter.counters, 2), np.int64)
    everything[:, 1] = _NEVER_PICTURED
    log = zeros(4 * _Logging.LOG_LENGTH, np.int64)
    return {"taken": zeros(1, np.uint32), "log": log, "plan": Memory(everything)}


def _logs(launches: Sequence[Launch]) -> Iterator[AccessLog]:
    first = counts.copy_of(launches[0], _Logging)
    rewriter = first.rewriter
    assert isinstance(rewriter, _Logging)
    for gap in first.gaps:
        raise Undecided(f"{described(launches[0], gap.text, gap.line)} cannot be followed.")
    given = _empty_log(first)
    taken, log = given["taken"], given["log"]
    assert isinstance(taken, Memory) and isinstance(log, Memory)
    ends = [0]
    with DeviceSession(launches[0].device) as session:
        for number, launch in enumerate(launches):
            copy: Copy = shallow_copy(first)
            copy.plain = launch
            session.execute(copy.launch(given, 3 * launch.timeout_s), fresh=not number)
            ends.append(int(copy.download(session, taken)[0]))
        words = first.download(session, log, 4 * ends[-1])
        # A driver can miscompile the copy as well as the kernel.
        if len(launches) == 1 and first.compare_outputs(session) == "different":
            raise Undecided("the copy that logs its accesses gives other results.")
    if ends[-1] >= _Logging.LOG_LENGTH:
        yield _sampled(launches[0], len(launches) == 1)
        return
    for launch, start, end in zip(launches, ends, ends[1:], strict=False):
        yield AccessLog(launch, rewriter, trace.decoded(words[4 * start : 4 * end]))


def _sampled(launch: Launch, is_alone: bool) -> AccessLog:
    counted = counts.count(launch)
    traced = trace.trace(launch, counted)
    assert traced.rows and isinstance(counted.rewriter, Counting)
    rows = traced.rows.take(traced.rows.is_sampled)
    return AccessLog(launch, counted.rewriter, rows, traced.is_whole and is_alone)
