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
from headerlast.stream.wire.records import Network, Open, Record, Trailer, TxRun, in_chunks


def vouched(source: Source, **options: Unpack[RunOptions]) -> Source:
    """The whole ledgers of a source that pass every check and are vouched for. With no `trust`, the source itself.

    It is for one reader, whose network and range are among the options.
    """
    trusts = options.get("trust") is not None or options.get("signers") is not None
    return _Vouched(Run(source, options)) if trusts else source


class _Vouched(Wrapper):
    def __init__(self, run: Run) -> None:
        super().__init__(run.source)
        self._run, self._stopped = run, False
        self.seeks = True  # only the run sees the ledgers before its start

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
    def __init__(self, send: Send) -> None:
        self._send = send
        self._records: list[Record] = []

    def extract(self, batch: TxBatch) -> TxRun:
        return batch.columns.run

    async def open(self, ledger: Open) -> None:
        self._records = [ledger]

    async def add(self, extract: TxRun) -> None:
        self._records.append(extract)

    async def trailer(self, record: Trailer) -> None:
        self._records.append(record)

    async def commit(self, ledger: Ledger) -> None:
        records, self._records = [Network(ledger.network), *self._records, ledger.close], []
        await in_trio(self._pass_on(records))

    async def _pass_on(self, records: list[Record]) -> None:
        for chunk in in_chunks(records):
            await self._send(chunk)
