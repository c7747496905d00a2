"""The methods that a closed ledger, a batch and a transaction share."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from headerlast.stream.errors import UsageError
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.tables.catalog import tables_named
from headerlast.stream.tables.cells import Cells
from headerlast.stream.tables.changes import CHANGES, Change
from headerlast.stream.tables.events import EVENTS, Event
from headerlast.stream.tables.filters import Filter, RowFilter
from headerlast.stream.tables.operations import CALLS, OPERATIONS, Call, Operation
from headerlast.stream.tables.table import Column, Row, Table
from headerlast.stream.tables.transfers import PAYMENTS, TRADES, TRANSFERS, Trade, Transfer

if TYPE_CHECKING:
    import pyarrow

_Row = TypeVar("_Row", bound=Row)
# Rows that are spelled out at a time, which bounds what a huge ledger takes.
_CHUNK_ROWS = 4096
# Some of a batch's transactions.
Part = tuple[Columns, range]


class Contents:
    """Each method gives rows in the order in which core applied them. A filter takes one value or several.

    Wherever a contract is asked for, an asset's name will do: `native` or `CODE:ISSUER`.
    """

    __slots__ = ()

    def _parts(self) -> Sequence[Part]:
        raise NotImplementedError

    def cells(self, table: Table, wanted: RowFilter, columns: Iterable[Column] = ()) -> Cells:
        """The rows that a filter admits, with what these columns need, or with all of the table's."""
        if table.job is None:
            raise UsageError(f"only a ledger has the table `{table.name}`")
        (part,) = self._parts()
        return wanted.select(table, columns, *part)

    def _rows(self, table: Table, kind: type[_Row], wanted: RowFilter) -> Iterator[_Row]:
        return table.rows(kind, self.cells(table, wanted, table.columns_of(kind)))

    def table(self, name: str, *, contracts: Filter = None, accounts: Filter = None) -> "pyarrow.Table":
        """One of the tables that an export writes, as Arrow. This needs the `arrow` extra."""
        wanted = RowFilter.of(contracts=contracts, accounts=accounts)
        (table,) = tables_named([name], wanted)
        schema = table.schema
        import pyarrow

        return pyarrow.Table.from_batches(list(map(table.arrow, self.chunks(table, wanted))), schema)

    def chunks(self, table: Table, wanted: RowFilter) -> Iterator[Cells]:
        """The rows of an export, a bounded number at a time."""
        cells = self.cells(table, replace(wanted, names=table.usual))
        if len(cells) <= _CHUNK_ROWS:
            return iter([cells] if cells else [])
        return (cells.where(b"\1" * _CHUNK_ROWS, start) for start in range(0, len(cells), _CHUNK_ROWS))

    def operations(
        self, types: Filter = None, accounts: Filter = None, contracts: Filter = None
    ) -> Iterator[Operation]:
        """The operations, of failed transactions too.

        `types` are names such as `payment`. An operation belongs to its source, and to an account that it is aimed
        at: a destination, trustor, claimant, sponsored account, or the holder in a clawback. It belongs to a contract
        that it called, that emitted an event or had its data changed in it, or whose asset it moved.
        """
        return self._rows(
            OPERATIONS, Operation, RowFilter.of(OPERATIONS, types, contracts=contracts, accounts=accounts)
        )

    def changes(self, entries: Filter = None, accounts: Filter = None, *, evictions: bool = False) -> Iterator[Change]:
        """The changes to ledger entries: all fees, then each transaction, then refunds, then a ledger's upgrades.

        `entries` are names such as `trustline`. An account has its own entry, trustlines, offers and data, and the
        address of a contract, pool or claimable balance selects its entries. A ledger's `evictions` come last.
        """
        return self._rows(CHANGES, Change, RowFilter.of(CHANGES, entries, accounts=accounts, evictions=evictions))

    def transfers(self, contracts: Filter = None, accounts: Filter = None, kinds: Filter = None) -> Iterator[Transfer]:
        """Every movement of value, whether or not core emitted classic events.

        `accounts` match the sender or the recipient. The `kinds` are `transfer`, `mint`, `burn`, `clawback` and `fee`.
        """
        wanted = RowFilter.of(TRANSFERS, kinds, contracts=contracts, accounts=accounts)
        return self._rows(TRANSFERS if wanted.admits("fee") else PAYMENTS, Transfer, wanted)

    def deposits(self, accounts: str | Iterable[str], contracts: Filter = None) -> Iterator[Transfer]:
        """What others paid to these accounts: the proven transfers and mints, with no trades.

        Any contract can claim to have paid, so only real assets count, unless `contracts` names the tokens that do.
        """
        wanted = RowFilter.of(TRANSFERS, ("transfer", "mint"), contracts=contracts, accounts=accounts)
        if (watched := wanted.accounts) is None:
            raise UsageError("deposits are those of some accounts", hint="Pass an address, or a set of them.")
        if not all(columns.verified for columns, _ in self._parts()):
            raise UsageError("nothing is proven in a ledger that was not verified", hint="Leave out `verify=False`.")
        return (
            one
            for one in self._rows(PAYMENTS, Transfer, wanted)
            if one.proven and not one.trade and one.amount > 0 and (one.asset or contracts is not None)
            if one.recipient in watched and one.recipient != one.sender
        )

    def trades(self, accounts: Filter = None, contracts: Filter = None) -> Iterator[Trade]:
        """Each offer or pool that a successful operation crossed. The filters match either side."""
        return self._rows(TRADES, Trade, RowFilter.of(contracts=contracts, accounts=accounts))

    def calls(self, contracts: Filter = None, functions: Filter = None, accounts: Filter = None) -> Iterator[Call]:
        """The calls that transactions made themselves, failed ones too. `accounts` match the source or a signer."""
        return self._rows(CALLS, Call, RowFilter.of(CALLS, functions, contracts=contracts, accounts=accounts))

    def events(
        self, contract: Filter = None, topics: Sequence[Any] = (), *, types: Filter = "contract"
    ) -> Iterator[Event]:
        """The events that contracts emitted in successful transactions, or those of the `types` given.

        `topics` are the leading topics to match, where None matches any. The types are `contract`, `system` and
        `fee`. Only a whole ledger can number its fee events as Stellar RPC does: from a batch or a transaction,
        the id of one that comes before or after all transactions ends in its transaction's position.
        """
        wanted = RowFilter.of(EVENTS, types, contracts=None if contract == "" else contract, topics=topics)
        return self._rows(EVENTS, Event, wanted)
