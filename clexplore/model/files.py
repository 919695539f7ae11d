"""Writes files so that a failure leaves the old contents, never half of the new."""

import contextlib
import errno
import os
import secrets
import stat
from pathlib import Path

from clexplore.model.errors import OptionError


def working_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise OptionError(
            "the working folder has been deleted, so a relative path leads nowhere.",
            "Move to another with %cd or os.chdir, or give a full path.",
        ) from None


def full_path(path: str | Path) -> Path:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        raise OptionError(f"{path!r:.60} is not a path.", 'Give one such as "result.json".')
    expanded = Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises with no home)
    return expanded if expanded.is_absolute() else working_folder() / expanded


def write_atomically(path: str | Path, content: str | bytes) -> None:
    """Keeps a file's mode, and writes through links and pipes. Raises OptionError if it cannot."""
    target, data = (
        full_path(path),
        content.encode(errors="replace") if isinstance(content, str) else content,
    )
    try:
        old = target.stat() if target.exists() else None
        if old and not stat.S_ISREG(old.st_mode):
            target.write_bytes(data)
        elif old and not os.access(target, os.W_OK):
            raise PermissionError(errno.EACCES, "it is read-only")
        else:
            _replace(Path(os.path.realpath(target)), data, old)
    except (OSError, UnicodeError) as error:
        raise OptionError(
            f"cannot write {path}: {getattr(error, 'strerror', error)}.",
            "Choose a file that you may write, in a folder that exists and has room.",
        ) from None


def _replace(target: Path, data: bytes, old: os.stat_result | None) -> None:
    draft = target.parent / f".clexplore-{secrets.token_hex(4)}.tmp"
    try:
        # A private file's draft is private from the start.
        draft.touch(0o600 if old else 0o666, exist_ok=False)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if old:
            with contextlib.suppress(OSError, AttributeError):
                os.chown(draft, old.st_uid, old.st_gid)
            draft.chmod(stat.S_IMODE(old.st_mode))
        draft.replace(target)
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
