"""Commands whose output has gone, and the question that they ask where a person is there."""

import fcntl
import os
import pty
import subprocess
import termios
from pathlib import Path

import pytest

from headerlast.stream import ConsentError, UsageError
from tests.support.building import Bytes, emulated, encode, run_ingest
from tests.support.processes import COMMAND, cli, listening, started
from tests.support.stores import status

CHAIN = emulated(30, interval=3600)


@pytest.fixture(autouse=True)
def chain(in_scratch_folder):
    Path("chain").write_bytes(encode(CHAIN))


def without_reader():
    reading, writing = os.pipe()
    os.close(reading)
    return open(writing, "wb")


@pytest.mark.parametrize("closing", ["<&- >&- 2>&-", "2>&1"])
def test_ingest_goes_on_without_its_output(closing):
    with without_reader() as pipe:
        command = ["sh", "-c", f'"$@" {closing}', "sh", *COMMAND, "ingest", "chain", "--json", "--raw-retention", "30s"]
        assert subprocess.run(command, stdout=pipe, timeout=120).returncode == 0
    assert status("headerlast.db").last_ledger == 31


@pytest.mark.parametrize("command", [("status",), ("inspect", "chain"), ("convert", "chain")], ids=str)
@pytest.mark.slow
def test_a_reader_that_has_left_is_no_failure_but_a_full_disk_is(command):
    run_ingest(Bytes(encode(CHAIN[:2])), "headerlast.db")
    with without_reader() as pipe, started(*command, stdout=pipe) as process:
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    with open("/dev/full", "wb") as full, started(*command, stdout=full) as process:
        assert (process.stderr.read().endswith(b": No space left on device\n"), process.wait()) == (True, 1)


def test_a_socket_is_not_blamed_for_a_reader_that_has_left():
    with listening("emulate", "--speed", "max", "--to", "tcp://0") as (_, address):
        with without_reader() as pipe, started("inspect", address, stdout=pipe) as process:
            assert (process.stderr.read(), process.wait()) == (b"", 0)


def at_a_terminal(typed, *flags):
    ours, theirs = pty.openpty()
    options = {"start_new_session": True, "preexec_fn": lambda: fcntl.ioctl(2, termios.TIOCSCTTY, 0)}
    with open(ours, "r+b", buffering=0) as terminal, open(theirs), open("chain", "rb") as ledgers:
        with started("ingest", "-", *flags, stdin=ledgers, stderr=theirs, **options) as process:
            terminal.write(typed)
            return process.wait(60), terminal.read(65536).decode()


def test_a_shorter_retention_says_what_it_deletes_and_asks_first():
    run_ingest(Bytes(encode(CHAIN[:20])), "headerlast.db")
    before, flags = status("headerlast.db"), ("--raw-retention", "30s", "--hourly-retention", "24m")
    exit_status, shown = at_a_terminal(b"\n", *flags)
    assert "kept for 30 seconds, not 7 days: all from before 2026-01-01T18:59:30Z will be deleted" in shown
    assert "kept for 24 minutes, not 400 days" in shown and "Go on? [y/N]" in shown
    assert (exit_status, status("headerlast.db")) == (2, before)
    exit_status, shown = at_a_terminal(b"y\n", *flags)
    assert (exit_status, shown.count("30 seconds"), status("headerlast.db").raw_retention) == (0, 1, 30)
    assert at_a_terminal(b"n\n", "--raw-retention", "20s", "--yes")[0] == 0


def test_off_a_terminal_and_in_python_nothing_is_deleted_without_consent(db):
    run_ingest(Bytes(encode(CHAIN[:20])), db)
    before = status(db)
    said = cli("ingest", "chain", "--db", db, "--no-archive", expect=2).stderr
    assert "the archive of ledgers 2 to 21 will be deleted" in said and "pass --yes" in said
    for shorter in ({"raw_retention": 0}, {"hourly_retention": "30d"}, {"ledger_retention": 3600}, {"archive": False}):
        with pytest.raises(ConsentError, match="yes=True") as refusal:
            run_ingest(Bytes(encode(CHAIN)), db, **shorter)
        assert len(refusal.value.losses) == 1 and status(db) == before
    run_ingest(Bytes(encode(CHAIN)), db, ledger_retention="1h", yes=True)
    assert run_ingest(Bytes(encode(CHAIN)), db, ledger_retention="1h", raw_retention="8d").skipped


@pytest.mark.parametrize(
    ("retention", "cause"),
    [
        ({"ledger_retention": "30"}, "has no unit"),
        ({"hourly_retention": "24m"}, "can't be kept for 24 minutes while raw readings are kept for 7 days"),
        ({"raw_retention": "500d"}, 'hourly_retention="500d"'),
    ],
)
def test_a_retention_that_would_not_mean_what_it_says_is_refused_even_with_consent(retention, cause):
    with pytest.raises(UsageError, match=cause):
        run_ingest(Bytes(encode(CHAIN[:2])), "store.db", yes=True, **retention)
    run_ingest(Bytes(encode(CHAIN[:2])), "store.db", raw_retention="0")


def test_a_new_store_asks_about_minutes():
    with pytest.raises(ConsentError, match="hourly totals will be kept for only 24 minutes"):
        run_ingest(Bytes(encode(CHAIN[:2])), "store.db", raw_retention=0, hourly_retention="24m")
    refused = cli("ingest", "-", "--raw-retention", "120m", stdin=encode(CHAIN[:2]), expect=2)
    assert "raw and rejected readings will be kept for only 2 hours" in refused.stderr
    assert run_ingest(Bytes(encode(CHAIN[:2])), "store.db", raw_retention="2h").ledgers == 2
