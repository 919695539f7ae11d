"""Joins source, includes and macros into the one text that a compiler gets.

Includes are pasted in here because drivers mishandle them: PoCL rejects an `-I` path with a
space, and driver caches can miss an edited header.
"""

import contextlib
import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from clexplore.model.errors import BuildError, OptionError
from clexplore.model.files import working_folder
from clexplore.model.program import Program, Source
from clexplore.model.spelling import spell
from clexplore.source.cleaning import (
    MAX_SOURCE_BYTES,
    mend,
    read_text,
    too_large,
    without_comments,
)
from clexplore.source.header_names import Definitions

MAX_INCLUDE_DEPTH = 32
MISSING_INCLUDE = "cannot find the include file"
_MOST_REENTRIES = 4

_DIRECTIVE = re.compile(r"\s*#\s*(\w+)(.*)", re.DOTALL)
_HEADER_NAME = re.compile(r'"([^"]+)"|<([^>]+)>')
_HAS_INCLUDE = re.compile(
    r'\b__has_include\s*\(\s*("[^"]*"|<[^>]*>|\w+\s*(?:\((?:[^()]|\([^()]*\))*\))?)\s*\)'
)
_PRAGMA_ONCE = re.compile(r"^[ \t]*#[ \t]*pragma[ \t]+once\b", re.MULTILINE)
_GUARD = re.compile(r"\s*#\s*if(?:ndef\s+|\s*!\s*defined[\s(]*)(\w+)[\s)]*#\s*define\s+\1\b")
_CONDITIONAL = re.compile(r"^[ \t]*#[ \t]*(if|elif|else|endif)", re.MULTILINE)
_SAFE_AS_OPTION = re.compile(r"[\w.+\-*/<>]+", re.ASCII)

_Origin = tuple[str, int]


def read_source(path: str | Path) -> Source:
    file = Path(path).expanduser()
    return in_this_folder(Source(read_text(file), file=file.name, folder=file.absolute().parent))


def in_this_folder(source: Source) -> Source:
    """So that it keeps its headers after a change of the working folder."""
    with contextlib.suppress(FileNotFoundError):  # The working folder was deleted.
        return replace(source, folder=source.folder or Path.cwd(), start=source.start or Path.cwd())
    return source


def assemble(
    source: Source,
    defines: Mapping[str, str] | None = None,
    include_dirs: Sequence[str | Path] = (),
    options: Sequence[str] = (),
) -> Program:
    """`defines` maps each macro to its C text."""
    options, option_dirs = _split_include_options(options)
    folders, start = [Path(folder).expanduser() for folder in include_dirs], source.start or Path()
    for folder in folders:
        if not os.path.isdir(start / folder):  # noqa: PTH112 (Path.is_dir raises on an overlong name)
            raise OptionError(
                f"{spell('include_dirs', str(folder))}: there is no such folder.",
                f"A relative path starts at {source.start or working_folder()}.",
            )
    written = {}
    for name, value in (defines or {}).items():
        if _SAFE_AS_OPTION.fullmatch(name + value) and value:
            options.append(f"-D{name}={value}")
        else:
            # Drivers split their options at spaces, each with its own idea of quoting.
            written[name] = f"#define {name} {' '.join(value.splitlines())}"
    text = _Text([start / each for each in (*folders, *option_dirs, *_pyopencl_headers())], options)
    for name, directive in written.items():
        text.add(directive, None)
        text.definitions.record(name.partition("(")[0], directive, len(text.lines), False)
    # Blank lines keep __LINE__ equal to the editor's line in the usual case.
    while len(text.lines) < source.first_line - 1:
        text.add("", None)
    text.paste(source, ())
    return text.program(options)


def split_build_options(options: str | Iterable[str]) -> tuple[str, ...]:
    if not isinstance(options, str):
        return tuple(options)
    words = shlex.shlex(options, posix=True)
    words.whitespace_split, words.commenters = True, ""
    if sys.platform == "win32":
        words.escape = ""  # A backslash is part of a path.
    try:
        return tuple(words)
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


@cache
def _pyopencl_headers() -> list[Path]:
    """Where pyopencl-complex.h and its kin live."""
    spec = find_spec("pyopencl")
    return [Path(spec.origin).parent / "cl"] if spec and spec.origin else []


def _logical_lines(text: str) -> Iterator[tuple[int, list[str], str]]:
    """The first index, the lines that backslashes join, and their code with comments blanked."""
    lines, code = text.split("\n"), without_comments(text, keep_literals=True).split("\n")
    start = 0
    for index in range(len(lines)):
        if not code[index].endswith("\\") or index == len(lines) - 1:
            yield start, lines[start : index + 1], "\n".join(code[start : index + 1])
            start = index + 1


