"""Each change to a ledger is refused by the check that covers it, and leaves the store at the ledger before."""

from hashlib import sha256

import pytest
from msgspec.structs import replace

from headerlast.producers.emulator import values
from headerlast.stream import (
    DataError,
    GapError,
    Header,
    Legacy,
    Open,
    Tx,
    TxSet,
    Unknown,
    Upgrade,
    UsageError,
)
from headerlast.stream.wire.tx_set import Component
from headerlast.stream.xdr.pack import ZERO, opaque, u32
from tests.support.building import (
    T0,
    Bytes,
    Ledgers,
    emit,
    emulated,
    encode,
    run_consume,
    run_ingest,
    split,
    txs,
)
from tests.support.stores import contents, status

CHAIN = emulated(4, workload="transfers", txs=4)


def flip(data, at):
    changed = bytearray(data)
    changed[at] ^= 1
    return bytes(changed)


def change_tx(field, change):
    def apply(ledger):
        ledger[2] = replace(ledger[2], **{field: change(getattr(ledger[2], field))})

    return apply


def change_header(field):
    def apply(ledger):
        header = ledger[-1].header
        value = getattr(header, field)
        encoded = value if isinstance(value, bytes) else value.to_bytes(4)
        at = header.xdr.index(encoded, 140 if field == "sequence" else 0) + len(encoded) - 1
        ledger[-1] = replace(ledger[-1], header=Header.parse(flip(header.xdr, at)))

    return apply


def swap(ledger):
    ledger[1], ledger[2] = ledger[2], ledger[1]


def drop_and_recount(ledger):
    ledger[0] = replace(ledger[0], tx_count=3)
    del ledger[4:6]


def change_every_fee(ledger):
    ledger[1:5] = [replace(tx, base_fee=99) for tx in txs(ledger)]
    ledger[5] = TxSet((ledger[5].phases[0], replace(ledger[5].phases[1], base_fee=99)))


def change_event(meta):
    return flip(meta, meta.index(values.string("native")) + 16 + 19)  # the amount, after the last topic


CHANGES = {
    "signature": (change_tx("envelope", lambda envelope: flip(envelope, -1)), "tx set check: txSetHash"),
    "base fee": (change_tx("base_fee", lambda fee: fee + 1), "tx set check: the base fee of transaction 1"),
    "every base fee": (change_every_fee, "tx set check: txSetHash"),
    "operation": (
        change_tx("envelope", lambda envelope: envelope.replace(b"transfer", b"transfex")),
        "results check",
    ),
    "result": (change_tx("result", lambda result: flip(result, 7)), "results check"),
    "contract event": (change_tx("meta", change_event), "events check: the events of transaction 1"),
    "no meta": (change_tx("meta", lambda meta: ZERO + ZERO), "events check"),
    "malformed meta": (change_tx("meta", lambda meta: meta + ZERO), "shape check: TX record 1"),
    "two swapped": (swap, "results check"),
    "one missing": (lambda ledger: ledger.pop(2), "order check"),
    "one missing and recounted": (drop_and_recount, "results check"),
    "position twice": (
        lambda ledger: ledger.__setitem__(5, TxSet(((Component(100, (0, 1, 2, 2)),),))),
        "tx set check: its positions",
    ),
    "unproposed upgrade": (
        lambda ledger: ledger.insert(-1, Upgrade(u32(2) + u32(5))),
        "header check: it applies an upgrade",
    ),
    "legacy version": (lambda ledger: ledger.insert(-1, Legacy(0, False)), "header check: LEGACY"),
    "header's sequence": (change_header("sequence"), "header check: ledgerSeq"),
    "header's previous hash": (change_header("previous_hash"), "header check: previousLedgerHash"),
    "header's close time": (change_header("close_time"), "header check: closeTime"),
    "header's version": (change_header("version"), "header check: ledgerVersion"),
    "header's result hash": (change_header("result_hash"), "results check"),
    "header's tx set hash": (change_header("tx_set_hash"), "tx set check"),
    "open's previous hash": (
        lambda ledger: ledger.__setitem__(0, replace(ledger[0], previous_hash=bytes(32))),
        "chain check",
    ),
}


@pytest.fixture(scope="module")
def two_ledgers(tmp_path_factory):
    db = tmp_path_factory.mktemp("good") / "good.db"
    run_ingest(Bytes(encode(CHAIN[:2])), db, meters=["transfers"])
    return contents(db)


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_ledger_is_refused(name, two_ledgers):
    change, check = CHANGES[name]
    ledger = list(CHAIN[2])
    change(ledger)
    with pytest.raises(DataError, match=f"ledger 4 fails the {check}") as raised:
        run_ingest(Bytes(encode([*CHAIN[:2], ledger, CHAIN[3]])), "store.db", meters=["transfers"])
    assert raised.value.ledger == 4
    assert contents("store.db") == two_ledgers


