"""Taking only ledgers that a validator vouches for, from sources that may forge all that needs no key."""

import functools
from pathlib import Path

import pytest
import trio.testing
from msgspec.structs import replace

from headerlast.consumers import Consumer, Cursor, Summary, consume, read
from headerlast.producers import open_source
from headerlast.producers.emulator.chain import Chain, Signers
from headerlast.stream import (
    ConsentError,
    DataError,
    Framer,
    HeaderlastError,
    Source,
    TxSet,
    UsageError,
)
from headerlast.stream.ledger.validators import Validators, signed_message, signer_of
from headerlast.stream.xdr.pack import ZERO, opaque, u32, u64
from tests.support.building import NETWORK, T0, emulated, encode, run_consume, run_ingest
from tests.support.entry_points import RESUMING, by_arrow, by_export, by_ingest, by_read
from tests.support.fake_rpc import FakeRpc
from tests.support.lakes import lcms_of, write_lake
from tests.support.processes import cli, json_lines
from tests.support.signing import CHAIN, SIGNERS, STRANGERS, TRUST, Forger, source, with_header
from tests.support.stores import contents

pytestmark = pytest.mark.usefixtures("listed")


def delivered(ledgers, **options):
    """The ledgers that a loop gets, and the error that ends it."""
    got = []
    try:
        got.extend(ledger.sequence for ledger in read(source(ledgers), **TRUST | options))
    except HeaderlastError as error:
        return got, str(error)
    return got, None


def empty_chain(choose, count=6, genesis=b"empty"):
    chain = Chain(genesis, signers=Forger(choose))
    return [chain.close(T0 + n, []) for n in range(count)]


@pytest.mark.parametrize("entry", [*RESUMING, by_arrow])
def test_every_entry_point_ends_at_the_last_vouched_ledger_and_says_so(entry, caplog):
    summary = Summary()
    assert entry(source(), summary=summary, **TRUST) == list(range(2, 11))
    assert (summary.last_ledger, summary.unvouched) == (10, 1) and "ends before ledger 11" in caplog.text


@pytest.mark.parametrize("entry", RESUMING)
def test_a_live_server_is_read_past_the_end_and_a_restart_takes_what_was_held(entry):
    cursor = {"cursor": Cursor("restarted")}
    first = entry(source(CHAIN[:4]), **cursor, **TRUST)
    with FakeRpc(lcms_of(CHAIN)) as server:
        second = entry(open_source(server.url), end=8, **cursor, **TRUST)
    assert first == [2, 3, 4] and second == ([*first, 5, 6, 7, 8] if entry in (by_ingest, by_export) else [5, 6, 7, 8])


def test_a_store_is_the_same_as_without_trust(db):
    run_ingest(source(), db, meters=["transfers"], **TRUST)
    run_ingest(source(), "plain.db", meters=["transfers"], end=10)
    assert contents(db) == contents("plain.db")


async def test_a_consumer_hears_nothing_of_a_ledger_until_the_next_has_closed():
    heard, seen = [], []

    class Stepwise(Source):
        async def produce(self, request, send):
            for ledger in CHAIN[:3]:
                for records in (list(Framer().feed(encode([ledger[:-1]]))), ledger[-1:]):
                    await send(list(records))
                    await trio.testing.wait_all_tasks_blocked()
                    seen.append(list(heard))

    class Listener(Consumer):
        def open(self, ledger):
            heard.append(ledger.sequence)

    await consume(Stepwise(), Listener(), workers=0, **TRUST)
    assert seen == [[], [], [], [2], [2], [2, 3]]


def test_signers_counts_organisations():
    assert delivered(CHAIN, signers=3) == (list(range(2, 9)), None)
    one_signer = empty_chain(lambda _, *value: SIGNERS.sign(0, *value))
    assert delivered(one_signer) == ([2, 3, 4, 5, 6], None) and delivered(one_signer, signers=2) == ([], None)
    text = Path("validators.toml").read_text()
    Path("validators.toml").write_text(text.replace("validator2", "VALIDATOR1").replace("validator4", "validator3"))
    assert delivered(CHAIN[:8], signers=2)[0] == [2, 3, 4, 5, 6]  # ledgers 8 and 9 are of one organisation
    assert "can never be met" in delivered(CHAIN, signers=3)[1]


def test_an_unknown_signer_or_none_means_waiting_for_the_next():
    def choose(sequence, *value):
        return {3: SIGNERS, 6: SIGNERS}.get(sequence, STRANGERS).sign(sequence, *value) if sequence != 4 else ZERO

    assert delivered(empty_chain(choose)[:4]) == ([2], None)
    assert delivered(empty_chain(choose)) == ([2, 3, 4, 5], None)


def test_what_is_held_is_bounded_and_the_error_names_the_signers(monkeypatch):
    monkeypatch.setattr("headerlast.stream.limits.MAX_HELD_BYTES", 500_000)
    assert delivered(emulated(30, signed=True))[1] is None
    stranger = signer_of((forged := emulated(30, signed=True, seed=666))[0][-1].header, NETWORK)
    got, error = delivered(forged)
    assert got == [] and "ledger 2 fails the trust check" in error and stranger in error
    assert "signed by nobody" in delivered(emulated(30))[1]


