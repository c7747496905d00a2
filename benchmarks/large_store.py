"""Builds a store of millions of transactions quickly, out of copies of the real pubnet ledgers.

The pieces are real, and the index is written and merged by the real code. These things are not:

- A copy keeps its pieces' bytes, so its events state the real ledger's close time, and `check` would refuse it.
- Each real transaction can be found in one copy, chosen at random. In the others, a generated hash stands for it.
- The same accounts and contracts come again every 12 ledgers, so even the rarest contract fills a page of events.

The tip is the first real ledger as it is, so `ingest` can go on with the others.
"""

import contextlib
import os
import random
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy
from msgspec import Struct
from msgspec.structs import astuple, replace

from benchmarks.inputs import ledgers_in, pubnet_records
from headerlast.consumers.archive import entries, event_table
from headerlast.consumers.archive.history import Party
from headerlast.consumers.archive.index import POSITION_MASK, Role, hash_key, place_of
from headerlast.consumers.archive.merging import IndexWriter
from headerlast.consumers.archive.pieces import LedgerPieces, events_in, piece_id, take_batch, trailers_piece
from headerlast.consumers.db.locations import connect
from headerlast.consumers.db.part import Due
from headerlast.consumers.db.state import State, StoredLedger
from headerlast.stream import Framer, Header, Network, Open, Record, TxRun
from headerlast.stream.ledger.columns import HASH_BYTES, Columns
from headerlast.stream.networks import PASSPHRASES
from headerlast.stream.tables.ids import Stage
from headerlast.stream.tables.table import CONTRACT
from headerlast.stream.xdr.pack import u32, u64

_SECONDS_APART = 5
_LEDGERS_PER_SEGMENT = 64


class Built(Struct):
    """The `hashes` that can be found, and the `contracts` that have events, those with the most first."""

    ledgers: range
    hashes: list[bytes]
    contracts: list[str]


class _Original:
    def __init__(self, records: list[Record]) -> None:
        self.opened, *middle, self.close = [record for record in records if not isinstance(record, Network)]
        data = b"".join(record.encode() for record in middle if isinstance(record, TxRun))
        columns = Columns(TxRun(data, 0, len(data), self.opened.tx_count), self.opened, 0, PASSPHRASES["pubnet"])
        self.hashes, batch = list(map(columns.hash, range(columns.count))), take_batch(columns)
        pieces = LedgerPieces(self.opened).add(batch)
        found = numpy.frombuffer(entries.ordered([batch.entries]), numpy.uint64).reshape(-1, 2)
        self._addresses = found[found[:, 0] < hash_key(bytes(HASH_BYTES))]
        self.tables = [(n & POSITION_MASK, table) for n, data in pieces if (table := events_in(data, 0))]
        trailers = [record.encode() for record in middle if not isinstance(record, TxRun)]
        self._trailers = len(trailers)
        self.pieces = [
            (n & POSITION_MASK, data) for n, data in [*pieces, trailers_piece(0, len(self.hashes), trailers)]
        ]

    def address_entries(self, sequence: int, left_out: int) -> bytes:
        moved = self._addresses[self._addresses[:, 0] != left_out]
        moved[:, 1] -= numpy.uint64(place_of(self.opened.sequence - sequence))
        return moved.tobytes()

    def stored(self, sequence: int, close_time: int) -> StoredLedger:
        real: Open = self.opened
        xdr = self.close.header.xdr.replace(u32(real.sequence), u32(sequence), 1)
        close = replace(self.close, header=Header.parse(xdr.replace(u64(real.close_time), u64(close_time), 1)))
        opened = replace(real, sequence=sequence, close_time=close_time)
        return StoredLedger.of(opened, close, self._trailers)


def build(path: str, transactions: int = 5_000_000, *, hashes_only: bool = False, rare: str = "") -> Built:
    """With `hashes_only`, nothing else is indexed, and only the copies in which a hash can be found have pieces.

    The transfers of the `rare` account are indexed in one copy of ten.
    """
    rare_key = entries.address_key(Role.PARTY, Party.of(rare).payload) if rare else 0
    originals, rng = list(map(_Original, ledgers_in(Framer().feed(pubnet_records())))), random.Random(1)
    tip, rounds = originals[0].opened, -(-transactions // sum(len(one.hashes) for one in originals))
    ledgers = range(tip.sequence - rounds * len(originals), tip.sequence + 1)
    findable = defaultdict(list)
    for number, original in enumerate(originals):
        for position in range(len(original.hashes)):
            findable[rng.choice(ledgers[number :: len(originals)])].append(position)
    with contextlib.closing(connect(path, write=True)) as db:
        db.query("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF")  # so that each page is written once
        state = State.load(db)
        state.network = PASSPHRASES["pubnet"]
        state.first_ledger = state.archive.first = ledgers.start
        index = IndexWriter(db, state)
        for together in _segments(ledgers):
            with db.transaction(write=True):
                runs, stored = [], [state.tip] if state.tip else []
                for sequence in together:
                    original = originals[(sequence - ledgers.start) % len(originals)]
                    if not hashes_only or sequence in findable:
                        db.insert("pieces", [(piece_id(sequence, first), data) for first, data in original.pieces])
                    runs += _entries(original, sequence, findable.get(sequence, []), rng, hashes_only)
                    if not hashes_only:
                        runs.append(
                            original.address_entries(sequence, rare_key if sequence // len(originals) % 10 else 0)
                        )
                    stored.append(
                        original.stored(sequence, tip.close_time - _SECONDS_APART * (tip.sequence - sequence))
                    )
                    state.transactions += len(original.hashes)
                state.tip = stored.pop()
                db.insert("ledgers", list(map(astuple, stored)))
                index.add(together[0], together[-1], runs)
                while index.due() > Due.NEVER:
                    index.step()
                state.save(db)
        db.query("PRAGMA journal_mode = WAL")
    with open(path, "rb") as file:  # or the disk would still be busy during a measurement
        os.fsync(file.fileno())
    return Built(ledgers, [tx_hash for one in originals for tx_hash in one.hashes], _contracts(originals))


def _segments(ledgers: range) -> Iterator[range]:
    """Ledgers that merging would put into one segment anyway are written as one. The last ones come singly."""
    first = ledgers.start
    while first < ledgers.stop:
        stop = first - first % _LEDGERS_PER_SEGMENT + _LEDGERS_PER_SEGMENT
        stop = stop if stop <= ledgers.stop else first + 1
        yield range(first, stop)
        first = stop


def _entries(original: _Original, sequence: int, real: list[int], rng: random.Random, hashes_only: bool) -> list[bytes]:
    hashes = bytearray(rng.randbytes(HASH_BYTES * len(original.hashes)))
    for position in real:
        hashes[position * HASH_BYTES : (position + 1) * HASH_BYTES] = original.hashes[position]
    tables = [] if hashes_only else original.tables
    runs = [event_table.entries_of(events.table, place_of(sequence, first))[0] for first, events in tables]
    return [entries.of_hashes(bytes(hashes), None, place_of(sequence)), *runs]


def _contracts(originals: list[_Original]) -> list[str]:
    tables = [table for one in originals for _, table in one.tables]
    found = (event_table.rows_of(table, place_of(0, 0, stage), "") for table in tables for stage in Stage)
    counts = Counter(one for parts in found for rows, _ in parts for one in rows.objects(CONTRACT) if one)
    return [contract for contract, _ in counts.most_common()]
