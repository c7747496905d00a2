"""The broadcast server: one source, many subscribers.

The source only ever appends to the held ledgers, and each subscriber reads from them at its own pace. So nobody waits
for a slow subscriber: it falls out of the window and is told so.
"""

import contextlib
import logging
import math
import os
import ssl
import tempfile
from bisect import bisect_left
from collections import deque
from itertools import groupby
from typing import IO

import trio

from headerlast.producers.sockets.tls import ServerEnd
from headerlast.stream import limits
from headerlast.stream.errors import HeaderlastError, UnavailableError
from headerlast.stream.ledger.selection import Repeat, select
from headerlast.stream.source import Request, Source
from headerlast.stream.tasks import open_nursery
from headerlast.stream.transport import keep_alive
from headerlast.stream.wire.records import Goodbye, Network, Open, Reason, Record, Subscribe, held_record

_log = logging.getLogger("headerlast")
# What a chunk costs to hold, beside its bytes.
_CHUNK_OVERHEAD_BYTES = 128
# Five ledgers of 9,000 transactions, or a quarter of an hour of pubnet.
WINDOW_BYTES = 256 * limits.MIB
MAX_SUBSCRIBERS = 64
# Peers that have not subscribed yet have a limit of their own, so that they can't keep subscribers out.
_MAX_HANDSHAKES = 256
HANDSHAKE_SECONDS = 5
# A subscriber that takes nothing for this long can't even be told why it is dropped.
STALL_SECONDS = 60
# How often an idle subscriber is looked at.
_IDLE_CHECK_SECONDS = 10
_FIRST_PROBE_SECONDS = 0.05
_SUBSCRIBE_BYTES = len(Subscribe(0).encode())


class HeldLedgers:
    """What a server has to send, as numbered chunks of whole records. Each ledger starts a chunk.

    The newest ledgers stay in `window_bytes` of memory, and always the last one. Older ledgers are dropped or, with
    `keep_all`, moved to a temporary file.
    """

    def __init__(self, window_bytes: int, *, keep_all: bool) -> None:
        self._window_bytes = window_bytes
        self._keep_all = keep_all
        self._spool: IO[bytes] | None = None
        self._chunks: dict[int, bytes | tuple[int, int]] = {}  # or its size and offset in the spool
        self._ledgers: list[tuple[int, int]] = []  # each held ledger, and its first chunk
        self._in_memory: deque[int] = deque()  # the first chunk of each ledger that is in memory
        self._bytes = 0
        self.end = 0  # the number of the next chunk

    def close(self) -> None:
        if self._spool:
            self._spool.close()

    def open_ledger(self, sequence: int) -> None:
        if self._ledgers and self._ledgers[-1][0] == sequence:  # it starts again
            self._ledgers.pop()
        self._ledgers.append((sequence, self.end))
        self._in_memory.append(self.end)

    def append(self, chunk: bytes) -> None:
        self._chunks[self.end] = chunk
        self._bytes += len(chunk) + _CHUNK_OVERHEAD_BYTES
        self.end += 1
        while self._bytes > self._window_bytes and len(self._in_memory) > 1:
            self._retire(self._in_memory.popleft(), self._in_memory[0])

    def _retire(self, first: int, end: int) -> None:
        for number in range(first, end):
            chunk = self._chunks.pop(number)
            assert isinstance(chunk, bytes)
            self._bytes -= len(chunk) + _CHUNK_OVERHEAD_BYTES
            if self._keep_all:
                self._spool = self._spool or tempfile.TemporaryFile()  # noqa: SIM115
                self._chunks[number] = len(chunk), self._spool.tell()
                self._spool.write(chunk)
        if self._spool:
            self._spool.flush()
        elif self._ledgers[0][1] < end:
            del self._ledgers[0]

    @property
    def sequences(self) -> range:
        return range(self._ledgers[0][0], self._ledgers[-1][0] + 1) if self._ledgers else range(0)

    def find(self, sequence: int) -> int | None:
        """The first chunk of the oldest held ledger that is not before `sequence`."""
        index = bisect_left(self._ledgers, (sequence, 0))
        return self._ledgers[index][1] if index < len(self._ledgers) else None

    def read(self, first: int, enough: int) -> list[bytes] | None:
        """Chunks from `first` on, up to about `enough` bytes; None if they were dropped."""
        chunks = []
        for number in range(first, self.end):
            chunk = self._chunks.get(number)
            if chunk is None:
                return None
            if isinstance(chunk, tuple):
                assert self._spool
                chunk = os.pread(self._spool.fileno(), *chunk)
            chunks.append(chunk)
            enough -= len(chunk)
            if enough <= 0:
                break
        return chunks


