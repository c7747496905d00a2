import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from headerlast.stream import (
    Close,
    DataError,
    Eviction,
    Framer,
    Goodbye,
    Legacy,
    Network,
    Open,
    Subscribe,
    Tx,
    TxRun,
    TxSet,
    Unknown,
    Upgrade,
)
from headerlast.stream.wire.order import Order
from headerlast.stream.xdr.pack import opaque, u32
from tests.support.building import emulated

OPENED, TX, TX_SET, CLOSE = emulated(1, txs=1)[0]
RUN = TxRun.join([TX.encode()])
UPGRADE, LEGACY = Upgrade(u32(2) + u32(200)), Legacy(2, True)
EVICTION = Eviction((u32(9) + bytes(32),))
EVERY_KIND = [
    Network("n"),
    Subscribe(7),
    OPENED,
    TX,
    TX,
    Unknown(9, b"odd"),
    TX,
    TX_SET,
    TxSet(legacy=(1, 0)),
]
EVERY_KIND += [UPGRADE, EVICTION, LEGACY, CLOSE, Goodbye(4, "é")]


@given(st.lists(st.integers(1, 3000), min_size=1))
def test_every_record_comes_back_however_the_bytes_are_cut(sizes):
    data, framer, found = b"".join(record.encode() for record in EVERY_KIND), Framer(), []
    for size in [*sizes, len(data)]:
        for record in framer.feed(data[:size]):
            found += record if isinstance(record, TxRun) else [record]
        data = data[size:]
    framer.finish()
    assert found == EVERY_KIND


@pytest.mark.parametrize("record", EVERY_KIND, ids=lambda record: record.NAME)
def test_records_are_immutable(record):
    with pytest.raises(AttributeError):
        setattr(record, record.__struct_fields__[0], 1)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (u32(1) + u32(2**26 + 4), "over the limit of 64 MiB"),
        (u32(0) + opaque(OPENED.encode()[8:] + bytes(4)), "OPEN record.*left over"),
        (u32(Close.TYPE) + opaque(CLOSE.encode()[8:-4]), "CLOSE record.*cut short"),
        (u32(Tx.TYPE) + opaque(b"abc"), "multiple of 4"),
        (u32(9) + u32(1) + b"abcd", "padding"),
        (u32(Network.TYPE) + opaque(opaque(b"\xff")), "not UTF-8"),
        (Legacy(3, False).encode(), "3 is not a known"),
    ],
)
def test_a_malformed_record_is_refused_with_its_offset(data, cause):
    with pytest.raises(DataError, match=f"shape check failed at byte 64: .*{cause}") as raised:
        list(Framer().feed(OPENED.encode() + data))
    assert raised.value.offset == 64


def check(*records):
    order = Order()
    for record in records:
        order.check(record)
    order.finish()
    return order


@pytest.mark.parametrize(
    "records",
    [
        [
            Network("n"),
            Network("n"),
            OPENED,
            RUN,
            TX_SET,
            UPGRADE,
            UPGRADE,
            EVICTION,
            LEGACY,
            CLOSE,
            Network("n"),
        ],
        [OPENED, RUN, CLOSE, Goodbye(0)],
        [OPENED, RUN, TX_SET, OPENED, RUN, CLOSE],
        [OPENED, Goodbye(0)],
    ],
)
def test_orders_that_are_allowed(records):
    assert check(*records).pending is None


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ([RUN], "TX stands outside a ledger"),
        ([CLOSE], "CLOSE stands outside"),
        ([Subscribe(1)], "SUBSCRIBE stands outside"),
        ([OPENED, CLOSE], "after 0 of 1 TX"),
        ([OPENED, RUN, RUN], "more TX records"),
        ([OPENED, RUN, Network("n")], "NETWORK is out of place"),
        ([OPENED, RUN, UPGRADE, TX_SET], "TX_SET is out of place"),
        ([OPENED, RUN, TX_SET, TX_SET], "TX_SET is out of place"),
        ([OPENED, RUN, EVICTION, UPGRADE], "UPGRADE is out of place"),
        ([OPENED, RUN, LEGACY, EVICTION], "EVICTION is out of place"),
        ([OPENED, RUN, *[UPGRADE] * 7], "6 upgrades"),
        ([OPENED, replace(OPENED, sequence=3)], "before this one's CLOSE"),
        ([Goodbye(0), OPENED], "follows GOODBYE"),
        ([Open(2, bytes(32), 0, 25, 1_000_001)], "over the limit of 1,000,000"),
        ([OPENED, RUN], "cut short inside ledger 2"),
    ],
)
def test_orders_that_are_not(records, cause):
    with pytest.raises(DataError, match=cause):
        check(*records)
