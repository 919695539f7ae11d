"""Lets the compiler say which `#if` branches count, so that the parser sees only those."""

import re
from collections.abc import Collection

from clexplore.model.program import Program
from clexplore.source.cleaning import without_comments

_CONDITIONAL = re.compile(r"^[ \t]*#[ \t]*(if|elif|else|endif)\w*(?:\\\n|[^\n])*", re.MULTILINE)
_MARK = "__clexplore_branch_"


def _directives(text: str) -> list[re.Match[str]]:
    return list(_CONDITIONAL.finditer(without_comments(text)))


def branch_probe(program: Program) -> Program | None:
    """A program with one more kernel for each stretch of text that the preprocessor keeps.

    None if the source has no conditionals.
    """
    directives = _directives(program.text)
    if not directives:
        return None
    code = without_comments(program.text, keep_literals=True)
    pieces, kernels, start = [], [], 0
    for index, directive in enumerate(directives):
        mark = f"{_MARK}{index}"
        pieces += [code[start : directive.end()], f"\n#define {mark.upper()}"]
        kernels.append(
            f"\n#ifdef {mark.upper()}\n__kernel void {mark}(int __clexplore_unused) {{}}\n#endif"
        )
        start = directive.end()
    return Program("".join([*pieces, code[start:], "\n", *kernels, "\n"]), program.options)


def live_text(text: str, probe_kernels: Collection[str]) -> str:
    """The text less comments, conditionals and dropped branches, with all else in its place."""
    directives = _directives(text)
    code = without_comments(text, keep_literals=True)
    ends = [directive.start() for directive in directives[1:]] + [len(code)]
    pieces = [code[: directives[0].start()]]
    for index, (directive, end) in enumerate(zip(directives, ends, strict=True)):
        cut = directive.end() if f"{_MARK}{index}" in probe_kernels else end
        pieces += [re.sub(r"[^\n]", " ", code[directive.start() : cut]), code[cut:end]]
    return "".join(pieces)
