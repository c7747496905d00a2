"""`events`."""

import contextlib
import signal
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import click
import msgspec

from headerlast.cli import options, printing
from headerlast.consumers.archive.events import EventPage
from headerlast.consumers.archive.paging import EVENT_ID, Extent, Limit
from headerlast.consumers.archive.queries import event_pages
from headerlast.consumers.json_forms import b64
from headerlast.consumers.store.opening import StoreReaders
from headerlast.stream.tables.filters import RowFilter
from headerlast.stream.times import format_time

_COLUMNS = (
    *("id", "ledger", "close_time", "position", "operation", "tx_hash", "successful", "type", "contract"),
    *("topics", "data", "xdr", "proven"),
)
_WRITTEN: dict[str, Any] = {"close_time": format_time, "topics": msgspec.Raw, "data": msgspec.Raw, "xdr": b64}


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
                printing.json_lines(_rows(page))
            else:
                for event in page.events():
                    print(event.id, event.contract or "-", printing.event_values(event))
            sys.stdout.flush()


def _rows(page: EventPage) -> Iterator[dict[str, Any]]:
    for values in zip(*page.columns(*_COLUMNS, as_text=True)):
        row = dict(zip(_COLUMNS, values))
        yield row | {name: write(row[name]) for name, write in _WRITTEN.items()}
