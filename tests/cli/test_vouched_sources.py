"""`--trust` where ledgers are only passed on or listed, and in a rebuild."""

import functools
import inspect
import os
import signal
from datetime import UTC, datetime
from pathlib import Path

import click
import pytest
import trio

from headerlast import consumers, producers
from headerlast.cli.program import program
from headerlast.producers import Emulator, open_source, publish
from headerlast.stream import DataError, Framer, GapError, Goodbye, Unknown, UsageError
from headerlast.stream.ledger.selection import EMPTY_RANGE
from tests.support.building import Bytes, emulated, encode, run_ingest, split
from tests.support.entry_points import by_read
from tests.support.fake_rpc import FakeRpc
from tests.support.lakes import lcms_of
from tests.support.processes import await_line, cli, json_lines, listening, started
from tests.support.rebuilds import answers, run_rebuild
from tests.support.signing import CHAIN

FORGED = emulated(10, signed=True, seed=666)
TRUST = "--trust", "validators.toml"


@pytest.fixture(autouse=True)
def files(listed):
    Path("chain").write_bytes(encode(CHAIN))
    Path("forged").write_bytes(encode(FORGED))


def published(source, **options):
    trio.run(functools.partial(publish, source, "out", **{"trust": "validators.toml"} | options))
    return Path("out").read_bytes()


def test_whatever_takes_a_source_takes_trust():
    commands = [*program.commands.values()]
    commands += [inner for group in commands if isinstance(group, click.Group) for inner in group.commands.values()]
    flags = {command.name: {one.name for one in command.params} for command in commands}
    reading = {name for name, own in flags.items() if "sources" in own}
    assert {"convert", "rebuild"} < reading == {name for name, own in flags.items() if {"trust", "signers"} <= own}
    functions = [getattr(package, name) for package in (consumers, producers) for name in package.__all__]
    keywords = {one.__name__: inspect.signature(one).parameters for one in functions if inspect.isfunction(one)}
    reading = {name for name, own in keywords.items() if "source" in own}
    assert (
        {"publish", "read"} < reading == {name for name, own in keywords.items() if {"trust", "options"} & own.keys()}
    )


def test_publish_passes_on_the_vouched_ledgers_and_nothing_else(caplog):
    abandoned, strange = [CHAIN[3][0], FORGED[3][1], Goodbye(0)], [Unknown(0x77, b"nobody signed this")]
    data = encode([*CHAIN[:3], abandoned]) + encode([CHAIN[3], strange, *CHAIN[4:]])
    assert published(Bytes(data, step=999)) == encode(CHAIN[:9]) and "ends before ledger 11" in caplog.text
    assert published(Bytes(data), signers=3, start=4) == encode(CHAIN[2:7])
    assert published(Bytes(data), trust=f"6:{CHAIN[4][-1].header.hash.hex()}") == encode(CHAIN[:5])
    with pytest.raises(UsageError, match="goes with `trust=`"):
        published(Bytes(data), trust=None, signers=2)


def test_a_range_in_time_may_begin_long_before_its_first_ledger():
    slow = emulated(6, signed=True, interval=600)
    start, end = (datetime.fromtimestamp(slow[n][0].close_time + 1, UTC) for n in (0, 3))
    assert published(Bytes(encode(slow)), start=start, end=end) == encode(slow[1:4])


def test_a_range_that_is_not_met_is_reported_once_and_the_network_is_still_named(caplog):
    assert published(open_source("chain"), end=11) == encode(CHAIN[:9])
    assert published(open_source("chain"), start=30) == encode([])
    assert published(Bytes(encode(CHAIN[5:])), end=3) == encode([])
    assert "ends before ledger 11" in caplog.messages[0] and caplog.messages[1:] == [EMPTY_RANGE] * 2


def test_no_output_replaces_the_list_of_validators():
    for command in (["convert", "chain"], ["export", "ledgers", "chain", "--format", "csv"]):
        assert "would destroy it" in cli(*command, "-o", "validators.toml", *TRUST, expect=2).stderr
    assert Path("validators.toml").read_text() == Emulator().validators()


def test_a_live_server_is_read_past_the_end_and_gaps_are_filled():
    with FakeRpc(lcms_of(CHAIN)) as server:
        published(open_source(server.url), start=3, end=6)
    assert by_read(open_source("out")) == [3, 4, 5, 6]
    assert published(open_source(Bytes(encode([*CHAIN[:2], *CHAIN[6:]])), fill_from="chain")) == encode(CHAIN[:9])


