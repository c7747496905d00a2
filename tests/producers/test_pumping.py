import threading

import pytest
import trio

from headerlast.producers.pumping import pump
from headerlast.stream import DataError, TxRun
from tests.support.building import emulated

RUNS = [TxRun(b"", n, n, 0) for n in range(100)]


async def test_all_that_was_read_is_sent_in_order_before_a_failure():
    def chunks():
        yield from ([run] for run in RUNS)
        raise DataError("bad")

    async def send(records):
        sent.extend(records)
        await trio.lowlevel.checkpoint()

    sent = []
    with pytest.raises(DataError, match="bad"):
        await pump(chunks(), send)
    assert sent == RUNS


@pytest.mark.parametrize(("close_at", "repeatable", "expected"), [(99, False, 9), (2, False, 3), (2, True, 9)])
async def test_how_far_the_reader_is_ahead_of_a_send_that_waits(close_at, repeatable, expected):
    close, read, far_enough = emulated(1)[0][-1], [], threading.Event()

    def chunks():
        try:
            for n, run in enumerate(RUNS):
                read.append(n)
                if len(read) == expected:
                    far_enough.set()
                yield [close, run] if n == close_at else [run]
        finally:
            read.append("closed")

    async def send(records):
        assert await trio.to_thread.run_sync(far_enough.wait, 30)
        await trio.sleep(0.05)
        scope.cancel()
        await trio.lowlevel.checkpoint()

    with trio.CancelScope() as scope:
        await pump(chunks(), send, repeatable=repeatable)
    assert read == [*range(expected), "closed"]
