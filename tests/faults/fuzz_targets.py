"""What fuzz.py and test_fuzz.py feed. Where plain Python can give the same answer as compiled code, it must."""

import base64
import contextlib
import gzip
import io
import json
import random
from array import array
from hashlib import sha256

import stellar_sdk as sdk
import trio
import trio.testing

from headerlast.consumers import Consumer, Meter, consume
from headerlast.consumers.archive import entries, event_table
from headerlast.consumers.archive.index import place_of
from headerlast.consumers.archive.pieces import EventTable, transaction_entries
from headerlast.consumers.metering.extract.extraction import MeterExtractor
from headerlast.producers.emulator import values
from headerlast.producers.emulator.meters import reading_key, reading_value
from headerlast.producers.files.forms import Reader, read_content
from headerlast.producers.sockets.server import HeldLedgers, Server
from headerlast.producers.sockets.subscription import Subscription
from headerlast.stream import Goodbye, HeaderlastError, Open, Request, Subscribe, TxBatch, TxRun, Unknown
from headerlast.stream.compression import zstd
from headerlast.stream.lcm.from_lcm import Lcm, LcmConverter
from headerlast.stream.lcm.to_lcm import mark, to_lcm
from headerlast.stream.ledger.hashing import VARIANTS, digests
from headerlast.stream.tables.catalog import TABLES
from headerlast.stream.tables.events import EVENTS, Event
from headerlast.stream.tables.filters import RowFilter
from headerlast.stream.xdr.pack import opaque, u32
from headerlast.stream.xdr.plan import Plan, ShapeError
from headerlast.stream.xdr.scval import to_python
from headerlast.stream.xdr.values import decode_xdr, xdr_to_json
from tests.support import classic
from tests.support.building import NETWORK, T0, Bytes, Ledgers, address, emit, emulated, encode, entry, key, txs
from tests.support.xdr_values import generate
from tests.tables.test_calls_and_trades import TRAPPED, bumped_call
from tests.tables.test_proof import event_for
from tests.tables.test_transfers import CASES

ours = contextlib.suppress(HeaderlastError)
LEDGERS = emulated(20, txs=2)
CHOSEN = [LEDGERS[0], LEDGERS[5], LEDGERS[15], LEDGERS[18], *emulated(1, workload="transfers", txs=1)]
LCMS = [to_lcm([TxRun.join([r.encode()]) if r in txs(ledger) else r for r in ledger], NETWORK) for ledger in CHOSEN]
BODIES = [tx.encode()[8:] for ledger in CHOSEN for tx in txs(ledger)]
DECODED = "SCVal", "LedgerEntry", "TransactionEnvelope", "TransactionResult", "TransactionMeta", "LedgerCloseMeta"
PLANS = {name: Plan(name) for name in DECODED}
OWN = Meter("own", topics=("use",), device="topics[1]", value="data.a[0]", timestamp="data.t", source="topics[2]")
METERS = {1: Meter("readings"), 2: Meter("transfers"), 3: OWN, 4: Meter("inflow"), 5: Meter("outflow")}
COMPILED, PLAIN = MeterExtractor(METERS), MeterExtractor(METERS, compiled=False)
EVENT, ENTRY, MARK = Plan("ContractEvent"), Plan("ContractDataEntry"), values.symbol("mark")
EMITTING = Ledgers().draft(emit([], MARK)).record.encode()[8:]
STORING = Ledgers().draft(entry(MARK, MARK)).record.encode()[8:]
FILTERS = RowFilter(), RowFilter.typed([], ["transfer", "*"]), RowFilter.typed(["native"], [])


NARROW = RowFilter.of(contracts="native", accounts=address("bob"))


def batch_of(body, protocol=25):
    run = TxRun.join([u32(1) + opaque(body + bytes(-len(body) % 4))])
    return TxBatch(run, Open(2, bytes(32), T0, protocol, 1), 0, NETWORK)


def read_all(batch):
    """All that compiled code does with transactions that have passed the walker."""
    assert COMPILED.extract(batch.columns) == PLAIN.extract(batch.columns)
    transaction_entries(batch.columns)
    search(*event_table.tables_of(batch.columns, [len(batch)]))
    for method in (batch.events, batch.operations, batch.changes, batch.transfers, batch.calls, batch.trades):
        list(method())


