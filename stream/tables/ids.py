"""Stellar RPC's ids of events, which transfers and trades have too.

A ledger applies in three stages: all fees, then each transaction, then all refunds. An id is a *TOID*, which packs
the ledger, the transaction (from 1) and the operation, and an index among the events of that TOID. Both are written
with a fixed width, so ids sort in the order of the events.

The first and the last stage have one TOID each for the whole ledger. The index of an event there therefore depends on
all the transactions before it. Where those are not at hand, it is the position of the event's transaction.
"""

from enum import IntEnum

LAST_TRANSACTION, LAST_OPERATION = 0xFFFFF, 0xFFF


class Stage(IntEnum):
    """The values are those of `TransactionEventStage`."""

    FEES = 0
    TRANSACTIONS = 1
    REFUNDS = 2
