"""A recorded program's source and build options, as the settings of a `Kernel`."""

import contextlib
import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from clexplore.model.errors import Error
from clexplore.model.program import Source
from clexplore.model.recording import KernelSource
from clexplore.source.cleaning import without_comments
from clexplore.source.includes import assemble
from clexplore.source.parsing import parse, walk

# Drivers differ on what quotes mean, so a macro with some stays an option, as it was written.
_MACRO = re.compile(r"""([A-Za-z_]\w*)(?:=([^"'\\]*))?""", re.ASCII)
_WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Settings:
    source: Source
    defines: dict[str, int | str] = field(default_factory=dict)
    """Apart from the other options, so that a sweep can vary them."""
    include_dirs: list[Path] = field(default_factory=list)
    options: list[str] = field(default_factory=list)

    def text(self) -> str:
        """With its includes pasted in, as they are now."""
        macros = {name: str(value) for name, value in self.defines.items()}
        program = assemble(self.source, macros, self.include_dirs, self.options)
        # What is added before the first line is for the macros, which stay options.
        first = next(index for index, origin in enumerate(program.origins) if origin)
        return "\n".join(program.lines[first:])


def _as_given(source: KernelSource) -> Settings:
    folder = Path(source.folder)
    found = Settings(Source(source.text, folder=folder if source.folder else None))
    # With a -U, the order of the options matters.
    can_part = not any(word.startswith("-U") for word in source.options)
    words = iter(source.options)
    for word in words:
        flag = word[:2]
        if flag not in ("-D", "-I", "-U"):
            found.options.append(word)
            continue
        value = word[2:] or next(words, "")
        if flag == "-I":
            path = folder / value
            # pyopencl's own headers are always found.
            if os.path.isdir(path) and path.parts[-2:] != ("pyopencl", "cl"):  # noqa: PTH112
                found.include_dirs.append(path)
        elif flag == "-D" and can_part and (macro := _MACRO.fullmatch(value)):
            text = "1" if macro[2] is None else macro[2]
            found.defines[macro[1]] = int(text) if _WHOLE_NUMBER.fullmatch(text) else text
        else:
            found.options.append(flag + value)
    return found


def has_global_variables(source: KernelSource) -> bool:
    """OpenCL C 2.0 lets a program hold values from one launch to the next."""
    if not any(re.match(r"-cl-std=CL(2|3|C)", word, re.IGNORECASE) for word in source.options):
        return False
    text = without_comments(source.pasted or source.text)
    root = parse(text).root
    outermost = {node.id for node in walk(root, skip=("function_definition", "declaration"))}
    for node in walk(root, skip=("declaration",)):
        if node.type != "declaration":
            continue
        # An address space is blank to the parser, and so may lie before the node.
        start = node.prev_sibling.end_byte if node.prev_sibling else 0
        words = text[start : node.end_byte].partition("=")[0].partition("[")[0]
        is_variable = "(" not in words and (node.id in outermost or "static" in words.split())
        if is_variable and not re.search(r"\b(const|(__)?constant)\b", words):
            return True
    return False


def pasted(source: KernelSource) -> str:
    text = _as_given(source).text()
    return "" if text == source.text else text


def settings(source: KernelSource) -> Settings:
    """If a header has changed or gone since, the text of that time stands in for the source."""
    given = _as_given(source)
    with contextlib.suppress(Error):
        if not source.pasted or given.text() == source.pasted:
            return given
    return replace(given, source=Source(source.pasted), include_dirs=[])
