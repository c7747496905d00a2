"""A month's bill for 10,000 devices that report every quarter hour, and the same month by hour as CSV."""

import contextlib
import subprocess
import sys
import tempfile
from typing import IO, NamedTuple

from benchmarks.report import show
from headerlast.consumers import Meter
from headerlast.consumers.db.locations import connect
from tests.support.building import DAY, HOUR, T0, Ledgers, reading, run_ingest
from tests.support.processes import COMMAND

DEVICES, DAYS = 10_000, 31
MONTH = ["--from", "2026-01", "--to", "2026-02", "--tz", "Asia/Kolkata", "--final", "--csv"]
TARIFF = ["--window", "peak=mon-fri/07:00-22:00", "--window", "night=23:00-06:00"]
# A child's peak starts from its parent's, so a small process stands in between.
_USAGE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); used = resource.getrusage(-1);"
    " print(used.ru_utime + used.ru_stime, used.ru_maxrss, file=sys.stderr)"
)


class Cost(NamedTuple):
    cpu_seconds: float
    peak_mb: float
    rows: int


def fill(db: str) -> None:
    """Ingesting 30 million readings would take long, so all but the month's last two hours are written as buckets.

    Those hours' readings come in ledgers, and are still unfolded or newly folded, as in a live store.
    """
    start, end = T0 - 11 * HOUR // 2, T0 + DAYS * DAY - 11 * HOUR // 2
    chain, bulk = Ledgers(), range(start // HOUR * HOUR, end - 3 * HOUR // 2, HOUR)
    chain.close(T0 - 2 * DAY)
    for time in range(bulk.stop, end, HOUR // 4):
        chain.close(time, *(reading(str(device), time, 250_000) for device in range(DEVICES)))
    run_ingest(chain.close(end + DAY).source(), db, meters=[Meter("readings", max_lateness="2h")], archive=False)
    quarters = ", ".join(f"200000 + (start / 900 + {n}) * id % 99991" for n in range(4))
    with contextlib.closing(connect(db, write=True)) as store:
        for day in range(bulk.start // DAY * DAY, bulk.stop, DAY):
            with store.transaction(write=True):
                for hour in (hour for hour in bulk if day <= hour < day + DAY):
                    store.query(
                        f"INSERT INTO hours SELECT start, id, {quarters}, 1, 1, 1, 1"
                        f" FROM series, (SELECT {hour} AS start) hour ORDER BY id"
                    )
                store.query("DELETE FROM days WHERE start = ?", day)
                store.query(
                    f"INSERT INTO days SELECT {day}, series, sum(units0 + units1 + units2 + units3),"
                    " sum(count0 + count1 + count2 + count3) FROM hours WHERE start >= ? AND start < ? GROUP BY series",
                    *(day, day + DAY),
                )
            store.tidy()


def _lines(output: IO[bytes]) -> int:
    return sum(chunk.count(b"\n") for chunk in iter(lambda: output.read(1 << 20), b""))


def measure(db: str, *flags: str) -> Cost:
    command = [sys.executable, "-c", _USAGE, *COMMAND, "volume", "--db", db, *MONTH, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout and process.stderr
        lines, said = _lines(process.stdout), process.stderr.read().decode()
    assert process.returncode == 0, said
    seconds, peak_kib = said.split()[-2:]
    return Cost(float(seconds), int(peak_kib) * 1024 / 1e6, lines - 1)


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        fill(db := f"{folder}/fleet.db")
        bill = measure(db, *TARIFF)
        assert bill.rows == 3 * DEVICES
        show("CPU for the month's bill by window in Asia/Kolkata", bill.cpu_seconds, "s", at_most=15)
        show("its peak memory", bill.peak_mb, "MB")
        hours = measure(db, "--by", "hour")
        assert hours.rows == DEVICES * DAYS * 24
        show(f"peak memory for the month by hour as CSV, {hours.rows:,} rows", hours.peak_mb, "MB", at_most=150)
        show("its CPU", hours.cpu_seconds, "s")
