"""Whether a reading's cost grows with history or with the number of series, and what a year's volume costs."""

import functools
import itertools
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator

import trio

from benchmarks.paired import Feed, Records, in_turn
from benchmarks.report import median_seconds, show
from headerlast.consumers import Store
from tests.support.building import DAY, HOUR, T0, Ledgers, address, reading


def chain(times: Iterable[int], readings: Callable[[int], Iterable[tuple[int, int]]]) -> Iterator[Records]:
    """A ledger for each close time, with a reading for each (device, timestamp) that `readings` gives."""
    ledgers = Ledgers()
    for time in times:
        yield ledgers.close(time, *(reading(str(device), at, 12_345) for device, at in readings(time))).ledgers.pop()


async def history(folder: str) -> list[float]:
    """One meter that reports every 5 s, in a ledger each 10 minutes."""
    async with trio.open_nursery() as nursery:
        feeds, days = [], []
        for day in (8, 30):
            ledgers = chain(range(T0, T0 + day * DAY, 600), lambda time: ((0, time - 5 * n) for n in range(120)))
            feeds.append(Feed(nursery, f"{folder}/day{day}.db"))
            await feeds[-1].take(itertools.islice(ledgers, (day - 1) * DAY // 600 + 1))
            days.append(list(ledgers))
        return await in_turn(feeds, days)


async def series(folder: str, shuffled: bool) -> list[float]:
    """1,000 readings a ledger, from devices that take turns: always in one order, or in a new one each round."""
    rng = random.Random(1)

    def turns(count: int) -> Iterator[int]:
        while True:
            yield from rng.sample(range(count), count) if shuffled else range(count)

    async with trio.open_nursery() as nursery:
        feeds, timed = [], []
        for count in (1000, 100_000):
            devices = turns(count)
            ledgers = chain(range(T0, T0 + 5 * 160, 5), lambda time, d=devices: ((next(d), time) for _ in range(1000)))
            feeds.append(Feed(nursery, f"{folder}/{count}-{shuffled}.db"))
            await feeds[-1].take(itertools.islice(ledgers, 100))
            timed.append(list(ledgers))
        return await in_turn(feeds, timed)


async def fill_year(db: str) -> None:
    async with trio.open_nursery() as nursery:
        feed = Feed(nursery, db, archive=False)
        await feed.take(
            chain(
                range(T0, T0 + 367 * DAY, 6 * HOUR),
                lambda time: ((d, time - n * HOUR) for d in range(20) for n in range(6)),
            )
        )
        feed.close()


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        early, late = trio.run(history, folder)
        show("a reading on day 8, through the whole pipeline", early / 120 * 1e6, "µs")
        show("on day 30 against that", late / early, "times", at_most=1.3)
        for shuffled, order in [(False, "in a fixed order"), (True, "in random order")]:
            few, many = trio.run(series, folder, shuffled)
            show(f"a reading among 1,000 series that report {order}", few * 1000, "µs")
            show("among 100,000 against that", many / few, "times", at_most=1.5)
        trio.run(fill_year, f"{folder}/year.db")
        with Store(f"{folder}/year.db") as store:
            for name, query in {
                "in UTC": {"start": "2026-01-01", "end": "2027-01-01"},
                "by month in Asia/Kolkata": {
                    "start": "2026-01-02",
                    "end": "2027-01-02",
                    "by": "month",
                    "tz": "Asia/Kolkata",
                },
            }.items():
                took = median_seconds(functools.partial(store.volume, address("7"), **query), 51)
                show(f"one series' volume over a year, {name}", took * 1000, "ms", at_most=10)
