"""The tail of the latency: 200 sac-9000 ledgers, each in a burst 270 ms before its CLOSE.

This is long enough for the store to fold readings and merge its index many times.
"""

from benchmarks.inputs import recording
from benchmarks.latency import quick, report

LEDGERS, PERIOD_SECONDS = 200, 0.9


def run() -> None:
    with recording(LEDGERS, lcms=False) as folder:
        report("a burst 270 ms before CLOSE", quick(folder, "burst", LEDGERS, 270, PERIOD_SECONDS), 3, 10)
