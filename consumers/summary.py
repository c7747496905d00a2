"""What a run did."""

from msgspec import Struct

from headerlast.stream.tables.ledger import Ledger


class Summary(Struct):
    """The ledgers that a run took in.

    `skipped` ones lay at or below the tip, `predating` of them before a store's first. `aborted` ones did not close.
    `unvouched` ones passed their checks and were not taken, since no later ledger's validator has vouched for them yet.
    The transfers are those other than fees, and are counted only where the hashes are checked.
    The readings are `ingest`'s: an uncovered one is one that no hash vouches for. `rows` are `export`'s, by table, and
    in a folder a row counts once its file is in place.
    """

    network: str | None = None
    first_ledger: int | None = None
    last_ledger: int | None = None
    last_hash: bytes | None = None
    ledgers: int = 0
    transactions: int = 0
    unchecked_tx_sets: int = 0
    unproven_transactions: int = 0
    proven_transfers: int = 0
    unproven_transfers: int = 0
    skipped: int = 0
    predating: int = 0
    aborted: int = 0
    readings: int = 0
    rejected_readings: int = 0
    uncovered_readings: int = 0
    unvouched: int = 0
    rows: dict[str, int] = {}


def count_ledger(summary: Summary, ledger: Ledger) -> None:
    summary.network = ledger.network
    summary.first_ledger = summary.first_ledger or ledger.sequence
    summary.last_ledger, summary.last_hash = ledger.sequence, ledger.hash
    summary.ledgers += 1
    summary.transactions += ledger.transactions
    summary.unchecked_tx_sets += not ledger.tx_set_checked
    summary.unproven_transactions += ledger.unproven_transactions
    summary.proven_transfers += ledger.proven_transfers
    summary.unproven_transfers += ledger.unproven_transfers
