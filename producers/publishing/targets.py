"""Sends a source to any target."""

import logging
import os
import re
from typing import Literal

import trio

from headerlast.producers.pacing import HeldBack
from headerlast.producers.publishing.output import write
from headerlast.producers.publishing.serving import serve
from headerlast.producers.publishing.stopping import until_emptied
from headerlast.producers.sockets.server import MAX_SUBSCRIBERS, WINDOW_BYTES
from headerlast.producers.sockets.tls import parse_address, server_context
from headerlast.stream.errors import UsageError
from headerlast.stream.interrupts import require_trio
from headerlast.stream.source import Bound, Request, Source

_log = logging.getLogger("headerlast")


async def publish(
    source: Source,
    target: str | os.PathLike[str] = "-",
    *,
    form: Literal["records", "lcm"] = "records",
    network: str | None = None,
    start: Bound | None = None,
    end: Bound | None = None,
    window_bytes: int = WINDOW_BYTES,
    max_subscribers: int = MAX_SUBSCRIBERS,
    tls_cert: str | os.PathLike[str] | None = None,
    tls_key: str | os.PathLike[str] | None = None,
    tls_client_ca: str | os.PathLike[str] | None = None,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Write a source to standard output (`-`), a file or a FIFO, or serve it on `tcp://`, `tls://` or `unix://`.

    Writing ends with the source, or quietly when the reader goes away. Serving goes on until cancelled, and
    `nursery.start` gives its address. Sockets always carry records: there `form="lcm"` only holds each ledger
    back until its close, as today's core does. When it is cancelled, what a pipe has delivered is still sent on.

    A `tls://` server shows the certificate in `tls_cert`, whose key is in that file or in `tls_key`. With
    `tls_client_ca`, it takes only subscribers that have a certificate of that authority.
    """
    require_trio("publish")
    if isinstance(target, str) and re.fullmatch(r"([\w.-]*:)?\d{1,5}", target):
        raise UsageError(f"{target} could be a port or a file", hint=f"Write tcp://{target} or ./{target}")
    request, target = Request.of(network, start, end), os.fspath(target)
    if tls_client_ca and not target.startswith("tls://"):
        raise UsageError("--tls-client-ca guards only a tls:// target")
    if target.startswith(("tcp://", "tls://", "unix://")):
        endpoint, secure = parse_address(target)
        tls = server_context(tls_client_ca, tls_cert, tls_key) if secure else None
        if tls_cert and not secure:
            _log.warning("%s is served without TLS: for that, write tls://", endpoint)
        source = HeldBack(source) if form == "lcm" else source
        await serve(source, request, endpoint, tls, window_bytes, max_subscribers, task_status)
    else:
        task_status.started(target)
        async with until_emptied(source):
            await write(source, request, target, form == "lcm")
