import gc
import random
import subprocess
import sys
import threading
import tracemalloc

import pytest
from stellar_sdk import Address, scval, xdr

from headerlast.stream import DataError, UsageError
from headerlast.stream.xdr.addresses import address_text
from headerlast.stream.xdr.pack import ONE, ZERO, array, i64, opaque, u32
from headerlast.stream.xdr.plan import Plan
from headerlast.stream.xdr.schema import definitions
from headerlast.stream.xdr.scval import to_python
from headerlast.stream.xdr.values import decode_xdr, decoder, xdr_to_json
from tests.support.xdr_values import generate

ACCOUNT = "GAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAWHF"
VECTOR, MAP = u32(16) + ONE + ONE, u32(17) + ONE + ONE + ONE  # each of one entry, which follows


def test_a_plain_value_has_integers_and_bytes_where_json_has_strings():
    payment = ZERO + ONE + bytes(36) + ONE + b"EUR\0" + bytes(36) + i64(2**63 - 1)
    asset = {"credit_alphanum4": {"asset_code": "EUR", "issuer": ACCOUNT}}
    body = {"payment": {"destination": ACCOUNT, "asset": asset, "amount": 2**63 - 1}}
    assert decode_xdr("Operation", payment) == {"source_account": None, "body": body}
    assert xdr_to_json("Operation", payment).endswith('"amount":"9223372036854775807"}}}')
    assert decode_xdr("Memo", u32(3) + b"\xab" * 32) == {"hash": b"\xab" * 32}
    assert decode_xdr("Curve25519Public", bytes(32)) == {"key": bytes(32)}
    assert decode_xdr("SCVal", u32(12) + (-(2**255)).to_bytes(32, signed=True)) == {"i256": -(2**255)}
    assert decode_xdr("Memo", ONE + opaque("é\n".encode())) == {"text": r"\xc3\xa9\n"}


def test_values_share_nothing_that_can_be_changed():
    decode_xdr("TimeBounds", bytes(16)).clear()
    assert decode_xdr("TimeBounds", bytes(16)) == {"min_time": 0, "max_time": 0}


def test_values_are_read_at_an_offset():
    data = array([u32(3) + u32(7), u32(15) + opaque(b"seven")])
    values = decoder("SCVal")
    assert values.json(bytearray(data), 12, len(data)) == '{"symbol":"seven"}'
    assert (values.value(memoryview(data), 4), to_python(data, 12)) == ({"u32": 7}, "seven")
    for start, end in [(-1, -1), (len(data) + 1, -1), (8, 4), (0, len(data) + 1)]:
        with pytest.raises(ValueError, match="outside the buffer"):
            values.value(data, start, end)


def test_a_wrong_argument_is_named():
    with pytest.raises(UsageError, match="'TransactionEnvelop' is not an XDR type\nDid you mean TransactionEnvelope"):
        decode_xdr("TransactionEnvelop", b"")
    with pytest.raises(UsageError, match="not as str\n.*b64decode"):
        xdr_to_json("SCVal", "AAAAAQ==")
    with pytest.raises(UsageError, match="not an XDR type"):
        decode_xdr(ONE, "SCVal")


def outcome(function, *arguments):
    try:
        function(*arguments)
    except DataError as error:
        return str(error), error.offset


def test_every_type_is_refused_exactly_where_the_walker_refuses_it():
    rng, refused = random.Random(4506), 0
    for name in definitions():
        plan = Plan(name)
        for _ in range(4):
            data = generate(name, rng)
            at = rng.randrange(len(data)) | 3
            changed = data[:at] + bytes([rng.choice([0, 1, 2, 3, 200])]) + data[at + 1 :]
            for value in (data, data[:at], data + ZERO, changed):
                expected = outcome(plan.walk, value)
                assert outcome(decode_xdr, name, value) == outcome(xdr_to_json, name, value) == expected
                refused += expected is not None
    assert refused > 8 * len(definitions())


