"""A reading of a meta's events that does not go through the columns."""

from headerlast.stream.xdr.plan import Plan

_META = Plan(
    "TransactionMeta",
    "v3|v4.operations.*",
    "v3.sorobanMeta.events.* v4.operations.*.events.*",
    "v4.events.*",
    "v3.sorobanMeta.diagnosticEvents.* v4.diagnosticEvents.*",
)


def events_xdr(meta: bytes) -> tuple[list[list[bytes]], list[bytes], list[bytes]]:
    """In a `TransactionMeta`: each operation's events, the transaction's own (fees), and the diagnostic ones."""
    operations, of_operations, own, diagnostic = _META.walk(meta)
    # V3 meta keeps the events of its one operation after the operations.
    grouped: list[list[bytes]] = [[] for _ in range(max(len(operations), bool(of_operations)))]
    for operation, event in zip(of_operations.within(operations, otherwise=0), of_operations.slices(meta)):
        grouped[operation].append(event)
    return grouped, own.slices(meta), diagnostic.slices(meta)
