"""Waits for a store's lock, and outlasts the loss of a database server."""

import logging
from collections.abc import Callable
from typing import Any

import trio

from headerlast.consumers.consumer import Consumer, Done, Shipping
from headerlast.consumers.cursor import Position
from headerlast.consumers.db.database import ConnectionLostError, LockedError
from headerlast.consumers.store.writer import Committed, Writer
from headerlast.stream.contents.batch import TxBatch
from headerlast.stream.errors import UnavailableError
from headerlast.stream.ledger.selection import check_repeat
from headerlast.stream.ledger.verifier import Ledger
from headerlast.stream.wire.records import Open, Trailer

_log = logging.getLogger("headerlast")
_RETRY_SECONDS = 0.5


async def wait_for_writer(open_writer: Callable[[], Writer]) -> Writer:
    said = ""
    while True:
        try:
            return await trio.to_thread.run_sync(open_writer)
        except (LockedError, ConnectionLostError) as error:
            if error.message != said:
                said = error.message
                _log.warning("%s; standing by", said)
        await trio.sleep(_RETRY_SECONDS)


class Recovering(Consumer):
    """Stands in front of a writer, and keeps the calls that are not durable yet.

    After a lost connection it takes the lock again and repeats the calls for the ledgers past the stored
    cursor. So it doesn't matter whether a COMMIT got through, and the source need not be read again.
    """

    _shares_commits = True

    def __init__(self, writer: Writer, open_writer: Callable[[], Writer]) -> None:
        self.writer = writer
        self._open_writer = open_writer
        self._calls: list[tuple[int, str, tuple[Any, ...]]] = []
        self._unreported: dict[int, Committed] = {}
        self._sequence = self._stored = 0  # the latest ledger to open, and the tip found on recovery
        self._lost = False

    def close(self) -> None:
        self.writer.close()

    def save_settings(self) -> None:
        """Call this from one of trio's worker threads."""
        while True:
            try:
                return self.writer.save_settings()
            except ConnectionLostError as error:
                _log.warning("%s; reconnecting", error.message)
            trio.from_thread.run(self._recover)

    @property
    def _resumes(self) -> bool:
        return True

    def _position(self) -> Position | None:
        return self.writer._position()

    def _known_hash(self, sequence: int) -> bytes | None:
        try:
            return self.writer._known_hash(sequence)
        except ConnectionLostError:  # the next new ledger recovers, and is checked against the tip
            return None

    def _shipping(self, until: int) -> Shipping:
        return self.writer._shipping(until)

    def extract(self, batch: TxBatch) -> list[Any]:
        return self.writer.extract(batch)

    def open(self, ledger: Open) -> Done:
        self._sequence = ledger.sequence
        return self._call("open", ledger)

    def transactions(self, parcel: list[Any]) -> Done:
        return self._call("transactions", parcel)

    def _trailer(self, record: Trailer) -> Done:
        return self._call("_trailer", record)

    def prepare(self) -> Done:
        return self._call("prepare")

    def commit(self, ledger: Ledger) -> Done:
        return self._call("commit", ledger)

    def abort(self) -> None:
        self._calls = [call for call in self._calls if call[0] != self._sequence]
        try:
            self.writer.abort()
        except ConnectionLostError:
            self._lost = True

    def _flush(self) -> Done:
        return self._call("_flush") if self._calls else None

    def _call(self, method: str, *arguments: Any) -> Done:
        self._calls.append((self._sequence, method, arguments))
        if not self._lost:
            try:
                self._apply(self._sequence, method, arguments)
                return None
            except ConnectionLostError as error:
                _log.warning("%s; reconnecting", error.message)
        return self._recover()

    def _apply(self, sequence: int, method: str, arguments: tuple[Any, ...]) -> None:
        if sequence > self._stored or method == "_flush":
            getattr(self.writer, method)(*arguments)
            if method == "commit":
                self._unreported[sequence] = self.writer._closed[-1]
            elif method == "_flush":
                self._calls, self._unreported = [], {}
        elif method == "commit":  # it is there: our COMMIT got through, or another writer's
            header = arguments[0].header
            check_repeat(header, self.writer._known_hash(sequence), header)
            if committed := self._unreported.pop(sequence, None):
                self.writer.report(committed)

    async def _recover(self) -> None:
        self._lost = True
        while self._lost:
            self.writer.close()
            old, self.writer = self.writer, await wait_for_writer(self._open_writer)
            if (self.writer.meters, self.writer.state.archive.enabled) != (old.meters, old.state.archive.enabled):
                raise UnavailableError("another writer changed the store's settings", hint="Run the command again.")
            try:
                await trio.to_thread.run_sync(self._repeat)
            except ConnectionLostError:
                await trio.sleep(_RETRY_SECONDS)

    def _repeat(self) -> None:
        self._stored = self.writer.state.tip.sequence if self.writer.state.tip else 0
        self._lost = False
        try:
            for call in self._calls:
                self._apply(*call)
        except ConnectionLostError:
            self._lost = True
            raise
