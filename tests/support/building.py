"""Builds ledgers to order, and record streams as sources."""

import functools
from hashlib import sha256

import trio

from headerlast.consumers import consume, ingest
from headerlast.producers import Emulator
from headerlast.producers.emulator import values
from headerlast.producers.emulator.chain import Chain
from headerlast.producers.emulator.meters import reading_key, reading_value
from headerlast.producers.emulator.transactions import Account, Builder, invoke
from headerlast.stream import Close, Framer, Network, Source, Tx, TxRun
from headerlast.stream.networks import PASSPHRASES
from headerlast.stream.wire.framing import up_to_error
from headerlast.stream.xdr.addresses import address_text, contract_text

NETWORK = PASSPHRASES["standalone"]
T0 = 1_767_225_600  # 2026-01-01T00:00:00Z
HOUR, DAY = 3600, 86_400
MAX, MIN = 2**127 - 1, -(2**127)


def key(name):
    return sha256(name.encode()).digest()


def address(name):
    return address_text(bytes(8) + key(name))


def contract(name="meter"):
    return contract_text(key(name))


def reading(device, timestamp, units, source=None, where="meter"):
    value = reading_value(key(source or device), timestamp, units)
    return entry(reading_key(key(device), 0), value, where)


def entry(data_key, value, where="meter"):
    created = values.CREATED + values.data_entry(1, key(where), data_key, value)
    return invoke(key(where), values.symbol("submit"), [], changes=[created])


def emit(topics, data, where="meter"):
    return invoke(key(where), values.symbol("emit"), [], events=[values.event(key(where), topics, data)])


class Ledgers:
    """A chain that verifies in full, made one ledger at a time."""

    def __init__(self, version=25, genesis=b"test"):
        self.builder, self.chain = Builder(NETWORK), Chain(genesis, version)
        self.account = Account(key("sender"), lambda tx_hash: tx_hash * 2)
        self.ledgers = []
        self.taken = 0

    def draft(self, operation):
        return self.builder.transaction(self.chain.sequence, self.account, operation)

    def close(self, time, *operations, **more):
        self.ledgers.append(self.chain.close(time, list(map(self.draft, operations)), **more))
        return self

    def source(self):
        """The ledgers that were not in the last call's source."""
        new, self.taken = self.ledgers[self.taken :], len(self.ledgers)
        return Bytes(encode(new))


@functools.cache
def emulated(ledgers, **options):
    """The emulator's ledgers, each a tuple of records with single transactions."""
    return split(Emulator(ledgers=ledgers, **options).records())


def split(records):
    ledgers, current = [], []
    for record in records:
        if not isinstance(record, Network):
            current += record if isinstance(record, TxRun) else [record]
        if isinstance(record, Close):
            ledgers.append(tuple(current))
            current = []
    return ledgers


def encode(ledgers, network=NETWORK):
    head = Network(network).encode() if network else b""
    return head + b"".join(record.encode() for ledger in ledgers for record in ledger)


def txs(ledger):
    return [record for record in ledger if isinstance(record, Tx)]


class Bytes(Source):
    finite = repeatable = True

    def __init__(self, data, step=1 << 20):
        self.data, self.step = data, step

    async def produce(self, request, send):
        framer = Framer()
        for at in range(0, len(self.data), self.step):
            for records in up_to_error(framer.feed(self.data[at : at + self.step])):
                await send(records)
        framer.finish()


def run_ingest(source, db, **options):
    return trio.run(functools.partial(ingest, source, db, **options))


def run_consume(source, *consumers, **options):
    return trio.run(functools.partial(consume, source, *consumers, **options))
