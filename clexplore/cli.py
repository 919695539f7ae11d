"""The command line."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import clexplore
from clexplore.cell.help import help_text
from clexplore.classroom.commands import add_commands
from clexplore.model.consoles import IN_ASCII
from clexplore.model.errors import BuildError, Error, KernelFault, KernelTimeout, OptionError
from clexplore.model.files import full_path
from clexplore.model.plan import FLAGS
from clexplore.model.presentable import Savable

_FAULTY_KERNEL, _WRONG_CALL, _INTERRUPTED = 1, 2, 130
_RUN_HELP = f"""\
usage: clexplore run FILE.cl [OPTIONS] [--json] [--save PATH [--outputs]]

Build a kernel, launch it, verify it and time it. Expressions see `np` and a seeded `rng`:

  clexplore run vadd.cl --let n=2**20 --global n --local "[64, 256]" --out c \\
      --arg "a=rng.random(n, np.float32)" --arg "b=rng.random(n, np.float32)" --expect c=a+b

The exit status is 0, 1 for a kernel that is wrong, faulty or too slow, and 2 for a wrong call.

{help_text(in_terminal=True)}
  --json                Print the result as JSON, in place of the report.
  --save PATH           Write the result for clexplore.load, or for --baseline PATH.
  --outputs             Put the output arrays into that file too."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="clexplore", description="An OpenCL kernel explorer.")
    parser.add_argument("--version", action="version", version=f"clexplore {clexplore.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose.capitalize() + ".")

    command("run", "build, launch, verify and time a kernel from a file")
    command("profile", "run a pyopencl program, and say where its time went")
    for name, purpose in (
        ("devices", "list the devices and their limits"),
        ("doctor", "say what works, and how to mend what does not"),
    ):
        command(name, purpose).add_argument("--json", action="store_true", help="print JSON")
    lab = command("lab", "copy the labs into a folder, and open them; other flags go to Jupyter")
    lab.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=Path("clexplore-labs"),
        metavar="DIR",
        help="where to put the copies (default: clexplore-labs); your own work is kept",
    )
    add_commands(command)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    # A profiled script's output stays as it is.
    for stream in (sys.stderr,) if words[:1] == ["profile"] else (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=IN_ASCII)
    try:
        if words[:1] == ["profile"]:
            from clexplore.profiling import script

            return script.main(words[1:])
        # Values of `run` are expressions, which argparse would take for flags.
        status = _run(words[1:]) if words[:1] == ["run"] else _other(words)
        sys.stdout.flush()
        return status
    except Error as error:
        if "--json" in words:
            name = type(error).__name__
            _print_json(
                {"ok": False, "error": name, "message": str(error), "printed": error.printed}
            )
        elif error.printed:
            from clexplore.views.run import first_lines

            print(first_lines(error.printed))
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        is_the_kernels = isinstance(error, BuildError | KernelFault | KernelTimeout)
        return _FAULTY_KERNEL if is_the_kernels else _WRONG_CALL
    except BrokenPipeError:  # As under `| head`. Closing stdout at exit would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _INTERRUPTED
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return _INTERRUPTED


def _print_json(data: Any) -> None:
    from clexplore.storage.results import to_json

    print(to_json(data, indent=2))


def _other(words: list[str]) -> int:
    parser = _parser()
    options, rest = parser.parse_known_args(words)
    if options.command == "lab":
        from clexplore.labs.copying import open_labs

        return open_labs(options.folder, rest)
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if "act" in options:
        return int(options.act(options))
    from dataclasses import asdict

    if options.command == "devices":
        found = clexplore.devices()
        found.in_flags = True
        listed = [{**asdict(device), "default": device == found.default} for device in found]
        _print_json(listed) if options.json else print(found)
        return 0 if found else 1
    from clexplore.doctor import examine

    diagnosis = examine()
    _print_json({"ok": diagnosis.ok, **asdict(diagnosis)}) if options.json else print(diagnosis)
    return 0 if diagnosis.ok else 1


