"""The files of a SQLite store: the writer's lock, and whether they are still the ones that were opened."""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Sequence

import apsw

from headerlast.consumers.db.database import locked

# Where the file's header says whether it has a WAL.
_WAL_FLAG_OFFSET, _HAS_WAL = 18, b"\2"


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

    def are_in_place(self) -> bool:
        try:
            now = {name: os.stat(name) for name in self._seen}
            if not all(map(os.path.samestat, now.values(), self._seen.values())):
                return False
            new, old = now[self._path], self._seen[self._path]
            if self._frozen:
                return new.st_mtime_ns == old.st_mtime_ns and not os.path.exists(f"{self._path}-wal")
            if new.st_ctime_ns != old.st_ctime_ns and (new.st_size < old.st_size or self._had_wal > self._has_wal()):
                return False
        except (OSError, apsw.Error):
            return False
        self._seen = now
        return True

    def _has_wal(self) -> bool:
        """Read through SQLite, which closes its descriptor only once this process holds no lock on the file."""
        file = apsw.VFSFile("", self._path, [apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_MAIN_DB, 0])
        try:
            return file.xRead(1, _WAL_FLAG_OFFSET) == _HAS_WAL
        finally:
            file.xClose()
