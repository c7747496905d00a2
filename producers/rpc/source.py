"""Stellar RPC's `getLedgers` as a source."""

from collections import deque
from collections.abc import Generator, Mapping
from datetime import datetime

import trio

from headerlast.producers.files.forms import LedgerPage
from headerlast.producers.files.pumping import pump
from headerlast.producers.rpc.client import LAKE_HINT, RpcClient
from headerlast.stream.errors import DataError, GapError, UnavailableError, blame
from headerlast.stream.lcm.from_lcm import LcmConverter
from headerlast.stream.source import FIRST_LEDGER, Request, Send, Source, first_closed_from
from headerlast.stream.times import format_time
from headerlast.stream.wire.header import Header
from headerlast.stream.wire.records import Network, Record, header_only, in_chunks

_STEP_SECONDS = 0.5
# The public networks close a ledger every 5 to 6 s. Any other source is asked at least as often.
_USUAL_SECONDS, _LONGEST_SECONDS = 5, 6
_REMEMBERED_CLOSES = 16
# Polls one step apart for a ledger that is due. After these the network has stalled, and they spread out.
_EAGER_POLLS = 6


class Polling:
    """When to ask for the next ledger, so that few requests are paid for and none comes late.

    Close times give the interval between ledgers, and our own clock gives the phase: a poll that finds a ledger just
    after one that didn't shows when it arrived. A first poll that succeeds may have been late, so each such poll
    moves the next one earlier, until one misses again.
    """

    def __init__(self) -> None:
        self._closes: deque[int] = deque(maxlen=_REMEMBERED_CLOSES)
        self._early: float = _LONGEST_SECONDS  # the phase is not known yet
        self._due = 0.0
        self._late = 0
        self._missed = False

    def closed(self, close_time: int) -> None:
        self._closes.append(close_time)

    def found(self, asked_at: float) -> float:
        """A poll has brought the server's latest ledger. Returns the time for the next."""
        closes = self._closes
        interval = (closes[-1] - closes[0]) / (len(closes) - 1) if len(closes) > 1 else _USUAL_SECONDS
        self._due = asked_at + min(interval, _LONGEST_SECONDS)
        self._early = _STEP_SECONDS / 4 if self._missed else min(2 * self._early, _LONGEST_SECONDS)
        self._missed, self._late = False, 0
        return max(self._due - self._early, asked_at + _STEP_SECONDS)

    def missed(self, asked_at: float) -> float:
        """A poll has brought nothing. Returns the time for the next."""
        self._missed = True
        self._late += asked_at >= self._due
        return asked_at + min(_STEP_SECONDS * max(self._late - _EAGER_POLLS, 1), _USUAL_SECONDS)


class Rpc(Source):
    """Follows the server without end. With no start it begins at the latest ledger."""

    repeatable = True

    def __init__(self, url: str, headers: Mapping[str, str]) -> None:
        self.client = RpcClient(url, headers)

    @property
    def reconnects(self) -> int:  # type: ignore[override]
        return self.client.retries.count

    @property
    def last_ledger(self) -> int | None:  # type: ignore[override]
        return self.client.latest

    async def produce(self, request: Request, send: Send) -> None:
        network = await self.client.network()
        await send([Network(network)])
        converter, polling = LcmConverter(network, request.after), Polling()
        wanted, cursor = await self._first(request), ""
        tip, compared, poll_at = request.after.sequence if request.after else 0, None, 0.0
        while not request.exceeds(wanted, 0):
            await trio.sleep_until(poll_at)
            asked_at = trio.current_time()
            at_most = request.end - wanted + 1 if isinstance(request.end, int) else None
            page = await self.client.page(wanted, cursor, at_most)
            if page and page.ledgers:
                await pump(self._convert(page, wanted, converter, polling), send)
                wanted, cursor = wanted + len(page.ledgers), page.cursor
                tip = max(tip, wanted - 1)
                poll_at = polling.found(asked_at) if wanted > page.latest_ledger else 0
                continue
            poll_at = polling.missed(asked_at)
            # A server behind the reader may be slow, or on a chain that was reset: its latest ledger tells which.
            if (latest := self.client.latest) and latest < tip and latest != compared:
                for lcm in behind.lcms() if (behind := await self.client.page(latest, "", 1)) else ():
                    await send(header_only(lcm.header))
                    compared = latest

    async def _first(self, request: Request) -> int:
        first, latest = request.first(), await self.client.latest_ledger()
        if first is None:
            return min(latest, request.end) if isinstance(request.end, int) else latest
        return await self._find(first, latest) if isinstance(first, datetime) else max(first, FIRST_LEDGER)

    async def _find(self, instant: datetime, latest: int) -> int:
        page = await self.client.page(latest, "", 1)
        times: dict[int, int] = {}
        floor = FIRST_LEDGER

        async def close_time(ledger: int) -> int:
            nonlocal floor
            if ledger >= floor and ledger not in times:
                try:
                    times[ledger] = (await self._header(ledger)).close_time
                except GapError as error:  # a full server drops its oldest ledger at every close
                    floor = (error.last or ledger) + 1
            return times.get(ledger, 0)

        def too_late(first: int) -> bool:
            return first - 1 not in times and times.get(first, 0) > instant.timestamp()

        first = await first_closed_from(instant, range(page.oldest_ledger if page else latest, latest + 1), close_time)
        if too_late(first):
            # An archive server has older ledgers than its `oldestLedger`, and says which only in a refusal.
            await close_time(floor)
            first = await first_closed_from(instant, range(min(floor, first), first), close_time)
        if too_late(first):
            error = GapError(
                f"{format_time(instant)} is outside the retention of {self.client.name}, "
                f"which starts at ledger {first}, {format_time(times[first])}",
                hint=LAKE_HINT,
            )
            error.last = first - 1
            raise error
        return first

    async def _header(self, ledger: int) -> Header:
        page = await self.client.page(ledger, "", 1, patient=False)
        for lcm in page.lcms() if page else ():
            return lcm.header
        raise UnavailableError(f"the RPC server {self.client.name} did not send ledger {ledger}")

    def _convert(
        self, page: LedgerPage, wanted: int, converter: LcmConverter, polling: Polling
    ) -> Generator[list[Record], None, None]:
        with blame(self.client.name):
            for sequence, lcm in enumerate(page.lcms(), wanted):
                if lcm.header.sequence != sequence:
                    raise DataError(f"it sent ledger {lcm.header.sequence} in place of {sequence}", ledger=sequence)
                polling.closed(lcm.header.close_time)
                yield from in_chunks(converter.feed(lcm))
