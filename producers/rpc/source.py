"""Stellar RPC's `getLedgers` as a source."""

from collections.abc import Generator
from datetime import datetime

import trio

from headerlast.producers.files.pumping import pump
from headerlast.producers.files.rpc_replies import LatestLedger, LedgerPage, NetworkInfo
from headerlast.producers.rpc.client import RpcClient
from headerlast.producers.rpc.pages import LAKE_HINT, Pages
from headerlast.producers.rpc.polling import Polling
from headerlast.producers.sampling import sample
from headerlast.producers.urls import Address
from headerlast.stream.errors import DataError, GapError, blame
from headerlast.stream.lcm.from_lcm import LcmConverter
from headerlast.stream.source import FIRST_LEDGER, Request, Send, Source, first_closed_from
from headerlast.stream.times import format_time
from headerlast.stream.wire.records import Network, Record, in_chunks


class Rpc(Source):
    """Follows the server without end. With no start it begins at the latest ledger."""

    repeatable = True

    def __init__(self, address: Address) -> None:
        self.client = RpcClient(address)
        self._pages = Pages(self.client)

    @property
    def reconnects(self) -> int:  # type: ignore[override]
        return self.client.retries

    @property
    def last_ledger(self) -> int | None:  # type: ignore[override]
        return self._pages.latest

    async def produce(self, request: Request, send: Send) -> None:
        async with self.client.connected():
            network = (await self.client.call("getNetwork", NetworkInfo)).passphrase
            await send([Network(network)])
            converter, polling = LcmConverter(network, request.after), Polling()
            wanted, cursor = await self._first(request), ""
            tip, sampled, poll_at = request.after.sequence if request.after else 0, None, 0.0
            while not request.exceeds(wanted, 0):
                await trio.sleep_until(poll_at)
                asked_at = trio.current_time()
                at_most = request.end - wanted + 1 if isinstance(request.end, int) else None
                page = await self._pages.get(wanted, cursor, at_most)
                if page and page.ledgers:
                    await pump(self._convert(page, wanted, converter, polling), send)
                    wanted, cursor = wanted + len(page.ledgers), page.cursor
                    tip = max(tip, wanted - 1)
                    poll_at = polling.found(asked_at) if wanted > page.latest_ledger else 0
                    continue
                poll_at = polling.missed(asked_at)
                # A server behind the reader may be slow, or on a chain that was reset: its latest ledger tells which.
                if (latest := self._pages.latest) and latest < tip and latest != sampled:
                    for lcm in behind.lcms() if (behind := await self._pages.get(latest, "", 1)) else ():
                        await send(sample(lcm.header))
                        sampled = latest

    async def _first(self, request: Request) -> int:
        first = request.first()
        latest = self._pages.latest = (await self.client.call("getLatestLedger", LatestLedger)).sequence
        if first is None:
            return min(latest, request.end) if isinstance(request.end, int) else latest
        return await self._find(first, latest) if isinstance(first, datetime) else max(first, FIRST_LEDGER)

    async def _find(self, instant: datetime, latest: int) -> int:
        page = await self._pages.get(latest, "", 1)
        times: dict[int, int] = {}
        floor = FIRST_LEDGER

        async def close_time(ledger: int) -> int:
            nonlocal floor
            if ledger >= floor and ledger not in times:
                try:
                    times[ledger] = (await self._pages.header(ledger)).close_time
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

    def _convert(
        self, page: LedgerPage, wanted: int, converter: LcmConverter, polling: Polling
    ) -> Generator[list[Record], None, None]:
        with blame(self.client.name):
            for sequence, lcm in enumerate(page.lcms(), wanted):
                if lcm.header.sequence != sequence:
                    raise DataError(f"it sent ledger {lcm.header.sequence} in place of {sequence}", ledger=sequence)
                polling.closed(lcm.header.close_time)
                yield from in_chunks(converter.feed(lcm))
