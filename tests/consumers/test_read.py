import asyncio
import multiprocessing
import signal
import threading
from datetime import date

import pytest
import trio

from headerlast.consumers import Cursor, read
from headerlast.producers import Emulator
from headerlast.stream import DataError, Framer, Source, UsageError
from tests.support.building import Bytes, emulated, encode, txs
from tests.support.processes import wait_until

CHAIN = emulated(8)
SEQUENCES = list(range(2, 10))


def source(chain=CHAIN):
    return Bytes(encode(chain))


class Live(Source):
    """Sends its ledgers one by one, and then waits for ever."""

    def __init__(self, chain):
        self.chain, self.sent, self.stopped = chain, 0, False

    async def produce(self, request, send):
        try:
            for ledger in self.chain:
                await send(list(Framer().feed(encode([ledger]))))
                self.sent += 1
            await trio.sleep_forever()
        finally:
            self.stopped = True


def plain(ledgers, body):
    for ledger in ledgers:
        if body(ledger):
            break


async def awaited(ledgers, body):
    async for ledger in ledgers:
        if body(ledger):
            break


@pytest.fixture(params=["for", "asyncio", "trio"])
def loop(request):
    """Runs a body for each ledger, until it returns something."""
    return {
        "for": plain,
        "asyncio": lambda *arguments: asyncio.run(awaited(*arguments)),
        "trio": lambda *arguments: trio.run(awaited, *arguments),
    }[request.param]


def test_it_gives_closed_ledgers_and_their_transactions(loop):
    seen = []
    loop(read(source([CHAIN[0][:3], *CHAIN]), end=8), lambda ledger: seen.append((ledger.hash, len(list(ledger)))))
    assert seen == [(ledger[-1].header.hash, len(txs(ledger))) for ledger in CHAIN[:7]]


def test_a_bad_ledger_is_raised_after_those_before_it(loop):
    seen = []
    with pytest.raises(DataError):
        loop(read(source([*CHAIN[:2], (*CHAIN[2][:-1], CHAIN[3][-1])])), lambda ledger: seen.append(ledger.sequence))
    assert seen == [2, 3]


@pytest.mark.parametrize("how", ["break", "exception", "Ctrl-C"])
def test_leaving_stops_the_source_and_the_cursor_stays_before_the_unfinished_ledger(loop, how):
    live, cursor = Live(CHAIN), Cursor("loop")

    def body(ledger):
        if ledger.sequence == 5 and how != "break":
            raise KeyError if how == "exception" else KeyboardInterrupt
        return ledger.sequence == 5

    if how == "break":
        loop(read(live, cursor=cursor), body)
    else:
        with pytest.raises(KeyError if how == "exception" else KeyboardInterrupt):
            loop(read(live, cursor=cursor), body)
    assert (live.stopped, cursor.ledger) == (True, 4)
    assert [ledger.sequence for ledger in read(source(), cursor=cursor)] == [5, 6, 7, 8, 9]
    assert cursor.ledger == 9


def test_ctrl_c_while_it_waits_for_a_ledger(loop):
    live, cursor = Live(CHAIN[:2]), Cursor("loop")

    def interrupt():
        wait_until(lambda: cursor.ledger == 3)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt).start()
        loop(read(live, cursor=cursor), lambda ledger: None)
    wait_until(lambda: live.stopped)


async def test_a_time_out_loses_no_ledger():
    ledgers, seen = aiter(read(source())), []
    while len(seen) < len(CHAIN):
        with trio.move_on_after(0):
            await anext(ledgers)
        seen.append((await anext(ledgers)).sequence)
    assert seen == SEQUENCES


def test_it_reads_only_so_far_ahead(monkeypatch):
    monkeypatch.setattr("headerlast.stream.limits.QUEUE_BYTES", 20_000)
    live, ahead = Live(emulated(100)), []
    for done, _ in zip(range(100), read(live)):
        threading.Event().wait(0.002)
        ahead.append(live.sent - done)
    assert max(ahead) < 20


def test_a_token_resumes_its_own_chain_and_no_other():
    token = next(ledger.token for ledger in read(source()) if ledger.sequence == 5)
    assert [ledger.sequence for ledger in read(source(), after=token)] == [6, 7, 8, 9]
    for other, said in [
        (source(emulated(8, seed=2)), "another chain"),
        (source(emulated(8, seed=2)[4:]), "chain check"),
        (source(CHAIN[6:]), "ledgers 6 to 7 are missing.*\n.*`fill_from=`"),
        (Emulator(ledgers=8, network="testnet"), "network"),
    ]:
        with pytest.raises(DataError, match=said):
            list(read(other, after=token))
    with pytest.raises(UsageError, match="not from both"):
        read(source(), after=token, cursor=Cursor("both"))
    with pytest.raises(UsageError, match="open_source"):
        read("ledgers/")
    with pytest.raises(UsageError, match="not a Cursor"):
        read(source(), cursor="name")


def test_bounds_as_a_notebook_has_them():
    class Int64:
        def __index__(self):
            return 4

    assert [ledger.sequence for ledger in read(source(), start=date(2026, 1, 1), end=Int64())] == [2, 3, 4]
    for bound in ("2026-01-01", "4", 1767225600.5):
        with pytest.raises(UsageError, match="is no start or end"):
            read(source(), start=bound)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_that_the_loop_is_its_parents_and_can_read_for_itself():
    cursor, live = Cursor("parent"), Live(CHAIN)
    ledgers = iter(read(live, cursor=cursor))
    token = next(ledgers).token

    def child():
        with pytest.raises(UsageError, match="before the process was forked"):
            list(ledgers)
        assert [ledger.sequence for ledger in read(Emulator(ledgers=8), after=token)] == SEQUENCES[1:]

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(30)
    process.kill()
    assert (process.exitcode, cursor.ledger) == (0, None)
    assert [next(ledgers).sequence for _ in SEQUENCES[1:]] == SEQUENCES[1:]
