import base64
import contextlib
import csv
import io
import os
import pty
import subprocess
from pathlib import Path

import pytest

from headerlast.cli.program import program
from headerlast.consumers import Meter
from headerlast.producers.emulator import values
from headerlast.stream import Goodbye, Network, Unknown
from tests.release.recorded import released_store
from tests.support.building import (
    DAY,
    T0,
    Bytes,
    Ledgers,
    address,
    contract,
    emit,
    emulated,
    encode,
    reading,
    run_ingest,
)
from tests.support.processes import COMMAND, cli, json_lines, listening
from tests.support.stores import contents, status

CHAIN = emulated(5)


def on_a_terminal(*arguments, until=None):
    """What a terminal shows, up to the command's end or to some text."""
    screen, tty = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "120"}
    with subprocess.Popen(
        [*COMMAND, *map(str, arguments)], stdin=tty, stdout=tty, stderr=tty, env=environment
    ) as process:
        os.close(tty)
        shown = b""
        with contextlib.suppress(OSError), open(screen, "rb", 0) as file:
            while not (until and until.encode() in shown) and (data := file.read(4096)):
                shown += data
        process.kill()
    return shown.decode(errors="replace")


def test_the_main_job(ledgers):
    records = cli("convert", ledgers / "pubnet").raw
    reported = json_lines(cli("ingest", "-", "--meter", "transfers", "--json", stdin=records).stdout)
    assert [sum(row[name] for row in reported) for name in ("transactions", "readings")] == [3188, 4189]
    (row,) = json_lines(cli("status", "--json").stdout)
    assert (row["first_ledger"], row["last_hash"], row["raw_readings"]) == (
        reported[0]["ledger"],
        reported[-1]["hash"],
        4189,
    )
    with (ledgers / "pubnet-transfers.csv").open() as file:
        expected = sorted(map(tuple, list(csv.reader(file))[1:]))
    for rows in (
        csv.DictReader(io.StringIO(cli("volume", "--by", "hour", "--csv").stdout)),
        json_lines(cli("volume", "--json").stdout),
    ):
        assert sorted((r["contract"], r["device"], r["units"], str(r["count"])) for r in rows) == expected
    tx_hash = "d37d9a452a610f3772d970282c1628cb169a659ef531ddbf8216fda6c9d6dc03"
    (tx,) = json_lines(cli("tx", tx_hash.upper(), "--json").stdout)
    assert [tx[name] for name in ("hash", "ledger", "position", "successful", "fee_charged", "base_fee")] == [
        tx_hash,
        63092982,
        0,
        True,
        100,
        100,
    ]
    assert all(base64.b64decode(tx[f"{part}_xdr"]) in records for part in ("envelope", "result", "meta"))
    assert "the store is sound" in cli("check").stdout


def test_inspect_lists_ledgers_or_records():
    data = encode([[Unknown(99, b"x")], *CHAIN])
    rows = json_lines(cli("inspect", "-", "--json", stdin=data).stdout)
    assert [(row["ledger"], row["transactions"], row["bytes"]) for row in rows] == [
        (n + 2, 8, len(encode([CHAIN[n]], None))) for n in range(5)
    ]
    assert rows[0]["hash"] in cli("inspect", "-", stdin=data).stdout
    types = [
        row["type"] for row in json_lines(cli("inspect", "-", "--records", "--json", "--end", 2, stdin=data).stdout)
    ]
    assert types == ["NETWORK", "0x63", "OPEN", *["TX"] * 8, "TX_SET", "CLOSE"]


