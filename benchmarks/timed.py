"""Times `verify` and `ingest` in a process that stays up, so that start-up is left out. Any release can run this.

Each line of standard input is a job, as JSON, and gets a line with its seconds on the clock and of CPU. They run
from when the source is first read until the last ledger is verified, or is durable in the store.
"""

import functools
import json
import sys
import time

import trio

from headerlast.cli.running import tune_memory
from headerlast.consumers import consume, ingest
from headerlast.producers import open_source
from headerlast.stream import Request, Source
from headerlast.stream.source import Send


def now() -> tuple[float, float]:
    return time.perf_counter(), time.process_time()


class Clocked(Source):
    finite = True

    def __init__(self, source: Source) -> None:
        self.source = source

    async def produce(self, request: Request, send: Send) -> None:
        self.began = now()
        await self.source.produce(request, send)


def timed(source: str, db: str | None = None, workers: int | None = None) -> list[float]:
    clocked, commits = Clocked(open_source(source)), []
    store = {"db": db, "meters": ["inflow"], "on_commit": lambda _: commits.append(now())}
    trio.run(functools.partial(functools.partial(ingest, **store) if db else consume, clocked, workers=workers))
    return [end - start for start, end in zip(clocked.began, commits[-1] if db else now())]


if __name__ == "__main__":
    tune_memory()
    for line in sys.stdin:
        print(json.dumps(timed(**json.loads(line))), flush=True)
