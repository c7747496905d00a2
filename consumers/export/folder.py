"""A folder of Parquet files, which knows how far each of its tables goes.

    TABLE/FIRST-LAST.parquet    the rows of these ledgers, with the last one's header in the footer
    _headerlast/TABLE.json      the table's network, filters and first ledger
    _headerlast/TABLE.waiting   the ledgers of a pipe that nothing had vouched for when a run ended, as MessagePack
    _headerlast/….partial       drafts: files that are being written, or that wait for the chain to be checked

The files are the only record of progress. One appears in a single step, continues the one before it, and is never
changed or removed. So a run that is killed loses only work, and whoever loads each file once gets each row once.
A range without rows has its file too. Each table is a sink of its own, so each goes on from its own last file.

On a cluster, workers write the drafts of their own ranges. A draft travels with its last ledger, and is published
when that is committed.
"""

import contextlib
import functools
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import msgspec
import trio
from msgspec import Struct
from msgspec.structs import replace

from headerlast.consumers.export.parquet import Parquet, note_in
from headerlast.consumers.export.storage import OWN, Storage
from headerlast.consumers.pipeline.run import Run
from headerlast.consumers.sink import Remote, Sink
from headerlast.consumers.summary import Summary
from headerlast.stream.errors import DataError, HeaderlastError, UsageError
from headerlast.stream.ledger.chain import Position, check_network, other_chain
from headerlast.stream.limits import MIB
from headerlast.stream.tables.catalog import TABLES
from headerlast.stream.tables.cells import Form
from headerlast.stream.tables.filters import RowFilter
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.tables.table import Table
from headerlast.stream.tasks import open_nursery
from headerlast.stream.wire.header import Header

# The note in a footer that holds the last ledger's header, in hex.
_HEADER_NOTE = "headerlast.last_header"
_NAME = re.compile(r"([0-9]{10})-([0-9]{10})\.parquet")
_FORMAT = 2
# A table keeps the columns that it was begun with, so that its files read as one. Format 1 had only this many of them.
_COLUMNS_OF_FORMAT_1 = {"changes": 13, "events": 11, "transfers": 15}
_MAX_ORIGIN_BYTES, _MAX_WAITING_BYTES = 64 * MIB, 1024 * MIB
_AGE_CHECK_SECONDS = 0.5


class _Origin(Struct, frozen=True):
    """What a table was begun with. `format` changes if the columns do. `first_hash` is empty until that is verified."""

    format: int
    network: str
    first_ledger: int
    first_hash: str
    contracts: list[str] | None
    accounts: list[str] | None


class _Draft(Struct, frozen=True):
    key: str
    ledgers: range
    rows: int


def _table_in(table: Table, form: int) -> Table:
    if form == _FORMAT:
        return table
    columns = table.columns[: _COLUMNS_OF_FORMAT_1.get(table.name)]
    return replace(
        table, columns=tuple(replace(one, form=Form.DIGITS) if one.name == "amount" else one for one in columns)
    )


def _name_of(ledgers: range) -> str:
    return f"{ledgers.start:010}-{ledgers[-1]:010}.parquet"


