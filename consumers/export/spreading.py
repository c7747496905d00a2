"""An export on a Dask cluster. Workers write their own ranges, under names that no reader looks at.

The results come back in order. A range's files are moved into their tables only once its first ledger is seen
to follow the last ledger of the range before it.
"""

import contextlib
import functools
from collections.abc import Mapping

import trio
from msgspec import Struct, field

from headerlast.consumers.export.folder import Folder, partial_key
from headerlast.consumers.export.rolling import Rolling, Written
from headerlast.consumers.export.tables import TABLES
from headerlast.consumers.export.tally import Tally
from headerlast.consumers.pipeline.cluster import spread, spreadable
from headerlast.consumers.pipeline.resuming import Resumption
from headerlast.consumers.pipeline.run import Options, run
from headerlast.consumers.sink import ClosedSink, Position, Sink, Waits
from headerlast.consumers.summary import Summary, add_summary
from headerlast.stream.errors import DataError, HeaderlastError
from headerlast.stream.ledger.chain import check_chain, check_repeat
from headerlast.stream.source import Request, Seekable, Source
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.wire.header import Header, Tip
from headerlast.stream.wire.records import Open

# A range is at least one file for each table, so it aims at enough transactions for files of a useful size.
_TASK_TRANSACTIONS = 500_000
_FIRST_TASK_LEDGERS, _MAX_TASK_LEDGERS = 64, 65_536


class _Job(Struct, frozen=True):
    """`tips` has each table's last ledger, if it has one, and `after` is the ledger before the first range."""

    source: Seekable
    network: str | None
    after: Tip | None
    first: int
    folder: Folder
    tips: dict[str, Tip | None]
    file_bytes: int


class _Done(Struct):
    """A range's ledgers up to any bad one, and what is wrong with that."""

    summary: Summary = field(default_factory=Summary)
    files: list[Written] = []
    first: Header | None = None
    last: Header | None = None
    error: DataError | None = None


class _NeedsPrevious(Exception):
    """The range begins with a protocol upgrade, which applied under the protocol of the ledger before it."""


class _Range(ClosedSink):
    def __init__(self, job: _Job, ledgers: range, after: Tip | None) -> None:
        self._job, self._ledgers, self._after = job, ledgers, after
        self.done: _Done = _Done()
        self.tables = {
            name: Rolling(job.folder, TABLES[name], job.file_bytes, lambda *_: partial_key(), self.done.files.append)
            for name in job.tips
        }

    def position(self) -> Position | None:
        return Position(self._job.network, self._after) if self._after else None

    def open(self, ledger: Open) -> Waits:
        if not (ledger.version or self._after) and self._job.first < ledger.sequence == self._ledgers.start:
            raise _NeedsPrevious
        return super().open(ledger)

    def take(self, ledger: Ledger) -> Waits:
        header = ledger.header
        for tip in self._job.tips.values():
            if tip and tip.sequence == header.sequence:
                check_repeat(header, tip.hash, header)
        for name, tip in self._job.tips.items():
            if tip is None or tip.sequence < header.sequence:
                self.tables[name].add(ledger)
        self.done.first = self.done.first or header
        self.done.last = header
        return ()


def _read(job: _Job, sink: Sink, first: int, last: int, summary: Summary) -> None:
    trio.run(run, job.source, [sink], Request(network=job.network, start=first, end=last), Options(workers=0), summary)


class _Before(ClosedSink):
    header: Header | None = None

    def take(self, ledger: Ledger) -> Waits:
        self.header = ledger.header
        return ()


def _write_range(job: _Job, ledgers: range) -> _Done:
    """Failures other than bad input are Dask's to retry."""
    sink = _Range(job, ledgers, job.after if ledgers.start == job.first else None)
    try:
        try:
            _read(job, sink, ledgers.start, ledgers[-1], sink.done.summary)
        except _NeedsPrevious:
            _read(job, before := _Before(), ledgers.start - 1, ledgers.start - 1, Summary())
            sink = _Range(job, ledgers, before.header)
            _read(job, sink, ledgers.start, ledgers[-1], sink.done.summary)
    except DataError as error:
        sink.done.error = error
    for rolling in sink.tables.values():
        rolling.close()
    return sink.done


async def export_spread(
    source: Source,
    folder: Folder,
    sinks: Mapping[str, Sink],
    file_bytes: int,
    request: Request,
    options: Options,
    tally: Tally,
) -> bool:
    """The sinks only tell where their tables stand. False if the source has no new ledger to spread."""
    source, request = spreadable(source), Resumption(list(sinks.values()), request).request
    ledgers, previous = await source.span(request), request.after
    if not ledgers or (previous and ledgers.start <= previous.sequence):
        return False
    tips = {name: at.header if (at := sink.position()) else None for name, sink in sinks.items()}
    job = _Job(source, request.network, previous, ledgers.start, folder, tips, file_bytes)

    def admit(done: _Done) -> int:
        nonlocal previous
        if first := done.first:
            behind = [tip for tip in tips.values() if tip and tip.sequence < first.sequence]
            for header in [previous] if previous else behind:
                check_chain(header, first.sequence, first.previous_hash)
            for name, tip in tips.items():
                if tip is None and first.sequence == ledgers.start:
                    folder.begin(name, str(done.summary.network), first)
            for file in done.files:
                with folder.place.failures():
                    folder.place.move(file.key, folder.key_for(file.table, file.ledgers))
                tally.rows[file.table] += file.rows
            add_summary(tally.summary, done.summary)
            previous = done.last
        if done.error:
            raise done.error
        return min(_TASK_TRANSACTIONS * done.summary.ledgers // (done.summary.transactions + 1) + 1, _MAX_TASK_LEDGERS)

    try:
        await spread(
            functools.partial(_write_range, job),
            lambda done: trio.to_thread.run_sync(admit, done),
            ledgers,
            size=_FIRST_TASK_LEDGERS,
            stride=source.stride,
            scheduler=str(options.scheduler),
            workers=options.workers,
        )
    finally:
        with contextlib.suppress(HeaderlastError):
            folder.sweep()
    return True
