"""An address's transfers and transactions.

The index names single transactions. Those of many ledgers are walked together, the one builder makes their rows, and
the one filter drops what a key that collided brought along. pieces.py says what is indexed.
"""

import copy
from abc import abstractmethod
from collections.abc import Iterator
from typing import Generic, Self, TypeVar

from msgspec import Struct

from headerlast.consumers.archive import entries, index, lookup
from headerlast.consumers.archive.index import LEDGER_SHIFT, POSITION_BITS, POSITION_MASK, Role
from headerlast.consumers.archive.paging import Between, Finder
from headerlast.consumers.db.database import Database
from headerlast.consumers.db.state import State
from headerlast.stream.errors import UsageError
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.builder import Job
from headerlast.stream.tables.catalog import TRANSACTIONS
from headerlast.stream.tables.filters import Filter, RowFilter
from headerlast.stream.tables.ids import LAST_OPERATION, LAST_TRANSACTION, LAST_WORD, EventId, Stage
from headerlast.stream.tables.methods import Part
from headerlast.stream.tables.operations import CALLS
from headerlast.stream.tables.table import POSITION
from headerlast.stream.tables.transactions import Transaction
from headerlast.stream.tables.transfers import PAYMENTS, TRANSFERS, Transfer
from headerlast.stream.wire.records import TxRun
from headerlast.stream.xdr.addresses import KEY_BYTES, address_text, address_xdr, contract_text

_Row = TypeVar("_Row", Transfer, Transaction)
# Transactions that share a walk. More would seldom be needed to fill a page.
_FEWEST_PLACES, _MOST_PLACES = 4, 32


class History(Struct, Generic[_Row], frozen=True):
    """A page of an address's history. Pass its `cursor` as `after` for the next, which is due if there is `more`.

    The archive reaches from `first_ledger`, which closed at `first_close_time` in Unix seconds, to `last_ledger`.
    """

    rows: list[_Row]
    cursor: str | None = None
    more: bool = False
    first_ledger: int | None = None
    first_close_time: int | None = None
    last_ledger: int | None = None


class Party(Struct, frozen=True):
    """Whose history is wanted. `payload` is the key of its `address`, and then its `muxed_id`."""

    address: str
    muxed_id: int | None
    payload: bytes
    filter: RowFilter

    @classmethod
    def of(cls, account: str, contracts: Filter = None, kinds: Filter = None) -> Self:
        """A bad address is not repeated in the error, since it may be a secret key."""
        if not (isinstance(account, str) and (xdr := address_xdr(address := account.strip()))):
            raise UsageError("the account is not a valid address", hint="One starts with G, M, C, L or B.")
        payload, muxed_id = xdr[-KEY_BYTES:], None
        if address.startswith(("M", "W")):
            address = address_text(bytes(8) + payload) if address.startswith("M") else contract_text(payload)
            payload, muxed_id = payload + xdr[4:12], int.from_bytes(xdr[4:12])
        return cls(address, muxed_id, payload, RowFilter.of(TRANSFERS, kinds, contracts=contracts, accounts=address))

    def has(self, transfer: Transfer) -> bool:
        """Of a transfer that its filter admits."""
        return self.muxed_id is None or (transfer.recipient, transfer.muxed_id) == (self.address, self.muxed_id)


def id_of(row: Transfer | Transaction) -> str:
    """A transaction sorts as the first row of its first operation would."""
    if isinstance(row, Transfer):
        return row.id
    return str(_id_at(index.place_of(row.ledger, row.position, Stage.TRANSACTIONS)))


def _id_at(place: int, *, last: bool = False) -> EventId:
    """The first or the last id that a row of this place can have."""
    toid, stage, position = place >> LEDGER_SHIFT << 32, place >> POSITION_BITS & 3, place & POSITION_MASK
    if stage == Stage.TRANSACTIONS:
        return EventId(toid | position + 1 << 12 | LAST_OPERATION * last, LAST_WORD * last)
    return EventId(toid | (LAST_TRANSACTION << 12 if stage == Stage.REFUNDS else 0), position)


