"""From a source to your own consumers."""

import functools

from headerlast.consumers.consumer import Consumer
from headerlast.consumers.pipeline.adapter import Adapter
from headerlast.consumers.pipeline.run import Options, run
from headerlast.consumers.summary import Summary
from headerlast.stream.interrupts import require_trio, uninterrupted
from headerlast.stream.source import Bound, Request, Source


async def consume(
    source: Source,
    *consumers: Consumer,
    network: str | None = None,
    start: Bound | None = None,
    end: Bound | None = None,
    verify: bool = True,
    trust: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    summary: Summary | None = None,
) -> Summary:
    """Read a source to its end, verify each ledger, and tell the consumers. With none, this only verifies.

    `start` and `end` are ledgers, both included, or instants: from `start` and before `end`. `verify=False`
    skips the hash checks, and keeps those on shape, order, header and chain. `trust` is `LEDGER:HASH`: the run
    ends there, and consumers get only ledgers that this hash vouches for. `scheduler` spreads a lake over a
    Dask cluster at that address, or over `workers` processes if it is `local`. A `summary` that you pass is
    kept up to date during the run.

    A failure, cancellation or Ctrl-C aborts the pending ledger, and keeps all that closed before it. Where a
    consumer has a cursor, a cancelled run first takes the whole ledgers that a pipe still holds.
    """
    require_trio("consume")
    request, summary = Request.of(network, start, end), summary or Summary()
    options = Options(verify=verify, trust=trust, workers=workers, scheduler=scheduler)
    await uninterrupted(functools.partial(run, source, list(map(Adapter, consumers)), request, options, summary))
    return summary
