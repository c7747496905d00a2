import functools
import random
import re
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from stellar_sdk import Address, xdr
from xdrlib3 import Unpacker

from headerlast.stream.xdr.addresses import address_text
from headerlast.stream.xdr.pack import i32, opaque, u32
from headerlast.stream.xdr.plan import Plan, ShapeError
from headerlast.stream.xdr.schema import Array, Choice, Fields, Fixed, Opaque, definitions
from headerlast.stream.xdr.scval import VALUE, to_python

SDK_TYPES = {name: kind for name in definitions() if (kind := getattr(xdr, name[0].upper() + name[1:], None))}
plan = functools.cache(Plan)


def generate(kind, rng, depth=0):
    """A value of a type. Deep down it takes the short ways, so that it ends."""
    match kind:
        case str():
            return generate(definitions()[kind], rng, depth + 1)
        case Fixed():
            return opaque(rng.randbytes(kind.size))[4:]
        case Opaque():
            return opaque(rng.randbytes(rng.randint(0, min(kind.limit, 9))))
        case Array():
            count = rng.randint(0, min(kind.limit, 2)) if depth < 9 else 0
            return u32(count) + b"".join(generate(kind.item, rng, depth) for _ in range(count))
        case Fields():
            return b"".join(generate(field, rng, depth) for _, field in kind.fields)
        case Choice():
            value, _, arm = rng.choice(kind.arms) if depth < 16 else kind.arms[0]
            return i32(value) + generate(arm, rng, depth)


def sdk_end(name, data):
    unpacker = Unpacker(data)
    SDK_TYPES[name].unpack(unpacker)
    return unpacker.get_position()


def test_the_table_has_every_named_type_of_the_sdk():
    named = {
        n
        for n, kind in vars(xdr).items()
        if re.search(rf"(struct|union|enum) {n}\b", getattr(kind, "__doc__", None) or "")
    }
    assert len(named) > 300
    assert named <= {kind.__name__ for kind in SDK_TYPES.values()}


@settings(max_examples=15)
@given(st.integers(0, 2**32))
@pytest.mark.slow
def test_every_type_ends_where_the_sdk_says_and_no_truncation_passes(seed):
    rng = random.Random(seed)
    for name in SDK_TYPES:
        data = generate(name, rng)
        padded = data + rng.randbytes(8)
        assert plan(name).end(padded) == sdk_end(name, padded) == len(data), name
        for size in range(len(data)) if len(data) < 600 else rng.sample(range(len(data)), 200):
            assert not plan(name).fits(data[:size]), (name, size)


@settings(max_examples=300)
@given(
    st.integers(0, 2**32),
    st.sampled_from(["TransactionEnvelope", "TransactionMeta", "TransactionResult", "LedgerEntry", "SCVal"]),
)
def test_a_damaged_value_that_the_walker_takes_is_one_that_the_sdk_writes(seed, name):
    rng = random.Random(seed)
    data = bytearray(generate(name, rng))
    data[rng.randrange(len(data)) | 3] = rng.choice([0, 1, 2, 3, 200])
    data = bytes(data)
    try:
        canonical = SDK_TYPES[name].from_xdr_bytes(data).to_xdr_bytes() == data
    except (ValueError, EOFError):
        canonical = False
    assert plan(name).fits(data) == canonical


@pytest.mark.parametrize("sequence", [63092982, 63092989])
@pytest.mark.slow
def test_real_ledgers_are_cut_where_the_sdk_cuts_them(pubnet_lcms, sequence):
    data = pubnet_lcms[sequence]
    paths = (
        "v2.txProcessing.*.txApplyProcessing",
        "v2.txProcessing.*.txApplyProcessing.v4.operations.*.events.*",
    )
    metas, events = Plan("LedgerCloseMeta", *paths).parts(data)
    decoded = [tx.tx_apply_processing for tx in xdr.LedgerCloseMeta.from_xdr_bytes(data).v2.tx_processing]
    assert metas == [meta.to_xdr_bytes() for meta in decoded]
    assert events == [event.to_xdr_bytes() for meta in decoded for op in meta.v4.operations for event in op.events]
    for meta in metas[:12]:
        assert not any(plan("TransactionMeta").fits(meta[:size]) for size in range(len(meta)))


def test_real_files_end_where_the_sdk_says(ledgers):
    for path in sorted((ledgers / "core-tests").iterdir(), key=lambda path: path.stat().st_size)[:70]:
        data, at = path.read_bytes(), 0
        while at < len(data):
            size = sdk_end("LedgerCloseMeta", data[at + 4 :])
            assert plan("LedgerCloseMeta").end(data, at + 4) == at + 4 + size
            assert not plan("LedgerCloseMeta").fits(data[at + 4 : at + size])
            at += 4 + size


def nested(levels):
    return (u32(16) + u32(1) + u32(1)) * levels + u32(1)


def test_nesting_goes_as_deep_as_cores_and_then_is_refused():
    value = to_python(nested(1500))
    for _ in range(1500):
        (value,) = value
    assert value is None
    with pytest.raises(ShapeError, match="nesting is past the limit"):
        VALUE.walk(nested(100_000))


@pytest.mark.parametrize("name", ["SCVal", "SCMapEntry", "ContractEvent"])
def test_maps_nest_as_deep_as_cores_from_any_root(name):
    maps = (u32(17) + u32(1) + u32(1) + u32(1)) * 1500 + u32(1)
    before = {"SCVal": b"", "SCMapEntry": u32(1), "ContractEvent": u32(0) * 5}[name]
    assert plan(name).fits(before + maps)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (u32(99), "99 is not a known SCValType(.|\n)*upgrade stellar-sdk"),
        (u32(0) + u32(2), "2 is not a known bool"),
        (u32(15) + u32(1) + b"a\0\0\1", "padding"),
        (u32(15) + opaque(b"x" * 33), "length of 33"),
        (u32(16) + u32(1) + u32(2**32 - 1), "cut short"),
        (u32(1) + u32(1), "left over"),
    ],
)
def test_a_fault_is_named(data, cause):
    with pytest.raises(ShapeError, match=cause):
        VALUE.walk(data)


@given(st.integers(0, 2**32))
def test_addresses_are_written_as_the_sdk_writes_them(seed):
    data = generate("SCAddress", random.Random(seed))
    assert address_text(data) == Address.from_xdr_sc_address(xdr.SCAddress.from_xdr_bytes(data)).address


def test_values_become_python_objects():
    from stellar_sdk import scval as s

    account = Address.from_raw_account(bytes(32))
    value = s.to_vec(
        [
            s.to_bool(True),
            s.to_void(),
            s.to_int32(-5),
            s.to_uint256(2**255),
            s.to_int128(-(2**127)),
            s.to_bytes(b"\0"),
            s.to_string("é"),
            s.to_address(account),
            s.to_map({s.to_symbol("a"): s.to_vec([])}),
        ]
    )
    assert to_python(value.to_xdr_bytes()) == (
        True,
        None,
        -5,
        2**255,
        -(2**127),
        b"\0",
        "é",
        account.address,
        {"a": ()},
    )
    # 1u32 and true are different keys on chain, and the same in a dict.
    assert to_python(struct.pack(">9I", 17, 1, 2, 0, 1, 1, 3, 1, 1)) == ((True, None), (1, None))
