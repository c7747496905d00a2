"""Stellar RPC's `getLedgers` as a source."""

import contextlib
import re
from collections.abc import Generator
from datetime import datetime

import trio

from headerlast.producers.files.reader import pump
from headerlast.producers.files.rpc_replies import Health, LatestLedger, LedgerPage, NetworkInfo
from headerlast.producers.rpc.client import RejectedError, RpcClient, TooMuchError
from headerlast.stream import limits
from headerlast.stream.errors import DataError, GapError, UnavailableError, blame, gap
from headerlast.stream.lcm.from_lcm import LcmConverter
from headerlast.stream.source import Request, Send, Source, first_closed_from
from headerlast.stream.times import format_time
from headerlast.stream.wire.records import Network, Record, in_chunks

POLL_SECONDS = 0.5
# Pages start small, and double up to the server's usual limit while they stay under about this size.
_FIRST_PAGE_LEDGERS, _MAX_PAGE_LEDGERS = 8, 200
_PAGE_BYTES = 32 * limits.MIB
_HELD = re.compile(r"oldest ledger: (\d{1,10}) and the latest ledger: (\d{1,10})")
_LAKE_HINT = "Name a data lake before the server, as in: headerlast ingest LAKE RPC"


class Rpc(Source):
    """Follows the server without end. With no start it begins at the latest ledger."""

    repeatable = True

    def __init__(self, url: str) -> None:
        self._client = RpcClient(url)
        self._limit, self._max_limit = _FIRST_PAGE_LEDGERS, _MAX_PAGE_LEDGERS

    @property
    def reconnects(self) -> int:  # type: ignore[override]
        return self._client.retries

    async def produce(self, request: Request, send: Send) -> None:
        async with self._client.connected():
            network = (await self._client.call("getNetwork", NetworkInfo)).passphrase
            await send([Network(network)])
            converter = LcmConverter(network, request.after)
            wanted, cursor = await self._first(request), ""
            while not request.exceeds(wanted, 0):
                page = await self._page(
                    wanted, cursor, request.end - wanted + 1 if isinstance(request.end, int) else None
                )
                if page and page.ledgers:
                    await pump(self._convert(page, wanted, converter), send)
                    wanted, cursor = wanted + len(page.ledgers), page.cursor
                if not (page and page.ledgers and wanted <= page.latest_ledger) and not request.exceeds(wanted, 0):
                    await trio.sleep(POLL_SECONDS)

    async def _first(self, request: Request) -> int:
        first = request.first()
        latest = self.last_ledger = (await self._client.call("getLatestLedger", LatestLedger)).sequence
        if first is None:
            return min(latest, request.end) if isinstance(request.end, int) else latest
        if isinstance(first, datetime):
            return await self._find(first, latest)
        # A server behind the reader may be slow, or on a chain that was reset: its latest ledger tells which.
        return latest if request.after and latest < request.after.sequence else max(first, 2)

    async def _find(self, instant: datetime, latest: int) -> int:
        page = await self._page(latest, "", 1)
        times: dict[int, int] = {}

        async def close_time(ledger: int) -> int:
            with contextlib.suppress(GapError):  # a full server drops its oldest ledger at every close
                times[ledger] = await self._close_time(ledger)
            return times.get(ledger, 0)

        first = await first_closed_from(instant, range(page.oldest_ledger if page else latest, latest + 1), close_time)
        if first - 1 not in times and times.get(first, 0) > instant.timestamp():
            raise GapError(
                f"{format_time(instant)} is outside the retention of {self._client.name}, "
                f"which starts at ledger {first}, {format_time(times[first])}",
                hint=_LAKE_HINT,
            )
        return first

    async def _close_time(self, ledger: int) -> int:
        page = await self._page(ledger, "", 1)
        for lcm in page.lcms() if page else ():
            return lcm.header.close_time
        raise UnavailableError(f"the RPC server {self._client.name} did not send ledger {ledger}")

    async def _page(self, wanted: int, cursor: str, at_most: int | None) -> LedgerPage | None:
        """Ledgers from `wanted` on, or None if the server does not have it yet."""
        while True:
            limit = min(self._limit, at_most or self._limit)
            params = (
                {"pagination": {"limit": limit, "cursor": cursor}}
                if cursor
                else {"pagination": {"limit": limit}, "startLedger": wanted}
            )
            try:
                page = await self._client.call("getLedgers", LedgerPage, params, can_shrink=limit > 1)
            except TooMuchError:
                self._limit = self._max_limit = limit // 2
            except RejectedError as error:
                if "limit" in error.message and limit > 1:
                    self._limit = self._max_limit = limit // 2
                    continue
                await self._check_held(wanted, error)
                return None
            else:
                self.last_ledger = page.latest_ledger
                self._resize(page)
                return page

    def _resize(self, page: LedgerPage) -> None:
        if page.ledgers:
            fitting = _PAGE_BYTES * len(page.ledgers) // (1 + sum(len(ledger.metadata_xdr) for ledger in page.ledgers))
            self._limit = max(min(2 * self._limit, self._max_limit, fitting), 1)
            self._max_limit = min(self._max_limit + 1, _MAX_PAGE_LEDGERS)

    async def _check_held(self, wanted: int, error: RejectedError) -> None:
        """Return if the refusal only means that `wanted` has not closed yet."""
        if match := _HELD.search(error.message):
            held = Health(int(match[1]), int(match[2]))
        else:
            held = await self._client.call("getHealth", Health)
        if wanted < held.oldest_ledger:
            why = f"they are outside the retention of {self._client.name},"
            why += f" which holds ledgers {held.oldest_ledger} to {held.latest_ledger}"
            missing = gap(wanted, held.oldest_ledger - 1, why)
            missing.hint = f"{missing.hint}\n{_LAKE_HINT}"
            raise missing
        if wanted < held.latest_ledger:  # the very latest may have closed since the refusal
            raise error

    def _convert(self, page: LedgerPage, wanted: int, converter: LcmConverter) -> Generator[list[Record], None, None]:
        with blame(self._client.name):
            for sequence, lcm in enumerate(page.lcms(), wanted):
                if lcm.header.sequence != sequence:
                    raise DataError(f"it sent ledger {lcm.header.sequence} in place of {sequence}", ledger=sequence)
                yield from in_chunks(converter.feed(lcm))
