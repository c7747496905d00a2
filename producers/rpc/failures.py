"""Sorts an RPC server's errors into those that pass and those that last.

Only JSON-RPC's own codes for a wrong request are taken to last. Providers put their own codes and words in
front of Stellar RPC's, so whatever else a server says is waited out.
"""

import re

from headerlast.stream.errors import UnavailableError, UsageError

_WRONG_REQUEST = (-32700, -32600, -32601, -32602)
# JSON-RPC's internal error, and Stellar RPC's code for a request that ran past its time limit.
_TOO_HEAVY = (-32603, -32001)
_RATE_LIMITED = (429, -32005, -32029)
_RATE = re.compile(r"(?i)rate.?limit|too many requests|quota|throttl|credits|per (second|minute|hour|day)")
_PAGE_LIMIT = re.compile(r"(?i)\blimit (must|should|may|can)|pagination|page (size|limit)")
_TOO_LARGE = re.compile(r"(?i)too (large|big)|(response|reply|payload|body) size")
HELD = re.compile(r"oldest ledger: (\d{1,10}) and the latest ledger: (\d{1,10})")
_RATE_LIMIT_SECONDS = 1


class RejectedError(UnavailableError):
    """The server understood the request and said no."""


class PassingError(Exception):
    """`too_much` says that a smaller request may do, and `limited` that the server wants fewer of them."""

    def __init__(self, cause: str, *, too_much: bool = False, limited: bool = False) -> None:
        super().__init__(cause)
        self.too_much = too_much
        self.limited = limited
        self.wait: float = _RATE_LIMIT_SECONDS if limited else 0


class PageLimitError(RejectedError):
    """The server allows fewer ledgers in a page."""


def sort_error(server: str, method: str, code: int | str, message: str) -> Exception:
    refusal = f"the RPC server {server} refused {method}: {message!r}"
    if "keeps no archive" in message:  # `headerlast serve` says so with the code of an internal error
        hint = "That store was ingested with --no-archive, so it has no ledgers to give. Name another source."
        return UsageError(refusal, hint=hint)
    if HELD.search(message):
        return RejectedError(refusal)
    if code in _RATE_LIMITED or _RATE.search(message):
        return PassingError(repr(message), limited=True)
    if _PAGE_LIMIT.search(message):
        return PageLimitError(refusal)
    if code in _TOO_HEAVY or _TOO_LARGE.search(message):
        return PassingError(repr(message), too_much=True)
    if "limit" in message.lower():
        return PassingError(repr(message), limited=True)
    return RejectedError(refusal) if code in _WRONG_REQUEST else PassingError(repr(message))
