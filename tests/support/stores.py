"""Looks into stores."""

import contextlib
from hashlib import sha256
from itertools import groupby

from msgspec.structs import astuple

from headerlast.consumers import Store
from headerlast.consumers.archive import lookup
from headerlast.consumers.archive.events import EventFinder
from headerlast.consumers.db.locations import connect
from headerlast.consumers.db.state import State
from headerlast.consumers.metering import stored
from headerlast.consumers.metering.buckets import DAY, HOUR
from headerlast.consumers.metering.rollup import folding
from headerlast.stream.tables.filters import RowFilter
from headerlast.stream.tables.ids import EventId


def totals(db, meter="readings", **query):
    with Store(db) as store:
        return {(v.contract, v.device): (v.units, v.count) for v in store.volume(meter=meter, **query) if v.count}


def status(db):
    with Store(db) as store:
        return store.status()


@contextlib.contextmanager
def snapshot(db):
    with Store(db) as store, store._readers.snapshot() as (connection, state):
        yield connection, state


def rows(db, sql):
    with snapshot(db) as (connection, _):
        return connection.query(sql)


def fold(db, steps=1000):
    """Does the housekeeping that a writer does in its own time, by default until no reading is unfolded."""
    with contextlib.closing(connect(db, write=True)) as connection, connection.transaction(write=True):
        state = State.load(connection)
        for _ in range(steps):
            if not state.metering.backlog.readings:
                break
            folding.step(connection, state.metering)
        state.save(connection)


def _metering(db, state):
    """The rows of each table whenever folds have happened."""
    tables = "series", "rejected", "eventless_runs", "meters", "register_states", "marks", "listings"
    found = {table: db.query(f"SELECT * FROM {table}") for table in tables}
    ids, horizon = [row[0] for row in found["series"]], state.metering.hour_horizon
    days = {(start, series): [int(units), count] for start, series, units, count in db.query("SELECT * FROM days")}
    hours = {row[:2]: list(map(int, row[2:])) for row in db.query("SELECT * FROM hours WHERE start >= ?", horizon)}
    for series, time, units in stored.unfolded(db, state):
        day = days.setdefault((time - time % DAY, series), [0, 0])
        hour = hours.setdefault((time - time % HOUR, series), [0] * 8) if time >= horizon else [0] * 8
        for row, at, count_at in (day, 0, 1), (hour, time % HOUR // 900, time % HOUR // 900 + 4):
            row[at] += units
            row[count_at] += 1
    return found | {
        "days": [(*key, *row) for key, row in days.items()],
        "hours": [(*key, *row) for key, row in hours.items()],
        "sequences": [(one, span.count) for one, span in stored.spans(db, state, ids).items()],
        "raw": map(astuple, stored.raw(db, state, ids, [(0, 2**62)])),
    }


def contents(db):
    """All that a store holds, in a form that is the same for SQLite and PostgreSQL. It must pass its check."""
    with Store(db) as store:
        assert store.check() == []
        found = {"status": store.status()}
        with store._readers.snapshot() as (connection, state):
            for table, held in _metering(connection, state).items():
                found[table] = sorted(str([str(value) for value in row]) for row in held)
            found["archive"] = [
                sha256(b"".join(r.encode() for r in lookup.ledger_records(connection, state, sequence))).hexdigest()
                for sequence in state.archived
            ]
            found["events"] = _events(connection, state)
            found["beyond the tip"] = connection.query("SELECT id FROM pieces WHERE id >= ?", state.archived.stop << 20)
            if state.tip:
                sql = "SELECT id FROM segments WHERE last_ledger > ?"
                found["beyond the tip"] += connection.query(sql, state.tip.sequence)
    return found


def _events(connection, state):
    """Each ledger's events as the index finds them. How far its segments have merged makes no difference."""
    after, events = EventId.end_of(state.archived.start - 1), []
    while after.next_ledger in state.archived:
        finder = EventFinder(connection, state, [RowFilter()], 10_000, with_proven=False)
        page = finder.page_after(after, state.archived.stop)
        events += zip(*page.columns("ledger", "id", "tx_hash", "xdr"))
        after = page.last
    return {ledger: sha256(repr(list(own)).encode()).hexdigest() for ledger, own in groupby(events, lambda row: row[0])}
