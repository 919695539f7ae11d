"""`%%clprofile`: runs a cell as the notebook would, and shows where its time went."""

import argparse
import ast
import inspect
import keyword
import shlex
from typing import Any, NoReturn

from IPython.display import display

from clexplore.model.errors import OptionError
from clexplore.profiling.options import Files, Keep, add_flags
from clexplore.profiling.result import Profiler


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise OptionError(f"%%clprofile: {message}.", "%%clprofile? lists its options.")


def clprofile(shell: Any, line: str, cell: str) -> Any:
    """Returns the value of the cell's last expression."""
    parser = _Parser(add_help=False, allow_abbrev=False)
    add_flags(parser)
    parser.add_argument("--as", dest="name")
    parser.add_argument("--quiet", action="store_true")
    options = parser.parse_args(_words(line))
    name, files = options.name, Files.read(options)
    if name is not None and (not name.isidentifier() or keyword.iskeyword(name)):
        raise OptionError(f"--as needs a name for a Python variable, and {name!r} is not one.")
    profiler = Profiler(Keep.read(options.keep, options.keep_limit), in_flags=True)
    body, last = _compiled(shell, cell)
    is_recorded = False
    try:
        with profiler:
            is_recorded = True
            exec(body, shell.user_global_ns, shell.user_ns)
            return eval(last, shell.user_global_ns, shell.user_ns)
    finally:
        if is_recorded and name:
            shell.user_ns[name] = profiler
        if is_recorded and not options.quiet:
            display(profiler)  # type: ignore[no-untyped-call]
        if is_recorded:
            files.write(profiler)


def _words(line: str) -> list[str]:
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.escape = True, ""  # A backslash is part of a Windows path.
    try:
        return list(words)
    except ValueError:
        raise OptionError("%%clprofile: a quote is not closed.") from None


def _compiled(shell: Any, cell: str) -> tuple[Any, Any]:
    """Its statements and its last expression, numbered as the editor numbers the lines."""
    blank_lines = cell[: len(cell) - len(cell.lstrip())].count("\n")
    text = "\n" * (1 + blank_lines) + shell.transform_cell(cell)
    file = shell.compile.cache(text, _cell_number(shell), raw_code=f"%%clprofile\n{cell}")
    tree = shell.transform_ast(shell.compile.ast_parse(text, file))
    may_await = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    if compile(tree, file, "exec", may_await).co_flags & inspect.CO_COROUTINE:
        raise OptionError(
            "%%clprofile cannot run a cell that awaits.",
            "Put its code under `with clexplore.profile() as prof:`, and then show prof.",
        )
    value: ast.expr = ast.Constant(None)
    if tree.body and isinstance(tree.body[-1], ast.Expr) and not cell.rstrip().endswith(";"):
        value = tree.body.pop().value
    last = ast.fix_missing_locations(ast.Expression(value))
    return shell.compile(tree, file, "exec"), shell.compile(last, file, "eval")


def _cell_number(shell: Any) -> int:
    """Some versions of IPython count a cell before it runs, and some after."""
    return max(len(shell.history_manager.input_hist_raw) - 1, 0)
