"""`tx`, `history` and `events`."""

import contextlib
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import click
import msgspec

from headerlast.cli import options, printing
from headerlast.consumers import Store, text_forms
from headerlast.consumers.archive.events import EventPage
from headerlast.consumers.archive.history import id_of
from headerlast.consumers.archive.paging import Extent, Limit
from headerlast.consumers.archive.queries import event_pages
from headerlast.consumers.json_forms import b64, row_json
from headerlast.consumers.store.opening import StoreReaders
from headerlast.consumers.text_forms import failure, memo_text
from headerlast.stream import RefusedError, Transaction, Transfer, xdr_to_json
from headerlast.stream.tables.filters import RowFilter
from headerlast.stream.tables.ids import EVENT_ID
from headerlast.stream.text import printable
from headerlast.stream.times import format_time

_PARTS = {"envelope": "TransactionEnvelope", "result": "TransactionResult", "meta": "TransactionMeta"}
_TX_FIELDS = (
    *("hash", "inner_hash", "ledger", "close_time", "position", "successful", "result_code", "error"),
    *("source", "sequence", "fee_source", "fee_charged", "base_fee", "memo_type", "memo"),
)
_PAGE_ROWS = 100
_EVENT_COLUMNS = (
    *("id", "ledger", "close_time", "position", "operation", "tx_hash", "successful", "type", "contract"),
    *("topics", "data", "xdr", "proven"),
)
_WRITTEN: dict[str, Any] = {"close_time": format_time, "topics": msgspec.Raw, "data": msgspec.Raw, "xdr": b64}


@click.command()
@click.argument("tx_hash", metavar="HASH")
@options.db
@options.as_json
@click.option("--xdr-json", is_flag=True, help="As --json, with the envelope, result and meta also as XDR-JSON.")
def tx(tx_hash: str, db: str, as_json: bool, xdr_json: bool) -> None:
    """Show an archived transaction, by its hash or a fee bump's inner hash.

    Example: headerlast tx d37d9a452a610f3772d970282c1628cb169a659ef531ddbf8216fda6c9d6dc03
    """
    with Store(db) as store:
        found = store.transaction(tx_hash)
        if found is None:
            status = store.status()
            held = range(first, (status.last_ledger or 0) + 1) if (first := status.archive_first_ledger) else range(0)
            raise RefusedError(f"no transaction has the hash {tx_hash}", hint=text_forms.archive_reach(held))
    known = row_json(found) | {"base_fee": found.record.base_fee}
    row = {name: known[name] for name in _TX_FIELDS}
    if as_json or xdr_json:
        row |= {f"{part}_xdr": b64(getattr(found.record, part)) for part in _PARTS}
        if xdr_json:
            row |= {part: msgspec.Raw(xdr_to_json(kind, getattr(found.record, part))) for part, kind in _PARTS.items()}
        printing.json_line(row)
        return
    printing.fields(row | {"memo": None if found.memo is None else text_forms.memo_text(found.memo)})
    for words in _tx_lines(found):
        print(printable(" ".join(filter(None, words))))
    print("For all of it, pass --xdr-json, or --json for its XDR.")


def _tx_lines(found: Transaction) -> Iterator[Sequence[str | None]]:
    for operation in found.operations():
        code, body = text_forms.operation_code(operation), text_forms.operation_body(operation)
        yield [f"operation {operation.index} {operation.type} by {operation.source}", code and f"({code})", body]
    for call in found.calls():
        outcome = f"returned {text_forms.python_value(call.result)}" if call.successful else f"failed: {call.error}"
        yield ["call", call.contract, call.function, text_forms.python_value(call.args), outcome]
        yield from (["authorised by", signer] for signer in call.signers)
    for transfer in found.transfers():
        yield [printing.transfer_line(transfer)]
    for event in found.events():
        yield ["event", event.contract or "-", printing.event_values(event), None if event.proven else "(not proven)"]


