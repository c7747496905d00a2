"""Pages of `getLedgers`, in a size that the server and its proxies will give, from whichever replica has them."""

import logging
import math

from headerlast.producers.backoff import Backoff
from headerlast.producers.files.rpc_replies import Health, LedgerPage
from headerlast.producers.rpc.client import RpcClient, TooMuchError
from headerlast.producers.rpc.failures import HELD, PageLimitError, RejectedError
from headerlast.stream import limits
from headerlast.stream.errors import UnavailableError, gap
from headerlast.stream.wire.header import Header

_log = logging.getLogger("headerlast")
# Pages start small, and double up to the server's usual limit while they stay under about this size.
_FIRST_PAGE_LEDGERS, _MAX_PAGE_LEDGERS = 8, 200
_PAGE_BYTES = 32 * limits.MIB
# One address may stand for replicas whose histories differ. A ledger is outside the retention once it has been
# refused so many times in a row or, if the address has been seen to hold it, for some five minutes.
_TRIES, _TRY_SECONDS = 12, 0.2
_TRIES_IF_SEEN, _TRY_SECONDS_IF_SEEN = 66, 5
LAKE_HINT = "Name a data lake before the server, as in: headerlast ingest LAKE RPC"


class Pages:
    def __init__(self, client: RpcClient) -> None:
        self._client = client
        self._limit, self._max_limit = _FIRST_PAGE_LEDGERS, _MAX_PAGE_LEDGERS
        self._oldest_seen = math.inf
        self.latest: int | None = None  # as the last reply had it

    async def get(self, wanted: int, cursor: str, at_most: int | None, *, patient: bool = True) -> LedgerPage | None:
        """Ledgers from `wanted` on, or None if the server does not have it yet."""
        seen = patient and self._oldest_seen <= wanted
        backoff = Backoff(_TRY_SECONDS_IF_SEEN if seen else _TRY_SECONDS)
        while True:
            limit = min(self._limit, at_most or self._limit)
            params = (
                {"pagination": {"limit": limit, "cursor": cursor}}
                if cursor
                else {"pagination": {"limit": limit}, "startLedger": wanted}
            )
            try:
                page = await self._client.call(
                    "getLedgers", LedgerPage, params, can_shrink=limit > 1, hang_up=backoff.failures > 0
                )
            except (TooMuchError, PageLimitError):
                if limit == 1:
                    raise
                self._limit = self._max_limit = limit // 2
            except RejectedError as error:
                held = await self._held(error)
                if wanted >= held.latest_ledger:  # the very latest may have closed since the refusal
                    return None
                if backoff.failures + 1 >= (_TRIES_IF_SEEN if seen else _TRIES):
                    self._oldest_seen = math.inf
                    raise (self._outside(wanted, held) if wanted < held.oldest_ledger else error) from None
                if seen and backoff.failures == 1:
                    _log.warning("%s; trying again, in case another replica has the ledger", error.message)
                await backoff.wait()
            else:
                self.latest = page.latest_ledger
                self._oldest_seen = min(self._oldest_seen, wanted)
                self._resize(page)
                return page

    async def header(self, ledger: int) -> Header:
        page = await self.get(ledger, "", 1, patient=False)
        for lcm in page.lcms() if page else ():
            return lcm.header
        raise UnavailableError(f"the RPC server {self._client.name} did not send ledger {ledger}")

    def _resize(self, page: LedgerPage) -> None:
        if page.ledgers:
            fitting = _PAGE_BYTES * len(page.ledgers) // (1 + sum(len(ledger.metadata_xdr) for ledger in page.ledgers))
            self._limit = max(min(2 * self._limit, self._max_limit, fitting), 1)
            self._max_limit = min(self._max_limit + 1, _MAX_PAGE_LEDGERS)

    async def _held(self, error: RejectedError) -> Health:
        match = HELD.search(error.message)
        held = Health(int(match[1]), int(match[2])) if match else await self._client.call("getHealth", Health)
        self.latest = held.latest_ledger
        return held

    def _outside(self, wanted: int, held: Health) -> Exception:
        why = f"they are outside the retention of {self._client.name},"
        why += f" which holds ledgers {held.oldest_ledger} to {held.latest_ledger}"
        missing = gap(wanted, held.oldest_ledger - 1, why)
        missing.hint = f"{missing.hint}\n{LAKE_HINT}"
        return missing
