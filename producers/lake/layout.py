"""The keys of a SEP-54 data lake."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from headerlast.stream.source import FIRST_LEDGER

CONFIG_KEY = ".config.json"
# Galexie wrote the second before the standard settled on the first.
SUFFIXES = (".xdr.zst", ".xdr.zstd")
_LAST_LEDGER = 0xFFFFFFFF
# A batch's name or, with its slash, a partition's.
NAME = r"[0-9A-F]{8}--\d{1,10}(?:-\d{1,10})?(?:/|\.xdr\.zstd?)"
_PARTITION = re.compile(r"[0-9A-F]{8}--(\d{1,10})-(\d{1,10})/")
_BATCH = re.compile(r"(?:.*/)?[0-9A-F]{8}--(\d{1,10})(?:-(\d{1,10}))?\.xdr\.zstd?")


def _name(first: int, count: int) -> str:
    return f"{_LAST_LEDGER - first:08X}--{first}" + (f"-{first + count - 1}" if count > 1 else "")


def ledgers_in(key: str) -> range | None:
    """The ledgers that a batch's key names; None for any other key."""
    match = _BATCH.fullmatch(key)
    return range(max(int(match[1]), FIRST_LEDGER), int(match[2] or match[1]) + 1) if match else None


def first_batch(names: Callable[[str], Iterable[str]], after_key: str = "", folder: str = "") -> str | None:
    """The first batch whose key sorts after `after_key`, given each folder's names. A folder's ends in a slash."""
    for key in sorted(folder + name for name in names(folder)):
        if key.endswith("/"):
            if not folder and f"{key}~" > after_key and (found := first_batch(names, after_key, key)):
                return found
        elif key > after_key and ledgers_in(key):
            return key
    return None


def is_lake(folder: Path, *, follow: bool) -> bool:
    """With no `.config.json`, partitions make a lake. Loose batches can be read as files, unless they are followed."""
    if os.path.isfile(folder / CONFIG_KEY):
        return True
    try:
        names = [name for name in names_in(folder) if not name.startswith(".")]
    except OSError:
        return False
    return bool(names) and all(_PARTITION.fullmatch(name) or (follow and re.match(NAME, name)) for name in names)


def names_in(folder: Path) -> list[str]:
    return [entry.name + "/" * entry.is_dir() for entry in os.scandir(folder)]


class Layout(Struct, frozen=True, rename="camel"):
    """A lake's `.config.json`."""

    network_passphrase: str | None
    ledgers_per_batch: Annotated[int, Meta(ge=1, le=_LAST_LEDGER)]
    batches_per_partition: Annotated[int, Meta(ge=0, le=_LAST_LEDGER)]
    compression: Literal["zstd", "zst"] = "zstd"

    @classmethod
    def of_key(cls, key: str) -> "Layout | None":
        """What a batch's key shows of a lake from before `.config.json`. None if it lies deeper than a lake's do."""
        if not (ledgers := ledgers_in(key)):
            return None
        from_zero = "FFFFFFFF--0-" in key.rpartition("/")[2] or ledgers.start % len(ledgers)
        size = ledgers.stop if from_zero else len(ledgers)
        partition = _PARTITION.match(key)
        layout = cls(None, size, (int(partition[2]) - int(partition[1]) + 1) // size if partition else 1)
        return layout if key.partition(".xdr")[0] in layout.stems(ledgers.start) else None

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
