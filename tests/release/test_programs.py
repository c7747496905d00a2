"""Programs and commands that follow a release's manual keep working."""

import contextlib
import inspect
import pkgutil
import re
import shlex
import socket
import sqlite3
import threading
from pathlib import Path

import pytest

from headerlast import stream
from headerlast.cli.program import program
from headerlast.producers import open_source
from headerlast.stream import Framer, Unknown
from tests import test_docs, test_examples
from tests.release import observing
from tests.release.breaks import BREAKS
from tests.release.recorded import broken, recorded, unexcused, unpack
from tests.support.building import address, run_consume
from tests.support.processes import listening

RUN = "network= start= end="
# The names that the manual and its examples show, with their arguments. `name=` is passed by keyword.
NAMES = {
    "consumers.read": f"source cursor= after= {RUN}",
    "consumers.follow": f"source cursor= {RUN}",
    "consumers.consume": f"source consumer another {RUN}",
    "consumers.ingest": f"source db consumers= meters= {RUN}",
    "consumers.read_arrow": f"source table contracts= accounts= {RUN}",
    "consumers.Cursor": "name path",
    "consumers.Consumer": "",
    "consumers.backup": "file db",
    "consumers.restore": "file db replace=",
    "consumers.rebuild_meter": "meter db source=",
    "consumers.retire_meter": "name db",
    "consumers.Store": "db",
    "consumers.Store.events": "self contract topics types= start= end= follow=",
    "consumers.Store.source": "self start end follow=",
    "producers.open_source": "name follow= fill_from= headers= tls_ca= tls_cert= tls_key=",
    "producers.publish": "source target tls_cert= tls_key= tls_client_ca=",
    "producers.Emulator": "ledgers=",
    "producers.Paced": "source speed timing",
    "producers.CoreTiming": "",
    "stream.Framer": "",
    **{
        f"stream.{holder}.{method}": f"self {arguments}"
        for holder in ("TxBatch", "Transaction")
        for method, arguments in {
            "transfers": "contracts= accounts= kinds=",
            "operations": "types= accounts=",
            "changes": "entries= accounts=",
            "events": "contract= topics= types=",
        }.items()
    },
    **{f"stream.{name}.decode": "self" for name in ("Upgrade", "Eviction", "Header", "Event")},
}
PAGES = "README commands consumers contents deployment events export format metering meters networks values"


@pytest.fixture
def manual(monkeypatch):
    """The released manual and examples, with the upgrade steps taken."""
    folder = Path("manual").resolve()
    folder.mkdir()
    with contextlib.chdir(folder):
        unpack("977d1fc/manual.tar")
    for path in folder.rglob("*.*"):
        for old, new in (one.edit for one in BREAKS if one.edit):
            path.write_text(path.read_text().replace(old, new))
    monkeypatch.setattr(test_examples, "EXAMPLES", folder / "examples")
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_a_name_keeps_its_arguments(name):
    words = NAMES[name].split()
    keywords = {word[:-1]: None for word in words if word.endswith("=")}
    inspect.signature(pkgutil.resolve_name(f"headerlast.{name}")).bind(*words[: len(words) - len(keywords)], **keywords)


def test_errors_keep_their_bases_and_facts():
    for name in ("UsageError", "DataError", "UnavailableError", "RefusedError"):
        assert issubclass(getattr(stream, name), stream.HeaderlastError)
    assert issubclass(stream.GapError, stream.DataError)
    with pytest.raises(stream.DataError) as raised:
        stream.decode_xdr("Memo", bytes(8))
    assert (raised.value.offset, raised.value.ledger, raised.value.hint or None) == (4, None, None)
    assert raised.value.message in str(raised.value)


def test_commands_keep_their_flags():
    assert broken("977d1fc/flags", observing.flags()) == []


def test_ledgers_hold_the_same_records():
    assert broken("977d1fc/held", observing.held(unpack("977d1fc/upgraded.records"), 2, 12)) == []


