"""An LCM that is read as its bytes arrive gives what it gives when it is read whole."""

import base64
import io
import random

import pytest

from headerlast.stream import Close, DataError, Open, TxRun, limits
from headerlast.stream.errors import CutShortError
from headerlast.stream.lcm.from_lcm import Lcm, LcmConverter
from headerlast.stream.lcm.window import Arrival, Window
from headerlast.stream.ledger.columns import Columns
from headerlast.stream.ledger.verifier import Verifier
from headerlast.stream.wire.records import Trailer
from tests.support.building import NETWORK, emulated
from tests.support.lakes import lcms_of

MODES = ["sized", "patient", "eager", "rewound"]


def arriving(data, chance, mode, most, size=None):
    """An `Arrival` whose reads end at random places, and the file that they come from."""
    file = io.BytesIO(data)
    rewind = (lambda back: file.seek(-back, io.SEEK_CUR)) if mode == "rewound" else None
    window = Window(lambda wanted: file.read(min(wanted, int(most ** chance.random()))), rewind=rewind)
    return Arrival(window, (size or len(data)) if mode == "sized" else None, patient=mode != "eager"), window, file


def outcome(source):
    """The verified ledger's records on the wire, and what its columns hold."""
    network, opened, *middle, close = records = list(LcmConverter().feed(Lcm(source)))
    verifier, rows, events = Verifier(opened, None, network.passphrase), [], []
    for record in middle:
        if isinstance(record, Trailer):
            verifier.note(record)
            continue
        columns = Columns(record, opened, len(rows), network.passphrase)
        verifier.add(columns, None)
        events += zip([len(rows) + row for row in columns.events.rows()], columns.events.slices(columns.data))
        inner = {row: columns.inner_hashes[32 * n : 32 * n + 32] for n, row in enumerate(columns.inner_rows)}
        rows += [(columns.hash(n), inner.get(n), columns.proven[n], columns.record(n)) for n in range(columns.count)]
    verifier.close(close.header)
    return b"".join(record.encode() for record in records), rows, events


@pytest.fixture(scope="module")
def small():
    (lcm,) = lcms_of(emulated(1, workload="transfers", txs=6)).values()
    return lcm


@pytest.mark.parametrize("mode", MODES)
def test_real_ledgers_at_random_cuts(ledgers, pubnet_lcms, monkeypatch, mode):
    from headerlast.stream.compression import zstd

    v1 = zstd.decompress((ledgers / "history/FCD285FF--53312000.xdr.zstd").read_bytes())[12:]
    v0 = next(data for path in ledgers.glob("history/*") if (data := path.read_bytes()).startswith(b"AAAAA"))
    chance = random.Random(mode)
    for lcm in (base64.b64decode(v0), v1, pubnet_lcms[63092982]):
        whole = outcome(lcm)
        for chunk in (4096, 100_000):
            with monkeypatch.context() as patch:
                patch.setattr(limits, "CHUNK_BYTES", chunk)
                arrival, window, _ = arriving(lcm + b"next", chance, mode, 50_000, len(lcm))
                assert outcome(arrival) == whole
            assert window.offset == len(lcm) and window.fill(4) and window.data[window.at :] == b"next"


@pytest.mark.parametrize("mode", MODES)
def test_a_few_bytes_at_a_time(small, monkeypatch, mode):
    whole = outcome(small)
    monkeypatch.setattr(limits, "CHUNK_BYTES", 64)
    for seed in range(5):
        assert outcome(arriving(small, random.Random(seed), mode, 12)[0]) == whole


def test_transactions_leave_before_the_lcm_has_arrived(small, monkeypatch):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 4096)
    arrival, _, file = arriving(small, random.Random(0), "sized", 1000)
    read_at = [(type(record), file.tell()) for record in LcmConverter(NETWORK).feed(Lcm(arrival))]
    assert next(at for kind, at in read_at if kind is Open) < 0.7 * len(small)
    assert len({at for kind, at in read_at if issubclass(kind, TxRun)}) > 2
    assert read_at[-1] == (Close, len(small))


@pytest.mark.parametrize("mode", MODES)
def test_an_lcm_that_is_cut_short_never_closes(small, monkeypatch, mode):
    monkeypatch.setattr(limits, "CHUNK_BYTES", 4096)
    chance = random.Random(mode)
    for cut in [0, 3, len(small) - 4, len(small) - 1, *chance.sample(range(len(small)), 60)]:
        records = []
        with pytest.raises(CutShortError):
            records += LcmConverter(NETWORK).feed(Lcm(arriving(small[:cut], chance, mode, 5000, len(small))[0]))
        assert not any(isinstance(record, Close) for record in records)


def test_damage_is_judged_alike_however_it_arrives(small, monkeypatch):
    def verdict(source):
        try:
            return outcome(source)
        except DataError:
            return None

    chance, verdicts = random.Random(4), []
    for _ in range(200):
        damaged = bytearray(small)
        damaged[chance.randrange(len(small))] ^= 1 << chance.randrange(8)
        verdicts.append(verdict(bytes(damaged)))
        with monkeypatch.context() as patch:
            patch.setattr(limits, "CHUNK_BYTES", 4096)
            assert verdict(arriving(bytes(damaged), chance, "sized", 5000)[0]) == verdicts[-1]
    assert 20 < verdicts.count(None) < 200
