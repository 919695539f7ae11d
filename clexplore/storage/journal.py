"""The journal's file: an SQLite database to which trials are only ever added."""

import contextlib
import json
import sqlite3
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from clexplore.model.errors import OptionError
from clexplore.model.files import full_path
from clexplore.model.spelling import spell
from clexplore.model.sweep import Row
from clexplore.storage.results import row_from_text, row_text

VERSION = 1
_APPLICATION = b"clxj"
_SQLITE, _APPLICATION_AT = b"SQLite format 3\0", slice(68, 72)
_WAIT_S = 30.0
_SCHEMA = (
    f"PRAGMA application_id = {int.from_bytes(_APPLICATION)}",
    f"PRAGMA user_version = {VERSION}",
    """CREATE TABLE trials (id INTEGER PRIMARY KEY, device TEXT NOT NULL, point TEXT NOT NULL,
        key TEXT NOT NULL, data TEXT NOT NULL, row TEXT NOT NULL, checksum INTEGER NOT NULL)""",
)


@dataclass(frozen=True)
class Entry:
    device: str
    """A digest of the sweep's device and its driver."""
    point: dict[str, str]
    key: str
    data: str
    row: Row


class JournalFile:
    """Each trial is a transaction of its own, so a kill loses none that had ended."""

    def __init__(self, path: str | Path) -> None:
        self._name, self._last_read = path, 0
        self._own: set[int | None] = set()
        if path == "":
            raise OptionError(f"{spell('journal')} is empty.", "Give a path for the file.")
        file = full_path(path)
        with self._explaining():
            self._check_header(file)
            self._database = sqlite3.connect(file, timeout=_WAIT_S, isolation_level=None)
            try:
                self._prepare()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._database.close()

    def _check_header(self, file: Path) -> None:
        """By hand, since SQLite may change another program's database merely by opening it."""
        if not file.exists():
            return
        if not file.is_file():
            raise self._refusal("is not a file")
        with file.open("rb") as stream:
            header = stream.read(100)
        if header and not (header.startswith(_SQLITE) and header[_APPLICATION_AT] == _APPLICATION):
            raise self._refusal("is not a clexplore journal")

    def _prepare(self) -> None:
        execute = self._database.execute
        execute("PRAGMA synchronous = NORMAL")
        execute("BEGIN IMMEDIATE")
        if not execute("PRAGMA application_id").fetchone()[0]:
            for statement in _SCHEMA:
                execute(statement)
        if (version := execute("PRAGMA user_version").fetchone()[0]) != VERSION:
            raise OptionError(
                f"the journal {self._name} has version {version}, and this clexplore reads "
                f"version {VERSION}. It was left as it is.",
                f"Upgrade clexplore, or give {spell('journal')} another path.",
            )
        if (found := execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise self._refusal(f"is damaged ({found.splitlines()[-1]})")
        execute("COMMIT")

    def news(self) -> list[Entry]:
        """The entries that others have added since the last call; at first, all."""
        query = "SELECT id, device, point, key, data, row, checksum FROM trials WHERE id > ?"
        with self._explaining():
            found = self._database.execute(f"{query} ORDER BY id", [self._last_read]).fetchall()
        self._last_read = found[-1][0] if found else self._last_read
        return [self._entry(*each) for each in found if each[0] not in self._own]

    def _entry(self, number: int, *columns: str) -> Entry:
        *texts, checksum = columns
        device, point, key, data, row = texts
        with contextlib.suppress(Exception):
            if _checksum(texts) == int(checksum):
                return Entry(device, json.loads(point), key, data, row_from_text(row))
        raise self._refusal(f"is damaged (trial {number} is not as it was written)")

    def add(self, entry: Entry) -> None:
        texts = [entry.device, json.dumps(entry.point), entry.key, entry.data, row_text(entry.row)]
        with self._explaining():
            statement = "INSERT INTO trials VALUES (NULL, ?, ?, ?, ?, ?, ?)"
            self._own.add(self._database.execute(statement, [*texts, _checksum(texts)]).lastrowid)

    def _refusal(self, problem: str) -> OptionError:
        return OptionError(
            f"{self._name} {problem}. It was left as it is.",
            f"Give {spell('journal')} another path, or move that one away to start afresh.",
        )

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error, UnicodeError) as error:
            code = getattr(error, "sqlite_errorname", "")
            if code.startswith("SQLITE_BUSY"):
                raise OptionError(
                    f"another program has kept the journal {self._name} locked for {_WAIT_S:g} s.",
                    "Close it, and run this again.",
                ) from None
            is_access = code.startswith(
                ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_PERM")
            )
            if not is_access and not isinstance(error, OSError):
                raise self._refusal(f"is damaged ({str(error)[:80]})") from None
            raise OptionError(
                f"cannot write the journal {self._name}: {getattr(error, 'strerror', error)}.",
                "Choose a file that you may write, in a folder that exists and has room.",
            ) from None


def _checksum(texts: list[str]) -> int:
    return zlib.crc32("\0".join(texts).encode())
