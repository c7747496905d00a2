"""Where a meter is built anew: a SQLite store of its own, in a folder that also says what is being built.

It is filled by a plain `ingest`. So it resumes as any store does, and holds what a meter would hold that had been
there from the start. The real store is only read meanwhile, and its writer may go on.
"""

import contextlib
import copy
import logging
import os
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path

import msgspec

from headerlast.consumers.db.database import LockedError, NoStoreError
from headerlast.consumers.db.locations import Location, connect, is_postgres
from headerlast.consumers.db.sqlite import writers_lock
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.rollup.pruning import advance_horizons
from headerlast.consumers.store.migration.steps import state_of
from headerlast.consumers.store.opening import StoreReaders
from headerlast.stream.errors import UnavailableError
from headerlast.stream.kept_files import real_path
from headerlast.stream.source import Bound

_log = logging.getLogger("headerlast")


def folder_for(store: Location, store_name: str, meter: str, parent: Location | None) -> Path:
    """Beside a SQLite store, and for PostgreSQL in the current folder, unless `parent` is given."""
    if not (parent or is_postgres(store)):
        return Path(f"{real_path(store)}-rebuild-{meter}")
    identity = store_name if is_postgres(store) else real_path(store)
    return Path(real_path(parent or ".")) / f"headerlast-{zlib.crc32(os.fsencode(identity)):08x}-rebuild-{meter}"


class Draft:
    """One that is no longer `wanted` is deleted when it is closed."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "draft.db"
        self.wanted = True

    def state(self) -> State:
        try:
            with contextlib.closing(connect(self.path, write=False, outdated=True)) as db:
                return state_of(db)
        except NoStoreError:
            return State()

    def clear(self) -> None:
        """The WAL goes first: without its file it would be played into the next one."""
        for file in sorted(self.folder.glob("draft.db*"), reverse=True):
            file.unlink()


@contextlib.contextmanager
def open_draft(folder: Path, meter: Meter, start: Bound | None) -> Iterator[Draft]:
    """What an earlier run left is kept if it was for the same definition and start. An empty draft is not left."""
    draft, plan_file, plan = Draft(folder), folder / "plan", msgspec.json.encode([meter, start])
    with contextlib.ExitStack() as stack:
        try:
            folder.mkdir(exist_ok=True)
            stack.enter_context(writers_lock(str(plan_file), str(folder)))
            if not (plan_file.exists() and plan_file.read_bytes() == plan):
                if draft.path.exists():
                    _log.warning("an unfinished rebuild of %s had another definition or start: dropping it", meter.name)
                draft.clear()
                plan_file.write_bytes(plan)
        except LockedError:
            raise UnavailableError(f"another process is rebuilding the meter {meter.name}, in {folder}") from None
        except OSError as error:
            hint = "Name a folder that you may write to with --draft-dir."
            raise UnavailableError(f"can't keep the draft in {folder}: {error.strerror}", hint=hint) from None
        try:
            if draft.state().tip:
                with contextlib.closing(StoreReaders(draft.path)) as left:
                    left.migrate()
            yield draft
        finally:
            if not (draft.wanted and draft.state().tip):
                shutil.rmtree(folder)


def retentions(store: State) -> tuple[int, int]:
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
