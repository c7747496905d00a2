"""HTTP clients that take little processor time from the server that they measure."""

import asyncio
import itertools
import json
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

_CONNECTIONS = 64
_LENGTH = re.compile(rb"(?i)content-length: *(\d+)")


class Call(NamedTuple):
    """A request's bytes, and text that the start of a right reply holds."""

    request: bytes
    expected: bytes


def call(method: str, expected: bytes, **params: Any) -> Call:
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    return Call(f"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode(), expected)


async def _client(port: int, turns: Iterator[tuple[float, Call]], latencies: list[tuple[Call, float]]) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=1 << 20)
    for due, one in turns:
        await asyncio.sleep(due - time.monotonic())
        writer.write(one.request)
        length = _LENGTH.search(await reader.readuntil(b"\r\n\r\n"))
        reply = await reader.readexactly(int(length[1]) if length else 0)
        latencies.append((one, (time.monotonic() - due) * 1000))
        assert one.expected in reply[:1000], reply[:1000]
    writer.close()


async def _send(port: int, turns: Iterator[tuple[float, Call]], connections: int) -> list[tuple[Call, float]]:
    latencies: list[tuple[Call, float]] = []
    await asyncio.gather(*(_client(port, turns, latencies) for _ in range(connections)))
    return latencies


async def at_rate(port: int, calls: Sequence[Call], rate: int) -> list[tuple[Call, float]]:
    """Each call's milliseconds. They count from when it was due, so a stall can't hide the calls behind it."""
    began = time.monotonic() + 0.3
    return await _send(port, ((began + n / rate, one) for n, one in enumerate(calls)), _CONNECTIONS)


async def sustained(port: int, calls: Sequence[Call], seconds: float) -> float:
    """The replies a second that 8 clients get, if each sends a call as soon as its last is answered."""
    began = time.monotonic()
    turns = itertools.takewhile(lambda _: time.monotonic() < began + seconds, itertools.cycle(calls))
    return len(await _send(port, ((0, one) for one in turns), 8)) / (time.monotonic() - began)


class Subscriber(asyncio.Protocol):
    """Notes when each part of a stream's messages arrives."""

    def __init__(self) -> None:
        self.arrivals: list[float] = []
        self.ready = asyncio.Event()

    @classmethod
    async def connect(cls, port: int, path: str) -> tuple[asyncio.Transport, "Subscriber"]:
        transport, subscriber = await asyncio.get_running_loop().create_connection(cls, "127.0.0.1", port)
        transport.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        await subscriber.ready.wait()
        return transport, subscriber

    def data_received(self, data: bytes) -> None:
        if b": keep-alive" in data[:400]:
            self.ready.set()
        elif self.ready.is_set():
            self.arrivals.append(time.monotonic())
        else:
            assert data.startswith(b"HTTP/1.1 200"), data
