"""The filters that users pass: one value or several, each checked, as a set. None lets everything through."""

import functools
from collections.abc import Collection, Container, Iterable, Set
from typing import Any

from headerlast.stream.errors import UsageError
from headerlast.stream.xdr.addresses import contract_id, is_address

Filter = str | Iterable[str] | None
# A filter is passed again for each ledger, so a larger set is used as it is: checking it would outlast the ledger.
_MAX_CHECKED_ADDRESSES = 1000


def texts(wanted: str | Iterable[str], what: str) -> list[str]:
    if isinstance(wanted, str):
        return [wanted]
    values = list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, bytes) else [wanted]
    for value in values:
        if not isinstance(value, str):
            raise UsageError(f"{what} must be given as a str, not as {value!r:.80}")
    return values


def names(wanted: Filter, known: Collection[str], what: str) -> Collection[str]:
    """The wanted ones among the `known` names."""
    if wanted is None or (isinstance(wanted, str) and wanted in known):
        return known if wanted is None else (wanted,)
    chosen = frozenset(texts(wanted, what))
    if unknown := chosen.difference(known):
        raise UsageError(f"{min(unknown)!r} is not {what}", hint=f"Choose from: {', '.join(known)}.")
    return chosen


def numbered(wanted: Filter, known: dict[int, str], what: str) -> dict[int, str]:
    """The wanted members of an enum."""
    if wanted is None:
        return known
    chosen = names(wanted, known.values(), what)
    return {number: name for number, name in known.items() if name in chosen}


def leading_topics(wanted: object) -> list[Any]:
    """One topic alone stands for a list of it, and None for no condition."""
    if wanted is None:
        return []
    return list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str | bytes) else [wanted]


def contract_ids(wanted: Filter) -> frozenset[bytes] | None:
    return None if wanted is None else frozenset(map(contract_id, texts(wanted, "a contract")))


def addresses(wanted: Filter) -> Container[str] | None:
    if wanted is None or (isinstance(wanted, Set | dict) and len(wanted) > _MAX_CHECKED_ADDRESSES):
        return wanted
    return frozenset(map(_checked, texts(wanted, "an account")))


@functools.lru_cache(maxsize=1 << 16)
def _checked(address: str) -> str:
    if not is_address(address):
        raise UsageError(f"{address!r} is not a valid address")
    if address.startswith(("M", "W")):
        raise UsageError(
            f"{address} is a muxed address",
            hint="Filter by the address that it stands for, and compare a transfer's `muxed_id`.",
        )
    return address
