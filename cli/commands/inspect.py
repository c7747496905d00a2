"""`inspect`."""

from itertools import pairwise
from typing import Any

import click

from headerlast.cli import options, printing
from headerlast.cli.running import run
from headerlast.cli.sources import with_source
from headerlast.stream import Close, Eviction, Network, Open, Record, Request, Source, TxRun, Unknown, Upgrade
from headerlast.stream.ledger.selection import Repeat, select
from headerlast.stream.networks import name_of
from headerlast.stream.times import format_time
from headerlast.stream.wire.records import size_of

_LINE = "{:>10}  {:20}  {:>8}  {:>12}  {:>8}  {:>12}  {:>10}  {}"
_COLUMNS = ("ledger", "close_time", "protocol", "transactions", "upgrades", "evicted_keys", "bytes", "hash")


class _Ledgers:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._row: dict[str, Any] = {}

    async def show(self, records: list[Record | Repeat]) -> None:
        for record in records:
            if isinstance(record, Network):
                self._network = record.passphrase
                if not self._as_json:
                    print(f"network: {name_of(record.passphrase)}", _LINE.format(*_COLUMNS), sep="\n")
            elif isinstance(record, Open):
                values = record.sequence, format_time(record.close_time), record.version, record.tx_count
                self._row = dict(zip(_COLUMNS, (*values, 0, 0, size_of(record))))
            elif self._row and not isinstance(record, Repeat):
                self._add(record)

    def _add(self, record: Record) -> None:
        row = self._row
        row["bytes"] += size_of(record)
        row["upgrades"] += isinstance(record, Upgrade)
        row["evicted_keys"] += len(record.keys) if isinstance(record, Eviction) else 0
        if isinstance(record, Close):
            self._row, row["protocol"], row["hash"] = {}, record.header.version, record.header.hash.hex()
            if self._as_json:
                printing.json_line(row | {"network": self._network})
            else:
                print(_LINE.format(*row.values()), flush=True)


class _Records:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._ledger: int | None = None

    async def show(self, records: list[Record | Repeat]) -> None:
        for record in records:
            if isinstance(record, Repeat):
                continue
            self._ledger = record.sequence if isinstance(record, Open) else self._ledger
            name = f"{record.type:#x}" if isinstance(record, Unknown) else record.NAME
            edges = [record.start, *record.bodies().ends()] if isinstance(record, TxRun) else [0, size_of(record)]
            for start, end in pairwise(edges):
                if self._as_json:
                    printing.json_line({"ledger": self._ledger, "type": name, "bytes": end - start})
                else:
                    print(f"{self._ledger or '':>10}  {name:10}  {end - start:>10} bytes", flush=True)


@click.command()
@with_source
@click.option("--records", "each_record", is_flag=True, help="One line for each record, not for each ledger.")
@options.as_json
def inspect(source: Source, each_record: bool, as_json: bool, **bounds: Any) -> None:
    """List what a source holds, without verifying it.

    Example: headerlast inspect ledgers/
    """
    lister = (_Records if each_record else _Ledgers)(as_json)
    run(lambda: select(source, Request.of(**bounds), lister.show))
