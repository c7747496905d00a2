"""Files and folders as a source."""

import contextlib
import logging
import os
import re
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from headerlast.producers.files.forms import Item, NotLedgersError, Reader, read_content
from headerlast.producers.pumping import pump
from headerlast.stream.errors import UsageError, blame
from headerlast.stream.lcm.from_lcm import Lcm, LcmConverter
from headerlast.stream.source import Request, Send, Source
from headerlast.stream.wire.records import Network, Open, Record, in_chunks

_log = logging.getLogger("headerlast")


def open_input(path: Path | None) -> int:
    """A descriptor of a file, a FIFO or, for None, standard input."""
    # Closing any descriptor of a database would drop the locks that this process holds on it.
    real = path and (os.path.realpath(path) if os.path.islink(path) else os.fspath(path))
    if real and os.path.exists(re.sub("-(wal|shm|lock)$", "", real) + "-wal"):
        raise NotLedgersError("it belongs to a SQLite database")
    # Without O_NONBLOCK, opening a FIFO would wait for its writer and could not be cancelled.
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK) if path else os.dup(0)
    if os.isatty(fd):
        os.close(fd)
        raise UsageError("it is a terminal", hint="Pipe ledgers in, or name a file.")
    return fd


def _read(path: Path) -> Generator[Item, None, None]:
    fd = open_input(path)
    try:
        yield from read_content(
            Reader(lambda size: os.read(fd, size), rewind=lambda size: os.lseek(fd, -size, os.SEEK_CUR))
        )
    finally:
        os.close(fd)


def to_records(item: Item, converter: LcmConverter) -> Iterator[list[Record]]:
    if isinstance(item, Lcm):
        yield from in_chunks(converter.feed(item))
        return
    if converter.waiting and isinstance(item[0], Network):
        yield from in_chunks(converter.release(item[0].passphrase))
    converter.finish()  # so that records don't overtake LCMs
    yield item


class Files(Source):
    """Regular files and folders of them, taken in ledger order whatever their names."""

    finite = repeatable = True

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths

    async def produce(self, request: Request, send: Send) -> None:
        await pump(self._records(request), send, repeatable=True)

    def _records(self, request: Request) -> Generator[list[Record], None, None]:
        converter = LcmConverter(request.network, request.after)
        for path in self._in_ledger_order():
            with blame(path), contextlib.closing(_read(path)) as items:
                for item in items:
                    yield from to_records(item, converter)
        converter.finish()

    def _in_ledger_order(self) -> list[Path]:
        if len(self.paths) == 1 and self.paths[0].is_file():
            return list(self.paths)
        found = []
        for path in self.paths:
            found += self._search(path) if path.is_dir() else [(_first_ledger(path), path)]
        self.last_ledger = max(found)[0]
        return [path for _, path in sorted(found)]

    def _search(self, folder: Path) -> list[tuple[int, Path]]:
        found = []
        for path in _files_in(folder):
            try:
                found.append((_first_ledger(path), path))
            except NotLedgersError as error:
                _log.warning("skipping %s", error.message)
        if not found:
            raise NotLedgersError(f"{folder}: the folder holds no ledger files")
        return found


def _files_in(folder: Path) -> Iterator[Path]:
    """Hidden files and folders are left out, and so are links to folders."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from filter(os.path.isfile, (Path(parent, name) for name in sorted(names) if not name.startswith(".")))


def _first_ledger(path: Path) -> int:
    with blame(path), contextlib.closing(_read(path)) as items:
        for item in items:
            if isinstance(item, Lcm):
                return item.header.sequence
            for record in item:
                if isinstance(record, Open):
                    return record.sequence
    return 0
