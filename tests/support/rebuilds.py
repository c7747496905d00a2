"""Runs and kills rebuilds, and gives all that a store answers about its meters."""

import contextlib
import functools

import pytest
import trio
from msgspec.structs import asdict, astuple, replace

from headerlast.consumers import Store, rebuild_meter
from headerlast.consumers.db.postgres import Postgres
from headerlast.consumers.db.sqlite import Sqlite
from tests.support.building import T0, Bytes, encode


class KilledError(Exception):
    pass


@contextlib.contextmanager
def killed_after(statements):
    """From then on no statement gets through, as if the process had died."""
    left = [statements]

    def counted(query):
        def run(self, *arguments):
            left[0] -= 1
            if left[0] < 0:
                raise KilledError
            return query(self, *arguments)

        return run

    with pytest.MonkeyPatch.context() as patch:
        for kind in (Sqlite, Postgres):
            patch.setattr(kind, "query", counted(kind.query))
        yield


def run_rebuild(meter, db, **options):
    return trio.run(functools.partial(rebuild_meter, meter, db, **options))


def part(chain, first=2, last=10**9):
    """Some of a chain's ledgers, by their numbers."""
    return Bytes(encode(chain.ledgers[first - 2 : last - 1]))


def answers(db, ignoring=()):
    """In no order, since series are listed as they were created. The store must pass its check."""
    with Store(db) as store:
        assert store.check() == []
        status, series = store.status(), store.series()
        lists = {
            "meters": [replace(one, rebuilt_at=None, rebuilt_from=None) for one in store.meters()],
            "series": series,
            "days": store.volume(by="day"),
            "hours": [
                one
                for one in store.volume(by="hour", start=since_hours(status), partial=True)
                if one.count or one.rejected
            ],
            "readings": store.readings(sorted({one.device for one in series})) if series else [],
            "rejected": [one for one in store.rejected() if one.close_time >= status.raw_horizon],
        }
        found = {name: sorted(map(repr, map(astuple, rows))) for name, rows in lists.items()}
    return found | {"status": {name: value for name, value in asdict(status).items() if name not in ignoring}}


def since_hours(status):
    return int(status.hourly_horizon.timestamp()) if status.hourly_horizon.timestamp() > T0 else None
