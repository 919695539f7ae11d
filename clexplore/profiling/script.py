"""`clexplore profile`: runs a script as Python would, and reports on it."""

import argparse
import builtins
import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from clexplore.model.errors import OptionError
from clexplore.profiling.options import Keep, add_flags
from clexplore.profiling.result import Profile, Profiler
from clexplore.storage.results import to_data, to_json

_INTERRUPTED = 130


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="clexplore profile",
        description="Run a pyopencl program, and say where its time went. The report goes to "
        "standard error, and the exit status is the script's.",
        allow_abbrev=False,
    )
    add_flags(parser)
    add = parser.add_argument
    add("--json", action="store_true", help="print JSON; the script's output goes to stderr")
    add("--save", metavar="PATH", help="write the profile for clexplore.load")
    add("--outputs", action="store_true", help="save the kept launches too, with source and data")
    add("--trace", metavar="PATH", help="write a Chrome trace, for Perfetto")
    add("script", metavar="SCRIPT.py [ARGS]", nargs=argparse.PARSER, help="the program")
    return parser


def main(words: list[str]) -> int:
    parser = _parser()
    options = parser.parse_args(words)
    # Taken from the words, because argparse drops a `--` that is the script's own.
    command = words[-len(options.script) :]
    if command[0] != options.script[0]:
        command = words[-len(options.script) - 1 :]
    command = command[1:] if command[0] == "--" and len(command) > 1 else command
    if options.outputs and not options.save:
        parser.error("--outputs needs --save PATH")
    save, trace = _target(options.save), _target(options.trace)
    try:
        source = Path(command[0]).read_bytes()
    except OSError as error:
        raise OptionError(f"cannot read {command[0]}: {error.strerror}.") from None
    # Kept data would be of no use once this process has ended.
    keep = Keep.read(options.keep or (None if options.outputs else "none"), options.keep_limit)
    profiler = Profiler(keep, Path(command[0]).name, in_flags=True)
    with _output_to_stderr() if options.json else contextlib.nullcontext():
        status = _run(profiler, source, command)
    _report(profiler, options.json)
    if save:
        profiler.save(save, outputs=options.outputs)
    if trace:
        profiler.to_chrome_trace(trace)
    return status


def _target(path: str | None) -> Path | None:
    """Settled first: the script may change the folder, and may run for hours."""
    if path is None:
        return None
    target = Path(path).expanduser().absolute()
    if target.is_dir() or not target.parent.is_dir():
        problem = "it is a folder" if target.is_dir() else "its folder does not exist"
        raise OptionError(f"cannot write {path}: {problem}.")
    return target


def _report(profile: Profile, as_json: bool) -> None:
    if as_json:
        print(to_json(to_data(profile.recording), indent=2), file=sys.__stdout__)
    else:
        print(profile, file=sys.__stderr__)


@contextlib.contextmanager
def _output_to_stderr() -> Iterator[None]:
    """By descriptor, so that a kernel's printf goes there too."""
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def _run(profiler: Profiler, source: bytes, command: list[str]) -> int:
    path = os.path.abspath(command[0])  # noqa: PTH100 (as Python sets __file__)
    module = ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    first, threads = sys.path[0], set(threading.enumerate())
    try:
        with profiler:
            sys.modules["__main__"], sys.argv = module, command
            sys.path[0] = str(Path(path).resolve().parent)
            try:
                exec(compile(source, path, "exec", dont_inherit=True), vars(module))
            finally:
                _join(threads)
    except SystemExit as leaving:
        return _status(leaving.code)
    except BaseException as error:
        # The first frame is this one.
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        sys.excepthook(type(error), error, error.__traceback__)
        return _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
    finally:
        # The script's neighbours must not stand in for modules that the report imports.
        sys.path.insert(0, first)
        sys.path.append(sys.path.pop(1))
        with contextlib.suppress(ValueError, OSError):
            sys.stdout.flush()
    return 0


def _join(earlier: set[threading.Thread]) -> None:
    """Python waits for these too. An executor's threads would wait for more work, for ever."""
    if isinstance(sys.exception(), KeyboardInterrupt):
        return
    for thread in set(threading.enumerate()) - earlier:
        owners = (type(thread), getattr(thread, "_target", None))
        is_pooled = any(str(getattr(o, "__module__", "")).startswith("concurrent.") for o in owners)
        if not thread.daemon and not is_pooled:
            thread.join()


def _status(code: Any) -> int:
    if code is None or isinstance(code, int):
        return code or 0
    print(code, file=sys.stderr)
    return 1
