"""Stellar's SDKs page through the real ledgers. What they should get is worked out with stellar-sdk alone."""

import json
import math
import os
import shutil
import statistics
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest
from stellar_sdk import Network, SorobanServer, StrKey, TransactionBuilder, xdr

from headerlast.producers import Emulator
from tests.conftest import missing
from tests.support.building import run_ingest
from tests.support.serving import served


def javascript(*arguments):
    package = Path(os.environ.get("HEADERLAST_NODE_MODULES", ""), "@stellar/stellar-sdk")
    if not (shutil.which("node") and package.is_dir()):
        missing("there is no @stellar/stellar-sdk: set HEADERLAST_NODE_MODULES")
    return json.loads(subprocess.check_output(["node", Path(__file__).with_name("sdk.mjs"), *arguments], timeout=300))


def events_of(sequence, processed):
    counts = {}
    for order, tx in enumerate(processed, 1):
        meta = tx.tx_apply_processing.v4
        placed = [([(0, 0), (order, 4095), (1048575, 0)][own.stage.value], own.event) for own in meta.events]
        placed += [((order, n), event) for n, operation in enumerate(meta.operations) for event in operation.events]
        for (number, operation), event in placed:
            toid = sequence << 32 | number << 12 | operation
            counts[toid] = counts.get(toid, -1) + 1
            yield [
                f"{toid:019}-{counts[toid]:010}",
                tx.result.transaction_hash.hash.hex(),
                StrKey.encode_contract(event.contract_id.contract_id.hash),
                [topic.to_xdr() for topic in event.body.v0.topics],
                event.body.v0.data.to_xdr(),
            ]


def classic_operations(meta):
    """How many operations each classic transaction has, by its hash."""
    found = {}
    for part in meta.tx_set.v1_tx_set.phases[0].v0_components:
        for envelope in part.txs_maybe_discounted_fee.txs:
            parsed = TransactionBuilder.from_xdr(envelope.to_xdr(), Network.PUBLIC_NETWORK_PASSPHRASE)
            tx = envelope.fee_bump.tx.inner_tx.v1.tx if envelope.fee_bump else (envelope.v1 or envelope.v0).tx
            found[parsed.hash()] = len(tx.operations)
    return found


def distribution(fees, ledgers):
    fees = sorted(fees)
    figures = {"max": fees[-1], "min": fees[0], "mode": min(statistics.multimode(fees)), "transactionCount": len(fees)}
    figures |= {f"p{p}": fees[math.ceil(p * len(fees) / 100) - 1] for p in (*range(10, 100, 10), 95, 99)}
    return {name: str(figure) for name, figure in figures.items()} | {"ledgerCount": ledgers}


@pytest.fixture(scope="module")
def scan(pubnet_lcms):
    found, classic, soroban = SimpleNamespace(events=[], transactions=[]), [], []
    for sequence, lcm in pubnet_lcms.items():
        meta = xdr.LedgerCloseMeta.from_xdr_bytes(lcm).v2
        found.events += sorted(events_of(sequence, meta.tx_processing))
        operations = classic_operations(meta)
        for order, tx in enumerate(meta.tx_processing, 1):
            tx_hash, outcome = tx.result.transaction_hash.hash, tx.result.result
            status = "SUCCESS" if outcome.result.code.value in (0, 1) else "FAILED"
            found.transactions.append([tx_hash.hex(), sequence, order, status, outcome.to_xdr()])
            if tx_hash in operations:
                classic += [outcome.fee_charged.int64 // operations[tx_hash]] * (sequence > max(pubnet_lcms) - 10)
            elif (own := tx.tx_apply_processing.v4.soroban_meta) and (paid := own.ext.v1):
                parts = paid.total_refundable_resource_fee_charged, paid.total_non_refundable_resource_fee_charged
                soroban.append(outcome.fee_charged.int64 - sum(part.int64 for part in parts))
    found.fees = {
        "inclusionFee": distribution(classic, 10),
        "sorobanInclusionFee": distribution(soroban, len(pubnet_lcms)),
        "latestLedger": max(pubnet_lcms),
    }
    return found


@pytest.mark.slow
def test_the_python_sdk_pages_through_all_events_and_transactions(pubnet_store, scan):
    events, transactions = [], []
    with served(pubnet_store) as url, SorobanServer(url) as server:
        first = server.get_health().oldest_ledger
        page = server.get_events(start_ledger=first)
        assert len(page.events) == 100
        while page.events:
            events += [[one.id, one.transaction_hash, one.contract_id, one.topic, one.value] for one in page.events]
            page = server.get_events(cursor=page.cursor, limit=701)
        page = server.get_transactions(start_ledger=first)
        assert len(page.transactions) == 50
        while page.transactions:
            transactions += [
                [one.transaction_hash, one.ledger, one.application_order, one.status, one.result_xdr]
                for one in page.transactions
            ]
            page = server.get_transactions(cursor=page.cursor, limit=173)
        assert server.get_fee_stats().inclusion_fee.p99 == int(scan.fees["inclusionFee"]["p99"])
        assert server.get_version_info().protocol_version == 26
    assert events == scan.events and transactions == scan.transactions


@pytest.mark.slow
def test_the_javascript_sdk_pages_through_all_events_and_transactions(pubnet_store, scan):
    with served(pubnet_store) as url:
        found = javascript(url, "all")
    assert found["events"] == scan.events and found["transactions"] == scan.transactions
    assert (found["fees"], found["protocol"]) == (scan.fees, 26)


def test_both_sdks_read_the_latest_ledger_of_a_store_with_no_archive():
    run_ingest(Emulator(ledgers=2), "store.db", archive=False)
    with served("store.db") as url, SorobanServer(url) as server:
        latest = server.get_latest_ledger()
        meta = xdr.LedgerCloseMeta.from_xdr(latest.metadata_xdr).v2
        assert (meta.ledger_header.header.to_xdr(), meta.tx_processing) == (latest.header_xdr, [])
        assert javascript(url)["latest"] == latest.sequence == 3
