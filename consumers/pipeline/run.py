"""One run, from a source into sinks: its options, where it begins, what it trusts, and who reads."""

import contextlib
import functools
from collections.abc import Sequence
from typing import TypedDict

from msgspec.structs import replace

from headerlast.consumers.pipeline.driver import drive, take_in
from headerlast.consumers.pipeline.engine import Engine, Step
from headerlast.consumers.pipeline.resuming import Resumption
from headerlast.consumers.pipeline.threads import Threads
from headerlast.consumers.pipeline.trust import TrustedHash
from headerlast.consumers.sink import Sink
from headerlast.consumers.summary import Summary
from headerlast.stream.errors import UsageError, require_extra
from headerlast.stream.lcm.sections import build_plans
from headerlast.stream.source import Bound, Request, Source
from headerlast.stream.tables.token import parse_token
from headerlast.stream.tasks import ByteQueue


class RunOptions(TypedDict, total=False):
    """The keywords that `read`, `follow`, `consume`, `ingest`, `read_arrow` and `export` all take.

    - `network` is a name or a passphrase. It is usually worked out.
    - `start` and `end` are ledgers, both included, or instants: from `start` and before `end`.
    - `after` is the `token` of the last ledger that you have. Whatever has no ledger of its own goes on from there.
    - `verify=False` skips the hash checks, and keeps those on shape, order, header and chain.
    - `trust` is `LEDGER:HASH`: the run ends there, and takes only ledgers that this hash vouches for.
    - `workers` is the number of threads for the checks.
    - `scheduler` spreads a lake over a Dask cluster at that address, or over `workers` processes if it is `local`.
      Workers can verify, and feed a store or a folder of tables, but no code of your own.
    - A `summary` that you pass is kept up to date during the run.
    """

    network: str | None
    start: Bound | None
    end: Bound | None
    after: str | None
    verify: bool
    trust: str | None
    workers: int | None
    scheduler: str | None
    summary: Summary | None


class Run:
    """Checks a caller's source and options at once, and reads nothing until `into` is called."""

    def __init__(self, source: Source, options: RunOptions) -> None:
        if not isinstance(source, Source):
            raise UsageError(f"a {type(source).__name__} is not a source", hint="Pass what open_source(…) returns.")
        if unknown := options.keys() - RunOptions.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        self.source, self.summary = source, options.get("summary") or Summary()
        self.request = Request.of(options.get("network"), options.get("start"), options.get("end"))
        self.scheduler, self._workers = options.get("scheduler"), options.get("workers")
        self._verify, self._trust = options.get("verify", True), options.get("trust")
        self._token = None if (after := options.get("after")) is None else parse_token(after)
        if self.scheduler:
            require_extra("dask", "distributed")
        self._gate()

    @property
    def ends(self) -> bool:
        """Whether the run is known to end by itself."""
        return self.source.finite or self.request.end is not None or self._trust is not None

    def _gate(self) -> TrustedHash | None:
        trusted = None if self._trust is None else TrustedHash(self._trust)
        if trusted and not (self._verify and self.request.end in (None, trusted.ledger)):
            raise UsageError(
                "`trust=` ends the run at its ledger and needs every check: drop `end=` and `verify=False`"
            )
        return trusted

    async def into(self, sinks: Sequence[Sink]) -> None:
        """Call this through `uninterrupted`, together with whatever opens and closes the sinks."""
        source, trusted = self.source, self._gate()
        with contextlib.closing(Threads(1 if self.scheduler else self._workers)) as threads:
            resume = functools.partial(Resumption, sinks, self.request, self._token, live=not source.finite)
            resumption = await threads.call(resume)
            engine, request = (
                Engine(resumption, self._verify, self.summary, trusted, threads.beside),
                resumption.request,
            )
            if trusted:
                if request.after and request.after.sequence >= trusted.ledger:
                    trusted.check_known(await threads.call(functools.partial(resumption.known_hashes, trusted.ledger)))
                    return
                request = replace(request, end=trusted.ledger)
                if sinks:
                    request = replace(request, start=await trusted.survey(source, request))
            if not source.finite:
                if (tip := request.after) and request.exceeds(tip.sequence + 1, tip.close_time):
                    return  # there is nothing to wait for
                await threads.call(build_plans)
            fill = functools.partial(self._fill, request, engine, threads)
            await drive(fill, engine, threads, source.stop if resumption.drains else None)
        if trusted:
            trusted.check_end(engine.previous)

    async def _fill(self, request: Request, engine: Engine, threads: Threads, queue: ByteQueue[Step]) -> None:
        """A cluster reads what the source holds now, and this process follows on from there."""
        if self.scheduler:
            from headerlast.consumers.pipeline.cluster import spread

            if last := await spread(self.source, request, engine, threads, queue, self.scheduler, self._workers):
                if self.source.finite or request.exceeds(last.sequence + 1, last.close_time):
                    return
                request = replace(request, after=last)
        await take_in(self.source, request, engine, threads, queue)
