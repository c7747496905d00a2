"""Fills one source's gaps from another.

A gap shows in one of two ways: a pipe just opens a later ledger, and a server or lake raises `GapError`. Either
way the missing ledgers are sent first, so the reader sees one chain and checks them like any others.
"""

import logging
import math

import trio
from msgspec.structs import replace

from headerlast.producers.backoff import Backoff
from headerlast.stream.errors import GapError, UnreachableError, gap
from headerlast.stream.ledger.selection import Repeat, select
from headerlast.stream.source import Request, Send, Source, Wrapper
from headerlast.stream.wire.records import Close, Goodbye, Network, Open, Reason, Record

_log = logging.getLogger("headerlast")
_MAX_BACKOFF_SECONDS = 30
# How long a stop waits for a gap to be filled. The ledgers behind it can't be committed before that.
_STOP_SECONDS = 3


def advanced(request: Request, records: list[Record]) -> Request:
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
        self._filler = filler
        self._filling = trio.CancelScope()
        self._deadline = math.inf

    def stop(self) -> bool:
        if stopping := super().stop():
            self._filling.deadline = self._deadline = trio.current_time() + _STOP_SECONDS
        return stopping

    async def produce(self, request: Request, send: Send) -> None:
        self._deadline, inside = math.inf, False

        async def forward(records: list[Record]) -> None:
            nonlocal request
            if records:
                request = advanced(request, records)
                await send(records)

        async def refill(selected: list[Record | Repeat]) -> None:
            await forward([record for record in selected if not isinstance(record, Repeat)])

        async def fill(last: int, why: str) -> None:
            last = min(last, request.end) if isinstance(request.end, int) else last
            _log.warning("%s: filling the gap up to ledger %d", why, last)
            backoff = Backoff(_MAX_BACKOFF_SECONDS)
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
            nonlocal inside  # an error from in here is the filler's or the reader's, and no gap of the source
            inside, sent = True, 0
            for index, record in enumerate(records):
                if isinstance(record, Open):
                    wanted = advanced(request, records[sent:index]).first()
                    if isinstance(wanted, int) and max(wanted, 2) < record.sequence and not request.exceeds(wanted, 0):
                        await forward(records[sent:index])
                        sent = index
                        await fill(record.sequence - 1, f"the source has ledger {record.sequence} next")
            await forward(records[sent:])
            inside = False

        with trio.CancelScope() as whole:
            while True:
                try:
                    return await self.source.produce(request, watch)
                except GapError as error:
                    if inside or error.last is None:
                        raise
                    before = request.after
                    await fill(error.last, "the source does not hold the next ledger")
                    if request.after is before:
                        raise
