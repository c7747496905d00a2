"""The archive's share of `Store`."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from headerlast.consumers.archive import lookup
from headerlast.consumers.archive.filters import EventFilter, Pattern, segment_of
from headerlast.consumers.archive.listing import Limit, list_events
from headerlast.consumers.db.readers import Queries
from headerlast.stream.errors import UsageError
from headerlast.stream.lcm.to_lcm import to_lcm
from headerlast.stream.tables.events import CONTRACT_EVENT, EVENTS, SYSTEM_EVENT, Event
from headerlast.stream.tables.filters import Filter, RowFilter
from headerlast.stream.tables.transactions import Transaction
from headerlast.stream.xdr.addresses import contract_id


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
        follow: bool = False,
    ) -> Iterator[Event]:
        """The archived events of one contract, several or all, in the order of their ids.

        `topics` are the leading topics to match, where None matches any. `types` narrows them to some of `contract`,
        `system` and `fee`. `start` is the first ledger, a time, or the id of the event to go on after. `end` is the
        last ledger, or the time to stop before. With `follow` the iterator waits for new ledgers, and by default it
        starts with the next one. A start that the archive does not hold raises `RefusedError`.
        """
        chosen = RowFilter.of(EVENTS, types, contracts=contract, topics=topics)
        contracts = None if chosen.contracts is None else frozenset(map(contract_id, chosen.contracts))
        wanted = EVENTS["type"].names.values() if chosen.names is None else chosen.names
        leading = chosen.topics[0].objects if chosen.topics else ()
        if contracts == frozenset() or not wanted:
            return iter(())
        kinds = tuple({SYSTEM_EVENT if name == "system" else CONTRACT_EVENT for name in wanted})
        pattern = Pattern(tuple(map(segment_of, leading)), more=True)
        filters = [EventFilter(kinds, tuple(contracts or ()), (pattern,))]
        # The filter can't tell a fee event from a contract's, and lets any topic pass for a vector or a map.
        return (
            event
            for event in (found.decoded() for found in list_events(self._readers, filters, start, end, follow=follow))
            if event.type in wanted and all(one is None or one == own for one, own in zip(leading, event.topics))
        )

    def ledger_xdr(self, sequence: int) -> bytes | None:
        """An archived ledger as a `LedgerCloseMeta`: the original bytes, if it came as one."""
        with self._readers.snapshot() as (db, state):
            if sequence not in state.archived:
                return None
            return to_lcm(lookup.ledger_records(db, state, sequence), str(state.network))
