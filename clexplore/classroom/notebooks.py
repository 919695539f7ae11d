"""Finds the attempts at exercises in a notebook's file, by reading it."""

import ast
import contextlib
import json
import os
import re
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clexplore.cell import reader
from clexplore.classroom.arithmetic import NotArithmetic, calculate
from clexplore.labs.grade import MIME_TYPE
from clexplore.model import wording
from clexplore.model.errors import OptionError
from clexplore.source.cleaning import plain_lines

_MOST_BYTES = 256 * 2**20
# What may stand above a cell's magic: blank lines, comments, and magics such as %%time.
_ABOVE = re.compile(r"\s*(#.*|%%(time|timeit|capture)\b.*)?")
_LINE_MAGIC = re.compile(r"^[ \t]*%clkernel[ \t](.*)", re.MULTILINE)
_SHELL_OR_MAGIC = re.compile(r"^([ \t]*)[%!].*", re.MULTILINE)
_EXERCISE = re.compile(r"--exer\w*[\s=]+(\S+)")
# Browsers add a suffix to what they download.
_NOTEBOOK = re.compile(r".*\.ipynb(\.json|\.txt)?", re.IGNORECASE | re.DOTALL)
_ARCHIVE = re.compile(r".*\.(zip|tar|t?gz|bz2|xz|7z|rar)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True)
class Attempt:
    """A cell that has `--exercise`."""

    exercise: str
    """The last name in that option's expression."""
    cell: int
    """Counted from 1, among all the cells."""
    options: str
    source: str
    first_line: int
    constants: Mapping[str, Any]
    """The plain numbers that the cells above it assign."""
    computed: frozenset[str]
    """The names to which they assign anything else."""
    files: Mapping[str, str]
    """What the cells above it save with %%writefile."""
    saved_status: str
    """What its stored output claims. Anyone can edit that, so marks never rest on it."""

    def given(self) -> list[reader.Given]:
        return reader.read(*reader.source_options(self.source)) + reader.read(self.options)


@dataclass(frozen=True)
class Notebook:
    title: str
    attempts: tuple[Attempt, ...]


def find_notebooks(folder: Path) -> list[Path]:
    return _find(folder, _NOTEBOOK)


def find_archives(folder: Path) -> list[Path]:
    return _find(folder, _ARCHIVE)


def _find(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    """In subfolders too, but not the copies that Jupyter and macOS's archiver leave behind."""
    if not os.path.isdir(folder):  # noqa: PTH112 (Path.is_dir raises on an overlong name)
        raise OptionError(f"{folder} is not a folder.", "Name the folder that has the notebooks.")
    found = []
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "__MACOSX"))]
        wanted = filter(pattern.fullmatch, files)
        found += [Path(parent, name) for name in wanted if not name.startswith("._")]
    return sorted(found)


def read_notebook(path: Path) -> Notebook:
    """Raises OptionError, with the cause, for a file that is no notebook."""
    title, attempts = "", []
    names = _Names()
    for number, cell in enumerate(_cells(path), 1):
        text = _text(cell.get("source"))
        if cell.get("cell_type") == "markdown" and (heading := re.match(r"\s*# +(.+)", text)):
            title = title or heading[1].strip()
        if cell.get("cell_type") in ("markdown", "raw"):
            continue
        lines = text.split("\n")
        above = next((n for n, line in enumerate(lines) if not _ABOVE.fullmatch(line)), 0)
        magic, rest = (*lines[above].split(None, 1), "", "")[:2]
        body = "\n".join(lines[above + 1 :])
        launches = []
        if magic == "%%clkernel":
            launches = [(rest, body)]
        elif magic in ("%%writefile", "%%file"):
            names.write(rest, body)
        else:
            names.learn(text)
            launches = [(options, "") for options in _LINE_MAGIC.findall(text)]
        for options, source in launches:
            if name := names.exercise(options, source):
                known = dict(names.constants), frozenset(names.computed), dict(names.files)
                saved = _saved_status(cell, name)
                attempts.append(Attempt(name, number, options, source, above + 2, *known, saved))
    return Notebook(title or path.stem, tuple(attempts))


