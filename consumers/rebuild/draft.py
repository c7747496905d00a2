"""Where a meter is built anew: a SQLite store of its own, in a folder that also says what is being built.

It is filled as by `ingest`, from the given source as far as that goes and then from the store's archive. So it
resumes as any store does, and holds what a meter would hold that had been there from the start. Each of its ledgers
chains to the one before, so once the store vouches for its last, it does for all. The store is only read meanwhile.
"""

import contextlib
import copy
import logging
import os
import shutil
import zlib
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import trio
from msgspec import Struct

from headerlast.consumers.archive.lookup import first_archived_since
from headerlast.consumers.db.database import LockedError, NoStoreError
from headerlast.consumers.db.locations import Location, connect, is_postgres
from headerlast.consumers.db.readers import Readers
from headerlast.consumers.db.sqlite import writers_lock
from headerlast.consumers.db.state import State
from headerlast.consumers.ingestion import fill_store
from headerlast.consumers.metering.rollup.pruning import advance_horizons
from headerlast.consumers.pipeline.run import Run, RunOptions
from headerlast.consumers.pipeline.trust import require_vouched
from headerlast.consumers.rebuild.plan import RebuildPlan
from headerlast.consumers.store.settings import Settings
from headerlast.consumers.store.source import ArchiveSource
from headerlast.stream.errors import DataError, GapError, RefusedError, UnavailableError, gap
from headerlast.stream.kept_files import real_path
from headerlast.stream.source import FIRST_LEDGER, Bound, Source

_log = logging.getLogger("headerlast")
_GAP_HINT = "Give the rebuild a lake, an RPC server or files that hold them as its source, or a later `start=`."


def folder_for(store: Location, store_name: str, meter: str, parent: Location | None) -> Path:
    """A draft's folder is in `parent`, or else beside a SQLite store, or for PostgreSQL in the current folder."""
    if not (parent or is_postgres(store)):
        return Path(f"{real_path(store)}-rebuild-{meter}")
    identity = store_name if is_postgres(store) else real_path(store)
    return Path(real_path(parent or ".")) / f"headerlast-{zlib.crc32(os.fsencode(identity)):08x}-rebuild-{meter}"


