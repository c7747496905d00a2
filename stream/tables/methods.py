"""The methods that a closed ledger, a batch and a transaction share."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, ClassVar

from headerlast.stream.tables import changes, filters, transfers
from headerlast.stream.tables.changes import Change, entry_types
from headerlast.stream.tables.events import EVENT_TYPES, Event, events
from headerlast.stream.tables.filters import Filter
from headerlast.stream.tables.ids import in_ledger
from headerlast.stream.tables.movement import KINDS
from headerlast.stream.tables.operations import Operation, operation_types, operations
from headerlast.stream.tables.rows import Rows
from headerlast.stream.tables.transfers import Transfer


class Contents:
    """Each method gives records in the order in which core applied them. A filter takes one value or several."""

    __slots__ = ()
    _WHOLE_LEDGER: ClassVar[bool] = False

    def _batches(self) -> Sequence[Rows]:
        raise NotImplementedError

    def _last_changes(self, wanted: changes.Wanted, *, evictions: bool) -> Iterator[Change]:
        return iter(())

    def operations(self, types: Filter = None, accounts: Filter = None) -> Iterator[Operation]:
        """The operations, of failed transactions too.

        `types` are names such as `payment`. An operation belongs to its source, and to an account that it is aimed
        at: a destination, trustor, claimant, sponsored account, or the holder in a clawback.
        """
        names = filters.numbered(types, operation_types(), "a type of operation")
        wanted = filters.addresses(accounts)
        return chain.from_iterable(operations(rows, names, wanted) for rows in self._batches())

    def changes(self, entries: Filter = None, accounts: Filter = None, *, evictions: bool = False) -> Iterator[Change]:
        """The changes to ledger entries: all fees, then each transaction, then refunds, then a ledger's upgrades.

        `entries` are names such as `trustline`. An account has its own entry, trustlines, offers and data, and the
        address of a contract, pool or claimable balance selects its entries. A ledger's `evictions` come last.
        """
        types = filters.numbered(entries, entry_types(), "a type of entry")
        wanted = changes.Wanted(types, filters.addresses(accounts))
        own = chain.from_iterable(changes.of_transactions(self._batches(), wanted))
        return chain(own, self._last_changes(wanted, evictions=evictions))

    def transfers(self, contracts: Filter = None, accounts: Filter = None, kinds: Filter = None) -> Iterator[Transfer]:
        """Every movement of value, whether or not core emitted classic events.

        `accounts` match the sender or the recipient. The `kinds` are `transfer`, `mint`, `burn`, `clawback` and `fee`.
        """
        names = filters.names(kinds, KINDS, "a kind of transfer")
        wanted = transfers.Wanted(names, filters.contract_ids(contracts), filters.addresses(accounts))
        return chain.from_iterable(transfers.transfers(self._batches(), wanted))

    def events(
        self, contract: Filter = None, topics: Sequence[Any] = (), *, types: Filter = "contract"
    ) -> Iterator[Event]:
        """The events that contracts emitted in successful transactions, or those of the `types` given.

        `topics` are the leading topics to match, where None matches any. The types are `contract`, `system` and
        `fee`. Only a whole ledger can number its fee events as Stellar RPC does: from a batch or a transaction,
        the id of one that comes before or after all transactions ends in its transaction's position.
        """
        wanted = filters.names(types, EVENT_TYPES, "a type of event")
        placed = in_ledger(self._batches(), fees="fee" in wanted, whole=self._WHOLE_LEDGER)
        contracts = filters.contract_ids(None if contract == "" else contract)
        return events(placed, contracts, filters.leading_topics(topics), wanted)
