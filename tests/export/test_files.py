"""One table to a file or a stream."""

import functools
import json
import os
import resource
import signal
from pathlib import Path

import pytest
import trio

from headerlast.consumers import export as export_tables
from headerlast.producers import Emulator, open_source
from headerlast.stream import DataError, HeaderlastError, UsageError
from tests.support.building import address, emulated, encode
from tests.support.exports import export, query, saved
from tests.support.processes import cli, json_lines, started, wait_until

CHAIN = emulated(3, workload="transfers", txs=20)


def forged():
    """The last ledger with a result that its header does not vouch for."""
    *sound, last = CHAIN
    result = last[1].result
    Path("forged.bin").write_bytes(encode(sound) + encode([last], None).replace(result, b"\1" + result[1:]))
    return "forged.bin"


@pytest.mark.parametrize("name", ["t.jsonl", "t.csv", "t.parquet"])
def test_a_file_is_replaced_only_by_a_whole_one(name):
    Path(name).write_text("earlier")
    with pytest.raises(DataError, match="ledger 4 "):
        export("transactions", forged(), "-o", name)
    with pytest.raises(DataError, match="no ledger"):
        export("transactions", "forged.bin", "-o", name, "--start", "2040-01-01")
    assert Path(name).read_text() == "earlier" and sorted(os.listdir()) == ["forged.bin", name]
    assert export("transactions", saved(CHAIN), "-o", name).endswith("60 transactions\ntransactions: 60 rows\n")
    assert query(f"SELECT count(*) FROM '{name}'") == [(60,)]


def test_standard_output_gets_only_verified_ledgers():
    done = cli("export", "transactions", forged(), expect=3)
    assert [row["ledger"] for row in json_lines(done.stdout)] == [2] * 20 + [3] * 20


@pytest.mark.slow
def test_a_pipe_gets_each_ledger_as_it_closes_and_may_be_closed():
    with started("export", "ledgers", "-") as process:
        process.stdin.write(encode(CHAIN[:1]))
        assert json.loads(process.stdout.readline())["sequence"] == 2
        process.stdout.close()
        process.stdin.write(encode([CHAIN[1]], None))
        process.wait(60)
        assert process.stderr.read() == b""


@pytest.mark.slow
def test_an_interrupt_or_a_full_disk_leaves_no_file(monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # the limit below would cut a .pyc short
    with started("export", "events", "-", "-o", "events.csv") as process:
        process.stdin.write(encode(CHAIN))
        wait_until(lambda: any(path.stat().st_size > 1000 for path in Path().iterdir()))
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 1 and b"the file was not written" in process.stderr.read()
    assert not os.listdir()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    for target in ("changes.parquet", "folder"):
        done = cli(
            "export",
            "changes",
            saved(CHAIN),
            "-o",
            target,
            preexec_fn=limit,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
            expect=1,
        )
        assert done.stderr.endswith(f"error: can't write to {target}: File too large\n")
    assert {path.name for path in Path().rglob("*.*")} == {"ledgers.bin", "changes.json"}


@pytest.mark.slow
def test_a_file_from_a_live_server_is_warned_of_at_once():
    with started("export", "events", "unix://ledgers.sock", "-o", "events.csv") as process:
        assert b"pass --end or a folder" in process.stderr.readline()


def test_a_file_from_a_source_without_end_is_refused():
    with pytest.raises(HeaderlastError, match="this source has none\nPass `end=`"):
        trio.run(export_tables, Emulator(), "events", "events.csv")
    assert not os.listdir()
    summary = trio.run(functools.partial(export_tables, Emulator(), "ledgers", Path("ledgers.csv"), end=4))
    assert summary.rows == {"ledgers": 3} and len(Path("ledgers.csv").read_text().splitlines()) == 4


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar():
    ours, theirs = os.openpty()
    environment = os.environ | {"TERM": "xterm"}
    with started("export", "events", "-", "-o", "out", stderr=theirs, env=environment) as process:
        os.close(theirs)
        process.stdin.write(encode(CHAIN))
        shown = b""
        while b"ledger 4, " not in shown:
            shown += os.read(ours, 4096)
        assert "━" in shown.decode(errors="replace") or b"---" in shown
    os.close(ours)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("transfer", "'transfer' is not a table"),
        ("events,transfers", "several tables need a folder"),
        ("events -o e.xlsx", r"\.xlsx is not a format"),
        ("events -o e.csv.gz", r"\.gz is not a format"),
        ("events -o e.csv --format json", "but the format is json"),
        ("events -o out/ --format csv", "a folder holds Parquet"),
        ("events -o e.csv --follow", "whole only at the source's end"),
        ("events -o e.csv --scheduler local", "`scheduler=` needs a folder"),
        ("events -o missing/e.csv", "can't write to missing/e.csv: No such file"),
        ("events -o ledgers.bin/", "can't write to ledgers.bin/: Not a directory"),
        ("events -o ./ledgers.bin --format json", "is also a source"),
        ("events -o ftp://127.0.0.1/e.csv", "can't be written to ftp://"),
        ("events --contract USD", "not a valid contract address"),
        ("events --account GABC", "not a valid address"),
        (f"ledgers --account {address('bob')}", "can't be filtered"),
    ],
)
def test_what_makes_no_sense_is_refused_and_writes_nothing(arguments, message):
    table, *flags = arguments.split()
    with pytest.raises(HeaderlastError, match=message):
        export(table, saved(CHAIN), *flags)
    assert os.listdir() == ["ledgers.bin"]


@pytest.mark.parametrize(("name", "fill_from"), [("folder", ()), ("other", "folder/reply.json")])
async def test_an_export_never_replaces_a_file_that_it_reads(name, fill_from):
    Path("folder").mkdir()
    saved(CHAIN, "other")
    before = Path(saved(CHAIN, "folder/reply.json")).read_bytes()
    source = open_source(name, fill_from=fill_from)
    with pytest.raises(UsageError, match="is also a source"):
        await export_tables(source, "events", "folder/reply.json")
    assert Path("folder/reply.json").read_bytes() == before