def search(table):
    for stage in range(3):
        for rows, _ in event_table.rows_of(EventTable(table, 0, 0, 0), place_of(2, 0, stage), ""):
            for one in FILTERS:
                page = event_table.new_rows("")
                event_table.take(page, rows, one.mask(EVENTS, rows) or b"\1" * len(rows), (0, 0), 1000, 1 << 20)
                list(EVENTS.rows(Event, page))
    return event_table.entries_of(table, place_of(2))[0]


def walker(data):
    """The input as the body of a TX record."""
    with ours:
        read_all(batch_of(data))


def tables(data):
    """The same, with each table built whole and through a filter, and spelled out for Arrow."""
    with ours:
        batch = batch_of(data, protocol=7)
        for table in (table for table in TABLES.values() if table.job is not None):
            table.arrow(batch.cells(table, RowFilter())).validate(full=True)
            table.arrow(batch.cells(table, NARROW)).validate(full=True)


def table_seeds():
    drafts = [classic.draft(*case[:3], meta=n, memo=sdk.TextMemo("é")) for case in CASES.values() for n in (0, 4)]
    drafts += (classic.draft(*case[:3], events=[event_for(*leg[:5]) for leg in case[3]]) for case in CASES.values())
    yield from (draft.record.encode()[8:] for draft in drafts)
    failure = values.event(None, [values.symbol("error"), u32(2) + u32(0) + u32(7)], values.string("no"), u32(2))
    yield bumped_call(200, TRAPPED, [failure]).record.encode()[8:]
    yield from BODIES
    yield from (generate("TransactionResultMetaV2", random.Random(seed)) for seed in range(300))


def events(data):
    """The input as the topics and data of an event, which any contract can choose freely."""
    if EVENT.fits(values.event(None, [], b"")[:-4] + data):
        read_all(batch_of(EMITTING.replace(u32(0) + MARK, data)))


def event_seeds():
    device, amount = values.account(key("device")), values.i128(5)
    usage = values.mapping(a=values.vector(amount), t=values.unsigned(T0))
    asset = values.string(f"USD:{address('device')}")
    for data in (amount, usage, values.mapping(amount=amount, to_muxed_id=values.string("x"))):
        for name in ("use", "transfer", "mint", "burn"):
            yield u32(4) + values.symbol(name) + device + u32(18) + u32(1) + key("other") + asset + data


def storage(data):
    """The input as the key, durability and value of an entry that a contract creates."""
    if ENTRY.fits(u32(0) + u32(1) + key("meter") + data):
        read_all(batch_of(STORING.replace(MARK + u32(1) + MARK, data)))


def storage_seeds():
    value, wrapped = reading_value(key("source"), T0, 5), reading_key(key("device"), 0)
    yield wrapped + u32(1) + value
    yield wrapped[12:] + u32(1) + value  # without the bytes that wrap it


def decoder(data):
    """The first word picks a type. The decoder must take just what the walker takes, and write ASCII."""
    name, value = DECODED[sum(data[:4]) % len(DECODED)], data[4:]
    for decode in (decode_xdr, xdr_to_json):
        try:
            decoded = decode(name, value)
        except ShapeError:
            assert not PLANS[name].fits(value)
        else:
            assert PLANS[name].fits(value)
            with contextlib.suppress(RecursionError):
                assert decode is decode_xdr or (decoded.isascii() and json.loads(decoded))
    with ours:
        to_python(value)


def decoder_seeds():
    yield u32(0) + (u32(17) + u32(1) * 3) * 100 + u32(1)
    for kind, name in enumerate(DECODED):
        yield from (u32(kind) + generate(name, random.Random(seed)) for seed in range(25))


def hashing(data):
    """The first byte sizes a common head, and each 0xFF starts a message."""
    head, bodies = data[: sum(data[:1])], data.split(b"\xff")
    for variant in VARIANTS:
        assert digests(head, bodies, variant) == b"".join(sha256(head + body).digest() for body in bodies)


