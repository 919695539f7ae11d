"""`clexplore profile`: runs a script as Python would, and reports on it."""

import argparse
import atexit
import builtins
import contextlib
import os
import sys
import threading
from dataclasses import replace
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType, TracebackType
from typing import Any, TextIO

from clexplore.model.errors import OptionError
from clexplore.profiling.options import Files, Keep, add_flags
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
    add("script", metavar="SCRIPT.py [ARGS]", nargs=argparse.PARSER, help="the program")
    return parser


def main(words: list[str]) -> int:
    owns_process = sys.argv[2:] == words  # Or other Python code has called this.
    parser = _parser()
    options = parser.parse_args(words)
    # Taken from the words, because argparse drops a `--` that is the script's own.
    command = words[-len(options.script) :]
    if command[0] != options.script[0]:
        command = words[-len(options.script) - 1 :]
    command = command[1:] if command[0] == "--" and len(command) > 1 else command
    files = Files.read(options)
    try:
        source = Path(command[0]).read_bytes()
    except OSError as error:
        raise OptionError(f"cannot read {command[0]}: {error.strerror}.") from None
    # Kept data would be of no use once this process has ended.
    keep = Keep.read(options.keep or (None if options.outputs else "none"), options.keep_limit)
    profiler = Profiler(keep, Path(command[0]).name, in_flags=True)
    process = os.getpid()
    # Streams of our own, since the script may close or replace Python's.
    with _duplicate(1, sys.__stdout__) as out, _duplicate(2, sys.__stderr__) as errors:
        if options.json:
            os.dup2(2, 1)  # By descriptor, so that a kernel's printf goes there too.
        try:
            status = _run(profiler, source, command, owns_process)
        finally:
            if options.json and not owns_process:
                os.dup2(out.fileno(), 1)
        if os.getpid() != process:  # The script forked, and this is the child.
            return status
        is_bare = not (options.outputs or options.keep)
        profile = Profile(replace(profiler.recording, is_data_left_out=is_bare))
        try:
            files.write(profile)
        finally:
            if options.json:
                print(to_json(to_data(profile.recording), indent=2), file=out)
            else:
                print(profile, file=errors)
        if options.keep and not options.outputs and profiler.recording.kept:
            print("To repeat the kept launches, add --save PATH --outputs.", file=errors)
    return status


def _duplicate(descriptor: int, like: TextIO | None) -> TextIO:
    encoding, errors = (like.encoding, like.errors) if like else (None, None)
    return os.fdopen(os.dup(descriptor), "w", encoding=encoding, errors=errors)


def _run(profiler: Profiler, source: bytes, command: list[str], owns_process: bool) -> int:
    path = os.path.abspath(command[0])  # noqa: PTH100 (as Python sets __file__)
    module = ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    vars(module)["__annotations__"] = {}
    first, status = sys.path[0], 0
    with profiler:
        sys.modules["__main__"], sys.argv = module, command
        sys.path[0] = str(Path(path).resolve().parent)
        try:
            exec(compile(source, path, "exec", dont_inherit=True), vars(module))
        except SystemExit as leaving:
            status = _status(leaving.code)
            profiler.error = leaving
        except BaseException as error:
            error.__traceback__ = _without_our_frames(error.__traceback__)
            sys.excepthook(type(error), error, error.__traceback__)
            status = _INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1
            profiler.error = error
        if owns_process:
            # What Python does next is the program's too: its threads end, then its exit handlers.
            with contextlib.suppress(KeyboardInterrupt):
                threading._shutdown()  # type: ignore[attr-defined]
                atexit._run_exitfuncs()
        # The script's neighbours must not stand in for modules that the report imports.
        sys.path[:] = [first, *sys.path[1:], *sys.path[:1]]
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, ValueError, OSError):
            stream.flush()
    return status


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    entries = []
    while traceback:
        if not str(traceback.tb_frame.f_globals.get("__name__")).startswith(str(__package__)):
            entries.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(entries):
        entry.tb_next, traceback = traceback, entry
    return traceback


def _status(code: Any) -> int:
    if code is None or isinstance(code, int):
        return code or 0
    print(code, file=sys.stderr)
    return 1
