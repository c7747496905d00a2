"""Operations, each joined with its source and its result."""

from collections.abc import Container, Iterator

from msgspec import Struct

from headerlast.stream.tables.decoded import Decoded
from headerlast.stream.tables.enums import enum_names
from headerlast.stream.tables.rows import Rows, account_before, in_transaction
from headerlast.stream.xdr.plan import Plan

_OPERATIONS = Plan("TransactionEnvelope", in_transaction("operations.*"), in_transaction("operations.*.body"))
_RESULTS = Plan("TransactionResult", "result.results.* result.innerResultPair.result.result.results.*")
_AIMED_AT = Plan(
    "OperationBody",
    "createAccountOp|paymentOp|pathPaymentStrictReceiveOp|pathPaymentStrictSendOp.destination destination"
    " allowTrustOp|setTrustLineFlagsOp.trustor clawbackOp.from beginSponsoringFutureReservesOp.sponsoredID"
    " createClaimableBalanceOp.claimants.*.v0.destination",
)


class Operation(Struct, frozen=True, dict=True):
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


def operation_types() -> dict[int, str]:
    return enum_names("OperationType")


def operations(rows: Rows, types: dict[int, str], accounts: Container[str] | None = None) -> Iterator[Operation]:
    """`types` has the name of each wanted type, by its number."""
    columns = rows.columns
    data, sequence, first = columns.envelope_data, columns.ledger.sequence, columns.first
    whole, bodies = rows.walk(_OPERATIONS, columns.envelopes)
    (results,) = rows.walk(_RESULTS, columns.results)
    last_row, index = -1, 0
    for row, start, body_start, end in zip(whole.rows(), whole.starts(), bodies.starts(), bodies.ends()):
        index, last_row = index + 1 if row == last_row else 0, row
        if not (name := types.get(data[body_start + 3])):
            continue
        source = account_before(data, body_start) if data[start + 3] else rows.sources[row]
        body = data[body_start:end]
        if accounts is None or source in accounts or _aims_at(body, accounts):
            own = results.of_row(row)
            result = results.slice(columns.data, own[index]) if index < len(own) else None
            successful = bool(columns.successful[row])
            yield Operation(sequence, first + row, index, rows.hashes[row], successful, name, source, body, result)


def _aims_at(body: bytes, accounts: Container[str]) -> bool:
    return any(account_before(body, end) in accounts for end in _AIMED_AT.walk(body)[0].ends())
