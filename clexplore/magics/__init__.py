"""The magics. Loading them imports next to nothing; the rest comes with the first use."""

from typing import Any

from IPython.core.magic import (
    Magics,
    cell_magic,
    line_cell_magic,
    line_magic,
    magics_class,
    no_var_expand,
)

from clexplore.cell.help import help_text
from clexplore.magics.completion import matcher
from clexplore.magics.editor import RunningCells

_CLKERNEL_HELP = f"""\
Build an OpenCL kernel, launch it on the notebook's variables, verify it and time it.

    %%clkernel --global n --local 64 --pad --out c --expect c=a+b --explore
    __kernel void vadd(__global const float *a, __global const float *b,
                       __global float *c, int n) {{
        int i = get_global_id(0);
        if (i < n) c[i] = a[i] + b[i];
    }}

Parameters take the variables of their names. Arrays that the kernel changes are updated in
place, as after exactly one launch. If anything fails, no variable changes.

{help_text()}
"""


@magics_class
class ClexploreMagics(Magics):
    _session: Any = None

    def __init__(self, shell: Any) -> None:
        super().__init__(shell)
        self.cells = RunningCells()
        shell.events.register("pre_run_cell", self.cells.started)
        shell.events.register("post_run_cell", self.cells.ended)

    @property
    def session(self) -> Any:
        if self._session is None:
            from clexplore.magics.session import Session

            self._session = Session(self.shell)
        return self._session

    @no_var_expand
    @line_cell_magic
    def clkernel(self, line: str, cell: str | None = None) -> None:
        # Blank lines stand in for those above the magic, so that numbers are the editor's.
        above = "\n" * self.cells.lines_above("%%clkernel", cell or "")
        self.session.clkernel(line, cell and above + cell)

    clkernel.__doc__ = _CLKERNEL_HELP

    @no_var_expand
    @cell_magic
    def clprofile(self, line: str, cell: str) -> Any:
        """Run a cell of Python that uses pyopencl, and say where its time went.

            %%clprofile --as prof
            my_solver(queue, data)

        --as NAME            Keep the profile: prof.steps[0].run(), .check(), .explore(), .cell().
        --keep NAME[:INDEX]  Which launches keep their data: those of a kernel, one of them, all or
                             none. By default the first of each kernel. May be repeated.
        --keep-limit MIB     The most data to keep; 512 by default.
        --save PATH          Write it for clexplore.load; with --outputs, the kept launches too.
        --trace PATH         Write a Chrome trace, for Perfetto.
        --quiet              Show no report.
        """
        from clexplore.magics.profiling import clprofile

        return clprofile(self.shell, line, cell)

    @no_var_expand
    @line_magic
    def cldevices(self, line: str) -> None:
        """List every OpenCL device and its limits. `clexplore.devices()` gives the same list."""
        self.session.cldevices(line)

    @no_var_expand
    @line_magic
    def cldevice(self, line: str) -> None:
        """Show or set the default device.

            %cldevice gpu

        The selector is cpu, gpu, simulator, an index from %cldevices, or part of a name.
        `auto` goes back to CLEXPLORE_DEVICE, PYOPENCL_CTX, or else the best device there is.
        """
        self.session.cldevice(line)

    @no_var_expand
    @line_magic
    def clexplore(self, line: str) -> None:
        """Open the explorer on a result, or on the last launch.

            %clexplore [RESULT] [--sync]

        With --sync it measures inside each callback and uses no thread, as Colab needs.
        """
        self.session.clexplore(line)

    @no_var_expand
    @line_magic
    def clcompare(self, line: str) -> Any:
        """Compare results kept with --as, each against the first.

            %clcompare naive tiled

        Each gets a speed-up, its 95% interval, and a verdict: faster, slower or no difference.
        """
        return self.session.clcompare(line)

    @no_var_expand
    @line_magic
    def clprogress(self, line: str) -> Any:
        """Show which exercises you have passed, in the notebooks of this folder or of another.

            %clprogress [DIR]

        A pass counts from the moment that its cell runs, and a later attempt does not undo it.
        """
        from clexplore.classroom.progress import overview
        from clexplore.model.files import full_path

        return overview(full_path(line.strip().strip("\"'") or "."))


def register(shell: Any) -> None:
    shell.register_magics(ClexploreMagics)
    if matcher not in shell.Completer.custom_matchers:
        shell.Completer.custom_matchers.append(matcher)
