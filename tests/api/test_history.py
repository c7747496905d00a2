"""What a wallet needs of `history`, `tx` and an account's routes. tests/archive compares their rows with a scan."""

import json
from collections import Counter

import pytest
from click.testing import CliRunner

from headerlast.cli.commands.archive import history, tx
from headerlast.consumers import Store, read
from headerlast.consumers.text_forms import failure
from headerlast.producers.emulator import values
from headerlast.producers.emulator.transactions import invoke
from tests.support import site
from tests.support.building import DAY, T0, Ledgers, address, key, run_ingest
from tests.support.serving import http, served


def said(command, *arguments, db="store.db"):
    return CliRunner().invoke(command, [*arguments, "--db", str(db)], catch_exceptions=False).stdout


def test_a_payments_line_has_its_transaction_and_its_memo():
    site.fill("store.db")
    (row,) = map(json.loads, said(history, address("bob"), "--json").splitlines())
    assert said(history, address("bob")).endswith(f" to {address('bob')} in {row['tx_hash']} memo {site.MEMO}\n")


@pytest.mark.parametrize("start", ["2026-01-03T02:00:00+02:00", "2026-01-03T02:00:00%2B02:00", T0 + 2 * DAY, 10])
def test_a_route_takes_a_start_as_the_command_does(start):
    site.fill("store.db")
    with served("store.db") as url:
        reply = http.get(f"{url}/accounts/{address('sender')}/transactions?order=asc&limit=1&start={start}")
    assert reply.json()["transactions"][0]["ledger"] == 10


def test_a_functions_name_can_not_act_on_a_terminal():
    call = invoke(key("meter"), values.symbol("f\x1b[2J\ntransfer 9"), [], successful=False)
    run_ingest(Ledgers().close(T0, call).source(), "store.db")
    with Store("store.db") as store:
        (failed,) = store.transactions(address("sender"))
    assert " f\\x1b[2J\\ntransfer 9 () failed: trapped" in said(tx, failed.hash.hex())


def test_a_failed_transaction_says_why(pubnet_store):
    with Store(pubnet_store) as store, served(pubnet_store) as url:
        (ledger,) = read(store.source(63092993, 63092993))
        for one, error in (
            (store.transaction("6d984694bcd698b5c8ae6c9da62c1b1efa33419c52034a7684298902def8c0c1"), "no_trust"),
            (store.transaction("f4f8618286d9b23344adcb2a08107ebe88f4b4deac89b2446c045ef2dffe9fe7"), "nonce already"),
        ):
            rows = http.get(f"{url}/accounts/{one.source}/transactions").json()["transactions"]
            (row,) = (row for row in rows if row["hash"] == one.hash.hex())
            assert error in row["error"]
            assert row["error"] in said(history, one.source, "--transactions", db=pubnet_store)
            assert f"\nerror        {row['error']}\n" in said(tx, row["hash"], db=pubnet_store)
            assert f">{row['error']}</dd>" in http.get(f"{url}/tx/{row['hash']}").text
        outcomes = Counter((one.successful, failure(one) is None) for one in ledger)
    assert outcomes.keys() == {(True, True), (False, False)}
