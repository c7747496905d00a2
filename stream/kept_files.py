"""Knows stores, backups and files of cursors when it sees them, so that no output replaces one, or its source."""

import os
from collections.abc import Sequence
from enum import Enum
from pathlib import Path

from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.source import Source, Wrapper
from headerlast.stream.sqlite_locks import read_header

STORE_ID, CURSORS_ID = b"HLST", b"HLCU"
# What SQLite keeps beside a database, and the file of the writer's lock.
SIDE_FILES, LOCK_FILE = ("-wal", "-shm", "-journal"), "-lock"
# Where a database's header says what it is, whether it has a WAL, and whose it is.
_MARK, _WAL_FLAG, _APPLICATION = b"SQLite format 3\0", slice(18, 19), slice(68, 72)


class Kind(Enum):
    """What lies at a path. A backup is a store that has no WAL, as no writer has opened it."""

    ABSENT = "nothing"
    FOREIGN = "another file"
    DATABASE = "a SQLite database"
    CURSORS = "a file of cursors"
    BACKUP = "a backup"
    STORE = "a store"


def real_path(path: str | os.PathLike[str]) -> str:
    return os.path.realpath(os.path.expanduser(path))


def kind_of(path: str) -> Kind:
    """By the header alone, so that a damaged store is still known as one. A FIFO or a device is not opened."""
    if not os.path.isfile(path):
        return Kind.FOREIGN if os.path.exists(path) else Kind.ABSENT
    header = read_header(path)
    if header[_APPLICATION] == STORE_ID and header.startswith(_MARK):
        return Kind.STORE if header[_WAL_FLAG] == b"\2" else Kind.BACKUP
    if header[_APPLICATION] == CURSORS_ID and header.startswith(_MARK):
        return Kind.CURSORS
    # A young store has its id only in the WAL, and a damaged one may have lost it.
    if header and os.path.exists(path + LOCK_FILE) and (header[_WAL_FLAG] == b"\2" or not header.startswith(_MARK)):
        return Kind.STORE
    return Kind.DATABASE if header.startswith(_MARK) else Kind.FOREIGN if header else Kind.ABSENT


def refuse_to_replace(output: str | os.PathLike[str], *, is_database: bool = False) -> None:
    """Raise if a local output is a database, or has the name of a file that belongs beside one.

    An output that `is_database` itself is only kept from those names: its writer knows which databases are its own.
    """
    path = real_path(output)
    for suffix in ("", *SIDE_FILES, LOCK_FILE):
        try:
            kind = kind_of(path.removesuffix(suffix)) if path.endswith(suffix) else Kind.ABSENT
        except OSError as error:
            raise UnavailableError(f"can't tell what {os.fspath(output)} holds: {error.strerror}") from None
        if kind not in (Kind.ABSENT, Kind.FOREIGN) and (suffix or not is_database):
            raise UsageError(
                f"{os.fspath(output)} {'belongs to' if suffix else 'is'} {kind.value}, so it is left alone",
                hint="Name another file.",
            )


def refuse_if_read(source: Source, output: str, also: Sequence[Path] = ()) -> None:
    """A source of files or folders has them as its `paths`, and one that joins others has those as its `sources`."""
    for part in getattr(source, "sources", [source.source] if isinstance(source, Wrapper) else []):
        refuse_if_read(part, output)
    for path in (*getattr(source, "paths", ()), *also) if os.path.isfile(target := real_path(output)) else ():
        if any(file.exists() and file.samefile(target) for file in (path.rglob("*") if path.is_dir() else [path])):
            raise UsageError(f"{output} is also a source, and writing to it would destroy it")
