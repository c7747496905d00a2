"""The archive's queries, as `Store` and the command line ask them."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from headerlast.consumers.archive import lookup
from headerlast.consumers.archive.events import EventFinder, EventPage
from headerlast.consumers.archive.history import History, Party, TransactionFinder, TransferFinder, id_of
from headerlast.consumers.archive.paging import Extent, Limit, pages
from headerlast.consumers.db.readers import Queries, Readers
from headerlast.stream.errors import UsageError
from headerlast.stream.lcm.to_lcm import to_lcm
from headerlast.stream.tables.events import EVENTS, Event
from headerlast.stream.tables.filters import Filter, RowFilter, choose
from headerlast.stream.tables.transactions import Transaction
from headerlast.stream.tables.transfers import Transfer

# Where to go on: a page's cursor, or the last row that was handled, or its id.
After = str | Transfer | Transaction | None
_PAGE_EVENTS, _PAGE_ROWS = 500, 100
_FINDERS: dict[str, type[TransferFinder | TransactionFinder]] = {
    "transfers": TransferFinder,
    "transactions": TransactionFinder,
}


def parse_hash(tx_hash: str | bytes) -> bytes:
    text = tx_hash.hex() if isinstance(tx_hash, bytes) else tx_hash.strip().lower().removeprefix("0x")
    if not re.fullmatch(r"[0-9a-f]{64}", text):
        raise UsageError(f"{text[:80]!r} is not a transaction hash: one has 64 hex digits")
    return bytes.fromhex(text)


class ArchiveQueries(Queries):
    def transaction(self, tx_hash: str | bytes) -> Transaction | None:
        """The archived transaction with this hash, or with this inner hash."""
        wanted = parse_hash(tx_hash)
        with self._readers.snapshot() as (db, state):
            return next(iter(lookup.find_transaction(db, state, wanted) or ()), None)

    def events(
        self,
        contract: Filter = None,
        topics: Sequence[Any] = (),
        *,
        types: Filter = None,
        start: Limit = None,
        end: Limit = None,
        after: str | None = None,
        newest_first: bool = False,
        follow: bool = False,
    ) -> Iterator[Event]:
        """The archived events of one contract, several or all, in the order of their ids.

        `topics` are the leading topics to match, where None matches any. `types` narrows them to some of `contract`,
        `system` and `fee`. `start` is the first ledger, a time, or the id that all events must follow. `end` is the
        last ledger, or the time to stop before. `after` is the id to go on after, in either order. With `follow` the
        iterator waits for new ledgers, and by default it starts with the next one. A start that the archive does not
        hold raises `RefusedError`.
        """
        wanted = RowFilter.of(EVENTS, types, contracts=contract, topics=topics)
        found = event_pages(self._readers, wanted, Extent.of(start, end, after, newest_first), follow=follow)
        return (event for page in found for event in page.events())

    def transfers(
        self,
        account: str,
        *,
        contracts: Filter = None,
        kinds: Filter = None,
        newest_first: bool = True,
        after: After = None,
        start: Limit = None,
        end: Limit = None,
    ) -> Iterator[Transfer]:
        """The archived transfers that an address sent or received, or those that a muxed one received.

        The filters are as in a ledger's `transfers`, and the range as in `events`. `after` is the row to go on after,
        or its id, or a page's cursor.
        """
        finder = partial(TransferFinder, party=Party.of(account, contracts, kinds), limit=_PAGE_ROWS)
        found = pages(self._readers, finder, _extent(start, end, after, newest_first))
        return (row for page in found for row in page.rows)

    def transactions(
        self, account: str, *, newest_first: bool = True, after: After = None, start: Limit = None, end: Limit = None
    ) -> Iterator[Transaction]:
        """The archived transactions that name an address or move its funds, failed ones too. See `transfers`."""
        finder = partial(TransactionFinder, party=Party.of(account), limit=_PAGE_ROWS)
        found = pages(self._readers, finder, _extent(start, end, after, newest_first))
        return (row for page in found for row in page.rows)

    def history(
        self,
        account: str,
        of: str = "transfers",
        *,
        limit: int = _PAGE_ROWS,
        contracts: Filter = None,
        kinds: Filter = None,
        newest_first: bool = True,
        after: After = None,
        start: Limit = None,
        end: Limit = None,
    ) -> History[Any]:
        """One page of `transfers` or of `transactions`, which also says how far back the archive reaches."""
        choose([of], _FINDERS, "a kind of history")
        if of == "transactions" and (contracts is not None or kinds is not None):
            raise UsageError("only transfers can be filtered by contract or kind")
        if limit < 1:
            raise UsageError("the limit must be 1 or more")
        party, extent = Party.of(account, contracts, kinds), _extent(start, end, after, newest_first)
        self._readers.migrate(extent.ids)
        with self._readers.snapshot() as (db, state):
            return _FINDERS[of](db, state, party, limit).read(extent.ids(db, state))[0]

    def ledger_xdr(self, sequence: int) -> bytes | None:
        """An archived ledger as a `LedgerCloseMeta`: the original bytes, if it came as one."""
        with self._readers.snapshot() as (db, state):
            if sequence not in state.archived:
                return None
            return to_lcm(lookup.ledger_records(db, state, sequence), str(state.network))


def event_pages(readers: Readers, wanted: RowFilter, extent: Extent, *, follow: bool) -> Iterator[EventPage]:
    return pages(readers, partial(EventFinder, filters=[wanted], limit=_PAGE_EVENTS), extent, follow=follow)


def _extent(start: Limit, end: Limit, after: After, newest_first: bool) -> Extent:
    return Extent.of(start, end, id_of(after) if isinstance(after, Transfer | Transaction) else after, newest_first)
