"""The compiled hashes against hashlib, in every variant that this processor can run."""

import random
from hashlib import sha256

import pytest
from stellar_sdk import FeeBumpTransactionEnvelope, TransactionEnvelope, xdr

from headerlast.stream import Open, TxRun
from headerlast.stream.lcm.from_lcm import Lcm, LcmConverter
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.ledger.hashing import VARIANTS, Unclaimed, digests, event_hashes, tx_hashes
from headerlast.stream.networks import PASSPHRASES
from headerlast.stream.xdr.pack import ZERO, array, opaque
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.schema import UNBOUNDED, Array, Fields, Opaque
from headerlast.stream.xdr.walker import Spans, frame_run


def agree(head, bodies, variant):
    return digests(head, bodies, variant) == b"".join(sha256(head + body).digest() for body in bodies)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_length_around_the_ends_of_blocks(variant):
    noise = random.Random(1).randbytes(400)
    bodies = [noise[size : 2 * size] for size in range(200)]
    for size in range(131):
        assert agree(noise[:size], bodies, variant), size


@pytest.mark.parametrize("variant", VARIANTS)
def test_lanes_that_end_at_different_times(variant):
    chance = random.Random(2)
    for count in [*range(40), 1000]:
        bodies = [chance.randbytes(int(2 ** chance.uniform(0, 13))) for _ in range(count)]
        assert agree(chance.randbytes(36), bodies, variant), count
    assert agree(b"", [b"", chance.randbytes(3_000_001), b"a", b"bc"], variant)


def test_the_portable_variant_is_always_there():
    assert VARIANTS[-1] == "portable"


def test_transaction_hashes_are_the_sdks(pubnet_lcms):
    records = list(LcmConverter().feed(Lcm(pubnet_lcms[63092982])))
    opened, run = (next(r for r in records if isinstance(r, kind)) for kind in (Open, TxRun))
    network, kinds = PASSPHRASES["pubnet"], set()
    columns = Columns(TxRun(run.buffer, run.start, run.end, run.count), opened, 0, network)
    inner = {row: columns.inner_hashes[32 * n : 32 * n + 32] for n, row in enumerate(columns.inner_rows)}
    for row, tx in enumerate(run):
        kind = FeeBumpTransactionEnvelope if tx.envelope[3] == 5 else TransactionEnvelope
        envelope = kind.from_xdr_object(xdr.TransactionEnvelope.from_xdr_bytes(tx.envelope), network)
        assert columns.hash(row) == envelope.hash()
        if tx.envelope[3] == 5:
            assert inner.pop(row) == envelope.transaction.inner_transaction_envelope.hash()
        kinds.add(tx.envelope[3])
    assert kinds >= {2, 5} and not inner


def test_a_v0_envelope_is_hashed_as_v1():
    network, body = sha256(b"network").digest(), bytes(range(100))
    assert tx_hashes(network, ZERO + body, Spans.one(4, 104)) == sha256(network + b"\0\0\0\2" + ZERO + body).digest()


def test_event_hashes_take_only_their_own_rows():
    chance, blob = random.Random(3), Opaque(UNBOUNDED)
    plan = Plan("row", "values.*", "events.*", part=Fields((("values", Array(blob, 1)), ("events", Array(blob, 9)))))

    def some(most):
        return [opaque(chance.randbytes(chance.randrange(200))) for _ in range(chance.randint(0, most))]

    rows = [(some(1), some(4)) for _ in range(300)]
    data = b"".join(ZERO + opaque(array(values) + array(events)) for values, events in rows)
    found = event_hashes(data, *plan.walk(data, frame_run(data, 0, len(data), 0, len(data))[0]))
    assert found == b"".join(sha256(values[0] + array(events)).digest() for values, events in rows if values)


@pytest.mark.parametrize("span", [(0, 4), (4, 9), (8, 4)])
def test_a_span_outside_the_buffer_is_refused(span):
    with pytest.raises(ValueError, match=r"outside the buffer|follows its envelope's type"):
        tx_hashes(bytes(32), bytes(8), Spans.one(*span))


@pytest.mark.parametrize("count", [0, 1, 2, 255, 256, 3000])
def test_hashes_are_claimed_once_each(count):
    chance = random.Random(count)
    hashes = [bytes(8 * (n % 2)) + chance.randbytes(32 - 8 * (n % 2)) for n in range(count)]  # half share a slot
    unclaimed, order = Unclaimed(b"".join(hashes)), chance.sample(range(count), count)
    assert all(one in unclaimed for one in hashes) and bytes(32) not in unclaimed
    for some in (order[:100], order[100:]):
        assert list(unclaimed.claim(b"".join(hashes[index] for index in some))) == some
    assert [unclaimed.order()[index] for index in order] == list(range(count))
    for wanted in (bytes(32), *hashes[:1]):
        with pytest.raises(KeyError):
            unclaimed.claim(wanted)
