"""What a SQLite store with the `transfers` meter takes on disk, and what a day of ledgers weighs.

Sizes are those of the tables' pages, with their indexes, once every reading is folded into its buckets.
"""

import contextlib
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import apsw

from benchmarks import release
from benchmarks.inputs import InMemory, ledgers_in, pubnet_records, sac_records
from benchmarks.report import show
from headerlast.stream import Framer
from headerlast.stream.compression import zstd
from headerlast.stream.lcm.to_lcm import to_lcm
from tests.support.building import DAY, run_ingest
from tests.support.stores import fold, rows

LEDGER_SECONDS = 5
LEDGERS_A_DAY = DAY // LEDGER_SECONDS
ARCHIVE, RAW, SERIES = ("pieces", "index_blocks", "segments", "ledgers"), ("blocks", "block_index"), ("series", "spans")


def table_bytes(path: str) -> Counter[str]:
    sql = "SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_schema USING (name) GROUP BY tbl_name"
    with contextlib.closing(apsw.Connection(path)) as db:
        return Counter(dict(db.execute(sql)))


def count(path: str, table: str) -> int:
    return rows(path, f"SELECT count(*) FROM {table}")[0][0]


def measure(name: str, data: bytes, path: str) -> None:
    network, *records = Framer().feed(data)
    ledgers = list(ledgers_in(records))
    half = len(ledgers) // 2
    readings = run_ingest(InMemory(data), path, meters=["transfers"], end=ledgers[half - 1][0].sequence).readings
    early_series = count(path, "series")
    readings += run_ingest(InMemory(data), path).readings
    fold(path)
    sizes = table_bytes(path)
    archive, raw = (sum(sizes[table] for table in tables) / len(ledgers) for tables in (ARCHIVE, RAW))
    lake = sum(len(zstd.compress(to_lcm(ledger, network.passphrase), 3)) for ledger in ledgers) / len(ledgers)
    show(f"{name}: the archive and its index, for each ledger", archive / 1e6, "MB")
    show("  7 days of them", archive * 7 * LEDGERS_A_DAY / 1e9, "GB")
    show("  7 days of raw readings", raw * 7 * LEDGERS_A_DAY / 1e9, "GB")
    show(
        "  new series in each of the later ledgers", (count(path, "series") - early_series) / (len(ledgers) - half), ""
    )
    show("  network, following records", len(data) / len(ledgers) * 8 / LEDGER_SECONDS / 1e6, "Mbit/s")
    show("  a day of LCMs", len(data) / len(ledgers) * LEDGERS_A_DAY / 1e9, "GB")
    show("  the same in a lake", lake * LEDGERS_A_DAY / 1e9, "GB")
    show("  a raw reading", raw * len(ledgers) / readings, "bytes")
    show("  a series", sum(sizes[table] for table in SERIES) / count(path, "series"), "bytes")
    for table in ("hours", "days"):
        show(f"  one of a series' {table}", sizes[table] / count(path, table), "bytes")


def against_the_release(data: bytes, path: str) -> None:
    Path(f"{path}.records").write_bytes(data)
    ingest = [*release.command(), "ingest", f"{path}.records", "--db", f"{path}.earlier", "--meter", "transfers"]
    subprocess.run(ingest, check=True, capture_output=True)
    ours, theirs = (sum(sizes[table] for table in ARCHIVE) for sizes in map(table_bytes, (path, f"{path}.earlier")))
    show("  the archive and its index against the release's", ours / theirs, "times", at_most=1.15)


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name, data in {"pubnet": pubnet_records(), "6,000 transfers": sac_records(4)}.items():
            measure(name, data, path := f"{folder}/{name}.db")
            if release.is_given():
                against_the_release(data, path)
