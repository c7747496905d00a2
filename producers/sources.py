"""From what a user names to a source."""

import functools
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from headerlast.producers.files.source import Files
from headerlast.producers.filling import Filled, advanced
from headerlast.producers.lake.layout import is_lake
from headerlast.producers.pipes.source import Pipe, can_follow
from headerlast.producers.sockets import tls
from headerlast.producers.sockets.subscription import Subscription
from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.source import Request, Send, Source
from headerlast.stream.wire.records import Record

_log = logging.getLogger("headerlast")
Name = str | os.PathLike[str] | Source
_SOCKETS, _WEB = ("tcp", "tls", "unix"), ("http", "https")


class _Options(Struct, frozen=True):
    live: bool  # whether the run goes on without end, so that a lake's late batches are worth waiting for
    headers: Mapping[str, str]
    tls_files: tuple[tls.File, tls.File, tls.File]


def open_source(
    *names: Name,
    follow: bool = False,
    fill_from: Name | Sequence[Name] = (),
    headers: Mapping[str, str] | None = None,
    tls_ca: str | os.PathLike[str] | None = None,
    tls_cert: str | os.PathLike[str] | None = None,
    tls_key: str | os.PathLike[str] | None = None,
) -> Source:
    """The source for one or more names: `-`, a file, FIFO or folder, a socket, a lake, an RPC URL or a `Source`.

    Files that stand together are taken in ledger order. Other sources are taken in turn, each from where the
    last ended. With `follow`, the last one waits for more at its end. No ledger is read yet.

    Ledgers that these sources lack are taken from `fill_from`, which is one name or several. `headers` go to
    each `http(s)://` source. A `tls://` server must have a certificate of the authority in `tls_ca`, or else of
    one that the system trusts. It is shown `tls_cert`, whose key is in that file or in `tls_key`.
    """
    if not names:
        raise UsageError("name at least one source")
    then_a_server = len(names) > 1 and _scheme_of(names[-1]) in (*_SOCKETS, *_WEB)
    options = _Options(follow or then_a_server, headers or {}, (tls_ca, tls_cert, tls_key))
    sources = _open_all(names, follow, options)
    if follow and (isinstance(last := sources[-1], Files) or (isinstance(last, Pipe) and not last.follow)):
        _log.warning(
            "--follow has no effect on %s: it follows a lake, a FIFO, or one file of marked LCMs or records", names[-1]
        )
    if fill_from:
        fillers = [fill_from] if isinstance(fill_from, str | os.PathLike | Source) else fill_from
        # A lake may lag behind the source, so it is waited for. Files are read as they are.
        filler = _any_of(*_open_all(fillers, False, replace(options, live=True), follow_lakes=True))
        sources = [Filled(source, filler) for source in sources]
    return sources[0] if len(sources) == 1 else Chain(sources)


def _any_of(filler: Source, *others: Source) -> Source:
    """What one filler lacks, before its start, inside it or after its end, is asked of the next."""
    if not filler.repeatable and not isinstance(filler, Subscription):
        raise UsageError("a pipe can't fill gaps", hint="Fill from a lake, an RPC server or files.")
    return Chain([Filled(filler, rest := _any_of(*others)), rest]) if others else filler


def _scheme_of(name: Name) -> str | None:
    return match[1].lower() if isinstance(name, str) and (match := re.match(r"\s*(\w+)://", name)) else None


def _open_all(names: Sequence[Name], follow: bool, options: _Options, *, follow_lakes: bool = False) -> list[Source]:
    sources: list[Source] = []
    for index, name in enumerate(names, 1):
        last = index == len(names)
        if isinstance(name, Source):
            sources.append(name)
            continue
        source = _open_one(os.fspath(name), last and (follow or follow_lakes), options)
        if isinstance(source, Path):
            before = sources[-1].paths if sources and isinstance(sources[-1], Files) else []
            # Files that are named in a row may stand in any order, so the last is not known to be the newest.
            if last and follow and not (before and before[-1].is_file() and source.is_file()) and can_follow(source):
                source = Pipe(source, follow=True)
            elif source.is_file() or source.is_dir():
                source = Files([*before, source])
                del sources[len(sources) - bool(before) :]
            else:
                source = Pipe(source)
        sources.append(source)
    return sources


def _open_one(name: str, follow: bool, options: _Options) -> Source | Path:
    """A path that is no lake is left to the caller."""
    # httpx and obstore are imported only for the sources that need them.
    scheme = _scheme_of(name)
    name = f"{scheme}:{name.strip().partition(':')[2]}" if scheme else name
    if scheme in _SOCKETS:
        endpoint, secure = tls.parse_address(name)
        connect = functools.partial(tls.connect, endpoint, tls.client_context(*options.tls_files)) if secure else None
        if options.tls_files[0] and not secure:
            _log.warning("%s is read without TLS: for that, write tls://", endpoint)
        return Subscription(tls.address_text(endpoint, secure), connect or endpoint.connect)
    if scheme in _WEB:
        from headerlast.producers.web import open_url

        return open_url(name, options.headers, follow=follow, patient=options.live)
    if scheme not in (None, "s3", "gs"):
        kinds = "Use a path, tcp, tls, unix, s3, gs, http or https."
        raise UsageError(f"{scheme}:// is not a kind of source", hint=kinds)
    if name == "-":
        return Pipe(None)
    path = Path(name).expanduser()
    if scheme or is_lake(path, follow=follow):
        from headerlast.producers.lake.objects import Objects
        from headerlast.producers.lake.source import Lake

        return Lake(Objects(name if scheme else path), follow=follow, patient=options.live)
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
    return path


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
            request = advanced(request, records)
            self.last_ledger = max(source.last_ledger or 0 for source in self.sources) or None
            await send(records)

        self._stopping = False
        for source in self.sources:
            self._current = source
            await source.produce(request, track)
            if self._stopping:
                return
