"""From what a user names to a source."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from headerlast.producers.files.source import Files, Pipe
from headerlast.producers.lake.layout import CONFIG_KEY
from headerlast.producers.sockets.subscription import Subscription
from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.source import Request, Send, Source
from headerlast.stream.transport import Endpoint
from headerlast.stream.wire.records import Close, Network, Record


def open_source(*names: str | os.PathLike[str], follow: bool = False) -> Source:
    """The source for one or more names: `-`, a file, FIFO or folder, `tcp://`, `unix://`, a lake or an RPC URL.

    Files that stand together are taken in ledger order. Other sources are taken in turn, each from where the
    last ended. With `follow`, the last one waits for more if it is a lake or a FIFO. Nothing is read yet.
    """
    sources: list[Source] = []
    for index, name in enumerate(names, 1):
        source = _open_one(os.fspath(name), follow and index == len(names))
        if isinstance(source, Files) and sources and isinstance(sources[-1], Files):
            sources[-1] = Files([*sources[-1].paths, *source.paths])
        else:
            sources.append(source)
    if not sources:
        raise UsageError("name at least one source")
    return sources[0] if len(sources) == 1 else Chain(sources)


def _open_one(name: str, follow: bool) -> Source:
    # httpx and obstore are imported only for the sources that need them.
    scheme = match[1].lower() if (match := re.match(r"\s*(\w+)://", name)) else None
    name = f"{scheme}:{name.strip().partition(':')[2]}" if scheme else name
    if scheme in ("tcp", "unix"):
        endpoint = Endpoint.parse(name)
        return Subscription(str(endpoint), endpoint.connect)
    if scheme in ("http", "https"):
        from headerlast.producers.rpc.source import Rpc

        return Rpc(name)
    if scheme not in (None, "s3", "gs"):
        raise UsageError(f"{scheme}:// is not a kind of source", hint="Use a path, tcp, unix, s3, gs, http or https.")
    path = Path(name).expanduser()
    if scheme or os.path.isfile(path / CONFIG_KEY):
        from headerlast.producers.lake.source import Lake

        return Lake(name if scheme else path, follow=follow)
    if name == "-":
        return Pipe(None)
    try:
        path.stat()
    except OSError as error:
        # It may be a server's URL with its scheme missing or mistyped, and hold an API key.
        host = re.match(r"(?i)(?:.*https?:/*)?(?:[^/]*@)?([\w-]+(?:\.[\w-]+)*(?:\.[a-z]{2,}|:\d+))[/?]", name)
        if host and not os.path.exists(host[1]):
            raise UnavailableError(
                f"can't read {host[1]}/…: {error.strerror}", hint="A server's URL starts with https://"
            ) from None
        hint = f"For a socket, write tcp://{name}" if re.fullmatch(r"[\w.-]+:\d+", name) else None
        raise UnavailableError(f"can't read {name}: {error.strerror}", hint=hint) from None
    return Files([path]) if path.is_file() or path.is_dir() else Pipe(path, follow=follow)


class Chain(Source):
    """Sources in turn, each from where the last ended."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = sources
        self.finite = all(source.finite for source in sources)
        self.repeatable = all(source.repeatable for source in sources)
        self._current = sources[0]
        self._stopping = False

    def stop(self) -> bool:
        self._stopping = self._current.stop()
        return self._stopping

    @property
    def reconnects(self) -> int:  # type: ignore[override]
        return sum(source.reconnects for source in self.sources)

    async def produce(self, request: Request, send: Send) -> None:
        async def track(records: list[Record]) -> None:
            nonlocal request
            for record in records:
                if isinstance(record, Network):
                    request = replace(request, network=request.network or record.passphrase)
                elif isinstance(record, Close) and not (
                    request.after and request.after.sequence >= record.header.sequence
                ):
                    request = replace(request, after=record.header)
            self.last_ledger = max(source.last_ledger or 0 for source in self.sources) or None
            await send(records)

        for self._current in self.sources:
            await self._current.produce(request, track)
            if self._stopping:
                return
