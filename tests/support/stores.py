"""Looks into stores."""

from hashlib import sha256

from headerlast.consumers import Store
from headerlast.consumers.archive import lookup


def totals(db, meter="readings", **query):
    with Store(db) as store:
        return {(v.contract, v.device): (v.units, v.count) for v in store.volume(meter=meter, **query) if v.count}


def status(db):
    with Store(db) as store:
        return store.status()


def rows(db, sql):
    with Store(db) as store, store._readers.snapshot() as (connection, _):
        return connection.query(sql)


def contents(db):
    """All that a store holds, in a form that is the same for SQLite and PostgreSQL. It must pass its check."""
    with Store(db) as store:
        assert store.check() == []
        found = {"status": store.status()}
        with store._readers.snapshot() as (connection, state):
            for table in ("series", "sequences", "days", "hours", "raw", "rejected", "eventless", "meters"):
                found[table] = sorted(
                    str([str(value) for value in row]) for row in connection.query(f"SELECT * FROM {table}")
                )
            found["archive"] = [
                sha256(b"".join(r.encode() for r in lookup.ledger_records(connection, state, sequence))).hexdigest()
                for sequence in state.archived
            ]
            found["beyond the tip"] = connection.query("SELECT id FROM pieces WHERE id >= ?", state.archived.stop << 20)
    return found
