"""What format 3 changes in the meters' tables, definitions and state."""

import zlib
from collections.abc import Iterator
from typing import Any

import msgspec

from headerlast.consumers.db.database import Database, damaged
from headerlast.consumers.db.schema.metering import TABLES
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import marks, stored
from headerlast.consumers.metering.meter import ANYONE, STELLAR_DECIMALS
from headerlast.consumers.metering.registers import Register
from headerlast.consumers.metering.rollup.headroom import HEAVY_WEIGHT
from headerlast.consumers.store.migration.old_formats import Progress
from headerlast.consumers.store.migration.readings import ROWS_AT_ONCE

# The tables whose columns differ from format 2's, each with what PostgreSQL is to alter. SQLite moves the rows into a
# new table, column by column of the same name.
RESHAPED = {"hours": "DROP COLUMN last_raw", "spans": "ALTER last_units DROP NOT NULL"}
_CLASSIC_TOPICS = ("transfer", "mint", "burn", "clawback", "*")


def begin(db: Database, fields: dict[str, Any]) -> None:
    """The quick changes, which leave the meters and the state's `fields` as the present code reads them."""
    if db.format_version() == 2:
        db.query("ALTER TABLE block_index RENAME COLUMN segment TO run")
        db.query(f"INSERT INTO weights SELECT series, {HEAVY_WEIGHT} FROM heavy_series")
    rows, checksums = db.query("SELECT * FROM meters"), dict(db.query("SELECT * FROM meter_checksums"))
    if db.is_postgres:
        db.query("ALTER TABLE meters ALTER decimals DROP NOT NULL; DELETE FROM meters")
    else:
        db.query("DROP TABLE meters")
        db.create({"meters": TABLES["meters"]})
    for number, name, decimals, text in rows:
        try:
            keys = _with_old_defaults(msgspec.json.decode(text, type=dict))
            _update_coverage(db, fields, number, keys)
        except (ValueError, TypeError, KeyError) as error:
            raise damaged(db.name, f"the definition of meter {number} can't be read: {error}") from None
        definition = msgspec.json.encode(keys)
        db.insert("meters", [(number, name, decimals, definition.decode())])
        # Format 1 kept no checksums. One that was wrong stays so, and the damage stays in sight.
        if checksums.get(number) in (None, zlib.crc32(text.encode())):
            db.query("DELETE FROM meter_checksums WHERE meter = ?", number)
            db.insert("meter_checksums", [(number, zlib.crc32(definition))])


def _with_old_defaults(keys: dict[str, Any]) -> dict[str, Any]:
    """A meter that left these keys out had 7 decimals, and took any source."""
    names_source = keys["kind"] == "readings" or "source" in keys
    return {"decimals": STELLAR_DECIMALS} | ({"sources": [ANYONE]} if names_source else {}) | keys


def _update_coverage(db: Database, fields: dict[str, Any], number: int, keys: dict[str, Any]) -> None:
    """The store had one list of the ledgers without classic events. Each meter that missed those gets its own."""
    if not (seen := fields.get("coverage", {}).get(str(number))):
        return
    last_ledger, last_time = seen.get("last_ledger") or fields["tip"]["sequence"], seen.get("last_time")
    last_time = fields["tip"]["close_time"] if last_time is None else last_time
    if keys["kind"] in ("readings", "event"):
        seen["silences_from"] = seen["unchecked_until"] = last_time + 1
    if keys["kind"] == "transfers" or keys.get("topics", [""])[0] in _CLASSIC_TOPICS:
        sql = "SELECT * FROM eventless WHERE last_ledger >= ? AND first_ledger <= ?"
        for first, last, since, until in db.query(sql, seen["first_ledger"], last_ledger):
            times, ledgers = (max(since, seen["first_time"]), min(until, last_time)), (first, min(last, last_ledger))
            db.save("eventless_runs", [(number, *times, max(ledgers[0], seen["first_ledger"]), ledgers[1])])


def move_registers(db: Database, state: State, progress: Progress) -> Iterator[float]:
    """Format 2 kept no resets, so a dial is known only from its last reading on."""
    sql = "SELECT id, meter, contract, device, time, value, base FROM registers JOIN series ON id = series"
    while "registers" in db.tables() and (
        rows := db.query(f"{sql} WHERE id > ? ORDER BY id LIMIT ?", progress.reached, ROWS_AT_ONCE)
    ):
        stored.save_registers(db, {row[0]: Register(row[4], int(row[5]), int(row[6])) for row in rows})
        for _, meter, contract, device, time, _, base in rows:
            marks.save(db, meter, [marks.Mark(contract, device, "dial", time, time + 1, base)])
        progress.reached = rows[-1][0]
        yield progress.reached / state.metering.series
