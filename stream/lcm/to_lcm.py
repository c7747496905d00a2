"""Records back to `LedgerCloseMeta`, byte for byte if they came from one."""

from collections.abc import Iterable
from itertools import chain

from headerlast.stream import limits
from headerlast.stream.errors import DataError
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.wire.records import Close, Eviction, Legacy, Open, Record, Tx, TxRun, TxSet, Upgrade
from headerlast.stream.xdr import pack
from headerlast.stream.xdr.pack import ONE, ZERO

_LAST_FRAGMENT = 0x80000000


def mark(lcm: bytes) -> bytes:
    """An LCM with the record mark (RFC 5531) that core writes before it."""
    return pack.u32(_LAST_FRAGMENT | len(lcm)) + lcm


def history_entry(close: Close) -> bytes:
    """The ledger's `LedgerHeaderHistoryEntry`."""
    return close.header.hash + close.header.xdr + ZERO


def to_lcm(records: Iterable[Record], network: str) -> bytes:
    """The LCM of one whole ledger, given as its records from OPEN to CLOSE."""
    opened, *middle, close = records
    assert isinstance(opened, Open) and isinstance(close, Close)

    def refused(cause: str) -> DataError:
        return DataError(f"ledger {opened.sequence} can't be written as an LCM: {cause}", ledger=opened.sequence)

    hashes: list[bytes] = []
    transactions: list[Tx] = []
    for run in middle:
        if isinstance(run, TxRun):
            hashes += map(Columns(run, opened, len(hashes), network, check_events=False).hash, range(run.count))
            transactions += run
    tx_set = next((record for record in middle if isinstance(record, TxSet)), None)
    if tx_set is None:
        raise refused("it has no TX_SET record")
    if sorted(chain.from_iterable(c.positions for c in tx_set.components())) != list(range(len(hashes))):
        raise refused("its tx set doesn't name each TX record once")
    is_legacy = tx_set.legacy is not None
    legacy = next((record for record in middle if isinstance(record, Legacy)), Legacy(0 if is_legacy else 2, True))
    evicted = [key for record in middle if isinstance(record, Eviction) for key in record.keys]
    version = legacy.version
    if (version == 0) != is_legacy:
        raise refused("LEGACY's version does not fit the kind of tx set")
    if (version == 0 and evicted) or (version < 2 and any(tx.refund_changes != ZERO for tx in transactions)):
        raise refused(f"version {version} has no room for its evictions or refunds")

    parts = [pack.u32(version)]
    if version:
        parts.append(ONE + ZERO + pack.i64(close.write_fee) if legacy.has_write_fee else ZERO)
    previous_hash, *lists = tx_set.preimage(opened.previous_hash, [tx.envelope for tx in transactions])
    count = pack.u32(len(hashes))
    parts += history_entry(close), previous_hash, count if is_legacy else b"", *lists, count
    for tx_hash, tx in zip(hashes, transactions):
        own = tx_hash, tx.result, tx.fee_changes, tx.meta
        parts += (ZERO, *own, tx.refund_changes) if version == 2 else own
    parts += pack.array([r.upgrade + r.changes for r in middle if isinstance(r, Upgrade)]), legacy.scp_info
    if version:
        parts += pack.u64(close.live_state_bytes), pack.array(evicted), ZERO if version == 1 else b""
    if sum(map(len, parts)) > limits.MAX_LCM_BYTES:
        raise refused("it would be over the limit of 256 MiB")
    return b"".join(parts)
