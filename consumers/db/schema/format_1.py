"""The tables of store format 1. It is released, so this file never changes.

Keys put time first, so that a ledger's writes land side by side however much history there is, and so that
what expires is a prefix. Times are Unix seconds.
"""

STATEMENTS = (
    # One row of JSON (state.py): all that a commit writes once CLOSE has come.
    "CREATE TABLE state (id {rowid}, json TEXT NOT NULL)",
    "CREATE TABLE meters (id {rowid}, name TEXT NOT NULL UNIQUE, decimals {int} NOT NULL, definition TEXT NOT NULL)",
    # Each kept ledger but the tip, which is in the state. `records` are its OPEN and its CLOSE.
    "CREATE TABLE ledgers (sequence {rowid}, close_time {int} NOT NULL, segment {int} NOT NULL,"
    " records {bytes} NOT NULL)",
    "CREATE INDEX ledgers_by_time ON ledgers (close_time, sequence)",
    # Compressed records. The id is the ledger and the position of the first record in it (archive.py).
    "CREATE TABLE pieces (id {rowid}, data {bytes} NOT NULL)",
    # An entry is the start of a hash and the transaction's position. Only the newest segment is written to.
    "CREATE TABLE tx_index (segment {int}, entry {int}, ledger {int},"
    " PRIMARY KEY (segment, entry, ledger)) {clustered}",
    "CREATE TABLE series (id {rowid}, meter {int} NOT NULL, contract {key_text} NOT NULL, device {key_text} NOT NULL,"
    " UNIQUE (device, contract, meter))",
    # The next sequence number of each series, apart from its name so that the rows that change are small.
    "CREATE TABLE sequences (series {rowid}, next {int} NOT NULL) {updated}",
    "CREATE TABLE days (start {int}, series {int}, units {units} NOT NULL, count {int} NOT NULL,"
    " PRIMARY KEY (start, series)) {clustered} {updated}",
    # An hour in its four quarters. `last_raw` is the newest of its raw readings, and each of those names the one
    # before: that finds them with no index on `raw`, which is only ever appended to.
    "CREATE TABLE hours (start {int}, series {int}, last_raw {int} NOT NULL,"
    " units0 {units} NOT NULL, units1 {units} NOT NULL, units2 {units} NOT NULL, units3 {units} NOT NULL,"
    " count0 {int} NOT NULL, count1 {int} NOT NULL, count2 {int} NOT NULL, count3 {int} NOT NULL,"
    " PRIMARY KEY (start, series)) {clustered} {updated}",
    # `source` is NULL where it is the device.
    "CREATE TABLE raw (id {rowid}, previous {int} NOT NULL, series {int} NOT NULL, sequence {int} NOT NULL,"
    " time {int} NOT NULL, units {units} NOT NULL, source TEXT, ledger {int} NOT NULL, tx_hash {bytes} NOT NULL)",
    # `time` is the ledger's close.
    "CREATE TABLE rejected (id {rowid}, meter {int} NOT NULL, contract TEXT NOT NULL, device TEXT,"
    " time {int} NOT NULL, ledger {int} NOT NULL, tx_hash {bytes} NOT NULL, reason TEXT NOT NULL)",
    # Runs of ledgers whose classic operations have no events.
    "CREATE TABLE eventless (first_ledger {rowid}, last_ledger {int} NOT NULL, first_time {int} NOT NULL,"
    " last_time {int} NOT NULL)",
)
# What every state row has.
STATE_FIELDS = {
    *("raw_retention", "hourly_retention", "ledger_retention", "archive", "network", "first_ledger", "tip"),
    *("transactions", "archive_first", "first_segment", "segment", "segment_entries", "raw_horizon", "hour_horizon"),
    *("raw", "rejected", "readings", "series", "coverage", "eventless_since"),
}
