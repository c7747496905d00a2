"""A run of transactions, walked once into named columns. The checks, the meters and users all read these.

A column is either a `Spans`, whose rows count the run's transactions from 0, or bytes with a fixed width for
each row. A run depends on no other, so any thread can build its columns. Each step here takes a whole column,
and those that read many bytes release the GIL.

TX records are walked by whichever thread builds their columns. An LCM has no lengths, so its reader has to walk
it anyway, only to learn where each transaction ends. That walk notes all that the columns need and travels with
the run, and the run's wire form is put together only if someone asks for it.
"""

import functools
from array import array
from collections.abc import Iterable, Sequence
from hashlib import sha256
from itertools import compress

from msgspec import Struct

from headerlast.stream.errors import DataError
from headerlast.stream.ledger.hashing import mismatched_events, tx_hashes
from headerlast.stream.wire.records import Open, Tx, TxRun, TxSet
from headerlast.stream.xdr.pack import ZERO, read_optional_i64
from headerlast.stream.xdr.plan import Plan, ShapeError
from headerlast.stream.xdr.walker import Spans, interleave

_FRAME_AND_EXT_BYTES = 12
_TRANSACTIONS = ".v0|v1.tx", ".feeBump.tx.innerTx.v1.tx"
_INVOKED = "results.*.tr.invokeHostFunctionResult.success"
HASH_BYTES = 32
# The result codes txSUCCESS and txFEE_BUMP_INNER_SUCCESS.
_SUCCESS = frozenset((0, 1))


def envelope_paths(*envelopes: str) -> dict[str, str]:
    """The columns within a `TransactionEnvelope`, which may lie at any of these paths."""
    below = {
        "envelopes": [""],
        "signed": [".v0|v1|feeBump.tx"],
        "inner": [".feeBump.tx.innerTx.v1.tx"],
        "memos": [f"{tx}.memo" for tx in _TRANSACTIONS],
        "bodies": [f"{tx}.operations.*.body" for tx in _TRANSACTIONS],
        "soroban": [".v1.tx.ext.sorobanData", ".feeBump.tx.innerTx.v1.tx.ext.sorobanData"],
    }
    return {name: " ".join(start + rest for start in envelopes for rest in paths) for name, paths in below.items()}


def outcome_paths(result: str) -> dict[str, str]:
    """The columns of what applying a transaction gave, in a struct that has its `TransactionResult` at `result`."""
    return {
        "results": result,
        "codes": f"{result}.result",
        "promised": f"{result}.result.{_INVOKED} {result}.result.innerResultPair.result.result.{_INVOKED}",
        "operation_results": f"{result}.result.results.* {result}.result.innerResultPair.result.result.results.*",
        "fee_changes": "feeProcessing",
        "metas": "txApplyProcessing",
        "refunds": "postTxApplyFeeProcessing",
        "operations": "txApplyProcessing.operations.* txApplyProcessing.v1|v2|v3|v4.operations.*",
        "changes_after": "txApplyProcessing.v2|v3|v4.txChangesAfter",
        "diagnostics": "txApplyProcessing.v3.sorobanMeta.diagnosticEvents txApplyProcessing.v4.diagnosticEvents",
        "values": "txApplyProcessing.v3.sorobanMeta.returnValue txApplyProcessing.v4.sorobanMeta.returnValue.?",
        "events": "txApplyProcessing.v3.sorobanMeta.events.* txApplyProcessing.v4.operations.*.events.*",
        "fee_events": "txApplyProcessing.v4.events.*",
        "created": "txApplyProcessing.v3|v4.operations.*.changes.*.created.data.contractData",
    }


_RECORD_PATHS = envelope_paths("tx") | outcome_paths("result") | {"base_fees": "baseFee"}
RECORD = Plan("TransactionResultMetaV2", *_RECORD_PATHS.values())


@functools.lru_cache(maxsize=16)
def network_id(passphrase: str) -> bytes:
    return sha256(passphrase.encode()).digest()


def hash_of(pieces: Iterable[bytes | memoryview]) -> bytes:
    digest = sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.digest()


class WholeTxSet:
    """A tx set as an LCM holds it, which is hashed as it stands. `record` is its TX_SET, once that is known."""

    def __init__(self, preimage: Sequence[memoryview]) -> None:
        self._preimage = preimage
        self._hash = b""
        self.record: TxSet | None = None

    def hash(self) -> bytes:
        self._hash = self._hash or hash_of(self._preimage)
        return self._hash


class Walked(Struct, frozen=True):
    """The spans of `envelope_paths` lie in `envelope_data`, and those of `outcome_paths` in `data`.

    But for `envelopes`, the former may be those of a whole tx set, and so have no rows.
    `hashes` are the transactions' under `network`, and each of `base_fees` is an optional int64 as XDR.
    """

    network: str
    data: bytes
    envelope_data: bytes
    spans: dict[str, Spans]
    count: int
    hashes: bytes
    base_fees: list[bytes]
    tx_set: WholeTxSet | None = None

    @classmethod
    def of(cls, run: TxRun, network: str) -> "Walked":
        if isinstance(run, WalkedRun) and run.walked.network == network:
            return run.walked
        data = run.buffer
        spans = dict(zip(_RECORD_PATHS, RECORD.walk(data, run.bodies())))
        hashes = tx_hashes(network_id(network), data, spans["signed"])
        return cls(network, data, data, spans, run.count, hashes, spans["base_fees"].slices(data))

    def body_parts(self) -> list[tuple[bytes, Spans] | list[bytes] | bytes]:
        """The fields of a TX record's body, each for all the rows."""
        results, *changes = ((self.data, self.spans[name]) for name in ("results", "fee_changes", "metas", "refunds"))
        envelopes = self.envelope_data, self.spans["envelopes"]
        return [ZERO * self.count, envelopes, results, self.base_fees, *changes]


class WalkedRun(TxRun, frozen=True, dict=True):
    """A run that came from an LCM. It compares, prints and pickles as the plain run that it stands for."""

    walked: Walked

    @classmethod
    def of(cls, walked: Walked) -> "WalkedRun":
        spans = sum(part[1].size() for part in walked.body_parts() if isinstance(part, tuple))
        size = walked.count * _FRAME_AND_EXT_BYTES + spans + len(b"".join(walked.base_fees))
        return cls(b"", 0, size, walked.count, walked)

    @property  # type: ignore[misc]
    def buffer(self) -> bytes:
        held: dict[str, bytes] = vars(self)
        if not held:
            held["wire"] = interleave(self.walked.count, *self.walked.body_parts(), kind=Tx.TYPE)
        return held["wire"]

    def _plain(self) -> TxRun:
        return TxRun(self.buffer, self.start, self.end, self.count)

    def __eq__(self, other: object) -> bool:
        return self._plain() == other

    def __ne__(self, other: object) -> bool:
        return self._plain() != other

    def __hash__(self) -> int:
        return hash(self._plain())

    def __repr__(self) -> str:
        return repr(self._plain())

    def __reduce__(self) -> tuple[type[TxRun], tuple[bytes, int, int, int]]:
        return TxRun, (self.buffer, self.start, self.end, self.count)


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
