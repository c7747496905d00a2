"""A month's statement for 10,000 devices that report every quarter hour, and the same month by hour as CSV."""

import contextlib
import subprocess
import sys
import tempfile
from typing import IO, NamedTuple

from benchmarks.report import show
from headerlast.consumers import Meter
from headerlast.consumers.db.locations import connect
from headerlast.consumers.metering.registers import Register
from headerlast.consumers.metering.stored import save_registers
from tests.support.building import DAY, HOUR, T0, Ledgers, address, contract, reading, run_ingest
from tests.support.processes import COMMAND

DEVICES, DAYS = 10_000, 31
MONTH = ["--from", "2026-01", "--to", "2026-02", "--tz", "Asia/Kolkata"]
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

    The registers' first readings and those hours' come in ledgers, and are still unfolded, as in a live store.
    """
    start, end = T0 - 11 * HOUR // 2, T0 + DAYS * DAY - 11 * HOUR // 2
    chain, bulk = Ledgers(), range(start // HOUR * HOUR, end - 3 * HOUR // 2, HOUR)
    devices = [address(str(device)) for device in range(DEVICES)]
    customers = [(device, f"Customer {number}") for number, device in enumerate(devices)]
    meter = Meter(
        "readings", contracts=[contract()], devices=devices, customers=customers, cumulative=True, max_lateness="1h"
    )
    chain.close(bulk.start, *(reading(str(device), bulk.start, 10**9) for device in range(DEVICES)))
    run_ingest(chain.source(), db, meters=[meter], archive=False)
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
        totals = dict(store.query("SELECT series, sum(units) FROM days GROUP BY series"))
        registers = {one: Register(bulk.stop, 10**9 + units, 10**9, 300_000, 900) for one, units in totals.items()}
        with store.transaction(write=True):
            save_registers(store, registers)
    for step, time in enumerate(range(bulk.stop + 900, end + 5 * 900, 900), 1):
        chain.close(time, *(reading(str(n - 1), time, one.value + 250_000 * step) for n, one in registers.items()))
    run_ingest(chain.source(), db)


def _lines(output: IO[bytes]) -> int:
    return sum(chunk.count(b"\n") for chunk in iter(lambda: output.read(1 << 20), b""))


def measure(db: str, *arguments: str) -> Cost:
    command = [sys.executable, "-c", _USAGE, *COMMAND, *arguments, "--db", db, *MONTH]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout and process.stderr
        lines, said = _lines(process.stdout), process.stderr.read().decode()
    assert process.returncode == 0, said
    seconds, peak_kib = said.split()[-2:]
    return Cost(float(seconds), int(peak_kib) * 1024 / 1e6, lines - 1)


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        fill(db := f"{folder}/fleet.db")
        statement = measure(db, "statement", "readings", *TARIFF)
        assert statement.rows == 3 * DEVICES
        show("CPU for the month's statement by window in Asia/Kolkata", statement.cpu_seconds, "s", at_most=15)
        show("its peak memory", statement.peak_mb, "MB", at_most=150)
        hours = measure(db, "volume", "--final", "--csv", "--by", "hour")
        assert hours.rows == DEVICES * DAYS * 24
        show(f"peak memory for the month by hour as CSV, {hours.rows:,} rows", hours.peak_mb, "MB", at_most=150)
        show("its CPU", hours.cpu_seconds, "s")
