"""`verify`, and `ingest` with the `inflow` meter, flat out from files of LCMs and against the release."""

import contextlib
import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks import release
from benchmarks.inputs import pubnet_folder, pubnet_lcms, transfers_lcms
from benchmarks.report import show
from headerlast.stream.lcm.to_lcm import mark

Timer = Callable[..., float]


@contextlib.contextmanager
def timer(python: str) -> Iterator[Timer]:
    """A function that gives the seconds for a job of timed.py in that Python, with a new store if it is to `ingest`."""
    command = [python, "-P", Path(__file__).with_name("timed.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def job_seconds(source: Path, ingest: bool) -> float:
            with tempfile.TemporaryDirectory() as folder:
                job = {"source": str(source), "db": f"{folder}/bench.db" if ingest else None}
                print(json.dumps(job), file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())[0]

        yield job_seconds


def in_turns(jobs: Sequence[Callable[[], float]], rounds: int) -> tuple[float, float]:
    """The first job's median seconds, and how many times as long the last one takes."""
    times = [[job() for job in jobs] for _ in range(rounds)]
    return statistics.median(t[0] for t in times), statistics.median(t[-1] / t[0] for t in times)


def run() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        pythons = [sys.executable, release.python()] if release.is_given() else [sys.executable]
        timers = [stack.enter_context(timer(python)) for python in pythons]
        files, joined, transfers = (Path(folder, name) for name in ("files", "joined", "transfers"))
        files.mkdir()
        for number, lcm in enumerate(pubnet_lcms()):
            (files / f"{number}.xdr").write_bytes(lcm)
        size = joined.write_bytes(b"".join(map(mark, pubnet_lcms())))
        # Each input's bytes, its rounds, and the targets for `verify` and `ingest`.
        inputs = {
            "pubnet, a file for each ledger": (files, size, 21, (1, 1.6)),
            "pubnet, in one file": (joined, size, 21, (1, 1.6)),
            "pubnet, gzipped": (pubnet_folder().resolve(), size, 7, (None, None)),
            "6,000 transfers": (
                transfers,
                transfers.write_bytes(b"".join(map(mark, transfers_lcms(8)))),
                3,
                (None, None),
            ),
        }
        os.sync()
        for one in timers:  # to warm up
            one(files, ingest=True)
        for ingest in (False, True):
            for name, (source, size, rounds, targets) in inputs.items():
                took, ratio = in_turns([functools.partial(one, source, ingest) for one in timers], rounds)
                show(f"{'ingest' if ingest else 'verify'}, {name}", size / took / 1e6, "MB/s")
                if release.is_given():
                    show("  against the release", ratio, "times", at_least=targets[ingest])
