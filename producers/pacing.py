"""Sources that change when another source's records are sent, and nothing else."""

import math

import trio
from msgspec import Struct

from headerlast.stream.errors import UsageError
from headerlast.stream.source import Request, Send, Source, Wrapper
from headerlast.stream.wire.records import Close, Goodbye, Open, Record, TxRun, in_chunks

_MEASURED_TRANSACTIONS = 9000


class CoreTiming(Struct, frozen=True, kw_only=True):
    """How long core takes to close a ledger of 9,000 transactions. Other ledgers take their share of that.

    With `burst`, TX records leave together once all are applied, as today's core could do it: it settles
    Soroban refunds only then.
    """

    apply_ms: float = 622
    finish_ms: float = 410
    burst: bool = False

    def __post_init__(self) -> None:
        if not (0 <= self.apply_ms < math.inf and 0 <= self.finish_ms < math.inf):
            raise UsageError("core's timings must be numbers of milliseconds, from 0")


class Paced(Wrapper):
    """Opens each ledger when its close time says, `speed` times as fast. A late ledger goes at once.

    With a `timing`, the rest of a ledger follows when core would have it final.
    """

    def __init__(self, source: Source, speed: float = 1, timing: CoreTiming | None = None) -> None:
        super().__init__(source)
        self._speed = speed
        self._timing = timing
        self._stopping = False
        self._sleep = trio.CancelScope()

    def stop(self) -> bool:
        """What is left goes at once."""
        self._stopping = super().stop()
        if self._stopping:
            self._sleep.cancel()
        return self._stopping

    async def _sleep_until(self, deadline: float) -> None:
        if not self._stopping:
            with trio.CancelScope() as self._sleep:
                await trio.sleep_until(deadline)

    async def produce(self, request: Request, send: Send) -> None:
        if self._speed == math.inf:
            return await self.source.produce(request, send)
        origin: tuple[float, int] | None = None  # when the first ledger opened, and its close time
        opened = apply = finish = 0.0
        count = sent = 0

        async def pace(records: list[Record]) -> None:
            nonlocal origin, opened, apply, finish, count, sent
            for record in records:
                if self._stopping:
                    pass
                elif isinstance(record, Open):
                    wanted = not request.precedes(record.sequence, record.close_time)
                    if wanted and not request.exceeds(record.sequence, record.close_time):
                        origin = origin or (trio.current_time(), record.close_time)
                        await self._sleep_until(origin[0] + (record.close_time - origin[1]) / self._speed)
                    opened, count, sent = trio.current_time(), record.tx_count, 0
                    share = wanted * count / _MEASURED_TRANSACTIONS / 1000 / self._speed
                    apply, finish = (
                        (self._timing.apply_ms * share, self._timing.finish_ms * share) if self._timing else (0, 0)
                    )
                elif isinstance(record, TxRun) and apply and self._timing and not self._timing.burst:
                    await _trickle(record, opened + apply * sent / count, apply / count, send)
                    sent += record.count
                    continue
                elif apply or finish:
                    await self._sleep_until(opened + apply + (finish if isinstance(record, Close) else 0))
                await send([record])

        return await self.source.produce(request, pace)


async def _trickle(run: TxRun, begin: float, each: float, send: Send) -> None:
    """Send each transaction once it is applied. Those that fall due within one tick of the timer go together."""
    edges, done = [run.start, *run.bodies().ends()], 0
    while done < run.count:
        await trio.sleep_until(begin + (done + 1) * each)
        due = min(max(int((trio.current_time() - begin) / each), done + 1), run.count)
        await send([TxRun(run.buffer, edges[done], edges[due], due - done)])
        done = due


class HeldBack(Wrapper):
    """Sends nothing of a ledger until it has closed."""

    async def produce(self, request: Request, send: Send) -> None:
        held: list[Record] = []

        async def hold(records: list[Record]) -> None:
            for record in records:
                held.append(record)
                if isinstance(record, Close | Goodbye):
                    await release()

        async def release() -> None:
            for chunk in in_chunks(held):
                await send(chunk)
            held.clear()

        await self.source.produce(request, hold)
        await release()