class Folder:
    """A file is closed after the ledger that takes it to `file_bytes`."""

    def __init__(self, storage: Storage, wanted: RowFilter, file_bytes: int) -> None:
        self.storage, self.wanted, self.file_bytes = storage, wanted, file_bytes
        self.run_id = secrets.token_hex(4)

    def draft_key(self, table: str) -> str:
        return f"{OWN}/{table}.{self.run_id}.{secrets.token_hex(8)}.partial"

    def sweep(self, pattern: str) -> None:
        """Remove the drafts whose names match."""
        with self.storage.failures():
            for name in filter(re.compile(rf"({pattern})\.partial").fullmatch, self.storage.names(OWN)):
                self.storage.remove(f"{OWN}/{name}")

    def origins(self) -> dict[str, _Origin]:
        """Those of each table that was ever begun here."""
        found = {}
        with self.storage.failures():
            for name in filter(re.compile(r"[a-z_]+\.json").fullmatch, self.storage.names(OWN)):
                try:
                    text = self.storage.tail(f"{OWN}/{name}", _MAX_ORIGIN_BYTES)
                    found[name.removesuffix(".json")] = msgspec.json.decode(text, type=_Origin)
                except msgspec.DecodeError as error:
                    raise DataError(f"{self.storage.name}/{OWN}/{name} is damaged: {error}") from None
        return found

    def waiting(self, table: str) -> dict[int, bytes]:
        """A run keeps these under its first table, and any table may need them. A damaged file only leaves a gap."""
        frames: dict[int, bytes] = {}
        with self.storage.failures():
            names = filter(re.compile(r"[a-z_]+\.waiting").fullmatch, self.storage.names(OWN))
            for name in sorted(names, key=f"{table}.waiting".__eq__):  # the table's own win
                with contextlib.suppress(msgspec.DecodeError):
                    content = self.storage.tail(f"{OWN}/{name}", _MAX_WAITING_BYTES)
                    frames |= msgspec.msgpack.decode(content, type=dict[int, bytes])
        return frames

    def begin(self, table: str, network: str, sequence: int, first_hash: str = "") -> None:
        """Note a table's first ledger. Where another table began at the same one, the two must be of one chain."""
        for other in self.origins().values() if first_hash else ():
            if other.first_ledger == sequence and other.first_hash not in ("", first_hash):
                raise other_chain(sequence, f"{self.storage.name} began with another ledger of that number")
        origin = _Origin(_FORMAT, network, sequence, first_hash, *self._filters(table))
        self.write_own(table, "json", msgspec.json.encode(origin))

    def write_own(self, table: str, suffix: str, content: bytes) -> None:
        with self.storage.failures(), self.storage.create(key := self.draft_key(table)) as file:
            file.write(content)
            self.storage.keep(file, key)
            self.storage.publish(table, key, f"{OWN}/{table}.{suffix}")

    def position(self, table: str, origins: dict[str, _Origin]) -> Position:
        """Where a table ends, after a check that this run can go on from there.

        One without a file begins where it once began, or else where the folder did.
        """
        where, origin = f"{self.storage.name.rstrip('/')}/{table}", origins.get(table)
        with self.storage.failures():
            matches = filter(None, map(_NAME.fullmatch, self.storage.names(table)))
        ranges = [range(int(match[1]), int(match[2]) + 1) for match in matches if match[1] <= match[2]]
        if not ranges:
            origin = origin or min(origins.values(), key=lambda one: one.first_ledger, default=None)
            return Position(origin.network, None, origin.first_ledger) if origin else Position()
        if origin is None or origin.format > _FORMAT:
            why = "was written by a newer version of headerlast" if origin else f"lacks its {OWN}/{table}.json"
            raise UsageError(f"{where} {why}", hint="Export to a new folder.")
        if (origin.contracts, origin.accounts) != self._filters(table):
            raise UsageError(
                f"{where} was exported with other contracts or accounts",
                hint=f"Pass those that {OWN}/{table}.json lists, or export to a new folder.",
            )
        for before, after in pairwise(ranges):
            if before.stop != after.start:
                raise DataError(
                    f"{where}: {_name_of(after)} does not continue {_name_of(before)}",
                    hint="Remove that file and all later ones, and the next run writes them again.",
                )
        name = _name_of(ranges[-1])
        with self.storage.failures():
            try:
                note = note_in(functools.partial(self.storage.tail, f"{table}/{name}"), _HEADER_NOTE)
                header = Header.parse(bytes.fromhex(note))
                if header.sequence != ranges[-1][-1]:
                    raise ValueError(f"it ends with ledger {header.sequence}")
            except ValueError as error:
                hint = "Remove it, and the next run writes it again."
                raise DataError(f"can't go on from {where}/{name}: {error}", hint=hint) from None
        return Position(origin.network, header, ranges[0].start)

    def _filters(self, table: str) -> tuple[list[str] | None, list[str] | None]:
        wanted = RowFilter() if table == "ledgers" else self.wanted
        contracts, accounts = (None if one is None else sorted(one) for one in (wanted.contracts, wanted.accounts))
        return contracts, accounts


class _OpenFile:
    def __init__(self, folder: Folder, table: Table, first: Ledger) -> None:
        self.key = folder.draft_key(table.name)
        self.file = folder.storage.create(self.key)
        self.encoder = Parquet(table, self.file)
        self.opened, self.first, self.last, self.rows = time.monotonic(), first.sequence, first.header, 0


class _Drafter:
    """Writes one table's ledgers as a series of drafts, and gives each to `finished`. Any thread may call."""

    def __init__(self, folder: Folder, table: Table, finished: Callable[[_Draft], object]) -> None:
        self._folder, self._table, self._finished = folder, table, finished
        self._open: _OpenFile | None = None
        self._lock = threading.RLock()
        self._failure: BaseException | None = None

    def add(self, ledger: Ledger) -> None:
        with self._writing():
            if self._failure:  # a later file would leave a hole
                raise self._failure
            draft = self._open = self._open or _OpenFile(self._folder, self._table, ledger)
            for chunk in ledger.chunks(self._table, self._folder.wanted):
                draft.encoder.write(chunk)
                draft.rows += len(chunk)
            draft.last = ledger.header
            if draft.encoder.size >= self._folder.file_bytes:
                self.close()

    def close(self, older_than: float = 0) -> None:
        """Finish the open file, if there is one that has been open for so many seconds."""
        with self._writing():
            if (draft := self._open) and time.monotonic() - draft.opened >= older_than:
                draft.encoder.finish({_HEADER_NOTE: draft.last.xdr.hex()})
                self._folder.storage.keep(draft.file, draft.key)
                self._open = None
                self._finished(_Draft(draft.key, range(draft.first, draft.last.sequence + 1), draft.rows))

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """After a failure the open file may hold part of a ledger, so it is dropped."""
        with self._lock:
            try:
                with self._folder.storage.failures():
                    yield
            except BaseException as error:
                draft, self._open, self._failure = self._open, None, error
                if draft:
                    draft.encoder.abandon()
                    with contextlib.suppress(OSError):
                        draft.file.close()
                raise


