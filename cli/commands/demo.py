"""`demo`."""

import logging
import os
import shlex
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import click
import trio

from headerlast.cli import volume_tables
from headerlast.cli.running import run
from headerlast.consumers import Committed, Meter, Store, ingest
from headerlast.consumers.db.locations import snapshot_as_it_is
from headerlast.consumers.db.sqlite import writers_lock
from headerlast.consumers.store.migration.steps import state_of
from headerlast.producers import Emulator, open_source
from headerlast.producers.emulator.source import START_TIME, LiveFleet
from headerlast.stream import DataError, UnavailableError, UsageError
from headerlast.stream.errors import require_extra
from headerlast.stream.kept_files import real_path
from headerlast.stream.networks import PASSPHRASES
from headerlast.stream.source import FIRST_LEDGER
from headerlast.stream.tasks import open_nursery
from headerlast.stream.xdr.addresses import address_text

_DB = "headerlast-demo.db"
_DAYS, _INTERVAL_SECONDS = 10, 1800
_LEDGERS_A_DAY = 86_400 // _INTERVAL_SECONDS
_LEDGERS = _DAYS * _LEDGERS_A_DAY + 1
# Slow enough that a ledger has a commit of its own, as it would live.
_SPEED = 150_000
_SERVED_DAYS, _STREETS = 31, ("Mill Lane", "Harbour Road", "Orchard Way")


@click.command()
@click.option("--serve", is_flag=True, help="Keep a fleet with a few faulty devices running, and serve its page.")
def demo(serve: bool) -> None:
    """Play ten days of meter readings from the emulator, over a socket, into a store of its own.

    Example: headerlast demo
    """
    logging.getLogger("headerlast").setLevel(logging.ERROR)
    if serve:
        require_extra("serve", "aiohttp", "jinja2")
        with tempfile.TemporaryDirectory(prefix="headerlast-demo-") as folder:
            run(lambda: _serve_fleet(f"{folder}/{_DB}"))
        return
    _clear()
    latencies: list[float] = []
    readings = pruned = 0

    def report(committed: Committed) -> None:
        nonlocal readings, pruned
        latencies.append(committed.latency * 1000)
        readings, pruned = readings + committed.readings, pruned + committed.pruned_readings
        day, within = divmod(len(latencies), _LEDGERS_A_DAY)
        if not within:
            raw = readings - pruned
            print(f"{day:5}  {len(latencies):7}  {readings:8}  {raw:8}  {'█' * (raw // 100)}", flush=True)

    flags = f"--ledgers {_LEDGERS} --interval {_INTERVAL_SECONDS} --speed {_SPEED} --to tcp://127.0.0.1:0"
    command = [sys.executable, "-P", "-m", "headerlast.cli", "emulate", *flags.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as emulator:
        try:
            assert emulator.stderr
            said, _, address = emulator.stderr.readline().strip().partition("listening on ")
            if not address:
                raise UnavailableError(f"the emulator did not start: {said}")
            print(f"{_DAYS} days of meter readings: emulator -> {address} -> verify -> {_DB}")
            print("Raw readings are kept 7 days, so their number levels off.\n")
            print("  day  ledgers  readings  kept raw")
            finished = run(lambda: ingest(open_source(address), _DB, on_commit=report))
        finally:
            emulator.kill()
    if finished:
        _conclude(Emulator(ledgers=_LEDGERS, interval=_INTERVAL_SECONDS), latencies)


async def _serve_fleet(db: str) -> None:
    from headerlast.consumers.api import server
    from headerlast.consumers.api.app import ServerOptions
    from headerlast.consumers.api.pools import ServedStore

    fleet, caught_up = LiveFleet(_SERVED_DAYS), trio.Event()
    contracts, devices = zip(*fleet.series())
    devices += (address_text(bytes(8) + b"one that has never been plugged in"[:32]),)
    customers = tuple(
        (device, f"{_STREETS[number % len(_STREETS)]} {number + 1}") for number, device in enumerate(devices)
    )
    meter = Meter(
        "power",
        "readings",
        contracts,
        devices=devices,
        customers=customers,
        cumulative=True,
        decimals=3,
        max_lateness="1d",
    )

    async def notice(committed: Committed) -> None:
        if committed.ledger.sequence >= FIRST_LEDGER + fleet.past_ledgers:
            caught_up.set()

    print(f"Playing the last {_SERVED_DAYS} days of {len(devices)} devices into {db} …", flush=True)
    async with open_nursery() as nursery:
        nursery.start_soon(lambda: ingest(fleet, db, meters=[meter], on_commit=notice))
        await caught_up.wait()
        with ServedStore(db) as store, socket.create_server(("127.0.0.1", 0)) as listener:
            print(f"The page is at http://127.0.0.1:{listener.getsockname()[1]}/")
            print("A ledger closes every 5 seconds. Ctrl-C stops the demo, and deletes its store.", flush=True)
            await server.serve(store, ServerOptions(), [listener])


def _clear() -> None:
    """Remove an earlier demo's store, and nothing else that has its name."""
    with writers_lock(real_path(_DB), _DB):
        if Path(_DB).exists():
            with snapshot_as_it_is(_DB) as db:
                state, meters = state_of(db), db.query("SELECT name FROM meters")
            played = state.tip.sequence - FIRST_LEDGER if state.tip else 0
            own = PASSPHRASES["standalone"], START_TIME.timestamp() + played * _INTERVAL_SECONDS, [("readings",)]
            if state.tip and (played >= _LEDGERS or own != (state.network, state.tip.close_time, meters)):
                raise UsageError(
                    f"{_DB} holds ledgers that the demo did not make", hint="Move it, or run the demo elsewhere."
                )
        for suffix in ("", "-wal", "-shm"):
            Path(_DB + suffix).unlink(missing_ok=True)


def _conclude(emulator: Emulator, latencies: list[float]) -> None:
    with Store(_DB) as store:
        totals = {(v.contract, v.device): (v.units, v.count) for v in store.volume()}
        device = next(iter(totals))[1]
        print("\nDaily totals of one device:")
        days = store.volume(device, by="day", start="2026-01-01", end=f"2026-01-{_DAYS + 1}")
        volume_tables.show(days, by_period=True)
    if totals != emulator.totals("readings"):
        raise DataError("the store's totals differ from the emulator's")
    print(f"\nAll {len(totals)} totals equal the emulator's own, to the unit.")
    p99 = statistics.quantiles(latencies, n=100)[-1]
    print(f"CLOSE read to commit durable: p50 {statistics.median(latencies):.1f} ms, p99 {p99:.1f} ms")
    program = (
        "headerlast"
        if shutil.which("headerlast") or sys.argv[0].endswith(".py")
        else shlex.quote(os.path.relpath(sys.argv[0]))
    )
    print("\nTry next:")
    print(f"  {program} volume --db {_DB} --by day --tz Asia/Kolkata")
    print(f"  {program} readings {device} --db {_DB} --from 2026-01-10T20:00")
    print(f"  {program} emulate --workload transfers --ledgers 3 | {program} ingest - --db sac.db --json")
    print(f"  {program} demo --serve")
