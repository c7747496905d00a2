"""From what a user names to a source. httpx and obstore are imported only for the sources that need them."""

import functools
import logging
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from headerlast.producers.files.source import Files
from headerlast.producers.joining import Filled, InTurn
from headerlast.producers.lake.layout import is_lake
from headerlast.producers.pipes.source import Pipe, can_follow
from headerlast.producers.sockets import tls
from headerlast.producers.sockets.subscription import Subscription
from headerlast.stream.errors import UnavailableError, UsageError
from headerlast.stream.networks import well_known
from headerlast.stream.source import Source
from headerlast.stream.transport import Endpoint

_log = logging.getLogger("headerlast")
Name = str | os.PathLike[str] | Source
_SOCKETS, _WEB, _BUCKETS = ("tcp", "tls", "unix"), ("http", "https"), ("s3", "gs")


class _Options(Struct, frozen=True):
    patient: bool  # whether the run goes on without end, so that a lake's late batches are worth waiting for
    headers: Mapping[str, Mapping[str, str]]  # by the name of their source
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
    """The source for one or more names: a network's, `-`, a path, a socket, a lake, an RPC URL, a store or a `Source`.

    Files that stand together are taken in ledger order. Other sources are taken in turn, each from where the
    last ended. With `follow`, the last one waits for more at its end. No ledger is read yet.

    Ledgers that these sources lack are taken from `fill_from`, which is one name or several. `headers` go to the
    `http(s)://` server among all these. With several such servers, each header names its own, as in
    `{"X-Api-Key@rpc.example.org": key}`. A `tls://` server must have a certificate of the authority in `tls_ca`, or
    else of one that the system trusts. It is shown `tls_cert`, whose key is in that file or in `tls_key`.
    """
    if not names:
        raise UsageError("name at least one source")
    several = [fill_from] if isinstance(fill_from, str | os.PathLike | Source) else fill_from
    fillers = several if fill_from else ()
    schemes = set(map(scheme_of, (*names, *fillers)))
    if tls_ca and "tcp" in schemes and "tls" not in schemes:
        raise UsageError("`tls_ca=` guards only a tls:// source, and tcp:// is not encrypted")
    endless = scheme_of(names[-1]) in (*_SOCKETS, *_WEB) and len(names) > 1
    options = _Options(
        follow or endless or bool(_network_named(names[-1])),
        assign_headers(headers or {}, [*names, *fillers]),
        (tls_ca, tls_cert, tls_key),
    )
    sources = _open_all(names, follow, options)
    if follow and (isinstance(last := sources[-1], Files) or (isinstance(last, Pipe) and not last.follow)):
        followed = "a lake, a store, a FIFO, or one file of marked LCMs or records"
        _log.warning("`follow=True` has no effect on %s: it follows %s", names[-1], followed)
    if fillers:
        # A lake may lag behind the source, so it is waited for. Files are read as they are.
        filler = _any_of(*_open_all(fillers, False, replace(options, patient=True), follow_lakes=True))
        sources = [Filled(source, filler) for source in sources]
    return sources[0] if len(sources) == 1 else InTurn(sources)


def assign_headers(headers: Mapping[str, str], names: Sequence[Name]) -> dict[str, dict[str, str]]:
    """For each URL among the names, the headers that are meant for it."""
    if not (urls := [str(name) for name in names if scheme_of(name) in _WEB]):
        return {}
    from headerlast.producers.web import headers_for

    return {url: headers_for(url, headers, urls) for url in urls}


def _any_of(filler: Source, *others: Source) -> Source:
    """What one filler lacks, before its start, inside it or after its end, is asked of the next."""
    if not filler.repeatable and not isinstance(filler, Subscription):
        raise UsageError("a pipe can't fill gaps", hint="Fill from a lake, an RPC server or files.")
    return InTurn([Filled(filler, rest := _any_of(*others)), rest]) if others else filler


def scheme_of(name: Name) -> str | None:
    return match[1].lower() if isinstance(name, str) and (match := re.match(r"\s*(\w+)://", name)) else None


def _network_named(name: Name) -> str | None:
    """A file of that name wins."""
    network = well_known(name) if isinstance(name, str) and not os.path.lexists(name) else None
    return None if network == "standalone" else network


def _open_all(names: Sequence[Name], follow: bool, options: _Options, *, follow_lakes: bool = False) -> list[Source]:
    sources: list[Source] = []
    for index, name in enumerate(names, 1):
        last = index == len(names)
        if isinstance(name, Source):
            sources.append(name)
            continue
        if network := _network_named(name):
            from headerlast.producers.remote import open_network

            sources.append(open_network(network, follow=last, patient=options.patient))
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


def _open_one(given: str, follow: bool, options: _Options) -> Source | Path:
    """A path that is no lake is left to the caller."""
    # A store's own code reads it.
    from headerlast.consumers.store.source import ArchiveSource, names_store

    if not given:  # as a path it would be the current folder
        raise UsageError("a source's name is empty")
    if names_store(given):
        return ArchiveSource(given, follow=follow)
    scheme = scheme_of(given)
    name = f"{scheme}:{given.strip().partition(':')[2]}" if scheme else given
    if scheme in _SOCKETS:
        endpoint = Endpoint.parse(name, tls=True)
        connect = (
            functools.partial(tls.connect, endpoint, tls.client_context(*options.tls_files)) if endpoint.tls else None
        )
        return Subscription(str(endpoint), connect or endpoint.connect)
    if scheme not in (None, *_WEB, *_BUCKETS):
        kinds = "Use a path, tcp, tls, unix, s3, gs, http or https."
        raise UsageError(f"{scheme}:// is not a kind of source", hint=kinds)
    if name == "-":
        return Pipe(None)
    path = Path(name).expanduser()
    if scheme or is_lake(path, follow=follow):
        from headerlast.producers.remote import open_lake, open_url

        if scheme in _WEB:
            return open_url(name, options.headers.get(given, {}), follow=follow, patient=options.patient)
        return open_lake(name if scheme else path, follow=follow, patient=options.patient)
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
