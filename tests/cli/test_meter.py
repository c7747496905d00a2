"""The `meter` commands."""

import contextlib
from pathlib import Path

import pytest
from click.testing import CliRunner

from headerlast.cli.program import program
from headerlast.consumers import Meter, retire_meter
from headerlast.consumers.metering.registry import completed
from headerlast.consumers.rebuild.draft import Draft
from headerlast.producers import Emulator
from headerlast.stream import UsageError
from tests.support.building import Bytes, address, emulated, encode, run_ingest
from tests.support.processes import await_line, cli, json_lines, started, wait_until
from tests.support.rebuilds import answers
from tests.support.stores import status

RIGHT = Meter("readings", max_lateness="1m")


@pytest.fixture(autouse=True)
def meters_file(in_scratch_folder):
    Path("meters.toml").write_text('[meters.readings]\nmax_lateness = "1m"\n[meters.inflow]\n')


def meter(*arguments):
    return CliRunner().invoke(program, ["meter", *arguments], catch_exceptions=False).stdout


def right(ledgers):
    run_ingest(Bytes(encode(emulated(ledgers))), "right.db", meters=[RIGHT])
    return answers("right.db")


def test_list_shows_definitions_and_coverage():
    fleet = Meter("fleet", "readings", devices=[address(str(number)) for number in range(9)])
    run_ingest(Emulator(ledgers=3), "headerlast.db", meters=[RIGHT])
    retire_meter("readings")
    run_ingest(Emulator(ledgers=3), "headerlast.db", meters=[fleet])
    assert meter("list").splitlines() == [
        "readings: retired, ledgers 2 to 4, 2026-01-01T00:00:00Z to 2026-01-01T00:00:10Z",
        '  kind = "readings"',
        "  decimals = 7",
        '  max_lateness = "1m"',
        '  sources = ["device"]',
        "fleet: from the next ledger",
        '  kind = "readings"',
        "  decimals = 7",
        '  sources = ["device"]',
        "  devices = 9 devices, which --json lists",
    ]
    rows = json_lines(meter("list", "--json"))
    assert [Meter(row["meter"], **row["definition"]) for row in rows] == list(map(completed, [RIGHT, fleet]))
    assert [(row["retired"], row["last_ledger"]) for row in rows] == [(True, 4), (False, None)]
    assert meter("retire", "fleet") == "deleted fleet\n"


def test_rebuild_takes_one_meter_of_the_file_and_no_source_from_the_environment(monkeypatch):
    run_ingest(Emulator(ledgers=3), "headerlast.db")
    monkeypatch.setenv("HEADERLAST_SOURCE", "core.fifo")
    with pytest.raises(UsageError, match="must define the meter 'power'"):
        meter("rebuild", "power", "--meters", "meters.toml")
    (row,) = json_lines(meter("rebuild", "readings", "--meters", "meters.toml", "--json"))
    assert (row["meter"], row["first_ledger"], row["last_ledger"]) == ("readings", 2, 4)
    assert answers("headerlast.db") == right(3)


def test_rebuild_and_delete_say_what_would_be_lost_and_need_yes(caplog):
    run_ingest(Emulator(ledgers=40, interval=600), "headerlast.db", meters=[Meter("readings", max_lateness="1h")])
    rebuild = "rebuild", "readings", "--meters", "meters.toml", "--from", "2026-01-01T02:00", "--tz", "Europe/Paris"
    for command, loss in {rebuild: "will change", ("retire", "readings", "--delete"): "deleted for good"}.items():
        with pytest.raises(UsageError, match="nothing was changed"):
            meter(*command)
        assert loss in caplog.text
        if command == rebuild:
            assert meter(*rebuild, "--yes").startswith("rebuilt readings")
            assert meter("list").splitlines()[1].endswith("Z, from 2026-01-01T01:00:00Z on")
    assert meter("retire", "readings", "--delete", "--yes") == "deleted readings\n"


@pytest.mark.slow
def test_a_killed_rebuild_goes_on_beside_ingest_and_swaps_when_that_stops():
    ledgers, draft = emulated(30), Draft(Path("headerlast.db-rebuild-readings"))
    rebuild = "meter", "rebuild", "readings", "--meters", "meters.toml"
    with contextlib.ExitStack() as stack:
        ingest = stack.enter_context(started("ingest", "-", "--json"))
        ingest.stdin.write(encode(ledgers[:20]))
        await_line(ingest.stdout, '"ledger":21')
        with started(*rebuild, "-") as killed:
            killed.stdin.write(encode(ledgers[:8]))
            wait_until(lambda: draft.path.exists() and (tip := draft.state().tip) and tip.sequence == 9)
        waiting = stack.enter_context(started(*rebuild, "--standby"))
        await_line(waiting.stderr, "goes on after ledger 9")
        await_line(waiting.stderr, "standing by")
        ingest.stdin.write(encode(ledgers[20:], network=None))
        wait_until(lambda: status("headerlast.db").last_ledger == 31)
        assert status("headerlast.db").rejected_readings == 0
        ingest.stdin.close()
        assert await_line(waiting.stdout, "rebuilt readings from 30 ledgers (2 to 31)")
        assert waiting.wait() == 0
    assert answers("headerlast.db") == right(30) and status("headerlast.db").rejected_readings


@pytest.mark.slow
def test_a_cluster_rebuilds_from_the_archive():
    run_ingest(Bytes(encode(emulated(30))), "headerlast.db")
    cli("meter", "rebuild", "readings", "--meters", "meters.toml", "--scheduler", "local", "--workers", 1)
    assert answers("headerlast.db") == right(30)
