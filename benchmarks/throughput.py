"""`verify` and `ingest` flat out from files of LCMs, against the release and against more workers."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks import release
from benchmarks.inputs import InMemory, pubnet_folder, pubnet_lcms, sac_records
from benchmarks.report import seconds, show
from headerlast.stream.lcm.to_lcm import mark
from tests.support.building import run_consume
from tests.support.processes import COMMAND

# So many that the store folds its readings once.
SAC_LEDGERS = 16
Timer = Callable[..., float]


@contextlib.contextmanager
def timer(python: str) -> Iterator[Timer]:
    """A function that gives the seconds for a job of timed.py in that Python, with a new store if it is to `ingest`."""
    command = [python, "-P", Path(__file__).with_name("timed.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def job_seconds(source: Path, ingest: bool = False, workers: int | None = None) -> float:
            with tempfile.TemporaryDirectory() as folder:
                job = {"source": str(source), "db": f"{folder}/bench.db" if ingest else None, "workers": workers}
                print(json.dumps(job), file=process.stdin, flush=True)
                return json.loads(process.stdout.readline())[0]

        yield job_seconds


def in_turns(jobs: Sequence[Callable[[], float]], rounds: int) -> tuple[float, float]:
    """The first job's median seconds, and how many times as long the last one takes."""
    times = [[job() for job in jobs] for _ in range(rounds)]
    return statistics.median(t[0] for t in times), statistics.median(t[-1] / t[0] for t in times)


def rate(name: str, timers: list[Timer], source: Path, size: int, rounds: int, *, ingest: bool, target: float | None):
    took, ratio = in_turns([lambda one=one: one(source, ingest) for one in timers], rounds)
    show(f"{'ingest' if ingest else 'verify'}, {name}", size / took / 1e6, "MB/s")
    if len(timers) > 1:
        show("  against the release", ratio, "times", at_least=target)


def run() -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        pythons = [sys.executable, release.python()] if release.is_given() else [sys.executable]
        timers = [stack.enter_context(timer(python)) for python in pythons]
        pubnet, sac = Path(folder, "pubnet"), Path(folder, "sac")
        pubnet.write_bytes(b"".join(map(mark, pubnet_lcms())))
        emulate = f"emulate --workload transfers --speed max --ledgers {SAC_LEDGERS} --as lcm --to"
        subprocess.run([*COMMAND, *emulate.split(), sac], check=True)
        os.sync()
        for one in timers:  # to warm up
            one(pubnet, ingest=True)
        for ingest in (False, True):
            size = pubnet.stat().st_size
            rate("pubnet", timers, pubnet, size, 21, ingest=ingest, target=2)
            rate("pubnet, gzipped", timers, pubnet_folder().resolve(), size, 11, ingest=ingest, target=None)
            rate("sac-9000", timers, sac, sac.stat().st_size, 3, ingest=ingest, target=2)
        # An LCM has no lengths, so the thread that reads it must walk it, and workers get only what is left.
        _, ratio = in_turns([lambda n=n: timers[0](sac, workers=n) for n in (2, 1)], 3)
        show("verify, sac-9000 from LCMs: 2 workers against 1", ratio, "times")
    data = sac_records(5)
    took, ratio = in_turns([lambda n=n: seconds(lambda: run_consume(InMemory(data), workers=n)) for n in (2, 1)], 11)
    show("verify, sac-9000 from records in memory, 2 workers", len(data) / took / 1e6, "MB/s")
    show("  against 1 worker", ratio, "times", at_least=1.6)
