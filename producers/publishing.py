"""Sends a source to standard output, a file, a FIFO or the subscribers of a socket."""

import contextlib
import errno
import logging
import os
import re
from typing import Literal

import trio

from headerlast.producers.pacing import HeldBack
from headerlast.producers.pipes.source import widen_pipe
from headerlast.producers.sockets.server import MAX_SUBSCRIBERS, WINDOW_BYTES, HeldLedgers, Server
from headerlast.producers.sockets.tls import server_context
from headerlast.stream import limits
from headerlast.stream.errors import HeaderlastError, UnavailableError, UsageError
from headerlast.stream.kept_files import refuse_if_read, refuse_to_replace
from headerlast.stream.lcm.to_lcm import mark, to_lcm
from headerlast.stream.ledger.selection import Repeat, select
from headerlast.stream.source import Bound, Request, Source
from headerlast.stream.tasks import ByteQueue, open_nursery, require_trio, until_emptied
from headerlast.stream.transport import Endpoint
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
    trust: str | os.PathLike[str] | None = None,
    signers: int | None = None,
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

    With `trust` and `signers`, which are as in `RunOptions`, a ledger goes on only once it is verified and vouched for.

    A `tls://` server shows the certificate in `tls_cert`, whose key is in that file or in `tls_key`. With
    `tls_client_ca`, it takes only subscribers that have a certificate of that authority.
    """
    require_trio("publish")
    if isinstance(target, str) and re.fullmatch(r"([\w.-]*:)?\d{1,5}", target):
        raise UsageError(f"{target} could be a port or a file", hint=f"Write tcp://{target} or ./{target}")
    request, target = Request.of(network, start, end), os.path.expanduser(target)  # noqa: ASYNC240
    if (tls_client_ca or tls_cert) and not target.startswith("tls://"):
        raise UsageError(f"`{'tls_client_ca' if tls_client_ca else 'tls_cert'}=` guards only a tls:// target")
    if (trust, signers) != (None, None):
        from headerlast.consumers.pipeline.vouching import Vouched  # the checks are the consumers' own

        source = Vouched(source, network=network, start=start, end=end, trust=trust, signers=signers)
        request = Request(network=request.network)
    if target.startswith(("tcp://", "tls://", "unix://")):
        endpoint = Endpoint.parse(target, tls=True)
        tls = server_context(tls_client_ca, tls_cert, tls_key) if endpoint.tls else None
        source = HeldBack(source) if form == "lcm" else source
        with contextlib.closing(HeldLedgers(window_bytes, keep_all=source.finite or end is not None)) as held:
            await _serve(source, request, endpoint, Server(held, max_subscribers, tls), task_status)
    else:
        task_status.started(target)
        async with until_emptied(source.stop, _STOP_SECONDS):
            await _write(source, request, target, form == "lcm")


async def _serve(
    source: Source, request: Request, endpoint: Endpoint, server: Server, task_status: trio.TaskStatus[str]
) -> None:
    """Serve until cancelled, also once the source is finished. Cancellation says no GOODBYE: peers come back."""
    stopped = trio.Event()

    def stop() -> bool:
        stopped.set()
        return source.stop()

    async with endpoint.listen() as (listeners, bound), until_emptied(stop, _STOP_SECONDS), open_nursery() as nursery:
        await nursery.start(trio.serve_listeners, server.handle, listeners)
        _log.info("listening on %s", bound)
        task_status.started(str(bound))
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


class _Output:
    """Standard output, a file or a FIFO. Records go to it as they are, or from OPEN to CLOSE as one LCM."""

    def __init__(self, target: str, as_lcm: bool) -> None:
        self._target, self._as_lcm = target, as_lcm
        self._queue: ByteQueue[Record] = ByteQueue(limits.QUEUE_BYTES)
        self._network = Network("")
        self._started = False
        self._pending: int | None = None
        self._last: int | None = None
        self._ledger: list[Record] = []  # what the writing thread has of the next LCM

    def _add(self, record: Record) -> None:
        """NETWORK goes first, and once."""
        if not self._started:
            self._started = True
            self._queue.add(self._network, 0)
        if not isinstance(record, Network):
            self._queue.add(record, size_of(record))

    async def _put(self, selected: list[Record | Repeat]) -> None:
        for record in selected:
            if isinstance(record, Network):
                self._network = record
                # NETWORK alone doesn't replace a file, since the source may yet fail before its first ledger.
                if self._target != "-" and os.path.isfile(self._target):  # noqa: ASYNC240
                    continue
            elif isinstance(record, Open):
                # Only the next OPEN shows whether a ledger that was given up starts again, which needs no GOODBYE.
                if self._pending not in (None, record.sequence):
                    self._add(Goodbye(Reason.FINISHED, "the source gave up a ledger"))
                    self._queue.add(self._network, 0)
                if self._last and record.sequence > self._last + 1:
                    _log.warning("the source has a gap: ledger %d follows ledger %d", record.sequence, self._last)
                self._pending = record.sequence
            elif isinstance(record, Close):
                self._pending, self._last = None, record.header.sequence
            if not isinstance(record, Repeat | Goodbye):
                self._add(record)
        await self._queue.room()

    async def fill(self, source: Source, request: Request) -> None:
        """A record stream that fails, or is cancelled inside a ledger, ends with a GOODBYE that says so."""
        failure = None
        try:
            await select(source, request, self._put)
            if self._network.passphrase:  # a source with no ledger still replaces a file
                self._add(self._network)
        except HeaderlastError as error:
            failure = error
        finally:
            if failure and self._started:
                self._add(Goodbye(Reason.FAILED, failure.message))
            elif self._pending:
                self._add(Goodbye(Reason.FINISHED, "the producer stopped"))
            self._queue.close(failure)

    async def drain(self) -> None:
        """Write until the queue ends or the reader goes away."""
        fd = None
        try:
            while records := await self._queue.take(limits.CHUNK_BYTES):
                if fd is None:
                    widen_pipe(fd := os.dup(1) if self._target == "-" else await self._open())
                await trio.to_thread.run_sync(self._write, os.dup(fd), records, abandon_on_cancel=True)
        except BrokenPipeError:
            pass
        except OSError as error:
            raise UnavailableError(f"can't write to {self._target}: {error.strerror}") from None
        finally:
            if fd is not None:
                os.close(fd)

    async def _open(self) -> int:
        """This comes late, so that a source that can't be read costs no existing file."""
        while True:
            refuse_to_replace(self._target)  # again, since a store may have been made there meanwhile
            try:
                fd = os.open(self._target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NONBLOCK, 0o666)
                os.set_blocking(fd, True)
                return fd
            except OSError as error:
                if error.errno != errno.ENXIO or not await trio.Path(self._target).is_fifo():
                    raise
            await trio.sleep(0.05)  # the FIFO has no reader yet

    def _write(self, fd: int, records: list[Record]) -> None:
        """The thread owns `fd`, since it may outlive a cancelled caller."""
        with open(fd, "wb") as file:
            for record in records:
                if not self._as_lcm:
                    file.write(record.encode())
                elif isinstance(record, Open):
                    self._ledger = [record]
                elif isinstance(record, Close):
                    ledger, self._ledger = self._ledger, []
                    file.write(mark(to_lcm([*ledger, record], self._network.passphrase)))
                elif self._ledger:
                    self._ledger.append(record)


async def _write(source: Source, request: Request, target: str, as_lcm: bool) -> None:
    """Writing is a task of its own, so a slow reader holds up the source only once the queue is full."""
    if target == "-" and os.isatty(1):
        raise UsageError("refusing to write binary data to a terminal", hint="Pipe it to a command, or name a file.")
    if target != "-":
        refuse_to_replace(target)
        refuse_if_read(source, target)
    output, drained, patience = _Output(target, as_lcm), trio.Event(), trio.CancelScope(shield=True)

    async def drain() -> None:
        with patience:
            await output.drain()
        drained.set()
        nursery.cancel_scope.cancel()

    async with open_nursery() as nursery:
        nursery.start_soon(drain)
        try:
            await output.fill(source, request)
            await drained.wait()
        finally:
            patience.relative_deadline = _FAREWELL_SECONDS
