"""One transaction as users see it. Nothing is decoded until it is asked for."""

import functools
import struct
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from headerlast.stream.wire.records import Tx, TxRun
from headerlast.stream.xdr import pack
from headerlast.stream.xdr.addresses import contract_id, contract_text
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.scval import VALUE, to_python

if TYPE_CHECKING:
    from stellar_sdk import xdr as sdk

_EVENTS = Plan(
    "TransactionResultMetaV2",
    "txApplyProcessing.v3|v4.operations.*",
    "txApplyProcessing.v3.sorobanMeta.events.* txApplyProcessing.v4.operations.*.events.*",
    "txApplyProcessing.v4.events.*",
    "txApplyProcessing.v3.sorobanMeta.diagnosticEvents.* txApplyProcessing.v4.diagnosticEvents.*",
)
# A ContractEvent that has a contract, which its byte 7 tells, up to its topics: the contract's id, the event's
# type and the number of topics.
EVENT_HEAD = struct.Struct(">8x32sI4xI")
CONTRACT_EVENT = 1


class Event(Struct, frozen=True):
    """A contract's event, with its topics and data as Python objects.

    `id` has the form of Stellar RPC's event ids: it is the same on every run, and sorts in apply order.
    """

    id: str
    contract: str
    topics: tuple[Any, ...]
    data: Any
    operation: int
    xdr: bytes

    def decode(self) -> "sdk.ContractEvent":
        from stellar_sdk import xdr as sdk

        return sdk.ContractEvent.from_xdr_bytes(self.xdr)


class Transaction(Struct, frozen=True, dict=True):
    """A transaction of `ledger`, at `position` (from 0) in apply order. A fee bump has an `inner_hash`."""

    ledger: int
    close_time: int
    position: int
    hash: bytes
    inner_hash: bytes | None
    successful: bool
    _body: bytes

    def __repr__(self) -> str:
        return f"<Transaction {self.hash.hex()} at {self.ledger}:{self.position}>"

    @functools.cached_property
    def record(self) -> Tx:
        """Its parts, as XDR."""
        (record,) = TxRun.join([pack.u32(Tx.TYPE) + pack.opaque(self._body)])
        return record

    @property
    def fee_charged(self) -> int:
        return int.from_bytes(self.record.result[:8], signed=True)

    @functools.cached_property
    def envelope(self) -> "sdk.TransactionEnvelope":
        from stellar_sdk import xdr as sdk

        return sdk.TransactionEnvelope.from_xdr_bytes(self.record.envelope)

    @functools.cached_property
    def result(self) -> "sdk.TransactionResult":
        from stellar_sdk import xdr as sdk

        return sdk.TransactionResult.from_xdr_bytes(self.record.result)

    @functools.cached_property
    def meta(self) -> "sdk.TransactionMeta":
        from stellar_sdk import xdr as sdk

        return sdk.TransactionMeta.from_xdr_bytes(self.record.meta)

    def events(self, contract: str | None = None, topics: Sequence[Any] = ()) -> Iterator[Event]:
        """The events that contracts emitted in its operations; none if it failed.

        `topics` are the leading topics to match, where None matches any.
        """
        wanted = contract_id(contract) if contract else b""
        if not self.successful:
            return
        for operation, events in enumerate(self.events_xdr()[0]):
            for index, xdr in enumerate(events):
                emitter, kind, count = EVENT_HEAD.unpack_from(xdr) if xdr[7] else (b"", None, 0)
                if kind != CONTRACT_EVENT or not emitter.startswith(wanted):
                    continue
                *own, data = VALUE.machine.split(xdr, EVENT_HEAD.size, count + 1)
                if len(own) < len(topics) or any(w is not None and w != to_python(t) for w, t in zip(topics, own)):
                    continue
                place = self.ledger << 32 | (self.position + 1) << 12 | operation
                yield Event(
                    f"{place:019}-{index:010}",
                    contract_text(emitter),
                    tuple(map(to_python, own)),
                    to_python(data),
                    operation,
                    xdr,
                )

    def events_xdr(self) -> tuple[list[list[bytes]], list[bytes], list[bytes]]:
        """Each operation's events, the transaction's own (fees), and the diagnostic ones."""
        operations, events, own, diagnostic = _EVENTS.walk(self._body)
        starts = operations.starts()
        # V3 meta keeps the events of its one operation after the operations.
        grouped: list[list[bytes]] = [[] for _ in range(max(len(starts), bool(events)))]
        for start, event in zip(events.starts(), events.slices(self._body)):
            grouped[max(bisect_right(starts, start) - 1, 0)].append(event)
        return grouped, own.slices(self._body), diagnostic.slices(self._body)
