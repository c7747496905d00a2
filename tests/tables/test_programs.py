"""`headerlast tx`, and the examples that read a ledger's contents."""

import json
import socket
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import pytest
import stellar_sdk as sdk
from click.testing import CliRunner

from headerlast.cli.commands.archive import tx as tx_command
from headerlast.producers import Emulator
from headerlast.stream import xdr_to_json
from tests.support import classic
from tests.support.building import T0, Bytes, address, emulated, encode, run_ingest
from tests.support.closing import closed, holding
from tests.support.fake_rpc import FakeRpc
from tests.support.lakes import lcms_of
from tests.support.processes import await_line, wait_until

EXAMPLES = Path(__file__).parents[2] / "examples"


def start(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)


def shown(db, tx, *flags):
    return CliRunner().invoke(tx_command, [tx.hash.hex(), "--db", str(db), *flags], catch_exceptions=False).output


def test_tx_shows_people_what_a_transaction_did():
    alice, bob = address("alice"), address("bob")
    payment = sdk.Payment(sdk.MuxedAccount(bob, 9), sdk.Asset("USD", alice), "1.5")
    draft = classic.draft(payment, b"", [], memo=sdk.TextMemo("order\x1b[2J 7"))
    run_ingest(Bytes(encode([classic.Chain(b"tx").close(T0, [draft])])), "store.db")
    lines = [" ".join(line.split()) for line in shown("store.db", draft).splitlines()]
    assert {f"source {alice}", "sequence 42", "memo type text", r"memo order\x1b[2J 7", "result code tx_success"} < {
        *lines
    }
    assert lines[-4].startswith(f'operation 0 payment by {alice} {{"destination":"M')
    assert lines[-3:-1] == [f"fee 0.0000100 native from {alice}", f"mint 1.5000000 USD:{alice} to {bob} muxed id 9"]


def test_json_holds_no_character_that_a_terminal_acts_on():
    draft = classic.draft(sdk.BumpSequence(99), b"", [], memo=sdk.TextMemo("\x9b2J\u2028é"))
    run_ingest(Bytes(encode([classic.Chain(b"tx").close(T0, [draft])])), "store.db")
    line = shown("store.db", draft, "--json").removesuffix("\n")
    assert line.isprintable() and json.loads(line)["memo"] == "\x9b2J\u2028é"


def test_tx_on_real_transactions_and_as_xdr_json(ledgers, pubnet_store):
    ledger = closed(ledgers / "pubnet")[0]
    failed = next(tx for tx in ledger if tx.result_code == "tx_failed")
    (code,) = next(failed.operations()).result["op_inner"].values()
    assert f" by {failed.source} ({code}) " in shown(pubnet_store, failed)
    trapped = next(call for one in closed(ledgers / "pubnet") for call in one.calls() if "nonce" in (call.error or ""))
    output = CliRunner().invoke(tx_command, [trapped.tx_hash.hex(), "--db", str(pubnet_store)]).output
    assert f"call {trapped.contract} {trapped.function} (" in output
    assert "failed: nonce already exists for address" in output
    call = next(
        tx for tx in ledger if tx.successful and list(tx.operations("invoke_host_function")) and list(tx.events())
    )
    words = Counter(line.split()[0] for line in shown(pubnet_store, call).splitlines())
    assert (words["operation"], words["refund"], words["event"]) == (1, 1, len(list(call.events())))
    row = json.loads(shown(pubnet_store, call, "--xdr-json"))
    assert row.items() > json.loads(shown(pubnet_store, call, "--json")).items()
    assert row["meta"] == json.loads(xdr_to_json("TransactionMeta", call.record.meta))
    assert (row["source"], row["result"]["fee_charged"]) == (call.source, str(call.fee_charged))