def test_a_wrong_signature_is_bad_data():
    header = CHAIN[3][-1].header
    ext = SIGNERS.sign(5, header.tx_set_hash, header.close_time)
    for wrong in (
        ext[:-1] + bytes([ext[-1] ^ 1]),
        ext[:40] + opaque(b"short"),
        ext[:40] + Signers("another network", 1).sign(5, header.tx_set_hash, header.close_time)[40:],
        SIGNERS.sign(5, header.tx_set_hash, header.close_time + 1),
    ):
        got, error = delivered([*CHAIN[:3], with_header(CHAIN[3], ext, wrong)])
        assert got == [2, 3] and "ledger 5 fails the trust check: its signature" in error


def test_a_value_with_milliseconds_signs_those_too():
    def choose(sequence, tx_set_hash, close_time, signed=7):
        key, milliseconds = SIGNERS._keys[0], close_time * 1000
        signature = key.sign(signed_message(NETWORK, tx_set_hash, close_time) + u64(milliseconds + signed))
        return u32(3) + u64(milliseconds + 7) + ZERO + key.raw_public_key() + opaque(signature)

    assert delivered(empty_chain(choose, 3)) == ([2, 3], None)
    assert "its signature" in delivered(empty_chain(functools.partial(choose, signed=8)))[1]


def test_a_signed_value_vouches_for_no_other_past():
    """The forger closes a ledger 4 of its own, and puts the true ledger 5, with its signature, on top."""
    true, forged = CHAIN[3], with_header(CHAIN[2], u32(5_000_000), u32(5_000_001))
    old, new = true[0].previous_hash, forged[-1].header.hash
    replayed = with_header([replace(true[0], previous_hash=new), *true[1:]], old, new)
    header = replayed[-1].header
    ext = SIGNERS.sign(5, header.tx_set_hash, header.close_time)
    # As an empty-tx-set value, whose signed set is not there to be hashed.
    emptied = Chain(b"", signers=None).close(header.close_time, [])
    value = emptied[-1].header.xdr[36:80]
    hollow = with_header(
        emptied, value + ZERO, bytes(32) + value[32:] + u32(2) + header.tx_set_hash + new + u32(25) + ext[4:]
    )
    hollow = with_header(with_header(hollow, hollow[0].previous_hash, new), u32(2) + u64(10**18), u32(5) + u64(10**18))
    for tail, cause in [
        (replayed, "txSetHash differs"),
        ([record for record in replayed if not isinstance(record, TxSet)], "no TX_SET"),
        (true, "previousLedgerHash"),
        ([replace(hollow[0], sequence=5, previous_hash=new), hollow[-1]], None),
    ]:
        got, error = delivered([*CHAIN[:2], forged, tail])
        assert got == [2, 3] and (cause in error if cause else error is None)
    lcms = lcms_of([*CHAIN[:2], forged, true])
    stated = true[-1].header.hash + true[-1].header.xdr
    lcms[5] = lcms[5].replace(stated, header.hash + header.xdr)  # its tx set stays whole, with the true previous hash
    got = []
    with pytest.raises(DataError, match="tx set's previous hash"):
        got.extend(ledger.sequence for ledger in read(open_source(write_lake(Path("lake"), lcms)), **TRUST))
    assert got == [2, 3]


def test_a_signed_ledger_does_not_vouch_for_its_own_results():
    header = CHAIN[3][-1].header
    changed = with_header(CHAIN[3], header.result_hash, bytes(32))
    assert signer_of(changed[-1].header, NETWORK) == signer_of(header, NETWORK)
    altered = with_header(CHAIN[3], u32(5_000_000), u32(1))
    assert delivered([*CHAIN[:3], altered]) == ([2, 3, 4], None)
    got, error = delivered([*CHAIN[:3], altered, *CHAIN[4:]])
    assert got == [2, 3, 4] and "ledger 6 fails the chain check" in error


def test_ledgers_that_fill_a_gap_are_held_like_any():
    holed = [*CHAIN[:2], *CHAIN[6:]]
    assert by_read(open_source(source(holed), fill_from=source()), **TRUST) == list(range(2, 11))
    forged, got = [*CHAIN[:5], with_header(CHAIN[5], u32(5_000_000), u32(1))], []
    with pytest.raises(DataError, match="ledger 8 fails the chain check"):
        got.extend(one.sequence for one in read(open_source(source(holed), fill_from=source(forged)), **TRUST))
    assert got == [2, 3, 4, 5, 6]


