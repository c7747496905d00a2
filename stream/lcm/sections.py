"""An LCM in the four sections in which it is read: its head, its tx set, each transaction's outcome, and its tail.

Each has a plan of its own, cut from the definition of that version of `LedgerCloseMeta`.
"""

import functools

from msgspec import Struct

from headerlast.stream.lcm.window import Values
from headerlast.stream.ledger.walked import RECORD, envelope_paths, outcome_paths
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.schema import Array, Fields, Fixed, Type, definitions
from headerlast.stream.xdr.walker import Spans

_PHASE = "txSet.v1TxSet.phases.*"
_ENVELOPES = (
    f"{_PHASE}.v0Components.*.txsMaybeDiscountedFee.txs.*",
    f"{_PHASE}.parallelTxsComponent.executionStages.*.*.*",
)


class Section:
    def __init__(self, kind: Type, paths: dict[str, str]) -> None:
        self.plan = Plan("LedgerCloseMeta", *paths.values(), part=kind)
        self.names = tuple(paths)

    def spans(self, values: Values) -> dict[str, Spans]:
        return dict(zip(self.names, values.columns))

    def parts(self, values: Values) -> dict[str, list[bytes]]:
        return {name: spans.slices(values.data) for name, spans in zip(self.names, values.columns)}


class Sections(Struct, frozen=True):
    """The head starts with the version, and the tx set's section ends with the number of outcomes."""

    head: Section
    tx_set: Section
    outcome: Section
    tail: Section


@functools.cache
def sections(version: int) -> Sections:
    whole = definitions()[f"LedgerCloseMetaV{version}"]
    assert isinstance(whole, Fields)
    at = [name for name, _ in whole.fields].index("txSet")
    (_, outcomes), word = whole.fields[at + 1], ("", Fixed(4))
    assert isinstance(outcomes, Array)
    head = {"stated_hash": "ledgerHeader.hash", "header": "ledgerHeader.header"}
    tx_set = envelope_paths("txSet.txs.*") | {"previous_hash": "txSet.previousLedgerHash"}
    outcome = outcome_paths("result.result") | {"hashes": "result.transactionHash"}
    tail = {
        "upgrades": "upgradesProcessing.*.upgrade",
        "upgrade_changes": "upgradesProcessing.*.changes",
        "scp_info": "scpInfo",
    }
    if version >= 1:
        head["write_fee"] = "ext.v1.sorobanFeeWrite1KB"
        tx_set = envelope_paths(*_ENVELOPES) | {"previous_hash": "txSet.v1TxSet.previousLedgerHash"}
        tail |= {"live_state_bytes": "totalByteSizeOfLiveSorobanState", "evicted": "evictedKeys.*"}
    if version == 1:
        tail["unused"] = "unused.*"
    if version < 2:
        # There are no refunds. A result ends in a zero word, which is also the XDR of an empty list of changes.
        outcome["refunds"] = "result.result.ext"
    return Sections(
        Section(Fields((word, *whole.fields[:at])), head),
        Section(Fields((whole.fields[at], word)), tx_set),
        Section(outcomes.item, outcome),
        Section(Fields(whole.fields[at + 2 :]), tail),
    )


def build_plans() -> None:
    """Build the large tables that a first ledger of today's protocol would otherwise wait for, in either form."""
    latest = sections(2)
    for plan in (RECORD, latest.tx_set.plan, latest.outcome.plan, latest.tail.plan):
        _ = plan.machine
