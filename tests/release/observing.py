"""What a user of headerlast can rely on, as plain data. This runs under the release and under the present code."""

import contextlib
import json
import re
import sqlite3
from datetime import timedelta
from hashlib import sha256
from operator import attrgetter

import duckdb
import httpx
import psycopg

from headerlast.consumers import Store, read
from headerlast.producers import open_source
from tests.support.processes import await_line, cli, json_lines, listening, started

# The stores of 075aa00 hold the first 60 ledgers of this chain, which span more than their retentions.
CHAIN = ("--txs", 3, "--interval", "4h", "--speed", "max")
TABLES = ("ledgers", "transactions", "operations", "changes", "events", "transfers")
# Each view, and the columns that order its rows.
VIEWS = {
    **dict.fromkeys(("daily_totals", "hourly_totals", "quarter_hourly_totals"), "meter, contract, device, start"),
    **dict.fromkeys(("meter_coverage", "missing_classic_events"), "meter, first_ledger"),
}
# The fields that the manual shows.
FIELDS = {
    "ledger": "sequence hash close_time network",
    "transaction": "ledger close_time position hash inner_hash successful result_code source sequence fee_source"
    " fee_charged memo record.envelope record.meta",
    "transfers": "id ledger position operation tx_hash kind contract asset sender recipient amount muxed_id memo",
    "operations": "ledger position tx_hash index type source successful body result body_xdr result_xdr",
    "changes": "ledger position tx_hash reason operation kind entry before after key before_xdr after_xdr key_xdr",
    "events": "id ledger position tx_hash contract type operation topics data xdr",
    "volume": "meter contract device start end window total units count through_ledger seen complete final rejected"
    " eventless overflow unknown asset",
    "readings": "meter contract device sequence timestamp units source ledger tx_hash",
    "rejected": "meter contract device ledger close_time tx_hash reason",
    "series": "meter contract device next_sequence last_timestamp last_value register",
    "meters": "meter.name retired first_ledger first_close last_ledger last_close",
    "status": "network first_ledger last_ledger last_hash transactions readings archive_first_ledger raw_horizon"
    " hourly_horizon raw_retention hourly_retention ledger_retention",
}


def fields(kind, rows):
    return [{name: repr(attrgetter(name)(row)) for name in FIELDS[kind].split()} for row in rows]


def flags():
    from headerlast.cli.program import program

    commands = program.commands | {f"meter {name}": one for name, one in program.commands["meter"].commands.items()}
    return {
        name: {
            flag: {"takes a value": not option.is_flag} | ({"repeats": True} if option.multiple else {})
            for option in command.params
            if option.param_type_name == "option" and not option.hidden
            for flag in option.opts + option.secondary_opts
        }
        for name, command in commands.items()
    }


def held(records, start, end):
    """What a loop finds in some ledgers of a file."""
    return [
        {"ledger": fields("ledger", [ledger]), "transactions": fields("transaction", ledger)}
        | {kind: fields(kind, getattr(ledger, kind)()) for kind in ("transfers", "operations", "changes", "events")}
        for ledger in read(open_source(records), start=start, end=end)
    ]


def asked(db):
    """All that a `Store` gives, of a store that passes its check."""
    with Store(db) as store:
        assert store.check() == []
        status, series = store.status(), list(store.series())
        archived = range(status.archive_first_ledger, status.last_ledger + 1)
        recent = {"start": status.raw_horizon + timedelta(seconds=1), "partial": True}
        return {
            "status": fields("status", [status]),
            "meters": fields("meters", store.meters()),
            "series": fields("series", series),
            "readings": fields("readings", store.readings(sorted({one.device for one in series}))),
            "rejected": fields("rejected", store.rejected()),
            "volume": fields("volume", store.volume()),
            "volume by day": fields("volume", store.volume(by="day")),
            "recent volume": fields("volume", store.volume(window=["peak=07:10-22:00"], tz="Asia/Kolkata", **recent)),
            "events": fields("events", store.events()),
            "transfer events": [event.id for event in store.events(topics=["transfer"])],
            "ledgers": [sha256(store.ledger_xdr(sequence)).hexdigest() for sequence in archived],
            "transactions": fields(
                "transaction", [store.transaction(tx.hash) for ledger in read(store.source()) for tx in ledger]
            ),
        }


