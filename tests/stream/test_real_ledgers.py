"""Against the answers of a separate implementation."""

import functools
import json
from hashlib import sha256
from pathlib import Path

import pytest
import trio

from headerlast.consumers import Consumer
from headerlast.producers import open_source, publish
from headerlast.stream import DataError
from headerlast.stream.lcm.from_lcm import Lcm, LcmConverter
from headerlast.stream.xdr.plan import Plan
from tests.support.building import run_consume
from tests.support.events import events_xdr
from tests.support.processes import cli


def convert(source, target, **options):
    trio.run(functools.partial(publish, open_source(source), target, **options))
    return sha256(Path(target).read_bytes()).hexdigest()


class Counter(Consumer):
    def __init__(self):
        self.counts = {"operation_events": 0, "upgrades": 0, "evicted_keys": 0}

    def transactions(self, batch):
        self.counts["operation_events"] += sum(len(events) for tx in batch for events in events_xdr(tx.record.meta)[0])

    def upgrade(self, upgrade):
        self.counts["upgrades"] += 1

    def eviction(self, eviction):
        self.counts["evicted_keys"] += len(eviction.keys)


@pytest.mark.parametrize("folder", ["pubnet", "history", "testnet", "apply-load", "core-tests", "spliced"])
def test_every_file_converts_both_ways_and_verifies(ledgers, folder):
    everything = json.loads((ledgers / "expected.json").read_text())
    assert {name.partition("/")[0] for name in everything} == {
        "pubnet",
        "history",
        "testnet",
        "apply-load",
        "core-tests",
        "spliced",
    }
    for name, expected in everything.items():
        if not name.startswith(folder):
            continue
        assert convert(ledgers / name, "records", network=expected["network"]) == expected["records_sha256"], name
        assert convert("records", "lcms", form="lcm") == expected["lcm_sha256"], name
        if expected["verifies"]:
            counter = Counter()
            summary = run_consume(open_source("records"), counter)
            found = counter.counts | {"last_hash": summary.last_hash.hex()}
            found |= {
                key: getattr(summary, key)
                for key in ("first_ledger", "last_ledger", "transactions", "unproven_transactions")
            }
            assert found == {key: expected[key] for key in found}, name
            assert summary.unchecked_tx_sets == 0


def test_the_command_converts_testnet_byte_for_byte(ledgers):
    assert cli("convert", ledgers / "testnet").raw == (ledgers / "testnet-997-999.records").read_bytes()


@pytest.mark.parametrize(
    ("start", "check"),
    [(62, "header check: it applies an upgrade"), (63, "results check"), (66, "results check")],
)
def test_spliced_ledgers_fail_by_name(ledgers, start, check):
    done = cli("verify", ledgers / "spliced", "--network", "load test network", "--start", start, expect=3)
    assert f"ledger {start} fails the {check}" in done.stderr


def convert_one(data, network=None):
    return list(LcmConverter(network).feed(Lcm(bytes(data))))


def test_an_lcm_that_disagrees_with_itself_is_refused(pubnet_lcms):
    data = pubnet_lcms[63092982]
    lcm = Lcm(data)
    for path, cause in [
        ("v2.ledgerHeader.hash", "stated ledger hash"),
        ("v2.txSet.v1TxSet.previousLedgerHash", "previous hash"),
        ("v2.txProcessing.*.result.transactionHash", "pair one to one"),
    ]:
        changed = bytearray(data)
        changed[list(Plan("LedgerCloseMeta", path).walk(data)[0])[-1][1]] ^= 1
        with pytest.raises(DataError, match=f"ledger 63092982 can't be converted.*{cause}"):
            convert_one(changed, lcm.known_network())
    with pytest.raises(DataError, match="it is from pubnet, not 'other'"):
        convert_one(data, "other")


def test_an_lcm_that_uses_its_unused_list_is_refused(ledgers):
    from headerlast.producers.emulator import values
    from headerlast.stream.compression import zstd

    data = zstd.decompress((ledgers / "history/FCD285FF--53312000.xdr.zstd").read_bytes())[12:]
    with pytest.raises(DataError, match="`unused` list is not empty"):
        Lcm(data[:-1] + b"\1" + values.ttl_entry(1, b"key", 2))
