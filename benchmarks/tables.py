"""Tables from pubnet LCMs, with every check on, against the release: to Arrow, in a loop, and to Parquet.

The two take turns, each in a process of its own that has read the files once to warm up. Times run from opening
the source to the last row, and the files are uncompressed LCMs in the page cache. The peak is that of a whole export.
The pubnet ledgers are too few to fill a row group, so it is taken on emulated ledgers that fill many.
"""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks import release
from benchmarks.inputs import pubnet_lcms
from benchmarks.memory import PEAK
from benchmarks.report import show
from benchmarks.throughput import in_turns
from tests.support.processes import COMMAND

_ROUNDS = 15
_MEGABYTES = 300
# Each line of input is an expression that counts rows. It is answered with the seconds that it took.
_TIMED = """
import sys, time
from headerlast.consumers import read, read_arrow
from headerlast.producers import open_source
for line in sys.stdin:
    began = time.perf_counter()
    source = open_source(sys.argv[1])
    assert eval(line)
    print(time.perf_counter() - began, flush=True)
"""
_ARROW = "sum(map(len, read_arrow(source, {!r})))"
_LOOP = "sum(1 for ledger in read(source) for one in {})"
# What is read, and the target as a multiple of the release's speed.
_CASES = {
    "transfers to Arrow": (_ARROW.format("transfers"), 3),
    "transactions to Arrow": (_ARROW.format("transactions"), 4),
    "events to Arrow": (_ARROW.format("events"), 2),
    "changes to Arrow": (_ARROW.format("changes"), 2),
    "operations to Arrow": (_ARROW.format("operations"), None),
    "a loop over transfers": (_LOOP.format("ledger.transfers()"), 1.5),
    "a loop over transactions": (_LOOP.format("ledger"), None),
    "a loop over events": (_LOOP.format("ledger.events()"), None),
    "a loop over changes": (_LOOP.format("ledger.changes()"), None),
}


@contextlib.contextmanager
def timer(python: str, folder: str) -> Iterator[Callable[[str], Callable[[], float]]]:
    """A function that makes a job of an expression, for that Python."""
    command = [python, "-P", "-c", _TIMED, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def seconds(expression: str) -> float:
            print(expression, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        def job(expression: str) -> Callable[[], float]:
            seconds(expression)
            return lambda: seconds(expression)

        yield job


def _peak(table: str, source: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", PEAK, *COMMAND, "export", table, source, "-o", folder]
        return int(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[-1]) * 1024 / 1e6


def run() -> None:
    megabytes = sum(map(len, pubnet_lcms())) / 1e6
    with tempfile.TemporaryDirectory() as folder, timer(sys.executable, folder) as ours:
        for number, lcm in enumerate(pubnet_lcms()):
            Path(folder, f"{number:04}.xdr").write_bytes(lcm)
        with timer(release.python(), folder) if release.is_given() else contextlib.nullcontext() as theirs:
            for name, (expression, target) in _CASES.items():
                took, ratio = in_turns([one(expression) for one in (ours, theirs) if one], _ROUNDS)
                show(name, megabytes / took, "MB/s")
                if theirs:
                    show("  against the release", ratio, "times", at_least=target)
        for table in ("calls", "trades"):
            took, ratio = in_turns([ours(_ARROW.format(table)), ours(_ARROW.format("transfers"))], _ROUNDS)
            show(f"{table} to Arrow", megabytes / took, "MB/s")
            show("  against transfers", ratio, "times", at_least=1)
    with tempfile.NamedTemporaryFile() as emulated:
        emulate = f"emulate --workload transfers --speed max --txs 1000 --ledgers 150 --as lcm --to {emulated.name}"
        subprocess.run([*COMMAND, *emulate.split()], check=True)
        for table in ("transfers", "events"):
            show(f"peak memory, {table} of 150,000 transactions", _peak(table, emulated.name), "MB", at_most=_MEGABYTES)
