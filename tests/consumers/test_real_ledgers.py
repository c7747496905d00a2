import csv
from decimal import Decimal

from headerlast.consumers import Store
from headerlast.producers import open_source
from tests.support.building import run_ingest
from tests.support.stores import contents, status, totals


def table(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def expected_totals(rows):
    return {(row["contract"], row["device"]): (int(row["units"]), int(row["count"])) for row in rows}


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
                sum(map(len, tx.events_xdr()[0])),
            )
            assert list(map(str, found)) == list(row.values())
            if row["inner_hash"]:
                assert store.transaction(row["inner_hash"].upper()) == tx
        assert store.transaction(bytes(32)) is None
        assert {sequence: store.ledger_xdr(sequence) for sequence in pubnet_lcms} == pubnet_lcms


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
        assert max(v.total for v in store.volume()) == Decimal("17014118346046923173168730371588.4105727")


def test_a_value_deeper_than_the_sdk_goes_commits(ledgers):
    run_ingest(open_source(ledgers / "synthetic/deep-value.xdr"), "store.db")
    assert list(totals("store.db").values()) == [(5, 1)]
    assert status("store.db").transactions == 2


def test_ledgers_without_classic_events_are_remembered(ledgers, pubnet_store, caplog):
    run_ingest(open_source(ledgers / "history/FCD285FF--53312000.xdr.zstd"), "store.db", meters=["transfers"])
    assert "ledger 53312000 has no events for classic operations" in caplog.text
    with Store("store.db") as store:
        store.volume()
    assert "between 53312000 and 53312000 had no events" in caplog.text
    caplog.clear()
    with Store(pubnet_store) as store:
        assert not any(volume.eventless for volume in store.volume())
    assert not caplog.text
