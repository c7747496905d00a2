"""The table `events`."""

import struct
from typing import TYPE_CHECKING, Any, Literal, get_args

from headerlast.stream.tables.builder import Job
from headerlast.stream.tables.cells import Form
from headerlast.stream.tables.ids import Stage
from headerlast.stream.tables.table import CONTRACT, ID, IN_OPERATION, PROVEN, SUCCESSFUL, Column, Row, Table
from headerlast.stream.xdr.scval import to_python, to_tuple

if TYPE_CHECKING:
    from stellar_sdk import xdr as sdk

EventType = Literal["system", "contract", "fee"]
SYSTEM_EVENT, CONTRACT_EVENT = 0, 1
# A ContractEvent that has a contract, which its byte 7 tells, up to its topics: the contract's id, the event's
# type and the number of topics.
EVENT_HEAD = struct.Struct(">8x32sI4xI")


class Event(Row, frozen=True, gc=True):
    """An event, with its topics and data as Python objects.

    `id` is Stellar RPC's: it is the same on every run, and sorts in apply order. A fee event has no `operation`, and a
    system event may have no `contract`. It is `proven` if it follows from bytes that the header's hashes cover.
    """

    id: str
    contract: str | None
    topics: tuple[Any, ...]
    data: Any
    operation: int | None
    xdr: bytes
    ledger: int
    position: int
    tx_hash: bytes
    type: EventType
    close_time: int
    proven: bool

    def decode(self) -> "sdk.ContractEvent":
        from stellar_sdk import xdr as sdk

        return sdk.ContractEvent.from_xdr_bytes(self.xdr)


EVENTS = Table(
    "events",
    Job.EVENTS,
    (
        ID,
        *IN_OPERATION,
        Column("type", Form.NAME, get_args(EventType), of="kind"),
        CONTRACT,
        Column("topics", Form.JSON, "SCVec", to_object=to_tuple),
        Column("data", Form.JSON, "SCVal", to_object=to_python),
        Column("xdr", Form.BYTES),
        PROVEN,
    ),
    stages=tuple(Stage),
    named_by="type",
    what_names="a type of event",
    usual=frozenset(("contract", "system")),  # since `transfers` has the fees
    hidden=(SUCCESSFUL,),
)
