"""The record stream: its records, the transactions in them, its sources and its errors."""

from headerlast.stream.batch import TxBatch
from headerlast.stream.errors import (
    DataError,
    GapError,
    HeaderlastError,
    RefusedError,
    UnavailableError,
    UsageError,
)
from headerlast.stream.framing import Framer
from headerlast.stream.header import Header
from headerlast.stream.layout import Component, Parallel
from headerlast.stream.records import (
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
from headerlast.stream.source import Request, Source
from headerlast.stream.transaction import Event, Transaction
from headerlast.stream.verifier import Ledger

__all__ = [
    "Close",
    "Component",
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
    "Parallel",
    "Record",
    "RefusedError",
    "Request",
    "Source",
    "Subscribe",
    "Transaction",
    "Tx",
    "TxBatch",
    "TxRun",
    "TxSet",
    "UnavailableError",
    "Unknown",
    "Upgrade",
    "UsageError",
]
