"""Tables as a folder of Parquet files. Each table is a sink of its own, so each goes on from its own last file."""

import contextlib
from collections.abc import Sequence

import trio
from msgspec import Struct
from msgspec.structs import replace

from headerlast.consumers.export.folder import OWN, Folder
from headerlast.consumers.export.places import open_place
from headerlast.consumers.export.records import Scope
from headerlast.consumers.export.rolling import Rolling
from headerlast.consumers.export.tables import Table
from headerlast.consumers.export.tally import Tally
from headerlast.consumers.pipeline.run import Options, run
from headerlast.consumers.sink import ClosedSink, Position, Waits
from headerlast.stream.errors import DataError, UsageError, require_extra
from headerlast.stream.networks import name_of
from headerlast.stream.source import Request, Source
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.tasks import open_nursery

_AGE_CHECK_SECONDS = 0.5


class FileLimits(Struct, frozen=True):
    """A file is closed after the ledger that takes it to `size` bytes, or once it has been open for `age` seconds."""

    size: int
    age: float


class _Series(ClosedSink):
    resumes = True

    def __init__(self, folder: Folder, table: Table, at: Position | None, owed: int | None, rolling: Rolling) -> None:
        self._folder, self.table, self._at, self._owed, self.rolling = folder, table, at, owed, rolling
        self._begun = at is not None

    def position(self) -> Position | None:
        return self._at

    def owed(self) -> int | None:
        return self._owed

    def take(self, ledger: Ledger) -> Waits:
        if not self._begun:
            self._folder.begin(self.table.name, ledger.network, ledger.header)
            self._begun = True
        self.rolling.add(ledger)
        return ()


def _resume(
    folder: Folder, tables: Sequence[Table], request: Request, file_bytes: int, tally: Tally
) -> tuple[list[_Series], Request]:
    folder.sweep()
    settings = folder.settings()
    # A table without a file begins where it once began, or else where the folder did.
    first = min((one.first_ledger for one in settings.values()), default=None)
    sinks = []
    for table in tables:
        own = settings.get(table.name)
        rolling = Rolling(
            folder, table, file_bytes, folder.key_for, lambda file: tally.rows.update({file.table: file.rows})
        )
        sinks.append(
            _Series(folder, table, folder.position(table.name, own), own.first_ledger if own else first, rolling)
        )
    for network in {one.network for one in settings.values()}:
        if request.network not in (None, network):
            raise DataError(f"wrong network: {folder.place.name} belongs to {name_of(network)}")
        request = replace(request, network=network)
    if request.start is None and not any(sink.position() for sink in sinks):
        request = replace(request, start=min(filter(None, (sink.owed() for sink in sinks)), default=None))
    return sinks, request


async def export_folder(
    source: Source,
    tables: Sequence[Table],
    scope: Scope,
    target: str,
    limits: FileLimits,
    request: Request,
    options: Options,
    tally: Tally,
) -> None:
    """Bad input or a cancellation still closes the open files, with the verified ledgers that they hold."""
    if options.scheduler:
        require_extra("dask", "distributed")
        if options.trust:
            raise UsageError("an export takes one of --trust and --scheduler")
    folder = Folder(open_place(target), scope)
    with folder.place.claim(OWN, *(table.name for table in tables)):
        sinks, request = await trio.to_thread.run_sync(
            _resume, folder, tables, request, limits.size, tally, abandon_on_cancel=True
        )
        if options.scheduler:
            from headerlast.consumers.export.spreading import export_spread

            named = {sink.table.name: sink for sink in sinks}
            if await export_spread(source, folder, named, limits.size, request, options, tally):
                return
        with contextlib.ExitStack() as closing:
            for sink in sinks:
                closing.callback(sink.rolling.close)
            async with open_nursery() as nursery:
                nursery.start_soon(_close_old, sinks, limits.age)
                await run(source, sinks, request, replace(options, scheduler=None), tally.summary)
                nursery.cancel_scope.cancel()


async def _close_old(sinks: Sequence[_Series], age: float) -> None:
    """Apart from the pipeline, so that a source which falls silent leaves no rows waiting."""
    while True:
        await trio.sleep(_AGE_CHECK_SECONDS)
        for sink in sinks:
            await trio.to_thread.run_sync(sink.rolling.close, age)
