"""One run, from a source into sinks: where it begins, what it trusts, and who reads."""

import contextlib
import functools
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from headerlast.consumers.pipeline.driver import Fill, drive
from headerlast.consumers.pipeline.engine import Engine
from headerlast.consumers.pipeline.intake import take_in
from headerlast.consumers.pipeline.resuming import Resumption
from headerlast.consumers.pipeline.threads import Threads
from headerlast.consumers.pipeline.trust import Trust
from headerlast.consumers.sink import Sink
from headerlast.consumers.summary import Summary
from headerlast.stream.errors import UsageError, require_extra
from headerlast.stream.lcm.sections import build_plans
from headerlast.stream.source import Request, Source


class Options(Struct, frozen=True, kw_only=True):
    """As `consume` explains them."""

    verify: bool = True
    trust: str | None = None
    workers: int | None = None
    scheduler: str | None = None


async def run(source: Source, sinks: Sequence[Sink], request: Request, options: Options, summary: Summary) -> None:
    """Call this through `uninterrupted`, together with whatever opens and closes the sinks."""
    trusted = None if options.trust is None else Trust(options.trust)
    if trusted and not (options.verify and request.end in (None, trusted.ledger)):
        raise UsageError("--trust ends the run at its ledger and needs every check: drop --end and --no-verify")
    with contextlib.closing(Threads(1 if options.scheduler else options.workers)) as threads:
        resumption = await threads.call(functools.partial(Resumption, sinks, request))
        engine, request = Engine(resumption, options.verify, summary, threads.beside), resumption.request
        if trusted:
            if request.after and request.after.sequence >= trusted.ledger:
                trusted.check_known(await threads.call(functools.partial(resumption.known_hashes, trusted.ledger)))
                return
            request, engine.vouch = replace(request, end=trusted.ledger), trusted.vouch
            if sinks:
                request = replace(request, start=await trusted.survey(source, request))
        if (tip := request.after) and not source.finite and request.exceeds(tip.sequence + 1, tip.close_time):
            return  # there is nothing to wait for
        if not source.finite:
            await threads.call(build_plans)
        fill: Fill | None = None
        if options.scheduler:
            require_extra("dask", "distributed")
            from headerlast.consumers.pipeline.backfill import plan_backfill

            fill = await plan_backfill(source, request, engine, options.scheduler, options.workers)
        fill = fill or functools.partial(take_in, source, request, engine, threads)
        await drive(fill, engine, threads, source.stop if any(sink.resumes for sink in sinks) else None)
    if trusted:
        trusted.check_end(engine.previous)
