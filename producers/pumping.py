"""Sends on what a blocking reader yields on a thread of its own.

The reader goes on while its last chunks are being sent. If it waited for each, every chunk would cost three waits
for the GIL in a row, and the workers would run dry in between.
"""

import contextlib
from collections import deque
from collections.abc import Generator
from itertools import chain

import trio

from headerlast.stream.source import Send
from headerlast.stream.tasks import Wakeup, open_nursery
from headerlast.stream.wire.records import Close, Record, TxRun

_CHUNKS_AHEAD = 8
Chunks = Generator[list[Record], None, None]


def _inside_one_ledger(records: list[Record]) -> bool:
    return bool(records) and isinstance(records[-1], TxRun) and not any(isinstance(one, Close) for one in records)


async def pump(chunks: Chunks, send: Send, *, repeatable: bool = False) -> None:
    """Send what a blocking generator yields. Cancellation waits for its current step, then closes it.

    Unless the input is `repeatable`, the reader waits at each CLOSE until that is sent. So a run that ends at a
    ledger reads no further in a pipe.
    """
    unsent: deque[list[Record]] = deque()  # a chunk stays here until `send` has returned
    arrived, sent, ended, stopped = Wakeup(), Wakeup(), False, False
    failure: Exception | None = None

    def read() -> None:
        for records in chunks:
            ahead = _CHUNKS_AHEAD if repeatable or _inside_one_ledger(records) else 0
            unsent.append(records)
            if len(unsent) == 1:
                arrived.notify()
            sent.wait(lambda: len(unsent) <= ahead or stopped)  # noqa: B023
            if stopped:
                return

    async def run_reader() -> None:
        nonlocal ended, failure
        try:
            await trio.to_thread.run_sync(read)
        except Exception as error:  # raised in its turn, after what was read before it
            failure = error
        ended = True
        arrived.notify()

    with contextlib.closing(chunks):
        async with open_nursery() as nursery:
            nursery.start_soon(run_reader)
            try:
                while unsent or not ended:
                    if not unsent:
                        await arrived.until(lambda: unsent or ended)
                        continue
                    count = len(unsent)
                    await send(list(chain.from_iterable(unsent[n] for n in range(count))))
                    for _ in range(count):
                        unsent.popleft()
                    sent.notify()
            finally:
                stopped = True
                sent.notify()
    if failure:
        raise failure
