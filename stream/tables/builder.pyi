from collections.abc import Collection, Iterable, Sequence
from enum import IntEnum
from typing import Any

from headerlast.stream.tables.cells import Cells, Concern, Field
from headerlast.stream.tables.filters import Topics

# The enums whose members the column `error` falls back on, each with what is added to its values.
ERROR_ENUMS: dict[str, int]

class Job(IntEnum):
    TRANSACTIONS = ...
    OPERATIONS = ...
    CALLS = ...
    TRADES = ...
    EVENTS = ...
    CHANGES = ...
    TRANSFERS = ...
    PAYMENTS = ...  # the transfers that are no fees
    CHECK = ...  # the same, and compare each classic operation's events with them
    ADDRESSES = ...  # a row for whom a transaction names, and its transfers with their stage as `REASON`

class Builder(Cells):
    """With `whole`, it is given all of a ledger, and numbers fee events as Stellar RPC does."""

    # How many of the transfers are proven.
    proven_count: int
    # What CHECK found. Each key is the last protocol that excuses a fault, 0 if none does, or -1 where
    # operations lack their events, which is a fault if the ledger has any classic events.
    # Its value is the position of the first transaction that has such a fault.
    faults: dict[int, int]
    has_classic_events: bool

    def __init__(
        self,
        network: str,
        fields: Iterable[Field],
        concerns: Collection[Concern] = (),
        *,
        whole: bool = False,
        with_fees: bool = True,
    ) -> None: ...
    def add(self, job: Job, stage: int, columns: Any, rows: range) -> None:
        """Add what some rows of a batch's `Columns` give in one stage. Releases the GIL."""
    def add_upgrade(self, sequence: int, close_time: int, changes: bytes) -> None: ...
    def add_eviction(self, sequence: int, close_time: int, key: bytes) -> None: ...

def fitting(table: Cells, patterns: Sequence[Topics]) -> bytearray:
    """The mask of the events whose topics fit one of the patterns."""
