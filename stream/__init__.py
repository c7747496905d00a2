"""The record stream: its records, the transactions in them, its sources and its errors."""

from headerlast.stream.errors import (
    ConsentError,
    DataError,
    GapError,
    HeaderlastError,
    RefusedError,
    UnavailableError,
    UsageError,
)
from headerlast.stream.source import Request, Source
from headerlast.stream.tables.changes import Change
from headerlast.stream.tables.events import Event
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.tables.operations import Call, Operation
from headerlast.stream.tables.transactions import Transaction, TxBatch
from headerlast.stream.tables.transfers import Trade, Transfer
from headerlast.stream.wire.framing import Framer
from headerlast.stream.wire.header import Header
from headerlast.stream.wire.records import (
    Close,
    Eviction,
    Goodbye,
    Legacy,
    Network,
    Open,
    Record,
    Subscribe,
    Tx,
    TxRun,
    TxSet,
    Unknown,
    Upgrade,
)
from headerlast.stream.xdr.values import decode_xdr, scval_to_python, xdr_to_json

__all__ = [
    "Call",
    "Change",
    "Close",
    "ConsentError",
    "DataError",
    "Event",
    "Eviction",
    "Framer",
    "GapError",
    "Goodbye",
    "Header",
    "HeaderlastError",
    "Ledger",
    "Legacy",
    "Network",
    "Open",
    "Operation",
    "Record",
    "RefusedError",
    "Request",
    "Source",
    "Subscribe",
    "Trade",
    "Transaction",
    "Transfer",
    "Tx",
    "TxBatch",
    "TxRun",
    "TxSet",
    "UnavailableError",
    "Unknown",
    "Upgrade",
    "UsageError",
    "decode_xdr",
    "scval_to_python",
    "xdr_to_json",
]
