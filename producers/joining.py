"""Joins sources: one after another, or one to fill the gaps of another.

A gap shows in one of two ways: a pipe just opens a later ledger, and a server or lake raises `GapError`. Either
way the missing ledgers are sent first, so the reader sees one chain and checks them like any others.
"""

import logging
import math
from collections.abc import Sequence
from datetime import datetime

import trio
from msgspec.structs import replace

from headerlast.producers.retrying import Backoff
from headerlast.stream.errors import GapError, UnreachableError, gap
from headerlast.stream.ledger.selection import LATE_START_SECONDS, Repeat, check_start, produce_behind_waiting, select
from headerlast.stream.source import FIRST_LEDGER, Request, Send, Source, Wrapper
from headerlast.stream.wire.records import Close, Goodbye, Network, Open, Reason, Record

_log = logging.getLogger("headerlast")
# How long a stop waits for a gap to be filled. The ledgers behind it can't be committed before that.
_STOP_SECONDS = 3


def _advanced(request: Request, records: list[Record]) -> Request:
    """What a reader still wants once it has been sent these records."""
    for record in records:
        if isinstance(record, Network):
            request = replace(request, network=request.network or record.passphrase)
        elif isinstance(record, Close) and not (request.after and request.after.sequence >= record.header.sequence):
            request = replace(request, after=record.header)
    return request


class Filled(Wrapper):
    """`source`, with whatever it lacks taken from `filler`."""

    def __init__(self, source: Source, filler: Source) -> None:
        super().__init__(source)
        self._filler, self.sources, self.seeks, self.fills = filler, (source, filler), True, True
        self._filling = trio.CancelScope()
        self._deadline = math.inf

    def stop(self) -> bool:
        if stopping := super().stop():
            self._filling.deadline = self._deadline = trio.current_time() + _STOP_SECONDS
        return stopping

    def _skips(self, request: Request, opened: Open) -> bool:
        """Whether ledgers that the reader wants may lie before this one."""
        wanted = request.first()
        waited = request.waiting.between(request.after, opened) if request.waiting else []
        opened = next((record for record in waited if isinstance(record, Open)), opened)
        if opened.sequence <= (request.after.sequence + 1 if request.after else FIRST_LEDGER):
            return False
        if isinstance(wanted, datetime):  # a source that can seek begins at the right ledger, if it has that
            return opened.close_time > wanted.timestamp() + LATE_START_SECONDS * self.source.repeatable
        return wanted is not None and wanted < opened.sequence and not request.exceeds(wanted, 0)

    async def produce(self, request: Request, send: Send) -> None:
        self._deadline, forwarding = math.inf, False

        async def forward(records: list[Record]) -> None:
            nonlocal request
            if records:
                request = _advanced(request, records)
                await send(records)

        async def refill(selected: list[Record | Repeat]) -> None:
            await forward([record for record in selected if not isinstance(record, Repeat)])

        async def fill(last: int, why: str) -> None:
            last = min(last, request.end) if isinstance(request.end, int) else last
            _log.warning("%s: filling the gap up to ledger %d", why, last)
            backoff = Backoff()
            with trio.CancelScope(deadline=self._deadline) as self._filling:
                while True:
                    try:
                        await select(self._filler, replace(request, end=last), refill, resumes=True)
                        break
                    except UnreachableError as error:
                        _log.warning("%s; trying again", error.message)
                    await backoff.wait()
            if self._filling.cancelled_caught:
                _log.warning("stopped before the gap was filled: the next run fills it, with the ledgers behind it")
                await send([Goodbye(Reason.FINISHED)])
                whole.cancel()
                await trio.lowlevel.checkpoint()
            if isinstance(wanted := request.first(), int) and wanted <= last:
                raise gap(wanted, last, f"{why}, and the source to fill from lacks them too")

        async def watch(records: list[Record]) -> None:
            nonlocal forwarding  # an error meanwhile is the filler's or the reader's, and no gap of the source
            forwarding, sent = True, 0
            for index, record in enumerate(records):
                if isinstance(record, Open) and self._skips(_advanced(request, records[sent:index]), record):
                    await forward(records[sent:index])
                    sent = index
                    await fill(record.sequence - 1, f"the source has ledger {record.sequence} next")
                    if not self.source.seeks:
                        check_start(request, record.sequence, record.close_time)
            await forward(records[sent:])
            forwarding = False

        with trio.CancelScope() as whole:
            while True:
                try:
                    return await produce_behind_waiting(self.source, request, watch)
                except GapError as error:
                    if forwarding or error.last is None:
                        raise
                    before = request.after
                    await fill(error.last, "the source does not hold the next ledger")
                    if request.after is before:
                        raise


class InTurn(Source):
    """Several sources, each from where the last ended."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.repeatable = all(source.repeatable for source in sources)
        self.seeks = any(source.seeks for source in sources)
        self.fills = sources[0].fills
        self.named_network = next(filter(None, (source.named_network for source in sources)), None)
        self._current = sources[0]
        self._stopping = False

    def stop(self) -> bool:
        self._stopping = self._current.stop()
        return self._stopping

    @property
    def finite(self) -> bool:  # type: ignore[override]
        return all(source.finite for source in self.sources)

    @property
    def reconnects(self) -> int:  # type: ignore[override]
        return sum(source.reconnects for source in self.sources)

    async def produce(self, request: Request, send: Send) -> None:
        async def track(records: list[Record]) -> None:
            nonlocal request
            request = _advanced(request, records)
            self.last_ledger = max(source.last_ledger or 0 for source in self.sources) or None
            await send(records)

        self._stopping = False
        for source in self.sources:
            self._current = source
            await source.produce(request, track)
            if self._stopping:
                return
