"""The read API in a thread of the test's own process, and small clients for it."""

import contextlib
import json
import socket
import threading

import httpx
import trio

from headerlast.consumers.api import server
from headerlast.consumers.api.app import ServerOptions
from headerlast.consumers.api.pools import ServedStore

# Making a client costs more than most requests do. This one keeps no connection, which a server might have closed.
http = httpx.Client(timeout=60, limits=httpx.Limits(max_keepalive_connections=0))


@contextlib.contextmanager
def served(db, port=0, **options):
    """Gives the server's URL."""
    stop = threading.Event()

    async def serve():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server.serve, store, ServerOptions(**options), [listener])
            await trio.to_thread.run_sync(stop.wait)
            nursery.cancel_scope.cancel()

    with ServedStore(db) as store, socket.create_server(("127.0.0.1", port), backlog=512) as listener:
        thread = threading.Thread(target=trio.run, args=[serve])
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            stop.set()
            thread.join()


def request(method, params=None):
    return {"jsonrpc": "2.0", "id": "x", "method": method, "params": params}


def call(url, method, params=None):
    return http.post(url, json=request(method, params)).json()


def result(url, method, **params):
    reply = call(url, method, params)
    assert "result" in reply, reply
    return reply["result"]


def sent(url, path="/", body=None, headers=""):
    """A connection that has sent a request, and takes little of the reply until it is read."""
    peer = socket.socket()
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16_384)
    peer.settimeout(60)
    peer.connect(("127.0.0.1", httpx.URL(url).port))
    text = json.dumps(body) if body else ""
    head = f"{'POST' if body else 'GET'} {path} HTTP/1.0\r\nContent-Length: {len(text)}\r\n{headers}\r\n"
    peer.sendall((head + text).encode())
    return peer


def drained(peer):
    """All that arrives before the connection ends."""
    data = bytearray()
    with peer, contextlib.suppress(ConnectionError):
        while part := peer.recv(1 << 20):
            data += part
    return bytes(data)


class Stream:
    """Reads server-sent events as a browser does: `last_id` moves only when a message is whole."""

    def __init__(self, url, path, last_id=None):
        self.last_id = last_id
        with sent(url, path, headers=f"Last-Event-ID: {last_id}\r\n" if last_id else "") as peer:
            self._lines = peer.makefile("rb")
        head = b"".join(iter(self._lines.readline, b"\r\n"))
        assert b" 200 " in head and b"text/event-stream" in head, head

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._lines.close()

    def __iter__(self):
        return self

    def __next__(self):
        while "data" not in (fields := self.block()):
            pass
        return json.loads(fields["data"])

    def block(self):
        fields = {}
        with contextlib.suppress(ConnectionError):
            for line in self._lines:
                if line == b"\n":
                    self.last_id = fields.get("id", self.last_id)
                    return fields
                name, _, value = line.decode().rstrip("\n").partition(": ")
                fields[name] = value
        raise StopIteration
