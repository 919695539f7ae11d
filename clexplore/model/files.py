"""Writes files so that a failure leaves the old contents, never half of the new."""

import contextlib
import os
import secrets
from pathlib import Path

from clexplore.model.errors import OptionError


def write_atomically(path: str | Path, content: str | bytes) -> None:
    """Raises OptionError if the file cannot be written."""
    target = Path(path).expanduser().resolve()
    draft = target.parent / f".{target.name}.{secrets.token_hex(4)}.tmp"
    try:
        with draft.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise OptionError(
            f"cannot write {path}: {error.strerror}.", "Choose a folder that exists and has room."
        ) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