def test_a_header_field_that_no_record_repeats_is_caught_by_the_next_ledger():
    ledger = [*CHAIN[2][:-1], replace(CHAIN[2][-1], header=Header.parse(flip(CHAIN[2][-1].header.xdr, -10)))]
    with pytest.raises(DataError, match="ledger 5 fails the chain check"):
        run_consume(Bytes(encode([*CHAIN[:2], ledger, CHAIN[3]])))


def test_a_skipped_ledger_is_a_gap(two_ledgers):
    with pytest.raises(GapError, match="ledger 4 is missing(.|\n)*`start=4` and `end=4`"):
        run_ingest(Bytes(encode([*CHAIN[:2], CHAIN[3]])), "store.db", meters=["transfers"])
    assert contents("store.db") == two_ledgers


@pytest.mark.slow
def test_a_stream_cut_at_any_byte_leaves_the_ledger_before():
    first, second = emulated(2, txs=1)
    run_ingest(Bytes(encode([first])), "store.db")
    before, data = contents("store.db"), encode([second], network=None)
    for size in range(1, len(data)):
        with pytest.raises(DataError, match="cut short"):
            if size % 16 == 0 or size > len(data) - 8:
                run_ingest(Bytes(data[:size]), "store.db", workers=0)
            else:
                run_consume(Bytes(data[:size]), network="standalone", workers=0)
    assert contents("store.db") == before


def test_types_0_to_4_alone_ingest():
    bare = encode([[r for r in ledger if not isinstance(r, TxSet)] for ledger in CHAIN], network=None)
    with pytest.raises(UsageError, match="`network=`"):
        run_ingest(Bytes(bare), "store.db")
    with pytest.raises(DataError, match="results check(.|\n)*read as testnet"):
        run_ingest(Bytes(bare), "store.db", network="testnet")
    assert run_ingest(Bytes(bare), "store.db", network="standalone", end=3, meters=["transfers"]).unchecked_tx_sets == 2
    assert run_ingest(Bytes(bare), "store.db").ledgers == 2  # the store knows the network now
    assert contents("store.db")["status"].readings == 16


def test_unknown_types_are_skipped_anywhere(two_ledgers):
    strange = [
        [x for record in ledger for x in (Unknown(6, b"x"), record, Unknown(0x484C0099, b""))] for ledger in CHAIN[:2]
    ]
    run_ingest(Bytes(encode(strange)), "store.db", meters=["transfers"])
    assert contents("store.db") == two_ledgers


def test_no_verify_skips_only_the_hashes():
    ledger = list(CHAIN[0])
    swap(ledger)
    with pytest.raises(GapError):
        run_ingest(Bytes(encode([ledger, CHAIN[2]])), "store.db", verify=False)
    assert status("store.db").last_ledger == 2


def rewritten(version, **more):
    """A ledger whose one event differs from the one that was hashed, after an empty one."""
    chain = Ledgers(version).close(T0).close(T0 + 5, emit([values.symbol("aaaa")], values.VOID), **more)
    first, second = split(record for ledger in chain.ledgers for record in ledger)
    return first, [replace(r, meta=r.meta.replace(b"aaaa", b"bbbb")) if isinstance(r, Tx) else r for r in second]


def test_rewritten_events_are_unproven_only_up_to_protocol_23():
    assert run_consume(Bytes(encode(rewritten(23)))).unproven_transactions == 1
    with pytest.raises(DataError, match="events check"):
        run_consume(Bytes(encode(rewritten(24))))


def test_the_protocol_of_an_upgrading_ledger_comes_from_headers_and_not_from_open():
    first, second = rewritten(23, upgrades=[Upgrade(u32(1) + u32(26))])
    assert run_consume(Bytes(encode([first, second]))).unproven_transactions == 1
    with pytest.raises(DataError, match="events check"):  # alone, it is taken for protocol 25
        run_consume(Bytes(encode([second])))
    first, second = rewritten(25, upgrades=[Upgrade(u32(1) + u32(26))])
    with pytest.raises(DataError, match="events check"):
        run_consume(Bytes(encode([first, [replace(second[0], version=23), *second[1:]]])))


@pytest.mark.parametrize(("tx_set_hash", "passes"), [(bytes(32), True), (b"\1" * 32, False)])
def test_an_empty_tx_set_header_needs_a_zero_hash(tx_set_hash, passes):
    *_, tx_set, close = Ledgers(28).close(T0).ledgers[0]
    xdr = close.header.xdr
    proposed = u32(2) + bytes(68) + bytes(36) + opaque(b"")
    header = Header.parse(xdr[:36] + tx_set_hash + xdr[68:80] + proposed + xdr[84:])
    assert header.result_hash == sha256(ZERO).digest()
    source = Bytes(encode([[Open(2, header.previous_hash, T0, 28, 0), tx_set, replace(close, header=header)]]))
    if passes:
        assert run_consume(source).ledgers == 1
    else:
        with pytest.raises(DataError, match="empty set check"):
            run_consume(source)