def test_a_stream_gives_the_same_json_and_metrics():
    assert broken("075aa00/streamed", observing.streamed(recorded("075aa00/server.bytes"))) == []


def lines_lacking(shown, printed):
    """The lines of the manual that were not printed, in their order. Output may add lines, and add to their ends."""
    at = 0
    for line in filter("…".__ne__, shown.splitlines()):
        pattern = ".*".join(" +".join(map(re.escape, re.split(" +", part))) for part in line.split("…"))
        if found := re.compile("^" + pattern.removesuffix(r"\}"), re.MULTILINE).search(printed, at):
            at = found.end()
        else:
            yield line


def test_a_changed_line_is_noticed():
    assert list(lines_lacking('a … c\n{"b":1}\nd 5\n', 'new\na b c, more\n{"b":1,"new":2}\nd 6\n')) == ["d 5"]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES.split())
def test_the_manuals_programs_and_commands_run(manual, page):
    found = []
    for command, shown, printed in test_docs.run_blocks(next(manual.rglob(f"{page}.md"))):
        print(f"$ {command}\n{printed}")
        assert ("error:" in printed) == ("error:" in shown)
        found += [f"{page}.md: `{command}` lacks: {line}" for line in lines_lacking(shown, printed)]
    assert unexcused(found) == []


def test_the_manuals_commands_that_need_a_network_parse(manual, monkeypatch):
    monkeypatch.setenv("HEADERLAST_SOURCE", "ledgers/")
    text = "".join(page.read_text() for page in manual.rglob("*.md"))
    blocks = "".join(body for _, language, body in test_docs.BLOCK.findall(text) if language in ("sh", "ini"))
    lines = re.findall(r"headerlast (\w+) ([^|&#\n]*)", blocks.replace("\\\n", ""))
    assert len(lines) > 10
    for name, arguments in lines:
        program.commands[name].make_context(name, shlex.split(arguments))


@pytest.mark.slow
def test_the_examples_that_follow_ledgers_run(manual):
    test_examples.test_pipe_from_emulator()
    test_examples.test_socket_subscriber()
    test_examples.test_token_transfers_resumes_after_a_restart()


@pytest.mark.slow
def test_the_examples_that_read_ledgers_run(manual):
    chain, bob = unpack("977d1fc/store.records"), address("bob")
    paid = [1000 + n for n in range(0, 80, 4)]
    assert [len(test_examples.example("deposits.py", chain, "deposits.db", bob)) for _ in range(2)] == [80, 0]
    with contextlib.closing(sqlite3.connect("deposits.db")) as db:
        assert db.execute("SELECT asset, amount FROM deposits").fetchall() == [("native", str(n)) for n in paid]
    balance = 10**15 + sum(paid)
    assert test_examples.example("balances.py", chain, bob) == [f"{bob} native {balance}"]
    assert test_examples.example("asyncio_feed.py", chain)[-1] == "ledger 81"


def known(data):
    return b"".join(record.encode() for record in Framer().feed(data) if not isinstance(record, Unknown))


def test_a_released_subscriber_is_served():
    served = [unpack("977d1fc/upgraded.records"), "--end", 6, "--speed", "max"]
    with listening("replay", *served, "--to", "tcp://0") as (_, address):
        with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as peer:
            peer.sendall(recorded("075aa00/subscriber.bytes"))
            assert known(peer.makefile("rb").read()) == recorded("075aa00/server.bytes")


def test_a_released_server_is_understood():
    asked = []

    def answer():
        with server.accept()[0] as peer:
            asked.append(peer.recv(4096))
            peer.sendall(recorded("075aa00/server.bytes"))

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=answer, daemon=True).start()
        summary = run_consume(open_source(f"tcp://{server.getsockname()[1]}"), start=4, end=6)
    assert (summary.first_ledger, summary.last_ledger, asked) == (4, 6, [recorded("075aa00/subscriber.bytes")])