class _Text:
    """The text as it grows, with the origin of each line."""

    def __init__(self, folders: list[Path], options: Sequence[str]) -> None:
        self.folders = folders
        self.definitions = Definitions(options)
        self.lines: list[str] = []
        self.origins: list[_Origin | None] = []
        self.notes: list[str] = []
        self._size = 0
        self._read = cache(read_text)
        self._once: dict[Path, str] = {}
        self._open_conditions = 0

    def add(self, line: str, origin: _Origin | None) -> None:
        self.lines.append(line)
        self.origins.append(origin)

    def program(self, options: Sequence[str]) -> Program:
        lines: list[str] = []
        origins: list[_Origin | None] = []
        for number, (line, origin) in enumerate(zip(self.lines, self.origins, strict=True), 1):
            marks = self.definitions.marks.get(number, [])
            # A mark goes before its definition, after which a comment may be open.
            lines += [*marks, line]
            origins += [*[None] * len(marks), origin]
        return Program("\n".join(lines), tuple(options), tuple(origins), tuple(self.notes))

    def paste(self, source: Source, parents: tuple[Path, ...]) -> None:
        # An include costs a file look-up too, so even an empty header uses up some of the limit.
        self._size += len(source.text) + (256 if parents else 0)
        if self._size > MAX_SOURCE_BYTES:
            raise too_large("the source with its includes")
        text, notes = mend(source.text, source.file, source.first_line)
        self.notes += [note for note in notes if note not in self.notes]
        for index, lines, code in _logical_lines(text):
            origin, whole = (source.file, source.first_line + index), "\n".join(lines)
            if directive := _DIRECTIVE.match(code.replace("\\\n", "")):
                # Comments may open or close on a directive's line, so they stay when it goes.
                start, end = len(code) - len(code.lstrip()), len(code.rstrip())
                if whole[:start].strip():
                    self.add(whole[:start].replace("\n", " "), origin)
                    whole = " " * start + whole[start:]
                instead = self._obey(directive[1], directive[2].strip(), source, parents, origin)
                whole = whole if instead is None else instead + whole[end:]
            for offset, line in enumerate(whole.split("\n")):
                self.add(line, (source.file, origin[1] + offset))

    def _obey(
        self, verb: str, rest: str, source: Source, parents: tuple[Path, ...], origin: _Origin
    ) -> str | None:
        """What takes the directive's place; None if it stays."""
        self._open_conditions += verb in ("if", "ifdef", "ifndef")
        self._open_conditions -= verb == "endif"
        if verb in ("include", "include_next") and rest:
            names = self._names(rest)
            after = parents[-1] if verb == "include_next" and parents else None
            for name, condition in names.items():
                with self._under(f"#if {condition}" if len(names) > 1 else ""):
                    self._include(name, self._find(name, source, after), source, parents, origin)
            return ""
        if verb == "pragma" and rest == "once":
            return ""
        answered = rest
        if verb in ("if", "elif", "define"):
            answered = _HAS_INCLUDE.sub(lambda asked: self._has(asked, verb, source), rest)
        if verb in ("define", "undef") and (macro := re.match(r"\w+", rest)):
            line, is_conditional = len(self.lines) + 1, self._open_conditions > 0
            self.definitions.record(macro[0], f"#{verb} {answered}", line, is_conditional)
        return None if answered == rest else f"#{verb} {answered}"

    @contextlib.contextmanager
    def _under(self, directive: str) -> Iterator[None]:
        if directive:
            self.add(directive, None)
            self._open_conditions += 1
        yield
        if directive:
            self.add("#endif", None)
            self._open_conditions -= 1

    def _names(self, written: str) -> dict[str, str]:
        """Each header's name with its quotes, and the condition under which it is the one."""
        is_plain = _HEADER_NAME.match(written)
        return {is_plain[0]: "1"} if is_plain else self.definitions.expansions(written)

    def _has(self, asked: re.Match[str], verb: str, source: Source) -> str:
        if verb == "define" and not _HEADER_NAME.match(asked[1]):
            # What it asks for is known only where the macro is used.
            return "__clexplore_has_include_needs_a_file_name_in_a_macro()"
        names = self._names(asked[1]).items()
        return f"({' || '.join(c for name, c in names if self._find(name, source)) or 0})"

    def _include(
        self,
        quoted: str,
        found: Path | None,
        source: Source,
        parents: tuple[Path, ...],
        origin: _Origin,
    ) -> None:
        name = quoted.strip('"<>')
        if found is None and not source.folder and not self._open_conditions:
            working_folder()  # If that has been deleted, it is the true cause.
        if found is None:
            # Left to the preprocessor, which knows whether this line is under a false #if.
            self.add(f"#error {MISSING_INCLUDE} {name}", origin)
            return
        path, is_conditional = found.resolve(), self._open_conditions > 0
        if is_conditional and parents.count(path) >= _MOST_REENTRIES:
            self.add(f"#error {name} includes itself more than {_MOST_REENTRIES} deep", origin)
            return
        text = self._read(path)
        code = without_comments(text)
        once = bool(_PRAGMA_ONCE.search(code))
        if path in parents and (once or _is_guarded(code)):
            return
        if len(parents) >= MAX_INCLUDE_DEPTH:
            raise BuildError(
                f"includes are nested more than {MAX_INCLUDE_DEPTH} deep at {name}.",
                "If headers include each other, start each with #pragma once.",
            )
        guard = once and self._once.setdefault(path, f"__clexplore_once_{len(self._once)}")
        with self._under(f"#ifndef {guard}" if guard else ""):
            if guard:
                self.add(f"#define {guard}", None)
            self.paste(Source(text + "\n", file=name, folder=found.parent), (*parents, path))

    def _find(self, quoted: str, source: Source, after: Path | None = None) -> Path | None:
        """With `after`, only in the include folders that follow the one with that header."""
        beside = source.folder or Path()
        folders = [*self.folders, beside] if quoted[:1] == "<" else [beside, *self.folders]
        if after:
            folders = list(dict.fromkeys(folder.resolve() for folder in self.folders))
            own = next((folder for folder in after.parents if folder in folders), None)
            folders = folders[folders.index(own) + 1 :] if own else folders
        for folder in folders:
            path = folder / quoted.strip('"<>').replace("\\", "/")
            if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
                return path
        return None


def _is_guarded(code: str) -> bool:
    """One `#ifndef` with no other branch holds all of the header."""
    depth, directives = 0, list(_CONDITIONAL.finditer(code))
    for directive in directives if _GUARD.match(code) else ():
        depth += {"if": 1, "endif": -1}.get(directive[1], 0)
        if depth == 0 or (depth == 1 and directive[1] in ("else", "elif")):
            return not code[directive.end() :].strip()
    return False
