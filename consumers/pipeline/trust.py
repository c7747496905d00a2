"""Holds an untrusted source to one ledger hash, which vouches for that ledger and all before it."""

import re

from headerlast.consumers.pipeline.engine import Extract, Gate
from headerlast.consumers.sink import Buffered
from headerlast.stream.errors import DataError, RefusedError, UsageError
from headerlast.stream.ledger.chain import check_chain
from headerlast.stream.ledger.selection import Repeat, select
from headerlast.stream.source import Request, Source
from headerlast.stream.tables.ledger import Ledger
from headerlast.stream.wire.header import Tip
from headerlast.stream.wire.records import Close, Record

_HASH_BYTES = 32


class TrustedHash(Gate):
    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"([0-9]{1,10}):([0-9a-fA-F]{64})", text.strip())
        if not match:
            raise UsageError(f"{text!r} is not LEDGER:HASH", hint="Give a ledger number and 64 hex digits.")
        self.ledger, self._hash = int(match[1]), bytes.fromhex(match[2])
        self._first = self.ledger
        self._vouched: bytearray | None = None  # the hash of each ledger from the first

    async def survey(self, source: Source, request: Request) -> int:
        """Follow the headers to the trusted one, before anything is committed. Return the first ledger."""
        if not source.repeatable:
            raise UsageError(
                "`trust=` with a hash reads the source twice, and a pipe or socket can't be read again",
                hint="Save it first: headerlast convert SOURCE -o FILE",
            )
        last, hashes = request.after, bytearray()

        async def follow(records: list[Record | Repeat]) -> None:
            nonlocal last
            for record in records:
                if isinstance(record, Close):
                    check_chain(last, record.header.sequence, record.header.previous_hash)
                    last = record.header
                    hashes.extend(last.hash)

        await select(source, request, follow, resumes=True)
        self.check_end(last)
        self._first, self._vouched = self.ledger + 1 - len(hashes) // _HASH_BYTES, hashes
        return self._first

    def admit(self, ledger: Ledger, buffered: Buffered[Extract]) -> list[Buffered[Extract]]:
        sequence = ledger.sequence
        if not ledger.tx_set_checked:
            raise _failed(sequence, "it has no TX_SET record, so nothing covers its signatures and base fees")
        at = (sequence - self._first) * _HASH_BYTES
        if self._vouched is not None and (at < 0 or self._vouched[at : at + _HASH_BYTES] != ledger.hash):
            raise _failed(sequence, "the source changed it between the two passes")
        return [buffered]

    def check_end(self, last: Tip | None) -> None:
        if last is None or last.sequence != self.ledger:
            raise _failed(self.ledger, "the source ends before it" if last else "the source does not reach back to it")
        self.check_known({last.hash})

    def check_known(self, hashes: set[bytes]) -> None:
        if not hashes:
            raise RefusedError(
                f"ledger {self.ledger} is older than any whose hash is still kept", hint="Trust a later one."
            )
        if wrong := hashes - {self._hash}:
            raise _failed(self.ledger, f"its hash is {wrong.pop().hex()}, not the trusted one")


def _failed(sequence: int, cause: str) -> DataError:
    return DataError(f"ledger {sequence} fails the trust check: {cause}", ledger=sequence)
