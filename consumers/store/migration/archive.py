"""Cuts and indexes every archived ledger anew, with the code that `ingest` uses. An unchanged piece is not written.

The releases did not note which ledgers came in without the hash checks, so those are made again here.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from headerlast.consumers.archive import lookup
from headerlast.consumers.archive.index import POSITION_MASK
from headerlast.consumers.archive.merging import IndexWriter
from headerlast.consumers.archive.pieces import LedgerPieces, damaged, piece_id, records_in, take_batch, trailers_piece
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.schema.tables import Phase
from headerlast.consumers.db.state import State, StoredLedger
from headerlast.consumers.store.migration.old_formats import Progress
from headerlast.stream.errors import DataError
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.ledger.verifier import Verifier
from headerlast.stream.limits import MIB
from headerlast.stream.wire.header import Header
from headerlast.stream.wire.records import Trailer, TxRun, size_of

# One transaction takes up to so many ledgers, and ends with the one that reaches so many compressed bytes.
LEDGERS_AT_ONCE, _BYTES_AT_ONCE = 64, 4 * MIB
# In format 2 a ledger's OPEN and CLOSE were followed by this, and by the count of its trailers.
_TRAILERS_MARK = b"HLTR\0\0\0\4"


class DamagedArchiveError(DataError):
    """The archive can be kept only from the ledger after `ledger` on."""


class _Remade(Struct):
    ledger: StoredLedger
    pieces: dict[int, bytes]
    entries: list[bytes]
    verified: bool


def drop_index(db: Database, state: State, progress: Progress) -> Iterator[float]:
    """This comes first, so that the new rows take its room."""
    db.query("DROP TABLE IF EXISTS tx_index")
    db.query("UPDATE segments SET phase = ?", int(Phase.DEAD))
    yield from ()


def index_anew(db: Database, state: State, progress: Progress) -> Iterator[float]:
    done = State(archive=state.archive)  # its tip follows the work, so that segments merge as they do in a run
    index, archived = IndexWriter(db, done), state.archived
    with ThreadPoolExecutor(2, "headerlast-migration") as threads:
        while True:
            left = range(max(progress.reached, archived.start), archived.stop)
            share = 1 - len(left) / max(len(archived), 1)
            while index.due():
                index.step()
                yield share
            if not left:
                return
            old = _load(db, left)
            jobs = {n: threads.submit(_remake, n, state.ledger(db, n), old[n], str(state.network)) for n in old}
            for sequence, job in jobs.items():
                try:
                    remade = job.result()
                except DataError as error:
                    raise DamagedArchiveError(error.message, ledger=sequence) from None
                _save(db, state, remade, old[sequence])
                index.add(sequence, sequence, remade.entries)
                done.tip, progress.reached = remade.ledger, sequence + 1
            yield share


def _load(db: Database, ledgers: range) -> dict[int, dict[int, bytes]]:
    """The pieces of the first few ledgers, by their ids."""
    found, size = {}, 0
    for sequence in ledgers[:LEDGERS_AT_ONCE]:
        if size < _BYTES_AT_ONCE:
            found[sequence] = {piece_id(sequence, at): data for at, data in lookup.ledger_pieces(db, sequence)}
            size += sum(map(len, found[sequence].values()))
    return found


def _remake(sequence: int, stored: StoredLedger | None, old: dict[int, bytes], network: str) -> _Remade:
    if not stored:
        raise damaged(sequence)
    opened, close = stored.open_and_close()
    made, pieces, runs, trailers, position, size = LedgerPieces(opened), [], [], [], 0, 0
    for record in (record for data in old.values() for record in records_in(data, sequence)):
        if isinstance(record, TxRun):
            runs.append(Columns(record, opened, position, network, bytes_before=size))
            pieces += made.add(take_batch(runs[-1]))
            position, size = position + record.count, size + size_of(record)
        elif isinstance(record, Trailer):
            trailers.append(record)
    ledger = StoredLedger.of(opened, close, len(trailers))
    counted = stored.records[len(ledger.records) :]
    if position != opened.tx_count or counted not in (b"", _TRAILERS_MARK + len(trailers).to_bytes(4)):
        raise damaged(sequence)
    pieces += made.finish()
    pieces += [trailers_piece(sequence, position, [one.encode() for one in trailers])] if trailers else []
    verified = _passes(Verifier(opened, None, network), runs, trailers, close.header)
    return _Remade(ledger, dict(pieces), made.entries, verified)


def _passes(verifier: Verifier, runs: list[Columns], trailers: list[Trailer], header: Header) -> bool:
    try:
        for columns in runs:
            verifier.add(columns, None)  # a forged classic event leaves the hashes sound, and is itself never proven
        for record in trailers:
            verifier.note(record)
        verifier.close(header)
    except DataError:
        return False
    return True


def _save(db: Database, state: State, remade: _Remade, old: dict[int, bytes]) -> None:
    ledger = remade.ledger
    if not remade.verified:
        state.archive.note_unverified(ledger.sequence)
    if remade.pieces != old:
        ids = piece_id(ledger.sequence, 0), piece_id(ledger.sequence, POSITION_MASK)
        db.query("DELETE FROM pieces WHERE id BETWEEN ? AND ?", *ids)
        db.insert("pieces", list(remade.pieces.items()))
    if ledger.sequence == state.archived[-1]:
        state.tip = ledger
    else:
        sql = "UPDATE ledgers SET trailers = ?, records = ? WHERE sequence = ?"
        db.query(sql, ledger.trailers, ledger.records, ledger.sequence)