@click.command()
@click.argument("account")
@options.db
@click.option("--transactions", is_flag=True, help="List its transactions, failed ones too, in place of its transfers.")
@click.option("--contract", "contracts", multiple=True, metavar="C…", help="Only this token or asset. Repeatable.")
@click.option(
    "--kind", "kinds", multiple=True, metavar="KIND", help="Only transfer, mint, burn, clawback or fee. Repeatable."
)
@options.start
@options.end
@click.option("--oldest-first", is_flag=True, help="Begin at the start, and go forwards.")
@click.option("--after", metavar="ID", help="Go on after this row, in either order.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="Stop after this many rows.")
@options.as_json
def history(account: str, db: str, transactions: bool, limit: int | None, as_json: bool, **query: Any) -> None:
    """List an account's archived transfers or transactions, newest first.

    ACCOUNT is the address of an account, a muxed account, a contract, a pool or a claimable balance.

    Example: headerlast history GACCOUNT… --kind transfer --limit 20
    """
    of, left = "transactions" if transactions else "transfers", limit or sys.maxsize
    query |= {name: query[name] or None for name in ("contracts", "kinds")}
    query["newest_first"] = not query.pop("oldest_first")
    with Store(db) as store:
        while True:
            page = store.history(account, of, limit=min(left, _PAGE_ROWS), **query)
            if as_json:
                printing.json_lines(map(row_json, page.rows))
            else:
                sys.stdout.writelines(
                    f"{id_of(row)} {format_time(row.close_time)} {_history_line(row)}\n" for row in page.rows
                )
            sys.stdout.flush()
            query["after"], left = page.cursor, left - len(page.rows)
            if not (page.more and left):
                break
    if page.first_close_time is None:
        print("The archive is empty.", file=sys.stderr)
    else:
        since = format_time(page.first_close_time)
        print(f"The archive goes back to ledger {page.first_ledger}, which closed at {since}.", file=sys.stderr)


def _history_line(row: Transfer | Transaction) -> str:
    """Text that a stranger chose comes last, where it can't be taken for another part of the line."""
    if isinstance(row, Transfer):
        memo = "" if row.memo is None else f" memo {memo_text(row.memo)}"
        return f"{printing.transfer_line(row)} in {row.tx_hash.hex()}{memo}"
    return printable(f"{row.hash.hex()} by {row.source} {'succeeded' if row.successful else f'failed: {failure(row)}'}")


def _start(text: str) -> Limit:
    return text if EVENT_ID.fullmatch(text.strip()) else options.bound(text)


@click.command()
@options.db
@click.option("--contract", "contracts", multiple=True, metavar="C…", help="Only this contract or asset. Repeatable.")
@click.option(
    "--topic",
    "topics",
    multiple=True,
    metavar="TOPIC",
    help="The next topic, from the first: plain text, a whole number, an address, or * for any.",
)
@click.option(
    "--start",
    type=options.parsed("ledger|date|id", _start),
    help="The first ledger, the time to start from, or the id that all events must follow.",
)
@options.end
@click.option("--newest-first", is_flag=True, help="Begin at the end, and go back.")
@click.option("--after", metavar="ID", help="Go on after this event, in either order.")
@click.option("--follow", is_flag=True, help="Wait for new ledgers. Without --start, begin with the next one.")
@options.as_json
def events(db: str, contracts: Sequence[str], topics: Sequence[str], follow: bool, as_json: bool, **ends: Any) -> None:
    """List archived events by contract and topics, fee events included.

    Example: headerlast events --topic transfer --topic '*' --topic GRECIPIENT… --follow
    """
    wanted, extent = RowFilter.typed(contracts, topics), Extent.of(**ends)
    with contextlib.closing(StoreReaders(db)) as readers, contextlib.ExitStack() as stack:
        if follow:  # a signal is then the usual way to end
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
            stack.enter_context(contextlib.suppress(KeyboardInterrupt))
        for page in event_pages(readers, wanted, extent, follow=follow):
            if as_json:
                printing.json_lines(_event_rows(page))
            else:
                for event in page.events():
                    print(event.id, event.contract or "-", printing.event_values(event))
            sys.stdout.flush()


def _event_rows(page: EventPage) -> Iterator[dict[str, Any]]:
    for values in zip(*page.columns(*_EVENT_COLUMNS, as_text=True)):
        row = dict(zip(_EVENT_COLUMNS, values))
        yield row | {name: write(row[name]) for name, write in _WRITTEN.items()}
