"""Runs each entry point in the same way, and gives the ledgers that it took."""

import functools

import trio

from headerlast.consumers import Consumer, consume, export, follow, ingest, read, read_arrow
from tests.support.exports import ranges
from tests.support.stores import status


class Taker(Consumer):
    def __init__(self, cursor=None):
        self.cursor, self.taken = cursor, []

    def commit(self, ledger):
        self.taken.append(ledger.sequence)


def by_read(source, **options):
    return [ledger.sequence for ledger in read(source, **options)]


def by_follow(source, **options):
    async def main():
        async with follow(source, **options) as ledgers:
            return [closed.sequence async for pending in ledgers if (closed := await pending.closed())]

    return trio.run(main)


def by_consume(source, cursor=None, **options):
    trio.run(functools.partial(consume, source, taker := Taker(cursor), **options))
    return taker.taken


def by_ingest(source, cursor=None, db="store.db", **options):
    trio.run(functools.partial(ingest, source, db, **options))
    return list(range(status(db).first_ledger, status(db).last_ledger + 1))


def by_export(source, cursor=None, **options):
    trio.run(functools.partial(export, source, ["ledgers", "events"], "tables", **options))
    assert ranges("tables/ledgers") == ranges("tables/events")
    return [sequence for first, last in ranges("tables/ledgers") for sequence in range(first, last + 1)]


def by_arrow(source, **options):
    return read_arrow(source, "ledgers", **options).read_all()["sequence"].to_pylist()


RESUMING = [by_read, by_follow, by_consume, by_ingest, by_export]
