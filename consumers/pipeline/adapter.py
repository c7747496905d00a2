"""A user's `Consumer` as a sink. It calls the documented methods and reads `cursor`, and touches nothing else."""

import inspect
import os
from typing import Any

from headerlast.consumers.consumer import Consumer
from headerlast.consumers.cursor import Cursor
from headerlast.consumers.sink import Position, Sink, Waits
from headerlast.stream.errors import UsageError
from headerlast.stream.tables.batch import TxBatch
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.wire.records import Eviction, Open, Trailer, Upgrade


def waits_for(result: object) -> Waits:
    """What a user's function returned matters only if it is something to await."""
    return [result] if inspect.isawaitable(result) else ()


class Adapter(Sink):
    def __init__(self, consumer: Consumer) -> None:
        if not isinstance(consumer, Consumer):
            raise UsageError(f"{consumer!r:.80} is not a consumer", hint="Pass an instance of a subclass of Consumer.")
        cursor: object = consumer.cursor
        if isinstance(cursor, str | os.PathLike):
            raise UsageError(f"{type(consumer).__name__}.cursor is only a name", hint=f"Write Cursor({cursor!r}).")
        self._consumer = consumer
        # Anything else under that name, such as a database's cursor, is the consumer's own business.
        self._bookmark = cursor.bookmark if isinstance(cursor, Cursor) else None
        self.reads_contents = getattr(consumer.commit, "__func__", None) is not Consumer.commit
        self.resumes = self._bookmark is not None

    def position(self) -> Position | None:
        return self._bookmark.position() if self._bookmark else None

    def owed(self) -> int | None:
        return self._bookmark.owed() if self._bookmark else None

    def owe(self, sequence: int) -> None:
        if self._bookmark:
            self._bookmark.owe(sequence)

    def extract(self, batch: TxBatch) -> Any:
        return self._consumer.extract(batch)

    def open(self, ledger: Open) -> Waits:
        return waits_for(self._consumer.open(ledger))

    def add(self, extract: Any) -> Waits:
        return waits_for(self._consumer.transactions(extract))

    def trailer(self, record: Trailer) -> Waits:
        if isinstance(record, Upgrade):
            return waits_for(self._consumer.upgrade(record))
        return waits_for(self._consumer.eviction(record)) if isinstance(record, Eviction) else ()

    def prepare(self) -> Waits:
        return waits_for(self._consumer.prepare())

    def commit(self, ledger: Ledger) -> Waits:
        yield from waits_for(self._consumer.commit(ledger))
        if self._bookmark:
            self._bookmark.move(ledger.network, ledger.header)

    def abort(self) -> Waits:
        return waits_for(self._consumer.abort())
