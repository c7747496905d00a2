"""One table's ledgers as a series of Parquet files, each closed by its size or its age."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from msgspec import Struct

from headerlast.consumers.export.folder import HEADER_NOTE, Folder, partial_key
from headerlast.consumers.export.parquet import Parquet
from headerlast.consumers.export.tables import Table
from headerlast.stream.tables.ledger import Ledger


class Written(Struct, frozen=True):
    table: str
    key: str
    ledgers: range
    rows: int


class _File:
    def __init__(self, folder: Folder, table: Table, first: Ledger) -> None:
        self.draft = folder.place.draft(partial_key())
        self.encoder = Parquet(table, self.draft)
        self.opened, self.first, self.last, self.rows = time.monotonic(), first.sequence, first.header, 0


class Rolling:
    """`key_for(table, ledgers)` says where a finished file goes, and `written` hears of it. Any thread may call."""

    def __init__(
        self,
        folder: Folder,
        table: Table,
        file_bytes: int,
        key_for: Callable[[str, range], str],
        written: Callable[[Written], object],
    ) -> None:
        self._folder, self._table, self._file_bytes = folder, table, file_bytes
        self._key_for, self._written = key_for, written
        self._file: _File | None = None
        self._lock = threading.RLock()
        self._failure: BaseException | None = None

    def add(self, ledger: Ledger) -> None:
        with self._writing():
            if self._failure:  # a later file would leave a hole
                raise self._failure
            file = self._file = self._file or _File(self._folder, self._table, ledger)
            for chunk in self._table.chunks(ledger, self._folder.scope):
                file.encoder.write(chunk)
                file.rows += len(chunk[0])
            file.last = ledger.header
            if file.encoder.size >= self._file_bytes:
                self.close()

    def close(self, older_than: float = 0) -> None:
        """Finish the open file, if there is one that has been open for so many seconds."""
        with self._writing():
            if (file := self._file) and time.monotonic() - file.opened >= older_than:
                ledgers = range(file.first, file.last.sequence + 1)
                file.encoder.finish({HEADER_NOTE: file.last.xdr.hex()})
                self._folder.place.publish(file.draft, key := self._key_for(self._table.name, ledgers))
                self._file = None
                self._written(Written(self._table.name, key, ledgers, file.rows))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """After a failure the open file may hold part of a ledger, so it is dropped."""
        with self._lock:
            try:
                with self._folder.place.failures():
                    yield
            except BaseException as error:
                file, self._file, self._failure = self._file, None, error
                if file:
                    file.encoder.abandon()
                    self._folder.place.discard(file.draft)
                raise
