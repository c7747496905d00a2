"""Records what a release writes and answers. Run it once for each release, with that release's Python:

    RELEASE/bin/python -m tests.release.record tests/release/COMMIT

Never make the files again with later code: they stand for what users have.
"""

import contextlib
import gzip
import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import trio

from headerlast.consumers import Consumer, Cursor, consume
from headerlast.producers import Emulator
from tests.release import observing
from tests.support.processes import cli, listening, started
from tests.support.servers import Postgres, postgres_folder

SETTINGS = "--meter", "readings", "--meter", "transfers", "--ledger-retention", "2d", "--meters", "strict.toml"
# It rejects the emulator's late readings.
STRICT = """
[meters.strict]
kind = "readings"
max_lateness = "1m"
"""


def socket_bytes():
    """What a subscriber says to ask for ledgers 4 to 6, and what a server answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        with (
            started("verify", f"tcp://{server.getsockname()[1]}", "--start", 4, "--end", 6),
            server.accept()[0] as peer,
        ):
            asked = peer.recv(4096)
    with listening("emulate", "--ledgers", 5, *observing.CHAIN, "--to", "tcp://0") as (_, address):
        with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as peer:
            peer.sendall(asked)
            return asked, peer.makefile("rb").read()


def record():
    Path("strict.toml").write_text(STRICT)
    chain = cli("emulate", "--ledgers", 60, *observing.CHAIN).raw
    cli("ingest", "-", "--db", "store.db", *SETTINGS, stdin=chain)
    files = {"store.db": Path("store.db").read_bytes(), "strict.toml": STRICT.encode()}
    files["subscriber.bytes"], files["server.bytes"] = socket_bytes()
    follower = Consumer()
    follower.cursor = Cursor("follower", "cursors.db")
    trio.run(consume, Emulator(ledgers=5, txs=3, interval=4 * 3600), follower)
    files["cursors.db"], files["cursors.db-wal"] = Path("cursors.db").read_bytes(), Path("cursors.db-wal").read_bytes()
    promises = {"names": observing.names(), "flags": observing.flags(), "printed": observing.printed("store.db")}
    promises["served"] = observing.served("store.db", promises["printed"]["readings"][-1]["tx_hash"])
    promises["streamed"] = observing.streamed(files["server.bytes"])
    with Postgres() as server:
        url = server.new_database()
        cli("ingest", "-", "--db", url, *SETTINGS, stdin=chain)
        files["store.sql"] = subprocess.check_output([postgres_folder() / "pg_dump", "--no-owner", url])
        promises["viewed"] = observing.viewed(url)
    return files | {"promises.json": json.dumps(promises, indent=1).encode()}


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        recorded = record()
    folder.mkdir()
    for name, data in recorded.items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))
