"""A run of transactions, walked once into named columns. The checks, the meters and users all read these.

A column is either a `Spans`, whose rows count the run's transactions from 0, or bytes with a fixed width for
each row. A run depends on no other, so any thread can build its columns.
"""

import functools
from array import array
from hashlib import sha256
from itertools import chain

from headerlast.stream.errors import DataError
from headerlast.stream.ledger.hashing import inner_hashes, signed_paths, tx_hashes
from headerlast.stream.wire.records import Open, Tx, TxRun
from headerlast.stream.xdr.pack import read_optional_i64, u32
from headerlast.stream.xdr.plan import Plan, ShapeError
from headerlast.stream.xdr.walker import Spans

HASH_BYTES = 32
_INVOKED = "results.*.tr.invokeHostFunctionResult.success"
_PATHS = {
    "envelopes": "tx",
    "signed": signed_paths("tx"),
    "inner": "tx.feeBump.tx.innerTx.v1.tx",
    "soroban": "tx.v1.tx.ext.sorobanData tx.feeBump.tx.innerTx.v1.tx.ext.sorobanData",
    "results": "result",
    "promised": f"result.result.{_INVOKED} result.result.innerResultPair.result.result.{_INVOKED}",
    "base_fees": "baseFee",
    "fee_changes": "feeProcessing",
    "metas": "txApplyProcessing",
    "refunds": "postTxApplyFeeProcessing",
    "operations": "txApplyProcessing.operations.* txApplyProcessing.v1|v2|v3|v4.operations.*",
    "v3_values": "txApplyProcessing.v3.sorobanMeta.returnValue",
    "v4_values": "txApplyProcessing.v4.sorobanMeta.returnValue",
    "events": "txApplyProcessing.v3.sorobanMeta.events.* txApplyProcessing.v4.operations.*.events.*",
    "fee_events": "txApplyProcessing.v4.events.*",
    "v4": "txApplyProcessing.v4.ext",
    "created": "txApplyProcessing.v3|v4.operations.*.changes.*.created.data.contractData",
}
_PLAN = Plan("TransactionResultMetaV2", *_PATHS.values())
# The result codes txSUCCESS and txFEE_BUMP_INNER_SUCCESS.
_SUCCESS = (u32(0), u32(1))


class Columns:
    """`ledger` is the run's OPEN record, and `first` is the position of its first transaction in the ledger.

    Envelopes lie in `envelope_data`, and all other spans in `data`.
    """

    def __init__(self, run: TxRun, ledger: Open, first: int, network: str, *, check_events: bool = True) -> None:
        self.run, self.ledger, self.first, self.network = run, ledger, first, network
        self.count = run.count
        self.data = self.envelope_data = data = run.buffer
        try:
            spans = dict(zip(_PATHS, _PLAN.walk(data, run.bodies())))
        except ShapeError as error:
            raise DataError(
                f"ledger {ledger.sequence} fails the shape check: TX record {first + error.row}: {error.message}",
                ledger=ledger.sequence,
                hint=error.hint,
            ) from None
        # One span for each row.
        self.envelopes, self.results, self.metas = spans["envelopes"], spans["results"], spans["metas"]
        self.fee_changes, self.refunds, self.base_fees = spans["fee_changes"], spans["refunds"], spans["base_fees"]
        # Each operation's `ContractEvent`s, each `TransactionEvent`, and each `ContractDataEntry` that was created.
        self.events, self.fee_events, self.created = spans["events"], spans["fee_events"], spans["created"]
        # Each `OperationMeta`, which is an `OperationMetaV2` in the rows that `v4` lists.
        self.operations = spans["operations"]
        self._soroban, self.v4 = spans["soroban"], spans["v4"]
        hashes = tx_hashes(network, self.envelopes.slices(data), spans["signed"].slices(data))
        self.hashes = b"".join(hashes)
        # The rows of fee bumps, and their inner hashes.
        self.inner_rows = spans["inner"].rows()
        self.inner_hashes = b"".join(inner_hashes(network, spans["inner"].slices(data)))
        results = self.results.slices(data)
        self.successful = bytes(result[8:12] in _SUCCESS for result in results)
        self.result_pairs = b"".join(chain.from_iterable(zip(hashes, results)))
        # Whether a row's result holds the hash of its events, and the rows where it should and doesn't.
        self.proven = bytes(self.count)
        self.unproven: list[int] = []
        if check_events and spans["promised"]:
            self._check_events(spans["promised"], spans["v3_values"], spans["v4_values"])

    def _check_events(self, promised: Spans, v3_values: Spans, v4_values: Spans) -> None:
        data, rows = self.data, promised.rows()
        values = {row: value[4:] for row, value in zip(v4_values.rows(), v4_values.slices(data)) if value[3]}
        values.update(zip(v3_values.rows(), v3_values.slices(data)))
        events = self.events.arrays(data, self.count)
        self.unproven = [
            row
            for row, expected in zip(rows, promised.slices(data))
            if self.successful[row] and (row not in values or sha256(values[row] + events[row]).digest() != expected)
        ]
        proven = set(rows).difference(self.unproven)
        self.proven = bytes(row in proven for row in range(self.count))

    @functools.cached_property
    def event_operations(self) -> "array[int]":
        """The operation of each of `events`, from 0. V3 meta keeps those of its one operation apart from it."""
        return self.events.within(self.operations, by_row=True, otherwise=0)

    def base_fee(self, row: int) -> int | None:
        return read_optional_i64(self.base_fees.slice(self.data, row))

    def record(self, row: int) -> Tx:
        result, fee_changes, meta, refunds = (
            column.slice(self.data, row) for column in (self.results, self.fee_changes, self.metas, self.refunds)
        )
        return Tx(self.envelopes.slice(self.envelope_data, row), result, self.base_fee(row), fee_changes, meta, refunds)

    def hash(self, row: int) -> bytes:
        return self.hashes[row * HASH_BYTES : (row + 1) * HASH_BYTES]

    def inner_hashes_by_row(self) -> dict[int, bytes]:
        return {row: self.inner_hashes[n * HASH_BYTES : (n + 1) * HASH_BYTES] for n, row in enumerate(self.inner_rows)}

    def classic_events(self) -> bool | None:
        """Whether core had classic events on, which gives every transaction a fee event; None if unclear."""
        if self.fee_events:
            return True
        soroban = set(self._soroban.rows())
        return False if any(ok and row not in soroban for row, ok in enumerate(self.successful)) else None
