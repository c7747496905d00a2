"""Where each event stands in its ledger: the order in which core emitted them, and Stellar RPC's ids.

A ledger applies in three stages: all fees, then each transaction, then all refunds. An id is a *place*, which
packs the ledger, the transaction (from 1) and the operation, and an index within that place. Both are written
with a fixed width, so ids sort in the order of the events.

The first and the last stage have one place each for the whole ledger. The index of an event there therefore
depends on all the transactions before it, which only `in_ledger` sees. Elsewhere it is the position of the
event's transaction.
"""

import re
from collections.abc import Iterator, Sequence
from enum import IntEnum

from msgspec import Struct

from headerlast.stream.tables.rows import Rows

LAST_TRANSACTION, LAST_OPERATION = 0xFFFFF, 0xFFF
_ID = re.compile(r"([0-9]{19})-([0-9]{10})")


class Stage(IntEnum):
    """The values are those of `TransactionEventStage`."""

    FEES = 0
    TRANSACTIONS = 1
    REFUNDS = 2


_STAGES = tuple(Stage)


class Placed(Struct, gc=False):
    """A `ContractEvent` at `start:end` in its batch's data. `operation` is None for a fee event."""

    row: int
    operation: int | None
    place: int
    index: int
    start: int
    end: int


def place_of(ledger: int, position: int, operation: int | None, stage: Stage = Stage.TRANSACTIONS) -> int:
    if stage is Stage.TRANSACTIONS:
        return ledger << 32 | (position + 1) << 12 | (LAST_OPERATION if operation is None else operation)
    return ledger << 32 | (LAST_TRANSACTION << 12 if stage is Stage.REFUNDS else 0)


def event_id(place: int, index: int) -> str:
    return "%019d-%010d" % (place, index)  # noqa: UP031 (half the time of an f-string)


def parse_event_id(text: str) -> tuple[int, int] | None:
    """The place and the index, or None if the text is no id. The ledger is `place >> 32`."""
    match = _ID.fullmatch(text)
    return (int(match[1]), int(match[2])) if match else None


def in_stage(rows: Rows, stage: Stage, *, fees: bool = True) -> list[Placed]:
    """The events of one stage, in order. A failed transaction has only its fee events."""
    columns = rows.columns
    sequence, first, placed = columns.ledger.sequence, columns.first, []
    if stage is Stage.TRANSACTIONS:
        spans, successful, operations = columns.events, columns.successful, columns.event_operations
        last = index = 0
        for number in rows.indexes(spans):
            row, start, end = spans[number]
            if successful[row]:
                operation = operations[number]
                place = sequence << 32 | (first + row + 1) << 12 | operation
                index, last = index + 1 if place == last else 0, place
                placed.append(Placed(row, operation, place, index, start, end))
    if not fees:
        return placed
    spans, of_operations = rows.pick(columns.fee_events), len(placed)
    for row, start, end, own_stage in zip(spans.rows(), spans.starts(), spans.ends(), spans.words(columns.data)):
        if own_stage == stage:
            place, index = place_of(sequence, first + row, None, stage), first + row
            if stage is Stage.TRANSACTIONS:
                index = placed[-1].index + 1 if placed and placed[-1].place == place else 0
            placed.append(Placed(row, None, place, index, start + 4, end))
    if 0 < of_operations < len(placed):
        placed.sort(key=lambda event: event.place)
    return placed


def in_ledger(batches: Sequence[Rows], *, fees: bool = True, whole: bool = True) -> Iterator[tuple[Rows, list[Placed]]]:
    """All the batches' events, in order. If the batches are a `whole` ledger, every index is Stellar RPC's."""
    for stage in _STAGES if fees else _STAGES[1:2]:
        count = 0
        for rows in batches:
            placed = in_stage(rows, stage, fees=fees)
            if whole and stage is not Stage.TRANSACTIONS:
                for index, event in enumerate(placed, count):
                    event.index = index
                count += len(placed)
            yield rows, placed
