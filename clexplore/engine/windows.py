"""What takes other calls on Windows."""

import ctypes
import os
import signal
import sys

_CRASHES = {
    0xC0000005: "access violation",
    0xC000001D: "illegal instruction",
    0xC0000094: "integer division by zero",
    0xC0000095: "integer overflow",
    0xC00000FD: "stack overflow",
    0xC0000135: "a DLL is missing",
    0xC0000374: "heap corruption",
    0xC0000409: "aborted",
    0x80000003: "breakpoint",
}
KILLED_STATUSES = (1, int(signal.SIGTERM))
"""What Task Manager and taskkill leave as the exit status, and what `os.kill` does."""


def crash_name(exit_status: int) -> str | None:
    """A crash leaves its NTSTATUS as the exit status."""
    unnamed = f"exception 0x{exit_status:08X}" if exit_status >= 0x80000000 else None
    return _CRASHES.get(exit_status, unnamed)


def is_elevated() -> bool:
    if sys.platform == "win32":
        return bool(ctypes.windll.shell32.IsUserAnAdmin())
    return False


if sys.platform == "win32":
    import _winapi
    import msvcrt
    from ctypes import wintypes

    _SHARE_ALL, _NO_ERROR_BOXES = 7, 0x8003
    _kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel32.CreateFileW.restype = wintypes.HANDLE

    def vanishing(descriptor: int, path: str) -> int:
        """Reopen a file so that the system deletes it after its last user, however that ends."""
        os.close(descriptor)
        flags = os.O_RDWR | os.O_BINARY | os.O_TEMPORARY | os.O_SHORT_LIVED
        return os.open(path, flags)

    def open_vanishing(path: str, _flags: int) -> int:
        """An opener for such a file, which refuses all who would not let it be deleted."""
        access = wintypes.DWORD(_winapi.GENERIC_READ | _winapi.GENERIC_WRITE)
        handle = _kernel32.CreateFileW(
            path, access, _SHARE_ALL, None, _winapi.OPEN_EXISTING, 0, None
        )
        if handle == wintypes.HANDLE(-1).value:
            raise ctypes.WinError(ctypes.get_last_error())
        return msvcrt.open_osfhandle(handle, os.O_NOINHERIT)

    def crash_silently() -> None:
        """Or a dialog would hold a crashed process until someone closed it."""
        _kernel32.SetErrorMode(_NO_ERROR_BOXES)

    def wait_for_exit(pid: int) -> None:
        handle = _winapi.OpenProcess(_winapi.SYNCHRONIZE, False, pid)
        _winapi.WaitForSingleObject(handle, _winapi.INFINITE)
