"""The files of a SQLite store: the writer's lock, and whether they are still the ones that were opened."""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Sequence
from enum import Enum, auto

import apsw

from headerlast.consumers.db.database import locked

APPLICATION_ID = b"HLST"
# Where the file's header says whether it has a WAL, and whose it is.
_WAL_FLAG, _APPLICATION, _HEADER_BYTES = 18, slice(68, 72), 100
_HAS_WAL = 2


class Kind(Enum):
    """What lies at a path. A backup is a store that has no WAL, as no writer has opened it."""

    ABSENT = auto()
    FOREIGN = auto()
    BACKUP = auto()
    STORE = auto()


def kind_of(path: str) -> Kind:
    """By the header alone, so that a damaged store is still known as one."""
    if not os.path.exists(path) or (os.path.isfile(path) and not os.path.getsize(path)):
        return Kind.ABSENT
    if not os.path.isfile(path):
        return Kind.FOREIGN
    # Read through SQLite, which closes its descriptor only once this process holds no lock on the file.
    try:
        file = apsw.VFSFile("", path, [apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_MAIN_DB, 0])
        try:
            header = file.xRead(_HEADER_BYTES, 0).ljust(_HEADER_BYTES, b"\0")
        finally:
            file.xClose()
    except apsw.Error as error:
        raise OSError(str(error)) from None
    if header[_WAL_FLAG] == _HAS_WAL:  # a young store has its id only in the WAL
        ours = header[_APPLICATION] == APPLICATION_ID or os.path.exists(f"{path}-lock")
        return Kind.STORE if ours else Kind.FOREIGN
    return Kind.BACKUP if header[_APPLICATION] == APPLICATION_ID else Kind.FOREIGN


def real_path(path: str | os.PathLike[str]) -> str:
    return os.path.realpath(os.path.expanduser(path))


@contextlib.contextmanager
def writers_lock(path: str, name: str) -> Iterator[None]:
    """The lock has its own file: closing any descriptor of the database would drop SQLite's locks on it."""
    lock = os.open(f"{path}-lock", os.O_RDWR | os.O_CREAT, 0o666)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise locked(name) from None
        yield
    finally:
        os.close(lock)


class Files:
    """SQLite goes on reading and writing a file that has been deleted, so this looks at the path.

    A file that was copied over in place keeps its inode. It shows by having shrunk, which a store never does, or
    by having no WAL, as a backup doesn't. A `frozen` file must not change at all.
    """

    def __init__(self, path: str, suffixes: Sequence[str], *, frozen: bool) -> None:
        self._path = path
        self._frozen = frozen
        self._seen = {name: os.stat(name) for name in (path, *(path + suffix for suffix in suffixes))}
        self._had_wal = self._has_wal()
        self.overwritten = False

    def are_in_place(self) -> bool:
        try:
            now = {name: os.stat(name) for name in self._seen}
            if not all(map(os.path.samestat, now.values(), self._seen.values())):
                return False
            new, old = now[self._path], self._seen[self._path]
            if self._frozen:
                return new.st_mtime_ns == old.st_mtime_ns and not os.path.exists(f"{self._path}-wal")
            if new.st_ctime_ns != old.st_ctime_ns and (new.st_size < old.st_size or self._had_wal > self._has_wal()):
                self.overwritten = True
                return False
        except OSError:
            return False
        self._seen = now
        return True

    def _has_wal(self) -> bool:
        return kind_of(self._path) is Kind.STORE
