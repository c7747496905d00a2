"""Which rows of a table are wanted. Python rows, Arrow, exports, meters and the store all ask this one filter.

The builder notes the contracts and accounts that each row concerns, and the manual says what that means for each table.
"""

import functools
import operator
import re
from collections.abc import Collection, Iterable, Sequence, Set
from typing import Any, Self

from msgspec import Struct

from headerlast.stream.errors import UsageError
from headerlast.stream.tables.assets import asset_xdr, contract_of
from headerlast.stream.tables.builder import Builder, Job, fitting
from headerlast.stream.tables.cells import Cells, Concern, Field, Form
from headerlast.stream.tables.ids import Stage
from headerlast.stream.tables.table import Column, Table
from headerlast.stream.xdr import pack, scval
from headerlast.stream.xdr.addresses import address_xdr, contract_text, is_address

# What users pass for a filter: one value or several. None lets everything through.
Filter = str | Iterable[str] | None
# A filter is passed again for each ledger, so a larger set is used as it is: checking it would outlast the ledger.
_MAX_CHECKED_ADDRESSES = 1000


class Topics(Struct, frozen=True):
    """An event fits if it has one topic for each segment, or at least that many where `more` is set.

    A segment lists the XDR that its topic may have. An empty one takes any topic, or only those that read as its
    entry in `objects`, if that is not None.
    """

    segments: tuple[tuple[bytes, ...], ...]
    more: bool = False
    objects: tuple[Any, ...] = ()

    @classmethod
    def leading(cls, wanted: object) -> Self:
        """From Python objects, where None is any. One topic alone stands for a list of it."""
        several = isinstance(wanted, Iterable) and not isinstance(wanted, str | bytes)
        objects = () if wanted is None else tuple(wanted) if several else (wanted,)  # type: ignore[arg-type]
        return cls(tuple(xdr_of(one) if isinstance(one, str | bytes | int) else () for one in objects), True, objects)


@functools.lru_cache(maxsize=4096, typed=True)
def xdr_of(value: str | bytes | int) -> tuple[bytes, ...]:
    """The contract values that read as this object."""
    if isinstance(value, bytes):
        return (pack.u32(scval.BYTES) + pack.opaque(value),)
    if isinstance(value, str):
        text = pack.opaque(value.encode(errors="surrogateescape"))
        forms = {scval.SYMBOL: text, scval.STRING: text, scval.ADDRESS: address_xdr(value)}
        return tuple(pack.u32(kind) + xdr for kind, xdr in forms.items() if xdr)
    found = [pack.u32(scval.BOOL) + pack.u32(value)] if value in (0, 1) else []
    for kind, signed in scval.INTEGERS.items():
        size = scval.integer_bytes(kind)
        if 0 <= value + (signed << 8 * size - 1) < 1 << 8 * size:
            found.append(pack.u32(kind) + value.to_bytes(size, signed=signed))
    return tuple(found)


def _typed_topic(text: str) -> tuple[bytes, ...]:
    """A mistyped or muxed address is refused, since it would match nothing and so look like a quiet account."""
    if text == "*":
        return ()
    if re.fullmatch(r"[GCLB][A-Z0-9]{53,59}|M[A-Z0-9]{66,70}", address := text.strip()):
        if not is_address(address):
            raise UsageError(f"the topic {address} is not a valid address", hint="Check it for a mistyped character.")
        if address.startswith("M"):
            raise UsageError(
                f"the topic {address} is a muxed address",
                hint="Name the account that it stands for. A token's event has the id in its data, as `to_muxed_id`.",
            )
        return xdr_of(address)
    return xdr_of(text) + (xdr_of(int(text)) if re.fullmatch(r"-?[0-9]{1,78}", text) else ())


