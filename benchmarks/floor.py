"""The floor: the CPU that one read, one walk, the hashes, compression and one sync need for a ledger.

Each step runs alone on one thread, a chunk at a time, with the compiled loops that `ingest` uses. Nothing here
checks events against operations, indexes, meters or goes through a database.
"""

import os
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import TypeVar

from benchmarks.inputs import pubnet_lcms, transfers_lcms
from benchmarks.report import show
from headerlast.consumers.archive.pieces import COMPRESSION, PIECE_BYTES
from headerlast.stream.compression import zstd
from headerlast.stream.lcm.from_lcm import sections
from headerlast.stream.ledger.hashing import event_hashes, tx_hashes
from headerlast.stream.limits import CHUNK_BYTES

_T = TypeVar("_T")


def steps_of(path: str, output: int) -> Counter[str]:
    """The seconds of each step for the one LCM in a file."""
    spent = Counter[str]()

    def timed(step: str, work: Callable[..., _T], *arguments: object) -> _T:
        began = time.thread_time()
        result = work(*arguments)
        spent[step] += time.thread_time() - began
        return result

    parts, compressor, pieces = sections(2), zstd.ZstdCompressor(options=COMPRESSION), []
    with open(path, "rb", buffering=0) as file:
        while timed("read", file.read, CHUNK_BYTES):
            pass
        data = os.pread(file.fileno(), file.tell(), 0)
    view, start = memoryview(data), parts.head.plan.end(data)
    columns, _, at = timed("walk", parts.tx_set.plan.machine.take, data, start, len(data), 1)
    spans = dict(zip(parts.tx_set.names, columns))
    timed("hashes", tx_hashes, bytes(32), data, spans["signed"])
    timed("hashes", sha256, view[start:at])
    left, start = len(spans["envelopes"]), 0
    while left:
        end = min(at + CHUNK_BYTES, len(data))
        columns, count, at = timed("walk", parts.outcome.plan.machine.take, data, at, end, left)
        spans, left = dict(zip(parts.outcome.names, columns)), left - count
        timed("hashes", event_hashes, data, spans["values"], spans["events"])
        timed("hashes", sha256, b"".join(spans["hashes"].slices(data) + spans["results"].slices(data)))
        for piece in (view[n : min(n + PIECE_BYTES, at)] for n in range(start, at, PIECE_BYTES)):
            pieces.append(timed("compression", compressor.compress, piece, compressor.FLUSH_FRAME))
        start = at
    packed, began = b"".join(pieces), time.perf_counter()
    timed("write and sync", os.pwrite, output, packed, 0)
    timed("write and sync", os.fsync, output)
    spent["waiting for the disk"] = time.perf_counter() - began
    return spent


def floor(lcms: Sequence[bytes], rounds: int) -> dict[str, float]:
    """The median milliseconds of each step, for the average ledger."""
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/output", "wb") as output:
        for number, lcm in enumerate(lcms):
            with open(f"{folder}/{number}", "wb") as file:
                file.write(lcm)
        os.sync()
        paths = [f"{folder}/{number}" for number in range(len(lcms))]
        totals = [sum((steps_of(path, output.fileno()) for path in paths), Counter()) for _ in range(rounds)]
    return {step: statistics.median(total[step] for total in totals) / len(lcms) * 1000 for step in totals[0]}


def run() -> None:
    for name, lcms in {"6,000 transfers": transfers_lcms(1), "pubnet": pubnet_lcms()}.items():
        steps = floor(lcms, 9)
        on_the_clock = steps.pop("waiting for the disk")
        show(f"{name}, {statistics.fmean(map(len, lcms)) / 1e6:.1f} MB a ledger: CPU in all", sum(steps.values()), "ms")
        for step, ms in steps.items():
            show(f"  {step}", ms, "ms")
        show("  the write and the sync on the clock", on_the_clock, "ms")
