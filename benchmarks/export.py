"""`transfers` and `events` from pubnet LCMs to Parquet, against iterating over them, and the memory that it takes.

Speeds are measured as in the benchmark `contents`. The peak is that of the whole command. The pubnet ledgers are too
few to fill a row group, so it is also taken on emulated ledgers that fill many.
"""

import subprocess
import sys
import tempfile

from benchmarks.contents import Times, compare, lcm_folder, loop, show_speed, timed
from benchmarks.memory import PEAK
from benchmarks.report import show
from tests.support.processes import COMMAND

_ROUNDS = 5
_EXPORT = """
import tempfile, trio
from headerlast.consumers import export
def work(source):
    with tempfile.NamedTemporaryFile(suffix=".parquet") as file:
        return trio.run(export, source, "{table}", file.name).rows["{table}"]
"""
_TARGETS = {"transfers": 0.667, "events": 0.5}
_MEGABYTES = 300


def _peak(table: str, source: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", PEAK, *COMMAND, "export", table, source, "-o", folder]
        return int(subprocess.check_output(command, stderr=subprocess.DEVNULL).split()[-1]) * 1024 / 1e6


def run(rounds: int = _ROUNDS) -> None:
    with lcm_folder() as folder, tempfile.NamedTemporaryFile() as emulated:
        emulate = f"emulate --workload transfers --speed max --txs 1000 --ledgers 150 --as lcm --to {emulated.name}"
        subprocess.run([*COMMAND, *emulate.split()], check=True)
        for table, target in _TARGETS.items():
            loops: list[Times] = []
            exports: list[Times] = []
            for _ in range(rounds):
                loops.append(timed(loop(f"ledger.{table}()"), folder, runs=9))
                exports.append(timed(_EXPORT.format(table=table), folder, runs=9))
            show_speed(f"{table} to Parquet", exports)
            compare("iterating over them", exports, loops, target)
            show("  peak memory", _peak(table, folder), "MB", at_most=_MEGABYTES)
            show(
                "  peak memory, on 150,000 emulated transactions", _peak(table, emulated.name), "MB", at_most=_MEGABYTES
            )
