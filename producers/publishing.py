"""Sends a source to standard output, a file, a FIFO or the subscribers of a socket."""

import contextlib
import errno
import logging
import os
import re
import ssl
from collections.abc import AsyncIterator
from typing import Literal

import trio

from headerlast.producers.files.reader import widen_pipe
from headerlast.producers.pacing import HeldBack
from headerlast.producers.sockets.server import MAX_SUBSCRIBERS, WINDOW_BYTES, Backlog, Server
from headerlast.producers.sockets.tls import address_text, parse_address, server_context
from headerlast.stream import limits
from headerlast.stream.errors import HeaderlastError, UnavailableError, UsageError
from headerlast.stream.interrupts import require_trio
from headerlast.stream.kept_files import refuse_to_replace
from headerlast.stream.lcm.to_lcm import mark, to_lcm
from headerlast.stream.ledger.selection import Repeat, select
from headerlast.stream.source import Bound, Request, Source
from headerlast.stream.tasks import ByteQueue, open_nursery
from headerlast.stream.transport import Endpoint, keep_alive
from headerlast.stream.wire.records import Close, Goodbye, Network, Open, Reason, Record, size_of

_log = logging.getLogger("headerlast")
# How long a cancelled source gets to pass on ledgers that can't be had again.
_STOP_SECONDS = 3
# How long readers then get to hear how the stream has ended.
_FAREWELL_SECONDS = 2
_TICK_SECONDS = 0.01