def printed(db, name):
    """The JSON of each query command. The rich store has pruned the hours that the days of a zone need."""
    zone = "UTC" if name == "977d1fc/store" else "Asia/Kolkata"

    def ask(*arguments):
        return json_lines(cli(*arguments, "--db", db, "--json").stdout)

    series = ask("series")
    device = next(row["device"] for row in series if row["meter"] == "readings")
    readings = ask("readings", device)
    return {
        "status": ask("status"),
        "series": series,
        "readings": readings,
        "rejected": ask("rejected"),
        "tx": ask("tx", readings[-1]["tx_hash"]),
        "volume": ask("volume", "--meter", "transfers"),
        "volume by day": ask("volume", device, "--meter", "readings", "--by", "day", "--tz", zone),
        "meters": ask("meter", "list"),
        "events": ask("events", "--topic", "transfer"),
    }


def served(db, tx_hash):
    page = {"startLedger": 59, "pagination": {"limit": 2}}
    calls = {
        **dict.fromkeys(("getHealth", "getNetwork", "getLatestLedger", "getFeeStats")),
        "getTransaction": {"hash": tx_hash},
        "getLedgers": page,
        "getTransactions": page,
        "getEvents": page | {"xdrFormat": "json"},
    }
    with listening("serve", "--db", db, "--listen", 0) as (_, url), httpx.Client(base_url=url, timeout=60) as client:
        found = {
            method: client.post("/", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).json()
            for method, params in calls.items()
        }
        for path in ("/stream/events?start=59", "/stream/ledgers?start=59"):
            with client.stream("GET", path) as reply:
                found[path] = next(json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data:"))
        return found | {path: client.get(path).json() for path in ("/status", "/volume?meter=readings&by=month")}


def viewed(db):
    """The views, as another program reads them."""
    postgres = db.startswith("postgresql:")
    options = "-c TimeZone=UTC -c search_path=headerlast"
    with contextlib.closing(psycopg.connect(db, options=options) if postgres else sqlite3.connect(db)) as connection:
        found = {view: _rows(connection.execute(f"SELECT * FROM {view} ORDER BY {by}")) for view, by in VIEWS.items()}
    for row in (row for rows in found.values() for row in rows if "total_text" in row and not postgres):
        row |= {"units": row["units_text"], "total": row["total_text"]}  # the upgrade step for SQLite's exact text
    return found


def exported(folder):
    """Each table of an export's folder, as DuckDB reads it."""
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as db:
        sql = "SELECT COLUMNS(*)::VARCHAR FROM '{}/{}/*.parquet'"
        db.execute("SET TimeZone = 'UTC'")
        return {table: _rows(db.execute(sql.format(folder, table))) for table in TABLES}


def _rows(cursor):
    return [{column[0]: str(value) for column, value in zip(cursor.description, row)} for row in cursor.fetchall()]


def streamed(records):
    """The JSON of the commands that read a source, and the names of the metrics."""
    found = {
        " ".join(command): json_lines(cli(*command, "-", "--json", stdin=records).stdout)
        for command in (["verify"], ["inspect"], ["inspect", "--records"])
    }
    with started("ingest", "-", "--db", "streamed.db", "--metrics", 0, "--json") as ingest:
        url = await_line(ingest.stderr, "metrics on ")
        ingest.stdin.write(records)
        found["ingest"] = json.loads(ingest.stdout.readline()) | {"close_to_commit_ms": 0}
        metrics = re.findall(r"(?m)^(headerlast_\w+(?:{le=.*})?) ", httpx.get(url, timeout=60).text)
    return found | {"metrics": dict.fromkeys(metrics, True)}
