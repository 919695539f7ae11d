"""Joins source, includes and macros into the one text that a compiler gets.

Includes are pasted in here because drivers mishandle them: PoCL rejects an `-I` path with a
space, and driver caches can miss an edited header.
"""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from clexplore.model.errors import BuildError, OptionError
from clexplore.model.program import Program, Source
from clexplore.model.spelling import spell
from clexplore.source.cleaning import (
    MAX_SOURCE_BYTES,
    mend,
    read_text,
    too_large,
    without_comments,
)

MAX_INCLUDE_DEPTH = 32
MISSING_INCLUDE = "cannot find the include file"

_INCLUDE = re.compile(r'\s*#\s*include\s*(?:"([^"]+)"|<([^>]+)>|(\w+))\s*$')
_PRAGMA_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)
_GUARD = re.compile(r"\s*#\s*if(?:ndef\s+|\s*!\s*defined[\s(]*)(\w+)[\s)]*#\s*define\s+\1\b")
_SAFE_AS_OPTION = re.compile(r"[\w.+\-*/<>]+", re.ASCII)


def read_source(path: str | Path) -> Source:
    file = Path(path).expanduser()
    return Source(read_text(file), file=file.name, folder=file.absolute().parent)


def assemble(
    source: Source,
    defines: Mapping[str, str] | None = None,
    include_dirs: Sequence[str | Path] = (),
    options: Sequence[str] = (),
) -> Program:
    """`defines` maps each macro to its C text."""
    options, option_dirs = _split_include_options(options)
    folders = [Path(folder).expanduser() for folder in include_dirs]
    for folder in folders:
        if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on an overlong name)
            raise OptionError(
                f"{spell('include_dirs', str(folder))}: there is no such folder.",
                f"A relative path starts at {Path.cwd()}.",
            )
    text = _Text([*folders, *option_dirs, *_pyopencl_headers()], dict(defines or {}))
    for name, value in text.defines.items():
        if _SAFE_AS_OPTION.fullmatch(name + value) and value:
            options.append(f"-D{name}={value}")
        else:
            # Drivers split their options at spaces, each with its own idea of quoting.
            text.add(f"#define {name} {' '.join(value.splitlines())}", None)
    # Blank lines keep __LINE__ equal to the editor's line in the usual case.
    while len(text.lines) < source.first_line - 1:
        text.add("", None)
    text.paste(source, ())
    return Program("\n".join(text.lines), tuple(options), tuple(text.origins), tuple(text.notes))


def split_build_options(options: str | Iterable[str]) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(options) if isinstance(options, str) else options)
    except ValueError as error:
        raise BuildError(f"cannot read the build options {options!r}: {error}.") from None


def _split_include_options(options: Sequence[str]) -> tuple[list[str], list[Path]]:
    kept, folders = [], []
    words = iter(options)
    for word in words:
        if word.startswith("-I"):
            folders.append(Path(word[2:] or next(words, ".")).expanduser())
        else:
            kept.append(word)
    return kept, folders


def _pyopencl_headers() -> list[Path]:
    """Where pyopencl-complex.h and its kin live."""
    spec = find_spec("pyopencl")
    return [Path(spec.origin).parent / "cl"] if spec and spec.origin else []


class _Text:
    """The text as it grows, with the origin of each line."""

    def __init__(self, folders: list[Path], defines: dict[str, str]) -> None:
        self.folders = folders
        self.defines = defines
        self.lines: list[str] = []
        self.origins: list[tuple[str, int] | None] = []
        self.notes: list[str] = []
        self._size = 0
        self._once: dict[Path, str] = {}

    def add(self, line: str, origin: tuple[str, int] | None) -> None:
        self.lines.append(line)
        self.origins.append(origin)

    def paste(self, source: Source, parents: tuple[Path, ...]) -> None:
        # An include costs a file look-up too, so even an empty header uses up some of the limit.
        self._size += len(source.text) + (256 if parents else 0)
        if self._size > MAX_SOURCE_BYTES:
            raise too_large("the source with its includes")
        text, notes = mend(source.text, source.file, source.first_line)
        self.notes += [note for note in notes if note not in self.notes]
        code = without_comments(text, keep_literals=True).split("\n")
        for index, line in enumerate(text.split("\n")):
            origin = (source.file, source.first_line + index)
            include = _INCLUDE.match(code[index])
            if not include and not _PRAGMA_ONCE.match(code[index]):
                self.add(line, origin)
                continue
            # Comments may open or close on a directive's line, so they stay when it goes.
            start, end = len(code[index]) - len(code[index].lstrip()), len(code[index].rstrip())
            if line[:start].strip():
                self.add(line[:start], origin)
            if include:
                self._include(include, source, parents, origin)
            self.add(line[end:], origin)

    def _include(
        self,
        include: re.Match[str],
        source: Source,
        parents: tuple[Path, ...],
        origin: tuple[str, int],
    ) -> None:
        name = include[1] or include[2] or self._macro_file(include[3])
        path = self._find(name, source.folder or Path.cwd())
        if path is None:
            # Left to the preprocessor, which knows whether this line is under a false #if.
            self.add(f"#error {MISSING_INCLUDE} {name}", origin)
            return
        text = read_text(path)
        code = without_comments(text)
        once = bool(_PRAGMA_ONCE.search(code))
        if path in parents and (once or _GUARD.match(code)):
            return
        if len(parents) >= MAX_INCLUDE_DEPTH:
            raise BuildError(
                f"includes are nested more than {MAX_INCLUDE_DEPTH} deep at {name}.",
                "If headers include each other, start each with #pragma once.",
            )
        if once:
            guard = self._once.setdefault(path, f"CLEXPLORE_ONCE_{len(self._once)}")
            self.add(f"#ifndef {guard}", None)
            self.add(f"#define {guard}", None)
        self.paste(Source(text + "\n", file=name, folder=path.parent), (*parents, path))
        if once:
            self.add("#endif", None)

    def _macro_file(self, macro: str) -> str:
        """The file behind `#include MACRO`."""
        definition = re.compile(rf"\s*#\s*define\s+{macro}\s+(\S+)")
        defined = [match[1] for match in map(definition.match, self.lines) if match]
        return self.defines.get(macro, defined[-1] if defined else macro).strip('"<>')

    def _find(self, name: str, beside: Path) -> Path | None:
        for folder in [beside, *self.folders]:
            path = folder / name.replace("\\", "/")
            if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
                return path.resolve()
        return None
