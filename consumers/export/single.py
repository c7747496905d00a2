"""One table as one file, or as a stream such as standard output."""

import contextlib
import os
import secrets
import sys
from collections.abc import Iterator
from typing import IO

from headerlast.consumers.export.encoders import Encoder, encoder_of
from headerlast.consumers.export.places import place_of_file
from headerlast.consumers.export.records import Scope
from headerlast.consumers.export.tables import Table
from headerlast.consumers.export.tally import Tally
from headerlast.consumers.pipeline.run import Options, run
from headerlast.consumers.sink import ClosedSink, Waits
from headerlast.stream.errors import DataError
from headerlast.stream.source import Request, Source
from headerlast.stream.tables.ledger import Ledger


class _Rows(ClosedSink):
    def __init__(self, table: Table, scope: Scope, encoder: Encoder, file: IO[bytes], tally: Tally) -> None:
        self._table, self._scope, self._encoder, self._file, self._tally = table, scope, encoder, file, tally

    def take(self, ledger: Ledger) -> Waits:
        for chunk in self._table.chunks(ledger, self._scope):
            self._encoder.write(chunk)
            self._tally.rows[self._table.name] += len(chunk[0])
        self._file.flush()  # a pipe's reader gets each ledger as it closes
        return ()


def is_stream(target: str) -> bool:
    """Standard output, a FIFO or a device. None of these can be replaced by a finished file."""
    if target in ("-", "/dev/stdout"):
        return True
    return os.path.exists(target) and not (os.path.isfile(target) or os.path.isdir(target))


@contextlib.contextmanager
def _opened(target: str) -> Iterator[IO[bytes]]:
    if target in ("-", "/dev/stdout"):
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    place, key = place_of_file(target)
    with place.failures():
        if is_stream(target):
            with open(target, "wb") as stream:
                yield stream
            return
        place.probe(partial := f".{key[:40]}.{secrets.token_hex(4)}.partial")
        draft = place.draft(partial)
        try:
            yield draft
            place.publish(draft, key)
        finally:
            place.discard(draft)


async def export_file(
    source: Source, table: Table, scope: Scope, target: str, form: str, request: Request, options: Options, tally: Tally
) -> None:
    """A failure or a cancellation leaves the target as it was, unless that is a stream."""
    new_encoder = encoder_of(form)
    with _opened(target) as file:
        encoder = new_encoder(table, file)
        try:
            await run(source, [_Rows(table, scope, encoder, file, tally)], request, options, tally.summary)
            if not tally.summary.ledgers:
                raise DataError("the source holds no ledger to export")
            encoder.finish()
        finally:
            encoder.abandon()