def test_the_deepest_values_are_built_written_and_freed_on_a_small_stack():
    results = []

    def decode():
        for level, opening, closing in [(VECTOR, '{"vec":[', "]}"), (MAP, '{"map":[{"key":"void","val":', "}]}")]:
            data = level * 2000 + ONE
            results.append(xdr_to_json("SCVal", data) == opening * 2000 + '"void"' + closing * 2000)
            value = whole = decode_xdr("SCVal", data)
            for _ in range(2000):
                value = value["vec"][0] if level is VECTOR else value["map"][0]["val"]
            results.append(value == "void" and len(to_python(data)) == 1)
            gc.collect()
            del whole

    # Python 3.13 itself needs up to 512 KB to free any dictionaries that are nested so deep.
    threading.stack_size((512 if sys.version_info[:2] == (3, 13) else 128) * 1024)
    try:
        thread = threading.Thread(target=decode)
        thread.start()
    finally:
        threading.stack_size(0)
    thread.join()
    assert results == [True] * 4


@pytest.mark.parametrize("levels", [2040, 2047, 2048, 2049, 1_000_000])
def test_the_limit_on_nesting_is_the_walkers(levels):
    data = VECTOR * levels + ONE
    expected = outcome(Plan("SCVal").walk, data)
    assert outcome(decode_xdr, "SCVal", data) == outcome(xdr_to_json, "SCVal", data) == expected
    assert outcome(to_python, data) == expected
    assert (expected is None) == (levels <= 2048)


def test_neither_values_nor_faults_leak():
    rng = random.Random(7)
    values = [generate("SCVal", rng) for _ in range(40)] + [MAP * 100 + ONE]

    def decode_all():
        for data in (data for value in values for data in (value, value[:-4])):
            outcome(decode_xdr, "SCVal", data), outcome(xdr_to_json, "SCVal", data), outcome(to_python, data)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    decode_all()
    tracemalloc.start()
    try:
        sizes = [decode_all() for _ in range(4)]
    finally:
        tracemalloc.stop()
    assert sizes[-1] - sizes[1] < 500


def test_contract_values_without_a_python_kin_stay_the_sdks():
    nonce = u32(21) + i64(5)
    assert to_python(u32(16) + ONE + array([nonce, u32(20), ONE])) == (
        xdr.SCVal.from_xdr_bytes(nonce),
        xdr.SCVal.from_xdr_bytes(u32(20)),
        None,
    )
    assert (to_python(u32(16) + ZERO), to_python(u32(17) + ZERO)) == ((), {})
    assert to_python(u32(14) + opaque(b"\xc3\xa9\xff")) == "é\\xff"
    # A map can't be a dict's key.
    assert to_python(u32(17) + ONE + ONE + (MAP + ONE) + ONE) == (({None: None}, None),)
    with pytest.raises(DataError, match="99 is not a known SCValType"):
        to_python(VECTOR + u32(99))


@pytest.mark.parametrize("kind", ["uint32", "int32", "uint64", "int64", "uint128", "int128", "uint256", "int256"])
def test_integers_keep_their_value_on_both_sides_of_each_word(kind):
    bits, signed = int(kind.partition("int")[2]), kind.startswith("int")
    near = {sign * 2**power + step for power in range(bits + 1) for step in (-1, 0) for sign in (1, -1)}
    for number in (n for n in near if (-(2 ** (bits - 1)) <= n < 2 ** (bits - 1) if signed else 0 <= n < 2**bits)):
        assert to_python(getattr(scval, f"to_{kind}")(number).to_xdr_bytes()) == number


def test_every_kind_of_address_is_written_without_the_sdk():
    rng = random.Random(23)
    addresses = [u32(value) + generate(arm, rng) for value, _, arm in definitions()["SCAddress"].arms]
    expected = [Address.from_xdr_sc_address(xdr.SCAddress.from_xdr_bytes(data)).address for data in addresses]
    assert [address_text(ONE + data, 4) for data in addresses] == expected
    assert [decode_xdr("SCAddress", data) for data in addresses] == expected
    program = "import sys; from headerlast.stream.xdr.addresses import address_text\n"
    program += f"[*map(address_text, {addresses})]; assert 'stellar_sdk' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