@pytest.mark.slow
def test_a_cluster_delivers_only_what_is_vouched_for(monkeypatch):
    from distributed import LocalCluster

    monkeypatch.setattr("headerlast.consumers.pipeline.trust._TrustedValidators.tail", 3)
    lake = open_source(write_lake(Path("lake").absolute(), lcms_of(CHAIN), per_batch=2))
    forged = open_source(write_lake(Path("forged").absolute(), lcms_of(emulated(10, signed=True, seed=666))))
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=1, processes=False, protocol="tcp://", silence_logs=50, **local) as cluster:
        options = TRUST | {"scheduler": cluster.scheduler_address}
        assert run_ingest(forged, "forged.db", **options).ledgers == 0
        assert by_export(forged, **options) == [] and not list(Path("tables").rglob("*.par*"))
        for entry in (by_ingest, by_export):
            assert entry(lake, end=7, **options) == list(range(2, 8))
            assert entry(lake, **options) == list(range(2, 11))


def test_real_ledgers_are_vouched_for_by_the_built_in_lists(ledgers):
    pubnet = run_consume(open_source(ledgers / "pubnet"), Consumer(), trust="validators")
    assert (pubnet.ledgers, pubnet.unvouched) == (11, 1)
    assert run_consume(open_source(ledgers / "testnet"), trust="validators").ledgers == 2
    with pytest.raises(UsageError, match='says that it is testnet(.|\n)*`network="testnet"`'):
        by_read(open_source(ledgers / "testnet"), trust="validators")
    assert by_read(open_source(ledgers / "testnet"), trust="validators", network="testnet") == [997, 998]
    history = [ledger for path in sorted((ledgers / "history").iterdir()) for ledger in read(open_source(path))]
    known = Validators.well_known(history[0].network).organisations
    unlisted = [one.sequence for one in history if signer_of(one.header, one.network) not in known]
    assert unlisted == [26154623]
    (path,) = (ledgers / "core-tests").glob("HerderTests-*")
    network = "(V) (;,,;) (V)"
    empty = [one for one in read(open_source(path), network=network) if one.header.empty_tx_set]
    assert [signer_of(one.header, one.network) for one in empty] == [None]


def test_lists_as_users_have_them():
    keys = list(Validators.load("validators.toml").organisations)
    stellar_toml = "".join(f'[[VALIDATORS]]\r\nALIAS="v"\r\nPUBLIC_KEY=" {key} name"\r\n' for key in keys)
    Path("stellar.toml").write_text(f'VERSION="2.0.0"\r\n{stellar_toml}', encoding="utf-8-sig")
    assert delivered(CHAIN, trust=Path("stellar.toml")) == (list(range(2, 11)), None)
    assert "organisations is 1" in delivered(CHAIN, trust="stellar.toml", signers=2)[1]
    secret = SIGNERS._keys[0].secret
    for text, cause in [
        ("", "has no [[VALIDATORS]]"),
        ("[[VALIDATORS]]\nNAME = 'a'", "PUBLIC_KEY"),
        (f"[[VALIDATORS]]\nPUBLIC_KEY = '{secret}'", "validator 1 is not a valid"),
        (f"[[VALIDATORS]]\nPUBLIC_KEY = '{keys[0][:-1]}'", "validator 1 is not a valid"),
        (f"NODE_SEED = {secret}", "line 1"),
        ("#" * (1 << 21), "over the limit"),
        (f"NETWORK_PASSPHRASE = 'other'\n{stellar_toml}", "wrong network"),
    ]:
        Path("bad.toml").write_text(text)
        got, error = delivered(CHAIN, trust="bad.toml")
        assert got == [] and cause in error and secret not in error
    for options, cause in [
        ({"trust": "validator"}, "can't read validator"),
        ({"trust": "validators"}, "validators of standalone are not known"),
        ({"trust": None, "signers": 2}, "goes with `trust=`"),
        ({"signers": 0}, "from 1 up"),
        ({"verify": False}, "needs every check"),
    ]:
        assert cause in delivered(CHAIN, **options)[1]


def test_the_command_line_verifies_and_names_what_is_left():
    flags = "verify", "-", "--trust", "validators.toml"
    done = cli(*flags, "--signers", 2, "--json", stdin=encode(CHAIN))
    assert [(row["last_ledger"], row["unvouched"]) for row in json_lines(done.stdout)] == [(9, 2)]
    said = cli(*flags, stdin=encode(emulated(3)), expect=3).stderr
    assert "signed by nobody (3)" in said and "no ledger of the source is vouched for" in said


def test_the_emulator_signs_and_writes_its_list_over_no_other():
    flags = "emulate", "--ledgers", 10, "--speed", "max", "--sign"
    assert cli(*flags, "new.toml").raw == encode(CHAIN)
    assert "left alone" in cli(*flags, "new.toml", "--seed", 2, expect=2).stderr
    assert Path("new.toml").read_text() == Path("validators.toml").read_text()


def test_a_store_asks_before_it_goes_on_without_its_validators():
    run_ingest(source(CHAIN[:4]), "store.db", **TRUST)
    run_ingest(source(), "store.db", trust=f"6:{CHAIN[4][-1].header.hash.hex()}")
    with pytest.raises(ConsentError, match="this run names no trust"):
        run_ingest(source(), "store.db")
    assert run_ingest(source(CHAIN[:8]), "store.db", yes=True).ledgers == 3
    assert run_ingest(source(), "store.db").ledgers == 2
