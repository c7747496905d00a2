"""Ledgers as async iterators, for scripts that want a loop and no class."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Unpack

import trio

from headerlast.consumers.consuming import Consumer, consume
from headerlast.consumers.cursor import Cursor
from headerlast.consumers.pipeline.run import RunOptions
from headerlast.stream.source import Source
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.tables.transactions import Transaction, TxBatch
from headerlast.stream.tasks import open_nursery, require_trio
from headerlast.stream.wire.records import Open

# None is an abort, and also what follows a ledger: taking it shows that the loop is done with the ledger.
_Event = Open | TxBatch | Ledger | Exception | None


class _Relay(Consumer):
    def __init__(self, cursor: Cursor | None) -> None:
        self.cursor = cursor
        self.sender, self.receiver = trio.open_memory_channel[_Event](0)

    async def open(self, ledger: Open) -> None:
        await self.sender.send(ledger)

    async def transactions(self, batch: TxBatch) -> None:
        await self.sender.send(batch)

    async def commit(self, ledger: Ledger) -> None:
        await self.sender.send(ledger)
        await self.sender.send(None)

    async def abort(self) -> None:
        with contextlib.suppress(trio.BrokenResourceError):  # the loop has left
            await self.sender.send(None)

    async def receive(self) -> Open | TxBatch | Ledger | None:
        event = await self.receiver.receive()
        if isinstance(event, Exception):
            raise event
        return event


class PendingLedger:
    """A ledger that has opened. `async for` gives its transactions as they arrive, not yet verified."""

    def __init__(self, opened: Open, relay: _Relay) -> None:
        self.sequence = opened.sequence
        self.close_time = opened.close_time
        self.tx_count = opened.tx_count
        self._relay = relay
        self._arrived: Iterator[Transaction] = iter(())
        self._remaining = opened.tx_count
        self._ended = False
        self._ledger: Ledger | None = None

    def __aiter__(self) -> "PendingLedger":
        return self

    async def __anext__(self) -> Transaction:
        while (transaction := next(self._arrived, None)) is None:
            if self._ended or not self._remaining:
                raise StopAsyncIteration
            await self._advance()
        return transaction

    async def closed(self) -> Ledger | None:
        """Wait for the close: the verified ledger, or None if it was aborted. Unread transactions are dropped."""
        while not self._ended:
            await self._advance()
        self._arrived = iter(())
        return self._ledger

    async def _advance(self) -> None:
        event = await self._relay.receive()
        if isinstance(event, TxBatch):
            self._arrived = iter(event)
            self._remaining -= len(event)
        else:
            assert not isinstance(event, Open)
            self._ended, self._ledger = True, event


class _Ledgers:
    def __init__(self, relay: _Relay) -> None:
        self._relay = relay
        self._current: PendingLedger | None = None

    def __aiter__(self) -> "_Ledgers":
        return self

    async def __anext__(self) -> PendingLedger:
        if self._current:
            await self._current.closed()
        try:
            while not isinstance(event := await self._relay.receive(), Open):
                pass
        except trio.EndOfChannel:
            raise StopAsyncIteration from None
        self._current = PendingLedger(event, self._relay)
        return self._current


@contextlib.asynccontextmanager
async def follow(
    source: Source, *, cursor: Cursor | None = None, **options: Unpack[RunOptions]
) -> AsyncIterator[AsyncIterator[PendingLedger]]:
    """Each ledger of a source as it opens. A cursor moves past a ledger when the loop asks for the next.

    `RunOptions` explains the options.
    """
    require_trio("follow")
    relay = _Relay(cursor)

    async def run() -> None:
        with relay.sender, contextlib.suppress(trio.BrokenResourceError):
            try:
                await consume(source, relay, **options)
            except Exception as error:
                await relay.sender.send(error)

    async with open_nursery() as nursery:
        nursery.start_soon(run)
        with relay.receiver:
            yield _Ledgers(relay)
        nursery.cancel_scope.cancel()