@pytest.mark.parametrize(
    ("arguments", "exit_status", "said"),
    [
        ("ingest missing.xdr", 1, "can't read missing.xdr: No such file"),
        ("ingest chain --db no/such/folder.db", 1, "a folder that exists"),
        ("status --db missing.db", 1, "there is no store at missing.db"),
        (f"tx {'0' * 64}", 1, "The archive holds ledgers 2 to 6"),
        ("volume --from 2025-01", 1, "--partial"),
        ("convert chain -o /dev/full", 1, "No space left"),
        ("tx 123", 2, "not a transaction hash"),
        ("ingest chain --meter power", 2, "not a built-in meter"),
        ("ingest chain --raw-retention soon", 2, "not a duration"),
        ("ingest ftp://host/path", 2, "not a kind of source"),
        ("ingest tcp://host", 2, "not an address"),
        ("ingest localhost:7000", 1, "write tcp://localhost:7000"),
        ("verify chain --start 9 --end 3", 2, "lies after the end"),
        ("verify chain --trust 5", 2, "a file that lists some, or LEDGER:HASH"),
        ("verify chain --trust 5:", 2, "not LEDGER:HASH"),
        ("verify s3://key:SECRET@bucket/lake", 2, "Credentials go in the environment"),
        ("verify rpc.example.org/SECRET", 1, "starts with https://"),
        ("ingest chain --db password=SECRET", 2, "not a kind of store"),
        ("emulate --apply-ms nan", 2, "numbers of milliseconds"),
        (f"rejected G{'A' * 54}", 2, "not a valid address"),
        ("volume --tz Berlin", 2, "Europe/Berlin"),
        ("volume --from yesterday", 2, "not a time"),
        ("convert chain -o chain", 2, "would destroy it"),
        ("convert ~/chain -o chain", 2, "would destroy it"),
        ("convert links -o chain", 2, "would destroy it"),
        ("emulate --to 7000", 2, "Write tcp://7000 or ./7000"),
        ("volume --plot chart.pgf", 2, "ends in .png, .svg or .pdf"),
        ('verify "https://rpc.example.org/SECRET"', 1, "starts with https://"),
        ("verify URL=http:/rpc.example.org/SECRET", 1, "starts with https://"),
        ("status postgresql://meter:SECRET@127.0.0.1/x", 2, "unexpected extra argument"),
        ("tx postgresql://meter:SECRET@127.0.0.1/x", 2, "not a transaction hash"),
        ("convert later --start 2 -o chain", 3, "are missing"),
        ("ingest chain --network testnet", 3, "wrong network"),
        ("verify chain --start 99", 3, "no ledger to verify"),
        ("verify -", 3, "standard input: it is empty"),
    ],
)
def test_a_failure_has_its_status_and_says_why(arguments, exit_status, said):
    Path("chain").write_bytes(encode(CHAIN))
    Path("later").write_bytes(encode(CHAIN[2:]))
    Path("links").mkdir()
    Path("links/chain").symlink_to("../chain")
    run_ingest(Bytes(encode(CHAIN)), "headerlast.db")
    message = cli(*arguments.split(), expect=exit_status, env=os.environ | {"HOME": os.getcwd()}).stderr
    assert said in message and "SECRET" not in message
    assert Path("chain").read_bytes() == encode(CHAIN) and not Path("missing.db").exists()


@pytest.mark.parametrize(
    "flag, warned", [("--start=2030-01", True), ("--end=2020-01", True), ("--start=2020-01", False)]
)
def test_a_range_that_holds_no_ledger_is_pointed_out(flag, warned):
    assert ("no ledger in the range" in cli("ingest", "-", flag, stdin=encode(CHAIN)).stderr) == warned


def test_a_failure_upstream_in_a_pipe_fails_the_reader_too():
    converted = cli("convert", "-", stdin=encode(CHAIN)[:-9], expect=3).raw
    assert "its producer gave up" in cli("ingest", "-", stdin=converted, expect=1).stderr
    assert status("headerlast.db").last_ledger == 5


def test_a_missing_extra_gives_the_install_command():
    Path("hide").mkdir()
    Path("hide/psycopg.py").write_text("raise ImportError('No module named psycopg')")
    done = cli("status", "--db", "postgresql://127.0.0.1/x", env=os.environ | {"PYTHONPATH": "hide"}, expect=1)
    assert 'pip install ".[postgres]"' in done.stderr


def test_a_terminal_gets_no_binary_data():
    assert "refusing to write binary data to a terminal" in on_a_terminal("emulate")
    assert "it is a terminal" in on_a_terminal("verify", "-")


@pytest.mark.slow
def test_progress_is_a_bar_on_a_terminal_and_lines_elsewhere(monkeypatch, caplog):
    with listening("emulate", "--speed", 50, "--to", "tcp://0") as (_, server):
        shown = on_a_terminal("verify", server, "--end", 900, until=" left")
        assert "━" in shown and "ledgers/s" in shown
        monkeypatch.setattr("headerlast.cli.running.LOG_SECONDS", 0.05)
        caplog.set_level("INFO", "headerlast")
        assert program(["verify", server, "--end", "60"], standalone_mode=False) is None
    assert "ledgers/s" in caplog.text and "left" in caplog.text


