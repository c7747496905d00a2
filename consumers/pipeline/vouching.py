"""A run under `trust` as a source, for whatever passes records on or lists them and has no pipeline of its own."""

import functools
from typing import Unpack

from headerlast.consumers.pipeline.run import Run, RunOptions
from headerlast.consumers.pipeline.threads import in_trio
from headerlast.consumers.pipeline.trust import require_vouched
from headerlast.consumers.sink import Sink
from headerlast.stream.source import Request, Send, Source, Wrapper
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.tables.transactions import TxBatch
from headerlast.stream.tasks import uninterrupted
from headerlast.stream.wire.records import Network, Open, Trailer, TxRun


class Vouched(Wrapper):
    """The whole ledgers of a source that pass every check and are vouched for.

    The range is among the options, since the ledgers after its end vouch for it. So its one reader asks for no other.
    """

    def __init__(self, source: Source, **options: Unpack[RunOptions]) -> None:
        super().__init__(source)
        self._run, self._stopped = Run(source, options), False
        self.paths = self._run.paths

    @property
    def finite(self) -> bool:  # type: ignore[override]
        return self._run.ends

    def stop(self) -> bool:
        self._stopped = True
        return super().stop()

    async def produce(self, request: Request, send: Send) -> None:
        await uninterrupted(functools.partial(self._run.into, [_Sender(send)]))
        if not self._stopped:
            require_vouched(self._run.summary)


class _Sender(Sink):
    """Behind a gate, a sink hears only of ledgers that it is to commit."""

    def __init__(self, send: Send) -> None:
        self._send = send

    async def announce(self, network: Network) -> None:
        await in_trio(self._send([network]))

    def extract(self, batch: TxBatch) -> TxRun:
        return batch.columns.run

    async def open(self, ledger: Open) -> None:
        await in_trio(self._send([ledger]))

    async def add(self, extract: TxRun) -> None:
        await in_trio(self._send([extract]))

    async def trailer(self, record: Trailer) -> None:
        await in_trio(self._send([record]))

    async def commit(self, ledger: Ledger) -> None:
        await in_trio(self._send([ledger.close]))