def test_real_ledgers_keep_their_bytes(ledgers):
    last = by_read(open_source(ledgers / "pubnet"))[-1]
    plain = published(open_source(ledgers / "pubnet"), form="lcm", trust=None, end=last - 1)
    assert published(open_source(ledgers / "pubnet"), form="lcm", trust="validators") == plain


@pytest.mark.parametrize("command", [["convert", "-o"], ["replay", "--speed", "max", "--to"]])
def test_a_file_gets_the_vouched_ledgers_and_a_forgery_replaces_none(command):
    assert "ends before ledger 11" in cli(*command, "out", "chain", *TRUST).stderr
    assert "no ledger of the source is vouched for" in cli(*command, "out", "forged", *TRUST, expect=3).stderr
    assert Path("out").read_bytes() == encode(CHAIN[:9])


def test_an_export_says_why_it_has_nothing():
    said = cli("export", "ledgers", "forged", "-o", "out.csv", *TRUST, expect=3).stderr
    assert "no ledger of the source is vouched for" in said and not Path("out.csv").exists()


def test_a_source_that_turns_false_is_cut_off_and_its_reader_is_told():
    done = cli("convert", "-", *TRUST, stdin=encode([*CHAIN[:4], *FORGED[4:]]), expect=3)
    *records, goodbye = Framer().feed(done.raw)
    assert split(records) == CHAIN[:3] and "ledger 6 fails the chain check" in goodbye.message


def test_inspect_lists_only_what_is_vouched_for():
    rows = json_lines(cli("inspect", "chain", "--json").stdout)
    assert json_lines(cli("inspect", "chain", "--json", *TRUST, "--signers", 2).stdout) == rows[:8]
    assert cli("inspect", "forged", "--json", *TRUST, expect=3).stdout == ""


def test_a_wrong_list_is_refused_before_a_server_listens():
    said = cli("replay", "chain", "--to", "unix://socket", "--trust", "absent.toml", expect=2).stderr
    assert "can't read absent.toml" in said and "listening" not in said


def test_a_relay_of_a_pipe_stays_one_ledger_behind_and_stops_well():
    os.mkfifo("pipe")
    flags = "--speed", "max", "--to", "tcp://127.0.0.1:0"
    with listening("replay", "pipe", *flags, *TRUST) as (relay, address), open("pipe", "wb", buffering=0) as pipe:
        pipe.write(encode(CHAIN[:3]))
        with started("inspect", address, "--json") as reader:
            await_line(reader.stdout, '"ledger":3,')
            pipe.write(encode(CHAIN[3:5], None))
            relay.send_signal(signal.SIGTERM)
            assert relay.wait(60) == 0 and b"ends before ledger 6" in relay.stderr.read()
            await_line(reader.stdout, '"ledger":5,')
            reader.terminate()
            assert reader.stdout.read() == b""


def test_a_stop_before_anything_is_vouched_for_is_no_failure():
    os.mkfifo("pipe")
    with started("convert", "pipe", "-o", "out", *TRUST) as process, open("pipe", "wb", buffering=0) as pipe:
        pipe.write(encode(CHAIN[:1]))
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0 and b"ends before ledger 2" in process.stderr.read()


def test_a_rebuild_reads_its_source_as_far_as_it_is_vouched_for(caplog):
    run_ingest(open_source("chain"), "plain.db", meters=["readings", "transfers"], end=10, archive=False)
    run_ingest(open_source("chain"), "store.db", end=10, archive=False)
    assert "(2 to 10)" in cli("meter", "rebuild", "transfers", "chain", "--db", "store.db", *TRUST).stdout
    assert answers("store.db")["days"] == answers("plain.db")["days"]
    with pytest.raises(GapError, match="ledger 10 is missing(.|\n)*a later ledger that vouches"):
        run_rebuild("transfers", "store.db", source=Bytes(encode(CHAIN[:9])), trust="validators.toml")
    # The archive has the ledgers that the source's end leaves unvouched.
    run_ingest(open_source("chain"), "whole.db")
    rebuilt = run_rebuild("transfers", "whole.db", source=open_source("chain"), trust="validators.toml", signers=3)
    assert rebuilt.last_ledger == 11 and "names no trust" not in caplog.text


def test_a_rebuild_under_trust_takes_no_forged_source_even_if_the_store_has():
    run_ingest(open_source("forged"), "store.db")
    with pytest.raises(DataError, match="no ledger of the source is vouched for"):
        run_rebuild("transfers", "store.db", source=open_source("forged"), trust="validators.toml")
    with pytest.raises(UsageError, match="go with a source"):
        run_rebuild("transfers", "store.db", trust="validators.toml")
    with pytest.raises(UsageError, match="the store's own last hash"):
        run_rebuild("transfers", "store.db", source=open_source("forged"), trust=f"6:{'0' * 64}")
