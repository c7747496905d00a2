"""`events`."""

import contextlib
import signal
from typing import Any

import click
import msgspec

from headerlast.cli import options, printing
from headerlast.consumers.archive.events import ArchivedEvent, plain_filter
from headerlast.consumers.archive.listing import Limit, list_events
from headerlast.consumers.json_forms import b64
from headerlast.consumers.store.opening import StoreReaders
from headerlast.stream import xdr_to_json
from headerlast.stream.tables.ids import parse_event_id
from headerlast.stream.times import format_time


def _start(text: str) -> Limit:
    return text if parse_event_id(text.strip()) else options.bound(text)


@click.command()
@options.db
@click.option("--contract", "contracts", multiple=True, metavar="C…", help="Only this contract. Repeat it for more.")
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
    help="The first ledger, the time to start from, or the id of the event to go on after.",
)
@click.option(
    "--end", type=options.parsed("ledger|date", options.bound), help="The last ledger, or the time to stop before."
)
@click.option("--follow", is_flag=True, help="Wait for new ledgers. Without --start, begin with the next one.")
@options.as_json
def events(
    db: str, contracts: tuple[str, ...], topics: tuple[str, ...], start: Limit, end: Limit, follow: bool, as_json: bool
) -> None:
    """List archived events by contract and topics, fee events included.

    Example: headerlast events --topic transfer --topic '*' --topic GRECIPIENT… --follow
    """
    filters = [plain_filter(contracts, topics)]
    with contextlib.closing(StoreReaders(db)) as readers, contextlib.ExitStack() as stack:
        if follow:  # a signal is then the usual way to end
            stack.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
            stack.enter_context(contextlib.suppress(KeyboardInterrupt))
        for event in list_events(readers, filters, start, end, follow=follow):
            if as_json:
                printing.json_line(_row(event))
            else:
                print(_line(event), flush=follow)


def _line(found: ArchivedEvent) -> str:
    event = found.decoded()
    return f"{event.id} {event.contract or '-'} {printing.event_values(event)}"


def _row(found: ArchivedEvent) -> dict[str, Any]:
    event = found.decoded()
    return {
        "id": event.id,
        "ledger": event.ledger,
        "close_time": format_time(found.close_time),
        "position": event.position,
        "operation": event.operation,
        "tx_hash": event.tx_hash.hex(),
        "successful": found.successful,
        "type": event.type,
        "contract": event.contract,
        "topics": [msgspec.Raw(xdr_to_json("SCVal", topic)) for topic in found.topics],
        "data": msgspec.Raw(xdr_to_json("SCVal", found.value)),
        "xdr": b64(event.xdr),
    }
