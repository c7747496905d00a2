"""How long a meter's page takes: for 10,000 devices, for the real ledgers' payments, and for a month like pubnet's."""

import contextlib
import tempfile
from collections.abc import Callable

from benchmarks import billing
from benchmarks.inputs import pubnet_folder
from benchmarks.report import median_seconds, seconds, show
from headerlast.consumers.db.locations import connect
from headerlast.producers import open_source
from tests.support.building import DAY, address, run_ingest
from tests.support.processes import listening
from tests.support.serving import http

# A fifth of these series are of the native asset, and each has a payment on one day in ten.
SERIES, TOKENS = 500_000, 5000


def _real(db: str) -> None:
    run_ingest(open_source(pubnet_folder()), db, meters=["inflow"])


def _grown(db: str) -> None:
    """The real ledgers, with the series and days that earlier ones would have left written straight into the store."""
    _real(db)
    with contextlib.closing(connect(db, write=True)) as store, store.transaction(write=True):
        native, today = (
            "CAS3J7GYLGXMF6TDJBBYYSE3HQ6BBSMLNUQ34T6TZMYMW2EVH34XOWMA",
            store.value(f"SELECT max(close_time) / {DAY} * {DAY} FROM ledgers"),
        )
        ids = range(10**6, 10**6 + SERIES)
        store.insert("series", [(n, 1, f"C{n % TOKENS:055}" if n % 5 else native, address(str(n))) for n in ids])
        store.insert("spans", [(n, 3, today - 30 * DAY, today - DAY, 1) for n in ids])
        store.insert(
            "days",
            [(today - back * DAY, n, n, 1) for back in range(30, 0, -1) for n in ids if (n // 5 + back) % 10 == 0],
        )


def _measure(name: str, fill: Callable[[str], None], meter: str) -> None:
    with tempfile.TemporaryDirectory() as folder:
        fill(db := f"{folder}/store.db")
        with listening("serve", "--db", db, "--listen", 0) as (_, url):

            def get(path: str) -> Callable[[], object]:
                return lambda: http.get(f"{url}/{path}", follow_redirects=True).raise_for_status()

            get("search?q=nothing")()
            show(f"{name}: the meter's page, the first time", 1000 * seconds(get(f"meter/{meter}")), "ms", at_most=1000)
            for what, path in (
                ("its next page", f"meter/{meter}&page=2"),
                ("filtered", f"meter/{meter}&q=77"),
                ("the search box", "search?q=GAB"),
                ("the overview", ""),
            ):
                show(f"  {what}", 1000 * median_seconds(get(path), 5), "ms", at_most=300)


def run() -> None:
    _measure(f"{billing.DEVICES:,} devices' month", billing.fill, "readings?month=2026-01")
    _measure("the real ledgers", _real, "inflow?")
    _measure(f"{SERIES:,} series", _grown, "inflow?")
