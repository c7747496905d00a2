"""`history`."""

import sys
from typing import Any

import click

from headerlast.cli import options, printing
from headerlast.consumers import Store
from headerlast.consumers.archive.history import id_of
from headerlast.consumers.json_forms import row_json
from headerlast.consumers.text_forms import failure, memo_text
from headerlast.stream import Transaction, Transfer
from headerlast.stream.text import printable
from headerlast.stream.times import format_time

_PAGE_ROWS = 100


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
                sys.stdout.writelines(f"{id_of(row)} {format_time(row.close_time)} {_line(row)}\n" for row in page.rows)
            sys.stdout.flush()
            query["after"], left = page.cursor, left - len(page.rows)
            if not (page.more and left):
                break
    if page.first_close_time is None:
        print("The archive is empty.", file=sys.stderr)
    else:
        since = format_time(page.first_close_time)
        print(f"The archive goes back to ledger {page.first_ledger}, which closed at {since}.", file=sys.stderr)


def _line(row: Transfer | Transaction) -> str:
    """Text that a stranger chose comes last, where it can't be taken for another part of the line."""
    if isinstance(row, Transfer):
        memo = "" if row.memo is None else f" memo {memo_text(row.memo)}"
        return f"{printing.transfer_line(row)} in {row.tx_hash.hex()}{memo}"
    return printable(f"{row.hash.hex()} by {row.source} {'succeeded' if row.successful else f'failed: {failure(row)}'}")