@pytest.mark.slow
def test_deposits_are_credited_exactly_once_across_kills(ledgers):
    received = [
        transfer
        for ledger in closed(ledgers / "pubnet")[:-1]  # no later ledger vouches for the last
        for transfer in ledger.transfers()
        if transfer.asset and transfer.recipient not in (None, transfer.sender)
        if transfer.proven and transfer.amount and not transfer.trade
    ]
    watched = {transfer.recipient for transfer in received if transfer.memo or transfer.kind == "mint"}
    for _ in range(2):
        with start("deposits.py", ledgers / "pubnet", "mine.db", *watched) as process:
            await_line(process.stdout, "ledger")
            await_line(process.stdout, "ledger")
            process.kill()
    with start("deposits.py", ledgers / "pubnet", "mine.db", *watched) as process:
        assert b"63092984" not in process.communicate(timeout=100)[0] and process.returncode == 0
    with closing(sqlite3.connect("mine.db")) as db:
        rows = db.execute("SELECT id, account, memo, amount FROM deposits").fetchall()
    assert rows == [
        (one.id, one.recipient, str(one.memo) if isinstance(one.memo, int) else one.memo, str(one.amount))
        for one in received
        if one.recipient in watched
    ]
    assert len({memo for _, _, memo, _ in rows}) > 20


@pytest.mark.slow
def test_deposits_go_on_from_where_a_run_began_that_was_killed_before_its_first_commit():
    Path("validators.toml").write_text(Emulator().validators())
    lcms = lcms_of(emulated(8, signed=True))
    with FakeRpc({n: lcms[n] for n in range(2, 5)}) as server:
        arguments = "--network", "standalone", "--trust", "validators.toml", server.url, "mine.db", address("bob")
        with start("deposits.py", *arguments) as process:
            wait_until(lambda: began("mine.db.start"))
            process.kill()
        server.lcms = lcms
        with start("deposits.py", *arguments) as process:
            first = process.stdout.readline()
            process.kill()
    assert first == b"ledger 4\n"


def began(cursors):
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{cursors}?mode=ro", uri=True)) as db:
        return db.execute("SELECT * FROM starts").fetchall()


def test_a_source_that_is_no_file_of_ours_cannot_choose_the_network_of_deposits():
    payment = classic.draft(sdk.Payment(address("bob"), sdk.Asset.native(), "1"), b"", [])
    Path("ledgers.bin").write_bytes(data := encode([classic.Chain(b"tx").close(T0, [payment])]))
    for source, status, rows in (("-", 1, []), ("ledgers.bin", 0, [("10000000",)])):
        with start("deposits.py", source, "mine.db", address("bob")) as process:
            process.communicate(data, timeout=60)
        with closing(sqlite3.connect("mine.db")) as db:
            assert (process.returncode, db.execute("SELECT amount FROM deposits").fetchall()) == (status, rows)


@pytest.mark.parametrize("network", ["Pubnet", "MAINNET"])
def test_deposits_on_pubnet_wait_for_a_validator_however_its_name_is_written(network):
    Path("ledgers.bin").write_bytes(encode([Emulator(ledgers=2, network="pubnet").records()], None))
    with start("deposits.py", "--network", network, "ledgers.bin", "mine.db", address("bob")) as process:
        assert (process.communicate(timeout=60)[0], process.returncode) == (b"", 0)


def test_balances(ledgers):
    path = ledgers / "pubnet/ledger-63092982.xdr.gz"
    expected = {}
    for change in closed(ledgers / "pubnet")[0].changes(entries=["account", "trustline"]):
        owner, balance = holding(change.after or change.before)
        expected[owner] = balance if change.after else 0
    with start("balances.py", path) as process:
        printed = [line.split() for line in process.communicate(timeout=100)[0].decode().splitlines()]
    assert {
        (account, asset): int(balance) for account, asset, balance in printed if asset[0] != "L" or ":" in asset
    } == {owner: balance for owner, balance in expected.items() if owner[1]}
    assert len(printed) > 200


def test_the_asyncio_program_answers_while_it_waits_for_a_ledger():
    first, second = emulated(2, workload="transfers", txs=3)
    with start("asyncio_feed.py", "-") as process:
        port = int(await_line(process.stdout, "listening on port"))
        process.stdin.write(encode([first]))
        await_line(process.stdout, "ledger 2")
        with socket.create_connection(("127.0.0.1", port), timeout=60) as client, client.makefile() as reply:
            assert json.load(reply) == {"ledger": 2, "operations": {"invoke_host_function": 3}}
        assert process.communicate(encode([second], None), timeout=60)[0] == b"ledger 3\n" and process.returncode == 0
