"""`getTransaction` at 500 requests a second, while pubnet ledgers are ingested at twice their pace."""

import itertools
import json
import random
import socket
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

from benchmarks.inputs import InMemory, pubnet_folder, pubnet_records
from benchmarks.report import p99, show
from headerlast.consumers import Consumer
from headerlast.stream import TxBatch
from tests.support.building import run_ingest
from tests.support.processes import listening, started

RATE, SECONDS, CONNECTIONS = 500, 20, 25


class Hashes(Consumer):
    def __init__(self) -> None:
        self.found: list[str] = []

    def transactions(self, batch: TxBatch) -> None:
        self.found += (tx.hash.hex() for tx in batch)


def client(port: int, due: list[float], hashes: list[str]) -> list[float]:
    """A latency counts from when its request was due, so a stall can't hide the requests behind it."""
    latencies = []
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as replies:
        for at in due:
            body = json.dumps(
                {
                    "jsonrpc": "2.0",
                    "id": 1,
                    "method": "getTransaction",
                    "params": {"hash": random.choice(hashes)},
                }
            )
            time.sleep(max(at - time.monotonic(), 0))
            connection.sendall(f"POST / HTTP/1.1\r\nHost: bench\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            head = b"".join(itertools.takewhile(bytes.strip, replies)).lower()
            reply = replies.read(int(head.partition(b"content-length:")[2].split()[0]))
            latencies.append((time.monotonic() - at) * 1000)
            assert b"envelopeXdr" in reply, reply
    return latencies


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        db, hashes, first = f"{folder}/bench.db", Hashes(), int(min(pubnet_folder().iterdir()).name[7:15])
        run_ingest(InMemory(pubnet_records()), db, meters=["transfers"], consumers=[hashes], end=first + 1)
        with (
            listening("serve", "--db", db, "--listen", 0) as (_, url),
            started("replay", pubnet_folder(), "--speed", 2, "--start", first + 2) as replay,
            started("ingest", "-", "--db", db, "--json", stdin=replay.stdout) as ingest,
            ThreadPoolExecutor(CONNECTIONS) as pool,
        ):
            port = urlsplit(url).port
            client(port, [0] * 20, hashes.found)
            ingest.stdout.readline()
            began = time.monotonic() + 0.2
            due = [began + n / RATE for n in range(RATE * SECONDS)]
            results = [pool.submit(client, port, due[n::CONNECTIONS], hashes.found) for n in range(CONNECTIONS)]
            latencies = list(itertools.chain.from_iterable(result.result() for result in results))
            ingest.terminate()
            show(f"ledgers ingested during {len(latencies):,} requests", len(ingest.stdout.readlines()), "")
    show("p50", statistics.median(latencies), "ms")
    show("p99", p99(latencies), "ms", at_most=20)
