"""What a walk over some transactions finds, and the run that carries it from a converter to the columns.

TX records are walked by whichever thread builds their columns. An LCM has no lengths, so its reader has to walk
it anyway, only to learn where each transaction ends. That walk notes all that the columns need and travels with
the run, and the run's wire form is put together only if someone asks for it.
"""

import functools
from collections.abc import Iterable, Sequence
from hashlib import sha256

from msgspec import Struct

from headerlast.stream.ledger.hashing import tx_hashes
from headerlast.stream.wire.records import Tx, TxRun, TxSet
from headerlast.stream.xdr.pack import ZERO
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.walker import Spans, interleave

_FRAME_AND_EXT_BYTES = 12
_TRANSACTIONS = ".v0|v1.tx", ".feeBump.tx.innerTx.v1.tx"
_INVOKED = "results.*.tr.invokeHostFunctionResult.success"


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
