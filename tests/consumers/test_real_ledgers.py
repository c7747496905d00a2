import csv
from decimal import Decimal

import pytest

from headerlast.consumers import Consumer, Meter, Store
from headerlast.producers import open_source
from tests.support.building import run_ingest
from tests.support.events import events_xdr
from tests.support.marks import slow_on_postgres
from tests.support.stores import contents, status, totals

XLM = "CAS3J7GYLGXMF6TDJBBYYSE3HQ6BBSMLNUQ34T6TZMYMW2EVH34XOWMA"


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def expected_totals(rows):
    return {(row["contract"], row["device"]): (int(row["units"]), int(row["count"])) for row in rows}


@slow_on_postgres
def test_pubnet_gives_its_transfers_and_every_transaction(db, ledgers, pubnet_lcms, pubnet_contents):
    run_ingest(open_source(ledgers / "pubnet"), db, meters=["transfers"])
    assert totals(db, "transfers") == expected_totals(table(ledgers / "pubnet-transfers.csv"))
    assert contents(db) == pubnet_contents
    with Store(db) as store:
        for row in table(ledgers / "pubnet-transactions.csv"):
            tx = store.transaction(row["hash"])
            found = (
                tx.hash.hex(),
                (tx.inner_hash or b"").hex(),
                tx.ledger,
                tx.position,
                int(tx.successful),
                tx.fee_charged,
            )
            found += (
                "" if tx.record.base_fee is None else tx.record.base_fee,
                sum(map(len, events_xdr(tx.record.meta)[0])),
            )
            assert list(map(str, found)) == list(row.values())
            if row["inner_hash"]:
                assert store.transaction(row["inner_hash"].upper()) == tx
        assert store.transaction(bytes(32)) is None
        assert {sequence: store.ledger_xdr(sequence) for sequence in pubnet_lcms} == pubnet_lcms


@pytest.mark.parametrize("path", ["pubnet", "history/ledger-26154623.base64", "history/FCD285FF--53312000.xdr.zstd"])
def test_inflow_and_outflow_are_the_transfers_with_or_without_classic_events(ledgers, path):
    expected, assets = {"inflow": {}, "outflow": {}}, {}

    class Sums(Consumer):
        def transactions(self, batch):
            for one in batch.transfers(kinds=["transfer", "mint", "burn", "clawback"]):
                assets[one.contract] = one.asset
                for meter, device in [("inflow", one.recipient), ("outflow", one.sender)]:
                    if device:
                        units, count = expected[meter].get((one.contract, device), (0, 0))
                        expected[meter][one.contract, device] = units + one.amount, count + 1

    run_ingest(open_source(ledgers / path), "store.db", meters=list(expected), consumers=[Sums()], archive=False)
    assert all(expected.values())
    assert {meter: totals("store.db", meter) for meter in expected} == expected
    with Store("store.db") as store:
        assert not any(volume.eventless for volume in store.volume())
        assert {volume.contract: volume.asset for volume in store.volume()} == assets


def test_a_list_of_paths_reads_payments_with_a_memo_and_inflow_adds_the_mints(ledgers):
    received = Meter("received", topics=["transfer"], device="topics[2]", value=["data", "data.amount"])
    run_ingest(open_source(ledgers / "pubnet"), "store.db", meters=[received, "inflow"], archive=False)
    for meter, count in [("received", 4189), ("inflow", 4189 + 63)]:
        found = totals("store.db", meter)
        assert sum(count for _, count in found.values()) == count
        assert sum(units for (contract, _), (units, _) in found.items() if contract == XLM) == 2_982_300_842_299


def test_the_metering_traps(db, ledgers):
    summary = run_ingest(open_source(ledgers / "synthetic/meter-cases.xdr"), db, meters=["readings", "transfers"])
    rows = table(ledgers / "synthetic/meter-cases.csv")
    for meter in ("readings", "transfers"):
        assert totals(db, meter) == expected_totals(row for row in rows if row["meter"] == meter)
    assert summary.rejected_readings == contents(db)["status"].rejected_readings == 4
    with Store(db) as store:
        assert sorted(r.reason.partition(":")[0] for r in store.rejected()) == [
            "future",
            "future",
            "overflow",
            "unreadable",
        ]
        assert max(v.total for v in store.volume(meter="readings")) == Decimal(
            "17014118346046923173168730371588.4105727"
        )


def test_a_value_deeper_than_the_sdk_goes_commits(ledgers):
    run_ingest(open_source(ledgers / "synthetic/deep-value.xdr"), "store.db")
    assert list(totals("store.db").values()) == [(5, 1)]
    assert status("store.db").transactions == 2


def test_ledgers_without_classic_events_are_remembered(ledgers, pubnet_store, caplog):
    own = Meter("own", topics=["transfer"], device="topics[1]", value="data")
    run_ingest(open_source(ledgers / "history/FCD285FF--53312000.xdr.zstd"), "store.db", meters=[own])
    assert "ledger 53312000 has no events for classic operations" in caplog.text
    with Store("store.db") as store:
        store.volume()
    assert "between 53312000 and 53312000 had no events" in caplog.text
    caplog.clear()
    with Store(pubnet_store) as store:
        assert not any(volume.eventless for volume in store.volume())
    assert not caplog.text
