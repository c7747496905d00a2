from array import array

from headerlast.stream.tables.cells import Cells

def of_hashes(hashes: bytes, rows: array[int] | None, first: int) -> bytes:
    """An entry for each hash, whose place is `first` plus its row. Rows count from 0 unless they are given."""

def address_key(role: int, address: bytes) -> int:
    """The key for the 32 bytes of an address, which the 8 of a muxed id may follow."""

def of_addresses(rows: Cells, named: int, party: int, first: int) -> bytes:
    """From the rows of `Job.ADDRESSES`: an entry for each address in one of two roles, and for a muxed recipient.

    `first` is the ledger's place. The rows need the fields `POSITION`, `REASON`, `RECIPIENT` and `MUXED_ID`. Some
    entries may be repeated.
    """

def ordered(runs: list[bytes]) -> bytes:
    """The entries of all runs by key and then place, each once. Releases the GIL."""

def pack(run: bytes, block_bytes: int) -> list[tuple[int, int, bytes]]:
    """Ordered entries in blocks of up to this size, each after the key and the place of its last entry."""

def unpack(block: bytes, after: tuple[int, int], last: tuple[int, int], first_place: int) -> bytes:
    """A block's entries that lie past `after` and not past `last`, less those before `first_place`."""

def places(block: bytes, key: int) -> tuple[list[int], bool]:
    """The places of a key in a block, and if it ends with that key. Like `unpack`, it may raise `ValueError`."""

def add_fingerprints(run: bytes, first_ledger: int, sums: array[int] | memoryview) -> None:
    """Add a hash of each entry to the sum of its ledger, if `sums` has one."""
