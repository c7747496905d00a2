"""Brings a store to the current format. Only its writer does so, under the lock.

A migration only adds tables, so it takes a moment whatever the store's size. The parts move or drain what the
older tables hold in bounded steps afterwards.
"""

from headerlast.consumers.db.database import Database
from headerlast.consumers.db.schema import formats, views
from headerlast.consumers.db.state import State


def migrate(db: Database, *, postgres: bool) -> None:
    version, current = db.check_format(create=True), len(formats.MIGRATIONS)
    if version == current:
        return
    with db.transaction(write=True):
        for migration in formats.MIGRATIONS[version:]:
            for statement in migration:
                db.query(statement.format_map(db.dialect))
        for statement in views.statements(postgres):
            db.query(statement)
        state = State.load(db)
        state.format = current
        state.save(db)
        db.set_format_version(current)
