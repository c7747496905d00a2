"""The archive's share of `Store`."""

import re

from headerlast.consumers.archive import lookup
from headerlast.consumers.db.readers import Queries
from headerlast.stream.contents.transaction import Transaction
from headerlast.stream.errors import UsageError
from headerlast.stream.lcm.to_lcm import to_lcm


def parse_hash(tx_hash: str | bytes) -> bytes:
    text = tx_hash.hex() if isinstance(tx_hash, bytes) else tx_hash.strip().lower().removeprefix("0x")
    if not re.fullmatch(r"[0-9a-f]{64}", text):
        raise UsageError(f"{text[:80]!r} is not a transaction hash: one has 64 hex digits")
    return bytes.fromhex(text)


class ArchiveQueries(Queries):
    def transaction(self, tx_hash: str | bytes) -> Transaction | None:
        """The archived transaction with this hash, or with this inner hash."""
        wanted = parse_hash(tx_hash)
        with self._readers.snapshot() as (db, state):
            return lookup.find_transaction(db, state, wanted)

    def ledger_xdr(self, sequence: int) -> bytes | None:
        """An archived ledger as a `LedgerCloseMeta`: the original bytes, if it came as one."""
        with self._readers.snapshot() as (db, state):
            if sequence not in state.archived:
                return None
            return to_lcm(lookup.ledger_records(db, state, sequence), str(state.network))