def _run(words: list[str]) -> int:
    if not words or {"-h", "--help"} & set(words):
        print(_RUN_HELP)
        return 0 if words else _WRONG_CALL

    import numpy as np

    from clexplore.cell import reader
    from clexplore.cell.dispatch import dispatch
    from clexplore.cell.values import make_plan
    from clexplore.source.includes import read_source
    from clexplore.views.progress import terminal_progress

    as_json = "--json" in words
    with_outputs = "--outputs" in words
    words = [word for word in words if word not in ("--json", "--outputs")]
    save_to = _take_value(words, "--save")
    file = next((word for word in words if word.endswith(".cl") and word[0] != "-"), None)
    file = words[0] if words and not words[0].startswith("-") else file
    if file is None:
        raise OptionError("there is no file to run.", "Write: clexplore run FILE.cl [OPTIONS]")
    words.remove(file)
    source = read_source(file)
    _check_saving(save_to, with_outputs, file)
    typed = reader.read(_as_line(words))
    for option in typed:
        if not FLAGS[option.flag].in_terminal:
            raise OptionError(f"{option.flag} works only in a notebook. See clexplore run --help.")
    in_file = [
        o for o in reader.read(*reader.source_options(source.text)) if FLAGS[o.flag].in_terminal
    ]
    variables = {"np": np, "rng": np.random.default_rng(0), "load": clexplore.load}
    plan = make_plan(in_file + typed, source, variables)
    if save_to and plan.journal and os.path.realpath(save_to) == os.path.realpath(plan.journal):
        raise OptionError(f"--save {save_to} would overwrite the journal.", "Give another path.")
    with terminal_progress(not plan.quiet) as progress:
        outcome = dispatch(plan, progress)
    try:
        return _report(outcome.report, plan.no_launch, plan.quiet, as_json, save_to)
    finally:  # A reader that has left, as `head` does, must not cost the file.
        if save_to is not None and isinstance(outcome.report, Savable):
            outcome.report.save(save_to, outputs=with_outputs)


def _check_saving(save_to: str | None, with_outputs: bool, file: str) -> None:
    """Before the work, which may be long."""
    if save_to is None:
        if with_outputs:
            raise OptionError("--outputs needs --save PATH.")
        return
    target = os.path.realpath(full_path(save_to))
    if target == os.path.realpath(full_path(file)):
        raise OptionError(f"--save would replace the source, {file}.", "Choose another path.")
    if not os.path.isdir(os.path.dirname(target)):  # noqa: PTH112, PTH120 (it may be overlong)
        raise OptionError(f"cannot write {save_to}: there is no such folder.")


def _report(report: Any, no_launch: bool, quiet: bool, as_json: bool, save_to: str | None) -> int:
    from clexplore.storage.results import to_data
    from clexplore.views.signature import Built

    if isinstance(report, Built) and not no_launch:
        raise OptionError(f"{report.names} built, but a launch still needs:", *report.needs)
    is_ok = getattr(report, "ok", True)
    if as_json and isinstance(report, clexplore.Run | clexplore.Sweep):
        _print_json(to_data(report))
    elif as_json:
        _print_json({"ok": is_ok, "kind": type(report).__name__.lower(), "report": str(report)})
    elif not (quiet and is_ok):
        print(report)
    if save_to is not None and not isinstance(report, Savable):
        raise OptionError("--save needs a launch or a sweep, and there was none.")
    if isinstance(report, clexplore.Sweep) and {row.status for row in report.rows} == {"illegal"}:
        return _WRONG_CALL
    return 0 if is_ok else _FAULTY_KERNEL


def _take_value(words: list[str], flag: str) -> str | None:
    for index, word in enumerate(words):
        if word.startswith(f"{flag}="):
            return words.pop(index).partition("=")[2]
    if flag not in words:
        return None
    index = words.index(flag)
    if index + 1 == len(words):
        raise OptionError(f"{flag} needs a value: {flag} PATH")
    _, value = words[index : index + 2]
    del words[index : index + 2]
    return value


def _as_line(words: list[str]) -> str:
    """Put back the quotes that the shell took from paths and build options."""
    line = []
    for previous, word in zip(["", *words], words, strict=False):
        is_plain_word = previous in FLAGS and not FLAGS[previous].is_python
        quote = "'" if '"' in word else '"'
        if previous == "--baseline" and os.path.isfile(word):  # noqa: PTH113 (it may be overlong)
            word = repr(word)
        elif is_plain_word and word not in FLAGS and not (FLAGS[previous].axis and word[:1] == "["):
            word = f"{quote}{word}{quote}"
        line.append(word)
    return "\n".join(line)  # A comment then ends with its own word.
