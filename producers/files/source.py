"""Files, folders, FIFOs and standard input as a source."""

import contextlib
import logging
import os
import re
import sys
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from headerlast.producers.files.content import Item, read_content
from headerlast.producers.files.lcm_forms import NotLedgersError
from headerlast.producers.files.reader import pump, read_fd
from headerlast.stream.errors import CutShortError, UnavailableError, UsageError, blame
from headerlast.stream.lcm.from_lcm import Lcm, LcmConverter
from headerlast.stream.source import Request, Send, Source
from headerlast.stream.wire.records import Goodbye, Network, Open, Reason, Record, in_chunks

_log = logging.getLogger("headerlast")
_BREAK: list[Record] = [Goodbye(Reason.FINISHED)]


def _read(path: Path | None) -> Generator[Item, None, None]:
    with blame(path or "standard input"):
        # Closing any descriptor of a database would drop the locks that this process holds on it.
        if path and os.path.exists(re.sub("-(wal|shm|lock)$", "", os.path.realpath(path)) + "-wal"):
            raise NotLedgersError("it belongs to a SQLite database")
        # Without O_NONBLOCK, opening a FIFO would wait for its writer and could not be cancelled.
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK) if path else os.dup(0)
        try:
            if os.isatty(fd):
                raise UsageError("it is a terminal", hint="Pipe ledgers in, or name a file.")
            yield from read_content(read_fd(fd))
        finally:
            os.close(fd)


def _convert(path: Path | None, converter: LcmConverter) -> Iterator[list[Record]]:
    with contextlib.closing(_read(path)) as items:
        for item in items:
            if isinstance(item, Lcm):
                with blame(path or "standard input"):
                    yield from in_chunks(converter.feed(item))
                continue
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
        await pump(self._records(request), send)

    def _records(self, request: Request) -> Generator[list[Record], None, None]:
        converter = LcmConverter(request.network, request.after)
        for path in self._in_ledger_order():
            yield from _convert(path, converter)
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
        for path in sorted(folder.rglob("*")):
            if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts):
                try:
                    found.append((_first_ledger(path), path))
                except NotLedgersError as error:
                    _log.warning("skipping %s", error.message)
        if not found:
            raise NotLedgersError(f"{folder}: the folder holds no ledger files")
        return found


def _first_ledger(path: Path) -> int:
    with contextlib.closing(_read(path)) as items:
        for item in items:
            if isinstance(item, Lcm):
                return item.header.sequence
            for record in item:
                if isinstance(record, Open):
                    return record.sequence
    return 0


class Pipe(Source):
    """A FIFO, or standard input if `path` is None. With `follow`, a FIFO outlives each of its writers."""

    def __init__(self, path: Path | None, *, follow: bool = False) -> None:
        if path is None and sys.__stdin__ is None:
            raise UnavailableError("can't read standard input: it is closed")
        self.path = path
        self._follow = follow and path is not None and path.resolve().is_fifo()  # an unnamed pipe has one writer

    async def produce(self, request: Request, send: Send) -> None:
        await pump(self._records(request), send)

    def _records(self, request: Request) -> Generator[list[Record], None, None]:
        converter = LcmConverter(request.network, request.after)
        while self._follow:
            try:
                yield from _convert(self.path, converter)
            except (CutShortError, NotLedgersError) as error:
                _log.warning("%s", error.message)
            _log.info("the writer of %s has gone; waiting for the next", self.path)
            self.reconnects += 1
            yield _BREAK
        yield from _convert(self.path, converter)
        converter.finish()
