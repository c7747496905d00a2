"""Ledgers that an earlier run took from a source which can't send them again, and that nothing had vouched for yet.

Each is kept as one Zstandard frame of its records. It passes every check again in the run that takes it.
"""

import contextlib
from collections.abc import Iterable, Mapping

from headerlast.stream.compression import zstd
from headerlast.stream.errors import DataError
from headerlast.stream.wire.framing import Framer
from headerlast.stream.wire.header import Tip
from headerlast.stream.wire.records import Close, Open, Record


def frame_of(records: Iterable[Record]) -> bytes:
    return zstd.compress(b"".join(record.encode() for record in records), level=1)


class Waiting:
    def __init__(self, frames: Mapping[int, bytes]) -> None:
        self.frames = frames

    def between(self, last: Tip | None, following: Open) -> list[Record]:
        """The ledgers after `last` that the following one builds on. Any other may be forged, or is damaged."""
        found: list[Record] = []
        with contextlib.suppress(zstd.ZstdError, DataError):
            while (before := following.sequence - 1) in self.frames and before > (last.sequence if last else 0):
                match records := list(Framer().feed(zstd.decompress(self.frames[before]))):
                    case [Open() as opened, *_, Close(header=header)] if header.hash == following.previous_hash:
                        found[:0], following = records, opened
                    case _:
                        break
        return found