async def publish(
    source: Source,
    target: str | os.PathLike[str] = "-",
    *,
    form: Literal["records", "lcm"] = "records",
    network: str | None = None,
    start: Bound | None = None,
    end: Bound | None = None,
    window_bytes: int = WINDOW_BYTES,
    max_subscribers: int = MAX_SUBSCRIBERS,
    tls_cert: str | os.PathLike[str] | None = None,
    tls_key: str | os.PathLike[str] | None = None,
    tls_client_ca: str | os.PathLike[str] | None = None,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Write a source to standard output (`-`), a file or a FIFO, or serve it on `tcp://`, `tls://` or `unix://`.

    Writing ends with the source, or quietly when the reader goes away. Serving goes on until cancelled, and
    `nursery.start` gives its address. Sockets always carry records: there `form="lcm"` only holds each ledger
    back until its close, as today's core does. When it is cancelled, what a pipe has delivered is still sent on.

    A `tls://` server shows the certificate in `tls_cert`, whose key is in that file or in `tls_key`. With
    `tls_client_ca`, it takes only subscribers that have a certificate of that authority.
    """
    require_trio("publish")
    if isinstance(target, str) and re.fullmatch(r"([\w.-]*:)?\d{1,5}", target):
        raise UsageError(f"{target} could be a port or a file", hint=f"Write tcp://{target} or ./{target}")
    request, target = Request.of(network, start, end), os.fspath(target)
    if (tls_client_ca or tls_cert) and not target.startswith("tls://"):
        raise UsageError(f"`{'tls_client_ca' if tls_client_ca else 'tls_cert'}=` guards only a tls:// target")
    if target.startswith(("tcp://", "tls://", "unix://")):
        endpoint, secure = parse_address(target)
        tls = server_context(tls_client_ca, tls_cert, tls_key) if secure else None
        source = HeldBack(source) if form == "lcm" else source
        await _serve(source, request, endpoint, tls, window_bytes, max_subscribers, task_status)
    else:
        task_status.started(target)
        async with _until_emptied(source):
            await _write(source, request, target, form == "lcm")


@contextlib.asynccontextmanager
async def _until_emptied(source: Source) -> AsyncIterator[trio.Event]:
    """A cancellation stops the source, and sets the event. If the source agrees, the block gets some time to end."""
    scope, stopped, ended = trio.CancelScope(shield=True), trio.Event(), trio.Event()

    async def watch() -> None:
        try:
            await ended.wait()
        finally:
            if not ended.is_set():
                stopped.set()
                scope.relative_deadline, scope.shield = _STOP_SECONDS, source.stop()

    async with open_nursery() as nursery:
        nursery.start_soon(watch)
        try:
            with scope:
                yield stopped
        finally:
            ended.set()


async def _serve(
    source: Source,
    request: Request,
    endpoint: Endpoint,
    tls: ssl.SSLContext | None,
    window_bytes: int,
    max_subscribers: int,
    task_status: trio.TaskStatus[str],
) -> None:
    """Serve until cancelled, also once the source is finished. Cancellation says no GOODBYE: peers come back."""
    ends = source.finite or request.end is not None
    with contextlib.closing(Backlog(window_bytes, keep_all=ends)) as backlog:
        server = Server(backlog, max_subscribers, tls)

        async def handle(stream: trio.SocketStream) -> None:
            with contextlib.suppress(OSError):  # the peer has gone already
                keep_alive(stream)
            await server.handle(stream)

        async with (
            endpoint.listen() as (listeners, bound),
            _until_emptied(source) as stopped,
            open_nursery() as nursery,
        ):
            await nursery.start(trio.serve_listeners, handle, listeners)
            _log.info("listening on %s", address := address_text(bound, tls is not None))
            task_status.started(address)
            try:
                await server.feed(source, request, stopped)
            except HeaderlastError:
                await trio.sleep(_FAREWELL_SECONDS if server.subscribers else 0)
                raise
            if not stopped.is_set():
                _log.info("the source is finished; serving it until interrupted")
                await stopped.wait()
            while not server.caught_up:  # noqa: ASYNC110
                await trio.sleep(_TICK_SECONDS)
            nursery.cancel_scope.cancel()


class _Encoder:
    """Records to bytes: as they are, or held until their CLOSE and written as one LCM."""

    def __init__(self, as_lcm: bool) -> None:
        self._as_lcm = as_lcm
        self._network = ""
        self._ledger: list[Record] = []

    def encode(self, record: Record) -> bytes:
        if not self._as_lcm:
            return record.encode()
        if isinstance(record, Network):
            self._network = record.passphrase
        if isinstance(record, Open):
            self._ledger = [record]
        elif self._ledger:
            self._ledger.append(record)
        if not isinstance(record, Close):
            return b""
        ledger, self._ledger = self._ledger, []
        return mark(to_lcm(ledger, self._network))


class _Output:
    def __init__(self, target: str, as_lcm: bool) -> None:
        self._target = target
        self._encoder = _Encoder(as_lcm)
        self._fd: int | None = None
        self._queue: ByteQueue[Record] = ByteQueue(limits.QUEUE_BYTES)
        self._started = False
        self._network: list[Record] = []
        self._pending: int | None = None
        self._last: int | None = None
        # NETWORK alone doesn't replace a file, since the source may yet fail before its first ledger.
        self._replaces = target != "-" and os.path.isfile(target)
        self._held: list[Record] = []

    async def put(self, selected: list[Record | Repeat]) -> None:
        for record in selected:
            if isinstance(record, Network):
                self._network = [record]
            elif isinstance(record, Open):
                # Only the next OPEN shows whether a ledger that was given up starts again, which needs no GOODBYE.
                if self._pending not in (None, record.sequence):
                    self._held += [Goodbye(Reason.FINISHED, "the source gave up a ledger"), *self._network]
                if self._last and record.sequence > self._last + 1:
                    _log.warning("the source has a gap: ledger %d follows ledger %d", record.sequence, self._last)
                self._pending = record.sequence
            elif isinstance(record, Close):
                self._pending, self._last = None, record.header.sequence
            if not isinstance(record, Repeat | Goodbye):
                self._held.append(record)
                if not (self._replaces and isinstance(record, Network)):
                    self.release()
        await self._queue.room()

    def release(self) -> None:
        for record in self._held:
            self._started = True
            self._queue.add(record, size_of(record))
        self._held.clear()

    def finish(self, failure: HeaderlastError | None) -> None:
        if failure and self._started:
            self._queue.add(Goodbye(Reason.FAILED, failure.message), 0)
        elif self._pending:
            self._queue.add(Goodbye(Reason.FINISHED, "the producer stopped"), 0)
        self._queue.close(failure)

    async def drain(self) -> None:
        """Write until the queue ends or the reader goes away."""
        try:
            while records := await self._queue.take(limits.CHUNK_BYTES):
                if self._fd is None:
                    self._fd = await self._open()
                await trio.to_thread.run_sync(self._write, os.dup(self._fd), records, abandon_on_cancel=True)
        except BrokenPipeError:
            pass
        except OSError as error:
            raise UnavailableError(f"can't write to {self._target}: {error.strerror}") from None
        finally:
            if self._fd is not None:
                os.close(self._fd)

    async def _open(self) -> int:
        """Open the target. That comes late, so that a source that can't be read costs no existing file."""
        while self._target != "-":
            refuse_to_replace(self._target)  # again, since a store may have been made there meanwhile
            try:
                fd = os.open(self._target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK, 0o666)
            except OSError as error:
                if error.errno != errno.ENXIO or not await trio.Path(self._target).is_fifo():
                    raise
                await trio.sleep(0.05)  # the FIFO has no reader yet
            else:
                os.set_blocking(fd, True)
                break
        else:
            fd = os.dup(1)
        widen_pipe(fd)
        return fd

    def _write(self, fd: int, records: list[Record]) -> None:
        """The thread owns `fd`, since it may outlive a cancelled caller."""
        with open(fd, "wb") as file:
            for record in records:
                file.write(self._encoder.encode(record))


async def _write(source: Source, request: Request, target: str, as_lcm: bool) -> None:
    """Writing is a task of its own, so a slow reader holds up the source only once the queue is full.

    A record stream that fails, or is cancelled inside a ledger, ends with a GOODBYE that says so.
    """
    if target == "-" and os.isatty(1):
        raise UsageError("refusing to write binary data to a terminal", hint="Pipe it to a command, or name a file.")
    if target != "-":
        refuse_to_replace(target)
    output, drained, patience = _Output(target, as_lcm), trio.Event(), trio.CancelScope(shield=True)

    async def drain() -> None:
        with patience:
            await output.drain()
        drained.set()
        nursery.cancel_scope.cancel()

    async with open_nursery() as nursery:
        nursery.start_soon(drain)
        try:
            failure = None
            try:
                await select(source, request, output.put)
                output.release()
            except HeaderlastError as error:
                failure = error
            finally:
                output.finish(failure)
            await drained.wait()
        finally:
            patience.relative_deadline = _FAREWELL_SECONDS