class Draft:
    """A draft's files. They are deleted at the end of `open_draft` unless they are still `wanted`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "draft.db"
        self.wanted = True

    def state(self) -> State:
        try:
            with contextlib.closing(connect(self.path, write=False)) as db:
                return State.load(db)
        except NoStoreError:
            return State()

    def clear(self) -> None:
        """The WAL goes first: without its file it would be played into the next one."""
        for file in sorted(self.folder.glob("draft.db*"), reverse=True):
            file.unlink()


@contextlib.contextmanager
def open_draft(folder: Path, plan: RebuildPlan) -> Iterator[Draft]:
    """What an earlier run left is kept if it was for the same plan. An empty draft is not left."""
    draft, plan_file, identity = Draft(folder), folder / "plan", plan.identity()
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(exist_ok=True)
            stack.enter_context(writers_lock(str(plan_file), str(folder)))
            if not (plan_file.exists() and plan_file.read_bytes() == identity):
                if draft.path.exists():
                    _log.warning(
                        "an unfinished rebuild of %s had another definition or start: dropping it", plan.meter.name
                    )
                draft.clear()
                plan_file.write_bytes(identity)
        except LockedError:
            raise UnavailableError(f"another process is rebuilding the meter {plan.meter.name}, in {folder}") from None
        except OSError as error:
            hint = "Name a folder that you may write to with `draft_dir=`."
            raise UnavailableError(f"can't keep the draft in {folder}: {error.strerror}", hint=hint) from None
        try:
            yield draft
        finally:
            if not (draft.wanted and draft.state().tip):
                shutil.rmtree(folder)


class Filler(Struct):
    """Brings a draft to the tip of the store at `location`. The `options` are those of each run that reads."""

    location: Location
    store: Readers
    plan: RebuildPlan
    draft: Draft
    source: Source | None
    options: RunOptions
    _passes: int = 0
    _reviewed: bool = False

    async def catch_up(self) -> None:
        """To the ledger that is the tip now. A later call prefers the archive, which has it before anyone else."""
        if not self._reviewed:
            await trio.to_thread.run_sync(self._review)
        stored, built = await trio.to_thread.run_sync(self._look)
        tip, source, start = _last(stored), self.source, self.plan.start
        if isinstance(start, int) and start > tip:
            raise _too_late(tip)
        spent = source and self._passes and (not source.repeatable or _last(built) + 1 in stored.archived)
        if source and not spent and _last(built) < tip:
            built = await self._read_source(source, stored, built)
        if _last(built) < tip:
            wanted = _last(built) + 1 if built.tip else start
            if not stored.archived:
                first = wanted if isinstance(wanted, int) else self._usual_start(stored)
                vouching = " It must also hold a later ledger that vouches for them." * bool(self.options.get("trust"))
                raise gap(first, tip, "the store has its archive off", _GAP_HINT + vouching)
            if isinstance(wanted, int) and max(wanted, FIRST_LEDGER) < stored.archived.start:
                raise gap(wanted, stored.archived.start - 1, "the store's archive starts later", _GAP_HINT)
            start = await trio.to_thread.run_sync(self._in_archive, start)
            built = await self._read(ArchiveSource(self.location), start, stored, built)
        if not built.tip:
            raise _too_late(tip)

    def _review(self) -> None:
        """What an earlier run left is of no use if it starts too late, or if the store was put back behind it."""
        self._reviewed, left = True, self.draft.state()
        if left.tip and (left.tip.sequence > self.plan.tip or self._shortfall(left)):
            self.draft.clear()
        elif left.tip:
            _log.info("the rebuild of %s goes on after ledger %d", self.plan.meter.name, left.tip.sequence)

    def _shortfall(self, built: State) -> RefusedError | None:
        with self.store.snapshot() as (db, stored):
            return self.plan.shortfall(db, stored, built)

    def _in_archive(self, start: Bound | None) -> Bound | None:
        """A rebuild from a time takes what the archive has of it. The plan tells whether that is enough."""
        if not isinstance(start, datetime):
            return start
        with self.store.snapshot() as (db, stored):
            return first_archived_since(db, stored, int(start.timestamp())) or start

    def _usual_start(self, stored: State) -> int:
        old = self.plan.old
        return min(filter(None, (stored.first_ledger, old.ledgers.start if old else None)))

    async def _read_source(self, source: Source, stored: State, built: State) -> State:
        """Unless a ledger is given as the start, a source that begins after it is read from its own first ledger."""
        start = self.plan.start or self._usual_start(stored)
        try:
            return await self._read(source, start, stored, built)
        except GapError as error:
            later = source.finite if isinstance(start, datetime) else not self.plan.start and error.ledger == start
            if built.tip or not (later and source.repeatable):
                raise
        return await self._read(source, None, stored, built)

    async def _read(self, source: Source, start: Bound | None, stored: State, built: State) -> State:
        unchecked, (raw, hourly) = not built.tip, _retentions(stored)

        def check_first(committed: object) -> None:
            nonlocal unchecked
            if unchecked and (refusal := self._shortfall(self.draft.state())):
                self.draft.wanted = False
                raise refusal
            unchecked = False

        if not built.tip:
            await trio.to_thread.run_sync(self._prepare)
        options = self.options | RunOptions(
            network=stored.network, start=None if built.tip else start, end=_last(stored)
        )
        if source is not self.source:
            options |= RunOptions(trust=None, signers=None)
        if self._passes:
            options["scheduler"] = None
        run, settings = Run(source, options), Settings(raw=raw, hourly=max(hourly, raw), archive=False, yes=True)
        try:
            await fill_store(run, self.draft.path, settings, on_commit=check_first)
        except GapError as error:
            raise _with_hint(error, _GAP_HINT) from None
        except DataError as error:
            if not (built.tip and error.ledger in (_last(built), _last(built) + 1)):
                raise
            hint = f"If the rebuild began from a wrong source, delete {self.draft.folder} to begin anew."
            raise _with_hint(error, hint) from None
        if not built.tip:
            require_vouched(run.summary)
        self._passes += 1
        return (await trio.to_thread.run_sync(self._look))[1]

    def _prepare(self) -> None:
        self.draft.clear()
        with contextlib.closing(connect(self.draft.path, write=True)) as db:
            self.plan.prepare(db)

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


def _retentions(store: State) -> tuple[int, int]:
    """The raw and hourly retentions under which a draft keeps all that the store would have kept.

    They are the store's own, unless one was shortened after its last ledger.
    """
    assert store.tip
    now, kept, moved = store.tip.close_time, store.metering, copy.copy(store.metering)
    advance_horizons(moved, now)
    return (
        kept.raw_retention if moved.raw_horizon == kept.raw_horizon else now - kept.raw_horizon,
        kept.hourly_retention if moved.hour_horizon == kept.hour_horizon else now - kept.hour_horizon,
    )


def _with_hint(error: DataError, hint: str) -> DataError:
    """The same facts, with what to do about them in a rebuild."""
    own = type(error)(error.message, ledger=error.ledger, offset=error.offset, hint=hint)
    if isinstance(own, GapError) and isinstance(error, GapError):
        own.last = error.last
    return own


def _last(state: State) -> int:
    return state.tip.sequence if state.tip else 0


def _too_late(tip: int) -> RefusedError:
    return RefusedError(f"`start=` lies after ledger {tip}, which is the store's last")
