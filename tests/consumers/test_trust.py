"""Ingesting from a source that nobody vouches for, up to a hash that somebody does."""

from pathlib import Path

import pytest

from headerlast.producers.emulator import values
from headerlast.stream import DataError, TxSet
from tests.support.building import (
    T0,
    Bytes,
    Ledgers,
    emit,
    emulated,
    encode,
    key,
    reading,
    run_ingest,
)
from tests.support.processes import cli
from tests.support.stores import status

CHAIN = emulated(8)


def forged():
    return emulated(6, seed=666)


def trusting(ledger):
    return f"{ledger[-1].header.sequence}:{ledger[-1].header.hash.hex().upper()}"


def test_a_forged_chain_passes_verify_and_fails_trust():
    Path("forged").write_bytes(encode(forged()))
    Path("true").write_bytes(encode(CHAIN))
    trust = "--trust", trusting(CHAIN[4])
    assert "verified 6 ledgers" in cli("verify", "forged").stdout
    assert "ledger 6 fails the trust check" in cli("verify", "forged", *trust, expect=3).stderr
    assert "trust check" in cli("ingest", "forged", *trust, expect=3).stderr
    assert status("headerlast.db").last_ledger is None
    assert "can't be read again" in cli("ingest", "-", *trust, stdin=encode(CHAIN), expect=2).stderr
    assert "(2 to 6)" in cli("verify", "-", *trust, stdin=encode(CHAIN)).stdout
    said, count = cli("ingest", "true", *trust).stdout, status("headerlast.db").readings
    assert "(2 to 6)" in said and f"no hash covers {count} of the {count} readings" in said


def test_trust_needs_the_whole_way_with_tx_sets_and_the_same_ledgers_twice():
    trust = trusting(CHAIN[4])
    with pytest.raises(DataError, match="the source ends before it"):
        run_ingest(Bytes(encode(CHAIN[:4])), "store.db", trust=trust)
    with pytest.raises(DataError, match="chain check"):
        run_ingest(Bytes(encode([*forged()[:3], *CHAIN[3:]])), "store.db", trust=trust)
    with pytest.raises(DataError, match="no TX_SET"):
        run_ingest(
            Bytes(encode([[r for r in ledger if not isinstance(r, TxSet)] for ledger in CHAIN])),
            "store.db",
            trust=trust,
        )

    class Fickle(Bytes):
        async def produce(self, request, send):
            data, self.data = self.data, encode(forged())
            await Bytes(data).produce(request, send)

    with pytest.raises(DataError, match="changed it between the two passes"):
        run_ingest(Fickle(encode(CHAIN)), "store.db", trust=trust)
    assert status("store.db").last_ledger is None
    run_ingest(Bytes(encode(forged())), "store.db")
    with pytest.raises(DataError, match="not the trusted one"):
        run_ingest(Bytes(encode(CHAIN)), "store.db", trust=trust)


def test_only_readings_that_follow_from_hashed_bytes_are_covered():
    chain = Ledgers()
    payment = chain.builder.payment(2, chain.account, chain.account, 5)
    topics = [values.symbol("transfer"), values.account(key("a")), values.account(key("b"))]
    summary = run_ingest(
        chain.close(T0, payment, emit(topics, values.i128(1)), reading("a", T0, 1)).source(),
        "store.db",
        meters=["transfers", "readings"],
    )
    assert (summary.readings, summary.uncovered_readings) == (3, 1)
