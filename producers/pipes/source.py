"""A FIFO, standard input or a growing file as a source."""

import contextlib
import logging
import os
import stat
import sys
import threading
from collections.abc import Generator, Iterator
from pathlib import Path

from headerlast.producers.files.forms import NotLedgersError, read_content
from headerlast.producers.files.pumping import pump
from headerlast.producers.files.reader import Reader
from headerlast.producers.files.source import open_input, to_records
from headerlast.producers.pipes.inlet import Inlet
from headerlast.producers.pipes.splices import Splices
from headerlast.stream.errors import CutShortError, DataError, UnavailableError, blame
from headerlast.stream.lcm.from_lcm import LcmConverter
from headerlast.stream.source import Request, Send, Source
from headerlast.stream.wire.records import Goodbye, Reason, Record

_log = logging.getLogger("headerlast")


def can_follow(path: Path) -> bool:
    """Whether it is a FIFO, or a file in a form whose ledgers can be read as they come: marked LCMs or records."""
    if not path.is_file():
        return path.resolve().is_fifo()  # an unnamed pipe has one writer
    with blame(path), open(open_input(path), "rb") as file:
        head = file.read(8)
    return not head or 0x80 <= head[0] <= 0x90 or head.startswith((b"HL\0", b"\0\0\0\0\0\0\0\x38"))


class Pipe(Source):
    """Reads `path`, or standard input if that is None. With `follow`, it outlives each of its writers."""

    def __init__(self, path: Path | None, *, follow: bool = False) -> None:
        if path is None and sys.__stdin__ is None:
            raise UnavailableError("can't read standard input: it is closed")
        self.path = path
        self._name = path or "standard input"
        self.follow = follow
        self._stopping = threading.Event()

    def stop(self) -> bool:
        with contextlib.suppress(OSError):  # a FIFO is still read once its name has gone
            if stat.S_ISREG(os.stat(self.path or 0).st_mode):
                return False
        self._stopping.set()
        return True

    async def produce(self, request: Request, send: Send) -> None:
        try:
            await pump(self._records(LcmConverter(request.network, request.after)), send)
        finally:
            self._stopping.clear()

    def _records(self, converter: LcmConverter) -> Generator[list[Record], None, None]:
        with blame(self._name), contextlib.closing(Inlet(self.path, self.follow, self._stopping)) as inlet:
            if self.follow and self.path and self.path.is_file():
                _log.warning("%s is a regular file, not a FIFO: it is followed, and nothing empties it", self.path)
            while True:
                yield from self._one_writer(inlet, converter)
                if inlet.stopped or not self.follow:
                    break
                _log.info("the writer of %s has gone; waiting for the next", self.path)
                self.reconnects += 1
                yield [Goodbye(Reason.FINISHED)]
                inlet.next_writer()
        if not inlet.stopped:
            converter.finish()
        elif converter.waiting:
            _log.warning(
                "dropped the ledgers so far, since they hold nothing to tell their network by: pass `network=`"
            )

    def _one_writer(self, inlet: Inlet, converter: LcmConverter) -> Iterator[list[Record]]:
        splices = Splices(inlet.read)
        while True:
            try:
                for item in read_content(Reader(splices.read)):
                    splices.accept()
                    yield from to_records(item, converter)
                return
            except DataError as error:
                if splices.resume(patient=self.follow):
                    _log.warning("%s: dropped a piece of a ledger, and went on from the next one's start", self._name)
                    yield [Goodbye(Reason.FINISHED)]
                    continue
                unfinished = splices.partial or (isinstance(error, CutShortError | NotLedgersError) and splices.ended)
                if not (unfinished and (self.follow or inlet.stopped)):
                    raise
                if not inlet.stopped:
                    _log.warning("%s: %s", self._name, error.message)
                yield [Goodbye(Reason.FINISHED)]
                return
