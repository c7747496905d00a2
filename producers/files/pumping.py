"""The bridge from a blocking reader, on a thread of its own, to trio.

The reader goes on while its last chunks are being sent. If it waited for each, every chunk would cost three waits
for the GIL in a row, and the workers would run dry in between.
"""

import contextlib
import threading
from collections import deque
from collections.abc import Generator
from itertools import chain

import trio

from headerlast.stream.source import Send
from headerlast.stream.tasks import open_nursery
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
    token, arrived = trio.lowlevel.current_trio_token(), trio.lowlevel.ParkingLot()
    unsent: deque[list[Record]] = deque()  # a chunk stays here until `send` has returned
    room, ended, stopped = threading.Condition(), False, False
    failure: Exception | None = None

    def read() -> None:
        for records in chunks:
            ahead = _CHUNKS_AHEAD if repeatable or _inside_one_ledger(records) else 0
            with room:
                unsent.append(records)
                if len(unsent) == 1:
                    token.run_sync_soon(arrived.unpark)
                while len(unsent) > ahead and not stopped:
                    room.wait()
                if stopped:
                    return

    async def run_reader() -> None:
        nonlocal ended, failure
        try:
            await trio.to_thread.run_sync(read)
        except Exception as error:  # raised in its turn, after what was read before it
            failure = error
        ended = True
        arrived.unpark()

    with contextlib.closing(chunks):
        async with open_nursery() as nursery:
            nursery.start_soon(run_reader)
            try:
                while unsent or not ended:
                    with room:
                        taken = list(unsent)
                    if not taken:
                        await arrived.park()
                        continue
                    await send(list(chain.from_iterable(taken)))
                    with room:
                        while taken:
                            taken.pop()
                            unsent.popleft()
                        room.notify()
            finally:
                with room:
                    stopped = True
                    room.notify()
    if failure:
        raise failure