def _cells(path: Path) -> list[dict[str, Any]]:
    try:
        if not path.is_file():
            raise ValueError("it is not an ordinary file")
        if not 0 < (size := path.stat().st_size) <= _MOST_BYTES:
            limit = wording.byte_size(_MOST_BYTES)
            raise ValueError(f"it is over the limit of {limit}" if size else "it is empty")
        content = json.loads(path.read_bytes(), strict=False)
        if not (isinstance(content, dict) and isinstance(content.get("cells"), list)):
            raise ValueError("it has no list of cells, as a notebook of format 4 has")
        return [cell if isinstance(cell, dict) else {} for cell in content["cells"]]
    except json.JSONDecodeError as error:
        cause = f"it is cut short, or not JSON ({error.msg.lower()}, on line {error.lineno})"
    except UnicodeDecodeError:
        cause = "it is not UTF-8 text"
    except (OSError, ValueError, RecursionError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise OptionError(
        f"{path.name} cannot be read as a notebook: {cause}.",
        "Download it from Jupyter again, as an .ipynb file.",
    )


def _text(source: Any) -> str:
    parts = source if isinstance(source, list) else [source]
    text = "".join(part for part in parts if isinstance(part, str))
    return plain_lines(text.encode(errors="replace").decode())  # JSON can hold half a character.


def _saved_status(cell: Mapping[str, Any], name: str) -> str:
    outputs = cell.get("outputs")
    for output in outputs if isinstance(outputs, list) else ():
        with contextlib.suppress(LookupError, TypeError):
            if (grade := output["data"][MIME_TYPE])["exercise"] == name:
                return str(grade["status"])
    return ""


def _statements(code: str) -> Iterator[ast.stmt]:
    with (
        contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError),
        warnings.catch_warnings(action="ignore"),
    ):
        return iter(ast.parse(_SHELL_OR_MAGIC.sub(r"\1pass", code)).body)
    return iter(())


def _bound_by(code: ast.AST) -> set[str]:
    """The notebook's variables that a branch, a loop or an import may set."""
    names, waiting = set(), [code]
    while waiting:
        match node := waiting.pop():
            case ast.Name(name, ast.Store()):
                names.add(name)
            case ast.alias(name, other):
                names.add(other or name)
            case ast.FunctionDef() | ast.ClassDef() | ast.comprehension():
                pass
            case _:
                waiting += ast.iter_child_nodes(node)
    return names


class _Names:
    """What the cells so far define, as far as can be told without running them."""

    def __init__(self) -> None:
        self.constants: dict[str, Any] = {}
        self.computed: set[str] = set()
        self.files: dict[str, str] = {}
        self._aliases: dict[str, str] = {}

    def write(self, arguments: str, text: str) -> None:
        name = re.sub(r"^(-a|--append)\s+", "", arguments.strip())
        is_appended, name = name != arguments.strip(), name.strip("\"'")
        self.files[name] = (self.files.get(name, "") if is_appended else "") + text + "\n"

    def learn(self, code: str) -> None:
        for statement in _statements(code):
            match statement:
                case ast.ImportFrom(names=imported):
                    self._aliases |= {each.asname: each.name for each in imported if each.asname}
                case ast.Assign(targets, value):
                    for target in targets:
                        self._assign(target, value)
                case ast.AnnAssign(target, _, value) if value:
                    self._assign(target, value)
                case ast.AugAssign(ast.Name() as target, sign, value):
                    self._assign(target, ast.BinOp(target, sign, value))
            if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
                self._forget(_bound_by(statement))

    def _forget(self, names: Collection[str]) -> None:
        self.constants = {n: v for n, v in self.constants.items() if n not in names}
        self.computed.update(names)

    def _assign(self, target: ast.expr, code: ast.expr) -> None:
        parts = target.elts if isinstance(target, ast.Tuple) else [target]
        names = [part.id if isinstance(part, ast.Name) else "" for part in parts]
        try:
            value = calculate(code, self.constants)
            values = value if isinstance(target, ast.Tuple) else [value]
            self.constants |= dict(zip(names, values, strict=True))
            self.computed -= set(names)
        except (NotArithmetic, TypeError, ValueError):
            self._forget(_bound_by(target))
        if isinstance(target, ast.Name) and (meant := self._last_name(code)):
            self._aliases[target.id] = meant

    def _last_name(self, code: ast.expr) -> str:
        match code:
            case ast.Name(name):
                return self._aliases.get(name, name)
            case ast.Attribute(_, name) | ast.Subscript(_, ast.Constant(str(name))):
                return name
        return ""

    def exercise(self, options: str, source: str) -> str:
        lines = [*reader.source_options(source), options]
        try:
            given = reader.read(*lines[:-1]) + reader.read(options)
            texts = [each.text for each in given if each.flag == "--exercise"]
        except OptionError:  # It is an attempt all the same, and its grade will say what is wrong.
            texts = _EXERCISE.findall(" ".join(lines))
        for text in texts[-1:]:
            first = next(_statements(text), None)
            return (self._last_name(first.value) if isinstance(first, ast.Expr) else "") or text
        return ""
