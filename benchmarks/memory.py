"""Peak memory of `headerlast ingest` flat out, at 6,000 and at 90,000 transactions a ledger."""

import subprocess
import sys
import tempfile

from benchmarks.report import show
from tests.support.processes import COMMAND

# A child's peak starts from its parent's, so a small process stands in between.
PEAK = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); print(r.getrusage(-1).ru_maxrss)"
# An LCM may hold 256 MiB, which is about 55,000 of these transactions.
CASES = [(6000, 16, "lcm", 300), (6000, 16, "records", 300), (90_000, 2, "records", 400)]


def peak_mb(txs: int, ledgers: int, form: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        emulate = f"emulate --workload transfers --speed max --txs {txs} --ledgers {ledgers} --as {form} --to input"
        subprocess.run([*COMMAND, *emulate.split()], cwd=folder, check=True)
        command = [sys.executable, "-c", PEAK, *COMMAND, "ingest", "input", "--db", "bench.db", "--meter", "inflow"]
        done = subprocess.run(command, cwd=folder, capture_output=True, check=True)
    return int(done.stdout.split()[-1]) * 1024 / 1e6


def run() -> None:
    for txs, ledgers, form, target in CASES:
        show(f"{ledgers} ledgers of {txs:,} transactions, as {form}", peak_mb(txs, ledgers, form), "MB", at_most=target)
