"""Records what a release writes and answers. Run it once for each release, with that release's Python:

    RELEASE/.venv/bin/python -m tests.release.record RELEASE tests/release/COMMIT

Never make the files again with later code: they stand for what users have.
"""

import contextlib
import gzip
import io
import json
import subprocess
import sys
import tarfile
import tempfile
from decimal import Decimal
from pathlib import Path

import stellar_sdk as sdk

from headerlast.consumers import Cursor, read
from headerlast.producers import open_source
from headerlast.producers.emulator import values
from headerlast.producers.emulator.transactions import Account
from tests.release import observing
from tests.release.recorded import released_store
from tests.support import classic
from tests.support.building import DAY, HOUR, T0, Ledgers, address, emit, encode, key, reading
from tests.support.building import contract as contract_id
from tests.support.processes import cli
from tests.support.servers import Postgres, postgres_folder
from tests.support.stores import fold, rows

METERS = f"""
[meters.readings]
contracts = ["{contract_id()}"]

[meters.strict]
kind = "readings"
contracts = ["{contract_id()}"]
sources = ["device"]
max_lateness = "1h"
decimals = 3

[meters.dials]
kind = "readings"
contracts = ["{contract_id("dials")}"]
cumulative = true
rollover = 100_000

[meters.water]
topics = ["usage", "*"]
device = "topics[1]"
value = "data"
decimals = 0

[meters.inflow]
[meters.outflow]
[meters.transfers]
"""
RETENTIONS = "--ledger-retention", "3d", "--raw-retention", "2d", "--hourly-retention", "30d"


def chain():
    """80 ledgers. The first 10 are 40 days older than the rest, so that every tier has been pruned."""
    ledgers = Ledgers()
    ann, bob = (Account(key(name), lambda tx_hash: tx_hash * 2) for name in ("ann", "bob"))
    ledgers.account = ann
    for n in range(80):
        time = T0 + 437 + 4 * HOUR * n + 40 * DAY * (n >= 10)
        if n % 16 == 8:  # These ledgers lack classic events.
            payment = sdk.Payment(address("bob"), sdk.Asset.native(), Decimal(1000 + n).scaleb(-7))
            changes = [*bob.change(ledgers.chain.sequence, 1000 + n), *classic.gains("alice", -1000 - n)]
            ledgers.ledgers.append(ledgers.chain.close(time, [classic.draft(payment, b"", changes, meta=3)]))
            continue
        operations = [
            reading("a", time - 5, 2**70 if n in (12, 60) else 10 + n),
            reading("dial", time - 5, 2500 * n % 100_000, where="dials"),
            emit([values.symbol("usage"), values.symbol(f"tap{n % 2}")], values.unsigned(n), "water"),
        ]
        if n % 4 == 0:
            operations.append(ledgers.builder.payment(ledgers.chain.sequence, ann, bob, 1000 + n))
        if n % 5 == 0:  # These are late, from a stranger, and from the future.
            operations += [reading("b", time - 2 * HOUR, -n), reading("b", time, 7, "eve"), reading("c", time + DAY, 1)]
        ledgers.close(time, *operations)
    return encode(ledgers.ledgers)


def make_store(db):
    cli("ingest", "store.records", "--db", db, "--meters", "meters.toml", *RETENTIONS, "--end", 50)
    cli("meter", "retire", "outflow", "--db", db)
    cli("ingest", "store.records", "--db", db, "--end", 58)
    fold(db)
    cli("ingest", "store.records", "--db", db, "--end", 63)
    assert all(rows(db, f"SELECT * FROM {table}") for table in ("unfolded", "spans", "registers", "eventless"))


def make_upgraded(db):
    """Its archive and its raw readings are partly in format 1."""
    cli("ingest", "upgraded.records", "--db", released_store("075aa00/store", db), "--end", 65)
    assert all(rows(db, f"SELECT * FROM {table}") for table in ("tx_index", "index_blocks", "raw", "blocks"))


def record_store(name, make, url):
    """A store in both databases, what it answers, and what it answers after the rest of its chain."""
    db = f"{name}.db"
    make(db)
    make(url)
    files = {
        db: Path(db).read_bytes(),
        f"{name}.sql": subprocess.check_output([postgres_folder() / "pg_dump", "--no-owner", url]),
    }
    found = {"asked": observing.asked(db), "printed": observing.printed(db, f"977d1fc/{name}")}
    found["served"] = observing.served(db, found["printed"]["readings"][-1]["tx_hash"])
    found["viewed"] = {"sqlite": observing.viewed(db), "postgres": observing.viewed(url)}
    cli("ingest", f"{name}.records", "--db", db)
    return files, found | {"later": observing.asked(db)}


def tar(folder, *patterns):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for path in sorted(path for pattern in patterns for path in Path(folder).glob(pattern)):
            archive.add(path, path.relative_to(folder))
    return data.getvalue()


def record(release):
    files = {
        "meters.toml": METERS.encode(),
        "store.records": chain(),
        "upgraded.records": cli("emulate", "--ledgers", 120, *observing.CHAIN).raw,
        "manual.tar": tar(release, "README.md", "docs/*.md", "examples/*.py"),
    }
    for name, data in files.items():
        Path(name).write_bytes(data)
    promises = {"flags": observing.flags(), "held": observing.held("upgraded.records", 2, 12)}
    with Postgres() as server:
        for name, make in ("store", make_store), ("upgraded", make_upgraded):
            stores, promises[name] = record_store(name, make, server.new_database())
            files |= stores
    with Cursor("follower", "cursors.db") as cursor:
        promises["token"] = [ledger.token for ledger in read(open_source("store.records"), cursor=cursor, end=6)][-1]
    files["cursors.tar"] = tar(".", "cursors.db*")
    for end in (4, 6):
        cli("export", "all", "store.records", "-o", "tables", "--end", end)
    files["tables.tar"] = tar(".", "tables")
    cli("export", "all", "store.records", "-o", "tables", "--end", 10)
    promises["exported"] = observing.exported("tables")
    return files | {"promises.json": json.dumps(promises, indent=1).encode()}


if __name__ == "__main__":
    release, folder = (Path(argument).resolve() for argument in sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        recorded = record(release)
    folder.mkdir()
    for name, data in recorded.items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))
