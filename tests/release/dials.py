"""Registers that have faults around an upgrade. `python -m tests.release.dials RELEASE/.venv/bin/headerlast` records
the store that 977d1fc makes of their first four days."""

import gzip
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.building import HOUR, T0, Ledgers, contract, encode, reading

LAST_OLD_HOUR, STEP = 96, 4
METERS = "".join(
    f'[meters.{name}]\nkind = "readings"\ncontracts = ["{contract(name)}"]\nmax_lateness = "2h"\n{more}\n'
    for name, more in (("dials", "cumulative = true"), ("amounts", ""))
)


def true(hour):
    return 731_000 + 10 * hour


DIALS = {
    "steady": true,
    "daily": lambda hour: None if hour % 24 else true(hour),
    "at 0 when upgraded": lambda hour: 0 if hour == LAST_OLD_HOUR else true(hour),
    "spike just after": lambda hour: true(hour) + 500_000 * (hour == LAST_OLD_HOUR + STEP),
    "recovered before": lambda hour: 0 if 40 <= hour < 80 else true(hour),
    "long silent": lambda hour: None if 40 <= hour < 84 else true(hour),
}


def chain(last_hour):
    """Each ledger also has an amount of 1, and repeats the one before if it is the first after the upgrade."""
    made = Ledgers()
    for hour in range(0, last_hour + 1, STEP):
        time = T0 + hour * HOUR
        dials = [
            reading(name, time, dial(hour), where="dials") for name, dial in DIALS.items() if dial(hour) is not None
        ]
        if hour == LAST_OLD_HOUR + STEP:
            made.close(time - STEP * HOUR + 5, reading("a", time - STEP * HOUR, 1, where="amounts"))
        made.close(time, *dials, reading("a", time, 1, where="amounts"))
    return made


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "meters.toml").write_text(METERS)
        command = sys.argv[1], "ingest", "-", "--meters", "meters.toml"
        subprocess.run(command, input=encode(chain(LAST_OLD_HOUR).ledgers), cwd=folder, check=True)
        data = gzip.compress(Path(folder, "headerlast.db").read_bytes(), mtime=0)
    (Path(__file__).parent / "977d1fc/dials.db.gz").write_bytes(data)
