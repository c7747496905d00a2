import math
from collections import Counter
from hashlib import sha256

import pytest
import trio
from stellar_sdk import Keypair, TransactionBuilder, xdr

from headerlast.consumers import Meter
from headerlast.producers import CoreTiming, Emulator, Paced
from headerlast.producers.emulator.registers import ROLLOVER
from headerlast.producers.pacing import HeldBack
from headerlast.stream import Close, Open, Request, TxRun, TxSet
from headerlast.stream.wire.tx_set import Parallel
from tests.support.building import DAY, NETWORK, T0, Bytes, emulated, encode, run_consume, run_ingest, txs
from tests.support.lakes import lcms_of
from tests.support.marks import slow_on_postgres
from tests.support.processes import cli, started
from tests.support.stores import totals


def test_the_sdk_decodes_the_meters_workload_and_finds_all_its_traps():
    seen, chain = Counter(), emulated(60)
    for lcm in lcms_of(chain).values():
        meta = xdr.LedgerCloseMeta.from_xdr_bytes(lcm).v2
        seen.update(empty=not meta.tx_processing, evicted=len(meta.evicted_keys))
        seen.update(upgrade.upgrade.type.name for upgrade in meta.upgrades_processing)
        for tx in meta.tx_processing:
            seen[tx.result.result.result.code.name] += 1
            seen.update(
                c.type.name for op in tx.tx_apply_processing.v4.operations for c in op.changes.ledger_entry_changes
            )
    wanted = "empty evicted txFAILED txFEE_BUMP_INNER_SUCCESS LEDGER_ENTRY_RESTORED"
    wanted += " LEDGER_ENTRY_REMOVED LEDGER_UPGRADE_VERSION"
    assert all(seen[name] for name in wanted.split()), seen
    phases = [record.phases for ledger in chain for record in ledger if isinstance(record, TxSet)]
    assert any(
        components and isinstance(parallel, Parallel) and len(parallel.stages[1]) > 1 for components, parallel in phases
    )
    for tx in txs(chain[0]):
        envelope = TransactionBuilder.from_xdr(xdr.TransactionEnvelope.from_xdr_bytes(tx.envelope).to_xdr(), NETWORK)
        signer = getattr(envelope.transaction, "fee_source", None) or envelope.transaction.source
        Keypair.from_public_key(signer.account_id).verify(envelope.hash(), envelope.signatures[0].signature)


def test_transfers_are_about_4800_bytes_with_diagnostic_events():
    (ledger,) = emulated(1, workload="transfers", txs=10)
    assert all(4700 < len(tx.encode()) < 4900 for tx in txs(ledger))
    meta = xdr.LedgerCloseMeta.from_xdr_bytes(lcms_of([ledger])[2]).v2
    assert len(meta.tx_processing[0].tx_apply_processing.v4.diagnostic_events) == 22
    assert run_consume(Bytes(encode([ledger]))).unproven_transactions == 0


@pytest.mark.parametrize(
    "options", [{"ledgers": 500, "interval": 3600}, {"workload": "transfers", "ledgers": 3, "txs": 2500}]
)
@slow_on_postgres
def test_the_rollup_equals_the_true_totals(db, options):
    emulator = Emulator(**options)
    run_ingest(emulator, db, meters=["readings", "transfers"])
    for meter in ("readings", "transfers"):
        assert totals(db, meter) == emulator.totals(meter)
    if "interval" in options:
        start, end = T0 + 3 * DAY + 900, T0 + 19 * DAY + 7
        assert totals(db, start=start, end=end) == emulator.totals("readings", start, end) != {}


