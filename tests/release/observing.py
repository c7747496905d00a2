"""What a user of headerlast can rely on, as plain data. This runs under the release and under the present code."""

import contextlib
import importlib
import inspect
import json
import re

import httpx
import psycopg

from tests.support.processes import await_line, cli, json_lines, listening, started

PACKAGES = ("stream", "producers", "consumers")
VIEWS = ("daily_totals", "hourly_totals", "meter_coverage")
# The stores hold the first 60 ledgers of this chain, which span more than their retentions.
CHAIN = ("--txs", 3, "--interval", "4h", "--speed", "max")


def signature(function):
    """Each parameter's kind, position and default."""
    found = {}
    with contextlib.suppress(ValueError):
        for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items()):
            default = "required" if parameter.default is parameter.empty else repr(parameter.default)
            positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
            found[name] = {"default": default} | ({"position": position} if positional else {})
    return found


def describe(thing):
    found = {"parameters": signature(thing) if inspect.isfunction(thing) or inspect.isclass(thing) else {}}
    if inspect.isclass(thing):
        found["bases"] = {base.__name__: True for base in thing.__mro__ if base.__name__.endswith(("Error", "Source"))}
        members = {name: getattr(thing, name, None) for name in dir(thing) if not name.startswith("_")}
        found["members"] = {name: signature(m) if inspect.isfunction(m) else {} for name, m in members.items()}
    return found


def names():
    modules = {package: importlib.import_module(f"headerlast.{package}") for package in PACKAGES}
    return {f"{p}.{name}": describe(getattr(module, name)) for p, module in modules.items() for name in module.__all__}


def flags():
    from headerlast.cli.program import program

    return {
        name: {
            flag: {"takes a value": not option.is_flag} | ({"repeats": True} if option.multiple else {})
            for option in command.params
            if option.param_type_name == "option"
            for flag in option.opts + option.secondary_opts
        }
        for name, command in program.commands.items()
    }


def printed(db):
    """The JSON of each query."""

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
        "volume by day": ask("volume", device, "--meter", "readings", "--by", "day", "--tz", "Asia/Kolkata"),
    }


def served(db, tx_hash):
    calls = {
        "getHealth": None,
        "getNetwork": None,
        "getLatestLedger": None,
        "getTransaction": {"hash": tx_hash},
        "getLedgers": {"startLedger": 59, "pagination": {"limit": 2}},
    }
    with listening("serve", "--db", db, "--listen", 0) as (_, url), httpx.Client(base_url=url, timeout=60) as client:
        found = {
            method: client.post("/", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).json()
            for method, params in calls.items()
        }
        return found | {path: client.get(path).json() for path in ("/status", "/volume?meter=readings&by=month")}


def viewed(url):
    with psycopg.connect(url) as connection:
        connection.execute("SET TIME ZONE 'UTC'")
        cursors = {view: connection.execute(f"SELECT * FROM headerlast.{view} ORDER BY 1, 2, 3, 4") for view in VIEWS}
        return {
            view: [{column.name: str(value) for column, value in zip(cursor.description, row)} for row in cursor]
            for view, cursor in cursors.items()
        }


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
