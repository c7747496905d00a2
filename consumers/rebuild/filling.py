"""Brings a draft to its store's tip: from the given source as far as that goes, and then from the store's archive.

Each ledger of a draft chains to the one before. So once the store vouches for the draft's last, it does for all.
"""

from collections.abc import Callable

import trio
from msgspec import Struct

from headerlast.consumers.db.locations import Location
from headerlast.consumers.db.readers import Readers
from headerlast.consumers.db.state import State
from headerlast.consumers.ingestion import ingest
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.rebuild.draft import Draft, retentions
from headerlast.consumers.store.source import ArchiveSource
from headerlast.consumers.store.writer import Committed
from headerlast.consumers.summary import Summary
from headerlast.stream.errors import DataError, GapError, RefusedError, gap
from headerlast.stream.source import Bound, Source

_GAP_HINT = "Give the rebuild a lake, an RPC server or files that hold them as its SOURCE, or a later --start."


class Filler(Struct, kw_only=True):
    """`old_first` is the first ledger of the meter that is replaced, and `check_first` is told of the draft's."""

    location: Location
    store: Readers
    meter: Meter
    draft: Draft
    source: Source | None
    start: Bound | None
    old_first: int | None
    check_first: Callable[[int], None]
    verify: bool
    workers: int | None
    scheduler: str | None
    summary: Summary | None
    passes: int = 0

    async def catch_up(self) -> None:
        """To the ledger that is the tip now. A later call prefers the archive, which has it before anyone else."""
        stored, built = await trio.to_thread.run_sync(self._look)
        tip, source = _last(stored), self.source
        if isinstance(self.start, int) and self.start > tip:
            raise _too_late(tip)
        spent = source and self.passes and (not source.repeatable or _last(built) + 1 in stored.archived)
        if source and not spent and _last(built) < tip:
            built = await self._read_source(source, stored, built)
        if _last(built) < tip:
            wanted = _last(built) + 1 if built.tip else self.start
            if not stored.archived:
                first = wanted if isinstance(wanted, int) else self._usual_start(stored)
                raise _missing(first, tip, "the store has its archive off")
            if isinstance(wanted, int) and max(wanted, 2) < stored.archived.start:
                raise _missing(wanted, stored.archived.start - 1, "the store's archive starts later")
            built = await self._read(ArchiveSource(self.location), self.start, stored, built)
        if not built.tip:
            raise _too_late(tip)

    def _usual_start(self, stored: State) -> int:
        return min(filter(None, (stored.first_ledger, self.old_first)))

    async def _read_source(self, source: Source, stored: State, built: State) -> State:
        """With no start, a source that begins after the usual one is read from its own first ledger."""
        start = self._usual_start(stored) if self.start is None else self.start
        try:
            return await self._read(source, start, stored, built)
        except GapError as error:
            if self.start is not None or built.tip or error.ledger != start or not source.repeatable:
                raise
        return await self._read(source, None, stored, built)

    async def _read(self, source: Source, start: Bound | None, stored: State, built: State) -> State:
        raw, hourly = retentions(stored)
        try:
            await ingest(
                source,
                self.draft.path,
                meters=[self.meter],
                raw_retention=raw,
                hourly_retention=max(hourly, raw),
                yes=True,
                archive=False,
                network=stored.network,
                start=None if built.tip else start,
                end=_last(stored),
                on_commit=self._first_only() if not built.tip else None,
                verify=self.verify,
                workers=self.workers,
                scheduler=None if self.passes else self.scheduler,
                summary=self.summary,
            )
        except GapError as error:
            error.hint = _GAP_HINT
            raise
        except DataError as error:
            if built.tip and error.ledger in (_last(built), _last(built) + 1):
                error.hint = f"If the rebuild began from a wrong source, delete {self.draft.folder} to begin anew."
            raise
        self.passes += 1
        return (await trio.to_thread.run_sync(self._look))[1]

    def _first_only(self) -> Callable[[Committed], None]:
        checks = [self.check_first]
        return lambda committed: checks.pop()(committed.ledger.sequence) if checks else None

    def _look(self) -> tuple[State, State]:
        """The store's state and the draft's. A draft that the store contradicts is dropped."""
        built = self.draft.state()
        with self.store.snapshot() as (db, stored):
            if not built.tip:
                return stored, built
            last, same = built.tip.sequence, stored.ledger(db, built.tip.sequence)
            following = stored.ledger(db, last + 1)
        known = same.header.hash if same else following.header.previous_hash if following else None
        if known not in (None, built.tip.header.hash):
            self.draft.clear()
            raise DataError(
                f"ledger {last} fails the chain check: the store has it under another hash",
                ledger=last,
                hint="The source is of another chain, such as a network that was reset. The store is unchanged.",
            )
        return stored, built


def _last(state: State) -> int:
    return state.tip.sequence if state.tip else 0


def _too_late(tip: int) -> RefusedError:
    return RefusedError(f"--start lies after ledger {tip}, which is the store's last")


def _missing(first: int, last: int, why: str) -> GapError:
    error = gap(first, last, why)
    error.hint = _GAP_HINT
    return error
