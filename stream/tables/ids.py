"""Stellar RPC's ids of events, which transfers and trades have too.

A ledger applies in three stages: all fees, then each transaction, then all refunds. An id is a *TOID*, which packs
the ledger, the transaction (from 1) and the operation, and an index among the events of that TOID. Both are written
with a fixed width, so ids sort in the order of the events.

The first and the last stage have one TOID each for the whole ledger. The index of an event there therefore depends on
all the transactions before it. Where those are not at hand, it is the position of the event's transaction.
"""

import re
from enum import IntEnum
from typing import NamedTuple

from headerlast.stream.errors import UsageError

LAST_TRANSACTION, LAST_OPERATION = 0xFFFFF, 0xFFF
LAST_WORD = 0xFFFF_FFFF
EVENT_ID = re.compile(r"([0-9]{19})-([0-9]{10})")


class Stage(IntEnum):
    """The values are those of `TransactionEventStage`."""

    FEES = 0
    TRANSACTIONS = 1
    REFUNDS = 2


class EventId(NamedTuple):
    """`toid` packs the ledger, the transaction and the operation, and `number` counts the rows that share it."""

    toid: int
    number: int

    def __str__(self) -> str:
        return f"{self.toid:019}-{self.number:010}"

    @classmethod
    def parse(cls, text: str) -> "EventId":
        if match := EVENT_ID.fullmatch(text):
            return cls(int(match[1]), int(match[2]))
        raise UsageError(f"{text[:80]!r} is not an event id: one has 19 digits, a hyphen and 10 digits")

    @classmethod
    def end_of(cls, ledger: int) -> "EventId":
        """An id that no row has, after all those of a ledger."""
        return cls(ledger << 32 | LAST_WORD, LAST_WORD)

    @property
    def ledger(self) -> int:
        return self.toid >> 32

    @property
    def next_ledger(self) -> int:
        """The first ledger that may have a later row."""
        return self.ledger + (self >= self.end_of(self.ledger))

    @property
    def stage(self) -> Stage:
        tx = self.toid >> 12 & LAST_TRANSACTION
        return Stage.REFUNDS if tx == LAST_TRANSACTION else Stage.TRANSACTIONS if tx else Stage.FEES

    @property
    def position(self) -> int:
        """Its transaction's. For an event of the first or the last stage, this is only a guess."""
        applying = self.stage is Stage.TRANSACTIONS
        return (self.toid >> 12 & LAST_TRANSACTION) - 1 if applying else min(self.number, LAST_TRANSACTION)
