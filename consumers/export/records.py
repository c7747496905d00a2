"""Which of a ledger's records each table holds, given the contracts and accounts that the user asked for."""

from collections.abc import Iterable
from typing import Self

from msgspec import Struct

from headerlast.stream.tables import filters
from headerlast.stream.tables.changes import Change
from headerlast.stream.tables.events import Event
from headerlast.stream.tables.filters import Filter
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.tables.operations import Operation
from headerlast.stream.tables.transactions import Transaction
from headerlast.stream.tables.transfers import Transfer

_OF_OPERATIONS = ("contract", "system")


class Scope(Struct, frozen=True):
    """A record must concern one of the `contracts` and one of the `accounts`. None admits all."""

    contracts: frozenset[str] | None = None
    accounts: frozenset[str] | None = None

    @classmethod
    def of(cls, contracts: Filter, accounts: Filter) -> Self:
        """Checks each address."""
        tokens, owners = (None if one is None else filters.texts(one, "an address") for one in (contracts, accounts))
        filters.contract_ids(tokens)
        filters.addresses(owners)
        return cls(*(None if one is None else frozenset(one) for one in (tokens, owners)))

    def ledgers(self, ledger: Ledger) -> Iterable[Ledger]:
        return [ledger]

    def transactions(self, ledger: Ledger) -> Iterable[Transaction]:
        found: Iterable[Transaction] = ledger
        if self.contracts is not None:
            touching = {position for position, _ in self._touching(ledger)}
            found = (tx for tx in found if tx.position in touching)
        if (accounts := self.accounts) is not None:
            aimed = {operation.position for operation in ledger.operations(accounts=accounts)}
            found = (tx for tx in found if tx.position in aimed or tx.source in accounts or tx.fee_source in accounts)
        return found

    def operations(self, ledger: Ledger) -> Iterable[Operation]:
        found = ledger.operations(accounts=self.accounts)
        if self.contracts is None:
            return found
        touching = self._touching(ledger)
        return (operation for operation in found if (operation.position, operation.index) in touching)

    def changes(self, ledger: Ledger) -> Iterable[Change]:
        """An entry has only one owner, so here either filter admits it."""
        owners = [one for one in (self.contracts, self.accounts) if one is not None]
        return ledger.changes(accounts=frozenset().union(*owners) if owners else None)

    def events(self, ledger: Ledger) -> Iterable[Event]:
        found, accounts = ledger.events(self.contracts, types=_OF_OPERATIONS), self.accounts
        if accounts is None:
            return found
        return (event for event in found if any(type(topic) is str and topic in accounts for topic in event.topics))

    def transfers(self, ledger: Ledger) -> Iterable[Transfer]:
        return ledger.transfers(self.contracts, self.accounts)

    def _touching(self, ledger: Ledger) -> set[tuple[int | None, int | None]]:
        """The position and index of each operation in which a contract emitted an event or had its data changed."""
        events = ledger.events(self.contracts, types=_OF_OPERATIONS)
        changes = ledger.changes("contract_data", self.contracts)
        return {(one.position, one.operation) for one in events} | {(one.position, one.operation) for one in changes}
