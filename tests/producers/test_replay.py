from pathlib import Path

import pytest
import trio
import trio.testing
from click.testing import CliRunner

from headerlast.cli.commands import produce
from headerlast.producers import Emulator, Paced, open_source, publish
from headerlast.stream import Close, Open, Request, TxRun, UsageError
from headerlast.stream.lcm.to_lcm import mark
from tests.support.building import emulated, encode
from tests.support.lakes import lcms_of, write_lake


@pytest.fixture
def replay(monkeypatch):
    """Runs the command on LCMs of 90 transactions. Gives the milliseconds at which each kind of record left."""
    Path("chain").write_bytes(mark(lcms_of(emulated(1, workload="transfers", txs=90))[2]))
    times = {}

    async def note(records):
        for record in records:
            times.setdefault(TxRun if isinstance(record, TxRun) else type(record), []).append(
                trio.current_time() * 1000
            )

    def run(publishing):
        clock = trio.testing.MockClock(autojump_threshold=0)
        trio.run(publishing.args[0].produce, Request(), note, clock=clock)

    def invoke(*flags):
        times.clear()
        CliRunner().invoke(produce.replay, ["chain", *flags], catch_exceptions=False)
        return times

    monkeypatch.setattr(produce, "run", run)
    return invoke


def test_core_timing_spreads_a_saved_ledger_as_core_would(replay):
    assert replay()[Close] == [0]
    times = replay("--core-timing")
    assert (times[Open], times[Close]) == ([0], [pytest.approx(10.32)])
    assert times[TxRun][0] < 0.2 and times[TxRun][-1] == pytest.approx(6.22)
    times = replay("--core-timing", "--burst", "--apply-ms", "1000", "--finish-ms", "0", "--speed", "2")
    assert set(times[TxRun]) == set(times[Close]) == {5}


@pytest.mark.parametrize("flags", [["--apply-ms", "0"], ["--burst"], ["--core-timing", "--speed", "max"]], ids=str)
def test_timings_that_would_have_no_effect_are_refused(replay, flags):
    with pytest.raises(UsageError, match="--core-timing"):
        replay(*flags)


async def test_no_output_replaces_a_file_that_its_source_reads():
    lcms = lcms_of(emulated(2))
    Path("folder").mkdir()
    Path("folder/chain").write_bytes(mark(lcms[2]))
    Path("link").symlink_to("folder/chain")
    batch = next(write_lake(Path("lake"), lcms).rglob("*.zst"))
    for source, target in [
        (open_source("folder/chain"), "link"),
        (open_source("link", follow=True), "folder/chain"),
        (Paced(open_source("lake", "folder")), "link"),
        (open_source("folder", fill_from="lake"), batch),
    ]:
        before = Path(target).read_bytes()
        with pytest.raises(UsageError, match="is also a source"):
            await publish(source, target)
        assert Path(target).read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["chain", "--end", "2", "-o", "~/chain"], "is also a source"),
        (["chain", "-o", "~"], "is a folder"),
        (["", "-o", "other"], "name is empty"),
    ],
)
def test_a_convert_that_makes_no_sense_changes_nothing(arguments, message, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    Path("chain").write_bytes(before := encode(emulated(3)))
    with pytest.raises(UsageError, match=message):
        CliRunner().invoke(produce.convert, arguments, catch_exceptions=False, standalone_mode=False)
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"chain": before}


async def test_a_target_may_start_with_a_tilde(monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    await publish(Emulator(ledgers=2), "~/chain")
    assert Path("chain").read_bytes() == encode(emulated(2))
