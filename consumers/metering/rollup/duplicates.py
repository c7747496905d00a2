"""Remembers a meter's recent readings, so that one which is sent again counts once.

A fingerprint is 16 bytes: a reading's series and timestamp, and its value mixed with a digest of its source. Each
ledger adds a row of them for each meter. They are read back only when a reading comes that is not its series' latest.
"""

from array import array
from collections.abc import Mapping

from headerlast.consumers.db.database import Database
from headerlast.consumers.metering.buckets import DAY
from headerlast.consumers.metering.meter import Meter
from headerlast.consumers.metering.rollup.loops import FingerprintRing, MeterChecks

# Enough for a gateway that sends a weekend again. So many readings take 34 MB once they are read back.
REMEMBERED_SECONDS, REMEMBERED_READINGS = 3 * DAY, 1_000_000
_FINGERPRINT_BYTES = 16
# Old rows are deleted in every so many ledgers, and rows are read so many at a time.
_PRUNE_LEDGERS, _ROWS_AT_ONCE = 64, 256


def _ids(meter: int) -> tuple[int, int]:
    """A row's id is its meter and its ledger."""
    return meter << 32, meter + 1 << 32


def remembered_since(meter: Meter, close_time: int) -> int:
    """What came earlier than the meter's lateness allows would be rejected as late anyway."""
    lateness = REMEMBERED_SECONDS if meter.lateness is None else meter.lateness + meter.earliness
    return close_time - min(lateness, REMEMBERED_SECONDS)


def load(db: Database, meter: int, since: int) -> FingerprintRing:
    (first, end), rows, size = _ids(meter), [], 0
    sql = "SELECT id, time, data FROM fingerprints WHERE id >= ? AND id < ? AND time >= ? ORDER BY id DESC LIMIT ?"
    while size < REMEMBERED_READINGS * _FINGERPRINT_BYTES and (some := db.query(sql, first, end, since, _ROWS_AT_ONCE)):
        rows += some
        size, end = size + sum(len(data) for _, _, data in some), some[-1][0]
    ring = FingerprintRing(REMEMBERED_READINGS)
    for _, time, data in reversed(rows):
        ring.extend(data, time)
    return ring


def save(db: Database, meter: int, checks: MeterChecks, ledger: int, close_time: int) -> None:
    first, end = _ids(meter)
    if checks.fingerprints:
        db.insert("fingerprints", [(first + ledger, close_time, bytes(checks.fingerprints))])
        if checks.ring:
            checks.ring.extend(checks.fingerprints, close_time)
        checks.fingerprints = bytearray()
    if ledger % _PRUNE_LEDGERS == 0:
        sql = "SELECT id FROM fingerprints WHERE id >= ? AND id < ? AND time >= ? ORDER BY id LIMIT 1"
        kept = db.value(sql, first, end, checks.remembered_since) or end
        db.query("DELETE FROM fingerprints WHERE id >= ? AND id < ?", first, kept)


def forget(db: Database, meter: int, from_ledger: int = 0) -> None:
    first, end = _ids(meter)
    db.query("DELETE FROM fingerprints WHERE id >= ? AND id < ?", first + from_ledger, end)


def copy(source: Database, db: Database, meter: int, series: Mapping[int, int]) -> None:
    """Take the fingerprints of another store's one meter, whose series get these ids."""
    for rows in source.scan("fingerprints"):
        copied = []
        for number, time, data in rows:
            words = array("I", data)
            words[::4] = array("I", [series.get(one, 0) for one in words[::4]])
            copied.append((_ids(meter)[0] + number % 2**32, time, words.tobytes()))
        db.insert("fingerprints", copied)
