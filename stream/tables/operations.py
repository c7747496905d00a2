"""The tables `operations` and `calls`."""

from typing import Any

import msgspec

from headerlast.stream.tables.builder import ERROR_ENUMS, Job
from headerlast.stream.tables.cells import Form
from headerlast.stream.tables.decoded import Decoded
from headerlast.stream.tables.table import (
    CONTRACT,
    IN_LEDGER,
    SOURCE,
    SUCCESSFUL,
    TX_HASH,
    Column,
    Row,
    Table,
    enum_names,
)
from headerlast.stream.xdr.scval import to_python, to_tuple


class Operation(Row, frozen=True, dict=True, gc=True):
    """Operation number `index` (from 0) of the transaction at `position`.

    `successful` is the transaction's, since it applies all of its operations or none. `source` is the operation's
    own, or else the transaction's. There is no `result` if the transaction failed before its operations were tried.
    """

    ledger: int
    position: int
    index: int
    tx_hash: bytes
    successful: bool
    type: str
    source: str
    body_xdr: bytes
    result_xdr: bytes | None

    body = Decoded("OperationBody")
    result = Decoded("OperationResult")


class Call(Row, frozen=True, gc=True):
    """A transaction's own call of a contract, with its `args` and its `result` as Python objects.

    One that failed has an `error` and no result. `signers` are the addresses that authorised it, and `resource_fee` is
    in stroops, after the refund.
    """

    ledger: int
    close_time: int
    position: int
    tx_hash: bytes
    successful: bool
    source: str
    contract: str
    function: str
    args: tuple[Any, ...]
    result: Any
    error: str | None
    signers: tuple[str, ...]
    resource_fee: int | None


def _error_codes() -> dict[int, str]:
    return {shift + code: name for enum, shift in ERROR_ENUMS.items() for code, name in enum_names(enum).items()}


OPERATIONS = Table(
    "operations",
    Job.OPERATIONS,
    (
        *IN_LEDGER,
        Column("index", Form.INTEGER, of="operation"),
        TX_HASH,
        SUCCESSFUL,
        Column("type", Form.NAME, "OperationType", of="operation_type"),
        SOURCE,
        Column("body", Form.JSON, "OperationBody"),
        Column("result", Form.JSON, "OperationResult"),
    ),
    named_by="type",
    what_names="a type of operation",
)
CALLS = Table(
    "calls",
    Job.CALLS,
    (
        *IN_LEDGER,
        TX_HASH,
        SUCCESSFUL,
        SOURCE,
        CONTRACT,
        Column("function", Form.TEXT),
        Column("args", Form.JSON, "SCVec", to_object=to_tuple),
        Column("result", Form.JSON, "SCVal", to_object=to_python),
        Column("error", Form.NAME, _error_codes),
        Column("signers", Form.JSON_TEXT, to_object=msgspec.json.Decoder(tuple[str, ...]).decode),
        Column("resource_fee", Form.INTEGER),
    ),
    named_by="function",
    what_names="a function",
)
