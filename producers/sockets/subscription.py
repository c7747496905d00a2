"""A broadcast server as a source."""

import contextlib
import logging
import re
from collections.abc import Awaitable, Callable
from typing import TypeVar

import trio

from headerlast.producers.backoff import Backoff
from headerlast.stream import limits
from headerlast.stream.errors import GapError, HeaderlastError, UnavailableError, blame, gap
from headerlast.stream.source import Request, Send, Source
from headerlast.stream.wire.framing import Framer, up_to_error
from headerlast.stream.wire.records import Close, Goodbye, Open, Reason, Record, Subscribe

_log = logging.getLogger("headerlast")
# Six ledgers' time. A server that is silent for longer may be dead, and a needless reconnect loses nothing.
SILENCE_SECONDS = 30
_MAX_BACKOFF_SECONDS = 5
_SAMPLE_SECONDS = 2


class _LostError(Exception):
    """The connection ended in a way that another may mend."""


class _SilentError(_LostError):
    pass


class Subscription(Source):
    """Waits for the server, and after any loss asks again from the first ledger that has not closed."""

    def __init__(self, name: str, connect: Callable[[], Awaitable[trio.abc.Stream]]) -> None:
        self._name = name
        self._connect = connect
        self._wanted = Subscribe.OLDEST
        self._opened = False  # whether the last connection brought a ledger
        self._backoff = Backoff(_MAX_BACKOFF_SECONDS)

    async def produce(self, request: Request, send: Send) -> None:
        first = request.first()
        self._wanted = max(first, 2) if isinstance(first, int) else Subscribe.OLDEST
        while not request.exceeds(self._wanted, 0):
            self._opened, finished, silent = False, False, False
            try:
                await self._listen(send)
                finished = True
            except _LostError as lost:
                silent = isinstance(lost, _SilentError)
                if not self._backoff.failures:
                    _log.warning("%s: %s; trying again until it answers", self._name, lost)
                await send([Goodbye(Reason.FINISHED)])  # abandons a pending ledger, which will come again
            if request.after and not self._opened and (finished or silent):
                await self._sample(request.after.sequence, send)
            if finished:
                return
            await self._backoff.wait()
            self.reconnects += 1

    async def _sample(self, tip: int, send: Send) -> None:
        """A server with nothing new may be behind the reader, or on a chain that was reset: one ledger tells."""
        framer, records = Framer(), list[Record]()
        with contextlib.suppress(_LostError, HeaderlastError), trio.move_on_after(_SAMPLE_SECONDS):
            async with await _guarded(self._connect()) as stream:
                await _guarded(stream.send_all(Subscribe(Subscribe.OLDEST).encode()))
                while not records and (data := await _guarded(stream.receive_some(limits.CHUNK_BYTES))):
                    for header in [r.header for r in framer.feed(bytes(data)) if isinstance(r, Close)][:1]:
                        # Only the header of a ledger below the tip is looked at.
                        records = [
                            Open(header.sequence, header.previous_hash, header.close_time, header.version, 0),
                            Close(header),
                        ]
        if records and header.sequence <= tip:
            await send(records)

    async def _listen(self, send: Send) -> None:
        framer = Framer()
        async with await _guarded(self._connect()) as stream:
            await _guarded(stream.send_all(Subscribe(self._wanted).encode()))
            while data := await _guarded(stream.receive_some(limits.CHUNK_BYTES)):
                with blame(self._name):
                    for records in up_to_error(framer.feed(bytes(data))):
                        for record in records:
                            if isinstance(record, Open):
                                self._wanted, self._opened = max(self._wanted, record.sequence), True
                            elif isinstance(record, Close):
                                self._wanted = max(self._wanted, record.header.sequence + 1)
                                self._backoff.reset()
                        await send(records)
                        if goodbye := next((r for r in records if isinstance(r, Goodbye)), None):
                            if goodbye.reason == Reason.FINISHED:
                                return
                            raise self._explain(goodbye)
        raise _LostError("the connection was lost")

    def _explain(self, goodbye: Goodbye) -> HeaderlastError | _LostError:
        if goodbye.reason in (Reason.TOO_SLOW, Reason.TOO_MANY):
            return _LostError(f"the server said {goodbye.message!r}")
        if goodbye.reason != Reason.NOT_HELD:
            return UnavailableError(f"the server's source failed: {goodbye.message!r}")
        why = f"the server said {goodbye.message!r}"
        oldest = re.search(r"ledgers (\d{1,10}) to", goodbye.message)
        return (
            gap(self._wanted, int(oldest[1]) - 1, why) if oldest else GapError(f"gap at ledger {self._wanted}: {why}")
        )


_T = TypeVar("_T")


async def _guarded(step: Awaitable[_T]) -> _T:
    try:
        with trio.fail_after(SILENCE_SECONDS):
            return await step
    except trio.TooSlowError:
        raise _SilentError(f"nothing came for {SILENCE_SECONDS} s") from None
    except trio.BrokenResourceError:
        raise _LostError("the connection was lost") from None
    except OSError:
        raise _LostError("no server can be reached there") from None
