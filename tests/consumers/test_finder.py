"""The compiled finder against the plain Python that defines what each meter reads."""

from random import Random

import pytest

from headerlast.consumers import Consumer, Meter
from headerlast.consumers.metering.extract import matching
from headerlast.consumers.metering.extract.extraction import MeterExtractor
from headerlast.producers import open_source
from headerlast.producers.emulator import values
from headerlast.producers.emulator.transactions import invoke
from headerlast.stream.tables.assets import contract_of
from headerlast.stream.xdr.pack import ONE, ZERO, array, u32
from tests.support.building import NETWORK, T0, Bytes, Ledgers, address, contract, emulated, encode, key, run_consume

PATHS = {
    "device": ["topics[2]", "data.source", "topics[1]"],
    "value": ["data", "data.amount", "data[1]", "data.value[0]"],
}
METERS = [
    *map(Meter, ("readings", "transfers", "inflow", "outflow")),
    Meter("strict", "readings", sources=["device", address("b")], max_lateness=60, contracts=[contract()]),
    Meter("few", "inflow", devices=[address("a"), contract("b")], sources=[address("b"), contract()]),
    Meter("paths", topics=["transfer"], **PATHS),
    Meter("dated", topics=["*", "7"], timestamp=["data.timestamp", "topics[3]"], source="data.source", **PATHS),
    Meter("named", topics=["*", address("a")], **PATHS),
    Meter("fleet", "readings", contracts=[contract()], devices=[address("a")], cumulative=True, rollover=2**63),
    Meter("escaped", topics=["a\\\\b"], **PATHS),
]
ASSET = f"USD:{address('a')}"


class Compare(Consumer):
    def __init__(self, meters):
        self.extractors = [MeterExtractor(dict(enumerate(meters)), compiled=compiled) for compiled in (True, False)]
        self.accepted, self.rejections = [], []

    def transactions(self, batch):
        compiled, plain = (extractor.extract(batch.columns) for extractor in self.extractors)
        assert compiled == plain
        self.accepted += plain.accepted
        self.rejections += plain.rejections


class Values:
    """Mostly what a meter expects in each place, and now and then anything else."""

    def __init__(self, seed):
        self.random = Random(seed)

    def mostly(self, make):
        return make() if self.random.random() < 0.85 else self.anything()

    def anything(self):
        odd = [values.VOID, u32(0) + ONE, u32(2) + ZERO + ONE, u32(16) + ZERO, u32(17) + ZERO, u32(20)]
        makers = self.address, self.integer, self.name, self.vector, self.map, lambda: self.random.choice(odd)
        return self.random.choice(makers)()

    def address(self):
        owner = key(self.random.choice("abc"))
        forms = ZERO + ZERO + owner, ONE + owner, u32(2) + bytes(8) + owner, u32(3) + ZERO + owner, u32(4) + owner
        return u32(18) + self.random.choices(forms, (12, 4, 1, 1, 1))[0]

    def integer(self, kind=None, near=None):
        kind = kind or self.random.randrange(3, 13)
        size = 4 if kind < 5 else 8 if kind < 9 else 16 if kind < 11 else 32
        number = self.random.choice([0, 7, 2**31, 2**63, 2**64, 2**127]) * self.random.choice((1, -1))
        if near and self.random.random() < 0.8:
            number = near + self.random.choice((-60, 0, 300))
        return u32(kind) + ((number + self.random.choice((-1, 0, 0, 1))) % 256**size).to_bytes(size)

    def name(self, *names):
        text = self.random.choice(names or ("7", "", "transfer", "a\\b", "amount"))
        return self.random.choices((values.symbol, values.string, lambda t: values.blob(t.encode())), (12, 1, 1))[0](
            text
        )

    def vector(self):
        return values.vector(*(self.mostly(self.integer) for _ in range(self.random.randrange(3))))

    def amount(self):
        return self.integer(10)

    def map(self):
        makers = {"amount": self.amount, "source": self.address, "value": self.amount}
        makers["timestamp"] = lambda: self.integer(self.random.choice((5, None)), T0)
        names = [
            *self.random.sample(list(makers), self.random.choice((3, 4, 4))),
            *self.random.choice(([], ["amount"])),
        ]
        return u32(17) + ONE + array([self.name(name) + self.mostly(makers[name]) for name in names])

    def event(self, token):
        topics = [self.name("transfer", "transfer", "mint", "burn", "clawback", "a\\b")]
        topics += (self.mostly(self.address) for _ in range(self.random.choice((0, 1, 2, 2, 2))))
        topics += self.random.choice(([], [values.string(ASSET)], [self.integer(5, T0)]))
        if self.random.random() < 0.1:
            topics[1:2] = [self.random.choice((values.symbol("7"), values.unsigned(7)))]
        data = self.mostly(self.random.choice((self.amount, self.map)))
        emitter = self.random.choices((token, None), (30, 1))[0]
        return values.event(
            emitter, topics[: self.random.choice((0, *[9] * 30))], data, u32(self.random.random() < 0.97)
        )

    def entry(self, token):
        name = self.mostly(lambda: values.symbol("RawReading"))
        vector = values.vector(name, self.mostly(self.address), self.mostly(lambda: self.integer(5)))
        inside = vector, vector, vector[:-4], vector + ZERO, vector[:40] + ONE + vector[44:], vector[:36]
        wrapped = values.blob(b"MTAG" + self.random.choice(inside))
        return values.CREATED + values.data_entry(
            1, token, self.random.choice((vector, wrapped)), self.mostly(self.map)
        )

    def operation(self):
        token = self.random.choice((key("meter"), contract_of(NETWORK, ASSET)))
        events, changes = ([make(token) for _ in range(3)] for make in (self.event, self.entry))
        return invoke(token, values.symbol("f"), [], events=events, changes=changes)


def test_both_agree_on_whatever_a_contract_may_write():
    made, compare = Values(1), Compare(METERS)
    run_consume(Ledgers().close(T0, *(made.operation() for _ in range(1200))).source(), compare)
    assert {reading.meter for reading in compare.accepted} == set(range(len(METERS)))
    assert {r.reason.partition(":")[0] for r in compare.rejections} == {
        "unreadable",
        "source",
        "late",
        "future",
        "unlisted",
    }


def test_both_agree_on_real_ledgers(ledgers):
    compare = Compare([METERS[6]])
    run_consume(open_source(ledgers / "pubnet"), compare)
    assert len(compare.accepted) == 4189


@pytest.mark.parametrize("workload", ["meters", "transfers"])
def test_no_ordinary_reading_is_left_to_python(monkeypatch, workload):
    monkeypatch.setattr(matching.Matcher, "claim", None)
    compare = Compare([METERS[0], METERS[6]])
    compare.extractors[1] = compare.extractors[0]
    run_consume(Bytes(encode(emulated(3, workload=workload, txs=40))), compare)
    assert len(compare.accepted) > 100
