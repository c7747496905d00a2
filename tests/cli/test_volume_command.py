import csv
import io

import pytest

from headerlast.cli.program import program
from headerlast.consumers import Meter
from headerlast.stream import RefusedError
from tests.support.building import DAY, HOUR, MAX, T0, Ledgers, address, contract, reading, run_ingest
from tests.support.processes import json_lines

# The clocks in Berlin go back an hour after this.
AUTUMN = T0 + 297 * DAY


@pytest.fixture
def run(capsys):
    def printed(*arguments):
        program(list(map(str, arguments)), standalone_mode=False)
        return capsys.readouterr().out

    return printed


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.fixture
def store():
    chain = Ledgers().close(AUTUMN - DAY, reading("a", AUTUMN - DAY, MAX, where="junk"))
    chain.close(AUTUMN + HOUR, reading("a", AUTUMN, 1), reading("a", AUTUMN + HOUR, 20), reading("a", 0, 300))
    chain.close(AUTUMN + 5 * HOUR, reading("a", AUTUMN + 4 * HOUR, MAX, where="junk"))
    run_ingest(chain.source(), "headerlast.db", meters=[Meter("readings", max_lateness="2h", decimals=1)])


@pytest.mark.parametrize("by", [[], ["--by", "15m"]])
def test_csv_and_json_say_the_same(run, store, by):
    flags = ["volume", address("a"), address("b"), "--tz", "Europe/Berlin", "--window", "night=22:00-02:30", *by]
    expected = [
        {
            name: " ".join(value)
            if name == "flags"
            else ""
            if value is None
            else str(value).lower()
            if isinstance(value, bool)
            else str(value)
            for name, value in row.items()
        }
        for row in json_lines(run(*flags, "--json"))
    ]
    assert list(csv.DictReader(io.StringIO(run(*flags, "--csv")))) == expected != []


def test_the_table_notes_what_is_special_about_a_row(run, store):
    assert lines(run("volume", address("a"), address("b"), "--contract", contract(), "--to", AUTUMN + 2 * HOUR))[
        2:
    ] == [
        "device total count note",
        f"{address('a')} 2.1 2 1 rejected",
        f"{address('b')} 0.0 0 never reported",
        "complete and final through ledger 4",
    ]
    assert f"{contract('junk')} {2 * MAX // 10}.4 2 overflows i128, silent" in lines(run("volume"))
    hours = run(
        "volume", "--contract", contract(), "--from", AUTUMN + 2 * HOUR, "--to", AUTUMN + 4 * HOUR, "--by", "hour"
    )
    assert [line.endswith("not final") for line in lines(hours)[3:5]] == [False, True]


def test_a_refusal_prints_no_heading(run, store, capsys):
    with pytest.raises(RefusedError, match="not final yet"):
        run("volume", "--to", AUTUMN + 4 * HOUR, "--final", "--csv")
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("by", [[], ["--by", "day"]])
def test_windows_are_drawn_apart(run, store, by, tmp_path):
    run("volume", "--window", "sunday=sun/00:00-24:00", "--plot", "chart.svg", *by)
    assert (tmp_path / "chart.svg").read_text().count("(readings, sunday)") == 2


def test_series_lists_the_silent(run, store, monkeypatch, caplog):
    (row,) = json_lines(run("series", "--silent", "2h", "--tz", "Europe/Berlin", "--json"))
    assert (row["contract"], row["last_timestamp"], row["last_value"]) == (
        contract(),
        "2026-10-25T02:00:00+01:00",
        "2.0",
    )
    for age, stale in {60: False, HOUR: True}.items():
        caplog.clear()
        monkeypatch.setattr("time.time", lambda now=AUTUMN + 5 * HOUR + age: now)
        assert run("series", "--silent", "1d") == "no series has been silent for so long\n"
        assert ("the store itself is stale: its last ledger closed at 2026-10-25T05:00:00Z" in caplog.text) == stale


def test_a_public_networks_tokens_fit_on_a_screen(run, pubnet_store):
    summary = lines(run("volume", "--db", pubnet_store))
    assert len(summary) == 25 and "native 124 298230.0842299 520" in summary
    assert summary[-2].startswith("and 280 more contracts, with 1,498 readings")
    assert len(lines(run("volume", "--db", pubnet_store, "--all"))) == 993 + 4
    assert len(lines(run("volume", "--db", pubnet_store, "--contract", "native"))) == 124 + 4
