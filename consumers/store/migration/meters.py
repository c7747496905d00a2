"""What format 3 changes in the meters' tables, definitions and state."""

import zlib
from typing import Any

from headerlast.consumers.db.database import Database

# The tables whose columns differ from format 2's, each with what PostgreSQL is to alter. SQLite moves the rows into a
# new table, column by column of the same name.
RESHAPED = {"hours": "DROP COLUMN last_raw", "spans": "ALTER last_units DROP NOT NULL"}


def begin(db: Database, fields: dict[str, Any]) -> None:
    """The quick changes, which leave the meters and the state's `fields` as the present code reads them."""
    for number, definition in db.query("SELECT id, definition FROM meters"):  # format 1 kept no checksums
        checksum = zlib.crc32(definition.encode())
        db.query("INSERT INTO meter_checksums VALUES (?, ?) ON CONFLICT DO NOTHING", number, checksum)