@pytest.mark.parametrize("options", [{"interval": 3600, "devices": 9}, {"interval": 5 * DAY, "devices": 4, "first": 4}])
def test_a_cumulative_meter_finds_the_true_totals_of_faulty_registers(options):
    emulator, said = Emulator("registers", ledgers=80, **options), Counter()
    meter = Meter("readings", cumulative=True, rollover=ROLLOVER)
    run_ingest(emulator, "store.db", meters=[meter, "transfers"], on_commit=lambda c: said.update(c.rejected_by_reason))
    for name in ("readings", "transfers"):
        assert totals("store.db", name) == emulator.totals(name)
    assert {reason for _, reason in said} >= {"glitch", "reset", "order" if "first" in options else "duplicate"}
    start = T0 + DAY if "first" not in options else T0 + 100 * DAY
    assert totals("store.db", start=start) == emulator.totals("readings", start) != {}


@pytest.mark.parametrize(("workload", "digest"), [("meters", "6b981b5f26f9fa13"), ("transfers", "df062b87f2ad6381")])
def test_the_released_workloads_keep_their_bytes(workload, digest):
    assert sha256(encode(emulated(30, workload=workload, txs=8))).hexdigest()[:16] == digest


@pytest.mark.slow
def test_the_bytes_depend_on_the_seed_and_not_on_speed_or_start():
    whole = cli("emulate", "--ledgers", 30, "--speed", "max").raw
    assert whole == encode(emulated(30)) != encode(emulated(30, seed=2))
    assert cli("emulate", "--ledgers", 30, "--speed", 500, "--burst").raw == whole
    assert cli("emulate", "--start", 22, "--ledgers", 10, "--speed", "max").raw == encode(emulated(30)[20:])
    assert "ingested 30 ledgers" in cli("ingest", "-", stdin=whole).stdout
    lcms = cli("emulate", "--ledgers", 31, "--speed", "max", "--as", "lcm").raw
    assert "skipped 30 ledgers that the store already had" in cli("ingest", "-", stdin=lcms).stdout


def test_a_closed_pipe_ends_a_producer_quietly():
    with started("emulate", "--speed", "max") as emulator:
        emulator.stdout.read(100)
        emulator.stdout.close()
        assert emulator.wait() == 0
        assert emulator.stderr.read() == b""


async def timeline(source):
    """When each record was sent, in ms, with one entry for each transaction."""
    began, times = trio.current_time(), {Open: [], TxRun: [], TxSet: [], Close: []}

    async def send(records):
        for record in records:
            times.get(type(record), []).extend([(trio.current_time() - began) * 1000] * getattr(record, "count", 1))

    await source.produce(Request(), send)
    return times


@pytest.fixture(scope="module")
def recorded():
    return Bytes(encode(emulated(2, workload="transfers", txs=900)))


async def test_records_are_sent_when_core_has_them_final(autojump_clock, recorded):
    times = await timeline(Paced(recorded, 1, CoreTiming()))
    assert times[Open] == pytest.approx([0, 5000])
    assert times[TxRun][:900] == pytest.approx([62.2 * (n + 1) / 900 for n in range(900)])
    assert times[TxSet] == pytest.approx([62.2, 5062.2])
    assert times[Close] == pytest.approx([103.2, 5103.2])


async def test_a_burst_leaves_after_apply_and_speed_scales_all(autojump_clock, recorded):
    times = await timeline(Paced(recorded, 2, CoreTiming(burst=True)))
    assert times[TxRun] == pytest.approx([31.1] * 900 + [2531.1] * 900)
    assert times[Close] == pytest.approx([51.6, 2551.6])
    assert (await timeline(Paced(recorded, math.inf, CoreTiming())))[Close] == [0, 0]


async def test_todays_core_sends_nothing_before_the_close(autojump_clock, recorded):
    times = await timeline(HeldBack(Paced(recorded, 1, CoreTiming())))
    assert times[Open] == times[Close] == pytest.approx([103.2, 5103.2])


async def test_replay_follows_close_times(autojump_clock):
    times = await timeline(Paced(Bytes(encode(emulated(3, interval=60))), 10))
    assert times[Open] == times[Close] == pytest.approx([0, 6000, 12_000])