@pytest.mark.slow
def test_volume_tells_no_readings_from_not_seen_and_draws():
    chain = (
        Ledgers()
        .close(T0, reading("a", T0, 30_000_000))
        .close(T0 + 2 * DAY + 5, reading("a", T0 + 2 * DAY, 10_000_000))
    )
    run_ingest(chain.source(), "headerlast.db")
    flags = "--by", "day", "--from", "2025-12-31", "--to", "2026-01-04", "--partial"
    lines = [" ".join(line.split()) for line in on_a_terminal("volume", *flags).splitlines()]
    assert lines[3:] == [
        "2025-12-31T00:00:00Z - - not seen",
        f"2026-01-01T00:00:00Z 3.0000000 1 {'█' * 30} silent",
        "2026-01-02T00:00:00Z 0.0000000 0 no readings, silent",
        f"2026-01-03T00:00:00Z 1.0000000 1 {'█' * 10} seen only in part",
        "complete through ledger 3, except where noted",
    ]
    assert "█" not in cli("volume", *flags, "--plot", "chart.png").stdout
    assert Path("chart.png").read_bytes().startswith(b"\x89PNG")
    assert json_lines(cli("volume", address("a"), "--to", "2026-01-02", "--json").stdout) == [
        {
            "meter": "readings",
            "contract": contract(),
            "device": address("a"),
            "from": "2026-01-01T00:00:00Z",
            "to": "2026-01-02T00:00:00Z",
        }
        | {
            "total": "3.0000000",
            "units": "30000000",
            "count": 1,
            "complete": True,
            "through_ledger": 3,
            "seen": "all",
            "eventless": False,
        }
        | {"window": None, "final": False, "rejected": 0, "overflow": False, "unknown": False, "asset": None}
        | {"customer": None, "flags": ["silent"]}
    ]
    (raw,) = json_lines(cli("readings", address("a"), "--from", "2026-01-02", "--tz", "Asia/Kolkata", "--json").stdout)
    assert (raw["sequence"], raw["value"], raw["timestamp"]) == (1, "1.0000000", "2026-01-03T05:30:00+05:30")
    assert json_lines(cli("series", "--json").stdout)[0]["next_sequence"] == 2


HOSTILE = [
    "=cmd|' /C calc'!A0",
    "\x1b[2J\x1b]0;x\x07",
    'a\r\nb,"c"',
    "'); DROP TABLE days; --",
    "nul\0\u202e",
    "[bold]$\\x1b{$",
    "@SUM(1)",
]


@pytest.mark.slow
def test_chain_text_stays_text(db):
    events = [
        emit([values.symbol("use"), values.string(name)], value)
        for name in HOSTILE
        for value in (values.i128(-5), values.VOID)
    ]
    run_ingest(
        Ledgers().close(T0, *events).source(),
        db,
        meters=[Meter("use", topics=("use",), device="topics[1]", value="data", decimals=7)],
    )
    rejected = json_lines(cli("rejected", "--db", db, "--json").stdout)
    assert len({row["device"] for row in rejected}) == len(HOSTILE) == contents(db)["status"].series
    for command in (
        ["volume", "--plot", "chart.svg"],
        ["volume", "--by", "day"],
        ["rejected"],
        ["series"],
        ["tx", rejected[1]["tx_hash"]],
    ):
        assert cli(*command, "--db", db).stdout.replace("\n", "").isprintable()
    rows = list(csv.DictReader(io.StringIO(cli("volume", "--db", db, "--csv").stdout)))
    assert [row["total"] for row in rows] == ["-0.0000005"] * len(HOSTILE)
    assert all(row["device"].isprintable() and row["device"][0] not in "=@" for row in rows)
    assert len(json_lines(cli("volume", HOSTILE[3], "--db", db, "--json").stdout)) == 1


def test_a_peers_text_stays_text():
    for data, exit_status in [
        (Network(HOSTILE[1]).encode() + Goodbye(4, HOSTILE[1] + HOSTILE[2]).encode(), 1),
        (encode(CHAIN, HOSTILE[1]), 3),
    ]:
        done = cli("verify", "-", stdin=data, expect=exit_status)
        assert "\\x1b" in done.stderr and done.stderr.replace("\n", "").isprintable()


@pytest.mark.slow
def test_the_demo_shows_its_results_and_replaces_its_own_store():
    run_ingest(Bytes(encode(emulated(3))), "headerlast-demo.db")
    assert "the demo did not make" in cli("demo", expect=2).stderr
    assert contents("headerlast-demo.db")["status"].last_ledger == 4
    Path("headerlast-demo.db").unlink()
    run_ingest(Bytes(encode(emulated(3, interval=1800))), "headerlast-demo.db")
    shown = cli("demo").stdout
    raw = [int(line.split()[3]) for line in shown.splitlines()[4:14]]
    assert raw[5] > 5 * raw[0] and raw[9] < 1.05 * raw[6]
    assert all(text in shown for text in ("2026-01-10T00:00:00Z", "equal the emulator's own", "p99"))
    for line in shown.partition("Try next:\n")[2].splitlines()[:2]:
        assert cli(*line.split()[1:]).stdout.count("\n") > 3


def test_an_ingest_with_metrics_that_is_refused_does_not_migrate_the_store():
    before = Path(released_store("977d1fc/store", "old.db")).read_bytes()
    flags = "--db", "old.db", "--raw-retention", 0, "--metrics", "127.0.0.1:0"
    assert "nothing was changed" in cli("ingest", "-", *flags, expect=2).stderr
    assert Path("old.db").read_bytes() == before