def archive(data):
    """The input as an event table and as a block of the index, as a damaged disk might give them."""
    runs = []
    with contextlib.suppress(ValueError):
        runs.append(search(data))
    with contextlib.suppress(ValueError):
        runs.append(entries.unpack(data, (0, 0), (2**64 - 1, 2**64 - 1), 0))
        entries.places(data, sum(data[:2]))
    run = entries.ordered(runs)
    assert _pairs(run) == sorted(set(_pairs(b"".join(runs))))
    entries.add_fingerprints(run, 2, array("Q", [0, 0]))
    unpacked = [entries.unpack(block, (0, 0), tuple(last), 0) for *last, block in entries.pack(run, 64)]
    assert b"".join(unpacked) == run


def _pairs(run):
    words = array("Q", run)
    return list(zip(words[::2], words[1::2]))


def archive_seeds():
    for body in BODIES:
        yield (table := event_table.tables_of(batch_of(body).columns, [1])[0])
        yield from (block for *_, block in entries.pack(entries.ordered([search(table)]), 4096))


class Reading(Consumer):
    def transactions(self, batch):
        read_all(batch)


def framing(data):
    with ours:
        trio.run(lambda: consume(Bytes(data, 1 + len(data) % 997), Reading(), network=NETWORK, workers=0))


def framing_seeds():
    return [encode([ledger, [Unknown(77, b"abc")]]) for ledger in CHOSEN] + [encode(LEDGERS[:2]) + Goodbye(0).encode()]


def detection(data):
    """The input as a file. A bare or batched LCM starts with a zero byte, and must convert back to itself."""
    converter = LcmConverter(NETWORK)
    with ours:
        for item in read_content(Reader(io.BytesIO(data).read)):
            if isinstance(item, Lcm):
                lcm = to_lcm([record for record in converter.feed(item) if record.NAME != "NETWORK"], NETWORK)
                assert data[0] or lcm in data


def detection_seeds():
    batch, text = u32(2) * 2 + u32(1) + LCMS[0], base64.b64encode(LCMS[2]).decode()
    reply = json.dumps({"result": {"ledgers": [{"metadataXdr": text}]}}).encode()
    binary = [*LCMS, mark(LCMS[0]), gzip.compress(LCMS[0]), batch, zstd.compress(batch), encode(LEDGERS[:1])]
    return [*binary, reply, base64.encodebytes(LCMS[2]), text.encode("utf-16")]


async def _talk(data):
    server = Server(HeldLedgers(10**6, keep_all=False))
    await server.feed(Bytes(encode(LEDGERS[:2])), Request())
    near, far = trio.testing.memory_stream_pair()
    await far.send_all(data)
    await server.handle(near)
    assert server.subscribers == server._handshakes == 0
    replies = [data]

    async def connect():
        near, far = trio.testing.memory_stream_pair()
        await far.send_all(replies.pop() if replies else Goodbye(0).encode())
        await far.send_eof()
        return near

    with ours:
        await consume(Subscription("peer", connect), network=NETWORK, workers=0)


def handshake(data):
    """The input as what a subscriber sends to a server, and as what a server sends to a subscriber."""
    trio.run(_talk, data, clock=trio.testing.MockClock(autojump_threshold=0))


def handshake_seeds():
    yield from (Subscribe(first).encode() for first in (0, 1, 3, 99, 2**32 - 1))
    yield from (encode(LEDGERS[:1]) + Goodbye(reason, "ledgers 5 to 9").encode() for reason in range(5))
    yield encode([[Unknown(0x484C0005, u32(5) + u32(9)), Goodbye(1)]])


# Each target, and a function that gives inputs to start from.
TARGETS = {
    "walker": (walker, BODIES.copy),
    "tables": (tables, table_seeds),
    "events": (events, event_seeds),
    "storage": (storage, storage_seeds),
    "decoder": (decoder, decoder_seeds),
    "hashing": (hashing, BODIES.copy),
    "archive": (archive, archive_seeds),
    "framing": (framing, framing_seeds),
    "detection": (detection, detection_seeds),
    "handshake": (handshake, handshake_seeds),
}
