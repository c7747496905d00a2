"""Events as users see them."""

import struct
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from headerlast.stream.tables.ids import Placed, event_id
from headerlast.stream.tables.rows import Rows
from headerlast.stream.xdr.addresses import contract_text
from headerlast.stream.xdr.pack import read_u32
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.scval import VALUE, to_python
from headerlast.stream.xdr.values import decoder

if TYPE_CHECKING:
    from stellar_sdk import xdr as sdk

EVENT_TYPES = ("contract", "system", "fee")
# A ContractEvent that has a contract, which its byte 7 tells, up to its topics: the contract's id, the event's
# type and the number of topics.
EVENT_HEAD = struct.Struct(">8x32sI4xI")
SYSTEM_EVENT, CONTRACT_EVENT = 0, 1
_TYPE_NAMES = {SYSTEM_EVENT: "system", CONTRACT_EVENT: "contract"}
_HEAD_WITHOUT_CONTRACT = 20
_META = Plan(
    "TransactionMeta",
    "v3|v4.operations.*",
    "v3.sorobanMeta.events.* v4.operations.*.events.*",
    "v4.events.*",
    "v3.sorobanMeta.diagnosticEvents.* v4.diagnosticEvents.*",
)


class Event(Struct, frozen=True):
    """An event, with its topics and data as Python objects.

    `id` is Stellar RPC's: it is the same on every run, and sorts in apply order. `type` is `contract`, `system`
    or `fee`. A fee event has no `operation`, and a system event may have no `contract`.
    """

    id: str
    contract: str | None
    topics: tuple[Any, ...]
    data: Any
    operation: int | None
    xdr: bytes
    ledger: int = 0
    position: int = 0
    tx_hash: bytes = b""
    type: str = "contract"

    def decode(self) -> "sdk.ContractEvent":
        from stellar_sdk import xdr as sdk

        return sdk.ContractEvent.from_xdr_bytes(self.xdr)


def event_head(data: bytes, start: int = 0) -> tuple[bytes | None, int, int, int]:
    """A `ContractEvent`'s contract id, its type, its number of topics, and where they start. Its data follows them."""
    if data[start + 7]:
        emitter, kind, count = EVENT_HEAD.unpack_from(data, start)
        return emitter, kind, count, start + EVENT_HEAD.size
    return None, data[start + 11], read_u32(data, start + 16), start + _HEAD_WITHOUT_CONTRACT


def event_parts(xdr: bytes) -> tuple[bytes | None, int, list[bytes], bytes]:
    """A `ContractEvent`'s contract id and type, and the XDR of its topics and of its data."""
    emitter, kind, count, at = event_head(xdr)
    *topics, data = VALUE.machine.split(xdr, at, count + 1)
    return emitter, kind, topics, data


def topics_json(xdr: bytes) -> str:
    """A `ContractEvent`'s topics as XDR-JSON. With their number, which stands before them, they are an `SCVec`."""
    return decoder("SCVec").json(xdr, event_head(xdr)[3] - 4)


def data_json(xdr: bytes) -> str:
    return decoder("SCVal").json(event_parts(xdr)[3])


def event_of(xdr: bytes, place: int, index: int, position: int, operation: int | None, tx_hash: bytes) -> Event:
    emitter, kind, count, at = event_head(xdr)
    *topics, data = map(to_python, VALUE.machine.split(xdr, at, count + 1))
    return Event(
        event_id(place, index),
        None if emitter is None else contract_text(emitter),
        tuple(topics),
        data,
        operation,
        xdr,
        place >> 32,
        position,
        tx_hash,
        "fee" if operation is None else _TYPE_NAMES[kind],
    )


def events(
    placed: Iterable[tuple[Rows, list[Placed]]],
    contracts: Container[bytes] | None,
    topics: Sequence[Any],
    types: Container[str],
) -> Iterator[Event]:
    for rows, found in placed:
        data, first = rows.columns.data, rows.columns.first
        for event in found:
            emitter, kind, count, at = event_head(data, event.start)
            if ("fee" if event.operation is None else _TYPE_NAMES.get(kind, "")) not in types:
                continue
            if count < len(topics) or (contracts is not None and emitter not in contracts):
                continue
            for topic, own in zip(topics, VALUE.machine.split(data, at, len(topics)) if topics else ()):
                if topic is not None and topic != to_python(own):
                    break
            else:
                xdr, row = data[event.start : event.end], event.row
                yield event_of(xdr, event.place, event.index, first + row, event.operation, rows.columns.hash(row))


def events_xdr(meta: bytes) -> tuple[list[list[bytes]], list[bytes], list[bytes]]:
    """In a `TransactionMeta`: each operation's events, the transaction's own (fees), and the diagnostic ones."""
    operations, of_operations, own, diagnostic = _META.walk(meta)
    # V3 meta keeps the events of its one operation after the operations.
    grouped: list[list[bytes]] = [[] for _ in range(max(len(operations), bool(of_operations)))]
    for operation, event in zip(of_operations.within(operations, otherwise=0), of_operations.slices(meta)):
        grouped[operation].append(event)
    return grouped, own.slices(meta), diagnostic.slices(meta)
