"""Turns a source's records into the engine's steps, and starts the work on transactions at once."""

import functools
import time

from headerlast.consumers.pipeline.engine import Engine, Step, TimedClose, Work
from headerlast.consumers.pipeline.threads import Threads
from headerlast.stream.ledger.selection import Repeat, select
from headerlast.stream.source import Request, Source
from headerlast.stream.tasks import ByteQueue
from headerlast.stream.wire.records import Close, Network, Open, Record, Subscribe, TxRun, Unknown, size_of

# A smaller run costs more to hand to a worker than to do in place.
_WORKER_RUN_BYTES = 128 * 1024


async def take_in(source: Source, request: Request, engine: Engine, threads: Threads, queue: ByteQueue[Step]) -> None:
    ledger: Open | None = None
    position = 0

    async def take(records: list[Record | Repeat]) -> None:
        nonlocal ledger, position
        for record in records:
            if isinstance(record, TxRun):
                assert ledger
                size, work = size_of(record), functools.partial(engine.digest, record, ledger, position)
                queue.add(Work(threads.begin(work) if size >= _WORKER_RUN_BYTES else work), size)
                position += record.count
            elif isinstance(record, Close):
                queue.add(TimedClose(record, time.monotonic()), 0)
                engine.closes_read += 1
            elif isinstance(record, Network):
                engine.network = record.passphrase
            elif isinstance(record, Open):
                ledger, position = record, 0
                queue.add(record, 0)
            elif not isinstance(record, Unknown | Subscribe):
                queue.add(record, 0 if isinstance(record, Repeat) else size_of(record))
        await queue.room()

    await select(source, request, take, resumes=bool(engine.resumption.sinks))