class _HistoryFinder(Finder[History[_Row]]):
    def __init__(self, db: Database, state: State, party: Party, limit: int) -> None:
        super().__init__(db, state)
        self._party, self._limit = party, limit
        self._rows: list[_Row] = []

    @abstractmethod
    def _rows_at(self, places: list[int]) -> list[_Row]:
        """The party's rows at some places, both in ascending order."""

    def _places_of(self, role: Role, ledgers: range) -> index.Search:
        return index.KeySearch(self._db, entries.address_key(role, self._party.payload), ledgers)

    def _places_wanted(self) -> int:
        return max(_FEWEST_PLACES, min(self._limit - len(self._rows), _MOST_PLACES))

    def _take(self, places: list[int], ids: Between) -> Iterator[EventId]:
        low, high = str(ids.low), str(ids.high)
        found = [row for row in self._rows_at(sorted(places)) if low < id_of(row) < high]
        self._rows += (found[::-1] if ids.newest_first else found)[: self._limit - len(self._rows)]
        self.full = len(self._rows) == self._limit
        yield EventId.parse(id_of(self._rows[-1])) if self.full else _id_at(places[-1], last=not ids.newest_first)

    def _parts(self, places: list[int]) -> tuple[list[Part], list[bytes]]:
        """The transaction of each place, and its record's body."""
        spots = [(place >> LEDGER_SHIFT, place & POSITION_MASK) for place in places]
        rows = {spot: row for row, spot in enumerate(sorted(set(spots)))}
        opened = {n: lookup.stored_ledger(self._db, self._state, n).opened for n in {n for n, _ in rows}}
        walked = Columns(TxRun.join(lookup.records_at(self._db, rows)), opened[spots[0][0]], 0, self._network)
        parts, bodies = [], walked.record_bodies()
        for spot in spots:
            view, row = copy.copy(walked), rows[spot]
            view.ledger, view.first = opened[spot[0]], spot[1] - row
            if not self._state.archive.is_verified(spot[0]):
                view.verified, view.proven = False, bytes(walked.count)
            parts.append((view, range(row, row + 1)))
        return parts, [bodies[rows[spot]] for spot in spots]

    def _page(self, left: Between) -> History[_Row]:
        if not (held := self._state.archived):
            return History([])
        since = lookup.stored_ledger(self._db, self._state, held.start).close_time
        return History(self._rows, str(left.cursor), bool(left.ledgers(held.stop)), held.start, since, held[-1])


class TransferFinder(_HistoryFinder[Transfer]):
    def _search(self, ledgers: range) -> index.Search:
        found = self._places_of(Role.PARTY, ledgers)
        # Before protocol 23 a refund lay in the middle stage, so a search for fees needs all three.
        return found if self._party.filter.admits("fee") else index.AllOf([found, index.Applying()])

    def _rows_at(self, places: list[int]) -> list[Transfer]:
        wanted = self._party.filter
        builder = wanted.build(TRANSFERS, TRANSFERS.columns_of(Transfer), self._network, [])
        for place, part in zip(places, self._parts(places)[0]):
            builder.add(Job.TRANSFERS, place >> POSITION_BITS & 3, *part)
        return list(filter(self._party.has, TRANSFERS.rows(Transfer, wanted.apply(TRANSFERS, builder))))


class TransactionFinder(_HistoryFinder[Transaction]):
    def _search(self, ledgers: range) -> index.Search:
        return index.AllOf([index.AnyOf([self._places_of(role, ledgers) for role in Role]), index.Applying()])

    def _rows_at(self, places: list[int]) -> list[Transaction]:
        parts, bodies = self._parts(places)
        cells = RowFilter().build(TRANSACTIONS, TRANSACTIONS.columns_of(Transaction), self._network, parts)
        contexts = ((self._network, view.ledger.version, view.verified) for view, _ in parts)
        rows = TRANSACTIONS.rows(Transaction, cells, bodies, contexts)
        return [row for row, part in zip(rows, parts) if self._concerns(part)]

    def _concerns(self, part: Part) -> bool:
        party, wanted = self._party, self._party.filter
        if party.muxed_id is not None:
            return any(map(party.has, TRANSFERS.rows(Transfer, wanted.select(PAYMENTS, (), *part))))
        called = RowFilter(contracts=frozenset([party.address]))
        ways = (TRANSACTIONS, wanted), (TRANSFERS, wanted), (CALLS, wanted), (CALLS, called)
        return any(one.select(table, [POSITION], *part) for table, one in ways)