class _RemoteTable(Remote):
    """It packs, for each ledger past the table's `tip`, the drafts that end there."""

    reads_contents = True

    def __init__(self, folder: Folder, name: str, form: int, tip: int) -> None:
        self._tip = tip
        self._drafts: list[_Draft] = []
        self._drafter = _Drafter(folder, _table_in(TABLES[name], form), self._drafts.append)

    def pack(self, ledger: Ledger, extracts: list[Any]) -> list[Any]:
        if ledger.sequence <= self._tip:
            return []
        self._drafter.add(ledger)
        return [self._take()]

    def finish(self) -> list[Any]:
        self._drafter.close()
        return [self._take()] if self._drafts else []

    def _take(self) -> list[_Draft]:
        taken, self._drafts[:] = self._drafts[:], []
        return taken


class _TableSink(Sink):
    # A worker's range ends a file, so it has to be long enough for files of a useful size.
    reads_contents, lags, range_scale = True, True, 32

    def __init__(self, folder: Folder, table: Table, at: Position, origin: _Origin | None, summary: Summary) -> None:
        self._folder, self._name, self._at, self._summary = folder, table.name, at, summary
        self._format = origin.format if origin and at.tip else _FORMAT
        self.drafter = _Drafter(folder, _table_in(table, self._format), self._publish)
        self._begun = at.tip is not None
        self.waited: Mapping[int, bytes] = {}
        self._shipped: list[_Draft] | None = None  # None unless a worker has written the pending ledger

    def position(self) -> Position:
        return self._at

    def begin(self, position: Position) -> None:
        assert position.network and position.first_ledger
        self._folder.begin(self._name, position.network, position.first_ledger)

    async def keep_waiting(self, frames: Mapping[int, bytes]) -> None:
        earlier = {n: frame for n, frame in self.waited.items() if not self._at.tip or n > self._at.tip.sequence}
        self._folder.write_own(self._name, "waiting", msgspec.msgpack.encode({**earlier, **frames}))

    def waiting(self) -> Mapping[int, bytes]:
        return self.waited

    def remote(self, until: int) -> Callable[[], Remote]:
        return functools.partial(
            _RemoteTable, self._folder, self._name, self._format, self._at.tip.sequence if self._at.tip else 0
        )

    async def add(self, extract: list[_Draft] | None) -> None:
        if extract is not None:
            self._shipped = (self._shipped or []) + extract

    async def commit(self, ledger: Ledger) -> None:
        if not self._begun:
            self._folder.begin(self._name, ledger.network, ledger.sequence, ledger.hash.hex())
            self._begun = True
        shipped, self._shipped = self._shipped, None
        if shipped is None:
            self.drafter.add(ledger)
        for draft in shipped or ():
            self._publish(draft)

    def _publish(self, draft: _Draft) -> None:
        with self._folder.storage.failures():
            self._folder.storage.publish(self._name, draft.key, f"{self._name}/{_name_of(draft.ledgers)}")
        self._summary.rows[self._name] += draft.rows


def _resume(folder: Folder, tables: Sequence[Table], run: Run) -> list[_TableSink]:
    names = [table.name for table in tables]
    with folder.storage.failures():
        folder.storage.claim(names)
    folder.sweep(rf"({'|'.join(names)})\..*|\w+")  # a draft that names no table is nobody's
    origins = folder.origins()
    positions = [folder.position(name, origins) for name in names]
    for origin in (origin for origin in origins.values() if origin.first_hash):
        check_network(f"{folder.storage.name} belongs to", origin.network, run.request.network)
        run.request = replace(run.request, network=origin.network)
        if run.request.start is None and not any(at.tip for at in positions):
            run.request = replace(run.request, start=min(at.first_ledger or 0 for at in positions))
    sinks = [_TableSink(folder, one, at, origins.get(one.name), run.summary) for one, at in zip(tables, positions)]
    sinks[0].waited = folder.waiting(names[0])
    return sinks


async def export_folder(run: Run, folder: Folder, tables: Sequence[Table], file_age: float) -> None:
    """Bad input or a cancellation still closes the open files, with the verified ledgers that they hold."""

    async def close_old() -> None:
        """Apart from the pipeline, so that a source which falls silent leaves no rows waiting."""
        while True:
            await trio.sleep(_AGE_CHECK_SECONDS)
            for sink in sinks:
                await trio.to_thread.run_sync(sink.drafter.close, file_age)

    def tidy() -> None:
        with contextlib.suppress(HeaderlastError):
            folder.sweep(rf"\w+\.{folder.run_id}\.\w+")

    with contextlib.ExitStack() as closing:
        closing.callback(folder.storage.release)
        sinks = await trio.to_thread.run_sync(_resume, folder, tables, run, abandon_on_cancel=True)
        closing.callback(tidy)
        for sink in sinks:
            closing.callback(sink.drafter.close)
        async with open_nursery() as nursery:
            nursery.start_soon(close_old)
            await run.into(sinks)
            nursery.cancel_scope.cancel()
