"""The keys of a SEP-54 data lake."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct

CONFIG_KEY = ".config.json"
# Galexie wrote the second before the standard settled on the first.
SUFFIXES = (".xdr.zst", ".xdr.zstd")
# Ledger 1 has no meta.
FIRST_LEDGER = 2
_LAST_LEDGER = 0xFFFFFFFF
_BATCH = re.compile(r"(?:.*/)?[0-9A-F]{8}--(\d{1,10})(?:-(\d{1,10}))?\.xdr\.zstd?")


def _name(first: int, count: int) -> str:
    return f"{_LAST_LEDGER - first:08X}--{first}" + (f"-{first + count - 1}" if count > 1 else "")


def ledgers_in(key: str) -> range | None:
    """The ledgers that a batch's key names; None for any other key."""
    match = _BATCH.fullmatch(key)
    return range(max(int(match[1]), FIRST_LEDGER), int(match[2] or match[1]) + 1) if match else None


class Layout(Struct, frozen=True, rename="camel"):
    """A lake's `.config.json`."""

    network_passphrase: str
    ledgers_per_batch: Annotated[int, Meta(ge=1, le=_LAST_LEDGER)]
    batches_per_partition: Annotated[int, Meta(ge=0, le=_LAST_LEDGER)]
    compression: Literal["zstd", "zst"] = "zstd"

    def batch_of(self, ledger: int) -> range:
        first = ledger - ledger % self.ledgers_per_batch
        return range(first, first + self.ledgers_per_batch)

    def stems(self, ledger: int) -> list[str]:
        """The keys, less their suffix, that a ledger's batch may have. Newer ledgers sort first."""
        size = self.ledgers_per_batch * self.batches_per_partition
        folder = _name(ledger - ledger % size, size) + "/" if self.batches_per_partition > 1 else ""
        batch = self.batch_of(ledger)
        # The very first batch is named from 0 by Galexie, and from 2 by the standard.
        firsts = [batch.start] + [FIRST_LEDGER] * (batch.start < FIRST_LEDGER < batch.stop)
        return [folder + _name(first, batch.stop - first) for first in firsts]
