"""Socket addresses, and the ways to connect to and listen on them."""

import contextlib
import errno
import os
import socket
import stat
from collections.abc import AsyncIterator

import trio
from msgspec import Struct

from headerlast.stream.errors import UnavailableError, UsageError

_LOOPBACK = "127.0.0.1"
# A silent peer is probed after 10 s, and given up on after 3 more probes 5 s apart.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


class Endpoint(Struct, frozen=True):
    """A TCP host and port, or a Unix socket's path with no port. Any `tls` is left to the caller."""

    host: str
    port: int | None = None
    tls: bool = False

    @classmethod
    def parse(cls, text: str, *, tls: bool = False) -> "Endpoint":
        """Read `unix://PATH` or `[tcp://][HOST:]PORT`. A bare port means loopback. `tls` allows `tls://` too."""
        if text.startswith("unix://") and len(text) > len("unix://"):
            return cls(os.path.expanduser(text.removeprefix("unix://")))
        tls &= text.startswith("tls://")
        host, _, port = text.removeprefix("tls://" if tls else "tcp://").rstrip("/").rpartition(":")
        if not (port.isascii() and port.isdigit() and int(port) < 65536):
            raise UsageError(f"{text!r} is not an address", hint="Write tcp://HOST:PORT, tcp://PORT or unix://PATH.")
        return cls(host.strip("[]") or _LOOPBACK, int(port), tls)

    def __str__(self) -> str:
        if self.port is None:
            return f"unix://{self.host}"
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{'tls' if self.tls else 'tcp'}://{host}:{self.port}"

    async def connect(self) -> trio.SocketStream:
        if self.port is None:
            return await trio.open_unix_socket(self.host)
        return keep_alive(await trio.open_tcp_stream(self.host, self.port))

    @contextlib.asynccontextmanager
    async def listen(self) -> AsyncIterator[tuple[list[trio.SocketListener], "Endpoint"]]:
        """The listeners, and their address, which has the real port in place of 0."""
        async with contextlib.AsyncExitStack() as stack:
            try:
                if self.port is None:
                    listeners, bound = [await self._listen_unix(stack)], self
                else:
                    listeners = await trio.open_tcp_listeners(self.port, host=self.host)
                    bound = Endpoint(self.host, listeners[0].socket.getsockname()[1], self.tls)
            except OSError as error:
                raise UnavailableError(f"can't listen on {self}: {error.strerror or error}") from None
            for listener in listeners:
                stack.callback(listener.socket.close)
            yield listeners, bound

    async def _listen_unix(self, stack: contextlib.AsyncExitStack) -> trio.SocketListener:
        path = trio.Path(self.host)
        if await path.exists():
            if not stat.S_ISSOCK((await path.stat()).st_mode):
                raise OSError(errno.EEXIST, "a file that is not a socket is in the way")
            try:
                await (await self.connect()).aclose()
            except ConnectionRefusedError:  # left by a server that was killed
                await path.unlink()
        sock = stack.enter_context(trio.socket.socket(socket.AF_UNIX))
        await sock.bind(self.host)
        stack.callback(_remove, self.host)
        await path.chmod(0o600)  # nobody can connect before listen()
        sock.listen()
        return trio.SocketListener(sock)


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)


def keep_alive(stream: trio.SocketStream) -> trio.SocketStream:
    """Have the kernel notice a peer that has vanished."""
    if stream.socket.family != socket.AF_UNIX:
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                stream.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return stream
