"""How long `headerlast ingest` takes to refuse each oversized input, start-up included, in 1 GiB."""

import functools
import tempfile
from pathlib import Path

from benchmarks.report import seconds, show
from tests.faults.oversized import CASES, refuse


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for index, (name, (make, _)) in enumerate(CASES.items()):
            path = Path(folder, str(index))
            path.write_bytes(make())
            show(name, seconds(functools.partial(refuse, path)), "s", at_most=2)
