"""All the tables by name, with the two whose rows are a ledger and a transaction themselves."""

from collections.abc import Iterable

from headerlast.stream.errors import UsageError
from headerlast.stream.tables.builder import Job
from headerlast.stream.tables.cells import Form
from headerlast.stream.tables.changes import CHANGES
from headerlast.stream.tables.events import EVENTS
from headerlast.stream.tables.filters import RowFilter, choose
from headerlast.stream.tables.operations import CALLS, OPERATIONS
from headerlast.stream.tables.table import (
    CLOSE_TIME,
    IN_LEDGER,
    MEMO,
    MEMO_TYPE,
    SOURCE,
    SUCCESSFUL,
    Column,
    Table,
)
from headerlast.stream.tables.transfers import TRADES, TRANSFERS

LEDGERS = Table(
    "ledgers",
    None,
    (
        Column("sequence", Form.INTEGER, of="ledger"),
        CLOSE_TIME,
        Column("hash", Form.HASH, of="ledger_hash"),
        Column("previous_hash", Form.HASH),
        Column("protocol", Form.INTEGER),
        Column("transactions", Form.INTEGER, of="count"),
        Column("header", Form.JSON, "LedgerHeader", of="xdr"),
    ),
)
TRANSACTIONS = Table(
    "transactions",
    Job.TRANSACTIONS,
    (
        *IN_LEDGER,
        Column("hash", Form.HASH, of="tx_hash"),
        Column("inner_hash", Form.HASH),
        SUCCESSFUL,
        Column("result_code", Form.NAME, "TransactionResultCode"),
        SOURCE,
        Column("fee_source", Form.ADDRESS),
        Column("sequence", Form.DIGITS),
        MEMO_TYPE,
        MEMO,
        Column("fee_charged", Form.INTEGER),
        Column("base_fee", Form.INTEGER),
        Column("operations", Form.INTEGER, of="count"),
    ),
)
TABLES = {one.name: one for one in (LEDGERS, TRANSACTIONS, OPERATIONS, CHANGES, EVENTS, TRANSFERS, CALLS, TRADES)}


def tables_named(names: str | Iterable[str], wanted: RowFilter) -> list[Table]:
    chosen = choose(names, TABLES, "a table")
    if not chosen:
        raise UsageError("name at least one table", hint=f"Choose from: {', '.join(TABLES)}.")
    if chosen == {"ledgers"} and wanted != RowFilter():
        raise UsageError("the table `ledgers` can't be filtered by contract or account")
    return [table for name, table in TABLES.items() if name in chosen]