class Server:
    """Serves what `feed` reads to each stream that is given to `handle`."""

    def __init__(
        self, held: HeldLedgers, max_subscribers: int = MAX_SUBSCRIBERS, tls: ssl.SSLContext | None = None
    ) -> None:
        self._tls = tls
        self._held = held
        self._max_subscribers = max_subscribers
        self._network: Network | None = None
        self._goodbye: Goodbye | None = None
        self._changed = trio.lowlevel.ParkingLot()
        self._handshakes = self.subscribers = 0

    @property
    def caught_up(self) -> bool:
        """Whether each subscriber has been sent all that there is for it."""
        return len(self._changed) >= self.subscribers

    async def feed(self, source: Source, request: Request, stopped: trio.Event | None = None) -> None:
        """A source that ends because it was `stopped` is not finished."""
        try:
            await select(source, request, self._append)
            if stopped is None or not stopped.is_set():
                self._goodbye = Goodbye(Reason.FINISHED, "the source is finished")
        except HeaderlastError as error:
            self._goodbye = Goodbye(Reason.FAILED, error.message)
            raise
        finally:
            self._changed.unpark_all()

    async def _append(self, selected: list[Record | Repeat]) -> None:
        for is_open, group in groupby(selected, lambda record: isinstance(record, Open)):
            encoded = []
            for record in group:
                if isinstance(record, Network):
                    self._network = record
                elif isinstance(record, Open):
                    self._held.open_ledger(record.sequence)
                    self._store(record.encode())
                elif not isinstance(record, Goodbye | Repeat):  # the next OPEN will give up a pending ledger
                    encoded.append(record.encode())
            if not is_open and encoded and self._held.sequences:
                self._store(b"".join(encoded))
        self._changed.unpark_all()
        await trio.lowlevel.checkpoint()

    def _store(self, chunk: bytes) -> None:
        try:
            self._held.append(chunk)
        except OSError as error:
            hint = "Point TMPDIR at a disk with room for the whole source, or narrow it with `start=` and `end=`."
            raise UnavailableError(f"can't keep ledgers for late subscribers: {error.strerror}", hint=hint) from None

    async def handle(self, stream: trio.abc.Stream) -> None:
        """Serve one peer, and close its stream. Nothing that the peer does is an error here."""
        if isinstance(stream, trio.SocketStream):
            with contextlib.suppress(OSError):  # the peer has gone already
                keep_alive(stream)
        secured = ServerEnd(stream, self._tls) if self._tls else None
        with contextlib.suppress(trio.BrokenResourceError, trio.TooSlowError):
            async with stream:
                stream = secured.stream if secured else stream
                first = await self._handshake(stream, secured)
                if first is None:
                    return
                if self.subscribers >= self._max_subscribers:
                    refusal = Goodbye(Reason.TOO_MANY, f"the limit is {self._max_subscribers} subscribers")
                    await _send(stream, refusal.encode())
                    return
                self.subscribers += 1
                try:
                    async with open_nursery() as nursery:
                        gone = trio.Event()
                        nursery.start_soon(self._watch, stream, gone)
                        farewell = await self._stream_ledgers(stream, first, gone)
                        await _send(stream, b"".join(record.encode() for record in farewell))
                        nursery.cancel_scope.cancel()
                finally:
                    self.subscribers -= 1

    async def _handshake(self, stream: trio.abc.Stream, secured: ServerEnd | None) -> int | None:
        if self._handshakes >= _MAX_HANDSHAKES:
            return None
        self._handshakes += 1
        try:
            data = b""
            with trio.fail_after(HANDSHAKE_SECONDS):
                if secured:
                    await secured.handshake()
                while len(data) < _SUBSCRIBE_BYTES and (
                    more := await stream.receive_some(_SUBSCRIBE_BYTES - len(data))
                ):
                    data += more
        finally:
            self._handshakes -= 1
        first = int.from_bytes(data[-4:])
        return first if data == Subscribe(first).encode() else None

    async def _stream_ledgers(self, stream: trio.abc.Stream, first: int, gone: trio.Event) -> list[Record]:
        """Returns the records to end with."""
        held = self._held
        if first == Subscribe.NEXT:
            first = held.sequences.stop
        while self._network is None:
            if self._goodbye:
                return [self._goodbye]
            await self._wait(gone)
        network = self._network.encode()
        await _send(stream, network)
        probe_at, pause = 0.0, _FIRST_PROBE_SECONDS
        while (position := held.find(first)) is None:
            if self._goodbye:
                return [self._goodbye]
            # Only a write tells a peer that has gone from one that has stopped sending, and NETWORK may repeat.
            if gone.is_set() and trio.current_time() >= probe_at:
                await _send(stream, network)
                probe_at, pause = trio.current_time() + pause, min(2 * pause, _IDLE_CHECK_SECONDS)
            with trio.move_on_at(probe_at if gone.is_set() else math.inf):
                await self._changed.park()
        if Subscribe.OLDEST < first < held.sequences.start:
            why = f"it holds only ledgers {held.sequences.start} to {held.sequences[-1]}"
            return [held_record(held.sequences), Goodbye(Reason.NOT_HELD, why)]
        while (chunks := held.read(position, limits.CHUNK_BYTES)) is not None:
            if chunks:
                position += len(chunks)
                await _send(stream, b"".join(chunks))
            elif self._goodbye:
                return [self._goodbye]
            else:
                await self._wait(gone)
        _log.warning("dropped a subscriber that fell behind the window")
        return [Goodbye(Reason.TOO_SLOW, "this subscriber fell behind the server's window")]

    async def _wait(self, gone: trio.Event) -> None:
        """Wait for news. A peer that has stopped sending may still be reading, so it gets one long wait."""
        with trio.move_on_after(_IDLE_CHECK_SECONDS) as idle:
            await self._changed.park()
        if idle.cancelled_caught and gone.is_set():
            raise trio.BrokenResourceError

    async def _watch(self, stream: trio.abc.Stream, gone: trio.Event) -> None:
        if await stream.receive_some(1):  # a subscriber has nothing more to say
            raise trio.BrokenResourceError
        gone.set()
        self._changed.unpark_all()


async def _send(stream: trio.abc.Stream, data: bytes) -> None:
    for at in range(0, len(data), limits.CHUNK_BYTES):  # in pieces, so that a slow link is no stall
        with trio.fail_after(STALL_SECONDS):
            await stream.send_all(memoryview(data)[at : at + limits.CHUNK_BYTES])
