"""Transfers and balance changes from pubnet LCMs, with every check on, against the release's `tx.meta`.

The two take turns, each in a process of its own that has read the files once to warm up. Times run from opening
the source to the last record, and the files are uncompressed LCMs in the page cache. CPU time is that of all threads.
"""

import contextlib
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks import release
from benchmarks.inputs import pubnet_lcms
from benchmarks.report import show

_ROUNDS = 3
_TIMED = """
import statistics, sys, time
from headerlast.producers import open_source
{work}
def timed():
    wall, cpu = time.perf_counter(), time.process_time()
    assert work(open_source(sys.argv[1]))
    return time.perf_counter() - wall, time.process_time() - cpu
timed()
print(*map(statistics.median, zip(*(timed() for _ in range({runs})))))
"""
_META = """
import trio
from headerlast.consumers import Consumer, consume
class Metas(Consumer):
    count = 0
    def transactions(self, batch):
        self.count += sum(tx.meta is not None for tx in batch)
def work(source):
    trio.run(consume, source, metas := Metas())
    return metas.count
"""
_LOOP = """
from headerlast.consumers import read
def work(source):
    return sum({value} is not None for ledger in read(source) for one in {records})
"""
# What is read, the value that is taken from each record, and the target as a multiple of the release's speed.
_CASES = {
    "all transfers": ("ledger.transfers()", "one", 20),
    "account and trustline changes, after decoded": ("ledger.changes(['account', 'trustline'])", "one.after", 20),
    "all operations, body decoded": ("ledger.operations()", "one.body", None),
    "all events": ("ledger.events()", "one", None),
}


class Times(NamedTuple):
    wall: float
    cpu: float


def timed(work: str, folder: str, runs: int, python: str = sys.executable) -> Times:
    """The median seconds of `work(source)`, which this text defines, in a process of its own."""
    printed = subprocess.check_output([python, "-P", "-c", _TIMED.format(work=work, runs=runs), folder])
    return Times(*map(float, printed.split()))


def loop(records: str, value: str = "one") -> str:
    return _LOOP.format(records=records, value=value)


@contextlib.contextmanager
def lcm_folder() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        for number, lcm in enumerate(pubnet_lcms()):
            Path(folder, f"{number:04}.xdr").write_bytes(lcm)
        yield folder


def compare(what: str, ours: list[Times], theirs: list[Times], target: float | None) -> None:
    """Our speed over theirs, from the rounds in which the two took turns."""
    for clock in Times._fields:
        ratios = (getattr(other, clock) / getattr(own, clock) for own, other in zip(ours, theirs))
        show(f"  against {what}, by {clock} time", statistics.median(ratios), "times", at_least=target)


def show_speed(what: str, rounds: list[Times]) -> None:
    show(what, sum(map(len, pubnet_lcms())) / 1e6 / statistics.median(times.wall for times in rounds), "MB/s")


def run(rounds: int = _ROUNDS) -> None:
    metas: list[Times] = []
    ours: dict[str, list[Times]] = {name: [] for name in _CASES}
    with lcm_folder() as folder:
        for _ in range(rounds):
            metas.append(timed(_META, folder, runs=1, python=release.python()))
            for name, (records, value, _) in _CASES.items():
                ours[name].append(timed(loop(records, value), folder, runs=7))
    show_speed("every tx.meta, as released", metas)
    for name, (_, _, target) in _CASES.items():
        show_speed(name, ours[name])
        compare("the release", ours[name], metas, target)
