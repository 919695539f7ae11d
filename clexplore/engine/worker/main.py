"""The worker's life: answer requests until the parent goes."""

import contextlib
import ctypes
import os
import signal
import sys
import tempfile
import threading
from collections.abc import Iterator
from multiprocessing import connection as connections
from pathlib import Path

from clexplore.engine import windows
from clexplore.engine.protocol import END_OF_OUTPUT
from clexplore.engine.shared import file_prefix

_IDLE_S = 2.0
_libc = ctypes.cdll.ucrtbase if sys.platform == "win32" else ctypes.CDLL(None)


def main(handle: int, parent: int) -> None:
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    if sys.platform == "win32":
        windows.crash_silently()
        connection = connections.PipeConnection(handle)
    else:
        import resource

        # Crashes are routine here, and must leave no core files.
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.set_inheritable(handle, False)
        connection = connections.Connection(handle)

    from clexplore.engine.worker.server import Server

    server = Server(connection.send, _silenced)
    reply: object = None
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            _libc.fflush(None)
            for descriptor in (1, 2):
                os.write(descriptor, END_OF_OUTPUT)
            connection.send(reply)
            # glibc keeps what buffers and the compiler have freed, unless it is asked for it.
            if hasattr(_libc, "malloc_trim") and not connection.poll(_IDLE_S):
                _libc.malloc_trim(0)
            reply = server.answer(connection.recv())
    _exit_with_parent(parent)


def _exit_with_parent(parent: int) -> None:
    if sys.platform == "win32":
        # A thread that is blocked on stdin holds a lock that a DLL takes as it loads.
        with contextlib.suppress(OSError):  # It has gone already.
            windows.wait_for_exit(parent)
        os.kill(os.getpid(), signal.SIGTERM)  # Unlike _exit, this waits for no driver to unload.
    # PR_SET_PDEATHSIG would not do: it fires when the thread that started this process ends.
    os.read(0, 1)
    with contextlib.suppress(OSError):
        for file in Path(tempfile.gettempdir()).glob(f"{file_prefix(parent)}*"):
            file.unlink()
    os._exit(0)


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """Drop what kernels print, so that timed launches do not repeat the first one's text."""
    saved, sink = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, 1)
    try:
        yield
    finally:
        _libc.fflush(None)
        os.dup2(saved, 1)
        os.close(saved)
        os.close(sink)
