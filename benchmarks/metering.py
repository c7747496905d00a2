"""Whether a reading's cost grows with history, the number of series or its value, and what a year's volume costs."""

import contextlib
import functools
import itertools
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator

import trio

from benchmarks.paired import Feed, Records, in_turn
from benchmarks.report import median_seconds, show
from headerlast.consumers import Consumer, Meter, Store, consume, rebuild_meter
from headerlast.consumers.db.database import LockedError
from headerlast.consumers.db.locations import connect
from headerlast.consumers.db.state import State
from headerlast.consumers.metering.rollup.part import Rollup
from headerlast.producers.emulator import values
from headerlast.producers.emulator.transactions import Operation, invoke
from headerlast.stream import Ledger, Open, Source, TxBatch
from tests.support.building import DAY, HOUR, T0, Bytes, Ledgers, address, emit, encode, key, reading, run_ingest

# Ledgers of 1,000 readings that make the writer fold them all once, even if it never finds a pause.
CYCLE_LEDGERS = 132


def chain(times: Iterable[int], readings: Callable[[int], Iterable[tuple[int, int]]]) -> Iterator[Records]:
    """A ledger for each close time, with a reading for each (device, timestamp) that `readings` gives."""
    ledgers = Ledgers()
    for close in times:
        yield ledgers.close(close, *(reading(str(device), at, 12_345) for device, at in readings(close))).ledgers.pop()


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


async def among(folder: str, count: int) -> float:
    """The mean seconds for a ledger of 1,000 readings, from devices that take turns in a new order each round.

    Each ledger is durable before the next is sent. The timed ones span a whole fold, which the mean includes.
    """
    rng = random.Random(1)
    devices = itertools.chain.from_iterable(rng.sample(range(count), count) for _ in itertools.count())
    chained, times = Ledgers(), itertools.count(T0, 5)

    def ledger(*, packed: bool) -> Records:
        """Readings that are packed into one transaction are much quicker to make."""
        close = next(times)
        calls = [reading(str(next(devices)), close, 12_345) for _ in range(1000)]
        if packed:
            calls = [invoke(key("meter"), values.symbol("many"), [], changes=[call.changes[0] for call in calls])]
        return chained.close(close, *calls).ledgers.pop()

    async with trio.open_nursery() as nursery:
        feed = Feed(nursery, f"{folder}/{count}.db")
        await feed.take(ledger(packed=True) for _ in range(CYCLE_LEDGERS))
        took = [await feed.take([one]) for one in [ledger(packed=False) for _ in range(CYCLE_LEDGERS)]]
        feed.close()
    return statistics.mean(took)


def rebuilt(db: str) -> tuple[float, float]:
    """The seconds to build a store's meter anew from its archive, and then to swap it in under the lock."""
    began = time.perf_counter()
    with contextlib.closing(connect(db, write=True)), contextlib.suppress(LockedError):
        trio.run(rebuild_meter, "readings", db)
    built = time.perf_counter()
    trio.run(rebuild_meter, "readings", db)
    return built - began, time.perf_counter() - built


class Staging(Consumer):
    """Runs a rollup alone, and notes the CPU time of each ledger from extraction to staged rows."""

    def __init__(self, location: str) -> None:
        self._db = connect(location, write=True)
        self._state = State.load(self._db)
        self._rollup = Rollup(self._db, self._state, {1: Meter("transfers")})
        self.ledgers: list[float] = []

    def open(self, ledger: Open) -> None:
        self._opened, self._batches = ledger, list[TxBatch]()

    def transactions(self, batch: TxBatch) -> None:
        self._batches.append(batch)

    def commit(self, ledger: Ledger) -> None:
        rollup, began = self._rollup, time.thread_time()
        with self._db.transaction(write=True):
            rollup.open(self._opened)
            for batch in self._batches:
                rollup.add(rollup.extract(batch.columns))
            rollup.prepare()
            self.ledgers.append(time.thread_time() - began)
        while rollup.due():
            with self._db.transaction(write=True):
                rollup.tidy()


def staged(source: Source, location: str) -> Staging:
    staging = Staging(location)
    trio.run(consume, source, staging)
    return staging


def after_many_tokens(db: str) -> float:
    """The seconds for a ledger in which a sender uses one more token, after it has used 125,000."""

    def transfer(token: int) -> Operation:
        topics = [values.symbol("transfer"), values.account(key("sender")), values.account(key("other"))]
        return emit(topics, values.i128(1), where=str(token))

    ledgers, tokens = Ledgers(), itertools.count()
    for _ in range(5):
        events = [transfer(next(tokens)).events[0] for _ in range(25_000)]
        ledgers.close(T0, invoke(key("many"), values.symbol("many"), [], events=events))
    run_ingest(ledgers.source(), db, meters=["transfers"])
    for _ in range(21):
        ledgers.close(T0, transfer(next(tokens)))
    return statistics.median(staged(ledgers.source(), db).ledgers)


def with_a_huge_transfer(folder: str) -> float:
    """The CPU time for ledgers of 1,000 transfers of which one is of 2**80, against the same with a small one."""

    @functools.cache
    def made(first: int) -> bytes:
        ledgers = Ledgers()
        for number in range(30):
            senders = (values.account(key(str((number + n) % 1000))) for n in range(1000))
            topics = ([values.symbol("transfer"), sender, values.account(key("other"))] for sender in senders)
            ledgers.close(T0 + 5 * number, *(emit(own, values.i128(7 if n else first)) for n, own in enumerate(topics)))
        return encode(ledgers.ledgers)

    def cost(first: int, turn: int) -> float:
        return statistics.median(staged(Bytes(made(first)), f"{folder}/{first}-{turn}.db").ledgers)

    return statistics.median(cost(2**80, turn) / cost(7, turn) for turn in range(9))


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
        few, many = (trio.run(among, folder, count) for count in (1000, 100_000))
        show("a reading among 1,000 series that report in random order", few * 1000, "µs")
        show("among 100,000 against that, by the mean, with housekeeping", many / few, "times", at_most=1.5)
        building, swapping = rebuilt(f"{folder}/100000.db")
        show(f"rebuilding those {2 * CYCLE_LEDGERS},000 readings from the archive", building, "s")
        show("and swapping them in, which holds the lock", swapping, "s")
        took = after_many_tokens(f"{folder}/tokens.db")
        show("CPU for a new token of a sender that has 125,000", took * 1000, "ms", at_most=1)
        show(
            "CPU with one transfer of 2**80 in each ledger, against none",
            with_a_huge_transfer(folder),
            "times",
            at_most=1.2,
        )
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
