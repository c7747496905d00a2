"""The same ledgers in each layout: the time from the last byte to a verified ledger, and compressed sizes."""

import collections
import itertools
import os
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from benchmarks.inputs import ledgers_in, pubnet_records, sac_records
from benchmarks.report import median_seconds, seconds, show
from headerlast.producers import Emulator
from headerlast.stream import Framer, Record, TxBatch, TxRun, TxSet
from headerlast.stream.compression import zstd
from headerlast.stream.lcm.from_lcm import Lcm
from headerlast.stream.lcm.to_lcm import to_lcm
from headerlast.stream.ledger.verifier import Verifier
from headerlast.stream.wire.records import Trailer
from headerlast.stream.xdr.pack import opaque, u32
from headerlast.stream.xdr.plan import Plan

TX = Plan("TransactionResultMetaV2")


def stage(ledger: list[Record], network: str, spread: Callable = map) -> Verifier:
    """All that can be done before CLOSE."""
    verifier, runs = Verifier(ledger[0], None, network), [r for r in ledger if isinstance(r, TxRun)]
    firsts = itertools.accumulate((run.count for run in runs), initial=0)
    for batch in spread(lambda run, first: TxBatch(run, ledger[0], first, network), runs, firsts):
        verifier.add(batch.columns)
    for record in ledger:
        if isinstance(record, Trailer):
            verifier.note(record)
    return verifier


def verify(ledger: list[Record], network: str, spread: Callable = map) -> None:
    stage(ledger, network, spread).close(ledger[-1].header)


def without_lengths(ledger: list[Record], bodies: bytes, network: str) -> None:
    """Only a walk tells where each transaction ends, so nothing can be handed to a worker before it."""
    frames, at = [], 0
    while at < len(bodies):
        end = TX.end(bodies, at)
        frames.append(u32(1) + opaque(bodies[at:end]))
        at = end
    verify([ledger[0], *TxRun.pack(frames), *(r for r in ledger[1:] if not isinstance(r, TxRun))], network)


def times(name: str, ledger: list[Record], network: str) -> None:
    lcm, data = to_lcm(ledger, network), b"".join(record.encode() for record in ledger)
    bodies = b"".join(body for r in ledger if isinstance(r, TxRun) for body in r.bodies().slices(r.buffer))
    layouts = {
        "LCM V2": lambda: verify(list(Lcm(lcm).records(network, None)), network),
        "a record for each tx, in sequence without lengths": lambda: without_lengths(ledger, bodies, network),
    }
    for count in (n for n in (1, 2, 4, 8) if n <= os.cpu_count()):
        spread = ThreadPoolExecutor(count).map if count > 1 else map
        layouts[f"with lengths, {count} worker(s)"] = lambda s=spread: verify(list(Framer().feed(data)), network, s)
    for layout, work in layouts.items():
        show(f"{name}: {layout}", median_seconds(work, 15) * 1000, "ms")
    close, staged = ledger[-1].encode(), (stage(ledger, network) for _ in range(15))
    last = statistics.median(seconds(lambda v=v: v.close(next(Framer().feed(close)).header)) for v in staged)
    show(f"{name}: streamed, header last", last * 1000, "ms")


def sizes(name: str, ledgers: list[list[Record]], network: str) -> None:
    def compressed(encode: Callable[[list[Record]], bytes]) -> int:
        return sum(len(zstd.compress(encode(ledger), 3)) for ledger in ledgers)

    def with_hashes(ledger: list[Record]) -> bytes:
        return b"".join(
            b"".join(tx.hash + tx.record.encode() for tx in TxBatch(r, ledger[0], 0, network))
            if isinstance(r, TxRun)
            else r.encode()
            for r in ledger
        )

    records = compressed(lambda ledger: b"".join(r.encode() for r in ledger))
    no_set = compressed(lambda ledger: b"".join(r.encode() for r in ledger if not isinstance(r, TxSet)))
    show(f"{name}: a ledger's records, zstd level 3", records / len(ledgers) / 1000, "KB")
    show(
        f"{name}: against its LCM",
        100 * (records / compressed(lambda ledger: to_lcm(ledger, network)) - 1),
        "%",
    )
    show(f"{name}: what TX_SET costs", 100 * (records / no_set - 1), "%")
    show(f"{name}: what carrying tx hashes would cost", 100 * (compressed(with_hashes) / records - 1), "%")


def run() -> None:
    for name, data in {"pubnet": pubnet_records(), "sac-9000": sac_records(3)}.items():
        network, *records = Framer().feed(data)
        ledgers = list(ledgers_in(records))
        times(name, ledgers[-1], network.passphrase)
        sizes(name, ledgers, network.passphrase)
    rate = 45_000 / median_seconds(lambda: collections.deque(Emulator("transfers", ledgers=5).records(), 0), 3)
    show("the emulator generates sac-9000 at", rate, "tx/s", at_least=20_000)
