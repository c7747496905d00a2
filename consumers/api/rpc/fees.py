"""`getFeeStats`: what recent transactions paid to be included.

A classic transaction's inclusion fee is what it was charged for each operation. A Soroban transaction's is what it
was charged beyond its resource fees, and is known only if core wrote those into the meta.
"""

import threading
from collections import Counter
from itertools import chain

from msgspec import Struct

from headerlast.consumers.api.rpc.call import Call, Json, NoParams, in_one_snapshot
from headerlast.consumers.archive import lookup
from headerlast.stream.ledger.walked import envelope_paths
from headerlast.stream.wire.records import TxRun
from headerlast.stream.xdr.plan import Plan

CLASSIC_LEDGERS, SOROBAN_LEDGERS = 10, 50
_PERCENTILES = (10, 20, 30, 40, 50, 60, 70, 80, 90, 95, 99)
# The operation types INVOKE_HOST_FUNCTION, EXTEND_FOOTPRINT_TTL and RESTORE_FOOTPRINT.
_SOROBAN_OPERATIONS = (24, 25, 26)
_FEES = Plan(
    "TransactionResultMetaV2",
    "result.feeCharged",
    envelope_paths("tx")["bodies"],
    "txApplyProcessing.v3|v4.sorobanMeta.ext.v1.totalNonRefundableResourceFeeCharged|totalRefundableResourceFeeCharged",
)


class _Fees(Struct, frozen=True):
    classic: list[int]
    soroban: list[int]


# The fees of recent ledgers, by their hashes, so that each ledger is read once.
_known: dict[bytes, _Fees] = {}
_lock = threading.Lock()


def _add(run: TxRun, fees: _Fees) -> None:
    data = run.buffer
    charged, operations, resources = _FEES.walk(data, run.bodies())
    types = operations.words(data)
    for row, xdr in enumerate(charged.slices(data)):
        fee, own = int.from_bytes(xdr), operations.of_row(row)
        if len(own) == 1 and types[own.start] in _SOROBAN_OPERATIONS:
            if parts := resources.of_row(row):
                fees.soroban.append(fee - sum(int.from_bytes(resources.slice(data, part)) for part in parts))
        elif own:
            fees.classic.append(fee // len(own))


def _recent_fees(call: Call) -> list[_Fees]:
    window = {
        lookup.stored_ledger(call.db, call.state, sequence).header.hash: sequence
        for sequence in call.archived()[-SOROBAN_LEDGERS:]
    }
    with _lock:
        for old in _known.keys() - window.keys():
            del _known[old]
        for ledger_hash in window.keys() - _known.keys():
            fees = _Fees([], [])
            for record in lookup.ledger_records(call.db, call.state, window[ledger_hash]):
                if isinstance(record, TxRun):
                    _add(record, fees)
            _known[ledger_hash] = fees
        return [_known[ledger_hash] for ledger_hash in window]


def _distribution(by_ledger: list[list[int]]) -> Json:
    """Percentiles are by nearest rank, and the mode is the least of the commonest fees. No fees give zeros."""
    fees = sorted(chain.from_iterable(by_ledger))
    ranked = fees or [0]
    figures = {"max": ranked[-1], "min": ranked[0], "mode": Counter(ranked).most_common(1)[0][0]}
    figures |= {f"p{percent}": ranked[(percent * len(ranked) - 1) // 100] for percent in _PERCENTILES}
    figures["transactionCount"] = len(fees)
    return {name: str(figure) for name, figure in figures.items()} | {"ledgerCount": len(by_ledger) if fees else 0}


@in_one_snapshot
def get_fee_stats(call: Call, _: NoParams) -> Json:
    recent = _recent_fees(call)
    return {
        "sorobanInclusionFee": _distribution([fees.soroban for fees in recent]),
        "inclusionFee": _distribution([fees.classic for fees in recent[-CLASSIC_LEDGERS:]]),
        "latestLedger": call.tip().sequence,
    }
