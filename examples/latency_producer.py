"""The producer for latency.py: plays a recording on core's schedule, to standard output or to one subscriber.

It reads a line from standard input to start, and ends by printing each ledger's times as JSON on standard
error. The times are the schedule's, on the monotonic clock that all processes share. So a write that the
consumer holds up delays the rest, and that counts against the consumer.
"""

import argparse
import fcntl
import json
import socket
import struct
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from headerlast.stream import Goodbye, Network, Tx

# Core's timings are for a ledger of this size, and other ledgers take their share.
MEASURED_TRANSACTIONS = 9000
TICK_SECONDS = 0.001


def edges_of(data: bytes) -> tuple[list[int], int]:
    """Where a ledger's OPEN and each of its TX records end, and where its CLOSE starts."""
    edges, at = [], 0
    while at < len(data):
        kind, size = struct.unpack_from(">II", data, at)
        end = at + 8 + size + -size % 4
        if kind == Tx.TYPE or not edges:
            edges.append(end)
        last, at = at, end
    return edges, last


def schedule(
    data: bytes, edges: list[int], last: int, options: argparse.Namespace
) -> Iterator[tuple[float, memoryview]]:
    """When each part of a ledger is due, in seconds from its OPEN."""
    view, count = memoryview(data), len(edges) - 1
    apply, window = (ms / 1000 * count / MEASURED_TRANSACTIONS for ms in (options.apply_ms, options.window_ms))
    close = apply + window
    if options.mode == "header-first":
        yield close, view
        return
    yield 0, view[: edges[0]]
    step = max(count if options.mode == "burst" or not apply else round(TICK_SECONDS * count / apply), 1)
    for first in range(0, count, step):
        end = min(first + step, count)
        yield apply * end / count, view[edges[first] : edges[end]]
    yield apply, view[edges[-1] : last]
    yield close, view[last:]


def play(options: argparse.Namespace, output: BinaryIO) -> list[dict[str, float]]:
    as_lcm = options.mode == "header-first" and not options.socket
    if not as_lcm:
        output.write(Network((options.folder / "network").read_text()).encode())
    sys.stdin.readline()
    times, opened = [], time.monotonic() + 0.5
    for path in sorted(options.folder.glob("*.records"))[: options.ledgers]:
        time.sleep(max(opened - 0.2 * options.period - time.monotonic(), 0))  # leave the last close in peace
        data = path.read_bytes()
        edges, last = edges_of(data)
        parts = list(schedule(data, edges, last, options))
        if as_lcm:
            parts = [(parts[0][0], memoryview(path.with_suffix(".lcm").read_bytes()))]
        opened, written = max(opened, time.monotonic()), []  # reading the recording is not held against anyone
        for due, part in parts:
            time.sleep(max(opened + due - time.monotonic(), 0))
            output.write(part)
            output.flush()
            written.append(time.monotonic())
        first_due = parts[min(1, len(parts) - 1)][0]
        sent = {"first_write": opened + first_due, "last_write": written[max(len(parts) - 2, 0)]}
        times.append({"open": opened, "close": opened + parts[-1][0], "transactions": len(edges) - 1, **sent})
        opened += max(options.period, 1.25 * parts[-1][0])
    time.sleep(max(opened - time.monotonic(), 0))
    if options.socket:
        output.write(Goodbye(0).encode())
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("mode", choices=["header-first", "one-by-one", "burst"])
    parser.add_argument("ledgers", type=int)
    parser.add_argument("apply_ms", type=float)
    parser.add_argument("window_ms", type=float)
    parser.add_argument("period", type=float)
    parser.add_argument("--socket", action="store_true")
    options = parser.parse_args()
    if options.socket:
        with socket.create_server(("127.0.0.1", 0)) as server:
            print(f"tcp://127.0.0.1:{server.getsockname()[1]}", flush=True)
            peer, _ = server.accept()
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        peer.recv(12, socket.MSG_WAITALL)  # SUBSCRIBE
        with peer, peer.makefile("wb") as output:
            times = play(options, output)
    else:
        if hasattr(fcntl, "F_SETPIPE_SZ"):
            fcntl.fcntl(1, fcntl.F_SETPIPE_SZ, 1 << 20)
        times = play(options, sys.stdout.buffer)
    print(json.dumps(times), file=sys.stderr)


if __name__ == "__main__":
    main()
