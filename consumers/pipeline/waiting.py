"""Ledgers that wait for a later one to vouch for them, and that their source can't send again.

A sink keeps them for the next run, each as one Zstandard frame of its records. They pass every check again there.
"""

import contextlib
from collections.abc import Mapping
from typing import Any

from headerlast.consumers.sink import Buffered
from headerlast.stream.compression import zstd
from headerlast.stream.errors import DataError
from headerlast.stream.source import Request, Send, Source, Wrapper
from headerlast.stream.wire.framing import Framer
from headerlast.stream.wire.records import Close, Open, Record


def packed(held: Buffered[Any]) -> bytes:
    assert held.ledger
    records: list[Record] = [held.opened, *(one.columns.run for one in held.batches), *held.trailers, held.ledger.close]
    return zstd.compress(b"".join(record.encode() for record in records), level=1)


class AfterWaiting(Wrapper):
    """A source, with the ledgers that waited at the end of an earlier run where it goes on right behind them."""

    def __init__(self, source: Source, waiting: Mapping[int, bytes]) -> None:
        super().__init__(source)
        self._waiting = waiting

    async def produce(self, request: Request, send: Send) -> None:
        last = request.after.sequence if request.after else 0

        def before(record: Record) -> list[Record]:
            nonlocal last
            if isinstance(record, Close):
                last = max(last, record.header.sequence)
            elif isinstance(record, Open) and (records := self._between(last, record)):
                last = record.sequence - 1
                return records
            return []

        await self.source.produce(request, lambda some: send([r for one in some for r in (*before(one), one)]))

    def _between(self, last: int, following: Open) -> list[Record]:
        """Damaged ones are left out. So are those that the source does not build on, since they may be forged."""
        frames = [frame for sequence, frame in sorted(self._waiting.items()) if last < sequence < following.sequence]
        with contextlib.suppress(zstd.ZstdError, DataError):
            records = [record for frame in frames for record in Framer().feed(zstd.decompress(frame))]
            if records and isinstance(close := records[-1], Close) and close.header.hash == following.previous_hash:
                return records
        return []
