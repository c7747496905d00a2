"""A broadcast server as a source."""

import contextlib
import logging
import re
import ssl
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

import trio

from headerlast.producers.retrying import Backoff
from headerlast.stream import limits
from headerlast.stream.errors import GapError, HeaderlastError, UnavailableError, blame, gap
from headerlast.stream.source import FIRST_LEDGER, Request, Send, Source
from headerlast.stream.wire.framing import Framer, up_to_error
from headerlast.stream.wire.records import Close, Goodbye, Open, Reason, Record, Subscribe, header_only, oldest_held

_T = TypeVar("_T")
_log = logging.getLogger("headerlast")
# Six ledgers' time. A server that is silent for longer may be dead, and a needless reconnect loses nothing.
SILENCE_SECONDS = 30
_MAX_BACKOFF_SECONDS = 5
_COMPARE_SECONDS = 2
_SILENT, _CUT = f"nothing came for {SILENCE_SECONDS} s", "the connection was lost"


class _LostError(Exception):
    """The connection ended in a way that another may mend."""


class Subscription(Source):
    """Waits for the server, and after any loss asks again from the first ledger that has not closed."""

    def __init__(self, name: str, connect: Callable[[], Awaitable[trio.abc.Stream]]) -> None:
        self._name = name
        self._connect = connect
        self._wanted = Subscribe.OLDEST
        self._opened = False  # whether the last connection brought a ledger
        self._heard = False  # whether any connection has brought a record
        self._backoff = Backoff(_MAX_BACKOFF_SECONDS)

    async def produce(self, request: Request, send: Send) -> None:
        first = request.first()
        self._wanted = max(first, FIRST_LEDGER) if isinstance(first, int) else Subscribe.OLDEST
        while not request.exceeds(self._wanted, 0):
            self._opened, finished, silent = False, False, False
            try:
                await self._listen(send)
                finished = True
            except _LostError as lost:
                silent = str(lost) == _SILENT
                if not self._backoff.failures:
                    mismatch = str(lost) == _CUT and not self._heard
                    advice = " (check that both ends use tls://, or neither)" * mismatch
                    _log.warning("%s: %s%s; trying again until it answers", self._name, lost, advice)
                await send([Goodbye(Reason.FINISHED)])  # abandons a pending ledger, which will come again
            if request.after and not self._opened and (finished or silent):
                await self._compare_chains(request.after.sequence, send)
            if finished:
                return
            await self._backoff.wait()
            self.reconnects += 1

    async def _compare_chains(self, tip: int, send: Send) -> None:
        """A server with nothing new may be behind the reader, or on a chain that was reset: one ledger tells."""
        header = None
        with contextlib.suppress(_LostError, HeaderlastError), trio.move_on_after(_COMPARE_SECONDS):
            async with contextlib.aclosing(self._receive(Subscribe.OLDEST)) as received:
                async for records in received:
                    if header := next((record.header for record in records if isinstance(record, Close)), None):
                        break
        if header and header.sequence <= tip:
            await send(header_only(header))

    async def _listen(self, send: Send) -> None:
        oldest = pending = None
        async with contextlib.aclosing(self._receive(self._wanted)) as received:
            async for records in received:
                passed, self._heard = list[Record](), True
                for record in records:
                    if isinstance(record, Open):
                        # On a socket GOODBYE would end the connection, so another OPEN gives up the pending ledger.
                        if pending not in (None, record.sequence):
                            passed.append(Goodbye(Reason.FINISHED))
                        pending = record.sequence
                        self._wanted, self._opened = max(self._wanted, record.sequence), True
                    elif isinstance(record, Close):
                        self._wanted, pending = max(self._wanted, record.header.sequence + 1), None
                        self._backoff.reset()
                    elif held := oldest_held(record):
                        oldest = held
                        continue  # it speaks of this connection, so no relay may pass it on
                    passed.append(record)
                await send(passed)
                if goodbye := next((r for r in records if isinstance(r, Goodbye)), None):
                    if goodbye.reason == Reason.FINISHED:
                        return
                    with blame(self._name):
                        raise self._explain(goodbye, oldest)
        raise _LostError(_CUT)

    async def _receive(self, first: int) -> AsyncGenerator[list[Record], None]:
        """One connection's records. Only its own failures are blamed on the server, and none of the reader's."""
        framer = Framer()
        with blame(self._name):
            async with await _guarded(self._connect()) as stream:
                await _guarded(stream.send_all(Subscribe(first).encode()))
                while data := await _guarded(stream.receive_some(limits.CHUNK_BYTES)):
                    for records in up_to_error(framer.feed(bytes(data))):
                        yield records

    def _explain(self, goodbye: Goodbye, oldest: int | None) -> HeaderlastError | _LostError:
        why = f"the server said {goodbye.message!r}"
        if goodbye.reason in (Reason.TOO_SLOW, Reason.TOO_MANY):
            return _LostError(why)
        if goodbye.reason != Reason.NOT_HELD:
            return UnavailableError(f"the server's source failed: {goodbye.message!r}")
        return gap(self._wanted, oldest - 1, why) if oldest else GapError(f"gap at ledger {self._wanted}: {why}")


async def _guarded(step: Awaitable[_T]) -> _T:
    try:
        with trio.fail_after(SILENCE_SECONDS):
            return await step
    except trio.TooSlowError:
        raise _LostError(_SILENT) from None
    except trio.BrokenResourceError as error:
        _check_tls(error.__cause__)
        raise _LostError(_CUT) from None
    except OSError:
        raise _LostError("no server can be reached there") from None


def _check_tls(cause: BaseException | None) -> None:
    """Raise for the failures of TLS that no new connection mends."""
    if isinstance(cause, ssl.SSLCertVerificationError):
        hint = "Use the host name that its certificate has, and name its authority with `tls_ca=`."
        raise UnavailableError(f"the server's certificate is refused: {cause.verify_message}", hint=hint) from None
    reason = (getattr(cause, "reason", None) or "").lower().replace("_", " ")
    if re.search("alert.*(certificate|unknown ca|decrypt error|handshake failure)", reason):
        hint = "Pass `tls_cert=` and `tls_key=`, from the authority that the server trusts."
        raise UnavailableError(f"the server refuses this subscriber: {reason}", hint=hint) from None
