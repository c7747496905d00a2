"""Peak memory of `headerlast ingest`, flat out on a file of records, and its time on ten times the ledger."""

import subprocess
import sys
import tempfile
import time

from benchmarks.report import show
from tests.support.processes import COMMAND

# A child's peak starts from its parent's, so a small process stands in between.
PEAK = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1).ru_maxrss)"


def measure(txs: int, ledgers: int) -> tuple[float, float]:
    """Peak MB, and seconds for each ledger after the first."""
    with tempfile.TemporaryDirectory() as folder:
        emulate = f"emulate --workload transfers --speed max --txs {txs} --ledgers {ledgers} --to {folder}/records"
        subprocess.run([*COMMAND, *emulate.split()], check=True)
        ingest = f"ingest {folder}/records --db {folder}/bench.db --meter transfers --json"
        command = [sys.executable, "-c", PEAK, *COMMAND, *ingest.split()]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            *commits, (_, peak_kib) = [(time.perf_counter(), line) for line in process.stdout]
    times = [at for at, _ in commits]
    shared = sum(at < times[0] + 0.01 for at in times)  # the ledgers in the first commit
    return int(peak_kib) * 1024 / 1e6, (times[-1] - times[0]) / (ledgers - shared)


def run() -> None:
    (small_mb, small), (large_mb, large) = measure(9000, 40), measure(90_000, 4)
    show("peak memory, sac-9000", small_mb, "MB", at_most=300)
    show("peak memory, 90,000 transactions a ledger", large_mb, "MB", at_most=400)
    show("time for a ledger of 90,000 against one of 9,000", large / small, "times", at_most=12)