class RowFilter(Struct, frozen=True):
    """A row passes if it has one of the `names`, concerns one of the `contracts` and one of the `accounts`, and fits
    one of the `topics`. None admits all. A contract is an address, or an asset's name.
    """

    names: Collection[str] | None = None
    contracts: frozenset[str] | None = None
    accounts: Collection[str] | None = None
    topics: tuple[Topics, ...] = ()
    # Whether `changes` has a ledger's evictions too.
    evictions: bool = False

    @classmethod
    def of(
        cls,
        table: Table | None = None,
        names: Filter = None,
        *,
        contracts: Filter = None,
        accounts: Filter = None,
        topics: object = None,
        evictions: bool = False,
    ) -> Self:
        """From what a user passed, with each name and address checked."""
        chosen: Collection[str] | None = None
        if table and names is not None:
            column = table[table.named_by]
            if column.form is Form.NAME:
                chosen = choose(names, column.names.values(), table.what_names)
            else:
                chosen = frozenset(texts(names, table.what_names))
        tokens = None if contracts is None else frozenset(map(_contract, texts(contracts, "a contract")))
        if accounts is not None and not (isinstance(accounts, Set | dict) and len(accounts) > _MAX_CHECKED_ADDRESSES):
            accounts = frozenset(map(_account, texts(accounts, "an account")))
        pattern = Topics.leading(topics)
        return cls(chosen, tokens, accounts, (pattern,) if pattern.segments else (), evictions)

    @classmethod
    def typed(cls, contracts: Sequence[str], topics: Sequence[str]) -> Self:
        """For events, from contracts and leading topics as people type them. The topic `*` is any."""
        patterns = (Topics(tuple(map(_typed_topic, topics)), more=True),) if topics else ()
        return cls(contracts=frozenset(_contract(text.strip()) for text in contracts) or None, topics=patterns)

    def contracts_on(self, network: str) -> frozenset[str] | None:
        """Their addresses."""
        return None if self.contracts is None else _contracts_on(network, self.contracts)

    def admits(self, name: str) -> bool:
        return self.names is None or name in self.names

    def build(
        self,
        table: Table,
        columns: Iterable[Column],
        network: str,
        parts: Sequence[tuple[Any, range]],
        *,
        whole: bool = False,
    ) -> Builder:
        """The cells of some batches' rows, not yet filtered, for these columns or else for all."""
        assert table.job is not None
        needed = [*(columns or table.columns), *([table[table.named_by]] if self.names is not None else [])]
        fields = [column.field for column in needed] + [Field["TOPICS"]] * bool(self.topics)
        with_fees = table.job is not Job.EVENTS or self.admits("fee")
        builder = Builder(network, fields, self._addresses(table, network), whole=whole, with_fees=with_fees)
        for stage in table.stages if with_fees else [Stage.TRANSACTIONS]:
            for batch, rows in parts:
                builder.add(table.job, stage, batch, rows)
        return builder

    def select(self, table: Table, columns: Iterable[Column], batch: Any, rows: range | None = None) -> Cells:
        """The rows that pass, of a batch's `Columns` or of some of its transactions."""
        parts = [(batch, range(batch.count) if rows is None else rows)]
        return self.apply(table, self.build(table, columns, batch.network, parts))

    def _addresses(self, table: Table, network: str) -> dict[Concern, Collection[str]]:
        contracts, accounts = self.contracts_on(network), self.accounts
        if table.job is Job.CHANGES and contracts is not None:  # an entry has one owner, so either filter admits it
            return {Concern.ACCOUNTS: contracts.union(accounts or ())}
        wanted = {Concern.CONTRACTS: contracts, Concern.ACCOUNTS: accounts}
        return {concern: addresses for concern, addresses in wanted.items() if addresses is not None}

    def mask(self, table: Table, cells: Cells) -> bytes | None:
        """A byte for each row, which is 1 if it passes. None if the filter asks for nothing."""
        masks = [cells.concerning(*one) for one in self._addresses(table, cells.network).items()]
        if self.names is not None:
            masks.append(cells.named(table[table.named_by], self.names))
        if self.topics:
            masks.append(fitting(cells, self.topics))
        if len(masks) < 2:
            return bytes(masks[0]) if masks else None
        return functools.reduce(operator.and_, map(int.from_bytes, masks)).to_bytes(len(cells))

    def apply(self, table: Table, cells: Cells) -> Cells:
        mask = self.mask(table, cells)
        return cells if mask is None or 0 not in mask else cells.where(mask)


@functools.lru_cache(maxsize=1024)
def _contracts_on(network: str, contracts: frozenset[str]) -> frozenset[str]:
    return frozenset(contract_text(own) if (own := contract_of(network, one)) else one for one in contracts)


def texts(wanted: str | Iterable[str], what: str) -> list[str]:
    if isinstance(wanted, str):
        return [wanted]
    values = list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, bytes) else [wanted]
    for value in values:
        if not isinstance(value, str):
            raise UsageError(f"{what} must be given as a str, not as {value!r:.80}")
    return values


def choose(wanted: str | Iterable[str], known: Collection[str], what: str) -> frozenset[str]:
    """The wanted ones among the `known` names."""
    chosen = frozenset(texts(wanted, what))
    if unknown := chosen.difference(known):
        raise UsageError(f"{min(unknown)!r} is not {what}", hint=f"Choose from: {', '.join(known)}.")
    return chosen


@functools.lru_cache(maxsize=1 << 14)
def _contract(text: str) -> str:
    if not (asset_xdr(text) or (text.startswith("C") and is_address(text))):
        raise UsageError(
            f"{text!r} is not a valid contract address or asset",
            hint="A contract's address has 56 characters and starts with C. An asset is `native` or CODE:ISSUER.",
        )
    return text


@functools.lru_cache(maxsize=1 << 16)
def _account(address: str) -> str:
    if not is_address(address):
        raise UsageError(f"{address!r} is not a valid address")
    if address.startswith(("M", "W")):
        raise UsageError(
            f"{address} is a muxed address",
            hint="Filter by the address that it stands for, and compare a transfer's `muxed_id`.",
        )
    return address
