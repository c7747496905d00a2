"""A run of transactions, walked once into named columns. The checks, the meters and users all read these.

A column is either a `Spans`, whose rows count the run's transactions from 0, or bytes with a fixed width for
each row. A run depends on no other, so any thread can build its columns. Each step here takes a whole column,
and those that read many bytes release the GIL.
"""

import functools
from array import array
from itertools import compress

from headerlast.stream.errors import DataError
from headerlast.stream.ledger.hashing import mismatched_events, tx_hashes
from headerlast.stream.ledger.walked import Walked, network_id
from headerlast.stream.wire.records import Open, Tx, TxRun
from headerlast.stream.xdr.pack import read_optional_i64
from headerlast.stream.xdr.plan import ShapeError
from headerlast.stream.xdr.walker import Spans, interleave

HASH_BYTES = 32
# The result codes txSUCCESS and txFEE_BUMP_INNER_SUCCESS.
_SUCCESS = frozenset((0, 1))


class Columns:
    """`ledger` is the run's OPEN record, and `first` is the position of its first transaction in the ledger.
    `bytes_before` is the size of the ledger's earlier TX records, for whoever writes the archive.

    Envelopes lie in `envelope_data`, and all other spans in `data`. Neither need be in wire form: `run` gives that.
    """

    def __init__(
        self, run: TxRun, ledger: Open, first: int, network: str, *, check_events: bool = True, bytes_before: int = 0
    ) -> None:
        self.run, self.ledger, self.first, self.network = run, ledger, first, network
        self.count, self.bytes_before = run.count, bytes_before
        try:
            walked = Walked.of(run, network)
        except ShapeError as error:
            raise DataError(
                f"ledger {ledger.sequence} fails the shape check: TX record {first + error.row}: {error.message}",
                ledger=ledger.sequence,
                hint=error.hint,
            ) from None
        self.data, self.envelope_data, spans = walked.data, walked.envelope_data, walked.spans
        # One span for each row.
        self.envelopes, self.results, self.metas = spans["envelopes"], spans["results"], spans["metas"]
        self.fee_changes, self.refunds = spans["fee_changes"], spans["refunds"]
        # Each operation's `ContractEvent`s, each `TransactionEvent`, and each `ContractDataEntry` that was created.
        self.events, self.fee_events, self.created = spans["events"], spans["fee_events"], spans["created"]
        # Each operation's meta and result, and each call's return value.
        self.operations, self.operation_results = spans["operations"], spans["operation_results"]
        self.values = spans["values"]
        # A list for each row whose version of the meta has one.
        self.changes_after, self.diagnostics = spans["changes_after"], spans["diagnostics"]
        # In the envelopes: a fee bump's inner transaction, the memo, each operation's body, and a call's resources.
        self.inner, self.memos, self.bodies, self.soroban = (
            spans[name].inside(self.envelopes) for name in ("inner", "memos", "bodies", "soroban")
        )
        self.verified = check_events
        self.base_fees, self.tx_set, self.hashes = walked.base_fees, walked.tx_set, walked.hashes
        self.successful = bytes(map(_SUCCESS.__contains__, spans["codes"].words(self.data)))
        self.result_pairs = interleave(self.count, walked.hashes, (self.data, self.results))
        # Whether a row's result holds the hash of its events, and the rows where it should and doesn't.
        self.proven = bytes(self.count)
        self.unproven: list[int] = []
        if check_events and spans["promised"]:
            self._check_events(spans["promised"], spans["values"])
        if check_events and self.tx_set and not first:
            self.tx_set.hash()  # on this thread, so that the verifier finds it done

    def _check_events(self, promised: Spans, values: Spans) -> None:
        proven = promised.flags(self.count)
        self.unproven = [
            row for row in mismatched_events(self.data, promised, values, self.events) if self.successful[row]
        ]
        for row in self.unproven:
            proven[row] = 0
        self.proven = bytes(proven)

    @property
    def inner_rows(self) -> list[int]:
        """The rows of fee bumps."""
        return self.inner.rows()

    @functools.cached_property
    def inner_hashes(self) -> bytes:
        """The inner transaction's hash for each of `inner_rows`."""
        return tx_hashes(network_id(self.network), self.envelope_data, self.inner)

    @functools.cached_property
    def event_operations(self) -> "array[int]":
        """The operation of each of `events`, from 0. V3 meta keeps those of its one operation apart from it."""
        return self.events.within(self.operations, by_row=True, otherwise=0)

    def base_fee(self, row: int) -> int | None:
        return read_optional_i64(self.base_fees[row])

    def record(self, row: int) -> Tx:
        result, fee_changes, meta, refunds = (
            column.slice(self.data, row) for column in (self.results, self.fee_changes, self.metas, self.refunds)
        )
        return Tx(self.envelopes.slice(self.envelope_data, row), result, self.base_fee(row), fee_changes, meta, refunds)

    def record_bodies(self) -> list[bytes]:
        """The body of each row's TX record."""
        return self.run.bodies().slices(self.run.buffer)

    def hash(self, row: int) -> bytes:
        return self.hashes[row * HASH_BYTES : (row + 1) * HASH_BYTES]

    def classic_events(self) -> bool | None:
        """Whether core had classic events on, which gives every transaction a fee event; None if unclear."""
        if self.fee_events:
            return True
        return None if set(self.soroban.rows()).issuperset(compress(range(self.count), self.successful)) else False
