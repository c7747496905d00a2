"""A run of TX records, walked and hashed in one go. A batch depends on no other, so any thread can build it."""

import functools
from collections.abc import Iterator
from hashlib import sha256
from itertools import chain

from headerlast.stream.errors import DataError
from headerlast.stream.hashing import inner_hashes, signed_paths, tx_hashes
from headerlast.stream.records import Open, TxRun
from headerlast.stream.transaction import Transaction
from headerlast.stream.xdr._walker import Spans
from headerlast.stream.xdr.pack import u32
from headerlast.stream.xdr.plan import Plan, ShapeError

_INVOKED = "results.*.tr.invokeHostFunctionResult.success"
_CREATED = "*.changes.*.created.data.contractData"
_PLAN = Plan(
    "TransactionResultMetaV2",
    "tx",
    signed_paths("tx"),
    "tx.feeBump.tx.innerTx.v1.tx",
    "tx.v1.tx.ext.sorobanData tx.feeBump.tx.innerTx.v1.tx.ext.sorobanData",
    "result",
    f"result.result.{_INVOKED} result.result.innerResultPair.result.result.{_INVOKED}",
    "baseFee",
    "txApplyProcessing.v3.sorobanMeta.returnValue",
    "txApplyProcessing.v4.sorobanMeta.returnValue",
    "txApplyProcessing.v3.sorobanMeta.events.* txApplyProcessing.v4.operations.*.events.*",
    "txApplyProcessing.v4.events",
    "txApplyProcessing.v4.ext",
    f"txApplyProcessing.v3|v4.operations.{_CREATED}",
)
# The result codes txSUCCESS and txFEE_BUMP_INNER_SUCCESS.
_SUCCESS = (u32(0), u32(1))


class TxBatch:
    """Transactions of a pending ledger that arrived together. Iterate over it for each `Transaction`.

    `ledger` is their OPEN record and `first` is the position of the first among the ledger's.
    """

    def __init__(self, run: TxRun, ledger: Open, first: int, network: str, *, check_events: bool = True) -> None:
        self.ledger = ledger
        self.first = first
        self._run = run
        buffer = run.buffer
        try:
            columns = _PLAN.walk(buffer, run.bodies())
        except ShapeError as error:
            raise DataError(
                f"ledger {ledger.sequence} fails the shape check: TX record {first + error.row}: {error.message}",
                ledger=ledger.sequence,
                hint=error.hint,
            ) from None
        envelopes, signed, inner, self._soroban, results, promised, fees, *columns = columns
        v3_values, v4_values, self._event_spans, self._fee_events, self._v4, self._created = columns
        self._envelopes = envelopes.slices(buffer)
        self._hashes = tx_hashes(network, self._envelopes, signed.slices(buffer))
        self._inner_hashes = dict(zip(inner.rows(), inner_hashes(network, inner.slices(buffer))))
        result_list = results.slices(buffer)
        self._successful = [result[8:12] in _SUCCESS for result in result_list]
        self._result_pairs = b"".join(chain.from_iterable(zip(self._hashes, result_list)))
        self._base_fees = fees.slices(buffer)
        # Rows whose result holds the hash of their events, and rows where it should and doesn't.
        self._proven: set[int] = set()
        self._unproven: set[int] = set()
        if check_events and promised:
            self._check_events(promised, v3_values, v4_values)

    def _check_events(self, promised: Spans, v3_values: Spans, v4_values: Spans) -> None:
        buffer = self._run.buffer
        values = {row: value[4:] for row, value in zip(v4_values.rows(), v4_values.slices(buffer)) if value[3]}
        values.update(zip(v3_values.rows(), v3_values.slices(buffer)))
        events, successful = self._event_spans.arrays(buffer, len(self)), self._successful
        rows = promised.rows()
        self._unproven = {
            row
            for row, expected in zip(rows, promised.slices(buffer))
            if successful[row] and (row not in values or sha256(values[row] + events[row]).digest() != expected)
        }
        self._proven = set(rows) - self._unproven

    @functools.cached_property
    def _events(self) -> list[tuple[int, int]]:
        """The row and start of each operation event of a successful transaction."""
        return self._of_successful(self._event_spans)

    @functools.cached_property
    def _created_entries(self) -> list[tuple[int, int]]:
        """The row and start of each `ContractDataEntry` that a successful transaction's operation created."""
        return self._of_successful(self._created)

    def _of_successful(self, spans: Spans) -> list[tuple[int, int]]:
        successful = self._successful
        return [place for place in zip(spans.rows(), spans.starts()) if successful[place[0]]]

    def _classic_events(self) -> bool | None:
        """Whether core had classic events on, which gives every transaction a fee event; None if unclear."""
        if any(self._fee_events.words(self._run.buffer)):
            return True
        soroban = set(self._soroban.rows())
        return False if any(ok and row not in soroban for row, ok in enumerate(self._successful)) else None

    def __len__(self) -> int:
        return self._run.count

    def __iter__(self) -> Iterator[Transaction]:
        sequence, close_time = self.ledger.sequence, self.ledger.close_time
        for row, body in enumerate(self._run.bodies().slices(self._run.buffer)):
            inner = self._inner_hashes.get(row)
            yield Transaction(
                sequence, close_time, self.first + row, self._hashes[row], inner, self._successful[row], body
            )
