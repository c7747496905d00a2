"""One run, from a source into sinks: its options, where it begins, what it trusts, and who reads."""

import contextlib
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

from msgspec.structs import replace

from headerlast.consumers.pipeline.driver import drive, take_in
from headerlast.consumers.pipeline.engine import Engine, Step
from headerlast.consumers.pipeline.resuming import Resumption
from headerlast.consumers.pipeline.threads import Threads
from headerlast.consumers.pipeline.trust import Trusted, list_of, names_hash, parse_trust
from headerlast.consumers.sink import Sink
from headerlast.consumers.summary import Summary
from headerlast.stream.errors import UsageError, require_extra
from headerlast.stream.lcm.from_lcm import build_plans
from headerlast.stream.limits import MIB
from headerlast.stream.source import Bound, Request, Source
from headerlast.stream.tables.ledger import parse_token
from headerlast.stream.tasks import ByteQueue


class RunOptions(TypedDict, total=False):
    """The keywords that `read`, `follow`, `consume`, `ingest`, `read_arrow` and `export` all take.

    - `network` is a name or a passphrase. It is usually worked out.
    - `start` and `end` are ledgers, both included, or instants: from `start` and before `end`.
    - `after` is the `token` of the last ledger that you have. Whatever has no ledger of its own goes on from there.
    - `verify=False` skips the hash checks, and keeps those on shape, order, header and chain.
    - `trust="validators"` holds each ledger until a later one, signed by a well-known validator of pubnet or testnet,
      vouches for it. The path of a core configuration or a `stellar.toml` gives its validators instead. `signers` is
      from how many organisations, 1 by default. `LEDGER:HASH` vouches for that ledger, and the run ends there.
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
    trust: Trusted | None
    signers: int | None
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
        self._token = None if (after := options.get("after")) is None else parse_token(after)
        self.verify, trusted, signers = options.get("verify", True), options.get("trust"), options.get("signers")
        self._ends = self.request.end is not None or names_hash(trusted)
        if trusted is None and signers is not None:
            raise UsageError("`signers=` goes with `trust=`")
        if trusted is not None and not self.verify:
            raise UsageError("`trust=` needs every check: drop `verify=False`")
        self._new_trust = None if trusted is None else parse_trust(trusted, signers, self.request, self.summary)
        # The list of validators, which no output may replace.
        self.paths = [Path(file).expanduser()] if (file := list_of(trusted)) else []
        if self.scheduler:
            require_extra("dask", "distributed")

    @property
    def ends(self) -> bool:
        """Whether the run is known to end by itself."""
        return self.source.finite or self._ends

    async def into(self, sinks: Sequence[Sink]) -> None:
        """Call this through `uninterrupted`, together with whatever opens and closes the sinks."""
        source, trust = self.source, self._new_trust() if self._new_trust else None
        _keep_buffers_mapped()
        own_thread = bool(self.scheduler) or any(sink.blocks for sink in sinks)
        with contextlib.closing(Threads(1 if self.scheduler else self._workers, own_thread=own_thread)) as threads:
            open_start = source.fills or not source.finite
            resume = functools.partial(Resumption, sinks, self.request, self._token, open_start=open_start)
            resumption = await threads.call(resume)
            request = await trust.start(source, resumption, threads) if trust else resumption.request
            if request is None or (not source.finite and _has_all(resumption.request)):
                return
            if not source.finite:
                await threads.call(build_plans)
            begin = functools.partial(threads.begin, urgent=True)
            engine = Engine(resumption, self.verify, self.summary, trust, begin)
            fill = functools.partial(self._fill, request, trust.tail if trust else 0, engine, threads)
            await drive(fill, engine, threads, source.stop if resumption.drains else None)
        if trust:
            trust.finish(engine.previous)

    async def _fill(
        self, request: Request, tail: int, engine: Engine, threads: Threads, queue: ByteQueue[Step]
    ) -> None:
        """A cluster reads what the source holds now, but for its `tail`, and this process follows on from there."""
        if self.scheduler:
            from headerlast.consumers.pipeline.cluster import spread

            wanted = replace(request, end=engine.resumption.request.end if tail else request.end, waiting=None)
            if last := await spread(self.source, wanted, tail, engine, threads, queue, self.scheduler, self._workers):
                request = replace(request, after=last)
                if not tail and (self.source.finite or _has_all(request)):
                    return
        await take_in(self.source, request, engine, threads, queue)


@functools.cache
def _keep_buffers_mapped() -> None:
    """glibc maps each buffer afresh that is larger than any that it has freed, and each page of it then costs a fault.

    That doubles the time to read a ledger. So one large buffer is freed first, whose pages are never touched.
    """
    bytes(16 * MIB)


def _has_all(request: Request) -> bool:
    """Whether the reader has the last ledger that it wants, so that there is nothing to wait for."""
    return request.after is not None and request.exceeds(request.after.sequence + 1, request.after.close_time)
